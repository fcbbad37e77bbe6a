//! Type narrowing: refines the types of the values that a condition tests.

use weir_spec::{
    Value,
    expr::{BinaryOperator, Expr, ExprKind, LogicalOperator, StepProperty, StepRef},
};

use super::{TypeChecker, infer::resolve_field_type};
use crate::{lower::is_iteration_condition, types::Type};

/// Maximum number of active narrowings, because lookup is a linear search.
const MAX_NARROWINGS: usize = 256;

impl TypeChecker<'_> {
    /// Adds the narrowings implied by `condition` evaluating to `is_true`. `condition` must already have been checked.
    pub(super) fn assume_condition(&mut self, condition: &Expr, is_true: bool) {
        match &condition.kind {
            ExprKind::Not(inner) => self.assume_condition(inner, !is_true),
            ExprKind::Chain(logical_operator, operands)
                if *logical_operator == if is_true { LogicalOperator::And } else { LogicalOperator::Or } =>
            {
                for operand in operands {
                    self.assume_condition(operand, is_true);
                }
            }
            ExprKind::Binary(operator @ (BinaryOperator::Equal | BinaryOperator::NotEqual), left, right) => {
                let is_equal = is_true == (*operator == BinaryOperator::Equal);
                match (left.as_literal(), right.as_literal()) {
                    (None, Some(value)) => self.assume_equality(left, value, is_equal),
                    (Some(value), None) => self.assume_equality(right, value, is_equal),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn assume_equality(&mut self, subject: &Expr, value: &Value, is_equal: bool) {
        if let ExprKind::Step(step @ StepRef { property: StepProperty::Status, .. }) = &subject.kind {
            if is_equal && value.as_str() == Some("failed") {
                self.narrow_type(
                    &Expr::new(ExprKind::Step(StepRef { property: StepProperty::Error, ..step.clone() }), subject.span),
                    Type::without_null,
                );
            }
            return;
        }
        // Only access paths are narrowed, because inferring their type again is cheap.
        if !is_access_path(subject) || !matches!(value, Value::Null | Value::Text(_)) {
            return;
        }
        let literal = Type::from_value(value);
        let is_possible = |ty: &Type| if is_equal { ty.overlaps_with(&literal) } else { *ty != literal };
        // Testing a discriminant field, such as `kind`, selects among the members of the object's union type.
        if let ExprKind::Field(object, name) = &subject.kind
            && !matches!(object.kind, ExprKind::Root(_))
        {
            self.narrow_type(object, |ty| {
                ty.filter_members(|member| match resolve_field_type(member, &name.text) {
                    Ok(field) => is_possible(&field),
                    Err(Type::Object(_)) => is_possible(&Type::Null),
                    Err(_) => true,
                })
            });
        }
        self.narrow_type(subject, |ty| ty.filter_members(is_possible));
    }

    fn narrow_type(&mut self, subject: &Expr, narrow: impl Fn(&Type) -> Type) {
        let ty = self.infer_opaque_type(subject);
        let narrowed = narrow(&ty);
        if narrowed != ty && self.narrowings.len() < MAX_NARROWINGS {
            self.narrowings.push((subject.clone(), narrowed));
        }
    }
}

fn is_access_path(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Root(_) | ExprKind::Step(_) | ExprKind::Param(_) => true,
        ExprKind::Field(subject, _) => is_access_path(subject),
        ExprKind::Index(subject, index) => {
            is_access_path(subject) && (index.as_literal().is_some() || is_access_path(index))
        }
        // A reference to a loop's step from outside the loop.
        ExprKind::Ternary(parts) => is_iteration_condition(&parts[0]) && parts[1..].iter().all(is_access_path),
        _ => false,
    }
}
