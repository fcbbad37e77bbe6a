//! Extracts the components of a structured secret that a program may output on their own.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use weir_spec::{Value, limits::MIN_LONG_SECRET_CHARS};

use super::credential_names::is_credential;

/// A shorter user name without a password is an account such as `git`, and not a token.
const MIN_USER_NAME_BYTES: usize = 8;

const AUTHORIZATION_SCHEMES: [&str; 5] = ["bearer", "basic", "token", "bot", "apikey"];

/// Returns `secret` and its components, none of which is blank.
pub(super) fn extract_components(secret: &str) -> BTreeSet<String> {
    let trimmed = secret.trim();
    let mut components = BTreeSet::from([secret.to_owned(), trimmed.to_owned()]);
    components.extend(extract_url_components(trimmed));
    components.extend(extract_authorization_components(trimmed));
    if trimmed.starts_with(['{', '['])
        && let Ok(document) = Value::parse(trimmed)
    {
        collect_json_credentials("", &document, &mut components);
    }
    components.retain(|component| !component.trim().is_empty());
    components
}

/// Returns the components of `secret` if it is a URL. Server errors quote the path, and client errors the normalized
/// URL.
fn extract_url_components(secret: &str) -> Vec<String> {
    let Some(url) = Url::parse(secret).ok().filter(Url::has_host) else { return Vec::new() };
    let mut components = vec![url.to_string()];
    components.extend(extract_url_credential(&url));
    if url.scheme().starts_with("http") {
        let path_and_query = [Some(url.path()), url.query()].into_iter().flatten().map(str::to_owned);
        let values = url.query_pairs().map(|(_, value)| value.into_owned());
        components.extend(path_and_query.chain(values).filter(|part| part.len() >= MIN_LONG_SECRET_CHARS));
    }
    let parameters = url.query_pairs().filter(|(name, value)| name == "password" || is_credential(name, value));
    components.extend(parameters.map(|(_, value)| value.into_owned()));
    components
}

/// Returns the encoded and the decoded form of the password of `url`, or of its user name if that is the credential.
fn extract_url_credential(url: &Url) -> Vec<String> {
    let user_name = Some(url.username()).filter(|name| name.len() >= MIN_USER_NAME_BYTES);
    // GitHub documents `TOKEN:x-oauth-basic`, in which the password is a placeholder.
    let credential = url.password().filter(|password| *password != "x-oauth-basic").or(user_name);
    credential
        .iter()
        .flat_map(|text| [(*text).to_owned(), percent_decode_str(text).decode_utf8_lossy().into()])
        .collect()
}

/// Returns the credentials in `SCHEME CREDENTIALS`, which may follow a header name, and the password of `Basic`.
fn extract_authorization_components(secret: &str) -> Vec<String> {
    let words: Vec<_> = secret.split_whitespace().collect();
    let ([scheme, credentials] | [_, scheme, credentials]) = words[..] else { return Vec::new() };
    if !AUTHORIZATION_SCHEMES.iter().any(|known_scheme| scheme.eq_ignore_ascii_case(known_scheme)) {
        return Vec::new();
    }
    let decode_basic_credential = || {
        let decoded = String::from_utf8(STANDARD.decode(credentials).ok()?).ok()?;
        let (user_name, password) = decoded.split_once(':')?;
        Some(if password.is_empty() { user_name } else { password }.to_owned())
    };
    let basic_credential = scheme.eq_ignore_ascii_case("basic").then(decode_basic_credential).flatten();
    basic_credential.into_iter().chain([credentials.to_owned()]).collect()
}

/// `name` is the key of `value`, or of the list that contains it.
fn collect_json_credentials(name: &str, value: &Value, components: &mut BTreeSet<String>) {
    match value {
        Value::Text(text) if is_credential(name, text) => components.extend(extract_components(text)),
        Value::Text(text) if let Ok(url) = Url::parse(text) => {
            components.extend(extract_url_credential(&url).into_iter().filter(|text| is_credential("password", text)));
        }
        Value::List(items) => items.iter().for_each(|item| collect_json_credentials(name, item, components)),
        Value::Object(object) => {
            object.iter().for_each(|(key, field)| collect_json_credentials(key, field, components));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_credentials_are_extracted() {
        let cases: [(&str, &[&str]); 9] = [
            ("redis://app:p%40ss@db/0", &["p%40ss", "p@ss"]),
            ("ssh://deploy-token-1@host/repository", &["deploy-token-1"]),
            ("ssh://git@host/repository", &[]),
            ("postgres://db/app?password=hunter2&sslmode=require", &["hunter2"]),
            ("Authorization: bearer abc.def", &["abc.def"]),
            ("Basic YXBwOmh1bnRlcjI=", &["YXBwOmh1bnRlcjI=", "hunter2"]),
            ("correct horse", &[]),
            (r#"{"project_id": "weir-production-1234", "password": "short"}"#, &[]),
            (r#"{"clients": [{"clientSecret": "0123456789abcdef"}]}"#, &["0123456789abcdef"]),
        ];
        for (secret, expected) in cases {
            let mut components = extract_components(secret);
            assert!(components.remove(secret));
            assert_eq!(Vec::from_iter(components), expected, "{secret}");
        }
    }
}
