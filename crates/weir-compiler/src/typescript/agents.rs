//! Lowers the sub-agents of a prompt step. The list may come from a handoff, so a `js` step merges each agent with its
//! base agent at run time.

use std::collections::BTreeMap;

use weir_spec::{Text, Value, bundle::is_portable_path};

use super::{
    DefinitionLowerer,
    node_builder::{
        self, MapBuilder, as_string, build_expression_node, build_literal_node, convert_to_value, format_fail_call,
        format_literal, get_list_items, is_true, map_strings,
    },
};
use crate::{
    DiagnosticCode, UnlocatedDiagnostic,
    source::{SourceNode, SourceNodeKind},
    yaml,
};

const AGENTS_DIRECTORY: &str = ".claude/agents";
const AGENT_FIELDS: [&str; 8] =
    ["name", "extends", "systemPrompt", "description", "model", "tools", "skills", "skillsMerge"];

impl DefinitionLowerer<'_> {
    /// Returns the `js` step that prepares `agents`, and the value of `with.agents`.
    pub(super) fn lower_agents(&mut self, index: usize, agents: &SourceNode) -> Option<(SourceNode, SourceNode)> {
        let mut bases = BTreeMap::new();
        let list = match get_list_items(agents) {
            Some(list) => {
                for (agent_index, agent) in list.iter().enumerate() {
                    self.check_agent(agent, &list[..agent_index], &mut bases);
                }
                map_strings(agents, &build_literal_node)
            }
            None => self.lower_dynamic_agents(index, agents, &mut bases)?,
        };
        let id = self.step_table.steps[index].format_helper_id("agents");
        let input = MapBuilder::new(agents.span)
            .with_field("list", list)
            .with_expression("bases", &format_literal(Value::object(bases)));
        // All of agents.js, comments included, is hashed in FlowSpecs: any edit to that file changes flow digests.
        let with = MapBuilder::new(agents.span)
            .with_string("code", include_str!("agents.js"))
            .with_field("input", input.build());
        let script_output = format!("{}.output.data", node_builder::format_step_reference(&id));
        let value =
            build_expression_node(&format!("{script_output}.agents ?? fail({script_output}.problem)"), agents.span);
        Some((self.create_step_builder(index, &id, "js").with_field("with", with.build()).build(), value))
    }

    fn check_agent(&mut self, agent: &SourceNode, previous_agents: &[SourceNode], bases: &mut BTreeMap<Text, Value>) {
        self.reader.read_fields(agent, "an agent", &AGENT_FIELDS, &["name"]);
        let get_name = |agent: &'_ SourceNode| agent.get("name").and_then(as_string).map(str::to_owned);
        if let Some(name) = get_name(agent)
            && previous_agents.iter().any(|other| get_name(other).as_ref() == Some(&name))
        {
            self.report_error(DiagnosticCode::DuplicateId, agent.span, format!("two agents are named `{name}`"), None);
        }
        if let Some(merge) =
            agent.get("skillsMerge").filter(|merge| !matches!(as_string(merge), Some("replace" | "append")))
        {
            self.reader.report_type_mismatch::<()>(merge, "`skillsMerge`", "`replace` or `append`");
        }
        match agent.get("extends").and_then(|base| self.reader.read_string(base, "`extends`")) {
            Some(base) => match self.load_base_agent(&format!("{AGENTS_DIRECTORY}/{}.md", base.text)) {
                Ok(fields) => {
                    bases.insert(base.text, fields);
                }
                Err(diagnostic) => {
                    self.reader.diagnostics.add_diagnostic(base.span, diagnostic);
                }
            },
            None if agent.get("systemPrompt").is_some() => {}
            None => self.report_error(
                DiagnosticCode::Syntax,
                agent.span,
                "an agent needs `systemPrompt` or `extends`".into(),
                None,
            ),
        }
    }

    /// Lowers `agents: { from }`. The list is known only at run time, so all the package's agents are added to `bases`.
    fn lower_dynamic_agents(
        &mut self,
        index: usize,
        source: &SourceNode,
        bases: &mut BTreeMap<Text, Value>,
    ) -> Option<SourceNode> {
        self.reader.read_fields(source, "`agents`", &["from", "path", "required"], &["from"])?;
        let from = source.get("from")?;
        let list = self.resolve_source_path(index, from, source.get("path").and_then(as_string))?;
        let files = self
            .reader
            .workspace
            .load_matching_assets(self.reader.location, &format!("{AGENTS_DIRECTORY}/*.md"))
            .unwrap_or_default();
        for path in files.keys() {
            let name = path[AGENTS_DIRECTORY.len() + 1..].trim_end_matches(".md");
            if let Ok(fields) = self.load_base_agent(path) {
                bases.insert(name.into(), fields);
            }
        }
        // This message is hashed in FlowSpecs: rewording it changes flow digests.
        let fail_call = format_fail_call(&format!("`agents` is required, but `{}` has no value", as_string(from)?));
        Some(build_expression_node(
            &format!("{list} ?? {}", if is_true(source.get("required")) { &fail_call } else { "[]" }),
            from.span,
        ))
    }

    /// Reads the agent file at `path`. Returns the fields of its front matter, with its body as the default prompt.
    fn load_base_agent(&mut self, path: &str) -> Result<Value, UnlocatedDiagnostic> {
        if !is_portable_path(path) {
            return Err(UnlocatedDiagnostic::new(
                DiagnosticCode::UnknownReference,
                format!("`{path}` is not inside the package"),
            ));
        }
        let text = self.reader.workspace.read_text_file(self.reader.location, path)?;
        self.extra_files.insert(path.into());
        let (text, offset) = self.reader.sources.add_file(self.reader.location.format_display_path(path), &text);
        let parts = text.strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
        let (front_matter, body) = parts.unwrap_or(("", &text));
        let front_matter = Some(front_matter).filter(|front_matter| !front_matter.trim().is_empty());
        let front_matter = front_matter
            .and_then(|front_matter| yaml::parse_yaml(front_matter, offset + "---".len(), self.reader.diagnostics));
        let get_field =
            |key: &str| front_matter.as_ref()?.get(key).filter(|node| !node.is_null()).map(convert_front_matter_value);
        // Claude's agent files list tools as one comma-separated string.
        let get_list = |key: &str| {
            get_field(key).map(|value| {
                value.as_str().map_or(value.clone(), |line| Value::list(line.split(',').map(|name| name.trim().into())))
            })
        };
        let prompt = get_field("prompt").or_else(|| Some(body.trim()).filter(|body| !body.is_empty()).map(Value::from));
        let fields = [
            ("description", get_field("description")),
            ("model", get_field("model")),
            ("tools", get_list("tools")),
            ("skills", get_list("skills")),
            ("systemPrompt", prompt),
        ];
        Ok(Value::object(fields.into_iter().filter_map(|(key, value)| Some((key, value?)))))
    }
}

fn convert_front_matter_value(node: &SourceNode) -> Value {
    match &node.kind {
        SourceNodeKind::Scalar(text, _) => text.clone().into(),
        SourceNodeKind::List(items) => Value::list(items.iter().map(convert_front_matter_value)),
        SourceNodeKind::Map(_) => convert_to_value(node),
    }
}
