//! A cache of the runs that this process has queried. One long poll keeps each run up to date while it is in use.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use weir_engine::{
    CompletionNotifier, EngineError, Result, RunStatus, RunWatch,
    backend::{DecodedJournal, JournalBatch},
};
use weir_machine::JournalRecord;

use crate::{
    connection::TemporalConnection,
    history::{self, HistoryCursor},
    store::ClusterStore,
};

/// A run with no watcher stays cached for this long after its last access, because pages and clients poll.
const IDLE_EVICTION_DELAY: Duration = Duration::from_secs(10);
/// The history read interval while callers wait only for the run's completion. Reading every step as it happens is a
/// large part of Temporal's load for a run.
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(super) struct HistoryWatcher {
    pub(super) connection: TemporalConnection,
    pub(super) store: ClusterStore,
    pub(super) completion_notifier: CompletionNotifier,
    runs: Mutex<HashMap<String, Arc<WatchedRun>>>,
}

#[derive(Default)]
pub(super) struct WatchedRun {
    cached_journal: Mutex<CachedJournal>,
    progress: watch::Sender<ReadProgress>,
    was_accessed: AtomicBool,
    /// Cancelled to end slow polling, when a caller needs more than the run's completion.
    slow_poll: CancellationToken,
}

#[derive(Default)]
struct CachedJournal {
    journal: DecodedJournal,
    lines: Vec<u8>,
    /// `None` until the admission is read.
    status: Option<watch::Sender<Arc<RunStatus>>>,
}

#[derive(Default)]
struct ReadProgress {
    cursor: HistoryCursor,
    state: ReadState,
}

#[derive(Default)]
enum ReadState {
    #[default]
    Reading,
    /// The history has no more pages.
    Complete,
    Failed(EngineError),
}

enum PageOutcome {
    RunFinished(Arc<RunStatus>),
    /// The history ended before the run finished.
    WorkflowClosed,
    MorePages,
}

impl ReadProgress {
    fn is_reading(&self) -> bool {
        matches!(self.state, ReadState::Reading)
    }
}

impl WatchedRun {
    fn from_batch(run_id: &str, batch: &JournalBatch, is_idle: Option<bool>) -> Result<Arc<Self>> {
        let watched_run = Arc::new(Self::default());
        if watched_run.append_batch(run_id, batch, is_idle)?.is_some_and(|status| status.state.is_terminal()) {
            watched_run.progress.send_modify(|progress| progress.state = ReadState::Complete);
        }
        Ok(watched_run)
    }

    fn append_batch(
        &self,
        run_id: &str,
        batch: &JournalBatch,
        is_idle: Option<bool>,
    ) -> Result<Option<Arc<RunStatus>>> {
        let CachedJournal { journal, lines, status } = &mut *self.cached_journal.lock();
        let previous_record_count = journal.records.len();
        if !batch.lines.is_empty() {
            // The history after a continue-as-new begins with a segment that may be partly read already.
            let iter_lines = || batch.lines.split_inclusive(|byte| *byte == b'\n');
            let read_line_count =
                (iter_lines().count() as u64).saturating_sub(batch.last_sequence - journal.last_sequence);
            let unread_lines = iter_lines().skip(read_line_count as usize).collect::<Vec<_>>().concat();
            let unread_batch = JournalBatch { lines: unread_lines, ..*batch };
            journal.decode_batch(run_id, &unread_batch)?;
            lines.extend(unread_batch.lines);
        }
        if let Some(admission) = journal.admission.take() {
            *status = Some(watch::Sender::new(RunStatus::new(admission.into()).into()));
        }
        let Some(status) = status else { return Ok(None) };
        status.send_if_modified(|status| {
            let is_modified =
                journal.hash != status.journal_digest || is_idle.is_some_and(|is_idle| is_idle != status.is_idle);
            if is_modified {
                let status = Arc::make_mut(status);
                status.apply_records(&journal.records[previous_record_count..], journal.hash);
                status.is_idle = is_idle.unwrap_or(status.is_idle);
            }
            is_modified
        });
        Ok(Some(status.borrow().clone()))
    }

    pub(super) fn subscribe_to_status(self: &Arc<Self>) -> Option<RunWatch> {
        self.cached_journal
            .lock()
            .status
            .as_ref()
            .map(|status| RunWatch::from_receiver(status.subscribe(), self.clone()))
    }

