//! A cache of downloaded and unpacked packages, keyed by archive digest.
//!
//! Invariant: a package's directory is either complete or absent, and Weir never modifies it.

use std::path::{Path, PathBuf};

use weir_spec::Digest;

use crate::{
    atomic_write::StagedDirectory,
    error::Result,
    registry::{DownloadedPackage, PackageRelease, Registry},
};

pub struct PackageCache {
    packages_directory: PathBuf,
}

impl PackageCache {
    pub fn new(directory: &Path) -> Self {
        Self { packages_directory: directory.join("packages-v1") }
    }

    pub(crate) fn get_spec_path(&self, contract_digest: Digest) -> PathBuf {
        // Release 0.1.0 wrote `specs-v1`, whose entries would match the pins that must be migrated.
        self.packages_directory.with_file_name("specs-v2").join(contract_digest.to_hex())
    }

    pub(crate) fn find_package(&self, archive_digest: Digest) -> Option<PathBuf> {
        Some(self.packages_directory.join(archive_digest.to_hex())).filter(|directory| directory.is_dir())
    }

    pub(crate) fn contains_path(&self, directory: &Path) -> bool {
        self.packages_directory.canonicalize().is_ok_and(|packages| directory.starts_with(packages))
    }

    pub(crate) fn store_package(&self, download: &DownloadedPackage) -> Result<PathBuf> {
        let directory = self.packages_directory.join(download.archive_digest.to_hex());
        if directory.is_dir() {
            return Ok(directory);
        }
        match StagedDirectory::new(&download.files, &directory)?.commit() {
            // Another process may have stored the same package concurrently.
            Err(error) if !directory.is_dir() => Err(error),
            _ => Ok(directory),
        }
    }

    /// Returns the directory and archive digest of `release`, downloading it from `registry` on a cache miss.
    pub(crate) fn fetch_release(&self, registry: &Registry, release: &PackageRelease) -> Result<(PathBuf, Digest)> {
        let indexed_digest = release.dist.as_ref().and_then(|dist| format!("sha256:{}", dist.shasum).parse().ok());
        if let Some(cached) =
            indexed_digest.and_then(|archive_digest| Some((self.find_package(archive_digest)?, archive_digest)))
        {
            return Ok(cached);
        }
        let download = registry.download_release(release)?;
        Ok((self.store_package(&download)?, download.archive_digest))
    }
}
