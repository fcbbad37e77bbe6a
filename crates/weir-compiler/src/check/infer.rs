//! Infers the type of an expression.

use weir_spec::{
    Value,
    expr::{BinaryOperator, Expr, ExprKind, Identifier, LogicalOperator, RootVariable, Span},
    limits::MAX_VALUE_DEPTH,
};
use weir_suggest::find_suggestion;

use super::{PROBE_FIELD, TypeChecker};
use crate::{
    DiagnosticCode, Help, UnlocatedDiagnostic,
    fix::QuickFix,
    limits,
    types::{AdditionalFields, Type},
};

/// Returns the type of the values that can be interpolated into a string.
pub(super) fn build_interpolatable_type() -> Type {
    Type::new_union([Type::String, Type::Number, Type::Bool])
}

/// Quotes `expr` for a diagnostic. A long expression, which lowering can generate, is called "this expression".
pub(super) fn quote_expression(expr: &Expr) -> String {
    Some(format!("`{expr}`")).filter(|text| text.len() <= 60).unwrap_or_else(|| "this expression".into())
}

/// Returns the type of the field `name` across the members of `subject`, or the first member that lacks the field.
pub(super) fn resolve_field_type<'a>(subject: &'a Type, name: &str) -> Result<Type, &'a Type> {
    let is_declared = subject
        .members()
        .iter()
        .any(|member| matches!(member, Type::Object(object_type) if object_type.find_field(name).is_some()));
    let resolve_in_member = |member: &'a Type| match member {
        Type::Any => Ok(Type::Any),
        Type::Object(object_type) => match (object_type.find_field(name), &object_type.additional_fields) {
            (Some(field), _) => Ok(field.ty.clone()),
            (None, AdditionalFields::Typed(ty)) => Ok(ty.clone().union_with(Type::Null)),
            (None, AdditionalFields::Forbidden) if is_declared => Ok(Type::Null),
            (None, _) => Err(member),
        },
        _ => Err(member),
    };
    match subject.members() {
        [member] => resolve_in_member(member),
        members => members.iter().map(resolve_in_member).collect::<Result<Vec<_>, _>>().map(Type::new_union),
    }
}

pub(super) fn suggest_field(subject: &Type, name: &str) -> Option<Help> {
    let Type::Object(object_type) = subject else { return None };
    let names = object_type.fields.iter().map(|field| &*field.name);
    match name {
        "data" if object_type.find_field("stdout").or(object_type.find_field("text")).is_some() => {
            Some("add `returns` to the step, so that its result is parsed into `data`".into())
        }
        _ if object_type.fields.is_empty() => {
            Some("the schema declares no fields; list them under `fields`, or set `additionalProperties`".into())
        }
        _ => find_suggestion(name, names).map(Help::from),
    }
}

