use serde_json::{Value as Json, json};
use weir_js::definition::{DefinitionErrorKind, SpannedValueKind};

use crate::support::{self, SDK_IMPORT, call_js_function, create_package_directory, load_test_definition};

fn load_flow_json(files: &[(&str, &str)]) -> Json {
    support::to_json(&load_test_definition(create_package_directory(files).path()).flow.unwrap())
}

#[test]
fn imports_resolve_sources_json_and_libraries() {
    let flow = format!(
        "{SDK_IMPORT}
        import {{ Level, Named, twice }} from './lib/parts.js';
        import settings from './settings.json' with {{ type: 'json' }};
        import {{ modern }} from '@scope/modern/extra/one';
        import classic, {{ inner }} from 'classic';
        const named: Named = {{ name: 'a' }} satisfies Named;
        export default defineFlow({{ ...named, output: [twice(Level.High), settings.n, modern, classic(), inner] }});"
    );
    let files = [
        ("flow.ts", &*flow),
        (
            "lib/parts.ts",
            "export enum Level { Low, High }\nexport interface Named { name: string }\nexport function twice<T extends number>(n: T) { return n * 2 }",
        ),
        ("settings.json", r#"{"n": 3}"#),
        ("../node_modules/@scope/modern/package.json", r#"{"exports": {"./extra/*": {"import": "./src/*.js"}}}"#),
        ("../node_modules/@scope/modern/src/one.js", "export const modern = 4;"),
        ("node_modules/classic/package.json", r#"{"main": "lib", "n": 6}"#),
        (
            "node_modules/classic/lib/index.js",
            "module.exports = () => 5; module.exports.inner = require('../package').n;",
        ),
    ];
    assert_eq!(load_flow_json(&files), json!({"name": "a", "output": [2, 3, 4, 5, 6]}));
    let paths: Vec<_> =
        load_test_definition(create_package_directory(&files).path()).files.into_iter().map(|file| file.path).collect();
    assert_eq!(paths, ["flow.ts", "lib/parts.ts", "settings.json"]);
}

#[test]
fn values_have_source_spans() {
    let helper = "export const buildStep = (id: string) => ({ needs: ['first', id] });";
    let flow = format!(
        "{SDK_IMPORT} import {{ buildStep }} from './helper';\nexport default defineFlow({{ steps: buildStep('é') }});"
    );
    let definition =
        load_test_definition(create_package_directory(&[("flow.ts", &flow), ("helper.ts", helper)]).path());
    let mut data = definition.flow.as_ref().unwrap();
    while let SpannedValueKind::Map(fields) = &data.kind {
        data = &fields[0].value;
    }
    let SpannedValueKind::List(items) = &data.kind else { panic!("{data:?}") };
    let source_texts = items.iter().map(|item| &definition.files[item.span.file_index].text[item.span.to_range()]);
    assert_eq!(Vec::from_iter(source_texts), ["'first'", "id"]);
}

#[test]
fn error_span_is_on_the_expected_line() {
    use DefinitionErrorKind::{DuplicateKey, Import, Invalid, LimitExceeded};
    let deeply_nested = format!("{}1{} //<-", "[".repeat(50_000), "]".repeat(50_000));
    let cases = [
        ("const a: = 1; //<-", Invalid, "Unexpected"),
        (
            "interface A {\n a: 1\n}\nconst b = { é: ['😀'] } as any;\nconst c = [b.é, b.x.y]; //<-\n",
            Invalid,
            "undefined",
        ),
        ("function f() {\n throw new Error('mine'); //<-\n}\nf();", Invalid, "mine"),
        ("const at = {\n now: Date.now(), //<-\n};", Invalid, "no clock"),
        ("import { later } from 'timed';\nlater(); //<-", Invalid, "no clock"),
        ("step.scirpt({}); //<-", Invalid, "`scirpt` is not a function"),
        ("`a ${{ inputs.b }}`; //<-", Invalid, "inside backticks"),
        ("Math.random(); //<-", Invalid, "no randomness"),
        ("fetch('x'); //<-", Invalid, "fetch is not defined"),
        ("import fs from 'node:fs'; fs.x; //<-", Import, "part of Node"),
        ("import './gone.js'; //<-", Import, "no file"),
        ("import '../outside.json'; //<-", Import, "outside the package"),
        ("import 'escapes'; //<-", Import, "outside the package"),
        ("import 'loose'; //<-", Import, "not in node_modules"),
        ("import 'zod'; //<-", Import, "import `z` from 'weir'"),
        ("import { stpe } from 'weir'; stpe; //<-", Invalid, "stpe"),
        ("z.string()\n .optional()\n .min(1); //<-", Invalid, "before `.optional()`"),
        ("z.array(z.string); //<-", Invalid, "call it"),
        (
            "const input = z.object({\n at: z.date(), //<-\n});\nexport default defineFlow({ input });",
            Invalid,
            "z.iso.date",
        ),
        ("export default defineFlow({\n input: z.string(), //<-\n});", Invalid, "object schema"),
        (
            "class C { ok() {} }\nconst c = new C();\nconst input = z.object({})\n .refine(() => c.ok()); //<-\nexport default defineFlow({ input });",
            Invalid,
            "`c`, an instance",
        ),
        (
            "const input = z.object({})\n .refine(async () => false); //<-\nexport default defineFlow({ input });",
            Invalid,
            "async",
        ),
        (
            "const a = z.string()\n .trim(); //<-\nexport default defineFlow({ steps: { a: step.use('js', { returns: { a } }) } });",
            Invalid,
            "never rewritten",
        ),
        ("export default defineFlow({ steps: {\n a: 1,\n a: 2, //<-\n} });", DuplicateKey, "twice"),
        ("export default defineFlow({\n output: new Map(), //<-\n});", Invalid, "instance of a class"),
        ("export default defineFlow({\n output: 0 / 0, //<-\n});", Invalid, "not finite"),
        ("const a: any = {}; a.a = a; //<-\nexport default defineFlow(a);", LimitExceeded, "contains itself"),
        (&deeply_nested, LimitExceeded, "nested"),
    ];
    for (code, expected_kind, expected_message) in cases {
        let flow = format!("{SDK_IMPORT}\n{code}");
        let escaping_library = ("node_modules/escapes/index.js", "require('../../../outside.json')");
        let clock_library =
            ("node_modules/timed/index.js", "const loaded = Date.now();\nexport const later = () => Date.now();");
        let manifests =
            ["node_modules/escapes/package.json", "node_modules/timed/package.json"].map(|name| (name, "{}"));
        let others = [("../outside.json", "1"), ("node_modules/loose/index.js", ""), escaping_library, clock_library];
        let definition = load_test_definition(
            create_package_directory(&[&[("flow.ts", &*flow)][..], &others, &manifests].concat()).path(),
        );
        let error = definition.flow.unwrap_err();
        let line = flow[error.span.to_range().start..].lines().next().unwrap();
        let is_expected_error =
            error.kind == expected_kind && error.message.contains(expected_message) && line.ends_with("//<-");
        assert!(is_expected_error, "{:.200}\n{error:?}\nat {line:.200}", code);
    }
}

#[test]
fn definition_memory_limit_is_enforced() {
    let flow = "const all = []; for (;;) all.push(new ArrayBuffer(1 << 28));";
    let error = load_test_definition(create_package_directory(&[("flow.ts", flow)]).path()).flow.unwrap_err();
    assert_eq!(
        (error.kind, &*error.message),
        (
            DefinitionErrorKind::LimitExceeded,
            "the definition needs more than 512 MiB of memory, at or after this point"
        )
    );
}

#[test]
fn closure_is_serialized_with_its_captures() {
    let flow = format!(
        "{SDK_IMPORT}
        import * as words from './words.js';
        enum Size {{ Most = 3 }}
        const Short = z.string().max(Size.Most);
        function even(n: number): boolean {{ return n === 0 || odd(n - 1) }}
        const odd = (n: number): boolean => n !== 0 && even(n - 1);
        const atLeast = (least: number) => (text: string) => text.length >= least;
        export default defineFlow({{
          input: z.object({{
            n: z.number().refine(Number.isInteger).refine(even, 'odd'),
            word: z.string().refine(atLeast(2), 'short').refine((w) => Short.safeParse(w).success, 'long')
              .superRefine((w, c) => words.banned.has(w) && c.addIssue({{ code: z.ZodIssueCode.custom, message: 'banned' }})),
          }}),
          steps: {{ a: step.use('js', {{ with: {{ code: (n: number) => [even(n), Size.Most] }} }}) }},
        }});"
    );
    let flow = load_flow_json(&[("flow.ts", &flow), ("words.ts", "export const banned = new Set(['no']);")]);
    let cases = [
        (json!({"n": 4, "word": "yes"}), json!([])),
        (json!({"n": 3, "word": "y"}), json!(["`n`: odd", "`word`: short"])),
        (json!({"n": 0, "word": "four"}), json!(["`word`: long"])),
        (json!({"n": 0, "word": "no"}), json!(["`word`: banned"])),
    ];
    for (input, expected_messages) in cases {
        assert_eq!(call_js_function(flow["input"]["code"].as_str().unwrap(), &input)["messages"], expected_messages);
    }
    assert_eq!(call_js_function(flow["steps"]["a"]["with"]["code"].as_str().unwrap(), &json!(6)), json!([true, 3]));
}

#[test]
fn standard_json_schema_is_accepted() {
    let flow = format!(
        "{SDK_IMPORT}
        const schema = {{ properties: {{ a: {{ type: 'string' }} }}, $schema: 'dropped' }};
        const input = {{ '~standard': {{ jsonSchema: {{ input: () => schema }} }} }};
        export default defineFlow({{ input, output: {{ schema: input }} }});"
    );
    let expected = json!({
        "input": {"slots": {"a": {"type": "string", "optional": true}}},
        "output": {"schema": {"properties": {"a": {"type": "string"}}}},
    });
    assert_eq!(load_flow_json(&[("flow.ts", &flow)]), expected);
}
