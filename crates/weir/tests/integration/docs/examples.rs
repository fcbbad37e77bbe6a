//! Each example passes its fixtures and lint, and runs against mocks of the services that it calls.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::support::{
    CommandOutput, MockServer, TestDir, build_json_response, build_response, get_repository_root, wait_until,
};

pub(crate) fn copy_examples(test_dir: &TestDir) {
    CommandOutput::capture(
        Command::new("cp").arg("-R").arg(get_repository_root().join("examples")).arg(test_dir.path()),
    )
    .assert_exit_code(0);
}

pub(crate) fn run_git(test_dir: &TestDir, arguments: &[&str]) -> String {
    let mut git = Command::new("git");
    git.current_dir(test_dir.path()).env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
    git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]);
    CommandOutput::capture(git.args(arguments)).assert_exit_code(0).stdout
}

fn commit_all(test_dir: &TestDir, message: &str) {
    run_git(test_dir, &["init", "-q"]);
    run_git(test_dir, &["add", "."]);
    run_git(test_dir, &["commit", "-qm", message]);
}

/// Copies the examples, and applies `changes` to the flow of `example` so that it calls a mock.
fn copy_and_patch_example(test_dir: TestDir, example: &str, changes: &[(&str, &str)]) -> TestDir {
    copy_examples(&test_dir);
    let file = format!("examples/{example}/flow.yaml");
    for (old, new) in changes {
        test_dir.replace_text(&file, old, new);
    }
    assert!(!test_dir.read(&file).contains("https://"));
    test_dir
}

/// Writes a mock `claude` that runs `script` and then prints `result`.
fn write_mock_claude(test_dir: &TestDir, script: &str, mut result: Value) {
    (result["type"], result["subtype"], result["total_cost_usd"]) = ("result".into(), "success".into(), 0.01.into());
    test_dir.write_executable("bin/claude", &format!("#!/bin/sh\n{script}\necho '{result}'"));
}

#[test]
fn every_example_passes_lint_and_its_fixtures_reach_every_step() {
    let test_dir = TestDir::new();
    let index = fs::read_to_string(get_repository_root().join("examples/README.md")).unwrap();
    let entries = fs::read_dir(get_repository_root().join("examples")).unwrap().map(|entry| entry.unwrap());
    for directory in entries.filter(|entry| entry.path().is_dir()) {
        let path = directory.path().display().to_string();
        assert!(index.contains(&format!("]({})", directory.file_name().display())), "{path} is not in the index");
        assert_eq!(test_dir.run_json(&["lint", &path], 0)["warnings"], json!([]), "{path}");
        assert_eq!(test_dir.run_json(&["test", &path], 0)["unreached"], json!([]), "{path}");
    }
}

#[test]
fn repo_check_passes_a_clean_repository_and_flags_a_dirty_one() {
    let test_dir = TestDir::new();
    let example = get_repository_root().join("examples/repo-check");
    let run_check = || test_dir.run_json(&["run", example.to_str().unwrap(), "--max_kib", "2"], 0);
    test_dir
        .run_weir(&["run", example.to_str().unwrap()])
        .assert_exit_code(1)
        .assert_stderr_contains("not a git repository");
    run_git(&test_dir, &["init", "-q"]);
    assert_eq!(run_check()["output"]["verdict"], "pass", "a repository with no commits");

    let key = format!("AKIA{}", "Q".repeat(16));
    test_dir
        .write("a b.txt", format!("fine\n{} ours\n", "<".repeat(7)))
        .write("deep/env.sh", format!("KEY={key}\n"))
        .write("big ü.bin", vec![0; 5_000]);
    commit_all(&test_dir, "Add <b>files</b> & more");
    let summary = run_check();
    let findings: Vec<_> =
        summary["output"]["checks"].as_array().unwrap().iter().map(|check| &check["first"]).collect();
    assert_eq!(
        json!([summary["output"]["verdict"], findings]),
        json!(["hold", [["a b.txt:2"], ["deep/env.sh:1"], ["big ü.bin (4 KiB)"]]])
    );
    let report = test_dir.read(summary["artifacts"][0]["path"].as_str().unwrap());
    assert!(report.starts_with("# Repository check: hold") && report.contains("Add <b>files</b> & more"), "{report}");
    assert!(!report.contains(&key) && !test_dir.run_weir(&["logs"]).stdout.contains(&key));
}

