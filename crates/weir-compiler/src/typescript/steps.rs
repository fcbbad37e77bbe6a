//! Lowers the step table's entries to YAML flow entries, and the fields that all of Relay's step kinds share.

use weir_suggest::find_suggestion;

use super::{
    DefinitionLowerer,
    edge::{EdgeKind, FailurePolicy},
    node_builder::{
        MapBuilder, build_expression_node, build_literal_node, convert_to_value, format_literal, format_status_check,
        get_map_entries, join_operands,
    },
    step_table::{DefinitionEntry, DefinitionStep, DefinitionStepKind},
};
use crate::{DiagnosticCode, limits, source::SourceNode};

/// Relay's delay before the first retry.
const INITIAL_BACKOFF: &str = "100ms";

impl DefinitionStep {
    /// Iterates over the ids of the generated steps that must all complete for this step to be complete.
    fn iter_completion_ids(&self) -> impl Iterator<Item = String> {
        let helpers = [
            ("abort", self.has_abort_step()),
            ("none", self.has_dynamic_questions()),
            (
                "check",
                self.kind == DefinitionStepKind::Ask
                    && self.get_field("output").is_some_and(|output| output.get("schema").is_some()),
            ),
        ];
        [self.id.to_string()]
            .into_iter()
            .chain(helpers.into_iter().filter(|(_, exists)| *exists).map(|(role, _)| self.format_helper_id(role)))
    }
}