    /// Returns a consistent snapshot of the status and the records after `after_sequence`.
    pub(super) fn read_records_after(&self, after_sequence: u64) -> Option<(Arc<RunStatus>, Vec<JournalRecord>)> {
        let CachedJournal { journal, status, .. } = &*self.cached_journal.lock();
        let start_index = journal.records.partition_point(|record| record.sequence <= after_sequence);
        Some((status.as_ref()?.borrow().clone(), journal.records[start_index..].to_vec()))
    }

    pub(super) fn copy_journal_text(&self) -> String {
        String::from_utf8_lossy(&self.cached_journal.lock().lines).into()
    }

    fn last_sequence(&self) -> u64 {
        self.cached_journal.lock().journal.last_sequence
    }

    /// Waits until the cursor satisfies `predicate` or the history is completely read. Returns true in the second case.
    async fn wait_for_cursor_or_end(&self, predicate: impl Fn(&HistoryCursor) -> bool) -> Result<bool> {
        let mut progress = self.progress.subscribe();
        let wait_result = progress.wait_for(|progress| !progress.is_reading() || predicate(&progress.cursor)).await;
        match wait_result.as_ref().map(|progress| &progress.state) {
            Ok(ReadState::Reading) | Err(_) => Ok(false),
            Ok(ReadState::Complete) => Ok(true),
            Ok(ReadState::Failed(error)) => Err(error.clone()),
        }
    }
}

impl HistoryWatcher {
    pub(super) fn new(connection: TemporalConnection, store: ClusterStore) -> Self {
        Self { connection, store, completion_notifier: CompletionNotifier::default(), runs: Mutex::default() }
    }

    /// Watches a run that this process has just started, using its `first_batch` instead of fetching the first tick.
    pub(super) fn watch_new_run(
        self: &Arc<Self>,
        run_id: &str,
        first_batch: &JournalBatch,
        is_idle: bool,
        requires_user_input: bool,
    ) -> Result<RunWatch> {
        let watched_run = WatchedRun::from_batch(run_id, first_batch, Some(is_idle))?;
        let watch = watched_run.subscribe_to_status().ok_or_else(|| EngineError::NoSuchRun(run_id.into()))?;
        let status = watch.status();
        if status.state.is_terminal() {
            self.completion_notifier.notify_completion(&status);
            return Ok(RunWatch::from_final_status(status));
        }
        if requires_user_input {
            watched_run.slow_poll.cancel();
        }
        self.runs.lock().insert(run_id.into(), watched_run.clone());
        tokio::spawn(self.clone().watch_until_idle(run_id.into(), watched_run, true));
        Ok(watch)
    }

    /// Returns the cached run if its journal has been read past `sequence`.
    pub(super) fn get_if_read_past(&self, run_id: &str, sequence: u64) -> Option<Arc<WatchedRun>> {
        let watched_run = self.runs.lock().get(run_id)?.clone();
        watched_run.slow_poll.cancel();
        Some(watched_run).filter(|watched_run| sequence > 0 && watched_run.last_sequence() > sequence)
    }

    /// Returns the run with every record that was committed before this call, through any server.
    pub(super) async fn load_up_to_date_run(self: &Arc<Self>, run_id: &str) -> Result<Arc<WatchedRun>> {
        let was_watched = self.runs.lock().contains_key(run_id);
        match self.sync_history(run_id).await {
            // The existing watcher may have polled just before the run was admitted.
            Err(EngineError::NoSuchRun(_)) if was_watched => self.sync_history(run_id).await,
            result => result,
        }
    }

    async fn sync_history(self: &Arc<Self>, run_id: &str) -> Result<Arc<WatchedRun>> {
        let existing_run = self.runs.lock().get(run_id).cloned();
        let watched_run = match existing_run {
            Some(watched_run) => watched_run,
            None => {
                let archived_journal = self.store.read_archived_journal(run_id).await?;
                let new_run = archived_journal
                    .map(|batch| WatchedRun::from_batch(run_id, &batch, None))
                    .transpose()?
                    .unwrap_or_default();
                let spawn_watcher = || {
                    tokio::spawn(self.clone().watch_until_idle(run_id.into(), new_run.clone(), false));
                    new_run
                };
                self.runs.lock().entry(run_id.into()).or_insert_with(spawn_watcher).clone()
            }
        };
        watched_run.was_accessed.store(true, Ordering::Relaxed);
        watched_run.slow_poll.cancel();
        // The end cursor is fetched second, so that it cannot be in an earlier history than the one being read.
        if !self.connection.call_with_timeout(watched_run.wait_for_cursor_or_end(HistoryCursor::has_started)).await?? {
            let end_cursor = history::fetch_end_cursor(&self.connection, run_id).await?;
            self.connection
                .call_with_timeout(watched_run.wait_for_cursor_or_end(|cursor| cursor.has_reached(&end_cursor)))
                .await??;
        }
        Ok(watched_run)
    }

