//! A test directory with a package in `flow/`, and a mock `claude` on the `PATH`.

use std::{fs, ops::Deref, path::Path};

use serde_json::Value as Json;

use crate::support::{RunOutput, TestDir, extract_run_id};

const FLOW_PRELUDE: &str = "import { branch, defineFlow, step, z } from '@ganderbite/relay-core';
import * as relay from '@ganderbite/relay-core';
const ok = (...dependsOn: string[]) => step.script({ run: 'true', dependsOn });
const exit = (code: number, fields = {}) => step.script({ run: ['sh', '-c', `exit ${code}`], ...fields });";

pub(crate) struct TestPackage(TestDir);

impl Deref for TestPackage {
    type Target = TestDir;

    fn deref(&self) -> &TestDir {
        &self.0
    }
}

impl TestPackage {
    pub(crate) fn empty() -> Self {
        let package = Self(TestDir::new());
        package.write_executable("bin/claude", include_str!("claude.py"));
        package
    }

    pub(crate) fn new(input: &str, steps: &str) -> Self {
        let package = Self::empty();
        let flow = format!("defineFlow({{ name: 'case', version: '0.1.0', input: {input},\nsteps: {{\n{steps}\n}} }})");
        package.write("flow/flow.ts", format!("{FLOW_PRELUDE}\nexport default {flow};\n"));
        package.write("flow/prompts/p.md", "PROMPT");
        package
    }

    pub(crate) fn with_steps(steps: &str) -> Self {
        Self::new("z.object({})", steps)
    }

    pub(crate) fn set_agent_responses(&self, responses: Json) {
        self.write("responses.json", responses.to_string());
    }

    pub(crate) fn read_agent_calls(&self) -> Vec<Json> {
        let log = self.read("calls.jsonl");
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn run_package(&self, arguments: &[&str]) -> RunOutput {
        self.run_for_summary(&[&["run", "./flow"], arguments].concat())
    }

    /// Returns the summary of a run that must exit with code 0.
    #[track_caller]
    pub(crate) fn run_package_ok(&self, arguments: &[&str]) -> Json {
        self.run_json(&[&["run", "./flow"], arguments].concat(), 0)
    }

    pub(crate) fn answer_questions(&self, run: &Json, answers: Json) -> RunOutput {
        self.run_for_summary(&["answer", extract_run_id(run), "--json", &answers.to_string()])
    }
}

/// Reads `path` in the directory of the run whose summary is `run`.
pub(crate) fn read_run_file(run: &Json, path: &str) -> String {
    let text = run["run_dir"].as_str().and_then(|directory| fs::read_to_string(Path::new(directory).join(path)).ok());
    text.unwrap_or_else(|| panic!("there is no {path} in {run}"))
}
