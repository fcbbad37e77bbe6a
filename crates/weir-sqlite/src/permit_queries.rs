//! The limiter's SQL: a row in `limits` for each limited deployment, and a row in `permits` for each of its
//! unfinished runs.
//!
//! Invariant: a run waits only while its deployment has `max_running` permits granted. Every change that could free a
//! permit grants it in the same transaction, by storing a `Proceed` signal for the run.

use rusqlite::{Connection, OptionalExtension, params};
use weir_engine::ConcurrencyLimit;

use crate::{id::RunNumber, signal_queries};

/// The owners of the runs that were granted a permit. Each must be woken after the commit.
pub(crate) type GrantedOwners = Vec<String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PermitAvailability {
    Unlimited,
    Available,
    MustQueue,
    QueueFull,
}

pub(crate) fn read_limit(db: &Connection, key: &str) -> rusqlite::Result<Option<ConcurrencyLimit>> {
    let read_count = |row: &rusqlite::Row, index| row.get::<_, i64>(index).map(|count| count as usize);
    db.prepare_cached("SELECT max_running, max_queued FROM limits WHERE key = ?")?
        .query_row([key], |row| {
            Ok(ConcurrencyLimit { max_running: read_count(row, 0)?, max_queued: read_count(row, 1)? })
        })
        .optional()
}

/// Returns the numbers of granted and of waiting permits.
pub(crate) fn count_permits(db: &Connection, key: &str) -> rusqlite::Result<(usize, usize)> {
    let mut select = db.prepare_cached("SELECT granted_count, waiting_count FROM limits WHERE key = ?")?;
    let counts = select.query_row([key], |row| Ok((row.get::<_, i64>(0)? as usize, row.get::<_, i64>(1)? as usize)));
    Ok(counts.optional()?.unwrap_or_default())
}

pub(crate) fn set_limit(
    db: &Connection,
    key: &str,
    limit: Option<ConcurrencyLimit>,
) -> rusqlite::Result<GrantedOwners> {
    let Some(ConcurrencyLimit { max_running, max_queued }) = limit else {
        let owners = grant_permits(db, key, usize::MAX)?;
        db.execute("DELETE FROM permits WHERE key = ?", [key])?;
        return db.execute("DELETE FROM limits WHERE key = ?", [key]).map(|_| owners);
    };
    let [max_running_value, max_queued_value] = [max_running, max_queued].map(saturate_to_i64);
    db.execute(
        "INSERT INTO limits (key, max_running, max_queued) VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET max_running = ?2, max_queued = ?3",
        params![key, max_running_value, max_queued_value],
    )?;
    // The runs that were admitted with no limit are already running.
    db.execute(
        "INSERT OR IGNORE INTO permits SELECT number, deployment, TRUE FROM runs INDEXED BY runs_by_owner
         WHERE state < 10 AND deployment = ?",
        [key],
    )?;
    grant_permits(db, key, max_running)
}

fn saturate_to_i64(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn check_availability(db: &Connection, key: &str) -> rusqlite::Result<PermitAvailability> {
    let Some(limit) = read_limit(db, key)? else { return Ok(PermitAvailability::Unlimited) };
    Ok(match count_permits(db, key)? {
        (granted_count, _) if granted_count < limit.max_running => PermitAvailability::Available,
        (_, waiting_count) if waiting_count < limit.max_queued => PermitAvailability::MustQueue,
        _ => PermitAvailability::QueueFull,
    })
}

pub(crate) fn insert_permit(
    db: &Connection,
    run_number: RunNumber,
    key: &str,
    is_granted: bool,
) -> rusqlite::Result<()> {
    db.prepare_cached("INSERT INTO permits VALUES (?, ?, ?)")?.execute(params![run_number.0, key, is_granted]).map(drop)
}

pub(crate) fn holds_permit(db: &Connection, run_number: RunNumber) -> rusqlite::Result<bool> {
    db.prepare_cached("SELECT 1 FROM permits WHERE run = ? AND granted")?.exists([run_number.0])
}

/// Deletes the permit of `run_number`, if it has one, and grants it to the next run.
pub(crate) fn release_permit(db: &Connection, run_number: RunNumber) -> rusqlite::Result<GrantedOwners> {
    let mut select = db.prepare_cached("SELECT key FROM permits WHERE run = ?")?;
    let Some(key) = select.query_row([run_number.0], |row| row.get::<_, String>(0)).optional()? else {
        return Ok(Vec::new());
    };
    db.prepare_cached("DELETE FROM permits WHERE run = ?")?.execute([run_number.0])?;
    grant_free_permits(db, &key)
}

pub(crate) fn grant_free_permits(db: &Connection, key: &str) -> rusqlite::Result<GrantedOwners> {
    grant_permits(db, key, read_limit(db, key)?.map_or(usize::MAX, |limit| limit.max_running))
}

fn grant_permits(db: &Connection, key: &str, max_running: usize) -> rusqlite::Result<GrantedOwners> {
    let free_count = max_running.saturating_sub(count_permits(db, key)?.0);
    let mut select = db.prepare_cached(
        "SELECT run, owner FROM permits CROSS JOIN runs ON number = run
         WHERE permits.key = ? AND granted = 0 ORDER BY run LIMIT ?",
    )?;
    let runs =
        select.query_map(params![key, saturate_to_i64(free_count)], |row| Ok((RunNumber(row.get(0)?), row.get(1)?)))?;
    let mut owners = GrantedOwners::new();
    for (run_number, owner) in runs.collect::<rusqlite::Result<Vec<_>>>()? {
        db.prepare_cached("UPDATE permits SET granted = TRUE WHERE run = ?")?.execute([run_number.0])?;
        signal_queries::insert_proceed_signal(db, run_number)?;
        if !owners.contains(&owner) {
            owners.push(owner);
        }
    }
    Ok(owners)
}
