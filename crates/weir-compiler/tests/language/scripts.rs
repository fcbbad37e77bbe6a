//! The lints of `script` steps, and the files that those steps bundle.

use serde_json::json;
use weir_compiler::{Diagnostic, DiagnosticCode, DiagnosticCode::*, Severity};

use crate::compile_files;

fn list_diagnostics(steps: &str) -> Vec<Diagnostic> {
    let result = compile_files(&[("flow.yaml", &format!("name: test\nsteps:\n{steps}"))]);
    let (Ok(diagnostics) | Err(diagnostics)) = result.map(|flow| flow.warnings);
    diagnostics
}

#[track_caller]
fn assert_script_errors(scripts: &[&str], expected_codes: &[DiagnosticCode]) {
    for script in scripts {
        let diagnostics =
            list_diagnostics(&format!("- {}", json!({"id": "a", "use": "script", "with": {"shell": script}})));
        assert_eq!(Vec::from_iter(diagnostics.iter().map(|diagnostic| diagnostic.code)), expected_codes, "{script}");
        assert!(diagnostics.iter().all(Diagnostic::is_error), "{script}");
    }
}

#[test]
fn bash_syntax_requires_a_bash_shebang() {
    let scripts = [
        "if [[ -n $A ]]; then true; fi",
        "true && source ./env",
        "if [ \"$A\" == b ]; then true; fi",
        "names=(a b)",
        "names+=c",
        "cat <<< text",
        "diff <(ls a) <(ls b)",
        "make &> log",
        "for ((i = 0; i < 3; i++)); do true; done",
        "mkdir -p out/{a,b}",
        "for i in {1..3}; do true; done",
        "echo \"${A//a/b}\"",
        "echo ${A:0:7}",
        "echo -e 'a\\tb'",
        "IFS=$'\\n'",
        "a=$(echo $RANDOM)",
        "echo $((RANDOM % 10))",
        "mkdir -p \"$PWD\"/{a,b}",
        "case a in a) [[ a ]];; esac",
        "cat <<END\ntext\nEND\n[[ a ]]",
    ];
    assert_script_errors(&scripts, &[BashSyntax]);
    for script in scripts {
        assert_script_errors(&[&format!("#!/bin/sh\n{script}")], &[BashSyntax]);
        assert_script_errors(&[&format!("#!/bin/bash\n{script}")], &[]);
    }
}

#[test]
fn a_posix_script_has_no_diagnostics() {
    let scripts = [
        "grep '[[:alpha:]]' file; tr -d [[:space:]]; echo \"[[ a ]] <<< $'\" source",
        "true # [[ a ]] | tee log",
        "cat <<-'END' > script\n[[ a ]]\nmake | tee log\n\tEND\ntrue",
        "echo ${A:-a/b} ${A%/*} ${#A} $((1 << 2)) $(( (1 + 2) * 3 )) '${A//a/b}' \\$RANDOM",
        "case $1 in source|let) true;; esac",
        "((cd a; ls) | wc -l)",
        "find . -exec rm {} + 2>&1; echo {\"a\":1,\"b\":2}",
        "echo \"$(jq '.a == \"(\"' file)\" == b",
        "echo $(date) | tee -a log; printf a | tee b | tee c",
        "set -eo pipefail; make | tee log",
        "make || tee log",
        "{ echo a; echo b; } | tee log; (echo a) | tee log; make | tee log > /dev/null || true",
        "source () { . \"$@\"; }; source ./env",
        "echo a | grep -E a{1,3}",
        "cat <<END\n  END\nsource a\nEND",
        "#!/usr/bin/env python3\nrows = [[ 1 ]]",
    ];
    assert_script_errors(&scripts, &[]);
}

#[test]
fn tee_requires_pipefail() {
    let scripts = [
        "make 2>&1 | tee log",
        "make |\n tee log",
        "(make) | tee log",
        "{ make; } | tee log",
        "echo | make | tee log",
        "make | /usr/bin/tee log",
        "{ make; echo a; } | tee log",
        "case a in a) make | tee log;; esac",
    ];
    assert_script_errors(&scripts, &[MissingPipefail]);
}

#[test]
fn each_quick_fix_removes_its_diagnostic() {
    let cases = [
        ("shell: |\n      true\n      [[ a ]]", BashSyntax, Severity::Error, 8),
        ("shell: make | tee log", MissingPipefail, Severity::Error, 6),
        ("shell: 'make | tee log'", MissingPipefail, Severity::Error, 6),
        ("shell: >\n      true # first\n      echo second", FoldedComment, Severity::Error, 6),
        ("shell: >-\n      #!/bin/bash\n      true", FoldedComment, Severity::Error, 6),
        ("run: [pwd]\noutput: ${{ 'a' != steps.a.output.stdout }}", TrailingNewline, Severity::Warning, 7),
        ("run: [pwd]\noutput: ${{ contains(['a'], steps.a.output.stdout) }}", TrailingNewline, Severity::Warning, 7),
    ];
    for (with, expected_code, expected_severity, expected_line) in cases {
        let mut steps = format!("- id: a\n  use: script\n  with:\n    {with}\n");
        let [diagnostic] = list_diagnostics(&steps).try_into().expect(with);
        let actual = (diagnostic.code, diagnostic.severity, diagnostic.line);
        assert_eq!(actual, (expected_code, expected_severity, expected_line), "{with}");
        let edit = &diagnostic.suggested_edits[0];
        let header_length = "name: test\nsteps:\n".len();
        steps.replace_range(edit.range.start - header_length..edit.range.end - header_length, &edit.replacement);
        assert!(list_diagnostics(&steps).is_empty(), "{steps}");
    }
}

#[test]
fn only_a_likely_mistake_is_reported() {
    let cases = [
        ("run: [ls, ~/data]", Some(LiteralTilde)),
        ("run: [ls, '~/${{ run.id }}']", Some(LiteralTilde)),
        ("run: [sh, -c, '[[ a ]]']", Some(BashSyntax)),
        ("run: [bash, -c, '[[ a ]]; make | tee log']", Some(MissingPipefail)),
        ("run: [ssh, host, ~/deploy]", None),
        ("run: [sh, -c, ~/deploy]", None),
        ("shell: >\n      # first\n      # second\n\n      echo '#'\n      third # fourth", None),
        ("run: [printf, a]\noutput: ${{ steps.a.output.stdout == 'a' }}", None),
        ("run: [pwd]\noutput: ${{ steps.a.output.stdout == '' || steps.a.output.stdout == 'a\\n' }}", None),
    ];
    for (with, expected_code) in cases {
        let diagnostics = list_diagnostics(&format!("- id: a\n  use: script\n  with:\n    {with}\n"));
        let actual = Vec::from_iter(diagnostics.iter().map(|diagnostic| (diagnostic.code, diagnostic.severity)));
        assert_eq!(actual, Vec::from_iter(expected_code.map(|code| (code, Severity::Warning))), "{with}");
    }
}
