//! Static types: the subset of JSON Schema that can be checked before a run.
//!
//! Invariant: a union is flat, sorted and deduplicated, and has at most one list, so equal sets of members compare
//! equal. Bounds and patterns are not part of a type; they are validated once the value is known.

mod display;
mod schema;
mod secrets;
mod subtype;

use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::Arc,
};

pub use schema::SchemaUsage;
use weir_spec::{Text, Value};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Type {
    /// Untyped: validated at run time, when bound. Also the type of an invalid expression, so errors do not cascade.
    Any,
    Never,
    Bool,
    Number,
    String,
    Literal(Text),
    /// A string that a step returned as a secret. Expressions can only pass it on.
    Secret,
    List(Arc<Type>),
    Object(Arc<ObjectType>),
    Null,
    Union(Arc<[Type]>),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectType {
    /// Declared first, so that the derived comparison of two object types rarely reaches `fields`.
    fingerprint: u64,
    /// Sorted by name.
    pub fields: Vec<ObjectField>,
    pub additional_fields: AdditionalFields,
    /// Whether a value may also be anything other than an object, as for a schema with `properties` and no `type`.
    /// Reading a field of such a value is checked at run time.
    pub allows_other_types: bool,
    size: TypeSize,
    has_secret: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectField {
    pub name: Text,
    pub ty: Type,
    /// Whether the field may be omitted.
    pub optional: bool,
}

/// Describes the fields that an [`ObjectType`] does not declare.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AdditionalFields {
    /// The object has no undeclared fields.
    Forbidden,
    /// Undeclared fields may exist, but expressions cannot read them.
    Opaque,
    Typed(Type),
}

/// The size of a type, expanded to a tree. Subtrees are shared, so the size can far exceed the memory used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TypeSize {
    pub(crate) node_count: usize,
    pub(crate) depth: usize,
}

impl TypeSize {
    fn from_children<'a>(children: impl Iterator<Item = &'a Type>, added_depth: usize) -> Self {
        children.map(Type::compute_size).fold(Self { node_count: 1, depth: 0 }, |total, child_size| Self {
            node_count: total.node_count.saturating_add(child_size.node_count),
            depth: total.depth.max(child_size.depth + added_depth),
        })
    }
}

impl Hash for ObjectType {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.fingerprint);
    }
}

impl ObjectType {
    pub fn find_field(&self, name: &str) -> Option<&ObjectField> {
        self.fields.binary_search_by(|field| (*field.name).cmp(name)).ok().map(|index| &self.fields[index])
    }
}

/// A union that exceeds either limit is widened, so that a long literal list stays cheap to check.
const MAX_UNION_LITERALS: usize = 1_024;
const MAX_UNION_OBJECT_TYPES: usize = 32;

impl Type {
    pub fn new_list(element: Type) -> Self {
        Self::List(element.into())
    }

    pub fn new_object(fields: Vec<ObjectField>, additional_fields: AdditionalFields) -> Self {
        Self::new_object_or_other(fields, additional_fields, false)
    }

    pub(crate) fn new_object_or_other(
        mut fields: Vec<ObjectField>,
        additional_fields: AdditionalFields,
        allows_other_types: bool,
    ) -> Self {
        fields.sort_by(|a, b| a.name.cmp(&b.name));
        let additional_type = if let AdditionalFields::Typed(ty) = &additional_fields { Some(ty) } else { None };
        let size = TypeSize::from_children(fields.iter().map(|field| &field.ty).chain(additional_type), 1);
        let has_secret = fields.iter().map(|field| &field.ty).chain(additional_type).any(Self::contains_secret);
        let fingerprint = foldhash::quality::FixedState::default().hash_one((&fields, &additional_fields));
        Self::Object(Arc::new(ObjectType {
            fingerprint,
            fields,
            additional_fields,
            allows_other_types,
            size,
            has_secret,
        }))
    }

    /// Creates an object type in which all `fields` are required and additional fields are forbidden.
    pub fn new_record<K: Into<Text>>(fields: impl IntoIterator<Item = (K, Type)>) -> Self {
        Self::new_object(
            fields.into_iter().map(|(name, ty)| ObjectField { name: name.into(), ty, optional: false }).collect(),
            AdditionalFields::Forbidden,
        )
    }

