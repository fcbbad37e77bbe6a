//! Generates random flows that use every construct, and compiles them with the real compiler.

use std::{fmt, path::Path, sync::Arc};

use fastrand::Rng;
use serde_json::{Value as Json, json};
use weir_compiler::workspace::MemoryWorkspace;
use weir_spec::Program;

/// Each flow may invoke the flows that follow it in this list.
const FLOW_FILE_NAMES: [&str; 3] = ["flow.yaml", "middle.yaml", "inner.yaml"];

/// Far longer than any simulated attempt or crash, so only an injected clock jump reaches the timeout.
const STEP_TIMEOUT: &str = "2h";

pub(crate) struct GeneratedFlow {
    pub(crate) program: Arc<Program>,
    workspace: MemoryWorkspace,
}

impl fmt::Display for GeneratedFlow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (path, source) in &self.workspace.0 {
            writeln!(f, "{path}: {source}")?;
        }
        Ok(())
    }
}

/// Generates candidates from `seed` until one compiles. The compiler rejects some, for example a candidate that reads
/// both arms of a branch.
pub(crate) fn generate_flow(seed: u64) -> GeneratedFlow {
    let mut rng = Rng::with_seed(seed);
    let mut last_diagnostic = String::new();
    for _ in 0..20 {
        let mut generate_file = |level: usize| {
            let mut generator = FlowGenerator {
                rng: &mut rng,
                nesting_level: level,
                number_exprs: Vec::new(),
                step_ids: Vec::new(),
                entry_count: 0,
            };
            (FLOW_FILE_NAMES[level].to_owned(), generator.generate_source().to_string())
        };
        let mut workspace = MemoryWorkspace((0..FLOW_FILE_NAMES.len()).map(&mut generate_file).collect());
        match weir_compiler::compile_flow(&mut workspace, Path::new(FLOW_FILE_NAMES[0])) {
            Ok(compiled) => return GeneratedFlow { program: Program::new(compiled.bundle).unwrap().into(), workspace },
            Err(diagnostics) => last_diagnostic = diagnostics[0].render(),
        }
    }
    panic!("no candidate flow for seed {seed} compiles: {last_diagnostic}");
}

struct FlowGenerator<'a> {
    rng: &'a mut Rng,
    nesting_level: usize,
    /// For each earlier step, an expression that evaluates to a number derived from the step's output.
    number_exprs: Vec<String>,
    step_ids: Vec<String>,
    entry_count: usize,
}

fn format_interpolation(expression: impl fmt::Display) -> String {
    format!("${{{{ {expression} }}}}")
}

