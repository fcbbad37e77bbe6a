//! Tells a run's workflow that an attempt has not begun yet, so that its worker's death does not make its outcome
//! unknown. Most attempts begin at once, and report nothing.
//!
//! Invariant: an attempt that the workflow may take for `Preparing` begins only after Temporal has stored `Begun` and
//! then accepted a heartbeat. A later timeout therefore follows `Begun` in the history.

use std::{pin::pin, time::Duration};

use temporalio_client::{NamespacedClient, UntypedSignal, UntypedWorkflow, WorkflowSignalOptions, tonic::IntoRequest};
use temporalio_common::protos::temporal::api::workflowservice::v1::RecordActivityTaskHeartbeatRequest;
use weir_engine::Result;

use crate::{
    connection::{TemporalConnection, encode_argument},
    protocol::{AttemptActivityInput, AttemptPhase, PHASE_SIGNAL_NAME, PhaseReport},
};

/// A shorter preparation is not reported, because the reports cost Temporal about as much as the attempt itself.
const PREPARATION_REPORT_DELAY: Duration = Duration::from_millis(500);

pub(super) struct PhaseReporter<'a> {
    connection: &'a TemporalConnection,
    run_id: &'a str,
    task_token: &'a [u8],
    input: &'a AttemptActivityInput,
    must_report_begin: bool,
}

impl<'a> PhaseReporter<'a> {
    pub(super) fn new(
        connection: &'a TemporalConnection,
        run_id: &'a str,
        task_token: &'a [u8],
        input: &'a AttemptActivityInput,
    ) -> Self {
        Self { connection, run_id, task_token, input, must_report_begin: false }
    }

    /// Awaits `preparation`, and reports `Preparing` if it is slow.
    pub(super) async fn await_preparation<T>(&mut self, preparation: impl Future<Output = T>) -> T {
        let mut preparation = pin!(preparation);
        if !self.input.can_withdraw {
            return preparation.await;
        }
        if let Ok(output) = tokio::time::timeout(PREPARATION_REPORT_DELAY, &mut preparation).await {
            return output;
        }
        // A report that fails may still arrive.
        self.must_report_begin = true;
        tokio::join!(preparation, self.send_report(AttemptPhase::Preparing)).0
    }

    /// The attempt must not begin if this fails.
    pub(super) async fn confirm_begin(&self) -> Result<()> {
        if !self.must_report_begin {
            return Ok(());
        }
        self.send_report(AttemptPhase::Begun).await?;
        // Unlike the SDK's heartbeats, this one fails if the activity has timed out.
        let client = &self.connection.client;
        let request = RecordActivityTaskHeartbeatRequest {
            namespace: client.namespace(),
            task_token: self.task_token.into(),
            ..<_>::default()
        };
        let mut service = client.connection().workflow_service();
        let response = service.record_activity_task_heartbeat(request.into_request());
        let result = self.connection.call_with_timeout(response).await?;
        result.map(drop).map_err(|status| self.connection.convert_rpc_error(&status))
    }

    async fn send_report(&self, phase: AttemptPhase) -> Result<()> {
        let workflow = self.connection.client.get_workflow_handle::<UntypedWorkflow>(self.run_id);
        let report = encode_argument(&PhaseReport { id: self.input.id, phase });
        let response = workflow.signal(UntypedSignal::new(PHASE_SIGNAL_NAME), report, WorkflowSignalOptions::default());
        let result = self.connection.call_with_timeout(response).await?;
        result.map_err(|error| self.connection.build_unavailable_error(error))
    }
}
