//! The rules by which a step's `with` narrows the effects of its built-in tool.
//!
//! Invariant: only a constant narrows effects. A computed field is assumed to allow writes.

use super::BuiltinContract;
use crate::{
    Value,
    expr::{Expr, ExprKind},
};

const READ_ONLY_AGENT_TOOLS: [&str; 4] = ["Read", "Glob", "Grep", "TodoWrite"];

pub(super) fn narrow_http_effects(contract: &BuiltinContract, with: &Expr) -> Option<&'static [&'static str]> {
    let method = resolve_constant(with, &contract.input, "method")?;
    matches!(method.as_str()?, "GET" | "HEAD").then_some(&["net:read"])
}

pub(super) fn narrow_script_effects(contract: &BuiltinContract, with: &Expr) -> Option<&'static [&'static str]> {
    let sandbox = with.get("sandbox").filter(|sandbox| matches!(sandbox.kind, ExprKind::Object(_)))?;
    let schema = contract.get_input_schema("sandbox")?;
    let writable_paths = resolve_constant(sandbox, schema, "write")?;
    let has_network = resolve_constant(sandbox, schema, "net")?.as_bool()?;
    (writable_paths.as_list()?.is_empty() && !has_network).then_some(&["fs:read"])
}

pub(super) fn narrow_agent_effects(contract: &BuiltinContract, with: &Expr) -> Option<&'static [&'static str]> {
    let tools = resolve_constant(with, &contract.input, "tools")?;
    let is_read_only = |tool: &Value| tool.as_str().is_some_and(|name| READ_ONLY_AGENT_TOOLS.contains(&name));
    // Settings can define hooks, which run any command.
    let may_load_settings = with.get("load_settings").is_some_and(|value| value.as_constant() != Some(false.into()));
    (!may_load_settings && with.get("agents").is_none() && tools.as_list()?.iter().all(is_read_only))
        .then_some(&["fs:read", "model:read"])
}

/// Returns the value of `field` in `object`, or its default in `schema` if omitted. Returns `None` if it is computed.
fn resolve_constant(object: &Expr, schema: &Value, field: &str) -> Option<Value> {
    match object.get(field) {
        Some(value) => value.as_constant(),
        None => schema.get("properties")?.get(field)?.get("default").cloned(),
    }
}
