//! Detects whether the owner of a run is alive.
//!
//! Each process locks one byte of the database file, far past its end, and its owner id encodes the offset. The kernel
//! releases the lock when the process exits, so there is no lease to renew. The lock is on the database itself, so no
//! other file can be deleted to make a live owner appear dead.

use std::{
    fs::{File, OpenOptions},
    io,
    ops::Range,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use weir_spec::Text;

use crate::record_lock::{find_locking_process, is_range_locked, lock_range, try_lock_range, unlock_range};

const NONCE_BIT_COUNT: u32 = 30;
/// Has a byte for every pid and nonce. SQLite's own locks are below it.
const OWNER_RANGE: Range<i64> = 1 << 62..(1 << 62) + (1 << (31 + NONCE_BIT_COUNT));

/// Must outlive this process's SQLite connections: closing any descriptor of the database releases their locks.
pub(crate) struct ProcessRegistration {
    pub(crate) owner_id: Text,
    lock_offset: i64,
    database_file: File,
}

/// While it exists, no other process is registered or can register.
pub(crate) struct ExclusiveLock<'a>(&'a ProcessRegistration);

/// Returns `None` for an id that no registered process can have.
fn parse_lock_offset(owner_id: &str) -> Option<i64> {
    let (pid, nonce) = owner_id.split_once('-')?;
    let pid = pid.parse::<i32>().ok()?;
    let nonce = i64::from_str_radix(nonce, 16).ok().filter(|nonce| (0..1 << NONCE_BIT_COUNT).contains(nonce))?;
    Some(OWNER_RANGE.start + (i64::from(pid) << NONCE_BIT_COUNT) + nonce)
}

pub(crate) fn parse_pid(owner_id: &str) -> &str {
    owner_id.split('-').next().unwrap_or(owner_id)
}

impl ProcessRegistration {
    /// Creates the database file at `database_path` if it does not exist. Waits for any [`ExclusiveLock`].
    pub(crate) fn register_process(database_path: &Path) -> io::Result<Self> {
        let database_file =
            OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(database_path)?;
        // The nonce distinguishes processes with one pid, after a restart or in different containers.
        let nonce = getrandom::u32().map_err(io::Error::other)? >> (32 - NONCE_BIT_COUNT);
        let owner_id = format!("{}-{nonce:08x}", std::process::id());
        let lock_offset = parse_lock_offset(&owner_id).expect("a pid is a positive `i32`");
        lock_range(&database_file, lock_offset..lock_offset + 1)?;
        Ok(Self { owner_id: owner_id.into(), lock_offset, database_file })
    }

    /// Returns false only if `owner_id` has certainly exited or unregistered.
    pub(crate) fn is_alive(&self, owner_id: &str) -> bool {
        parse_lock_offset(owner_id).is_some_and(|offset| {
            offset == self.lock_offset || is_range_locked(&self.database_file, offset..offset + 1).unwrap_or(true)
        })
    }

    /// Returns the pid of another process that has the database open in SQLite, whatever its version of Weir.
    pub(crate) fn find_other_connection(&self) -> io::Result<Option<i32>> {
        find_locking_process(&self.database_file, 0..OWNER_RANGE.start)
    }

    /// Returns `None` if another process is registered.
    pub(crate) fn try_lock_exclusive(&self) -> io::Result<Option<ExclusiveLock<'_>>> {
        match try_lock_range(&self.database_file, OWNER_RANGE) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            result => result.map(|()| Some(ExclusiveLock(self))),
        }
    }

    /// Releases every run that this process owns.
    pub(crate) fn unregister_process(&self) {
        let _ = unlock_range(&self.database_file, OWNER_RANGE);
    }
}

impl Drop for ExclusiveLock<'_> {
    fn drop(&mut self) {
        let ProcessRegistration { database_file, lock_offset, .. } = self.0;
        for range in [OWNER_RANGE.start..*lock_offset, lock_offset + 1..OWNER_RANGE.end] {
            let _ = unlock_range(database_file, range);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_is_alive_until_it_unregisters_and_only_a_sole_owner_is_exclusive() {
        let directory = tempfile::tempdir().unwrap();
        let register = || ProcessRegistration::register_process(&directory.path().join("test.db")).unwrap();
        let first = register();
        drop(first.try_lock_exclusive().unwrap().expect("no other process is registered"));
        let second = register();
        assert!(
            first.is_alive(&first.owner_id) && first.is_alive(&second.owner_id) && second.is_alive(&first.owner_id)
        );
        assert!(first.try_lock_exclusive().unwrap().is_none());
        second.unregister_process();
        for owner_id in [&*second.owner_id, "none", "7-ffffffff"] {
            assert!(!first.is_alive(owner_id), "{owner_id}");
        }
    }
}
