//! Tests every code block in the README and the manual. CONTRIBUTING.md describes how each kind is tested.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::Stdio,
};

use regex::Regex;
use serde_json::{Value, json};

use super::{
    examples::{copy_examples, run_git},
    page::{Block, Page},
    session::ShellSession,
};
use crate::support::{ChildGuard, TestDir, skip_test};

/// The compiler's own tests compile each example on this page, and compare the diagnostic code.
const DIAGNOSTICS_PAGE: &str = "diagnostics.md";

#[test]
fn every_snippet_behaves_as_documented() {
    let pages = Page::read_all(&["README.md", "docs"]);
    std::thread::scope(|scope| {
        for page in pages.iter().filter(|page| !page.path.ends_with(DIAGNOSTICS_PAGE) && !page.blocks.is_empty()) {
            scope.spawn(|| run_page(page));
        }
    });
}

/// Runs the blocks of `page` in order, in a git repository that contains the examples.
fn run_page(page: &Page) {
    let test_dir = TestDir::new();
    copy_examples(&test_dir);
    run_git(&test_dir, &["init", "-q"]);
    run_git(&test_dir, &["add", "."]);
    let mut session = ShellSession::new(&test_dir);
    for block in page.blocks.iter().filter(|block| !block.is_exempt) {
        let Block { location, text, .. } = block;
        if text.contains("curl ") && !Path::new("/usr/bin/curl").exists() {
            return skip_test(&format!("{location} and the blocks after it need curl"));
        }
        if let Some(file) = block.file() {
            test_dir.write(file, text);
        }
        match (block.language(), block.file()) {
            ("text", _) => {}
            ("sh", _) => {
                for line in text.lines().filter(|line| !line.is_empty()) {
                    session.run_command(location, line, None);
                }
            }
            ("console", _) => {
                for entry in format!("\n{text}").split("\n$ ").skip(1) {
                    let (command, expected_output) = entry.split_once('\n').unwrap_or((entry, ""));
                    session.run_command(location, command, Some(expected_output));
                }
            }
            ("yaml" | "ts", Some(file)) => {
                assert_block_exit_code(&test_dir, block, &["check", file], if block.expects_errors() { 2 } else { 0 })
            }
            ("yaml", None) => check_and_run_flow(&test_dir, block, "snippet.yaml", &complete_yaml_flow(text)),
            ("ts", None) => check_and_run_flow(&test_dir, block, "snippet/flow.ts", &complete_typescript_flow(text)),
            // A run parses the entire configuration, and starts none of its servers.
            ("toml", _) => assert_block_exit_code(
                TestDir::with_flow("steps: []").write("weir.toml", text),
                block,
                &["run", "."],
                0,
            ),
            ("json", _) => {
                let value: Value = serde_json::from_str(text).unwrap_or_else(|error| panic!("{location}: {error}"));
                if let Some(server) = value.pointer("/mcpServers/weir") {
                    call_as_mcp_client(&test_dir, server);
                }
            }
            (other, _) => panic!("{location}: nothing runs `{other}`; put `<!-- not run: REASON -->` before the block"),
        }
    }
}

fn assert_block_exit_code(test_dir: &TestDir, block: &Block, arguments: &[&str], expected_code: i32) {
    let output = test_dir.run_weir(arguments);
    assert_eq!(output.code, expected_code, "{}: weir {}:\n{}", block.location, arguments.join(" "), output.stderr);
}

/// Wraps a list of steps in a flow, which declares each referenced input as a string.
fn complete_yaml_flow(text: &str) -> String {
    if !text.starts_with("- ") {
        return text.into();
    }
    let input_reference = Regex::new(r"inputs\.(\w+)").unwrap();
    let declare_input =
        |captures: regex::Captures| (captures[1].to_owned(), json!({"type": "string", "default": "sample"}));
    format!(
        "name: snippet\ninputs: {}\nsteps:\n{text}",
        Value::from_iter(input_reference.captures_iter(text).map(declare_input))
    )
}

fn complete_typescript_flow(text: &str) -> String {
    if text.contains("defineFlow") {
        return text.into();
    }
    format!(
        "import {{ defineFlow, step, z }} from 'weir';\nexport default defineFlow({{ name: 'it', steps: {{{text}}} }});"
    )
}

/// A flow that would call a server or a model is only checked.
fn check_and_run_flow(test_dir: &TestDir, block: &Block, file: &str, flow: &str) {
    assert_block_exit_code(test_dir.write(file, flow), block, &["check", file], 0);
    let report = test_dir.run_json(&["inspect", file], 0);
    let is_local = |effect: &Value| effect == "host:write" || effect == "fs:read";
    if report["effects"].as_array().unwrap().iter().all(is_local) {
        let output = test_dir.run_weir(&["run", file]);
        assert!(
            [0, 75].contains(&output.code),
            "{}: the run neither completed nor parked:\n{}",
            block.location,
            output.stderr
        );
    }
}

/// Starts the server from an MCP client's configuration, and calls its first tool.
fn call_as_mcp_client(test_dir: &TestDir, server: &Value) {
    assert_eq!(server["command"], "weir");
    let expand_path =
        |argument: &Value| argument.as_str().unwrap().replace("/path/to/project", test_dir.path().to_str().unwrap());
    let mut command = test_dir.weir_command(&[]);
    let working_dir = TestDir::new();
    command.current_dir(working_dir.path()).args(server["args"].as_array().unwrap().iter().map(expand_path));
    let mut server = ChildGuard::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut input = server.child.stdin.take().unwrap();
    let output = server.child.stdout.take().unwrap();
    let mut responses = BufReader::new(output).lines();
    let mut send_request = |id: u8, method: &str, params: Value| {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).unwrap();
        serde_json::from_str::<Value>(&responses.next().unwrap().unwrap()).unwrap()["result"].take()
    };
    let client = json!({"name": "reader", "version": "1"});
    send_request(1, "initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}));
    let tool = send_request(2, "tools/list", json!({}))["tools"][0]["name"].take();
    let result = send_request(3, "tools/call", json!({"name": tool, "arguments": {}}));
    assert_eq!(result["structuredContent"]["terminal"]["terminal_reason"], "success", "{result}");
}
