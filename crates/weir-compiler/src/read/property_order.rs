//! Reads the order in which a schema's properties are written. It needs the source tree, since an `Expr` is sorted.

use weir_spec::property_order::{PropertyOrder, extend_pointer};

use super::input_schema::{SUBSCHEMA_KEYWORDS, SUBSCHEMA_LIST_KEYWORDS, SUBSCHEMA_MAP_KEYWORDS};
use crate::source::{SourceNode, SourceNodeKind};

/// Reads the order from the `returns` or the `with.schema` of `step`.
pub(super) fn read_property_order(step: &SourceNode) -> PropertyOrder {
    let mut order = PropertyOrder::default();
    if let Some(fields) = step.get("returns") {
        record_subschema_map(&mut order, "", "properties", fields);
    } else if let Some(schema) = step.get("with").and_then(|with| with.get("schema")) {
        record_schema(&mut order, "", schema);
    }
    order
}

fn record_schema(order: &mut PropertyOrder, pointer: &str, schema: &SourceNode) {
    let SourceNodeKind::Map(keywords) = &schema.kind else { return };
    for (key, value) in keywords.iter() {
        match (&*key.text, &value.kind) {
            ("fields", _) => record_subschema_map(order, pointer, "properties", value),
            (keyword, _) if SUBSCHEMA_MAP_KEYWORDS.contains(&keyword) => {
                record_subschema_map(order, pointer, keyword, value)
            }
            (keyword, _) if SUBSCHEMA_KEYWORDS.contains(&keyword) => {
                record_schema(order, &extend_pointer(pointer, keyword), value)
            }
            (keyword, SourceNodeKind::List(items)) if SUBSCHEMA_LIST_KEYWORDS.contains(&keyword) => {
                for (index, item) in items.iter().enumerate() {
                    record_schema(order, &format!("{pointer}/{keyword}/{index}"), item);
                }
            }
            _ => {}
        }
    }
}

/// `subschemas` is the value of `keyword` in the schema at `schema_pointer`.
fn record_subschema_map(order: &mut PropertyOrder, schema_pointer: &str, keyword: &str, subschemas: &SourceNode) {
    let SourceNodeKind::Map(entries) = &subschemas.kind else { return };
    let pointer = extend_pointer(schema_pointer, keyword);
    for (name, subschema) in entries.iter() {
        record_schema(order, &extend_pointer(&pointer, &name.text), subschema);
    }
    if keyword == "properties" {
        order.record_names(pointer, entries.iter().map(|(name, _)| name.text.clone()).collect());
    }
}
