//! Emits a FlowSpec as readable YAML that compiles back to the same FlowSpec.

use std::fmt::Write;

use weir_spec::{
    Builtin, FlowSpec, Value, duration,
    flowspec::{ErrorPolicy, InputSpec, StepSpec},
};

use crate::read::parse_boolean_or_number;

/// A value whose map keys keep their insertion order, so that they are emitted in the conventional order.
enum YamlNode {
    Value(Value),
    Map(Vec<(String, YamlNode)>),
    List(Vec<YamlNode>),
}

pub fn to_yaml(spec: &FlowSpec) -> String {
    let inputs = (!spec.inputs.is_empty()).then(|| {
        YamlNode::Map(spec.inputs.iter().map(|input| (input.name.to_string(), build_input_node(input))).collect())
    });
    let root = build_map_node([
        ("name", build_value_node(spec.name.clone())),
        ("description", spec.description.clone().and_then(build_value_node)),
        ("inputs", inputs),
        ("steps", Some(YamlNode::List(spec.steps.iter().map(build_step_node).collect()))),
        ("output", spec.output.clone().and_then(build_value_node)),
    ]);
    let mut output = String::new();
    write_node(&mut output, &root, 0, true);
    output
}

fn build_value_node(value: impl Into<Value>) -> Option<YamlNode> {
    Some(YamlNode::Value(value.into()))
}

fn build_map_node<const N: usize>(fields: [(&str, Option<YamlNode>); N]) -> YamlNode {
    YamlNode::Map(fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect())
}

fn build_input_node(input: &InputSpec) -> YamlNode {
    let Some(mut keywords) = input.schema.as_object().cloned() else { return YamlNode::Value(input.schema.clone()) };
    for (flag, _) in [("optional", input.optional), ("secret", input.secret)].into_iter().filter(|(_, is_set)| *is_set)
    {
        keywords = keywords.with_field(flag, true.into());
    }
    YamlNode::Value(
        keywords
            .get("type")
            .filter(|name| keywords.len() == 1 && name.as_str().is_some())
            .cloned()
            .unwrap_or(keywords.into()),
    )
}

fn build_step_node(step: &StepSpec) -> YamlNode {
    let build_duration_node =
        |milliseconds: Option<u64>| milliseconds.map(duration::format_exact).and_then(build_value_node);
    let build_names_node = |names: &[weir_spec::Text]| {
        build_value_node(Value::list(names.iter().cloned().map(Value::from))).filter(|_| !names.is_empty())
    };
    let builtin = Builtin::from_reference(&step.tool);
    // A bare name selects the lowest version that accepts the step, so only a later version must be written.
    let bare_name =
        builtin.filter(|builtin| builtin.contracts()[0].format_reference() == *step.tool).map(Builtin::name);
    let with = match (builtin, step.with.as_ref().and_then(|with| with.get("for")?.as_u64())) {
        (Some(Builtin::Sleep), Some(duration_ms)) => {
            Some(build_map_node([("for", build_duration_node(Some(duration_ms)))]))
        }
        _ if let Some(Value::Object(with)) = &step.with
            && let Some(schema) = with.get("schema") =>
        {
            build_value_node(with.with_field("schema", step.property_order.apply_to_schema(schema)))
        }
        _ => step.with.clone().and_then(build_value_node),
    };
    let retry = step.retry.and_then(|retry| match retry.backoff.or(retry.max_backoff) {
        None => build_value_node(retry.times),
        Some(_) => Some(build_map_node([
            ("times", build_value_node(retry.times)),
            ("backoff", build_duration_node(retry.backoff)),
            ("max_backoff", build_duration_node(retry.max_backoff)),
        ])),
    });
    build_map_node([
        ("id", build_value_node(step.id.clone())),
        ("use", build_value_node(bare_name.unwrap_or(&step.tool))),
        ("needs", build_names_node(&step.needs)),
        ("when", step.when.clone().and_then(build_value_node)),
        ("foreach", step.foreach.clone().and_then(build_value_node)),
        ("concurrency", step.concurrency.and_then(build_value_node)),
        ("retry", retry),
        ("timeout", build_duration_node(step.timeout)),
        ("on_error", build_value_node("continue").filter(|_| step.on_error == ErrorPolicy::Continue)),
        ("always", build_value_node(true).filter(|_| step.always)),
        ("idempotent", step.idempotent.and_then(build_value_node)),
        ("artifact", step.artifact.clone().and_then(build_value_node)),
        ("handoff", build_names_node(&step.handoff)),
        ("with", with),
    ])
}

