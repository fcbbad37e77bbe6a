//! Compares a completed run with its fixture's expectations.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use similar::TextDiff;
use weir_spec::{StepPath, Value, bundle::is_portable_path};
use weir_suggest::find_suggestion;

use crate::{
    fixture::{Fixture, TerminalStatus},
    trace::{FixtureOutcome, RunTrace},
};

const MAX_DIFF_CHARACTERS: usize = 8_000;
/// After this time the diff algorithm returns a correct diff that may not be minimal.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns a message for each expectation of `fixture` that the run does not satisfy.
pub(crate) fn check_expectations(
    fixture: &Fixture,
    outcome: &FixtureOutcome,
    trace: &RunTrace,
    run_directory: &Path,
) -> Vec<String> {
    let mut mismatches = Vec::new();
    match (outcome, &fixture.expected_error) {
        (FixtureOutcome::Succeeded(output), None) => {
            if let Some(expected) = &fixture.expected_output {
                mismatches.extend(diff_values("the output", expected, output));
            }
        }
        (FixtureOutcome::Succeeded(_), Some(_)) => {
            mismatches.push("the run succeeded, but the fixture expects an `error`".into());
        }
        // Other mismatches would only be consequences of the unexpected failure.
        (FixtureOutcome::Failed(failure), None) => {
            let location = failure.step.as_ref().map(|path| format!(" at `{path}`")).unwrap_or_default();
            return vec![format!("the run failed{location}: {}", failure.message)];
        }
        (FixtureOutcome::Failed(failure), Some(expected)) => {
            mismatches.extend(diff_fields("the error", expected, &Value::from_data(failure)));
        }
    }
    for (path, expected) in &fixture.expected_statuses {
        mismatches.extend(check_status(trace, path, *expected));
    }
    for (path, expected) in &fixture.expected_tool_inputs {
        mismatches.extend(check_tool_input(trace, path, expected));
    }
    let contents = &fixture.expected_artifact_contents;
    let names_without_content = fixture.expected_artifact_names.iter().filter(|name| !contents.contains_key(*name));
    for name in names_without_content.chain(contents.keys()) {
        mismatches.extend(check_artifact(run_directory, name, contents.get(name)));
    }
    mismatches
}

fn check_status(trace: &RunTrace, path: &str, expected: TerminalStatus) -> Option<String> {
    match trace.statuses.get(path) {
        Some(actual) if *actual == expected => None,
        Some(actual) => Some(format!("the status of `{path}` is `{actual}`, not `{expected}`")),
        None => Some(format_unknown_step(trace, "steps", path)),
    }
}

fn check_tool_input(trace: &RunTrace, path: &str, expected: &BTreeMap<String, Value>) -> Option<String> {
    match trace.tool_inputs.get(path) {
        Some(actual) => diff_fields(&format!("the input of `{path}`"), expected, actual),
        None if trace.statuses.contains_key(path) => Some(format!("`with` names `{path}`, which called no tool")),
        None => Some(format_unknown_step(trace, "with", path)),
    }
}

fn format_unknown_step(trace: &RunTrace, field: &str, path: &str) -> String {
    let suggestion = find_suggestion(path, trace.statuses.keys().map(StepPath::as_str));
    let suggestion = suggestion.map(|suggestion| format!("; {suggestion}")).unwrap_or_default();
    format!("`{field}` names `{path}`, but the run has no such step{suggestion}")
}

/// Without `expected_content`, checks only that the artifact exists.
fn check_artifact(run_directory: &Path, name: &str, expected_content: Option<&Value>) -> Option<String> {
    let path = run_directory.join("artifacts").join(name.strip_prefix("artifacts/").unwrap_or(name));
    if !is_portable_path(name) || !path.is_file() {
        return Some(format!("there is no artifact `{name}`"));
    }
    let expected = expected_content?;
    let content = match fs::read(path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => return Some(format!("the artifact `{name}` cannot be read: {error}")),
    };
    let actual = match Value::parse(&content) {
        Ok(json) if expected.as_str().is_none() => json,
        _ => content.into(),
    };
    diff_values(&format!("the artifact `{name}`"), expected, &actual)
}

/// Compares only the fields of `actual` that `expected` has.
fn diff_fields(label: &str, expected: &BTreeMap<String, Value>, actual: &Value) -> Option<String> {
    let actual_fields = expected.keys().map(|key| (key.as_str(), actual.get(key).cloned().unwrap_or_default()));
    let expected_fields = expected.iter().map(|(key, value)| (key.as_str(), value.clone()));
    diff_values(label, &Value::object(expected_fields), &Value::object(actual_fields))
}

/// Returns a message with a unified diff, or `None` if `expected` equals `actual`.
fn diff_values(label: &str, expected: &Value, actual: &Value) -> Option<String> {
    if expected == actual {
        return None;
    }
    let [expected, actual] = match (expected.as_str(), actual.as_str()) {
        (Some(expected), Some(actual)) => [expected, actual].map(str::to_owned),
        // Key order is not compared, so it must not appear as a difference.
        _ => [expected, actual].map(|value| format!("{:#}\n", value.to_sorted())),
    };
    let line_diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&expected, &actual);
    let unified_diff = line_diff.unified_diff().header("expected", "actual").to_string();
    Some(format!("{label} differs:\n{:.MAX_DIFF_CHARACTERS$}", unified_diff.trim_end()))
}
