//! How the `http` tool decodes a response, and which responses it retries.

use std::io::Write;

use serde_json::json;

use super::http::create_http_test_dir;
use crate::support::{MockServer, TestDir, build_response};

const RETRY: &str = "retry: { times: 3, backoff: 1ms }";

fn compress_with_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_compressed_body_is_decoded() {
    // A Brotli stream with one uncompressed block of 3 bytes.
    for (coding, body) in [("gzip", compress_with_gzip(b"[1]")), ("br", b"\x0b\x01\x80[1]\x03".to_vec())] {
        let server = MockServer::start(move |_| build_response(200, &[("content-encoding", coding)], body.clone()));
        let output = create_http_test_dir(json!({"url": server.url, "schema": true}), "").run_flow(&[]).expect_output();
        assert_eq!((&output["data"], output["headers"].get("content-encoding")), (&json!([1]), None), "{coding}");
        assert_eq!(server.requests()[0].header("accept-encoding"), Some("gzip, br"));
    }
}

#[test]
fn a_corrupt_or_oversized_compressed_body_fails_the_step() {
    let oversized_body = compress_with_gzip(&vec![b'a'; 1 << 20]).repeat(129);
    for (body, code, message) in
        [(b"plain text".to_vec(), "invalid_reply", "not valid gzip"), (oversized_body, "limit_exceeded", "128 MiB")]
    {
        let server = MockServer::start(move |_| build_response(200, &[("content-encoding", "gzip")], body.clone()));
        create_http_test_dir(json!({"url": server.url}), "").run_flow(&[]).assert_failed(code, message);
    }
}

#[test]
fn headers_ignore_case_and_cookies_stay_separate() {
    let cookies = ["a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT", "b=2"];
    let server = MockServer::start(move |_| {
        build_response(200, &[("etag", "v1"), ("set-cookie", cookies[0]), ("set-cookie", cookies[1])], "")
    });
    let test_dir = TestDir::with_flow(&format!(
        r#"
steps:
  - {{ id: a, use: http, with: {{ url: "{}" }} }}
  - {{ id: data, use: set, with: {{ headers: {{ etag: v2 }} }} }}
output:
  - ${{{{ steps.a.output.cookies }}}}
  - ${{{{ steps.a.output.headers.ETag }}}}
  - ${{{{ map([steps.a.output], response => response.headers[upper('etag')])[0] }}}}
  - ${{{{ contains(steps.a.output.headers, 'ETag') }}}}
  - ${{{{ contains(steps.data.output.headers, 'ETag') }}}}
"#,
        server.url
    ));
    let expected = json!([cookies, "v1", "v1", true, false]);
    let run = test_dir.run_flow(&[]);
    assert_eq!(run.expect_output(), expected);
    test_dir.run_ok(&["verify", run.run_id()]);
    let fixture = json!({"mocks": {"a": {"headers": {"ETAG": "v1"}, "cookies": cookies}}, "output": expected});
    test_dir.write("test/fixtures/basic.json", fixture.to_string()).run_ok(&["test"]);

    let output = create_http_test_dir(json!({"url": server.url}), "").run_flow(&[]).expect_output();
    assert_eq!(output.get("cookies"), None);
}

#[test]
fn an_empty_body_is_null() {
    let server = MockServer::start(|_| build_response(204, &[], ""));
    let with = json!({"url": server.url, "schema": {"type": ["object", "null"]}});
    assert_eq!(create_http_test_dir(with, "").run_flow(&[]).expect_output().get("data"), Some(&json!(null)));
}

