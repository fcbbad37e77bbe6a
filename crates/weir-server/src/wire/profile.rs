//! The subset of JSON Schema 2020-12 that a manifest may use, and validation that matches the behavior of v1 clients.

use foldhash::{HashMap, HashSet};
use jsonschema::{Draft, Keyword, ValidationError, Validator};
use percent_encoding::percent_decode_str;
use serde_json::Value as Json;
use weir_spec::{Value, digest::to_canonical_json};

use super::{Invalid, document, ensure_valid};

pub(super) const SCHEMA_DIALECT: &str = "https://json-schema.org/draft/2020-12/schema";

/// The keywords whose subschemas apply to the value itself.
const IN_PLACE_APPLICATORS: [&str; 4] = ["not", "anyOf", "oneOf", "allOf"];

/// A set of JSON types. `number` has two bits, so that `integer` is a subset of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct JsonTypeSet(u8);

impl JsonTypeSet {
    fn from_name(name: &str) -> Option<Self> {
        let bits = match name {
            "null" => 1,
            "boolean" => 2,
            "object" => 4,
            "array" => 8,
            "string" => 16,
            "integer" => 32,
            "number" => 32 | 64,
            _ => return None,
        };
        Some(Self(bits))
    }

    /// Parses the value of a `type` keyword. Returns `None` if `keyword_value` is malformed.
    pub(super) fn from_type_keyword(keyword_value: &Value) -> Option<Self> {
        let names = keyword_value.as_list().unwrap_or(std::slice::from_ref(keyword_value));
        let bits = names.iter().try_fold(0, |bits, name| Some(bits | Self::from_name(name.as_str()?)?.0))?;
        (bits != 0 && is_unique_string_list(names)).then_some(Self(bits))
    }

    pub(super) fn is_subset_of(self, inherited: Self) -> bool {
        inherited.0 == 0 || self.0 & !inherited.0 == 0
    }

    /// Returns whether `keyword` is in the profile and this set includes the type that `keyword` requires.
    pub(super) fn allows_keyword(self, keyword: &str) -> bool {
        get_required_type(keyword).is_some_and(|required_type| {
            Self::from_name(required_type).is_none_or(|required_type| self.0 & required_type.0 != 0)
        })
    }
}

/// Returns the type that `keyword` requires, `""` if it applies to any type, or `None` if it is outside the profile.
fn get_required_type(keyword: &str) -> Option<&'static str> {
    Some(match keyword {
        "$schema" | "$defs" | "$ref" | "title" | "description" | "type" | "enum" | "const" => "",
        "anyOf" | "oneOf" | "allOf" | "not" => "",
        "properties" | "required" | "additionalProperties" | "minProperties" | "maxProperties" => "object",
        "items" | "minItems" | "maxItems" | "uniqueItems" => "array",
        "minLength" | "maxLength" => "string",
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => "number",
        _ => return None,
    })
}

fn is_unique_string_list(items: &[Value]) -> bool {
    items.iter().all(|item| item.as_str().is_some()) && super::has_no_duplicates(items.iter().filter_map(Value::as_str))
}

/// Returns whether `keyword_value` is valid for `keyword` under the meta-schema. Does not check subschemas.
fn is_well_formed(keyword: &str, keyword_value: &Value) -> bool {
    match keyword {
        "$schema" => keyword_value.as_str() == Some(SCHEMA_DIALECT),
        "$ref" => keyword_value.as_str().is_some_and(|target| target.starts_with("#/")),
        "title" | "description" => keyword_value.as_str().is_some(),
        "type" => JsonTypeSet::from_type_keyword(keyword_value).is_some(),
        "enum" => keyword_value.as_list().is_some(),
        "anyOf" | "oneOf" | "allOf" => keyword_value.as_list().is_some_and(|branches| !branches.is_empty()),
        "$defs" | "properties" => keyword_value.as_object().is_some_and(|fields| fields.get("__proto__").is_none()),
        "required" => keyword_value.as_list().is_some_and(is_unique_string_list),
        "uniqueItems" => keyword_value.as_bool().is_some(),
        "multipleOf" => {
            keyword_value.as_number().and_then(|number| number.as_f64()).is_some_and(|divisor| divisor > 0.0)
        }
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => keyword_value.as_number().is_some(),
        bound_keyword if bound_keyword.starts_with("min") || bound_keyword.starts_with("max") => {
            keyword_value.as_u64().is_some()
        }
        _ => true,
    }
}

