//! Polls the status of a run that this process is not driving.

use std::{sync::Arc, time::Duration};

use weir_engine::{EngineError, Result, RunWatch};

use crate::{
    active_runs::{StatusPublisher, publish_if_newer},
    id::RunNumber,
    inner::EngineInner,
    owner_queries::{self, RunOwner},
    queries,
};

/// Applies only to runs that another process owns. This process's drivers publish their statuses directly.
const STATUS_POLL_INTERVAL: Duration = Duration::from_millis(100);

impl EngineInner {
    pub(crate) async fn watch_run(self: &Arc<Self>, run_number: RunNumber) -> Result<RunWatch> {
        if let Some(watch) = self.active_runs.watch_run(run_number) {
            return Ok(watch);
        }
        let status = self.load_run(run_number).await?.0;
        if status.state.is_terminal() {
            return Ok(RunWatch::from_final_status(status.into()));
        }
        let (publisher, watch, is_first) = self.active_runs.publish_status(run_number, status);
        if is_first {
            tokio::spawn(self.clone().poll_status(run_number, publisher));
        }
        Ok(watch)
    }

    /// Refreshes once even if this process owns the run, because a driver may have advanced the run and exited while
    /// `watch_run` was loading it.
    pub(crate) async fn poll_status(self: Arc<Self>, run_number: RunNumber, publisher: StatusPublisher) {
        while !publisher.is_closed() {
            match self.refresh_status(run_number, &publisher).await {
                Ok(false) => return,
                // No later poll can read past that entry, so watchers must not wait for one.
                Err(error @ EngineError::UnsupportedFormat(_)) => {
                    return publisher
                        .send_modify(|status| Arc::make_mut(status).storage_error = Some(error.to_string()));
                }
                Ok(true) | Err(_) => tokio::time::sleep(STATUS_POLL_INTERVAL).await,
            }
        }
    }

    /// Publishes any new records, and returns whether another process still owns the run.
    async fn refresh_status(&self, run_number: RunNumber, publisher: &StatusPublisher) -> Result<bool> {
        let published_status = publisher.borrow().clone();
        let after_sequence = published_status.sequence;
        let (owner, journal) = self
            .database
            .execute_read(move |db| {
                Ok((owner_queries::read_owner(db, run_number)?, queries::read_journal(db, run_number, after_sequence)?))
            })
            .await?;
        if !journal.records.is_empty() {
            let mut status = Arc::unwrap_or_clone(published_status);
            status.apply_records(&journal.records, journal.hash);
            publish_if_newer(publisher, status.into());
        }
        Ok(matches!(owner, RunOwner::Process(owner) if *owner != *self.registration.owner_id))
    }
}
