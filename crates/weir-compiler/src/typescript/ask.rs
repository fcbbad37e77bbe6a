//! Lowers Relay's ask step. Relay's questions are optional by default, whereas Weir's are required by default.

use super::{
    DefinitionLowerer,
    inputs::build_schema_check_input,
    node_builder::{self, MapBuilder, build_literal_node, get_list_items, map_strings},
};
use crate::source::SourceNode;

/// This script, including its error message, is hashed in FlowSpecs: any edit changes flow digests.
const OPTIONAL_QUESTIONS_SCRIPT: &str = "questions => {
  if (!Array.isArray(questions)) throw new Error('the handoff that holds the questions must be a list');
  return questions.map((question) => ({ required: false, ...question }));
}";

impl DefinitionLowerer<'_> {
    pub(super) fn lower_ask(&mut self, index: usize) -> Option<Vec<SourceNode>> {
        let step = &self.step_table.steps[index];
        let span = step.fields.span;
        let questions = step.get_field("questions")?;
        let answers_path = SourceNode::new_string(format!("__ask_{}__", step.name.text), span);
        let handoff_paths =
            SourceNode::new_list(self.build_handoff_paths(index, &step.name).into_iter().chain([answers_path]), span);
        let build_ask_step = |step: MapBuilder, questions: SourceNode| {
            step.with_field("with", MapBuilder::new(span).with_field("questions", questions).build())
                .with_field("handoff", handoff_paths.clone())
                .build()
        };
        let mut nodes = Vec::new();
        if let Some(list) = get_list_items(questions) {
            let default_to_optional = |question: &SourceNode| match question.get("required").is_none()
                && !node_builder::get_map_entries(question).is_empty()
            {
                true => MapBuilder::omit_fields(question, &[]).with_plain_scalar("required", false).build(),
                false => question.clone(),
            };
            let list = map_strings(
                &SourceNode::new_list(list.iter().map(default_to_optional), questions.span),
                &build_literal_node,
            );
            nodes.push(build_ask_step(self.create_step_builder(index, &step.id, "ask"), list));
        } else {
            self.reader.read_fields(questions, "`questions`", &["from"], &["from"])?;
            let from = self.reader.read_string(questions.get("from")?, "`from`")?;
            let source = self.require_handoff(index, &from, false)?;
            let with = MapBuilder::new(from.span)
                .with_string("code", OPTIONAL_QUESTIONS_SCRIPT)
                .with_expression("input", &source);
            nodes.push(
                self.create_step_builder(index, &step.format_helper_id("questions"), "js")
                    .with_field("with", with.build())
                    .build(),
            );

            let list =
                format!("{}.output.data", node_builder::format_step_reference(&step.format_helper_id("questions")));
            let ask_step =
                MapBuilder::for_step(&step.id, "ask", span).with_expression("when", &format!("length({list}) > 0"));
            nodes.push(build_ask_step(ask_step, node_builder::build_expression_node(&list, from.span)));
            let fallback_step = MapBuilder::for_step(&step.format_helper_id("none"), "js", span)
                .with_expression("when", &format!("length({list}) == 0"));
            let with = MapBuilder::new(span).with_string("code", "() => ({})");
            nodes.push(
                fallback_step.with_field("with", with.build()).with_field("handoff", handoff_paths.clone()).build(),
            );
        }
        if let Some(output) = step.get_field("output") {
            self.reader.read_fields(output, "`output`", &["schema"], &["schema"]);
            let with = build_schema_check_input(
                &format!("{}.output", node_builder::format_step_reference(&step.id)),
                output.get("schema")?,
            );
            nodes.push(
                MapBuilder::for_step(&step.format_helper_id("check"), "js", span)
                    .with_field("with", with.build())
                    .build(),
            );
        }
        Some(nodes)
    }
}