/// Lists the subschemas in `keyword_value`, each with its JSON Pointer relative to the parent schema.
fn list_subschemas<'a>(keyword: &str, keyword_value: &'a Value) -> Vec<(String, &'a Value)> {
    match (keyword, keyword_value) {
        ("not" | "items" | "additionalProperties", _) => vec![(format!("/{keyword}"), keyword_value)],
        ("anyOf" | "oneOf" | "allOf", Value::List(branches)) => {
            branches.iter().enumerate().map(|(index, branch)| (format!("/{keyword}/{index}"), branch)).collect()
        }
        ("$defs" | "properties", Value::Object(fields)) => fields
            .iter()
            .map(|(name, field)| (format!("/{keyword}/{}", name.replace('~', "~0").replace('/', "~1")), field))
            .collect(),
        _ => Vec::new(),
    }
}

fn iter_keywords(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    schema
        .as_object()
        .into_iter()
        .flat_map(|keywords| keywords.iter().map(|(keyword, keyword_value)| (&**keyword, keyword_value)))
}

fn build_schema_error(pointer: &str, problem: &str) -> Invalid {
    Invalid(format!("the schema at `#{pointer}` {problem}"))
}

#[derive(Default)]
struct ProfileChecker<'a> {
    /// Every subschema, keyed by its JSON Pointer.
    subschemas_by_pointer: HashMap<String, &'a Value>,
    /// For each reachable subschema, the pointers of the subschemas that it applies to the same instance.
    edges: HashMap<String, Vec<String>>,
    pending_ref_targets: Vec<String>,
}

impl<'a> ProfileChecker<'a> {
    fn index_subschemas(&mut self, pointer: String, schema: &'a Value) -> Result<(), Invalid> {
        if !matches!(schema, Value::Bool(_) | Value::Object(_)) {
            return Err(build_schema_error(&pointer, "is neither an object nor a boolean"));
        }
        for (keyword, keyword_value) in iter_keywords(schema) {
            if get_required_type(keyword).is_none() {
                return Err(build_schema_error(&pointer, &format!("uses `{keyword}`, which is outside the profile")));
            }
            if !is_well_formed(keyword, keyword_value) {
                return Err(build_schema_error(&pointer, &format!("has a malformed `{keyword}`")));
            }
            for (pointer_suffix, child) in list_subschemas(keyword, keyword_value) {
                self.index_subschemas(format!("{pointer}{pointer_suffix}"), child)?;
            }
        }
        self.subschemas_by_pointer.insert(pointer, schema);
        Ok(())
    }

    fn check_strict_rules(&mut self, pointer: String, schema: &Value, inherited: JsonTypeSet) -> Result<(), Invalid> {
        let types = schema.get("type").and_then(JsonTypeSet::from_type_keyword).unwrap_or(inherited);
        if !types.is_subset_of(inherited) {
            return Err(build_schema_error(&pointer, "widens the `type` of its parent schema"));
        }
        let mut edges = Vec::new();
        for (keyword, keyword_value) in iter_keywords(schema).filter(|(keyword, _)| *keyword != "$defs") {
            if !types.allows_keyword(keyword) {
                return Err(build_schema_error(
                    &pointer,
                    &format!("uses `{keyword}` without the `type` that it needs"),
                ));
            }
            let is_declared =
                |name: &Value| schema.get("properties").and_then(|properties| properties.get(name.as_str()?)).is_some();
            match (keyword, keyword_value) {
                ("enum", Value::List(choices)) if choices.is_empty() => {
                    return Err(build_schema_error(&pointer, "has an empty `enum`"));
                }
                ("required", Value::List(names)) if !names.iter().all(is_declared) => {
                    return Err(build_schema_error(&pointer, "requires a name that is not among its own `properties`"));
                }
                ("$ref", Value::Text(target)) => {
                    let target = percent_decode_str(&target[1..]).decode_utf8_lossy().into_owned();
                    if !self.subschemas_by_pointer.contains_key(&target) {
                        return Err(build_schema_error(&pointer, "has a `$ref` that does not resolve to a schema"));
                    }
                    self.pending_ref_targets.push(target.clone());
                    edges.push(target);
                }
                _ => {}
            }
            let is_in_place = IN_PLACE_APPLICATORS.contains(&keyword);
            for (pointer_suffix, child) in list_subschemas(keyword, keyword_value) {
                edges.extend(is_in_place.then(|| format!("{pointer}{pointer_suffix}")));
                self.check_strict_rules(
                    format!("{pointer}{pointer_suffix}"),
                    child,
                    if is_in_place { types } else { JsonTypeSet::default() },
                )?;
            }
        }
        self.edges.insert(pointer, edges);
        Ok(())
    }

