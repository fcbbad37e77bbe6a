//! The data that a new run takes from an earlier run.

use std::sync::Arc;

use weir_machine::{Inheritance, RunConfig, RunPaths};
use weir_spec::{Text, prerequisite::Prerequisite};

use crate::{
    Result,
    blobs::BlobStore,
    relocation::{self, PathReplacement},
};

#[derive(Default)]
pub struct RunLineage {
    pub source_run_id: Option<Text>,
    /// Each path by which the outputs of the source run may refer to its directory.
    pub(crate) source_run_dirs: Vec<String>,
    /// Further path fragments in the outputs of the source run, each with its replacement.
    pub(crate) other_replacements: Vec<PathReplacement>,
    pub(crate) inheritance: Inheritance,
    /// If the run resumes `source_run_id`: the inputs, seed and usage to continue with.
    pub(crate) resume_config: Option<RunConfig>,
    /// If the run resumes `source_run_id`: the prerequisites in that run's admission.
    pub(crate) prerequisites: Vec<Prerequisite>,
}

impl RunLineage {
    /// Declares that `source_fragment` is part of a path into the source run's directory, and that `fragment` replaces
    /// it for the new run.
    pub fn add_path_replacement(&mut self, source_fragment: String, fragment: String) {
        self.other_replacements.push((source_fragment, fragment));
    }

    /// Returns the inheritance of the new run, in which no result refers to the source run's directory.
    ///
    /// A resumed run has a copy of that directory, so its results refer to the copy. Any other run has none, so it
    /// does not reuse such a result.
    pub async fn into_inheritance(
        self,
        build_paths: impl FnOnce() -> RunPaths,
        blobs: &Arc<BlobStore>,
    ) -> Result<Inheritance> {
        let Self { source_run_dirs, other_replacements, mut inheritance, resume_config, .. } = self;
        if inheritance.results.is_empty() {
            return Ok(inheritance);
        }
        let run_dir = build_paths().format_run_dir();
        let replacements: Vec<_> =
            source_run_dirs.into_iter().map(|source| (source, run_dir.clone())).chain(other_replacements).collect();
        let blobs = blobs.clone();
        let relocate_results = move || {
            let mut results = Vec::with_capacity(inheritance.results.len());
            for mut reused in inheritance.results {
                // A blob that cannot be loaded fails only the step that reads it.
                if let Ok(output) = &mut reused.result
                    && let Ok(loaded_output) = output.resolve_blobs(&*blobs)
                    && let Some(relocated) = relocation::replace_paths(&loaded_output, &replacements)
                {
                    if resume_config.is_none() {
                        continue;
                    }
                    output.0 = relocated.spill_to_blobs(&*blobs)?;
                }
                results.push(reused);
            }
            inheritance.results = results;
            Ok(inheritance)
        };
        tokio::task::spawn_blocking(relocate_results).await?
    }
}
