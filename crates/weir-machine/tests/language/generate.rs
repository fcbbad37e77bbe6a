//! Generates random flows that use every form of the language. Most are well typed; the compiler must reject the rest.

use fastrand::Rng;
use serde_json::{Value as Json, json};

#[derive(Clone, Copy)]
enum ValueKind {
    Number,
    String,
    Boolean,
    List,
}

pub(crate) struct TypedFlowGenerator {
    rng: Rng,
    /// A reference to each `set` step generated so far. Each step's output has the fields `n`, `s`, `b` and `xs`.
    set_step_refs: Vec<String>,
    script_step_refs: Vec<String>,
    step_ids: Vec<String>,
    is_in_loop: bool,
}

fn format_interpolation(expr: String) -> Json {
    format!("${{{{ {expr} }}}}").into()
}

pub(crate) fn generate_flow(seed: u64) -> Json {
    let mut generator = TypedFlowGenerator {
        rng: Rng::with_seed(seed),
        set_step_refs: Vec::new(),
        script_step_refs: Vec::new(),
        step_ids: Vec::new(),
        is_in_loop: false,
    };
    let steps = generator.generate_entries(2, 5);
    let output = json!({
        "n": format_interpolation(generator.generate_expr(ValueKind::Number, 2)),
        "s": format_interpolation(generator.generate_expr(ValueKind::String, 1)),
    });
    let inputs = json!({
        "n": "number",
        "b": "boolean",
        "s": {"type": "string", "optional": true},
        "xs": {"type": "array", "items": "number"},
    });
    json!({"name": "generated", "inputs": inputs, "steps": steps, "output": output})
}

pub(crate) fn generate_input(rng: &mut Rng) -> Json {
    json!({"n": rng.u8(..4), "b": rng.bool(), "s": rng.bool().then_some("a"), "xs": (0..rng.u8(..3)).collect::<Vec<_>>()})
}

/// Formats `json`, the value of `key`, as YAML. Shuffles object keys and the entries of `steps`, `yes`, `no` and
/// `needs`, but not the keys of `inputs`, whose order is significant.
pub(crate) fn to_shuffled_yaml(json: &Json, key: &str, rng: &mut Rng) -> String {
    let (mut parts, brackets, should_shuffle): (Vec<String>, _, _) = match json {
        Json::Array(items) => (
            items.iter().map(|item| to_shuffled_yaml(item, "", rng)).collect(),
            ['[', ']'],
            ["steps", "yes", "no", "needs"].contains(&key),
        ),
        Json::Object(fields) => (
            fields.iter().map(|(key, value)| format!("{key}: {}", to_shuffled_yaml(value, key, rng))).collect(),
            ['{', '}'],
            key != "inputs",
        ),
        scalar => return scalar.to_string(),
    };
    if should_shuffle {
        rng.shuffle(&mut parts);
    }
    format!("{}{}{}", brackets[0], parts.join(", "), brackets[1])
}

impl TypedFlowGenerator {
    fn sample_one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn choose_item(&mut self, choices: &[String]) -> Option<String> {
        self.rng.choice(choices).cloned()
    }

    fn generate_entries(&mut self, depth: usize, max_count: usize) -> Vec<Json> {
        (0..self.rng.usize(1..=max_count)).map(|_| self.generate_entry(depth)).collect()
    }

    fn generate_entry(&mut self, depth: usize) -> Json {
        match self.rng.u8(..if depth == 0 { 6 } else { 10 }) {
            0..6 => self.generate_step(),
            6 => json!({"sequence": self.generate_entries(depth - 1, 3)}),
            7 if !self.is_in_loop => {
                self.is_in_loop = true;
                let body = self.generate_entries(depth - 1, 2);
                let until = self.generate_expr(ValueKind::Boolean, 1);
                self.is_in_loop = false;
                let id = format!("loop{}", self.step_ids.len());
                json!({"id": id, "repeat": body, "until": format_interpolation(format!("round == 3 || {until}")), "max": 3})
            }
            _ => {
                json!({
                    "branch": format_interpolation(self.generate_expr(ValueKind::Boolean, 1)),
                    "yes": self.generate_entries(depth - 1, 2),
                    "no": self.generate_entries(depth - 1, 2),
                })
            }
        }
    }

