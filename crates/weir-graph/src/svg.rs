//! Renders a graph as inline SVG. It inherits its color from the page, and each node has a `data-step` attribute.

use std::fmt::Write;

use handlebars::html_escape;

use crate::{
    graph::{DisplayGraph, DisplayNode},
    layout::{Layout, MARGIN, MAX_LABEL_CHARS, NODE_HEIGHT, NodePosition, VERTICAL_GAP},
    limits::MAX_DRAWN_STEPS,
};

/// A wider graph has the CSS class `wide`, so that a page scrolls it instead of scaling it down until it is illegible.
const MAX_SCALED_WIDTH: usize = 640;
/// The width needed by the footer that counts the omitted nodes.
const FOOTER_WIDTH: usize = 200;
const ARROWHEAD_LENGTH: usize = 6;

/// The attributes of the `<a>` element around a node.
pub struct NodeLink {
    pub href: String,
    pub class: String,
}

impl DisplayGraph {
    pub fn to_svg(&self) -> String {
        self.to_svg_with_links(|_| None)
    }

    /// Renders the graph, calling `build_link` with the index of each rendered node.
    pub fn to_svg_with_links(&self, build_link: impl Fn(usize) -> Option<NodeLink>) -> String {
        let nodes = &self.nodes[..self.nodes.len().min(MAX_DRAWN_STEPS)];
        let omitted_count = self.nodes.len() - nodes.len();
        let Layout { positions, edge_paths, mut width, mut height } = Layout::new(nodes);
        if omitted_count > 0 {
            width = width.max(FOOTER_WIDTH);
            height += VERTICAL_GAP;
        }
        let wide_class = if width > MAX_SCALED_WIDTH { " wide" } else { "" };
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" class="graph{wide_class}" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" aria-label="The steps of the flow" font-family="ui-monospace, monospace" font-size="13" text-anchor="middle" fill="currentColor">"#
        );
        for edge_path in &edge_paths {
            write_edge(&mut svg, edge_path, &positions);
        }
        for (index, (node, position)) in nodes.iter().zip(&positions).enumerate() {
            write_node(&mut svg, node, position, build_link(index));
        }
        if omitted_count > 0 {
            let x = width / 2;
            let y = height - MARGIN;
            let _ = write!(svg, "\n<text x=\"{x}\" y=\"{y}\">and {omitted_count} more steps</text>");
        }
        svg + "\n</svg>"
    }
}

fn write_edge(svg: &mut String, edge_path: &[usize], positions: &[NodePosition]) {
    let source = &positions[edge_path[0]];
    let mut x = source.x;
    let mut y = source.y + NODE_HEIGHT;
    let _ = write!(svg, "\n<path class=\"edge\" d=\"M{x} {y}");
    for position in edge_path[1..].iter().map(|index| &positions[*index]) {
        let end_y = position.y - ARROWHEAD_LENGTH;
        let control_y = (y + end_y) / 2;
        let _ = write!(svg, "C{x} {control_y} {0} {control_y} {0} {end_y}", position.x);
        let is_dummy = position.width == 0;
        x = position.x;
        y = if is_dummy { position.y + NODE_HEIGHT } else { position.y };
        let _ = write!(svg, "V{y}");
    }
    let _ = write!(
        svg,
        r#"m-4 -{ARROWHEAD_LENGTH}l4 {ARROWHEAD_LENGTH}l4 -{ARROWHEAD_LENGTH}" fill="none" stroke="currentColor" opacity=".5"/>"#
    );
}

fn write_node(svg: &mut String, node: &DisplayNode, position: &NodePosition, link: Option<NodeLink>) {
    svg.push('\n');
    if let Some(NodeLink { href, class }) = &link {
        let _ = write!(svg, r#"<a href="{}" class="{}" tabindex="-1">"#, html_escape(href), html_escape(class));
    }
    let id = html_escape(&node.id);
    let label = html_escape(&truncate_label(&node.label));
    let detail = html_escape(&truncate_label(&node.detail));
    let dash_attribute = if node.is_in_loop { r#" stroke-dasharray="5 3""# } else { "" };
    let NodePosition { x, y, width } = position;
    let left = x - width / 2;
    let label_y = y + 19;
    let detail_y = y + 35;
    let _ = write!(
        svg,
        r#"<g class="step" data-step="{id}"><title>{id}</title><rect x="{left}" y="{y}" width="{width}" height="{NODE_HEIGHT}" rx="7" fill-opacity=".06" stroke="currentColor"{dash_attribute}/><text x="{x}" y="{label_y}">{label}</text><text x="{x}" y="{detail_y}" font-size="11" opacity=".7">{detail}</text></g>"#
    );
    if link.is_some() {
        svg.push_str("</a>");
    }
}

fn truncate_label(text: &str) -> String {
    if text.chars().count() > MAX_LABEL_CHARS { format!("{text:.0$}…", MAX_LABEL_CHARS - 1) } else { text.into() }
}
