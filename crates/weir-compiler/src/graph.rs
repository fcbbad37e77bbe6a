//! Builds the dependency graph: resolves step references, detects cycles and sorts the steps topologically.

use foldhash::HashMap;
use weir_spec::{
    Text,
    expr::{Expr, ExprKind, Identifier, IterationSelector},
    limits::MAX_EXPRESSION_DEPTH,
};
use weir_suggest::{Suggestion, find_closest};

use crate::{
    DiagnosticCode, DiagnosticSink,
    ast::{StepAst, create_error_expr},
    limits,
};

pub(crate) struct DependencyGraph {
    /// By step index: the steps that its expressions reference, and the steps in its `needs`. Both may have duplicates.
    pub(crate) reads: Vec<Vec<u32>>,
    pub(crate) needs: Vec<Vec<u32>>,
    pub(crate) output_reads: Vec<u32>,
    pub(crate) topological_order: Vec<u32>,
}

struct ReferenceResolver<'a> {
    step_indices: HashMap<Text, u32>,
    diagnostics: &'a mut DiagnosticSink,
}

impl ReferenceResolver<'_> {
    fn resolve_step_index(&mut self, id: &Identifier) -> Option<u32> {
        let step_index = self.step_indices.get(&id.text).copied();
        if step_index.is_none() {
            let should_suggest = self.diagnostics.should_report(DiagnosticCode::UnknownReference, id.span);
            // The source refers to a loop's step by the last segment of its generated id.
            let names = self.step_indices.keys().flat_map(|id| [&**id, id.rsplit('.').next().unwrap_or(id)]);
            let closest_name = should_suggest.then(|| find_closest(&id.text, names)).flatten();
            let diagnostic = self.diagnostics.report_error(
                DiagnosticCode::UnknownReference,
                id.span,
                format!("there is no step `{}`", id.text),
            );
            diagnostic.set_optional_help(closest_name.map(|name| Suggestion::Closest(name.into())));
        }
        step_index
    }

    /// Resolves the step references in `expr` and appends their indexes to `reads`. `literal_depth` is the nesting
    /// depth of `expr` in the FlowSpec's JSON, or `None` if `expr` is serialized inside a `${{ }}` string.
    fn resolve_references(
        &mut self,
        expr: &mut Expr,
        reads: &mut Vec<u32>,
        depth: usize,
        literal_depth: Option<usize>,
    ) {
        const ENCLOSING_DEPTH: usize = 3;
        let span = expr.span;
        if depth >= MAX_EXPRESSION_DEPTH || literal_depth > Some(limits::MAX_SOURCE_DEPTH - ENCLOSING_DEPTH) {
            self.diagnostics
                .report_error(DiagnosticCode::LimitExceeded, span, "this value is nested too deeply")
                .set_help("compute part of the value in a `set` step");
            *expr = create_error_expr(span);
            return;
        }
        let literal_depth = literal_depth
            .filter(|_| matches!(expr.kind, ExprKind::List(_) | ExprKind::Object(_)))
            .map(|depth| depth + 1);
        match &mut expr.kind {
            ExprKind::Step(step) => match self.resolve_step_index(&step.id) {
                Some(step_index) if step.iteration == IterationSelector::Current => {
                    step.step_index = step_index;
                    reads.push(step_index);
                }
                resolved_index => {
                    if resolved_index.is_some() {
                        let selector = <&str>::from(step.iteration);
                        let id = &step.id.text;
                        let message = format!(
                            "`{selector}` is valid only for a step in a loop, and `previous` only inside that loop"
                        );
                        self.diagnostics
                            .report_error(DiagnosticCode::UnknownReference, span, message)
                            .set_help(format!("read `steps.{id}`"));
                    }
                    *expr = create_error_expr(span);
                }
            },
            _ => expr.for_each_child_mut(|child| {
                self.resolve_references(child, reads, depth + usize::from(literal_depth.is_none()), literal_depth)
            }),
        }
    }
}

