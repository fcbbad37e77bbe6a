//! Prunes finished runs and backs up the state directory, while other processes may be using it.
//!
//! Invariant: nothing is deleted that a remaining run references, or that a live process may be about to reference.
//! Rows are deleted before files, so a crash in between leaves only orphaned files, which the next prune deletes. Only
//! on a full disk, where no row can be deleted otherwise, are the files of expired runs deleted first.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rusqlite::{Connection, ErrorCode, OpenFlags, params};
use serde::Serialize;
use walkdir::WalkDir;
use weir_engine::{
    EngineError, Result, StateDirectory,
    backend::{create_private_dir, sync_dir},
    now_ms,
};
use weir_spec::Digest;

use crate::{
    disk_reserve::{allocate_reserve, is_disk_full, release_reserve},
    error::QueryResult,
    id::RunNumber,
    inner::EngineInner,
    migrations,
    owner_queries::{self, RunOwner},
    schema::MIGRATIONS,
};

/// Bounds the time for which a prune blocks other runs' commits.
const MAX_DELETED_RUNS_PER_COMMIT: u32 = 500;

/// Matches the rows of `runs` that finished by the time `?1`. A served run expires only with the runs that resume it,
/// because its idempotency key must still match while they continue its work.
const EXPIRED_RUN_CONDITION: &str = "+state >= 10 AND updated <= ?1 AND number NOT IN (
    WITH RECURSIVE retained (run) AS (
        SELECT resumes FROM runs INDEXED BY runs_by_predecessor
        WHERE resumes IS NOT NULL AND deployment IS NOT NULL AND (+state < 10 OR updated > ?1)
        UNION SELECT resumes FROM retained CROSS JOIN runs ON number = retained.run WHERE resumes IS NOT NULL
    )
    SELECT run FROM retained
)";

/// A live process writes a blob before the journal entry that references it. A blob that is still unreferenced after
/// the journal has received entries for this much longer was orphaned by a crash.
const UNCOMMITTED_BLOB_GRACE_PERIOD: Duration = Duration::from_secs(3_600);

/// Counts of what a prune deleted. Serialized as the JSON output of `weir prune`.
#[derive(Debug, Default, Serialize)]
pub struct PruneReport {
    pub runs: usize,
    pub blobs: usize,
    pub bundles: usize,
    /// Whether another process was using the state directory, so that bundles and the newest blobs were retained.
    pub was_shared: bool,
}

impl EngineInner {
    /// With `is_idle`, the caller guarantees that this process has registered no program, and registers none meanwhile.
    pub(crate) async fn prune_runs(self: &Arc<Self>, min_age: Duration, is_idle: bool) -> Result<PruneReport> {
        let cutoff_ms = compute_cutoff_ms(min_age);
        let mut report = PruneReport::default();
        let mut after_run_number = 0;
        let mut latest_finish_ms = 0;
        let mut batch_size = MAX_DELETED_RUNS_PER_COMMIT;
        loop {
            if batch_size < MAX_DELETED_RUNS_PER_COMMIT {
                let state_directory = self.state_directory.clone();
                let free_space = move |db: &Connection| {
                    truncate_write_ahead_log(db);
                    free_space_if_full(&state_directory, cutoff_ms)
                };
                self.database.execute_read(free_space).await?;
            }
            let delete = move |db: &Connection| delete_expired_runs(db, cutoff_ms, after_run_number, batch_size);
            let deleted_runs = match self.database.execute_write(delete).await {
                Ok(deleted_runs) => deleted_runs,
                Err(_) if batch_size > 1 && is_disk_full(&self.state_directory) => {
                    batch_size /= 2;
                    continue;
                }
                Err(error) => return Err(error),
            };
            let Some((last_deleted, _)) = deleted_runs.last() else { break };
            after_run_number = last_deleted.0;
            report.runs += deleted_runs.len();
            let mut paths = Vec::new();
            for (run_number, finished_at_ms) in &deleted_runs {
                latest_finish_ms = latest_finish_ms.max(*finished_at_ms);
                let run_id = run_number.to_string();
                paths.extend([self.state_directory.run_dir(&run_id), self.state_directory.log_path(&run_id)]);
            }
            tokio::task::spawn_blocking(move || paths.iter().try_for_each(|path| remove_path(path))).await??;
        }
        let engine = self.clone();
        let sweep = move |db: &Connection| {
            let exclusive_lock = if is_idle { engine.registration.try_lock_exclusive()? } else { None };
            report.was_shared = exclusive_lock.is_none();
            let modified_before =
                UNIX_EPOCH + Duration::from_millis(latest_finish_ms).saturating_sub(UNCOMMITTED_BLOB_GRACE_PERIOD);
            collect_garbage(db, &engine.state_directory, report.was_shared.then_some(modified_before), &mut report)?;
            allocate_reserve(&engine.state_directory);
            Ok(report)
        };
        self.database.execute_read(sweep).await
    }

