//! Detects that the open database is no longer at its path. SQLite would keep committing to the deleted files.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use weir_engine::{EngineError, Result};

/// A device number and an inode number. No other file can have them while this process has the file open.
type FileId = (u64, u64);

pub(crate) struct DatabaseFiles {
    database: (PathBuf, FileId),
    write_ahead_log: (PathBuf, FileId),
}

fn read_file_id(path: &Path) -> io::Result<FileId> {
    fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}

impl DatabaseFiles {
    /// A connection to `database_path` must be open, and must have read from it.
    pub(crate) fn identify_files(database_path: PathBuf) -> io::Result<Self> {
        // SQLite follows a symlink to the database, and puts the log beside its target.
        let mut log_path = database_path.canonicalize()?.into_os_string();
        log_path.push("-wal");
        let identify_file = |path: PathBuf| read_file_id(&path).map(|file_id| (path, file_id));
        Ok(Self { database: identify_file(database_path)?, write_ahead_log: identify_file(log_path.into())? })
    }

    pub(crate) fn database_path(&self) -> &Path {
        &self.database.0
    }

    pub(crate) fn require_in_place(&self) -> Result<()> {
        for (path, file_id) in [&self.database, &self.write_ahead_log] {
            if read_file_id(path).ok() != Some(*file_id) {
                let message =
                    format!("{} was deleted, moved or replaced; move it back, or restart Weir", path.display());
                return Err(EngineError::Storage(message));
            }
        }
        Ok(())
    }
}