impl TypeChecker<'_> {
    /// Infers the type of `expr`, whose consumer reads all of it. Reports an error if it contains a secret.
    pub(super) fn infer_type(&mut self, expr: &Expr) -> Type {
        let ty = self.infer_opaque_type(expr);
        if !ty.contains_secret() {
            return ty;
        }
        let verb = if ty.without_null() == Type::Secret { "is a secret, and" } else { "contains a secret, which" };
        self.report_secret_leak(expr, format!("{} {verb} would leak from here", quote_expression(expr)))
    }

    /// Infers the type of `expr`, whose consumer only passes on the secrets that steps returned.
    pub(super) fn infer_opaque_type(&mut self, expr: &Expr) -> Type {
        let ty = self.infer_unnarrowed_type(expr);
        self.narrowings
            .iter()
            .rfind(|(narrowed_expr, _)| narrowed_expr == expr)
            .map_or(ty, |(_, narrowed)| narrowed.clone())
    }

    /// Returns the type of `expr` if it is assignable to `expected`. Otherwise reports an error and returns `Any`.
    pub(super) fn check_expression(&mut self, expr: &Expr, expected: &Type, label: &str) -> Type {
        let ty = self.infer_type(expr);
        self.check_assignable(expr, &ty, expected, label)
    }

    pub(super) fn check_assignable(&mut self, expr: &Expr, ty: &Type, expected: &Type, label: &str) -> Type {
        if ty.is_assignable_to(expected) {
            return ty.clone();
        }
        let message = match ty.explain_mismatch(expected) {
            Some(reason) => format!("{label} has the wrong type: {reason}"),
            None => {
                let mismatched_type = ty.filter_members(|member| !member.is_assignable_to(expected));
                let verb = if mismatched_type == *ty { "is" } else { "may be" };
                format!(
                    "{label} must be {}, but this {verb} {}",
                    expected.to_description(),
                    mismatched_type.to_description()
                )
            }
        };
        self.diagnostics
            .report_error(DiagnosticCode::TypeMismatch, expr.span, message)
            .set_optional_help(suggest_mismatch_fix(expr, ty, expected));
        Type::Any
    }

    pub(super) fn check_condition(&mut self, expr: &Expr) {
        self.check_expression(expr, &Type::Bool, "a condition");
    }

    /// Checks that `expr` is a list, and returns its element type.
    pub(super) fn infer_element_type(&mut self, expr: &Expr, label: &str) -> Type {
        let ty = self.infer_opaque_type(expr);
        self.check_assignable(expr, &ty, &Type::new_list(Type::Any), label).element_type().unwrap_or(Type::Any)
    }

    pub(super) fn check_type_size(&mut self, ty: Type, span: Span) -> Type {
        let size = ty.compute_size();
        if size.node_count <= limits::MAX_TYPE_NODES && size.depth <= MAX_VALUE_DEPTH {
            return ty;
        }
        let message = format!(
            "the type of this value has more than {} nodes or {} levels of nesting",
            limits::MAX_TYPE_NODES,
            MAX_VALUE_DEPTH
        );
        self.diagnostics.report_error(DiagnosticCode::LimitExceeded, span, message);
        Type::Any
    }

    fn report_secret_leak(&mut self, expr: &Expr, message: String) -> Type {
        let help = "a secret can only be an entire value in `env`, in a flow's secret input, or in the `url`, `headers`, \
                    `query`, `form`, `json`, `bearer`, `basic` or `authorization` of `http`";
        self.diagnostics.report_error(DiagnosticCode::SecretLeak, expr.span, message).set_help(help);
        Type::Any
    }

    fn infer_unnarrowed_type(&mut self, expr: &Expr) -> Type {
        match &expr.kind {
            _ if self.is_secret(expr) => {
                self.report_secret_leak(expr, format!("`{expr}` is a secret, and would leak from here"))
            }
            ExprKind::Secret(_) | ExprKind::Lambda(..) => Type::Any,
            ExprKind::Literal(value) => Type::from_value(value),
            ExprKind::List(items) => {
                let ty = Type::new_list(Type::new_union(items.iter().map(|item| self.infer_opaque_type(item))));
                self.check_type_size(ty, expr.span)
            }
            ExprKind::Object(fields) => {
                let ty = Type::new_record(
                    fields.iter().map(|(key, value)| (key.text.clone(), self.infer_opaque_type(value))),
                );
                self.check_type_size(ty, expr.span)
            }
            ExprKind::Interpolation(parts) => {
                for part in parts.iter().filter(|part| part.as_str().is_none()) {
                    self.check_interpolatable(part);
                }
                Type::String
            }
            ExprKind::Root(root) => self.infer_root(*root, expr),
            ExprKind::Step(step) => self.infer_step_property(step.step_index, step.property, expr),
            ExprKind::Param(name) => {
                self.params.iter().rfind(|(param, _)| param == name).map_or(Type::Any, |(_, ty)| ty.clone())
            }
            ExprKind::Field(subject, name) => self.infer_field_access(subject, name),
            ExprKind::Index(subject, index) => self.infer_index_access(subject, index),
            ExprKind::Not(operand) => {
                self.check_condition(operand);
                Type::Bool
            }
            ExprKind::Negate(operand) => {
                self.check_expression(operand, &Type::Number, "the operand of `-`");
                Type::Number
            }
            ExprKind::Binary(operator, left, right) => self.infer_binary(*operator, left, right, expr),
            ExprKind::Chain(LogicalOperator::Coalesce, operands) => self.infer_coalesce(operands),
            ExprKind::Chain(logical_operator, operands) => {
                let outer_narrowing_count = self.narrowings.len();
                for operand in operands {
                    self.check_condition(operand);
                    self.assume_condition(operand, *logical_operator == LogicalOperator::And);
                }
                self.narrowings.truncate(outer_narrowing_count);
                Type::Bool
            }
            ExprKind::Ternary(parts) => {
                self.check_condition(&parts[0]);
                let [then_type, else_type] = [(true, &parts[1]), (false, &parts[2])].map(|(is_true, arm)| {
                    let outer_narrowing_count = self.narrowings.len();
                    self.assume_condition(&parts[0], is_true);
                    let ty = self.infer_opaque_type(arm);
                    self.narrowings.truncate(outer_narrowing_count);
                    ty
                });
                then_type.union_with(else_type)
            }
            ExprKind::Call(function, arguments) => self.infer_call(*function, arguments),
        }
    }

    pub(super) fn check_interpolatable(&mut self, part: &Expr) {
        let ty = self.infer_type(part);
        if !ty.is_assignable_to(&build_interpolatable_type()) {
            let mismatched_type = ty.filter_members(|member| !member.is_assignable_to(&build_interpolatable_type()));
            let help = match &mismatched_type {
                Type::Null => Help::with_fix(
                    format!("add a fallback: {}", format_fallback_example(part, "''")),
                    QuickFix::AddEmptyFallback,
                ),
                Type::List(element) if element.is_assignable_to(&build_interpolatable_type()) => {
                    "use `join(…, ', ')` or `toJSON(…)`".into()
                }
                _ => "read one of its fields, or use `toJSON(…)`".into(),
            };
            let verb = if mismatched_type == ty { "is" } else { "may be" };
            self.diagnostics
                .report_error(
                    DiagnosticCode::TypeMismatch,
                    part.span,
                    format!(
                        "{} {verb} {}, which cannot be interpolated into a string",
                        quote_expression(part),
                        mismatched_type.to_description()
                    ),
                )
                .set_help(help);
        }
    }

    fn infer_root(&mut self, root: RootVariable, expr: &Expr) -> Type {
        let (ty, scope) = match root {
            RootVariable::Inputs if !self.secret_inputs.is_empty() => {
                return self.report_secret_leak(expr, "`inputs` contains a secret, which would leak from here".into());
            }
            RootVariable::Inputs => return self.inputs.clone(),
            RootVariable::Run => return Type::new_record(["id", "dir", "cwd"].map(|name| (name, Type::String))),
            RootVariable::Flow => return Type::new_record([("dir", Type::String)]),
            RootVariable::Item => (self.item.clone(), "the `with` of a step that has `foreach`"),
            RootVariable::Index => {
                (self.item.as_ref().map(|_| Type::Number), "the `with` of a step that has `foreach`")
            }
            RootVariable::Round => (None, "a `repeat`"),
        };
        ty.unwrap_or_else(|| {
            self.diagnostics
                .report_error(DiagnosticCode::UnknownReference, expr.span, format!("there is no `{expr}` here"))
                .set_help(format!("`{expr}` is defined only inside {scope}"));
            Type::Any
        })
    }

    /// Returns the type of `subject` without null. Reports an error if `subject` is nullable outside a `??` operand.
    fn infer_receiver(&mut self, subject: &Expr, access_span: Span) -> Type {
        let ty = self.infer_opaque_type(subject);
        if !ty.is_nullable() {
            return ty;
        }
        self.may_be_missing = true;
        if !self.in_coalesce {
            let diagnostic = self.diagnostics.report_error(
                DiagnosticCode::TypeMismatch,
                access_span,
                format!("{} may be null, so its fields and elements cannot be accessed", quote_expression(subject)),
            );
            diagnostic.set_help("add a fallback with `??`, or test it with `!= null` first");
        }
        ty.without_null()
    }

    fn infer_field_access(&mut self, subject: &Expr, name: &Identifier) -> Type {
        let span = if subject.span.start <= name.span.start { subject.span.extend_to(name.span) } else { name.span };
        let is_input = subject.kind == ExprKind::Root(RootVariable::Inputs);
        if &*name.text == PROBE_FIELD {
            let ty = if is_input { self.inputs.clone() } else { self.infer_opaque_type(subject) };
            self.diagnostics.probed_type =
                Some(ty).filter(|ty| *ty != Type::Null).or(self.diagnostics.probed_type.take());
        }
        let ty = if is_input { self.inputs.clone() } else { self.infer_receiver(subject, span) };
        self.record_field_read(subject, &ty, &name.text);
        resolve_field_type(&ty, &name.text).unwrap_or_else(|member| {
            if let Type::Object(object_type) = member {
                let message = if is_input {
                    format!("there is no input `{}`", name.text)
                } else {
                    format!("{} has no field `{}`", quote_expression(subject), name.text)
                };
                let help = if is_input && object_type.fields.is_empty() {
                    Some("declare it under `inputs`".into())
                } else {
                    suggest_field(member, &name.text)
                };
                self.diagnostics
                    .report_error(DiagnosticCode::UnknownReference, name.span, message)
                    .set_optional_help(help);
            } else {
                let diagnostic = self.diagnostics.report_error(
                    DiagnosticCode::TypeMismatch,
                    span,
                    format!(
                        "{} is {}, which has no field `{}`",
                        quote_expression(subject),
                        member.to_description(),
                        name.text
                    ),
                );
                diagnostic.set_optional_help(match member {
                    _ if &*name.text == "length" => Some("write `length(…)`".into()),
                    Type::List(_) => Some(format!("read it from each element, as in `map(…, x => x.{})`", name.text)),
                    _ => None,
                });
            }
            Type::Any
        })
    }

    fn infer_index_access(&mut self, subject: &Expr, index: &Expr) -> Type {
        let ty = self.infer_receiver(subject, subject.span);
        if let Some(element) = ty.element_type() {
            self.check_expression(
                index,
                &if ty == Type::Any { Type::Number.union_with(Type::String) } else { Type::Number },
                "a list's index",
            );
            self.may_be_missing = true;
            return element;
        }
        if !ty.members().iter().all(|member| matches!(member, Type::Object(_))) {
            self.diagnostics.report_error(
                DiagnosticCode::TypeMismatch,
                subject.span,
                format!("{} is {}, which has no elements", quote_expression(subject), ty.to_description()),
            );
            return Type::Any;
        }
        let Some(keys) = self.check_expression(index, &Type::String, "an object's key").collect_literals() else {
            return compute_value_type(&ty).union_with(Type::Null);
        };
        Type::new_union(keys.iter().map(|key| resolve_field_type(&ty, key).unwrap_or(Type::Null)))
    }

    fn infer_coalesce(&mut self, operands: &[Expr]) -> Type {
        let Some((last, leading_operands)) = operands.split_last() else { return Type::Any };
        let outer_in_coalesce = self.in_coalesce;
        let outer_may_be_missing = self.may_be_missing;
        let mut types = Vec::new();
        for operand in leading_operands {
            self.in_coalesce = true;
            self.may_be_missing = false;
            let ty = self.infer_opaque_type(operand);
            if ty.is_nullable() || self.may_be_missing {
                self.nullable_operands.insert(operand);
            }
            types.push(ty.without_null());
        }
        self.in_coalesce = outer_in_coalesce;
        self.may_be_missing = outer_may_be_missing;
        Type::new_union(types.into_iter().chain([self.infer_opaque_type(last)]))
    }

    fn infer_binary(&mut self, operator: BinaryOperator, left: &Expr, right: &Expr, expr: &Expr) -> Type {
        use BinaryOperator::*;
        let is_null_test = [left, right].iter().any(|operand| operand.as_literal() == Some(&Value::Null));
        let [left_type, right_type] = [left, right]
            .map(|operand| if is_null_test { self.infer_opaque_type(operand) } else { self.infer_type(operand) });
        let are_both_assignable =
            |expected: &Type| left_type.is_assignable_to(expected) && right_type.is_assignable_to(expected);
        let expected = match operator {
            Equal | NotEqual => {
                let diagnostic = (!left_type.overlaps_with(&right_type)).then(|| {
                    let choices = left_type.collect_literals().filter(|choices| choices.len() > 1).unwrap_or_default();
                    let help =
                        right.as_str().and_then(|text| find_suggestion(text, choices.iter().map(|choice| &**choice)));
                    let null_help = (right_type == Type::Null)
                        .then(|| "the value is never null; to check whether a step ran, test its `status`".into());
                    let message =
                        format!("{} can never equal {}", left_type.to_description(), right_type.to_description());
                    UnlocatedDiagnostic {
                        code: DiagnosticCode::TypeMismatch,
                        message,
                        help: help.map(Help::from).or(null_help),
                    }
                });
                self.comparisons.record_comparison(expr.span, diagnostic, self.diagnostics);
                return Type::Bool;
            }
            Add if left_type == Type::Any && right_type == Type::Any => return Type::Any,
            Add if are_both_assignable(&Type::String) && !are_both_assignable(&Type::Number) => return Type::String,
            Add if are_both_assignable(&Type::new_list(Type::Any)) && !are_both_assignable(&Type::Number) => {
                return Type::new_list(Type::new_union(
                    [&left_type, &right_type].into_iter().filter_map(Type::element_type),
                ));
            }
            Less | LessOrEqual | Greater | GreaterOrEqual
                if are_both_assignable(&Type::Number) || are_both_assignable(&Type::String) =>
            {
                return Type::Bool;
            }
            Add | Subtract | Multiply | Divide | Remainder if are_both_assignable(&Type::Number) => {
                return Type::Number;
            }
            Add => "two numbers, two strings or two lists",
            Less | LessOrEqual | Greater | GreaterOrEqual => "two numbers or two strings",
            _ => "two numbers",
        };
        let message = format!(
            "`{}` requires {expected}, but the operands are {} and {}",
            operator.symbol(),
            left_type.to_description(),
            right_type.to_description()
        );
        let help = match [(left, &left_type), (right, &right_type)].into_iter().find(|(_, ty)| ty.is_nullable()) {
            Some((operand, _)) => Some(format!("{} may be null: add a fallback with `??`", quote_expression(operand))),
            None => are_both_assignable(&build_interpolatable_type())
                .then(|| "convert one operand with `number(…)` or `string(…)`".into()),
        };
        self.diagnostics.report_error(DiagnosticCode::TypeMismatch, expr.span, message).set_optional_help(help);
        Type::Any
    }
}

