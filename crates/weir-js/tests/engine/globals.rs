//! The web globals and the locale-sensitive methods, compared with Node.js.

use std::{process::Command, sync::Arc, time::Duration};

use serde_json::{Value as Json, json};
use weir_js::{JsLimits, call_function};

fn evaluate_expression(expression: &str) -> Result<Json, String> {
    let limits = JsLimits { max_memory_bytes: 64 << 20, timeout: Duration::from_secs(60) };
    let json = call_function(&format!("() => ({expression})"), "null", limits, Arc::default(), |result| result);
    json.map(|json| serde_json::from_str(&json).unwrap()).map_err(|error| error.to_string())
}

/// Asserts that each expression has the result that it has in Node.js, or throws an error of the same name.
fn assert_matches_node(expressions: &[impl AsRef<str>]) {
    // This variable is set wherever Node.js is installed for the tests.
    let Some(_) = weir_test_support::require_tool_path("WEIR_TEST_NODE_MODULES") else { return };
    let functions = expressions.iter().map(|expression| format!("() => ({}),\n", expression.as_ref()));
    let source = format!(
        "[{}].map((call) => {{ try {{ return call() }} catch (error) {{ return {{ thrown: error.name }} }} }})",
        functions.collect::<String>()
    );
    let directory = tempfile::tempdir().unwrap();
    let script_path = directory.path().join("oracle.js");
    std::fs::write(&script_path, format!("console.log(JSON.stringify({source}))")).unwrap();
    let node_output = Command::new("node").arg(script_path).env("LC_ALL", "en_US.UTF-8").output().unwrap();
    assert!(node_output.status.success(), "{}", String::from_utf8_lossy(&node_output.stderr));
    let expected: Json = serde_json::from_slice(&node_output.stdout).unwrap();
    let actual = evaluate_expression(&source).unwrap();
    let differences = (0..expressions.len())
        .filter(|index| actual[index] != expected[index])
        .map(|index| format!("{}: {} instead of {}", expressions[index].as_ref(), actual[index], expected[index]));
    assert_eq!(Vec::from_iter(differences), [""; 0]);
}

#[test]
fn the_encoding_globals_match_node() {
    assert_matches_node(&[
        r"['', 'a', 'ab\xff', 12, null].map((value) => btoa(value))",
        "btoa('€')",
        r"['', 'YQ', 'YQ==', ' Y W\nI = ', '/w==', 'YR'].map((text) => atob(text))",
        "atob('Y')",
        "atob('YQ=')",
        "atob('a-b_')",
        "atob(btoa('xyz'.repeat(50000))).length",
        r"[undefined, 'é🌊%41\0', '\ud800'].map((text) => [...new TextEncoder().encode(text)])",
        "new TextEncoder().encodeInto('a🌊é', new Uint8Array(6))",
        "new TextDecoder().decode(new Uint8Array([239, 187, 191, 0, 226, 130, 97, 255]))",
        "new TextDecoder('utf8', { ignoreBOM: true }).decode(new Uint8Array([239, 187, 191]).buffer)",
        "new TextDecoder('utf-8', { fatal: true }).decode(new Uint8Array([255]))",
        "new TextDecoder('utf-16le').decode(new Uint16Array([65, 8364, 66]).subarray(1))",
        "[new TextDecoder('latin1').encoding, new TextDecoder().decode()]",
        "new TextDecoder('unknown')",
        "new TextDecoder().decode('text')",
    ]);
}

