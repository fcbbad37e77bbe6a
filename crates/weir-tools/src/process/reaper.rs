//! The reaper: a process that kills Weir's children when Weir terminates, even by SIGKILL.
//!
//! The reaper is this binary, spawned with the first child. It blocks on a pipe whose write end only Weir holds, and
//! reads the table of process groups once, at EOF. The cost for a step is two writes to that table.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::AsFd,
        unix::{fs::FileExt, process::CommandExt},
    },
    process::{Child, Command, Stdio},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

use super::os::{self, ProcessTag};

/// Differs from `weir`, so that `pkill weir` does not kill the reaper.
const REAPER_PROCESS_NAME: &std::ffi::CStr = c"step-guardian";
const SLOT_BYTES: usize = size_of::<i32>();

/// Set by `run_reaper_if_requested`, whose call shows that this binary can be executed as a reaper.
static REAPER_AVAILABLE: AtomicBool = AtomicBool::new(false);
static PROCESS_GROUP_TABLE: Mutex<Option<ProcessGroupTable>> = Mutex::new(None);

pub(super) static PROCESS_TAG: LazyLock<ProcessTag> = LazyLock::new(|| ProcessTag {
    env_var: format!("WEIR_CHILD_{:X}_{:016X}", std::process::id(), fastrand::u64(..)),
    parent_start_time: os::read_process_start_time(),
});

/// Runs the reaper and exits if `argv[0]` is `REAPER_PROCESS_NAME`, and otherwise returns. Call it first in `main`.
pub fn run_reaper_if_requested() {
    let mut arguments = std::env::args_os();
    if arguments.next().is_none_or(|name| name.as_encoded_bytes() != REAPER_PROCESS_NAME.to_bytes()) {
        REAPER_AVAILABLE.store(true, Ordering::Relaxed);
        return;
    }
    os::set_process_name(REAPER_PROCESS_NAME);
    let _ = io::stdin().read_to_end(&mut Vec::new());
    let mut slots = Vec::new();
    if let Ok(table) = io::stdout().as_fd().try_clone_to_owned() {
        let _ = File::from(table).read_to_end(&mut slots);
    }
    for slot in slots.as_chunks::<SLOT_BYTES>().0 {
        if let Some(group) = Pid::from_raw(i32::from_ne_bytes(*slot)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
    // A child that Weir was still spawning is in no slot, and its tag is visible only after its `exec` completes.
    let mut next_argument = || arguments.next().unwrap_or_default().to_string_lossy().into_owned();
    let tag = ProcessTag { env_var: next_argument(), parent_start_time: next_argument().parse().unwrap_or(0) };
    for delay_ms in [0, 20, 200] {
        std::thread::sleep(Duration::from_millis(delay_ms));
        os::signal_tagged_processes(&tag, |_| true, Signal::KILL, None);
    }
    std::process::exit(0);
}

struct ProcessGroupTable {
    file: Arc<File>,
    free_offsets: Vec<u64>,
    length_bytes: u64,
    last_serial: u64,
    reaper: Option<Child>,
}

impl ProcessGroupTable {
    fn ensure_reaper_running(&mut self) -> io::Result<()> {
        let is_running = self.reaper.as_mut().is_some_and(|reaper| matches!(reaper.try_wait(), Ok(None)));
        if is_running || !REAPER_AVAILABLE.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut command = Command::new(os::get_current_executable()?);
        // A separate process group excludes the reaper from signals to Weir's group, and an empty environment excludes
        // it from the tag scan of an enclosing Weir process.
        command
            .arg0(&*REAPER_PROCESS_NAME.to_string_lossy())
            .arg(&PROCESS_TAG.env_var)
            .arg(PROCESS_TAG.parent_start_time.to_string())
            .process_group(0)
            .env_clear()
            .current_dir("/");
        self.reaper = Some(command.stdin(Stdio::piped()).stdout(self.file.try_clone()?).stderr(Stdio::null()).spawn()?);
        Ok(())
    }
}

/// One child's entry in the `ProcessGroupTable`.
pub(super) struct ReaperSlot {
    /// The value of the child's tag variable.
    pub serial: u64,
    table_file: Arc<File>,
    offset: u64,
}

impl ReaperSlot {
    pub(super) fn new() -> io::Result<Self> {
        let mut table = PROCESS_GROUP_TABLE.lock();
        let table = match &mut *table {
            Some(table) => table,
            None => {
                let file = os::create_anonymous_file()?.into();
                table.insert(ProcessGroupTable {
                    file,
                    free_offsets: Vec::new(),
                    length_bytes: 0,
                    last_serial: 0,
                    reaper: None,
                })
            }
        };
        table.ensure_reaper_running()?;
        table.last_serial += 1;
        let offset = table.free_offsets.pop().unwrap_or_else(|| {
            table.length_bytes += SLOT_BYTES as u64;
            table.length_bytes - SLOT_BYTES as u64
        });
        Ok(Self { serial: table.last_serial, table_file: table.file.clone(), offset })
    }

    pub(super) fn record_process_group(&self, group: Pid) -> io::Result<()> {
        self.table_file.write_all_at(&group.as_raw_pid().to_ne_bytes(), self.offset)
    }
}

impl Drop for ReaperSlot {
    fn drop(&mut self) {
        let _ = self.table_file.write_all_at(&[0; SLOT_BYTES], self.offset);
        if let Some(table) = &mut *PROCESS_GROUP_TABLE.lock() {
            table.free_offsets.push(self.offset);
        }
    }
}
