//! Publishing, installing, upgrading, searching, and finding a flow by its name.

use std::fs;

use serde_json::{Value, json};

use crate::support::{RegistryFault, TestDir, TestRegistry, build_dependent_flow, format_package_labels};

#[test]
fn publish_lints_never_overwrites_and_requires_a_sufficient_version_bump() {
    let test_dir = TestDir::new();
    test_dir.publish_package("greet", "1.0.0").assert_exit_code(0);
    let index = test_dir.read("registry/registry.json");
    test_dir.publish_package("greet", "1.0.0").assert_exit_code(1).assert_stderr_contains("never replaced");
    test_dir.publish_package("greet", "1.0.0+again").assert_exit_code(1).assert_stderr_contains("never replaced");
    test_dir.replace_text("greet/flow.yaml", "steps:", "  loud: { type: boolean, optional: true }\nsteps:");
    test_dir
        .publish_package("greet", "1.0.1")
        .assert_exit_code(1)
        .assert_stderr_contains("optional input `loud`")
        .assert_stderr_contains("to 1.1.0");
    test_dir.replace_text("greet/flow.yaml", ", optional: true", "");
    test_dir
        .publish_package("greet", "1.1.0")
        .assert_exit_code(1)
        .assert_stderr_contains("required input `loud`")
        .assert_stderr_contains("to 2.0.0");
    test_dir
        .replace_text("greet/README.md", "## Run", "## Go")
        .publish_package("greet", "2.0.0")
        .assert_exit_code(1)
        .assert_stderr_contains("README_MISSING_RUN");
    test_dir.replace_text("greet/README.md", "## Go", "## Run").run_ok(&[
        "publish",
        "greet",
        "--registry",
        "registry",
        "--dry-run",
    ]);
    assert_eq!(test_dir.read("registry/registry.json"), index);

    test_dir.publish_package("greet", "2.0.0").assert_exit_code(0);
    let index: Value = test_dir.read("registry/registry.json").parse().unwrap();
    assert_eq!(
        (&index["version"], format_package_labels(&index["flows"])),
        (&json!(1), vec!["greet@2.0.0".into(), "greet@1.0.0".to_owned()])
    );
    assert!(
        index["generatedAt"].is_string()
            && index["flows"][0]["readmeExcerpt"].as_str().unwrap().starts_with("Greets someone.")
    );
}

#[test]
fn an_archive_contains_required_files_and_no_private_files() {
    let test_dir = TestDir::new();
    test_dir.run_ok(&["new", "p"]);
    let steps =
        "[{ id: a, use: ./parts/inner.yaml }, { id: b, use: script, with: { run: ['${{ flow.dir }}/scripts/go'] } }]";
    let output = "\"${{ [steps.a.output, steps.b.output.stdout, file('words.txt')] }}\"";
    test_dir.write("p/flow.yaml", format!("name: p\nsteps: {steps}\noutput: {output}")).write("p/words.txt", "words");
    test_dir.write("p/parts/inner.yaml", "name: inner\nsteps: [{ id: a, use: set }]\noutput: inner");
    test_dir.write_executable("p/scripts/go", "#!/bin/sh\nprintf went");
    test_dir.edit_json("p/package.json", |package| package["files"] = json!(["data", "!*.key"]));
    for path in ["p/data/kept.csv", "p/data/deep/secret.key", "p/scripts/.env", "p/.env.local", "p/notes.txt"] {
        test_dir.write(path, "x");
    }
    let files = [
        "README.md",
        "data/kept.csv",
        "flow.yaml",
        "package.json",
        "parts/inner.yaml",
        "scripts/go",
        "test/fixtures/basic.json",
        "words.txt",
    ];
    let published = test_dir.run_json(&["publish", "p", "--registry", "registry"], 0);
    assert_eq!(published["files"], json!(files));
    assert_eq!(
        test_dir.run_json(&["publish", "p", "--registry", "other"], 0),
        published,
        "the same files produce the same archive"
    );
    let user = TestDir::new();
    user.run_ok(&["install", "p", "--registry", &test_dir.registry_path()]);
    let run = user.run_json(&["run", "p"], 0);
    assert_eq!((&run["output"], &run["flow_digest"]), (&json!(["inner", "went", "words"]), &published["flow_digest"]));

    test_dir.write("outside.yaml", test_dir.read("p/parts/inner.yaml")).replace_text(
        "p/flow.yaml",
        "./parts/inner.yaml",
        "../outside.yaml",
    );
    test_dir
        .publish_package("p", "9.0.0")
        .assert_exit_code(1)
        .assert_stderr_contains("only files inside its directory");
}

#[test]
fn concurrent_publishes_lose_no_release() {
    let test_dir = TestDir::new();
    let names = ["a", "b", "c", "d", "e", "f"];
    std::thread::scope(|scope| {
        for name in &names {
            scope.spawn(|| test_dir.publish_package(name, "1.0.0").assert_exit_code(0));
        }
    });
    assert_eq!(format_package_labels(&test_dir.run_json(&["search", "--registry", "registry"], 0)).len(), names.len());
}

