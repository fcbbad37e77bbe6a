//! Generated flows, written in both languages.

use std::fs;

use fastrand::Rng;
use serde_json::{Value as Json, json};

/// One construct, as JSON for the YAML flow and as TypeScript source.
type YamlAndTypeScript = (Json, String);

fn encode_in_both_languages(value: Json) -> YamlAndTypeScript {
    (value.clone(), value.to_string())
}

/// `key: value` for each field, and the same fields as JSON.
fn join_fields(fields: Vec<(String, YamlAndTypeScript)>) -> YamlAndTypeScript {
    let text = Vec::from_iter(fields.iter().map(|(key, (_, text))| format!("{key}: {text}"))).join(", ");
    (fields.into_iter().map(|(key, (value, _))| (key, value)).collect(), text)
}

struct FlowGenerator {
    rng: Rng,
    /// The ids of the generated steps outside loops.
    ids: Vec<String>,
    entry_count: usize,
}

impl FlowGenerator {
    fn generate_schema(&mut self, depth: u8) -> YamlAndTypeScript {
        match self.rng.u8(..if depth == 0 { 7 } else { 9 }) {
            0 => (json!({"type": "string"}), "z.string()".into()),
            1 => (json!({"type": "boolean", "description": "A ${{ b }}"}), "z.boolean().describe('A ${{ b }}')".into()),
            2 => (json!({"type": "integer", "minimum": 1, "maximum": 9}), "z.number().int().min(1).max(9)".into()),
            3 => (json!({"type": "number", "default": 0.5}), "z.number().default(0.5)".into()),
            4 => (json!({"type": "string", "enum": ["b", "a"]}), "z.enum(['b', 'a'])".into()),
            5 => (
                json!({"type": "string", "pattern": "^v\\d+$", "minLength": 2}),
                r"z.string().min(2).regex(/^v\d+$/)".into(),
            ),
            6 => (json!({"type": "number", "exclusiveMinimum": 0}), "z.number().positive()".into()),
            7 => {
                let (items, text) = self.generate_schema(depth - 1);
                (json!({"type": "array", "items": items, "minItems": 1}), format!("z.array({text}).nonempty()"))
            }
            _ => {
                let (declarations, text) = self.generate_declarations(depth - 1);
                (json!({"fields": declarations}), format!("z.object({{ {text} }})"))
            }
        }
    }

    fn generate_declarations(&mut self, depth: u8) -> YamlAndTypeScript {
        let declarations = (0..self.rng.usize(1..4)).map(|position| {
            let (mut declaration, mut text) = self.generate_schema(depth);
            if self.rng.u8(..3) == 0 {
                (declaration["optional"], text) = (true.into(), text + ".optional()");
            }
            (format!("f{position}"), (declaration, text))
        });
        join_fields(declarations.collect())
    }

    fn generate_condition(&mut self) -> Json {
        match self.rng.choice(&self.ids).filter(|_| self.rng.bool()) {
            Some(id) => format!("${{{{ steps.{id}.status == 'succeeded' }}}}").into(),
            None => format!("${{{{ inputs.count > {} }}}}", self.rng.u8(..)).into(),
        }
    }

    fn generate_step(&mut self, id: &str) -> YamlAndTypeScript {
        let text = self.rng.choice(["3.10", "true", "it's \"é\"\n", "$${{ a }}", "n ${{ inputs.count }}", ""]).unwrap();
        let (tool, with) = match self.rng.u8(..4) {
            0 => ("set", json!({"a": [text, 1.5, null, 1e-7], "b": {"c": "${{ inputs }}"}})),
            1 => ("script", json!({"run": ["echo", 7, text], "env": {"A": true}, "ok_codes": [0, 1]})),
            2 => ("http", json!({"url": "https://example.com", "bearer": "${{ secret:KEY }}"})),
            _ => ("js", json!({"code": "x => x", "input": text})),
        };
        let needs = Vec::from_iter(self.rng.choice(&self.ids).cloned());
        let optional = [
            ("when", self.generate_condition()),
            ("needs", json!(needs)),
            ("retry", json!({"times": 2, "backoff": "1s"})),
            ("timeout", json!("90s")),
            ("on_error", json!("continue")),
            ("foreach", json!([1, 2])),
            ("idempotent", json!(true)),
            ("artifact", json!(format!("{}.txt", self.rng.u64(..)))),
        ];
        let chosen = optional.into_iter().filter(|_| self.rng.u8(..4) == 0).chain([("with", with)]);
        let mut chosen: Vec<_> = chosen.map(|(key, value)| (key.to_owned(), encode_in_both_languages(value))).collect();
        if tool != "set" && self.rng.bool() {
            let (declarations, text) = self.generate_declarations(1);
            let text = if self.rng.bool() { format!("z.object({{ {text} }})") } else { format!("{{ {text} }}") };
            chosen.push(("returns".into(), (declarations, text)));
        }
        let (mut step, text) = join_fields(chosen);
        (step["id"], step["use"]) = (id.into(), tool.into());
        (step, format!("{id}: step.use('{tool}', {{ {text} }})"))
    }