    /// Copies the database before the blobs, so that every blob that the copy references exists and is copied.
    pub(crate) async fn create_backup(&self, destination: StateDirectory) -> Result<()> {
        if !list_directory(destination.path())?.is_empty() {
            return Err(EngineError::Storage(format!("{} is not empty", destination.path().display())));
        }
        let blobs_dir = self.state_directory.blobs_dir();
        let key_path = self.state_directory.encryption_key_path();
        let destination_path = destination.path().to_owned();
        let write_backup = move |db: &Connection| {
            let sweep_lock = File::open(&blobs_dir)?;
            sweep_lock.lock_shared()?;
            destination.create_and_open()?;
            // The database gets its final name last, so a partial backup cannot be mistaken for a complete one.
            let database_file = tempfile::NamedTempFile::new_in(destination.path())?;
            db.execute("VACUUM INTO ?", [database_file.path().to_string_lossy()])?;
            Connection::open(database_file.path())?.execute_batch("PRAGMA journal_mode = WAL")?;
            for digest in list_directory(&blobs_dir)?.iter().filter_map(|path| parse_blob_file_name(path)) {
                let target = destination.blobs_dir().join(digest.to_hex());
                fs::copy(blobs_dir.join(digest.to_hex()), &target)?;
                File::open(target)?.sync_all()?;
            }
            sync_dir(&destination.blobs_dir())?;
            // Checked after the snapshot, because the key is created before the first secret is stored.
            if key_path.try_exists()? {
                fs::copy(&key_path, destination.encryption_key_path())?;
                File::open(destination.encryption_key_path())?.sync_all()?;
            }
            database_file.persist(destination.database_path()).map_err(io::Error::from)?.sync_all()?;
            Ok(sync_dir(destination.path())?)
        };
        self.database.execute_read(write_backup).await.map_err(|error| {
            // A partial copy would occupy the rest of a full disk, and would make the next attempt fail.
            for path in list_directory(&destination_path).unwrap_or_default() {
                let _ = remove_path(&path);
            }
            match error {
                EngineError::Storage(reason) => {
                    EngineError::Storage(format!("cannot write a backup to {}: {reason}", destination_path.display()))
                }
                error => error,
            }
        })
    }
}

fn compute_cutoff_ms(min_age: Duration) -> i64 {
    u128::from(now_ms()).saturating_sub(min_age.as_millis()) as i64
}

/// If the disk is full, frees the space that is needed to open the engine and prune the runs older than `min_age`.
pub fn free_space_for_pruning(state_directory: &StateDirectory, min_age: Duration) -> Result<()> {
    Ok(free_space_if_full(state_directory, compute_cutoff_ms(min_age))?)
}

