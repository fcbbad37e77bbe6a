//! Self-contained archives of runs, which can be verified without the state directory.

use std::{collections::BTreeMap, io, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_machine::RunPaths;
use weir_spec::{
    Bundle, Digest, Program, Value,
    bundle::BundleFiles,
    value::{Blob, BlobAccess},
};

use crate::{
    EngineError, Result, RunStatus,
    blobs::BlobStore,
    journal::{DecodedJournal, JournalBatch},
    replay::replay_journal,
    stored_values::visit_referenced_blobs,
};

/// A run's journal, paths, bundle and blobs. Serialized in exported evidence.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunArchive {
    /// The journal's lines, exactly as they were hashed.
    journal: Vec<String>,
    places: RunPaths,
    bundle: Base64Bundle,
    blobs: BTreeMap<Digest, String>,
}

/// A bundle's files, encoded in base64. Serialized in evidence and in a cluster's object store.
#[derive(Clone, Serialize, Deserialize)]
pub struct Base64Bundle(BTreeMap<String, String>);

impl Base64Bundle {
    pub fn from_bundle(bundle: &Bundle) -> Self {
        Self(bundle.files().iter().map(|(path, bytes)| (path.clone(), BASE64_STANDARD.encode(bytes))).collect())
    }

    /// Decodes the bundle. Returns `None` if the encoding is invalid or the bundle's digest is not `expected_digest`.
    pub fn into_verified_bundle(self, expected_digest: Digest) -> Option<Bundle> {
        let decode_file =
            |(path, encoded): (String, String)| Some((path, BASE64_STANDARD.decode(encoded).ok()?.into()));
        let files = self.0.into_iter().map(decode_file).collect::<Option<BundleFiles>>()?;
        Some(Bundle::from_files(files)).filter(|bundle| bundle.digest() == expected_digest)
    }
}

/// The contents of a [`RunArchive`] that passed verification.
pub struct VerifiedArchive {
    pub status: RunStatus,
    pub program: Arc<Program>,
    /// The output of a served run, with its blobs loaded.
    pub output: Option<Value>,
}

impl RunArchive {
    /// Builds an archive of the journal `lines`, with every blob in `store` that the journal references transitively.
    pub(crate) fn from_journal(lines: &str, paths: RunPaths, bundle: &Bundle, store: &BlobStore) -> Result<Self> {
        let mut blobs = BTreeMap::new();
        visit_referenced_blobs(
            lines,
            |digest| store.read_verified_bytes(digest),
            |digest, bytes| drop(blobs.insert(digest, String::from_utf8_lossy(&bytes).into_owned())),
        )?;
        Ok(Self {
            journal: lines.lines().map(Into::into).collect(),
            places: paths,
            bundle: Base64Bundle::from_bundle(bundle),
            blobs,
        })
    }

    /// Verifies that the bundle has the run's `flow_digest`, and that its flow would have written the journal.
    pub fn verify_by_replay(self) -> Result<VerifiedArchive> {
        let build_corruption_error =
            |component: &str| EngineError::Corrupt(format!("the archive's {component} is corrupt"));
        let hash = self.journal.iter().fold(Digest::default(), |hash, line| hash.chain_bytes(line));
        let batch = JournalBatch {
            last_sequence: self.journal.len() as u64,
            hash,
            lines: self.journal.join("\n").into_bytes(),
        };
        let mut journal = DecodedJournal::default();
        journal.decode_batch(&self.places.run_id, &batch)?;
        let (status, records) = journal.into_status_and_records(&self.places.run_id)?;
        let bundle = self
            .bundle
            .into_verified_bundle(status.admission.flow_digest)
            .ok_or_else(|| build_corruption_error("bundle"))?;
        if self.blobs.iter().any(|(digest, content)| Digest::hash_bytes(content) != *digest) {
            return Err(build_corruption_error("blob store"));
        }
        let program = Arc::new(Program::new(bundle)?);
        let blobs = ArchiveBlobStore(self.blobs.into());
        replay_journal(program.clone(), &status.admission, self.places, &records, &blobs)?;
        let output = status.output().filter(|_| status.admission.caller.is_some());
        let output = output.map(|output| output.resolve_blobs(&blobs)).transpose()?;
        Ok(VerifiedArchive { status, program, output })
    }
}

struct ArchiveBlobStore(Mutex<BTreeMap<Digest, String>>);

impl BlobAccess for ArchiveBlobStore {
    fn load(&self, blob: &Blob) -> io::Result<Value> {
        let build_missing_error = || io::Error::other(format!("the archive does not contain the blob {}", blob.digest));
        blob.decode(self.0.lock().get(&blob.digest).ok_or_else(build_missing_error)?.as_bytes())
    }

    fn save(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::hash_bytes(bytes);
        self.0.lock().insert(digest, str::from_utf8(bytes).map_err(io::Error::other)?.into());
        Ok(digest)
    }
}
