//! Admission: writes a new run's row and first journal entries in one commit.

use std::sync::{Arc, atomic::Ordering};

use tokio::sync::oneshot;
use weir_engine::{
    Admission, AdmittedRun, EngineError, Result, RunRequest, RunStatus, RunWatch,
    backend::{PreparedProgram, RunLineage, SchedulerTick},
    now_ms,
    run_directory::{self, OutputFile},
};
use weir_machine::Inheritance;

use crate::{
    attempt_permits::AttemptPermits,
    driver::{RunDriver, compute_suspended_until_ms},
    id::RunNumber,
    inner::EngineInner,
    limits,
    owner_queries::{self, RunOwner},
    queries::{self, InsertOutcome, InsertRejection, RunCommit},
    recovery::STORAGE_RETRY_DELAY_MS,
};

enum CreateRunOutcome {
    Created(RunWatch),
    /// The existing run that has the same idempotency key.
    Duplicate(RunNumber),
}

/// The parameters of a run's first commit that are not in its admission.
#[derive(Clone)]
struct NewRun {
    run_number: RunNumber,
    prepared_program: Arc<PreparedProgram>,
    key: Option<Vec<u8>>,
    source_run: Option<RunNumber>,
}

impl EngineInner {
    pub(crate) async fn admit_run(self: &Arc<Self>, request: RunRequest, lineage: RunLineage) -> Result<AdmittedRun> {
        let key = request.idempotency_key.as_ref().map(queries::encode_idempotency_key);
        let existing_run = match self.create_run(request, lineage).await {
            Ok(CreateRunOutcome::Created(watch)) => return Ok(AdmittedRun { watch, is_new: true }),
            Ok(CreateRunOutcome::Duplicate(existing_run)) => existing_run,
            // A repeated request returns its existing run, even when a new run would be rejected.
            Err(error @ (EngineError::Overloaded | EngineError::MissingSecrets(_))) => match key {
                Some(key) => {
                    self.database.execute_read(move |db| Ok(queries::find_run_by_key(db, &key)?)).await?.ok_or(error)?
                }
                None => return Err(error),
            },
            Err(error) => return Err(error),
        };
        Ok(AdmittedRun { watch: self.watch_run(existing_run).await?, is_new: false })
    }

    async fn create_run(self: &Arc<Self>, request: RunRequest, lineage: RunLineage) -> Result<CreateRunOutcome> {
        if self.drain_token.is_cancelled() || self.active_run_count.load(Ordering::Relaxed) >= limits::MAX_ACTIVE_RUNS {
            return Err(EngineError::Overloaded);
        }
        let prepared_program = self.register_program(&request.program).await?;
        let run_number = RunNumber::generate_next(&self.last_run_number);
        let new_run = NewRun {
            run_number,
            key: request.idempotency_key.as_ref().map(queries::encode_idempotency_key),
            source_run: lineage.source_run_id.as_deref().map(RunNumber::parse).transpose()?,
            prepared_program,
        };
        let mut admission = Arc::new(self.build_admission(&new_run, request, &lineage).await?);
        if let Some(resumed_run_id) = &admission.resumes {
            run_directory::copy_dir(
                &self.state_directory.run_dir(resumed_run_id),
                &self.state_directory.run_dir(&admission.id),
            )?;
        }
        let inheritance = lineage.into_inheritance(|| self.build_run_paths(&admission), &self.blob_store).await?;
        // Only the commit reveals whether a permit is free, and the first tick precedes it. So the run is tried as
        // started, which needs one commit, and otherwise ticked again as queued.
        if let Some(outcome) = self.commit_first_tick(new_run.clone(), admission.clone(), inheritance.clone()).await? {
            return Ok(outcome);
        }
        Arc::make_mut(&mut admission).setup.queued = true;
        self.commit_first_tick(new_run, admission, inheritance).await?.ok_or(EngineError::Overloaded)
    }

    /// Fails if this process could not execute the run.
    async fn build_admission(&self, new_run: &NewRun, request: RunRequest, lineage: &RunLineage) -> Result<Admission> {
        let prepared_program = &new_run.prepared_program;
        let read_prices = || self.prices.read().clone();
        let run_id = new_run.run_number.to_string().into();
        let mut admission =
            Admission::new(run_id, request, lineage, prepared_program, read_prices, &self.blob_store).await?;
        admission.state_dir = Some(self.state_directory.path().to_string_lossy().into());
        if !prepared_program.secret_names.is_empty() {
            weir_engine::require_secrets(&prepared_program.program, &admission.policy)?;
        }
        if let Some(resumed_run_id) = &admission.resumes {
            self.require_prerequisites(resumed_run_id, &admission, &prepared_program.prerequisites)?;
        }
        admission.prerequisites = prepared_program
            .prerequisites
            .iter()
            .filter(|(prerequisite, is_required)| {
                !**is_required && self.check_prerequisite(prerequisite, &admission).is_ok()
            })
            .map(|(prerequisite, _)| prerequisite.clone())
            .collect();
        Ok(admission)
    }

