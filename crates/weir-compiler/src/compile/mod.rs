//! Runs the compiler passes over a flow and, recursively, over its sub-flows.

mod assets;
mod flowspec;
#[cfg(test)]
mod tests;
mod tools;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use foldhash::HashMap;
use weir_spec::{
    Builtin, Bundle, Digest, FlowSpec,
    bundle::{Asset, BundledFlow, ResultMetadata},
    contract::BuiltinContract,
    expr::{Expr, Span},
    flowspec::is_valid_id,
    legacy_digests::LegacyDigestMap,
};

use crate::{
    CompileError, Diagnostic, DiagnosticSink, Workspace, ast, canonical,
    check::{self, InferredTypes},
    emit,
    graph::{self, DependencyGraph},
    lower,
    output_files::{NameCollision, OutputFileChecker, OutputFileNames},
    reachability,
    read::FlowReader,
    script_lints::{self, LintLevel, ScriptLint},
    source::{SourceMap, SourceNode},
    tool::{ResolvedTool, ToolKind},
    types::Type,
    workspace::{FlowLocation, FlowSource},
    yaml,
};

pub struct CompiledFlow {
    pub spec: FlowSpec,
    pub contract_digest: Digest,
    pub bundle: Bundle,
    /// In the order of the FlowSpec's steps.
    pub steps: Vec<StepInfo>,
    pub output_type: Type,
    pub warnings: Vec<Diagnostic>,
}

/// Information about a step that the FlowSpec does not store.
pub struct StepInfo {
    pub output_type: Type,
    pub file: String,
    pub line: usize,
}

/// Returns the diagnostics of the flow at `path`, skipping the work that only a bundle requires.
pub fn check_flow(workspace: &mut dyn Workspace, path: &Path) -> Vec<Diagnostic> {
    let result = Compiler::run_passes(workspace, path, |compiler, checked| {
        if checked.loaded_spec.is_some() {
            compiler.canonicalize_flow(&checked)?;
        }
        Ok(compiler.take_warnings())
    });
    let (Ok(diagnostics) | Err(diagnostics)) = result;
    diagnostics
}

pub fn compile_flow(workspace: &mut dyn Workspace, path: &Path) -> Result<CompiledFlow, Vec<Diagnostic>> {
    Compiler::run_passes(workspace, path, |compiler, checked| {
        let CanonicalFlow { bundled_flow, source_step_indexes } = compiler.canonicalize_flow(&checked)?;
        let version = checked.flow.version.as_deref().or(checked.location.version.as_deref()).unwrap_or("0.0.0");
        let bundle = Bundle::from_flows(
            &bundled_flow,
            compiler.collect_sub_flows(&bundled_flow),
            &build_result_metadata(&checked.types.output),
            version,
        );
        let build_step_info = |step_index: usize| {
            let location = compiler.sources.locate_span(checked.steps[step_index].id.span);
            StepInfo {
                output_type: checked.types.step_outputs[step_index].clone(),
                file: location.file.into(),
                line: location.line,
            }
        };
        let steps = source_step_indexes.into_iter().map(build_step_info).collect();
        Ok(CompiledFlow {
            contract_digest: bundled_flow.compute_contract_digest(),
            spec: bundled_flow.spec,
            bundle,
            steps,
            output_type: checked.types.output,
            warnings: compiler.take_warnings(),
        })
    })
}

/// Checks `text` as the source of the flow at `path`, and returns the type on which it reads `check::PROBE_FIELD`.
pub(crate) fn probe_type(workspace: &mut dyn Workspace, path: &Path, text: String) -> Result<Type, Vec<Diagnostic>> {
    let mut compiler = Compiler { source_override: Some(text), ..Compiler::new(workspace) };
    if let Ok(location) = compiler.workspace.locate_flow(path) {
        // The probed type is recorded even if the flow has errors.
        let _ = compiler.analyze_flow(location);
    }
    compiler.diagnostics.probed_type.take().ok_or_else(|| compiler.diagnostics.into_diagnostics(&compiler.sources))
}

/// Resolves `reference` as the `use` of a step in the flow at `path`.
pub(crate) fn find_tool(workspace: &mut dyn Workspace, path: &Path, reference: &str) -> Option<ResolvedTool> {
    let location = workspace.locate_flow(path).ok()?;
    Compiler::new(workspace).resolve_tool(reference, &location).ok()
}

fn build_result_metadata(output: &Type) -> ResultMetadata {
    let wraps_result = !matches!(output, Type::Object(_)) || output.has_untyped_object();
    let result = if wraps_result { Type::new_record([("value", output.clone())]) } else { output.clone() };
    let get_verdict_type = |member: &Type| {
        if let Type::Object(object_type) = member
            && !object_type.allows_other_types
        {
            object_type.find_field("verdict").map(|field| field.ty.clone())
        } else {
            None
        }
    };
    let verdicts = output
        .members()
        .iter()
        .map(get_verdict_type)
        .collect::<Option<Vec<_>>>()
        .and_then(|types| Type::new_union(types).collect_literals());
    let verdicts = verdicts
        .filter(|verdicts| verdicts.len() <= 64 && verdicts.iter().all(|verdict| is_valid_id(verdict)))
        .unwrap_or_default();
    ResultMetadata { result_schema: result.to_schema(), wraps_result, verdicts }
}

