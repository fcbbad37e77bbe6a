//! A mock HTTP service that records every side effect of a flow.

use std::time::{Duration, Instant};

use axum::http::Response;
use tokio::sync::watch;

use super::{mock_server::MockServer, test_dir::TestDir};

/// Large enough for Weir to store the response as a blob.
pub(crate) const LARGE_RESPONSE_BYTES: usize = 100_000;

const SLOW_RESPONSE_DELAY: Duration = Duration::from_millis(150);

#[derive(Clone, Debug)]
pub(crate) struct Effect {
    /// Without the leading slash.
    pub(crate) path: String,
    pub(crate) idempotency_key: String,
    pub(crate) received_at: Instant,
}

/// Responds with the request's path. If the path contains `blocked`, the response waits for `unblock_responses`. If it
/// contains `slow`, the response is delayed by [`SLOW_RESPONSE_DELAY`]. If it contains `large`, the response is padded
/// with [`LARGE_RESPONSE_BYTES`].
pub(crate) struct EffectService {
    server: MockServer,
    is_unblocked: watch::Sender<bool>,
}

impl EffectService {
    pub(crate) fn start() -> Self {
        let (is_unblocked, receiver) = watch::channel(false);
        let server = MockServer::start_async(move |request| {
            let mut receiver = receiver.clone();
            async move {
                let mut body = request.uri.path()[1..].to_owned();
                if body.contains("blocked") {
                    let _ = receiver.wait_for(|is_unblocked| *is_unblocked).await;
                }
                if body.contains("slow") {
                    tokio::time::sleep(SLOW_RESPONSE_DELAY).await;
                }
                if body.contains("large") {
                    body += &"x".repeat(LARGE_RESPONSE_BYTES);
                }
                Response::builder().header("content-type", "text/plain; charset=utf-8").body(body.into()).unwrap()
            }
        });
        Self { server, is_unblocked }
    }

    /// Creates a directory with `flow`, in which `POST(path)` expands to the fields of a step that calls this service.
    pub(crate) fn create_test_dir(&self, flow: &str) -> TestDir {
        let mut parts = flow.split("POST(");
        let mut source = parts.next().unwrap().to_owned();
        for part in parts {
            let (path, rest) = part.split_once(')').unwrap();
            source += &format!("use: http, with: {{ method: POST, url: \"{}/{path}\" }}{rest}", self.server.url);
        }
        TestDir::with_flow(&source)
    }

    pub(crate) fn effects(&self) -> Vec<Effect> {
        let requests = self.server.lock_requests();
        let effects = requests.iter().map(|request| Effect {
            path: request.uri.path()[1..].into(),
            idempotency_key: request.header("idempotency-key").unwrap_or_default().into(),
            received_at: request.received_at,
        });
        effects.collect()
    }

    pub(crate) fn paths(&self) -> Vec<String> {
        self.effects().into_iter().map(|effect| effect.path).collect()
    }

    pub(crate) fn effect_count(&self) -> usize {
        self.server.request_count()
    }

    pub(crate) fn clear_effects(&self) {
        self.server.lock_requests().clear();
    }

    pub(crate) fn unblock_responses(&self) {
        self.is_unblocked.send_replace(true);
    }
}
