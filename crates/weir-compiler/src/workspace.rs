//! The interface through which the compiler performs all I/O.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use weir_spec::{Digest, bundle::Asset, contract::McpContract};

use crate::{
    CompileError, DiagnosticCode, DiagnosticSink, UnlocatedDiagnostic,
    source::{SourceMap, SourceNode},
};

/// The paths and the package version of one flow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlowLocation {
    /// The entry file, normalized so that every reference to the flow yields the same path.
    pub entry_path: PathBuf,
    /// The entry file's path as diagnostics display it.
    pub display_path: PathBuf,
    /// The base directory of the flow's relative paths.
    pub directory: PathBuf,
    /// The version of the flow's package.
    pub version: Option<String>,
}

impl FlowLocation {
    /// Formats `path`, which is relative to the flow's directory, for display in diagnostics.
    pub fn format_display_path(&self, path: &str) -> String {
        let entry_depth = self.entry_path.strip_prefix(&self.directory).map_or(1, |entry| entry.components().count());
        self.display_path.ancestors().nth(entry_depth).unwrap_or(&self.directory).join(path).display().to_string()
    }
}

pub enum FlowSource {
    /// YAML, or a FlowSpec.
    Text(String),
    /// The output of another front end, with spans into the source map.
    Tree(SourceNode),
}

/// The package that a name and a version range resolve to.
pub struct ResolvedPackage {
    pub version: String,
    pub location: FlowLocation,
}

pub trait Workspace {
    /// Locates the flow at `path`, which is a file or a package directory.
    fn locate_flow(&mut self, path: &Path) -> Result<FlowLocation, UnlocatedDiagnostic>;

    /// Loads the source of `flow`. A front end adds its files to `sources` and its errors to `diagnostics`.
    fn load_source(
        &mut self,
        flow: &FlowLocation,
        sources: &mut SourceMap,
        diagnostics: &mut DiagnosticSink,
    ) -> Result<FlowSource, CompileError>;

    /// Reads the text file at `path`, which is relative to the directory of `flow`.
    fn read_text_file(&mut self, flow: &FlowLocation, path: &str) -> Result<String, UnlocatedDiagnostic>;

    /// Loads the files that a package always bundles. A standalone flow file has none.
    fn load_package_assets(&mut self, flow: &FlowLocation) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic>;

    /// Loads the files in the directory of `flow` that match `pattern`: a glob, a file path or a directory path.
    fn load_matching_assets(
        &mut self,
        flow: &FlowLocation,
        pattern: &str,
    ) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic>;

    /// Returns whether the user maintains the source of `flow`. In any other flow, a violation of a rule that was added
    /// after Weir's first release is a warning.
    fn is_editable(&mut self, _flow: &FlowLocation) -> bool {
        true
    }

    /// Resolves `name@range` for the flow `importer`.
    fn resolve_package(
        &mut self,
        _importer: &FlowLocation,
        name: &str,
        _range: &str,
    ) -> Result<ResolvedPackage, UnlocatedDiagnostic> {
        Err(UnlocatedDiagnostic::new(DiagnosticCode::UnknownTool, format!("there is no tool named `{name}`")))
    }

    /// Verifies against the lock the `contract_digest` of a `package` that [`Workspace::resolve_package`] returned.
    /// `legacy_digest` is the digest that the same source had in release 0.1.0, if that differs.
    fn verify_contract_digest(
        &mut self,
        _name: &str,
        _range: &str,
        _package: &ResolvedPackage,
        _contract_digest: Digest,
        _legacy_digest: Option<Digest>,
    ) -> Result<(), UnlocatedDiagnostic> {
        Ok(())
    }

    /// Checks that the `code` of a `js` step is a function. The compiler has no JavaScript parser.
    fn check_function(&mut self, _code: &str) -> Result<(), UnlocatedDiagnostic> {
        Ok(())
    }

    fn load_mcp_contract(&mut self, server: &str, _tool: &str) -> Result<McpContract, UnlocatedDiagnostic> {
        Err(UnlocatedDiagnostic::new(
            DiagnosticCode::UnknownTool,
            format!("`weir.toml` does not define the MCP server `{server}`"),
        ))
    }
}

/// An in-memory workspace that maps file paths to their contents.
#[derive(Default)]
pub struct MemoryWorkspace(pub BTreeMap<String, String>);

impl MemoryWorkspace {
    pub fn new<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self(files.into_iter().map(|(path, text)| (path.into(), text.into())).collect())
    }

    fn read_file(&self, path: &Path) -> Result<&String, UnlocatedDiagnostic> {
        let file = self.0.iter().find(|(name, _)| Path::new(name) == path.strip_prefix(".").unwrap_or(path));
        file.map(|(_, text)| text).ok_or_else(|| {
            UnlocatedDiagnostic::new(DiagnosticCode::UnknownReference, format!("there is no file `{}`", path.display()))
        })
    }
}

impl Workspace for MemoryWorkspace {
    fn locate_flow(&mut self, path: &Path) -> Result<FlowLocation, UnlocatedDiagnostic> {
        self.read_file(path)?;
        let entry: PathBuf = path.strip_prefix(".").unwrap_or(path).components().collect();
        Ok(FlowLocation {
            directory: entry.parent().unwrap_or(path).into(),
            display_path: entry.clone(),
            entry_path: entry,
            version: None,
        })
    }

    fn load_source(
        &mut self,
        flow: &FlowLocation,
        _: &mut SourceMap,
        _: &mut DiagnosticSink,
    ) -> Result<FlowSource, CompileError> {
        Ok(FlowSource::Text(self.read_file(&flow.entry_path)?.clone()))
    }

    fn read_text_file(&mut self, flow: &FlowLocation, path: &str) -> Result<String, UnlocatedDiagnostic> {
        self.read_file(&flow.directory.join(path)).cloned()
    }

    fn load_package_assets(&mut self, _: &FlowLocation) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic> {
        Ok(BTreeMap::new())
    }

    fn load_matching_assets(
        &mut self,
        flow: &FlowLocation,
        pattern: &str,
    ) -> Result<BTreeMap<String, Asset>, UnlocatedDiagnostic> {
        let build_asset =
            |text: String| (pattern.to_owned(), Asset { bytes: text.into_bytes().into(), is_executable: false });
        Ok(self.read_text_file(flow, pattern).into_iter().map(build_asset).collect())
    }
}
