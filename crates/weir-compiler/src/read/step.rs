//! Reads steps and the entries that contain steps: `sequence`, `branch` and `repeat`.

use weir_spec::{
    Builtin,
    expr::{Expr, Identifier},
    flowspec::{ErrorPolicy, RetrySpec, is_valid_id},
};

use super::{FlowReader, property_order::read_property_order};
use crate::{
    DiagnosticCode,
    ast::{FlowEntry, RepeatAst, StepAst, create_error_expr},
    limits,
    source::{SourceNode, SourceNodeKind},
};

pub(crate) const STEP_FIELDS: [&str; 15] = [
    "id",
    "use",
    "with",
    "returns",
    "when",
    "foreach",
    "concurrency",
    "needs",
    "retry",
    "timeout",
    "on_error",
    "always",
    "idempotent",
    "artifact",
    "handoff",
];
pub(crate) const REPEAT_FIELDS: [&str; 8] = ["id", "repeat", "until", "max", "every", "needs", "when", "on_error"];

pub(crate) const ID_SYNTAX_HELP: &str = "use up to 128 letters, digits, `_`, `.` and `-`, not starting with `.` or `-`";

impl FlowReader<'_> {
    pub(super) fn read_entries(&mut self, node: &SourceNode, in_loop: bool) -> Vec<FlowEntry> {
        match &node.kind {
            SourceNodeKind::List(items) => items.iter().filter_map(|item| self.read_entry(item, in_loop)).collect(),
            _ => self
                .report_type_mismatch(node, "this value", "a list of steps, each as `- id: NAME`")
                .unwrap_or_default(),
        }
    }

    fn read_entry(&mut self, node: &SourceNode, in_loop: bool) -> Option<FlowEntry> {
        if let Some(entries) = node.get("sequence") {
            self.read_fields(node, "a sequence", &["sequence"], &[]);
            Some(FlowEntry::Sequence(self.read_entries(entries, in_loop)))
        } else if let Some(condition) = node.get("branch") {
            self.read_fields(node, "a branch", &["branch", "yes", "no"], &[]);
            let [then_entries, else_entries] =
                ["yes", "no"].map(|arm| node.get(arm).map(|arm| self.read_entries(arm, in_loop)).unwrap_or_default());
            Some(FlowEntry::Branch { condition: self.read_trimmed_value(condition), then_entries, else_entries })
        } else if let Some(body) = node.get("repeat") {
            self.read_repeat(node, body, in_loop)
        } else {
            self.read_step(node).map(|step| FlowEntry::Step(step.into()))
        }
    }

    fn read_id(&mut self, node: &SourceNode) -> Identifier {
        let id = node.get("id").and_then(|id| self.read_string(id, "`id`"));
        if let Some(id) = id.as_ref().filter(|id| !is_valid_id(&id.text)) {
            self.diagnostics
                .report_error(DiagnosticCode::Syntax, id.span, format!("`{:.60}` is not a valid id", id.text))
                .set_help(ID_SYNTAX_HELP);
        }
        // A unique placeholder id allows the rest of the step to be checked.
        id.unwrap_or_else(|| Identifier { text: format!("unnamed-{}", node.span.start).into(), span: node.span })
    }

    fn read_repeat(&mut self, node: &SourceNode, body: &SourceNode, in_loop: bool) -> Option<FlowEntry> {
        self.read_fields(node, "a loop", &REPEAT_FIELDS, &["id", "until", "max"]);
        let id = self.read_id(node);
        let body = self.read_entries(body, true);
        if in_loop {
            self.diagnostics
                .report_error(DiagnosticCode::Syntax, id.span, "loops cannot be nested")
                .set_help("move the inner loop to a separate flow, and call that flow with `use`");
            return Some(FlowEntry::Sequence(body));
        }
        Some(FlowEntry::Repeat(Box::new(RepeatAst {
            body,
            until: node.get("until").map_or_else(|| create_error_expr(id.span), |until| self.read_trimmed_value(until)),
            max_iterations: node
                .get("max")
                .and_then(|max| self.read_integer(max, "`max`", 1, limits::MAX_LOOP_ITERATIONS))
                .unwrap_or(2) as usize,
            interval_ms: node.get("every").and_then(|every| self.read_duration_ms(every, "`every`")),
            when: node.get("when").map(|when| self.read_trimmed_value(when)),
            needs: node.get("needs").map(|needs| self.read_names(needs, "`needs`")).unwrap_or_default(),
            on_error: node.get("on_error").and_then(|on_error| self.read_on_error(on_error)),
            id,
        })))
    }

    fn read_step(&mut self, node: &SourceNode) -> Option<StepAst> {
        let fields = self.read_fields_with_help(node, "a step", &STEP_FIELDS, &["id", "use"], |key| {
            Some(match key {
                "run" | "shell" => "a command is a `script` step: `use: script`, `with: { run: [program, argument] }`",
                "name" | "description" => "a step has only an `id`; describe it in a comment",
                _ => "a tool's input goes under `with`",
            })
        })?;
        let id = self.read_id(node);
        let tool = node
            .get("use")
            .and_then(|tool| self.read_string(tool, "`use`"))
            .unwrap_or_else(|| Identifier { text: "".into(), span: id.span });
        let mut step = StepAst::new(id, tool);
        let builtin = step.as_builtin();
        for (key, value) in fields.iter() {
            match &*key.text {
                "with" if !value.is_null() => step.with = self.read_tool_input(value, builtin),
                "when" => step.when = Some(self.read_trimmed_value(value)),
                "foreach" => step.foreach = Some(self.read_trimmed_value(value)),
                "concurrency" if node.get("foreach").is_none() => {
                    self.diagnostics.report_error(
                        DiagnosticCode::UnknownField,
                        key.span,
                        "`concurrency` is valid only on a step with `foreach`",
                    );
                }
                "concurrency" => {
                    step.concurrency = self.read_integer(value, "`concurrency`", 1, limits::MAX_FOREACH_CONCURRENCY)
                }
                "needs" => step.needs = self.read_names(value, "`needs`"),
                "retry" => step.retry = self.read_retry(value),
                "timeout" => step.timeout_ms = self.read_duration_ms(value, "`timeout`"),
                "on_error" => step.on_error = self.read_on_error(value),
                "always" => step.always = self.read_boolean(value, "`always`").unwrap_or_default(),
                "idempotent" => step.idempotent = self.read_boolean(value, "`idempotent`"),
                "artifact" => step.artifact = self.read_string(value, "`artifact`"),
                "handoff" => step.handoff = self.read_names(value, "`handoff`"),
                _ => {}
            }
        }
        // A misspelled `with` has been reported, so its fields must not also be reported as missing.
        if node.get("with").is_none() && fields.iter().any(|(key, _)| !STEP_FIELDS.contains(&&*key.text)) {
            step.with = create_error_expr(step.tool.span);
        }
        if let Some((key, returns)) = fields.iter().find(|(key, _)| &*key.text == "returns") {
            self.read_returns(key, returns, builtin, &mut step);
        }
        if builtin.is_some_and(|builtin| builtin.traits().model_usage.is_some()) {
            step.property_order = read_property_order(node);
        }
        Some(step)
    }

    fn read_tool_input(&mut self, node: &SourceNode, tool: Option<Builtin>) -> Expr {
        let (SourceNodeKind::Map(fields), Some(tool)) =
            (&node.kind, tool.filter(|tool| !tool.traits().has_free_form_input))
        else {
            return self.read_value(node);
        };
        let fields = fields.iter().map(|(key, value)| {
            let value = match (tool, &*key.text) {
                (_, field) if tool.traits().verbatim_fields.contains(&field) => self.read_arguments(value),
                (Builtin::Assert, "that") => self.read_trimmed_value(value),
                (Builtin::Js, "code") => self.read_js_function(value),
                (_, "schema") => {
                    let source = self.read_value(value);
                    self.read_literal_schema(&source)
                }
                _ => self.read_value(value),
            };
            (key.clone(), value)
        });
        Expr::from_fields(fields.collect(), node.span)
    }

    fn read_js_function(&mut self, node: &SourceNode) -> Expr {
        let code = self.read_value(node);
        if let Some(Err(diagnostic)) = code.as_str().map(|text| self.workspace.check_function(text)) {
            self.diagnostics.add_diagnostic(node.span, diagnostic);
        }
        code
    }

    fn read_returns(&mut self, key: &Identifier, node: &SourceNode, tool: Option<Builtin>, step: &mut StepAst) {
        let accepts_schema = |tool: Builtin| tool.newest_contract().get_input_schema("schema").is_some();
        if tool.is_some_and(accepts_schema) && step.with.get("schema").is_none() {
            let fields = self.read_literal_value(node);
            let declaration =
                Expr::from_fields(vec![(Identifier { text: "fields".into(), span: key.span }, fields)], node.span);
            let schema = (Identifier { text: "schema".into(), span: key.span }, self.read_literal_schema(&declaration));
            if let weir_spec::expr::ExprKind::Object(fields) = &mut step.with.kind {
                step.with = Expr::from_fields(fields.drain(..).chain([schema]).collect(), step.with.span);
            }
        } else if step.with.get("schema").is_some() {
            self.diagnostics.report_error(
                DiagnosticCode::Syntax,
                key.span,
                "`returns` is shorthand for `with.schema`, so a step cannot have both",
            );
        } else if tool.is_some() || step.tool.text.starts_with('.') {
            let diagnostic = self.diagnostics.report_error(
                DiagnosticCode::UnknownField,
                key.span,
                format!("`{}` does not accept `returns`", step.tool.text),
            );
            diagnostic.set_help("the tool already defines its output type");
        }
    }

    fn read_on_error(&mut self, node: &SourceNode) -> Option<ErrorPolicy> {
        match &*self.read_string(node, "`on_error`")?.text {
            "fail" => Some(ErrorPolicy::Fail),
            "continue" => Some(ErrorPolicy::Continue),
            _ => self.report_type_mismatch(node, "`on_error`", "`fail` or `continue`"),
        }
    }

    fn read_retry(&mut self, node: &SourceNode) -> Option<RetrySpec> {
        if !matches!(node.kind, SourceNodeKind::Map(_)) {
            return Some(RetrySpec {
                times: self.read_integer(node, "`retry`", 0, limits::MAX_RETRIES)?,
                ..RetrySpec::default()
            });
        }
        self.read_fields(node, "`retry`", &["times", "backoff", "max_backoff"], &["times"]);
        let [backoff, max_backoff] =
            ["backoff", "max_backoff"].map(|key| self.read_duration_ms(node.get(key)?, &format!("`{key}`")));
        Some(RetrySpec {
            times: self.read_integer(node.get("times")?, "`times`", 0, limits::MAX_RETRIES)?,
            backoff,
            max_backoff,
        })
    }
}
