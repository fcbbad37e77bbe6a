//! The limit on a deployment's concurrent runs, which every process of an engine shares.
//!
//! A run requests its permit atomically with its admission, and holds it until the run finishes, through any crash.
//! Permits are granted in admission order. A run that is not granted its permit at once is admitted as queued, and the
//! engine sends it `RunSignal::Proceed` when the permit is granted.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::Result;

/// Serialized in Temporal histories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConcurrencyLimit {
    pub max_running: usize,
    /// With this many runs queued, an admission fails with [`crate::EngineError::Overloaded`].
    pub max_queued: usize,
}

#[async_trait]
pub trait Limiter: Send + Sync {
    /// Replaces the limit of `deployment`. A new limit counts the runs in progress, and `None` starts every queued run.
    async fn set_limit(&self, deployment: &str, limit: Option<ConcurrencyLimit>) -> Result<()>;

    async fn get_limit(&self, deployment: &str) -> Result<Option<ConcurrencyLimit>>;

    async fn count_queued_runs(&self, deployment: &str) -> Result<usize>;
}
