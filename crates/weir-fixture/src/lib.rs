//! Runs a flow's fixtures for `weir test`, on the engine's tick, with a virtual clock and a temporary directory.
//!
//! Invariant: no model or agent is called, and unless the fixture requests the real call, no server is called and no
//! script writes outside the temporary directory.
//! A mock replaces only a tool's I/O: the tool's own rules decide whether the mocked response is accepted.

mod discovery;
mod error;
mod expectations;
mod fixture;
mod fixture_run;
mod mock;
mod mock_table;
mod runner;
mod running_attempts;
mod sample;
mod temp_blob_backend;
mod trace;

pub use discovery::{DiscoveryError, FIXTURE_DIRECTORY, FixtureFile, find_fixtures};
pub use runner::{FixtureReport, TestRunner};
