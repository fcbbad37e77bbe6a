//! The run data that a worker needs for an attempt besides its `StartAttempt`: the admission and the output files.
//!
//! Handoffs and artifacts are stored in layers, each more than twice the size of the next. So the amortized write for a
//! new file is small however many files there are, and a worker that has the run cached reads only the newest layers.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use weir_engine::{Admission, Result, RunStatus, run_directory::OutputFile};
use weir_machine::{JournalEntry, JournalRecord, OutputFileKind};

use crate::{protocol::PayloadRef, store::ClusterStore};

/// A run's admission and output files. Serialized in workflow histories and the object store.
#[derive(Serialize, Deserialize)]
pub(crate) struct RunManifest {
    pub(crate) admission: Arc<Admission>,
    /// Oldest first. Each layer is the sequence number of its newest file, and a serialized `Vec<OutputFile>`.
    pub(crate) layers: Vec<(u64, PayloadRef)>,
}

struct ManifestLayer {
    sequence: u64,
    files: BTreeMap<String, OutputFile>,
    payload: Option<PayloadRef>,
}

#[derive(Default)]
pub(crate) struct RunManifestBuilder {
    layers: Vec<ManifestLayer>,
    /// The encoded manifest. Cleared when a file changes.
    cached_payload: Option<PayloadRef>,
}

impl RunManifestBuilder {
    /// Adds the output files in `records`, except transcripts, which no step reads.
    pub(crate) fn apply_records(&mut self, records: &[JournalRecord]) {
        let is_transcript = |record: &&JournalRecord| {
            matches!(record.entry, JournalEntry::Kept { kind: OutputFileKind::Transcript, .. })
        };
        for record in records.iter().filter(|record| !is_transcript(record)) {
            let Some(file) = OutputFile::from_entry(&record.entry) else { continue };
            let mut files = BTreeMap::from([(file.path.clone(), file)]);
            while let Some(mut previous_layer) =
                self.layers.pop_if(|previous_layer| previous_layer.files.len() <= 2 * files.len())
            {
                previous_layer.files.append(&mut files);
                files = previous_layer.files;
            }
            self.layers.push(ManifestLayer { sequence: record.sequence, files, payload: None });
            self.cached_payload = None;
        }
    }

    /// Returns the serialized [`RunManifest`]. With `by_reference`, the payload is offloaded whatever its size.
    pub(crate) async fn encode_manifest(
        &mut self,
        store: &ClusterStore,
        status: &RunStatus,
        by_reference: bool,
    ) -> Result<PayloadRef> {
        let mut payload = match self.cached_payload.take() {
            Some(payload) => payload,
            None => {
                let mut layers = Vec::new();
                for layer in &mut self.layers {
                    if layer.payload.is_none() {
                        layer.payload = Some(store.encode_payload(&Vec::from_iter(layer.files.values())).await?);
                    }
                    layers.extend(layer.payload.clone().map(|payload| (layer.sequence, payload)));
                }
                store.encode_payload(&RunManifest { admission: status.admission.clone(), layers }).await?
            }
        };
        if by_reference {
            payload = store.offload_payload(payload).await?;
        }
        Ok(self.cached_payload.insert(payload).clone())
    }
}

#[cfg(test)]
mod tests {
    use weir_spec::{StoredValue, Value};

    use super::*;

    #[test]
    fn layer_count_is_bounded_and_layers_contain_the_latest_file_versions() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut builder = RunManifestBuilder::default();
        let mut latest_files = BTreeMap::new();
        for sequence in 0..2_000u64 {
            let name = rng.u32(..700).to_string().into();
            let content = StoredValue(Value::from(sequence));
            let entry = JournalEntry::Kept { step: "a".into(), kind: OutputFileKind::Artifact, name, content };
            latest_files.extend(OutputFile::from_entry(&entry).map(|file| (file.path.clone(), file)));
            builder.apply_records(&[JournalRecord { sequence, at: 0, entry }]);
            assert!(builder.layers.len() <= 10);
        }
        assert!(BTreeMap::from_iter(builder.layers.into_iter().flat_map(|layer| layer.files)) == latest_files);
    }
}
