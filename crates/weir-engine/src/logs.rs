//! The log of steps' output streams. The log is only for users to read; a step's result is in the journal.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use weir_spec::StepPath;
use weir_tools::{LogStream, limits};

/// A chunk of one step's output stream. Serialized in the run's log, as one JSON line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    /// Unix timestamp in milliseconds.
    pub at: u64,
    pub step: StepPath,
    pub stream: LogStream,
    /// Complete lines, unless a line exceeds `MAX_LINE_BYTES` or the stream ends without a newline.
    pub text: String,
}

impl LogLine {
    /// Parses the JSON lines in `bytes`, and skips any line that a crash truncated.
    pub fn parse_lines(bytes: &[u8]) -> impl Iterator<Item = Self> {
        bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
    }
}

/// Writes the output streams of one attempt to its run's log.
pub(crate) struct AttemptLog<W: Write> {
    writer: W,
    step_path: StepPath,
    /// The size of the `Progress` stream. The tools limit the other streams.
    progress_bytes: usize,
    /// The unterminated last line of standard output and of standard error.
    partial_lines: [(LogStream, String); 2],
}

impl<W: Write> AttemptLog<W> {
    pub(crate) fn new(writer: W, step_path: StepPath) -> Self {
        Self {
            writer,
            step_path,
            progress_bytes: 0,
            partial_lines: [LogStream::Stdout, LogStream::Stderr].map(|stream| (stream, String::new())),
        }
    }

    /// Buffers `text` and writes the complete lines. A pipe delivers chunks with arbitrary boundaries, so without
    /// buffering the lines of concurrent steps would interleave.
    pub(crate) fn append_output(&mut self, stream: LogStream, text: &str) -> io::Result<()> {
        const MAX_LINE_BYTES: usize = 16_384;
        let Some((_, buffer)) = self.partial_lines.iter_mut().find(|(buffered_stream, _)| *buffered_stream == stream)
        else {
            return self.append_progress(text);
        };
        buffer.push_str(text);
        let complete_len = buffer.rfind('\n').map_or(0, |newline_index| newline_index + 1);
        let flush_len = if buffer.len() - complete_len > MAX_LINE_BYTES { buffer.len() } else { complete_len };
        let lines: String = buffer.drain(..flush_len).collect();
        self.write_log_line(stream, lines)
    }

    fn append_progress(&mut self, text: &str) -> io::Result<()> {
        if self.progress_bytes > limits::MAX_LIVE_LOG_BYTES {
            return Ok(());
        }
        self.progress_bytes += text.len();
        let is_truncated = self.progress_bytes > limits::MAX_LIVE_LOG_BYTES;
        let text = if is_truncated { "[further progress messages of this attempt are not logged]\n" } else { text };
        self.write_log_line(LogStream::Progress, text.into())
    }

    fn write_log_line(&mut self, stream: LogStream, text: String) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let mut line =
            serde_json::to_vec(&LogLine { at: crate::now_ms(), step: self.step_path.clone(), stream, text })?;
        line.push(b'\n');
        self.writer.write_all(&line)
    }
}

impl<W: Write> Drop for AttemptLog<W> {
    fn drop(&mut self) {
        for (stream, partial_line) in self.partial_lines.clone() {
            let _ = self.write_log_line(stream, partial_line);
        }
    }
}