/// A flow that passed all checks.
struct CheckedFlow {
    location: FlowLocation,
    span: Span,
    flow: ast::FlowAst,
    steps: Vec<ast::StepAst>,
    tools: Vec<Rc<ResolvedTool>>,
    graph: DependencyGraph,
    types: InferredTypes,
    assets: BTreeMap<String, Asset>,
    output_files: OutputFileNames,
    /// Set if the source is a FlowSpec file, which is then the result of the compilation.
    loaded_spec: Option<FlowSpec>,
}

/// The parsed source of a flow.
struct ParsedSource {
    tree: SourceNode,
    /// Set if the source is a FlowSpec file. `tree` is then its YAML rendering.
    loaded_spec: Option<FlowSpec>,
}

struct CanonicalFlow {
    bundled_flow: BundledFlow,
    /// For each step of `bundled_flow`, its index in `CheckedFlow::steps`.
    source_step_indexes: Vec<usize>,
}

/// The interface of a compiled flow that a `use` references.
#[derive(Clone)]
struct CompiledSubflow {
    contract_digest: Digest,
    output: Type,
    output_files: OutputFileNames,
}

struct Compiler<'a> {
    workspace: &'a mut dyn Workspace,
    sources: SourceMap,
    diagnostics: DiagnosticSink,
    /// The flows being compiled, outermost first.
    flow_stack: Vec<FlowLocation>,
    /// The compilation result of each sub-flow, by entry path.
    compiled_subflows: HashMap<PathBuf, Result<CompiledSubflow, CompileError>>,
    /// Also has the form that each flow had in release 0.1.0, which a FlowSpec file may pin.
    bundled_flows: BTreeMap<Digest, BundledFlow>,
    legacy_digests: LegacyDigestMap,
    /// Source text that replaces the root flow's file contents.
    source_override: Option<String>,
    /// [`Builtin::contracts`], except in tests of version selection.
    list_contracts: fn(Builtin) -> &'static [BuiltinContract],
}

impl<'a> Compiler<'a> {
    fn new(workspace: &'a mut dyn Workspace) -> Self {
        Self {
            workspace,
            sources: SourceMap::default(),
            diagnostics: DiagnosticSink::default(),
            flow_stack: Vec::new(),
            compiled_subflows: HashMap::default(),
            bundled_flows: BTreeMap::new(),
            legacy_digests: BTreeMap::new(),
            source_override: None,
            list_contracts: Builtin::contracts,
        }
    }

    fn run_passes<T>(
        workspace: &'a mut dyn Workspace,
        path: &Path,
        finish: impl FnOnce(&mut Self, CheckedFlow) -> Result<T, CompileError>,
    ) -> Result<T, Vec<Diagnostic>> {
        let build_file_diagnostics = |diagnostic| vec![Diagnostic::for_file(path.display().to_string(), diagnostic)];
        let location = workspace.locate_flow(path).map_err(build_file_diagnostics)?;
        let mut compiler = Self::new(workspace);
        let result = compiler.analyze_flow(location).and_then(|checked| finish(&mut compiler, checked));
        result.map_err(|error| match error {
            CompileError::Reported => compiler.diagnostics.into_diagnostics(&compiler.sources),
            CompileError::Unlocated(diagnostic) => build_file_diagnostics(diagnostic),
        })
    }

    /// Returns the flows that `main_flow` requires, directly or indirectly.
    fn collect_sub_flows(&self, main_flow: &BundledFlow) -> BTreeMap<Digest, &BundledFlow> {
        let mut sub_flows = BTreeMap::new();
        let mut pending_flows = vec![main_flow];
        while let Some(flow) = pending_flows.pop() {
            for digest in flow.spec.requires.iter().map(|requirement| requirement.contract_digest) {
                if let Some(sub_flow) = self.bundled_flows.get(&digest)
                    && sub_flows.insert(digest, sub_flow).is_none()
                {
                    pending_flows.push(sub_flow);
                }
            }
        }
        sub_flows
    }

    /// Requires that no error has been reported.
    fn take_warnings(&mut self) -> Vec<Diagnostic> {
        std::mem::take(&mut self.diagnostics).into_diagnostics(&self.sources)
    }

    fn parse_source(&mut self, location: &FlowLocation) -> Result<ParsedSource, CompileError> {
        let source = match self.source_override.take() {
            Some(text) => FlowSource::Text(text),
            None => self.workspace.load_source(location, &mut self.sources, &mut self.diagnostics)?,
        };
        let text = match source {
            FlowSource::Text(text) => text,
            FlowSource::Tree(tree) => return Ok(ParsedSource { tree, loaded_spec: None }),
        };
        let loaded_spec = flowspec::parse_flowspec(&text)?;
        let name = location.display_path.display();
        let (name, text) = match &loaded_spec {
            Some(spec) => (format!("{name} (as YAML)"), emit::to_yaml(spec)),
            None => (name.to_string(), text),
        };
        let (text, base_offset) = self.sources.add_file(name, &text);
        let tree = yaml::parse_yaml(&text, base_offset, &mut self.diagnostics).ok_or(CompileError::Reported)?;
        Ok(ParsedSource { tree, loaded_spec })
    }

