//! A flat table of a definition's steps and their dependencies.

use foldhash::HashMap;
use strum::VariantNames;
use weir_spec::{
    Text,
    expr::{Identifier, Span},
    flowspec::is_valid_id,
};
use weir_suggest::find_suggestion;

use super::{
    edge::{FailurePolicy, StepEdge},
    node_builder::{as_string, get_map_entries},
};
use crate::{
    DiagnosticCode,
    read::{FlowReader, ID_SYNTAX_HELP},
    source::SourceNode,
};

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub(super) enum DefinitionStepKind {
    Use,
    Prompt,
    Script,
    Branch,
    Parallel,
    Terminal,
    Loop,
    Ask,
    Repeat,
    /// The point at which a parallel step starts its branches. The parallel step itself is the join.
    #[strum(disabled)]
    Fork,
}

impl DefinitionStepKind {
    /// Returns the allowed fields (excluding `dependsOn`) and the required fields, or `None` if Relay has no such kind.
    fn get_field_names(self) -> Option<(&'static [&'static str], &'static [&'static str])> {
        const SCRIPT_FIELDS: &[&str] = &["output", "run", "env", "cwd", "onExit", "maxRetries", "timeoutMs", "onFail"];
        const PROMPT_FIELDS: &[&str] = &[
            "promptFile",
            "output",
            "contextFrom",
            "model",
            "tools",
            "systemPrompt",
            "maxBudgetUsd",
            "agents",
            "maxRetries",
            "timeoutMs",
            "onFail",
        ];
        Some(match self {
            Self::Prompt => (PROMPT_FIELDS, &["promptFile", "output"]),
            Self::Script => (SCRIPT_FIELDS, &["run"]),
            Self::Branch => (&SCRIPT_FIELDS[1..], &["run", "onExit"]),
            Self::Parallel => (&["branches", "onAllComplete", "onFail"], &["branches"]),
            Self::Terminal => (&["message", "exitCode"], &[]),
            Self::Loop => (
                &["body", "until", "maxIterations", "start", "maxRetries", "onFail"],
                &["body", "until", "maxIterations"],
            ),
            Self::Ask => (&["questions", "name", "output"], &["questions"]),
            Self::Use | Self::Repeat | Self::Fork => return None,
        })
    }

    pub(super) fn is_native(self) -> bool {
        matches!(self, Self::Use | Self::Repeat)
    }
}

/// A step, or a control-flow construct that contains steps.
pub(super) enum DefinitionEntry {
    Step(usize),
    Sequence(Vec<DefinitionEntry>, Span),
    Branch { fields: SourceNode, arms: Vec<(&'static str, Vec<DefinitionEntry>)> },
}

pub(super) struct DefinitionStep {
    /// The step's key in the definition. Only sibling steps can reference this name.
    pub(super) name: Identifier,
    /// Unique in the flow.
    pub(super) id: Text,
    pub(super) kind: DefinitionStepKind,
    pub(super) fields: SourceNode,
    /// The index of the enclosing loop.
    pub(super) parent: Option<usize>,
    /// A loop's entries. For a Relay loop, they are in execution order.
    pub(super) body: Vec<DefinitionEntry>,
    /// Whether the step is in an arm of a `branch`.
    pub(super) is_conditional: bool,
    pub(super) on_fail: FailurePolicy,
    pub(super) edges: Vec<StepEdge>,
    /// The step's index in the topological order of all steps.
    pub(super) topological_index: usize,
    /// Whether the step is never skipped once its loop or flow has started.
    pub(super) always_runs: bool,
    /// The expression for the step's run condition, if any.
    pub(super) when: Option<String>,
}

#[derive(Default)]
pub(super) struct StepTable {
    pub(super) steps: Vec<DefinitionStep>,
    pub(super) entries: Vec<DefinitionEntry>,
    /// Step indexes, keyed by enclosing loop and step name.
    index_by_name: HashMap<(Option<usize>, Text), usize>,
    /// The steps that write each handoff, latest first.
    pub(super) handoff_producers: HashMap<Text, Vec<usize>>,
}

/// The constructs that enclose the steps being read.
#[derive(Clone, Copy, Default)]
struct ParentContext<'a> {
    parent: Option<usize>,
    is_conditional: bool,
    /// The immediately preceding steps of the enclosing sequence.
    predecessors: &'a [usize],
    in_sequence: bool,
}

impl StepTable {
    pub(super) fn from_definition(definition: &SourceNode, reader: &mut FlowReader) -> Option<Self> {
        let mut step_table = Self::default();
        let initial_error_count = reader.diagnostics.error_count();
        step_table.entries = step_table.read_entries(definition.get("steps")?, ParentContext::default(), reader);
        if reader.diagnostics.error_count() > initial_error_count {
            return None;
        }
        step_table.check_start_step(definition, None, reader);
        step_table.disambiguate_ids();
        Some(step_table)
    }

