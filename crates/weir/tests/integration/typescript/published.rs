//! Relay's published packages and templates, as the package manager delivers them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value as Json, json};
use weir_spec::{FlowSpec, bundle::BundledFlow};

use super::package::{TestPackage, read_run_file};
use crate::support::{require_tool_path, wait_for};

/// Copies a directory, and substitutes the placeholders of Relay's generator.
fn copy_package(from: &Path, package: &TestPackage, to: &str) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = format!("{to}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            copy_package(&entry.path(), package, &target);
        } else {
            let text = fs::read_to_string(entry.path()).unwrap().replace("{{pkgName}}", "made");
            package.write(&target, text.replace("{{stepNames[0]}}", "first").replace("{{stepNames[1]}}", "second"));
        }
    }
}

/// Runs the package to completion, and submits an empty answer to each wait. If `claude` blocks, kills Weir and resumes
/// the run.
fn run_to_completion(package: &TestPackage, arguments: &[&str]) -> Json {
    let mut command = [&["run", "./flow"], arguments].concat();
    let mut run_id;
    loop {
        let mut weir = package.spawn_weir(&command);
        let code = wait_for("Weir exits or the mock agent blocks", || match fs::remove_file(package.join("hanging")) {
            Ok(()) => Some(None),
            Err(_) => weir.child.try_wait().unwrap().map(|status| status.code()),
        });
        weir.kill();
        let run = package.run_weir(&["show", "--format", "json"]).parse_json();
        run_id = run["run_id"].as_str().unwrap().to_owned();
        command = match code {
            None => vec!["resume", "--retry"],
            Some(75) => vec!["answer", &run_id, "--json", "{}"],
            Some(0) => return run,
            _ => panic!("Weir exited with {code:?}: {run}"),
        };
    }
}

/// (directory, arguments, number of prompts, a file that the run writes)
const PACKAGES: [(&str, &[&str], usize, &str); 10] = [
    ("flow-codebase-discovery", &[".", "--audience=dev"], 4, "artifacts/report.html"),
    ("flow-onboarding-guide", &["."], 5, "artifacts/guide.html"),
    ("flow-release-notes", &["v1", "Weir", "--toRef", "v2"], 5, "artifacts/release-notes.md"),
    ("flow-spec-generator", &["a feature"], 4, "artifacts/feature-spec.md"),
    ("relay-generator/templates/blank", &["a"], 1, "handoffs/result.json"),
    ("relay-generator/templates/discovery", &["."], 4, "artifacts/report.html"),
    ("relay-generator/templates/fan-out", &["a"], 3, "artifacts/merged.md"),
    ("relay-generator/templates/interactive", &["a"], 1, "handoffs/result.json"),
    ("relay-generator/templates/linear", &["a"], 2, "handoffs/second.json"),
    ("relay-generator/templates/loop", &["a"], 2, "handoffs/fix_loop/iter_1/implementation.json"),
];

#[test]
fn packages_run_unchanged_and_resume_without_repeating_a_completed_prompt() {
    let Some(modules) = require_tool_path("WEIR_TEST_NODE_MODULES").map(PathBuf::from) else { return };
    for (name, arguments, prompt_count, result_path) in PACKAGES {
        // Each package's last prompt depends on all the others, so they have completed before the kill.
        for kill_at in [None, Some(prompt_count)] {
            let package = TestPackage::empty();
            copy_package(&modules.join("@ganderbite").join(name), &package, "flow");
            package.write("hang", kill_at.unwrap_or_default().to_string());
            let run = run_to_completion(&package, arguments);
            assert_eq!(
                serde_json::from_str::<Json>(&read_run_file(&run, result_path)).unwrap(),
                json!({"sample": true}),
                "{name}"
            );

            let mut sent_prompts: Vec<_> =
                package.read_agent_calls().iter().map(|call| call["prompt"].as_str().unwrap().to_owned()).collect();
            assert!(sent_prompts.iter().all(|prompt| !prompt.contains("{{") && !prompt.contains("[object")), "{name}");
            assert_eq!(sent_prompts.len(), prompt_count + usize::from(kill_at.is_some()), "{name}");
            sent_prompts.dedup();
            assert_eq!(sent_prompts.len(), prompt_count, "{name}: only the interrupted prompt is sent again");
        }
    }
}

