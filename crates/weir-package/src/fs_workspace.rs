//! The compiler's [`Workspace`], implemented on the file system.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

use weir_compiler::{
    CompileError, DiagnosticSink, UnlocatedDiagnostic, Workspace,
    source::SourceMap,
    workspace::{FlowLocation, FlowSource},
};
use weir_spec::bundle::Asset;

use crate::{
    assets::{self, AssetCollector},
    installed, layout,
    overlay::FileOverlay,
    typescript,
};

#[derive(Default)]
pub struct FsWorkspace {
    collector: AssetCollector,
    pub(crate) overlay: FileOverlay,
    /// Function sources that passed validation. Generated flows repeat a function many times, and each validation
    /// starts a JavaScript engine.
    validated_functions: HashSet<String>,
}

impl Workspace for FsWorkspace {
    fn locate_flow(&mut self, path: &Path) -> Result<FlowLocation, UnlocatedDiagnostic> {
        layout::locate_flow(path)
    }

    fn load_source(
        &mut self,
        flow: &FlowLocation,
        sources: &mut SourceMap,
        diagnostics: &mut DiagnosticSink,
    ) -> Result<FlowSource, CompileError> {
        if typescript::is_script_entry(flow) {
            return typescript::load_source(self.overlay.clone(), self, flow, sources, diagnostics);
        }
        Ok(FlowSource::Text(self.overlay.read_text_file(&flow.entry_path)?))
    }

    fn read_text_file(&mut self, flow: &FlowLocation, path: &str) -> Result<String, UnlocatedDiagnostic> {
        let path = flow.directory.join(path);
        assets::check_path_containment(&flow.directory, &path)?;
        self.overlay.read_text_file(&path)
    }

    fn is_editable(&mut self, flow: &FlowLocation) -> bool {
        !installed::is_installed_directory(&flow.directory) && !typescript::is_relay_flow(&self.overlay, flow)
    }

    fn check_function(&mut self, code: &str) -> Result<(), UnlocatedDiagnostic> {
        if !self.validated_functions.contains(code) {
            typescript::check_function(code)?;
            self.validated_functions.insert(code.into());
        }
        Ok(())
    }

    fn load_package_assets(&mut self, flow: &FlowLocation) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic> {
        let mut assets = BTreeMap::new();
        if layout::is_package(flow) {
            let package = layout::read_package_json(&flow.directory)?;
            let patterns = package["files"].as_array().into_iter().flatten().filter_map(|pattern| pattern.as_str());
            let (exclude_patterns, include_patterns): (Vec<_>, Vec<_>) =
                patterns.partition(|pattern| pattern.starts_with('!'));
            for pattern in include_patterns.into_iter().chain(["prompts", "scripts"]) {
                assets.extend(self.collector.collect_matching(&flow.directory, normalize_pattern(pattern))?);
            }
            for pattern in exclude_patterns.iter().map(|pattern| &pattern[1..]) {
                // As in npm, a pattern without a slash applies at any depth.
                let depth_prefix = if pattern.trim_end_matches('/').contains('/') { "" } else { "**/" };
                let glob = assets::compile_glob(&format!("{depth_prefix}{}", normalize_pattern(pattern)))?;
                assets.retain(|path: &String, _| !Path::new(path).ancestors().any(|ancestor| glob.is_match(ancestor)));
            }
            if let Some(entry) = flow.entry_path.strip_prefix(&flow.directory).ok().and_then(Path::to_str) {
                assets.insert(entry.into(), self.collector.read_asset(&flow.directory, &flow.entry_path)?);
            }
        }
        Ok(assets)
    }

    fn load_matching_assets(
        &mut self,
        flow: &FlowLocation,
        pattern: &str,
    ) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic> {
        self.collector.collect_matching(&flow.directory, pattern)
    }
}

fn normalize_pattern(pattern: &str) -> &str {
    pattern.trim_start_matches("./").trim_matches('/')
}