    fn read_entries(
        &mut self,
        map: &SourceNode,
        context: ParentContext,
        reader: &mut FlowReader,
    ) -> Vec<DefinitionEntry> {
        let mut predecessors = context.predecessors.to_vec();
        let mut entries = Vec::new();
        for (name, fields) in reader.read_map(map, "a set of steps").unwrap_or_default().iter() {
            let first_index = self.steps.len();
            entries.extend(self.read_entry(
                name,
                fields,
                ParentContext { predecessors: &predecessors, ..context },
                reader,
            ));
            if context.in_sequence && self.steps.len() > first_index {
                predecessors =
                    (first_index..self.steps.len()).filter(|step| self.steps[*step].parent == context.parent).collect();
            }
        }
        entries
    }

    fn read_entry(
        &mut self,
        name: &Identifier,
        fields: &SourceNode,
        context: ParentContext,
        reader: &mut FlowReader,
    ) -> Option<DefinitionEntry> {
        let kind = fields.get("kind").and_then(as_string).unwrap_or_default();
        if kind == "sequence" {
            let entries =
                self.read_entries(fields.get("sequence")?, ParentContext { in_sequence: true, ..context }, reader);
            return Some(DefinitionEntry::Sequence(entries, fields.span));
        }
        if kind == "arms" {
            let context = ParentContext { is_conditional: true, in_sequence: false, ..context };
            let arms = ["yes", "no"]
                .into_iter()
                .filter_map(|arm| Some((arm, self.read_entries(fields.get(arm)?, context, reader))));
            return Some(DefinitionEntry::Branch { fields: fields.clone(), arms: arms.collect() });
        }
        let Ok(kind) = kind.parse::<DefinitionStepKind>() else {
            let help = match get_map_entries(fields).first().filter(|(key, _)| key.text.starts_with('#')) {
                Some(_) => "this construct has no id, so spread it into the steps: `...branch(…)`".into(),
                None => {
                    format!("create a step with `step.` and one of {}", DefinitionStepKind::VARIANTS[..8].join(", "))
                }
            };
            reader
                .diagnostics
                .report_error(DiagnosticCode::TypeMismatch, name.span, format!("`{}` is not a step", name.text))
                .set_help(help);
            return None;
        };
        if let Some((allowed, required)) = kind.get_field_names() {
            let user_fields = super::node_builder::MapBuilder::omit_fields(fields, &["kind"]).build();
            let label = format!("`step.{}`", DefinitionStepKind::VARIANTS[kind as usize]);
            reader.read_fields(&user_fields, &label, &[allowed, &["dependsOn"]].concat(), required);
        }
        let index = self.add_step(name.clone(), kind, fields.clone(), context.parent);
        self.steps[index].is_conditional = context.is_conditional;
        self.steps[index].edges =
            context.predecessors.iter().map(|predecessor| StepEdge::new_ordering(*predecessor, name.span)).collect();
        if !is_valid_id(&name.text) {
            reader
                .diagnostics
                .report_error(DiagnosticCode::Syntax, name.span, format!("`{:.60}` cannot be an id", name.text))
                .set_help(ID_SYNTAX_HELP);
        } else if self.index_by_name.insert((context.parent, name.text.clone()), index).is_some() {
            let message = format!("two steps have the id `{}`", name.text);
            reader
                .diagnostics
                .report_error(DiagnosticCode::DuplicateId, name.span, message)
                .set_help("rename one of them");
        }
        if context.parent.is_some()
            && matches!(kind, DefinitionStepKind::Loop | DefinitionStepKind::Repeat | DefinitionStepKind::Parallel)
        {
            let message = "a loop cannot contain a loop or a parallel step";
            reader
                .diagnostics
                .report_error(DiagnosticCode::Syntax, name.span, message)
                .set_help("move the step to a separate flow, and call that flow with `step.use`");
        } else if matches!(kind, DefinitionStepKind::Loop | DefinitionStepKind::Repeat) {
            self.read_loop_body(index, reader);
        }
        Some(DefinitionEntry::Step(index))
    }

    fn read_loop_body(&mut self, index: usize, reader: &mut FlowReader) {
        let fields = self.steps[index].fields.clone();
        let is_repeat = self.steps[index].kind == DefinitionStepKind::Repeat;
        if is_repeat {
            let allowed = ["kind", "steps", "until", "max", "every", "needs", "when", "on_error"];
            reader.read_fields(&fields, "`repeat`", &allowed, &["steps"]);
        }
        let Some(body) = fields.get(if is_repeat { "steps" } else { "body" }) else { return };
        let context = ParentContext { parent: Some(index), in_sequence: is_repeat, ..ParentContext::default() };
        self.steps[index].body = self.read_entries(body, context, reader);
        self.check_start_step(&fields, Some(index), reader);
    }

