//! Recovers a stored run into memory, and forwards signals to the process that owns a run.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use weir_engine::{EngineError, Result, now_ms};
use weir_machine::{JournalRecord, RunSignal, Scheduler, SignalError};
use weir_spec::Text;

use crate::{
    active_runs::{DriverInbox, DriverMessage},
    attempt_permits::AttemptPermits,
    driver::RunDriver,
    id::RunNumber,
    inner::EngineInner,
    limits::BUSY_TIMEOUT,
    owner,
    owner_queries::{self, ClaimQueryOutcome, RunOwner},
    permit_queries, signal_queries,
};

const SIGNAL_RESULT_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Delay before retrying a run that could not be loaded or driven. No other event would wake that run.
pub(crate) const STORAGE_RETRY_DELAY_MS: u64 = 2_000;

enum ClaimOutcome {
    Claimed(Box<RunDriver>, Vec<JournalRecord>),
    /// The id of the live process that owns the run.
    OwnedBy(String),
    Finished,
}

enum ForwardOutcome {
    /// The owner applied the signal.
    Accepted,
    /// The owner exited or released the run before it read the signal.
    OwnerUnavailable,
}

impl EngineInner {
    pub(crate) fn dispatch_message(self: &Arc<Self>, run_number: RunNumber, message: DriverMessage) {
        if let Some(inbox) = self.active_runs.send_message(run_number, message) {
            self.driver_tasks.spawn(self.clone().run_driver_loop(run_number, inbox, None));
        }
    }

    /// Drives the run, or forwards its signals, until the run is inactive and `inbox` is empty.
    pub(crate) async fn run_driver_loop(
        self: Arc<Self>,
        run_number: RunNumber,
        mut inbox: DriverInbox,
        mut driver: Option<RunDriver>,
    ) {
        loop {
            if let Some(mut driver) = driver.take()
                && let Err(error) = driver.run_until_inactive(&mut inbox).await
            {
                driver.abort_with_error(&error);
                self.set_timer(now_ms() + STORAGE_RETRY_DELAY_MS, run_number);
            }
            if self.active_runs.try_unregister_driver(run_number, &inbox) {
                // Another server can continue the run while this process waits for its other runs.
                if self.drain_token.is_cancelled() && !self.stop_token.is_cancelled() {
                    let _ = self.release_run(run_number).await;
                }
                return;
            }
            let other_owner = match self.claim_and_recover(run_number).await {
                Ok(ClaimOutcome::Claimed(mut recovered_driver, records)) => {
                    match recovered_driver.prepare_recovered_run(&records, &mut inbox).await {
                        Ok(()) => driver = Some(*recovered_driver),
                        Err(error) => {
                            self.handle_claim_error(run_number, &error).await;
                            recovered_driver.reject_signals(&error);
                        }
                    }
                    continue;
                }
                Ok(ClaimOutcome::OwnedBy(owner)) => Ok(Some(owner)),
                Ok(ClaimOutcome::Finished) => Ok(None),
                Err(error) => {
                    self.handle_claim_error(run_number, &error).await;
                    Err(error)
                }
            };
            let Ok(DriverMessage::Signal { signal, key, sent_at, reply_sender }) = inbox.try_recv() else { continue };
            let result = match other_owner {
                Ok(Some(owner)) => {
                    match self.forward_signal(run_number, &owner, &signal, &key, sent_at + BUSY_TIMEOUT).await {
                        Ok(ForwardOutcome::OwnerUnavailable) => {
                            self.active_runs
                                .send_message(run_number, DriverMessage::Signal { signal, key, sent_at, reply_sender });
                            continue;
                        }
                        outcome => outcome.map(drop),
                    }
                }
                Ok(None) => signal.check_for_finished_run().map_err(EngineError::from),
                Err(error) => Err(error),
            };
            let _ = reply_sender.send(result);
        }
    }

