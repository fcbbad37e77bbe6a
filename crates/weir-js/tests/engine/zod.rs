//! Differential tests of Weir's `z`, and of Weir's conversion of zod schemas, against zod on Node.

use std::{fs, process::Command};

use serde_json::{Value as Json, json};
use weir_spec::{Schema, Value};

use crate::support::{self, call_js_function, create_package_directory, load_test_definition};

const SCHEMA_CASES: &str = include_str!("zod-cases.txt");

/// These reject an omitted key or a time without seconds in zod 4.7. Weir keeps zod 4.3's rules, because a schema is
/// part of its flow's digest.
const STRICTER_IN_LATEST_ZOD: [&str; 7] = [
    "z.string().datetime()",
    "z.iso.datetime({ offset: true })",
    "z.unknown()",
    "z.any()",
    "z.coerce.string().min(2)",
    "z.coerce.boolean()",
    "z.object({ a: z.unknown(), b: z.number().default(1) })",
];

const SAMPLE_STRINGS: &str = "|a|b|ab|abc|ABC|aBc|abcd|abcde|aab| abc |  |a\nc|x\nabc|a b|a.b|a-b|a/b|é|éa|1|2|12|1.5|-3|0x1f|٣|true|\
    a@b.co|a.b+c@d-e.org|.a@b.co|a..b@c.de|a'@b.co|a@b|a@b.c|https://a.example/x?y#z|http://|http://a b|mailto:a|\
    HTTP://A:80|http://[::1]/|123e4567-e89b-42d3-a456-426614174000|123e4567-e89b-92d3-c456-426614174000|\
    00000000-0000-0000-0000-000000000000|01ARZ3NDEKTSV4RRFFQ69G5FAV|cjld2cjxh0000qzrm|V1StGXR8_Z5jdHi6B-myT|+4712345678|\
    YQ==|YWI=|YQ=|1.2.3.4|256.1.1.1|01.2.3.4|10.0.0.0/8|10.0.0.0/33|::|::1|1::2:3|1:2:3:4:5:6:7:8|1::2::3|\
    2024-02-29|2023-02-29|1900-02-29|2000-02-29|2024-04-31|2024-12-31|12:30|12:30:59|24:00|12:30:59.123|P1W|P1Y2DT3H|P|PT|\
    PT1.5S|2024-01-02T03:04:05Z|2024-01-02T03:04Z|2024-01-02T03:04:05.123|2024-01-02T03:04:05+01:00|2024-01-02 03:04:05Z";

fn generate_sample_values() -> Vec<Json> {
    fn generate_random_value(rng: &mut fastrand::Rng, depth: u32) -> Json {
        match rng.u8(..if depth == 0 { 5 } else { 8 }) {
            0 | 1 => rng.i8(-1..4).into(),
            2 | 3 => rng.choice(["a", "b", "abc"]).into(),
            4 => rng.choice([Json::Null, true.into(), 1.5.into()]).unwrap(),
            5 => (0..rng.u8(..4)).map(|_| generate_random_value(rng, depth - 1)).collect(),
            _ => {
                let keys: Vec<_> =
                    ["a", "b", "c"].into_iter().filter(|key| rng.u8(..3) > u8::from(*key == "c")).collect();
                keys.into_iter().map(|key| (key, generate_random_value(rng, depth - 1))).collect()
            }
        }
    }
    let mut rng = fastrand::Rng::with_seed(6);
    let fixed = json!([null, true, false, -3, 0, 1, 2, 3, 4, 0.3, 0.35, 1e3, [], [1, "a"], {}, {"a": "a", "b": 1}, {"a": 1, "b": 1}]);
    let nested = std::iter::repeat_with(|| generate_random_value(&mut rng, 2))
        .filter(|value| value.is_array() || value.is_object());
    fixed
        .as_array()
        .unwrap()
        .iter()
        .cloned()
        .chain(SAMPLE_STRINGS.split('|').map(Json::from))
        .chain(nested.take(150))
        .collect()
}

