//! Records a principal's unanswered keyless calls in the state directory, so that a retry finds a dropped call's key
//! in any process, and after a crash.
//!
//! ```text
//! mcp-calls/<principal>/process-<id>/<record>   a call in flight; its process holds a lock on the directory
//! mcp-calls/<principal>/<record>                a dropped call
//! ```
//!
//! A record is an empty file. A retry claims one by renaming it, so no two calls receive the same key.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use weir_spec::Digest;

use crate::{limits, wire};

const PROCESS_DIRECTORY_PREFIX: &str = "process-";

/// Serialized as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallRecord {
    /// The Unix time at which the call was dropped. A call in flight has its start time, which a crash leaves in place.
    timestamp_ms: u64,
    /// The hash of the tool's name and the input, in hexadecimal.
    fingerprint: String,
    /// The random part of the call's idempotency key.
    pub(super) token: String,
}

impl CallRecord {
    fn parse_file_name(file_name: &str) -> Option<Self> {
        let (timestamp_ms, remainder) = file_name.split_once('.')?;
        let (fingerprint, token) = remainder.split_once('.')?;
        Some(Self { timestamp_ms: timestamp_ms.parse().ok()?, fingerprint: fingerprint.into(), token: token.into() })
    }

    fn format_file_name(&self) -> String {
        format!("{}.{}.{}", self.timestamp_ms, self.fingerprint, self.token)
    }

    fn is_expired(&self, now_ms: u64) -> bool {
        u128::from(now_ms.abs_diff(self.timestamp_ms)) >= limits::MCP_RETRY_WINDOW.as_millis()
    }
}

pub(super) struct CallStore {
    principal_directory: PathBuf,
    process_directory: PathBuf,
    /// The lock on `process_directory`, once that exists.
    process_lock: Mutex<Option<File>>,
    /// Dropped calls that could not be written, as on a read-only file system. Only this process can find them.
    unsaved_records: Mutex<VecDeque<CallRecord>>,
}

impl CallStore {
    pub(super) fn new(calls_directory: &Path, principal: &str) -> Self {
        let principal_directory = calls_directory.join(Digest::hash_bytes(principal).to_hex());
        Self {
            process_directory: principal_directory
                .join([PROCESS_DIRECTORY_PREFIX, &wire::generate_random_token()].concat()),
            principal_directory,
            process_lock: Mutex::default(),
            unsaved_records: Mutex::default(),
        }
    }

    /// Records a call in flight, and returns whether it is the retry of a dropped call. Its token is `token` if given,
    /// else that of the oldest dropped call with the same `fingerprint`, else a new one.
    pub(super) fn begin_call(&self, fingerprint: Digest, token: Option<&str>, now_ms: u64) -> (CallRecord, bool) {
        let fingerprint = fingerprint.to_hex();
        let is_match = |record: &CallRecord| {
            record.fingerprint == fingerprint
                && token.is_none_or(|token| record.token == token)
                && !record.is_expired(now_ms)
        };
        let build_record = |token| CallRecord { timestamp_ms: now_ms, fingerprint: fingerprint.clone(), token };
        // A call proceeds without its record: the journal's own commit reports a storage error.
        let _ = self.ensure_process_directory();
        for dropped_record in self.list_dropped_records(now_ms).into_iter().filter(is_match) {
            let record = build_record(dropped_record.token.clone());
            if fs::rename(self.build_dropped_path(&dropped_record), self.build_in_flight_path(&record)).is_ok()
                || fs::remove_file(self.build_dropped_path(&dropped_record)).is_ok()
            {
                return (record, true);
            }
        }
        let unsaved_token = {
            let mut records = self.unsaved_records.lock();
            records.iter().position(is_match).and_then(|index| records.remove(index)).map(|record| record.token)
        };
        let is_retry = unsaved_token.is_some();
        let record = build_record(unsaved_token.or(token.map(Into::into)).unwrap_or_else(wire::generate_random_token));
        let _ = File::create(self.build_in_flight_path(&record));
        (record, is_retry)
    }

    /// Makes the token of `record` available to a retry, and returns the record of the dropped call.
    pub(super) fn record_drop(&self, record: &CallRecord, now_ms: u64) -> CallRecord {
        let dropped_record = CallRecord { timestamp_ms: now_ms, ..record.clone() };
        let dropped_path = self.build_dropped_path(&dropped_record);
        if fs::rename(self.build_in_flight_path(record), &dropped_path).is_err() && File::create(dropped_path).is_err()
        {
            let mut records = self.unsaved_records.lock();
            if records.len() == limits::MAX_DROPPED_MCP_CALLS {
                records.pop_front();
            }
            records.push_back(dropped_record.clone());
        }
        dropped_record
    }

    /// Removes `record`, whether its call is in flight or was dropped.
    pub(super) fn remove_record(&self, record: &CallRecord) {
        if fs::remove_file(self.build_in_flight_path(record)).is_err() {
            let _ = fs::remove_file(self.build_dropped_path(record));
            self.unsaved_records.lock().retain(|unsaved_record| unsaved_record != record);
        }
    }

    fn build_in_flight_path(&self, record: &CallRecord) -> PathBuf {
        self.process_directory.join(record.format_file_name())
    }

    fn build_dropped_path(&self, record: &CallRecord) -> PathBuf {
        self.principal_directory.join(record.format_file_name())
    }

