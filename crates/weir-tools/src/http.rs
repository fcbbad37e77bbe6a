//! The `http` tool.
//!
//! Redirects are followed manually, so that the SSRF filter checks each hop and no credential goes to another origin.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{
    Method, Request, Url,
    header::{self, HeaderMap, HeaderName, HeaderValue},
};
use weir_spec::{
    FailureCode, Object, Schema, Value, failure::Retryability, program::Step, secret_fields::EncryptedSecret,
};

use crate::{
    context::ToolContext,
    error::{Result, ToolError},
    http_client::{self, HttpClientCache, HttpResponse, RedactedOrigin, SsrfFilter, is_http_url, parse_header_value},
    input::{AcceptedCodes, ToolInput},
    limits::MAX_REDIRECTS,
    mock::{MockAdapter, MockCall, MockFallback},
    output,
};

const HTTP_METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const IDEMPOTENCY_KEY_HEADER: HeaderName = HeaderName::from_static("idempotency-key");
/// The headers that cannot contain a credential, and so are retained in a cross-origin redirect.
const CROSS_ORIGIN_SAFE_HEADERS: [HeaderName; 7] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_TYPE,
    header::RANGE,
    header::USER_AGENT,
    IDEMPOTENCY_KEY_HEADER,
];

pub(crate) async fn run_http_request(context: &ToolContext<'_>, clients: &HttpClientCache) -> Result<Value> {
    let mut is_write_applied = false;
    let result = context.with_deadline(follow_redirects(context, clients, &mut is_write_applied)).await;
    result.map_err(|error| if is_write_applied { error.into_permanent() } else { error })
}

/// Returns whether a step's `input` has a method that writes.
pub(crate) fn is_write(input: &Value) -> bool {
    matches!(input.get("method").and_then(Value::as_str), Some("POST" | "PUT" | "PATCH" | "DELETE"))
}

/// Sends the request, and sets `is_write_applied` as soon as a status shows that the server has applied a write.
async fn follow_redirects(
    context: &ToolContext<'_>,
    clients: &HttpClientCache,
    is_write_applied: &mut bool,
) -> Result<Value> {
    let input = context.input();
    let step = context.attempt.step;
    let ok_status = input.read_accepted_codes("ok_status")?;
    let secret_name = match input.get_field("url") {
        Some(Value::Secret(name)) => {
            Some(EncryptedSecret::parse_reference(name).map_or(&**name, |secret| secret.label))
        }
        _ => None,
    };
    let ssrf_filter = SsrfFilter::new(input.policy, step.with.get("url"));
    let mut request = build_request(context)?;
    for _ in 0..=MAX_REDIRECTS {
        let origin = RedactedOrigin { url: request.url(), secret_name };
        let address_policy = ssrf_filter.check_url(origin.url).map_err(|error| origin.build_transport_error(&error))?;
        let request_copy = request.try_clone().expect("the body is in memory");
        let response =
            http_client::start_request(clients.get_client(origin.url, address_policy)?, request_copy, origin).await?;
        let status = response.status().as_u16();
        // Servers answer an applied write with 302 as with 303. A 301 to any method but POST means that the URL moved.
        let can_confirm_write = status == 302 || status == 301 && request.method() == Method::POST;
        let is_ambiguous_redirect = can_confirm_write && !request.method().is_safe();
        *is_write_applied |= is_write(input.value) && matches!(status, 200..300 | 303) || is_ambiguous_redirect;
        let response = http_client::read_response(response, origin).await?;
        let is_status_listed = ok_status.as_ref().is_some_and(|accepted| accepted.contains_explicitly(status));
        if !is_status_listed && let Some(target) = resolve_redirect_target(&response, origin.url) {
            let resends_body = status != 303 && request.body().is_some();
            if resends_body && target.origin() != origin.url.origin() && has_secret_in_body(input) {
                let help = "a redirect would send the secret in the body to another origin; set `url` to the final URL";
                return Err(response.build_status_error(FailureCode::HttpStatus, origin).with_detail(help));
            }
            // The server may or may not have applied the write, so neither a GET nor a second write is safe.
            if !is_ambiguous_redirect {
                apply_redirect(&mut request, status, target);
                continue;
            }
            if !matches!(ok_status, Some(AcceptedCodes::Any)) {
                let help = format!(
                    "a redirect would turn this {} into a GET, or repeat it; set `url` to the final URL, or list \
                     {status} in `ok_status` and read `headers.location`",
                    request.method()
                );
                return Err(response.build_status_error(FailureCode::HttpStatus, origin).with_detail(&help));
            }
        }
        let (text, is_corrupt) = response.decode_body();
        let has_invalid_text = is_corrupt && (step.requires_utf8 || step.schema.is_some());
        let cookies = response.headers.get_all(header::SET_COOKIE).iter();
        let cookies = Value::list(cookies.map(|cookie| (*String::from_utf8_lossy(cookie.as_bytes())).into()));
        let decoded =
            DecodedResponse { status, headers: collect_headers(&response), cookies, text: &text, has_invalid_text };
        let build_rejection = || {
            let error = response.build_status_error(FailureCode::HttpStatus, origin);
            let error = error.with_detail(&context.masker.mask_head_excerpt(&text));
            let is_key_repeated = context.attempt.is_retry && is_write(input.value);
            allow_conflict_retry(
                error,
                is_key_repeated,
                http_client::parse_retry_after_ms(|name| response.get_header(name)),
            )
        };
        return accept_response(decoded, step, ok_status, step.schema.as_ref(), build_rejection);
    }
    Err(ToolError::permanent(
        FailureCode::LimitExceeded,
        format!("the request was redirected more than {MAX_REDIRECTS} times"),
    ))
}

