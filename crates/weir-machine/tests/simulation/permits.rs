//! A permit source that delays random requests, as a process does while other runs hold its permits.

use std::collections::BTreeSet;

use fastrand::Rng;
use weir_machine::{PermitSource, TaskId};
use weir_spec::program::Step;

pub(crate) struct SimulatedPermits {
    rng: Rng,
    requested: Vec<TaskId>,
    granted: BTreeSet<TaskId>,
}

impl SimulatedPermits {
    pub(crate) fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), requested: Vec::new(), granted: BTreeSet::new() }
    }

    pub(crate) fn has_requests(&self) -> bool {
        !self.requested.is_empty()
    }

    /// Grants a random delayed request, and returns its task.
    pub(crate) fn grant_request(&mut self) -> Option<TaskId> {
        let index = self.rng.choice(0..self.requested.len())?;
        let task = self.requested.swap_remove(index);
        self.granted.insert(task);
        Some(task)
    }

    /// Returns whether `task` held a permit.
    pub(crate) fn take_permit(&mut self, task: TaskId) -> bool {
        self.granted.remove(&task)
    }

    pub(crate) fn clear_requests(&mut self) {
        self.requested.clear();
        self.granted.clear();
    }
}

impl PermitSource for SimulatedPermits {
    fn try_acquire(&mut self, task: TaskId, _: &Step) -> bool {
        if self.requested.contains(&task) {
            return false;
        }
        let is_granted = self.granted.contains(&task) || self.rng.u32(..4) > 0;
        if is_granted {
            self.granted.insert(task);
        } else {
            self.requested.push(task);
        }
        is_granted
    }
}
