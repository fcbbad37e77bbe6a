//! An HTTP server on loopback that records each request, and responds with a handler that the test supplies.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, Method, Response, Uri},
};
use serde_json::Value as Json;
use tokio::{net::TcpSocket, runtime::Runtime};

/// Overload tests open thousands of connections at once.
const LISTEN_BACKLOG: u32 = 4_096;

#[derive(Clone, Debug)]
pub(crate) struct MockRequest {
    /// The number of earlier requests.
    pub(crate) index: usize,
    pub(crate) received_at: Instant,
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl MockRequest {
    pub(crate) fn parse_json(&self) -> Json {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

pub(crate) type MockResponse = Response<Vec<u8>>;

pub(crate) fn build_response(status: u16, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> MockResponse {
    let mut builder = Response::builder().status(status);
    for (name, value) in headers {
        builder = builder.header(*name, *value);
    }
    builder.body(body.into()).unwrap()
}

pub(crate) fn build_json_response(status: u16, body: Json) -> MockResponse {
    build_response(status, &[("content-type", "application/json")], body.to_string())
}

/// Runs on its own runtime, so it also responds while the test's thread is blocked. Stops on drop.
pub(crate) struct MockServer {
    pub(crate) address: SocketAddr,
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<MockRequest>>>,
    runtime: Option<Runtime>,
}

impl MockServer {
    /// `handler` may block.
    pub(crate) fn start(handler: impl Fn(&MockRequest) -> MockResponse + Send + Sync + 'static) -> Self {
        let handler = Arc::new(handler);
        Self::start_async(move |request| {
            let handler = handler.clone();
            async move { tokio::task::spawn_blocking(move || handler(&request)).await.unwrap().map(Body::from) }
        })
    }

    /// For a `handler` that streams its body, or delays many responses at once.
    pub(super) fn start_async<F>(handler: impl Fn(MockRequest) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let request_log = requests.clone();
        let router = Router::new().fallback(move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let mut request_log = request_log.lock().unwrap();
            let request =
                MockRequest { index: request_log.len(), received_at: Instant::now(), method, uri, headers, body };
            request_log.push(request.clone());
            handler(request)
        });

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (socket, address) = bind_loopback_socket();
        let listener = {
            let _context = runtime.enter();
            socket.listen(LISTEN_BACKLOG).unwrap()
        };
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { address, url: format!("http://{address}"), requests, runtime: Some(runtime) }
    }

    pub(crate) fn requests(&self) -> Vec<MockRequest> {
        self.lock_requests().clone()
    }

    pub(crate) fn request_count(&self) -> usize {
        self.lock_requests().len()
    }

    pub(super) fn lock_requests(&self) -> MutexGuard<'_, Vec<MockRequest>> {
        self.requests.lock().unwrap()
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        // Dropping a runtime blocks, which panics in an async test.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Binds a free port without listening. Connections to the address are refused until the socket listens.
pub(crate) fn bind_loopback_socket() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}
