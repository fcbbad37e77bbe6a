//! Prometheus metrics of calls and runs, labelled by tool.

use std::collections::BTreeMap;

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use rust_decimal::prelude::ToPrimitive;
use weir_engine::RunStatus;
use weir_spec::{Text, Value};

/// In OpenMetrics a counter's `TYPE` line has no `_total`, so as `text/plain` the counters would be untyped.
pub(crate) const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const DURATION_BUCKETS_SECONDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 600.0, 3_600.0];

type Label = (&'static str, Text);
type FamilyByTool<M> = Family<[Label; 1], M>;

pub(super) struct ServerMetrics {
    runs_admitted: FamilyByTool<Counter>,
    calls_replayed: FamilyByTool<Counter>,
    calls_refused: FamilyByTool<Counter>,
    /// By tool and terminal reason.
    runs_ended: Family<[Label; 2], Counter>,
    run_duration_seconds: FamilyByTool<Histogram>,
    tokens: FamilyByTool<Counter>,
    dollars: FamilyByTool<Counter<f64>>,
}

impl Default for ServerMetrics {
    fn default() -> Self {
        Self {
            runs_admitted: Family::default(),
            calls_replayed: Family::default(),
            calls_refused: Family::default(),
            runs_ended: Family::default(),
            run_duration_seconds: Family::new_with_constructor(|| Histogram::new(DURATION_BUCKETS_SECONDS)),
            tokens: Family::default(),
            dollars: Family::default(),
        }
    }
}

impl ServerMetrics {
    /// `is_new` is `None` for a call that admission rejected.
    pub(super) fn record_call(&self, tool: &Text, is_new: Option<bool>) {
        let family = match is_new {
            Some(true) => &self.runs_admitted,
            Some(false) => &self.calls_replayed,
            None => &self.calls_refused,
        };
        family.get_or_create(&[("tool", tool.clone())]).inc();
    }

    pub(super) fn record_completion(&self, status: &RunStatus) {
        let (Some(caller), Some(reason)) = (&status.admission.caller, status.terminal_reason()) else { return };
        let Value::Text(reason) = Value::from_data(&reason) else { unreachable!("a reason serializes as a string") };
        self.runs_ended.get_or_create(&[("tool", caller.tool.clone()), ("reason", reason)]).inc();
        let labels = [("tool", caller.tool.clone())];
        let duration_ms = status.updated_at_ms.saturating_sub(status.admission.at);
        self.run_duration_seconds.get_or_create(&labels).observe(duration_ms as f64 / 1e3);
        if !status.usage.is_zero() {
            self.tokens.get_or_create(&labels).inc_by(status.usage.total_tokens());
            self.dollars.get_or_create(&labels).inc_by(status.usage.dollars.to_f64().unwrap_or_default());
        }
    }

    /// Encodes all metrics as [`METRICS_CONTENT_TYPE`]. `queue_lengths` has an entry for each tool that is served.
    pub(super) fn render_prometheus_text(&self, queue_lengths: &BTreeMap<Text, usize>) -> String {
        let runs_queued = FamilyByTool::<Gauge>::default();
        for (tool, queue_length) in queue_lengths {
            let labels = [("tool", tool.clone())];
            runs_queued.get_or_create(&labels).set(*queue_length as i64);
            // `rate()` misses the first increment of a series that was never scraped at zero.
            for family in [&self.runs_admitted, &self.calls_replayed, &self.calls_refused, &self.tokens] {
                drop(family.get_or_create(&labels));
            }
            drop(self.run_duration_seconds.get_or_create(&labels));
            drop(self.dollars.get_or_create(&labels));
        }

        let mut registry = Registry::with_prefix("weir");
        registry.register("runs_admitted", "Runs admitted", self.runs_admitted.clone());
        registry.register("calls_replayed", "Calls whose idempotency key had a run", self.calls_replayed.clone());
        registry.register("calls_refused", "Calls that admission rejected", self.calls_refused.clone());
        registry.register("runs_queued", "Runs queued by a concurrency limit", runs_queued);
        registry.register("runs_ended", "Finished runs, by terminal reason", self.runs_ended.clone());
        registry.register(
            "run_duration_seconds",
            "Time from admission to completion",
            self.run_duration_seconds.clone(),
        );
        registry.register("tokens", "Tokens used by finished runs", self.tokens.clone());
        registry.register("dollars", "Dollars spent by finished runs", self.dollars.clone());
        let mut exposition = String::new();
        encode(&mut exposition, &registry).expect("writing to a String cannot fail");

        // The encoder writes `le="10.0"`, which Prometheus 2 stores as a different series from the released `le="10"`.
        for bound in DURATION_BUCKETS_SECONDS.iter().filter(|bound| bound.fract() == 0.0) {
            exposition = exposition.replace(&format!("le=\"{bound}.0\""), &format!("le=\"{bound}\""));
        }
        exposition
    }
}
