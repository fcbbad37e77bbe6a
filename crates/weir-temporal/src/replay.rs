//! Checks that this build can replay the history of a run that an earlier build started.

use temporalio_client::{NamespacedClient, WorkflowExecutionInfo, WorkflowFetchHistoryOptions, WorkflowHistory};
use temporalio_sdk::workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions};

use crate::{
    connection::{ClusterConfig, TemporalConnection},
    worker::{CoordinatorWorkflow, RunWorkflow},
};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Fetches one of a run's histories as JSON. `execution_id` is Temporal's run id of that history.
pub async fn fetch_history_json(config: &ClusterConfig, run_id: &str, execution_id: &str) -> Result<Vec<u8>> {
    let client = TemporalConnection::connect(config).await?.client;
    let execution_info =
        WorkflowExecutionInfo::builder().namespace(client.namespace()).workflow_id(run_id).run_id(execution_id).build();
    Ok(execution_info.bind_untyped(client).fetch_history(WorkflowFetchHistoryOptions::default()).to_json().await?)
}

/// Returns an error if the workflow issues commands that differ from those in `history`.
pub async fn replay_history(history: &[u8]) -> Result<()> {
    let options = WorkflowReplayerOptions::new().register_workflow::<RunWorkflow>()?;
    let replayer = WorkflowReplayer::new(options.register_workflow::<CoordinatorWorkflow>()?.build())?;
    Ok(replayer.replay_workflow(WorkflowHistory::from_json(history)?).await?)
}

#[cfg(test)]
mod tests {
    use std::{fs::File, path::Path};

    use flate2::read::GzDecoder;
    use temporalio_common::protos::temporal::api::{
        common::v1::Payloads,
        history::v1::{History, history_event::Attributes},
    };
    use url::Url;
    use weir_engine::{RunState, StateDirectory, backend::DecodedJournal};
    use weir_machine::{SchedulerEvent, StartAttempt};

    use super::*;
    use crate::{
        cached_run::CachedRun,
        history::HistoryPage,
        protocol::{AttemptActivityInput, PayloadRef, TickRequest, WorkflowEvent},
        run_manifest::RunManifest,
        store::ClusterStore,
    };

    /// A sample is written by the version that introduced its format, and is never changed.
    fn get_sample_path(relative_path: &str) -> std::path::PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("samples").join(relative_path)
    }

    async fn open_sample_store(relative_path: &str, state_directory: &Path) -> ClusterStore {
        let url = Url::from_file_path(get_sample_path(relative_path)).unwrap();
        ClusterStore::open(&url, StateDirectory::from_path(state_directory).unwrap()).await.unwrap()
    }

    #[tokio::test]
    async fn stored_history_replays_and_modified_history_fails() {
        let history = std::fs::read_to_string(get_sample_path("1/history.json")).unwrap();
        replay_history(history.as_bytes()).await.unwrap();
        replay_history(history.replace("weir.attempt", "weir.seal").as_bytes()).await.unwrap_err();
    }

    /// At each attempt result in the history, a worker with no cached run must be able to recover and apply the result.
    #[tokio::test(flavor = "multi_thread")]
    async fn stored_run_is_recoverable_at_every_attempt_result() {
        let temp_dir = tempfile::tempdir().unwrap();
        let store = open_sample_store("1/store", temp_dir.path()).await;
        let history: History =
            serde_json::from_slice(&std::fs::read(get_sample_path("1/history.json")).unwrap()).unwrap();
        let mut page = HistoryPage::default();
        let mut scheduled_attempts = Vec::new();
        let mut result_count = 0;
        let extract_json = |payloads: Option<Payloads>| {
            payloads.and_then(|mut payloads| payloads.payloads.pop()).unwrap_or_default().data
        };
        for event in history.events {
            match event.attributes.clone() {
                Some(Attributes::ActivityTaskScheduledEventAttributes(scheduled)) => {
                    let Ok(input) = serde_json::from_slice::<AttemptActivityInput>(&extract_json(scheduled.input))
                    else {
                        continue;
                    };
                    store.decode_payload::<RunManifest>(&input.manifest).await.unwrap();
                    store.decode_payload::<Vec<StartAttempt>>(&input.starts).await.unwrap();
                    scheduled_attempts.push((event.event_id, input.id));
                }
                Some(Attributes::ActivityTaskCompletedEventAttributes(completed)) => {
                    let Some((_, id)) =
                        scheduled_attempts.iter().find(|(event_id, _)| *event_id == completed.scheduled_event_id)
                    else {
                        continue;
                    };
                    let event: PayloadRef = serde_json::from_slice(&extract_json(completed.result)).unwrap();
                    store.decode_payload::<SchedulerEvent>(&event).await.unwrap();
                    let mut cached_run =
                        CachedRun::recover_from_journal(&store, "sample", page.segments.clone()).await.unwrap();
                    let events = vec![WorkflowEvent::Reported { id: *id, event, was_stopped: true }];
                    let request = TickRequest {
                        journal_digest: cached_run.journal_digest(),
                        journal: None,
                        events,
                        should_advance: false,
                        is_backlogged: false,
                        free_slot_count: 0,
                        now_ms: 0,
                    };
                    assert!(
                        cached_run.run_tick(&store, request).await.unwrap().segment.is_some(),
                        "the attempt result added no journal entry"
                    );
                    result_count += 1;
                }
                _ => page.apply_event("sample", event).unwrap(),
            }
        }
        let mut journal = DecodedJournal::default();
        journal.decode_batch("sample", &store.concat_segments(page.segments).await.unwrap()).unwrap();
        let (status, _) = journal.into_status_and_records("sample").unwrap();
        let archived_journal = store.read_archived_journal(status.id()).await.unwrap().unwrap();
        assert_eq!(
            (status.state, status.journal_digest, result_count),
            (RunState::Cancelled, archived_journal.hash, 21)
        );
    }

    /// The second history starts with the first one's compacted journal, an open approval, a timer and queued attempts.
    #[tokio::test(flavor = "multi_thread")]
    async fn stored_histories_replay_across_continue_as_new() {
        let temp_dir = tempfile::tempdir().unwrap();
        let store = open_sample_store("1-continue-as-new/store", temp_dir.path()).await;
        let mut statuses = Vec::new();
        for index in 0..2 {
            let file = File::open(get_sample_path(&format!("1-continue-as-new/history-{index}.json.gz"))).unwrap();
            let json = std::io::read_to_string(GzDecoder::new(file)).unwrap();
            replay_history(json.as_bytes()).await.unwrap();

            let mut page = HistoryPage::default();
            for event in serde_json::from_str::<History>(&json).unwrap().events {
                page.apply_event("sample", event).unwrap();
            }
            CachedRun::recover_from_journal(&store, "sample", page.segments.clone()).await.unwrap();
            let mut journal = DecodedJournal::default();
            journal.decode_batch("sample", &store.concat_segments(page.segments).await.unwrap()).unwrap();
            statuses.push(journal.into_status_and_records("sample").unwrap().0);
        }
        assert!(!statuses[0].state.is_terminal());
        let archived_journal = store.read_archived_journal(statuses[1].id()).await.unwrap().unwrap();
        assert_eq!((statuses[1].state, statuses[1].journal_digest), (RunState::Completed, archived_journal.hash));
    }
}
