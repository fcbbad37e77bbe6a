//! Progress, failures, help and completions.

use std::{
    io::Read,
    process::{Command, Stdio},
};

use crate::support::{ChildGuard, CommandOutput, TestDir, require_tool_path, weir_binary};

/// The last `foreach` item blocks until the file `go` exists.
const FAN_OUT_FLOW: &str = r#"
steps:
  - id: each
    use: script
    foreach: ${{ range(4) }}
    with: { shell: 'until test $N != 3 -o -e go; do sleep 0.05; done', env: { N: '${{ item }}' } }
  - { id: print, use: script, with: { shell: 'printf "\033[2Jhalf way\n"; until test -e go; do sleep 0.05; done' } }
"#;

/// Returns the lines that remain on a terminal after it has interpreted `received`.
fn render_screen(received: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for line in received.replace("\x1b[?7l", "").replace("\x1b[?7h", "").split("\r\n") {
        let mut text = line;
        while let Some((height, rest)) = text.strip_prefix("\r\x1b[").and_then(|rest| rest.split_once("A\x1b[J")) {
            lines.truncate(lines.len() - height.parse::<usize>().unwrap());
            text = rest;
        }
        lines.push(text.trim().into());
    }
    lines
}

#[test]
fn a_terminal_redraws_progress_and_retains_only_results() {
    let Some(script) = require_tool_path("WEIR_TEST_SCRIPT") else { return };
    let test_dir = TestDir::with_flow(FAN_OUT_FLOW);
    let mut command = test_dir.build_command(script);
    command.args(["-qec", "stty cols 100 rows 30; exec \"$WEIR\" run flow.yaml", "/dev/null"]);
    command.env("WEIR", weir_binary()).env("TERM", "xterm").env("NO_COLOR", "1");
    let mut process = ChildGuard::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut output = process.child.stdout.take().unwrap();
    let mut received = Vec::new();
    let mut buffer = [0; 4096];
    while !["3/4", "half way", "0 of 2 steps"].iter().all(|text| String::from_utf8_lossy(&received).contains(text)) {
        let length = output.read(&mut buffer).unwrap();
        assert!(length > 0 && received.len() < 200_000, "{}", String::from_utf8_lossy(&received));
        received.extend(&buffer[..length]);
    }
    test_dir.write("go", "");
    output.read_to_end(&mut received).unwrap();
    assert_eq!(process.wait_for_exit_code(), 0);
    let received = String::from_utf8(received).unwrap();
    assert!(
        !received.contains("\x1b[2J") && !received.contains("\x1b[0m"),
        "neither a step's escape codes nor colours"
    );
    let screen = render_screen(&received);
    let first_words: Vec<_> =
        screen.iter().filter_map(|line| line.split(' ').next()).skip_while(|word| *word != "run").collect();
    assert_eq!(first_words[..4], ["run", "succeeded", "succeeded", "completed"], "{screen:#?}");
}

#[test]
fn piped_output_is_plain_and_a_failure_reports_its_location_cause_and_next_command() {
    let test_dir = TestDir::with_flow(
        "steps:\n  - id: build\n    use: script\n    with: { shell: 'sleep 0.3; echo no such target >&2; exit 2' }",
    );
    let output = test_dir.run_weir(&["run", "flow.yaml"]).assert_exit_code(1);
    let output = output
        .assert_stderr_contains("failed build")
        .assert_stderr_contains("flow.yaml:3")
        .assert_stderr_contains("3 │ - id: build")
        .assert_stderr_contains("no such target")
        .assert_stderr_contains("next weir resume ");
    assert!(!output.stderr.contains(['\x1b', '\r']));
}

#[test]
fn every_command_has_an_example() {
    let test_dir = TestDir::new();
    let help = test_dir.run_ok(&["--help"]).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let mut names: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(names.len() > 20, "{help}");
    names.retain(|name| !test_dir.run_ok(&[name, "--help"]).stdout.contains("Example"));
    assert_eq!(names, [] as [&str; 0]);
}

#[test]
fn bash_completes_commands_and_options() {
    let test_dir = TestDir::new();
    test_dir.write("weir.bash", test_dir.run_ok(&["completions", "bash"]).stdout);
    for (command_line, expected) in [("weir resu", "resume\n"), ("weir resume --ret", "--retry\n")] {
        let script = format!(
            ". ./weir.bash; COMP_WORDS=({command_line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _weir weir \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(
            CommandOutput::capture(Command::new("bash").args(["-c", &script]).current_dir(test_dir.path())).stdout,
            expected
        );
    }
    for shell in ["zsh", "fish"] {
        assert!(test_dir.run_ok(&["completions", shell]).stdout.contains("max-cost"));
    }
}

/// An operating system command, a style that conceals text, a C1 control sequence and a right-to-left override.
const CONTROL_TEXT: &str = "a\x1b]b\x1b[8mc\u{9b}d\u{202e}e";
const ESCAPED_CONTROL_TEXT: &str = r"a\u001b]b\u001b[8mc\u009bd\u202ee";

const CONTROL_TEXT_FLOW: &str = r#"
inputs: { text: string }
steps:
  - { id: print, use: script, with: { run: [printf, '%s', '${{ inputs.text }}'] } }
  - { id: ok, use: approve, needs: [print], with: { message: '${{ inputs.text }}' } }
  - id: choose
    use: ask
    needs: [ok]
    with: { questions: [{ id: q, kind: select, label: '${{ inputs.text }}', options: ['${{ inputs.text }}'] }] }
output: ${{ steps.choose.output.q }}
"#;

#[test]
fn a_terminal_displays_control_characters_as_escapes_and_a_pipe_receives_exact_data() {
    let Some(script) = require_tool_path("WEIR_TEST_SCRIPT") else { return };
    let invalid_flow = format!("name: bad\nsteps: [{{ id: a, use: \"{ESCAPED_CONTROL_TEXT}\" }}] # \u{202e}");
    let test_dir = TestDir::with_flow(CONTROL_TEXT_FLOW).with_file("invalid.yaml", invalid_flow);
    // Each case has the arguments, the typed input, and the minimum number of occurrences of the text.
    let cases = [
        ("run flow.yaml --text \"$TEXT\"", "y\n1\n", 4),
        ("show", "", 1),
        ("show --format json", "", 1),
        ("logs", "", 1),
        ("show \"$TEXT\"", "", 1),
        ("check invalid.yaml", "", 2),
    ];
    for (arguments, input, expected_count) in cases {
        test_dir.write("typed", input);
        let mut command = test_dir.build_command(&script);
        command.args(["-qec", &format!("exec \"$WEIR\" {arguments}"), "/dev/null"]);
        command.env("WEIR", weir_binary()).env("TEXT", CONTROL_TEXT).env("TERM", "xterm");
        let output = command.stdin(std::fs::File::open(test_dir.join("typed")).unwrap()).output().unwrap();
        let received = String::from_utf8(output.stdout).unwrap();
        assert!(received.matches(ESCAPED_CONTROL_TEXT).count() >= expected_count, "{arguments}: {received:?}");
        for sequence in ["\x1b]", "\x1b[8m", "\u{9b}", "\u{202e}"] {
            assert!(!received.contains(sequence), "{arguments}: {received:?}");
        }
        assert_eq!(received.contains("\x1b[0m"), !arguments.ends_with("json"), "Weir's own styles: {received:?}");
    }
    assert!(test_dir.run_ok(&["show"]).stdout.contains(ESCAPED_CONTROL_TEXT));
    assert!(test_dir.run_ok(&["show", "--format", "json"]).stdout.contains("c\u{9b}d\u{202e}e"));
}