/// Appends `node` to `output`. If `starts_line` is true, the first entry continues the current line, as after `- `.
fn write_node(output: &mut String, node: &YamlNode, indent: usize, starts_line: bool) {
    let write_indent = |output: &mut String, index: usize| match (index, starts_line) {
        (0, true) => {}
        (0, false) => output.extend(["\n", &" ".repeat(indent)]),
        _ => output.push_str(&" ".repeat(indent)),
    };
    let write_inline =
        |output: &mut String, scalar: &str| output.extend([if starts_line { "" } else { " " }, scalar, "\n"]);
    match node {
        YamlNode::Map(fields) if fields.is_empty() => write_inline(output, "{}"),
        YamlNode::Map(fields) => {
            for (index, (key, field)) in fields.iter().enumerate() {
                write_indent(output, index);
                let key = format_scalar(key, true);
                // YAML limits the length of an implicit key, so a long key needs the explicit `? key` form.
                let _ = if key.len() < 1_000 {
                    write!(output, "{key}:")
                } else {
                    write!(output, "? {key}\n{:indent$}:", "")
                };
                write_node(output, field, indent + 2, false);
            }
        }
        YamlNode::List(items) if items.is_empty() => write_inline(output, "[]"),
        YamlNode::List(items) => {
            for (index, item) in items.iter().enumerate() {
                write_indent(output, index);
                output.push_str("- ");
                write_node(output, item, indent + 2, true);
            }
        }
        YamlNode::Value(Value::Object(object)) => {
            write_node(
                output,
                &YamlNode::Map(
                    object.iter().map(|(key, value)| (key.to_string(), YamlNode::Value(value.clone()))).collect(),
                ),
                indent,
                starts_line,
            );
        }
        YamlNode::Value(Value::List(items)) => match format_inline_list(items) {
            Some(line) => write_inline(output, &line),
            None => write_node(
                output,
                &YamlNode::List(items.iter().cloned().map(YamlNode::Value).collect()),
                indent,
                starts_line,
            ),
        },
        YamlNode::Value(Value::Text(block)) if is_block_scalar_safe(block) => {
            write_inline(output, if block.ends_with('\n') { "|" } else { "|-" });
            for line in block.lines() {
                let _ = writeln!(output, "{:width$}{line}", "", width = if line.is_empty() { 0 } else { indent });
            }
        }
        YamlNode::Value(Value::Text(line)) => write_inline(output, &format_scalar(line, false)),
        YamlNode::Value(other) => write_inline(output, &other.to_string()),
    }
}

fn format_inline_list(items: &[Value]) -> Option<String> {
    let format_item = |item: &Value| match item {
        Value::List(_) | Value::Object(_) => None,
        Value::Text(text) => (!text.contains('\n')).then(|| format_scalar(text, true)),
        other => Some(other.to_string()),
    };
    Some(format!("[{}]", items.iter().map(format_item).collect::<Option<Vec<_>>>()?.join(", ")))
        .filter(|line| line.len() <= 90)
}

/// Returns whether YAML forbids `c` outside double quotes, or some parsers treat `c` as a line break.
fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Returns whether `text` is multi-line and a block scalar preserves it exactly, including whitespace at both ends.
fn is_block_scalar_safe(text: &str) -> bool {
    let body = text.strip_suffix('\n').unwrap_or(text);
    text.contains('\n')
        && !body.is_empty()
        && body.trim() == body
        && !text.contains(|c| needs_escape(c) && c != '\n' && c != '\t')
}

fn format_scalar(text: &str, in_flow_collection: bool) -> String {
    // YAML 1.1 booleans are also quoted, for compatibility with other parsers.
    let is_keyword = ["null", "yes", "no", "on", "off"].iter().any(|keyword| text.eq_ignore_ascii_case(keyword))
        || parse_boolean_or_number(text).is_some();
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || "_$/".contains(c))
        && !is_keyword
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(|c| needs_escape(c) || (in_flow_collection && ",[]{}:".contains(c)));
    if is_plain {
        return text.into();
    }
    let json = Value::from(text).to_string();
    json.chars().map(|c| if needs_escape(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect()
}
