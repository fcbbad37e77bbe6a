//! SQL queries for runs. A run has one row in `runs`, and one row in `journal` for each commit.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, params};
use weir_engine::{
    Admission, EngineError, RunFilter, RunState, RunSummary, ScopedIdempotencyKey,
    backend::{DecodedJournal, JournalBatch},
};
use weir_spec::{Bundle, Digest, Text, bundle::BundleFiles};

use crate::{
    error::QueryResult,
    id::RunNumber,
    permit_queries::{self, GrantedOwners, PermitAvailability},
    signal_queries,
};

/// The `dormant_until` value of a suspended run that has no timer.
pub(crate) const NO_WAKE_TIME: i64 = i64::MAX;

pub(crate) fn read_last_run_number(db: &Connection) -> rusqlite::Result<i64> {
    db.query_row("SELECT coalesce(max(number), 0) FROM runs", [], |row| row.get(0))
}

/// Uses half of the scope digest, which is enough to distinguish scopes and keeps the index small.
pub(crate) fn encode_idempotency_key(key: &ScopedIdempotencyKey) -> Vec<u8> {
    [&key.scope.0[..16], key.key.as_bytes()].concat()
}

pub(crate) fn find_run_by_key(db: &Connection, key: &[u8]) -> rusqlite::Result<Option<RunNumber>> {
    db.prepare_cached("SELECT number FROM runs WHERE key = ?")?
        .query_row([key], |row| row.get(0).map(RunNumber))
        .optional()
}

/// The changes that one commit makes to a run.
pub(crate) struct RunCommit {
    pub(crate) run_number: RunNumber,
    pub(crate) owner_id: Text,
    pub(crate) batch: JournalBatch,
    pub(crate) timestamp_ms: u64,
    pub(crate) state: RunState,
    pub(crate) suspended_until_ms: Option<i64>,
    /// The id and JSON result of each signal from another process that this commit applies.
    pub(crate) signal_results: Vec<(i64, String)>,
}

pub(crate) enum InsertOutcome {
    Inserted(GrantedOwners),
    Rejected(InsertRejection),
}

pub(crate) enum InsertRejection {
    /// The run's deployment has no free permit, so the run must be admitted as queued.
    MustQueue,
    QueueFull,
    DuplicateKey(RunNumber),
    DuplicateRunNumber,
    SourceRunDeleted(RunNumber),
}

impl RunCommit {
    fn append_journal_batch(&self, db: &Connection) -> rusqlite::Result<()> {
        // `OR IGNORE`, because a commit that was reported as failed may have reached the disk, and is then retried.
        let mut insert = db.prepare_cached("INSERT OR IGNORE INTO journal VALUES (?, ?, ?, ?)")?;
        insert
            .execute(params![self.run_number.0, self.batch.last_sequence as i64, self.batch.hash.0, self.batch.lines])
            .map(drop)
    }