    /// Claims `run_number` for this process and rebuilds its scheduler from the journal.
    async fn claim_and_recover(self: &Arc<Self>, run_number: RunNumber) -> Result<ClaimOutcome> {
        if self.drain_token.is_cancelled() {
            return Err(EngineError::Overloaded);
        }
        let registration = self.registration.clone();
        let claim = move |db: &_| owner_queries::claim_run(db, run_number, &registration);
        match self.database.execute_write(claim).await? {
            ClaimQueryOutcome::Granted => {}
            ClaimQueryOutcome::Finished => return Ok(ClaimOutcome::Finished),
            ClaimQueryOutcome::OwnedBy(owner) => return Ok(ClaimOutcome::OwnedBy(owner)),
            ClaimQueryOutcome::NoSuchRun => return Err(EngineError::NoSuchRun(run_number.to_string())),
        }
        let (status, records) = self.load_run(run_number).await?;
        let admission = status.admission.clone();
        let prepared_program = self.register_program(&self.load_program(admission.flow_digest).await?).await?;
        let run_paths = self.build_run_paths(&admission);
        let scheduler = Scheduler::recover_from_journal(
            prepared_program.program.clone(),
            admission.setup.clone(),
            run_paths,
            &records,
            now_ms(),
        )?;
        let (publisher, ..) = self.active_runs.publish_status(run_number, status.clone());
        // Signals may have been stored for an owner that exited before it read them.
        self.active_runs.send_message(run_number, DriverMessage::Wake);
        let permits = AttemptPermits::new(self.tool_executor.clone());
        let driver = RunDriver::new(self.clone(), run_number, prepared_program, scheduler, permits, status, publisher);
        Ok(ClaimOutcome::Claimed(driver.into(), records))
    }

    /// Retries `run_number` later if `error` is transient, or releases the run if this process cannot execute it.
    async fn handle_claim_error(self: &Arc<Self>, run_number: RunNumber, error: &EngineError) {
        let should_retry = match error {
            EngineError::Storage(_) | EngineError::Unavailable(_) => true,
            EngineError::Corrupt(_) | EngineError::UnsupportedFormat(_) | EngineError::MissingPrerequisite { .. } => {
                if let Some(scope) = &mut *self.claim_scope.lock()
                    && scope.rejected_runs.insert(run_number)
                {
                    (scope.log_warning)(error);
                }
                let release = async {
                    if let EngineError::Corrupt(_) = error {
                        // No process can finish the run, so it would block its deployment's queue forever.
                        let release_permit = move |db: &_| permit_queries::release_permit(db, run_number);
                        self.wake_owners(&self.database.execute_write(release_permit).await?);
                    }
                    self.release_run(run_number).await
                };
                release.await.is_err()
            }
            _ => false,
        };
        if should_retry {
            self.set_timer(now_ms() + STORAGE_RETRY_DELAY_MS, run_number);
        }
    }

    /// Does nothing unless this process owns `run_number`.
    async fn release_run(self: &Arc<Self>, run_number: RunNumber) -> Result<()> {
        let owner_id = self.registration.owner_id.clone();
        self.database.execute_write(move |db| owner_queries::release_run(db, run_number, &owner_id)).await?;
        if let Some(publisher) = self.active_runs.get_publisher(run_number) {
            tokio::spawn(self.clone().poll_status(run_number, publisher));
        }
        Ok(())
    }

    /// Stores `signal` for `owner`, and waits for its result. A signal that the scheduler rejects is an error.
    /// After `deadline` the signal stays stored, for `owner` or for the run's next owner.
    async fn forward_signal(
        &self,
        run_number: RunNumber,
        owner: &str,
        signal: &RunSignal,
        key: &Option<Text>,
        deadline: Instant,
    ) -> Result<ForwardOutcome> {
        if *signal == RunSignal::Resume {
            return Err(EngineError::OwnedByOtherProcess {
                run: run_number.to_string(),
                pid: owner::parse_pid(owner).into(),
            });
        }
        let signal_json = signal_queries::encode_signal(signal, key.as_ref());
        let signal_id = self
            .database
            .execute_write(move |db| signal_queries::insert_awaited_signal(db, run_number, &signal_json))
            .await?;
        self.wake_owners(&[owner.into()]);
        let is_pending = || {
            let expected_owner = RunOwner::Process(owner.into());
            self.database.execute_read(move |db| {
                Ok(signal_queries::read_signal_result(db, signal_id)?.is_none()
                    && owner_queries::read_owner(db, run_number)? == expected_owner)
            })
        };
        while self.registration.is_alive(owner) && is_pending().await? {
            if Instant::now() > deadline {
                return Err(EngineError::Storage(format!(
                    "the signal is recorded, but the run's owner (pid {}) has not applied it within {} s",
                    owner::parse_pid(owner),
                    BUSY_TIMEOUT.as_secs()
                )));
            }
            tokio::time::sleep(SIGNAL_RESULT_POLL_INTERVAL).await;
        }
        let Some(result_json) =
            self.database.execute_write(move |db| signal_queries::delete_signal(db, signal_id)).await?
        else {
            return Ok(ForwardOutcome::OwnerUnavailable);
        };
        let signal_result: std::result::Result<(), SignalError> = serde_json::from_str(&result_json)?;
        signal_result?;
        Ok(ForwardOutcome::Accepted)
    }
}
