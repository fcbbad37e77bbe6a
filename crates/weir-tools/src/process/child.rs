//! A running child process and its descendants. Dropping a `ChildProcess` kills them all.

use std::{io, process::ExitStatus, time::Duration};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::process::Command;

use super::{
    os,
    reaper::{PROCESS_TAG, ReaperSlot},
};
use crate::limits::TERMINATION_GRACE_PERIOD;

/// Interval at which `terminate` polls for live processes.
const TERMINATION_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Delay before scanning for a finished step's orphans, so that one scan serves several steps.
const ORPHAN_SCAN_DELAY: Duration = Duration::from_millis(500);

pub(crate) struct ChildProcess {
    pub process: tokio::process::Child,
    pub(super) kill_timeout: Duration,
    process_group: Pid,
    reaper_slot: ReaperSlot,
    /// Whether `drop` must also scan for descendants that left the process group.
    kill_orphans_on_drop: bool,
}

impl ChildProcess {
    /// Spawns `command`, which must create a process group, and records the group in `reaper_slot`.
    pub(super) fn spawn(command: &mut Command, reaper_slot: ReaperSlot) -> io::Result<Self> {
        let process = command.env(&PROCESS_TAG.env_var, reaper_slot.serial.to_string()).spawn()?;
        let process_group = process.id().and_then(|pid| Pid::from_raw(pid as i32)).expect("a new child has a pid");
        let child = Self {
            process,
            kill_timeout: TERMINATION_GRACE_PERIOD,
            process_group,
            reaper_slot,
            kill_orphans_on_drop: true,
        };
        child.reaper_slot.record_process_group(process_group)?;
        Ok(child)
    }

    /// Sends SIGTERM, and then SIGKILL to the processes that remain after `kill_timeout`.
    pub(crate) async fn terminate(&mut self) {
        self.send_signal(Signal::TERM).await;
        // A stopped process handles SIGTERM only after it is resumed.
        let _ = kill_process_group(self.process_group, Signal::CONT);
        let group = self.process_group;
        let serial = self.reaper_slot.serial;
        let kill_timeout = self.kill_timeout;
        let wait_for_exit = async {
            let _ = self.process.wait().await;
            while run_blocking(move || os::has_live_processes(group, &PROCESS_TAG, serial)).await {
                tokio::time::sleep(TERMINATION_POLL_INTERVAL).await;
            }
        };
        if tokio::time::timeout(kill_timeout, wait_for_exit).await.is_err() {
            self.send_signal(Signal::KILL).await;
        }
        self.kill_orphans_on_drop = false;
    }

    async fn send_signal(&self, signal: Signal) {
        let group = self.process_group;
        let serial = self.reaper_slot.serial;
        let _ = kill_process_group(group, signal);
        run_blocking(move || {
            os::signal_tagged_processes(&PROCESS_TAG, |tag_serial| tag_serial == serial, signal, Some(group))
        })
        .await;
    }

    /// Kills the remainder of the process group of a child that has exited.
    ///
    /// Scanning all processes costs more than spawning one, so descendants that left the group are killed only if
    /// `kill_orphans` is set, in one scan for several children.
    pub(crate) fn kill_remaining_processes(mut self, kill_orphans: bool) {
        static PENDING_ORPHAN_SERIALS: Mutex<Vec<u64>> = Mutex::new(Vec::new());
        self.kill_orphans_on_drop = false;
        if !kill_orphans {
            return;
        }
        let mut pending_serials = PENDING_ORPHAN_SERIALS.lock();
        pending_serials.push(self.reaper_slot.serial);
        if pending_serials.len() == 1 {
            std::thread::spawn(|| {
                std::thread::sleep(ORPHAN_SCAN_DELAY);
                let serials = std::mem::take(&mut *PENDING_ORPHAN_SERIALS.lock());
                os::signal_tagged_processes(
                    &PROCESS_TAG,
                    |tag_serial| serials.contains(&tag_serial),
                    Signal::KILL,
                    None,
                );
            });
        }
    }

    /// Returns whether the child was stopped for accessing the terminal, which only the foreground process group may
    /// do.
    pub(super) fn is_stopped_on_tty(&self) -> bool {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let stopped_by =
            waitid(WaitId::Pid(self.process_group), options).ok().flatten().and_then(|status| status.stopping_signal());
        stopped_by.is_some_and(|signal| [Signal::TTIN.as_raw(), Signal::TTOU.as_raw()].contains(&signal))
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        // The call normally fails because the group is already empty.
        let _ = kill_process_group(self.process_group, Signal::KILL);
        if self.kill_orphans_on_drop {
            os::signal_tagged_processes(
                &PROCESS_TAG,
                |tag_serial| tag_serial == self.reaper_slot.serial,
                Signal::KILL,
                None,
            );
        }
    }
}

async fn run_blocking<T: Default + Send + 'static>(operation: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(operation).await.unwrap_or_default()
}

/// Returns the exit code as shells report it: 128 plus the signal number for a process that a signal terminated.
pub(super) fn to_exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + std::os::unix::process::ExitStatusExt::signal(&status).unwrap_or(0))
}

/// Whether `exit_code` is that of a process, or of its shell, that a shutdown signal terminated.
pub(super) fn is_shutdown_exit_code(exit_code: i32) -> bool {
    [Signal::HUP, Signal::INT, Signal::TERM].iter().any(|signal| exit_code == 128 + signal.as_raw())
}
