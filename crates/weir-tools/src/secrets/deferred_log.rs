//! Holds back the log of an attempt that returns a secret, whose value is unknown until the attempt ends.

use parking_lot::Mutex;
use weir_spec::budget::Usage;

use super::{RedactingWriter, SecretMasker};
use crate::attempt::{LogStream, ToolObserver};

pub(crate) struct DeferredLog<'a> {
    observer: &'a dyn ToolObserver,
    /// The entire text of each stream, in the order of their first chunks. The tools bound its size.
    streams: Mutex<Vec<(LogStream, String)>>,
}

impl<'a> DeferredLog<'a> {
    pub(crate) fn new(observer: &'a dyn ToolObserver) -> Self {
        Self { observer, streams: Mutex::default() }
    }

    pub(crate) fn for_each_stream(&self, mut visit: impl FnMut(LogStream, &str)) {
        self.streams.lock().iter().for_each(|(stream, text)| visit(*stream, text));
    }

    /// Passes the log, masked by `masker`, to the observer.
    pub(crate) fn flush_masked(&self, masker: &SecretMasker) {
        const CHUNK_BYTES: usize = 64 * 1024;
        self.for_each_stream(|stream, text| {
            let mut writer = RedactingWriter::new(masker, self.observer, stream);
            text.as_bytes().chunks(CHUNK_BYTES).for_each(|chunk| writer.write(chunk));
            writer.finish();
        });
    }
}

impl ToolObserver for DeferredLog<'_> {
    fn write_log(&self, stream: LogStream, text: &str) {
        let mut streams = self.streams.lock();
        match streams.iter_mut().find(|(existing_stream, _)| *existing_stream == stream) {
            Some((_, stream_text)) => stream_text.push_str(text),
            None => streams.push((stream, text.into())),
        }
    }

    fn report_usage(&self, cumulative_usage: Usage) {
        self.observer.report_usage(cumulative_usage);
    }
}