/// Deletes the following in order, until the disk is not full: the reserve, the directories and logs of the runs that
/// finished by `cutoff_ms`, and the blobs that no other run references. Changes no row.
fn free_space_if_full(state_directory: &StateDirectory, cutoff_ms: i64) -> QueryResult<()> {
    if !state_directory.has_database() || !is_disk_full(state_directory) {
        return Ok(());
    }
    release_reserve(state_directory);
    let (db, is_exclusive) = open_without_allocating(&state_directory.database_path())?;
    // The log's pages may need space in the database file before the log can be reused.
    let has_free_space = || {
        truncate_write_ahead_log(&db);
        !is_disk_full(state_directory)
    };
    if !(1..=MIGRATIONS.len() as u32).contains(&migrations::read_version(&db)?) || has_free_space() {
        return Ok(());
    }
    let mut select = db.prepare(&format!("SELECT number FROM runs WHERE {EXPIRED_RUN_CONDITION}"))?;
    for run_number in select.query_map([cutoff_ms], |row| row.get(0).map(RunNumber))? {
        let run_id = run_number?.to_string();
        remove_path(&state_directory.run_dir(&run_id))?;
        remove_path(&state_directory.log_path(&run_id))?;
    }
    if !is_exclusive || has_free_space() {
        return Ok(());
    }
    let blob_paths = list_directory(&state_directory.blobs_dir())?;
    let blobs: BTreeSet<_> = blob_paths.iter().filter_map(|path| parse_blob_file_name(path)).collect();
    let unreferenced = find_unreferenced_digests(&db, state_directory, Some(cutoff_ms), blobs.clone(), blobs)?;
    for path in blob_paths {
        if parse_blob_file_name(&path).is_none_or(|blob| unreferenced.contains(&blob)) {
            remove_path(&path)?;
        }
    }
    Ok(())
}

/// Returns a connection, and whether it excludes all others. An exclusive connection needs no shared-memory file, and
/// if another connection is open, that file already exists.
fn open_without_allocating(path: &Path) -> rusqlite::Result<(Connection, bool)> {
    let open = || Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE);
    let db = open()?;
    db.busy_timeout(Duration::ZERO)?;
    match db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; SELECT count(*) FROM sqlite_schema") {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
            drop(db);
            Ok((open()?, false))
        }
        result => result.map(|()| (db, true)),
    }
}

/// Ignores a failure, which leaves the log valid.
fn truncate_write_ahead_log(db: &Connection) {
    let _ = db.execute_batch("PRAGMA fullfsync = ON; PRAGMA wal_checkpoint(TRUNCATE)");
}

/// Deletes the next `batch_size` runs after `after_run_number` that finished by `cutoff_ms`. Returns them in order, each with its
/// finish time.
fn delete_expired_runs(
    db: &Connection,
    cutoff_ms: i64,
    after_run_number: i64,
    batch_size: u32,
) -> rusqlite::Result<Vec<(RunNumber, u64)>> {
    let mut select = db.prepare(&format!(
        "SELECT number, updated FROM runs WHERE {EXPIRED_RUN_CONDITION} AND number > ?2 ORDER BY number LIMIT ?3"
    ))?;
    let runs = select.query_map(params![cutoff_ms, after_run_number, batch_size], |row| {
        Ok((RunNumber(row.get(0)?), row.get::<_, i64>(1)? as u64))
    })?;
    let runs = runs.collect::<rusqlite::Result<Vec<_>>>()?;
    for sql in
        ["DELETE FROM runs WHERE number = ?", "DELETE FROM journal WHERE run = ?", "DELETE FROM signals WHERE run = ?"]
    {
        let mut delete = db.prepare(sql)?;
        for (run_number, _) in &runs {
            delete.execute([run_number.0])?;
        }
    }
    Ok(runs)
}

