//! The payloads of the coordinator: one workflow for each limited key, which grants that key's permits. They are a
//! stored format: add fields, but never change a serialized name.
//!
//! A server reserves a position in the queue, and then starts the run's workflow as queued. That workflow confirms the
//! reservation, receives the grant as a signal, and releases the permit when the run finishes. Only the coordinator
//! grants a permit, so a process that dies or stalls at any point can delay a run but cannot exceed a limit.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use temporalio_common::MemoValues;
use weir_engine::ConcurrencyLimit;

use crate::{permit_table::PermitTable, protocol::CLUSTER_FORMAT_VERSION};

pub(crate) const COORDINATOR_WORKFLOW_TYPE: &str = "weir.limiter";
/// Takes a [`Reservation`], and returns false if the queue is full.
pub(crate) const RESERVE_UPDATE_NAME: &str = "weir.reserve";
/// Takes a [`CoordinatorMessage`].
pub(crate) const COORDINATOR_SIGNAL_NAME: &str = "weir.coordinate";
/// Sent to a run's workflow. Takes a [`PermitGrant`].
pub(crate) const GRANT_SIGNAL_NAME: &str = "weir.grant";
/// The memo key of the [`CoordinatorSummary`].
pub(crate) const SUMMARY_MEMO_KEY: &str = "summary";

/// The time from a new limit to the scan for its open runs. It allows for the lag of Temporal's visibility store, and
/// for `LIMIT_CACHE_TIMEOUT`.
pub(crate) const SCAN_DELAY: Duration = Duration::from_secs(2);
/// How long a server that has loaded no limit for a key may rely on the coordinator's last answer.
pub(crate) const LIMIT_CACHE_TIMEOUT: Duration = Duration::from_millis(500);

/// The resource that a limit applies to. Serialized in workflow histories.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LimitKey {
    Deployment(String),
}

impl LimitKey {
    pub(crate) fn format_workflow_id(&self) -> String {
        let Self::Deployment(deployment) = self;
        format!("{COORDINATOR_WORKFLOW_TYPE}/deployment/{deployment}")
    }
}

/// The owner of a permit or of a position in its queue. Serialized in workflow histories.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PermitHolder {
    #[serde(rename = "run")]
    pub(crate) run_id: String,
}

/// The coordinator's input, at its first start and at each continue-as-new. Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CoordinatorInput {
    pub(crate) format: u32,
    pub(crate) key: LimitKey,
    pub(crate) table: PermitTable,
    /// Whether the previous history ended before a scan that was planned.
    pub(crate) needs_scan: bool,
}

impl CoordinatorInput {
    pub(crate) fn new(key: LimitKey) -> Self {
        Self { format: CLUSTER_FORMAT_VERSION, key, table: PermitTable::default(), needs_scan: false }
    }
}

/// The part of a coordinator's state that a client can read without a worker. Serialized in the workflow's memo.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CoordinatorSummary {
    pub(crate) limit: Option<ConcurrencyLimit>,
    pub(crate) queued_count: usize,
}

impl CoordinatorSummary {
    pub(crate) fn build_initial_memo(limit: Option<ConcurrencyLimit>) -> MemoValues {
        let mut memo = MemoValues::new();
        memo.insert(SUMMARY_MEMO_KEY, Self { limit, queued_count: 0 });
        memo
    }
}

/// Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reservation {
    pub(crate) holder: PermitHolder,
    /// Applies if the key has no limit.
    pub(crate) default_limit: Option<ConcurrencyLimit>,
}

/// Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CoordinatorMessage {
    SetLimit(Option<ConcurrencyLimit>),
    /// Reports that runs were admitted without a reservation. `default_limit` applies if the key has no limit.
    AdoptRuns {
        default_limit: ConcurrencyLimit,
    },
    /// Confirms the holder's reservation or, if that has expired, appends the holder to the queue.
    Request(PermitHolder),
    Release(PermitHolder),
}

/// Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PermitGrant {
    pub(crate) key: LimitKey,
    pub(crate) holder: PermitHolder,
}

/// An unfinished run of a limited deployment. Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OpenRun {
    pub(crate) holder: PermitHolder,
    pub(crate) is_queued: bool,
}
