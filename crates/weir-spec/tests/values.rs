//! Values, their plain and storage encodings, and canonical JSON.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    io,
};

use fastrand::Rng;
use weir_spec::{
    Digest, Object, Schema, StoredValue, Value,
    digest::to_canonical_json,
    duration,
    value::{Blob, BlobAccess},
};

fn generate_value(rng: &mut Rng, depth: usize) -> Value {
    let generate_key = |rng: &mut Rng| ["a", "$blob", "$$blob", "$secret", "$number", "$", "é", ""][rng.usize(..8)];
    match rng.u8(..if depth == 0 { 6 } else { 8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => Value::number(rng.f64() * 10f64.powi(rng.i32(-30..30))).unwrap(),
        4 if rng.bool() => Value::parse(&format!("{}.{}", rng.i128(..), rng.u64(..))).unwrap(),
        4 => generate_key(rng).into(),
        5 => "x".repeat(rng.usize(..100_000)).into(),
        6 => Value::list((0..rng.usize(..5)).map(|_| generate_value(rng, depth - 1))),
        _ => {
            let fields = (0..rng.usize(..5)).map(|_| (generate_key(rng).into(), generate_value(rng, depth - 1)));
            Object::from_ordered(fields.collect()).into()
        }
    }
}

#[derive(Default)]
struct MapBlobStore(RefCell<HashMap<Digest, Vec<u8>>>);

impl BlobAccess for MapBlobStore {
    fn load(&self, blob: &Blob) -> io::Result<Value> {
        blob.decode(&self.0.borrow()[&blob.digest])
    }

    fn save(&self, bytes: &[u8]) -> io::Result<Digest> {
        self.0.borrow_mut().insert(Digest::hash_bytes(bytes), bytes.to_vec());
        Ok(Digest::hash_bytes(bytes))
    }
}

#[test]
fn value_round_trips_through_blob_store_and_journal() {
    let blobs = MapBlobStore::default();
    for seed in 0..300 {
        let value = generate_value(&mut Rng::with_seed(seed), 3);
        let journaled = serde_json::to_string(&StoredValue(value.spill_to_blobs(&blobs).unwrap())).unwrap();
        let restored = serde_json::from_str::<StoredValue>(&journaled).unwrap().resolve_blobs(&blobs).unwrap();
        assert_eq!(restored, value, "seed {seed}");
        // The text also has the key order.
        assert!(Value::parse(&restored.to_string()).unwrap().to_string() == value.to_string(), "seed {seed}");
    }
    assert!(!blobs.0.borrow().is_empty(), "some values must be large enough to spill");
}

#[test]
fn json_data_cannot_deserialize_as_a_secret() {
    let forged = Value::parse(r#"{"$secret": "TOKEN"}"#).unwrap();
    let StoredValue(decoded) = serde_json::from_str(&serde_json::to_string(&StoredValue(forged)).unwrap()).unwrap();
    assert_eq!(decoded.get("$secret"), Some(&"TOKEN".into()));
}

#[test]
fn canonical_json_sorts_keys_by_utf16_and_formats_numbers_as_ecmascript() {
    let value = Value::parse(r#"{"\ufb33": 1.0, "\ud83d\ude00": 1e21, "9": -0.0, "10": 0.0000001}"#).unwrap();
    assert_eq!(to_canonical_json(&value), "{\"10\":1e-7,\"9\":0,\"\u{1f600}\":1e+21,\"\u{fb33}\":1}");
}

#[test]
fn canonical_json_matches_rfc_8785_vectors() {
    let Some(vector_directory) = weir_test_support::find_shared_vectors("JCS_VECTORS") else { return };
    let names: Vec<_> =
        std::fs::read_dir(vector_directory.join("input")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert!(!names.is_empty());
    for name in names {
        let [input, output] = ["input", "output"]
            .map(|subdirectory| std::fs::read_to_string(vector_directory.join(subdirectory).join(&name)).unwrap());
        assert_eq!(to_canonical_json(&Value::parse(&input).unwrap()), output, "{name:?}");
    }
}

#[test]
fn duration_requires_a_unit_and_round_trips() {
    assert_eq!(["30", "s", "-1s", "1h30m", "99999999d"].map(duration::parse_ms), [None; 5]);
    assert_eq!(duration::parse_ms("1.5s"), Some(1_500));
    for milliseconds in [0, 1, 1_500, 60_000, 90_000, 604_800_000] {
        assert_eq!(duration::parse_ms(&duration::format_exact(milliseconds)), Some(milliseconds));
    }
}

#[test]
fn defaults_are_applied_in_every_subschema() {
    const DEFAULT_N_SCHEMA: &str = r#"{"type": "object", "properties": {"n": {"type": "number", "default": 3}}}"#;
    const DOT_KIND_SCHEMA: &str = r#"{"properties": {"kind": {"const": "dot"}}, "required": ["kind"]}"#;
    // (schema, value, expected result). `N` and `DOT` are placeholders for the two schemas above.
    let cases = [
        ("N", r#"{"n": null}"#, r#"{"n":3}"#),
        (r#"{"anyOf": [{"type": "null"}, N]}"#, "{}", r#"{"n":3}"#),
        (r#"{"oneOf": [DOT, N]}"#, r#"{"kind": "box"}"#, r#"{"kind":"box","n":3}"#),
        (r#"{"anyOf": [DOT, N]}"#, r#"{"kind": "dot"}"#, r#"{"kind":"dot"}"#),
        (r#"{"allOf": [DOT, N]}"#, r#"{"kind": "dot"}"#, r#"{"kind":"dot","n":3}"#),
        (r#"{"additionalProperties": N}"#, r#"{"a": {}}"#, r#"{"a":{"n":3}}"#),
        (r#"{"prefixItems": [N], "items": true}"#, "[{}, {}]", r#"[{"n":3},{}]"#),
        (r#"{"properties": {"p": {"default": {}, "allOf": [N]}}}"#, "{}", r#"{"p":{"n":3}}"#),
        (r##"{"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/b"}, "b": N}}"##, "{}", r#"{"n":3}"#),
        (r##"{"properties": {"next": {"$ref": "#", "default": {}}}}"##, "{}", r#"{"next":{}}"#),
    ];
    for (schema, value, expected) in cases {
        let schema =
            Schema::new(Value::parse(&schema.replace("DOT", DOT_KIND_SCHEMA).replace('N', DEFAULT_N_SCHEMA)).unwrap());
        let actual = schema.validate_and_apply_defaults(&Value::parse(value).unwrap(), "").unwrap();
        assert_eq!(actual.to_string(), expected, "{}", schema.source());
    }
}

#[test]
fn an_object_keeps_its_order_which_lookup_equality_and_hashing_ignore() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let entries = Vec::from_iter((0..rng.usize(..60)).map(|index| (format!("k{}", rng.u8(..80)), index)));
        let format_object = |entries: &[(String, usize)]| {
            format!("{{{}}}", Vec::from_iter(entries.iter().map(|(key, index)| format!("\"{key}\":{index}"))).join(","))
        };
        let mut expected: Vec<(String, usize)> = Vec::new();
        for (key, index) in &entries {
            match expected.iter_mut().find(|(name, _)| name == key) {
                Some(entry) => entry.1 = *index,
                None => expected.push((key.clone(), *index)),
            }
        }
        let value = Value::parse(&format_object(&entries)).unwrap();
        assert_eq!(value.to_string(), format_object(&expected), "seed {seed}");
        assert!(expected.iter().all(|(key, index)| value.get(key) == Some(&(*index).into())), "seed {seed}");
        assert_eq!(value.get("k"), None);
        expected.sort();
        let sorted = value.to_sorted_and_rounded();
        assert_eq!(sorted.to_string(), format_object(&expected), "seed {seed}");
        assert_ne!(Value::from(value.as_object().unwrap().with_field("k0", Value::Null)), sorted);
        assert_eq!(HashSet::from([value, sorted]).len(), 1, "seed {seed}");
    }
}

#[test]
fn objects_that_differ_only_in_order_are_different_blobs() {
    let blobs = MapBlobStore::default();
    let texts = [r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#].map(|row| format!("[{}]", vec![row; 5_000].join(",")));
    let references = texts.each_ref().map(|text| Value::parse(text).unwrap().spill_to_blobs(&blobs).unwrap());
    assert_eq!(blobs.0.borrow().len(), 2);
    assert!(references.map(|reference| reference.resolve_blobs(&blobs).unwrap().to_string()) == texts);
}

#[test]
fn a_number_keeps_its_digits() {
    let exact =
        r#"["1.5 \" 2\\",7,-123456789012345678901,{"3":0.1234567890123456789},100000000000000000000,1e-999,0.5]"#;
    assert_eq!(Value::parse(exact).unwrap().to_string(), exact);
    assert_eq!(serde_json::from_str::<(Value,)>(&format!("[{exact}]")).unwrap().0.to_string(), exact);
    let redundant = Value::parse("[1.0, -0, 1.50000000000000000000, 25E-1, 9007199254740993.0]").unwrap();
    assert_eq!(redundant.to_string(), "[1,0,1.5,2.5,9007199254740993]");
    assert_eq!(Value::parse_prefix("0.1234567890123456789.2 x").unwrap().to_string(), "0.1234567890123456789");
    let spellings = ["1e20", "100000000000000000000", "0.12345678901234567891", "1234567890123456789100e-22"];
    assert_eq!(HashSet::from(spellings.map(|text| Value::parse(text).unwrap())).len(), 2);
}

#[test]
fn a_schema_validates_a_long_number_by_its_exact_value() {
    let cases = [
        (r#"{"type": "integer"}"#, "123456789012345678901", true),
        (r#"{"type": "integer"}"#, "123456789012345678901.5", false),
        (r#"{"type": "integer", "minimum": 0}"#, "1.00000000000000000001", false),
        (r#"{"type": ["integer", "null"]}"#, "1.00000000000000000001", false),
        (r#"{"maximum": 100}"#, "100.00000000000000000001", false),
        (r#"{"maximum": 0.1}"#, "0.09999999999999999999999", true),
        (r#"{"exclusiveMinimum": 0}"#, "1e-999", true),
        (r#"{"maximum": 1e20}"#, "100000000000000000001", false),
        (r#"{"const": 1}"#, "1.00000000000000000001", false),
        (r#"{"enum": [1, 2]}"#, "1.00000000000000000001", false),
        (r#"{"enum": [[1], 1e20]}"#, "100000000000000000000", true),
        (r#"{"multipleOf": 2}"#, "123456789012345678901", false),
        (r#"{"multipleOf": 2}"#, "123456789012345678902", true),
        (r#"{"multipleOf": 0.01}"#, "1.01000000000000000001", false),
        (r#"{"uniqueItems": true}"#, "[123456789012345678901, 123456789012345678902]", true),
        (r#"{"uniqueItems": true}"#, r#"[{"a": 1, "b": 2}, {"b": 2, "a": 1}]"#, false),
    ];
    for (schema, value, is_valid) in cases {
        let result = Schema::new(Value::parse(schema).unwrap()).validate(&Value::parse(value).unwrap(), "");
        assert_eq!(result.is_ok(), is_valid, "{schema} {value}");
    }
}

#[test]
fn equal_numbers_are_equal_in_every_notation() {
    let cases = [
        ("10000000000000000", "1e16", true),
        ("10000000000000001", "1e16", false),
        ("9007199254740992", "9007199254740992.0", true),
        ("100000000000000000000000", "1e23", true),
    ];
    for (left, right, is_equal) in cases {
        let values = [left, right].map(|text| Value::parse(text).unwrap());
        let [left_number, right_number] = values.each_ref().map(|value| value.as_number().unwrap());
        assert_eq!(left_number == right_number, is_equal, "{left}");
        assert_eq!(left_number.compare_to(right_number).is_eq(), is_equal, "{left}");
        assert_eq!(std::collections::HashSet::from([left_number, right_number]).len() == 1, is_equal, "{left}");
    }
}
