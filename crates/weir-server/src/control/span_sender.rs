//! Sends spans to the OpenTelemetry collector in batches, and reports each span that is lost.
//!
//! The SDK's batch processor silently drops what exceeds its queue. Here the producer waits for each batch instead.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use opentelemetry::Context;
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{Span, SpanData, SpanExporter, SpanProcessor},
};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::limits;

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(250);

/// Collects the spans that a tracer ends.
#[derive(Clone, Debug, Default)]
pub(super) struct SpanBuffer(Arc<Mutex<Vec<SpanData>>>);

impl SpanProcessor for SpanBuffer {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.lock().push(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

pub(super) struct SpanSender {
    exporter: Arc<opentelemetry_otlp::SpanExporter>,
    buffer: SpanBuffer,
    in_flight_span_count: AtomicUsize,
    /// Once it is cancelled, a failed batch is not retried.
    shutdown_token: CancellationToken,
}

impl SpanSender {
    pub(super) fn new(
        exporter: opentelemetry_otlp::SpanExporter,
        buffer: SpanBuffer,
        shutdown_token: CancellationToken,
    ) -> Self {
        Self { exporter: exporter.into(), buffer, in_flight_span_count: AtomicUsize::new(0), shutdown_token }
    }

    pub(super) fn count_unsent_spans(&self) -> usize {
        self.buffer.0.lock().len() + self.in_flight_span_count.load(Relaxed)
    }

    /// Sends the buffered spans, and returns whether the collector accepted them within the retry timeout.
    pub(super) async fn send_batch(&self) -> bool {
        let batch = std::mem::take(&mut *self.buffer.0.lock());
        if batch.is_empty() {
            return true;
        }
        self.in_flight_span_count.store(batch.len(), Relaxed);
        let deadline = Instant::now() + limits::SPAN_RETRY_TIMEOUT;
        let mut retry_delay = INITIAL_RETRY_DELAY;
        let result = loop {
            let is_last_attempt = self.shutdown_token.is_cancelled() || Instant::now() >= deadline;
            let result = self.export_spans(batch.clone()).await;
            if result.is_ok() || is_last_attempt {
                break result;
            }
            let retry_at = deadline.min(Instant::now() + retry_delay);
            self.shutdown_token.run_until_cancelled(tokio::time::sleep_until(retry_at)).await;
            retry_delay *= 2;
        };
        self.in_flight_span_count.store(0, Relaxed);
        if let Err(error) = &result {
            crate::log_to_stderr(format_args!("warning: {} OpenTelemetry spans were not sent: {error}", batch.len()));
        }
        result.is_ok()
    }

    async fn export_spans(&self, batch: Vec<SpanData>) -> Result<(), String> {
        let exporter = self.exporter.clone();
        // The exporter's HTTP client blocks, and panics if Tokio polls it.
        let export_task = tokio::task::spawn_blocking(move || futures_executor::block_on(exporter.export(batch)));
        export_task.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}