    /// If the deployment of `admission` has a limit, also requests a permit.
    pub(crate) fn insert_run(
        &self,
        db: &Connection,
        admission: &Admission,
        key: Option<&[u8]>,
    ) -> rusqlite::Result<InsertOutcome> {
        let deployment = admission.caller.as_ref().map(|caller| &*caller.deployment);
        let is_queued = admission.setup.queued;
        let reject_unless_duplicate = |rejection| {
            let existing_run = key.map(|key| find_run_by_key(db, key)).transpose()?.flatten();
            Ok(InsertOutcome::Rejected(existing_run.map_or(rejection, InsertRejection::DuplicateKey)))
        };
        let availability = match deployment {
            Some(deployment) => permit_queries::check_availability(db, deployment)?,
            None => PermitAvailability::Unlimited,
        };
        match availability {
            PermitAvailability::MustQueue if !is_queued => return reject_unless_duplicate(InsertRejection::MustQueue),
            PermitAvailability::QueueFull => return reject_unless_duplicate(InsertRejection::QueueFull),
            PermitAvailability::Unlimited | PermitAvailability::Available | PermitAvailability::MustQueue => {}
        }
        let mut insert = db.prepare_cached(
            "INSERT OR IGNORE INTO runs (number, flow, deployment, key, created, updated, state, owner, dormant_until, last, resumes)
             VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6, ?7, ?8, ?9, ?10)",
        )?;
        if insert.execute(params![
            self.run_number.0,
            admission.flow,
            deployment,
            key,
            self.timestamp_ms as i64,
            self.state as u8,
            self.owner_id,
            self.suspended_until_ms,
            self.batch.last_sequence as i64,
            admission.resumes.as_deref().and_then(|run_id| Some(RunNumber::parse(run_id).ok()?.0))
        ])? == 0
        {
            return reject_unless_duplicate(InsertRejection::DuplicateRunNumber);
        }
        self.append_journal_batch(db)?;
        if availability == PermitAvailability::Unlimited && is_queued {
            // The limit was removed after the run was first tried.
            signal_queries::insert_proceed_signal(db, self.run_number)?;
            return Ok(InsertOutcome::Inserted(vec![self.owner_id.to_string()]));
        }
        let needs_permit = availability != PermitAvailability::Unlimited && !self.state.is_terminal();
        let Some(deployment) = deployment.filter(|_| needs_permit) else {
            return Ok(InsertOutcome::Inserted(GrantedOwners::new()));
        };
        permit_queries::insert_permit(db, self.run_number, deployment, !is_queued)?;
        permit_queries::grant_free_permits(db, deployment).map(InsertOutcome::Inserted)
    }

    /// Returns `None`, and writes nothing, if `owner_id` no longer owns the run.
    pub(crate) fn update_run(&self, db: &Connection) -> rusqlite::Result<Option<GrantedOwners>> {
        let mut update = db.prepare_cached(
            "UPDATE runs SET updated = ?, state = ?, dormant_until = ?, last = ? WHERE number = ? AND owner = ?",
        )?;
        if update.execute(params![
            self.timestamp_ms as i64,
            self.state as u8,
            self.suspended_until_ms,
            self.batch.last_sequence as i64,
            self.run_number.0,
            self.owner_id
        ])? == 0
        {
            return Ok(None);
        }
        for (signal_id, result_json) in &self.signal_results {
            signal_queries::record_signal_result(db, *signal_id, result_json)?;
        }
        if !self.batch.lines.is_empty() {
            self.append_journal_batch(db)?;
        }
        if self.state.is_terminal() {
            return permit_queries::release_permit(db, self.run_number).map(Some);
        }
        Ok(Some(GrantedOwners::new()))
    }
}

/// Reads the records after `after_sequence`, and verifies each batch against the hash of the previous batch.
pub(crate) fn read_journal(db: &Connection, run_number: RunNumber, after_sequence: u64) -> QueryResult<DecodedJournal> {
    let run_id = run_number.to_string();
    let after_sequence = after_sequence.min(i64::MAX as u64) as i64;
    // Without a single snapshot, a prune between two of these reads would appear as corruption.
    let _snapshot = db.unchecked_transaction()?;
    let mut select_last_sequence = db.prepare_cached("SELECT last FROM runs WHERE number = ?")?;
    let expected_last_sequence: i64 = select_last_sequence
        .query_row([run_number.0], |row| row.get(0))
        .optional()?
        .ok_or_else(|| EngineError::NoSuchRun(run_id.clone()))?;
    let mut select_previous_batch =
        db.prepare_cached("SELECT last, hash FROM journal WHERE run = ? AND last <= ? ORDER BY last DESC LIMIT 1")?;
    let previous_batch = select_previous_batch
        .query_row([run_number.0, after_sequence], |row| Ok((row.get::<_, i64>(0)? as u64, Digest(row.get(1)?))))
        .optional()?;
    let mut journal = previous_batch
        .map(|(last_sequence, hash)| DecodedJournal { last_sequence, hash, ..DecodedJournal::default() })
        .unwrap_or_default();
    let mut select =
        db.prepare_cached("SELECT last, hash, lines FROM journal WHERE run = ? AND last > ? ORDER BY last")?;
    let batches = select.query_map([run_number.0, journal.last_sequence as i64], |row| {
        Ok(JournalBatch { last_sequence: row.get::<_, i64>(0)? as u64, hash: Digest(row.get(1)?), lines: row.get(2)? })
    })?;
    for batch in batches {
        journal.decode_batch(&run_id, &batch?)?;
    }
    journal.records.retain(|record| record.sequence > after_sequence as u64);
    if journal.last_sequence < expected_last_sequence as u64 {
        Err(journal.build_corruption_error(&run_id).into())
    } else {
        Ok(journal)
    }
}

