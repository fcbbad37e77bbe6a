//! Converts between strings and secrets inside a type.

use weir_spec::output_reads::PathSegment;

use super::{AdditionalFields, ObjectField, Type};

impl Type {
    /// Returns whether a value of this type may be or contain a secret that a step returned.
    pub(crate) fn contains_secret(&self) -> bool {
        match self {
            Self::Secret => true,
            Self::List(element) => element.contains_secret(),
            Self::Object(object_type) => object_type.has_secret,
            Self::Union(members) => members.iter().any(Self::contains_secret),
            _ => false,
        }
    }

    /// Returns the type in which the string at `path` is a secret.
    pub(crate) fn mark_secret(&self, path: &[PathSegment]) -> Self {
        let Some((segment, rest)) = path.split_first() else {
            return Self::new_union(self.members().iter().map(|member| match member {
                Self::Any | Self::String | Self::Literal(_) => Self::Secret,
                other => other.clone(),
            }));
        };
        self.map_children(&|name, child| if segment.selects(name) { child.mark_secret(rest) } else { child.clone() })
    }

    /// Returns the type that a tool receives, in which each secret is a string.
    pub(crate) fn reveal_secrets(&self) -> Self {
        if !self.contains_secret() {
            return self.clone();
        }
        let revealed = self.map_children(&|_, child| child.reveal_secrets());
        let reveal_member = |member: &Self| if *member == Self::Secret { Self::String } else { member.clone() };
        Self::new_union(revealed.members().iter().map(reveal_member))
    }

    /// Applies `transform` to the name and the type of each field, and to the type of each member's items.
    fn map_children(&self, transform: &dyn Fn(Option<&str>, &Self) -> Self) -> Self {
        Self::new_union(self.members().iter().map(|member| match member {
            Self::List(element) => Self::new_list(transform(None, element)),
            Self::Object(object_type) => {
                let map_field =
                    |field: &ObjectField| ObjectField { ty: transform(Some(&field.name), &field.ty), ..field.clone() };
                let additional_fields = match &object_type.additional_fields {
                    AdditionalFields::Typed(ty) => AdditionalFields::Typed(transform(None, ty)),
                    other => other.clone(),
                };
                Self::new_object_or_other(
                    object_type.fields.iter().map(map_field).collect(),
                    additional_fields,
                    object_type.allows_other_types,
                )
            }
            other => other.clone(),
        }))
    }
}
