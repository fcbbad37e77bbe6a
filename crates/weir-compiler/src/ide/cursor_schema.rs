//! The JSON Schema that applies at a cursor position: from the editor schema, or from the tool under `with`.

use std::path::Path;

use serde_json::{Map, Value as Json, json};

use super::tolerant_parser::DocumentOutline;
use crate::{
    Workspace, compile,
    editor_schema::build_field_schema,
    read::{FLOW_FIELDS, REPEAT_FIELDS, STEP_FIELDS, TYPE_NAMES},
    tool::ResolvedTool,
};

/// A cursor position in a document that may be incomplete.
pub(super) struct EditorCursor<'a> {
    pub(super) outline: DocumentOutline<'a>,
    pub(super) offset: usize,
    pub(super) node_index: usize,
    pub(super) workspace: &'a mut dyn Workspace,
    pub(super) path: &'a Path,
}

/// Returns the keyword `name` of `schema`, or of the first of its `anyOf` alternatives that has the keyword.
pub(super) fn find_keyword<'a>(schema: &'a Json, name: &str) -> Option<&'a Json> {
    schema
        .get(name)
        .or_else(|| schema.get("anyOf")?.as_array()?.iter().find_map(|alternative| find_keyword(alternative, name)))
}

fn build_object_schema<'a>(names: impl IntoIterator<Item = &'a &'a str>) -> Json {
    let properties: Map<_, _> = names.into_iter().map(|name| ((*name).to_owned(), build_field_schema(name))).collect();
    json!({"properties": properties})
}

fn build_input_declaration_schema() -> Json {
    let declaration_ref = json!({"$ref": "#/definitions/slot"});
    json!({"enum": TYPE_NAMES, "properties": {
        "type": {"enum": TYPE_NAMES}, "description": {}, "default": {}, "enum": {}, "items": declaration_ref,
        "pattern": {}, "minimum": {}, "maximum": {}, "fields": {"additionalProperties": declaration_ref},
        "optional": {"type": "boolean"}, "secret": {"type": "boolean"},
    }})
}

impl EditorCursor<'_> {
    /// Returns the range of the key at the cursor, or `None` if the cursor is on a value.
    pub(super) fn find_key_range(&self) -> Option<std::ops::Range<usize>> {
        self.outline.nodes[self.node_index].key.clone().filter(|key| self.offset <= key.end)
    }

    /// Returns the node index of the innermost step that contains the cursor.
    pub(super) fn find_enclosing_step(&self) -> Option<usize> {
        self.outline.iter_ancestors(self.node_index).find(|node| self.outline.is_step(*node))
    }

    /// Returns the key of the step field that contains the cursor, at any depth.
    pub(super) fn find_enclosing_step_field(&self) -> Option<&str> {
        let step = self.find_enclosing_step()?;
        self.outline.get_key(
            self.outline.iter_ancestors(self.node_index).find(|node| self.outline.nodes[*node].parent == Some(step))?,
        )
    }

    pub(super) fn resolve_tool(&mut self, step: usize) -> Option<ResolvedTool> {
        compile::find_tool(self.workspace, self.path, self.outline.find_field_value(step, "use")?)
    }

    /// Returns the schema of the value of `node`, or of the entire flow if `node` is `None`.
    pub(super) fn resolve_schema(&mut self, node: Option<usize>) -> Json {
        let Some(node) = node else { return build_object_schema(&FLOW_FIELDS) };
        let outline = &self.outline;
        let parent = outline.nodes[node].parent;
        if outline.is_step(node) {
            let has_any_key = |keys: &[&str]| keys.iter().any(|key| outline.find_child(Some(node), key).is_some());
            return match () {
                () if has_any_key(&["use"]) => build_object_schema(&STEP_FIELDS),
                () if has_any_key(&["repeat", "until"]) => build_object_schema(&REPEAT_FIELDS),
                () if has_any_key(&["branch"]) => build_object_schema(&["yes", "no", "branch"]),
                () if has_any_key(&["sequence"]) => build_object_schema(&["sequence"]),
                () => build_object_schema(STEP_FIELDS.iter().chain(&["branch", "repeat", "sequence"])),
            };
        }
        let key = outline.get_key(node);
        if let Some(step) = parent.filter(|step| key == Some("with") && outline.is_step(*step)) {
            let parameters = self.resolve_tool(step).map(|tool| tool.parameters).unwrap_or_default();
            let required: Vec<_> =
                parameters.iter().filter(|(_, parameter)| parameter.required).map(|(name, _)| name).collect();
            let properties =
                parameters.iter().map(|(name, parameter)| (name.to_string(), parameter.schema.source().to_json()));
            return json!({"properties": properties.collect::<Map<_, _>>(), "required": required});
        }
        let parent_schema = self.resolve_schema(parent);
        let schema = match key {
            Some(key) => find_keyword(&parent_schema, "properties")
                .and_then(|properties| properties.get(key))
                .or(find_keyword(&parent_schema, "additionalProperties")),
            None => find_keyword(&parent_schema, "items"),
        };
        schema.map_or(Json::Null, |schema| {
            if schema["$ref"] == "#/definitions/slot" { build_input_declaration_schema() } else { schema.clone() }
        })
    }
}
