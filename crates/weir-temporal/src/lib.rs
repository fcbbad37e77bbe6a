//! Runs flows on Temporal and an object store. Servers and commands use [`TemporalEngine`], and a [`TemporalWorker`]
//! executes the ticks and attempts. Neither holds durable state.
//!
//! Invariant: a run's journal is in its workflow history. Each scheduler tick is recorded there in the same commit as
//! the activities that it schedules, so intent is durable before an effect starts and readers see only durable records.
//! Replay reads the recorded ticks without running the scheduler, so a change to the scheduler cannot break it.

// Temporal's macros refer to the crate as `futures`.
extern crate futures_util as futures;

mod cached_run;
mod client;
mod connection;
mod dispatch_permits;
mod history;
mod limiter_protocol;
pub mod limits;
mod object_store_client;
mod permit_table;
mod protocol;
pub mod replay;
mod run_manifest;
mod store;
mod virtual_paths;
mod visibility;
mod worker;

pub use client::TemporalEngine;
pub use connection::ClusterConfig;
pub use worker::TemporalWorker;