#[test]
fn version_ranges_follow_npm() {
    let author = TestDir::new();
    for version in ["0.1.0", "0.1.5", "0.2.0", "1.2.0", "1.10.0", "1.2.9", "2.0.0-beta.2"] {
        author.publish_package("p", version).assert_exit_code(0);
    }
    let user = TestDir::new().with_env("WEIR_REGISTRY", author.registry_path());
    let cases = [
        ("p", "1.10.0"),
        ("p@latest", "1.10.0"),
        ("p@^0.1.0", "0.1.5"),
        ("p@~1.2", "1.2.9"),
        ("p@1.2.0", "1.2.0"),
        ("p@0.x || 3", "0.2.0"),
        ("p@>=0.1.1 <0.2", "0.1.5"),
        ("p@0.1.0 - 1.2", "1.2.9"),
        ("p@^2.0.0-beta.1", "2.0.0-beta.2"),
    ];
    for (request, version) in cases {
        user.run_ok(&["install", request]);
        assert_eq!(user.list_installed_packages(), [format!("p@{version}")], "{request}");
    }
    user.run_weir(&["install", "p@2"]).assert_exit_code(2).assert_stderr_contains("no version of `p`");
    user.run_weir(&["install", "p@banana"]).assert_exit_code(2).assert_stderr_contains("not a valid version range");
    user.run_weir(&["install", "../p"]).assert_exit_code(2).assert_stderr_contains("not a valid package name");
}

#[test]
fn upgrade_respects_the_range_the_original_registry_and_local_edits() {
    let author = TestDir::new();
    let other_author = TestDir::new();
    author.publish_package("p", "1.0.0").assert_exit_code(0);
    other_author.publish_package("p", "1.9.0").assert_exit_code(0);
    let user = TestDir::new().with_env("WEIR_REGISTRY", other_author.registry_path());
    let registry = TestRegistry::serve_directory(author.registry_path());
    user.run_ok(&["install", "p@^1", "--registry", &registry.server.url.replace("//", "//me:hunter2@")]);
    assert!(user.take_snapshot().iter().all(|(_, bytes)| !String::from_utf8_lossy(bytes).contains("hunter2")));
    author.publish_package("p", "1.1.0").assert_exit_code(0);
    author.publish_package("p", "2.0.0").assert_exit_code(0);

    user.replace_text(".relay/flows/p/flow.yaml", "Hello", "Howdy");
    user.run_weir(&["upgrade"])
        .assert_exit_code(1)
        .assert_stderr_contains("`flow.yaml`")
        .assert_stderr_contains("--force");
    assert!(user.read(".relay/flows/p/flow.yaml").contains("Howdy"));
    user.run_ok(&["upgrade", "p", "--force"]).assert_stderr_contains("p@2.0.0 is outside the range");
    assert_eq!(user.list_installed_packages(), ["p@1.1.0"]);
    assert!(user.run_ok(&["upgrade"]).stdout.contains("up to date"));
    user.remove(".relay/flows/p/.weir")
        .run_weir(&["install", "p"])
        .assert_exit_code(1)
        .assert_stderr_contains("not installed by Weir");
}

