//! Exports one OpenTelemetry span for a run and one for each of its steps, built from the journal at completion.
//!
//! Spans contain names, timestamps and outcomes, never inputs or outputs.
//!
//! Invariant: a completion only queues its run, and step spans are built no faster than the collector accepts them. So
//! a slow collector neither blocks a run nor grows memory without bound. Every loss is logged.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use futures_util::StreamExt;
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{self, Span as _, SpanKind, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{SdkTracer, SdkTracerProvider, SpanExporter as _},
};
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use weir_engine::{Engine, RunStatus, StepStateTable};
use weir_machine::JournalRecord;
use weir_spec::{FailureCode, Text};
use weir_tools::{env_vars, read_non_empty_env_var};

use super::span_sender::{SpanBuffer, SpanSender};
use crate::limits;

const SPANS_PER_BATCH: usize = 512;
/// How long a partial batch waits for more spans.
const BATCH_DELAY: Duration = Duration::from_millis(500);
const CONCURRENT_JOURNAL_READS: usize = 8;
/// Minimum time between warnings about a full queue.
const OVERFLOW_WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct TraceExporter {
    /// `None` after `flush`.
    queue: Mutex<Option<mpsc::Sender<QueuedRun>>>,
    worker: Arc<TraceWorker>,
    worker_tracker: TaskTracker,
}

struct TraceWorker {
    tracer: SdkTracer,
    sender: SpanSender,
    /// Weak to avoid a reference cycle, since the engine's completion callback owns the exporter.
    engine: Weak<dyn Engine>,
    /// The runs that are queued, or whose spans are being built.
    pending_run_count: AtomicUsize,
    /// The runs that found the queue full, since the last warning.
    overflow_run_count: AtomicUsize,
    shutdown_token: CancellationToken,
}

struct QueuedRun {
    id: Text,
    traceparent: Option<Text>,
    span: SpanRecord,
}

/// The span data of a run or a step. Timestamps are milliseconds since the Unix epoch.
struct SpanRecord {
    name: String,
    started_at_ms: u64,
    ended_at_ms: u64,
    failure_code: Option<FailureCode>,
    attributes: Vec<(&'static str, String)>,
}

fn is_tracing_enabled() -> bool {
    let endpoint = || {
        read_non_empty_env_var(env_vars::OTEL_EXPORTER_OTLP_ENDPOINT)
            .or_else(|| read_non_empty_env_var(env_vars::OTEL_EXPORTER_OTLP_TRACES_ENDPOINT))
    };
    let is_disabled =
        read_non_empty_env_var(env_vars::OTEL_SDK_DISABLED).is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    !is_disabled
        && read_non_empty_env_var(env_vars::OTEL_TRACES_EXPORTER)
            .map_or_else(|| endpoint().is_some(), |names| names.contains("otlp"))
}

impl TraceExporter {
    /// Returns `None` unless the standard `OTEL_*` environment variables enable tracing.
    pub(super) fn from_environment(engine: &Arc<dyn Engine>) -> Result<Option<Self>, String> {
        if !is_tracing_enabled() {
            return Ok(None);
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build();
        let mut exporter = exporter.map_err(|error| format!("cannot export OpenTelemetry spans: {error}"))?;
        let has_service_name = read_non_empty_env_var(env_vars::OTEL_SERVICE_NAME).is_some()
            || read_non_empty_env_var(env_vars::OTEL_RESOURCE_ATTRIBUTES)
                .is_some_and(|attributes| attributes.contains("service.name="));
        let resource =
            if has_service_name { Resource::builder() } else { Resource::builder().with_service_name("weir") };
        let resource = resource.build();
        exporter.set_resource(&resource);
        let buffer = SpanBuffer::default();
        let provider = SdkTracerProvider::builder().with_resource(resource).with_span_processor(buffer.clone()).build();
        let shutdown_token = CancellationToken::new();
        let worker = Arc::new(TraceWorker {
            tracer: provider.tracer("weir"),
            sender: SpanSender::new(exporter, buffer, shutdown_token.clone()),
            engine: Arc::downgrade(engine),
            pending_run_count: AtomicUsize::new(0),
            overflow_run_count: AtomicUsize::new(0),
            shutdown_token,
        });
        let (queue, receiver) = mpsc::channel(limits::MAX_QUEUED_TRACES);
        let worker_tracker = TaskTracker::new();
        worker_tracker.spawn(worker.clone().export_queued_runs(receiver));
        worker_tracker.close();
        Ok(Some(Self { queue: Mutex::new(Some(queue)), worker, worker_tracker }))
    }

    /// Queues the run's spans, which join the caller's trace if the call had a `traceparent`. Never waits.
    pub(super) fn export_run_trace(&self, status: &RunStatus) {
        let admission = &status.admission;
        let Some(caller) = &admission.caller else { return };
        let attributes = vec![
            ("weir.run.id", admission.id.to_string()),
            ("weir.run.state", status.state.to_string()),
            ("weir.flow.digest", admission.flow_digest.to_string()),
            ("weir.principal", caller.principal.to_string()),
        ];
        let failure_code = status.failure().map(|failure| failure.code);
        let span = SpanRecord {
            name: caller.tool.to_string(),
            started_at_ms: admission.at,
            ended_at_ms: status.updated_at_ms,
            failure_code,
            attributes,
        };
        let run = QueuedRun { id: admission.id.clone(), traceparent: caller.traceparent.clone(), span };
        self.worker.pending_run_count.fetch_add(1, Relaxed);
        let is_queued = self.queue.lock().as_ref().map(|queue| queue.try_send(run).is_ok());
        match is_queued {
            Some(true) => return,
            Some(false) => _ = self.worker.overflow_run_count.fetch_add(1, Relaxed),
            None => log_unsent_trace(&admission.id, "the server has stopped"),
        }
        self.worker.pending_run_count.fetch_sub(1, Relaxed);
    }

    /// Sends the queued runs' spans, and stops. Gives up after a failed batch or [`limits::TRACE_FLUSH_TIMEOUT`].
    pub(super) async fn flush(&self) {
        self.queue.lock().take();
        self.worker.shutdown_token.cancel();
        let _ = tokio::time::timeout(limits::TRACE_FLUSH_TIMEOUT, self.worker_tracker.wait()).await;
        self.worker.report_overflow();
        let (run_count, span_count) =
            (self.worker.pending_run_count.load(Relaxed), self.worker.sender.count_unsent_spans());
        if run_count > 0 || span_count > 0 {
            crate::log_to_stderr(format_args!(
                "warning: {span_count} OpenTelemetry spans, and the remaining spans of {run_count} runs, were not \
                 sent before shutdown"
            ));
        }
    }
}

fn log_unsent_trace(run_id: &str, reason: impl std::fmt::Display) {
    crate::log_to_stderr(format_args!("warning: OpenTelemetry spans of the run {run_id} were not sent: {reason}"));
}

impl TraceWorker {
    async fn export_queued_runs(self: Arc<Self>, mut receiver: mpsc::Receiver<QueuedRun>) {
        // Each read is a task, so that none is suspended while it holds a connection and a batch is being retried.
        let mut traces = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context))
            .map(|run| tokio::spawn(self.clone().begin_trace(run)))
            .buffered(CONCURRENT_JOURNAL_READS);
        let mut batch_deadline = None;
        let mut next_warning_at = Instant::now();
        loop {
            let trace = match batch_deadline {
                Some(deadline) => tokio::time::timeout_at(deadline, traces.next()).await.ok(),
                None => Some(traces.next().await),
            };
            let is_batch_due = trace.is_none();
            match trace {
                Some(Some(trace)) => {
                    if let Ok((context, records)) = trace
                        && !self.export_step_spans(&records, &context).await
                    {
                        return;
                    }
                    self.pending_run_count.fetch_sub(1, Relaxed);
                    batch_deadline.get_or_insert_with(|| Instant::now() + BATCH_DELAY);
                }
                Some(None) => break,
                None => {
                    batch_deadline = None;
                    self.sender.send_batch().await;
                }
            }
            if is_batch_due || Instant::now() >= next_warning_at {
                self.report_overflow();
                next_warning_at = Instant::now() + OVERFLOW_WARNING_INTERVAL;
            }
        }
        self.sender.send_batch().await;
    }

