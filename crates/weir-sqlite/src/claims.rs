//! Finds the runs that need a driver: those with a due timer, with a stored signal, or with no owner.

use std::{sync::Arc, time::Duration};

use weir_engine::{EngineError, Result, ServedDeployment, now_ms};

use crate::{
    active_runs::DriverMessage,
    driver::MAX_SLEEP_DURATION,
    id::RunNumber,
    inner::{ClaimScope, EngineInner},
    limits::CLAIM_INTERVAL,
    owner_queries::{self, ClaimQueryOutcome},
    permit_queries,
    queries::NO_WAKE_TIME,
    signal_queries,
};

impl EngineInner {
    /// Adds `deployments` to the claim scope, and claims their ownerless runs.
    pub(crate) async fn extend_claim_scope(
        self: &Arc<Self>,
        deployments: Vec<ServedDeployment>,
        log_warning: fn(&EngineError),
    ) -> Result<()> {
        let register_deployments = move |db: &_| {
            let ids = owner_queries::register_deployments(db, &deployments)?;
            // A migration can leave a permit free, for a deployment whose limit no server sets.
            for id in &ids {
                permit_queries::grant_free_permits(db, id)?;
            }
            Ok(ids)
        };
        let ids = self.database.execute_write(register_deployments).await?;
        {
            let mut scope = self.claim_scope.lock();
            let mut deployments = scope.take().map(|scope| scope.deployments).unwrap_or_default();
            deployments.extend(ids);
            // New settings may provide what a rejected run needs.
            *scope = Some(ClaimScope { deployments, rejected_runs: <_>::default(), log_warning });
        }
        self.claim_ownerless_runs().await?;
        self.wake_runs_with_pending_signals().await
    }

    async fn claim_ownerless_runs(self: &Arc<Self>) -> Result<()> {
        if self.claim_scope.lock().is_none() || self.drain_token.is_cancelled() {
            return Ok(());
        }
        let engine = self.clone();
        let list_ownerless_runs = move |db: &_| {
            let Some(scope) = engine.claim_scope.lock().clone() else { return Ok(Vec::new()) };
            let is_claimable = |owner: &str, deployment: &str| {
                scope.deployments.contains(deployment) && !engine.registration.is_alive(owner)
            };
            let mut runs = owner_queries::list_served_runs(db, is_claimable)?;
            runs.retain(|run_number| !scope.rejected_runs.contains(run_number));
            Ok(runs)
        };
        let ownerless_runs = self.database.execute_read(list_ownerless_runs).await?;
        if ownerless_runs.is_empty() {
            return Ok(());
        }
        let registration = self.registration.clone();
        let claim_runs = move |db: &_| {
            let mut claimed_runs = Vec::new();
            for &run_number in &ownerless_runs {
                if let ClaimQueryOutcome::Granted = owner_queries::claim_run(db, run_number, &registration)? {
                    // A run that holds a permit is always loaded, so that a corrupt one releases it.
                    let is_loaded = permit_queries::holds_permit(db, run_number)?;
                    let suspended_until_ms = owner_queries::read_suspended_until_ms(db, run_number)?;
                    claimed_runs.push((run_number, suspended_until_ms.filter(|_| !is_loaded)));
                }
            }
            Ok(claimed_runs)
        };
        for (run_number, suspended_until_ms) in self.database.execute_write(claim_runs).await? {
            match suspended_until_ms {
                Some(NO_WAKE_TIME) => {}
                Some(wake_at_ms) => self.set_timer(wake_at_ms as u64, run_number),
                None => self.dispatch_message(run_number, DriverMessage::Wake),
            }
        }
        Ok(())
    }

    /// Releases the served runs that have no driver. Call after `drain_token` is cancelled, when none can get one.
    pub(crate) async fn release_suspended_runs(&self) -> Result<()> {
        let owner_id = self.registration.owner_id.clone();
        let active_runs = self.active_runs.clone();
        let release_runs = move |db: &_| {
            let mut runs = owner_queries::list_served_runs(db, |owner, _| *owner == *owner_id)?;
            runs.retain(|run_number| active_runs.get_driver_sender(*run_number).is_none());
            runs.into_iter().try_for_each(|run_number| owner_queries::release_run(db, run_number, &owner_id))
        };
        self.database.execute_write(release_runs).await
    }

    async fn wake_runs_with_pending_signals(self: &Arc<Self>) -> Result<()> {
        let owner_id = self.registration.owner_id.clone();
        let list_runs = move |db: &_| Ok(signal_queries::list_runs_with_pending_signals(db, &owner_id)?);
        for run_number in self.database.execute_read(list_runs).await? {
            self.dispatch_message(run_number, DriverMessage::Wake);
        }
        Ok(())
    }

    /// Claims ownerless runs and reads stored signals, at each wake-up and every `CLAIM_INTERVAL`.
    pub(crate) async fn run_claim_loop(self: Arc<Self>) {
        loop {
            tokio::select! {
                () = self.stop_token.cancelled() => return,
                () = self.signal_stored.notified() => {}
                Ok(()) = self.wakeup_pipe.wait_for_wakeup() => {}
                () = tokio::time::sleep(CLAIM_INTERVAL) => {}
            }
            // After an error, the next iteration finds the same runs.
            let _ = self.claim_ownerless_runs().await;
            let _ = self.wake_runs_with_pending_signals().await;
        }
    }

    /// Wakes suspended runs when their timers are due.
    pub(crate) async fn run_timer_loop(self: Arc<Self>) {
        loop {
            let due_timers: Vec<_> = self.timers.lock().extract_if(..(now_ms() + 1, RunNumber(0)), |_| true).collect();
            for (_, run_number) in due_timers {
                self.dispatch_message(run_number, DriverMessage::Wake);
            }
            let sleep_duration = self.timers.lock().first().map(|(wake_at_ms, _)| {
                Duration::from_millis(wake_at_ms.saturating_sub(now_ms())).min(MAX_SLEEP_DURATION)
            });
            tokio::select! {
                () = self.drain_token.cancelled() => return,
                () = self.timers_changed.notified() => {}
                () = tokio::time::sleep(sleep_duration.unwrap_or_default()), if sleep_duration.is_some() => {}
            }
        }
    }
}
