//! Executes one attempt of one step, with the tools that perform I/O outside Weir.
//!
//! Invariant: secrets are masked in every output, failure, log and transcript that this crate returns, and no child
//! process outlives Weir. The crate is independent of the step graph, retries and the journal.

mod agent;
mod attempt;
mod context;
pub mod env_vars;
mod error;
mod executor;
mod health_check;
mod http;
mod http_client;
mod input;
mod js;
pub mod limits;
mod mcp;
mod mock;
mod output;
mod permits;
mod policy;
mod process;
mod prompt;
mod registry;
mod script;
mod secrets;
mod settings;
mod structured;
mod system;

pub use attempt::{AttemptRequest, AttemptResult, LogStream, RunContext, ToolObserver};
pub use executor::ToolExecutor;
pub use health_check::{HealthCheck, HealthStatus};
pub use mcp::McpRunGuard;
pub use mock::{MockAdapter, MockAttempt, MockFallback, MockOutcome, MockResponse, encrypt_mocked_secrets};
pub use permits::{ResourceLimiter, ResourcePermit};
pub use policy::find_missing_secrets;
pub use process::{check_sandbox_support, run_reaper_if_requested};
pub use registry::find_mock_adapter;
pub use secrets::EncryptionConfig;
pub use settings::{McpServerSettings, ProviderApiKind, ProviderSettings, ToolSettings};
pub use system::{raise_nofile_limit, read_non_empty_env_var};
