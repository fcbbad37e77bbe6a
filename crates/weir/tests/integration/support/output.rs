//! The exit code and output of a finished command, and assertions on them.

use std::process::Command;

use serde_json::Value as Json;

#[derive(Debug)]
pub(crate) struct CommandOutput {
    /// -1 if a signal terminated the process.
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl CommandOutput {
    /// Runs `command` to completion.
    pub(crate) fn capture(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    pub(crate) fn assert_exit_code(self, expected_code: i32) -> Self {
        assert_eq!(self.code, expected_code, "stderr:\n{:.4000}\nstdout:\n{:.2000}", self.stderr, self.stdout);
        self
    }

    #[track_caller]
    pub(crate) fn assert_stderr_contains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in:\n{:.4000}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn parse_json(&self) -> Json {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in:\n{:.2000}", self.stdout))
    }

    pub(crate) fn into_trimmed_stdout(self) -> String {
        self.stdout.trim_end().into()
    }
}

/// The output of a command that prints a run's summary with `--format json`.
#[derive(Debug)]
pub(crate) struct RunOutput {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// Null unless `stdout` is JSON.
    pub(crate) summary: Json,
}

impl From<CommandOutput> for RunOutput {
    fn from(CommandOutput { code, stdout, stderr }: CommandOutput) -> Self {
        Self { summary: serde_json::from_str(&stdout).unwrap_or_default(), code, stdout, stderr }
    }
}

impl RunOutput {
    #[track_caller]
    pub(crate) fn run_id(&self) -> &str {
        self.summary["run_id"].as_str().unwrap_or_else(|| panic!("the summary has no run_id: {}", self.stderr))
    }

    /// Asserts that the run completed, and returns the flow's output.
    #[track_caller]
    pub(crate) fn expect_output(&self) -> Json {
        assert!(self.code == 0 && self.summary["state"] == "completed", "{:.3000}\n{:.3000}", self.stderr, self.stdout);
        self.summary["output"].clone()
    }

    /// Asserts that the run failed, and returns the error's code and message.
    #[track_caller]
    pub(crate) fn expect_error(&self) -> (&str, &str) {
        let error = &self.summary["error"];
        let code_and_message = error["code"].as_str().zip(error["message"].as_str());
        code_and_message.unwrap_or_else(|| panic!("{}\n{}", self.stderr, self.stdout))
    }

    #[track_caller]
    pub(crate) fn assert_failed(&self, expected_code: &str, expected_message: &str) {
        let (code, message) = self.expect_error();
        assert!(
            code == expected_code && message.contains(expected_message),
            "expected {expected_code} with {expected_message:?}, got {code} with {message:?}"
        );
    }

    /// Input tokens, output tokens and dollars.
    pub(crate) fn spend(&self) -> (u64, u64, &str) {
        let spend = &self.summary["spend"];
        (
            spend["tokens_in"].as_u64().unwrap(),
            spend["tokens_out"].as_u64().unwrap(),
            spend["dollars"].as_str().unwrap(),
        )
    }
}
