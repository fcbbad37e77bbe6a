//! Matches the keys of a fixture's `mocks` or `answers` to steps.
//!
//! A key is a step path such as `each[2]/poll.3.check`. Without an item index it matches every item, and without the
//! loop id and iteration number it matches every iteration.

use std::collections::{BTreeMap, BTreeSet};

use weir_graph::DisplayGraph;
use weir_spec::{Program, StepPath, Value, program::StepTool, step_path::PathSegment};
use weir_suggest::find_suggestion;

use crate::error::{FixtureError, Result};

/// One segment of a key, resolved against the program.
struct SegmentPattern {
    flow_index: usize,
    /// Sorted and never empty. There are several if the segment matches every iteration of a loop.
    step_indexes: Vec<u32>,
    /// `None` matches every item.
    item_index: Option<u32>,
}

impl SegmentPattern {
    fn matches_segment(&self, program: &Program, segment: PathSegment) -> bool {
        let step_index = program.flows[self.flow_index].find_step_index(segment.id);
        step_index.is_some_and(|index| self.step_indexes.binary_search(&index).is_ok())
            && (self.item_index.is_none() || self.item_index == segment.item_index)
    }
}

/// One key of `mocks` or `answers`, with its value.
pub(crate) struct MockRule {
    pub(crate) key: String,
    /// Never empty.
    patterns: Vec<SegmentPattern>,
    value: Value,
    use_count: usize,
}

impl MockRule {
    fn last_pattern(&self) -> &SegmentPattern {
        self.patterns.last().expect("a step path has at least one segment")
    }

    /// The index of the flow that contains the matched steps.
    pub(crate) fn flow_index(&self) -> usize {
        self.last_pattern().flow_index
    }

    /// The indexes of the matched steps in their flow. Never empty.
    pub(crate) fn step_indexes(&self) -> &[u32] {
        &self.last_pattern().step_indexes
    }

    /// The entries of a list value, otherwise the single value.
    pub(crate) fn values(&self) -> &[Value] {
        self.value.as_list().unwrap_or(std::slice::from_ref(&self.value))
    }

    /// Lower for a key that matches fewer steps and items.
    fn rank_generality(&self) -> usize {
        self.patterns.iter().map(|pattern| pattern.step_indexes.len() + usize::from(pattern.item_index.is_none())).sum()
    }

    fn matches_path(&self, program: &Program, path: &StepPath) -> bool {
        path.segments().count() == self.patterns.len()
            && path.segments().zip(&self.patterns).all(|(segment, pattern)| pattern.matches_segment(program, segment))
    }
}

pub(crate) struct MockMatch {
    pub(crate) key: String,
    pub(crate) value: Value,
}

pub(crate) struct MockTable {
    /// The most specific rule is first.
    rules: Vec<MockRule>,
}

impl MockTable {
    /// Resolves the keys of `entries`, the value of the fixture's `field`. `graphs` is parallel to `program.flows`.
    pub(crate) fn new(
        field: &'static str,
        entries: &BTreeMap<String, Value>,
        program: &Program,
        graphs: &[DisplayGraph],
    ) -> Result<Self> {
        let mut rules = Vec::new();
        for (key, value) in entries {
            let patterns = resolve_key(field, key, program, graphs)?;
            rules.push(MockRule { key: key.clone(), patterns, value: value.clone(), use_count: 0 });
        }
        rules.sort_by_key(MockRule::rank_generality);
        Ok(Self { rules })
    }

    pub(crate) fn rules(&self) -> &[MockRule] {
        &self.rules
    }

    /// Returns the next value of the most specific rule that matches `path`.
    ///
    /// A list is indexed by the item index if the key matches every item. Otherwise each call consumes one entry, and
    /// the last entry repeats.
    pub(crate) fn take_next_value(&mut self, program: &Program, path: &StepPath) -> Result<Option<MockMatch>> {
        let Some(rule) = self.rules.iter_mut().find(|rule| rule.matches_path(program, path)) else { return Ok(None) };
        let list_index = match path.item_index() {
            Some(index) if rule.value.as_list().is_some() && rule.last_pattern().item_index.is_none() => index as usize,
            _ => rule.use_count.min(rule.values().len().saturating_sub(1)),
        };
        rule.use_count += 1;
        let key = rule.key.clone();
        match rule.values().get(list_index) {
            Some(value) => Ok(Some(MockMatch { key, value: value.clone() })),
            None => Err(FixtureError::MissingListEntry { key, path: path.clone() }),
        }
    }
}

fn resolve_key(
    field: &'static str,
    key: &str,
    program: &Program,
    graphs: &[DisplayGraph],
) -> Result<Vec<SegmentPattern>> {
    let build_error = |reason| FixtureError::InvalidKey { field, key: key.into(), reason };
    let mut patterns = Vec::<SegmentPattern>::new();
    for PathSegment { id, item_index } in StepPath::from(key).segments() {
        let parent = patterns.last().map(|last| &program.flows[last.flow_index].steps[last.step_indexes[0] as usize]);
        let flow_index = match parent {
            None => program.main_flow_index() as usize,
            Some(step) if let StepTool::Flow(index) = step.tool => index as usize,
            Some(step) => return Err(build_error(format!("`{}` is not a flow", step.id))),
        };
        let flow = &program.flows[flow_index];
        let graph = &graphs[flow_index];
        let step_indexes = match flow.find_step_index(id) {
            Some(index) => vec![index],
            None => find_loop_steps(graph, id),
        };
        let Some(first_index) = step_indexes.first() else {
            // A loop's start and end nodes have the same label.
            let labels = BTreeSet::from_iter(graph.nodes.iter().map(|node| &*node.label));
            let suggestion = find_suggestion(id, labels);
            let suggestion = suggestion.map(|suggestion| format!("; {suggestion}")).unwrap_or_default();
            return Err(build_error(format!("there is no step `{id}`{suggestion}")));
        };
        if item_index.is_some() && flow.steps[*first_index as usize].foreach.is_none() {
            return Err(build_error(format!("`{id}` has no `foreach`")));
        }
        patterns.push(SegmentPattern { flow_index, step_indexes, item_index });
    }
    Ok(patterns)
}

/// Returns the index of loop step `name` in every iteration. The display graph merges those steps into one node.
fn find_loop_steps(graph: &DisplayGraph, name: &str) -> Vec<u32> {
    let nodes = graph.node_index_by_step.iter().map(|node_index| &graph.nodes[*node_index]);
    (0..).zip(nodes).filter(|(_, node)| node.id == name || node.label == name).map(|(index, _)| index).collect()
}
