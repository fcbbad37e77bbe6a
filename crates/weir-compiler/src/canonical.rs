//! Builds the canonical FlowSpec of a checked flow: omits defaults, removes dead `noop`s, sorts steps by (depth, id).

use std::{collections::BTreeMap, rc::Rc};

use weir_spec::{
    Builtin, Text, Value, duration,
    expr::{Expr, ExprKind},
    flowspec::{self, DEFAULT_CONCURRENCY, RetrySpec, ToolRequirement},
};

use crate::{
    ast::StepAst,
    graph::DependencyGraph,
    tool::{ResolvedTool, ToolKind},
};

/// Returns the canonical steps, each with its index in `steps`, and the tools that they require.
pub(crate) fn canonicalize_steps(
    steps: &[StepAst],
    tools: &[Rc<ResolvedTool>],
    graph: &DependencyGraph,
    free_text: &[Vec<u32>],
) -> (Vec<(usize, flowspec::StepSpec)>, Vec<ToolRequirement>) {
    // Dependents are visited first, so a `noop` whose dependents are all dead is known to be dead when it is visited.
    let mut is_live = vec![false; steps.len()];
    for step_index in &graph.output_reads {
        is_live[*step_index as usize] = true;
    }
    for step_index in graph.topological_order.iter().rev().map(|step_index| *step_index as usize) {
        let step = &steps[step_index];
        is_live[step_index] |= tools[step_index].as_builtin() != Some(Builtin::Noop)
            || step.artifact.is_some()
            || !step.handoff.is_empty();
        if is_live[step_index] {
            for dependency in graph.iter_dependencies(step_index) {
                is_live[dependency as usize] = true;
            }
        }
    }
    let mut live_indexes: Vec<usize> = graph
        .topological_order
        .iter()
        .map(|step_index| *step_index as usize)
        .filter(|step_index| is_live[*step_index])
        .collect();
    let mut depths = vec![0; steps.len()];
    for step_index in &live_indexes {
        depths[*step_index] =
            graph.iter_dependencies(*step_index).map(|edge| depths[edge as usize] + 1).max().unwrap_or(0);
    }
    live_indexes.sort_by_key(|step_index| (depths[*step_index], &steps[*step_index].id.text));

    let used_tools: BTreeMap<&Text, &ResolvedTool> =
        live_indexes.iter().map(|step_index| (&tools[*step_index].reference, &*tools[*step_index])).collect();
    let requires = used_tools
        .values()
        .map(|tool| ToolRequirement { tool: tool.reference.clone(), contract_digest: tool.contract_digest() });
    let canonical_steps = live_indexes.iter().map(|&step_index| {
        let mut reads = graph.reads[step_index].clone();
        reads.sort_unstable();
        let needs = graph.needs[step_index]
            .iter()
            .filter(|need| reads.binary_search(need).is_err())
            .map(|need| steps[*need as usize].id.text.clone());
        (
            step_index,
            flowspec::StepSpec {
                needs: sort_unique_names(needs),
                free_text: free_text[step_index].clone(),
                ..canonicalize_step(&steps[step_index], &tools[step_index])
            },
        )
    });
    (canonical_steps.collect(), requires.collect())
}

fn sort_unique_names(names: impl Iterator<Item = Text>) -> Vec<Text> {
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.dedup();
    names
}

fn canonicalize_step(step: &StepAst, tool: &ResolvedTool) -> flowspec::StepSpec {
    let (idempotent, retries) = match &tool.kind {
        ToolKind::Builtin(contract) => (contract.infer_effect_profile(&step.with).is_idempotent, contract.retries),
        ToolKind::Mcp(contract) => (contract.derive_effect_profile().is_idempotent, 0),
        ToolKind::Flow(_) => (true, 0),
    };
    flowspec::StepSpec {
        id: step.id.text.clone(),
        tool: tool.reference.clone(),
        with: Some(canonicalize_tool_input(&step.with, tool))
            .filter(|with| with.as_object().is_none_or(|fields| !fields.is_empty())),
        when: step.when.as_ref().map(Expr::to_template),
        foreach: step.foreach.as_ref().map(Expr::to_template),
        concurrency: step.concurrency.filter(|concurrency| *concurrency != DEFAULT_CONCURRENCY),
        retry: step
            .retry
            .map(canonicalize_retry)
            .filter(|retry| *retry != RetrySpec { times: retries, ..RetrySpec::default() }),
        timeout: step.timeout_ms,
        on_error: step.on_error.unwrap_or_default(),
        always: step.always,
        idempotent: step.idempotent.filter(|declared| *declared != idempotent),
        artifact: step.artifact.as_ref().map(|name| name.text.clone()),
        handoff: sort_unique_names(step.handoff.iter().map(|name| name.text.clone())),
        property_order: step.property_order.clone(),
        ..flowspec::StepSpec::default()
    }
}

fn canonicalize_retry(declared: RetrySpec) -> RetrySpec {
    let candidates = [(None, None), (declared.backoff, None), (None, declared.max_backoff)]
        .map(|(backoff, max_backoff)| RetrySpec { backoff, max_backoff, ..declared });
    candidates
        .into_iter()
        .find(|candidate| declared.times == 0 || candidate.get_backoff_range_ms() == declared.get_backoff_range_ms())
        .unwrap_or(declared)
}

pub(crate) fn canonicalize_tool_input(source: &Expr, tool: &ResolvedTool) -> Value {
    let (ExprKind::Object(fields), false) = (&source.kind, tool.traits().has_free_form_input) else {
        return source.to_template();
    };
    let fields = fields.iter().filter_map(|(key, source)| {
        let mut value = source.to_template();
        let Some(schema) = tool.parameters.get(&key.text).map(|parameter| parameter.schema.source()) else {
            return Some((key.text.clone(), value));
        };
        match (tool.as_builtin(), &*key.text, &value) {
            // An MCP server's declared default may differ from its behavior when the field is omitted.
            _ if matches!(tool.kind, ToolKind::Mcp(_)) => return Some((key.text.clone(), value)),
            // An omitted limit is higher than the contract declares, and depends on the budget and the provider.
            (Some(Builtin::Prompt), "max_tokens", _) => return Some((key.text.clone(), value)),
            (Some(Builtin::Sleep), "for", _) => {
                value = source.as_str().and_then(duration::parse_ms).map_or(value, Value::from)
            }
            (_, field, _) if tool.traits().verbatim_fields.contains(&field) => {
                value = stringify_leaves(&value).filter(|arguments| *arguments != Value::empty_object())?
            }
            (Some(_), "sandbox", Value::Object(settings)) => {
                let is_default = |name: &str, setting| {
                    schema.get("properties").and_then(|properties| properties.get(name)?.get("default"))
                        == Some(setting)
                };
                value = Value::object(
                    settings
                        .iter()
                        .filter(|(name, setting)| !is_default(name, setting))
                        .map(|(name, setting)| (name.clone(), setting.clone())),
                );
            }
            _ => {}
        }
        let is_default = schema.get("default").is_some_and(|default| source.as_constant().as_ref() == Some(default));
        (!is_default).then(|| (key.text.clone(), value))
    });
    Value::object(fields)
}

/// Converts scalar leaves to strings, so that `${{ 3 }}` and `3` yield the same argument.
fn stringify_leaves(value: &Value) -> Option<Value> {
    value.try_map_leaves(&mut |leaf| Ok::<_, ()>(leaf.to_text().map_or_else(|| leaf.clone(), Value::Text))).ok()
}