/// Returns all of a run's journal lines, exactly as stored.
pub(crate) fn read_journal_bytes(db: &Connection, run_number: RunNumber) -> rusqlite::Result<Vec<u8>> {
    let mut select = db.prepare("SELECT lines FROM journal WHERE run = ? ORDER BY last")?;
    Ok(select.query_map([run_number.0], |row| row.get(0))?.collect::<rusqlite::Result<Vec<Vec<u8>>>>()?.concat())
}

pub(crate) fn list_runs(db: &Connection, filter: &RunFilter) -> QueryResult<Vec<RunSummary>> {
    let before_run_number =
        filter.before_run_id.as_deref().map(RunNumber::parse).transpose()?.map_or(i64::MAX, |run_number| run_number.0);
    // The ids with a prefix are a range of permuted run numbers, which no index covers, so run numbers are scanned.
    let parse_bound = |digit: &str| {
        filter.id_prefix.as_ref().map(|prefix| {
            u64::from_str_radix(&format!("{prefix}{}", digit.repeat(16usize.saturating_sub(prefix.len()))), 16)
        })
    };
    let (Ok(min_id), Ok(max_id)) = (parse_bound("0").unwrap_or(Ok(0)), parse_bound("f").unwrap_or(Ok(u64::MAX))) else {
        return Ok(Vec::new());
    };
    let state_clause = match filter.state {
        None => String::new(),
        Some(RunState::Completed) => "AND state = 10".into(),
        Some(state) => format!("AND state != 10 AND state = {}", state as u8),
    };
    // Few runs are not completed, so `runs_not_completed` is the more selective index wherever it applies.
    let uses_flow_index = filter.flow_name.is_some() && filter.state.is_none_or(|state| state == RunState::Completed);
    let flow_clause = if uses_flow_index { "flow = ?2" } else { "(?2 IS NULL OR flow = ?2)" };
    let mut select = db.prepare(&format!(
        "SELECT number FROM runs WHERE number < ?1 AND {flow_clause} {state_clause} ORDER BY number DESC"
    ))?;
    let run_numbers =
        select.query_map(params![before_run_number, filter.flow_name], |row| row.get(0).map(RunNumber))?;
    let matching_runs = run_numbers
        .filter(|run_number| {
            run_number.as_ref().map_or(true, |run_number| (min_id..=max_id).contains(&run_number.to_numeric_id()))
        })
        .take(filter.limit);
    let mut select_summary = db.prepare_cached("SELECT flow, state, created, updated FROM runs WHERE number = ?")?;
    let mut read_summary = |run_number: RunNumber| {
        select_summary.query_row([run_number.0], |row| {
            let state = RunState::from_repr(row.get(1)?).unwrap_or(RunState::Running);
            Ok(RunSummary {
                id: run_number.to_string().into(),
                flow_name: row.get(0)?,
                state,
                created_at_ms: row.get::<_, i64>(2)? as u64,
                updated_at_ms: row.get::<_, i64>(3)? as u64,
            })
        })
    };
    matching_runs.map(|run_number| Ok(read_summary(run_number?)?)).collect()
}

pub(crate) fn insert_bundle(db: &Connection, bundle: &Bundle) -> rusqlite::Result<()> {
    if db.prepare("SELECT 1 FROM bundle_files WHERE bundle = ?")?.exists([bundle.digest().0])? {
        return Ok(());
    }
    let mut insert = db.prepare("INSERT INTO bundle_files VALUES (?, ?, ?)")?;
    for (path, bytes) in bundle.files() {
        insert.execute(params![bundle.digest().0, path, &**bytes])?;
    }
    Ok(())
}

pub(crate) fn read_bundle(db: &Connection, digest: Digest) -> QueryResult<Bundle> {
    let mut select = db.prepare_cached("SELECT path, bytes FROM bundle_files WHERE bundle = ?")?;
    let files = select.query_map([digest.0], |row| Ok((row.get(0)?, Arc::from(row.get::<_, Vec<u8>>(1)?))))?;
    let bundle = Bundle::from_files(files.collect::<rusqlite::Result<BundleFiles>>()?);
    if bundle.digest() == digest {
        Ok(bundle)
    } else {
        Err(EngineError::Corrupt(format!("the stored bundle {digest} is missing or corrupt")).into())
    }
}
