//! Formats types for diagnostics.

use std::fmt;

use super::{AdditionalFields, Type};

impl Type {
    /// Returns a noun phrase that describes the type in a diagnostic, such as "a string".
    pub(crate) fn to_description(&self) -> String {
        match self {
            Self::Bool => "a boolean".into(),
            Self::Number => "a number".into(),
            Self::String => "a string".into(),
            Self::Secret => "a secret".into(),
            Self::Null => "null".into(),
            Self::Object(_) => "an object".into(),
            Self::List(element) if matches!(**element, Self::Any | Self::Never) => "a list".into(),
            Self::List(element) => format!("a list of `{}`", TruncatedType(element, 0)),
            Self::Literal(_) => format!("the string {self}"),
            Self::Union(members) if members.len() <= 4 && self.collect_literals().is_none() => {
                let mut descriptions: Vec<_> = members.iter().map(Self::to_description).collect();
                descriptions.dedup();
                descriptions.join(" or ")
            }
            Self::Union(members) if self.collect_literals().is_some() => {
                format!("one of {}", join_truncated(members.iter().map(Self::to_string), ", "))
            }
            _ => format!("`{self}`"),
        }
    }
}

/// Joins the first `MAX_PARTS` of `parts`, followed by an ellipsis if there are more.
fn join_truncated(mut parts: impl Iterator<Item = String>, separator: &str) -> String {
    const MAX_PARTS: usize = 8;
    let mut visible_parts: Vec<_> = parts.by_ref().take(MAX_PARTS).collect();
    visible_parts.extend(parts.next().map(|_| "…".into()));
    visible_parts.join(separator)
}

/// Displays a type with its objects truncated below the given depth, so that diagnostics stay short.
struct TruncatedType<'a>(&'a Type, usize);

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        TruncatedType(self, 2).fmt(f)
    }
}

impl fmt::Display for TruncatedType<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self(Type::Any, _) => f.write_str("any"),
            Self(Type::Never, _) => f.write_str("never"),
            Self(Type::Null, _) => f.write_str("null"),
            Self(Type::Bool, _) => f.write_str("boolean"),
            Self(Type::Number, _) => f.write_str("number"),
            Self(Type::String, _) => f.write_str("string"),
            Self(Type::Secret, _) => f.write_str("secret"),
            Self(Type::Literal(text), _) if text.len() > 40 || text.contains('\n') => {
                write!(f, "'{:.30}…'", text.lines().next().unwrap_or_default())
            }
            Self(Type::Literal(text), _) => write!(f, "'{text}'"),
            Self(Type::List(element), depth) if element.members().len() > 1 || element.has_untyped_object() => {
                write!(f, "({})[]", TruncatedType(element, depth))
            }
            Self(Type::List(element), depth) => write!(f, "{}[]", TruncatedType(element, depth)),
            Self(Type::Object(_), 0) => f.write_str("object"),
            Self(Type::Object(object_type), depth) => {
                let named_fields = object_type
                    .fields
                    .iter()
                    .map(|field| format!("{}: {}", field.name, TruncatedType(&field.ty, depth - 1)));
                let index_signature = if let AdditionalFields::Typed(ty) = &object_type.additional_fields {
                    Some(format!("[key]: {}", TruncatedType(ty, depth - 1)))
                } else {
                    None
                };
                write!(f, "{{{}}}", join_truncated(named_fields.chain(index_signature), ", "))?;
                f.write_str(if object_type.allows_other_types { " | non-object" } else { "" })
            }
            Self(Type::Union(members), depth) => f.write_str(&join_truncated(
                members.iter().map(|member| TruncatedType(member, depth).to_string()),
                " | ",
            )),
        }
    }
}