    fn analyze_flow(&mut self, location: FlowLocation) -> Result<CheckedFlow, CompileError> {
        let initial_error_count = self.diagnostics.error_count();
        let ParsedSource { tree, loaded_spec } = self.parse_source(&location)?;
        let span = Span { end: tree.span.start, ..tree.span };
        let mut flow =
            FlowReader::new(self.workspace, &location, &mut self.sources, &mut self.diagnostics).read_flow(&tree);
        drop(tree);
        let Ok(mut steps) =
            lower::lower_entries(std::mem::take(&mut flow.entries), flow.output.as_mut(), &mut self.diagnostics)
        else {
            return Err(CompileError::Reported);
        };

        self.flow_stack.push(location.clone());
        let mut tool_cache = HashMap::default();
        let mut tools: Vec<_> =
            steps.iter().map(|step| self.resolve_tool_cached(&step.tool, &location, &mut tool_cache)).collect();
        self.flow_stack.pop();

        let mut graph = graph::build_graph(&mut steps, flow.output.as_mut(), &mut self.diagnostics);
        if lower::add_approval_conditions(&mut steps, &mut graph, &mut self.diagnostics).is_err() {
            return Err(CompileError::Reported);
        }
        let types = check::check_types(
            &flow.inputs,
            &steps,
            &mut tools,
            &graph.topological_order,
            flow.output.as_ref(),
            &self.sources,
            &mut self.diagnostics,
        );
        reachability::check_reachability(
            &steps,
            &graph.topological_order,
            flow.output.as_ref(),
            &types.nullable_operands,
            &mut self.diagnostics,
        );
        let (output_files, collisions) = OutputFileChecker::new(&steps, &graph, &types.nullable_operands)
            .check_names(self.flow_stack.is_empty(), |step_index| Some(&tools[step_index].as_ref()?.output_files));
        let lints = script_lints::lint_scripts(&steps, flow.output.as_ref(), &mut self.sources);
        let is_editable = !(collisions.is_empty() && lints.is_empty())
            && loaded_spec.is_none()
            && self.workspace.is_editable(&location);
        for ScriptLint { span, diagnostic, level } in lints {
            match (level, is_editable) {
                (LintLevel::Error, true) => {
                    self.diagnostics.add_diagnostic(span, diagnostic);
                }
                (LintLevel::Error, false) | (LintLevel::Warning, true) => {
                    self.diagnostics.add_warning(span, diagnostic)
                }
                (LintLevel::Warning, false) => {}
            }
        }
        for NameCollision { span, diagnostic, is_advisory } in collisions {
            if is_editable && !is_advisory {
                self.diagnostics.add_diagnostic(span, diagnostic);
            } else {
                self.diagnostics.add_warning(span, diagnostic);
            }
        }
        let assets = self.collect_assets(&location, &flow, &steps)?;
        let tools = tools
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .filter(|_| self.diagnostics.error_count() == initial_error_count);
        let tools = tools.ok_or(CompileError::Reported)?;
        Ok(CheckedFlow { location, span, flow, steps, tools, graph, types, assets, output_files, loaded_spec })
    }

    fn canonicalize_flow(&mut self, checked: &CheckedFlow) -> Result<CanonicalFlow, CompileError> {
        let (spec, source_step_indexes) = match &checked.loaded_spec {
            Some(spec) => {
                if let Err((span, diagnostic)) = flowspec::verify_flowspec(spec, checked, &self.legacy_digests) {
                    self.diagnostics.add_diagnostic(span, diagnostic);
                    return Err(CompileError::Reported);
                }
                (spec.clone(), (0..spec.steps.len()).collect())
            }
            None => build_flowspec(checked).ok_or(CompileError::Reported)?,
        };
        let mcp_contracts = checked.tools.iter().filter_map(|tool| {
            if let ToolKind::Mcp(contract) = &tool.kind { Some((&tool.reference, contract.clone())) } else { None }
        });
        Ok(CanonicalFlow {
            bundled_flow: BundledFlow {
                spec,
                assets: checked.assets.clone(),
                mcp_contracts: mcp_contracts.collect::<BTreeMap<_, _>>().into_values().collect(),
            },
            source_step_indexes,
        })
    }
}

/// Returns the canonical FlowSpec and, for each of its steps, the index in `checked.steps`.
fn build_flowspec(checked: &CheckedFlow) -> Option<(FlowSpec, Vec<usize>)> {
    let (steps, requires) =
        canonical::canonicalize_steps(&checked.steps, &checked.tools, &checked.graph, &checked.types.free_text);
    let (step_indexes, steps) = steps.into_iter().unzip();
    let flow = &checked.flow;
    let output = flow.output.as_ref().map(Expr::to_template).filter(|output| !output.is_null());
    let spec =
        FlowSpec::new(flow.name.clone()?, flow.description.clone(), flow.inputs.clone(), steps, output, requires);
    Some((spec, step_indexes))
}
