//! The workflow that grants the permits of one key. It runs for as long as the key has a limit.
//!
//! Like the run's workflow, it must stay replay-compatible. That includes the decisions of [`PermitTable`].

use std::{
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::join_all;
use temporalio_sdk::{
    ContinueAsNewOptions, MemoValue, SyncWorkflowContext, WorkflowContext, WorkflowContextView, WorkflowResult,
};
use weir_engine::ConcurrencyLimit;

use super::{
    coordinator_activities::CoordinatorActivities,
    workflow_calls::{
        TimerFuture, execute_local_activity, fail_task_if_unsupported, read_clock_ms, signal_workflow, start_timer,
        try_local_activity, wait_until,
    },
};
use crate::{
    limiter_protocol::{
        CoordinatorInput, CoordinatorMessage, CoordinatorSummary, GRANT_SIGNAL_NAME, LimitKey, PermitGrant,
        Reservation, SCAN_DELAY, SUMMARY_MEMO_KEY,
    },
    permit_table::PermitTable,
};

/// The time until a scan is repeated: after a failure, and after a new limit's first scan, which misses the runs that
/// Temporal lists later than `SCAN_DELAY`.
const RESCAN_DELAY: Duration = Duration::from_secs(15);
/// The interval between sweeps doubles while no request arrives, because a run may hold its permit for days.
const MIN_SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(32);
/// Well below Temporal's limit of 2,000 pending signals.
const MAX_PENDING_GRANTS: usize = 200;
/// In events. Short, because a worker that takes over replays the history while every admission waits.
const CONTINUE_AS_NEW_HISTORY_LENGTH: u32 = 1_000;

#[workflow]
pub(crate) struct CoordinatorWorkflow {
    format: u32,
    key: LimitKey,
    table: PermitTable,
    /// Whether runs may have been admitted without a reservation since the last scan was scheduled.
    needs_scan: bool,
    /// Whether the limit is new and no scan has counted the runs in progress yet. Nothing is granted meanwhile.
    is_uncounted: bool,
    has_changed: bool,
    pending_update_count: usize,
}

#[workflow_methods]
impl CoordinatorWorkflow {
    #[init]
    fn new(_: &WorkflowContextView, input: CoordinatorInput) -> Self {
        let CoordinatorInput { format, key, table, needs_scan } = input;
        Self { format, key, table, needs_scan, is_uncounted: false, has_changed: false, pending_update_count: 0 }
    }

    #[run(name = "weir.limiter")]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        let (format, key) = ctx.state(|workflow| (workflow.format, workflow.key.clone()));
        fail_task_if_unsupported(ctx, "the limiter", format).await;
        // The message that started the workflow may not have been handled yet.
        wait_until(ctx, |workflow| workflow.has_changed || workflow.table.limit.is_some()).await;
        let driver = CoordinatorDriver {
            ctx,
            key,
            scan_timer: None,
            rescan_timer: None,
            pending_query: None,
            sweep_timer: None,
            sweep_interval: MIN_SWEEP_INTERVAL,
            published_summary: None,
        };
        driver.run_while_limited().await
    }

    #[signal(name = "weir.coordinate")]
    fn handle_message(&mut self, _ctx: &mut SyncWorkflowContext<Self>, message: CoordinatorMessage) {
        self.has_changed = true;
        match message {
            CoordinatorMessage::SetLimit(limit) => self.set_limit(limit),
            CoordinatorMessage::AdoptRuns { default_limit } => self.set_limit(self.table.limit.or(Some(default_limit))),
            CoordinatorMessage::Request(holder) => self.table.confirm_request(holder),
            CoordinatorMessage::Release(holder) => self.table.remove_holder(&holder),
        }
    }

    /// An update that the validator rejects adds nothing to the history.
    #[update_validator(handle_reservation)]
    fn validate_reservation(
        &self,
        _: &WorkflowContextView,
        reservation: &Reservation,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        if self.table.can_reserve(&reservation.holder) { Ok(()) } else { Err("the queue is full".into()) }
    }

    #[update(name = "weir.reserve")]
    async fn handle_reservation(ctx: &mut WorkflowContext<Self>, reservation: Reservation) -> bool {
        ctx.state_mut(|workflow| {
            workflow.pending_update_count += 1;
            if workflow.table.limit.is_none() {
                workflow.set_limit(reservation.default_limit);
            }
        });
        wait_until(ctx, |workflow| !workflow.is_uncounted).await;
        let now_ms = read_clock_ms(ctx);
        ctx.state_mut(|workflow| {
            workflow.pending_update_count -= 1;
            workflow.has_changed = true;
            workflow.table.remove_expired_reservations(now_ms);
            workflow.table.try_reserve(reservation.holder, now_ms)
        })
    }
}

