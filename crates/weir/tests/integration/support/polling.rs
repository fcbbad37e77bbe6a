//! Polls a condition until it is true.

use std::time::{Duration, Instant};

/// The timeout only terminates a test that would hang, so it allows for a heavily loaded machine.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[track_caller]
fn check_timeout(started_at: Instant, description: &str) {
    assert!(started_at.elapsed() < TIMEOUT, "timed out after {TIMEOUT:?} waiting until {description}");
}

/// Calls `poll` until it returns a value.
#[track_caller]
pub(crate) fn wait_for<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let started_at = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        check_timeout(started_at, description);
        std::thread::sleep(POLL_INTERVAL);
    }
}

#[track_caller]
pub(crate) fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(description, || condition().then_some(()));
}

/// Like [`wait_until`], but yields to the test's other futures between polls.
pub(crate) async fn wait_until_async(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started_at = Instant::now();
    while !condition().await {
        check_timeout(started_at, description);
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
