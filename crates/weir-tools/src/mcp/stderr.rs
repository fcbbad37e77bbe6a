//! Collects an MCP server's standard error, for the log of the attempt that calls it and for error messages.

use std::{convert::Infallible, io, sync::Arc};

use tokio::{net::unix::pipe, process::ChildStderr, sync::watch};

use crate::{
    attempt::{LogStream, ToolObserver},
    limits::{MAX_LIVE_LOG_BYTES, PIPE_CLOSE_TIMEOUT},
    secrets::{RedactingWriter, SecretMasker},
};

/// The default capacity of a pipe on Linux, so that one read empties it.
const READ_CHUNK_BYTES: usize = 64 * 1024;

#[derive(Clone, Default)]
pub(super) struct ServerStderr(watch::Sender<StderrBuffer>);

#[derive(Default)]
struct StderrBuffer {
    /// `None` if the server is not a child process, or has closed the pipe.
    pipe: Option<Arc<pipe::Receiver>>,
    /// The most recent output.
    bytes: Vec<u8>,
    logged_length: usize,
}

impl StderrBuffer {
    fn read_chunk(&mut self, pipe: &pipe::Receiver) -> io::Result<usize> {
        self.bytes.reserve(READ_CHUNK_BYTES);
        let byte_count = rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut self.bytes))?;
        if self.bytes.len() > 2 * MAX_LIVE_LOG_BYTES {
            // Discards whole lines, because part of a secret could not be masked.
            let newline_index = self.bytes[MAX_LIVE_LOG_BYTES..].iter().position(|byte| *byte == b'\n');
            let end = MAX_LIVE_LOG_BYTES + newline_index.map_or(0, |index| index + 1);
            self.bytes.drain(..end);
            self.logged_length = self.logged_length.saturating_sub(end);
        }
        Ok(byte_count)
    }

    /// Retains an unterminated line while the pipe is open, since it may end with part of a secret.
    fn take_unlogged_lines(&mut self) -> &[u8] {
        let unlogged = &self.bytes[self.logged_length..];
        let length = match self.pipe {
            Some(_) => unlogged.iter().rposition(|byte| *byte == b'\n').map_or(0, |index| index + 1),
            None => unlogged.len(),
        };
        self.logged_length += length;
        &unlogged[..length]
    }
}

impl ServerStderr {
    /// Reads `stderr` until it closes, also between attempts, so that a full pipe never blocks the server.
    pub(super) fn attach_pipe(&self, stderr: ChildStderr) -> io::Result<()> {
        let pipe = Arc::new(pipe::Receiver::from_owned_fd(stderr.into_owned_fd()?)?);
        let sender = self.0.clone();
        sender.send_modify(|buffer| buffer.pipe = Some(pipe.clone()));
        tokio::spawn(async move {
            let mut is_open = true;
            while is_open && pipe.readable().await.is_ok() {
                sender.send_modify(|buffer| {
                    is_open = match pipe.try_io(|| buffer.read_chunk(&pipe)) {
                        Ok(byte_count) => byte_count > 0,
                        Err(error) => matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted),
                    };
                });
                tokio::task::yield_now().await;
            }
            sender.send_modify(|buffer| _ = buffer.pipe.take_if(|current| Arc::ptr_eq(current, &pipe)));
        });
        Ok(())
    }

    /// Returns the end of the output. Waits briefly for the pipe to close, because a server that exits writes the cause
    /// at about the time that its connection closes.
    pub(super) async fn read_final_excerpt(&self, masker: &SecretMasker) -> String {
        let mut receiver = self.0.subscribe();
        let _ = tokio::time::timeout(PIPE_CLOSE_TIMEOUT, receiver.wait_for(|buffer| buffer.pipe.is_none())).await;
        masker.mask_tail_excerpt(&self.0.borrow().bytes)
    }
}

/// Copies a server's standard error to one attempt's log. On drop, it logs all that the server has written so far.
pub(super) struct StderrLogger<'a> {
    stderr: ServerStderr,
    /// `None` once `MAX_LIVE_LOG_BYTES` are logged.
    log: Option<RedactingWriter<'a>>,
    remaining_bytes: usize,
}

impl<'a> StderrLogger<'a> {
    pub(super) fn new(stderr: ServerStderr, masker: &'a SecretMasker, observer: &'a dyn ToolObserver) -> Self {
        let log = Some(RedactingWriter::new(masker, observer, LogStream::Stderr));
        Self { stderr, log, remaining_bytes: MAX_LIVE_LOG_BYTES }
    }

    pub(super) async fn log_continuously(&mut self) -> Infallible {
        let mut receiver = self.stderr.0.subscribe();
        loop {
            self.log_available_lines();
            receiver.changed().await.expect("`self.stderr` is a sender");
        }
    }

    fn log_available_lines(&mut self) {
        self.stderr.0.send_if_modified(|buffer| {
            // The reader task may not have run since the server's last write.
            if let Some(pipe) = buffer.pipe.clone() {
                let _ = buffer.read_chunk(&pipe);
            }
            let lines = buffer.take_unlogged_lines();
            let length = lines.len().min(self.remaining_bytes);
            self.remaining_bytes -= length;
            if let Some(log) = &mut self.log {
                log.write(&lines[..length]);
            }
            if length < lines.len() {
                self.log = None;
            }
            false
        });
    }
}

impl Drop for StderrLogger<'_> {
    fn drop(&mut self) {
        self.log_available_lines();
        if let Some(log) = self.log.take() {
            log.finish();
        }
    }
}
