//! Locates the external inputs of every crate's tests. Only a dev-dependency.
//!
//! Invariant: a test never passes silently without its input. The test reports that it is skipped, and fails if `CI` is
//! set and `.ci/run` should have provided the input.

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
};

pub fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// Reports the current test as skipped because of `reason`. The caller then returns. Panics if `CI` is set.
#[track_caller]
pub fn skip_test(reason: &str) {
    assert!(env::var_os("CI").is_none(), "a test cannot be skipped when CI is set: {reason}");
    report_skip(reason);
}

/// Returns the path or URL that a script in `.ci/steps/` exports as `variable`. Skips the test if it is unset.
#[track_caller]
pub fn require_tool_path(variable: &str) -> Option<String> {
    let path = env::var(variable).ok();
    if path.is_none() {
        skip_test(&format!("{variable} is not set"));
    }
    path
}

/// Like [`require_tool_path`], for test vectors in `../shared`. That directory is outside the repository, so CI
/// requires the vectors only where it exists.
#[track_caller]
pub fn find_shared_vectors(variable: &str) -> Option<PathBuf> {
    if env::var_os(variable).is_none() && !get_repository_root().join("../shared").exists() {
        report_skip(&format!("{variable} is not set, and ../shared does not exist"));
        return None;
    }
    require_tool_path(variable).map(PathBuf::from)
}

/// Parses the environment variable `variable`, which scales a test's workload. Returns `default` if it is unset.
pub fn parse_env_or_default(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |value| value.parse().unwrap())
}

fn report_skip(reason: &str) {
    let line = format!("skipped {}: {reason}\n", thread::current().name().unwrap_or("part of a test"));
    // libtest captures `eprintln!` and discards it for a passing test. It does not capture direct writes.
    io::stderr().write_all(line.as_bytes()).unwrap();
}
