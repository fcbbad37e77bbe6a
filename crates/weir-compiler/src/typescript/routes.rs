//! Relay's edges and routes: each step's dependencies, and the condition under which the step runs.
//!
//! A step runs if any incoming edge is taken. If the step is the target of a route, only routes and edges from steps
//! downstream of the same routing step count. Otherwise an edge from an unconditional step would override the route.

use std::{cmp::Reverse, collections::BinaryHeap};

use foldhash::HashSet;
use weir_spec::{
    Builtin,
    expr::{Identifier, Span},
};

use super::{
    edge::{EdgeKind, FailurePolicy, StepEdge},
    node_builder::{self, as_string, format_status_check, get_map_entries, join_operands},
    step_table::{DefinitionEntry, DefinitionStep, DefinitionStepKind, StepTable},
};
use crate::{DiagnosticCode, read::FlowReader};

/// The routes of `onExit`: one for each listed exit code, and the default for all other codes.
#[derive(Default)]
pub(super) struct ExitRoutes<'a> {
    pub(super) routes: Vec<(u8, &'a str)>,
    pub(super) default_route: Option<&'a str>,
}

impl<'a> ExitRoutes<'a> {
    pub(super) fn from_step(step: &'a DefinitionStep) -> Self {
        let routes = step.get_field("onExit").map(get_map_entries).unwrap_or_default();
        let code_routes =
            routes.iter().filter_map(|(code, route)| Some((code.text.parse().ok()?, as_string(route)?))).collect();
        Self {
            routes: code_routes,
            default_route: step.get_field("onExit").and_then(|routes| as_string(routes.get("default")?)),
        }
    }

    pub(super) fn filter_codes(&self, predicate: impl Fn(&str) -> bool) -> Vec<u8> {
        self.routes.iter().filter(|(_, route)| predicate(route)).map(|(code, _)| *code).collect()
    }
}

/// Sets each step's `edges`, `topological_index` and `when`. Returns `None` if an edge is invalid or forms a cycle.
pub(super) fn connect_steps(step_table: &mut StepTable, reader: &mut FlowReader) -> Option<()> {
    let initial_error_count = reader.diagnostics.error_count();
    // Excludes the fork steps that `read_branches` appends.
    let declared_step_count = step_table.steps.len();
    let mut builder = EdgeBuilder { step_table, reader };
    for index in 0..declared_step_count {
        builder.read_edges(index);
    }
    for index in 0..declared_step_count {
        builder.read_branches(index);
    }
    let order =
        builder.sort_topologically().filter(|_| builder.reader.diagnostics.error_count() == initial_error_count)?;
    for (topological_index, index) in order.iter().enumerate() {
        step_table.steps[*index].topological_index = topological_index;
    }
    for index in order {
        let when = step_table.format_step_condition(index);
        let step = &mut step_table.steps[index];
        step.always_runs = when.is_none() && !step.is_conditional && !step.kind.is_native();
        step.when = when;
        if step.kind == DefinitionStepKind::Loop {
            let mut body = std::mem::take(&mut step.body);
            body.sort_by_key(|entry| step_table.find_max_topological_index(entry));
            step_table.steps[index].body = body;
        }
    }
    step_table.index_handoff_producers();
    Some(())
}

struct EdgeBuilder<'a, 'r> {
    step_table: &'a mut StepTable,
    reader: &'a mut FlowReader<'r>,
}

impl EdgeBuilder<'_, '_> {
    fn read_names(&mut self, index: usize, key: &str) -> Vec<Identifier> {
        let list = self.step_table.steps[index].get_field(key);
        list.map(|list| self.reader.read_names(list, &format!("`{key}`"))).unwrap_or_default()
    }

    fn resolve_sibling(&mut self, index: usize, name: &Identifier) -> Option<usize> {
        self.step_table.resolve_sibling(self.step_table.steps[index].parent, name, self.reader)
    }

    fn add_edge(&mut self, from: usize, kind: EdgeKind, to: usize, span: Span) {
        self.step_table.steps[to].edges.push(StepEdge { from, kind, span });
    }

    fn add_route(&mut self, from: usize, kind: EdgeKind, target: &Identifier) {
        if let Some(to) = self.resolve_sibling(from, target) {
            self.add_edge(from, kind, to, target.span);
        }
    }

