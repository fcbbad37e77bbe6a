//! The pages, over plain HTTP.

use serde_json::json;

use crate::support::{PageClient, TestDir, wait_until};

const APPROVAL_FLOW: &str = r#"
inputs: { text: { type: string, default: hello } }
steps:
  - { id: print, use: script, with: { run: [printf, '%s', '${{ inputs.text }}'] }, artifact: page.html }
  - { id: ok, use: approve, with: { message: '${{ steps.print.output.stdout }}' } }
output: { by: '${{ steps.ok.output.by }}', note: '${{ steps.ok.output.note }}', text: '${{ inputs.text }}' }
"#;

fn run_and_get_page_path(test_dir: &TestDir, arguments: &[&str], expected_code: i32) -> String {
    let summary = test_dir.run_json(&[&["run", "flow.yaml"], arguments].concat(), expected_code);
    format!("/runs/{}", summary["run_id"].as_str().unwrap())
}

#[test]
fn every_page_requires_an_operator() {
    let test_dir = TestDir::with_flow(APPROVAL_FLOW);
    let pages = PageClient::start_server(&test_dir);
    let run_path = pages.post("/try/test", "").header("location").to_owned();
    let caller = format!("Bearer {}", pages.server.banner["token"].as_str().unwrap());
    let gets = [
        "/",
        "/runs",
        "/inbox",
        "/tools",
        "/try/test",
        &run_path,
        &format!("{run_path}/artifacts/page.html"),
        &format!("{run_path}/values/1"),
    ];
    let posts =
        ["/try/test", &format!("{run_path}/answer"), &format!("{run_path}/cancel"), &format!("{run_path}/resume")];
    for request_line in
        gets.iter().map(|path| format!("GET {path}")).chain(posts.iter().map(|path| format!("POST {path}")))
    {
        for token in ["", "Bearer ", "Bearer wrong", &caller] {
            let response = pages
                .send_request(&request_line, &[("authorization", token), ("origin", &pages.server.url)], "")
                .assert_page_contains(401, &["Sign in"]);
            assert!(
                !response.body.contains("hello")
                    && response.header("content-security-policy").contains("default-src 'none'")
            );
        }
    }
    pages.send_request("GET /?token=wrong", &[], "").assert_page_contains(401, &["That is not"]);
}

#[test]
fn a_session_cookie_authorizes_only_same_origin_actions() {
    let test_dir = TestDir::with_flow(APPROVAL_FLOW);
    let run_path = run_and_get_page_path(&test_dir, &[], 75);
    let pages = PageClient::start_ui(&test_dir);
    let signed_in = pages.send_request(&format!("GET /inbox?token={}", pages.token), &[], "");
    let set_cookie = signed_in.header("set-cookie");
    let base_path = signed_in.header("location").strip_suffix("/inbox").unwrap();
    assert!(base_path.len() > 32 && set_cookie.contains(&format!("; Path={base_path}/;")), "{set_cookie}");
    assert!(set_cookie.contains("HttpOnly") && !set_cookie.contains(&pages.token), "{set_cookie}");
    let cookie = ("cookie", set_cookie.split(';').next().unwrap());
    let cancel = format!("POST {base_path}{run_path}/cancel");
    let list_runs = format!("GET {base_path}/runs");

    for wrong_base_path in ["", "/ui/0123"] {
        for request_line in [format!("GET {wrong_base_path}/runs"), format!("POST {wrong_base_path}{run_path}/cancel")]
        {
            pages
                .send_request(&request_line, &[cookie, ("origin", &pages.server.url)], "")
                .assert_page_contains(401, &[]);
        }
    }
    pages.send_request(&list_runs, &[], "").assert_page_contains(401, &[]);
    let shadowed_cookie = format!("{}=other; {}", cookie.1.split_once('=').unwrap().0, cookie.1);
    pages.send_request(&list_runs, &[("cookie", &shadowed_cookie)], "").assert_page_contains(200, &[]);
    for path in ["/runs", "/inbox", "/tools", "/runs/0123", &run_path, &format!("{run_path}?step=print")] {
        let page = pages.send_request(&format!("GET {base_path}{path}"), &[cookie], "");
        let links = ["href=\"/", "action=\"/"].into_iter().flat_map(|attribute| page.body.split(attribute).skip(1));
        for link in links.map(|remainder| format!("/{}", remainder.split('"').next().unwrap())) {
            assert!(link.starts_with(base_path) || link.starts_with("/assets/") || link == run_path, "{path}: {link}");
        }
    }

    pages
        .send_request("GET /runs", &[cookie, ("host", "other.test")], "")
        .assert_page_contains(403, &["host name is not allowed"]);
    for origin in [&[cookie][..], &[cookie, ("origin", "null")], &[cookie, ("origin", "http://other.test")]] {
        pages.send_request(&cancel, origin, "").assert_page_contains(403, &["did not come from"]);
    }
    for action in ["cancel", "resume", "answer?wait=ok&decision=yes"] {
        pages
            .send_request(&format!("GET {base_path}{run_path}/{action}"), &[cookie], "")
            .assert_page_contains(405, &[]);
    }
    assert_eq!(test_dir.run_json(&["show"], 0)["state"], "parked");

    let same_origin_headers = [cookie, ("origin", &*pages.server.url)];
    pages.send_request(&cancel, &same_origin_headers, "").assert_page_contains(303, &[]);
    pages.wait_for_text(&run_path, "pill cancelled");
    pages.send_request(&format!("POST {base_path}/logout"), &same_origin_headers, "").assert_page_contains(303, &[]);
    pages.send_request(&list_runs, &[cookie], "").assert_page_contains(401, &[]);
    let by_form =
        pages.send_request("POST /login", &same_origin_headers, &format!("token={}&next=//other.test", pages.token));
    assert_eq!(by_form.header("location"), format!("{base_path}/runs"));
}

