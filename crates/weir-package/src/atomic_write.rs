//! Atomic writes of files and directories.
//!
//! Invariant: a reader, even after a crash, sees either the previous contents or the complete new contents.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, RenameFlags, renameat_with},
    io::Errno,
};
use tempfile::TempDir;
use weir_spec::bundle::Asset;

use crate::error::{Result, with_path_context};

/// A package's files, by their portable paths.
pub(crate) type FileTree = BTreeMap<String, Asset>;

pub(crate) fn create_regular_asset(text: impl Into<Vec<u8>>) -> Asset {
    Asset { bytes: text.into().into(), is_executable: false }
}

fn create_parent_directory(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().filter(|parent| !parent.is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(parent).map(|()| parent)
}

pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let parent = create_parent_directory(path)?;
        // Use a regular file's default mode, because a registry's web server often runs as another user.
        let mut temp_file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(parent)?;
        temp_file.write_all(bytes)?;
        temp_file.as_file().sync_all()?;
        temp_file.persist(path)?;
        File::open(parent)?.sync_all()
    };
    write().map_err(with_path_context(path))
}

/// Takes an exclusive advisory lock on `directory`, which is held until the returned file is dropped.
pub(crate) fn lock_directory(directory: &Path) -> Result<File> {
    File::open(directory).and_then(|file| file.lock().map(|()| file)).map_err(with_path_context(directory))
}

/// A temporary directory next to its destination, which is deleted if dropped before it is committed.
pub(crate) struct StagedDirectory {
    temp_dir: TempDir,
    destination: PathBuf,
}

impl StagedDirectory {
    pub(crate) fn new(tree: &FileTree, destination: &Path) -> Result<Self> {
        let temp_dir = create_parent_directory(destination)
            .and_then(tempfile::tempdir_in)
            .map_err(with_path_context(destination))?;
        let staged = Self { temp_dir, destination: destination.into() };
        for (name, asset) in tree {
            let write = |path: &Path| {
                create_parent_directory(path)?;
                let mode = if asset.is_executable { 0o777 } else { 0o666 };
                let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
                file.write_all(&asset.bytes)?;
                file.sync_all()
            };
            write(&staged.path().join(name)).map_err(with_path_context(&destination.join(name)))?;
        }
        Ok(staged)
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.temp_dir.path().join("draft")
    }

    /// Renames the staged directory to its destination. Fails if the destination exists and is not empty.
    pub(crate) fn commit(self) -> Result<()> {
        fs::rename(self.path(), &self.destination).map_err(with_path_context(&self.destination))
    }

    /// Moves the staged directory to its destination, replacing any existing file or directory.
    pub(crate) fn replace_destination(self) -> Result<()> {
        match renameat_with(CWD, self.path(), CWD, &self.destination, RenameFlags::EXCHANGE) {
            Err(_) if fs::symlink_metadata(&self.destination).is_err() => self.commit(),
            // Some file systems, such as NFS, lack `RENAME_EXCHANGE`. On those, the destination is briefly absent.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                let backup_path = self.temp_dir.path().join("old");
                let restore = |error| fs::rename(&backup_path, &self.destination).and(Err(error));
                let moved = fs::rename(&self.destination, &backup_path);
                moved
                    .and_then(|()| fs::rename(self.path(), &self.destination).or_else(restore))
                    .map_err(with_path_context(&self.destination))
            }
            outcome => outcome.map_err(with_path_context(&self.destination)),
        }
    }
}
