//! Bounds the child processes, requests and computations of one process.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use weir_spec::program::{Step, StepTool};

use crate::{
    limits,
    registry::{ResourceKind, find_registration},
};

/// Grants permits in request order.
pub struct ResourceLimiter {
    child_processes: Arc<Semaphore>,
    http_requests: Arc<Semaphore>,
    computations: Arc<Semaphore>,
}

/// The right to run one attempt. Dropping it releases the permit.
pub struct ResourcePermit {
    _permit: OwnedSemaphorePermit,
}

impl Default for ResourceLimiter {
    fn default() -> Self {
        Self {
            child_processes: Semaphore::new(limits::MAX_CHILD_PROCESSES).into(),
            http_requests: Semaphore::new(limits::MAX_CONCURRENT_HTTP_REQUESTS).into(),
            computations: Semaphore::new(limits::MAX_CONCURRENT_JS_STEPS).into(),
        }
    }
}

fn select_resource(step: &Step) -> ResourceKind {
    match &step.tool {
        StepTool::Builtin(contract) if let Some(registration) = find_registration(contract.builtin) => {
            registration.resource
        }
        _ => ResourceKind::ChildProcess,
    }
}

impl ResourceLimiter {
    pub fn try_acquire(&self, step: &Step) -> Option<ResourcePermit> {
        let permit = self.get_semaphore(select_resource(step)).try_acquire_owned().ok()?;
        Some(ResourcePermit { _permit: permit })
    }

    pub fn acquire(&self, step: &Step) -> impl Future<Output = ResourcePermit> + use<> {
        self.acquire_resource(select_resource(step))
    }

    pub(crate) fn acquire_resource(&self, resource: ResourceKind) -> impl Future<Output = ResourcePermit> + use<> {
        let semaphore = self.get_semaphore(resource);
        async { ResourcePermit { _permit: semaphore.acquire_owned().await.expect("the semaphore is never closed") } }
    }

    fn get_semaphore(&self, resource: ResourceKind) -> Arc<Semaphore> {
        Arc::clone(match resource {
            ResourceKind::ChildProcess => &self.child_processes,
            ResourceKind::HttpRequest => &self.http_requests,
            ResourceKind::Computation => &self.computations,
        })
    }
}