    /// Returns `None`, and writes nothing, if the run must be admitted as queued.
    async fn commit_first_tick(
        self: &Arc<Self>,
        NewRun { run_number, prepared_program, key, source_run }: NewRun,
        admission: Arc<Admission>,
        inheritance: Inheritance,
    ) -> Result<Option<CreateRunOutcome>> {
        let mut permits = AttemptPermits::new(self.tool_executor.clone());
        let (scheduler, SchedulerTick { batch, records, commands }) = SchedulerTick::start_scheduler(
            &admission,
            inheritance,
            self.build_run_paths(&admission),
            &prepared_program.program,
            &self.blob_store,
            &mut permits,
        )
        .await?;
        let mut status = RunStatus::new(admission.clone());
        status.apply_records(&records, batch.hash);
        let commit = RunCommit {
            run_number,
            owner_id: self.registration.owner_id.clone(),
            batch,
            timestamp_ms: admission.at,
            state: status.state,
            suspended_until_ms: compute_suspended_until_ms(&scheduler),
            signal_results: Vec::new(),
        };
        // The source run must still exist at the commit. Otherwise a prune may have deleted the reused blobs and files.
        let insert_run = move |db: &_| match source_run {
            Some(source_run) if owner_queries::read_owner(db, source_run)? == RunOwner::NoSuchRun => {
                Ok(InsertOutcome::Rejected(InsertRejection::SourceRunDeleted(source_run)))
            }
            _ => commit.insert_run(db, &admission, key.as_deref()),
        };
        if scheduler.is_finished() && records.iter().all(|record| OutputFile::from_entry(&record.entry).is_none()) {
            drop((scheduler, records));
            return match self.database.execute_write(insert_run).await? {
                InsertOutcome::Inserted(_) => {
                    self.completion_notifier.notify_completion(&status);
                    Ok(Some(CreateRunOutcome::Created(RunWatch::from_final_status(status.into()))))
                }
                InsertOutcome::Rejected(rejection) => convert_rejection(rejection),
            };
        }
        // A separate task, so that a caller that disconnects cannot leave a committed run without a driver.
        let engine = self.clone();
        let (reply_sender, reply_receiver) = oneshot::channel();
        self.driver_tasks.spawn(async move {
            let inbox = engine.active_runs.register_driver(run_number);
            let outcome = match engine.database.execute_write(insert_run).await {
                Ok(InsertOutcome::Inserted(granted_owners)) => {
                    engine.wake_owners(&granted_owners);
                    let (publisher, watch, _) = engine.active_runs.publish_status(run_number, status.clone());
                    let mut driver = RunDriver::new(
                        engine.clone(),
                        run_number,
                        prepared_program,
                        scheduler,
                        permits,
                        status,
                        publisher,
                    );
                    driver.run_post_commit_actions(&records, commands).await;
                    let _ = reply_sender.send(Ok(Some(CreateRunOutcome::Created(watch))));
                    drop(records);
                    return engine.run_driver_loop(run_number, inbox, Some(driver)).await;
                }
                Ok(InsertOutcome::Rejected(rejection)) => convert_rejection(rejection),
                Err(error) => {
                    // A commit that was reported as failed may have reached the disk.
                    if matches!(error, EngineError::Storage(_)) {
                        engine.set_timer(now_ms() + STORAGE_RETRY_DELAY_MS, run_number);
                    }
                    Err(error)
                }
            };
            // Unregisters the driver before the reply, after which the caller may register `run_number` again.
            engine.run_driver_loop(run_number, inbox, None).await;
            let _ = reply_sender.send(outcome);
        });
        reply_receiver.await.unwrap_or(Err(EngineError::Overloaded))
    }
}

fn convert_rejection(rejection: InsertRejection) -> Result<Option<CreateRunOutcome>> {
    match rejection {
        InsertRejection::MustQueue => Ok(None),
        InsertRejection::DuplicateKey(existing_run) => Ok(Some(CreateRunOutcome::Duplicate(existing_run))),
        InsertRejection::DuplicateRunNumber | InsertRejection::QueueFull => Err(EngineError::Overloaded),
        InsertRejection::SourceRunDeleted(source_run) => Err(EngineError::NoSuchRun(source_run.to_string())),
    }
}
