//! Resolves a step's `use` to a tool. A sub-flow is compiled when it is first resolved.

use std::rc::Rc;

use foldhash::HashMap;
use nodejs_semver::{Range, Version};
use strum::VariantNames;
use weir_spec::{Builtin, Text, contract::McpContract, expr::Identifier, limits};
use weir_suggest::{find_closest, find_suggestion};

use super::{CanonicalFlow, CompiledSubflow, Compiler};
use crate::{
    CompileError, DiagnosticCode, Help, UnlocatedDiagnostic, fix::QuickFix, tool::ResolvedTool, workspace::FlowLocation,
};

impl Compiler<'_> {
    pub(super) fn resolve_tool_cached(
        &mut self,
        name: &Identifier,
        importer: &FlowLocation,
        tool_cache: &mut HashMap<Text, Result<Rc<ResolvedTool>, CompileError>>,
    ) -> Option<Rc<ResolvedTool>> {
        let result =
            tool_cache.entry(name.text.clone()).or_insert_with(|| self.resolve_tool(&name.text, importer).map(Rc::new));
        match result {
            Ok(tool) => Some(tool.clone()),
            Err(CompileError::Reported) => None,
            Err(CompileError::Unlocated(diagnostic)) => {
                self.diagnostics.add_diagnostic(name.span, diagnostic.clone());
                None
            }
        }
    }

    pub(super) fn resolve_tool(
        &mut self,
        reference: &str,
        importer: &FlowLocation,
    ) -> Result<ResolvedTool, CompileError> {
        if reference.is_empty() {
            // The reader has reported the missing `use`.
            return Err(CompileError::Reported);
        }
        if let Some(qualified_name) = reference.strip_prefix(McpContract::REFERENCE_PREFIX) {
            let (server, tool) = qualified_name.split_once('/').ok_or_else(|| {
                UnlocatedDiagnostic::new(DiagnosticCode::Syntax, "an MCP tool is written `mcp:server/tool`")
            })?;
            return Ok(ResolvedTool::from_mcp(reference.into(), self.workspace.load_mcp_contract(server, tool)?));
        }
        if reference.starts_with("./") || reference.starts_with("../") {
            let location = self
                .workspace
                .locate_flow(&importer.directory.join(reference))
                .map_err(|diagnostic| UnlocatedDiagnostic { code: DiagnosticCode::UnknownTool, ..diagnostic })?;
            return self.compile_subflow(normalize_path(reference), location);
        }
        let (name, range) = reference.rsplit_once('@').filter(|(name, _)| !name.is_empty()).unwrap_or((reference, "*"));
        if let Ok(builtin) = name.parse::<Builtin>() {
            return Ok(self.resolve_builtin(builtin, range)?);
        }
        let package =
            self.workspace.resolve_package(importer, name, range).map_err(|diagnostic| match diagnostic.code {
                DiagnosticCode::UnknownTool if name.ends_with(".yaml") || name.ends_with(".ts") => {
                    let path = format!("./{name}");
                    diagnostic.with_help(Help::with_fix(
                        format!("a path starts with `./`: `{path}`"),
                        QuickFix::Replace(path),
                    ))
                }
                DiagnosticCode::UnknownTool
                    if diagnostic.help.is_none() || find_closest(name, Builtin::VARIANTS.iter().copied()).is_some() =>
                {
                    UnlocatedDiagnostic {
                        help: find_suggestion(name, Builtin::VARIANTS.iter().copied()).map(Help::from),
                        ..diagnostic
                    }
                }
                _ => diagnostic,
            })?;
        let tool = self.compile_subflow(format!("{name}@{}", package.version), package.location.clone())?;
        let legacy_digest = self.legacy_digests.get(&tool.contract_digest()).copied();
        self.workspace.verify_contract_digest(name, range, &package, tool.contract_digest(), legacy_digest)?;
        Ok(tool)
    }

    /// Returns the newest version of `builtin` in `range`. The checker may select one of its `older_versions` instead.
    fn resolve_builtin(&self, builtin: Builtin, range: &str) -> Result<ResolvedTool, UnlocatedDiagnostic> {
        let contracts = (self.list_contracts)(builtin);
        let is_in_range = |version: &str| {
            range == "*"
                || Range::parse(range)
                    .is_ok_and(|range| Version::parse(version).is_ok_and(|version| range.satisfies(&version)))
        };
        let candidates: Vec<_> = contracts.iter().filter(|contract| is_in_range(contract.version)).collect();
        ResolvedTool::from_contracts(&candidates).ok_or_else(|| {
            let name = builtin.name();
            let versions: Vec<_> = contracts.iter().map(|contract| contract.version).collect();
            UnlocatedDiagnostic::new(
                DiagnosticCode::UnresolvedVersion,
                format!("no version of `{name}` satisfies `{range}`"),
            )
            .with_help(format!(
                "the built-in `{name}` is version {}; upgrade Weir for a later version",
                versions.join(" or ")
            ))
        })
    }

    fn compile_subflow(&mut self, reference: String, location: FlowLocation) -> Result<ResolvedTool, CompileError> {
        if let Some(start) = self.flow_stack.iter().position(|ancestor| ancestor.entry_path == location.entry_path) {
            let path: Vec<_> = self.flow_stack[start..]
                .iter()
                .chain([&location])
                .map(|flow| flow.display_path.display().to_string())
                .collect();
            return Err(UnlocatedDiagnostic::new(
                DiagnosticCode::Cycle,
                format!("these flows use each other: {}", path.join(" -> ")),
            )
            .into());
        }
        if self.flow_stack.len() >= limits::MAX_FLOW_DEPTH {
            return Err(UnlocatedDiagnostic::new(
                DiagnosticCode::LimitExceeded,
                format!("sub-flows are nested more than {} deep", limits::MAX_FLOW_DEPTH),
            )
            .into());
        }
        let entry_path = location.entry_path.clone();
        if !self.compiled_subflows.contains_key(&entry_path) {
            let subflow = self.compile_and_bundle_flow(location);
            self.compiled_subflows.insert(entry_path.clone(), subflow);
        }
        let CompiledSubflow { contract_digest, output, output_files } = self.compiled_subflows[&entry_path].clone()?;
        Ok(ResolvedTool::from_flow(
            reference.into(),
            contract_digest,
            &self.bundled_flows[&contract_digest].spec.inputs,
            output,
            output_files,
        ))
    }

    fn compile_and_bundle_flow(&mut self, location: FlowLocation) -> Result<CompiledSubflow, CompileError> {
        let checked = self.analyze_flow(location)?;
        let CanonicalFlow { bundled_flow, .. } = self.canonicalize_flow(&checked)?;
        let contract_digest = bundled_flow.compute_contract_digest();
        if let Some(legacy_flow) = bundled_flow.to_legacy_form(&self.legacy_digests) {
            let legacy_digest = legacy_flow.compute_contract_digest();
            self.legacy_digests.insert(contract_digest, legacy_digest);
            self.bundled_flows.insert(legacy_digest, legacy_flow);
        }
        self.bundled_flows.insert(contract_digest, bundled_flow);
        Ok(CompiledSubflow { contract_digest, output: checked.types.output, output_files: checked.output_files })
    }
}

fn normalize_path(path: &str) -> String {
    let mut segments: Vec<&str> = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." if segments.last().is_some_and(|last| *last != "..") => {
                segments.pop();
            }
            _ => segments.push(segment),
        }
    }
    format!("{}{}", if segments.first() == Some(&"..") { "" } else { "./" }, segments.join("/"))
}
