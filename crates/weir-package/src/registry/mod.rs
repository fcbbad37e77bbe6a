//! A registry: a directory or static website that contains `registry.json` and package archives.
//!
//! Invariant: an archive is unpacked only after it matches the digest in the index, and a listed version is never
//! modified. A password in a registry's URL is never displayed or stored.

mod fetch;
mod index;

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
    sync::OnceLock,
};

pub use index::{PackageRelease, RegistryIndex, ReleaseArtifact};
use reqwest::Url;
use serde_json::json;
use weir_spec::{Digest, bundle::is_portable_path};
use weir_suggest::{Suggestion, find_closest};

use crate::{
    archive,
    atomic_write::{self, FileTree},
    error::{PackageError, Result, with_path_context},
    layout, limits,
    specifier::{PackageSpecifier, parse_strict_version},
};

pub const RELAY_CATALOG_URL: &str = "https://ganderbite.github.io/relay/registry.json";
const INDEX_FILE_NAME: &str = "registry.json";

/// The location of a registry's index file.
enum RegistryAddress {
    File(PathBuf),
    Http(Url),
}

pub struct Registry {
    address: RegistryAddress,
    /// Whether packages are downloaded from npm, regardless of their `tarball`.
    is_catalog: bool,
    index: OnceLock<Result<RegistryIndex>>,
}

/// A package whose archive passed digest verification.
pub(crate) struct DownloadedPackage {
    pub(crate) archive_digest: Digest,
    pub(crate) files: FileTree,
}

impl Registry {
    /// Creates a registry without reading it. `address` is a directory or a URL, with or without `registry.json`.
    pub fn new(address: &str) -> Result<Self> {
        let build_address_error =
            || PackageError::new("a registry is a directory, or an `http`, `https` or `file` URL");
        let to_file_address = |path: PathBuf| {
            let path = std::path::absolute(path).map_err(|_| build_address_error())?;
            Ok::<_, PackageError>(RegistryAddress::File(if path.ends_with(INDEX_FILE_NAME) {
                path
            } else {
                path.join(INDEX_FILE_NAME)
            }))
        };
        let address = match address.contains("://").then(|| Url::parse(address)) {
            None => to_file_address(address.into())?,
            Some(Ok(url)) if url.scheme() == "file" => {
                to_file_address(url.to_file_path().map_err(|()| build_address_error())?)?
            }
            Some(Ok(mut url)) if matches!(url.scheme(), "http" | "https") => {
                if !url.path().ends_with(".json") {
                    url.path_segments_mut().map_err(|()| build_address_error())?.pop_if_empty().push(INDEX_FILE_NAME);
                }
                RegistryAddress::Http(url)
            }
            Some(_) => return Err(build_address_error()),
        };
        Ok(Self { address, is_catalog: false, index: OnceLock::new() })
    }

    /// Creates a registry for Relay's catalog, or for a mirror of that catalog.
    pub fn new_catalog(address: &str) -> Result<Self> {
        Ok(Self { is_catalog: true, ..Self::new(address)? })
    }

    pub fn directory(&self) -> Option<&Path> {
        if let RegistryAddress::File(index) = &self.address { index.parent() } else { None }
    }

    pub fn load_index(&self) -> Result<&RegistryIndex> {
        self.index.get_or_init(|| self.read_index()).as_ref().map_err(Clone::clone)
    }

    fn read_index(&self) -> Result<RegistryIndex> {
        let bytes = match &self.address {
            RegistryAddress::Http(url) => fetch::download_url(url, limits::MAX_INDEX_BYTES),
            RegistryAddress::File(path) if !path.exists() && self.directory().is_some_and(Path::is_dir) => {
                return Ok(RegistryIndex::default());
            }
            RegistryAddress::File(path) => fetch::read_file(path, limits::MAX_INDEX_BYTES),
        };
        let index = bytes.map_err(|error| error.to_string());
        let index = index.and_then(|bytes| RegistryIndex::parse(&encoding_rs::UTF_8.decode(&bytes).0));
        index.map_err(|reason| PackageError::io(format!("the registry {self} cannot be read: {reason}")))
    }

    /// Returns the newest release that satisfies `specifier`.
    pub fn select_release(&self, specifier: &PackageSpecifier) -> Result<&PackageRelease> {
        const MAX_LISTED_VERSIONS: usize = 8;
        let index = self.load_index()?;
        let name = &specifier.name;
        let versions = index.find_versions(name);
        if let Some((_, release)) = versions.iter().find(|(version, _)| specifier.matches_version(version)) {
            return Ok(release);
        }
        if versions.is_empty() {
            let nearest = find_closest(name, index.iter_latest_releases().map(|release| &*release.name));
            let help = nearest.map(|nearest| Suggestion::Closest(nearest.into()).into());
            return Err(PackageError {
                help,
                ..PackageError::new(format!("the registry {self} has no package named `{name}`"))
            });
        }
        let newest_versions: Vec<_> =
            versions.iter().take(MAX_LISTED_VERSIONS).map(|(_, release)| &*release.version).collect();
        let error = PackageError::new(format!("no version of `{name}` in {self} satisfies `{}`", specifier.range));
        Err(error.with_help(format!("the newest versions are {}", newest_versions.join(", "))))
    }

