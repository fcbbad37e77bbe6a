//! A JSON Schema for flow files, with which any editor can complete and validate them.
//!
//! The schema is generated from the reader's field lists and the built-in contracts. It accepts every flow that
//! compiles; only the compiler checks expressions and types.

use serde_json::{Map, Value as Json, json};
use strum::VariantArray;
use weir_spec::{Builtin, duration};

use crate::{
    limits,
    read::{FLOW_FIELDS, REPEAT_FIELDS, STEP_FIELDS, TYPE_NAMES},
};

/// Builds the schema in JSON Schema draft 7, which has the widest editor support.
pub fn build_editor_schema() -> Json {
    let mut step = build_object_schema(&STEP_FIELDS, &["id", "use"]);
    step["allOf"] = Builtin::VARIANTS.iter().map(|tool| build_tool_input_schema(*tool)).collect();
    let forms = [
        ("sequence", build_object_schema(&["sequence"], &[])),
        ("branch", build_object_schema(&["branch", "yes", "no"], &[])),
        ("repeat", build_object_schema(&REPEAT_FIELDS, &["id", "until", "max"])),
    ];
    let entry = forms
        .into_iter()
        .rfold(step, |other, (key, form)| json!({"if": {"required": [key]}, "then": form, "else": other}));
    let mut flow = build_object_schema(&FLOW_FIELDS, &["name", "steps"]);
    flow["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    flow["title"] = "A Weir flow".into();
    flow["definitions"] = json!({
        "entry": entry,
        "expression": {"type": "string", "pattern": r"\$\{\{"},
        "slot": {"anyOf": [{"enum": TYPE_NAMES}, {"type": ["boolean", "null"]}, {"type": "object", "properties": {
            "optional": {"type": "boolean", "description": "Whether the value may be omitted."},
            "secret": {"type": "boolean", "description": "An input is read from the environment variable with the same name in upper case. A returned field is encrypted and masked."},
            "fields": {"description": "An object with these fields.", "additionalProperties": {"$ref": "#/definitions/slot"}},
        }}, {"$ref": "#/definitions/expression"}]},
    });
    flow
}

fn build_object_schema(fields: &[&str], required: &[&str]) -> Json {
    let properties: Map<_, _> = fields.iter().map(|name| ((*name).to_owned(), build_field_schema(name))).collect();
    // `<<` is YAML's merge key, which some editors do not expand.
    json!({"type": "object", "properties": properties, "patternProperties": {"^<<$": {}}, "required": required, "additionalProperties": false})
}

pub(crate) fn build_field_schema(name: &str) -> Json {
    let string_schema = || json!({"type": ["string", "number"]});
    let names_schema = || json!({"type": ["array", "string", "number"], "items": string_schema()});
    let integer_schema = |min: usize, max: usize| json!({"type": "integer", "minimum": min, "maximum": max});
    let duration_schema =
        || json!({"type": ["string", "integer"], "examples": ["30s", "5m"], "$comment": duration::SYNTAX_HELP});
    let condition_schema = || json!({"anyOf": [{"$ref": "#/definitions/expression"}, {"type": "boolean"}]});
    let entries_schema = || json!({"type": "array", "items": {"$ref": "#/definitions/entry"}});
    let declarations_schema =
        || json!({"type": ["object", "null"], "additionalProperties": {"$ref": "#/definitions/slot"}});
    let boolean_schema = || json!({"type": "boolean"});
    let (mut schema, description) = match name {
        "name" => (string_schema(), "The flow's name."),
        "description" => (
            json!({"type": ["string", "number", "null"]}),
            "What the flow does, for the users and agents that call it.",
        ),
        "version" => (string_schema(), "The flow's version. Defaults to the package's version."),
        "files" => (names_schema(), "Globs of the files that the flow's scripts require."),
        "inputs" => (declarations_schema(), "The flow's inputs, in positional argument order."),
        "steps" => (entries_schema(), "The flow's steps. Steps that do not depend on each other run in parallel."),
        "output" => (json!({}), "The value that a run returns."),
        "id" => (string_schema(), "A name that is unique in the flow."),
        "use" => (
            json!({"anyOf": [{"enum": Builtin::VARIANTS.iter().map(|tool| tool.name()).collect::<Vec<_>>()}, {"type": "string"}]}),
            "A built-in tool, `name@range`, `./path` to a flow, or `mcp:server/tool`.",
        ),
        "with" => (json!({}), "The tool's input. Any value in it may contain `${{ }}`."),
        "returns" => (declarations_schema(), "The fields of the JSON that the step returns, available as `data`."),
        "when" => (condition_schema(), "The step is skipped unless this condition is true."),
        "foreach" => (
            json!({"type": ["array", "string"]}),
            "A list. The step runs for each `item`, and returns a list of outputs.",
        ),
        "concurrency" => {
            (integer_schema(1, limits::MAX_FOREACH_CONCURRENCY), "The maximum number of items that run concurrently.")
        }
        "needs" => (names_schema(), "Steps to wait for, in addition to the steps that expressions reference."),
        "retry" => (
            json!({"anyOf": [integer_schema(0, limits::MAX_RETRIES), build_object_schema(&["times", "backoff", "max_backoff"], &["times"])]}),
            "Extra attempts after a failure.",
        ),
        "times" => (integer_schema(0, limits::MAX_RETRIES), "Extra attempts."),
        "backoff" => (duration_schema(), "The delay before the first retry. Doubles for each further retry."),
        "max_backoff" => (duration_schema(), "The maximum delay between retries."),
        "timeout" => (duration_schema(), "The maximum duration of one attempt."),
        "on_error" => (json!({"enum": ["fail", "continue"]}), "Whether a failure fails the run."),
        "always" => (boolean_schema(), "The step runs even while the run is failing or being cancelled."),
        "idempotent" => (boolean_schema(), "An interrupted attempt may be repeated without confirmation."),
        "artifact" => (string_schema(), "The file name under which the step's result is stored."),
        "handoff" => (names_schema(), "Names under `handoffs/` to which the step's data is written."),
        "sequence" => (entries_schema(), "Steps that each wait for the previous step."),
        "branch" => (condition_schema(), "The condition that chooses between `yes` and `no`."),
        "yes" => (entries_schema(), "Steps that run if the condition is true."),
        "no" => (entries_schema(), "Steps that run if the condition is false."),
        "repeat" => (entries_schema(), "Steps that run in order in each iteration."),
        "until" => (condition_schema(), "The loop ends after an iteration in which this condition is true."),
        "max" => (
            integer_schema(1, limits::MAX_LOOP_ITERATIONS),
            "The maximum number of iterations. The loop fails if it needs more.",
        ),
        "every" => (duration_schema(), "The delay between iterations."),
        _ => return json!({}),
    };
    schema["description"] = description.into();
    schema
}

fn build_tool_input_schema(tool: Builtin) -> Json {
    let contract = tool.newest_contract();
    let mut with = allow_expressions(contract.input.to_json());
    if let Some(alternatives) = with["anyOf"].as_array_mut() {
        alternatives.push(json!({"type": "null"}));
    }
    let uses_tool = json!({"properties": {"use": {"const": tool.name()}}, "required": ["use"]});
    json!({"if": uses_tool, "then": {"properties": {"use": {"description": contract.description}, "with": with}}})
}

/// Returns a `schema` that also accepts an expression in place of the value or any nested value.
fn allow_expressions(mut schema: Json) -> Json {
    let Some(keywords) = schema.as_object_mut() else { return schema };
    let description = keywords.remove("description");
    for (keyword, keyword_value) in keywords.iter_mut() {
        let subschemas: Vec<&mut Json> = match (keyword.as_str(), keyword_value) {
            ("properties", Json::Object(fields)) => fields.values_mut().collect(),
            ("anyOf", Json::Array(alternatives)) => alternatives.iter_mut().collect(),
            ("items" | "additionalProperties", subschema) => vec![subschema],
            _ => continue,
        };
        for subschema in subschemas {
            *subschema = allow_expressions(subschema.take());
        }
    }
    // The `schema` field also accepts a bare type name.
    if schema["type"] == json!(["boolean", "object"]) {
        schema = json!({"$ref": "#/definitions/slot"});
    }
    let mut relaxed_schema = json!({"anyOf": [schema, {"$ref": "#/definitions/expression"}]});
    if let Some(description) = description {
        relaxed_schema["description"] = description;
    }
    relaxed_schema
}

#[cfg(test)]
mod tests {
    use weir_spec::{Schema, Value};

    use super::*;

    #[test]
    fn every_reader_field_has_a_description() {
        for name in FLOW_FIELDS.iter().chain(&STEP_FIELDS).chain(&REPEAT_FIELDS) {
            assert!(build_field_schema(name)["description"].is_string(), "{name}");
        }
    }

    #[test]
    fn schema_accepts_valid_steps_and_rejects_typos() {
        let mut schema = build_editor_schema();
        schema.as_object_mut().unwrap().remove("$schema");
        let schema = Schema::new(Value::from_data(&schema));
        let script = json!({"id": "a", "use": "script", "retry": {"times": 2, "backoff": "1s"}, "timeout": "5s",
            "with": {"run": ["echo", 1, "${{ run.id }}"], "ok_codes": ["${{ 1 }}"], "schema": "integer"}});
        let cases = [
            (script.clone(), true),
            (json!({"branch": "${{ true }}", "yes": [{"sequence": [script]}]}), true),
            (json!({"id": "l", "repeat": [script], "until": "${{ round > 1 }}", "max": 3, "every": "1s"}), true),
            (json!({"id": "a", "use": "set", "with": {"any": {"thing": 1}}, "handoff": "h"}), true),
            (
                json!({"id": "a", "use": "prompt", "with": {"model": "a/b", "prompt": "?"}, "returns": {"n": "number"}}),
                true,
            ),
            (json!({"id": "a", "use": "script", "with": {"rum": ["echo"]}}), false),
            (json!({"id": "a", "use": "http", "with": {"url": "http://a", "method": "GOT"}}), false),
            (json!({"id": "a", "use": "noop", "on_eror": "continue"}), false),
            (json!({"id": "l", "repeat": [script], "until": "${{ round > 1 }}"}), false),
        ];
        for (step, is_valid) in cases {
            let flow = json!({"name": "f", "inputs": {"n": "number"}, "steps": [step]});
            let mut workspace = crate::workspace::MemoryWorkspace::new([("f.yaml", &*flow.to_string())]);
            let results = (
                schema.validate(&Value::from_data(&flow), "").is_ok(),
                crate::check_flow(&mut workspace, "f.yaml".as_ref()).is_empty(),
            );
            assert_eq!(results, (is_valid, is_valid), "{step}");
        }
    }
}