/// Wraps each schema as the field `v` of an object, so that an omitted value is also tested.
fn build_schema_list_source(cases: &[&str]) -> String {
    format!("[{}].map((v) => z.object({{ v }}))", cases.join(",\n"))
}

#[test]
fn builtin_z_matches_zod_4_3() {
    assert_matches_zod("zod-4.3", &Vec::from_iter(SCHEMA_CASES.lines()));
}

#[test]
fn builtin_z_matches_the_latest_zod_except_where_documented() {
    let cases = SCHEMA_CASES.lines().filter(|case| !STRICTER_IN_LATEST_ZOD.contains(case));
    assert_matches_zod("zod", &Vec::from_iter(cases));
}

/// Compares validation results and parsed outputs for each schema in `cases` with those of the npm package `zod_package`.
fn assert_matches_zod(zod_package: &str, cases: &[&str]) {
    let Some(modules) = weir_test_support::require_tool_path("WEIR_TEST_NODE_MODULES") else { return };
    let values: Vec<Json> = generate_sample_values().into_iter().map(|v| json!({"v": v})).chain([json!({})]).collect();
    let oracle = format!(
        "import {{ z }} from '{zod_package}'; const values = {};
        console.log(JSON.stringify({}.map((schema) => values.map((value) => schema.safeParse(value).data ?? null))));",
        json!(values),
        build_schema_list_source(cases)
    );
    let directory = create_package_directory(&[("oracle.mjs", &oracle)]);
    let package = directory.path().join("package");
    std::os::unix::fs::symlink(modules, package.join("node_modules")).unwrap();
    let node_output = Command::new("node").arg("oracle.mjs").current_dir(&package).output().unwrap();
    assert!(node_output.status.success(), "{}", String::from_utf8_lossy(&node_output.stderr));
    let expected: Vec<Vec<Json>> = serde_json::from_slice(&node_output.stdout).unwrap();

    let mut differences = Vec::new();
    for library in ["weir", zod_package] {
        let flow = format!(
            "import {{ defineFlow }} from 'weir'; import {{ z }} from '{library}';
            export default defineFlow({{ steps: {}.map((schema) => ({{ output: {{ schema }} }})) }});",
            build_schema_list_source(cases)
        );
        fs::write(package.join("flow.ts"), flow).unwrap();
        let steps = support::to_json(&load_test_definition(directory.path()).flow.unwrap())["steps"].take();
        for ((case, step), expected) in cases.iter().zip(steps.as_array().unwrap()).zip(&expected) {
            let schema = Schema::new(Value::from_data(&step["output"]["schema"]));
            let code = step["output"]["schema"]["x-refine"].as_str().unwrap_or("() => []");
            let messages = call_js_function(&format!("(values) => values.map({code})"), &json!(values));
            for ((value, expected), messages) in values.iter().zip(expected).zip(messages.as_array().unwrap()) {
                let validation = schema.validate(&Value::from_data(value), "");
                if (validation.is_ok() && *messages == json!([])) == expected.is_null() {
                    differences.push(format!("{library}: {case} on {value}: {validation:?} {messages}"));
                }
            }
        }
    }

    for (case, expected) in cases.iter().zip(&expected) {
        let parsed = format!("{}.map((value) => schema.safeParse(value).data ?? null)", json!(values));
        let flow =
            format!("const schema = z.object({{ v: {case} }}); export default defineFlow({{ output: {parsed} }});");
        fs::write(
            package.join("flow.ts"),
            format!(
                "{}
{flow}",
                support::SDK_IMPORT
            ),
        )
        .unwrap();
        let actual = support::to_json(&load_test_definition(directory.path()).flow.unwrap());
        let actual = actual["output"].as_array().unwrap();
        let mismatches = values.iter().zip(actual).zip(expected).filter(|((_, actual), expected)| actual != expected);
        differences.extend(
            mismatches.map(|((value, actual), expected)| format!("{case} on {value} returns {actual}, not {expected}")),
        );
    }
    assert!(
        differences.is_empty(),
        "{} differences:\n{}",
        differences.len(),
        differences[..differences.len().min(60)].join("\n")
    );
}
