//! Access to this process's environment variables and its `RLIMIT_NOFILE`.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Sufficient for the maximum concurrent child processes and requests, unlike the common default of 1,024.
const DEFAULT_NOFILE_LIMIT: u64 = 10_240;

/// Returns the variable `name` if it is set and not empty. CI systems pass an undefined variable as an empty string.
pub fn read_non_empty_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Raises the soft `RLIMIT_NOFILE` towards `requested_limit`, as far as the OS allows. Returns the resulting limit.
pub fn raise_nofile_limit(requested_limit: u64) -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let current_limit = limit.current.unwrap_or(u64::MAX);
    let target_limit = limit.maximum.unwrap_or(u64::MAX).min(requested_limit);
    // macOS rejects a value above its per-process limit regardless of the hard limit, so a smaller value is also tried.
    for candidate in [target_limit, target_limit.min(DEFAULT_NOFILE_LIMIT)] {
        if candidate > current_limit
            && setrlimit(Resource::Nofile, Rlimit { current: Some(candidate), ..limit }).is_ok()
        {
            return candidate;
        }
    }
    current_limit
}

pub(crate) fn raise_nofile_limit_once() {
    static RAISE_LIMIT_ONCE: std::sync::Once = std::sync::Once::new();
    // If the limit cannot be raised, only a step that exhausts the file descriptors fails, and it reports that error.
    RAISE_LIMIT_ONCE.call_once(|| _ = raise_nofile_limit(DEFAULT_NOFILE_LIMIT));
}
