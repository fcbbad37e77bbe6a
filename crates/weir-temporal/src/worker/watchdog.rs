//! Cancels a worker's attempts when it loses its connection to Temporal.
//!
//! Temporal fails an attempt when its heartbeats stop arriving, and the step may then be retried on another worker. The
//! SDK does not report failed heartbeats to the worker, so without the watchdog both attempts would run concurrently.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use weir_engine::EngineError;

use crate::{connection::TemporalConnection, history};

const PING_INTERVAL: Duration = Duration::from_secs(1);
/// Added to `PING_INTERVAL`, this is slightly less than the workflow's `HEARTBEAT_TIMEOUT`.
const WATCHDOG_TIMEOUT: Duration = Duration::from_secs(9);

pub(super) struct ConnectionWatchdog {
    disconnect_token: Arc<Mutex<CancellationToken>>,
    _task: AbortOnDropHandle<()>,
}

impl ConnectionWatchdog {
    pub(super) fn spawn(connection: TemporalConnection, log_warning: fn(&EngineError)) -> Self {
        let disconnect_token = Arc::<Mutex<CancellationToken>>::default();
        let shared_token = disconnect_token.clone();
        let ping_loop = async move {
            loop {
                if timeout(WATCHDOG_TIMEOUT, wait_until_reachable(&connection)).await.is_err() {
                    std::mem::take(&mut *shared_token.lock()).cancel();
                    let reason = "it is not responding, so this worker's running attempts are cancelled";
                    log_warning(&connection.build_unavailable_error(reason));
                    // A poll may succeed while heartbeats fail, so the attempts that start meanwhile are cancelled too.
                    continue;
                }
                sleep(PING_INTERVAL).await;
            }
        };
        Self { disconnect_token, _task: AbortOnDropHandle::new(tokio::spawn(ping_loop)) }
    }

    /// Returns a token that is cancelled when the connection is next lost.
    pub(super) fn create_child_token(&self) -> CancellationToken {
        self.disconnect_token.lock().child_token()
    }
}

/// Queries a nonexistent run. `NoSuchRun` counts as a response, and comes from the service that receives heartbeats.
/// `Overloaded` does not count, because heartbeats may be throttled too.
async fn wait_until_reachable(connection: &TemporalConnection) {
    while matches!(
        history::fetch_end_cursor(connection, "weir.ping").await,
        Err(EngineError::Unavailable(_) | EngineError::Overloaded)
    ) {
        sleep(PING_INTERVAL).await;
    }
}