impl CoordinatorWorkflow {
    /// Always scans, because the server that sets a limit may have admitted runs without one.
    fn set_limit(&mut self, limit: Option<ConcurrencyLimit>) {
        self.is_uncounted |= self.table.limit.is_none() && limit.is_some();
        self.needs_scan |= limit.is_some();
        self.has_changed = true;
        self.table.limit = limit;
    }
}

struct CoordinatorDriver<'a> {
    ctx: &'a WorkflowContext<CoordinatorWorkflow>,
    key: LimitKey,
    scan_timer: Option<TimerFuture<'a>>,
    rescan_timer: Option<TimerFuture<'a>>,
    sweep_timer: Option<TimerFuture<'a>>,
    /// The scan or the sweep in progress, during which permits are still granted. Returns whether to scan again.
    pending_query: Option<LocalBoxFuture<'a, bool>>,
    sweep_interval: Duration,
    published_summary: Option<CoordinatorSummary>,
}

impl CoordinatorDriver<'_> {
    async fn run_while_limited(mut self) -> WorkflowResult<()> {
        loop {
            self.schedule_scan();
            self.publish_summary()?;
            let is_quiescent = self.scan_timer.is_none()
                && self.pending_query.is_none()
                && self.ctx.state(|workflow| workflow.pending_update_count == 0);
            let has_limit = self.ctx.state(|workflow| workflow.table.limit.is_some());
            if has_limit && is_quiescent && self.ctx.history_length() >= CONTINUE_AS_NEW_HISTORY_LENGTH {
                let table = self.ctx.state(|workflow| workflow.table.clone());
                let input = CoordinatorInput {
                    table,
                    needs_scan: self.rescan_timer.is_some(),
                    ..CoordinatorInput::new(self.key.clone())
                };
                match self.ctx.continue_as_new(input, ContinueAsNewOptions::default())? {}
            }
            if self.send_grants().await {
                continue;
            }
            self.publish_summary()?;
            if !has_limit && is_quiescent {
                return Ok(());
            }
            self.handle_next_event().await;
        }
    }

    fn schedule_scan(&mut self) {
        if self.scan_timer.is_none() && self.ctx.state_mut(|workflow| std::mem::take(&mut workflow.needs_scan)) {
            self.scan_timer = Some(start_timer(self.ctx, SCAN_DELAY));
        }
    }

    fn publish_summary(&mut self) -> WorkflowResult<()> {
        let summary = self.ctx.state(|CoordinatorWorkflow { table, .. }| CoordinatorSummary {
            limit: table.limit,
            queued_count: table.count_queued_requests(),
        });
        if self.published_summary.replace(summary) != Some(summary) {
            self.ctx.upsert_memo([(SUMMARY_MEMO_KEY, Some(MemoValue::new(summary)))])?;
        }
        Ok(())
    }

    /// Returns false, without yielding, if there was nothing to send.
    async fn send_grants(&mut self) -> bool {
        let ctx = self.ctx;
        let holders = ctx.state_mut(|workflow| {
            if workflow.is_uncounted { Vec::new() } else { workflow.table.grant_permits(MAX_PENDING_GRANTS) }
        });
        let signals = holders.iter().map(|holder| {
            let grant = PermitGrant { key: self.key.clone(), holder: holder.clone() };
            signal_workflow(ctx, holder.run_id.clone(), GRANT_SIGNAL_NAME, grant)
        });
        for (holder, is_open) in holders.iter().zip(join_all(signals).await) {
            if !is_open {
                ctx.state_mut(|workflow| workflow.table.remove_holder(holder));
            }
        }
        !holders.is_empty()
    }

    async fn handle_next_event(&mut self) {
        let ctx = self.ctx;
        if ctx.state_mut(|workflow| std::mem::take(&mut workflow.has_changed)) {
            self.sweep_interval = MIN_SWEEP_INTERVAL;
        }
        if self.sweep_timer.is_none() && ctx.state(|workflow| workflow.table.is_saturated()) {
            self.sweep_timer = Some(start_timer(ctx, self.sweep_interval));
            self.sweep_interval = MAX_SWEEP_INTERVAL.min(self.sweep_interval * 2);
        }
        let mut change = pin!(wait_until(ctx, |workflow| workflow.has_changed));
        poll_fn(|cx| {
            let has_event = self.poll_queries(cx) | change.as_mut().poll(cx).is_ready();
            if has_event { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Returns whether a query started, finished or became due.
    fn poll_queries(&mut self, cx: &mut Context) -> bool {
        let ctx = self.ctx;
        if let Some(query) = &mut self.pending_query {
            let Poll::Ready(needs_rescan) = query.poll_unpin(cx) else { return false };
            self.pending_query = None;
            if needs_rescan {
                self.rescan_timer.get_or_insert_with(|| start_timer(ctx, RESCAN_DELAY));
            }
            return true;
        }
        let mut has_fired =
            |timer: &mut Option<TimerFuture>| timer.take_if(|timer| timer.poll_unpin(cx).is_ready()).is_some();
        if has_fired(&mut self.scan_timer) || has_fired(&mut self.rescan_timer) {
            self.pending_query = Some(adopt_open_runs(ctx, self.key.clone()).boxed_local());
        } else if has_fired(&mut self.sweep_timer) {
            self.pending_query = Some(remove_vanished_holders(ctx).map(|()| false).boxed_local());
        }
        self.pending_query.is_some()
    }
}

/// Returns whether the scan must be repeated.
async fn adopt_open_runs(ctx: &WorkflowContext<CoordinatorWorkflow>, key: LimitKey) -> bool {
    let is_first_scan = ctx.state(|workflow| workflow.is_uncounted);
    // Nothing can be granted before the first scan, so that one may block the workflow until it succeeds.
    let runs = if is_first_scan {
        Some(execute_local_activity(ctx, CoordinatorActivities::list_open_runs, key).await)
    } else {
        try_local_activity(ctx, CoordinatorActivities::list_open_runs, key).await
    };
    let Some(runs) = runs else { return true };
    ctx.state_mut(|workflow| {
        workflow.table.adopt_runs(runs);
        workflow.is_uncounted &= !is_first_scan;
    });
    is_first_scan
}

/// Neither a server that died after its reservation nor a workflow that was terminated sends a release. If the query
/// fails, the next sweep repeats it.
async fn remove_vanished_holders(ctx: &WorkflowContext<CoordinatorWorkflow>) {
    let now_ms = read_clock_ms(ctx);
    let holders = ctx.state_mut(|workflow| {
        workflow.table.remove_expired_reservations(now_ms);
        workflow.table.list_blocking_holders()
    });
    let closed_holders = try_local_activity(ctx, CoordinatorActivities::find_closed_holders, holders).await;
    for holder in closed_holders.unwrap_or_default() {
        ctx.state_mut(|workflow| workflow.table.remove_holder(&holder));
    }
}
