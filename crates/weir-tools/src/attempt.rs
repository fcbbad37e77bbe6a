//! The request that the engine passes to a tool, and the result that the tool returns.

use std::path::{Path, PathBuf};

use rust_decimal::Decimal;
use tokio_util::sync::CancellationToken;
use weir_spec::{
    Failure, Policy, Text, Value,
    budget::{PriceTable, Usage},
    failure::Retryability,
    program::Step,
};

use crate::secrets::EncryptionConfig;

/// Configuration shared by all attempts of a run. Paths are absolute.
#[derive(Clone, Debug)]
pub struct RunContext {
    pub run_id: Text,
    /// `run_dir`, its `handoffs` subdirectory and `input_file` must exist before a script or an agent is attempted.
    pub run_dir: PathBuf,
    pub cwd: PathBuf,
    pub input_file: PathBuf,
    /// Contains the journal and the other runs, which no sandbox may access.
    pub state_dir: PathBuf,
    /// The cluster's store, if the store is a directory. No sandbox may access it.
    pub store_dir: Option<PathBuf>,
    /// If set, scripts have no network, and can write only to this directory and the run's own. It is their `TMPDIR`.
    pub scratch_dir: Option<PathBuf>,
    pub policy: Policy,
    /// Every secret of the program. All are masked in every step, since one step can pass a value to another in a file.
    pub secrets: Vec<Text>,
    /// `None` if no step of the program returns a secret.
    pub encryption: Option<EncryptionConfig>,
    pub prices: PriceTable,
}

pub struct AttemptRequest<'a> {
    pub run: &'a RunContext,
    pub step: &'a Step,
    pub flow_dir: &'a Path,
    pub step_path: &'a str,
    /// The evaluated `with`, with its blobs loaded and its secret references unresolved.
    pub input: Value,
    /// The encrypted secrets that earlier steps returned.
    pub returned_secrets: &'a [Text],
    pub idempotency_key: &'a str,
    /// Whether an earlier attempt, of this run or of one that it resumes, may have had the same `idempotency_key`.
    pub is_retry: bool,
    /// The failure of the previous attempt.
    pub previous_failure: Option<&'a Failure>,
    /// The maximum number of output tokens that the run's budget allows for a `prompt` step.
    pub max_output_tokens: Option<u64>,
    pub remaining_dollars: Option<Decimal>,
    pub observer: &'a dyn ToolObserver,
    pub cancel_token: CancellationToken,
}

/// The source of a log chunk. Serialized in the stored logs of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogStream {
    Stdout,
    Stderr,
    Progress,
}

pub trait ToolObserver: Send + Sync {
    /// Receives a masked chunk of `stream`. `text` need not end at a line boundary.
    fn write_log(&self, stream: LogStream, text: &str);
    /// Receives an agent's cumulative usage after each turn.
    fn report_usage(&self, cumulative_usage: Usage);
}

#[derive(Debug)]
pub struct AttemptResult {
    pub result: Result<Value, (Failure, Retryability)>,
    /// The attempt's total usage, whether it succeeded or failed.
    pub usage: Usage,
    /// An agent's events, as JSON lines.
    pub transcript: Option<String>,
}
