//! The workspace for compiling one flow: the file system, the available packages, and the flow's lockfile.
//!
//! Invariant: a pinned name resolves to the pinned flow or to an error, never to another flow. A registry is queried
//! only for packages that are neither installed nor cached, and only [`ProjectWorkspace::save_lockfile`] writes the
//! lockfile.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use weir_compiler::{
    CompileError, DiagnosticCode, DiagnosticSink, UnlocatedDiagnostic, Workspace,
    source::SourceMap,
    workspace::{FlowLocation, FlowSource, ResolvedPackage},
};
use weir_spec::{Bundle, Digest, bundle::Asset, contract::McpContract};

use crate::{
    atomic_write,
    error::PackageError,
    fs_workspace::FsWorkspace,
    installed::{self, InstalledPackage},
    lock::{self, LockedPackage, Lockfile, LockfileDiff},
    resolver::PackageSources,
    spec_cache::{self, CachedSpec},
    specifier::PackageSpecifier,
    typescript,
};

/// The MCP servers that the user has configured.
pub trait McpContractProvider {
    /// Fetches the schemas of `tool` from `server`.
    fn fetch_contract(&self, server: &str, tool: &str) -> Result<McpContract, String>;

    /// Returns whether the configuration marks `tool` as read-only, or `None` if `server` is not configured.
    fn is_read_only(&self, server: &str, tool: &str) -> Option<bool>;
}

/// The package that a specifier resolved to.
#[derive(Clone)]
struct SelectedPackage {
    /// The package's key in the lockfile.
    lock_key: String,
    version: String,
    directory: PathBuf,
    archive_digest: Option<Digest>,
    /// The contract digest that the lockfile requires.
    pinned_digest: Option<Digest>,
}

pub struct ProjectWorkspace<'a> {
    fs_workspace: FsWorkspace,
    package_sources: &'a PackageSources,
    mcp_servers: &'a dyn McpContractProvider,
    /// The flow being compiled, which is the first that the compiler locates.
    main_flow: Option<FlowLocation>,
    lockfile: Option<Result<Lockfile, UnlocatedDiagnostic>>,
    ignore_lockfile: bool,
    /// Keyed by `name@range`, so that a specifier resolves to the same package throughout a compilation.
    selected_packages: BTreeMap<String, SelectedPackage>,
    used_pins: Lockfile,
    accessed_files: BTreeSet<PathBuf>,
    /// The cached FlowSpecs of TypeScript packages, which need no evaluation, keyed by entry path.
    cached_specs: BTreeMap<PathBuf, CachedSpec>,
    /// The contract digests of the TypeScript packages that were evaluated.
    evaluated_contracts: BTreeSet<Digest>,
}

impl<'a> ProjectWorkspace<'a> {
    pub fn new(package_sources: &'a PackageSources, mcp_servers: &'a dyn McpContractProvider) -> Self {
        Self {
            fs_workspace: FsWorkspace::default(),
            package_sources,
            mcp_servers,
            main_flow: None,
            lockfile: None,
            ignore_lockfile: false,
            selected_packages: BTreeMap::new(),
            used_pins: Lockfile::default(),
            accessed_files: BTreeSet::new(),
            cached_specs: BTreeMap::new(),
            evaluated_contracts: BTreeSet::new(),
        }
    }

    /// Creates a workspace that resolves every version and fetches every MCP schema, ignoring the lockfile.
    pub fn without_lockfile(package_sources: &'a PackageSources, mcp_servers: &'a dyn McpContractProvider) -> Self {
        Self { ignore_lockfile: true, ..Self::new(package_sources, mcp_servers) }
    }

    /// Makes the workspace read `buffers`, keyed by canonical path, instead of the corresponding files.
    pub fn with_overlay(mut self, buffers: BTreeMap<PathBuf, std::sync::Arc<str>>) -> Self {
        self.fs_workspace.overlay.0 = buffers;
        self
    }

    /// The flow that was compiled.
    pub fn main_flow(&self) -> Option<&FlowLocation> {
        self.main_flow.as_ref()
    }

