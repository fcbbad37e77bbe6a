//! One tick of a run: advances the scheduler, and collects the records to commit before any command is executed.

use std::sync::Arc;

use weir_machine::{Inheritance, JournalRecord, PermitSource, RunPaths, Scheduler, SchedulerCommand, SchedulerEvent};
use weir_spec::Program;

use crate::{Admission, Result, blobs::BlobStore, journal::JournalBatch, now_ms};

/// Bounds the driver's evaluations in one tick, so that a long series of evaluations is committed incrementally.
const MAX_EVALUATIONS_PER_TICK: usize = 64;

pub struct SchedulerTick {
    pub batch: JournalBatch,
    pub records: Vec<JournalRecord>,
    /// The commands to execute after `batch` is committed.
    pub commands: Vec<SchedulerCommand>,
}

impl SchedulerTick {
    /// Creates a run's scheduler and runs its first tick. The tick precedes the first commit, so a flow of pure steps
    /// needs only one write.
    pub async fn start_scheduler(
        admission: &Admission,
        inheritance: Inheritance,
        paths: RunPaths,
        program: &Arc<Program>,
        blobs: &Arc<BlobStore>,
        permits: &mut dyn PermitSource,
    ) -> Result<(Scheduler, Self)> {
        let mut scheduler = Scheduler::new(program.clone(), admission.setup.clone(), paths);
        scheduler.handle_event(admission.at, SchedulerEvent::Inherit(inheritance));
        let tick = Self::advance_scheduler(
            &mut scheduler,
            JournalBatch::from_admission(admission)?,
            program,
            blobs,
            permits,
            true,
            now_ms,
        )
        .await?;
        Ok((scheduler, tick))
    }

    /// Runs one tick, and appends its records to `batch`. If `should_advance` is false, only collects the entries that
    /// events have already recorded.
    pub async fn advance_scheduler(
        scheduler: &mut Scheduler,
        batch: JournalBatch,
        program: &Arc<Program>,
        blobs: &Arc<BlobStore>,
        permits: &mut dyn PermitSource,
        should_advance: bool,
        clock: impl Fn() -> u64,
    ) -> Result<Self> {
        let mut tick = Self { batch, records: Vec::new(), commands: Vec::new() };
        for _ in 0..MAX_EVALUATIONS_PER_TICK {
            if should_advance {
                scheduler.advance(clock(), permits);
            }
            let output = scheduler.take_output();
            tick.records.reserve(output.entries.len());
            for (at, entry) in output.entries {
                let record = tick.records.push_mut(JournalRecord { sequence: tick.batch.last_sequence + 1, at, entry });
                tick.batch.push_record(record)?;
            }
            let mut evaluation_request = None;
            for command in output.commands {
                match command {
                    SchedulerCommand::Evaluate(request) => evaluation_request = Some(request),
                    command => tick.commands.push(command),
                }
            }
            let Some(evaluation_request) = evaluation_request else { break };
            let program = program.clone();
            let blobs = blobs.clone();
            let evaluation =
                tokio::task::spawn_blocking(move || evaluation_request.evaluate(&program, &*blobs)).await?;
            scheduler.handle_event(clock(), SchedulerEvent::Evaluated(evaluation));
        }
        Ok(tick)
    }
}