impl DefinitionLowerer<'_> {
    pub(super) fn lower_entries(&mut self, entries: &[DefinitionEntry]) -> Vec<SourceNode> {
        entries.iter().flat_map(|entry| self.lower_entry(entry)).collect()
    }

    fn lower_entry(&mut self, entry: &DefinitionEntry) -> Vec<SourceNode> {
        match entry {
            DefinitionEntry::Step(index) => self.lower_step(*index),
            DefinitionEntry::Sequence(entries, span) => {
                vec![
                    MapBuilder::new(*span)
                        .with_field("sequence", SourceNode::new_list(self.lower_entries(entries), *span))
                        .build(),
                ]
            }
            DefinitionEntry::Branch { fields, arms } => {
                let head = self
                    .inputs
                    .rewrite_input_references(&MapBuilder::omit_fields(fields, &["kind", "yes", "no"]).build());
                let arms = arms
                    .iter()
                    .map(|(arm, entries)| (*arm, SourceNode::new_list(self.lower_entries(entries), fields.span)));
                vec![
                    arms.fold(MapBuilder::omit_fields(&head, &[]), |branch, (arm, steps)| {
                        branch.with_field(arm, steps)
                    })
                    .build(),
                ]
            }
        }
    }

    fn lower_step(&mut self, index: usize) -> Vec<SourceNode> {
        let step = &self.step_table.steps[index];
        let lowered = match step.kind {
            DefinitionStepKind::Use | DefinitionStepKind::Repeat => Some(vec![self.lower_native_step(index)]),
            DefinitionStepKind::Prompt => self.lower_prompt(index),
            DefinitionStepKind::Script | DefinitionStepKind::Branch => self.lower_script(index),
            DefinitionStepKind::Ask => self.lower_ask(index),
            DefinitionStepKind::Parallel => Some(self.lower_parallel(index)),
            DefinitionStepKind::Fork => Some(vec![self.create_step_builder(index, &step.id, "set").build()]),
            DefinitionStepKind::Terminal => self.lower_terminal(index).map(|node| vec![node]),
            DefinitionStepKind::Loop => self.lower_relay_loop(index).map(|node| vec![node]),
        };
        // The error has been reported. Untyped placeholder steps prevent cascading errors in the step's dependents.
        lowered.unwrap_or_else(|| {
            let questions = step.has_dynamic_questions().then(|| step.format_helper_id("questions"));
            let ids = step
                .iter_completion_ids()
                .chain(questions)
                .chain(step.has_exit_check_step().then(|| step.format_script_step_id()));
            let span = step.name.span;
            ids.map(|id| MapBuilder::for_step(&id, "set", span).with_expression("with", "fromJSON('{}')").build())
                .collect()
        })
    }

    /// Returns the dependencies of the step at `index` that its `needs` or sequence does not already declare.
    fn lower_needs(&self, index: usize) -> Vec<SourceNode> {
        let step = &self.step_table.steps[index];
        let completion_ids = step.edges.iter().flat_map(|edge| {
            self.step_table.steps[edge.from].iter_completion_ids().skip(usize::from(edge.kind == EdgeKind::Ordering))
        });
        completion_ids.map(|id| SourceNode::new_string(id, step.name.span)).collect()
    }

    /// Returns the enclosing loop, if that loop's `onFail` handles a failure of the step at `index`.
    fn find_failure_handling_loop(&self, index: usize) -> Option<usize> {
        self.step_table.steps[index]
            .parent
            .filter(|parent| self.step_table.steps[*parent].on_fail != FailurePolicy::Abort)
    }

    fn lower_when(&self, index: usize) -> Option<SourceNode> {
        let step = &self.step_table.steps[index];
        let required_steps = self
            .find_failure_handling_loop(index)
            .into_iter()
            .flat_map(|parent| self.step_table.iter_required_steps(parent));
        let not_failed_conditions = required_steps
            .filter(|other| other.topological_index < step.topological_index)
            .map(|other| format!("!({})", format_status_check(&other.id, "failed")));
        let conditions: Vec<_> = step.when.iter().cloned().chain(not_failed_conditions).collect();
        (!conditions.is_empty()).then(|| build_expression_node(&join_operands(conditions, "&&"), step.name.span))
    }

    /// Adds the `when`, `needs` and `on_error` of the Relay step at `index` to `fields`.
    fn add_control_flow_fields(&self, index: usize, fields: MapBuilder) -> MapBuilder {
        let step = &self.step_table.steps[index];
        let on_error =
            (step.on_fail != FailurePolicy::Abort).then(|| SourceNode::new_string("continue", step.name.span));
        fields
            .with_optional_field("when", self.lower_when(index))
            .with_field("needs", SourceNode::new_list(self.lower_needs(index), step.name.span))
            .with_optional_field("on_error", on_error)
    }

    /// Creates a builder for a generated step that has the control-flow fields of the Relay step at `index`.
    pub(super) fn create_step_builder(&self, index: usize, id: &str, tool: &str) -> MapBuilder {
        self.add_control_flow_fields(index, MapBuilder::for_step(id, tool, self.step_table.steps[index].name.span))
    }

    /// Adds `retry` and `timeout` to `fields`. A loop's `maxRetries` is the default for the steps of its body.
    pub(super) fn add_retry_and_timeout(
        &mut self,
        index: usize,
        fields: MapBuilder,
        default_retry_count: u32,
        default_timeout_ms: Option<u32>,
    ) -> MapBuilder {
        let step = &self.step_table.steps[index];
        let max_retries =
            step.get_field("maxRetries").or_else(|| self.step_table.steps[step.parent?].get_field("maxRetries"));
        let retry_count = max_retries
            .and_then(|node| self.reader.read_integer(node, "`maxRetries`", 0, limits::MAX_RETRIES))
            .unwrap_or(default_retry_count);
        let retry = (retry_count > 0).then(|| {
            MapBuilder::new(step.name.span)
                .with_plain_scalar("times", retry_count)
                .with_string("backoff", INITIAL_BACKOFF)
                .build()
        });
        let timeout_ms = step
            .get_field("timeoutMs")
            .and_then(|node| self.reader.read_integer(node, "`timeoutMs`", 0, u32::MAX as usize))
            .or(default_timeout_ms);
        let timeout = timeout_ms
            .filter(|timeout_ms| *timeout_ms > 0)
            .map(|timeout_ms| SourceNode::new_string(format!("{timeout_ms}ms"), step.name.span));
        fields.with_optional_field("retry", retry).with_optional_field("timeout", timeout)
    }

    pub(super) fn read_literal_field(&mut self, step: &DefinitionStep, key: &str) -> Option<SourceNode> {
        self.reader
            .read_string(step.get_field(key)?, &format!("`{key}`"))
            .map(|text| build_literal_node(&text.text, text.span))
    }

    fn lower_native_step(&mut self, index: usize) -> SourceNode {
        let step = &self.step_table.steps[index];
        let span = step.name.span;
        let mut needs = self.lower_needs(index);
        if let Some(id) = step.get_field("id") {
            self.report_error(
                DiagnosticCode::UnknownField,
                id.span,
                "a step's id is its key in `steps`".into(),
                Some("remove `id`".into()),
            );
        }
        let omitted_keys = if step.kind == DefinitionStepKind::Repeat {
            &["kind", "id", "needs", "steps"][..]
        } else {
            &["kind", "id", "needs"]
        };
        let user_fields =
            self.inputs.rewrite_input_references(&MapBuilder::omit_fields(&step.fields, omitted_keys).build());
        let declared_needs =
            step.get_field("needs").map(|node| self.reader.read_names(node, "`needs`")).unwrap_or_default();
        needs.extend(declared_needs.into_iter().map(|need| SourceNode::new_string(need.text, need.span)));
        let body = (step.kind == DefinitionStepKind::Repeat)
            .then(|| SourceNode::new_list(self.lower_entries(&step.body), span));
        let fields =
            MapBuilder::omit_fields(&user_fields, &[]).with_field("id", SourceNode::new_string(step.id.clone(), span));
        let node =
            fields.with_field("needs", SourceNode::new_list(needs, span)).with_optional_field("repeat", body).build();
        match self.lower_when(index) {
            Some(when) => MapBuilder::new(span)
                .with_field("branch", when)
                .with_field("yes", SourceNode::new_list([node], span))
                .build(),
            None => node,
        }
    }

    fn lower_parallel(&mut self, index: usize) -> Vec<SourceNode> {
        let steps = &self.step_table.steps;
        let step = &steps[index];
        let span = step.name.span;
        let fork = step.edges.iter().find(|edge| edge.kind == EdgeKind::Fork).map(|edge| edge.from);
        let routed_edges = step
            .edges
            .iter()
            .filter(|edge| edge.kind == EdgeKind::Join && steps[edge.from].on_fail == FailurePolicy::Route);
        let failures: Vec<_> = routed_edges.map(|edge| self.step_table.format_failed_condition(edge.from)).collect();
        let join_step = if step.on_fail == FailurePolicy::Abort || failures.is_empty() {
            self.create_step_builder(index, &step.id, "set")
        } else {
            let with = MapBuilder::new(span).with_expression("that", &format!("!{}", join_operands(failures, "||")));
            // This message is hashed in FlowSpecs: rewording it changes flow digests.
            self.create_step_builder(index, &step.id, "assert")
                .with_field("with", with.with_string("message", "one of its branches failed").build())
        };
        fork.map(|fork| self.lower_step(fork)).into_iter().flatten().chain([join_step.build()]).collect()
    }

    fn lower_terminal(&mut self, index: usize) -> Option<SourceNode> {
        let step = &self.step_table.steps[index];
        let with =
            MapBuilder::new(step.fields.span).with_optional_field("message", self.read_literal_field(step, "message"));
        let (tool, with) = match step
            .get_field("exitCode")
            .map_or(Some(0), |code| self.reader.read_integer(code, "`exitCode`", 0, 255))?
        {
            0 => ("set", with),
            code => ("assert", with.with_plain_scalar("that", false).with_plain_scalar("exit_code", code)),
        };
        Some(self.create_step_builder(index, &step.id, tool).with_field("with", with.build()).build())
    }

    fn lower_relay_loop(&mut self, index: usize) -> Option<SourceNode> {
        let step = &self.step_table.steps[index];
        let span = step.name.span;
        let body = SourceNode::new_list(self.lower_entries(&step.body), span);
        let max_iterations = self
            .reader
            .read_integer(step.get_field("maxIterations")?, "`maxIterations`", 1, limits::MAX_LOOP_ITERATIONS)
            .unwrap_or(1);
        let until = step.get_field("until")?;
        let until_condition = self.lower_until(index, until).unwrap_or_else(|| "true".into());
        let required_steps =
            self.step_table.iter_required_steps(index).filter(|_| step.on_fail != FailurePolicy::Abort);
        let exit_condition = join_operands(
            required_steps.map(|inner| format_status_check(&inner.id, "failed")).chain([until_condition]),
            "||",
        );
        let fields = MapBuilder::new(span)
            .with_field("id", SourceNode::new_string(step.id.clone(), span))
            .with_field("repeat", body)
            .with_plain_scalar("max", max_iterations);
        Some(
            self.add_control_flow_fields(
                index,
                fields.with_field("until", build_expression_node(&exit_condition, until.span)),
            )
            .build(),
        )
    }

    fn lower_until(&mut self, index: usize, until: &SourceNode) -> Option<String> {
        self.reader.read_fields(until, "`until`", &["from", "when"], &["from", "when"])?;
        let from = self.reader.read_string(until.get("from")?, "`from`")?;
        let expected_fields = until.get("when")?;
        self.reader.read_map(expected_fields, "`when`")?;
        let is_in_loop = |producer: &usize| self.step_table.steps[*producer].parent == Some(index);
        let producers: Vec<_> = self
            .step_table
            .handoff_producers
            .get(&from.text)
            .into_iter()
            .flatten()
            .copied()
            .filter(is_in_loop)
            .collect();
        if producers.is_empty() {
            let body = self.step_table.steps.iter().filter(|step| step.parent == Some(index));
            let help = find_suggestion(&from.text, Vec::from_iter(body.flat_map(DefinitionStep::list_handoff_names)))
                .map(|suggestion| suggestion.to_string());
            self.report_error(
                DiagnosticCode::UnknownReference,
                from.span,
                format!("no step of this loop writes a handoff named `{}`", from.text),
                help,
            );
            return None;
        }
        let value = join_operands(
            producers.iter().map(|producer| self.step_table.steps[*producer].format_handoff_value("steps")),
            "??",
        );
        let conditions = get_map_entries(expected_fields).iter().map(|(key, expected)| {
            format!("{value}[{}] == {}", format_literal(&*key.text), format_literal(convert_to_value(expected)))
        });
        Some(join_operands(conditions.chain(["true".into()]), "&&"))
    }
}
