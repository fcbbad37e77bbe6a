//! Conversions between JSON Schemas and types.

use weir_spec::{
    Value,
    schema::{requires_property, resolve_ref},
};

use super::{AdditionalFields, ObjectField, Type};

/// How a schema's type is used, which determines the meaning of an optional or defaulted field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SchemaUsage {
    /// Reading a validated value: defaults have been applied, and an optional field may be null.
    Read,
    /// Passing a value to a flow: null represents an omitted field.
    Bind,
    /// Passing a value to a tool, which accepts exactly what its schema specifies.
    Exact,
}

/// With `$ref`, a small schema can expand to a very large type. Nodes beyond this count are typed as `Any`.
const MAX_SCHEMA_NODES: usize = 50_000;
const MAX_REFERENCE_DEPTH: usize = 16;

struct SchemaTypeReader<'a> {
    root: &'a Value,
    usage: SchemaUsage,
    reference_stack: Vec<&'a Value>,
    node_count: usize,
}

impl Type {
    pub fn from_schema(schema: &Value, usage: SchemaUsage) -> Self {
        Self::from_subschema(schema, schema, usage)
    }

    pub(crate) fn from_subschema(root: &Value, subschema: &Value, usage: SchemaUsage) -> Self {
        SchemaTypeReader { root, usage, reference_stack: Vec::new(), node_count: 0 }.read_schema(subschema)
    }

    /// Returns a schema, within the Flow Tool API's profile, that every value of the type satisfies.
    pub fn to_schema(&self) -> Value {
        let build_type_keyword = |name: &str| ("type", Value::from(name));
        match self {
            Self::Any => Value::empty_object(),
            Self::Never => false.into(),
            Self::Null => Value::object([build_type_keyword("null")]),
            Self::Bool => Value::object([build_type_keyword("boolean")]),
            Self::Number => Value::object([build_type_keyword("number")]),
            Self::String | Self::Secret => Value::object([build_type_keyword("string")]),
            Self::List(element) if **element == Self::Never => Value::object([build_type_keyword("array")]),
            Self::List(element) => Value::object([build_type_keyword("array"), ("items", element.to_schema())]),
            Self::Object(object_type) => {
                let properties =
                    Value::object(object_type.fields.iter().map(|field| (field.name.clone(), field.ty.to_schema())));
                let required = Value::list(
                    object_type.fields.iter().filter(|field| !field.optional).map(|field| field.name.clone().into()),
                );
                let additional_schema = match &object_type.additional_fields {
                    AdditionalFields::Forbidden => Some(false.into()),
                    AdditionalFields::Opaque => None,
                    AdditionalFields::Typed(ty) => Some(ty.to_schema()),
                };
                let keywords = [("properties", properties), ("required", required)];
                Value::object(
                    keywords
                        .into_iter()
                        .chain((!object_type.allows_other_types).then(|| build_type_keyword("object")))
                        .chain(additional_schema.map(|additional_schema| ("additionalProperties", additional_schema))),
                )
            }
            Self::Literal(_) | Self::Union(_) => {
                const MAX_ENUM_LITERAL_BYTES: usize = 128;
                let (literals, other_members): (Vec<&Type>, Vec<_>) =
                    self.members().iter().partition(|member| matches!(member, Self::Literal(_)));
                let literals: Vec<_> = literals.into_iter().filter_map(Self::collect_literals).flatten().collect();
                // A long literal is a constant message, not an enum variant that a caller would match on.
                let enum_keyword = literals
                    .iter()
                    .all(|text| text.len() <= MAX_ENUM_LITERAL_BYTES)
                    .then(|| ("enum", Value::list(literals.iter().cloned().map(Value::from))));
                let string_schema = (!literals.is_empty())
                    .then(|| Value::object([build_type_keyword("string")].into_iter().chain(enum_keyword)));
                let mut alternatives: Vec<_> =
                    string_schema.into_iter().chain(other_members.into_iter().map(Self::to_schema)).collect();
                if alternatives.len() == 1 {
                    alternatives.remove(0)
                } else {
                    Value::object([("anyOf", Value::from(alternatives))])
                }
            }
        }
    }
}

impl<'a> SchemaTypeReader<'a> {
    fn read_schema(&mut self, schema: &'a Value) -> Type {
        self.node_count += 1;
        if *schema == Value::Bool(false) {
            return Type::Never;
        }
        if self.node_count > MAX_SCHEMA_NODES {
            return Type::Any;
        }
        let get_list = |keyword| schema.get(keyword).and_then(Value::as_list);
        let mut ty = match (schema.get("const"), get_list("enum"), schema.get("type")) {
            (Some(constant), ..) => Type::from_value(constant),
            (_, Some(alternatives), _) => Type::new_union(alternatives.iter().map(Type::from_value)),
            (.., Some(Value::List(names))) => {
                Type::new_union(names.iter().map(|name| self.read_named_type(name.as_str(), schema)))
            }
            (.., Some(name)) => self.read_named_type(name.as_str(), schema),
            _ if schema.get("properties").is_some() => self.read_object_type(schema, true),
            _ => Type::Any,
        };
        for alternatives in [get_list("anyOf"), get_list("oneOf")].into_iter().flatten() {
            ty = self.intersect_with(&ty, |reader| {
                Type::new_union(alternatives.iter().map(|alternative| reader.read_schema(alternative)))
            });
        }
        for subschema in get_list("allOf").unwrap_or_default() {
            ty = self.intersect_with(&ty, |reader| reader.read_schema(subschema));
        }
        // A recursive `$ref` is typed as `Any`.
        let should_follow = |target: &&Value| {
            self.reference_stack.len() < MAX_REFERENCE_DEPTH
                && !self.reference_stack.iter().any(|ancestor| std::ptr::eq(*ancestor, *target))
        };
        if let Some(target) = resolve_ref(self.root, schema).filter(should_follow) {
            self.reference_stack.push(target);
            ty = self.intersect_with(&ty, |reader| reader.read_schema(target));
            self.reference_stack.pop();
        }
        ty
    }

