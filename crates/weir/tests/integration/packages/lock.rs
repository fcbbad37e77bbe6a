//! `use: name@range`, and `weir.lock`.

use std::process::Command;

use crate::support::{CommandOutput, TestDir, TestRegistry, build_dependent_flow};

#[test]
fn a_package_goes_from_new_to_a_pinned_dependency() {
    let author = TestDir::new();
    author.publish_package("greet", "1.0.0").assert_exit_code(0);
    let registry = TestRegistry::serve_directory(author.registry_path());
    let user =
        TestDir::with_flow(&build_dependent_flow("mine", "greet@^1")).with_env("WEIR_REGISTRY", &registry.server.url);
    user.run_ok(&["install", "greet@^1"]);
    assert_eq!(
        user.run_ok(&["run", "flow.yaml"]).assert_stderr_contains("pinned greet@^1 to 1.0.0").parse_json()["greeting"],
        "Hello, world!"
    );
    let compute_digest = || user.run_ok(&["compile", "flow.yaml", "--check"]).stdout;
    let pinned = compute_digest();
    let lock = user.read("weir.lock");

    author.replace_text("greet/flow.yaml", "Hello", "Hi").publish_package("greet", "1.0.1").assert_exit_code(0);
    user.run_ok(&["upgrade"]);
    assert_eq!(user.list_installed_packages(), ["greet@1.0.1"]);
    assert_eq!(compute_digest(), pinned);
    user.remove(".cache");
    assert_eq!(compute_digest(), pinned);

    author.remove("registry").publish_package("greet", "1.0.0").assert_exit_code(0);
    let request_count = registry.server.request_count();
    assert_eq!(
        (compute_digest(), registry.server.request_count()),
        (pinned, request_count),
        "a warm cache needs no registry"
    );
    user.remove(".cache").run_weir(&["run", "flow.yaml"]).assert_exit_code(2).assert_stderr_contains("lock_mismatch");
    user.run_ok(&["install", "greet@1.0.0"]);
    user.run_weir(&["run", "flow.yaml"]).assert_exit_code(2).assert_stderr_contains("lock_mismatch");
    assert_eq!(user.read("weir.lock"), lock);

    user.run_ok(&["upgrade", "./flow.yaml"]);
    assert_eq!(user.run_ok(&["run", "flow.yaml"]).parse_json()["greeting"], "Hi, world!");
}

