//! An editor's unsaved buffers, which are read instead of the corresponding files.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use weir_compiler::UnlocatedDiagnostic;

use crate::layout;

/// Buffer contents, keyed by canonical path.
#[derive(Clone, Default)]
pub(crate) struct FileOverlay(pub(crate) BTreeMap<PathBuf, Arc<str>>);

impl FileOverlay {
    pub(crate) fn read_text_file(&self, path: &Path) -> Result<String, UnlocatedDiagnostic> {
        let buffer = (!self.0.is_empty()).then(|| self.0.get(&path.canonicalize().ok()?)).flatten();
        buffer.map_or_else(|| layout::read_text_file(path), |text| Ok(text.to_string()))
    }
}