#[test]
fn run_data_is_html_escaped() {
    const MARKUP: &str = "</pre></textarea><b id=\"x\">bold</b>";
    let test_dir = TestDir::with_flow(APPROVAL_FLOW);
    let run_path = run_and_get_page_path(&test_dir, &[MARKUP], 75);
    let pages = PageClient::start_ui(&test_dir);
    for path in [&run_path, &format!("{run_path}?step=print"), "/inbox", "/runs?flow=%22%3E%3Cb+id%3D"] {
        assert!(!pages.get(path).assert_page_contains(200, &["&lt;b id"]).body.contains("<b id"), "{path}");
    }
    assert!(
        !pages.get(&format!("{run_path}?step=%3Cb%3E")).assert_page_contains(404, &["no step"]).body.contains("<b>")
    );
    let artifact = pages.get(&format!("{run_path}/artifacts/page.html"));
    assert_eq!((&*artifact.body, artifact.header("content-type")), (MARKUP, "application/octet-stream"));
    assert!(artifact.header("content-disposition").starts_with("attachment"));
    assert!(artifact.header("content-security-policy").contains("sandbox"));
}

#[test]
fn form_answers_are_typed_and_an_invalid_form_retains_its_values() {
    let test_dir = TestDir::with_flow(
        r#"
steps:
  - id: q
    use: ask
    with:
      questions:
        - { id: story, label: Tell me, kind: multiline }
        - { id: n, label: How many, kind: number, max: 5 }
        - { id: where, label: Where, kind: multiselect, options: [eu, us, '3'] }
        - { id: sure, label: Sure, kind: confirm }
output: ${{ steps.q.output }}
"#,
    );
    let run_path = run_and_get_page_path(&test_dir, &[], 75);
    let pages = PageClient::start_ui(&test_dir);
    let inbox = pages.get("/inbox").assert_page_contains(200, &["Tell me", "How many", "checkbox"]);
    let wait = inbox.extract_value_after(r#"name="wait" value=""#);
    let submit_answer = |n: u32| {
        let form = format!(
            "wait={wait}&decision=yes&slot.story=one%0D%0Atwo&slot.n={n}&slot.where=%22eu%22&slot.where=%223%22&slot.sure=false"
        );
        pages.post(&format!("{run_path}/answer"), &form)
    };
    submit_answer(6).assert_page_contains(400, &["role=\"alert\"", "one\ntwo", "checked"]);
    submit_answer(5).assert_page_contains(303, &[]);
    pages.wait_for_text(&run_path, "pill completed");
    assert_eq!(
        test_dir.run_json(&["show"], 0)["output"],
        json!({"story": "one\ntwo", "n": 5, "where": ["eu", "3"], "sure": false})
    );
    submit_answer(5).assert_page_contains(409, &["already closed"]);
}

#[test]
fn loop_iterations_and_foreach_items_collapse_and_expand() {
    let test_dir = TestDir::with_flow(
        r#"
steps:
  - { id: each, use: assert, foreach: '${{ range(120) }}', on_error: continue, with: { that: '${{ item != 77 }}', message: unlucky } }
  - id: poll
    repeat: [{ id: look, use: set, with: { n: '${{ round }}' } }]
    until: ${{ steps.look.output.n == 3 }}
    max: 40
  - { id: never, use: set, when: '${{ steps.look.output.n > 9 }}', with: { n: 1 } }
  - { id: flaky, use: script, retry: { times: 1, backoff: 1ms }, with: { shell: 'echo trying >&2; test -e seen || { touch seen; exit 3; }' } }
"#,
    );
    let run_path = run_and_get_page_path(&test_dir, &[], 0);
    let pages = PageClient::start_ui(&test_dir);
    let page = pages
        .get(&run_path)
        .assert_page_contains(200, &["120 of 120 · 1 failed", "3 rounds", "its condition is false", "2 attempts"]);
    assert_eq!(page.body.matches("data-step=").count(), 6);
    assert!(!page.body.contains("each[") && !page.body.contains("poll.2"));
    let assert_step_page =
        |query: &str, texts: &[&str]| pages.get(&format!("{run_path}?step={query}")).assert_page_contains(200, texts);
    assert_step_page("each", &["each[49]", "1–50 of 120"]);
    assert!(!assert_step_page("each&failed=true", &["each[77]"]).body.contains("each[76]"));
    assert_step_page("each%5B77%5D", &["unlucky"]);
    assert!(!assert_step_page("poll.*.look", &["poll.1.look", "poll.3.look"]).body.contains("poll.4.look"));
    assert_step_page("flaky", &["retries in", "started attempt 2", "trying\ntrying", "exit_code"]);
}

#[test]
fn a_long_value_is_truncated_on_the_page_and_complete_in_its_download() {
    let test_dir = TestDir::with_flow("steps: [{ id: big, use: script, with: { run: [seq, 400000] } }]");
    let run_path = run_and_get_page_path(&test_dir, &[], 0);
    let pages = PageClient::start_ui(&test_dir);
    let page = pages.get(&format!("{run_path}?step=big")).assert_page_contains(200, &["Download all of it"]);
    assert!(page.body.len() < 100_000);
    let href = page.extract_value_after("<h3>Output</h3><a href=\"");
    pages.get(href).assert_page_contains(200, &["\\n399999\\n400000\\n"]);
}

#[test]
fn a_secret_is_shown_by_name() {
    let flow = "steps: [{ id: s, use: script, with: { shell: 'echo $K', env: { K: '${{ secret:KEY }}' } } }]";
    let test_dir = TestDir::with_flow(flow).with_env("KEY", "swordfish-value");
    let run_path = run_and_get_page_path(&test_dir, &[], 0);
    let pages = PageClient::start_ui(&test_dir);
    let page = pages.get(&format!("{run_path}?step=s")).assert_page_contains(200, &["KEY"]);
    let input = pages.get(page.extract_value_after("<h3>Input</h3><a href=\"")).assert_page_contains(200, &["KEY"]);
    assert!(!page.body.contains("swordfish") && !input.body.contains("swordfish"));
}

#[test]
fn runs_are_filtered_and_paginated() {
    let test_dir = TestDir::with_flow(
        "inputs: { n: integer }\nsteps: [{ id: a, use: assert, with: { that: '${{ inputs.n > 1 }}' } }]",
    );
    let pages = PageClient::start_server(&test_dir);
    let start_run = |n: usize| pages.post("/try/test", &format!("nonce=same&slot.n={n}")).header("location").to_owned();
    let runs: Vec<_> = (0..53).map(start_run).collect();
    assert_eq!(start_run(7), runs[7], "a form that is submitted twice starts one run");
    let count_rows = |path: &str| pages.get(path).assert_page_contains(200, &[]).body.matches("<tr id=").count();
    wait_until("two runs fail", || count_rows("/runs?state=failed&flow=test") == 2);
    let older = format!("/runs?before={}", pages.get("/runs").extract_value_after("before="));
    assert_eq!((count_rows("/runs"), count_rows(&older), count_rows("/runs?flow=other")), (50, 3, 0));
    pages.get("/runs?state=lost").assert_page_contains(400, &["parked"]);
    pages.get("/runs/0123").assert_page_contains(404, &["no run"]);
    pages.post("/try/test", "slot.n=1.5").assert_page_contains(400, &["integer", "value=\"1.5\""]);
    pages.get("/try/test").assert_page_contains(200, &["curl", "/tools/test", "/mcp", "Input schema"]);
}

#[test]
fn a_failed_run_is_resumed_without_repeating_its_successes() {
    let test_dir = TestDir::with_flow(
        "steps:
  - { id: first, use: script, with: { shell: 'echo ran >> count' } }
  - { id: second, use: script, needs: [first], with: { run: [cat, missing] } }",
    );
    let run_path = run_and_get_page_path(&test_dir, &[], 1);
    let pages = PageClient::start_ui(&test_dir);
    pages.get(&run_path).assert_page_contains(200, &["No such file", "Resume the run"]);
    test_dir.write("missing", "here");
    let successor = pages.post(&format!("{run_path}/resume"), "from=").header("location").to_owned();
    pages.wait_for_text(&successor, "pill completed").assert_page_contains(200, &["from the earlier run"]);
    assert_eq!(test_dir.read("count"), "ran\n");
    pages.post(&format!("{run_path}/resume"), "from=first").assert_page_contains(409, &["already resumed"]);
}

#[test]
fn an_interrupted_run_is_resumed_and_its_unknown_outcome_resolved() {
    let test_dir = TestDir::with_flow(
        "steps: [{ id: s, use: script, with: { shell: 'test -e seen || { touch seen; sleep 60; }' } }]",
    );
    let mut process = test_dir.spawn_weir(&["run", "flow.yaml"]);
    wait_until("the step starts", || test_dir.join("seen").exists());
    process.kill();
    let pages = PageClient::start_ui(&test_dir);
    let run_path = format!("/runs/{}", test_dir.run_json(&["show"], 0)["run_id"].as_str().unwrap());
    pages.wait_for_text("/runs", "pill interrupted");
    pages.post(&format!("{run_path}/resume"), "").assert_page_contains(303, &[]);
    let inbox = pages.wait_for_text("/inbox", "unknown outcome");
    pages.post(
        &format!("{run_path}/answer"),
        &format!("wait={}&decision=yes", inbox.extract_value_after(r#"name="wait" value=""#)),
    );
    pages.wait_for_text(&run_path, "pill completed");
}

#[test]
fn an_answer_redirects_to_its_decision_and_to_no_other_form() {
    let test_dir = TestDir::with_flow(
        "steps:
  - { id: sure, use: ask, on_error: continue, with: { questions: [{ id: ok, label: Sure, kind: confirm }] } }
  - { id: ship, use: approve, with: { message: Ship? } }
  - { id: other, use: approve, with: { message: Other? } }",
    );
    let run_path = run_and_get_page_path(&test_dir, &[], 75);
    let pages = PageClient::start_ui(&test_dir);
    for (form, expected_decision) in
        [("wait=sure&decision=no", "Declined by tester"), ("wait=ship&decision=yes", "Approved by tester")]
    {
        let redirect = pages.post(&format!("{run_path}/answer"), &format!("{form}&next=/inbox"));
        let page = pages.get(redirect.header("location")).assert_page_contains(200, &[expected_decision]);
        assert!(!page.body.contains("name=\"decision\""), "{}", page.body);
    }
    assert_eq!(test_dir.run_json(&["show"], 0)["steps"]["sure"]["error"]["code"], "rejected");
}

#[test]
fn control_characters_hide_no_text() {
    let test_dir = TestDir::with_flow(APPROVAL_FLOW);
    let run_path = run_and_get_page_path(&test_dir, &["\x1b[31mred\x1b] \u{202e}rest"], 75);
    let pages = PageClient::start_ui(&test_dir);
    pages.get("/inbox").assert_page_contains(200, &[r"\u001b[31mred\u001b] \u202erest"]);
    pages.get(&run_path).assert_page_contains(200, &[r"<pre>\u001b[31mred\u001b] \u202erest"]);

    test_dir.write("flow.yaml", "name: t\ninputs: { list: { type: array } }\nsteps: [{ id: a, use: noop }]");
    let run_path = run_and_get_page_path(&test_dir, &["[\"a\u{202e}b\u{9b}\"]"], 0);
    pages.get(&run_path).assert_page_contains(200, &[r"a\u202eb\u009b"]);
}
