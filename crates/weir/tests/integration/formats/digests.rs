//! Locks, `digest` pins and idempotency scopes store digests, so the same source must compile to the same digest.
//! The exception is a flow with an unsorted schema for a model, whose released digest must still be recognized.

use super::{model_schemas::assert_digest_pin_has_upgrade_step, samples::copy_samples};

/// The flows that give a model a schema whose properties are not sorted.
const CHANGED_FLOWS: [&str; 3] = ["flows/codebase-report", "flows/pr-review", "flows/relay"];

#[test]
fn yaml_typescript_and_relay_flows_compile_to_their_released_digests() {
    for test_dir in copy_samples("digests") {
        let digests = test_dir.read_json("digests.json");
        for (flow, expected) in digests.as_object().unwrap() {
            if CHANGED_FLOWS.contains(&flow.as_str()) {
                assert_eq!(test_dir.run_ok(&["compile", flow]).parse_json()["schema_version"], "1.1", "{flow}");
                assert_digest_pin_has_upgrade_step(&test_dir, flow, expected["bundle"].as_str().unwrap());
                continue;
            }
            assert_eq!(test_dir.run_ok(&["compile", "--check", flow]).stdout.trim(), expected["spec"], "{flow}");
            assert_eq!(
                test_dir.run_ok(&["tools", flow]).parse_json()[0]["flow"]["digest"],
                expected["bundle"],
                "{flow}"
            );
        }
    }
}