    /// The pins that compilation used.
    pub(crate) fn used_pins(&self) -> &Lockfile {
        &self.used_pins
    }

    /// The files that compilation read or bundled.
    pub(crate) fn accessed_files(&self) -> &BTreeSet<PathBuf> {
        &self.accessed_files
    }

    /// Returns the lockfile on disk and the required lockfile, if they differ. Call only after the flow has compiled.
    pub fn diff_lockfile(&self) -> Result<Option<LockfileDiff>, PackageError> {
        let Some(main) = &self.main_flow else { return Ok(None) };
        let old = match Lockfile::load(&main.directory) {
            Err(_) if self.used_pins.is_empty() => return Ok(None),
            old => old?,
        };
        let merged = old.clone().merge(&self.used_pins);
        let new = if merged == self.used_pins || has_shared_lockfile(main) { merged } else { self.used_pins.clone() };
        Ok((new != old && !self.package_sources.cache.contains_path(&main.directory))
            .then_some(LockfileDiff { old, new }))
    }

    /// Updates the lockfile after the flow has compiled, and returns the result of [`ProjectWorkspace::diff_lockfile`].
    pub fn save_lockfile(&self) -> Result<Option<LockfileDiff>, PackageError> {
        let (Some(main), Some(_)) = (&self.main_flow, self.diff_lockfile()?) else { return Ok(None) };
        // Diff again under the directory lock, because another flow in the directory may be adding its own pins.
        let _lock = atomic_write::lock_directory(&main.directory)?;
        let diff = self.diff_lockfile()?;
        if let Some(LockfileDiff { new, .. }) = &diff {
            atomic_write::write_atomically(&main.directory.join(lock::LOCKFILE_NAME), new.to_toml().as_bytes())?;
        }
        Ok(diff)
    }

    /// Caches the FlowSpecs of the evaluated TypeScript packages in `bundle`, to speed up the next compilation.
    pub fn cache_specs(&self, bundle: &Bundle) {
        for contract in &self.evaluated_contracts {
            spec_cache::store_cached_spec(&self.package_sources.cache, bundle, *contract);
        }
    }

    fn load_lockfile(&mut self) -> Result<&Lockfile, UnlocatedDiagnostic> {
        let directory = self.main_flow.as_ref().map(|main| &main.directory).filter(|_| !self.ignore_lockfile);
        let lock = self.lockfile.get_or_insert_with(|| {
            directory.map_or_else(|| Ok(Lockfile::default()), |directory| Lockfile::load(directory))
        });
        lock.as_ref().map_err(Clone::clone)
    }

    fn find_installed_package(&self, name: &str, accepts_version: impl Fn(&str) -> bool) -> Option<InstalledPackage> {
        let flow_directory = self
            .main_flow
            .iter()
            .map(|main| &main.directory)
            .filter(|directory| **directory != self.package_sources.root);
        flow_directory
            .chain([&self.package_sources.root])
            .flat_map(|root| InstalledPackage::find_copies(root, name))
            .find(|copy| accepts_version(&copy.version))
    }

    fn select_package(
        &mut self,
        dependent: &FlowLocation,
        specifier: &PackageSpecifier,
    ) -> Result<SelectedPackage, UnlocatedDiagnostic> {
        if let Some((key, pin)) = find_pin(self.load_lockfile()?, specifier) {
            return self.select_pinned_package(specifier, key, &pin);
        }
        let build_selection = |version, directory, archive| SelectedPackage {
            lock_key: specifier.to_string(),
            version,
            directory,
            archive_digest: archive,
            pinned_digest: None,
        };
        if let Some(copy) =
            self.find_installed_package(&specifier.name, |version| specifier.accepts_installed_version(version))
        {
            let archive = copy
                .read_install_record()
                .map_err(|error| error.into_diagnostic(DiagnosticCode::UnsupportedVersion))?;
            return Ok(build_selection(copy.version, copy.directory, archive.map(|record| record.archive)));
        }
        let diagnostic =
            match self.package_sources.registry.as_ref().map(|registry| (registry, registry.select_release(specifier)))
            {
                Some((registry, Ok(release))) => {
                    let (directory, archive) = self
                        .package_sources
                        .cache
                        .fetch_release(registry, release)
                        .map_err(build_unresolved_version_error)?;
                    return Ok(build_selection(release.version.clone(), directory, Some(archive)));
                }
                Some((registry, Err(error)))
                    if registry.load_index().is_ok_and(|index| !index.find_versions(&specifier.name).is_empty()) =>
                {
                    build_unresolved_version_error(error)
                }
                Some((_, Err(error))) => self.build_not_found_error(specifier, Some(error)),
                None => self.build_not_found_error(specifier, None),
            };
        // Installing a package caches the flows that its lockfile pins, so the package works without a registry.
        let is_dependency = self.main_flow.as_ref().is_some_and(|main| main.directory != dependent.directory);
        match Lockfile::load(&dependent.directory)
            .ok()
            .filter(|_| is_dependency)
            .and_then(|lock| find_pin(&lock, specifier))
        {
            Some((_, pin)) => self.select_pinned_package(specifier, specifier.to_string(), &pin),
            None => Err(diagnostic),
        }
    }

