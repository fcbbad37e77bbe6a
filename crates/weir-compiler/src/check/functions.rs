//! Infers the types of calls to built-in functions.

use weir_spec::{
    Text,
    expr::{Expr, ExprKind, Function},
};

use super::{
    TypeChecker,
    infer::{build_interpolatable_type, compute_value_type},
};
use crate::{
    DiagnosticCode, UnlocatedDiagnostic,
    types::{AdditionalFields, Type},
};

impl TypeChecker<'_> {
    /// Infers the return type of `function`. The parser has already checked the number of `arguments`.
    pub(super) fn infer_call(&mut self, function: Function, arguments: &[Expr]) -> Type {
        use Function::*;
        let subject = &arguments[0];
        let other_arguments = &arguments[1..];
        let label = &format!("the first argument of `{}`", function.name());
        let check_arguments = |checker: &mut Self, arguments: &[Expr], expected: &Type| {
            for argument in arguments {
                checker.check_expression(argument, expected, &format!("this argument of `{}`", function.name()));
            }
        };
        let any_list = || Type::new_list(Type::Any);
        let any_object = || Type::new_object(Vec::new(), AdditionalFields::Opaque);
        match function {
            Length => {
                let ty = self.infer_opaque_type(subject);
                self.check_assignable(subject, &ty, &Type::new_union([Type::String, any_list(), any_object()]), label);
                Type::Number
            }
            Contains => {
                let haystack =
                    self.check_expression(subject, &Type::new_union([Type::String, any_list(), any_object()]), label);
                match haystack.element_type() {
                    Some(element) => self.check_element_comparable(&other_arguments[0], &element),
                    None => check_arguments(self, other_arguments, &Type::String),
                }
                Type::Bool
            }
            StartsWith | EndsWith | Matches | Split | Lines | Trim | Lower | Upper | Replace | ResolvePath
            | FromJson => {
                check_arguments(self, arguments, &Type::String);
                if function == Matches
                    && let Some(pattern) = other_arguments[0].as_str()
                    && let Err(error) = regex::Regex::new(pattern)
                {
                    let reason = describe_regex_error(pattern, &error);
                    self.diagnostics.report_error(
                        DiagnosticCode::Syntax,
                        other_arguments[0].span,
                        format!("this pattern is not valid: {reason}"),
                    );
                }
                match function {
                    StartsWith | EndsWith | Matches => Type::Bool,
                    Split | Lines => Type::new_list(Type::String),
                    FromJson => Type::Any,
                    _ => Type::String,
                }
            }
            Join => {
                self.check_expression(subject, &Type::new_list(build_interpolatable_type()), label);
                check_arguments(self, other_arguments, &Type::String);
                Type::String
            }
            Slice => {
                let ty = self.check_expression(subject, &Type::String.union_with(any_list()), label);
                check_arguments(self, other_arguments, &Type::Number);
                Type::new_union(
                    ty.members()
                        .iter()
                        .map(|member| if let Type::Literal(_) = member { Type::String } else { member.clone() }),
                )
            }
            Keys | Values => {
                let ty = self.check_expression(subject, &any_object(), label);
                Type::new_list(if function == Keys { Type::String } else { compute_value_type(&ty) })
            }
            Range | Floor | Round => {
                check_arguments(self, arguments, &Type::Number);
                if function == Range { Type::new_list(Type::Number) } else { Type::Number }
            }
            Min | Max if !other_arguments.is_empty() => {
                check_arguments(self, arguments, &Type::Number);
                Type::Number
            }
            Sum => {
                self.check_expression(subject, &Type::new_list(Type::Number), label);
                Type::Number
            }
            Min | Max | Sort => {
                let ty = self.infer_type(subject);
                let expected = Type::new_list(if ty.is_assignable_to(&Type::new_list(Type::String)) {
                    Type::String
                } else {
                    Type::Number
                });
                let element = self.check_assignable(subject, &ty, &expected, label).element_type().unwrap_or(Type::Any);
                self.may_be_missing |= function != Sort;
                if function == Sort { Type::new_list(element) } else { element }
            }
            Unique => Type::new_list(self.infer_element_type(subject, label)),
            Compact => Type::new_list(self.infer_element_type(subject, label).without_null()),
            Flatten => {
                let element = self.infer_element_type(subject, label);
                Type::new_list(Type::new_union(
                    element.members().iter().map(|member| member.element_type().unwrap_or_else(|| member.clone())),
                ))
            }
            ToJson => {
                self.infer_type(subject);
                Type::String
            }
            String | Urlencode => {
                self.check_interpolatable(subject);
                Type::String
            }
            Number => {
                self.check_expression(subject, &Type::String.union_with(Type::Number), label);
                Type::Number
            }
            Map | Filter | Any | All => {
                let element = self.infer_element_type(subject, label);
                let ty = self.infer_lambda(function, &other_arguments[0], element);
                self.check_type_size(ty, other_arguments[0].span)
            }
            Fail => {
                self.check_expression(subject, &Type::String, label);
                Type::Never
            }
            Render => {
                self.check_expression(subject, &Type::String, label);
                let data = self.infer_type(&other_arguments[0]);
                self.check_template(subject, &data);
                Type::String
            }
            Default | File | Operand => Type::Any,
        }
    }

    fn check_element_comparable(&mut self, needle: &Expr, element: &Type) {
        let ty = self.infer_type(needle);
        let message = || format!("this value is {}, which no element of the list can equal", ty.to_description());
        let diagnostic =
            (!ty.overlaps_with(element)).then(|| UnlocatedDiagnostic::new(DiagnosticCode::TypeMismatch, message()));
        self.comparisons.record_comparison(needle.span, diagnostic, self.diagnostics);
    }

    fn infer_lambda(&mut self, function: Function, lambda: &Expr, element: Type) -> Type {
        let ExprKind::Lambda(param, body) = &lambda.kind else { return Type::Any };
        let outer_narrowings = self.narrowings.clone();
        let outer_param_count = self.params.len();
        let outer_in_coalesce = std::mem::take(&mut self.in_coalesce);
        let outer_may_be_missing = self.may_be_missing;
        let mut bind_param = |param: &Text, ty| {
            // `param` shadows any outer parameter of the same name, whose narrowings therefore do not apply.
            self.narrowings.retain(|(narrowed_expr, _)| {
                !narrowed_expr.contains_node(&|node| matches!(&node.kind, ExprKind::Param(name) if name == param))
            });
            self.params.push((param.clone(), ty));
        };
        bind_param(param, element);
        let body = if let ExprKind::Lambda(index_param, body) = &body.kind {
            bind_param(index_param, Type::Number);
            body
        } else {
            body
        };
        let ty = if function == Function::Map {
            Type::new_list(self.infer_opaque_type(body))
        } else {
            self.check_condition(body);
            self.assume_condition(body, true);
            if function == Function::Filter {
                Type::new_list(self.infer_opaque_type(&Expr::new(ExprKind::Param(param.clone()), lambda.span)))
            } else {
                Type::Bool
            }
        };
        self.params.truncate(outer_param_count);
        self.in_coalesce = outer_in_coalesce;
        self.may_be_missing = outer_may_be_missing;
        self.narrowings = outer_narrowings;
        ty
    }
}

/// Returns a one-line cause. `regex::Error` formats a syntax error on several lines, so `pattern` is parsed again.
fn describe_regex_error(pattern: &str, error: &regex::Error) -> String {
    match regex_syntax::parse(pattern) {
        Err(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
        Err(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
        _ => error.to_string(),
    }
}