#[test]
fn an_applied_write_is_not_sent_again() {
    let refined_schema = json!({"type": "array", "x-refine": "() => ['rejected']"});
    let cases = [
        ("GET", "/", json!({"type": "object"}), 4),
        ("POST", "/", json!({"type": "object"}), 1),
        ("PUT", "/", refined_schema, 1),
        ("POST", "/corrupt", json!(true), 1),
        ("POST", "/see-other", json!(true), 1),
    ];
    for (method, path, schema, expected_count) in cases {
        let server = MockServer::start(|request| match request.uri.path() {
            "/" => build_response(200, &[], "[]"),
            "/corrupt" => build_response(200, &[("content-encoding", "gzip")], "[]"),
            "/see-other" => build_response(303, &[("location", "/unavailable")], ""),
            _ => build_response(503, &[], ""),
        });
        let with = json!({"url": format!("{}{path}", server.url), "method": method, "schema": schema});
        create_http_test_dir(with, RETRY).run_flow(&[]).expect_error();
        let count = server.requests().iter().filter(|request| request.method == method).count();
        assert_eq!(count, expected_count, "{method} {path}");
    }
}

#[test]
fn a_redirect_does_not_turn_a_post_into_a_get() {
    for status in [301, 302] {
        let server = MockServer::start(move |_| build_response(status, &[("location", "/new")], ""));
        let run = create_http_test_dir(json!({"url": server.url, "method": "POST"}), RETRY).run_flow(&[]);
        run.assert_failed("http_status", "would turn this POST into a GET");
        for ok_status in [json!([status]), json!("any")] {
            let with = json!({"url": server.url, "method": "POST", "ok_status": ok_status});
            assert_eq!(create_http_test_dir(with, "").run_flow(&[]).expect_output()["headers"]["location"], "/new");
        }
        assert_eq!(server.request_count(), 3);
    }
}

#[test]
fn a_write_that_got_a_302_is_not_sent_again() {
    let cases = [
        (json!({"method": "DELETE"}), RETRY.to_owned()),
        (json!({"method": "POST", "ok_status": [302]}), format!("{RETRY}, returns: {{ id: string }}")),
    ];
    for (mut with, fields) in cases {
        let server = MockServer::start(|_| build_response(302, &[("location", "/list")], ""));
        with["url"] = server.url.clone().into();
        create_http_test_dir(with, &fields).run_weir(&["run", "flow.yaml"]).assert_exit_code(1);
        assert_eq!(server.request_count(), 1, "{fields}");
    }
}

#[test]
fn a_403_is_retried_only_if_the_rate_limit_is_exhausted() {
    for (remaining, expected_request_count) in [("0", 2), ("41", 1)] {
        let headers = [("x-ratelimit-remaining", remaining), ("x-ratelimit-reset", "1700000000")];
        let server = MockServer::start(move |request| build_response([403, 200][request.index], &headers, ""));
        create_http_test_dir(json!({"url": server.url}), RETRY).run_flow(&[]);
        assert_eq!(server.request_count(), expected_request_count, "{remaining}");
    }
}

#[test]
fn real_and_mocked_responses_are_retried_alike() {
    let cases: [(&str, &[u16], bool, bool); 5] = [
        ("GET", &[403, 200], true, true),
        ("GET", &[403, 200], false, false),
        ("POST", &[409, 200], false, false),
        ("POST", &[503, 409, 200], false, true),
        ("GET", &[503, 409, 200], false, false),
    ];
    for (method, statuses, has_retry_after, expects_success) in cases {
        let header_name = if has_retry_after { "Retry-After" } else { "X-Other" };
        let server =
            MockServer::start(move |request| build_response(statuses[request.index], &[(header_name, "0")], ""));
        let test_dir = create_http_test_dir(json!({"url": server.url, "method": method}), RETRY);
        assert_eq!(test_dir.run_flow(&[]).code == 0, expects_success, "{method} {statuses:?}");
        let mocks =
            Vec::from_iter(statuses.iter().map(|status| json!({"status": status, "headers": {header_name: "0"}})));
        test_dir.write("test/fixtures/basic.json", json!({"mocks": {"h": mocks}}).to_string());
        assert_eq!(test_dir.run_weir(&["test"]).code == 0, expects_success, "mocked {method} {statuses:?}");
    }
}