#[test]
fn the_url_globals_match_node() {
    assert_matches_node(&[
        "['href', 'origin', 'protocol', 'username', 'password', 'host', 'hostname', 'port', 'pathname', 'search', 'hash']
            .map((name) => new URL('HTTPS://u:p w@Bücher.example:8443/a/../b c?d=é#f')[name])",
        "[new URL('//other.example:80/x', 'http://example.com'), `${new URL('mailto:a@example.com')}`]",
        "new URL('/relative')",
        "new URL('http://example.com', 'invalid base')",
        "[URL.canParse('a'), URL.canParse('a', 'http://example.com'), URL.parse('a')]",
        "Object.assign(new URL('http://example.com/a?b#c'), { protocol: 'https', port: 'x', pathname: 'é', hash: '' })",
        "Object.assign(new URL('http://example.com'), { href: 'invalid' })",
        "((url) => (url.searchParams.append('c', '1 +&'), url.searchParams.delete('a'), url))(new URL('http://h/?a&b=~#z'))",
        "((url) => (url.searchParams.delete('a'), url))(new URL('http://h/?a'))",
        "((url, params = url.searchParams) => (url.search = '??x=1', [...params]))(new URL('http://h/?a'))",
        "((params) => (params.set('b', 9), params.set('c', 0), `${params}`))(new URLSearchParams('?z=0&b=1&a=2&b=3'))",
        "((params) => (params.sort(), [[...params.keys()], [...params.values()]]))(new URLSearchParams('b=2&a=%zz%ff&b=1'))",
        "((params) => [params.size, params.get('x'), params.getAll('a'), params.has('a', 3)])(new URLSearchParams('a=1&a=2'))",
        "[{ a: [1, 2] }, new Map([['é', '*']]), new URLSearchParams('a=b')].map((init) => `${new URLSearchParams(init)}`)",
        "new URLSearchParams([['a']])",
    ]);
}

#[test]
fn locale_methods_match_node_for_the_default_locale() {
    let mut expressions = Vec::from(
        [
            "[0, -0, -0.0001, 1.0005, 999.9995, 1e21, 1.5e-7, NaN, -Infinity, 12345678901234567890n].toLocaleString()",
            "new Float64Array([1234.5, 2]).toLocaleString('en-US', { minimumFractionDigits: 2 })",
            "[null, 'a', [1000]].toLocaleString()",
            "(1).toLocaleString('en', { minimumFractionDigits: 3, maximumFractionDigits: 1 })",
            "['İß'.toLocaleLowerCase(), 'iß'.toLocaleUpperCase(['en-US'])]",
            "Array.from({ length: 95 }, (_, index) => String.fromCharCode(32 + index)).sort((a, b) => a.localeCompare(b))",
            "[...'aáàăâǎåäãȧąāAÁőöõoçćcčċ']
                .flatMap((letter) => [letter, `${letter}a`]).sort((a, b) => a.localeCompare(b, 'en'))",
        ]
        .map(String::from),
    );
    let mut rng = fastrand::Rng::with_seed(7);
    let alphabet = Vec::from_iter("aAáÀeéÉê1- ".chars());
    for _ in 0..300 {
        let [left, right] =
            [(); 2].map(|()| String::from_iter((0..rng.usize(..4)).map(|_| alphabet[rng.usize(..alphabet.len())])));
        expressions.push(format!("'{left}'.localeCompare('{right}')"));
        let number = format!("{}e{}", rng.i32(-99_999..99_999), rng.i32(-9..20));
        expressions.push(format!("({number}).toLocaleString('en', {{ maximumFractionDigits: {} }})", rng.u8(..5)));
    }
    assert_matches_node(&expressions);
}

#[test]
fn locale_methods_throw_if_they_need_locale_data() {
    for expression in [
        "new Date(0).toLocaleString()",
        "new Date(0).toLocaleDateString('en-US', { timeZone: 'Asia/Tokyo' })",
        "new Date(0).toLocaleTimeString()",
        "(1.5).toLocaleString('de')",
        "(15n).toLocaleString('en', { style: 'percent' })",
        "[1.5].toLocaleString('fr')",
        "'a'.localeCompare('b', 'sv')",
        "'2'.localeCompare('10', undefined, { numeric: true })",
        "'ø'.localeCompare('z')",
        "'I'.toLocaleLowerCase('tr')",
    ] {
        let message = evaluate_expression(expression).unwrap_err();
        assert!(message.contains("there is no locale"), "{expression}: {message}");
    }
}

#[test]
fn a_polyfill_can_replace_a_global() {
    assert_eq!(evaluate_expression("globalThis.URL = 1, globalThis.URL += 1, URL"), Ok(json!(2)));
}
