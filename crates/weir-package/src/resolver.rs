//! Resolves a package name against installed packages and registries.

use std::path::{Path, PathBuf};

use crate::{
    cache::PackageCache,
    error::{PackageError, Result},
    installed::InstalledPackage,
    registry::Registry,
    specifier::PackageSpecifier,
};

pub struct PackageSources {
    /// The directory under which installed packages are looked up.
    pub root: PathBuf,
    pub cache: PackageCache,
    /// The registry that the user configured.
    pub registry: Option<Registry>,
    /// The public registry. It is never queried for a name in `use`, where a typo would silently fetch untrusted code.
    pub catalog: Registry,
}

/// The package that a name resolved to.
pub struct LocatedPackage {
    pub name: String,
    pub version: String,
    pub directory: PathBuf,
    /// The package's install directory, or the registry from which it was downloaded.
    pub source: String,
    pub is_installed: bool,
}

impl PackageSources {
    pub fn registry_or_catalog(&self) -> &Registry {
        self.registry.as_ref().unwrap_or(&self.catalog)
    }

    /// Looks up `specifier` in `.relay/flows`, then `node_modules`, then the registry, downloading into the cache.
    pub fn resolve_package(&self, specifier: &PackageSpecifier) -> Result<LocatedPackage> {
        let name = specifier.name.clone();
        if let Some(copy) = InstalledPackage::find_copies(&self.root, &specifier.name)
            .find(|copy| specifier.accepts_installed_version(&copy.version))
        {
            let source = Path::new(".").join(copy.directory.strip_prefix(&self.root).unwrap_or(&copy.directory));
            let source = source.display().to_string();
            return Ok(LocatedPackage {
                name,
                version: copy.version,
                directory: copy.directory,
                source,
                is_installed: true,
            });
        }
        // An omitted file extension is more likely than a request for a third-party flow of the same name.
        let mut files = ["yaml", "yml", "ts"].into_iter().map(|extension| format!("{name}.{extension}"));
        if let Some(file) = files.find(|file| self.registry.is_none() && self.root.join(file).is_file()) {
            return Err(PackageError::new(format!("`{name}` is not a file or an installed package"))
                .with_help(format!("did you mean `{file}`? For the catalog's package, `weir install {name}` first")));
        }
        let registry = self.registry_or_catalog();
        let release = registry.select_release(specifier).map_err(|error| PackageError {
            message: format!("`{name}` is not a file, no installed package matches it, and {}", error.message),
            ..error
        })?;
        let (directory, _) = self.cache.fetch_release(registry, release)?;
        Ok(LocatedPackage {
            name,
            version: release.version.clone(),
            directory,
            source: registry.to_string(),
            is_installed: false,
        })
    }
}
