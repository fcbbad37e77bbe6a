//! Wakes another process as soon as a signal is stored for it, through a named pipe in `owners/`.
//!
//! A pipe only lowers latency. Each process also polls for signals, so a deleted pipe loses none.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};
use tokio::net::unix::pipe;
use weir_engine::backend::create_private_dir;

pub(crate) struct WakeupPipe {
    path: PathBuf,
    receiver: pipe::Receiver,
    /// Keeps the pipe open for writing, so that a read never returns end-of-file between two wake-ups.
    _writer: File,
}

fn open_for_writing(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)
}

impl WakeupPipe {
    /// Also deletes the pipes in `directory` whose owners fail `is_alive`.
    pub(crate) fn create(directory: &Path, owner_id: &str, is_alive: impl Fn(&str) -> bool) -> io::Result<Self> {
        create_private_dir(directory)?;
        for entry in fs::read_dir(directory)?.flatten() {
            if !is_alive(&entry.file_name().to_string_lossy()) {
                let _ = fs::remove_file(entry.path());
            }
        }
        let path = directory.join(owner_id);
        mknodat(CWD, &path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
        let receiver = pipe::OpenOptions::new().open_receiver(&path)?;
        Ok(Self { _writer: open_for_writing(&path)?, receiver, path })
    }

    pub(crate) async fn wait_for_wakeup(&self) -> io::Result<()> {
        loop {
            self.receiver.readable().await?;
            match self.receiver.try_read(&mut [0; 512]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result.map(drop),
            }
        }
    }

    pub(crate) fn remove_pipe(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub(crate) fn send_wakeup(directory: &Path, owner_id: &str) {
    // If the pipe is full, `owner_id` already has a pending wake-up.
    let _ = open_for_writing(&directory.join(owner_id)).and_then(|mut pipe| pipe.write(b"!"));
}
