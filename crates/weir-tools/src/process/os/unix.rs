//! The fallback for systems other than Linux: only process groups, and no sandbox.

use std::{
    ffi::CStr,
    fs::File,
    io,
    path::{Path, PathBuf},
};

use rustix::process::{Pid, Signal};
use tokio::process::Command;

use super::{process_tag::ProcessTag, sandbox_policy::SandboxPolicy};

pub(crate) const SYSTEM_PATHS: [&str; 0] = [];

pub(crate) fn get_current_executable() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub(crate) fn read_process_start_time() -> u64 {
    0
}

pub(crate) fn set_process_name(_: &CStr) {}

pub(crate) fn create_anonymous_file() -> io::Result<File> {
    tempfile::tempfile()
}

pub(crate) fn signal_tagged_processes(_: &ProcessTag, _: impl Fn(u64) -> bool, _: Signal, _: Option<Pid>) {}

pub(crate) fn has_live_processes(group: Pid, _: &ProcessTag, _: u64) -> bool {
    rustix::process::test_kill_process_group(group).is_ok()
}

pub(crate) fn supports_mount_namespace(_: &Path) -> bool {
    false
}

pub(crate) fn spawn_sandboxed<T: Send>(
    _: &SandboxPolicy,
    _: &mut Command,
    _: impl FnOnce(&mut Command) -> T + Send,
) -> Result<T, String> {
    Err("sandboxing is supported only on Linux".into())
}