/// Deletes the blobs, bundles and run files that no run references.
///
/// `modified_before` is `Some` if other processes are live. Then files modified since that time are retained, and so
/// are all bundles, because a process registers a bundle before it creates a run.
fn collect_garbage(
    db: &Connection,
    state_directory: &StateDirectory,
    modified_before: Option<SystemTime>,
    report: &mut PruneReport,
) -> QueryResult<()> {
    let is_expired = |path: &Path| {
        let modified_time = fs::symlink_metadata(path).and_then(|metadata| metadata.modified());
        modified_before
            .is_none_or(|modified_before| modified_time.is_ok_and(|modified_time| modified_time < modified_before))
    };
    create_private_dir(&state_directory.blobs_dir())?;
    let blob_paths = list_directory(&state_directory.blobs_dir())?;
    let mut bundles = Vec::new();
    if modified_before.is_none() {
        let mut select = db.prepare("SELECT DISTINCT bundle FROM bundle_files")?;
        bundles = select.query_map([], |row| row.get(0).map(Digest))?.collect::<rusqlite::Result<_>>()?;
    }
    let expired_blobs = blob_paths.iter().filter(|path| is_expired(path)).filter_map(|path| parse_blob_file_name(path));
    let stored_blobs = blob_paths.iter().filter_map(|path| parse_blob_file_name(path)).collect();
    let unreferenced = find_unreferenced_digests(
        db,
        state_directory,
        None,
        expired_blobs.chain(bundles.iter().copied()).collect(),
        stored_blobs,
    )?;

    let directory = File::open(state_directory.blobs_dir())?;
    for path in
        blob_paths.iter().filter(|path| parse_blob_file_name(path).is_none_or(|blob| unreferenced.contains(&blob)))
    {
        // `write_blob` updates the modification time of an existing blob under this lock.
        directory.lock()?;
        if is_expired(path) {
            remove_path(path)?;
            report.blobs += 1;
        }
        directory.unlock()?;
    }
    for path in [list_directory(&state_directory.runs_dir())?, list_directory(&state_directory.logs_dir())?].concat() {
        if let Some(Ok(run_number)) = path.file_stem().map(|id| RunNumber::parse(&id.to_string_lossy()))
            && is_expired(&path)
            && owner_queries::read_owner(db, run_number)? == RunOwner::NoSuchRun
        {
            remove_path(&path)?;
        }
    }
    for bundle in bundles.into_iter().filter(|bundle| unreferenced.contains(bundle)) {
        remove_path(&state_directory.bundle_dir(bundle))?;
        if is_disk_full(state_directory) {
            truncate_write_ahead_log(db);
        }
        db.execute("DELETE FROM bundle_files WHERE bundle = ?", [bundle.0])?;
        report.bundles += 1;
    }
    if modified_before.is_none() && report.runs + report.bundles > 0 {
        truncate_write_ahead_log(db);
        // `VACUUM` needs disk space for a copy. If it fails, the database's free pages are still reused.
        let _ = db.execute_batch("VACUUM");
        truncate_write_ahead_log(db);
    }
    Ok(())
}

/// Returns the digests of `unreferenced` that no journal references, directly or through a blob. Any string that parses
/// as a digest counts as a reference, which can retain an unused file but never deletes a used one. Ignores the runs
/// that finished by `cutoff_ms`.
fn find_unreferenced_digests(
    db: &Connection,
    state_directory: &StateDirectory,
    cutoff_ms: Option<i64>,
    mut unreferenced: BTreeSet<Digest>,
    mut unscanned_blobs: BTreeSet<Digest>,
) -> QueryResult<BTreeSet<Digest>> {
    let mut select = db.prepare(&format!(
        "SELECT lines FROM journal WHERE ?1 IS NULL OR run NOT IN (SELECT number FROM runs WHERE {EXPIRED_RUN_CONDITION})"
    ))?;
    let mut rows = select.query([cutoff_ms])?;
    let mut blobs_to_scan = Vec::new();
    while !unreferenced.is_empty() {
        let bytes: Vec<u8> = match blobs_to_scan.pop() {
            Some(blob) => fs::read(state_directory.blobs_dir().join(Digest::to_hex(&blob)))?,
            None if let Some(row) = rows.next()? => row.get(0)?,
            None => break,
        };
        for digest in String::from_utf8_lossy(&bytes).split('"').filter_map(|token| token.parse().ok()) {
            unreferenced.remove(&digest);
            blobs_to_scan.extend(unscanned_blobs.take(&digest));
        }
    }
    Ok(unreferenced)
}

fn parse_blob_file_name(path: &Path) -> Option<Digest> {
    format!("sha256:{}", path.file_name()?.to_str()?).parse().ok()
}

fn list_directory(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// Deletes a file or a directory tree, even if a script made parts of it read-only. Symlinks are not followed.
fn remove_path(path: &Path) -> io::Result<()> {
    let result = fs::symlink_metadata(path).and_then(|metadata| {
        if !metadata.is_dir() {
            return fs::remove_file(path);
        }
        fs::remove_dir_all(path).or_else(|_| {
            for entry in WalkDir::new(path).into_iter().flatten().filter(|entry| entry.file_type().is_dir()) {
                fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o700))?;
            }
            fs::remove_dir_all(path)
        })
    });
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
    }
}
