//! Blob storage on disk: one file for each blob, named by its digest.
//!
//! Invariant: a file gets its final name only after its bytes are synced, and the directory is synced before
//! `write_blob` returns, so no journal entry can reference a blob that a power failure loses.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    time::SystemTime,
};

use weir_engine::backend::{BlobBackend, create_private_subdir};
use weir_spec::Digest;

pub(crate) struct FileBlobBackend(pub(crate) PathBuf);

impl BlobBackend for FileBlobBackend {
    fn describe_location(&self, digest: Digest) -> String {
        self.0.join(digest.to_hex()).display().to_string()
    }

    fn read_blob(&self, digest: Digest) -> io::Result<Vec<u8>> {
        let add_path_context =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", self.describe_location(digest)));
        fs::read(self.0.join(digest.to_hex())).map_err(add_path_context)
    }

    fn write_blob(&self, digest: Digest, bytes: &[u8]) -> io::Result<()> {
        let path = self.0.join(digest.to_hex());
        create_private_subdir(&self.0)?;
        // A prune takes this lock to delete a blob, and skips blobs with a recent modification time.
        let directory = File::open(&self.0)?;
        directory.lock_shared()?;
        // An existing file is reused only if its content matches, so writing a blob again repairs a corrupt file.
        if fs::read(&path).is_ok_and(|stored_bytes| stored_bytes == bytes) {
            File::open(&path)?.set_modified(SystemTime::now())?;
        } else {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
        }
        directory.sync_all()
    }
}