    fn generate_step(&mut self) -> Json {
        let id = format!("s{}", self.step_ids.len());
        let mut step = json!({"id": id});
        if self.sample_one_in(4) {
            step["when"] = format_interpolation(self.generate_expr(ValueKind::Boolean, 1));
        }
        if let Some(dependency) = self.choose_item(&self.step_ids.clone()).filter(|_| self.sample_one_in(4)) {
            step["needs"] = json!([dependency]);
        }
        let (tool, with) = match self.rng.u8(..10) {
            0 => ("noop", json!({})),
            1 => {
                step["on_error"] = "continue".into();
                ("approve", json!({"message": format_interpolation(self.generate_expr(ValueKind::String, 1))}))
            }
            2 => {
                step["foreach"] = format_interpolation(self.generate_expr(ValueKind::List, 1));
                step["on_error"] = "continue".into();
                (
                    "script",
                    json!({"run": ["x", format_interpolation(format!("item + {}", self.generate_expr(ValueKind::Number, 1)))]}),
                )
            }
            3 | 4 => {
                step["on_error"] = if self.sample_one_in(2) { "continue" } else { "fail" }.into();
                let with = json!({"run": ["x", format_interpolation(self.generate_expr(ValueKind::Number, 1))]});
                self.script_step_refs.push(format!("steps.{id}"));
                ("script", with)
            }
            _ => {
                let mut with = json!({});
                for (name, kind) in [
                    ("n", ValueKind::Number),
                    ("s", ValueKind::String),
                    ("b", ValueKind::Boolean),
                    ("xs", ValueKind::List),
                ] {
                    with[name] = format_interpolation(self.generate_expr(kind, 1));
                }
                if self.is_in_loop && self.sample_one_in(2) {
                    with["n"] = format_interpolation(format!("(previous.{id}.output.n ?? 0) + round"));
                }
                self.set_step_refs.push(format!("steps.{id}"));
                ("set", with)
            }
        };
        step["use"] = tool.into();
        step["with"] = with;
        self.step_ids.push(id);
        step
    }

    fn generate_expr(&mut self, mut kind: ValueKind, depth: usize) -> String {
        if self.sample_one_in(250) {
            kind = [ValueKind::Number, ValueKind::String, ValueKind::Boolean, ValueKind::List][self.rng.usize(..4)];
        }
        if depth == 0 {
            return self.generate_leaf_expr(kind);
        }
        let mut generate_operand = |kind| format!("({})", self.generate_expr(kind, depth - 1));
        let [number, other_number, text, boolean, list, same_kind] =
            [ValueKind::Number, ValueKind::Number, ValueKind::String, ValueKind::Boolean, ValueKind::List, kind]
                .map(&mut generate_operand);
        match (kind, self.rng.u8(..6)) {
            (_, 0) => format!("{boolean} ? {same_kind} : {}", self.generate_leaf_expr(kind)),
            (_, 1) => format!("{} ?? {same_kind}", self.generate_leaf_expr(kind)),
            (ValueKind::Number, 2) => format!("{number} + {other_number}"),
            (ValueKind::Number, 3) => format!("{list}[0] ?? sum({list}) + length({text})"),
            (ValueKind::String, 2) => format!("inputs.s != null ? upper(inputs.s) : join({list}, {text})"),
            (ValueKind::Boolean, 2) => format!("{number} > {other_number}"),
            (ValueKind::Boolean, 3) => format!("!{boolean} && any({list}, x => x == {number})"),
            (ValueKind::List, 2) => format!("map({list}, x => x + {number}) + [{other_number}]"),
            _ => same_kind,
        }
    }

    fn generate_leaf_expr(&mut self, kind: ValueKind) -> String {
        let (field, input) =
            [("n", "inputs.n"), ("s", "(inputs.s ?? '')"), ("b", "inputs.b"), ("xs", "inputs.xs")][kind as usize];
        let set = self.choose_item(&self.set_step_refs.clone());
        let other_set = self.choose_item(&self.set_step_refs.clone());
        let script = self.choose_item(&self.script_step_refs.clone());
        match (self.rng.u8(..9), set.zip(other_set), script, kind) {
            (0 | 1, Some((set, _)), ..) => format!("{set}.output.{field}"),
            (2, Some((set, other)), ..) => format!("({set}.output.{field} ?? {other}.output.{field})"),
            (3, Some((set, other)), ..) => format!("({other}.status == 'succeeded' ? {set}.output.{field} : {input})"),
            (4, Some((set, _)), ..) => format!("({set}.output.{field} ?? {input})"),
            (5, _, Some(script), ValueKind::String) => {
                format!("({script}.status == 'failed' ? {script}.error.message : {script}.output.stdout)")
            }
            (5, _, Some(script), ValueKind::Boolean) => format!("({script}.status != 'skipped')"),
            (6, _, _, ValueKind::String) if self.sample_one_in(20) => "inputs.s".into(),
            _ => input.into(),
        }
    }
}
