//! Rewrites the paths in a value, after the directory that they refer to was copied or moved.

use weir_spec::{Text, Value};

/// A path prefix, and its replacement.
pub(crate) type PathReplacement = (String, String);

/// Applies `replacements` to every string and key in `value`, whose blobs must be loaded. Returns `None` if none applies.
pub(crate) fn replace_paths(value: &Value, replacements: &[PathReplacement]) -> Option<Value> {
    let has_path = |text: &str| replacements.iter().any(|(path, _)| text.contains(path));
    let is_affected = !replacements.is_empty()
        && value.contains_value(&mut |node| {
            node.as_str().is_some_and(has_path)
                || node.as_object().is_some_and(|object| object.iter().any(|(key, _)| has_path(key)))
        });
    is_affected.then(|| replace_in_value(value, replacements))
}

fn replace_in_value(value: &Value, replacements: &[PathReplacement]) -> Value {
    let replace_in_text = |text: &Text| -> Text {
        replacements.iter().fold(text.to_string(), |text, (path, new_path)| text.replace(path, new_path)).into()
    };
    match value {
        Value::Text(text) => replace_in_text(text).into(),
        Value::List(items) => Value::list(items.iter().map(|item| replace_in_value(item, replacements))),
        Value::Object(object) => object
            .rebuild_with(
                object.iter().map(|(key, field)| (replace_in_text(key), replace_in_value(field, replacements))),
            )
            .into(),
        _ => value.clone(),
    }
}
