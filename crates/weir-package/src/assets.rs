//! Collects the files that go into a bundle.
//!
//! Invariant: no file outside the flow's directory is bundled, nor any that typically contains secrets or local state.

use std::{collections::BTreeMap, ffi::OsStr, fs, os::unix::fs::PermissionsExt, path::Path};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::WalkDir;
use weir_compiler::{DiagnosticCode, UnlocatedDiagnostic};
use weir_spec::bundle::{Asset, is_portable_path};

use crate::{layout::build_read_error, limits, lock};

pub(crate) fn is_excluded_name(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".env")
        || [".git", ".weir", "node_modules"].iter().any(|excluded| name == *excluded)
}

/// Rejects `path` if, after resolving symlinks, it is outside `directory` or has an excluded name as a component.
pub(crate) fn check_path_containment(directory: &Path, path: &Path) -> Result<(), UnlocatedDiagnostic> {
    let canonical_path = fs::canonicalize(path)
        .map_err(|error| build_read_error(path.strip_prefix(directory).unwrap_or(path), error))?;
    if canonical_path.strip_prefix(directory).is_ok_and(|relative_path| !relative_path.iter().any(is_excluded_name)) {
        return Ok(());
    }
    let diagnostic = UnlocatedDiagnostic::new(
        DiagnosticCode::UnknownReference,
        format!("`{}` cannot be part of a flow", path.strip_prefix(directory).unwrap_or(path).display()),
    );
    Err(diagnostic
        .with_help("use only files inside the flow's directory, and never `.env*`, `.git`, `.weir` or `node_modules`"))
}

pub(crate) fn compile_glob(pattern: &str) -> Result<GlobMatcher, UnlocatedDiagnostic> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    glob.map(|glob| glob.compile_matcher())
        .map_err(|error| UnlocatedDiagnostic::new(DiagnosticCode::Syntax, error.to_string()))
}

/// Caches the assets of one compilation, and enforces the bundle's size limits.
#[derive(Default)]
pub(crate) struct AssetCollector {
    cache: BTreeMap<std::path::PathBuf, Asset>,
    total_bytes: u64,
}

impl AssetCollector {
    /// Returns the files under `directory` that match `pattern`, or that are in a directory that matches `pattern`.
    pub(crate) fn collect_matching(
        &mut self,
        directory: &Path,
        pattern: &str,
    ) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic> {
        let literal_segments: Vec<&str> =
            pattern.split('/').take_while(|segment| !segment.contains(['*', '?', '[', '{'])).collect();
        // Most patterns are literal paths, for which compiling a glob would take longer than reading the files.
        let glob = (literal_segments.len() < pattern.split('/').count()).then(|| compile_glob(pattern)).transpose()?;
        let start = directory.join(literal_segments.join("/"));
        let mut assets = BTreeMap::new();
        if !start.exists() {
            return Ok(assets);
        }
        let max_depth = if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() };
        let matches = |path: &Path| {
            path.strip_prefix(directory).is_ok_and(|relative_path| {
                relative_path
                    .ancestors()
                    .any(|ancestor| !ancestor.is_empty() && glob.as_ref().is_none_or(|glob| glob.is_match(ancestor)))
            })
        };
        let should_visit = |entry: &walkdir::DirEntry| {
            !is_excluded_name(entry.file_name())
                && (literal_segments.len() + entry.depth() < max_depth || matches(entry.path()))
        };
        for entry in WalkDir::new(&start).into_iter().filter_entry(should_visit) {
            let path = entry.map_err(|error| build_read_error(&start, error))?.into_path();
            // Compilation writes the lockfile, so bundling it would change the digest of the flow just compiled.
            if matches(&path) && path.is_file() && !path.ends_with(lock::LOCKFILE_NAME) {
                let name =
                    path.strip_prefix(directory).ok().and_then(Path::to_str).filter(|name| is_portable_path(name));
                let name = name.ok_or_else(|| {
                    build_read_error(&path, "a bundled file's name must be UTF-8, with no `:` or `\\`")
                })?;
                assets.insert(name.to_owned(), self.read_asset(directory, &path)?);
            }
        }
        Ok(assets)
    }

    pub(crate) fn read_asset(&mut self, directory: &Path, path: &Path) -> Result<Asset, UnlocatedDiagnostic> {
        if let Some(asset) = self.cache.get(path) {
            return Ok(asset.clone());
        }
        check_path_containment(directory, path)?;
        let metadata = fs::metadata(path).map_err(|error| build_read_error(path, error))?;
        self.total_bytes += metadata.len();
        if self.total_bytes > limits::MAX_BUNDLE_BYTES as u64 || self.cache.len() >= limits::MAX_BUNDLE_FILES {
            let message = format!(
                "a bundle can contain at most {} files and {} MiB",
                limits::MAX_BUNDLE_FILES,
                limits::MAX_BUNDLE_BYTES >> 20
            );
            return Err(UnlocatedDiagnostic::new(DiagnosticCode::LimitExceeded, message)
                .with_help("list only what the scripts need in `files`"));
        }
        let bytes = fs::read(path).map_err(|error| build_read_error(path, error))?.into();
        let asset = Asset { bytes, is_executable: metadata.permissions().mode() & 0o100 != 0 };
        self.cache.insert(path.into(), asset.clone());
        Ok(asset)
    }
}
