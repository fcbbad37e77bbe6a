//! The journal encoding: one JSON line for each entry, linked in a hash chain.
//!
//! The first line is the admission, and each later line is `[timestamp_ms, entry]`. The hash after a line is the
//! SHA-256 of the previous hash (initially 32 zero bytes) and the line without its newline.

use serde::Serialize;
use weir_machine::{JournalFormat, JournalRecord};
use weir_spec::Digest;

use crate::{Admission, EngineError, Result, RunStatus, require_supported_format};

/// The entries of one commit.
#[derive(Clone)]
pub struct JournalBatch {
    /// The sequence number of the last line.
    pub last_sequence: u64,
    /// The chain hash after the last line.
    pub hash: Digest,
    pub lines: Vec<u8>,
}

impl JournalBatch {
    pub fn new(last_sequence: u64, hash: Digest) -> Self {
        Self { last_sequence, hash, lines: Vec::with_capacity(2_048) }
    }

    pub(crate) fn from_admission(admission: &Admission) -> Result<Self> {
        let mut batch = Self::new(0, Digest::default());
        batch.append_line(admission).map(|()| batch)
    }

    pub(crate) fn push_record(&mut self, record: &JournalRecord) -> Result<()> {
        self.append_line(&(record.at, &record.entry))
    }

    fn append_line(&mut self, line: &impl Serialize) -> Result<()> {
        let line_start = self.lines.len();
        serde_json::to_writer(&mut self.lines, line)?;
        self.last_sequence += 1;
        self.hash = self.hash.chain_bytes(&self.lines[line_start..]);
        self.lines.push(b'\n');
        Ok(())
    }
}

/// A decoded journal, or a suffix of a journal.
#[derive(Default)]
pub struct DecodedJournal {
    pub admission: Option<Admission>,
    pub records: Vec<JournalRecord>,
    pub last_sequence: u64,
    pub hash: Digest,
}

impl DecodedJournal {
    pub fn build_corruption_error(&self, run_id: &str) -> EngineError {
        EngineError::Corrupt(format!(
            "the journal of the run `{run_id}` is corrupt after entry {}; restore it from a backup",
            self.last_sequence
        ))
    }

    /// Returns the run's status and records. The journal must have been decoded from its first line.
    pub fn into_status_and_records(self, run_id: &str) -> Result<(RunStatus, Vec<JournalRecord>)> {
        let mut status = RunStatus::new(self.admission.ok_or_else(|| EngineError::NoSuchRun(run_id.into()))?.into());
        status.apply_records(&self.records, self.hash);
        Ok((status, self.records))
    }

    pub fn decode_batch(&mut self, run_id: &str, batch: &JournalBatch) -> Result<()> {
        let iter_lines =
            || batch.lines.split_inclusive(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line));
        let hash = iter_lines().fold(self.hash, |hash, line| hash.chain_bytes(line));
        if hash != batch.hash || self.last_sequence + iter_lines().count() as u64 != batch.last_sequence {
            // A later format may hash its lines differently.
            if let Some(admission_line) = iter_lines().next().filter(|_| self.last_sequence == 0) {
                require_journal_format(run_id, admission_line)?;
            }
            return Err(self.build_corruption_error(run_id));
        }
        self.hash = hash;
        for line in iter_lines() {
            self.last_sequence += 1;
            // The hash matches, so a line that fails to parse is in a newer format and is not corrupt.
            let build_unsupported_error = |error| {
                let sequence = self.last_sequence;
                EngineError::UnsupportedFormat(format!(
                    "entry {sequence} of the run `{run_id}` was written by a newer Weir ({error}); upgrade Weir"
                ))
            };
            if self.last_sequence == 1 {
                let admission = serde_json::from_slice(line);
                if admission.is_err() {
                    require_journal_format(run_id, line)?;
                }
                self.admission = Some(admission.map_err(build_unsupported_error)?);
            } else {
                let (at, entry) = serde_json::from_slice(line).map_err(build_unsupported_error)?;
                self.records.push(JournalRecord { sequence: self.last_sequence, at, entry });
            }
        }
        Ok(())
    }
}

/// Rejects an `admission_line` that declares a newer format, regardless of what else that format has changed.
fn require_journal_format(run_id: &str, admission_line: &[u8]) -> Result<()> {
    let admission: serde_json::Value = serde_json::from_slice(admission_line).unwrap_or_default();
    let Some(format) = admission["setup"]["journal_format"].as_u64() else { return Ok(()) };
    require_supported_format(format_args!("the journal of the run `{run_id}`"), format, JournalFormat::LATEST.number())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_admission(config: serde_json::Value) -> serde_json::Value {
        let digest = Digest::default();
        json!({"id": "r", "at": 0, "flow": "f", "spec_digest": digest, "flow_digest": digest, "cwd": "/", "setup": config})
    }

    fn build_batch(lines: &[serde_json::Value]) -> JournalBatch {
        let mut batch = JournalBatch::new(0, Digest::default());
        for line in lines {
            batch.append_line(line).unwrap();
        }
        batch
    }

    #[test]
    fn format_1_is_implicit() {
        let line = build_admission(json!({"inputs": {}, "seed": "s"}));
        let mut journal = DecodedJournal::default();
        journal.decode_batch("r", &build_batch(std::slice::from_ref(&line))).unwrap();
        let admission = journal.admission.unwrap();
        assert_eq!(admission.setup.journal_format, JournalFormat::V1);
        assert_eq!(json!(admission), line);
    }

    #[test]
    fn newer_data_is_not_reported_as_corruption() {
        let current = build_admission(json!({}));
        let newer = build_admission(json!({"journal_format": 99}));
        let with_other_hash = |batch| JournalBatch { hash: Digest::hash_bytes("other"), ..batch };
        let newer_format_message =
            "the journal of the run `r` has format 99, and this Weir reads up to 2; upgrade Weir";
        let cases = [
            (build_batch(std::slice::from_ref(&newer)), newer_format_message),
            (build_batch(&[json!({"setup": {"journal_format": 99}})]), newer_format_message),
            (with_other_hash(build_batch(&[newer])), newer_format_message),
            (build_batch(&[current.clone(), json!([0, {"compensated": {}}])]), "unknown variant `compensated`"),
        ];
        for (batch, expected_message) in cases {
            let error = DecodedJournal::default().decode_batch("r", &batch).unwrap_err();
            assert!(matches!(error, EngineError::UnsupportedFormat(_)), "{error}");
            assert!(error.to_string().contains(expected_message), "{error}");
        }
        let error = DecodedJournal::default().decode_batch("r", &with_other_hash(build_batch(&[current]))).unwrap_err();
        assert!(matches!(error, EngineError::Corrupt(_)), "{error}");
    }
}
