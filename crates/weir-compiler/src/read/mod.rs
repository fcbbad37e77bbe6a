//! Builds a flow's AST from the source tree, and reports nodes that have the wrong structure.

mod input_schema;
mod property_order;
mod step;
mod value;

use std::rc::Rc;

use foldhash::HashMap;
use weir_spec::{
    Text, Value, duration,
    expr::{Identifier, Span},
    flowspec::is_valid_id,
};
use weir_suggest::{find_closest, find_suggestion};

pub(crate) use input_schema::TYPE_NAMES;
pub(crate) use step::{ID_SYNTAX_HELP, REPEAT_FIELDS, STEP_FIELDS};
pub(crate) use value::parse_boolean_or_number;

use crate::{
    DiagnosticCode, DiagnosticSink, Workspace,
    ast::FlowAst,
    source::{SourceMap, SourceNode, SourceNodeKind},
    workspace::FlowLocation,
};

pub(crate) const FLOW_FIELDS: [&str; 7] = ["name", "description", "version", "files", "inputs", "steps", "output"];

pub(crate) struct FlowReader<'a> {
    pub(crate) workspace: &'a mut dyn Workspace,
    pub(crate) location: &'a FlowLocation,
    pub(crate) sources: &'a mut SourceMap,
    pub(crate) diagnostics: &'a mut DiagnosticSink,
    /// The contents and span of each file that `file()` has read, by path.
    file_cache: HashMap<String, (Text, Span)>,
    /// Total bytes that `file()` has inlined into the flow, counting each call.
    inlined_bytes: usize,
}

impl<'a> FlowReader<'a> {
    pub(crate) fn new(
        workspace: &'a mut dyn Workspace,
        location: &'a FlowLocation,
        sources: &'a mut SourceMap,
        diagnostics: &'a mut DiagnosticSink,
    ) -> Self {
        Self { workspace, location, sources, diagnostics, file_cache: HashMap::default(), inlined_bytes: 0 }
    }

    pub(crate) fn read_flow(&mut self, root: &SourceNode) -> FlowAst {
        let mut flow = FlowAst::default();
        let Some(fields) = self.read_fields(root, "a flow", &FLOW_FIELDS, &["name", "steps"]) else { return flow };
        for (key, node) in fields.iter() {
            match &*key.text {
                "name" => flow.name = self.read_flow_name(node),
                "description" => {
                    flow.description = self
                        .read_string(node, "`description`")
                        .map(|text| text.text)
                        .filter(|text| !text.trim().is_empty())
                }
                "version" => flow.version = self.read_version(node),
                "files" => flow.files = self.read_names(node, "`files`"),
                "inputs" if !node.is_null() => flow.inputs = self.read_inputs(node),
                "steps" => flow.entries = self.read_entries(node, false),
                "output" if !node.is_null() => flow.output = Some(self.read_value(node)),
                _ => {}
            }
        }
        flow
    }

    fn read_flow_name(&mut self, node: &SourceNode) -> Option<Text> {
        let name = self.read_string(node, "`name`")?;
        if !is_valid_id(&name.text) || name.text.starts_with('_') {
            let diagnostic = self.diagnostics.report_error(
                DiagnosticCode::Syntax,
                name.span,
                format!("`{:.60}` is not a valid flow name", name.text),
            );
            diagnostic.set_help("use up to 128 letters, digits, `.`, `_` and `-`, starting with a letter or a digit");
        }
        Some(name.text)
    }

    fn read_version(&mut self, node: &SourceNode) -> Option<Text> {
        let version = self.read_string(node, "`version`")?;
        if !nodejs_semver::Version::parse(&*version.text).is_ok_and(|parsed| parsed.to_string() == *version.text) {
            self.diagnostics
                .report_error(
                    DiagnosticCode::Syntax,
                    version.span,
                    format!("`{}` is not a valid version", version.text),
                )
                .set_help("use a semantic version, such as `1.0.0`");
        }
        Some(version.text)
    }

    pub(crate) fn report_type_mismatch<T>(&mut self, node: &SourceNode, label: &str, expected: &str) -> Option<T> {
        let actual = match &node.kind {
            _ if node.is_null() => "empty".into(),
            SourceNodeKind::Scalar(text, _) => format!("`{text:.40}`"),
            SourceNodeKind::List(_) => "a list".into(),
            SourceNodeKind::Map(_) => "a map".into(),
        };
        self.diagnostics.report_error(
            DiagnosticCode::TypeMismatch,
            node.span,
            format!("{label} must be {expected}, but it is {actual}"),
        );
        None
    }

