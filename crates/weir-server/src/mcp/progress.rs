//! Sends a progress notification for each step that finishes during a call.

use std::pin::pin;

use rmcp::{
    Peer, RoleServer,
    model::{ProgressNotificationParam, ProgressToken},
};
use tokio::time::Instant;

use crate::{control::RunEventStream, limits, wire::Event};

pub(super) struct ProgressReporter<'a> {
    pub(super) peer: &'a Peer<RoleServer>,
    pub(super) token: ProgressToken,
    pub(super) events: RunEventStream,
    pub(super) deadline: Instant,
}

impl ProgressReporter<'_> {
    /// Awaits `response`. Every step that has finished by then is reported first, because a client discards the
    /// notifications that follow a response.
    pub(super) async fn report_until<T>(mut self, response: impl Future<Output = T>) -> T {
        let mut response = pin!(response);
        let response = loop {
            tokio::select! {
                biased;
                response = &mut response => break response,
                Some(batch) = self.events.next_batch(self.deadline) => self.report_batch(batch).await,
            }
        };
        let batch = self.events.read_committed_events().await.unwrap_or_default();
        self.report_batch(batch).await;
        response
    }

    async fn report_batch(&self, batch: Vec<Event>) {
        let steps: Vec<_> = batch.into_iter().filter_map(|event| Some((event.step_id?, event.sequence))).collect();
        for (step, sequence) in &steps[steps.len().saturating_sub(limits::MAX_MCP_PROGRESS_BACKLOG)..] {
            let progress = ProgressNotificationParam::new(self.token.clone(), *sequence as f64);
            // Progress notifications are optional, so a send error is ignored.
            let _ = self.peer.notify_progress(progress.with_message(format!("{step} is done"))).await;
        }
    }
}
