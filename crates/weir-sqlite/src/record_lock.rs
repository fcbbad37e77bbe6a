//! POSIX record locks on byte ranges of a file.
//!
//! The locks belong to the open file description (POSIX.1-2024), so they are independent of the process-owned locks
//! that SQLite takes on the same file. The kernel releases them when the process exits for any reason.

use std::{fs::File, io, ops::Range, os::fd::AsRawFd};

use libc::{c_int, c_short};

/// Fails with `WouldBlock` if another open file description has locked any part of `range`.
pub(crate) fn try_lock_range(file: &File, range: Range<i64>) -> io::Result<()> {
    control_lock(file, libc::F_OFD_SETLK, libc::F_WRLCK as c_short, range).map(drop)
}

pub(crate) fn lock_range(file: &File, range: Range<i64>) -> io::Result<()> {
    control_lock(file, libc::F_OFD_SETLKW, libc::F_WRLCK as c_short, range).map(drop)
}

pub(crate) fn unlock_range(file: &File, range: Range<i64>) -> io::Result<()> {
    control_lock(file, libc::F_OFD_SETLK, libc::F_UNLCK as c_short, range).map(drop)
}

/// Whether any part of `range` is locked, other than through `file`.
pub(crate) fn is_range_locked(file: &File, range: Range<i64>) -> io::Result<bool> {
    Ok(control_lock(file, libc::F_OFD_GETLK, libc::F_WRLCK as c_short, range)?.l_type != libc::F_UNLCK as c_short)
}

/// Returns the pid of another process that has locked any part of `range`.
pub(crate) fn find_locking_process(file: &File, range: Range<i64>) -> io::Result<Option<libc::pid_t>> {
    let lock = control_lock(file, libc::F_GETLK, libc::F_WRLCK as c_short, range)?;
    Ok((lock.l_type != libc::F_UNLCK as c_short).then_some(lock.l_pid))
}

#[expect(unsafe_code, reason = "neither the standard library nor rustix locks a range of an open file description")]
fn control_lock(file: &File, command: c_int, lock_type: c_short, range: Range<i64>) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: lock_type,
        l_whence: libc::SEEK_SET as c_short,
        l_start: range.start,
        l_len: range.end - range.start,
        l_pid: 0,
    };
    // SAFETY: `file` is open, and each `command` reads and writes only the `flock` that it is given.
    let status = unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) };
    if status == -1 { Err(io::Error::last_os_error()) } else { Ok(lock) }
}
