//! The parameters and directories that a run is created with.

use serde::{Deserialize, Serialize};
use weir_spec::{
    StoredValue, Text,
    budget::{Budget, PriceTable, Usage},
    flowspec::is_default,
};

use crate::journal_format::JournalFormat;

/// The parameters of a run. Serialized in the run's admission.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunConfig {
    /// Every later format must preserve this field's name and location, by which an older Weir detects a newer format.
    #[serde(skip_serializing_if = "is_default")]
    pub journal_format: JournalFormat,
    /// The validated inputs, with defaults applied.
    pub inputs: StoredValue,
    /// A random string from which idempotency keys and jitter are derived.
    pub seed: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Budget,
    #[serde(skip_serializing_if = "is_default")]
    pub prices: PriceTable,
    /// The total usage of the runs that this run resumes.
    #[serde(skip_serializing_if = "is_default")]
    pub spent_before: Usage,
    /// The total running time of the runs that this run resumes, in milliseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub time_before: u64,
    /// Whether the result is served, and so is validated against the wire limits and the result schema.
    #[serde(skip_serializing_if = "is_default")]
    pub checks_result: bool,
    /// Whether a served result is limited by `MAX_LARGE_RESULT_BYTES`, instead of by the limits of Flow Tool API v1.
    #[serde(skip_serializing_if = "is_default")]
    pub allows_large_result: bool,
    /// Whether the run waits for its deployment's permit. No attempt starts until [`RunSignal::Proceed`](crate::RunSignal::Proceed).
    #[serde(skip_serializing_if = "is_default")]
    pub queued: bool,
    /// Whether an attempt may wait for a worker after `Started`, so that only `Began` tells its running time.
    #[serde(skip_serializing_if = "is_default")]
    pub records_begin: bool,
}

/// The values of `run.*` and `flow.dir`. Serialized in signed evidence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunPaths {
    pub run_id: Text,
    pub cwd: Text,
    /// The parent of all run directories, each of which is named by its run id.
    pub runs_dir: Text,
    /// The directory into which the bundle is extracted.
    pub bundle_dir: Text,
}

impl RunPaths {
    /// Returns the value of `run.dir`.
    pub fn format_run_dir(&self) -> String {
        format!("{}/{}", self.runs_dir, self.run_id)
    }
}
