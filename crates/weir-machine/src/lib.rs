//! The scheduler: maps events to journal entries and commands, with no I/O, clock, randomness or threads.
//!
//! Invariant: a run's progress changes only by applying a [`JournalEntry`], and the scheduler applies each entry as it
//! records the entry. Replaying a journal therefore rebuilds the state without evaluating any expression, and a newer
//! Weir can resume a run that an older Weir started. The cost of an event is independent of the size of the flow.
//!
//! A driver must make the `entries` of a [`SchedulerOutput`] durable before it executes any
//! [`SchedulerCommand::StartAttempt`] in that output.

mod apply;
mod budget;
mod config;
mod evaluation;
mod events;
mod idempotency_keys;
mod journal;
mod journal_format;
pub mod limits;
mod permit;
mod protocol;
mod reuse;
mod schedule;
mod scheduler;
mod state;
mod verify;
mod wait;

pub use config::{RunConfig, RunPaths};
pub use evaluation::{EvaluationRequest, EvaluationResult};
pub use journal::{
    GateResult, GateStatus, Inheritance, InheritedKey, JournalEntry, JournalRecord, OutputFileKind, ReusedResult,
    RunOutcome, SkipReason,
};
pub use journal_format::JournalFormat;
pub use permit::{PermitSource, UnlimitedPermits};
pub use protocol::{RunSignal, SchedulerCommand, SchedulerEvent, SchedulerOutput, SignalError, StartAttempt, TaskId};
pub use reuse::{ResumeError, select_inheritance_for_resume, select_results_for_reuse};
pub use scheduler::{ReplayError, Scheduler};
pub use state::SchedulerState;
pub use verify::{verify_journal, verify_relocated_journal};
pub use wait::{UserInputRequest, WaitAnswer, WaitKind};
