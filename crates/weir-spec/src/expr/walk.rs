//! Accessors and traversals of expression trees.

use super::{Expr, ExprKind, Identifier, StepRef};
use crate::{Object, Value};

/// Expands to the traversal of a node's children, for both shared and mutable references.
macro_rules! for_each_child {
    ($kind:expr, $visit:ident, $iter:ident) => {
        match $kind {
            ExprKind::Literal(_) | ExprKind::Root(_) | ExprKind::Step(_) | ExprKind::Secret(_) | ExprKind::Param(_) => {
            }
            ExprKind::List(items)
            | ExprKind::Interpolation(items)
            | ExprKind::Chain(_, items)
            | ExprKind::Call(_, items) => {
                for item in items {
                    $visit(item);
                }
            }
            ExprKind::Object(fields) => {
                for (_, value) in fields {
                    $visit(value);
                }
            }
            ExprKind::Field(inner, _) | ExprKind::Not(inner) | ExprKind::Negate(inner) | ExprKind::Lambda(_, inner) => {
                $visit(inner)
            }
            ExprKind::Index(left, right) | ExprKind::Binary(_, left, right) => {
                $visit(left);
                $visit(right);
            }
            ExprKind::Ternary(operands) => {
                for operand in operands.$iter() {
                    $visit(operand);
                }
            }
        }
    };
}

impl Expr {
    pub fn as_literal(&self) -> Option<&Value> {
        if let ExprKind::Literal(value) = &self.kind { Some(value) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        self.as_literal()?.as_str()
    }

    /// Returns the expression's value if it contains only literals.
    pub fn as_constant(&self) -> Option<Value> {
        match &self.kind {
            ExprKind::Literal(value) => Some(value.clone()),
            ExprKind::List(items) => items.iter().map(Self::as_constant).collect::<Option<_>>().map(Value::List),
            ExprKind::Object(fields) => fields
                .iter()
                .map(|(key, value)| Some((key.text.clone(), value.as_constant()?)))
                .collect::<Option<_>>()
                .map(|fields| Object::from_sorted(fields).into()),
            _ => None,
        }
    }

    pub fn fields(&self) -> &[(Identifier, Expr)] {
        if let ExprKind::Object(fields) = &self.kind { fields } else { &[] }
    }

    pub fn get(&self, key: &str) -> Option<&Expr> {
        self.fields().iter().find(|(name, _)| *name.text == *key).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Expr> {
        let ExprKind::Object(fields) = &mut self.kind else { return None };
        fields.iter_mut().find(|(name, _)| *name.text == *key).map(|(_, value)| value)
    }

    pub fn remove(&mut self, key: &str) -> Option<Expr> {
        let ExprKind::Object(fields) = &mut self.kind else { return None };
        Some(fields.remove(fields.iter().position(|(name, _)| *name.text == *key)?).1)
    }

    pub fn for_each_child<'a>(&'a self, mut visit: impl FnMut(&'a Expr)) {
        for_each_child!(&self.kind, visit, iter);
    }

    pub fn for_each_child_mut(&mut self, mut visit: impl FnMut(&mut Expr)) {
        for_each_child!(&mut self.kind, visit, iter_mut);
    }

    /// Calls `visit` with every node, in pre-order.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.for_each_child(|child| child.walk(visit));
    }

    pub fn for_each_step_mut(&mut self, visit: &mut impl FnMut(&mut StepRef)) {
        match &mut self.kind {
            ExprKind::Step(reference) => visit(reference),
            _ => self.for_each_child_mut(|child| child.for_each_step_mut(visit)),
        }
    }

    pub fn contains_node(&self, predicate: &impl Fn(&Expr) -> bool) -> bool {
        let mut has_match = false;
        self.walk(&mut |node| has_match = has_match || predicate(node));
        has_match
    }
}
