//! Lowers branches, sequences and loops to plain steps with `when` and `needs`.
//!
//! Every string in a generated step (ids, field names, messages) is hashed in FlowSpecs. Changing one changes flow
//! digests.

mod approvals;
mod loop_references;
mod repeat;

use std::ops::Range;

pub(crate) use approvals::add_approval_conditions;
use foldhash::{HashMap, HashSet, HashSetExt};
use weir_spec::{
    Text, Value,
    expr::{BinaryOperator, Expr, ExprKind, Identifier, LogicalOperator, Span, StepProperty},
};

use crate::{
    DiagnosticCode, DiagnosticSink,
    ast::{FlowEntry, StepAst},
    limits,
};

/// The flow exceeds a size limit. The diagnostic has already been reported.
pub(crate) struct LimitExceeded;

pub(crate) fn lower_entries(
    entries: Vec<FlowEntry>,
    output: Option<&mut Expr>,
    diagnostics: &mut DiagnosticSink,
) -> Result<Vec<StepAst>, LimitExceeded> {
    let mut lowerer = ControlFlowLowerer {
        steps: Vec::with_capacity(entries.len()),
        declared_ids: HashSet::with_capacity(entries.len()),
        loops: HashMap::default(),
        loop_body_steps: Vec::new(),
        unrolled_ranges: Vec::new(),
        added_node_count: 0,
        diagnostics,
    };
    for entry in entries {
        lowerer.lower_entry(entry, &[], &[])?;
    }
    lowerer.add_loop_approval_conditions()?;
    lowerer.rewrite_external_loop_references(output)?;
    Ok(lowerer.steps)
}

struct ControlFlowLowerer<'a> {
    steps: Vec<StepAst>,
    declared_ids: HashSet<Text>,
    /// Maps the id of each loop body step to its loop.
    loops: HashMap<Text, repeat::LoopInfo>,
    /// The steps of every loop's body, as they were before unrolling.
    loop_body_steps: Vec<StepAst>,
    /// The index range of each loop's iterations in `steps`.
    unrolled_ranges: Vec<Range<usize>>,
    added_node_count: usize,
    diagnostics: &'a mut DiagnosticSink,
}

/// Returns the conjunction of `conditions`, or `None` if it is trivially `true`.
fn build_conjunction(conditions: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    let mut conditions =
        conditions.into_iter().filter(|condition| condition.as_literal() != Some(&Value::Bool(true))).peekable();
    let span = conditions.peek()?.span;
    Some(Expr::new_chain(LogicalOperator::And, conditions, span))
}

fn build_success_condition(id: Text, span: Span) -> Expr {
    Expr::new_binary(
        BinaryOperator::Equal,
        Expr::from_step_ref(id, StepProperty::Status, span),
        Expr::from_value("succeeded", span),
        span,
    )
}

/// Returns whether `condition` has the form of the conditions that select a loop's last iteration.
pub(crate) fn is_iteration_condition(condition: &Expr) -> bool {
    matches!(&condition.kind, ExprKind::Binary(_, status, _) if matches!(status.kind, ExprKind::Step(_)))
}

/// Counts the nodes of `expr`. A long string counts as several nodes, because every copy of it is printed.
fn count_nodes(expr: &Expr) -> usize {
    let mut node_count = 0;
    expr.walk(&mut |node| {
        node_count += 1 + if let ExprKind::Literal(Value::Text(text)) = &node.kind { text.len() / 32 } else { 0 }
    });
    node_count
}

impl ControlFlowLowerer<'_> {
    fn charge_size(&mut self, node_count: usize, span: Span) -> Result<(), LimitExceeded> {
        self.added_node_count += node_count;
        let message = if self.steps.len() >= limits::MAX_STEPS {
            format!("this flow has more than {} steps", limits::MAX_STEPS)
        } else if self.added_node_count > limits::MAX_LOWERED_NODES {
            format!("this flow's branches and loops expand to more than {} nodes", limits::MAX_LOWERED_NODES)
        } else {
            return Ok(());
        };
        self.diagnostics
            .report_error(DiagnosticCode::LimitExceeded, span, message)
            .set_help("move some of the steps to a separate flow, or use `foreach`");
        Err(LimitExceeded)
    }

    fn declare_id(&mut self, id: &Identifier) -> bool {
        let is_new = self.declared_ids.insert(id.text.clone());
        if !is_new {
            self.diagnostics
                .report_error(DiagnosticCode::DuplicateId, id.span, format!("two steps have the id `{}`", id.text))
                .set_help("rename one of them");
        }
        is_new
    }

    /// Adds the steps of `entry`, and returns the ids that the next entry of a sequence must depend on.
    fn lower_entry(
        &mut self,
        entry: FlowEntry,
        conditions: &[Expr],
        predecessors: &[Identifier],
    ) -> Result<Vec<Identifier>, LimitExceeded> {
        match entry {
            FlowEntry::Step(mut step) => {
                self.charge_size(conditions.iter().map(count_nodes).sum::<usize>() + predecessors.len(), step.id.span)?;
                if !self.declare_id(&step.id) {
                    step.id.text = format!("{}-{}", step.id.text, step.id.span.start).into();
                }
                step.when = build_conjunction(conditions.iter().cloned().chain(step.when.take()));
                step.needs.extend_from_slice(predecessors);
                let id = step.id.clone();
                self.steps.push(*step);
                Ok(vec![id])
            }
            FlowEntry::Sequence(entries) => {
                entries.into_iter().try_fold(predecessors.to_vec(), |predecessors, entry| {
                    self.lower_entry(entry, conditions, &predecessors)
                })
            }
            FlowEntry::Branch { condition: test, then_entries, else_entries } => {
                let mut last_ids = Vec::new();
                for (condition, arm) in [(test.clone(), then_entries), (test.into_logical_not(), else_entries)] {
                    let conditions = [conditions, &[condition]].concat();
                    for entry in arm {
                        last_ids.extend(self.lower_entry(entry, &conditions, predecessors)?);
                    }
                }
                Ok(if last_ids.is_empty() { predecessors.to_vec() } else { last_ids })
            }
            FlowEntry::Repeat(mut repeat) => {
                repeat.when = build_conjunction(conditions.iter().cloned().chain(repeat.when.take()));
                repeat.needs.extend_from_slice(predecessors);
                let body = std::mem::take(&mut repeat.body);
                let first_index = self.steps.len();
                let mut last_ids = self.lower_entry(FlowEntry::Sequence(body), &[], &[])?;
                // The ids are written into the FlowSpec, which must not depend on the order of steps in a branch's arm.
                last_ids.sort_by(|a, b| a.text.cmp(&b.text));
                let mut body = self.steps.split_off(first_index);
                for step in &mut body {
                    step.on_error = step.on_error.or(repeat.on_error);
                }
                self.unroll_loop(&repeat, &body, &last_ids)?;
                // The first step is the marker that holds the loop's own `when`.
                self.unrolled_ranges.push(first_index + 1..self.steps.len());
                self.loop_body_steps.append(&mut body);
                Ok(vec![repeat.id])
            }
        }
    }
}
