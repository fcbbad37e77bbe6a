//! The tables of `weir.toml` keys and environment variables.

use serde_json::Value;

use super::markdown::{format_code, render_table};
use crate::config::WeirConfig;

pub(super) fn render_settings() -> String {
    let root = schemars::schema_for!(WeirConfig).to_value();
    let mut rows = Vec::new();
    collect_settings(&root, &root, "", &mut rows);
    render_table(["Key", "Meaning"], rows)
}

/// Follows `$ref` into `root`, and unwraps the `anyOf` of an `Option`.
fn resolve_schema<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    match (schema["$ref"].as_str(), schema["anyOf"].get(0)) {
        (Some(reference), _) => resolve_schema(root, root.pointer(reference.trim_start_matches('#')).unwrap()),
        (None, Some(inner_schema)) => resolve_schema(root, inner_schema),
        (None, None) => schema,
    }
}

/// Adds a row for each key of the TOML table that `table` describes, and for the keys of its nested tables.
fn collect_settings(root: &Value, table: &Value, prefix: &str, rows: &mut Vec<[String; 2]>) {
    for (name, field) in table["properties"].as_object().unwrap() {
        let mut key = format!("{prefix}{name}");
        let mut schema = resolve_schema(root, field);
        if let Some(map_value) = schema.get("additionalProperties").filter(|additional| **additional != false) {
            key.push_str(".NAME");
            schema = resolve_schema(root, map_value);
        }
        if schema.get("properties").is_some() {
            collect_settings(root, schema, &format!("{key}."), rows);
        } else {
            rows.push([format_code([key]), field["description"].as_str().unwrap_or_default().into()]);
        }
    }
}

pub(super) fn render_env_vars() -> String {
    let mut rows: Vec<_> = weir_tools::env_vars::DESCRIPTIONS
        .iter()
        .map(|(name, description)| [format_code([name]), description.to_string()])
        .collect();
    rows.sort();
    render_table(["Variable", "Meaning"], rows)
}
