//! Limits that keep a run of any size within Temporal's limits: 2 MB for a payload, 2,000 pending activities, and
//! 51,200 events, 50 MB, 2,000 updates or 10,000 signals for a history.
//!
//! The workflows' decisions depend on all but `MAX_INLINE_PAYLOAD_BYTES` and `MAX_ATTEMPTS_FOR_MISSING_SERVICE`, so
//! changing one breaks the replay of stored histories.

weir_spec::declare_limits! {
    /// Payload sent to Temporal inline; a larger one is written to the object store.
    #[unit(Bytes)]
    pub const MAX_INLINE_PAYLOAD_BYTES: usize = 4_096;

    /// Attempts of one run that are pending in Temporal; more are queued.
    #[unit(Count)]
    pub const MAX_PENDING_ATTEMPTS: usize = 512;

    /// Running and queued runs of one deployment that has a `concurrency`.
    #[unit(Count)]
    pub const MAX_PERMIT_REQUESTS: usize = 20_000;

    /// Attempts to find a worker that has a step's provider, MCP server or agent; the last attempt fails the step.
    #[unit(Count)]
    pub const MAX_ATTEMPTS_FOR_MISSING_SERVICE: usize = 20;
}

/// While this many attempts are queued, the scheduler is not ticked. Only a worker of release 0.1.0, which takes no
/// permit before it starts an attempt, queues more than `MAX_PENDING_ATTEMPTS`.
pub(crate) const QUEUED_ATTEMPTS_SOFT_LIMIT: usize = 2_048;

/// Replaces the soft limit when a timer is due, so that a budget or a timeout is not delayed.
pub(crate) const QUEUED_ATTEMPTS_HARD_LIMIT: usize = 3 * QUEUED_ATTEMPTS_SOFT_LIMIT;

/// A history's size is the maximum of its event count, its kilobytes, 20 times its update count and 4 times its signal
/// count. At this size the workflow drains its attempts, so that it can continue as new.
pub(crate) const CONTINUE_AS_NEW_HISTORY_SIZE: usize = 8_000;

/// If no attempt finishes for this long, the workflow stops draining until its history has grown by
/// `CONTINUE_AS_NEW_HISTORY_SIZE` again.
pub(crate) const CONTINUE_AS_NEW_DRAIN_TIMEOUT_MS: u64 = 15_000;

/// From this history size, the workflow drains with no timeout.
pub(crate) const CONTINUE_AS_NEW_MAX_HISTORY_SIZE: usize = 32_000;

/// From this history size, the workflow rejects agents' usage reports.
pub(crate) const MAX_HISTORY_SIZE_FOR_PROGRESS: usize = 34_000;

/// From this history size, the workflow also rejects users' signals.
pub(crate) const MAX_HISTORY_SIZE_FOR_SIGNALS: usize = 46_000;