pub(crate) fn build_graph(
    steps: &mut [StepAst],
    output: Option<&mut Expr>,
    diagnostics: &mut DiagnosticSink,
) -> DependencyGraph {
    let mut resolver = ReferenceResolver {
        step_indices: (0..).zip(&*steps).map(|(step_index, step)| (step.id.text.clone(), step_index)).collect(),
        diagnostics,
    };
    let mut graph = DependencyGraph {
        reads: Vec::new(),
        needs: Vec::new(),
        output_reads: Vec::new(),
        topological_order: Vec::new(),
    };
    for step in steps.iter_mut() {
        let reads = graph.reads.push_mut(Vec::new());
        for expr in step.iter_expressions_mut() {
            resolver.resolve_references(expr, reads, 0, Some(0));
        }
        graph.needs.push(step.needs.iter().filter_map(|need| resolver.resolve_step_index(need)).collect());
    }
    if let Some(output) = output {
        resolver.resolve_references(output, &mut graph.output_reads, 0, Some(0));
    }
    graph.topological_order = graph.sort_topologically(steps, diagnostics);
    graph
}

impl DependencyGraph {
    pub(crate) fn iter_dependencies(&self, step_index: usize) -> impl Iterator<Item = u32> + '_ {
        self.reads[step_index].iter().chain(&self.needs[step_index]).copied()
    }

    /// Sorts by depth-first search. The stack is explicit, because a dependency chain can be as long as the flow.
    fn sort_topologically(&self, steps: &[StepAst], diagnostics: &mut DiagnosticSink) -> Vec<u32> {
        #[derive(Clone, Copy, PartialEq)]
        enum VisitState {
            Unvisited,
            OnStack(usize),
            Reported,
            Visited,
        }
        let mut visit_states = vec![VisitState::Unvisited; steps.len()];
        let mut order = Vec::with_capacity(steps.len());
        let mut path = Vec::new();
        for root in 0..steps.len() {
            if visit_states[root] == VisitState::Unvisited {
                visit_states[root] = VisitState::OnStack(0);
                path.push((root, self.iter_dependencies(root)));
            }
            while let Some((step_index, edges)) = path.last_mut() {
                let step_index = *step_index;
                match edges.next().map(|next| (next as usize, visit_states[next as usize])) {
                    Some((next, VisitState::Unvisited)) => {
                        visit_states[next] = VisitState::OnStack(path.len());
                        path.push((next, self.iter_dependencies(next)));
                    }
                    Some((next, VisitState::OnStack(stack_index))) => {
                        visit_states[next] = VisitState::Reported;
                        report_cycle(
                            path[stack_index..].iter().map(|(step_index, _)| &steps[*step_index]),
                            diagnostics,
                        );
                    }
                    Some(_) => {}
                    None => {
                        visit_states[step_index] = VisitState::Visited;
                        order.push(step_index as u32);
                        path.pop();
                    }
                }
            }
        }
        order
    }
}

/// Reports `cycle` at the span where its last step references its first step.
fn report_cycle<'a>(mut cycle: impl DoubleEndedIterator<Item = &'a StepAst> + Clone, diagnostics: &mut DiagnosticSink) {
    let (Some(first), Some(last)) = (cycle.clone().next(), cycle.clone().next_back()) else { return };
    let mut span = last.needs.iter().find(|need| **need == first.id).map_or(last.id.span, |need| need.span);
    for expr in last.iter_expressions() {
        expr.walk(&mut |node| match &node.kind {
            ExprKind::Step(step) if step.id == first.id => span = node.span,
            _ => {}
        });
    }
    let ids: Vec<&str> = if diagnostics.should_report(DiagnosticCode::Cycle, span) {
        cycle.by_ref().chain([first]).map(|step| &*step.id.text).collect()
    } else {
        Vec::new()
    };
    let diagnostic = diagnostics.report_error(
        DiagnosticCode::Cycle,
        span,
        format!("these steps wait for each other: {}", ids.join(" -> ")),
    );
    diagnostic.set_help("remove one of the references; to iterate, use `repeat`");
}