    /// Returns whether `edges` has no cycle, by repeatedly removing nodes of in-degree zero (Kahn's algorithm).
    fn is_acyclic(&self) -> bool {
        let mut in_degrees: HashMap<&String, usize> = HashMap::default();
        for target in self.edges.values().flatten() {
            *in_degrees.entry(target).or_default() += 1;
        }
        let mut sources: Vec<_> = self.edges.keys().filter(|pointer| !in_degrees.contains_key(pointer)).collect();
        while let Some(source) = sources.pop() {
            for target in &self.edges[source] {
                let in_degree = in_degrees.entry(target).and_modify(|in_degree| *in_degree -= 1).or_default();
                if *in_degree == 0 {
                    sources.push(target);
                }
            }
        }
        in_degrees.values().all(|in_degree| *in_degree == 0)
    }
}

/// Checks that `schema` conforms to the profile and the size limits, so that a manifest may contain it.
pub fn validate_schema(schema: &Value) -> Result<(), Invalid> {
    document::compute_digest(schema)?;
    ensure_valid(schema.get("type").and_then(Value::as_str) == Some("object"), "a schema's root needs `type: object`")?;
    let mut checker = ProfileChecker { pending_ref_targets: vec![String::new()], ..ProfileChecker::default() };
    checker.index_subschemas(String::new(), schema)?;
    let mut visited = HashSet::default();
    while let Some(target) = checker.pending_ref_targets.pop() {
        if visited.insert(target.clone()) {
            let schema = checker.subschemas_by_pointer[&target];
            checker.check_strict_rules(target, schema, JsonTypeSet::default())?;
        }
    }
    ensure_valid(checker.is_acyclic(), "the schema has a `$ref` cycle that does not descend into a property or an item")
}

/// Implements `multipleOf` with floating-point division, under which 0.3 is not a multiple of 0.1.
struct FloatMultipleOfKeyword(f64);

impl<'i> Keyword<'i> for FloatMultipleOfKeyword {
    fn validate(&self, instance: &'i Json) -> Result<(), ValidationError<'i>> {
        let build_error = || ValidationError::custom(format!("{instance} is not a multiple of {}", self.0));
        self.is_valid(instance).then_some(()).ok_or_else(build_error)
    }

    fn is_valid(&self, instance: &'i Json) -> bool {
        instance
            .as_f64()
            .map(|number| number / self.0)
            .is_none_or(|quotient| quotient.fract() == 0.0 && quotient.abs() < 1e21)
    }
}

/// A compiled schema that conforms to the profile.
pub struct CompiledSchema(Validator);

impl CompiledSchema {
    pub fn new(schema: &Value) -> Result<Self, Invalid> {
        validate_schema(schema)?;
        let options = jsonschema::options().with_draft(Draft::Draft202012).offline();
        let options = options.with_keyword("multipleOf", |_, divisor, _| {
            Ok(Box::new(FloatMultipleOfKeyword(divisor.as_f64().unwrap_or(1.0))))
        });
        let validator = options.build(&Value::parse(&to_canonical_json(schema))?.to_json());
        validator.map(Self).map_err(|error| Invalid(error.to_string()))
    }

    /// Validates `document` against the size limits and, with its numbers rounded to `f64`, against the schema.
    pub fn validate(&self, document: &Value) -> Result<(), Invalid> {
        let rounded = Value::parse(&document.to_wire_json(crate::limits::MAX_MESSAGE_DEPTH)?)?.to_json();
        self.0.validate(&rounded).map_err(|error| Invalid(format!("at `#{}`: {error}", error.instance_path())))
    }
}
