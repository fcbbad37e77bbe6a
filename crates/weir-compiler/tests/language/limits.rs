//! No source makes the compiler panic, hang or overflow its stack.

use fastrand::Rng;

use crate::{collect_error_codes, compile_files, compile_or_panic, compile_source};

#[test]
fn sources_that_exceed_a_limit_are_rejected() {
    let aliases: String = (1..40).map(|level| format!("  a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    let doubling: String = (1..80).map(|n| format!("  - {{ id: s{n}, use: set, with: {{ a: '${{{{ steps.s{0}.output }}}}', b: '${{{{ steps.s{0}.output }}}}' }} }}\n", n - 1)).collect();
    let body: String = (0..300).map(|n| format!("{{ id: s{n}, use: noop }}, ")).collect();
    let sources = [
        format!("steps: []\noutput: {}", "[".repeat(100_000)),
        format!("steps: []\noutput:\n  {}1", "- ".repeat(100_000)),
        format!("steps: []\noutput: ${{{{ {}1 }}}}", "(".repeat(100_000)),
        format!("steps: []\noutput:\n  a0: &a0 [x]\n{aliases}"),
        format!("steps:\n  - {{ id: s0, use: set }}\n{doubling}"),
        format!("steps: [{{ id: l, max: 1000, until: false, repeat: [{body}] }}]"),
    ];
    for source in sources {
        let mut error_codes = collect_error_codes(&compile_source(&source));
        error_codes.dedup();
        assert_eq!(error_codes, ["limit_exceeded"], "{source:.60}");
    }
}

#[test]
fn long_chains_and_loops_are_checked_exactly() {
    let format_step = |n: usize| {
        format!(
            "  - {{ id: s{n}, use: set, when: '${{{{ inputs.n > {n} }}}}', with: {{ v: '${{{{ steps.s{}.output.v }}}}' }} }}\n",
            n - 1
        )
    };
    let chain = format!(
        "inputs: {{ n: number }}\nsteps:\n  - {{ id: s0, use: set, with: {{ v: 1 }} }}\n{}",
        (1..=10_000).map(format_step).collect::<String>()
    );
    compile_or_panic(&format!(
        "{chain}output: \"${{{{ steps.s10000.status == 'succeeded' ? steps.s1.output.v : 0 }}}}\""
    ));
    assert_eq!(
        collect_error_codes(&compile_source(&format!("{chain}output: ${{{{ steps.s10000.output.v }}}}"))),
        ["unguarded_skip"]
    );
    compile_or_panic(
        "steps: [{ id: l, max: 1000, until: '${{ steps.x.output.v > 5 }}', repeat: [{ id: x, use: set, with: { v: '${{ (previous.x.output.v ?? 0) + 1 }}' } }] }]\noutput: ${{ steps.x.output.v }}",
    );
}

#[test]
fn mutated_flows_produce_renderable_diagnostics() {
    let flow: Vec<char> = include_str!("../../../../examples/repo-check/flow.yaml").chars().collect();
    let mut rejected_count = 0;
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let mut mutated = flow.clone();
        for _ in 0..rng.usize(1..4) {
            let index = rng.usize(..mutated.len() - 20);
            let replacement =
                ["", "é", "\n", "\t", "{", "}}", "${{", "'", "\"", ": ", "&a", "*a", "- ", "“", "\\", "#", "null"]
                    [rng.usize(..17)];
            mutated.splice(index..index + rng.usize(..12), replacement.chars());
        }
        let source: String = mutated.into_iter().collect();
        let files = [
            ("flow.yaml", &*source),
            ("report.md.hbs", "{{verdict}}"),
            ("scripts/find-lines.sh", ""),
            ("scripts/large-files.sh", ""),
        ];
        if let Err(errors) = compile_files(&files) {
            rejected_count += 1;
            assert!(!errors.is_empty() && errors.iter().all(|error| error.render().contains("error")), "seed {seed}");
        }
    }
    assert!((200..400).contains(&rejected_count), "{rejected_count} of 400 mutated flows were rejected");
}
