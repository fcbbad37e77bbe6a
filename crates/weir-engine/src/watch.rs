//! Subscribes to a run's status without polling.

use std::{any::Any, sync::Arc};

use tokio::sync::watch;

use crate::RunStatus;

#[derive(Clone)]
pub struct RunWatch(StatusSource);

#[derive(Clone)]
enum StatusSource {
    Finished(Arc<RunStatus>),
    /// The guard is the last field, so that it is dropped after the receiver count has been decremented.
    Live(
        watch::Receiver<Arc<RunStatus>>,
        #[expect(dead_code, reason = "held until it is dropped")] Arc<dyn Any + Send + Sync>,
    ),
}

impl RunWatch {
    pub fn from_final_status(status: Arc<RunStatus>) -> Self {
        Self(StatusSource::Finished(status))
    }

    /// `guard` is dropped with the last clone of the watch, which notifies the engine that it may evict the run.
    pub fn from_receiver(receiver: watch::Receiver<Arc<RunStatus>>, guard: Arc<dyn Any + Send + Sync>) -> Self {
        Self(StatusSource::Live(receiver, guard))
    }

    pub fn status(&self) -> Arc<RunStatus> {
        match &self.0 {
            StatusSource::Finished(status) => status.clone(),
            StatusSource::Live(receiver, _) => receiver.borrow().clone(),
        }
    }

    /// Waits for a status that this watch has not observed. Returns false immediately if none can arrive.
    pub async fn wait_for_change(&mut self) -> bool {
        match &mut self.0 {
            StatusSource::Finished(_) => false,
            StatusSource::Live(receiver, _)
                if receiver.borrow().state.is_terminal() && !receiver.has_changed().unwrap_or(false) =>
            {
                false
            }
            StatusSource::Live(receiver, _) => receiver.changed().await.is_ok(),
        }
    }

    /// Returns the first status that satisfies `predicate`, or the last status if none does.
    pub async fn wait_until(&mut self, predicate: impl Fn(&RunStatus) -> bool) -> Arc<RunStatus> {
        while !predicate(&self.status()) && self.wait_for_change().await {}
        self.status()
    }
}
