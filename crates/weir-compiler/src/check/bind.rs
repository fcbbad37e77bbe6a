//! Checks a step's `with` against its tool's contract, and checks that each secret is bound to a field that allows it.

use weir_spec::{
    Builtin,
    expr::{Expr, ExprKind},
    schema::SchemaViolation,
};
use weir_suggest::{find_closest, find_suggestion};

use super::TypeChecker;
use crate::{
    DiagnosticCode,
    ast::{StepAst, is_error_expr},
    tool::{ResolvedTool, SecretPolicy, ToolParameter},
    types::{AdditionalFields, ObjectField, Type},
};

impl TypeChecker<'_> {
    /// Checks a `value` whose target parameter is unknown. Secrets are allowed, because the parameter may accept them.
    pub(super) fn check_untyped_binding(&mut self, value: &Expr) {
        match &value.kind {
            ExprKind::Object(_) | ExprKind::List(_) => value.for_each_child(|child| self.check_untyped_binding(child)),
            _ if self.is_secret(value) => {}
            _ => {
                self.infer_opaque_type(value);
            }
        }
    }

    pub(super) fn check_tool_input(&mut self, step: &StepAst, tool: &ResolvedTool) {
        let ExprKind::Object(fields) = &step.with.kind else { return self.check_computed_input(step, tool) };
        let mut misspelled_names = Vec::new();
        for (key, value) in fields {
            match tool.parameters.get(&key.text) {
                Some(_) if let Some((message, help)) = diagnose_common_misuse(tool, &key.text, value) => {
                    self.diagnostics.report_error(DiagnosticCode::TypeMismatch, value.span, message).set_help(help);
                    self.check_untyped_binding(value);
                }
                Some(parameter) => self.check_parameter(&key.text, parameter, value),
                None if tool.allows_extra_fields => {
                    self.infer_type(value);
                }
                None => {
                    let names = tool.parameters.keys().map(|name| &**name);
                    misspelled_names.extend(find_closest(&key.text, names.clone()));
                    let diagnostic = self.diagnostics.report_error(
                        DiagnosticCode::UnknownField,
                        key.span,
                        format!("`{}` has no input `{}`", tool.name(), key.text),
                    );
                    diagnostic.set_optional_help(find_suggestion(&key.text, names));
                    self.check_untyped_binding(value);
                }
            }
        }
        self.report_unbound_inputs(step, tool, |name| {
            step.with.get(name).is_some() || misspelled_names.contains(&name)
        });
    }

    fn report_unbound_inputs(&mut self, step: &StepAst, tool: &ResolvedTool, is_bound: impl Fn(&str) -> bool) {
        let unbound_names = tool.parameters.iter().filter(|(name, parameter)| parameter.required && !is_bound(name));
        let mut unbound_names: Vec<_> = unbound_names.map(|(name, _)| format!("`{name}`")).collect();
        if !unbound_names.is_empty() {
            unbound_names.sort();
            let diagnostic = self.diagnostics.report_error(
                DiagnosticCode::UnboundInput,
                step.tool.span,
                format!("`{}` requires {}", tool.name(), unbound_names.join(" and ")),
            );
            diagnostic.set_help("add each missing input under `with`");
        }
    }

    /// Checks a `with` that is a single expression. A built-in tool requires a map, which determines its effects.
    fn check_computed_input(&mut self, step: &StepAst, tool: &ResolvedTool) {
        let with = &step.with;
        let ty = self.infer_type(with);
        if tool.as_builtin().is_some() && !is_error_expr(with) {
            self.diagnostics.report_error(
                DiagnosticCode::TypeMismatch,
                with.span,
                format!("the `with` of `{}` must be a map of its inputs", tool.name()),
            );
            return;
        }
        if let Type::Object(object_type) = &ty {
            self.report_unbound_inputs(step, tool, |name| {
                object_type.find_field(name).is_some()
                    || matches!(object_type.additional_fields, AdditionalFields::Typed(_))
            });
        }
        let optional = matches!(ty, Type::Object(_));
        let parameters =
            tool.parameters.iter().filter(|(_, parameter)| parameter.secret_policy != SecretPolicy::Required);
        let fields = parameters.map(|(name, parameter)| ObjectField {
            name: name.clone(),
            ty: parameter.expected_type.clone(),
            optional: optional || !parameter.required,
        });
        self.check_assignable(
            with,
            &ty,
            &Type::new_object(
                fields.collect(),
                if tool.allows_extra_fields { AdditionalFields::Opaque } else { AdditionalFields::Forbidden },
            ),
            "`with`",
        );
    }

    fn check_parameter(&mut self, name: &str, parameter: &ToolParameter, value: &Expr) {
        match parameter.secret_policy {
            SecretPolicy::Required if self.is_secret(value) || self.infer_opaque_type(value) == Type::Secret => return,
            SecretPolicy::Required if !is_error_expr(value) => {
                let diagnostic = self.diagnostics.report_error(
                    DiagnosticCode::TypeMismatch,
                    value.span,
                    format!("`{name}` is a secret input, and accepts only a secret"),
                );
                diagnostic.set_help("write `${{ secret:NAME }}`");
                return;
            }
            _ => {}
        }
        let initial_error_count = self.diagnostics.error_count();
        self.check_binding(value, &parameter.expected_type, &format!("`{name}`"), parameter.secret_policy);
        // Types do not include bounds and patterns, but a constant can be validated against them at compile time.
        if self.diagnostics.error_count() == initial_error_count
            && name != "run"
            && parameter.has_constraints
            && let Some(constant) = value.as_constant().filter(|constant| !constant.is_null())
            && parameter.schema.compile().is_ok()
            && let Err(violations) = parameter.schema.validate_and_apply_defaults(&constant, name)
        {
            self.diagnostics.report_error(
                DiagnosticCode::TypeMismatch,
                value.span,
                SchemaViolation::format_list(&violations),
            );
        }
    }

    /// Checks `value` against `expected`, recursing into lists and objects to report errors at the innermost span.
    fn check_binding(&mut self, value: &Expr, expected: &Type, label: &str, secret_policy: SecretPolicy) {
        let accepts_secret = match secret_policy {
            SecretPolicy::Allowed => true,
            SecretPolicy::AllowedAtAnyDepth => Type::String.is_assignable_to(expected),
            _ => false,
        };
        if accepts_secret && self.is_secret(value) {
            return;
        }
        let child_policy = match secret_policy {
            SecretPolicy::AllowedAtAnyDepth if *expected == Type::Any => return self.check_untyped_binding(value),
            SecretPolicy::AllowedAtAnyDepth => secret_policy,
            SecretPolicy::AllowedInValues => SecretPolicy::Allowed,
            _ => SecretPolicy::Forbidden,
        };
        let mut object_types = expected
            .members()
            .iter()
            .filter_map(|member| if let Type::Object(object_type) = member { Some(object_type) } else { None });
        let element = expected
            .members()
            .iter()
            .find_map(|member| if let Type::List(element) = member { Some(element) } else { None });
        match (&value.kind, object_types.next().filter(|_| object_types.next().is_none()), element) {
            (ExprKind::List(items), _, Some(element)) => {
                let label = format!("each element of {label}");
                for item in items {
                    self.check_binding(item, element, &label, child_policy);
                }
            }
            (ExprKind::Object(fields), Some(object_type), _) => {
                let names = object_type.fields.iter().map(|field| &*field.name);
                let mut misspelled_names = Vec::new();
                for (key, value) in fields {
                    let find_intended_name = || {
                        find_closest(&key.text, names.clone())
                            .filter(|name| fields.iter().all(|(key, _)| *key.text != **name))
                    };
                    match (object_type.find_field(&key.text).map(|field| &field.ty), &object_type.additional_fields) {
                        (Some(ty), _) | (None, AdditionalFields::Typed(ty)) => {
                            self.check_binding(value, ty, &format!("`{}`", key.text), child_policy)
                        }
                        (None, AdditionalFields::Opaque) if find_intended_name().is_none() => {
                            self.infer_type(value);
                        }
                        _ => {
                            misspelled_names.extend(find_intended_name());
                            let diagnostic = self.diagnostics.report_error(
                                DiagnosticCode::UnknownField,
                                key.span,
                                format!("{label} has no field `{}`", key.text),
                            );
                            diagnostic.set_optional_help(find_suggestion(&key.text, names.clone()));
                        }
                    }
                }
                if let Some(field) = object_type.fields.iter().find(|field| {
                    !field.optional && value.get(&field.name).is_none() && !misspelled_names.contains(&&*field.name)
                }) {
                    self.diagnostics.report_error(
                        DiagnosticCode::TypeMismatch,
                        value.span,
                        format!("{label} requires the field `{}`", field.name),
                    );
                }
            }
            _ if secret_policy == SecretPolicy::Forbidden => {
                self.check_expression(value, expected, label);
            }
            _ => {
                let ty = self.infer_opaque_type(value).reveal_secrets();
                self.check_assignable(value, &ty, expected, label);
            }
        }
    }
}

/// Returns the message and the help if `value` has a common form that `field` does not accept.
fn diagnose_common_misuse(tool: &ResolvedTool, field: &str, value: &Expr) -> Option<(&'static str, &'static str)> {
    match (tool.as_builtin()?, field, &value.kind) {
        (Builtin::Script, "run", kind) if matches!(kind, ExprKind::Interpolation(_)) || value.as_str().is_some() => {
            Some((
                "`run` must be a list of arguments, but this is a string",
                "write `[program, argument, …]`, or pass a command line as `shell`, with its values in `env`",
            ))
        }
        (Builtin::Prompt, "model", _) if value.as_str().is_some_and(|model| !model.contains('/')) => Some((
            "`model` must include the provider",
            "write `provider/name`, where the provider is `anthropic`, `openai`, `ollama` or one in weir.toml",
        )),
        (Builtin::Http, "body", ExprKind::Object(_) | ExprKind::List(_)) => Some((
            "`body` must be a string, but this is an object or a list",
            "to send the value as JSON, pass it as `json`",
        )),
        _ => None,
    }
}
