//! The examples of `weir explain` match the compiler's behavior.

use strum::VariantArray;
use weir_compiler::{DiagnosticCode, explain};

use crate::compile_files;

fn extract_code_blocks(markdown: &str) -> Vec<&str> {
    markdown.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1).collect()
}

fn list_diagnostic_codes(source: &str) -> Vec<DiagnosticCode> {
    let (Ok(diagnostics) | Err(diagnostics)) = compile_files(&[("flow.yaml", source)]).map(|flow| flow.warnings);
    diagnostics.iter().map(|diagnostic| diagnostic.code).collect()
}

#[test]
fn each_diagnostic_code_has_a_failing_and_a_passing_example() {
    for code in DiagnosticCode::VARIANTS {
        let [failing_example, passing_example] = extract_code_blocks(explain::get_explanation(*code))[..] else {
            panic!("{code:?} needs two examples")
        };
        assert_eq!(list_diagnostic_codes(failing_example), [*code]);
        assert!(list_diagnostic_codes(passing_example).is_empty(), "{passing_example}");
    }
}
