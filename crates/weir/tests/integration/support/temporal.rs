//! A Temporal server for one test, with its own key prefix in the shared S3 server.

use std::{
    net::TcpListener,
    process::{Command, Stdio},
};

use serde_json::Value as Json;
use weir_test_support::require_tool_path;

use super::{output::CommandOutput, polling::wait_until, process::ChildGuard, test_dir::TestDir};

pub(crate) struct TemporalServer {
    program: String,
    port: u16,
    data_dir: TestDir,
    process: Option<ChildGuard>,
    /// The S3 endpoint that Weir is configured with.
    pub(crate) s3_url: String,
}

impl TemporalServer {
    /// Does not start the process. Returns `None` if the test is skipped.
    pub(crate) fn new() -> Option<Self> {
        let program = require_tool_path("WEIR_TEST_TEMPORAL")?;
        let s3_url = require_tool_path("WEIR_TEST_S3")?;
        // Below the ephemeral range, so that the port stays free while the server is down.
        let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..32_000));
        let port = ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
        Some(Self { program, port, data_dir: TestDir::new(), process: None, s3_url })
    }

    /// Registers Weir's search attributes at startup, which is seconds faster than Weir adding them. Returns `None` if
    /// the test is skipped.
    pub(crate) fn start() -> Option<Self> {
        let mut temporal = Self::new()?;
        temporal.start_process(&["--search-attribute", "WeirFlow=Keyword", "--search-attribute", "WeirState=Keyword"]);
        Some(temporal)
    }

    fn build_command(&self) -> Command {
        let mut command = self.data_dir.build_command(&self.program);
        command.env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
        command
    }

    /// The database persists across `kill_process`.
    pub(crate) fn start_process(&mut self, arguments: &[&str]) {
        let mut command = self.build_command();
        command.args(["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", &self.port.to_string()]);
        command.args(["--db-filename", "temporal.db", "--sqlite-pragma", "journal_mode=WAL"]);
        command.args(["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]);
        command.args(["--dynamic-config-value", "history.transferProcessorMaxPollRPS=10000"]);
        command.args(arguments).stdout(Stdio::null()).stderr(Stdio::null());
        let mut process = ChildGuard::spawn(&mut command);
        wait_until("Temporal accepts requests", || {
            // Temporal chooses a dozen more ports before it binds them, and exits if another process has bound one.
            if process.child.try_wait().unwrap().is_some() {
                process = ChildGuard::spawn(&mut command);
            }
            self.run_cli(&["workflow", "count"]).code == 0
        });
        self.process = Some(process);
    }

    pub(crate) fn kill_process(&mut self) {
        self.process = None;
    }

    pub(crate) fn run_cli(&self, arguments: &[&str]) -> CommandOutput {
        let address = format!("127.0.0.1:{}", self.port);
        CommandOutput::capture(self.build_command().args(arguments).args(["--address", &address]))
    }

    fn run_cli_json(&self, arguments: &[&str]) -> Json {
        self.run_cli(&[arguments, &["--output", "json"]].concat()).assert_exit_code(0).parse_json()
    }

    /// Asserts that this build replays every history of `run_id`, and returns the histories, newest first.
    #[cfg(feature = "temporal")]
    pub(crate) async fn replay_histories(&self, run_id: &str) -> Vec<Json> {
        self.run_cli(&["workflow", "result", "--workflow-id", run_id]).assert_exit_code(0);
        let address =
            weir_temporal::ClusterConfig::new(&format!("temporal://127.0.0.1:{}", self.port), "s3://unused").unwrap();
        let workflows = self.run_cli_json(&["workflow", "list", "--query", &format!("WorkflowId = '{run_id}'")]);
        let mut histories = Vec::new();
        for workflow in workflows.as_array().unwrap() {
            let execution_id = workflow["execution"]["runId"].as_str().unwrap();
            let history = weir_temporal::replay::fetch_history_json(&address, run_id, execution_id).await.unwrap();
            weir_temporal::replay::replay_history(&history).await.unwrap();
            histories.push(serde_json::from_slice(&history).unwrap());
        }
        histories
    }

    /// Makes every command in `test_dir` use this server and its S3 prefix.
    pub(crate) fn configure_test_dir(&self, test_dir: TestDir) -> TestDir {
        let prefix = self.data_dir.path().file_name().unwrap().to_str().unwrap().trim_start_matches('.');
        test_dir
            .with_env("WEIR_ENGINE", format!("temporal://127.0.0.1:{}", self.port))
            .with_env("WEIR_STORE", format!("s3://weir/{prefix}"))
            .with_env("AWS_ENDPOINT", &self.s3_url)
            .with_env("AWS_ALLOW_HTTP", "true")
            .with_env("AWS_ACCESS_KEY_ID", "weir")
            .with_env("AWS_SECRET_ACCESS_KEY", "for-tests")
    }
}
