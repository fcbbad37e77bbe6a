//! Layered (Sugiyama) graph layout. The available libraries either do not route edges or cannot annotate nodes.
//!
//! All lengths are in pixels.

use std::collections::BTreeSet;

use crate::graph::DisplayNode;

pub(crate) const NODE_HEIGHT: usize = 44;
const HORIZONTAL_GAP: usize = 20;
pub(crate) const VERTICAL_GAP: usize = 36;
pub(crate) const MARGIN: usize = 8;
pub(crate) const MAX_LABEL_CHARS: usize = 32;
const ORDERING_SWEEP_COUNT: usize = 5;

/// The top center of a node. A dummy node, which routes an edge through a layer, has a `width` of 0.
pub(crate) struct NodePosition {
    pub(crate) x: usize,
    pub(crate) y: usize,
    pub(crate) width: usize,
}

pub(crate) struct Layout {
    /// The positions of the graph's nodes, by node index, followed by those of the dummy nodes.
    pub(crate) positions: Vec<NodePosition>,
    /// For each edge, the indices in `positions` that it passes through, from source to target.
    pub(crate) edge_paths: Vec<Vec<usize>>,
    pub(crate) width: usize,
    pub(crate) height: usize,
}

impl Layout {
    /// Lays out `nodes`, which must be in topological order.
    pub(crate) fn new(nodes: &[DisplayNode]) -> Self {
        let Layering { layers, edge_paths, position_count } = assign_layers(nodes);
        let mut positions: Vec<_> = (0..position_count)
            .map(|index| NodePosition { x: 0, y: 0, width: nodes.get(index).map_or(0, compute_node_width) })
            .collect();
        let width = layers.iter().map(|layer| compute_layer_width(layer, &positions)).max().unwrap_or(0);
        let height = (layers.len() * (NODE_HEIGHT + VERTICAL_GAP)).saturating_sub(VERTICAL_GAP) + 2 * MARGIN;
        assign_coordinates(layers, &edge_paths, width, &mut positions);
        Self { positions, edge_paths, width, height }
    }
}

struct Layering {
    /// The position indices in each layer, from top to bottom.
    layers: Vec<Vec<usize>>,
    edge_paths: Vec<Vec<usize>>,
    /// The number of nodes, including dummy nodes.
    position_count: usize,
}

/// Assigns each node to the layer below its lowest dependency, and adds a dummy node for each layer that an edge crosses.
fn assign_layers(nodes: &[DisplayNode]) -> Layering {
    let mut layer_by_position = vec![0; nodes.len()];
    let mut edge_paths = Vec::new();
    let mut ancestors_by_node: Vec<BTreeSet<usize>> = Vec::new();
    for (target, node) in nodes.iter().enumerate() {
        layer_by_position[target] =
            node.dependencies.iter().map(|source| layer_by_position[*source] + 1).max().unwrap_or(0);
        let mut ancestors = BTreeSet::new();
        for &source in node.dependencies.iter().rev() {
            // Transitive reduction: omit an edge that a longer path implies.
            if !ancestors.insert(source) {
                continue;
            }
            ancestors.extend(&ancestors_by_node[source]);
            let first_dummy = layer_by_position.len();
            layer_by_position.extend(layer_by_position[source] + 1..layer_by_position[target]);
            edge_paths.push([source].into_iter().chain(first_dummy..layer_by_position.len()).chain([target]).collect());
        }
        ancestors_by_node.push(ancestors);
    }
    let mut layers = vec![Vec::new(); layer_by_position.iter().max().map_or(0, |last_layer| last_layer + 1)];
    for (position_index, layer_index) in layer_by_position.iter().enumerate() {
        layers[*layer_index].push(position_index);
    }
    Layering { layers, edge_paths, position_count: layer_by_position.len() }
}

/// Sets `x` and `y` in `positions`, with each layer centered in `total_width`.
///
/// To reduce edge crossings, alternating downward and upward sweeps sort each layer by its neighbors' barycenter.
fn assign_coordinates(
    mut layers: Vec<Vec<usize>>,
    edge_paths: &[Vec<usize>],
    total_width: usize,
    positions: &mut [NodePosition],
) {
    let mut predecessors = vec![Vec::new(); positions.len()];
    let mut successors = vec![Vec::new(); positions.len()];
    for &[source, target] in edge_paths.iter().flat_map(|path| path.array_windows()) {
        predecessors[target].push(source);
        successors[source].push(target);
    }
    for sweep in 0..ORDERING_SWEEP_COUNT {
        let is_downward = sweep % 2 == 0;
        let neighbors = if is_downward { &predecessors } else { &successors };
        for offset in 0..layers.len() {
            let layer_index = if is_downward { offset } else { layers.len() - 1 - offset };
            let layer = &mut layers[layer_index];
            layer.sort_by_cached_key(|index| {
                let x_sum: usize = neighbors[*index].iter().map(|neighbor| positions[*neighbor].x).sum();
                x_sum.checked_div(neighbors[*index].len()).unwrap_or(positions[*index].x)
            });
            let mut left = (total_width - compute_layer_width(layer, positions)) / 2;
            for index in layer {
                let position = &mut positions[*index];
                position.x = left + (position.width + HORIZONTAL_GAP) / 2;
                position.y = MARGIN + layer_index * (NODE_HEIGHT + VERTICAL_GAP);
                left += position.width + HORIZONTAL_GAP;
            }
        }
    }
}

fn compute_node_width(node: &DisplayNode) -> usize {
    const LABEL_CHAR_WIDTH: usize = 8;
    const DETAIL_CHAR_WIDTH: usize = 7;
    const MIN_TEXT_WIDTH: usize = 56;
    const PADDING: usize = 12;
    let count_chars = |text: &str| text.chars().count().min(MAX_LABEL_CHARS);
    let text_width = (count_chars(&node.label) * LABEL_CHAR_WIDTH).max(count_chars(&node.detail) * DETAIL_CHAR_WIDTH);
    text_width.max(MIN_TEXT_WIDTH) + 2 * PADDING
}

fn compute_layer_width(layer: &[usize], positions: &[NodePosition]) -> usize {
    layer.iter().map(|index| positions[*index].width + HORIZONTAL_GAP).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_do_not_overlap_and_edges_point_downward() {
        let mut rng = fastrand::Rng::with_seed(3);
        for node_count in 0..60 {
            let generate_node = |index: usize| DisplayNode {
                id: index.to_string(),
                label: "x".repeat(rng.usize(1..50)),
                step_index: index,
                detail: String::new(),
                dependencies: (0..index).filter(|_| rng.u8(..10) == 0).collect(),
                is_in_loop: false,
            };
            let nodes: Vec<_> = (0..node_count).map(generate_node).collect();
            let Layout { positions, edge_paths, width, height } = Layout::new(&nodes);
            for (index, a) in positions.iter().enumerate() {
                assert!(a.x >= a.width / 2 && a.x + a.width / 2 <= width && a.y + NODE_HEIGHT <= height);
                assert!(positions[..index].iter().all(|b| a.y != b.y || a.x.abs_diff(b.x) > (a.width + b.width) / 2));
            }
            for &[source, target] in edge_paths.iter().flat_map(|path| path.array_windows()) {
                assert!(positions[source].y < positions[target].y);
            }
        }
    }
}