    fn read_edges(&mut self, index: usize) {
        let DefinitionStep { kind, parent, fields, .. } = &self.step_table.steps[index];
        let parent = *parent;
        let fields = fields.clone();
        if kind.is_native() {
            // `FlowReader` reports errors in a native step, including those in `needs`.
            let needs = fields.get("needs").and_then(node_builder::get_list_items).unwrap_or_default();
            for need in needs {
                if let Some(from) = as_string(need).and_then(|name| self.step_table.find_step(parent, name)) {
                    self.step_table.steps[index].edges.push(StepEdge::new_ordering(from, need.span));
                }
            }
            return;
        }
        for name in self.read_names(index, "dependsOn") {
            if let Some(from) = self.resolve_sibling(index, &name) {
                self.add_edge(from, EdgeKind::Dependency, index, name.span);
            }
        }
        for target in self.read_names(index, "onAllComplete") {
            self.add_route(index, EdgeKind::Dependency, &target);
        }
        if let Some(route) = fields.get("onFail").and_then(|route| self.reader.read_string(route, "`onFail`")) {
            self.step_table.steps[index].on_fail = match &*route.text {
                "abort" => FailurePolicy::Abort,
                "continue" => FailurePolicy::Continue,
                _ => {
                    self.add_route(index, EdgeKind::Failure, &route);
                    FailurePolicy::Route
                }
            };
        }
        let Some(routes) = fields.get("onExit").and_then(|routes| self.reader.read_map(routes, "`onExit`")) else {
            return;
        };
        if routes.is_empty() && self.step_table.steps[index].kind == DefinitionStepKind::Branch {
            self.reader.diagnostics.report_error(
                DiagnosticCode::Syntax,
                fields.span,
                "`step.branch` needs at least one route in `onExit`",
            );
        }
        for (key, route) in routes.iter() {
            let step = &self.step_table.steps[index];
            let code =
                format!("{}.output.exit_code", node_builder::format_step_reference(&step.format_script_step_id()));
            let condition = match key.text.parse::<u8>() {
                Ok(number) => format!("{code} == {number}"),
                Err(_) if &*key.text == "default" => {
                    format!("!contains({:?}, {code})", ExitRoutes::from_step(step).filter_codes(|_| true))
                }
                Err(_) => {
                    let diagnostic = self.reader.diagnostics.report_error(
                        DiagnosticCode::Syntax,
                        key.span,
                        format!("`{}` is not an exit code", key.text),
                    );
                    diagnostic.set_help("write an integer from 0 to 255, or `default`");
                    continue;
                }
            };
            if let Some(target) = self.reader.read_string(route, "a route")
                && !matches!(&*target.text, "abort" | "continue")
            {
                self.add_route(index, EdgeKind::ExitCode(condition), &target);
            }
        }
    }

    /// Connects the parallel step at `join` to its branches. The parallel step starts each branch that it does not
    /// depend on, so it is split into a fork before those branches and a join after them.
    fn read_branches(&mut self, join: usize) {
        if self.step_table.steps[join].kind != DefinitionStepKind::Parallel {
            return;
        }
        let names = self.read_names(join, "branches");
        let branches: Vec<_> =
            names.iter().filter_map(|name| Some((self.resolve_sibling(join, name)?, name.span))).collect();
        let is_branch = |step: usize| branches.iter().any(|(branch, _)| *branch == step);
        let DefinitionStep { name, fields, on_fail, edges, .. } = &mut self.step_table.steps[join];
        if names.is_empty() {
            self.reader.diagnostics.report_error(
                DiagnosticCode::Syntax,
                name.span,
                "`step.parallel` needs at least one step in `branches`",
            );
        }
        let fork_name = Identifier { text: format!("{}.start", name.text).into(), ..*name };
        let fields = fields.clone();
        let handles_failure = *on_fail != FailurePolicy::Abort;
        let (branch_edges, other_edges): (Vec<_>, Vec<_>) = edges.drain(..).partition(|edge| is_branch(edge.from));
        let mut fork = None;
        for (branch, span) in branches {
            self.add_edge(branch, EdgeKind::Join, join, span);
            if handles_failure
                && self.step_table.steps[branch].on_fail == FailurePolicy::Abort
                && !self.step_table.steps[branch].kind.is_native()
            {
                self.step_table.steps[branch].on_fail = FailurePolicy::Route;
            }
            if branch_edges.iter().all(|edge| edge.from != branch) {
                let fork = *fork.get_or_insert_with(|| {
                    self.step_table.add_step(fork_name.clone(), DefinitionStepKind::Fork, fields.clone(), None)
                });
                self.step_table.steps[branch]
                    .edges
                    .retain(|edge| edge.from != join || edge.kind != EdgeKind::Dependency);
                self.add_edge(fork, EdgeKind::Fork, branch, span);
            }
        }
        self.step_table.steps[fork.unwrap_or(join)].edges.extend(other_edges);
        if let Some(fork) = fork {
            self.step_table.steps[fork].is_conditional = self.step_table.steps[join].is_conditional;
            self.add_edge(fork, EdgeKind::Fork, join, fork_name.span);
        }
    }

