//! Runs the `weir` binary in a [`TestDir`], with only that directory's environment.

use std::{
    ffi::OsStr,
    process::{Command, Stdio},
};

use serde_json::Value as Json;

use super::{
    output::{CommandOutput, RunOutput},
    process::ChildGuard,
    test_dir::TestDir,
};

/// Limits a command to 4 GiB of data and two minutes of CPU time.
pub(crate) const RESOURCE_LIMIT_WRAPPER: &[&str] =
    &["sh", "-c", "ulimit -d 4194304 && ulimit -t 120 && exec \"$@\"", "sh"];

/// The binary under test: this build, unless the variable `WEIR` names another.
pub(crate) fn weir_binary() -> String {
    std::env::var("WEIR").unwrap_or_else(|_| env!("CARGO_BIN_EXE_weir").into())
}

impl TestDir {
    /// Builds a command that runs `program` in this directory. Use it for any program that starts `weir`.
    pub(crate) fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).stdin(Stdio::null()).env_clear().envs(self.environment());
        command
    }

    pub(crate) fn weir_command(&self, arguments: &[&str]) -> Command {
        self.wrap_weir_command(&[], arguments)
    }

    /// Builds a command that starts `weir` through `wrapper`, which is a program and its arguments.
    pub(crate) fn wrap_weir_command(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let binary = weir_binary();
        let command_line = [wrapper, &[&binary], arguments].concat();
        let mut command = self.build_command(command_line[0]);
        command.args(&command_line[1..]);
        command
    }

    pub(crate) fn run_weir(&self, arguments: &[&str]) -> CommandOutput {
        CommandOutput::capture(&mut self.weir_command(arguments))
    }

    /// Runs a command that must exit with code 0.
    #[track_caller]
    pub(crate) fn run_ok(&self, arguments: &[&str]) -> CommandOutput {
        self.run_weir(arguments).assert_exit_code(0)
    }

    /// Runs a command with `--format json`, checks its exit code, and parses its standard output.
    #[track_caller]
    pub(crate) fn run_json(&self, arguments: &[&str], expected_code: i32) -> Json {
        self.run_weir(&[arguments, &["--format", "json"]].concat()).assert_exit_code(expected_code).parse_json()
    }

    /// Runs a command with `--format json`, and accepts any exit code.
    pub(crate) fn run_for_summary(&self, arguments: &[&str]) -> RunOutput {
        self.run_weir(&[arguments, &["--format", "json"]].concat()).into()
    }

    /// Runs `flow.yaml` with `arguments`, and accepts any exit code.
    pub(crate) fn run_flow(&self, arguments: &[&str]) -> RunOutput {
        self.run_for_summary(&[&["run", "flow.yaml"], arguments].concat())
    }

    #[track_caller]
    pub(crate) fn assert_fails(&self, arguments: &[&str], expected_code: i32, expected_message: &str) {
        self.run_weir(arguments).assert_exit_code(expected_code).assert_stderr_contains(expected_message);
    }

    /// Starts a command in the background. Its standard output is a pipe, and its standard error is discarded.
    pub(crate) fn spawn_weir(&self, arguments: &[&str]) -> ChildGuard {
        ChildGuard::spawn(self.weir_command(arguments).stdout(Stdio::piped()).stderr(Stdio::null()))
    }

    pub(crate) fn count_runs(&self) -> usize {
        self.run_json(&["runs"], 0).as_array().unwrap().len()
    }
}
