//! Any source produces diagnostics that render, or a flow that loads and whose YAML compiles to the same digest.

#![no_main]

use std::path::Path;

use weir_compiler::{CompiledFlow, Diagnostic, emit, workspace::MemoryWorkspace};
use weir_spec::Program;

const SUBFLOW_SOURCE: &str = "name: used\ninputs: { n: number }\nsteps: []\noutput: ${{ inputs.n }}";

fn compile_source(text: &str) -> Result<CompiledFlow, Vec<Diagnostic>> {
    let files =
        [("flow.yaml", text), ("used.yaml", SUBFLOW_SOURCE), ("prompt.md", "{{n}} {{#each l}}{{this}}{{/each}}")];
    weir_compiler::compile_flow(&mut MemoryWorkspace::new(files), Path::new("flow.yaml"))
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    match compile_source(text) {
        Err(diagnostics) => {
            assert!(diagnostics.iter().map(Diagnostic::render).map(|text| text.len()).sum::<usize>() > 0)
        }
        Ok(CompiledFlow { spec, bundle, .. }) => {
            let yaml = emit::to_yaml(&spec);
            let round_tripped =
                compile_source(&yaml).unwrap_or_else(|diagnostics| panic!("{}\n{yaml}", diagnostics[0].render()));
            assert_eq!(round_tripped.spec.to_canonical_json(), spec.to_canonical_json());
            Program::new(bundle).unwrap();
        }
    }
});
