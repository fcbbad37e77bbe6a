//! Background processes, and liveness checks on their descendants.

use std::{
    fs, io,
    process::{Child, Command},
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, kill_process, test_kill_process},
};

use super::{
    output::{CommandOutput, RunOutput},
    polling::wait_for,
};

/// A child process that is killed on drop.
pub(crate) struct ChildGuard {
    pub(crate) child: Child,
}

impl ChildGuard {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        Self { child: command.spawn().unwrap() }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn send_signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Sends SIGKILL, and reaps the process.
    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Returns -1 if a signal terminated the process.
    #[track_caller]
    pub(crate) fn wait_for_exit_code(&mut self) -> i32 {
        wait_for("the process exits", || self.child.try_wait().unwrap()).code().unwrap_or(-1)
    }

    /// Waits for the process to exit, and parses its piped standard output.
    #[track_caller]
    pub(crate) fn wait_for_summary(mut self) -> RunOutput {
        let code = self.wait_for_exit_code();
        let stdout = io::read_to_string(self.child.stdout.take().unwrap()).unwrap();
        CommandOutput { code, stdout, stderr: String::new() }.into()
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns whether the process `pid` exists and is not a zombie. Panics if `pid` is not a process id.
#[track_caller]
pub(crate) fn is_alive(pid: &str) -> bool {
    let Some(pid) = pid.trim().parse().ok().and_then(Pid::from_raw) else { panic!("{pid:?} is not a process id") };
    match fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())) {
        Ok(stat) => !stat.contains(") Z "),
        // The file is also missing where `/proc` is not mounted, so only signal 0 proves that the process has exited.
        Err(_) => test_kill_process(pid) != Err(Errno::SRCH),
    }
}
