//! The permits that one run holds or awaits from its process's resource limiter.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tokio::task::JoinSet;
use weir_machine::{PermitSource, SchedulerEvent, TaskId};
use weir_spec::program::Step;
use weir_tools::{ResourcePermit, ToolExecutor};

pub(crate) struct AttemptPermits {
    tool_executor: Arc<ToolExecutor>,
    /// The permits whose attempts have not been spawned.
    granted: HashMap<TaskId, ResourcePermit>,
    requesting_tasks: HashSet<TaskId>,
    requests: JoinSet<(TaskId, ResourcePermit)>,
    is_closed: bool,
}

impl AttemptPermits {
    pub(crate) fn new(tool_executor: Arc<ToolExecutor>) -> Self {
        Self {
            tool_executor,
            granted: HashMap::default(),
            requesting_tasks: HashSet::default(),
            requests: JoinSet::new(),
            is_closed: false,
        }
    }

    /// Waits until a request is granted. Returns `None` immediately if there is no request. Cancel safe.
    pub(crate) async fn wait_for_grant(&mut self) -> Option<SchedulerEvent> {
        let grant = self.requests.join_next().await?.ok()?;
        Some(self.record_grant(grant))
    }

    pub(crate) fn try_take_grant(&mut self) -> Option<SchedulerEvent> {
        let grant = self.requests.try_join_next()?.ok()?;
        Some(self.record_grant(grant))
    }

    fn record_grant(&mut self, (task, permit): (TaskId, ResourcePermit)) -> SchedulerEvent {
        self.requesting_tasks.remove(&task);
        self.granted.insert(task, permit);
        SchedulerEvent::PermitAvailable(task)
    }

    pub(crate) fn take_permit(&mut self, task: TaskId) -> Option<ResourcePermit> {
        self.granted.remove(&task)
    }

    /// Refuses every later request, so that no further attempt starts in this process.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
        self.granted.clear();
    }

    /// Releases the permits of the tasks that did not start, because their run or sub-flow has failed meanwhile.
    pub(crate) fn release_unused_permits(&mut self) {
        self.granted.clear();
    }
}

impl PermitSource for AttemptPermits {
    fn try_acquire(&mut self, task: TaskId, step: &Step) -> bool {
        if self.is_closed || self.requesting_tasks.contains(&task) {
            return false;
        }
        if self.granted.contains_key(&task) {
            return true;
        }
        let limiter = self.tool_executor.resource_limiter();
        if let Some(permit) = limiter.try_acquire(step) {
            self.granted.insert(task, permit);
            return true;
        }
        let permit = limiter.acquire(step);
        self.requests.spawn(async move { (task, permit.await) });
        self.requesting_tasks.insert(task);
        false
    }
}
