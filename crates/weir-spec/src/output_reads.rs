//! Determines which parts of each step's output a flow reads.
//!
//! Invariant: the analysis is conservative, and reports a read whenever it cannot rule one out. It visits each
//! expression node once.

use std::{collections::BTreeSet, mem};

use crate::{
    Builtin, Text, Value,
    expr::{BinaryOperator, Expr, ExprKind, Function, LogicalOperator, RootVariable, StepProperty},
    program::Step,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathSegment {
    Field(Text),
    /// Any item of a list, or any field of an object.
    Wildcard,
}

impl PathSegment {
    /// Returns whether the segment selects the field `key`, or a list item if `key` is `None`.
    pub fn selects(&self, key: Option<&str>) -> bool {
        match self {
            Self::Field(name) => key == Some(name),
            Self::Wildcard => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadKind {
    /// The value, with everything that is nested in it.
    Value,
    /// Only the length of a string, a list or an object.
    Length,
    /// Only whether the value is null.
    Presence,
    /// The value, as an input that accepts secrets. Only the tool observes its strings.
    SecretBinding,
    /// A [`Self::SecretBinding`] to one of [`ToolTraits::credential_fields`](crate::contract::ToolTraits).
    Credential,
}

/// A read of the value at `path` in the output of one attempt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OutputRead {
    pub path: Vec<PathSegment>,
    pub kind: ReadKind,
}

type ReadSet = BTreeSet<OutputRead>;

/// A larger set is replaced by a read of the entire value, so that a chain of `set` steps cannot multiply its size.
const MAX_TRACKED_READS: usize = 256;

fn build_read_set(kind: ReadKind) -> ReadSet {
    [OutputRead { path: Vec::new(), kind }].into()
}

/// Converts the `reads` of a value to reads of the container in which `segment` selects that value.
fn prepend_segment(segment: &PathSegment, reads: &ReadSet) -> ReadSet {
    let prepend = |read: &OutputRead| OutputRead {
        path: [segment].into_iter().chain(&read.path).cloned().collect(),
        kind: read.kind,
    };
    reads.iter().map(prepend).collect()
}

/// Converts the `reads` of a container to reads of its field `key`, or of its items if `key` is `None`.
fn select_child_reads(reads: &ReadSet, key: Option<&str>) -> ReadSet {
    let select = |read: &OutputRead| match read.path.split_first() {
        Some((segment, rest)) => segment.selects(key).then(|| OutputRead { path: rest.into(), kind: read.kind }),
        None => (!matches!(read.kind, ReadKind::Length | ReadKind::Presence)).then(|| read.clone()),
    };
    reads.iter().filter_map(select).collect()
}

/// Sets [`Step::output_reads`] of each of `steps`, which are in topological order. `output` is the flow's output.
pub(crate) fn assign_output_reads(steps: &mut [Step], output: &Expr) {
    let mut collector =
        ReadCollector { step_reads: vec![ReadSet::new(); steps.len()], item_reads: ReadSet::new(), params: Vec::new() };
    collector.visit_value(output);
    for (step_index, step) in steps.iter_mut().enumerate().rev() {
        let mut reads = mem::take(&mut collector.step_reads[step_index]);
        if step.foreach.is_some() {
            reads = select_child_reads(&reads, None);
        }
        let is_set = step.builtin() == Some(Builtin::Set);
        if step.artifact.is_some() || !step.handoff.is_empty() {
            let is_output_field = |field: &&&str| match **field {
                "data" => step.schema.is_some() || step.builtin() == Some(Builtin::Js),
                field => step.contract().is_none_or(|contract| contract.has_output_field(field)),
            };
            let primary_field = step.traits().primary_output_fields.iter().find(is_output_field);
            let path = primary_field.map(|field| PathSegment::Field((*field).into())).into_iter().collect();
            reads.insert(OutputRead { path, kind: ReadKind::Value });
        }
        if is_set {
            collector.visit_expr(&step.with, &reads);
        } else {
            collector.visit_tool_input(step);
        }
        if let Some(when) = &step.when {
            collector.visit_value(when);
        }
        let item_reads = mem::take(&mut collector.item_reads);
        if let Some(foreach) = &step.foreach {
            collector.visit_list(foreach, &item_reads);
        }
        step.output_reads = reads.into_iter().collect();
    }
}

struct ReadCollector {
    /// By step index.
    step_reads: Vec<ReadSet>,
    /// The reads of `item` in the current step.
    item_reads: ReadSet,
    /// The reads of each enclosing lambda's parameter, innermost last.
    params: Vec<(Text, ReadSet)>,
}

impl ReadCollector {
    fn visit_value(&mut self, expr: &Expr) {
        if expr.as_literal().is_none() {
            self.visit_expr(expr, &build_read_set(ReadKind::Value));
        }
    }

    fn visit_tool_input(&mut self, step: &Step) {
        let (Some(builtin), ExprKind::Object(fields)) = (step.builtin(), &step.with.kind) else {
            return self.visit_value(&step.with);
        };
        for (key, value) in fields.iter().filter(|(_, value)| value.as_literal().is_none()) {
            // A tool resolves secrets under every version of its contract.
            let mut patterns = builtin.newest_contract().secrets.iter();
            let accepts_secrets = patterns.any(|pattern| pattern.split('.').next() == Some(&*key.text));
            let mut reads = build_read_set(if accepts_secrets { ReadKind::SecretBinding } else { ReadKind::Value });
            let credential_paths = builtin.traits().credential_fields.iter();
            for rest in credential_paths.filter_map(|path| path.strip_prefix(&[&*key.text])) {
                let path = rest.iter().map(|name| PathSegment::Field((*name).into())).collect();
                reads.insert(OutputRead { path, kind: ReadKind::Credential });
            }
            self.visit_expr(value, &reads);
        }
    }

    fn visit_list(&mut self, list: &Expr, item_reads: &ReadSet) {
        let mut reads = prepend_segment(&PathSegment::Wildcard, item_reads);
        reads.append(&mut build_read_set(ReadKind::Length));
        self.visit_expr(list, &reads);
    }

    /// `reads` are the parts of the value of `expr` that its consumers read.
    fn visit_expr(&mut self, expr: &Expr, reads: &ReadSet) {
        match &expr.kind {
            ExprKind::Step(step) if step.property == StepProperty::Output => {
                self.step_reads[step.step_index as usize].extend(reads.iter().cloned());
            }
            ExprKind::Root(RootVariable::Item) => self.item_reads.extend(reads.iter().cloned()),
            ExprKind::Param(name) => {
                if let Some((_, param_reads)) = self.params.iter_mut().rfind(|(param, _)| param == name) {
                    param_reads.extend(reads.iter().cloned());
                }
            }
            _ if reads.len() > MAX_TRACKED_READS => self.visit_value(expr),
            ExprKind::Field(subject, name) => {
                self.visit_expr(subject, &prepend_segment(&PathSegment::Field(name.text.clone()), reads));
            }
            ExprKind::Index(subject, index) => {
                self.visit_expr(subject, &prepend_segment(&PathSegment::Wildcard, reads));
                self.visit_value(index);
            }
            ExprKind::Object(fields) => {
                for (key, value) in fields {
                    self.visit_expr(value, &select_child_reads(reads, Some(&key.text)));
                }
            }
            ExprKind::List(_) => {
                let item_reads = select_child_reads(reads, None);
                expr.for_each_child(|item| self.visit_expr(item, &item_reads));
            }
            ExprKind::Chain(LogicalOperator::Coalesce, _) => {
                expr.for_each_child(|operand| self.visit_expr(operand, reads));
            }
            ExprKind::Ternary(parts) => {
                self.visit_value(&parts[0]);
                self.visit_expr(&parts[1], reads);
                self.visit_expr(&parts[2], reads);
            }
            ExprKind::Binary(BinaryOperator::Equal | BinaryOperator::NotEqual, left, right)
                if [left, right].iter().any(|operand| operand.as_literal() == Some(&Value::Null)) =>
            {
                expr.for_each_child(|operand| self.visit_expr(operand, &build_read_set(ReadKind::Presence)));
            }
            ExprKind::Call(Function::Length, _) => {
                expr.for_each_child(|argument| self.visit_expr(argument, &build_read_set(ReadKind::Length)));
            }
            ExprKind::Call(Function::Compact, _) => expr.for_each_child(|list| self.visit_expr(list, reads)),
            ExprKind::Call(function, arguments)
                if let [list, Expr { kind: ExprKind::Lambda(param, body), .. }] = &arguments[..] =>
            {
                // Only `map` returns none of the list's items.
                let item_reads = match function {
                    Function::Map => ReadSet::new(),
                    Function::Filter => select_child_reads(reads, None),
                    _ => build_read_set(ReadKind::Value),
                };
                self.params.push((param.clone(), item_reads));
                self.visit_value(body);
                let (_, item_reads) = self.params.pop().expect("the parameter was pushed above");
                self.visit_list(list, &item_reads);
            }
            _ => expr.for_each_child(|child| self.visit_value(child)),
        }
    }
}
