//! The attempts of a fixture's run that execute a real tool, and the virtual clock that they advance.
//!
//! Invariant: the clock advances in real time while an attempt is running, so the attempt counts against every timeout.
//! Otherwise it jumps to the next timer.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use weir_engine::backend::{AttemptControl, AttemptRunner};
use weir_machine::{SchedulerEvent, StartAttempt, TaskId};
use weir_spec::StepPath;

#[derive(Default)]
pub(crate) struct RunningAttempts {
    futures: FuturesUnordered<BoxFuture<'static, CompletedAttempt>>,
    cancel_tokens: BTreeMap<TaskId, CancellationToken>,
    virtual_time: Duration,
}

pub(crate) struct CompletedAttempt {
    task: TaskId,
    pub(crate) path: StepPath,
    pub(crate) is_confined: bool,
    pub(crate) event: SchedulerEvent,
}

impl RunningAttempts {
    pub(crate) fn now_ms(&self) -> u64 {
        self.virtual_time.as_millis() as u64
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.futures.is_empty()
    }

    pub(crate) fn start_attempt(&mut self, runner: Arc<AttemptRunner>, start: Box<StartAttempt>) {
        let cancel_token = CancellationToken::new();
        self.cancel_tokens.insert(start.task, cancel_token.clone());
        let attempt = async move {
            let event =
                runner.run_attempt(&start, AttemptControl { cancel_token, permit: None }, io::sink(), drop).await;
            let is_confined = runner.context.scratch_dir.is_some();
            CompletedAttempt { task: start.task, path: start.path, is_confined, event }
        };
        self.futures.push(attempt.boxed());
    }

    pub(crate) fn cancel_attempt(&self, task: TaskId) {
        if let Some(cancel_token) = self.cancel_tokens.get(&task) {
            cancel_token.cancel();
        }
    }

    /// Returns the next attempt to complete, or `None` when the clock reaches `wake_at_ms`.
    pub(crate) async fn advance_clock(&mut self, wake_at_ms: Option<u64>) -> Option<CompletedAttempt> {
        let delay = wake_at_ms.map(|wake_at_ms| Duration::from_millis(wake_at_ms).saturating_sub(self.virtual_time));
        let started_at = Instant::now();
        let completed = match delay {
            Some(delay) => tokio::time::timeout(delay, self.futures.next()).await.ok().flatten(),
            None => self.futures.next().await,
        };
        let Some(completed) = completed else {
            self.virtual_time += delay.unwrap_or_default();
            return None;
        };
        self.virtual_time += started_at.elapsed();
        self.cancel_tokens.remove(&completed.task);
        Some(completed)
    }
}
