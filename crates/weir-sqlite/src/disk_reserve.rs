//! Detects a full disk, and reserves the space that a prune needs on one: SQLite writes a log even to delete rows.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::PathBuf,
};

use rusqlite::Connection;
use rustix::fs::{FallocateFlags, fallocate};
use weir_engine::StateDirectory;

use crate::error::QueryResult;

const RESERVE_BYTES: u64 = 1 << 20;

/// SQLite's default, which Weir never changes.
const PAGE_BYTES: u64 = 4_096;

/// Enough to open the database and to delete a few runs in one transaction.
const MIN_FREE_BYTES: usize = 256 << 10;

fn get_reserve_path(state_directory: &StateDirectory) -> PathBuf {
    state_directory.path().join("reserve")
}

/// Allocates the reserve if it is missing. Does nothing if space is scarce, or if the file system cannot preallocate.
pub(crate) fn allocate_reserve(state_directory: &StateDirectory) {
    let path = get_reserve_path(state_directory);
    // Requesting a multiple first prevents this from taking back the space that a prune has just released.
    if let Ok(file) = File::create_new(&path)
        && (fallocate(&file, FallocateFlags::empty(), 0, 4 * RESERVE_BYTES).is_err()
            || file.set_len(RESERVE_BYTES).is_err())
    {
        let _ = fs::remove_file(path);
    }
}

/// Enlarges the reserve by the pages that are only in the log of `db`. The log cannot be reused until those pages fit in
/// the database file, so no row could be deleted without that space.
pub(crate) fn grow_reserve(state_directory: &StateDirectory, db: &Connection) -> QueryResult<()> {
    let page_count: u32 = db.prepare_cached("PRAGMA page_count")?.query_row([], |row| row.get(0))?;
    let database_bytes = u64::from(page_count) * PAGE_BYTES;
    let pending_bytes = database_bytes.saturating_sub(fs::metadata(state_directory.database_path())?.len());
    let path = get_reserve_path(state_directory);
    // The margin makes growth infrequent.
    if pending_bytes > RESERVE_BYTES / 2 && fs::metadata(&path)?.len() < pending_bytes + RESERVE_BYTES / 2 {
        let file = File::options().write(true).open(path)?;
        fallocate(file, FallocateFlags::empty(), 0, pending_bytes + RESERVE_BYTES).map_err(io::Error::from)?;
    }
    Ok(())
}

pub(crate) fn release_reserve(state_directory: &StateDirectory) {
    let _ = fs::remove_file(get_reserve_path(state_directory));
}

/// Writes a temporary file, because `statvfs` does not report quotas.
pub(crate) fn is_disk_full(state_directory: &StateDirectory) -> bool {
    tempfile::tempfile_in(state_directory.path())
        .and_then(|mut file| file.write_all(&vec![1; MIN_FREE_BYTES]))
        .is_err_and(|error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}