    fn build_not_found_error(
        &self,
        specifier: &PackageSpecifier,
        registry_error: Option<PackageError>,
    ) -> UnlocatedDiagnostic {
        let PackageSpecifier { name, range, .. } = specifier;
        if let Some(copy) = self.find_installed_package(name, |_| true) {
            let message = format!("`{name}` is installed at {}, which does not satisfy `{range}`", copy.version);
            return UnlocatedDiagnostic::new(DiagnosticCode::UnresolvedVersion, message)
                .with_help(format!("run `weir install '{specifier}'`"));
        }
        let message = format!("there is no tool or installed package named `{name}`");
        match registry_error {
            Some(error) => PackageError { message: format!("{message}, and {error}"), ..error }
                .into_diagnostic(DiagnosticCode::UnknownTool),
            None => UnlocatedDiagnostic::new(DiagnosticCode::UnknownTool, message)
                .with_help(format!("run `weir install {name}`, or name a registry in WEIR_REGISTRY")),
        }
    }

    fn select_pinned_package(
        &self,
        specifier: &PackageSpecifier,
        lock_key: String,
        pin: &LockedPackage,
    ) -> Result<SelectedPackage, UnlocatedDiagnostic> {
        let label = format!("{}@{}", specifier.name, pin.version);
        if !specifier.accepts_installed_version(&pin.version) {
            return Err(build_lock_mismatch_error(format!(
                "`weir.lock` pins `{specifier}` to {}, which does not satisfy the range",
                pin.version
            )));
        }
        let installed_directory =
            self.find_installed_package(&specifier.name, |version| version == pin.version).map(|copy| copy.directory);
        let directory = match (
            installed_directory.or_else(|| self.package_sources.cache.find_package(pin.archive?)),
            &self.package_sources.registry,
        ) {
            (Some(directory), _) => directory,
            (None, Some(registry)) => {
                let release = PackageSpecifier::new(&specifier.name, &pin.version)
                    .and_then(|exact| registry.select_release(&exact));
                let fetched = release.and_then(|release| self.package_sources.cache.fetch_release(registry, release));
                let (directory, archive) = fetched.map_err(build_unresolved_version_error)?;
                if pin.archive.is_some_and(|pinned| pinned != archive) {
                    return Err(build_lock_mismatch_error(format!(
                        "{label} in {registry} is not the archive that `weir.lock` pins"
                    )));
                }
                directory
            }
            (None, None) => {
                let message = format!("`weir.lock` pins {label}, which is neither installed nor cached");
                let help = format!("name its registry in WEIR_REGISTRY, or run `weir install {label}`");
                return Err(UnlocatedDiagnostic::new(DiagnosticCode::UnresolvedVersion, message).with_help(help));
            }
        };
        Ok(SelectedPackage {
            lock_key,
            version: pin.version.clone(),
            directory,
            archive_digest: pin.archive,
            pinned_digest: Some(pin.contract),
        })
    }

