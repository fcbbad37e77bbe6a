//! A run's journal and the projections that its page needs, cached so that a refresh reads only new entries.

use std::sync::Arc;

use foldhash::HashMap;
use lru::LruCache;
use tokio::sync::{Mutex, OwnedMutexGuard};
use weir_engine::{Engine, Result, RunStatus, StepState, StepStateTable, StepStatus, StepTotalsMap};
use weir_graph::DisplayGraph;
use weir_machine::JournalRecord;
use weir_spec::{Program, StepPath, Text};

use super::limits;

pub(super) struct RunViewCache(parking_lot::Mutex<LruCache<Text, Arc<Mutex<RunView>>>>);

pub(super) struct RunView {
    pub(super) status: RunStatus,
    pub(super) program: Arc<Program>,
    pub(super) graph: DisplayGraph,
    /// For each graph node, the ids of the steps that the node represents.
    step_ids_by_node: Vec<Vec<Text>>,
    pub(super) steps: StepStateTable,
    pub(super) step_totals: StepTotalsMap,
    pub(super) records: Vec<JournalRecord>,
    /// The tail of each step's log.
    log_tails: HashMap<StepPath, String>,
    log_cursor: u64,
}

impl Default for RunViewCache {
    fn default() -> Self {
        Self(LruCache::new(limits::MAX_CACHED_RUNS).into())
    }
}

impl RunViewCache {
    /// Returns the view of `run_id`, updated to the latest journal entry.
    pub(super) async fn get_or_load(&self, engine: &dyn Engine, run_id: &str) -> Result<OwnedMutexGuard<RunView>> {
        let cached_view = self.0.lock().get(run_id).cloned();
        let Some(cached_view) = cached_view else {
            let loaded_view = Arc::new(Mutex::new(RunView::load(engine, run_id).await?));
            self.0.lock().put(run_id.into(), loaded_view.clone());
            return Ok(loaded_view.lock_owned().await);
        };
        let mut run_view = cached_view.lock_owned().await;
        let records = engine.read_journal(run_id, run_view.status.sequence).await?;
        for record in &records {
            run_view.status.apply_record(record);
        }
        run_view.apply_records(records);
        Ok(run_view)
    }
}

impl RunView {
    async fn load(engine: &dyn Engine, run_id: &str) -> Result<Self> {
        let (status, records) = engine.load_run(run_id).await?;
        let program = engine.load_program(status.admission.flow_digest).await?;
        let graph = DisplayGraph::from_program(&program);
        let steps = StepStateTable::new(&program);
        let mut step_ids_by_node = vec![Vec::new(); graph.nodes.len()];
        for (step, &node_index) in program.main_flow().steps.iter().zip(&graph.node_index_by_step) {
            // A loop's end node also represents the generated steps between iterations, which are hidden from users.
            let node_id = &graph.nodes[node_index].id;
            if node_id.contains('*') || **node_id == *step.id {
                step_ids_by_node[node_index].push(step.id.clone());
            }
        }
        let mut run_view = Self {
            status,
            program,
            graph,
            step_ids_by_node,
            steps,
            step_totals: StepTotalsMap::default(),
            records: Vec::new(),
            log_tails: HashMap::default(),
            log_cursor: 0,
        };
        run_view.apply_records(records);
        Ok(run_view)
    }

    fn apply_records(&mut self, records: Vec<JournalRecord>) {
        for record in &records {
            self.steps.apply_record(record);
            self.step_totals.apply_record(record);
        }
        self.records.extend(records);
    }

    /// Lists the steps that `node_index` represents: one step, or each iteration that reached it. Never empty.
    pub(super) fn list_node_steps(&self, node_index: usize) -> Vec<&StepState> {
        let iter_steps = || self.step_ids_by_node[node_index].iter().filter_map(|id| self.steps.get(id));
        let is_reached = |step: &&StepState| !matches!(step.status, StepStatus::Pending | StepStatus::Skipped);
        let reached_steps: Vec<_> = iter_steps().filter(is_reached).collect();
        if reached_steps.is_empty() { iter_steps().take(1).collect() } else { reached_steps }
    }

    /// Returns the run's completion time, or the current time if the run is unfinished.
    pub(super) fn get_end_time_ms(&self) -> u64 {
        if self.status.state.is_terminal() { self.status.updated_at_ms } else { weir_engine::now_ms() }
    }

    /// Returns the timeline's duration. A long open wait is clipped, so that the steps before it stay visible.
    pub(super) fn compute_timeline_duration_ms(&self) -> u64 {
        let to_elapsed_ms = |timestamp_ms: u64| timestamp_ms.saturating_sub(self.status.admission.at);
        let max_duration_ms =
            if self.status.open_waits.is_empty() { u64::MAX } else { to_elapsed_ms(self.status.updated_at_ms) * 5 / 4 };
        to_elapsed_ms(self.get_end_time_ms()).min(max_duration_ms).max(1)
    }

    pub(super) async fn read_step_log(&mut self, engine: &dyn Engine, step: &StepPath) -> Result<Option<String>> {
        while let (chunks, next_cursor) = engine.read_logs(self.status.id(), self.log_cursor).await?
            && next_cursor != self.log_cursor
        {
            self.log_cursor = next_cursor;
            self.append_to_log_tails(chunks);
        }
        Ok(self.log_tails.get(step).cloned())
    }

    fn append_to_log_tails(&mut self, chunks: Vec<weir_engine::LogLine>) {
        for chunk in chunks {
            let log = self.log_tails.entry(chunk.step).or_default();
            log.push_str(&chunk.text);
            if chunk.stream == weir_tools::LogStream::Progress && !log.ends_with('\n') {
                log.push('\n');
            }
            if let Some(excess_bytes) = log.len().checked_sub(limits::MAX_DISPLAYED_BYTES) {
                *log = format!("…{}", &log[log.ceil_char_boundary(excess_bytes)..]);
            }
        }
    }
}
