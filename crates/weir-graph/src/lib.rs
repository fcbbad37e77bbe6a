//! A flow's display graph, its layered layout, and its SVG rendering.

mod graph;
mod layout;
pub mod limits;
mod svg;

pub use graph::{DisplayGraph, DisplayNode};
pub use svg::NodeLink;
