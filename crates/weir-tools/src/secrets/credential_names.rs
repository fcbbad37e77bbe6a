//! Recognizes a credential that no flow declares by its name: an inherited variable, or a field of a JSON secret.
//!
//! A match is masked in every step's data, so a name that is only sometimes a credential, such as `CACHE_KEY`, does
//! not match.

use std::path::Path;

use weir_spec::{Text, limits::MIN_LONG_SECRET_CHARS};

/// Matched as suffixes of a word, as in `PGPASSWORD`.
const CREDENTIAL_SUFFIXES: [&str; 8] =
    ["token", "secret", "password", "passwd", "passphrase", "credential", "credentials", "apikey"];
/// Matched only as the last word of a name.
const CREDENTIAL_LAST_WORDS: [&str; 4] = ["pass", "pat", "auth", "authorization"];
/// The words that make a following `key` a credential.
const KEY_QUALIFIERS: [&str; 15] = [
    "access",
    "account",
    "admin",
    "api",
    "app",
    "auth",
    "client",
    "deploy",
    "encryption",
    "license",
    "master",
    "private",
    "service",
    "signing",
    "subscription",
];
/// The last words of names that describe a credential, as in `TOKEN_URL`.
const METADATA_WORDS: [&str; 32] = [
    "arn",
    "audience",
    "backend",
    "bucket",
    "command",
    "dir",
    "directory",
    "endpoint",
    "expiration",
    "expiry",
    "file",
    "header",
    "helper",
    "host",
    "id",
    "issuer",
    "name",
    "path",
    "prefix",
    "project",
    "provider",
    "ref",
    "region",
    "scope",
    "scopes",
    "table",
    "type",
    "uri",
    "url",
    "user",
    "username",
    "version",
];

/// Splits `name` into lowercase words, at punctuation and at `camelCase` boundaries.
fn split_words(name: &str) -> Vec<String> {
    let mut spaced_name = String::new();
    let mut follows_lowercase = false;
    for character in name.chars() {
        if follows_lowercase && character.is_ascii_uppercase() {
            spaced_name.push(' ');
        }
        follows_lowercase = character.is_ascii_lowercase();
        spaced_name.push(if character.is_ascii_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
    }
    spaced_name.split_whitespace().map(str::to_owned).collect()
}

fn is_credential_name(name: &str) -> bool {
    let words = split_words(name);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let Some(last_word) = words.last() else { return false };
    let is_credential_word = |word: &&str| CREDENTIAL_SUFFIXES.iter().any(|suffix| word.ends_with(suffix));
    let has_credential_word = words.iter().any(is_credential_word)
        || CREDENTIAL_LAST_WORDS.contains(last_word)
        || words == ["key"]
        || words.array_windows().any(|[qualifier, word]| *word == "key" && KEY_QUALIFIERS.contains(qualifier));
    has_credential_word && !METADATA_WORDS.contains(last_word) && !words.contains(&"public") && !words.contains(&"page")
}

pub(super) fn is_credential(name: &str, value: &str) -> bool {
    value.trim().chars().count() >= MIN_LONG_SECRET_CHARS && is_credential_name(name)
}

/// Iterates over the names and values of the credentials in this process's environment, which scripts inherit.
pub(crate) fn iter_inherited_credentials() -> impl Iterator<Item = (Text, String)> {
    // `GOOGLE_APPLICATION_CREDENTIALS` is the path of a credential.
    let is_existing_path = |value: &str| value.starts_with('/') && Path::new(value).exists();
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(move |(name, value)| is_credential(name, value) && !is_existing_path(value))
        .map(|(name, value)| (name.into(), value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_of_credentials_match() {
        let credential_names = "GITHUB_TOKEN GH_TOKEN_2 PGPASSWORD SECRET_KEY_BASE STRIPE_API_KEY GITLAB_PAT DB_PASS \
                                private_key clientSecret SecretAccessKey refresh-token key";
        let other_names = "PATH PWD SSH_AUTH_SOCK CACHE_KEY GPG_KEY AWS_ACCESS_KEY_ID TOKEN_FILE SECRET_NAME \
                           SECRET_BUCKET TOKENIZER_MODEL NEXT_PAGE_TOKEN GIT_AUTHOR_EMAIL private_key_id token_uri publicKey _";
        for (names, expected) in [(credential_names, true), (other_names, false)] {
            for name in names.split_whitespace() {
                assert_eq!(is_credential_name(name), expected, "{name}");
            }
        }
    }
}