impl FlowGenerator<'_> {
    fn sample_one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn choose_item<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn generate_source(&mut self) -> Json {
        let steps = self.generate_entries(if self.nesting_level == 0 { 6 } else { 3 }, 0, true);
        let total = self.number_exprs.iter().map(|number| format!("({number} ?? 7)")).collect::<Vec<_>>().join(" + ");
        let statuses: Vec<_> =
            self.step_ids.iter().map(|id| format_interpolation(format!("steps.{id}.status"))).collect();
        json!({
            "name": format!("level{}", self.nesting_level),
            "inputs": {"n": {"type": "number", "default": 1}},
            "steps": steps,
            "output": {"n": format_interpolation(format!("{total} + inputs.n").trim_start_matches(" + ")), "statuses": statuses},
        })
    }

    fn generate_number_expr(&mut self) -> String {
        match self.rng.u32(..6) {
            _ if self.step_ids.is_empty() || self.number_exprs.is_empty() => "inputs.n".into(),
            0 | 1 => "inputs.n".into(),
            2 => format!("length(steps.{}.status)", self.choose_item(&self.step_ids.clone())),
            3 => self.choose_item(&self.number_exprs.clone()),
            _ => format!("({} ?? 0)", self.choose_item(&self.number_exprs.clone())),
        }
    }

    fn generate_condition(&mut self) -> String {
        format_interpolation(format!("{} % 3 != {}", self.generate_number_expr(), self.rng.u32(..3)))
    }

    fn generate_entries(&mut self, max_count: usize, depth: usize, allows_loops: bool) -> Vec<Json> {
        (0..self.rng.usize(1..=max_count)).map(|_| self.generate_entry(depth, allows_loops)).collect()
    }

    fn generate_entry(&mut self, depth: usize, allows_loops: bool) -> Json {
        self.entry_count += 1;
        let id = format!("s{}", self.entry_count);
        match self.rng.u32(..if depth < 2 { 14 } else { 1 }) {
            1 => json!({"sequence": self.generate_entries(3, depth + 1, allows_loops)}),
            2 => {
                let condition = self.generate_condition();
                let yes = self.generate_entries(2, depth + 1, allows_loops);
                let no = self.generate_entries(2, depth + 1, allows_loops);
                json!({"branch": condition, "yes": yes, "no": no})
            }
            3 if allows_loops => {
                let body = self.generate_entries(2, 2, false);
                let until = format_interpolation(format!("({} + round) % 3 != 1", self.generate_number_expr()));
                let mut repeat = json!({"id": id, "repeat": body, "until": until, "max": self.rng.u32(1..4)});
                self.set_field_randomly(3, &mut repeat, "every", "3s");
                self.set_field_randomly(2, &mut repeat, "on_error", "continue");
                self.step_ids.push(id);
                repeat
            }
            _ => self.generate_step(id),
        }
    }

    fn set_field_randomly(&mut self, one_in: u32, step: &mut Json, field: &str, value: impl Into<Json>) {
        if self.sample_one_in(one_in) {
            step[field] = value.into();
        }
    }

    fn generate_step(&mut self, id: String) -> Json {
        let has_foreach = self.sample_one_in(5);
        let number =
            if has_foreach { format!("item + {}", self.generate_number_expr()) } else { self.generate_number_expr() };
        let value = format_interpolation(&number);
        let text = format!("n is {value}");
        let (tool, with, number_template) = match self.rng.u32(..20) {
            0 | 1 => ("set".into(), json!({"n": value}), Some("steps.ID.output.n")),
            2 => ("assert".into(), json!({"that": format_interpolation(format!("({number}) % 5 != 0"))}), None),
            3 => ("sleep".into(), json!({"for": self.choose_item(&["5ms", "20s"])}), None),
            4 => ("approve".into(), json!({"message": text}), None),
            5 => ("ask".into(), json!({"questions": [{"id": "sure", "kind": "confirm", "label": text}]}), None),
            6..=8 => ("prompt".into(), json!({"model": "a/b", "prompt": text, "max_tokens": 100}), None),
            9 => ("agent".into(), json!({"prompt": text}), None),
            10..=13 if self.nesting_level + 1 < FLOW_FILE_NAMES.len() => (
                format!("./{}", self.choose_item(&FLOW_FILE_NAMES[self.nesting_level + 1..])),
                json!({"n": value}),
                Some("steps.ID.output.n"),
            ),
            _ => {
                let number_template =
                    self.choose_item(&["steps.ID.output.exit_code", "length(steps.ID.output.stdout)"]);
                ("script".into(), json!({"run": ["work"], "env": {"N": value}}), Some(number_template))
            }
        };
        let mut step = json!({"id": id, "use": tool, "with": with});
        let condition = self.generate_condition();
        let is_flow = tool.starts_with('.');
        self.set_field_randomly(6, &mut step, "when", condition);
        self.set_field_randomly(3, &mut step, "on_error", "continue");
        self.set_field_randomly(8, &mut step, "always", true);
        self.set_field_randomly(10, &mut step, "artifact", format!("{id}.json"));
        if matches!(&*tool, "script" | "agent") {
            self.set_field_randomly(2, &mut step, "idempotent", true);
        }
        if is_flow || matches!(&*tool, "script" | "prompt" | "agent") {
            let retry = json!({"times": self.rng.u32(1..3), "backoff": self.choose_item(&["1ms", "10s"])});
            self.set_field_randomly(2, &mut step, "retry", retry);
        }
        if is_flow || matches!(&*tool, "approve" | "ask") {
            self.set_field_randomly(2, &mut step, "timeout", STEP_TIMEOUT);
        } else if tool == "sleep" {
            self.set_field_randomly(4, &mut step, "timeout", "1s");
        }
        if !self.step_ids.is_empty() && self.sample_one_in(3) {
            step["needs"] = json!([self.choose_item(&self.step_ids.clone())]);
        }
        if has_foreach {
            step["foreach"] =
                format_interpolation(format!("range({} % 3 + {})", self.generate_number_expr(), self.rng.u32(..3)))
                    .into();
            step["concurrency"] = self.rng.u32(1..4).into();
        }
        let number_template = if has_foreach { Some("length(compact(steps.ID.output))") } else { number_template };
        self.number_exprs.extend(number_template.map(|number_template| number_template.replace("ID", &id)));
        self.step_ids.push(id);
        step
    }
}
