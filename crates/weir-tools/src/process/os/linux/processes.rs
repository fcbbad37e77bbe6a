//! Finds processes by the tag in their environment.
//!
//! Only a process that is no older than Weir can have the tag, so the environments of older processes are not read.

use std::{
    collections::HashSet,
    ffi::CStr,
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
};

use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Pid, Signal, getpid, kill_process, kill_process_group},
};

use super::super::process_tag::ProcessTag;

/// Returns a path that remains executable after the binary has been replaced or deleted.
pub(crate) fn get_current_executable() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

pub(crate) fn set_process_name(name: &CStr) {
    let _ = rustix::thread::set_name(name);
}

/// Creates an in-memory file, so that a write never blocks on the journal's `fsync`.
pub(crate) fn create_anonymous_file() -> io::Result<File> {
    Ok(memfd_create("weir-children", MemfdFlags::CLOEXEC)?.into())
}

pub(crate) fn read_process_start_time() -> u64 {
    ProcessInfo::from_running_pid(getpid()).map_or(0, |process| process.start_time)
}

struct ProcessInfo {
    pid: Pid,
    process_group: Pid,
    start_time: u64,
}

fn read_proc_file(pid: Pid, file: &str) -> Option<Vec<u8>> {
    // Files in /proc report a size of 0, so without an initial capacity they would be read a few bytes at a time.
    let mut bytes = Vec::with_capacity(8 * 1024);
    File::open(format!("/proc/{}/{file}", pid.as_raw_pid())).ok()?.read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

impl ProcessInfo {
    /// Returns `None` if the process `pid` has terminated, even if it is still a zombie.
    fn from_running_pid(pid: Pid) -> Option<Self> {
        let stat = read_proc_file(pid, "stat")?;
        // The command name before the last `)` is arbitrary. Field 3 of proc_pid_stat(5) is the first after it.
        let fields: Vec<_> =
            str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace().collect();
        if matches!(*fields.first()?, "Z" | "X") {
            return None;
        }
        let process_group = Pid::from_raw(fields.get(2)?.parse().ok().filter(|group| *group > 0)?)?;
        Some(Self { pid, process_group, start_time: fields.get(19)?.parse().ok()? })
    }

    fn read_tag_serial(&self, tag: &ProcessTag) -> Option<u64> {
        let environment = read_proc_file(self.pid, "environ")?;
        let mut entries = environment.split(|byte| *byte == 0);
        str::from_utf8(entries.find_map(|entry| entry.strip_prefix(tag.env_var.as_bytes())?.strip_prefix(b"="))?)
            .ok()?
            .parse()
            .ok()
    }
}

fn iter_candidate_processes(tag: &ProcessTag) -> impl Iterator<Item = ProcessInfo> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    pids.filter_map(ProcessInfo::from_running_pid).filter(|process| process.start_time >= tag.parent_start_time)
}

/// Sends `signal` to each process whose serial satisfies `matches_serial`, and to the process group that it leads.
/// `skipped_group` is a process group that has already received `signal`.
pub(crate) fn signal_tagged_processes(
    tag: &ProcessTag,
    matches_serial: impl Fn(u64) -> bool,
    signal: Signal,
    skipped_group: Option<Pid>,
) {
    let mut signaled = HashSet::new();
    loop {
        let previous_count = signaled.len();
        for process in iter_candidate_processes(tag).filter(|process| Some(process.process_group) != skipped_group) {
            if process.read_tag_serial(tag).is_some_and(&matches_serial) && signaled.insert(process.pid) {
                let send_signal = if process.process_group == process.pid { kill_process_group } else { kill_process };
                let _ = send_signal(process.pid, signal);
            }
        }
        // A signaled process may have spawned another process during the scan.
        if signal != Signal::KILL || signaled.len() == previous_count {
            return;
        }
    }
}

/// Returns whether any running process is in `group` or is tagged with `serial`.
pub(crate) fn has_live_processes(group: Pid, tag: &ProcessTag, serial: u64) -> bool {
    iter_candidate_processes(tag)
        .any(|process| process.process_group == group || process.read_tag_serial(tag) == Some(serial))
}
