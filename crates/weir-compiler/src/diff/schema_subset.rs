//! Decides whether one JSON Schema accepts every value that another accepts. Undecidable cases return false.

use weir_spec::{
    Schema, Value,
    schema::{requires_property, resolve_ref},
};

const ANNOTATION_KEYWORDS: [&str; 4] = ["description", "title", "examples", "deprecated"];
const ANY_SCHEMA: &Value = &Value::Bool(true);
/// Bounds the work, because `$ref` can expand a small schema exponentially.
const MAX_COMPARISONS: usize = 100_000;
const MAX_COMPARISON_DEPTH: usize = 200;

/// Returns `schema` without the keywords in `ANNOTATION_KEYWORDS`, at any depth.
pub(super) fn strip_annotations(schema: &Value) -> Value {
    match schema {
        Value::List(schemas) => Value::list(schemas.iter().map(strip_annotations)),
        Value::Object(keywords) => {
            let constraints = keywords.iter().filter(|(keyword, _)| !ANNOTATION_KEYWORDS.contains(&&***keyword));
            Value::object(constraints.map(|(keyword, keyword_value)| {
                let keyword_value = match (&**keyword, keyword_value) {
                    ("const" | "enum" | "default", data) => data.clone(),
                    ("properties" | "$defs" | "definitions", Value::Object(subschemas)) => {
                        Value::object(subschemas.iter().map(|(name, schema)| (name.clone(), strip_annotations(schema))))
                    }
                    (_, inner) => strip_annotations(inner),
                };
                (keyword.clone(), keyword_value)
            }))
        }
        other => other.clone(),
    }
}

pub(super) fn is_schema_superset(superset: &Value, subset: &Value) -> bool {
    let superset = &strip_annotations(superset);
    let subset = &strip_annotations(subset);
    SchemaComparator { roots: (superset, subset), in_progress: Vec::new(), remaining_comparison_count: MAX_COMPARISONS }
        .is_superset(superset, subset)
}

struct SchemaComparator<'a> {
    roots: (&'a Value, &'a Value),
    /// The pairs being compared. A pair that recurs, through a recursive schema, is assumed to be a superset.
    in_progress: Vec<(&'a Value, &'a Value)>,
    remaining_comparison_count: usize,
}

/// Returns the values of `keyword`, which may hold one value or a list.
fn get_keyword_values<'a>(schema: &'a Value, keyword: &str) -> Option<&'a [Value]> {
    schema.get(keyword).map(|keyword_value| keyword_value.as_list().unwrap_or(std::slice::from_ref(keyword_value)))
}

impl<'a> SchemaComparator<'a> {
    fn is_superset(&mut self, superset: &'a Value, subset: &'a Value) -> bool {
        if self.in_progress.iter().any(|pair| std::ptr::eq(pair.0, superset) && std::ptr::eq(pair.1, subset)) {
            return true;
        }
        if self.remaining_comparison_count == 0 || self.in_progress.len() > MAX_COMPARISON_DEPTH {
            return false;
        }
        self.remaining_comparison_count -= 1;
        self.in_progress.push((superset, subset));
        let is_superset = self.compare_schemas(superset, subset);
        self.in_progress.pop();
        is_superset
    }

    fn compare_schemas(&mut self, superset: &'a Value, subset: &'a Value) -> bool {
        if let Some(subset) = resolve_ref(self.roots.1, subset) {
            return self.is_superset(superset, subset);
        }
        let Some(keywords) = superset.as_object().filter(|_| *subset != Value::Bool(false)) else {
            return superset == ANY_SCHEMA || *subset == Value::Bool(false);
        };
        if let Some(values) = subset.get("const").map(std::slice::from_ref).or(get_keyword_values(subset, "enum")) {
            let superset = Schema::new(resolve_ref(self.roots.0, superset).unwrap_or(superset).clone());
            return values.iter().all(|value| superset.validate(value, "").is_ok());
        }
        let branches = get_keyword_values(subset, "anyOf").or(get_keyword_values(subset, "oneOf"));
        branches.is_some_and(|branches| branches.iter().all(|branch| self.is_superset(superset, branch)))
            || keywords
                .iter()
                .all(|(keyword, keyword_value)| self.satisfies_keyword(subset, superset, keyword, keyword_value))
    }

    /// Returns whether every value that `subset` accepts satisfies `keyword` of `superset`.
    fn satisfies_keyword(
        &mut self,
        subset: &'a Value,
        superset: &'a Value,
        keyword: &str,
        keyword_value: &'a Value,
    ) -> bool {
        let to_number = |value: Option<&Value>| value?.as_number()?.as_f64();
        let satisfies_bound = |keywords: &[&str], compare: fn(&f64, &f64) -> bool| {
            keywords
                .iter()
                .filter_map(|keyword| to_number(subset.get(keyword)).zip(to_number(Some(keyword_value))))
                .any(|(actual, required)| compare(&actual, &required))
        };
        let iter_fields = |schema: &'a Value| {
            schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|fields| fields.iter())
        };
        let get_field = |schema: &'a Value, name: &str| schema.get("properties")?.get(name);
        let values = keyword_value.as_list().unwrap_or(std::slice::from_ref(keyword_value));
        match keyword {
            "default" | "$defs" | "definitions" => true,
            "$ref" => resolve_ref(self.roots.0, superset).is_some_and(|superset| self.is_superset(superset, subset)),
            "anyOf" => values.iter().any(|branch| self.is_superset(branch, subset)),
            "allOf" => values.iter().all(|part| self.is_superset(part, subset)),
            "type" => get_keyword_values(subset, "type").is_some_and(|kinds| {
                kinds.iter().all(|kind| {
                    values.contains(kind) || (*kind == "integer".into() && values.contains(&"number".into()))
                })
            }),
            "minimum" => satisfies_bound(&["minimum", "exclusiveMinimum"], f64::ge),
            "maximum" => satisfies_bound(&["maximum", "exclusiveMaximum"], f64::le),
            "exclusiveMinimum" | "minLength" | "minItems" | "minProperties" => satisfies_bound(&[keyword], f64::ge),
            "exclusiveMaximum" | "maxLength" | "maxItems" | "maxProperties" => satisfies_bound(&[keyword], f64::le),
            "required" => values.iter().filter_map(Value::as_str).all(|name| {
                requires_property(subset, name)
                    || get_field(superset, name).is_some_and(|field| field.get("default").is_some())
            }),
            "items" if superset.get("prefixItems") == subset.get("prefixItems") => {
                self.is_superset(keyword_value, subset.get("items").unwrap_or(ANY_SCHEMA))
            }
            // A field that `subset`, the old schema, does not describe is new, so no existing caller sends it.
            "properties" => iter_fields(superset).all(|(name, superset)| {
                get_field(subset, name)
                    .or(subset.get("additionalProperties"))
                    .is_none_or(|subset| self.is_superset(superset, subset))
            }),
            "additionalProperties" => {
                let undeclared =
                    iter_fields(subset).filter(|(name, _)| get_field(superset, name).is_none()).map(|(_, field)| field);
                undeclared
                    .chain([subset.get(keyword).unwrap_or(ANY_SCHEMA)])
                    .all(|subset| self.is_superset(keyword_value, subset))
            }
            _ => {
                subset.get(keyword) == Some(keyword_value)
                    && !keyword_value.contains_value(&mut |part| part.get("$ref").is_some())
            }
        }
    }
}
