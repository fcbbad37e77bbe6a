//! The test vectors of Flow Tool API v1, from the `flow-tool.json` file at the path in `WEIR_FLOW_TOOL_VECTORS`.

use serde_json::{Value as Json, json};
use weir_server::wire::{Manifest, document, profile};
use weir_spec::{Digest, Value, digest::to_canonical_json};

fn expand_text_spec(text_spec: &Json) -> String {
    let Some(parts) = text_spec.as_array() else { return text_spec.as_str().unwrap().into() };
    parts.iter().map(|part| part[0].as_str().unwrap().repeat(part[1].as_u64().unwrap() as usize)).collect()
}

fn is_within_envelope_limits(envelope: Json) -> bool {
    document::check_envelope_limits(&Value::from_data(&envelope)).is_ok()
}

/// Returns every field that `case` may expect of an accepted value, or `None` if the value is rejected.
fn evaluate_case(case: &Json) -> Option<Json> {
    let value = Value::parse(&expand_text_spec(&case["json"])).ok()?;
    match case["kind"].as_str().unwrap() {
        "canonical" => {
            Some(json!({"canonical": to_canonical_json(&value), "digest": Digest::hash_canonical_json(&value)}))
        }
        "declaration" => {
            let manifest = Manifest::from_declaration(&value).ok()?;
            assert_eq!(Manifest::parse(&Value::from_data(&manifest)).as_ref(), Ok(&manifest));
            let fits_catalog = is_within_envelope_limits(json!({"tools": [{"manifest": manifest}]}));
            Some(json!({
                "canonical": to_canonical_json(&manifest),
                "digest": manifest.digest,
                "fits_catalog": fits_catalog,
            }))
        }
        "schema" => profile::validate_schema(&value).ok().map(|()| json!({})),
        "input" => {
            let schema =
                profile::CompiledSchema::new(&Value::parse(&expand_text_spec(&case["schema"])).unwrap()).unwrap();
            schema.validate(&value).ok()?;
            Some(json!({
                "digest": document::compute_digest(&value).unwrap(),
                "fits_invoke": is_within_envelope_limits(json!({"input": value})),
                "fits_receipt": is_within_envelope_limits(json!({"terminal": {"result": value}})),
            }))
        }
        kind => panic!("unknown kind of case: {kind}"),
    }
}

#[test]
fn every_case_has_its_expected_outcome() {
    let Some(path) = weir_test_support::find_shared_vectors("WEIR_FLOW_TOOL_VECTORS") else { return };
    let vectors: Json = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    // weir-package tests the cases for signed bundles.
    let cases: Vec<_> = vectors["cases"].as_array().unwrap().iter().filter(|case| case["kind"] != "bundle").collect();
    assert!(!cases.is_empty());
    for case in cases {
        let id = &case["id"];
        let expected = case["expect"].as_object().unwrap();
        let Some(actual) = evaluate_case(case) else {
            assert!(expected["ok"] == false || case["may_refuse"] == true, "{id} was rejected");
            continue;
        };
        assert_eq!(expected["ok"], true, "{id} was accepted");
        for (field, value) in expected.iter().filter(|(field, _)| *field != "ok") {
            assert_eq!(&actual[field], value, "{id}: {field}");
        }
    }
}
