//! A shell that runs a page's commands in order.
//!
//! In expected output, `…` matches any text within its line, or any lines if it is alone. Durations are not compared.
//! Run ids and server addresses are placeholders for the actual values, in later commands too, so a command reaches
//! only the port of this shell's own server.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    process::{Child, ChildStdout, Stdio},
    sync::LazyLock,
};

use regex::{Captures, Regex};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::{TestDir, wait_until, weir_binary};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b[0-9a-f]{16}\b|127\.0\.0\.1:\d+").unwrap());
static DURATION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r" \([\d.]+m?s\)| in [\d.]+m?s").unwrap());

pub(crate) struct ShellSession {
    shell: Child,
    exit_codes: BufReader<ChildStdout>,
    /// Contains each command's output file, and the `weir` symlink for the `PATH`.
    session_dir: TestDir,
    command_count: usize,
    /// The actual value of each placeholder in the page.
    actual_values: BTreeMap<String, String>,
}

/// Removes indentation, blank lines, durations, and the `running` lines that only slow steps print.
fn normalize_output(output: &str) -> String {
    let lines = output.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("running "));
    lines.map(|line| format!("{}\n", DURATION.replace_all(line, ""))).collect()
}

impl ShellSession {
    pub(crate) fn new(test_dir: &TestDir) -> Self {
        let session_dir = TestDir::new();
        std::os::unix::fs::symlink(weir_binary(), session_dir.join("weir")).unwrap();
        let mut shell = test_dir.build_command("/bin/bash");
        shell.env("PATH", format!("{}:/usr/bin:/bin", session_dir.path().display()));
        let mut shell = shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let exit_codes = BufReader::new(shell.stdout.take().unwrap());
        Self { shell, exit_codes, session_dir, command_count: 0, actual_values: BTreeMap::new() }
    }

    /// Returns whether `command` exited with code 0.
    fn execute_in_shell(&mut self, command: &str) -> bool {
        let output = self.session_dir.join(self.command_count.to_string());
        let input = self.shell.stdin.as_mut().unwrap();
        writeln!(input, "{{ {command}\n}} </dev/null >>'{}' 2>&1; echo $?", output.display()).unwrap();
        let mut code = String::new();
        self.exit_codes.read_line(&mut code).unwrap();
        code.trim() == "0"
    }

    fn read_output(&self) -> String {
        fs::read_to_string(self.session_dir.join(self.command_count.to_string())).unwrap_or_default()
    }

    /// Returns whether the last command's output matches `expected_output`, and records its placeholders' values.
    fn match_output(&mut self, expected_output: &str) -> bool {
        let mut pattern = String::from("^");
        let mut placeholders = Vec::new();
        for line in normalize_output(expected_output).lines() {
            if line == "…" {
                pattern.push_str("(?:.*\n)*");
                continue;
            }
            placeholders.extend(PLACEHOLDER.find_iter(line).map(|placeholder| placeholder.as_str().to_owned()));
            let parts: Vec<_> = PLACEHOLDER.split(line).map(|part| regex::escape(part).replace('…', ".*")).collect();
            pattern.extend([&parts.join(&format!("({})", PLACEHOLDER.as_str())), "\n"]);
        }
        let output = normalize_output(&self.read_output());
        let Some(captures) = Regex::new(&(pattern + "$")).unwrap().captures(&output) else { return false };
        let actual_values = captures.iter().skip(1).flatten().map(|actual| actual.as_str());
        placeholders
            .into_iter()
            .zip(actual_values)
            .all(|(placeholder, actual)| self.actual_values.entry(placeholder).or_insert(actual.into()) == actual)
    }

    fn wait_for_output(&mut self, location: &str, expected_output: &str) {
        wait_until(&format!("{location} prints:\n{expected_output}"), || self.match_output(expected_output));
    }

    /// Without `expected_output`, the command must succeed. A line `^C` interrupts the command once it has printed the
    /// preceding lines.
    pub(crate) fn run_command(&mut self, location: &str, command: &str, expected_output: Option<&str>) {
        self.command_count += 1;
        let substitute = |placeholder: &Captures| match self.actual_values.get(&placeholder[0]) {
            Some(actual) => actual.clone(),
            None => panic!("{location}: no earlier output shows {}", &placeholder[0]),
        };
        let command =
            PLACEHOLDER.replace_all(command, substitute).replace("weir serve", "weir serve --listen 127.0.0.1:0");
        let succeeded = match expected_output.and_then(|expected_output| expected_output.split_once("^C\n")) {
            Some((before, _)) => {
                self.execute_in_shell(&format!("{command} &"));
                self.wait_for_output(location, before);
                self.execute_in_shell("kill -INT $!; wait $!")
            }
            None => self.execute_in_shell(&command),
        };
        let Some(expected_output) = expected_output.map(|expected_output| expected_output.replace("^C\n", "")) else {
            return assert!(succeeded, "{location}: `{command}` failed:\n{}", self.read_output());
        };
        if command.ends_with('&') {
            self.wait_for_output(location, &expected_output);
        }
        let is_match = self.match_output(&expected_output) && (succeeded || !expected_output.is_empty());
        assert!(
            is_match,
            "{location}: `{command}` printed:\n{}\nThe page shows:\n{expected_output}",
            self.read_output()
        );
    }
}

impl Drop for ShellSession {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.shell), Signal::KILL);
        let _ = self.shell.wait();
    }
}
