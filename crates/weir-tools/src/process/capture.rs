//! Buffers a child's entire output, and logs its first `MAX_LIVE_LOG_BYTES` as it arrives.
//!
//! Invariant: the rest is stored once: in the step's output if the attempt succeeds, and in the log if it fails.

use super::supervise::OutputSink;
use crate::{
    attempt::{LogStream, ToolObserver},
    error::Result,
    limits::MAX_LIVE_LOG_BYTES,
    secrets::{RedactingWriter, SecretMasker},
};

pub(crate) struct OutputCapture<'a> {
    output: CapturedOutput,
    observer: &'a dyn ToolObserver,
    /// `None` once the output exceeds `MAX_LIVE_LOG_BYTES`.
    live_log: Option<RedactingWriter<'a>>,
}

pub(crate) struct CapturedOutput {
    /// The entire output, unmasked.
    pub bytes: Vec<u8>,
    stream: LogStream,
    /// The length of the prefix of `bytes` that is in the log. It never ends inside a secret or a character.
    logged_length: usize,
}

impl<'a> OutputCapture<'a> {
    pub(crate) fn new(masker: &'a SecretMasker, observer: &'a dyn ToolObserver, stream: LogStream) -> Self {
        let output = CapturedOutput { bytes: Vec::new(), stream, logged_length: 0 };
        Self { output, observer, live_log: Some(RedactingWriter::new(masker, observer, stream)) }
    }

    pub(crate) fn finish(mut self) -> CapturedOutput {
        if let Some(live_log) = self.live_log {
            live_log.finish();
            self.output.logged_length = self.output.bytes.len();
        }
        self.output
    }
}

impl OutputSink for OutputCapture<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let previous_length = self.output.bytes.len();
        self.output.bytes.extend_from_slice(bytes);
        let Some(live_log) = &mut self.live_log else { return Ok(()) };
        let live_length = self.output.bytes.len().min(MAX_LIVE_LOG_BYTES);
        live_log.write(&self.output.bytes[previous_length..live_length]);
        if live_length < self.output.bytes.len() {
            self.output.logged_length = live_length - live_log.count_buffered_bytes();
            self.live_log = None;
            let stream_name = if self.output.stream == LogStream::Stdout { "output" } else { "error" };
            let notice = format!(
                "[standard {stream_name} exceeds {} MiB; the rest is logged only if the attempt fails]\n",
                MAX_LIVE_LOG_BYTES >> 20
            );
            self.observer.write_log(LogStream::Progress, &notice);
        }
        Ok(())
    }
}

impl CapturedOutput {
    /// Logs the bytes that the live log omitted.
    pub(crate) async fn log_remainder(&self, masker: &SecretMasker, observer: &dyn ToolObserver) {
        const CHUNK_BYTES: usize = 64 * 1024;
        let mut log = RedactingWriter::new(masker, observer, self.stream);
        for chunk in self.bytes[self.logged_length..].chunks(CHUNK_BYTES) {
            log.write(chunk);
            // Masking and writing the maximum output would otherwise block other runs for about a second.
            tokio::task::yield_now().await;
        }
        log.finish();
    }
}
