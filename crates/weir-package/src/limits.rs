//! Limits on bundles, archives and registries.

use std::time::Duration;

weir_spec::declare_limits! {
    /// Size of a bundle or a package.
    #[unit(Bytes)]
    pub const MAX_BUNDLE_BYTES: usize = 256 << 20;

    /// Files in a bundle or a package.
    #[unit(Count)]
    pub const MAX_BUNDLE_FILES: usize = 20_000;

    /// Size of an archive, compressed or not, including its headers and padding.
    #[unit(Bytes)]
    pub const MAX_ARCHIVE_BYTES: u64 = MAX_PACKAGE_BYTES + 2048 * MAX_BUNDLE_FILES as u64;

    /// Length of a path in an archive.
    #[unit(Bytes)]
    pub const MAX_PATH_BYTES: usize = 1024;

    /// Size of a registry's index.
    #[unit(Bytes)]
    pub const MAX_INDEX_BYTES: u64 = 256 << 20;

    /// Length of a version range.
    #[unit(Bytes)]
    pub const MAX_VERSION_RANGE_BYTES: usize = 256;

    /// Time that a registry may send no data.
    #[unit(Milliseconds)]
    pub const REGISTRY_READ_TIMEOUT: Duration = Duration::from_secs(30);
}

/// A package's files become a bundle's, so the same limit applies.
pub(crate) const MAX_PACKAGE_BYTES: u64 = MAX_BUNDLE_BYTES as u64;