    /// Returns the step indexes in topological order, or reports a cycle. Ties are broken by name, which is the order
    /// in which Relay runs a loop's body.
    fn sort_topologically(&mut self) -> Option<Vec<usize>> {
        let steps = &self.step_table.steps;
        // A loop's body sorts after the loop's dependencies and before the loop itself.
        let get_inherited_edges = |step: &DefinitionStep| {
            step.parent.filter(|_| step.edges.is_empty()).map_or(&[][..], |parent| &steps[parent].edges)
        };
        let mut in_degrees = vec![0; steps.len()];
        let mut successors = vec![Vec::new(); steps.len()];
        for (index, step) in steps.iter().enumerate() {
            let pairs = step.edges.iter().chain(get_inherited_edges(step)).map(|edge| (edge.from, index));
            for (from, to) in pairs.chain(step.parent.map(|parent| (index, parent))) {
                in_degrees[to] += 1;
                successors[from].push(to);
            }
        }
        let to_heap_key = |index: usize| Reverse((&steps[index].name.text, index));
        let mut ready: BinaryHeap<_> =
            (0..steps.len()).filter(|index| in_degrees[*index] == 0).map(to_heap_key).collect();
        let mut order = Vec::with_capacity(steps.len());
        while let Some(Reverse((_, index))) = ready.pop() {
            order.push(index);
            for to in &successors[index] {
                in_degrees[*to] -= 1;
                if in_degrees[*to] == 0 {
                    ready.push(to_heap_key(*to));
                }
            }
        }
        let Some(mut current) = in_degrees.iter().position(|count| *count > 0) else { return Some(order) };

        let mut path = Vec::new();
        let mut visited = HashSet::default();
        while visited.insert(current) {
            let edge = steps[current]
                .edges
                .iter()
                .chain(get_inherited_edges(&steps[current]))
                .find(|edge| in_degrees[edge.from] > 0);
            let find_blocked_body_step =
                || (0..steps.len()).find(|inner| steps[*inner].parent == Some(current) && in_degrees[*inner] > 0);
            path.push((current, edge.map_or(steps[current].name.span, |edge| edge.span)));
            current = edge.map(|edge| edge.from).or_else(find_blocked_body_step)?;
        }
        let cycle = &path[path.iter().position(|(step, _)| *step == current)?..];
        let names: Vec<_> = cycle.iter().chain(&cycle[..1]).rev().map(|(step, _)| &*steps[*step].name.text).collect();
        let diagnostic = self.reader.diagnostics.report_error(
            DiagnosticCode::Cycle,
            cycle[0].1,
            format!("these steps wait for each other: {}", names.join(" -> ")),
        );
        diagnostic.set_help("a route cannot lead back to an earlier step: use `step.loop` or `maxRetries`");
        None
    }
}

impl DefinitionStep {
    /// Returns whether a separate `assert` step checks the script's exit code, so that a failing script still stores
    /// its artifact for the steps that run after the failure.
    pub(super) fn has_exit_check_step(&self) -> bool {
        let has_artifact = self.get_field("output").is_some_and(|output| output.get("artifact").is_some());
        self.kind == DefinitionStepKind::Script
            && has_artifact
            && self.on_fail != FailurePolicy::Abort
            && !self.has_retries()
    }

    pub(super) fn has_retries(&self) -> bool {
        self.get_field("maxRetries")
            .is_some_and(|retry_count| node_builder::convert_to_value(retry_count).as_u64() != Some(0))
    }

    /// Returns the id of the generated step that runs the script's command.
    pub(super) fn format_script_step_id(&self) -> String {
        if self.has_exit_check_step() { self.format_helper_id("run") } else { self.id.to_string() }
    }
}