/// Returns the union of the types of all values in the object type `ty`.
pub(super) fn compute_value_type(ty: &Type) -> Type {
    Type::new_union(ty.members().iter().flat_map(|member| {
        let Type::Object(object_type) = member else { return vec![Type::Any] };
        let additional_type = match &object_type.additional_fields {
            AdditionalFields::Forbidden => Type::Never,
            AdditionalFields::Opaque => Type::Any,
            AdditionalFields::Typed(ty) => ty.clone(),
        };
        object_type.fields.iter().map(|field| field.ty.clone()).chain([additional_type]).collect()
    }))
}

fn format_fallback_example(expr: &Expr, fallback: &str) -> String {
    quote_expression(expr)
        .strip_suffix('`')
        .map_or_else(|| format!("`… ?? {fallback}`"), |text| format!("{text} ?? {fallback}`"))
}

fn suggest_mismatch_fix(expr: &Expr, ty: &Type, expected: &Type) -> Option<Help> {
    let choices = expected.without_null().collect_literals().unwrap_or_default();
    Some(match (expr.as_literal(), ty, expected.without_null()) {
        _ if ty.is_nullable() && *ty != Type::Null && ty.without_null().is_assignable_to(expected) => {
            format!("add a fallback: {}", format_fallback_example(expr, "…")).into()
        }
        (Some(Value::Text(text)), ..) if !choices.is_empty() => {
            find_suggestion(text, choices.iter().map(|choice| &**choice))?.into()
        }
        (Some(Value::Text(text)), _, Type::Bool) if matches!(&**text, "yes" | "no" | "on" | "off") => {
            Help::with_fix("write `true` or `false`", QuickFix::Rename(vec!["true".into(), "false".into()]))
        }
        (Some(Value::Text(text)), _, Type::Bool | Type::List(_))
            if text.contains("steps") || text.contains("inputs") =>
        {
            let expression = format!("${{{{ {text} }}}}");
            Help::with_fix(
                format!("an expression is written `{expression}`"),
                QuickFix::ConvertToExpression(expression),
            )
        }
        (Some(Value::Text(_)), _, Type::List(_)) => "write a list, as in `[a, b]`".into(),
        (Some(Value::Number(_) | Value::Bool(_)), _, Type::String) => {
            Help::with_fix("quote the value to make it a string", QuickFix::QuoteLiteral)
        }
        (None, Type::String, Type::Bool) if matches!(expr.kind, ExprKind::Interpolation(_)) => {
            "put the entire condition inside one `${{ }}`".into()
        }
        (_, Type::String, _) if !choices.is_empty() => "add an `enum` to the string's schema".into(),
        (_, Type::Number | Type::Bool, Type::String) => {
            Help::with_fix("convert it with `string(…)`", QuickFix::WrapInCall("string"))
        }
        (_, Type::String | Type::Literal(_), Type::Number) => {
            Help::with_fix("convert it with `number(…)`", QuickFix::WrapInCall("number"))
        }
        (_, _, Type::Bool) => "values are not implicitly converted to booleans: write an explicit comparison".into(),
        _ => return None,
    })
}
