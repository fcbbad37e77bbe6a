//! Lowers an evaluated TypeScript definition to the source tree of a YAML flow.
//!
//! Invariant: a `step.use` step reaches [`FlowReader`] unchanged, so a flow has the same digest in both languages.
//! Relay's step kinds are lowered to built-in tools, `when` and `needs`, so no later pass handles them.
//!
//! Every string in a generated step (ids, expression text, field names, messages, JavaScript) is hashed in FlowSpecs.
//! Changing one changes flow digests.

mod agents;
mod ask;
mod command;
mod edge;
mod handoffs;
mod inputs;
mod node_builder;
mod prompt;
mod routes;
mod script;
mod step_table;
mod steps;
mod template;

use std::collections::{BTreeMap, BTreeSet};

use inputs::DefinitionInputs;
use node_builder::MapBuilder;
use step_table::StepTable;
use weir_spec::{
    bundle::{Asset, is_portable_path},
    expr::Span,
};

use crate::{
    DiagnosticCode, DiagnosticSink, Workspace,
    read::FlowReader,
    source::{SourceMap, SourceNode},
    workspace::FlowLocation,
};

const DEFINITION_FIELDS: [&str; 9] =
    ["name", "version", "description", "input", "inputs", "steps", "output", "files", "start"];

/// Lowers `definition`, the argument of `defineFlow`. `imports` are the paths of its source files, which are bundled.
///
/// Returns `None` if the steps cannot be sorted topologically. After any other error, lowering continues so that later
/// passes can report their errors too.
pub fn lower_definition(
    definition: &SourceNode,
    imports: impl IntoIterator<Item = String>,
    workspace: &mut dyn Workspace,
    location: &FlowLocation,
    sources: &mut SourceMap,
    diagnostics: &mut DiagnosticSink,
) -> Option<SourceNode> {
    let mut reader = FlowReader::new(workspace, location, sources, diagnostics);
    reader.read_fields(definition, "a flow", &DEFINITION_FIELDS, &["steps"])?;
    let inputs = DefinitionInputs::from_definition(definition, &mut reader);
    let mut step_table = StepTable::from_definition(definition, &mut reader)?;
    routes::connect_steps(&mut step_table, &mut reader)?;
    let extra_files = imports.into_iter().collect();
    let mut lowerer = DefinitionLowerer {
        reader,
        step_table: &step_table,
        inputs: &inputs,
        extra_files,
        package_assets: None,
        predecessor_cache: Default::default(),
    };
    let steps = inputs.prepend_validation_steps(lowerer.lower_entries(&step_table.entries), definition.span);

    let globs = definition.get("files").map(|files| lowerer.reader.read_names(files, "`files`")).unwrap_or_default();
    let globs = globs.into_iter().map(|glob| SourceNode::new_string(glob.text, glob.span));
    let files = globs.chain(lowerer.extra_files.iter().map(|path| SourceNode::new_string(&**path, definition.span)));
    let flow = MapBuilder::pick_fields(definition, &["name", "version", "description"])
        .with_optional_field("inputs", inputs.declarations.clone())
        .with_optional_field("output", definition.get("output").map(|output| inputs.rewrite_input_references(output)))
        .with_field("files", SourceNode::new_list(files, definition.span))
        .with_field("steps", steps);
    Some(flow.build())
}

struct DefinitionLowerer<'a> {
    reader: FlowReader<'a>,
    step_table: &'a StepTable,
    inputs: &'a DefinitionInputs,
    /// Files to bundle in addition to those in the flow's `files`.
    extra_files: BTreeSet<String>,
    /// The assets that the package bundles by default, loaded lazily.
    package_assets: Option<BTreeMap<String, Asset>>,
    /// Pairs of step indexes `(first, second)` for which `is_predecessor` returned true.
    predecessor_cache: foldhash::HashSet<(usize, usize)>,
}

impl DefinitionLowerer<'_> {
    fn report_error(&mut self, code: DiagnosticCode, span: Span, message: String, help: Option<String>) {
        self.reader.diagnostics.report_error(code, span, message).set_optional_help(help);
    }

    fn is_bundled(&mut self, path: &str) -> bool {
        let FlowReader { workspace, location, .. } = &mut self.reader;
        self.package_assets
            .get_or_insert_with(|| workspace.load_package_assets(location).unwrap_or_default())
            .contains_key(path)
    }

    /// Bundles each file or directory of the package that `template` references as `{{flowDir}}/path`.
    fn bundle_referenced_files(&mut self, template: &str) {
        for suffix in template.split("flowDir").skip(1) {
            let Some(rest) = suffix.trim_start().strip_prefix("}}/") else { continue };
            let end = rest.find(|c: char| !c.is_alphanumeric() && !"/._-@".contains(c)).unwrap_or(rest.len());
            let path = rest[..end].trim_end_matches(['/', '.']);
            let FlowReader { workspace, location, .. } = &mut self.reader;
            let longer_paths =
                crate::path_text::list_paths_with_delimiters(rest).map(|path| path.trim_end_matches('/'));
            for path in [path].into_iter().chain(longer_paths) {
                if is_portable_path(path)
                    && workspace.load_matching_assets(location, path).is_ok_and(|assets| !assets.is_empty())
                {
                    self.extra_files.insert(path.into());
                }
            }
        }
    }
}
