//! Blob storage for one fixture's run.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use weir_engine::backend::BlobBackend;
use weir_spec::Digest;

/// Stores blobs in `directory`. Writes are not synced, because the directory is deleted when the run completes.
pub(crate) struct TempBlobBackend {
    pub(crate) directory: PathBuf,
}

impl TempBlobBackend {
    fn resolve_path(&self, digest: Digest) -> PathBuf {
        self.directory.join(digest.to_hex())
    }
}

impl BlobBackend for TempBlobBackend {
    fn describe_location(&self, digest: Digest) -> String {
        self.resolve_path(digest).display().to_string()
    }

    fn read_blob(&self, digest: Digest) -> io::Result<Vec<u8>> {
        fs::read(self.resolve_path(digest))
    }

    fn write_blob(&self, digest: Digest, bytes: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(bytes)?;
        file.persist(self.resolve_path(digest))?;
        Ok(())
    }
}
