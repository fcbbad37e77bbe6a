//! Caches the FlowSpecs of pinned TypeScript packages, so that their definitions need not be evaluated again.
//!
//! Invariant: a cache entry is used only if the entry and the package's current files hash to the pinned contract
//! digest. A stale, corrupt or missing entry therefore only costs time.

use std::{collections::BTreeMap, fs};

use serde::{Deserialize, Serialize};
use weir_compiler::{
    Workspace,
    workspace::{FlowLocation, MemoryWorkspace},
};
use weir_spec::{
    Bundle, Digest, FlowSpec,
    bundle::{self, Asset, BundledFlow},
};

use crate::{atomic_write, cache::PackageCache, fs_workspace::FsWorkspace};

/// A cache entry. Serialized as JSON at [`PackageCache::get_spec_path`].
#[derive(Serialize, Deserialize)]
struct SpecCacheFile {
    spec: String,
    files: Vec<String>,
}

pub(crate) struct CachedSpec {
    pub(crate) spec: String,
    pub(crate) assets: BTreeMap<String, Asset>,
}

pub(crate) fn load_cached_spec(
    cache: &PackageCache,
    workspace: &mut FsWorkspace,
    flow: &FlowLocation,
    contract: Digest,
) -> Option<CachedSpec> {
    let SpecCacheFile { spec, files } = serde_json::from_slice(&fs::read(cache.get_spec_path(contract)).ok()?).ok()?;
    let mut assets = workspace.load_package_assets(flow).ok()?;
    for file in files.iter().filter(|file| bundle::is_portable_path(file)) {
        if !assets.contains_key(file) {
            assets.extend(workspace.load_matching_assets(flow, &globset::escape(file)).ok()?);
        }
    }
    let bundled_flow = BundledFlow { spec: FlowSpec::from_json(&spec).ok()?, assets, mcp_contracts: Vec::new() };
    (bundled_flow.compute_contract_digest() == contract).then_some(CachedSpec { spec, assets: bundled_flow.assets })
}

/// Caches the flow in `bundle` whose digest is `contract`, if its FlowSpec compiles with only its own files. This
/// excludes a flow that uses other flows, because its FlowSpec lacks the ranges by which the lockfile is keyed.
pub(crate) fn store_cached_spec(cache: &PackageCache, bundle: &Bundle, contract: Digest) -> Option<()> {
    /// Not a portable path, so it cannot collide with a file of the package.
    const VIRTUAL_ENTRY_PATH: &str = "memo:spec";
    let spec = bundle.read_spec(Some(contract)).ok()?.to_canonical_json();
    let assets_prefix = format!("{}{}/", bundle::format_flow_prefix(Some(contract)), bundle::ASSETS_DIRECTORY);
    let files: Vec<_> = bundle.files().keys().filter_map(|path| path.strip_prefix(&assets_prefix)).collect();
    let mut isolated_workspace =
        MemoryWorkspace::new(files.iter().map(|file| (*file, "")).chain([(VIRTUAL_ENTRY_PATH, &*spec)]));
    let diagnostics = weir_compiler::check_flow(&mut isolated_workspace, VIRTUAL_ENTRY_PATH.as_ref());
    // A flow with warnings is not cached, so that they point at its source.
    diagnostics.is_empty().then_some(())?;
    let cache_file = SpecCacheFile { spec, files: files.into_iter().map(Into::into).collect() };
    atomic_write::write_atomically(&cache.get_spec_path(contract), &serde_json::to_vec(&cache_file).ok()?).ok()
}
