//! Loads a FlowSpec file as the compiler's input.
//!
//! The loaded FlowSpec runs unchanged, under its own digest, so a change to the canonical form does not invalidate it.
//! The passes check a YAML rendering of the FlowSpec, so that diagnostics can point at readable lines.
//!
//! Invariant: the loaded FlowSpec is equivalent to the checked rendering. It has no shorthand that only the reader
//! expands, and has every guard that the passes derive: approval conditions, `free_text` and the digests in `requires`.

use std::collections::{BTreeMap, BTreeSet};

use weir_spec::{
    FlowSpec, Value,
    contract::BuiltinContract,
    expr::{Expr, Span},
    flowspec::{FlowSpecError, StepSpec, ToolRequirement},
    legacy_digests::LegacyDigestMap,
};

use super::CheckedFlow;
use crate::{DiagnosticCode, UnlocatedDiagnostic, canonical::canonicalize_tool_input};

/// Parses `text` as a FlowSpec. Returns `Ok(None)` if `text` is a flow's source instead.
pub(super) fn parse_flowspec(text: &str) -> Result<Option<FlowSpec>, UnlocatedDiagnostic> {
    let text = text.trim_start_matches('\u{feff}');
    if !text.trim_start().starts_with('{') || !text.contains("\"schema_version\"") {
        return Ok(None);
    }
    let spec = match FlowSpec::from_json(text) {
        Ok(spec) => spec,
        // A flow source written as JSON may contain `schema_version` as a nested key.
        Err(_) if Value::parse(text).is_ok_and(|json| json.get("schema_version").is_none()) => return Ok(None),
        Err(error) => return Err(describe_read_error(&error)),
    };
    for requirement in &spec.requires {
        BuiltinContract::find_pinned(&requirement.tool)
            .map_err(|error| UnlocatedDiagnostic::new(DiagnosticCode::UnsupportedVersion, error.to_string()))?;
    }
    Ok(Some(spec))
}

fn describe_read_error(error: &FlowSpecError) -> UnlocatedDiagnostic {
    let message = error.to_string();
    match error {
        FlowSpecError::UnsupportedVersion(_) => UnlocatedDiagnostic::new(DiagnosticCode::UnsupportedVersion, message)
            .with_help("upgrade Weir, or compile the flow's source with this version"),
        // serde_json exposes this kind of error only through its message.
        FlowSpecError::Malformed(json_error) if json_error.to_string().starts_with("unknown field") => {
            UnlocatedDiagnostic::new(DiagnosticCode::UnknownField, message)
        }
        FlowSpecError::Malformed(_) => UnlocatedDiagnostic::new(DiagnosticCode::Syntax, message),
        FlowSpecError::DigestMismatch(_) => UnlocatedDiagnostic::new(DiagnosticCode::LockMismatch, message)
            .with_help("edit the flow's source instead, and compile it again"),
    }
}

/// Verifies the module's invariant for `spec`, whose rendering the passes accepted as `checked`.
/// `requires` may pin a sub-flow as release 0.1.0 compiled it.
pub(super) fn verify_flowspec(
    spec: &FlowSpec,
    checked: &CheckedFlow,
    legacy_digests: &LegacyDigestMap,
) -> Result<(), (Span, UnlocatedDiagnostic)> {
    let reject = |span: Span, reason: String| {
        let diagnostic =
            UnlocatedDiagnostic::new(DiagnosticCode::LockMismatch, format!("this FlowSpec is not valid: {reason}"));
        Err((span, diagnostic.with_help("compile it again from its source")))
    };
    if spec.schema_version < spec.compute_required_version() {
        return reject(checked.span, format!("it needs `schema_version` {}", spec.compute_required_version()));
    }
    if spec.inputs != checked.flow.inputs {
        return reject(checked.span, "`inputs` is not in compiled form".into());
    }
    if !is_same_expression(spec.output.as_ref().filter(|output| !output.is_null()), checked.flow.output.as_ref()) {
        return reject(checked.span, "`output` is not in compiled form".into());
    }
    // The rendering has no loops or branches, so lowering preserves the number and the order of its steps.
    for (index, step) in spec.steps.iter().enumerate() {
        let span = checked.steps[index].id.span;
        if let Some(later_index) = checked.graph.iter_dependencies(index).find(|edge| *edge as usize >= index) {
            let later_id = &spec.steps[later_index as usize].id;
            return reject(span, format!("step `{}` is listed before its dependency `{later_id}`", step.id));
        }
        if let Some(field) = find_mismatched_field(step, index, checked) {
            return reject(span, format!("the `{field}` of step `{}` is not what the step compiles to", step.id));
        }
    }
    let tools: BTreeMap<_, _> = checked.tools.iter().map(|tool| (&tool.reference, tool)).collect();
    let pinned: BTreeSet<_> =
        spec.requires.iter().map(|ToolRequirement { tool, contract_digest }| (tool, *contract_digest)).collect();
    let resolved = tools.into_iter().map(|(reference, tool)| {
        let digest = tool.contract_digest();
        let legacy_pin = legacy_digests.get(&digest).map(|legacy_digest| (reference, *legacy_digest));
        legacy_pin.filter(|pin| pinned.contains(pin)).unwrap_or((reference, digest))
    });
    let resolved: BTreeSet<_> = resolved.collect();
    match resolved.symmetric_difference(&pinned).next() {
        Some((tool, _)) => reject(checked.span, format!("`{tool}` has changed, or `requires` does not match its use")),
        None => Ok(()),
    }
}

/// Returns the name of a field of `step` that differs from `checked.steps[index]`.
fn find_mismatched_field(step: &StepSpec, index: usize, checked: &CheckedFlow) -> Option<&'static str> {
    // The pattern is exhaustive, so that a new field does not compile until it is handled here. The reader either
    // copies or rejects each ignored field.
    let StepSpec {
        id: _,
        tool: reference,
        with,
        when,
        foreach,
        concurrency: _,
        needs: _,
        retry: _,
        timeout: _,
        on_error: _,
        always: _,
        idempotent: _,
        artifact: _,
        handoff: _,
        free_text,
        property_order,
    } = step;
    let checked_step = &checked.steps[index];
    let tool = &checked.tools[index];
    let with = with.clone().unwrap_or_else(Value::empty_object);
    let expected_with = canonicalize_tool_input(&checked_step.with, tool);
    let is_same_with = with == expected_with
        || Expr::from_template(&with).is_ok_and(|with| canonicalize_tool_input(&with, tool) == expected_with);
    let comparisons = [
        ("use", *reference == tool.reference),
        ("with", is_same_with),
        ("when", is_same_expression(when.as_ref(), checked_step.when.as_ref())),
        ("foreach", is_same_expression(foreach.as_ref(), checked_step.foreach.as_ref())),
        ("free_text", *free_text == checked.types.free_text[index]),
        ("property_order", *property_order == checked_step.property_order),
    ];
    comparisons.into_iter().find(|(_, is_equal)| !is_equal).map(|(field, _)| field)
}

/// Returns whether `template` and `checked` are the same expression, ignoring formatting.
fn is_same_expression(template: Option<&Value>, checked: Option<&Expr>) -> bool {
    match (template, checked.map(Expr::to_template)) {
        (Some(template), Some(expected)) => {
            *template == expected || Expr::from_template(template).is_ok_and(|parsed| parsed.to_template() == expected)
        }
        (template, expected) => template.is_none() && expected.is_none(),
    }
}
