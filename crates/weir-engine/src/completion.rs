//! Notifies a server of the runs that its process completes, for metrics and traces.

use std::sync::OnceLock;

use crate::RunStatus;

/// Called from the task that drives a run, so the callback must not block.
type CompletionCallback = Box<dyn Fn(&RunStatus) + Send + Sync>;

#[derive(Default)]
pub struct CompletionNotifier(OnceLock<CompletionCallback>);

impl CompletionNotifier {
    /// Sets `callback`, unless a callback is already set.
    pub fn set_callback(&self, callback: CompletionCallback) {
        self.0.get_or_init(|| callback);
    }

    pub fn notify_completion(&self, status: &RunStatus) {
        if let Some(callback) = self.0.get() {
            callback(status);
        }
    }
}
