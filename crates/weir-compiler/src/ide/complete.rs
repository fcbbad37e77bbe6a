//! Completion of fields, tools, step ids, and identifiers in expressions.

use serde_json::Value as Json;
use strum::{VariantArray, VariantNames};
use weir_spec::{Builtin, Value, expr::Function};

use super::{
    cursor_schema::{EditorCursor, find_keyword},
    expression::{AccessPath, STEP_ROOTS},
};
use crate::types::{SchemaUsage, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionKind {
    /// A map key, which is followed by a colon.
    Key,
    Value,
    Tool,
    Step,
    Identifier,
    Function,
}

#[derive(Clone, Debug)]
pub struct Completion {
    pub label: String,
    pub kind: CompletionKind,
    /// A type, or a short description.
    pub detail: String,
    pub documentation: String,
}

impl Completion {
    fn new(label: &str, kind: CompletionKind, detail: impl ToString) -> Self {
        Self { label: label.into(), kind, detail: detail.to_string(), documentation: String::new() }
    }
}

/// Returns the start offset of the token at `cursor`, and the completions for that token.
pub(super) fn complete_at_cursor(cursor: &mut EditorCursor) -> Option<(usize, Vec<Completion>)> {
    if let Some(access) = cursor.parse_access_path() {
        return Some((access.name_range.start, complete_expression(cursor, &access)));
    }
    let node = cursor.node_index;
    let parent = cursor.outline.nodes[node].parent;
    if let Some(key) = cursor.find_key_range() {
        return Some((key.start, complete_keys(cursor, parent)));
    }
    let text = cursor.outline.text;
    let value = cursor.outline.nodes[node].value.clone()?;
    let start = (value.start + usize::from(text[value.start..].starts_with(['"', '\'']))).min(cursor.offset);
    let completions = match (cursor.find_enclosing_step_field(), cursor.outline.get_key(node)) {
        (Some("use"), _) => <Builtin as VariantArray>::VARIANTS
            .iter()
            .map(|tool| Completion::new(tool.name(), CompletionKind::Tool, &tool.newest_contract().description))
            .collect(),
        (Some("needs"), _) => complete_step_ids(cursor),
        // Until its colon is typed, the first key of a list item parses as a value.
        (_, None) => [complete_keys(cursor, Some(node)), complete_values(&cursor.resolve_schema(Some(node)))].concat(),
        _ => complete_values(&cursor.resolve_schema(Some(node))),
    };
    Some((start, completions))
}

fn complete_keys(cursor: &mut EditorCursor, map: Option<usize>) -> Vec<Completion> {
    let schema = cursor.resolve_schema(map);
    let outline = &cursor.outline;
    let is_tool_input = cursor.find_enclosing_step_field() == Some("with");
    let is_required = |name: &str| {
        find_keyword(&schema, "required")
            .and_then(Json::as_array)
            .is_some_and(|names| names.iter().any(|required| required == name))
    };
    let properties = find_keyword(&schema, "properties").and_then(Json::as_object).into_iter().flatten();
    let mut unset_properties: Vec<_> = properties.filter(|(name, _)| outline.find_child(map, name).is_none()).collect();
    unset_properties.sort_by_key(|(name, _)| {
        !(is_required(name) || ["name", "steps", "id", "use", "with"].contains(&name.as_str()))
    });
    let build_completion = |(name, property_schema): (&String, &Json)| {
        let ty = is_tool_input
            .then(|| Type::from_schema(&Value::from_data(property_schema), SchemaUsage::Exact).to_string());
        let detail: Vec<_> = ty.into_iter().chain(is_required(name).then(|| "required".into())).collect();
        Completion {
            documentation: property_schema["description"].as_str().unwrap_or_default().into(),
            ..Completion::new(name, CompletionKind::Key, detail.join(", "))
        }
    };
    unset_properties.into_iter().map(build_completion).collect()
}

fn complete_values(schema: &Json) -> Vec<Completion> {
    let values = ["enum", "examples"].iter().filter_map(|name| find_keyword(schema, name)?.as_array()).flatten();
    let values = values
        .chain(find_keyword(schema, "const"))
        .map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into));
    let booleans = ["true", "false"].map(String::from).into_iter().filter(|_| schema["type"] == "boolean");
    values.chain(booleans).map(|text| Completion::new(&text, CompletionKind::Value, "")).collect()
}