    pub(super) fn add_step(
        &mut self,
        name: Identifier,
        kind: DefinitionStepKind,
        fields: SourceNode,
        parent: Option<usize>,
    ) -> usize {
        let id = name.text.clone();
        self.steps.push(DefinitionStep {
            name,
            id,
            kind,
            fields,
            parent,
            body: Vec::new(),
            is_conditional: false,
            on_fail: FailurePolicy::default(),
            edges: Vec::new(),
            topological_index: 0,
            always_runs: false,
            when: None,
        });
        self.steps.len() - 1
    }

    /// Checks that `start` names a step. `start` has no other effect: every step without dependencies starts at once.
    fn check_start_step(&self, container: &SourceNode, parent: Option<usize>, reader: &mut FlowReader) {
        if let Some(start) = container.get("start").and_then(|start| reader.read_string(start, "`start`")) {
            self.resolve_sibling(parent, &start, reader);
        }
    }

    /// Prefixes duplicate ids in a Relay loop with the loop's id, because each loop body is a separate namespace.
    fn disambiguate_ids(&mut self) {
        let mut id_counts: HashMap<Text, usize> = HashMap::default();
        for step in &self.steps {
            *id_counts.entry(step.id.clone()).or_default() += 1;
        }
        for index in 0..self.steps.len() {
            let step = &self.steps[index];
            let parent = step.parent.map(|parent| &self.steps[parent]);
            if let Some(parent) =
                parent.filter(|parent| parent.kind == DefinitionStepKind::Loop && id_counts[&step.id] > 1)
            {
                self.steps[index].id = format!("{}-{}", parent.id, step.id).into();
            }
        }
    }

    /// Fills `handoff_producers`. Requires every step's `topological_index` to be set.
    pub(super) fn index_handoff_producers(&mut self) {
        let mut order = Vec::from_iter(0..self.steps.len());
        order.sort_by_key(|index| std::cmp::Reverse(self.steps[*index].topological_index));
        for index in order {
            for name in self.steps[index].list_handoff_names() {
                self.handoff_producers.entry(name.into()).or_default().push(index);
            }
        }
    }

    pub(super) fn find_step(&self, parent: Option<usize>, name: &str) -> Option<usize> {
        self.index_by_name.get(&(parent, name.into())).copied()
    }

    /// Returns the step `name` of the loop `parent` (or of the top level), and reports an error if there is none.
    pub(super) fn resolve_sibling(
        &self,
        parent: Option<usize>,
        name: &Identifier,
        reader: &mut FlowReader,
    ) -> Option<usize> {
        let index = self.find_step(parent, &name.text);
        if index.is_none() && reader.diagnostics.should_report(DiagnosticCode::UnknownReference, name.span) {
            let siblings =
                self.steps.iter().filter(|step| step.parent == parent && step.kind != DefinitionStepKind::Fork);
            let scope_suffix = if parent.is_some() { " in this loop" } else { "" };
            let diagnostic = reader.diagnostics.report_error(
                DiagnosticCode::UnknownReference,
                name.span,
                format!("there is no step `{}`{scope_suffix}", name.text),
            );
            diagnostic.set_optional_help(find_suggestion(&name.text, siblings.map(|step| &*step.name.text)));
        }
        index
    }
}

impl DefinitionStep {
    pub(super) fn get_field(&self, key: &str) -> Option<&SourceNode> {
        self.fields.get(key)
    }

    /// Returns the id of the auxiliary step that lowering generates for this step in the given `role`.
    pub(super) fn format_helper_id(&self, role: &str) -> String {
        format!("{}.{role}", self.id)
    }

    pub(super) fn list_handoff_names(&self) -> Vec<&str> {
        match (self.kind, self.get_field("handoff")) {
            (DefinitionStepKind::Ask, _) => vec![&self.name.text],
            (DefinitionStepKind::Prompt, _) => {
                self.get_field("output").and_then(|output| as_string(output.get("handoff")?)).into_iter().collect()
            }
            (DefinitionStepKind::Use, Some(names)) => super::node_builder::get_list_items(names)
                .unwrap_or(std::slice::from_ref(names))
                .iter()
                .filter_map(as_string)
                .collect(),
            _ => Vec::new(),
        }
    }

    pub(super) fn has_dynamic_questions(&self) -> bool {
        self.kind == DefinitionStepKind::Ask
            && self.get_field("questions").is_some_and(|questions| questions.get("from").is_some())
    }
}