    fn record_accessed_assets(
        &mut self,
        flow: &FlowLocation,
        assets: BTreeMap<String, Asset>,
    ) -> BTreeMap<String, Asset> {
        self.accessed_files.extend(assets.keys().map(|path| flow.directory.join(path)));
        assets
    }
}

/// Returns the key and pin for `specifier`. A FlowSpec names exact versions, so an exact version also matches any range
/// that is pinned to that version.
fn find_pin(lock: &Lockfile, specifier: &PackageSpecifier) -> Option<(String, LockedPackage)> {
    let prefix = format!("{}@", specifier.name);
    let find_by_version =
        || lock.flows.iter().find(|(key, pin)| key.starts_with(&prefix) && pin.version == specifier.range);
    lock.flows
        .get_key_value(&specifier.to_string())
        .or_else(find_by_version)
        .map(|(key, pin)| (key.clone(), pin.clone()))
}

/// Returns whether the directory of `flow` may contain another flow, whose pins must be preserved.
fn has_shared_lockfile(flow: &FlowLocation) -> bool {
    let may_be_flow = |name: &str| {
        [".yaml", ".yml", ".ts", ".js", ".json"].iter().any(|extension| name.ends_with(extension))
            && !["package.json", "package-lock.json", "tsconfig.json", "weir.d.ts"].contains(&name)
    };
    fs::read_dir(&flow.directory).map_or(true, |entries| {
        entries
            .flatten()
            .any(|entry| entry.path() != flow.entry_path && may_be_flow(&entry.file_name().to_string_lossy()))
    })
}

fn build_unresolved_version_error(error: PackageError) -> UnlocatedDiagnostic {
    error.into_diagnostic(DiagnosticCode::UnresolvedVersion)
}

fn build_lock_mismatch_error(message: String) -> UnlocatedDiagnostic {
    UnlocatedDiagnostic::new(DiagnosticCode::LockMismatch, message)
        .with_help("if you trust the change, accept it with `weir upgrade FLOW`")
}