    /// Never creates the state directory, so that a server whose state directory was deleted still detects that.
    fn ensure_process_directory(&self) -> io::Result<()> {
        let mut process_lock = self.process_lock.lock();
        if process_lock.is_some() && self.process_directory.exists() {
            return Ok(());
        }
        for directory in self.principal_directory.parent().into_iter().chain([&*self.principal_directory]) {
            match fs::create_dir(directory) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        // Another process would remove the directory if it had its final name before it was locked.
        let staging_directory = self.principal_directory.join(wire::generate_random_token());
        fs::create_dir(&staging_directory)?;
        let lock_file = File::open(&staging_directory)?;
        lock_file
            .lock()
            .and_then(|()| fs::rename(&staging_directory, &self.process_directory))
            .inspect_err(|_| drop(fs::remove_dir(&staging_directory)))?;
        *process_lock = Some(lock_file);
        Ok(())
    }

    /// Returns the dropped calls, oldest first. Deletes the expired ones, and the oldest ones that exceed the limit.
    fn list_dropped_records(&self, now_ms: u64) -> Vec<CallRecord> {
        let mut records = Vec::new();
        for file_name in list_file_names(&self.principal_directory) {
            let path = self.principal_directory.join(&file_name);
            if !file_name.starts_with(PROCESS_DIRECTORY_PREFIX) {
                records.extend(CallRecord::parse_file_name(&file_name));
            } else if path != self.process_directory {
                records.extend(self.recover_exited_process(&path));
            }
        }
        records.sort_unstable();
        let excess_count = records.len().saturating_sub(limits::MAX_DROPPED_MCP_CALLS);
        let mut live_records = Vec::new();
        for (index, record) in records.into_iter().enumerate() {
            if index < excess_count || record.is_expired(now_ms) {
                let _ = fs::remove_file(self.build_dropped_path(&record));
            } else {
                live_records.push(record);
            }
        }
        live_records
    }

    /// If the process of `process_directory` has exited, records its calls in flight as dropped, and returns them.
    fn recover_exited_process(&self, process_directory: &Path) -> Vec<CallRecord> {
        // The lock is shared, so that a concurrent recovery does not make the process appear to be alive.
        if !File::open(process_directory).is_ok_and(|directory| directory.try_lock_shared().is_ok()) {
            return Vec::new();
        }
        let records: Vec<_> =
            list_file_names(process_directory).filter_map(|name| CallRecord::parse_file_name(&name)).collect();
        for record in &records {
            let _ = fs::rename(process_directory.join(record.format_file_name()), self.build_dropped_path(record));
        }
        let _ = fs::remove_dir(process_directory);
        records
    }
}

fn list_file_names(directory: &Path) -> impl Iterator<Item = String> {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    const RETRY_WINDOW_MS: u64 = limits::MCP_RETRY_WINDOW.as_millis() as u64;

    /// Two processes begin, answer and drop calls, and crash. A model holds the tokens that a retry may receive.
    #[test]
    fn a_call_receives_a_used_token_only_from_a_recently_dropped_call() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let directory = tempfile::tempdir().unwrap();
            let open_store = || CallStore::new(&directory.path().join("mcp-calls"), "caller");
            let mut processes = [(open_store(), Vec::new()), (open_store(), Vec::new())];
            let mut dropped_records: Vec<CallRecord> = Vec::new();
            let mut now_ms = 0;
            for _ in 0..200 {
                now_ms += rng.u64(1..RETRY_WINDOW_MS / 8);
                let (store, in_flight_records) = &mut processes[rng.usize(..2)];
                match rng.u8(..8) {
                    0..4 => {
                        let fingerprint = Digest::hash_bytes([rng.u8(..2)]);
                        dropped_records.sort();
                        let expected_token = dropped_records
                            .iter()
                            .position(|record| {
                                record.fingerprint == fingerprint.to_hex()
                                    && now_ms - record.timestamp_ms < RETRY_WINDOW_MS
                            })
                            .map(|index| dropped_records.remove(index).token);
                        let (record, is_retry) = store.begin_call(fingerprint, None, now_ms);
                        assert_eq!(is_retry.then(|| record.token.clone()), expected_token, "seed {seed}");
                        in_flight_records.push(record);
                    }
                    4 | 5 => in_flight_records.pop().iter().for_each(|record| store.remove_record(record)),
                    6 => dropped_records.extend(in_flight_records.pop().map(|call| store.record_drop(&call, now_ms))),
                    _ => {
                        dropped_records.append(in_flight_records);
                        *store = open_store();
                    }
                }
            }
        }
    }

    #[test]
    fn a_process_without_a_state_directory_finds_its_own_dropped_calls() {
        let directory = tempfile::tempdir().unwrap();
        let state_directory = directory.path().join("deleted");
        let store = CallStore::new(&state_directory.join("mcp-calls"), "caller");
        for (delay_ms, expected_is_retry) in [(RETRY_WINDOW_MS - 1, true), (RETRY_WINDOW_MS, false)] {
            let fingerprint = Digest::hash_bytes(delay_ms.to_string());
            let dropped_record = store.record_drop(&store.begin_call(fingerprint, None, 0).0, 0);
            let (record, _) = store.begin_call(fingerprint, None, delay_ms);
            assert_eq!(record.token == dropped_record.token, expected_is_retry);
        }
        assert!(!state_directory.exists());
    }
}
