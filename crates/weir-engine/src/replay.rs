//! Replays a journal for verification, even if its state directory has moved since it was written.
//!
//! An admission of journal format 1 does not record its state directory, which `run.dir` and `flow.dir` contain. So the
//! directory is inferred from the journal's strings. It can differ between the entries of a run that moved while parked.

use std::{collections::BTreeSet, iter, sync::Arc};

use weir_machine::{JournalFormat, JournalRecord, ReplayError, RunPaths};
use weir_spec::{Program, StoredValue, Value, value::BlobAccess};

use crate::{Admission, StateDirectory};

/// Each candidate costs one evaluation of a mismatched entry.
const MAX_CANDIDATE_DIRECTORIES: usize = 256;

const MAX_PATH_BYTES: usize = 4_096;

pub(crate) fn replay_journal(
    program: Arc<Program>,
    admission: &Admission,
    paths: RunPaths,
    records: &[JournalRecord],
    blobs: &dyn BlobAccess,
) -> Result<(), ReplayError> {
    let config = admission.setup.clone();
    if config.journal_format > JournalFormat::V1 {
        return weir_machine::verify_journal(program, config, paths, records, blobs);
    }
    let suffixes = [format!("/runs/{}", admission.id), format!("/bundles/{}", admission.flow_digest.to_hex())];
    let find_candidates = |record: &JournalRecord| find_path_prefixes(record, &suffixes, blobs);
    let build_paths = |directory: String| {
        let state_directory = StateDirectory::from_path(directory).ok()?;
        Some(RunPaths {
            runs_dir: state_directory.runs_dir().to_string_lossy().into(),
            bundle_dir: state_directory.bundle_dir(admission.flow_digest).to_string_lossy().into(),
            ..paths.clone()
        })
    };
    weir_machine::verify_relocated_journal(program, config, paths.clone(), records, blobs, |record| {
        // An entry can depend on a path without containing it, as the result of `length(run.dir)` does.
        let default_directory = format!("{}/.weir", admission.cwd.trim_end_matches('/'));
        let mut seen_directories = BTreeSet::new();
        iter::once(default_directory)
            .chain(find_candidates(record))
            .chain(records.iter().flat_map(find_candidates))
            .filter(move |directory| seen_directories.insert(directory.clone()))
            .take(MAX_CANDIDATE_DIRECTORIES)
            .filter_map(build_paths)
    })
}

/// Returns the substrings of `record`'s strings that start with `/` and precede one of `suffixes`.
fn find_path_prefixes(record: &JournalRecord, suffixes: &[String], blobs: &dyn BlobAccess) -> Vec<String> {
    let entry = serde_json::to_vec(&record.entry).and_then(|json| serde_json::from_slice::<StoredValue>(&json));
    let entry = entry.unwrap_or_default().resolve_blobs(blobs).unwrap_or_default();
    let mut prefixes = Vec::new();
    entry.contains_value(&mut |value| {
        let Value::Text(text) = value else { return false };
        for end in suffixes.iter().filter_map(|suffix| text.find(suffix)) {
            let preceding_text = &text[text.ceil_char_boundary(end.saturating_sub(MAX_PATH_BYTES))..end];
            prefixes.extend(preceding_text.rmatch_indices('/').map(|(start, _)| preceding_text[start..].to_owned()));
        }
        prefixes.len() >= MAX_CANDIDATE_DIRECTORIES
    });
    prefixes
}
