//! Collisions among the names of artifacts and handoffs.

use weir_compiler::{DiagnosticCode, Severity};

use crate::compile_files;

const CHILD_FLOW: &str = "name: child\nsteps: [{ id: inner, use: set, artifact: a }]";
const HANDOFF_FLOW: &str = "name: child\nsteps: [{ id: inner, use: set, handoff: h }]";

/// Compiles a flow with `steps`, and returns the severity of each diagnostic, all of which must be name collisions.
#[track_caller]
fn list_collision_severities(steps: &str) -> Vec<Severity> {
    let source = format!("name: f\ninputs: {{ flag: boolean, mode: string }}\nsteps: [{steps}]");
    let result = compile_files(&[("flow.yaml", &source), ("child.yaml", CHILD_FLOW), ("handoff.yaml", HANDOFF_FLOW)]);
    let (Ok(diagnostics) | Err(diagnostics)) = result.map(|compiled| compiled.warnings);
    assert!(diagnostics.iter().all(|diagnostic| diagnostic.code == DiagnosticCode::NameCollision), "{diagnostics:?}");
    diagnostics.iter().map(|diagnostic| diagnostic.severity).collect()
}

#[test]
fn two_steps_share_a_name_only_if_no_value_is_lost() {
    let cases = [
        ("artifact: a", "artifact: a", true),
        ("artifact: a", "artifact: a, needs: x", true),
        ("artifact: a", "artifact: A", true),
        ("artifact: a", "artifact: a, foreach: [1]", true),
        ("artifact: a", "handoff: a", false),
        ("artifact: a", "artifact: result.json", true),
        ("artifact: a, when: '${{ inputs.flag }}'", "artifact: a, when: '${{ !inputs.flag }}'", false),
        ("artifact: a, when: \"${{ inputs.mode == 'x' }}\"", "artifact: a, when: \"${{ inputs.mode == 'y' }}\"", false),
        ("artifact: a, when: \"${{ inputs.mode == 'x' }}\"", "artifact: a, when: \"${{ inputs.mode != 'y' }}\"", true),
        ("artifact: a, on_error: continue", "artifact: a, when: \"${{ steps.x.status == 'failed' }}\"", false),
        ("artifact: a", "artifact: a, always: true, when: \"${{ steps.x.status == 'failed' }}\"", false),
        ("artifact: a", "artifact: a, always: true, when: \"${{ steps.z.status == 'failed' }}\"", true),
        ("handoff: h", "handoff: h", true),
        ("handoff: h", "handoff: h, needs: x", false),
        ("handoff: h", "handoff: H, needs: x", true),
        ("handoff: h", "handoff: h/inner", false),
        ("handoff: h", "handoff: h.json/inner, needs: x", true),
        ("handoff: [h, h]", "handoff: other", false),
        ("handoff: [h, H]", "handoff: other", true),
    ];
    for (left, right, collides) in cases {
        let steps = format!("{{ id: x, use: set, {left} }}, {{ id: y, use: set, {right} }}, {{ id: z, use: set }}");
        assert_eq!(list_collision_severities(&steps), Vec::from_iter(collides.then_some(Severity::Error)), "{steps}");
    }
}

#[test]
fn loops_and_sub_flows_are_checked_under_their_final_names() {
    let build_loop = |body| format!("{{ id: poll, repeat: [{body}], until: '${{{{ inputs.flag }}}}', max: 3 }}");
    let add_artifact = |steps: &str, name| format!("{steps}, {{ id: other, use: set, artifact: {name} }}");
    let numbered_loop = build_loop("{ id: x, use: set, artifact: 'r${{ round }}' }");
    let child = "{ id: child, use: ./child.yaml }";
    let items = "{ id: each, use: ./child.yaml, foreach: [1, 2] }";
    let error = Some(Severity::Error);
    let warning = Some(Severity::Warning);
    let cases = [
        (build_loop("{ id: x, use: set, artifact: a, handoff: h }"), None),
        (build_loop("{ id: x, use: set, artifact: a }, { id: y, use: set, artifact: a }"), error),
        (add_artifact(&numbered_loop, "r2"), error),
        (add_artifact(&numbered_loop, "r4"), None),
        (add_artifact(child, "a"), None),
        (add_artifact(child, "child.a"), error),
        (add_artifact(items, "each.7.a"), error),
        (add_artifact(items, "each.07.a"), None),
        (format!("{child}, {{ id: again, use: ./child.yaml }}"), None),
        (format!("{child}, {{ id: Child, use: ./child.yaml }}"), error),
        ("{ id: x, use: ./handoff.yaml }, { id: y, use: ./handoff.yaml }".into(), warning),
        ("{ id: x, use: ./handoff.yaml }, { id: y, use: ./handoff.yaml, needs: x }".into(), None),
        ("{ id: x, use: ./handoff.yaml, foreach: [1, 2] }".into(), warning),
        ("{ id: x, use: ./handoff.yaml, foreach: [1, 2], concurrency: 1 }".into(), None),
    ];
    for (steps, expected) in cases {
        assert_eq!(list_collision_severities(&steps), Vec::from_iter(expected), "{steps}");
    }
}