    pub(crate) fn download_release(&self, release: &PackageRelease) -> Result<DownloadedPackage> {
        let label = release.format_label();
        let dist = release.dist.clone().unwrap_or_default();
        let is_on_npm = self.is_catalog || dist.tarball.is_empty();
        if dist.shasum.is_empty() && !is_on_npm {
            return Err(PackageError::rejected(format!(
                "the registry {self} lists no digest for {label}, so the archive cannot be verified"
            )));
        }
        let bytes = if is_on_npm {
            fetch::download_npm_package(&format!("@ganderbite/flow-{label}"))
        } else {
            self.read_tarball(&dist.tarball)
        };
        let bytes = bytes.map_err(|error| PackageError::io(format!("{label} cannot be downloaded: {error}")))?;
        let digest = Digest::hash_bytes(&bytes);
        let actual = match dist.shasum.len() {
            40 => hex::encode(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &bytes)),
            _ => digest.to_hex(),
        };
        // If the catalog lists no digest, npm has verified the archive against its own.
        if !dist.shasum.is_empty() && !actual.eq_ignore_ascii_case(&dist.shasum) {
            let error = PackageError::rejected(format!(
                "the archive of {label} has the digest {actual}, not the one that {self} lists"
            ));
            return Err(
                error.with_help("the archive is corrupt or was replaced: retry, or notify the registry's maintainer")
            );
        }
        let files = archive::unpack_archive(&bytes, &label)?;
        let manifest = files.get("package.json").map(|file| encoding_rs::UTF_8.decode(&file.bytes).0);
        let manifest: serde_json::Value =
            manifest.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        if manifest["version"] != *release.version
            || !layout::ENTRY_FILE_NAMES.iter().any(|entry| files.contains_key(*entry))
        {
            return Err(PackageError::rejected(format!(
                "the archive of {label} does not contain a flow with that version"
            )));
        }
        Ok(DownloadedPackage { archive_digest: digest, files })
    }

    fn read_tarball(&self, tarball: &str) -> io::Result<Vec<u8>> {
        let path = tarball.strip_prefix("./").unwrap_or(tarball);
        let url = match &self.address {
            RegistryAddress::File(index) if is_portable_path(path) => {
                return fetch::read_file(&index.with_file_name(path), limits::MAX_ARCHIVE_BYTES);
            }
            RegistryAddress::File(_) => Url::parse(tarball),
            RegistryAddress::Http(index) => index.join(tarball),
        };
        let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| io::Error::other("its `tarball` is neither an HTTP URL nor a path in the registry"))?;
        fetch::download_url(&url, limits::MAX_ARCHIVE_BYTES)
    }

    /// Creates the registry's directory if needed, and locks it against other publishers until the writer is dropped.
    pub(crate) fn open_for_writing(&self) -> Result<RegistryWriter> {
        let directory = self.directory().ok_or_else(|| {
            PackageError::new(format!("{self} is an HTTP URL, but Weir can publish only to a directory"))
                .with_help("publish to the directory that is served there")
        })?;
        fs::create_dir_all(directory).map_err(with_path_context(directory))?;
        let lock = atomic_write::lock_directory(directory)?;
        let registry = Self {
            address: RegistryAddress::File(directory.join(INDEX_FILE_NAME)),
            is_catalog: false,
            index: OnceLock::new(),
        };
        Ok(RegistryWriter { registry, directory: directory.into(), _lock: lock })
    }
}

pub(crate) struct RegistryWriter {
    /// A new handle, whose index is read while the directory is locked.
    pub(crate) registry: Registry,
    directory: PathBuf,
    _lock: fs::File,
}

impl RegistryWriter {
    /// Adds `release` to the registry. `archive` is written first, so the index never lists a missing file.
    pub(crate) fn add_release(self, mut release: PackageRelease, archive: &[u8]) -> Result<PackageRelease> {
        let tarball = format!("packages/{0}/{0}-{1}.tgz", release.name, release.version);
        let path = self.directory.join(INDEX_FILE_NAME);
        // Edited as untyped JSON, to preserve fields that other tools wrote.
        let mut document = match path.exists() {
            true => {
                let bytes = fetch::read_file(&path, limits::MAX_INDEX_BYTES).map_err(with_path_context(&path))?;
                serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).map_err(with_path_context(&path))?
            }
            false => json!({"version": index::INDEX_VERSION, "flows": []}),
        };
        atomic_write::write_atomically(&self.directory.join(&tarball), archive)?;
        release.dist = Some(ReleaseArtifact { tarball, shasum: Digest::hash_bytes(archive).to_hex() });
        document["generatedAt"] = format!("{:.3}", jiff::Timestamp::now()).into();
        if let Some(flows) = document["flows"].as_array_mut() {
            flows.push(json!(release));
            flows.sort_by_cached_key(|flow| {
                let version = flow["version"].as_str().and_then(parse_strict_version);
                (flow["name"].as_str().map(str::to_owned), std::cmp::Reverse(version))
            });
        }
        atomic_write::write_atomically(&path, format!("{document:#}\n").as_bytes())?;
        Ok(release)
    }
}

/// Formats an address that [`Registry::new`] accepts, without credentials.
impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.address {
            RegistryAddress::File(index) => index.parent().unwrap_or(index).display().fmt(f),
            RegistryAddress::Http(url) => {
                let path = url.path().strip_suffix("/registry.json").unwrap_or(url.path());
                write!(f, "{}{path}", url.origin().ascii_serialization())
            }
        }
    }
}
