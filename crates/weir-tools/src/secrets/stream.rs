//! Masks secrets in streaming output.
//!
//! Invariant: the concatenation of the written chunks equals the result of masking the entire stream at once. Only
//! bytes that could be a prefix of a secret, of an escape sequence or of a UTF-8 character are buffered.

use super::SecretMasker;
use crate::attempt::{LogStream, ToolObserver};

pub(crate) struct RedactingWriter<'a> {
    masker: &'a SecretMasker,
    observer: &'a dyn ToolObserver,
    stream: LogStream,
    buffer: Vec<u8>,
}

impl<'a> RedactingWriter<'a> {
    pub(crate) fn new(masker: &'a SecretMasker, observer: &'a dyn ToolObserver, stream: LogStream) -> Self {
        Self { masker, observer, stream, buffer: Vec::new() }
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
        let incomplete_char_bytes = self.buffer.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let stable_length =
            self.masker.find_stable_prefix_length(&self.buffer[..self.buffer.len() - incomplete_char_bytes]);
        self.flush_prefix(stable_length);
    }

    /// Returns the number of received bytes that are not yet logged.
    pub(crate) fn count_buffered_bytes(&self) -> usize {
        self.buffer.len()
    }

    pub(crate) fn finish(mut self) {
        self.flush_prefix(self.buffer.len());
    }

    fn flush_prefix(&mut self, end: usize) {
        if end > 0 {
            self.observer
                .write_log(self.stream, &String::from_utf8_lossy(&self.masker.mask_bytes(&self.buffer[..end])));
            self.buffer.drain(..end);
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    impl ToolObserver for Mutex<String> {
        fn write_log(&self, _: LogStream, text: &str) {
            self.lock().push_str(text);
        }

        fn report_usage(&self, _: weir_spec::budget::Usage) {}
    }

    #[test]
    fn redaction_is_independent_of_chunk_boundaries() {
        let mut rng = fastrand::Rng::with_seed(2);
        let fragments = ["a", "m", "é", "🌊", "\x1b[1m", r"\u001b[m", "\x1b", "["];
        for _ in 0..1_000 {
            let mut generate_string = |lengths, fragment_count: usize| -> String {
                (0..rng.usize(lengths)).map(|_| fragments[rng.usize(..fragment_count)]).collect()
            };
            let secrets = [generate_string(2..5, 4), generate_string(2..5, 4)];
            let text = generate_string(0..200, fragments.len());
            let masker = SecretMasker::new(secrets.clone());
            let output = Mutex::new(String::new());
            let mut writer = RedactingWriter::new(&masker, &output, LogStream::Stdout);
            for chunk in text.as_bytes().chunks(rng.usize(1..9)) {
                writer.write(chunk);
            }
            writer.finish();
            let output = output.into_inner();
            assert_eq!(output, masker.mask_string(&text), "{secrets:?}");
            assert!(secrets.iter().all(|secret| !output.contains(secret)), "{secrets:?} in {output:?}");
        }
    }
}