#[test]
fn pr_review_posts_one_comment_and_hides_its_token_from_the_tests() {
    let test_dir = TestDir::new().with_env("GITHUB_TOKEN", "github-test-token");
    test_dir.write_executable("bin/make", "#!/bin/sh\ntest -z \"$GITHUB_TOKEN\"");
    commit_all(&test_dir, "Cache sessions");
    let head = run_git(&test_dir, &["rev-parse", "HEAD"]).trim().to_owned();
    let github = MockServer::start(move |request| match request.uri.path().strip_prefix("/repos/acme/web/").unwrap() {
        "pulls/7" => {
            build_json_response(200, json!({"title": "Cache", "base": {"sha": "b45e"}, "head": {"sha": head}, "id": 1}))
        }
        "issues/7/comments" => build_json_response(201, json!({"html_url": "the comment"})),
        path if path == format!("compare/b45e...{head}") => build_response(200, &[], "+let cache = {};"),
        _ => build_response(404, &[], ""),
    });
    let model = MockServer::start(|request| {
        let messages = request.parse_json()["messages"].to_string();
        let blocker = json!({"severity": "blocker", "file": "cache.js", "note": "One key for all."});
        let findings =
            Vec::from_iter((messages.contains("security") && messages.contains("let cache")).then_some(blocker));
        let content = json!([{"type": "text", "text": json!({"findings": findings}).to_string()}]);
        let usage = json!({"input_tokens": 100, "output_tokens": 20});
        build_json_response(
            200,
            json!({"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}),
        )
    });
    let test_dir = test_dir.with_env("ANTHROPIC_BASE_URL", &model.url);
    let test_dir = copy_and_patch_example(test_dir, "pr-review", &[("https://api.github.com", &github.url)]);

    let output =
        test_dir.run_json(&["run", "examples/pr-review", "acme/web", "7", "--max-cost", "1"], 0)["output"].take();
    assert_eq!((&output["verdict"], &output["tests_pass"]), (&json!("hold"), &json!(true)), "{output}");
    let posts: Vec<_> = github.requests().into_iter().filter(|request| request.method == "POST").collect();
    assert_eq!((posts.len(), model.requests().len()), (1, 3));
    assert_eq!(posts[0].header("authorization"), Some("Bearer github-test-token"));
    assert!(posts[0].parse_json()["body"].as_str().unwrap().contains("- **blocker** in `cache.js`: One key for all."));
}

#[test]
fn deploy_rolls_back_a_version_that_is_unhealthy_or_cancelled() {
    const KUBECTL: &str = r#"#!/bin/sh
case $1 in
create) mkdir lock ;;
delete) rmdir lock ;;
get) cat image ;;
set) printf %s "${4#web=}" > image ;;
esac"#;
    let test_dir = TestDir::new();
    test_dir.write_executable("bin/kubectl", KUBECTL).write("image", "web:v1.0.0");
    let image = test_dir.join("image");
    let service = MockServer::start(move |request| match fs::read_to_string(&image).unwrap().split_once(':') {
        Some((_, version)) if version != "v6.6.6" && request.index > 1 => {
            build_json_response(200, json!({"version": version}))
        }
        _ => build_response(503, &[], "starting"),
    });
    let changes = [("https://web.example.com", &*service.url), ("every: 10s", "every: 1ms")];
    let test_dir = copy_and_patch_example(test_dir, "deploy", &changes);
    let start_deployment =
        |version| test_dir.run_json(&["run", "examples/deploy", version], 75)["run_id"].as_str().unwrap().to_owned();
    let is_stable = || test_dir.read("image") == "registry.example.com/web:v1.1.0" && !test_dir.join("lock").exists();

    let output = test_dir.run_json(&["answer", &start_deployment("v1.1.0"), "--yes"], 0)["output"].take();
    assert_eq!(output, json!({"verdict": "deployed", "approved_by": "tester", "replaced": "web:v1.0.0"}));
    assert!(is_stable());

    test_dir.run_weir(&["answer", &start_deployment("v6.6.6"), "--yes"]).assert_exit_code(9);
    assert!(is_stable());

    let flow = "examples/deploy/flow.yaml";
    test_dir.write(flow, test_dir.read(flow).replace("every: 1ms", "every: 1h"));
    let run_id = start_deployment("v6.6.6");
    let mut deploying = test_dir.spawn_weir(&["answer", &run_id, "--yes"]);
    wait_until("the image is updated", || test_dir.read("image").ends_with("v6.6.6"));
    test_dir.run_ok(&["cancel", &run_id]);
    assert_eq!(deploying.wait_for_exit_code(), 1);
    assert!(is_stable());
}