fn has_secret_in_body(input: ToolInput) -> bool {
    let mut bodies = ["json", "form"].into_iter().filter_map(|key| input.get_field(key));
    bodies.any(|body| body.contains_value(&mut |value| matches!(value, Value::Secret(_))))
}

/// Makes a 409 retryable if `is_key_repeated`: a server responds so while the first request with that
/// `Idempotency-Key` is in progress.
fn allow_conflict_retry(mut error: ToolError, is_key_repeated: bool, retry_after_ms: Option<u64>) -> ToolError {
    if is_key_repeated && error.failure.status == Some(409) {
        error.retryability = retry_after_ms.map_or(Retryability::Allowed, Retryability::After);
    }
    error
}

fn build_request(context: &ToolContext) -> Result<Request> {
    let input = context.input();
    let method = input.read_required_string("method")?;
    let Some(method) = Method::from_bytes(method.as_bytes()).ok().filter(|_| HTTP_METHODS.contains(&method)) else {
        return Err(ToolError::invalid_input(format!("`method` must be one of {}", HTTP_METHODS.join(", "))));
    };
    let mut headers = HeaderMap::new();
    let mut url = build_url(input)?;
    if let Some(credentials) = take_credentials(&mut url) {
        headers.insert(header::AUTHORIZATION, parse_header_value("authorization", &credentials)?);
    }
    if !matches!(method, Method::GET | Method::HEAD) {
        headers.insert(IDEMPOTENCY_KEY_HEADER, parse_header_value("idempotency-key", context.attempt.idempotency_key)?);
    }
    let mut request = Request::new(method, url);
    *request.body_mut() = match (input.read_json("json")?, input.read_string("body")?) {
        (None | Some(Value::Null), None) if input.get_field("form").is_some() => {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
            let pairs = input.read_repeated_pairs("form")?;
            Some(form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into())
        }
        (None | Some(Value::Null), Some(body)) => Some(body.to_owned().into()),
        (Some(_), Some(_)) => return Err(ToolError::invalid_input("set `json` or `body`, not both")),
        (Some(json), None) => {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
            Some(json.to_string().into())
        }
        // Servers reject these methods without a `Content-Length`.
        (None, None) if matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH) => {
            headers.insert(header::CONTENT_LENGTH, 0.into());
            None
        }
        (None, None) => None,
    };
    if let Some(authorization) = build_authorization(input)? {
        headers.insert(header::AUTHORIZATION, parse_header_value("authorization", &authorization)?);
    }
    for (name, value) in input.read_string_pairs("headers")? {
        let header_name = HeaderName::try_from(name)
            .map_err(|_| ToolError::invalid_input(format!("`{name}` is not a valid header name")))?;
        headers.insert(header_name, parse_header_value(name, &value)?);
    }
    // A range or the `Content-Length` of a HEAD would otherwise describe the compressed body.
    let needs_identity = request.method() == Method::HEAD || headers.contains_key(header::RANGE);
    let codings = if needs_identity { HeaderValue::from_static("identity") } else { http_client::ACCEPTED_CODINGS };
    headers.entry(header::ACCEPT_ENCODING).or_insert(codings);
    *request.headers_mut() = headers;
    Ok(request)
}

