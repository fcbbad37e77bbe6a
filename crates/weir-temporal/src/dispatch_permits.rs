//! Limits the attempts that a tick starts to the number that the run's workflow can dispatch.

use std::collections::VecDeque;

use weir_machine::{PermitSource, SchedulerEvent, TaskId};
use weir_spec::program::Step;

pub(crate) struct DispatchPermits {
    free_count: usize,
    blocked_tasks: VecDeque<TaskId>,
}

impl DispatchPermits {
    pub(crate) fn new(free_count: usize) -> Self {
        Self { free_count, blocked_tasks: VecDeque::new() }
    }

    /// Makes `free_count` permits available to the next tick, and returns the events that unblock as many tasks.
    pub(crate) fn refill(&mut self, free_count: usize) -> impl Iterator<Item = SchedulerEvent> {
        self.free_count = free_count;
        self.blocked_tasks.drain(..free_count.min(self.blocked_tasks.len())).map(SchedulerEvent::PermitAvailable)
    }

    /// Whether another tick is due, because an unblocked task no longer needed its permit.
    pub(crate) fn can_unblock_task(&self) -> bool {
        self.free_count > 0 && !self.blocked_tasks.is_empty()
    }
}

impl PermitSource for DispatchPermits {
    fn try_acquire(&mut self, task: TaskId, _: &Step) -> bool {
        if self.free_count == 0 {
            self.blocked_tasks.push_back(task);
            return false;
        }
        self.free_count -= 1;
        true
    }
}