/// The FlowSpec digest that Weir 0.1.0 computes for each package.
const RELEASED_DIGESTS: [(&str, &str); 10] = [
    ("flow-codebase-discovery", "sha256:48aae3960693bf53b8e4d06da9330661f942c8ac5e6dfa1e8cf2f9d851cbd077"),
    ("flow-onboarding-guide", "sha256:c8f9154fc4076e769290f76d5e4aa31a435edb04cdffc8c21e78d9cd21df0ff0"),
    ("flow-release-notes", "sha256:e3923c41c26d1b5d9c7b06f4c5d26398229188bcb60deb253fbeae86c27d1b5b"),
    ("flow-spec-generator", "sha256:b5fe3393da4b42781964a5252b5222ee9354f01118e9c24d240352dfe2a78136"),
    ("relay-generator/templates/blank", "sha256:d4f32ebd947046a99f1d9e9a98b56a943dcc1c92871bdc5d1a47d906be4898c3"),
    ("relay-generator/templates/discovery", "sha256:6d4206ca0edf1146f9cfb863422a85c997ac8ae080ff0d726ffcc330b0c67d93"),
    ("relay-generator/templates/fan-out", "sha256:cd9dcf44eab3956e976f78b30151ce7630c625e4cacef3c026f92340b47daa71"),
    (
        "relay-generator/templates/interactive",
        "sha256:00c238ac6dbedb2dc5028a9fa7d5781316a1f562633a8a585ef8764e98cd86a5",
    ),
    ("relay-generator/templates/linear", "sha256:63d43c12e7e9e6d115e650ff21347a351c1477500989d54aacb51778df93e604"),
    ("relay-generator/templates/loop", "sha256:dd3050cee213fe9ce6b7eee9b978cec8ad3303bc323f3ae150c9005aa834ed1b"),
];

/// A lock's pin is migrated only if the released digest can be reconstructed.
#[test]
fn the_released_digest_of_each_package_is_recognized() {
    let Some(modules) = require_tool_path("WEIR_TEST_NODE_MODULES").map(PathBuf::from) else { return };
    for (name, expected) in RELEASED_DIGESTS {
        let package = TestPackage::empty();
        copy_package(&modules.join("@ganderbite").join(name), &package, "flow");
        let spec = FlowSpec::from_json(&package.run_ok(&["compile", "./flow"]).stdout).unwrap();
        let flow = BundledFlow { spec, assets: Default::default(), mcp_contracts: Vec::new() };
        let legacy_flow = flow.to_legacy_form(&Default::default()).unwrap_or(flow);
        assert_eq!(legacy_flow.spec.digest().to_string(), expected, "{name}");
    }
}

#[test]
fn package_sources_pass_tsc_against_the_declarations() {
    let Some(modules) = require_tool_path("WEIR_TEST_NODE_MODULES").map(PathBuf::from) else { return };
    let package = TestPackage::empty();
    copy_package(&modules.join("@ganderbite/relay-generator/templates"), &package, "templates");
    package.run_ok(&["types"]);
    let flows =
        PACKAGES.iter().filter_map(|(name, ..)| Some(format!("{}/flow.ts", name.strip_prefix("relay-generator/")?)));
    let mut tsc = Command::new(modules.join(".bin/tsc"));
    tsc.args(["--noEmit", "--strict", "--module", "preserve", "--target", "es2023", "weir.d.ts"]).args(flows);
    let checked = tsc.current_dir(package.path()).output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stdout));
}
