//! The tables of step fields, expression functions and built-in tools.

use serde_json::{Map, Value};
use strum::{EnumMessage, VariantNames};
use weir_compiler::editor_schema::build_editor_schema;
use weir_spec::{Builtin, expr::Function};

use super::markdown::{format_code, render_table};

fn find_step_properties(schema: &Value) -> Option<&Map<String, Value>> {
    let object = schema.as_object()?;
    if object.contains_key("foreach") { Some(object) } else { object.values().find_map(find_step_properties) }
}

fn get_description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().into()
}

pub(super) fn render_step_fields() -> String {
    let schema = build_editor_schema();
    let mut fields: Vec<_> = find_step_properties(&schema).unwrap().iter().collect();
    fields.sort_by_key(|(name, _)| !["id", "use", "with"].contains(&name.as_str()));
    let rows = fields.into_iter().map(|(name, field)| [format_code([name]), get_description(field)]);
    render_table(["Field", "Meaning"], rows)
}

pub(super) fn render_functions() -> String {
    let mut rows = Vec::new();
    for name in Function::VARIANTS {
        let function: Function = name.parse().unwrap();
        if function != Function::Operand {
            let parameters = function.get_message().unwrap_or_else(|| panic!("`{name}` has no parameter list"));
            let description = function.get_documentation().unwrap_or_default();
            rows.push([format_code([format!("{name}({parameters})")]), description.into()]);
        }
    }
    render_table(["Function", "Returns"], rows)
}

struct SchemaField {
    name: String,
    is_required: bool,
    schema: Value,
}

/// Returns the properties of an object schema, with the required properties first.
fn list_fields(schema: &weir_spec::Value) -> Vec<SchemaField> {
    let schema: Value = serde_json::from_str(&schema.to_string()).unwrap();
    let is_required = |name: &str| schema["required"].as_array().is_some_and(|names| names.contains(&name.into()));
    let properties = schema["properties"].as_object().into_iter().flatten();
    let mut fields: Vec<_> = properties
        .map(|(name, schema)| SchemaField {
            name: name.clone(),
            is_required: is_required(name),
            schema: schema.clone(),
        })
        .collect();
    fields.sort_by_key(|field| !field.is_required);
    fields
}

pub(super) fn list_tools_with_fields() -> impl Iterator<Item = &'static str> {
    let tools = Builtin::ALL.iter();
    tools.filter(|tool| !list_fields(&tool.newest_contract().input).is_empty()).map(|tool| tool.name())
}

pub(super) fn render_tools() -> String {
    let rows = Builtin::ALL.iter().map(|tool| {
        let contract = tool.newest_contract();
        [
            format_code([tool.name()]),
            contract.description.to_string(),
            format_code(list_fields(&contract.output).into_iter().map(|field| field.name)),
            format_code(contract.effects.iter().map(|effect| effect.to_string())),
            if contract.idempotent { "yes" } else { "no" }.into(),
        ]
    });
    render_table(["Tool", "Description", "Output", "Effects", "Idempotent"], rows)
}

fn format_type(schema: &Value) -> String {
    let join = |keyword: &str, format_item: &dyn Fn(&Value) -> String| {
        schema[keyword].as_array().map(|items| items.iter().map(format_item).collect::<Vec<_>>().join(", "))
    };
    let to_string = |value: &Value| value.as_str().unwrap().to_owned();
    let alternatives = join("enum", &|value| format_code([to_string(value)]))
        .or_else(|| join("anyOf", &format_type))
        .or_else(|| join("type", &to_string));
    alternatives.unwrap_or_else(|| match (schema["type"].as_str(), schema["const"].as_str()) {
        (Some("array"), _) => "list".into(),
        (Some(name), _) => name.into(),
        (None, Some(constant)) => format_code([constant]),
        (None, None) => "any".into(),
    })
}

pub(super) fn render_tool_fields<'a>(tool_names: impl Iterator<Item = &'a str>) -> String {
    let tools: Vec<Builtin> = tool_names.map(|name| name.parse().unwrap()).collect();
    let mut rows = Vec::new();
    for tool in &tools {
        let suffix = if tools.len() > 1 { format!(" of `{}`", tool.name()) } else { String::new() };
        for SchemaField { name, is_required, schema } in list_fields(&tool.newest_contract().input) {
            rows.push([
                if is_required { format!("**`{name}`**{suffix}") } else { format!("`{name}`{suffix}") },
                format_type(&schema),
                format_code(schema.get("default").map(Value::to_string)),
                get_description(&schema),
            ]);
        }
    }
    render_table(["Field", "Type", "Default", "Meaning"], rows)
}