#[test]
fn enrich_records_reads_every_page_and_tolerates_a_missing_profile() {
    let github = MockServer::start(|request| {
        let build_contributors = |numbers: std::ops::Range<u8>| {
            Value::from_iter(numbers.map(|n| json!({"login": format!("u{n}"), "contributions": n, "id": n})))
                .to_string()
        };
        match (request.uri.path(), request.uri.query()) {
            _ if request.index == 5 => build_response(429, &[("retry-after", "0")], ""),
            (_, Some("page=1&per_page=100")) => {
                build_response(200, &[("link", r#"<?page=2>; rel="next""#)], build_contributors(0..100))
            }
            (_, Some("page=2&per_page=100")) => {
                build_response(200, &[("link", r#"<?page=1>; rel="prev""#)], build_contributors(100..120))
            }
            ("/users/u7", _) => build_response(404, &[], ""),
            (path, _) => build_json_response(200, json!({"name": path, "company": null, "id": 1})),
        }
    });
    let changes = [("https://api.github.com", &*github.url), ("backoff: 2s", "backoff: 1ms")];
    let test_dir = copy_and_patch_example(
        TestDir::new().with_env("GITHUB_TOKEN", "github-test-token"),
        "enrich-records",
        &changes,
    );
    let summary = test_dir.run_json(&["run", "examples/enrich-records", "acme/web"], 0);
    let output = &summary["output"];
    assert_eq!(
        json!([output["verdict"], output["records"], output["missing"][0]["login"]]),
        json!(["partial", 120, "u7"])
    );
    let records: Vec<Value> =
        serde_json::from_str(&test_dir.read(summary["artifacts"][0]["path"].as_str().unwrap())).unwrap();
    assert_eq!(records.iter().filter(|record| record["name"].is_null()).count(), 1);
    assert_eq!(records[119], json!({"login": "u119", "contributions": 119, "name": "/users/u119", "company": null}));
}

#[test]
fn fix_loop_shows_the_agent_why_the_tests_failed() {
    let test_dir = TestDir::new();
    test_dir.write_executable("bin/make", "#!/bin/sh\ngrep -q right answer || { echo 'FAIL: <a> & b'; exit 2; }");
    write_mock_claude(
        &test_dir,
        "if grep -q 'FAIL: <a> & b'; then echo right; else echo wrong; fi > answer",
        json!({"result": "Done."}),
    );
    commit_all(&test_dir, "Start");
    let example = get_repository_root().join("examples/fix-loop");
    let command = ["run", example.to_str().unwrap(), "Write the answer."];
    assert_eq!(test_dir.run_json(&command, 0)["output"], json!({"rounds": 2, "summary": "Done."}));
    test_dir.run_weir(&command).assert_exit_code(1).assert_stderr_contains("Commit or stash");
}

#[test]
fn codebase_report_has_an_agent_read_the_most_changed_directory() {
    let test_dir = TestDir::new();
    let analysis = json!({"purpose": "It parses.", "start_at": "a.c", "risks": ["Escapes."]});
    write_mock_claude(&test_dir, "cat >> .asked", json!({"result": "", "structured_output": analysis}));
    for round in ["one", "two"] {
        test_dir.write("src/pärse it/deep/a.c", round);
        commit_all(&test_dir, round);
    }
    let example = get_repository_root().join("examples/codebase-report");
    let summary = test_dir.run_json(&["run", example.to_str().unwrap(), "--areas", "1"], 0);
    assert_eq!(summary["output"]["areas"], json!([{"path": "src/pärse it", "files": 1, "changes": 2}]));
    let user_event = test_dir.read_json(".asked");
    assert!(user_event["message"]["content"].as_str().unwrap().starts_with("Read the directory `src/pärse it`"));
    let report = test_dir.read(summary["artifacts"][0]["path"].as_str().unwrap());
    assert!(report.contains("It parses. Start at `a.c`.\n\n- Escapes."), "{report}");
}
