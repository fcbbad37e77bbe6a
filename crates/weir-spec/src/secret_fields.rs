//! The fields of a step's output that are secrets, and the stored form of their values.
//!
//! Invariant: the scheduler only passes such a value on, so neither it nor `verify` needs the encryption key.

use std::fmt;

use crate::{
    Text, Value,
    output_reads::{OutputRead, PathSegment, ReadKind},
    schema::resolve_ref,
};

/// The schema keyword that declares a secret.
pub const SECRET_KEYWORD: &str = "secret";

/// The keywords whose subschemas may contain [`SECRET_KEYWORD`].
pub const SECRET_CONTAINER_KEYWORDS: [&str; 5] = ["properties", "items", "anyOf", "oneOf", "allOf"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretField {
    /// Relative to the output of one attempt.
    pub path: Vec<PathSegment>,
    /// Whether the schema declares the secret. Otherwise the flow only uses the field as a credential.
    pub is_declared: bool,
}

/// Formats the path, as in `output.data.keys[*]`.
impl fmt::Display for SecretField {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("output")?;
        self.path.iter().try_for_each(|segment| match segment {
            PathSegment::Field(name) => write!(f, ".{name}"),
            PathSegment::Wildcard => f.write_str("[*]"),
        })
    }
}

/// Returns a `$ref` in `schema` whose target declares a secret, which would not be a secret where it is referenced.
pub fn find_secret_reference(schema: &Value) -> Option<&Value> {
    let refers_to_secret = |subschema: &Value| resolve_ref(schema, subschema).is_some_and(declares_secret);
    declares_secret(schema).then(|| schema.find_value(&refers_to_secret)?.1.get("$ref")).flatten()
}

fn declares_secret(schema: &Value) -> bool {
    schema.contains_value(&mut |subschema| subschema.get(SECRET_KEYWORD) == Some(&Value::Bool(true)))
}

/// Returns `schema`, the schema of `data`, without [`SECRET_KEYWORD`], and the fields that it declares as secrets.
pub fn extract_declared_fields(schema: &Value) -> (Value, Vec<SecretField>) {
    let mut fields = Vec::new();
    if !declares_secret(schema) {
        return (schema.clone(), fields);
    }
    (remove_secret_keywords(schema, &[PathSegment::Field("data".into())], &mut fields), fields)
}

fn remove_secret_keywords(schema: &Value, path: &[PathSegment], fields: &mut Vec<SecretField>) -> Value {
    let Some(mut keywords) = schema.as_object().cloned() else { return schema.clone() };
    if keywords.get(SECRET_KEYWORD) == Some(&Value::Bool(true)) {
        fields.push(SecretField { path: path.into(), is_declared: true });
        keywords = keywords.without_field(SECRET_KEYWORD);
    }
    for keyword in SECRET_CONTAINER_KEYWORDS {
        let mut visit = |subschema: &Value, segment: Option<PathSegment>| {
            remove_secret_keywords(subschema, &[path, segment.as_slice()].concat(), fields)
        };
        let replacement = match (keyword, schema.get(keyword)) {
            ("properties", Some(Value::Object(properties))) => {
                let visit_property = |(name, property): (&Text, &Value)| {
                    (name.clone(), visit(property, Some(PathSegment::Field(name.clone()))))
                };
                properties.rebuild_with(properties.iter().map(visit_property)).into()
            }
            ("items", Some(items)) => visit(items, Some(PathSegment::Wildcard)),
            (_, Some(Value::List(branches))) => Value::list(branches.iter().map(|branch| visit(branch, None))),
            _ => continue,
        };
        keywords = keywords.with_field(keyword, replacement);
    }
    keywords.into()
}

/// Iterates over the fields that `reads` bind as credentials, unless another read needs their clear text.
pub(crate) fn infer_secret_fields(reads: &[OutputRead]) -> impl Iterator<Item = SecretField> {
    let is_content = |read: &&OutputRead| matches!(read.path.first(), Some(PathSegment::Field(name)) if matches!(&**name, "data" | "stdout" | "text"));
    let credentials = reads.iter().filter(|read| read.kind == ReadKind::Credential).filter(is_content);
    credentials
        .filter(move |credential| !reads.iter().any(|read| needs_clear_text(read, &credential.path)))
        .map(|credential| SecretField { path: credential.path.clone(), is_declared: false })
}

/// Returns whether `read` may observe the characters of the string at `path`.
fn needs_clear_text(read: &OutputRead, path: &[PathSegment]) -> bool {
    let may_overlap = |(a, b): (&PathSegment, &PathSegment)| a == b || [a, b].contains(&&PathSegment::Wildcard);
    let covers_string = match read.kind {
        ReadKind::Value => read.path.len() <= path.len(),
        ReadKind::Length => read.path.len() == path.len(),
        ReadKind::Presence | ReadKind::SecretBinding | ReadKind::Credential => false,
    };
    covers_string && read.path.iter().zip(path).all(may_overlap)
}

/// The content of a [`Value::Secret`] that a step returned. Serialized in journals as `encrypted:LABEL:CIPHERTEXT`,
/// which is not the name of any secret in the environment.
#[derive(Clone, Copy)]
pub struct EncryptedSecret<'a> {
    /// Identifies the secret in messages.
    pub label: &'a str,
    /// Contains no colon.
    pub ciphertext: &'a str,
}

impl<'a> EncryptedSecret<'a> {
    const PREFIX: &'static str = "encrypted:";

    /// Returns `None` if `reference` is the name of an environment variable.
    pub fn parse_reference(reference: &'a str) -> Option<Self> {
        let (label, ciphertext) = reference.strip_prefix(Self::PREFIX)?.rsplit_once(':')?;
        Some(Self { label, ciphertext })
    }

    pub fn to_value(self) -> Value {
        Value::Secret(format!("{}{}:{}", Self::PREFIX, self.label, self.ciphertext).into())
    }
}

/// Returns the references of the encrypted secrets in `value`. Blobs are not loaded.
pub fn collect_encrypted_secrets(value: &Value) -> Vec<Text> {
    let mut references = Vec::new();
    value.contains_value(&mut |node| {
        if let Value::Secret(reference) = node
            && EncryptedSecret::parse_reference(reference).is_some()
        {
            references.push(reference.clone());
        }
        false
    });
    references
}
