//! The display graph of a compiled flow.

use std::path::Path;

use weir_compiler::workspace::MemoryWorkspace;
use weir_graph::DisplayGraph;
use weir_spec::Program;

#[test]
fn loop_iterations_collapse_into_one() {
    let flow = r#"
name: f
steps:
  - { id: start, use: set, with: { n: 1 } }
  - id: poll
    repeat:
      - { id: a, use: set, with: { n: "${{ (previous.b.output.n ?? steps.start.output.n) + 1 }}" } }
      - { id: b, use: set, with: { n: "${{ steps.a.output.n }}" } }
    until: ${{ steps.b.output.n > 3 }}
    every: 1s
    max: 50
  - { id: end, use: set, with: { n: "${{ steps.b.output.n }}" } }
"#;
    let compiled =
        weir_compiler::compile_flow(&mut MemoryWorkspace::new([("f.yaml", flow)]), Path::new("f.yaml")).unwrap();
    let graph = DisplayGraph::from_program(&Program::new(compiled.bundle).unwrap());
    let ids: Vec<_> = graph.nodes.iter().map(|node| &*node.id).collect();
    assert_eq!(ids, ["poll.*", "start", "poll.*.a", "poll.*.b", "poll", "end"]);
    assert_eq!(graph.nodes[0].detail, "repeat, up to 50 rounds");
    let svg = graph.to_svg();
    assert_eq!((svg.matches("data-step=").count(), svg.matches("class=\"edge\"").count()), (6, 5));
}

#[test]
fn loop_that_reads_another_depends_on_its_end_node() {
    let flow = r#"
name: f
steps:
  - { id: xs, max: 3, until: "${{ round == 2 }}", repeat: [{ id: x, use: set, with: { n: 1 } }] }
  - { id: ys, max: 3, until: "${{ round == 2 }}", repeat: [{ id: y, use: set, with: { n: "${{ steps.x.output.n }}" } }] }
"#;
    let compiled =
        weir_compiler::compile_flow(&mut MemoryWorkspace::new([("f.yaml", flow)]), Path::new("f.yaml")).unwrap();
    let graph = DisplayGraph::from_program(&Program::new(compiled.bundle).unwrap());
    let ids: Vec<_> = graph.nodes.iter().map(|node| &*node.id).collect();
    assert_eq!(ids, ["xs.*", "ys.*", "xs.*.x", "xs", "ys.*.y", "ys"]);
    assert_eq!(graph.nodes[4].dependencies, [1, 3]);
}
