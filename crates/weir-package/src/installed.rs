//! Finds and installs packages under a project directory.
//!
//! Invariant: installation runs none of the package's code, replaces the old version atomically, and discards locally
//! modified files only if `force` is set.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use weir_spec::Digest;

use crate::{
    atomic_write::{self, StagedDirectory},
    cache::PackageCache,
    error::{PackageError, Result, with_path_context},
    layout,
    lock::{self, Lockfile},
    registry::{PackageRelease, Registry},
    specifier::{PackageSpecifier, is_package_name, parse_strict_version},
};

/// Pairs of a directory and the prefix of package names in that directory, in lookup order.
const INSTALL_LOCATIONS: [(&str, &str); 3] =
    [(".relay/flows", ""), ("node_modules/@ganderbite", "relay-"), ("node_modules/@ganderbite", "flow-")];

/// Inside the package, so that the record is replaced with the package, and under `.weir`, which is never bundled.
const INSTALL_RECORD_PATH: &str = ".weir/install.json";
const INSTALL_RECORD_VERSION: u32 = 1;

/// The origin and contents of an installed package. Serialized as JSON at `INSTALL_RECORD_PATH`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstallRecord {
    format: u32,
    pub registry: String,
    pub range: String,
    pub archive: Digest,
    files: BTreeMap<String, (Digest, bool)>,
}

#[derive(Clone, Debug)]
pub struct InstalledPackage {
    pub name: String,
    pub version: String,
    pub description: String,
    pub directory: PathBuf,
}

impl InstalledPackage {
    fn from_directory(name: &str, directory: PathBuf) -> Option<Self> {
        layout::contains_flow(&directory).then_some(())?;
        let manifest = layout::try_read_package_json(&directory).unwrap_or_default();
        let version =
            manifest["version"].as_str().filter(|text| parse_strict_version(text).is_some()).unwrap_or("0.0.0");
        let description = manifest["description"].as_str().unwrap_or_default();
        Some(Self { name: name.into(), version: version.into(), description: description.into(), directory })
    }

    /// Iterates over the copies of the package `name` that are installed under `root`, in lookup order.
    pub fn find_copies(root: &Path, name: &str) -> impl Iterator<Item = Self> {
        INSTALL_LOCATIONS.iter().filter_map(move |(directory, prefix)| {
            Self::from_directory(name, root.join(directory).join(format!("{prefix}{name}")))
        })
    }

    /// Returns the first copy of each package that is installed under `root`, sorted by name.
    pub fn list_all(root: &Path) -> Vec<Self> {
        let names = INSTALL_LOCATIONS.iter().flat_map(|(directory, prefix)| {
            let entries = fs::read_dir(root.join(directory)).into_iter().flatten().flatten();
            entries.filter_map(move |entry| Some(entry.file_name().to_str()?.strip_prefix(prefix)?.to_owned()))
        });
        let names: BTreeSet<_> = names.filter(|name| is_package_name(name)).collect();
        names.iter().filter_map(|name| Self::find_copies(root, name).next()).collect()
    }

    /// Returns the package's install record, or `None` if Weir did not install the package.
    pub fn read_install_record(&self) -> Result<Option<InstallRecord>> {
        read_install_record(&self.directory)
    }
}

/// Returns whether `directory` is in one of `INSTALL_LOCATIONS`, under any root.
pub(crate) fn is_installed_directory(directory: &Path) -> bool {
    directory.ancestors().any(|ancestor| INSTALL_LOCATIONS.iter().any(|(location, _)| ancestor.ends_with(location)))
}

fn read_install_record(directory: &Path) -> Result<Option<InstallRecord>> {
    let path = directory.join(INSTALL_RECORD_PATH);
    let Ok(bytes) = fs::read(&path) else { return Ok(None) };
    let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
    match json["format"].as_u64() {
        Some(format) if format > INSTALL_RECORD_VERSION.into() => Err(with_path_context(&path)(format!(
            "it has format {format}, and this Weir reads {INSTALL_RECORD_VERSION}"
        ))
        .with_help("upgrade Weir")),
        _ => Ok(InstallRecord::deserialize(json).ok()),
    }
}

