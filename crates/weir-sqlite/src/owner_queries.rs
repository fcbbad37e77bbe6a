//! SQL that reads and changes the owner of a run.

use rusqlite::{Connection, OptionalExtension, params};
use weir_engine::ServedDeployment;

use crate::{id::RunNumber, owner::ProcessRegistration};

/// The owner of a released run. No process has this name, so any process may claim the run.
const NO_OWNER: &str = "none";

/// The rows of the index `runs_by_owner`.
const UNFINISHED_SERVED_RUNS: &str = "runs INDEXED BY runs_by_owner WHERE state < 10 AND deployment IS NOT NULL";

pub(crate) enum ClaimQueryOutcome {
    Granted,
    Finished,
    OwnedBy(String),
    NoSuchRun,
}

#[derive(PartialEq, Eq)]
pub(crate) enum RunOwner {
    /// The process that last claimed the unfinished run. It may have exited.
    Process(String),
    Finished,
    NoSuchRun,
}

pub(crate) fn read_owner(db: &Connection, run_number: RunNumber) -> rusqlite::Result<RunOwner> {
    let mut select = db.prepare_cached("SELECT iif(state < 10, owner, NULL) FROM runs WHERE number = ?")?;
    let owner = select.query_row([run_number.0], |row| {
        Ok(row.get::<_, Option<String>>(0)?.map_or(RunOwner::Finished, RunOwner::Process))
    });
    Ok(owner.optional()?.unwrap_or(RunOwner::NoSuchRun))
}

pub(crate) fn claim_run(
    db: &Connection,
    run_number: RunNumber,
    registration: &ProcessRegistration,
) -> rusqlite::Result<ClaimQueryOutcome> {
    let owner_id = &*registration.owner_id;
    Ok(match read_owner(db, run_number)? {
        RunOwner::NoSuchRun => ClaimQueryOutcome::NoSuchRun,
        RunOwner::Finished => ClaimQueryOutcome::Finished,
        RunOwner::Process(owner) if owner == owner_id => ClaimQueryOutcome::Granted,
        RunOwner::Process(owner) if registration.is_alive(&owner) => ClaimQueryOutcome::OwnedBy(owner),
        RunOwner::Process(_) => {
            db.prepare_cached("UPDATE runs SET owner = ? WHERE number = ?")?
                .execute(params![owner_id, run_number.0])?;
            ClaimQueryOutcome::Granted
        }
    })
}

/// Does nothing unless `owner` owns `run_number`.
pub(crate) fn release_run(db: &Connection, run_number: RunNumber, owner: &str) -> rusqlite::Result<()> {
    db.prepare_cached("UPDATE runs SET owner = ? WHERE number = ? AND owner = ?")?
        .execute(params![NO_OWNER, run_number.0, owner])
        .map(drop)
}

/// Records the source of each of `deployments`, and returns every deployment that has had one of those sources.
///
/// Format 1 recorded no sources, so its deployments have an empty one. Each belongs to every server until a server
/// registers it.
pub(crate) fn register_deployments(db: &Connection, deployments: &[ServedDeployment]) -> rusqlite::Result<Vec<String>> {
    for ServedDeployment { id, source } in deployments {
        db.prepare_cached("DELETE FROM deployments WHERE source = '' AND id = ?")?.execute([&**id])?;
        db.prepare_cached("INSERT OR IGNORE INTO deployments VALUES (?, ?)")?.execute([&**source, &**id])?;
    }
    let sources: std::collections::BTreeSet<_> = deployments.iter().map(|deployment| &*deployment.source).collect();
    let mut select = db.prepare("SELECT id FROM deployments WHERE source = ?")?;
    let mut ids = Vec::new();
    for source in sources.into_iter().chain([""]) {
        ids.extend(select.query_map([source], |row| row.get(0))?.collect::<rusqlite::Result<Vec<String>>>()?);
    }
    Ok(ids)
}

/// Returns the unfinished served runs, oldest first, for whose owner and deployment `is_selected` returns true. The
/// cost does not depend on the number of other runs.
pub(crate) fn list_served_runs(
    db: &Connection,
    is_selected: impl Fn(&str, &str) -> bool,
) -> rusqlite::Result<Vec<RunNumber>> {
    // SQLite would seek to the start of the current group, and scan it, for a comparison of row values.
    let mut select_owner =
        db.prepare_cached(&format!("SELECT min(owner) FROM {UNFINISHED_SERVED_RUNS} AND owner > ?"))?;
    let mut select_deployment = db.prepare_cached(&format!(
        "SELECT min(deployment) FROM {UNFINISHED_SERVED_RUNS} AND owner = ? AND deployment > ?"
    ))?;
    let mut select_runs =
        db.prepare_cached(&format!("SELECT number FROM {UNFINISHED_SERVED_RUNS} AND owner = ? AND deployment = ?"))?;
    let mut runs = Vec::new();
    let mut owner = String::new();
    while let Some(next_owner) = select_owner.query_row([&owner], |row| row.get(0))? {
        owner = next_owner;
        let mut deployment = String::new();
        while let Some(next_deployment) = select_deployment.query_row([&owner, &deployment], |row| row.get(0))? {
            deployment = next_deployment;
            if is_selected(&owner, &deployment) {
                for run_number in select_runs.query_map([&owner, &deployment], |row| row.get(0).map(RunNumber))? {
                    runs.push(run_number?);
                }
            }
        }
    }
    runs.sort_unstable();
    Ok(runs)
}

/// Returns the time until which `run_number` is suspended, or `None` if it is active.
pub(crate) fn read_suspended_until_ms(db: &Connection, run_number: RunNumber) -> rusqlite::Result<Option<i64>> {
    db.prepare_cached("SELECT dormant_until FROM runs WHERE number = ?")?.query_row([run_number.0], |row| row.get(0))
}
