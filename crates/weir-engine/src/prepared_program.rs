//! A loaded program with its cached properties.

use std::{io, path::Path, sync::Arc};

use weir_spec::{Program, Text, prerequisite::PrerequisiteMap};

use crate::{StateDirectory, model_scope::ModelScope, run_directory};

/// A program, with the properties that each of its runs would otherwise recompute.
pub struct PreparedProgram {
    pub program: Arc<Program>,
    pub requires_user_input: bool,
    pub bundle_dir: Text,
    pub secret_names: Vec<Text>,
    pub(crate) has_secret_fields: bool,
    pub prerequisites: PrerequisiteMap,
    pub(crate) model_scope: ModelScope,
}

impl PreparedProgram {
    pub fn new(program: Arc<Program>, state_directory: &StateDirectory) -> Self {
        let requires_user_input = program.iter_steps().any(|step| step.traits().waits_for_user());
        Self {
            bundle_dir: state_directory.bundle_dir(program.bundle.digest()).to_string_lossy().into(),
            requires_user_input,
            secret_names: program.collect_secrets().into_keys().collect(),
            has_secret_fields: program.has_secret_fields(),
            prerequisites: program.collect_prerequisites(),
            model_scope: ModelScope::from_program(&program),
            program,
        }
    }

    /// Whether `bundle_dir` has a file for every asset. Their contents are not compared.
    pub fn has_extracted_assets(&self) -> bool {
        run_directory::has_bundle_assets(&self.program, Path::new(&*self.bundle_dir))
    }

    /// Extracts the bundle's assets into `bundle_dir`.
    pub fn extract_assets(&self) -> io::Result<()> {
        run_directory::extract_bundle_assets(&self.program, Path::new(&*self.bundle_dir))
    }
}
