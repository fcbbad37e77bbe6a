//! Traverses the subexpressions of a script's `run` that each determine the start of an argument.
//!
//! The compiler numbers them to record `free_text`, and the loader numbers them again to insert option injection
//! checks, so both must use this traversal.

use super::{BinaryOperator, Expr, ExprKind, Function, LogicalOperator};

pub enum ArgvElement<'a> {
    Single(&'a mut Expr),
    /// A computed list of arguments.
    Spread(&'a mut Expr),
}

/// Calls `visit` with each element of `run` in order, and with whether the element is an entire argument that is
/// always on the command line.
pub fn for_each_argument(run: &mut Expr, visit: &mut impl FnMut(ArgvElement, bool)) {
    visit_argument_list(run, true, visit);
}

fn visit_argument_list(list: &mut Expr, is_unconditional: bool, visit: &mut impl FnMut(ArgvElement, bool)) {
    match &mut list.kind {
        ExprKind::List(items) => {
            for item in items {
                visit_argument(item, is_unconditional, visit);
            }
        }
        ExprKind::Binary(BinaryOperator::Add, left, right) => {
            visit_argument_list(left, is_unconditional, visit);
            visit_argument_list(right, is_unconditional, visit);
        }
        ExprKind::Ternary(operands) => {
            for branch in &mut operands[1..] {
                visit_argument_list(branch, false, visit);
            }
        }
        ExprKind::Chain(LogicalOperator::Coalesce, operands) => {
            for operand in operands {
                visit_argument_list(operand, false, visit);
            }
        }
        ExprKind::Call(Function::Map, arguments) => visit_argument(&mut arguments[1], false, visit),
        ExprKind::Lambda(_, body) => visit_argument_list(body, false, visit),
        ExprKind::Call(Function::Compact, arguments) => visit_argument_list(&mut arguments[0], is_unconditional, visit),
        ExprKind::Call(Function::Flatten, arguments) if is_list_literal_or_map(&arguments[0]) => {
            match &mut arguments[0].kind {
                ExprKind::List(lists) => {
                    for list in lists {
                        visit_argument_list(list, is_unconditional, visit);
                    }
                }
                ExprKind::Call(_, map_arguments) => visit_argument_list(&mut map_arguments[1], false, visit),
                _ => {}
            }
        }
        _ => visit(ArgvElement::Spread(list), false),
    }
}

fn is_list_literal_or_map(expr: &Expr) -> bool {
    matches!(expr.kind, ExprKind::List(_) | ExprKind::Call(Function::Map, _))
}

fn visit_argument(expr: &mut Expr, is_unconditional: bool, visit: &mut impl FnMut(ArgvElement, bool)) {
    match &mut expr.kind {
        ExprKind::Ternary(operands) => {
            for branch in &mut operands[1..] {
                visit_argument(branch, false, visit);
            }
        }
        ExprKind::Chain(LogicalOperator::Coalesce, operands) => {
            for operand in operands {
                visit_argument(operand, false, visit);
            }
        }
        ExprKind::Lambda(_, body) => visit_argument(body, false, visit),
        _ => visit(ArgvElement::Single(expr), is_unconditional),
    }
}