    pub(crate) fn read_map(&mut self, node: &SourceNode, label: &str) -> Option<Rc<[(Identifier, SourceNode)]>> {
        if let SourceNodeKind::Map(entries) = &node.kind {
            Some(entries.clone())
        } else {
            self.report_type_mismatch(node, label, "a map")
        }
    }

    /// Reads a map and reports each key not in `known_keys`. A misspelled required key is not also reported as missing.
    pub(crate) fn read_fields(
        &mut self,
        node: &SourceNode,
        label: &str,
        known_keys: &[&str],
        required_keys: &[&str],
    ) -> Option<Rc<[(Identifier, SourceNode)]>> {
        self.read_fields_with_help(node, label, known_keys, required_keys, |_| None)
    }

    /// Like [`Self::read_fields`]. `find_help` supplies the help for an unknown key that resembles no `known_keys`.
    fn read_fields_with_help(
        &mut self,
        node: &SourceNode,
        label: &str,
        known_keys: &[&str],
        required_keys: &[&str],
        find_help: fn(&str) -> Option<&'static str>,
    ) -> Option<Rc<[(Identifier, SourceNode)]>> {
        let entries = self.read_map(node, label)?;
        let mut misspelled_names = Vec::new();
        for (key, _) in entries.iter().filter(|(key, _)| !known_keys.contains(&&*key.text)) {
            let closest_key = find_closest(&key.text, known_keys.iter().copied());
            misspelled_names.extend(closest_key);
            let diagnostic = self.diagnostics.report_error(
                DiagnosticCode::UnknownField,
                key.span,
                format!("{label} has no field `{}`", key.text),
            );
            diagnostic.set_optional_help(find_suggestion(&key.text, known_keys.iter().copied()));
            if closest_key.is_none()
                && let Some(help) = find_help(&key.text)
            {
                diagnostic.set_help(help);
            }
        }
        let missing_keys: Vec<_> = required_keys
            .iter()
            .filter(|key| node.get(key).is_none() && !misspelled_names.contains(key))
            .map(|key| format!("`{key}`"))
            .collect();
        if !missing_keys.is_empty() {
            let span = entries.first().map_or(node.span, |(key, _)| key.span);
            self.diagnostics.report_error(
                DiagnosticCode::Syntax,
                span,
                format!("{label} requires {}", missing_keys.join(" and ")),
            );
        }
        Some(entries)
    }

    /// Reads any non-null scalar as a string, exactly as written.
    pub(crate) fn read_string(&mut self, node: &SourceNode, label: &str) -> Option<Identifier> {
        match &node.kind {
            SourceNodeKind::Scalar(text, _) if !node.is_null() => {
                Some(Identifier { text: text.clone(), span: node.span })
            }
            _ => self.report_type_mismatch(node, label, "a string"),
        }
    }

    /// Reads a list of names, or a single name.
    pub(crate) fn read_names(&mut self, node: &SourceNode, label: &str) -> Vec<Identifier> {
        match &node.kind {
            SourceNodeKind::List(items) => {
                items.iter().filter_map(|item| self.read_string(item, &format!("each element of {label}"))).collect()
            }
            _ => self.read_string(node, label).into_iter().collect(),
        }
    }

    fn read_boolean(&mut self, node: &SourceNode, label: &str) -> Option<bool> {
        value::parse_plain_scalar(node)
            .and_then(|value| value.as_bool())
            .or_else(|| self.report_type_mismatch(node, label, "`true` or `false`"))
    }

    pub(crate) fn read_integer(&mut self, node: &SourceNode, label: &str, min: u64, max: usize) -> Option<u32> {
        match value::parse_plain_scalar(node).as_ref().and_then(Value::as_u64).filter(|count| *count >= min) {
            Some(count) if count <= max as u64 => Some(count as u32),
            Some(_) => {
                self.diagnostics.report_error(
                    DiagnosticCode::LimitExceeded,
                    node.span,
                    format!("{label} can be at most {max}"),
                );
                None
            }
            None => self.report_type_mismatch(node, label, &format!("an integer of at least {min}")),
        }
    }

    fn read_duration_ms(&mut self, node: &SourceNode, label: &str) -> Option<u64> {
        let text = self.read_string(node, label)?;
        let parsed = duration::parse_ms(&text.text);
        if parsed.is_none() {
            self.diagnostics
                .report_error(DiagnosticCode::TypeMismatch, node.span, format!("`{:.40}` is not a duration", text.text))
                .set_help(duration::SYNTAX_HELP);
        }
        parsed
    }
}
