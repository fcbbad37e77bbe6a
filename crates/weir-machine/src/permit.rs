//! The interface through which the scheduler asks its driver for permits.
//!
//! Invariant: `Started` is recorded only for a task that holds its permit. A queued task has no journal entry, so its
//! wait is not running time, and a crash cannot make its outcome unknown.

use weir_spec::program::Step;

use crate::protocol::TaskId;

pub trait PermitSource: Send {
    /// Returns whether `task` holds the permit for an attempt of `step`. Must not block.
    ///
    /// After returning false, the driver must send [`crate::SchedulerEvent::PermitAvailable`] for `task`. The scheduler
    /// then asks again, unless the task no longer needs to start.
    fn try_acquire(&mut self, task: TaskId, step: &Step) -> bool;
}

/// Grants every permit.
pub struct UnlimitedPermits;

impl PermitSource for UnlimitedPermits {
    fn try_acquire(&mut self, _: TaskId, _: &Step) -> bool {
        true
    }
}
