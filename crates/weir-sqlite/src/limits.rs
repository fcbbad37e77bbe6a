//! Limits of the embedded engine.

use std::time::Duration;

weir_spec::declare_limits! {
    /// Runs in progress in one server, excluding parked and sleeping runs.
    #[unit(Count)]
    pub const MAX_ACTIVE_RUNS: usize = 20_000;

    /// Time that a request waits for another process to release the database, or to apply an answer or a cancel.
    #[unit(Milliseconds)]
    pub const BUSY_TIMEOUT: Duration = Duration::from_secs(8);

    /// Time between two searches for ownerless runs.
    #[unit(Milliseconds)]
    pub const CLAIM_INTERVAL: Duration = Duration::from_millis(500);
}
