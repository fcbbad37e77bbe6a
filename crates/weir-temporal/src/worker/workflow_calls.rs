//! The calls to Temporal's SDK that both workflows make. A workflow's cancellation cancels none of them.

use std::{
    future::pending,
    pin::Pin,
    time::{Duration, UNIX_EPOCH},
};

use serde::Serialize;
use temporalio_client::{UntypedSignal, UntypedWorkflow};
use temporalio_common::{ActivityDefinition, RetryPolicy};
use temporalio_sdk::{
    CancellableFuture, LocalActivityOptions, SignalWorkflowOptions, TimerOptions, TimerResult, WaitConditionOptions,
    WorkflowCancellationToken, WorkflowContext, WorkflowSignalError,
};
use weir_engine::require_supported_format;

use crate::{connection::encode_argument, protocol::CLUSTER_FORMAT_VERSION};

pub(super) const HOUSEKEEPING_TIMEOUT: Duration = Duration::from_secs(3_600);
pub(super) const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// Further attempts would outlast the workflow task, and each workflow task heartbeat adds events to the history.
const MAX_LOCAL_ACTIVITY_ATTEMPTS: u32 = 2;

pub(super) type TimerFuture<'a> = Pin<Box<dyn CancellableFuture<Output = TimerResult> + 'a>>;

/// Creates a token that the workflow's cancellation does not cancel. That cancellation is only an event for the
/// scheduler, which may still have `always` steps to run.
pub(super) fn create_detached_token() -> WorkflowCancellationToken {
    WorkflowCancellationToken::new()
}

/// If `format` is too new, fails the workflow task, so that Temporal retries it until a newer worker receives it.
pub(super) async fn fail_task_if_unsupported<W>(ctx: &WorkflowContext<W>, subject: &str, format: u32) {
    if let Err(error) = require_supported_format(subject, format.into(), CLUSTER_FORMAT_VERSION) {
        ctx.force_task_fail(error);
        pending().await
    }
}

pub(super) fn read_clock_ms<W>(ctx: &WorkflowContext<W>) -> u64 {
    let since_epoch = ctx.workflow_time().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch.unwrap_or_default().as_millis() as u64
}

pub(super) fn start_timer<W>(ctx: &WorkflowContext<W>, delay: Duration) -> TimerFuture<'_> {
    Box::pin(ctx.timer(TimerOptions::builder(delay).cancellation_token(create_detached_token()).build()))
}

pub(super) async fn wait_until<W>(ctx: &WorkflowContext<W>, condition: impl FnMut(&W) -> bool + 'static) {
    let options = WaitConditionOptions::builder().cancellation_token(create_detached_token()).build();
    let _ = ctx.wait_condition_with_options(condition, options).await;
}

/// Returns false if no workflow with `workflow_id` is open.
pub(super) async fn signal_workflow<W>(
    ctx: &WorkflowContext<W>,
    workflow_id: String,
    signal_name: &str,
    argument: impl Serialize + 'static,
) -> bool {
    let workflow = ctx.external_workflow(workflow_id, None);
    loop {
        let signal = UntypedSignal::<UntypedWorkflow>::new(signal_name);
        let input = encode_argument(&argument);
        let options = SignalWorkflowOptions::builder().cancellation_token(create_detached_token()).build();
        match workflow.signal(signal, input, options).await {
            Ok(()) => return true,
            Err(WorkflowSignalError::NotFound(_)) => return false,
            Err(_) => drop(start_timer(ctx, MAX_RETRY_INTERVAL).await),
        }
    }
}

/// Makes one attempt of `activity`, and returns `None` if it fails.
pub(super) async fn try_local_activity<W, A: ActivityDefinition>(
    ctx: &WorkflowContext<W>,
    activity: A,
    input: A::Input,
) -> Option<A::Output> {
    ctx.execute_local_activity(activity, input, build_local_activity_options(1)).await.ok()
}

fn build_local_activity_options(max_attempts: u32) -> LocalActivityOptions {
    let retry_policy =
        RetryPolicy::builder().maximum_interval(MAX_RETRY_INTERVAL).maximum_attempts(max_attempts).build();
    LocalActivityOptions::builder()
        .start_to_close_timeout(HOUSEKEEPING_TIMEOUT)
        .retry_policy(retry_policy)
        .cancellation_token(create_detached_token())
        .build()
}

/// If `activity` exhausts its retries, fails the workflow task. Temporal retries that task indefinitely, on any
/// worker, without adding to the history.
pub(super) async fn execute_local_activity<W, A: ActivityDefinition>(
    ctx: &WorkflowContext<W>,
    activity: A,
    input: A::Input,
) -> A::Output {
    let options = build_local_activity_options(MAX_LOCAL_ACTIVITY_ATTEMPTS);
    match ctx.execute_local_activity(activity, input, options).await {
        Ok(output) => output,
        Err(error) => {
            ctx.force_task_fail(error);
            pending().await
        }
    }
}
