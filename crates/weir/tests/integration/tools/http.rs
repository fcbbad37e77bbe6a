//! The `http` tool.

use serde_json::json;

use crate::support::{MockServer, TestDir, build_json_response, build_response};

pub(super) fn create_http_test_dir(with: serde_json::Value, fields: &str) -> TestDir {
    TestDir::with_flow(&format!(
        "steps: [{{ id: h, use: http, with: {with}, {fields} }}]\noutput: ${{{{ steps.h.output }}}}"
    ))
}

#[test]
fn a_request_is_sent_as_written_and_retried_with_the_same_key() {
    let server = MockServer::start(|request| {
        build_json_response([503, 201][request.index], json!({"id": 9_007_199_254_740_993_u64}))
    });
    let url = format!("{}/items?a=1", server.url.replace("//", "//me:p%40ss@"));
    let with = json!({"url": url, "method": "POST", "query": {"q": "x&y=z", "no": null}, "headers": {"X-N": 2}, "json": {"k": [1]}});
    let output = create_http_test_dir(with, "returns: { id: integer }, retry: { times: 1, backoff: 1ms }")
        .run_flow(&[])
        .expect_output();
    assert_eq!((&output["status"], &output["data"]["id"]), (&json!(201), &json!(9_007_199_254_740_993_u64)));
    let [first, second] = server.requests().try_into().unwrap();
    assert_eq!((second.method.as_str(), second.uri.to_string().as_str()), ("POST", "/items?a=1&q=x%26y%3Dz"));
    assert_eq!((second.header("x-n"), second.header("authorization")), (Some("2"), Some("Basic bWU6cEBzcw==")));
    assert_eq!(second.parse_json(), json!({"k": [1]}));
    assert_eq!(first.header("idempotency-key").unwrap(), second.header("idempotency-key").unwrap());
}

#[test]
fn form_and_query_repeat_the_name_of_a_list() {
    let server = MockServer::start(|_| build_response(200, &[], ""));
    let fields = json!({"a": ["é &", null, 2], "b": null, "c": [], "d": true});
    let with = json!({"url": server.url, "method": "POST", "query": fields, "form": fields});
    create_http_test_dir(with, "").run_flow(&[]).expect_output();
    let [request] = server.requests().try_into().unwrap();
    let expected = "a=%C3%A9+%26&a=2&d=true";
    assert_eq!((request.uri.query(), &request.body[..]), (Some(expected), expected.as_bytes()));
    assert_eq!(request.header("content-type"), Some("application/x-www-form-urlencoded"));
    let with = json!({"url": server.url, "json": 1, "form": fields});
    create_http_test_dir(with, "").assert_fails(&["check", "flow.yaml"], 2, "`json` or `form`, not both");
}

#[test]
fn a_permanent_error_status_is_not_retried() {
    let server = MockServer::start(|_| build_response(404, &[], "no such thing"));
    let run = create_http_test_dir(json!({"url": server.url}), "retry: 3").run_flow(&[]);
    run.assert_failed("http_status", "404 Not Found: no such thing");
    assert_eq!(server.requests().len(), 1);
    assert_eq!(
        create_http_test_dir(json!({"url": server.url, "ok_status": [404]}), "").run_flow(&[]).expect_output()["text"],
        "no such thing"
    );
}

#[test]
fn a_response_is_decoded_by_its_charset() {
    let server = MockServer::start(|_| {
        build_response(200, &[("Content-Type", "text/plain; charset=ISO-8859-1"), ("x", "1"), ("x", "2")], b"caf\xe9")
    });
    let output = create_http_test_dir(json!({"url": server.url}), "").run_flow(&[]).expect_output();
    assert_eq!((&output["text"], &output["headers"]["x"]), (&json!("café"), &json!("1, 2")));
}

#[test]
fn a_binary_response_is_not_returned_as_text() {
    let server = MockServer::start(|_| build_response(200, &[("Content-Type", "image/png")], b"\x89PNG"));
    create_http_test_dir(json!({"url": server.url}), "")
        .run_flow(&[])
        .assert_failed("invalid_reply", "is not valid in its charset");
}

#[test]
fn credentials_do_not_follow_a_redirect_to_another_origin() {
    let other_server = MockServer::start(|_| build_response(200, &[], "arrived"));
    let target = other_server.url.clone();
    let server = MockServer::start(move |request| match request.uri.path() {
        "/" => build_response(307, &[("location", "/next")], ""),
        "/loop" => build_response(302, &[("location", "/loop")], ""),
        _ => build_response(303, &[("location", &target)], ""),
    });
    let with = json!({"url": server.url, "method": "PUT", "body": "b", "bearer": "t", "headers": {"x-api-key": "k"}});
    assert_eq!(create_http_test_dir(with, "").run_flow(&[]).expect_output()["text"], "arrived");
    let same_origin_request = &server.requests()[1];
    let cross_origin_request = &other_server.requests()[0];
    assert_eq!(
        (same_origin_request.method.as_str(), same_origin_request.header("x-api-key"), &same_origin_request.body[..]),
        ("PUT", Some("k"), &b"b"[..])
    );
    assert_eq!(
        (
            cross_origin_request.method.as_str(),
            cross_origin_request.header("x-api-key"),
            cross_origin_request.header("authorization")
        ),
        ("GET", None, None)
    );
    create_http_test_dir(json!({"url": format!("{}/loop", server.url)}), "")
        .run_flow(&[])
        .assert_failed("limit_exceeded", "redirected");
}

#[test]
fn invalid_input_and_a_timeout_have_distinct_error_codes() {
    let server = MockServer::start(|_| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        build_response(200, &[], "")
    });
    let injected = json!({"url": server.url, "headers": {"a": "b\r\nc: d"}});
    create_http_test_dir(injected, "").run_flow(&[]).assert_failed("type_mismatch", "line break");
    create_http_test_dir(json!({"url": "/no/scheme"}), "").run_flow(&[]).assert_failed("type_mismatch", "http://");
    let slow = create_http_test_dir(json!({"url": server.url}), "timeout: 50ms").run_flow(&[]);
    assert_eq!((slow.expect_error().0, slow.code), ("timeout", 5));
}
