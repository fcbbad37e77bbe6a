//! `weir doctor`.

use crate::support::{RunOutput, TestDir};

fn find_check<'a>(run: &'a RunOutput, subject: &str) -> (&'a str, &'a str) {
    let check = run.summary["checks"].as_array().unwrap().iter().find(|check| check["subject"] == subject).unwrap();
    (check["health"].as_str().unwrap(), check["detail"].as_str().unwrap())
}

/// Mocks both agent CLIs, so that an installed CLI is never run.
fn create_test_dir() -> TestDir {
    TestDir::with_flow("").with_script("bin/claude", "echo 2.1.0").with_script("bin/codex", "echo 0.1.0")
}

#[test]
fn an_unconfigured_component_is_not_a_failure() {
    let test_dir = create_test_dir().with_env("ANTHROPIC_API_KEY", "short-key").without_env("OPENAI_BASE_URL");
    let test_dir = test_dir.with_env("CODEX_API_KEY", "short-key");
    let run = test_dir.run_for_summary(&["doctor"]);
    let healths = ["state", "provider anthropic", "provider openai"].map(|subject| find_check(&run, subject).0);
    assert_eq!((run.code, healths), (0, ["ready", "ready", "absent"]));
    assert!(find_check(&run, "agent claude").1.starts_with("2.1.0; ANTHROPIC_API_KEY is not passed to it"));
    assert!(find_check(&run, "agent codex").1.starts_with("0.1.0; CODEX_API_KEY is not passed to it"));
    assert!(!run.stdout.contains("short-key") && !test_dir.join(".weir").exists());
}

#[test]
fn a_configured_but_broken_component_fails_with_the_cause() {
    let config =
        "[providers.lab]\nbase_url = 'lab:8080'\n[mcp.files]\ncommand = ['sh', '-c', 'echo no such root >&2']\n";
    let test_dir = create_test_dir()
        .with_script("bin/codex", "exit 1")
        .with_file("weir.toml", config)
        .with_env("WEIR_HOME", "flow.yaml/state");
    let run = test_dir.run_for_summary(&["doctor"]);
    assert_eq!(run.code, 1);
    for (subject, expected_message) in
        [("state", "WEIR_HOME"), ("provider lab", "http://"), ("agent codex", "failed"), ("mcp files", "no such root")]
    {
        let (health, detail) = find_check(&run, subject);
        assert!(health == "broken" && detail.contains(expected_message), "{subject}: {detail}");
    }
}
