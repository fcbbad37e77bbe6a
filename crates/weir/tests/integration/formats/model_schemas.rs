//! The samples in `model-schemas/`: pins of flows whose digest now covers a schema's order or `max_tokens: 4096`.

use serde_json::json;

use super::samples::copy_samples;
use crate::support::{MockServer, TestDir, build_json_response};

fn iter_samples() -> impl Iterator<Item = (TestDir, MockServer)> {
    copy_samples("model-schemas").into_iter().map(|test_dir| {
        let server = MockServer::start(|_| {
            let message = json!({"content": r#"{"reasoning": "r", "answer": 123456789012345678901}"#});
            build_json_response(200, json!({"choices": [{"message": message, "finish_reason": "stop"}]}))
        });
        (test_dir.with_env("OPENAI_BASE_URL", &server.url).with_env("OPENAI_API_KEY", "test-key"), server)
    })
}

fn get_required_names(server: &MockServer) -> serde_json::Value {
    server.requests()[0].parse_json()["response_format"]["json_schema"]["schema"]["required"].take()
}

/// Asserts that a deployment of `flow` that pins `released_digest` is rejected, with the digest to pin instead.
pub(super) fn assert_digest_pin_has_upgrade_step(test_dir: &TestDir, flow: &str, released_digest: &str) {
    let digest = test_dir.run_ok(&["tools", flow]).parse_json()[0]["flow"]["digest"].take();
    let upgrade_step = format!("set `digest` to {}", digest.as_str().unwrap());
    for (pin, has_upgrade_step) in [(released_digest, true), (&format!("sha256:{}", "0".repeat(64)), false)] {
        test_dir.write("weir.toml", format!("[deployments.pinned]\nflow = '{flow}'\ndigest = '{pin}'\n"));
        let output = test_dir.run_weir(&["serve"]).assert_exit_code(2).assert_stderr_contains("`digest` is set to");
        assert_eq!(output.stderr.contains(&upgrade_step), has_upgrade_step, "{}", output.stderr);
    }
    test_dir.remove("weir.toml");
}

#[test]
fn a_lock_is_migrated_and_a_digest_pin_has_an_upgrade_step() {
    for (test_dir, server) in iter_samples() {
        let released_lock = test_dir.read("weir.lock");
        test_dir.assert_fails(&["compile", "--check", "flow.yaml"], 2, "run `weir compile` without `--check`");
        test_dir.run_flow(&[]).expect_output();
        assert_eq!(get_required_names(&server), json!(["reasoning", "answer"]));
        let limits = Vec::from_iter(server.requests().iter().map(|request| request.parse_json()["max_tokens"].take()));
        assert_eq!(limits, [32_000, 4_096]);
        assert_ne!(test_dir.read("weir.lock"), released_lock);
        test_dir.run_ok(&["compile", "--check", "flow.yaml"]);
        assert_digest_pin_has_upgrade_step(&test_dir, "flow.yaml", test_dir.read("digest.txt").trim());
    }
}

#[test]
fn a_pin_is_not_migrated_to_a_modified_package() {
    for (old, new) in [("Solve.", "Guess."), ("Solve.", "Solve., max_tokens: 4096")] {
        for (test_dir, _) in iter_samples() {
            let released_lock = test_dir.read("weir.lock");
            test_dir.run_ok(&["install", "solve"]);
            test_dir.run_ok(&["check", "flow.yaml"]);
            test_dir.replace_text(".relay/flows/solve/flow.yaml", old, new);
            test_dir.assert_fails(&["run", "flow.yaml"], 2, "lock_mismatch");
            assert_eq!(test_dir.read("weir.lock"), released_lock);
        }
    }
}

#[test]
fn a_stored_flowspec_runs_the_packages_that_it_pinned() {
    for (test_dir, server) in iter_samples() {
        assert_eq!(test_dir.run_json(&["run", "flowspec.json"], 0)["flow_digest"], test_dir.read("digest.txt").trim());
        assert_eq!(get_required_names(&server), json!(["answer", "reasoning"]));
    }
}

#[test]
fn an_unfinished_run_keeps_the_rules_of_its_journal_format() {
    for (test_dir, server) in iter_samples() {
        let run_id = test_dir.run_json(&["runs"], 0)[0]["run_id"].take();
        let run_id = run_id.as_str().unwrap();
        let output = test_dir.run_json(&["answer", run_id, "--yes"], 0)["output"].take();
        assert_eq!(output, r#"{"answer":1.2345678901234568e+20,"reasoning":"r"}"#);
        assert_eq!(server.requests()[0].parse_json()["max_tokens"], 4_096);
        test_dir.run_ok(&["verify", run_id]);
    }
}
