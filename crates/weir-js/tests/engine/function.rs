use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use weir_js::{JsError, JsLimits, call_function, check_function};

const TEST_LIMITS: JsLimits = JsLimits { max_memory_bytes: 16 << 20, timeout: Duration::from_secs(60) };

fn call_with_sample_input(code: &str) -> Result<String, JsError> {
    call_function(code, r#"{"a":1}"#, TEST_LIMITS, Arc::default(), |result| result)
}

#[test]
fn a_function_maps_json_to_json() {
    let cases = [
        ("x => x.a + 1", "2"),
        ("function (x) { return [x, null, {}] };\n", r#"[{"a":1},null,{}]"#),
        ("async x => await x.a // done", "1"),
        ("() => { console.log('dropped') }", "null"),
        ("() => /^a+$/i.test('AA')", "true"),
        ("() => new Date(2020, 0, 2, 3).toISOString()", r#""2020-01-02T03:00:00.000Z""#),
        ("() => new Date('2020-01-02T03:04').getHours()", "3"),
        (
            "() => ['Jan 2 1970', '1970-01-02', '1970-01-02T01:00+01:00'].map(Date.parse)",
            "[86400000,86400000,86400000]",
        ),
        ("() => [typeof fetch, typeof performance, typeof require]", r#"["undefined","undefined","undefined"]"#),
    ];
    for (code, expected) in cases {
        assert_eq!(call_with_sample_input(code).as_deref(), Ok(expected), "{code}");
    }
}

#[test]
fn error_messages_include_the_cause() {
    let cases = [
        ("() => Date.now()", "no clock"),
        ("() => new Date()", "no clock"),
        ("() => Date()", "no clock"),
        ("() => new (new Date(0).constructor)()", "no clock"),
        ("() => Math.random()", "no randomness"),
        ("x => {\n  return x.b.c }", "line 2 of the code"),
        ("() => { throw 'plain' }", "plain"),
        ("() => ({ n: 0 / 0 })", "NaN at `n`"),
        ("() => new Set([1])", "JSON cannot represent"),
        ("() => new Promise(() => {})", "never settles"),
        ("function f() { return f() + 1 }", "stack"),
        ("() => { const all = []; for (;;) all.push([all.length]) }", "16 MiB"),
        ("() => 'x'.repeat(1e8).split('')", "16 MiB"),
    ];
    for (code, expected) in cases {
        let message = call_with_sample_input(code).unwrap_err().to_string();
        assert!(message.contains(expected), "{code}: {message}");
    }
}

#[test]
fn infinite_loop_is_interrupted() {
    let short_limits = JsLimits { timeout: Duration::from_millis(30), ..TEST_LIMITS };
    for code in [
        "() => { for (;;) try { for (;;); } catch {} }",
        "async () => { for (;;) await 0 }",
        "() => /^(a+)+$/.test('a'.repeat(50) + 'b')",
    ] {
        assert_eq!(
            call_function(code, "0", short_limits, Arc::default(), |result| result),
            Err(JsError::Timeout(short_limits.timeout)),
            "{code}"
        );
        assert_eq!(
            call_function(code, "0", TEST_LIMITS, Arc::new(AtomicBool::new(true)), |result| result),
            Err(JsError::Interrupted),
            "{code}"
        );
    }
}

#[test]
fn global_state_is_not_shared_between_calls() {
    let code = "() => Object.prototype.calls = (({}).calls ?? 0) + 1";
    assert_eq!([call_with_sample_input(code), call_with_sample_input(code)], [Ok("1".into()), Ok("1".into())]);
}

#[test]
fn check_function_does_not_invoke_the_function() {
    assert_eq!(check_function("() => { throw 1 }"), Ok(()));
    assert!(check_function("x => {\n x +* 2 }").unwrap_err().to_string().contains("line 2"));
    assert!(check_function("1 + 1").unwrap_err().to_string().contains("must be a function"));
}
