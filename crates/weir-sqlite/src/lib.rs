//! The embedded engine, for one machine: SQLite for the journal, files for blobs, and a task for each active run.
//!
//! Invariant: a journal entry is synced before anything depends on it. No attempt starts before its intent is synced,
//! and no watcher receives an unsynced result, so recovery never repeats a recorded step.

mod active_runs;
mod admission;
mod attempt_permits;
mod claims;
mod database;
mod database_files;
mod disk_reserve;
mod driver;
mod engine;
mod error;
mod file_blob_store;
mod id;
mod inner;
pub mod limits;
mod log_file;
mod maintenance;
mod migrations;
mod owner;
mod owner_queries;
mod permit_queries;
mod queries;
mod record_lock;
mod recovery;
mod run_files;
mod schema;
mod signal_queries;
mod status_poller;
mod wakeup;

pub use engine::EmbeddedEngine;
pub use maintenance::{PruneReport, free_space_for_pruning};
