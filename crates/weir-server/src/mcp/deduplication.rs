//! Maps a dropped call and its retry to one run when the client sends no idempotency key.
//!
//! Each such call gets a generated key. If the call is dropped before its response is delivered, the next identical
//! call reuses that key.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use weir_engine::{EngineError, now_ms};
use weir_spec::{Digest, Text};

use super::call_store::{CallRecord, CallStore};

/// Prefix of the idempotency keys that this module generates.
const GENERATED_KEY_PREFIX: &str = "mcp-call:";

/// A retry can arrive before the server detects that the original call was dropped, since they use separate
/// connections. This is how long the retry waits for that detection.
const RETRY_RACE_WINDOW: Duration = Duration::from_millis(250);

/// Tracks the in-flight and dropped calls of one principal.
pub(super) struct CallDeduplicator {
    store: CallStore,
    /// Keyed by fingerprint: the hash of a tool's name and an input.
    in_flight_groups: Mutex<HashMap<Digest, DuplicateCallGroup>>,
}

#[derive(Default)]
struct DuplicateCallGroup {
    start_times: Vec<Instant>,
    completion_notify: Arc<Notify>,
}

impl CallDeduplicator {
    pub(super) fn new(store: CallStore) -> Self {
        Self { store, in_flight_groups: Mutex::default() }
    }

    /// Registers a call, whose key is that of the oldest dropped call with the same `fingerprint`, or a new key.
    pub(super) async fn begin_call(self: &Arc<Self>, fingerprint: Digest) -> Result<InFlightCall, EngineError> {
        // No client times out within `RETRY_RACE_WINDOW`, so a burst of fast identical calls is not delayed.
        let may_be_retried = |group: &&DuplicateCallGroup| {
            group.start_times.first().is_some_and(|started_at| started_at.elapsed() > RETRY_RACE_WINDOW)
        };
        let completion = self
            .in_flight_groups
            .lock()
            .get(&fingerprint)
            .filter(may_be_retried)
            .map(|group| group.completion_notify.clone().notified_owned());
        if let Some(completion) = completion {
            let _ = tokio::time::timeout(RETRY_RACE_WINDOW, completion).await;
        }
        self.register_call(fingerprint, None).await
    }

    /// Registers a call that continues the run with `key`. Returns `None` if this module did not generate `key`.
    pub(super) async fn continue_call(
        self: &Arc<Self>,
        fingerprint: Digest,
        key: Option<&str>,
    ) -> Result<Option<InFlightCall>, EngineError> {
        // A client may choose a key with the same prefix, and the token becomes part of a file name.
        let token = key
            .and_then(|key| key.strip_prefix(GENERATED_KEY_PREFIX))
            .filter(|token| token.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let Some(token) = token else { return Ok(None) };
        self.register_call(fingerprint, Some(token.to_owned())).await.map(Some)
    }

    async fn register_call(
        self: &Arc<Self>,
        fingerprint: Digest,
        token: Option<String>,
    ) -> Result<InFlightCall, EngineError> {
        let deduplicator = self.clone();
        let register_task = tokio::task::spawn_blocking(move || {
            let (record, is_retry) = deduplicator.store.begin_call(fingerprint, token.as_deref(), now_ms());
            let started_at = Instant::now();
            deduplicator.in_flight_groups.lock().entry(fingerprint).or_default().start_times.push(started_at);
            InFlightCall {
                key: [GENERATED_KEY_PREFIX, &record.token].concat().into(),
                is_retry,
                deduplicator,
                fingerprint,
                started_at,
                state: Mutex::new((record, CallPhase::Executing)),
            }
        });
        Ok(register_task.await?)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CallPhase {
    Executing,
    /// A retry may claim the key.
    Dropped,
    /// The call has no record, but its response may still fail to reach the client.
    Responding,
    /// The response will probably fail, so a retry may still claim the key.
    RespondingAfterDrop,
    Delivered,
}

/// A guard for a keyless call. Dropping it makes `key` available to a retry, unless the response was delivered.
pub(super) struct InFlightCall {
    pub(super) key: Text,
    /// Whether `key` came from a dropped call.
    pub(super) is_retry: bool,
    deduplicator: Arc<CallDeduplicator>,
    fingerprint: Digest,
    started_at: Instant,
    state: Mutex<(CallRecord, CallPhase)>,
}

impl InFlightCall {
    /// Makes `key` available to a retry while the call is still executing, for a client that has probably exited.
    pub(super) fn record_drop(&self) {
        let (record, phase) = &mut *self.state.lock();
        if *phase == CallPhase::Executing {
            *record = self.deduplicator.store.record_drop(record, now_ms());
            *phase = CallPhase::Dropped;
        }
    }

    /// Removes the record before the response is sent, since a client may kill the server as soon as it has that.
    pub(super) fn begin_response(&self) {
        let (record, phase) = &mut *self.state.lock();
        if *phase == CallPhase::Dropped {
            *phase = CallPhase::RespondingAfterDrop;
        } else {
            self.deduplicator.store.remove_record(record);
            *phase = CallPhase::Responding;
        }
    }

    /// Has no effect unless `begin_response` was called.
    pub(super) fn confirm_delivery(&self) {
        let (record, phase) = &mut *self.state.lock();
        match phase {
            CallPhase::Responding => {}
            CallPhase::RespondingAfterDrop => self.deduplicator.store.remove_record(record),
            _ => return,
        }
        *phase = CallPhase::Delivered;
    }
}

impl Drop for InFlightCall {
    fn drop(&mut self) {
        if let (record, CallPhase::Executing | CallPhase::Responding) = self.state.get_mut() {
            self.deduplicator.store.record_drop(record, now_ms());
        }
        let mut groups = self.deduplicator.in_flight_groups.lock();
        let Some(group) = groups.get_mut(&self.fingerprint) else { return };
        if let Some(index) = group.start_times.iter().position(|started_at| *started_at == self.started_at) {
            group.start_times.remove(index);
        }
        group.completion_notify.notify_waiters();
        if group.start_times.is_empty() {
            groups.remove(&self.fingerprint);
        }
    }
}
