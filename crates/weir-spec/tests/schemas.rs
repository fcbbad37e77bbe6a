//! Validation of a `Value` in place, compared with validation of its `serde_json` copy.

use fastrand::Rng;
use serde_json::{Value as Json, json};
use weir_spec::{Schema, Value, value::count_json_nodes};

const KEYS: [&str; 3] = ["a", "b", "\"[,\\"];

fn generate_json(rng: &mut Rng, depth: usize) -> Json {
    match rng.u8(..if depth == 0 { 5 } else { 9 }) {
        0 => Json::Null,
        1 => rng.bool().into(),
        2 => rng.i64(-1..3).into(),
        3 => 0.5.into(),
        4 => KEYS[rng.usize(..3)].into(),
        5 | 6 => (0..rng.usize(..4)).map(|_| generate_json(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..4)).map(|_| (KEYS[rng.usize(..3)], generate_json(rng, depth - 1))).collect(),
    }
}

fn generate_schema(rng: &mut Rng, depth: usize) -> Json {
    let generate_keyword = |_| match rng.u8(..if depth == 0 { 6 } else { 10 }) {
        0 => ("type", ["null", "boolean", "integer", "number", "string", "array", "object"][rng.usize(..7)].into()),
        1 => ("const", generate_json(rng, 1)),
        2 => ("enum", json!([generate_json(rng, 1), 1.0])),
        3 => ("uniqueItems", true.into()),
        4 => ("required", json!([KEYS[rng.usize(..3)]])),
        5 => (["minimum", "minLength", "minItems", "maxProperties"][rng.usize(..4)], 2.into()),
        6 => (
            ["anyOf", "oneOf", "prefixItems"][rng.usize(..3)],
            (0..2).map(|_| generate_schema(rng, depth - 1)).collect(),
        ),
        7 => ("properties", json!({"a": generate_schema(rng, depth - 1), "b": generate_schema(rng, depth - 1)})),
        _ => {
            let keywords = ["items", "contains", "not", "additionalProperties", "propertyNames", "unevaluatedItems"];
            (keywords[rng.usize(..6)], generate_schema(rng, depth - 1))
        }
    };
    (0..2).map(generate_keyword).collect()
}

#[test]
fn validation_in_place_reports_the_same_rules_as_validation_of_a_copy() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..500 {
        let source = generate_schema(&mut rng, 2);
        let reference = jsonschema::draft202012::new(&source).unwrap();
        let schema = Schema::new(Value::from_data(&source));
        for _ in 0..20 {
            let json = generate_json(&mut rng, 3);
            let expected: Vec<_> =
                reference.iter_errors(&json).map(|error| error.kind().keyword().to_owned()).take(10).collect();
            let violations = schema.validate(&Value::from_data(&json), "").err().unwrap_or_default();
            assert_eq!(
                Vec::from_iter(violations.into_iter().map(|violation| violation.rule)),
                expected,
                "{source} {json}"
            );
        }
    }
}

#[test]
fn a_value_with_many_errors_reports_only_real_ones() {
    let value = Value::list((0..5_000).map(Value::from).chain(["last".into()]));
    let cases = [
        (json!({"items": {"type": "string"}}), vec!["type"; 10]),
        (
            json!({"allOf": [{"anyOf": [{"items": {"type": "null"}}, false]}, {"contains": {"const": "last"}}]}),
            vec!["anyOf"],
        ),
    ];
    for (source, expected_rules) in cases {
        let violations = Schema::new(Value::from_data(&source)).validate(&value, "").unwrap_err();
        assert_eq!(Vec::from_iter(violations.iter().map(|violation| &*violation.rule)), expected_rules);
    }
}

#[test]
fn the_node_count_of_text_equals_that_of_its_value() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..1_000 {
        let value = Value::from_data(&generate_json(&mut rng, 4));
        let mut expected_count = 0;
        value.contains_value(&mut |_| {
            expected_count += 1;
            false
        });
        assert_eq!(count_json_nodes(&format!("{value:#}")), expected_count, "{value}");
    }
}
