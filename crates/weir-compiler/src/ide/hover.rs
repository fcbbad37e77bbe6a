//! Hover information and go-to-definition.

use std::{ops::Range, path::PathBuf};

use super::{cursor_schema::EditorCursor, expression::STEP_ROOTS};
use crate::types::Type;

pub enum DefinitionTarget {
    Local(Range<usize>),
    File(PathBuf),
}

/// Formats `name: ty` as a Markdown code block, with one line for each field of an object type.
fn format_declaration(name: &str, ty: &Type) -> String {
    const MAX_HOVER_LINES: usize = 40;
    let text = match ty {
        Type::Object(shape) if !shape.fields.is_empty() => {
            let lines =
                shape.fields.iter().take(MAX_HOVER_LINES).map(|field| format!("  {}: {}\n", field.name, field.ty));
            format!(
                "{{\n{}{}}}",
                lines.collect::<String>(),
                if shape.fields.len() > MAX_HOVER_LINES { "  …\n" } else { "" }
            )
        }
        _ => ty.to_string(),
    };
    format!("```typescript\n{name}: {text}\n```")
}

pub(super) fn build_hover(cursor: &mut EditorCursor) -> Option<(Range<usize>, String)> {
    if let Some(access) = cursor.parse_access_path().filter(|access| !access.name_range.is_empty()) {
        let is_step = ["steps", "previous"].contains(&access.receiver);
        let path = if is_step { format!("{}.output", access.path) } else { access.path.into() };
        return Some((access.name_range, format_declaration(&path, &cursor.infer_path_type(access.prefix, &path)?)));
    }
    if let Some(key) = cursor.find_key_range() {
        let parent_schema = cursor.resolve_schema(cursor.outline.nodes[cursor.node_index].parent);
        let description = super::cursor_schema::find_keyword(&parent_schema, "properties")?
            [cursor.outline.get_key(cursor.node_index)?]["description"]
            .as_str();
        return Some((key, description?.into()));
    }
    let value = cursor.outline.nodes[cursor.node_index]
        .value
        .clone()
        .filter(|_| cursor.find_enclosing_step_field() == Some("use"))?;
    let tool = cursor.resolve_tool(cursor.find_enclosing_step()?)?;
    let inputs = Type::new_record(tool.parameters.iter().map(|(name, parameter)| {
        (format!("{name}{}", if parameter.required { "" } else { "?" }), parameter.expected_type.clone())
    }));
    let description = tool.as_contract().map_or(&tool.reference, |contract| &contract.description);
    Some((
        value,
        format!(
            "{description}\n\n{}\n{}",
            format_declaration("with", &inputs),
            format_declaration("output", &tool.output_type)
        ),
    ))
}

pub(super) fn find_definition(cursor: &mut EditorCursor) -> Option<DefinitionTarget> {
    let outline = &cursor.outline;
    let find_step_id_range = |step_id: &str| {
        let (step, _) = outline.iter_steps().find(|(_, id)| *id == step_id)?;
        outline.nodes[outline.find_child(Some(step), "id")?].value.clone()
    };
    let range = match (cursor.parse_access_path(), cursor.find_enclosing_step_field()) {
        (Some(access), _) => match *access.path.split(['.', '[']).collect::<Vec<_>>() {
            [root, id, ..] if STEP_ROOTS.contains(&root) => find_step_id_range(id.trim_matches(['\'', '"', ']'])),
            ["inputs", name, ..] => {
                outline.nodes[outline.find_child(Some(outline.find_child(None, "inputs")?), name)?].key.clone()
            }
            ["item" | "index", ..] => {
                outline.nodes[outline.find_child(cursor.find_enclosing_step(), "foreach")?].key.clone()
            }
            _ => None,
        },
        (None, Some("needs")) => find_step_id_range(outline.get_scalar(cursor.node_index)?),
        (None, Some("use")) => {
            let path = outline.get_scalar(cursor.node_index).filter(|path| path.starts_with('.'))?;
            let directory = cursor.workspace.locate_flow(cursor.path).ok()?.directory;
            return Some(DefinitionTarget::File(cursor.workspace.locate_flow(&directory.join(path)).ok()?.entry_path));
        }
        _ => None,
    };
    range.map(DefinitionTarget::Local)
}