#[test]
fn a_failed_download_leaves_the_installed_version() {
    let author = TestDir::new();
    author.publish_package("p", "1.0.0").assert_exit_code(0);
    let registry = TestRegistry::serve_directory(author.registry_path());
    let user = TestDir::new().with_env("WEIR_REGISTRY", &registry.server.url);
    user.run_ok(&["install", "p"]);
    author.publish_package("p", "1.1.0").assert_exit_code(0);
    let before = user.take_snapshot();

    registry.set_fault(Some(RegistryFault::TruncateArchives));
    user.run_weir(&["upgrade"]).assert_exit_code(7).assert_stderr_contains("cannot be downloaded");
    registry.set_fault(None);
    author.write("registry/packages/p/p-1.1.0.tgz", "other bytes");
    user.run_weir(&["upgrade"]).assert_exit_code(1).assert_stderr_contains("digest");
    author.edit_json("registry/registry.json", |index| index["flows"][0]["dist"]["shasum"] = "".into());
    user.run_weir(&["upgrade"]).assert_exit_code(1).assert_stderr_contains("no digest");
    author.write("registry/registry.json", r#"{"version": 2, "packages": {}}"#);
    user.run_weir(&["upgrade"]).assert_exit_code(7).assert_stderr_contains("format 2");
    registry.set_fault(Some(RegistryFault::Disconnect));
    user.run_weir(&["install", "p"]).assert_exit_code(7).assert_stderr_contains("cannot be read");
    assert_eq!(user.take_snapshot(), before);
}

#[test]
fn a_name_resolves_through_three_directories_and_its_source_is_reported() {
    let author = TestDir::new();
    author.publish_package("p", "1.0.0").assert_exit_code(0);
    let user = TestDir::new().with_env("WEIR_REGISTRY", author.registry_path());
    let directories = [".relay/flows/p", "node_modules/@ganderbite/relay-p", "node_modules/@ganderbite/flow-p"];
    for directory in directories {
        user.write(
            &format!("{directory}/flow.yaml"),
            format!("name: p\nsteps: [{{ id: a, use: set }}]\noutput: '{directory}'"),
        );
    }
    for directory in directories {
        assert_eq!(
            user.run_ok(&["run", "p"]).assert_stderr_contains(&format!("from ./{directory}")).parse_json(),
            directory
        );
        user.remove(directory);
    }
    user.run_ok(&["inspect", "p"]).assert_stderr_contains(&format!("using p@1.0.0 from {}", author.registry_path()));
    user.run_weir(&["run", "p"]).assert_exit_code(2).assert_stderr_contains("requires confirmation");
    user.run_ok(&["install", "p"]);
    user.run_ok(&["run", "p"]).assert_stderr_contains("from ./.relay/flows/p");
    user.run_weir(&["run", "missing.yaml"]).assert_exit_code(2).assert_stderr_contains("`missing.yaml` cannot be read");
    TestDir::new()
        .without_env("WEIR_REGISTRY")
        .write("mine.yaml", "")
        .run_weir(&["run", "mine"])
        .assert_exit_code(2)
        .assert_stderr_contains("did you mean `mine.yaml`?");
}

#[test]
fn catalog_packages_are_fetched_with_npm_without_running_scripts() {
    let author = TestDir::new();
    author.run_ok(&["new", "notes"]);
    author.edit_json("notes/package.json", |package| {
        package["scripts"] = json!({"postinstall": "touch $HOME/ran", "build": "touch $HOME/ran"})
    });
    author.publish_package("notes", "0.2.0").assert_exit_code(0);
    author.edit_json("registry/registry.json", |index| drop(index["flows"][0].as_object_mut().unwrap().remove("dist")));
    let catalog = TestRegistry::serve_directory(author.registry_path());
    let user = TestDir::new()
        .with_env("WEIR_CATALOG", format!("{}/registry.json", catalog.server.url))
        .without_env("WEIR_REGISTRY");
    let archive = format!("{}/packages/notes/notes-0.2.0.tgz", author.registry_path());
    user.write_executable("bin/npm", &format!("#!/bin/sh\necho \"$1 $2 $6\" > asked\ncp {archive} \"$5\"\n"));
    user.run_ok(&["install", "notes"]);
    assert_eq!(user.read("asked"), "pack --ignore-scripts @ganderbite/flow-notes@0.2.0\n");
    assert!(!fs::exists(user.join("ran")).unwrap());
    user.write("f.yaml", build_dependent_flow("f", "notes")).run_ok(&["run", "f.yaml"]);

    author.edit_json("registry/registry.json", |index| {
        index["flows"][0]["dist"] = json!({"tarball": "x.tgz", "shasum": "0".repeat(40)})
    });
    user.run_weir(&["install", "notes"]).assert_exit_code(1).assert_stderr_contains("digest");
    user.write_executable("bin/npm", "#!/bin/sh\necho E404 >&2; exit 1")
        .run_weir(&["install", "notes"])
        .assert_exit_code(7)
        .assert_stderr_contains("E404");
}

#[test]
fn search_requires_every_term_and_ranks_name_matches_first() {
    let test_dir = TestDir::new().with_env("WEIR_REGISTRY", ".");
    assert_eq!(test_dir.run_json(&["search"], 0), json!([]));
    let flows = json!([
        {"name": "audit", "version": "1.0.0", "description": "Reads release NOTES.\n\u{1b}[2J"},
        {"name": "notes", "version": "1.0.0"},
        {"name": "notes", "version": "1.2.0", "tags": ["git"]},
        {"name": "notes", "version": "2.0.0-rc.1"},
        {"name": "../notes", "version": "1.0.0"},
        {"name": "release-notes", "version": "0.1.0", "readmeExcerpt": "From Git (c++)."},
    ]);
    test_dir.write("registry.json", format!("\u{feff}{}", json!({"version": 1, "flows": flows})));
    assert_eq!(
        format_package_labels(&test_dir.run_json(&["search", "Notes"], 0)),
        ["notes@1.2.0", "release-notes@0.1.0", "audit@1.0.0"]
    );
    assert_eq!(format_package_labels(&test_dir.run_json(&["search", "git", "(c++)"], 0)), ["release-notes@0.1.0"]);
    assert_eq!(test_dir.run_ok(&["search", "audit"]).stdout, "audit  1.0.0  Reads release NOTES. \\u001b[2J\n");
}