/// Returns the `Authorization` header for `bearer`, `basic` or `authorization`. An unset optional secret omits it.
fn build_authorization(input: ToolInput) -> Result<Option<String>> {
    if let Some(basic) = input.read_object("basic")? {
        let (Some(username), Some(password)) =
            (basic.read_string_or_secret("username")?, basic.read_string_or_secret("password")?)
        else {
            return Ok(None);
        };
        if username.contains(':') {
            return Err(ToolError::invalid_input("`basic.username` cannot contain `:`; pass the rest as `password`"));
        }
        // RFC 7617 forbids control characters, and a secret that was read from a file often ends with a newline.
        let [username, password] = [&username, &password].map(|text| text.trim_end_matches(['\r', '\n']));
        return Ok(Some(format!("Basic {}", STANDARD.encode(format!("{username}:{password}")))));
    }
    let (scheme, credentials) = match input.read_object("authorization")? {
        Some(fields) => (fields.read_string_or_secret("scheme")?, fields.read_string_or_secret("credentials")?),
        None => (Some("Bearer".into()), input.read_string_or_secret("bearer")?),
    };
    Ok(scheme.zip(credentials).map(|(scheme, credentials)| format!("{} {}", scheme.trim(), credentials.trim())))
}

const MAX_DISPLAYED_URL_BYTES: usize = 300;

fn build_url(input: ToolInput) -> Result<Url> {
    let text = input.read_string_or_secret("url")?.ok_or_else(|| ToolError::invalid_input("`url` has no value"))?;
    // A long URL is omitted rather than truncated, since a truncated secret would not be masked.
    let displayed_url = if text.len() <= MAX_DISPLAYED_URL_BYTES { format!("`{text}`") } else { "its value".into() };
    let build_url_error = |reason: &str| {
        ToolError::invalid_input(format!("`url` must be an http:// or https:// URL, but {displayed_url} {reason}"))
    };
    let mut url = Url::parse(&text).map_err(|error| build_url_error(&format!("is not a valid URL ({error})")))?;
    if !is_http_url(&url) {
        return Err(build_url_error("has a different scheme"));
    }
    for (name, value) in input.read_repeated_pairs("query")? {
        url.query_pairs_mut().append_pair(name, &value);
    }
    Ok(url)
}

/// Removes `user:password@` from `url`, and returns it as the value of an `Authorization` header.
fn take_credentials(url: &mut Url) -> Option<String> {
    let credentials = Some(format!("{}:{}", url.username(), url.password().unwrap_or_default()))
        .filter(|credentials| credentials != ":")?;
    url.set_username("").and(url.set_password(None)).ok()?;
    Some(format!("Basic {}", STANDARD.encode(percent_encoding::percent_decode_str(&credentials).collect::<Vec<_>>())))
}

fn resolve_redirect_target(response: &HttpResponse, request_url: &Url) -> Option<Url> {
    let location =
        response.headers.get(header::LOCATION).filter(|_| matches!(response.status.as_u16(), 301..=303 | 307 | 308))?;
    request_url.join(&String::from_utf8_lossy(location.as_bytes())).ok().filter(is_http_url)
}

