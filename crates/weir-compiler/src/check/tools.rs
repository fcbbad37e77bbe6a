//! Checks the rules of built-in tools that their schemas cannot express, and infers their output types.

use weir_spec::{
    Builtin, Value, duration,
    expr::{Expr, ExprKind},
    question::Question,
    secret_fields::extract_declared_fields,
};

use super::{TypeChecker, build_inputs_type};
use crate::{
    DiagnosticCode,
    ast::{StepAst, is_error_expr},
    types::{ObjectField, SchemaUsage, Type},
};

impl TypeChecker<'_> {
    pub(super) fn check_builtin(
        &mut self,
        tool: Builtin,
        step: &StepAst,
        output: &Type,
        free_text: &mut Vec<u32>,
    ) -> Type {
        let with = &step.with;
        if !matches!(with.kind, ExprKind::Object(_)) {
            return Type::Any;
        }
        for (first, second) in tool.traits().exclusive_fields {
            self.check_mutually_exclusive(with, first, second);
        }
        match tool {
            Builtin::Script => {
                *free_text = self.check_script(step);
                if let Some(timeout) = with.get("kill_timeout")
                    && let Some(Err(message)) = timeout.as_str().map(duration::parse_kill_timeout_ms)
                {
                    self.diagnostics.report_error(DiagnosticCode::TypeMismatch, timeout.span, message);
                }
            }
            Builtin::Js => {
                if let Some(code) = with.get("code").filter(|code| code.as_literal().is_none() && !is_error_expr(code))
                {
                    let diagnostic = self.diagnostics.report_error(
                        DiagnosticCode::ShellInjection,
                        code.span,
                        "an expression inside `code` would be run as a program",
                    );
                    diagnostic.set_help("pass the value as `input`, which is the function's argument");
                }
            }
            Builtin::Sleep => {
                if let Some(duration_expr) = with.get("for").filter(|duration_expr| {
                    duration_expr.as_str().is_some_and(|text| duration::parse_ms(text).is_none())
                }) {
                    self.diagnostics
                        .report_error(
                            DiagnosticCode::TypeMismatch,
                            duration_expr.span,
                            format!("{duration_expr} is not a duration"),
                        )
                        .set_help(duration::SYNTAX_HELP);
                }
            }
            Builtin::Ask => {
                return with.get("questions").map_or(Type::Any, |questions| self.infer_answers_type(questions, output));
            }
            _ => {}
        }
        let (Type::Object(object_type), Some(schema)) = (output, with.get("schema")) else { return output.clone() };
        let schema = schema.as_constant();
        let data = ObjectField {
            name: "data".into(),
            ty: schema.as_ref().map_or(Type::Any, |schema| Type::from_schema(schema, SchemaUsage::Read)),
            optional: false,
        };
        let output = Type::new_object(
            object_type.fields.iter().filter(|field| field.name != data.name).cloned().chain([data.clone()]).collect(),
            object_type.additional_fields.clone(),
        );
        let secret_fields = schema.iter().flat_map(|schema| extract_declared_fields(schema).1);
        secret_fields.fold(output, |output, field| output.mark_secret(&field.path))
    }

    fn check_mutually_exclusive(&mut self, with: &Expr, first_key: &str, second_key: &str) {
        if let (Some(_), Some((key, _))) =
            (with.get(first_key), with.fields().iter().find(|(key, _)| *key.text == *second_key))
        {
            self.diagnostics.report_error(
                DiagnosticCode::TypeMismatch,
                key.span,
                format!("specify `{first_key}` or `{second_key}`, not both"),
            );
        }
    }

    /// Infers the type of the answers. Returns `fallback_type` unless the ids and kinds of `questions` are constants.
    fn infer_answers_type(&mut self, questions: &Expr, fallback_type: &Type) -> Type {
        let ExprKind::List(items) = &questions.kind else { return fallback_type.clone() };
        let mut question_values = Vec::new();
        let mut has_computed_options = Vec::new();
        for item in items {
            let fields = item.fields().iter().map(|(key, value)| {
                let create_placeholder = || match &*key.text {
                    "label" | "placeholder" => Some("".into()),
                    "options" => Some(Value::list(["".into()])),
                    "min" | "max" => Some(0.into()),
                    "default" => Some(true.into()),
                    _ => None,
                };
                Some((key.text.clone(), value.as_constant().or_else(create_placeholder)?))
            });
            match fields.collect::<Option<Vec<_>>>().filter(|fields| !fields.is_empty()) {
                Some(fields) => question_values.push(Value::object(fields)),
                None => return fallback_type.clone(),
            }
            has_computed_options.push(item.get("options").is_some_and(|options| options.as_constant().is_none()));
        }
        match Question::parse_list(&question_values.into()) {
            Ok(parsed_questions) => {
                let input_specs = parsed_questions.iter().zip(has_computed_options).map(|(question, is_computed)| {
                    let mut input_spec = question.to_input_spec();
                    if is_computed {
                        input_spec.schema = if input_spec.schema.get("items").is_some() {
                            Type::new_list(Type::String).to_schema()
                        } else {
                            Type::String.to_schema()
                        };
                    }
                    input_spec
                });
                build_inputs_type(&input_specs.collect::<Vec<_>>())
            }
            Err(reason) => {
                self.diagnostics.report_error(
                    DiagnosticCode::TypeMismatch,
                    questions.span,
                    format!("these questions are not valid: {reason}"),
                );
                Type::Any
            }
        }
    }
}
