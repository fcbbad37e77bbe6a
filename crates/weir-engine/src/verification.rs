//! Checks a stored run's blobs, bundle and files against its journal, and the journal against its flow.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use weir_machine::JournalRecord;
use weir_spec::{
    Digest, Value,
    value::{Blob, BlobAccess},
};

use crate::{
    Engine, EngineError, Result, RunState, RunStatus,
    blobs::BlobStore,
    replay::replay_journal,
    run_directory::{self, OutputFile},
    stored_values::visit_referenced_blobs,
};

impl dyn Engine + '_ {
    /// Verifies the journal's hash chain, its bundle and blobs, that the run's flow would have written it, and the
    /// local copies of its artifacts. Writes nothing. Returns the status that was verified.
    pub async fn verify_run(&self, run_id: &str) -> Result<RunStatus> {
        let (status, records) = self.load_run(run_id).await?;
        let lines = self.read_journal_text(run_id).await?;
        let program = self.load_program(status.admission.flow_digest).await?;
        let paths = self.build_run_paths(&status.admission);
        let run_dir = self.state_directory().run_dir(run_id);
        let store = self.blob_store().clone();
        let verify = move || {
            let blobs = ReadOnlyBlobStore::open_verified(store, &lines).map_err(|error| {
                EngineError::Corrupt(format!("a blob of the run `{}` does not verify: {error}", status.id()))
            })?;
            replay_journal(program, &status.admission, paths, &records, &blobs)?;
            for file in iter_settled_files(status.state, &records) {
                if is_modified(&file, &run_dir, &blobs)? {
                    let path = run_dir.join(&file.path);
                    return Err(EngineError::Corrupt(format!(
                        "{} differs from the content in the journal; `weir show {}` restores it",
                        path.display(),
                        status.id()
                    )));
                }
            }
            Ok(status)
        };
        tokio::task::spawn_blocking(verify).await?
    }

    /// Writes the output files of `run_id` that are missing from its local directory or were modified. A modified file
    /// is first renamed by appending `~`; returns those new paths. Does nothing while the run is in progress.
    pub async fn restore_output_files(&self, run_id: &str) -> Result<Vec<PathBuf>> {
        let (status, records) = self.load_run(run_id).await?;
        let state_directory = self.state_directory().clone();
        let blobs = self.blob_store().clone();
        let restore = move || {
            let run_dir = state_directory.run_dir(status.id());
            let mut renamed_paths = Vec::new();
            for file in iter_settled_files(status.state, &records) {
                if is_modified(&file, &run_dir, &*blobs)? {
                    renamed_paths.push(file.rename_to_backup(&run_dir)?);
                }
                if !run_dir.join(&file.path).exists() {
                    state_directory.create_and_open()?;
                    file.write_to_directory(&run_dir, &*blobs)?;
                }
            }
            Ok(renamed_paths)
        };
        tokio::task::spawn_blocking(restore).await?
    }
}

/// Yields nothing for a run in progress, whose files may lag behind its journal.
fn iter_settled_files(state: RunState, records: &[JournalRecord]) -> impl Iterator<Item = OutputFile> {
    run_directory::iter_latest_output_files(records).filter(move |_| state.is_terminal() || state == RunState::Parked)
}

/// A missing file is not modified, since a backup has none. Nor is a handoff, which later scripts may edit.
fn is_modified(file: &OutputFile, run_dir: &Path, blobs: &dyn BlobAccess) -> io::Result<bool> {
    let path = run_dir.join(&file.path);
    match fs::symlink_metadata(&path) {
        _ if file.is_handoff() => Ok(false),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(io::Error::new(error.kind(), format!("{}: {error}", path.display()))),
        Ok(metadata) => {
            let expected = file.encode_content(blobs)?;
            Ok(!metadata.is_file() || metadata.len() != expected.len() as u64 || fs::read(&path)? != expected)
        }
    }
}

/// Holds the blobs that a replay saves in memory, so that verification neither repairs nor changes `store`.
struct ReadOnlyBlobStore {
    store: Arc<BlobStore>,
    verified_digests: BTreeSet<Digest>,
    unstored_blobs: Mutex<BTreeMap<Digest, Vec<u8>>>,
}

impl ReadOnlyBlobStore {
    /// Fails unless every blob that the journal `lines` reference is intact in `store`.
    fn open_verified(store: Arc<BlobStore>, lines: &str) -> io::Result<Self> {
        let mut verified_digests = BTreeSet::new();
        visit_referenced_blobs(
            lines,
            |digest| store.read_verified_bytes(digest),
            |digest, _| _ = verified_digests.insert(digest),
        )?;
        Ok(Self { store, verified_digests, unstored_blobs: Mutex::default() })
    }
}

impl BlobAccess for ReadOnlyBlobStore {
    fn load(&self, blob: &Blob) -> io::Result<Value> {
        self.unstored_blobs.lock().get(&blob.digest).map_or_else(|| self.store.load(blob), |bytes| blob.decode(bytes))
    }

    fn save(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::hash_bytes(bytes);
        if !self.verified_digests.contains(&digest) {
            self.unstored_blobs.lock().insert(digest, bytes.into());
        }
        Ok(digest)
    }
}