    /// Emits the span of `run`, and returns its context with the journal, which is empty if the trace is not sampled.
    async fn begin_trace(self: Arc<Self>, run: QueuedRun) -> (Context, Vec<JournalRecord>) {
        let headers: HashMap<_, _> =
            run.traceparent.iter().map(|value| ("traceparent".to_owned(), value.to_string())).collect();
        let context = self.emit_span(run.span, SpanKind::Server, &TraceContextPropagator::new().extract(&headers));
        let Some(engine) = self.engine.upgrade().filter(|_| context.span().span_context().is_sampled()) else {
            return (context, Vec::new());
        };
        let records = engine.read_journal(&run.id, 0).await;
        match &records {
            Ok(records) if records.is_empty() => log_unsent_trace(&run.id, "the run was pruned"),
            Ok(_) => {}
            Err(error) => log_unsent_trace(&run.id, error),
        }
        (context, records.unwrap_or_default())
    }

    /// Emits a span each time that a step completes, as it may once in each attempt of its sub-flow. Returns false if a
    /// batch failed during shutdown.
    async fn export_step_spans(&self, records: &[JournalRecord], parent: &Context) -> bool {
        let mut steps = StepStateTable::default();
        for record in records {
            if let Some(step) = steps.apply_record(record)
                && let Some((started_at_ms, ended_at_ms)) = step.started_at_ms.zip(step.completed_at_ms)
            {
                let step_span = SpanRecord {
                    name: step.path.to_string(),
                    started_at_ms,
                    ended_at_ms,
                    failure_code: step.error.as_ref().map(|failure| failure.code),
                    attributes: vec![("weir.step.attempts", step.attempt_count.to_string())],
                };
                self.emit_span(step_span, SpanKind::Internal, parent);
            }
            if self.sender.count_unsent_spans() >= SPANS_PER_BATCH
                && !self.sender.send_batch().await
                && self.shutdown_token.is_cancelled()
            {
                return false;
            }
        }
        true
    }

    fn report_overflow(&self) {
        if let run_count @ 1.. = self.overflow_run_count.swap(0, Relaxed) {
            crate::log_to_stderr(format_args!(
                "warning: the OpenTelemetry spans of {run_count} runs were not sent: {} runs were already queued for \
                 the collector",
                limits::MAX_QUEUED_TRACES
            ));
        }
    }

    fn emit_span(&self, record: SpanRecord, kind: SpanKind, parent: &Context) -> Context {
        let to_system_time = |timestamp_ms| SystemTime::UNIX_EPOCH + Duration::from_millis(timestamp_ms);
        let attributes = record.attributes.into_iter().map(|(key, value)| KeyValue::new(key, value));
        let builder = self.tracer.span_builder(record.name).with_kind(kind).with_attributes(attributes);
        let mut span =
            builder.with_start_time(to_system_time(record.started_at_ms)).start_with_context(&self.tracer, parent);
        if let Some(code) = record.failure_code {
            span.set_status(trace::Status::error(<&str>::from(code)));
        }
        span.end_with_timestamp(to_system_time(record.ended_at_ms));
        parent.with_remote_span_context(span.span_context().clone())
    }
}
