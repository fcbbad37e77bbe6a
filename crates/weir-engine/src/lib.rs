//! The [`Engine`] trait, and the code that its implementations, `weir-sqlite` and `weir-temporal`, share.
//!
//! Invariant: a journal entry is durable before anything depends on it. An attempt starts only after its intent is
//! committed, and a watcher sees a result only after its commit, so recovery never repeats a recorded step.

mod admission;
mod archive;
mod attempt;
mod blobs;
mod completion;
mod engine;
mod error;
mod interruption;
mod journal;
mod limiter;
mod lineage;
mod logs;
mod model_scope;
mod operations;
mod prepared_program;
mod record_format;
mod relocation;
mod replay;
mod run_control;
pub mod run_directory;
mod state_directory;
mod status;
mod step_state;
mod step_totals;
mod stored_values;
mod tick;
mod verification;
mod watch;

pub use admission::{Admission, RunCaller, RunRequest, ScopedIdempotencyKey};
pub use archive::{RunArchive, VerifiedArchive};
pub use completion::CompletionNotifier;
pub use engine::{AdmittedRun, Engine, LocalExecutor, RunFilter, RunOwnership, RunSummary, ServedDeployment};
pub use error::{EngineError, Result, require_supported_format};
pub use limiter::{ConcurrencyLimit, Limiter};
pub use logs::LogLine;
pub use record_format::describe_record;
pub use run_control::{Requester, ResumeOptions, ResumeOutcome, require_secrets};
pub use state_directory::StateDirectory;
pub use status::{RunArtifact, RunState, RunStatus};
pub use step_state::{StepState, StepStateTable, StepStatus};
pub use step_totals::{StepTotals, StepTotalsMap};
pub use watch::RunWatch;

/// Components for implementations of [`Engine`].
pub mod backend {
    pub use crate::{
        archive::Base64Bundle,
        attempt::{AttemptControl, AttemptProgress, AttemptRunner, build_failure_event},
        blobs::{BlobBackend, BlobStore},
        interruption::{StopSource, has_unknown_outcome},
        journal::{DecodedJournal, JournalBatch},
        lineage::RunLineage,
        prepared_program::PreparedProgram,
        state_directory::{create_private_dir, create_private_subdir, sync_dir},
        tick::SchedulerTick,
    };
}

/// Returns the current Unix time in milliseconds.
pub fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
