//! Formats a run's values for display: strings as plain text, other values as JSON, and long values truncated.

use serde_json::{Value as Json, json};
use weir_engine::{Engine, Result};
use weir_spec::{Value, escape_control_characters};

use super::limits;

/// Removes the color codes from `text`, and escapes every other control character, so that no text is hidden.
pub(super) fn format_display_text(text: &str) -> String {
    let mut segments = text.split("\x1b[");
    let mut uncolored_text = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        match segment.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m') {
            Some(remainder) => uncolored_text.push_str(remainder),
            None => uncolored_text.extend(["\x1b[", segment]),
        }
    }
    escape_control_characters(&uncolored_text).into_owned()
}

/// Builds the template data for `value`, which is stored in the journal entry `sequence` of `run_id`.
pub(super) async fn render_value(
    engine: &dyn Engine,
    title: &str,
    value: &Value,
    run_id: &str,
    sequence: u64,
) -> Result<Json> {
    let entries: Vec<_> =
        match value.as_object().filter(|object| (1..=limits::MAX_DISPLAYED_FIELDS).contains(&object.len())) {
            Some(object) => object.iter().map(|(name, value)| (Some(name), value)).collect(),
            None => vec![(None, value)],
        };
    let mut fields = Vec::new();
    for (name, value) in entries {
        let name = name.map(|name| escape_control_characters(name));
        if !value.measure_size().is_ok_and(|(bytes, _)| bytes <= limits::MAX_LOADED_BYTES) {
            fields.push(json!({"name": name, "is_truncated": true}));
            continue;
        }
        let value = if value.has_blobs() { &engine.resolve_blobs(value).await? } else { value };
        let text = match (value.as_str().filter(|text| !text.trim().is_empty()), value.to_string()) {
            (Some(text), _) if matches!(name.as_deref(), Some("stdout" | "stderr")) => format_display_text(text),
            (Some(text), _) => escape_control_characters(text).into_owned(),
            (None, compact_json) if compact_json.len() <= 60 => escape_control_characters(&compact_json).into_owned(),
            (None, _) => escape_control_characters(&format!("{value:#}")).into_owned(),
        };
        let prefix = &text[..text.floor_char_boundary(limits::MAX_DISPLAYED_BYTES)];
        fields.push(json!({"name": name, "text": prefix, "is_truncated": prefix.len() < text.len()}));
    }
    Ok(json!({"title": title, "fields": fields, "href": format!("/runs/{run_id}/values/{sequence}")}))
}
