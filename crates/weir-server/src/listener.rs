//! Accepts TCP and TLS connections, and drains in-flight responses at shutdown.

use std::sync::Arc;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::Semaphore,
    time::{Duration, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::limits;

/// Receives the active TLS configuration, which a reload may replace.
pub type TlsConfigReceiver = tokio::sync::watch::Receiver<Arc<rustls::ServerConfig>>;

/// Delay after a failed `accept`, which usually means that the process has run out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Returns the connection limit. It reserves file descriptors for running steps, which would fail if connections used
/// all of them.
fn compute_max_connections() -> usize {
    let requested_limit = (limits::MAX_CONNECTIONS + limits::RESERVED_FILE_DESCRIPTORS) as u64;
    let descriptor_limit = weir_tools::raise_nofile_limit(requested_limit).min(requested_limit) as usize;
    descriptor_limit - limits::RESERVED_FILE_DESCRIPTORS.min(descriptor_limit / 2)
}

pub(crate) async fn accept_connections(
    listener: TcpListener,
    tls: Option<TlsConfigReceiver>,
    router: Router,
    shutdown_token: CancellationToken,
) {
    let max_connections = compute_max_connections();
    let semaphore = Arc::new(Semaphore::new(max_connections));
    let accept_next = async || (semaphore.clone().acquire_owned().await, listener.accept().await);
    while let Some((permit, accept_result)) = shutdown_token.run_until_cancelled(accept_next()).await {
        let Ok((stream, _)) = accept_result else {
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        // `set_nodelay` fails only if the connection is already closed.
        let _ = stream.set_nodelay(true);
        let router = router.clone();
        // With a child token each, connections do not contend for the parent token's lock whenever they wake.
        let shutdown_token = shutdown_token.child_token();
        match tls.as_ref().map(|receiver| TlsAcceptor::from(receiver.borrow().clone())) {
            None => tokio::spawn(async move {
                serve_connection(stream, router, shutdown_token).await;
                drop(permit);
            }),
            Some(acceptor) => tokio::spawn(async move {
                if let Ok(Ok(stream)) = timeout(limits::READ_TIMEOUT, acceptor.accept(stream)).await {
                    serve_connection(stream, router, shutdown_token).await;
                }
                drop(permit);
            }),
        };
    }
    drop(listener);
    let _ = timeout(limits::DRAIN_TIMEOUT, semaphore.acquire_many(max_connections as u32)).await;
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    shutdown_token: CancellationToken,
) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::READ_TIMEOUT)
        .max_buf_size(limits::MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = std::pin::pin!(connection);
    // Connection errors are caused by the client: a disconnect, or data that is not HTTP.
    if shutdown_token.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
