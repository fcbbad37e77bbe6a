//! The sandbox policy that the OS enforces.

#![cfg_attr(any(not(target_os = "linux"), feature = "portable"), allow(dead_code))]

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PathAccess {
    /// Allows listing a directory and its subdirectories.
    List,
    Read,
    Write,
}

/// A directory that appears empty to the child, except for `exposed_paths`. All paths are canonical.
#[derive(Clone)]
pub(crate) struct MaskedDirectory {
    pub directory: PathBuf,
    pub exposed_paths: Vec<(PathBuf, PathAccess)>,
}

#[derive(Clone, Default)]
pub(crate) struct SandboxPolicy {
    pub masked_directory: Option<MaskedDirectory>,
    /// All paths are canonical.
    pub paths: Vec<(PathBuf, PathAccess)>,
    pub allow_network: bool,
}

impl SandboxPolicy {
    /// Returns whether the child has write access to the canonical `path`.
    pub(crate) fn allows_write(&self, path: &Path) -> bool {
        let rules = match &self.masked_directory {
            Some(masked) if path.starts_with(&masked.directory) => &masked.exposed_paths,
            _ => &self.paths,
        };
        rules.iter().any(|(ancestor, access)| *access == PathAccess::Write && path.starts_with(ancestor))
    }
}
