//! Compiler tests on in-memory sources.

mod diagnostics;
mod digests;
mod docs;
mod limits;
mod output_files;
mod scripts;
mod types;

use weir_compiler::{CompiledFlow, Diagnostic, workspace::MemoryWorkspace};

fn compile_files(files: &[(&str, &str)]) -> Result<CompiledFlow, Vec<Diagnostic>> {
    weir_compiler::compile_flow(&mut MemoryWorkspace::new(files.iter().copied()), files[0].0.as_ref())
}

/// Compiles `source`, appending a `name` field if it has none.
fn compile_source(source: &str) -> Result<CompiledFlow, Vec<Diagnostic>> {
    compile_files(&[(
        "flow.yaml",
        &if source.contains("name\": ") || source.contains("name: example") {
            source.into()
        } else {
            format!("{source}\nname: test\n")
        },
    )])
}

fn collect_error_codes(result: &Result<CompiledFlow, Vec<Diagnostic>>) -> Vec<&'static str> {
    result.as_ref().err().into_iter().flatten().map(|diagnostic| diagnostic.code.into()).collect()
}

#[track_caller]
fn compile_or_panic(source: &str) -> CompiledFlow {
    compile_source(source).unwrap_or_else(|diagnostics| panic!("{}\nin:\n{source:.2000}", diagnostics[0].render()))
}
