//! Lowers Relay's prompt step to an `agent` step that runs the `claude` CLI.

use weir_spec::{bundle::is_portable_path, expr::Identifier};
use weir_suggest::find_suggestion;

use super::{
    DefinitionLowerer,
    node_builder::{MapBuilder, build_literal_node, format_literal, map_strings},
    template::TemplateVariables,
};
use crate::{DiagnosticCode, source::SourceNode};

const PROMPT_TOOLS: [&str; 10] =
    ["Bash", "Edit", "Glob", "Grep", "Read", "Task", "TodoWrite", "WebFetch", "WebSearch", "Write"];
const MODEL_ALIASES: [&str; 3] = ["haiku", "sonnet", "opus"];
const DEFAULT_TIMEOUT_MS: u32 = 600_000;

impl DefinitionLowerer<'_> {
    pub(super) fn lower_prompt(&mut self, index: usize) -> Option<Vec<SourceNode>> {
        let step = &self.step_table.steps[index];
        let span = step.fields.span;
        let output = step.get_field("output")?;
        let required =
            if output.get("artifact").is_none() || output.get("schema").is_some() { &["handoff"][..] } else { &[] };
        self.reader.read_fields(output, "`output`", &["handoff", "artifact", "schema"], required)?;
        let handoff = output.get("handoff").and_then(|name| self.reader.read_string(name, "`handoff`"));
        // The schema `true` accepts any JSON in the model's response.
        let schema = output.get("schema").map(|schema| map_strings(schema, &build_literal_node));
        let schema = schema.or_else(|| handoff.as_ref().map(|_| SourceNode::new_plain_scalar("true", span)));
        let prompt = self.lower_prompt_text(index);
        let agents = step.get_field("agents").and_then(|agents| self.lower_agents(index, agents));
        let with = MapBuilder::new(span)
            .with_field("prompt", prompt.unwrap_or_else(|| build_literal_node("", span)))
            .with_field("tools", self.lower_tools(index))
            .with_optional_field("model", step.get_field("model").and_then(|model| self.lower_model(model)))
            .with_optional_field("system", self.read_literal_field(step, "systemPrompt"))
            .with_optional_field("max_cost", step.get_field("maxBudgetUsd").cloned())
            .with_optional_field("agents", agents.as_ref().map(|(_, value)| value.clone()))
            .with_optional_field("schema", schema);
        let default_timeout_ms = step.parent.is_none().then_some(DEFAULT_TIMEOUT_MS);
        let agent = self
            .add_retry_and_timeout(
                index,
                self.create_step_builder(index, &step.id, "agent"),
                output.get("schema").is_some().into(),
                default_timeout_ms,
            )
            .with_optional_field(
                "handoff",
                handoff.map(|name| SourceNode::new_list(self.build_handoff_paths(index, &name), name.span)),
            )
            .with_optional_field("artifact", output.get("artifact").cloned())
            .with_field("with", with.build());
        Some(agents.map(|(helper, _)| helper).into_iter().chain([agent.build()]).collect())
    }

    fn lower_prompt_text(&mut self, index: usize) -> Option<SourceNode> {
        let step = &self.step_table.steps[index];
        let names = step
            .get_field("contextFrom")
            .map(|names| self.reader.read_names(names, "`contextFrom`"))
            .unwrap_or_default();
        let mut context = String::new();
        let mut variables = vec![("flowDir".to_owned(), "flow.dir".to_owned())];
        for Identifier { text, span } in names {
            let name = text.trim_end_matches('?');
            if variables.iter().any(|(variable, _)| variable == name) {
                continue;
            }
            // An unresolved handoff is left untyped, to avoid a cascading error in the template.
            let value = self.require_handoff(
                index,
                &Identifier { text: name.into(), span },
                text.ends_with('?') || name.contains('.'),
            );
            let value = value.unwrap_or_else(|| "fromJSON('null')".into());
            let json = format!(r"replace(replace(toJSON({value}), '<', '\\\\u003c'), '>', '\\\\u003e')");
            context += &format!("  <c name=\"{name}\">${{{{ {json} }}}}</c>\n");
            variables.push((name.into(), value));
        }
        if !context.is_empty() {
            context = format!("<context>\n{context}</context>\n\n");
        }
        if variables.iter().all(|(name, _)| name != "input") {
            variables.push(("input".into(), self.inputs.format_effective_inputs()));
        }
        let file = self.reader.read_string(step.get_field("promptFile")?, "`promptFile`")?;
        let path = file.text.trim_start_matches("./");
        if is_portable_path(path)
            && let Ok(text) = self.reader.workspace.read_text_file(self.reader.location, path)
        {
            if text.trim().is_empty() {
                self.report_error(
                    DiagnosticCode::Syntax,
                    file.span,
                    format!("`{path}` is empty"),
                    Some("write the prompt in that file".into()),
                );
            }
            self.bundle_referenced_files(&text);
        }
        let body = TemplateVariables(variables).format_render_call(&format!("file({})", format_literal(path)));
        Some(SourceNode::new_string(format!("{context}<prompt>\n${{{{ {body} }}}}\n</prompt>"), file.span))
    }

    fn lower_tools(&mut self, index: usize) -> SourceNode {
        let step = &self.step_table.steps[index];
        let requested_tools =
            step.get_field("tools").map(|tools| self.reader.read_names(tools, "`tools`")).unwrap_or_default();
        for tool in requested_tools.iter().filter(|tool| !PROMPT_TOOLS.contains(&&*tool.text)) {
            let message = format!("a prompt step has no tool `{}`", tool.text);
            self.report_error(
                DiagnosticCode::UnknownReference,
                tool.span,
                message,
                find_suggestion(&tool.text, PROMPT_TOOLS).map(|suggestion| suggestion.to_string()),
            );
        }
        let names = if requested_tools.is_empty() {
            PROMPT_TOOLS.into()
        } else {
            Vec::from_iter(requested_tools.iter().map(|tool| &*tool.text))
        };
        SourceNode::new_list(names.into_iter().map(|name| build_literal_node(name, step.fields.span)), step.fields.span)
    }

    fn lower_model(&mut self, model: &SourceNode) -> Option<SourceNode> {
        let Identifier { text, span } = self.reader.read_string(model, "`model`")?;
        if !text.starts_with("claude-") && !MODEL_ALIASES.contains(&&*text) {
            let help = "write `haiku`, `sonnet`, `opus`, or a full name that starts with `claude-`".into();
            self.report_error(
                DiagnosticCode::UnknownReference,
                span,
                format!("there is no model `{text}`"),
                Some(help),
            );
        }
        Some(build_literal_node(&text, span))
    }
}
