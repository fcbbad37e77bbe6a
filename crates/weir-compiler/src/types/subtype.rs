//! Assignability and overlap between types.

use super::{AdditionalFields, ObjectType, Type};

impl Type {
    pub fn is_assignable_to(&self, expected: &Type) -> bool {
        self == expected
            || self.members().iter().all(|member| {
                *member == Type::Any
                    || expected.members().iter().any(|expected_member| is_member_assignable(member, expected_member))
            })
    }

    /// Describes the field that makes an object type, or a list of objects, unassignable to `expected`.
    pub(crate) fn explain_mismatch(&self, expected: &Type) -> Option<String> {
        match (self, expected.without_null()) {
            (Type::List(element), Type::List(expected)) => element.explain_mismatch(&expected),
            (Type::Object(object_type), Type::Object(expected)) => {
                find_field_mismatch(object_type, &expected).map(|(name, mismatch)| match mismatch {
                    FieldMismatch::Missing => format!("the field `{name}` is missing"),
                    FieldMismatch::Unexpected => format!("the field `{name}` is not allowed"),
                    FieldMismatch::WrongType { actual, expected } => actual.explain_mismatch(expected).map_or_else(
                        || {
                            format!(
                                "the field `{name}` must be {}, but is {}",
                                expected.to_description(),
                                actual.to_description()
                            )
                        },
                        |inner| format!("in `{name}`, {inner}"),
                    ),
                })
            }
            _ => None,
        }
    }

    /// Returns whether a value of type `self` can equal a value of type `other`.
    pub(crate) fn overlaps_with(&self, other: &Type) -> bool {
        let members_overlap = |a: &Type, b: &Type| match (a, b) {
            (Type::Any, _) | (_, Type::Any) | (Type::List(_), Type::List(_)) | (Type::Object(_), Type::Object(_)) => {
                true
            }
            (Type::Literal(_), Type::String) | (Type::String, Type::Literal(_)) => true,
            _ => a == b || a.has_untyped_object() || b.has_untyped_object(),
        };
        [self, other].contains(&&Type::Never)
            || self.members().iter().any(|a| other.members().iter().any(|b| members_overlap(a, b)))
    }
}

fn is_member_assignable(member: &Type, expected: &Type) -> bool {
    match (member, expected) {
        (_, Type::Any) | (Type::Literal(_), Type::String) => true,
        (Type::List(element), Type::List(expected)) => element.is_assignable_to(expected),
        (Type::Object(object_type), Type::Object(expected)) => find_field_mismatch(object_type, expected).is_none(),
        (_, Type::Object(expected)) => expected.allows_other_types,
        _ => member == expected,
    }
}

enum FieldMismatch<'a> {
    Missing,
    Unexpected,
    WrongType { actual: &'a Type, expected: &'a Type },
}

/// Returns the name and the mismatch of the first field that makes `object_type` unassignable to `target`.
fn find_field_mismatch<'a>(
    object_type: &'a ObjectType,
    target: &'a ObjectType,
) -> Option<(&'a str, FieldMismatch<'a>)> {
    let additional_type =
        if let AdditionalFields::Typed(ty) = &object_type.additional_fields { Some(ty) } else { None };
    for field in &target.fields {
        match object_type.find_field(&field.name).map(|actual| &actual.ty).or(additional_type) {
            None if field.optional => {}
            None => return Some((&field.name, FieldMismatch::Missing)),
            Some(actual) if actual.is_assignable_to(&field.ty) => {}
            Some(actual) => return Some((&field.name, FieldMismatch::WrongType { actual, expected: &field.ty })),
        }
    }
    let mut additional_fields = object_type
        .fields
        .iter()
        .filter(|field| target.find_field(&field.name).is_none())
        .map(|field| (&*field.name, &field.ty));
    match &target.additional_fields {
        AdditionalFields::Opaque => None,
        AdditionalFields::Forbidden => additional_fields.next().map(|(name, _)| (name, FieldMismatch::Unexpected)),
        AdditionalFields::Typed(expected) => additional_fields
            .chain(additional_type.map(|ty| ("values", ty)))
            .find(|(_, actual)| !actual.is_assignable_to(expected))
            .map(|(name, actual)| (name, FieldMismatch::WrongType { actual, expected })),
    }
}