impl Workspace for ProjectWorkspace<'_> {
    fn locate_flow(&mut self, path: &Path) -> Result<FlowLocation, UnlocatedDiagnostic> {
        let flow = self.fs_workspace.locate_flow(path)?;
        self.main_flow.get_or_insert_with(|| flow.clone());
        self.accessed_files.insert(flow.entry_path.clone());
        self.accessed_files.extend(flow.version.as_ref().map(|_| flow.directory.join("package.json")));
        Ok(flow)
    }

    fn load_source(
        &mut self,
        flow: &FlowLocation,
        sources: &mut SourceMap,
        diagnostics: &mut DiagnosticSink,
    ) -> Result<FlowSource, CompileError> {
        if let Some(cached_spec) = self.cached_specs.get(&flow.entry_path) {
            return Ok(FlowSource::Text(cached_spec.spec.clone()));
        }
        // Not delegated to `fs_workspace`, so that the definition's prompts and imports are added to `accessed_files`.
        if typescript::is_script_entry(flow) {
            return typescript::load_source(self.fs_workspace.overlay.clone(), self, flow, sources, diagnostics);
        }
        self.fs_workspace.load_source(flow, sources, diagnostics)
    }

    fn read_text_file(&mut self, flow: &FlowLocation, path: &str) -> Result<String, UnlocatedDiagnostic> {
        let text = self.fs_workspace.read_text_file(flow, path)?;
        self.accessed_files.insert(flow.directory.join(path).components().collect());
        Ok(text)
    }

    fn is_editable(&mut self, flow: &FlowLocation) -> bool {
        let contains_flow = |package: &SelectedPackage| {
            package.directory.canonicalize().is_ok_and(|directory| flow.directory.starts_with(directory))
        };
        self.fs_workspace.is_editable(flow)
            && !self.package_sources.cache.contains_path(&flow.directory)
            && !self.selected_packages.values().any(contains_flow)
    }

    fn check_function(&mut self, code: &str) -> Result<(), UnlocatedDiagnostic> {
        self.fs_workspace.check_function(code)
    }

    fn load_package_assets(&mut self, flow: &FlowLocation) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic> {
        if let Some(cached_spec) = self.cached_specs.get(&flow.entry_path) {
            return Ok(cached_spec.assets.clone());
        }
        self.fs_workspace.load_package_assets(flow).map(|assets| self.record_accessed_assets(flow, assets))
    }

    fn load_matching_assets(
        &mut self,
        flow: &FlowLocation,
        pattern: &str,
    ) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic> {
        self.fs_workspace.load_matching_assets(flow, pattern).map(|assets| self.record_accessed_assets(flow, assets))
    }

    fn resolve_package(
        &mut self,
        dependent: &FlowLocation,
        name: &str,
        range: &str,
    ) -> Result<ResolvedPackage, UnlocatedDiagnostic> {
        PackageSpecifier::new(name, "*").map_err(|error| error.into_diagnostic(DiagnosticCode::UnknownTool))?;
        let specifier = PackageSpecifier::new(name, range).map_err(build_unresolved_version_error)?;
        let selected = match self.selected_packages.get(&format!("{name}@{range}")) {
            Some(selected) => selected.clone(),
            None => self.select_package(dependent, &specifier)?,
        };
        let resolved = ResolvedPackage {
            version: selected.version.clone(),
            location: self.fs_workspace.locate_flow(&selected.directory)?,
        };
        let flow = &resolved.location;
        if let Some(contract) = selected
            .pinned_digest
            .filter(|_| typescript::is_script_entry(flow) && !self.cached_specs.contains_key(&flow.entry_path))
            && let Some(cached_spec) =
                spec_cache::load_cached_spec(&self.package_sources.cache, &mut self.fs_workspace, flow, contract)
        {
            self.cached_specs.insert(flow.entry_path.clone(), cached_spec);
        }
        self.selected_packages.insert(format!("{name}@{range}"), selected);
        Ok(resolved)
    }

    fn verify_contract_digest(
        &mut self,
        name: &str,
        range: &str,
        resolved: &ResolvedPackage,
        contract: Digest,
        legacy_contract: Option<Digest>,
    ) -> Result<(), UnlocatedDiagnostic> {
        let Some(SelectedPackage { lock_key, version, directory, archive_digest: archive, pinned_digest }) =
            self.selected_packages.get(&format!("{name}@{range}")).cloned()
        else {
            return Ok(());
        };
        // A legacy digest covers neither property order nor an explicit default, so the archive must match too.
        let can_migrate_pin = || {
            pinned_digest == legacy_contract
                && archive.is_none_or(|archive| {
                    self.package_sources.cache.find_package(archive).as_ref() == Some(&directory)
                        || installed::is_unmodified_copy(&directory, archive)
                })
        };
        if let Some(pinned_digest) = pinned_digest.filter(|digest| *digest != contract && !can_migrate_pin()) {
            let description = format!("{name}@{version} in `{}` has the digest {contract}", directory.display());
            return Err(build_lock_mismatch_error(format!("{description}, but `weir.lock` pins {pinned_digest}")));
        }
        if typescript::is_script_entry(&resolved.location)
            && !self.cached_specs.contains_key(&resolved.location.entry_path)
        {
            self.evaluated_contracts.insert(contract);
        }
        self.used_pins.flows.insert(lock_key, LockedPackage { version, contract, archive });
        Ok(())
    }

    fn load_mcp_contract(&mut self, server: &str, tool: &str) -> Result<McpContract, UnlocatedDiagnostic> {
        let key = format!("{server}/{tool}");
        let pinned = self.load_lockfile()?.mcp.get(&key).cloned();
        let mut contract = match self.used_pins.mcp.get(&key).cloned().or(pinned) {
            Some(contract) => contract,
            None => self
                .mcp_servers
                .fetch_contract(server, tool)
                .map_err(|reason| UnlocatedDiagnostic::new(DiagnosticCode::UnknownTool, reason))?,
        };
        // A lockfile may come from a third-party package, so the user's configuration takes precedence.
        contract.read_only = self.mcp_servers.is_read_only(server, tool).unwrap_or(contract.read_only);
        self.used_pins.mcp.insert(key, contract.clone());
        Ok(contract)
    }
}
