//! Packs and unpacks a package as a gzipped tar file with npm's layout.
//!
//! Invariant: an archive is read into memory and fully validated before anything is written, and yields only regular
//! files at portable relative paths. The same files always pack to the same bytes.

use std::io::{self, Read};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use tar::{EntryType, Header};
use weir_spec::bundle::{Asset, is_portable_path};

use crate::{
    assets::is_excluded_name,
    atomic_write::FileTree,
    error::{PackageError, Result},
    limits,
};

pub(crate) fn pack_archive(tree: &FileTree) -> Result<Vec<u8>> {
    let write = || {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (path, asset) in tree {
            let mut header = Header::new_gnu();
            header.set_entry_type(EntryType::Regular);
            header.set_mode(if asset.is_executable { 0o755 } else { 0o644 });
            header.set_size(asset.bytes.len() as u64);
            header.set_mtime(0);
            builder.append_data(&mut header, format!("package/{path}"), &*asset.bytes)?;
        }
        builder.into_inner()?.finish()
    };
    write().map_err(|error| PackageError::new(format!("the package cannot be packed: {error}")))
}

/// Validates `archive` and returns its files. `name` identifies the package in error messages.
pub(crate) fn unpack_archive(archive: &[u8], name: &str) -> Result<FileTree> {
    read_entries(archive)
        .map_err(|reason| PackageError::rejected(format!("the archive of {name} is rejected: {reason}")))
}

fn read_entries(archive: &[u8]) -> io::Result<FileTree> {
    let too_large = || {
        let max_files = limits::MAX_BUNDLE_FILES;
        let max_mebibytes = limits::MAX_PACKAGE_BYTES >> 20;
        io::Error::other(format!("it unpacks to more than {max_files} files or {max_mebibytes} MiB"))
    };
    let mut reader = tar::Archive::new(GzDecoder::new(archive).take(limits::MAX_ARCHIVE_BYTES));
    let mut tree = FileTree::new();
    let mut total_bytes = 0u64;
    for entry in reader.entries()? {
        let mut entry = entry?;
        let raw_path = String::from_utf8(entry.path_bytes().into()).map_err(io::Error::other)?;
        let reject =
            |reason: &str| Err(io::Error::other(format!("`{:.200}` {reason}", raw_path.escape_debug().to_string())));
        let path = raw_path.strip_prefix("./").unwrap_or(&raw_path).trim_end_matches('/');
        let kind = entry.header().entry_type();
        if kind.is_pax_global_extensions() || raw_path == "./" {
            continue;
        }
        if !is_portable_path(path) || path.len() > limits::MAX_PATH_BYTES {
            return reject("is not a portable relative path inside the package");
        }
        if kind.is_dir() {
            continue;
        }
        if !kind.is_file() {
            return reject("is a link or a special file");
        }
        let Some((_, path)) = path.split_once('/') else { return reject("is not inside the `package` directory") };
        total_bytes = total_bytes.saturating_add(entry.size());
        if total_bytes > limits::MAX_PACKAGE_BYTES || tree.len() >= limits::MAX_BUNDLE_FILES {
            return Err(too_large());
        }
        let mut bytes = vec![0; entry.size() as usize];
        entry.read_exact(&mut bytes)?;
        let asset = Asset { bytes: bytes.into(), is_executable: entry.header().mode()? & 0o100 != 0 };
        if tree.insert(path.into(), asset).is_some() {
            return reject("is a duplicate entry");
        }
    }
    // Reading to EOF verifies the gzip checksum, and detects a stream that was truncated at `MAX_ARCHIVE_BYTES`.
    let mut rest = reader.into_inner();
    io::copy(&mut rest, &mut io::sink())?;
    if rest.limit() == 0 {
        return Err(too_large());
    }
    let has_file_ancestor = |path: &&String| path.match_indices('/').any(|(end, _)| tree.contains_key(&path[..end]));
    if let Some(path) = tree.keys().find(has_file_ancestor) {
        return Err(io::Error::other(format!("an ancestor of {path:.200?} is both a file and a directory")));
    }
    // A malicious `.git` or `.weir` would configure the next command that runs in the package's directory.
    tree.retain(|path, _| !path.split('/').any(|segment| is_excluded_name(segment.to_lowercase().as_ref())));
    Ok(tree)
}