/// Returns whether `directory` was installed from the archive with the digest `archive`, and has no modified file.
pub(crate) fn is_unmodified_copy(directory: &Path, archive: Digest) -> bool {
    matches!(read_install_record(directory), Ok(Some(record)) if record.archive == archive)
        && ensure_unmodified(directory).is_ok()
}

fn ensure_unmodified(directory: &Path) -> Result<()> {
    if fs::symlink_metadata(directory).is_err() {
        return Ok(());
    }
    let reject = |reason: String| {
        Err(PackageError::rejected(format!("`{}` {reason}", directory.display()))
            .with_help("move it elsewhere to keep it, or add `--force` to replace it"))
    };
    let Some(record) = read_install_record(directory)? else { return reject("was not installed by Weir".into()) };
    for entry in WalkDir::new(directory).sort_by_file_name() {
        let entry = entry.map_err(with_path_context(directory))?;
        let name = entry.path().strip_prefix(directory).unwrap_or(entry.path()).to_string_lossy();
        if entry.path().is_dir() && !entry.path_is_symlink()
            || [INSTALL_RECORD_PATH, lock::LOCKFILE_NAME].contains(&&*name)
        {
            continue;
        }
        let is_unmodified = |(digest, executable): &(Digest, bool)| {
            fs::symlink_metadata(entry.path())
                .is_ok_and(|file| file.is_file() && (file.permissions().mode() & 0o100 != 0) == *executable)
                && fs::read(entry.path()).is_ok_and(|bytes| Digest::hash_bytes(bytes) == *digest)
        };
        if !record.files.get(&*name).is_some_and(is_unmodified) {
            return reject(format!("has changed since it was installed, at `{name}`"));
        }
    }
    Ok(())
}

pub struct InstallResult {
    pub package: InstalledPackage,
    /// One error for each flow that the package uses and that the registry does not list.
    pub missing_dependencies: Vec<PackageError>,
}

/// Installs `release`, which [`Registry::select_release`] returned for `specifier`, under `root`. Also caches the flows
/// that the package's lockfile pins.
pub fn install_package(
    root: &Path,
    cache: &PackageCache,
    registry: &Registry,
    specifier: &PackageSpecifier,
    release: &PackageRelease,
    force: bool,
) -> Result<InstallResult> {
    let mut download = registry.download_release(release)?;
    let cached_directory = cache.store_package(&download)?;
    let missing_dependencies = fetch_pinned_dependencies(cache, registry, &Lockfile::load(&cached_directory)?)?;

    let files =
        download.files.iter().map(|(path, file)| (path.clone(), (Digest::hash_bytes(&file.bytes), file.is_executable)));
    let record = InstallRecord {
        format: INSTALL_RECORD_VERSION,
        registry: registry.to_string(),
        range: specifier.range.clone(),
        archive: download.archive_digest,
        files: files.collect(),
    };
    download
        .files
        .insert(INSTALL_RECORD_PATH.into(), atomic_write::create_regular_asset(serde_json::json!(record).to_string()));
    let directory = root.join(INSTALL_LOCATIONS[0].0).join(&specifier.name);
    let staged = StagedDirectory::new(&download.files, &directory)?;
    let _lock = atomic_write::lock_directory(&root.join(INSTALL_LOCATIONS[0].0))?;
    if !force {
        ensure_unmodified(&directory)?;
    }
    staged.replace_destination()?;
    let package = InstalledPackage::from_directory(&specifier.name, directory.clone())
        .ok_or_else(|| with_path_context(&directory)("the package was removed during installation"))?;
    Ok(InstallResult { package, missing_dependencies })
}

/// Caches the flows that `lock` pins, and fails if a download fails. A flow that `registry` does not list may be
/// installed from another source, so its error is returned in the list instead.
fn fetch_pinned_dependencies(cache: &PackageCache, registry: &Registry, lock: &Lockfile) -> Result<Vec<PackageError>> {
    let mut missing_dependencies = Vec::new();
    for (key, pin) in
        lock.flows.iter().filter(|(_, pin)| pin.archive.and_then(|archive| cache.find_package(archive)).is_none())
    {
        match registry.select_release(&PackageSpecifier::new(&key.parse::<PackageSpecifier>()?.name, &pin.version)?) {
            Ok(release) => {
                cache.fetch_release(registry, release)?;
            }
            Err(error) => missing_dependencies.push(error),
        }
    }
    Ok(missing_dependencies)
}