    pub(crate) fn from_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::Number(_) => Self::Number,
            Value::Text(text) => Self::Literal(text.clone()),
            Value::List(items) => Self::new_list(Self::new_union(items.iter().map(Self::from_value))),
            Value::Object(object) => {
                Self::new_record(object.iter().map(|(name, value)| (name.clone(), Self::from_value(value))))
            }
            Value::Blob(_) | Value::Secret(_) => Self::Any,
        }
    }

    pub fn union_with(self, other: Type) -> Self {
        if self == other { self } else { Self::new_union([self, other]) }
    }

    pub fn new_union(types: impl IntoIterator<Item = Type>) -> Self {
        let mut members = Vec::new();
        let mut elements = Vec::new();
        for ty in types {
            for member in ty.members() {
                match member {
                    Self::List(element) => elements.push((**element).clone()),
                    other if members.last() != Some(other) => members.push(other.clone()),
                    _ => {}
                }
            }
        }
        if !elements.is_empty() {
            members.push(Self::new_list(Self::new_union(elements)));
        }
        members.sort_unstable();
        members.dedup();
        // `Any` would absorb the secret, which could then be used anywhere.
        if members.first() == Some(&Self::Any) && members.iter().any(Self::contains_secret) {
            members.remove(0);
        }
        let literal_count = members.iter().filter(|member| matches!(member, Self::Literal(_))).count();
        let object_count = members.iter().filter(|member| matches!(member, Self::Object(_))).count();
        if literal_count > MAX_UNION_LITERALS
            || (literal_count > 0 && members.contains(&Self::String))
            || object_count > MAX_UNION_OBJECT_TYPES
        {
            return Self::widen_union(members, object_count > MAX_UNION_OBJECT_TYPES);
        }
        match members.len() {
            _ if members.first() == Some(&Self::Any) => Self::Any,
            0 => Self::Never,
            1 => members.remove(0),
            _ => Self::Union(members.into()),
        }
    }

    fn widen_union(members: Vec<Type>, should_merge_objects: bool) -> Self {
        if !should_merge_objects {
            return Self::new_union(
                members.into_iter().map(|member| if let Self::Literal(_) = member { Self::String } else { member }),
            );
        }
        let mut other_members = Vec::new();
        let mut object_count = 0;
        let mut allows_other_types = false;
        let mut additional_fields = AdditionalFields::Forbidden;
        let mut fields = std::collections::BTreeMap::<Text, Vec<ObjectField>>::new();
        for member in members {
            let Self::Object(object_type) = member else {
                other_members.push(member);
                continue;
            };
            object_count += 1;
            allows_other_types |= object_type.allows_other_types;
            for field in &object_type.fields {
                fields.entry(field.name.clone()).or_default().push(field.clone());
            }
            if object_type.additional_fields != AdditionalFields::Forbidden {
                additional_fields = AdditionalFields::Opaque;
            }
        }
        let fields = fields.into_iter().map(|(name, occurrences)| {
            let optional = occurrences.len() < object_count || occurrences.iter().any(|field| field.optional);
            ObjectField {
                name,
                ty: Self::new_union(
                    occurrences.into_iter().map(|field| field.ty).chain(optional.then_some(Self::Null)),
                ),
                optional,
            }
        });
        Self::new_union(other_members.into_iter().chain([Self::new_object_or_other(
            fields.collect(),
            additional_fields,
            allows_other_types,
        )]))
    }

    pub fn members(&self) -> &[Type] {
        match self {
            Self::Union(members) => members,
            Self::Never => &[],
            single => std::slice::from_ref(single),
        }
    }

    pub(crate) fn filter_members(&self, predicate: impl Fn(&Type) -> bool) -> Self {
        if self.members().iter().all(&predicate) {
            self.clone()
        } else {
            Self::new_union(self.members().iter().filter(|member| predicate(member)).cloned())
        }
    }

    pub fn without_null(&self) -> Self {
        self.filter_members(|member| *member != Self::Null)
    }

    /// Returns whether a member is an object type that has [`ObjectType::allows_other_types`].
    pub fn has_untyped_object(&self) -> bool {
        self.members()
            .iter()
            .any(|member| matches!(member, Self::Object(object_type) if object_type.allows_other_types))
    }

    /// Returns whether `Null` is a member. `Any` is not considered nullable.
    pub(crate) fn is_nullable(&self) -> bool {
        self.members().contains(&Self::Null)
    }

    /// Returns the element type, or `None` if the type is not a list, `Any` or `Never`.
    pub(crate) fn element_type(&self) -> Option<Type> {
        match self {
            Self::List(element) => Some((**element).clone()),
            Self::Any | Self::Never => Some(self.clone()),
            _ => None,
        }
    }

    /// Returns the value of each member, or `None` if any member is not a string literal.
    pub fn collect_literals(&self) -> Option<Vec<Text>> {
        self.members()
            .iter()
            .map(|member| if let Self::Literal(text) = member { Some(text.clone()) } else { None })
            .collect()
    }

    pub(crate) fn compute_size(&self) -> TypeSize {
        match self {
            Self::Object(object_type) => object_type.size,
            Self::List(element) => TypeSize::from_children([&**element].into_iter(), 1),
            Self::Union(members) => TypeSize::from_children(members.iter(), 0),
            _ => TypeSize { node_count: 1, depth: 0 },
        }
    }
}