#[test]
fn a_name_collision_is_only_a_warning_in_an_installed_package() {
    let source = "name: twice\nsteps: [{ id: x, use: set, artifact: a }, { id: y, use: set, artifact: a }]";
    let user = TestDir::with_flow("steps: [{ id: child, use: twice@1 }]").with_file("own.yaml", source);
    user.write(".relay/flows/twice/flow.yaml", source);
    user.write(".relay/flows/twice/package.json", r#"{"name": "twice", "version": "1.0.0"}"#);
    user.assert_fails(&["check", "own.yaml"], 2, "error[name_collision]");
    for flow in ["flow.yaml", "twice"] {
        user.run_ok(&["run", flow]).assert_stderr_contains("warning[name_collision]");
        assert_eq!(user.run_json(&["check", flow], 0)["diagnostics"][0]["severity"], "warning");
    }
}

#[test]
fn a_typescript_dependency_has_the_same_digest_cached_or_not() {
    let user = TestDir::with_flow(&build_dependent_flow("mine", "greet@1")).with_env("WEIR_REGISTRY", "registry");
    user.run_ok(&["new", "greet", "--language", "typescript"]);
    user.write("greet/word.ts", "export const word = 'Hello';").replace_text("greet/flow.ts", "'Hello,", "word + ',");
    user.replace_text("greet/flow.ts", "export default", "import { word } from './word.js';\nexport default");
    user.publish_package("greet", "1.0.0").assert_exit_code(0);
    user.run_ok(&["install", "greet"]);
    let compute_digest = || user.run_json(&["run", "flow.yaml"], 0)["flow_digest"].take();
    let evaluated = compute_digest();
    let cache_entry = std::fs::read_dir(user.join(".cache/weir/specs-v2")).unwrap().next().unwrap().unwrap().path();
    let read_inode = || std::os::unix::fs::MetadataExt::ino(&cache_entry.metadata().unwrap());
    let first = read_inode();
    assert_eq!(
        (compute_digest(), read_inode()),
        (evaluated.clone(), first),
        "the cache entry is reused, not rewritten"
    );
    user.replace_text(cache_entry.to_str().unwrap(), "Hello", "Stale");
    assert_eq!(compute_digest(), evaluated);
    user.replace_text(".relay/flows/greet/word.ts", "Hello", "Hi")
        .run_weir(&["check", "flow.yaml"])
        .assert_exit_code(2)
        .assert_stderr_contains("lock_mismatch");
}

/// Publishes `top`, which depends on `middle`, which depends on `greet`.
fn publish_dependency_chain() -> TestDir {
    let author = TestDir::new();
    author.publish_package("greet", "1.0.0").assert_exit_code(0);
    for (name, dependency) in [("middle", "greet@~1.0"), ("top", "middle@1")] {
        author.run_ok(&["new", name]);
        author
            .write(&format!("{name}/flow.yaml"), build_dependent_flow(name, dependency))
            .publish_package(name, "1.0.0")
            .assert_exit_code(0);
    }
    author
}

#[test]
fn the_lock_covers_the_closure_and_only_compiling_writes_it() {
    let author = publish_dependency_chain();
    let user =
        TestDir::with_flow(&build_dependent_flow("mine", "top")).with_env("WEIR_REGISTRY", author.registry_path());
    user.run_ok(&["check", "flow.yaml"]);
    user.run_ok(&["inspect", "flow.yaml"]);
    user.run_weir(&["compile", "flow.yaml", "--check"]).assert_exit_code(2).assert_stderr_contains("out of date");
    assert!(!user.join("weir.lock").exists());

    let spec = user.run_ok(&["compile", "flow.yaml"]).stdout;
    let read_lock_keys = || {
        user.read("weir.lock")
            .lines()
            .filter_map(|line| Some(line.strip_prefix('"')?.split('"').next()?.to_owned()))
            .collect::<Vec<_>>()
    };
    assert_eq!(read_lock_keys(), ["greet@~1.0", "middle@1", "top@*"]);
    author.replace_text("greet/flow.yaml", "Hello", "Hi").publish_package("greet", "1.0.1").assert_exit_code(0);
    assert_eq!(user.remove(".cache").run_ok(&["compile", "flow.yaml"]).stdout, spec);
    author.remove("registry");
    assert_eq!(user.write("spec.json", &spec).run_ok(&["run", "spec.json"]).parse_json()["greeting"], "Hello, world!");

    user.write("flow.yaml", build_dependent_flow("mine", "middle@1")).run_ok(&["compile", "flow.yaml"]);
    assert_eq!(read_lock_keys().len(), 3, "the other flow in the directory retains its pins");
    user.remove("spec.json").run_ok(&["compile", "flow.yaml"]).assert_stderr_contains("dropped top@*");
    assert_eq!(read_lock_keys(), ["greet@~1.0", "middle@1"]);
}

#[test]
fn an_installed_package_includes_its_dependencies() {
    let author = publish_dependency_chain();
    let user = TestDir::with_flow(&build_dependent_flow("mine", "top@1"));
    user.run_ok(&["install", "top", "--registry", &author.registry_path()]);
    author.remove("registry");
    for flow in ["top", "flow.yaml"] {
        assert_eq!(user.run_ok(&["run", flow]).parse_json()["greeting"], "Hello, world!");
    }
}

#[test]
fn use_never_queries_the_catalog_and_reports_resolution_errors() {
    let author = TestDir::new();
    author.publish_package("greet", "1.0.0").assert_exit_code(0);
    let catalog = TestRegistry::serve_directory(author.registry_path());
    let user = TestDir::new().with_env("WEIR_CATALOG", &catalog.server.url).without_env("WEIR_REGISTRY");
    let check_reference = |reference, options: &[&str]| {
        user.write("f.yaml", build_dependent_flow("f", reference))
            .run_weir(&[&["check", "f.yaml"], options].concat())
            .assert_exit_code(2)
    };
    check_reference("greet", &[]).assert_stderr_contains("unknown_tool").assert_stderr_contains("weir install greet");
    let registry_options = ["--registry", &author.registry_path()];
    check_reference("gret", &registry_options)
        .assert_stderr_contains("unknown_tool")
        .assert_stderr_contains("did you mean `greet`?");
    check_reference("scrpt", &registry_options).assert_stderr_contains("did you mean `script`?");
    check_reference("greet@^2", &registry_options)
        .assert_stderr_contains("unresolved_version")
        .assert_stderr_contains("1.0.0");
    check_reference("greet@1.0.0 ||", &registry_options).assert_stderr_contains("not a valid version range");
    assert_eq!(catalog.server.request_count(), 0);
}

#[test]
fn a_lock_may_have_a_bom_and_crlf_and_a_corrupt_lock_is_not_overwritten() {
    let author = publish_dependency_chain();
    let user =
        TestDir::with_flow(&build_dependent_flow("mine", "greet@^1")).with_env("WEIR_REGISTRY", author.registry_path());
    user.run_ok(&["compile", "flow.yaml"]);
    let lock = user.read("weir.lock");
    user.write("weir.lock", format!("\u{feff}\n{}", lock.replace('\n', "\r\n"))).run_ok(&[
        "compile",
        "flow.yaml",
        "--check",
    ]);
    let cases = [
        (lock.replace("version = 1\n", "version = 2\nnew = true\n"), "unsupported_version"),
        (lock.replace("[flows]\n", "[flows]\n<<<<<<< ours\n"), "conflict markers"),
        (lock.replace("contract", "contrct"), "line 6"),
        (lock.replace("\"1.0.0\"", "\"2.0.0\""), "does not satisfy the range"),
    ];
    for (text, message) in cases {
        user.write("weir.lock", &text)
            .run_weir(&["compile", "flow.yaml"])
            .assert_exit_code(2)
            .assert_stderr_contains(message);
        assert_eq!(user.read("weir.lock"), text);
    }
}

#[test]
fn changes_to_neighbouring_pins_merge_cleanly() {
    let author = TestDir::new();
    let names = ["left", "right"];
    for name in names {
        author.publish_package(name, "1.0.0").assert_exit_code(0);
    }
    let user = TestDir::with_flow("steps: [{ id: a, use: left@1 }, { id: b, use: right@1 }]")
        .with_env("WEIR_REGISTRY", author.registry_path());
    user.run_ok(&["compile", "flow.yaml"]);
    user.write("base", user.read("weir.lock"));
    for (name, other) in [("left", "right"), ("right", "left")] {
        author.publish_package(name, "1.0.1").assert_exit_code(0);
        user.run_ok(&["install", &format!("{name}@1.0.1"), &format!("{other}@1.0.0")]);
        user.run_ok(&["upgrade", "./flow.yaml"]);
        user.write(name, user.read("weir.lock"));
    }
    let merged = CommandOutput::capture(
        Command::new("git").args(["merge-file", "-p", "left", "base", "right"]).current_dir(user.path()),
    )
    .assert_exit_code(0)
    .stdout;
    assert_eq!(merged.matches("version = \"1.0.1\"").count(), 2, "{merged}");
    user.write("weir.lock", merged).run_ok(&["compile", "flow.yaml", "--check"]);
}

#[test]
fn an_mcp_tool_is_pinned_so_compiling_needs_no_server() {
    let user = TestDir::with_flow("steps: [{ id: a, use: 'mcp:notes/find', with: { word: x } }]");
    let server = r#"#!/bin/sh
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"notes","version":"1"}}';;
    *tools/list*) reply='"result":{"tools":[{"name":"find","inputSchema":{"type":"object","properties":{"word":{"type":"string","default":null}}}}]}';;
    *) reply='"error":{"code":-32601,"message":"no such method"}';;
  esac
  [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$reply"
done
"#;
    user.write_executable("bin/notes", server)
        .write("weir.toml", "[mcp.notes]\ncommand = ['notes']\nread_only = ['find']\n");
    let spec = user.run_ok(&["compile", "flow.yaml"]).assert_stderr_contains("pinned mcp:notes/find").stdout;
    assert_eq!(user.remove("bin").run_ok(&["compile", "flow.yaml"]).stdout, spec);
    assert_eq!(user.run_json(&["inspect", "flow.yaml"], 0)["effects"][0], "mcp:read");
    user.replace_text("weir.toml", "['find']", "[]");
    assert_eq!(
        user.run_json(&["inspect", "flow.yaml"], 0)["effects"][0],
        "mcp:write",
        "weir.toml overrides the effect in the lock"
    );
    user.replace_text("flow.yaml", "word: x", "word: 1")
        .run_weir(&["check", "flow.yaml"])
        .assert_exit_code(2)
        .assert_stderr_contains("type_mismatch");
}