/// Returns the id of every step except the step that contains `cursor`.
fn complete_step_ids(cursor: &EditorCursor) -> Vec<Completion> {
    let outline = &cursor.outline;
    let current_step = cursor.find_enclosing_step();
    let other_steps = outline.iter_steps().filter(|(step, _)| Some(*step) != current_step);
    other_steps
        .map(|(step, id)| {
            Completion::new(id, CompletionKind::Step, outline.find_field_value(step, "use").unwrap_or("repeat"))
        })
        .collect()
}

fn complete_expression(cursor: &mut EditorCursor, access: &AccessPath) -> Vec<Completion> {
    let outline = &cursor.outline;
    let step_id =
        access.receiver.split_once('.').filter(|(root, id)| STEP_ROOTS.contains(root) && !id.contains(['.', '[']));
    match (access.receiver, step_id) {
        ("", _) if access.prefix.ends_with("secret:") => Vec::new(),
        ("", _) => complete_root_identifiers(cursor, access.prefix),
        ("steps", _) => complete_step_ids(cursor).into_iter().filter(|step| !step.label.contains('.')).collect(),
        ("previous" | "rounds", _) => {
            let is_in_loop = |(step, _): &(usize, &str)| {
                outline.iter_ancestors(*step).any(|node| outline.get_key(node) == Some("repeat"))
            };
            outline
                .iter_steps()
                .filter(is_in_loop)
                .map(|(_, id)| Completion::new(id, CompletionKind::Step, ""))
                .collect()
        }
        (_, Some((root, id))) if root != "rounds" => {
            let has_foreach = outline
                .iter_steps()
                .any(|(step, other_id)| other_id == id && outline.find_child(Some(step), "foreach").is_some());
            let output = cursor.infer_path_type("", &format!("{}.output", access.receiver)).map(|ty| ty.to_string());
            let properties = [
                ("output", output.as_deref().unwrap_or_default()),
                ("status", "'succeeded' | 'skipped' | 'failed'"),
                ("error", "the step's error, or null"),
                ("errors", "the errors of the `foreach` items"),
            ];
            let properties = properties.into_iter().filter(|(name, _)| *name != "errors" || has_foreach);
            properties.map(|(name, detail)| Completion::new(name, CompletionKind::Identifier, detail)).collect()
        }
        (receiver, _) => {
            let ty = cursor.infer_path_type(access.prefix, receiver).unwrap_or(Type::Never);
            let shapes = ty
                .members()
                .iter()
                .filter_map(|member| if let Type::Object(shape) = member { Some(shape) } else { None });
            let mut fields: Vec<_> = shapes.flat_map(|shape| &shape.fields).collect();
            fields.sort_by_key(|field| &field.name);
            fields.dedup_by_key(|field| &field.name);
            fields
                .into_iter()
                .map(|field| Completion::new(&field.name, CompletionKind::Identifier, &field.ty))
                .collect()
        }
    }
}

fn complete_root_identifiers(cursor: &EditorCursor, prefix: &str) -> Vec<Completion> {
    let outline = &cursor.outline;
    let is_within = |key| {
        outline
            .iter_ancestors(cursor.node_index)
            .any(|node| outline.is_step(node) && outline.find_child(Some(node), key).is_some())
    };
    let has_item = is_within("foreach") && cursor.find_enclosing_step_field() == Some("with");
    let is_in_loop = is_within("repeat");
    let roots = [
        ("item", "the current `foreach` item", has_item),
        ("index", "the item's index, from 0", has_item),
        ("steps", "other steps' results", true),
        ("inputs", "the flow's inputs", true),
        ("previous", "the previous iteration's results", is_in_loop),
        ("round", "the iteration number, from 1", is_in_loop),
        (
            "rounds",
            "a loop's results for each iteration",
            (0..outline.nodes.len()).any(|node| outline.get_key(node) == Some("repeat")),
        ),
        ("run", "this run", true),
        ("flow", "the flow's pinned files", true),
    ];
    let roots = roots
        .into_iter()
        .filter(|(.., exists)| *exists)
        .map(|(name, detail, _)| Completion::new(name, CompletionKind::Identifier, detail));
    let parameters = prefix.match_indices("=>").flat_map(|(arrow_offset, _)| {
        let head = prefix[..arrow_offset].trim_end();
        let names = head.strip_suffix(')').map_or(head.rsplit([' ', ',']).next(), |head| head.rsplit('(').next());
        names.unwrap_or_default().split(',').map(str::trim)
    });
    let functions = Function::VARIANTS.iter().filter(|name| !name.starts_with('<'));
    let parameters =
        parameters.map(|name| Completion::new(name, CompletionKind::Identifier, "the function's parameter"));
    parameters.chain(roots).chain(functions.map(|name| Completion::new(name, CompletionKind::Function, ""))).collect()
}