    fn generate_entry(&mut self, depth: u8, in_loop: bool) -> YamlAndTypeScript {
        self.entry_count += 1;
        let id = format!("s{}", self.entry_count);
        match self.rng.u8(..if depth == 0 { 1 } else { 6 }) {
            1 => {
                let (steps, text) = self.generate_entries(depth - 1, in_loop);
                (json!({"sequence": steps}), format!("...sequence({text})"))
            }
            2 => {
                let test = self.generate_condition();
                let yes = self.generate_entries(depth - 1, in_loop);
                let no = self.generate_entries(depth - 1, in_loop);
                (
                    json!({"branch": test, "yes": yes.0, "no": no.0}),
                    format!("...branch({test}, {{ yes: {}, no: {} }})", yes.1, no.1),
                )
            }
            3 if !in_loop => {
                let (steps, text) = self.generate_entries(depth - 1, true);
                let value = json!({"id": id, "repeat": steps, "until": "${{ round > 1 }}", "max": 2, "every": "1s"});
                (
                    value,
                    format!("{id}: repeat({{ steps: {text}, until: '${{{{ round > 1 }}}}', max: 2, every: '1s' }})"),
                )
            }
            _ => {
                let step = self.generate_step(&id);
                self.ids.extend((!in_loop).then_some(id));
                step
            }
        }
    }

    fn generate_entries(&mut self, depth: u8, in_loop: bool) -> YamlAndTypeScript {
        let (values, texts): (Vec<_>, Vec<_>) =
            (0..self.rng.u8(1..4)).map(|_| self.generate_entry(depth, in_loop)).unzip();
        (values.into(), format!("{{\n{}\n}}", texts.join(",\n")))
    }
}

#[test]
fn a_flow_has_one_digest_in_both_languages() {
    let directory = tempfile::tempdir().unwrap();
    let mut compiled_count = 0;
    for seed in 0..150 {
        let mut generator = FlowGenerator { rng: Rng::with_seed(seed), ids: Vec::new(), entry_count: 0 };
        let mut inputs = generator.generate_declarations(2);
        let steps = generator.generate_entries(2, false);
        inputs.0["count"] = "number".into();
        let yaml =
            json!({"name": "both", "inputs": inputs.0, "steps": steps.0, "output": {"n": "${{ inputs.count }}"}});
        let typescript = format!(
            "import {{ branch, defineFlow, repeat, sequence, step, z }} from 'weir';
            export default defineFlow({{ name: 'both', input: z.object({{ count: z.number(), {} }}), steps: {},
            output: {{ n: '${{{{ inputs.count }}}}' }} }});",
            inputs.1, steps.1
        );
        let [from_yaml, from_typescript] =
            [("both.yaml", format!("{yaml:#}")), ("flow.ts", typescript.clone())].map(|(name, text)| {
                fs::write(directory.path().join(name), text).unwrap();
                let outcome = weir_compiler::compile_flow(
                    &mut weir_package::FsWorkspace::default(),
                    &directory.path().join(name),
                );
                outcome
                    .map(|flow| flow.spec.to_canonical_json())
                    .map_err(|diagnostics| Vec::from_iter(diagnostics.into_iter().map(|diagnostic| diagnostic.message)))
            });
        assert_eq!(from_typescript, from_yaml, "seed {seed}\n{typescript}");
        compiled_count += usize::from(from_yaml.is_ok());
    }
    assert!(compiled_count > 130, "only {compiled_count} of the flows compile");
}