impl StepTable {
    fn find_max_topological_index(&self, entry: &DefinitionEntry) -> Option<usize> {
        match entry {
            DefinitionEntry::Step(index) => Some(self.steps[*index].topological_index),
            DefinitionEntry::Sequence(entries, _) => {
                entries.iter().filter_map(|entry| self.find_max_topological_index(entry)).max()
            }
            DefinitionEntry::Branch { arms, .. } => {
                arms.iter().flat_map(|(_, arm)| arm).filter_map(|entry| self.find_max_topological_index(entry)).max()
            }
        }
    }

    /// Iterates over the body steps of the loop `parent` whose failure fails the loop.
    pub(super) fn iter_required_steps(&self, parent: usize) -> impl Iterator<Item = &DefinitionStep> {
        let body = self.steps[parent + 1..].iter().take_while(move |step| step.parent == Some(parent));
        body.filter(|step| step.on_fail == FailurePolicy::Abort && step.get_field("on_error").is_none())
    }

    /// Returns an expression that is true if the step at `index` failed.
    pub(super) fn format_failed_condition(&self, index: usize) -> String {
        let step = &self.steps[index];
        let inner = self.iter_required_steps(index).filter(|_| step.kind == DefinitionStepKind::Loop);
        join_operands([step].into_iter().chain(inner).map(|step| format_status_check(&step.id, "failed")), "||")
    }

    /// Returns an expression that is true if the step at `index` was reached, or `None` if the step always runs.
    fn format_reached_condition(&self, index: usize) -> Option<String> {
        let step = &self.steps[index];
        let id = if step.has_dynamic_questions() { step.format_helper_id("questions") } else { step.id.to_string() };
        // A condition that is also true after a rejection would disable the implicit gate on the approval's dependents.
        let is_approval =
            step.get_field("use").and_then(as_string).and_then(Builtin::from_reference) == Some(Builtin::Approve);
        let condition = if is_approval {
            format_status_check(&id, "succeeded")
        } else {
            format!("!({})", format_status_check(&id, "skipped"))
        };
        (!step.always_runs).then_some(condition)
    }

    /// Returns an expression that is true if `edge` is taken, or `None` if `edge` is always taken.
    fn format_edge_condition(&self, edge: &StepEdge) -> Option<String> {
        let from = &self.steps[edge.from];
        match &edge.kind {
            EdgeKind::ExitCode(condition) => {
                Some(format!("({} && {condition})", format_status_check(&from.id, "succeeded")))
            }
            EdgeKind::Failure => Some(self.format_failed_condition(edge.from)),
            EdgeKind::Dependency if from.kind == DefinitionStepKind::Terminal => Some("false".into()),
            EdgeKind::Dependency if from.on_fail == FailurePolicy::Route => Some(join_operands(
                self.format_reached_condition(edge.from)
                    .into_iter()
                    .chain([format!("!{}", self.format_failed_condition(edge.from))]),
                "&&",
            )),
            _ => self.format_reached_condition(edge.from),
        }
    }

    fn format_step_condition(&self, index: usize) -> Option<String> {
        let edges = self.steps[index].edges.iter().filter(|edge| edge.kind != EdgeKind::Ordering);
        let routers: Vec<usize> = edges.clone().filter(|edge| edge.is_route()).map(|edge| edge.from).collect();
        let is_relevant = |edge: &&StepEdge| {
            edge.is_route() || routers.is_empty() || self.is_downstream_of_route(edge.from, &routers)
        };
        let mut conditions =
            edges.filter(is_relevant).map(|edge| self.format_edge_condition(edge)).collect::<Option<Vec<_>>>()?;
        conditions.dedup();
        (!conditions.is_empty()).then(|| join_operands(conditions, "||"))
    }

    /// Returns whether the step at `index` is the target of a route from one of `routers`, or a successor of a target.
    fn is_downstream_of_route(&self, index: usize, routers: &[usize]) -> bool {
        let min_router_index =
            routers.iter().map(|router| self.steps[*router].topological_index).min().unwrap_or_default();
        let mut stack = vec![index];
        let mut visited = HashSet::default();
        while let Some(current) = stack.pop().filter(|_| !routers.contains(&index)) {
            for edge in &self.steps[current].edges {
                if edge.is_route() && routers.contains(&edge.from) {
                    return true;
                }
                if self.steps[edge.from].topological_index > min_router_index && visited.insert(edge.from) {
                    stack.push(edge.from);
                }
            }
        }
        false
    }
}