    fn intersect_with(&mut self, ty: &Type, read_other: impl FnOnce(&mut Self) -> Type) -> Type {
        let other = read_other(self);
        self.intersect_types(ty, &other)
    }

    fn intersect_types(&mut self, a: &Type, b: &Type) -> Type {
        self.node_count += 1;
        if *b == Type::Any || self.node_count > MAX_SCHEMA_NODES {
            return a.clone();
        }
        if *a == Type::Any {
            return b.clone();
        }
        let is_object = |member: &Type| matches!(member, Type::Object(_));
        let has_object_pair = [a, b].iter().all(|ty| ty.members().iter().any(is_object));
        let allows_other_types = (a.has_untyped_object() || b.has_untyped_object())
            && [a, b].iter().all(|ty| ty.has_untyped_object() || !ty.members().iter().all(is_object));
        let pairs = a.members().iter().flat_map(|a| b.members().iter().map(move |b| (a, b)));
        Type::new_union(pairs.map(|pair| match pair {
            (Type::List(a), Type::List(b)) => Type::new_list(self.intersect_types(a, b)),
            (Type::Object(a), Type::Object(b)) => {
                let mut fields: Vec<ObjectField> =
                    b.fields.iter().filter(|field| a.find_field(&field.name).is_none()).cloned().collect();
                for field in &a.fields {
                    fields.push(match b.find_field(&field.name) {
                        Some(other) => ObjectField {
                            ty: self.intersect_types(&field.ty, &other.ty),
                            optional: field.optional && other.optional,
                            ..field.clone()
                        },
                        None => field.clone(),
                    });
                }
                Type::new_object_or_other(
                    fields,
                    if a.additional_fields == AdditionalFields::Opaque {
                        b.additional_fields.clone()
                    } else {
                        a.additional_fields.clone()
                    },
                    allows_other_types,
                )
            }
            // The intersection of two objects already allows the other type, and keeps its fields readable.
            (Type::Object(_), _) | (_, Type::Object(_)) if has_object_pair => Type::Never,
            (a, b) if a.is_assignable_to(b) => a.clone(),
            (a, b) if b.is_assignable_to(a) => b.clone(),
            _ => Type::Never,
        }))
    }

    fn read_named_type(&mut self, name: Option<&str>, schema: &'a Value) -> Type {
        match name {
            Some("null") => Type::Null,
            Some("boolean") => Type::Bool,
            Some("number" | "integer") => Type::Number,
            Some("string") => Type::String,
            Some("array") => {
                let prefix = schema.get("prefixItems").and_then(Value::as_list).unwrap_or_default();
                let is_tuple = !prefix.is_empty()
                    && schema
                        .get("maxItems")
                        .and_then(Value::as_u64)
                        .is_some_and(|max_items| max_items <= prefix.len() as u64);
                let items_type = schema
                    .get("items")
                    .map_or(if is_tuple { Type::Never } else { Type::Any }, |items| self.read_schema(items));
                Type::new_list(Type::new_union(prefix.iter().map(|item| self.read_schema(item)).chain([items_type])))
            }
            Some("object") => self.read_object_type(schema, false),
            _ => Type::Any,
        }
    }

    fn read_object_type(&mut self, schema: &'a Value, allows_other_types: bool) -> Type {
        let properties =
            schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|properties| properties.iter());
        let fields = properties.map(|(name, property)| {
            let has_default = property.get("default").is_some();
            let optional = if self.usage == SchemaUsage::Read {
                !requires_property(schema, name) && !has_default
            } else {
                !requires_property(schema, name) || (has_default && self.usage == SchemaUsage::Bind)
            };
            let ty = self.read_schema(property);
            ObjectField {
                name: name.clone(),
                ty: if optional && self.usage != SchemaUsage::Exact { ty.union_with(Type::Null) } else { ty },
                optional,
            }
        });
        let fields = fields.collect();
        let additional_fields = match schema.get("additionalProperties") {
            _ if schema.get("patternProperties").is_some() => AdditionalFields::Typed(Type::Any),
            None => AdditionalFields::Opaque,
            Some(Value::Bool(false)) => AdditionalFields::Forbidden,
            Some(subschema) => AdditionalFields::Typed(self.read_schema(subschema)),
        };
        Type::new_object_or_other(fields, additional_fields, allows_other_types)
    }
}