    async fn watch_until_idle(self: Arc<Self>, run_id: String, watched_run: Arc<WatchedRun>, was_admitted_here: bool) {
        let evict_run = |runs: &mut HashMap<_, _>| {
            if runs.get(&run_id).is_some_and(|registered_run| Arc::ptr_eq(registered_run, &watched_run)) {
                runs.remove(&run_id);
            }
        };
        let read_history = async {
            if watched_run.progress.borrow().is_reading() {
                let poll_result = self.poll_until_closed(&run_id, &watched_run, was_admitted_here).await;
                // An error is not cached, because the run may be admitted or repaired shortly.
                if poll_result.is_err() {
                    evict_run(&mut self.runs.lock());
                }
                let state = poll_result.map_or_else(ReadState::Failed, |()| ReadState::Complete);
                watched_run.progress.send_modify(|progress| progress.state = state);
            }
            std::future::pending().await
        };
        let evict_when_idle = async {
            loop {
                tokio::time::sleep(IDLE_EVICTION_DELAY).await;
                let mut runs = self.runs.lock();
                let internal_reference_count = 1 + usize::from(
                    runs.get(&run_id).is_some_and(|registered_run| Arc::ptr_eq(registered_run, &watched_run)),
                );
                if !watched_run.was_accessed.swap(false, Ordering::Relaxed)
                    && Arc::strong_count(&watched_run) == internal_reference_count
                {
                    return evict_run(&mut runs);
                }
            }
        };
        tokio::select! {
            () = read_history => {}
            () = evict_when_idle => {}
        }
    }

    /// Returns when the run has finished, or its workflow has closed before the run finished.
    async fn poll_until_closed(
        &self,
        run_id: &str,
        watched_run: &WatchedRun,
        should_notify_completion: bool,
    ) -> Result<()> {
        let result = loop {
            let close_poll =
                tokio::time::timeout(SLOW_POLL_INTERVAL, history::poll_close_event(&self.connection, run_id));
            if let Some(Ok(Ok(true))) = watched_run.slow_poll.run_until_cancelled(close_poll).await {
                watched_run.slow_poll.cancel();
            }
            match self.read_next_page(run_id, watched_run).await {
                Ok(PageOutcome::RunFinished(status)) => {
                    if should_notify_completion {
                        self.completion_notifier.notify_completion(&status);
                    }
                    return Ok(());
                }
                Ok(PageOutcome::MorePages) => {}
                Ok(PageOutcome::WorkflowClosed) => break Ok(()),
                Err(EngineError::Unavailable(_) | EngineError::Overloaded) => tokio::time::sleep(RETRY_DELAY).await,
                Err(error) => break Err(error),
            }
        };
        let reason =
            result.as_ref().map_or_else(EngineError::to_string, |()| "its workflow was terminated in Temporal".into());
        if let Some(status) = &watched_run.cached_journal.lock().status {
            status.send_modify(|status| Arc::make_mut(status).storage_error = Some(reason));
        }
        result
    }

    async fn read_next_page(&self, run_id: &str, watched_run: &WatchedRun) -> Result<PageOutcome> {
        let cursor = watched_run.progress.borrow().cursor.clone();
        let mut page = history::fetch_page(&self.connection, run_id, &cursor).await?;
        let last_read_sequence = watched_run.last_sequence();
        page.segments.retain(|segment| segment.last_sequence > last_read_sequence);
        let status =
            watched_run.append_batch(run_id, &self.store.concat_segments(page.segments).await?, page.is_idle)?;
        watched_run.progress.send_modify(|progress| progress.cursor = page.end_cursor);
        Ok(match status {
            Some(status) if status.state.is_terminal() => PageOutcome::RunFinished(status),
            _ if page.is_last => PageOutcome::WorkflowClosed,
            _ => PageOutcome::MorePages,
        })
    }
}
