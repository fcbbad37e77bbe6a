//! The real `claude` and `codex`, from the npm packages in `WEIR_AGENT_CLIS`, against a mock API.
//!
//! Invariant: they run with a scratch `HOME` in a network namespace that has only loopback, so they can neither use a
//! login nor reach a paid API.

use std::{path::Path, process::Command};

use weir_test_support::skip_test;

use crate::support::{CommandOutput, TestDir, require_tool_path, weir_binary};

fn run_scenario(name: &str) {
    let Some(packages) = require_tool_path("WEIR_AGENT_CLIS") else { return };
    if !Command::new("unshare").args(["-Urn", "true"]).status().is_ok_and(|status| status.success()) {
        return skip_test("this system does not allow a network namespace");
    }
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/integration/tools/agent_clis/scenarios.mts");
    let test_dir = TestDir::new().with_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let mut command = test_dir.build_command("unshare");
    command.args(["-Urn", "sh", "-c", r#"PATH=$PATH:/usr/sbin ip link set lo up && exec "$@""#, "sh"]);
    command.arg(Path::new(&packages).join("node")).arg(script).args([name, &weir_binary(), &packages]);
    let output = CommandOutput::capture(&mut command);
    assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
}

#[test]
fn claude_loads_settings_only_on_request() {
    run_scenario("claudeSettings");
}

#[test]
fn claude_treats_the_prompt_as_text() {
    run_scenario("claudePrompt");
}

#[test]
fn claude_runs_sub_agents_and_keeps_the_structured_output() {
    run_scenario("claudeSubAgents");
}

#[test]
fn claude_stops_after_the_turn_that_exceeds_max_cost() {
    run_scenario("claudeCostLimit");
}

#[test]
fn claude_is_not_retried_after_a_permanent_error() {
    run_scenario("claudeErrors");
}

#[test]
fn codex_loads_settings_only_on_request() {
    run_scenario("codexSettings");
}

#[test]
fn codex_is_not_retried_after_a_400_and_its_cost_is_unmetered() {
    run_scenario("codexErrors");
}
