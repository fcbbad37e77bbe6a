//! SQL for the signals that one process stores for a run that another process may own.

use rusqlite::{Connection, params};
use weir_machine::RunSignal;
use weir_spec::Text;

use crate::id::RunNumber;

pub(crate) fn encode_signal(signal: &RunSignal, key: Option<&Text>) -> String {
    serde_json::to_string(&(signal, key)).expect("a signal serializes to JSON")
}

/// Stores a signal whose sender reads its result and then deletes it. Returns the signal's id.
pub(crate) fn insert_awaited_signal(
    db: &Connection,
    run_number: RunNumber,
    signal_json: &str,
) -> rusqlite::Result<i64> {
    insert_signal(db, run_number, signal_json, true)
}

pub(crate) fn insert_proceed_signal(db: &Connection, run_number: RunNumber) -> rusqlite::Result<()> {
    insert_signal(db, run_number, &encode_signal(&RunSignal::Proceed, None), false).map(drop)
}

fn insert_signal(db: &Connection, run_number: RunNumber, signal_json: &str, is_awaited: bool) -> rusqlite::Result<i64> {
    db.prepare_cached("INSERT INTO signals (run, signal, awaited) VALUES (?, ?, ?)")?.insert(params![
        run_number.0,
        signal_json,
        is_awaited
    ])
}

pub(crate) fn record_signal_result(db: &Connection, signal_id: i64, result_json: &str) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM signals WHERE id = ? AND NOT awaited")?.execute([signal_id])?;
    db.prepare_cached("UPDATE signals SET verdict = ? WHERE id = ?")?.execute(params![result_json, signal_id]).map(drop)
}

pub(crate) fn read_signal_result(db: &Connection, signal_id: i64) -> rusqlite::Result<Option<String>> {
    db.prepare_cached("SELECT verdict FROM signals WHERE id = ?")?.query_row([signal_id], |row| row.get(0))
}

/// Deletes a signal, and returns its JSON result if the owner has recorded one.
pub(crate) fn delete_signal(db: &Connection, signal_id: i64) -> rusqlite::Result<Option<String>> {
    db.query_row("DELETE FROM signals WHERE id = ? RETURNING verdict", [signal_id], |row| row.get(0))
}

pub(crate) fn list_pending_signals(db: &Connection, run_number: RunNumber) -> rusqlite::Result<Vec<(i64, String)>> {
    let mut select =
        db.prepare_cached("SELECT id, signal FROM signals WHERE run = ? AND verdict IS NULL ORDER BY id")?;
    select.query_map([run_number.0], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
}

pub(crate) fn list_runs_with_pending_signals(db: &Connection, owner: &str) -> rusqlite::Result<Vec<RunNumber>> {
    let mut select = db.prepare_cached(
        "SELECT DISTINCT run FROM signals CROSS JOIN runs ON number = run
         WHERE owner = ? AND verdict IS NULL AND +state < 10",
    )?;
    select.query_map([owner], |row| row.get(0).map(RunNumber))?.collect()
}
