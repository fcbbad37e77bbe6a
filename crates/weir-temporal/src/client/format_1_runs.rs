//! The runs that servers of format 1 have admitted, and may still admit during a rolling upgrade.
//!
//! Such a server derives a run's id from the flow's digest as well as from the key, so a key has one candidate id for
//! each bundle that those servers have stored. A filter of the existing ids spares a request for each candidate. Such a
//! server also keeps its queue in memory, so its queued runs are handed to their deployment's coordinator.

use std::{
    collections::BTreeSet,
    pin::pin,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::RwLock;
use temporalio_client::{WorkflowIdReusePolicy, WorkflowStartOptions};
use tokio_util::task::AbortOnDropHandle;
use weir_engine::{Admission, EngineError, Result, RunState};
use weir_spec::{Digest, Text};

use super::{history_watcher::HistoryWatcher, limiter::CoordinatorClient, run_id::derive_format_1_run_id};
use crate::{
    connection::encode_argument,
    history,
    protocol::{CLUSTER_FORMAT_VERSION, WORKFLOW_TYPE},
    store::MAX_CONCURRENT_REQUESTS,
    visibility::{self, ListedRun},
};

const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// Consecutive listings overlap by this long, to allow for the visibility store's lag and for clock skew.
const REFRESH_OVERLAP: Duration = Duration::from_secs(15);

/// The type and the task queue of a workflow that only occupies an id. No worker polls that queue.
const PLACEHOLDER_WORKFLOW_TYPE: &str = "weir.placeholder";
const PLACEHOLDER_TIMEOUT: Duration = Duration::from_secs(1);

/// A filter has 16^7 bits, which is 32 MiB. With 10 million runs, 4% of the candidates then need a request.
const FILTER_PREFIX_HEX_DIGITS: usize = 7;

/// A set of run ids with no false negatives. Ids are uniformly distributed, so a prefix serves as the hash.
struct RunIdFilter(Vec<AtomicU64>);

impl RunIdFilter {
    fn new() -> Self {
        Self(std::iter::repeat_with(AtomicU64::default).take((1 << (4 * FILTER_PREFIX_HEX_DIGITS)) / 64).collect())
    }

    fn locate_bit(&self, run_id: &str) -> (&AtomicU64, u64) {
        let prefix = run_id.get(..FILTER_PREFIX_HEX_DIGITS).unwrap_or_default();
        let index = u32::from_str_radix(prefix, 16).unwrap_or_default() as usize;
        (&self.0[index / 64], 1 << (index % 64))
    }

    fn insert(&self, run_id: &str) {
        let (word, mask) = self.locate_bit(run_id);
        word.fetch_or(mask, Ordering::Release);
    }

    fn may_contain(&self, run_id: &str) -> bool {
        let (word, mask) = self.locate_bit(run_id);
        word.load(Ordering::Acquire) & mask != 0
    }
}

pub(super) struct Format1Runs {
    watcher: Arc<HistoryWatcher>,
    coordinator_client: Arc<CoordinatorClient>,
    flow_digests: RwLock<Vec<Digest>>,
    filter: OnceLock<RunIdFilter>,
    /// False until the archived journals are listed, and after a failed refresh.
    is_filter_complete: AtomicBool,
    tracking_task: OnceLock<AbortOnDropHandle<()>>,
}

impl Format1Runs {
    pub(super) fn new(watcher: Arc<HistoryWatcher>, coordinator_client: Arc<CoordinatorClient>) -> Self {
        Self {
            watcher,
            coordinator_client,
            flow_digests: RwLock::default(),
            filter: OnceLock::new(),
            is_filter_complete: false.into(),
            tracking_task: OnceLock::new(),
        }
    }

    /// Returns the newest run that `principal` started with `key` on any revision of `deployment`.
    pub(super) async fn find_run_by_key(&self, deployment: &str, principal: &str, key: &str) -> Result<Option<Text>> {
        let filter = self.filter.get().filter(|_| self.is_filter_complete.load(Ordering::Acquire));
        let candidate_ids: Vec<_> = self
            .flow_digests
            .read()
            .iter()
            .map(|flow_digest| derive_format_1_run_id(deployment, *flow_digest, principal, key))
            .filter(|run_id| filter.is_none_or(|filter| filter.may_contain(run_id)))
            .collect();
        let runs = stream::iter(candidate_ids).map(|run_id| self.fetch_admission_time(run_id));
        let runs: Vec<_> = runs.buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
        Ok(runs.into_iter().flatten().max().map(|(_, run_id)| run_id.into()))
    }

    /// Returns the admission time and `run_id`, or `None` if there is no such run.
    async fn fetch_admission_time(&self, run_id: String) -> Result<Option<(u64, String)>> {
        if !self.watcher.store.has_archived_journal(&run_id).await? && !self.has_run_workflow(&run_id).await? {
            return Ok(None);
        }
        let watch = self.watcher.load_up_to_date_run(&run_id).await?.subscribe_to_status();
        Ok(watch.map(|watch| (watch.status().admission.at, run_id)))
    }

    async fn has_run_workflow(&self, run_id: &str) -> Result<bool> {
        let workflow_type = self.watcher.connection.describe_workflow(run_id).await?.and_then(|info| info.r#type);
        Ok(workflow_type.is_some_and(|workflow_type| workflow_type.name == WORKFLOW_TYPE))
    }

    /// Atomically takes the id that a server of format 1 would give the run of `admission`, so that such a server
    /// rejects a retry of the request and does not run it again. Returns that id if it already belongs to a run.
    pub(super) async fn claim_key(&self, admission: &Admission) -> Result<Option<Text>> {
        let Admission { caller: Some(caller), key: Some(key), resumes: None, flow_digest, .. } = admission else {
            return Ok(None);
        };
        let run_id = derive_format_1_run_id(&caller.deployment, *flow_digest, &caller.principal, key);
        let options = WorkflowStartOptions::new(PLACEHOLDER_WORKFLOW_TYPE, &run_id)
            .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate)
            .execution_timeout(PLACEHOLDER_TIMEOUT)
            .build();
        let input = encode_argument(&serde_json::json!({"format": CLUSTER_FORMAT_VERSION}));
        let is_claimed = self.watcher.connection.start_workflow(PLACEHOLDER_WORKFLOW_TYPE, input, options).await?;
        Ok((!is_claimed && self.has_run_workflow(&run_id).await?).then(|| run_id.into()))
    }

    /// Records the open runs, and then keeps recording new runs until this value is dropped.
    pub(super) async fn start_tracking(self: &Arc<Self>, log_warning: fn(&EngineError)) -> Result<()> {
        let listed_at = SystemTime::now();
        self.record_runs(visibility::list_open_runs(&self.watcher.connection).await?).await?;
        let track_new_runs = Self::track_new_runs(Arc::downgrade(self), listed_at, log_warning);
        self.tracking_task.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(track_new_runs)));
        Ok(())
    }

    async fn track_new_runs(tracker: Weak<Self>, mut listed_at: SystemTime, log_warning: fn(&EngineError)) {
        let mut has_listed_archive = false;
        while let Some(tracker) = tracker.upgrade() {
            let refresh = async {
                // A run's journal is archived before its workflow closes, so the two listings miss no run.
                if !has_listed_archive {
                    tracker.record_archived_runs().await?;
                    has_listed_archive = true;
                }
                let now = SystemTime::now();
                let connection = &tracker.watcher.connection;
                let runs = visibility::list_runs_started_since(connection, listed_at - REFRESH_OVERLAP).await?;
                tracker.record_runs(runs).await.map(|()| listed_at = now)
            };
            let is_complete = refresh.await.inspect_err(log_warning).is_ok();
            tracker.is_filter_complete.store(is_complete, Ordering::Release);
            drop(tracker);
            tokio::time::sleep(REFRESH_INTERVAL).await;
        }
    }

    async fn record_archived_runs(&self) -> Result<()> {
        let mut run_ids = pin!(self.watcher.store.stream_archived_run_ids());
        while let Some(run_id) = run_ids.try_next().await? {
            self.filter.get_or_init(RunIdFilter::new).insert(&run_id);
        }
        Ok(())
    }

    async fn record_runs(&self, runs: Vec<ListedRun>) -> Result<()> {
        let HistoryWatcher { connection, store, .. } = &*self.watcher;
        let flow_digests = store.list_format_1_flow_digests().await?;
        *self.flow_digests.write() = flow_digests;
        let mut queued_deployments = BTreeSet::new();
        for ListedRun { summary, .. } in runs.into_iter().filter(|run| run.deployment.is_none()) {
            self.filter.get_or_init(RunIdFilter::new).insert(&summary.id);
            // A run that was cancelled in the queue may have `always` steps that wait for its permit.
            if matches!(summary.state, RunState::Accepted | RunState::Cancelling)
                && let Some(admission) = history::fetch_admission(connection, store, &summary.id).await?
            {
                queued_deployments
                    .extend(admission.caller.filter(|_| admission.setup.queued).map(|caller| caller.deployment));
            }
        }
        for deployment in queued_deployments {
            self.coordinator_client.adopt_runs(&deployment).await?;
        }
        Ok(())
    }
}
