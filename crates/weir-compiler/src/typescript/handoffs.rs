//! Resolves handoff names to their producer steps, and `input.…` and `handoff.…` paths to expressions.
//!
//! Invariant: a handoff whose producer was skipped or failed evaluates to null, so its consumer is never skipped.

use foldhash::HashSet;
use weir_spec::expr::Identifier;
use weir_suggest::find_suggestion;

use super::{
    DefinitionLowerer,
    node_builder::{as_string, format_literal},
    step_table::{DefinitionStep, DefinitionStepKind},
};
use crate::{DiagnosticCode, source::SourceNode};

impl DefinitionStep {
    /// Returns an expression for this step's handoff value. `root` is `steps` or `previous`.
    pub(super) fn format_handoff_value(&self, root: &str) -> String {
        let format_output = |id: &str| format!("{root}[{}].output", format_literal(id));
        if self.has_dynamic_questions() {
            format!("{} ?? {}.data", format_output(&self.id), format_output(&self.format_helper_id("none")))
        } else if self.kind == DefinitionStepKind::Ask
            || matches!(self.get_field("use").and_then(as_string), Some("ask" | "set"))
        {
            format_output(&self.id)
        } else {
            format_output(&self.id) + ".data"
        }
    }
}

impl DefinitionLowerer<'_> {
    /// Returns whether `first` always completes before `second` starts (in the same iteration, if they share a loop).
    fn is_predecessor(&mut self, first: usize, second: usize) -> bool {
        let steps = &self.step_table.steps;
        if steps[first].parent.is_some() && steps[first].parent == steps[second].parent {
            return steps[first].topological_index < steps[second].topological_index;
        }
        let [first, second] = [first, second].map(|index| steps[index].parent.unwrap_or(index));
        let mut stack = vec![second];
        let mut visited = HashSet::default();
        while let Some(current) = stack.pop() {
            for from in steps[current].edges.iter().map(|edge| edge.from) {
                if from == first || self.predecessor_cache.contains(&(first, from)) {
                    self.predecessor_cache.insert((first, second));
                    return true;
                }
                if steps[from].topological_index > steps[first].topological_index && visited.insert(from) {
                    stack.push(from);
                }
            }
        }
        false
    }

    /// Returns the steps that write the handoff `name`, latest first. `loop.name` selects only the steps of that loop.
    fn find_handoff_producers(&self, name: &str) -> Vec<usize> {
        let step_table = self.step_table;
        let find_in_loop = |(dot_index, _)| {
            let parent = step_table.find_step(None, &name[..dot_index])?;
            let producers = step_table.handoff_producers.get(&name[dot_index + 1..])?.iter().copied();
            Some(producers.filter(|producer| step_table.steps[*producer].parent == Some(parent)).collect())
        };
        step_table
            .handoff_producers
            .get(name)
            .cloned()
            .or_else(|| name.match_indices('.').find_map(find_in_loop))
            .unwrap_or_default()
    }

    /// Returns an expression for the latest value of the handoff `name` when the step `consumer` starts, or `None` if
    /// no step can have written the handoff by then.
    pub(super) fn resolve_handoff(
        &mut self,
        consumer: usize,
        name: &str,
        allow_previous_iteration: bool,
    ) -> Option<String> {
        let steps = &self.step_table.steps;
        let mut sources = Vec::new();
        for producer in self.find_handoff_producers(name) {
            let step = &steps[producer];
            let shares_loop = step.parent.is_some() && step.parent == steps[consumer].parent;
            // A loop-qualified name implies a dependency on that loop.
            let names_loop = !shares_loop && !self.step_table.handoff_producers.contains_key(name);
            if names_loop || self.is_predecessor(producer, consumer) {
                sources.push((if shares_loop { 0 } else { 2 }, step.format_handoff_value("steps")));
            } else if shares_loop && allow_previous_iteration {
                sources.push((1, step.format_handoff_value("previous")));
            }
        }
        sources.sort_by_key(|(age, _)| *age);
        let values: Vec<_> = sources.into_iter().map(|(_, value)| value).collect();
        (!values.is_empty()).then(|| format!("({} ?? null)", values.join(" ?? ")))
    }

    /// Like [`Self::resolve_handoff`], but reports a diagnostic if `name` does not resolve.
    pub(super) fn require_handoff(
        &mut self,
        consumer: usize,
        name: &Identifier,
        allow_previous_iteration: bool,
    ) -> Option<String> {
        let expression = self.resolve_handoff(consumer, &name.text, allow_previous_iteration);
        if expression.is_some() || !self.reader.diagnostics.should_report(DiagnosticCode::UnknownReference, name.span) {
            return expression;
        }
        let step_table = self.step_table;
        let text = &*name.text;
        let consumer_step = &step_table.steps[consumer];
        let producer = self.find_handoff_producers(text).first().map(|index| &step_table.steps[*index]);
        let same_name_step_handoff = step_table
            .find_step(consumer_step.parent, text)
            .and_then(|step| step_table.steps[step].list_handoff_names().pop());
        let (message, help) = match (producer, same_name_step_handoff) {
            (Some(producer), _) if producer.parent.is_some() && producer.parent == consumer_step.parent => (
                format!("`{text}` is written later in the same iteration"),
                Some(format!("write `{text}?` to read the previous iteration's value, which is null in the first")),
            ),
            (Some(producer), _) => (
                format!(
                    "`{text}` is written by `{}`, which does not come before `{}`",
                    producer.name.text, consumer_step.name.text
                ),
                Some(format!(
                    "add `{}` to `dependsOn`",
                    producer.parent.map_or(producer, |parent| &step_table.steps[parent]).name.text
                )),
            ),
            (None, Some(handoff)) => {
                (format!("`{text}` is a step, not a handoff"), Some(format!("its handoff is `{handoff}`")))
            }
            (None, None) => {
                let mut handoff_names = Vec::from_iter(step_table.handoff_producers.keys().map(|name| &**name));
                handoff_names.sort_unstable();
                (
                    format!("no step writes a handoff named `{text}`"),
                    find_suggestion(text, handoff_names).map(|suggestion| suggestion.to_string()),
                )
            }
        };
        self.report_error(DiagnosticCode::UnknownReference, name.span, message, help);
        None
    }

    /// Returns an expression for `from` (`input.<path>` or `handoff.<name>.<path>`) followed by `subpath`. The
    /// expression evaluates to null if the value is missing.
    pub(super) fn resolve_source_path(
        &mut self,
        consumer: usize,
        from: &SourceNode,
        subpath: Option<&str>,
    ) -> Option<String> {
        let from = self.reader.read_string(from, "`from`")?;
        let segments: Vec<&str> =
            from.text.split('.').chain(subpath.into_iter().flat_map(|path| path.split('.'))).collect();
        let (receiver, path) = match &segments[..] {
            ["input", path @ ..] if !path.is_empty() => (self.inputs.format_effective_inputs(), path),
            ["handoff", rest @ ..] if !rest.is_empty() => {
                let length = (1..=rest.len())
                    .rfind(|length| !self.find_handoff_producers(&rest[..*length].join(".")).is_empty())
                    .unwrap_or(1);
                let name = Identifier { text: rest[..length].join(".").into(), span: from.span };
                (self.require_handoff(consumer, &name, true)?, &rest[length..])
            }
            _ => {
                let help = "write `input.<name>` or `handoff.<name>.<field>`".into();
                self.report_error(
                    DiagnosticCode::UnknownReference,
                    from.span,
                    format!("`{}` names neither an input nor a handoff", from.text),
                    Some(help),
                );
                return None;
            }
        };
        let access = path.iter().map(|key| {
            format!("[{}]", key.parse::<u32>().map_or_else(|_| format_literal(*key), |index| index.to_string()))
        });
        Some(format!("({receiver}{} ?? null)", String::from_iter(access)))
    }

    /// Returns the paths under `handoffs/` to which the step at `index` writes the handoff `name`.
    pub(super) fn build_handoff_paths(&self, index: usize, name: &Identifier) -> Vec<SourceNode> {
        let parent = self.step_table.steps[index].parent.map(|parent| &self.step_table.steps[parent].id);
        let copies = parent
            .into_iter()
            .flat_map(|id| [format!("{id}/iter_${{{{ round }}}}/{}", name.text), format!("{id}/{}", name.text)]);
        [name.text.to_string()].into_iter().chain(copies).map(|path| SourceNode::new_string(path, name.span)).collect()
    }
}
