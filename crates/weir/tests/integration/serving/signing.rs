//! From a signed bundle to signed evidence.

use serde_json::{Value as Json, json};

use super::flows::ADD_FLOW;
use crate::support::{CALLER_TOKEN, OPERATOR_TOKEN, TestDir, TestServer, wait_for_completion, wait_until_parked};

const RELEASE_FLOW: &str = r#"
name: release
version: 1.2.0
files: [check.sh]
inputs: { tag: string }
steps:
  - { id: check, use: script, artifact: check.txt, with: { run: ["${{ flow.dir }}/check.sh"] } }
  - { id: long, use: script, with: { run: [seq, 50000] } }
  - { id: clean, use: assert, with: { that: "${{ contains(steps.check.output.stdout, 'clean') && length(lines(steps.long.output.stdout)) > 9 }}" } }
  - { id: ok, use: approve, needs: [clean], with: { message: "Release ${{ inputs.tag }}?" } }
output: { verdict: released, by: "${{ steps.ok.output.by }}" }
"#;

fn write_bundle_deployment(test_dir: &TestDir, bundle: &str, signer: &str) {
    let config = format!("[server]\ntrusted_signers = ['{signer}']\n[deployments.live]\nbundle = '{bundle}'\n");
    test_dir.write("weir.toml", &config);
}

/// Acceptance criterion 10 of the Flow Tool API.
#[tokio::test]
async fn a_signed_bundle_runs_end_to_end_and_its_evidence_verifies_offline() {
    let test_dir = TestDir::with_served_flows(&[RELEASE_FLOW]);
    test_dir.write_executable("check.sh", "#!/bin/sh\necho clean\n");
    let signer = test_dir.run_ok(&["keygen", "key.pem"]).into_trimmed_stdout();
    let bundle = test_dir.run_ok(&["pack", "release.yaml", "--key", "key.pem", "--out", "dist"]).into_trimmed_stdout();
    test_dir.remove("release.yaml").remove("check.sh");
    let verified_bundle = test_dir.run_json(&["verify", &bundle], 0);
    assert_eq!(verified_bundle["signer"], signer);
    write_bundle_deployment(&test_dir, &bundle, &signer);
    let server = TestServer::start_with_args(&test_dir, &[]);
    assert!(test_dir.read_lines("server.log").concat().contains(&signer), "the signature check is logged");

    let mut run = server.start_run(CALLER_TOKEN, "release", "k", json!({"tag": "v1"})).await;
    let wait = wait_until_parked(&mut run).await;
    let run_id = run.receipt().run_id.clone();
    test_dir.assert_fails(&["export", &run_id, "--key", "key.pem"], 2, "has not ended");
    server.attach_to_run(OPERATOR_TOKEN, &run).await.approve(&wait, true, "yes").await.unwrap();
    let terminal = wait_for_completion(&mut run).await;
    assert_eq!((&terminal["business_verdict"], &terminal["result"]["by"]), (&json!("released"), &json!("operator")));
    assert!(
        terminal["gates"].as_array().unwrap().iter().any(|gate| gate["name"] == "clean" && gate["status"] == "pass")
    );
    let evidence = run.evidence().await.unwrap();
    assert_eq!(json!(evidence.flow_digest), verified_bundle["flow_digest"]);
    let file = evidence.artifacts.iter().find(|artifact| &*artifact.name == "check.txt").unwrap();
    assert_eq!(run.artifact(&file.reference).await.unwrap(), b"clean\n");
    assert_eq!(test_dir.run_json(&["verify", &run_id], 0)["journal_digest"], json!(evidence.journal_digest));

    let exported = test_dir.run_ok(&["export", &run_id, "--key", "key.pem"]).into_trimmed_stdout();
    let offline_dir = TestDir::with_served_flows(&[]);
    offline_dir.write("evidence.json", &exported);
    let verified = offline_dir.run_json(&["verify", "evidence.json", "--signer", &signer], 0);
    assert_eq!(verified["receipt"], json!(run.receipt()));
    let other_signer = offline_dir.run_ok(&["keygen", "other.pem"]).into_trimmed_stdout();
    offline_dir.assert_fails(&["verify", "evidence.json", "--signer", &other_signer], 1, "signed by");
    offline_dir.write("evidence.json", exported.replace("operator", "somebody"));
    offline_dir.assert_fails(&["verify", "evidence.json"], 1, "signature does not match");
    let unsigned_additions = [
        ("{", r#"{"receipt": {"state": "failed"},"#, "duplicate key `receipt`"),
        (r#""terminal": {"#, r#""terminal": {"result": null,"#, "duplicate key `result`"),
        (r#""places": {"#, r#""places": {"note": "approved","#, "signature does not match"),
        (r#""identity": {"#, r#""identity": {"name": "auditor","#, "unknown field `name`"),
        (r#""api_version": 1"#, r#""api_version": 1.00000000000000000001"#, "excess precision"),
        ("{", "--- {", "not valid output"),
    ];
    for (old, new, expected_message) in unsigned_additions {
        offline_dir.write("evidence.json", exported.replacen(old, new, 1));
        offline_dir.assert_fails(&["verify", "evidence.json"], 1, expected_message);
    }
    let mut newer: Json = serde_json::from_str(&exported).unwrap();
    newer["format"] = 99.into();
    offline_dir.write("evidence.json", newer.to_string());
    offline_dir.assert_fails(&["verify", "evidence.json"], 1, "format 99");
}

#[test]
fn a_bundle_that_is_untrusted_or_altered_is_not_deployed() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let signer = test_dir.run_ok(&["keygen", "key.pem"]).into_trimmed_stdout();
    let other_signer = test_dir.run_ok(&["keygen", "other.pem"]).into_trimmed_stdout();
    test_dir.assert_fails(&["keygen", "key.pem"], 2, "key.pem");
    let bundle = test_dir.run_ok(&["pack", "add.yaml", "--key", "key.pem"]).into_trimmed_stdout();
    let serve = ["serve", "--listen", "127.0.0.1:0"];
    write_bundle_deployment(&test_dir, &bundle, &other_signer);
    test_dir.assert_fails(&serve, 2, "trusted_signers");
    test_dir.write(
        "weir.toml",
        format!("[server]\ntrusted_signers = ['{other_signer}']\n[deployments.live]\nflow = '{bundle}'\n"),
    );
    test_dir.assert_fails(&serve, 2, "trusted_signers");
    write_bundle_deployment(&test_dir, &bundle, &signer);
    test_dir.write(&format!("{bundle}/preflight.json"), "{}");
    test_dir.assert_fails(&serve, 2, "`preflight.json` was changed");
    test_dir.assert_fails(&["verify", &bundle], 1, "`preflight.json` was changed");
}