fn apply_redirect(request: &mut Request, status: u16, target: Url) {
    if status == 303 && request.method() != Method::HEAD {
        *request.method_mut() = Method::GET;
        *request.body_mut() = None;
        for name in [header::CONTENT_TYPE, header::CONTENT_LENGTH, IDEMPOTENCY_KEY_HEADER] {
            request.headers_mut().remove(name);
        }
    }
    if target.origin() != request.url().origin() {
        let safe_headers = request.headers().iter().filter(|(name, _)| CROSS_ORIGIN_SAFE_HEADERS.contains(name));
        *request.headers_mut() = safe_headers.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    *request.url_mut() = target;
}

fn collect_headers(response: &HttpResponse) -> Value {
    let mut headers: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (name, value) in &response.headers {
        headers.entry(name.as_str()).or_default().push(String::from_utf8_lossy(value.as_bytes()));
    }
    Value::object(headers.into_iter().map(|(name, values)| (name, values.join(", ").into())))
}

struct DecodedResponse<'a> {
    status: u16,
    headers: Value,
    cookies: Value,
    text: &'a str,
    /// The flow uses `text`, and the body has bytes that are invalid in its charset.
    has_invalid_text: bool,
}

/// Converts a real or mocked response to the step's output. Calls `build_rejection` if `ok_status`, which defaults to
/// every 2xx, does not contain the status.
fn accept_response(
    DecodedResponse { status, headers, cookies, text, has_invalid_text }: DecodedResponse,
    step: &Step,
    ok_status: Option<AcceptedCodes>,
    schema: Option<&Schema>,
    build_rejection: impl FnOnce() -> ToolError,
) -> Result<Value> {
    if !ok_status.map_or((200..300).contains(&status), |accepted| accepted.contains(status)) {
        return Err(build_rejection());
    }
    if has_invalid_text {
        let error = ToolError::invalid_encoding(
            "the response body is not valid in its charset",
            "download it to a file with a `script` step",
        );
        return Err(error.with_status(status));
    }
    let mut output = vec![("headers", headers), ("status", status.into()), ("text", text.into())];
    if step.contract().is_some_and(|contract| contract.has_output_field("cookies")) {
        output.push(("cookies", cookies));
    }
    if let Some(schema) = schema {
        let data = match text.trim_ascii() {
            "" => output::validate_output(schema, &Value::Null, "the empty response"),
            _ => output::parse_and_validate_output(schema, text, "the response"),
        };
        output.push(("data", data.map_err(|error| error.with_status(status))?));
    }
    Ok(Value::object(output))
}

pub(crate) static MOCK_ADAPTER: MockAdapter = MockAdapter {
    fallback: MockFallback::RequireMock,
    text_field: Some("text"),
    status_field: Some("status"),
    build_defaults: || {
        Value::object([
            ("cookies", Value::list([])),
            ("headers", Value::empty_object()),
            ("status", 200.into()),
            ("text", "".into()),
        ])
    },
    build_error: |message| ToolError::transient(FailureCode::Transport, message),
    accept: accept_mock,
};

fn accept_mock(call: MockCall) -> Result<Value> {
    let status = call.read_integer("status")?;
    let mocked_headers = call.fields.get("headers").and_then(Value::as_object).into_iter().flat_map(Object::iter);
    let headers: BTreeMap<_, _> =
        mocked_headers.map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect();
    let retry_after_ms = http_client::parse_retry_after_ms(|name| headers.get(name)?.as_str());
    let cookies = call.fields.get("cookies").filter(|cookies| cookies.as_list().is_some_and(|items| !items.is_empty()));
    let cookies = cookies.cloned().unwrap_or_else(|| Value::list(headers.get("set-cookie").cloned()));
    let text = call.read_string("text")?;
    let response = DecodedResponse { status, headers: Value::object(headers), cookies, text, has_invalid_text: false };
    let build_rejection = || {
        // Users' fixtures contain this message in their expected outputs.
        let message = format!("the server answered {status}");
        let error = http_client::build_status_error(FailureCode::HttpStatus, status, message, retry_after_ms);
        let is_key_repeated = call.attempt.is_some_and(|attempt| attempt.is_retry && is_write(attempt.input));
        allow_conflict_retry(error, is_key_repeated, retry_after_ms)
    };
    accept_response(response, call.step, call.read_accepted_codes("ok_status")?, call.schema, build_rejection)
}
