//! Generates a minimal value that matches a JSON Schema, as the default mock of a model's response.
//!
//! Invariant: generation is deterministic, because fixtures contain the generated values in their expected outputs.

use regex_syntax::hir::{Class, Hir, HirKind};
use weir_spec::{
    Schema, Value,
    schema::{allows_null, requires_property, resolve_ref},
};

/// Beyond this depth, lists have their minimum length and nullable values are null, so a recursive schema terminates.
const MAX_POPULATED_DEPTH: usize = 6;
const MAX_DEPTH: usize = 32;
/// One unit is consumed for each value, padding character and pattern node.
const MAX_FUEL: usize = 100_000;

const FORMAT_SAMPLES: [(&str, &str); 10] = [
    ("date-time", "2000-01-01T00:00:00Z"),
    ("date", "2000-01-01"),
    ("time", "00:00:00Z"),
    ("duration", "PT1S"),
    ("email", "someone@example.com"),
    ("hostname", "example.com"),
    ("ipv4", "192.0.2.1"),
    ("ipv6", "2001:db8::1"),
    ("uri", "https://example.com/"),
    ("uuid", "00000000-0000-4000-8000-000000000000"),
];

/// Returns `None` if generation exceeds a limit, or if the generated value fails validation against `schema`.
pub(crate) fn generate_sample(schema: &Schema) -> Option<Value> {
    let mut generator = SampleGenerator { root_schema: schema.source(), remaining_fuel: MAX_FUEL };
    let value = generator.generate_value(schema.source(), 0, 0)?;
    schema.validate_and_apply_defaults(&value, "").ok()
}

struct SampleGenerator<'a> {
    root_schema: &'a Value,
    remaining_fuel: usize,
}

impl SampleGenerator<'_> {
    fn consume_fuel(&mut self, amount: usize) -> Option<()> {
        self.remaining_fuel = self.remaining_fuel.checked_sub(amount)?;
        Some(())
    }

    /// Different values of `variant` produce different results where possible, to satisfy `uniqueItems`.
    fn generate_value(&mut self, schema: &Value, depth: usize, variant: usize) -> Option<Value> {
        self.consume_fuel(1)?;
        if depth >= MAX_DEPTH {
            return None;
        }
        if let Some(referenced_schema) = resolve_ref(self.root_schema, schema) {
            return self.generate_value(referenced_schema, depth + 1, variant);
        }
        if let Some(literal) = schema.get("const").or_else(|| get_list(schema, "enum")?.iter().cycle().nth(variant)) {
            return Some(literal.clone());
        }
        let prefers_null = depth > MAX_POPULATED_DEPTH;
        if let Some(alternatives) = get_list(schema, "anyOf").or(get_list(schema, "oneOf")) {
            if prefers_null && alternatives.iter().any(allows_null) {
                return Some(Value::Null);
            }
            return alternatives.iter().find_map(|alternative| self.generate_value(alternative, depth + 1, variant));
        }
        if let Some(subschemas) = get_list(schema, "allOf").filter(|_| schema.get("type").is_none()) {
            return self.generate_intersection(subschemas, depth, variant);
        }
        let type_names = get_list(schema, "type").into_iter().flatten().chain(schema.get("type"));
        let type_name = type_names.filter_map(Value::as_str).min_by_key(|name| (*name == "null") != prefers_null);
        // A schema without `type` produces an object, as Relay's mock model does.
        match type_name.unwrap_or("object") {
            "null" => Some(Value::Null),
            // `true` is first, because it usually satisfies a loop's `until`.
            "boolean" => Some(variant.is_multiple_of(2).into()),
            name @ ("number" | "integer") => generate_number(schema, name == "integer", variant),
            "string" => self.generate_string(schema, variant),
            "array" => self.generate_array(schema, depth, variant),
            _ => self.generate_object(schema, depth, variant),
        }
    }

    /// Merges the samples of `subschemas` if all are objects. Otherwise returns the first that is not an object.
    fn generate_intersection(&mut self, subschemas: &[Value], depth: usize, variant: usize) -> Option<Value> {
        let samples = subschemas.iter().map(|subschema| self.generate_value(subschema, depth + 1, variant));
        let samples: Vec<_> = samples.collect::<Option<_>>()?;
        if let Some(non_object) = samples.iter().find(|sample| sample.as_object().is_none()) {
            return Some(non_object.clone());
        }
        let fields = samples.iter().filter_map(Value::as_object).flat_map(|object| object.iter());
        Some(Value::object(fields.map(|(key, value)| (key.clone(), value.clone()))))
    }

    fn generate_array(&mut self, schema: &Value, depth: usize, variant: usize) -> Option<Value> {
        let prefix_schemas = get_list(schema, "prefixItems").unwrap_or_default();
        // One item by default, so that a `foreach` over the list is reached.
        let length = usize::from(depth <= MAX_POPULATED_DEPTH)
            .max(prefix_schemas.len())
            .min(get_count(schema, "maxItems").unwrap_or(usize::MAX))
            .max(get_count(schema, "minItems").unwrap_or(0));
        let items = (0..length).map(|index| {
            let item_schema = prefix_schemas.get(index).or(schema.get("items")).unwrap_or(&Value::Null);
            self.generate_value(item_schema, depth + 1, variant + index)
        });
        items.collect::<Option<Vec<_>>>().map(Value::from)
    }

    /// Generates only the required properties.
    fn generate_object(&mut self, schema: &Value, depth: usize, variant: usize) -> Option<Value> {
        let properties = schema.get("properties").and_then(Value::as_object);
        let mut fields = Vec::new();
        for (name, property_schema) in properties.into_iter().flat_map(|properties| properties.iter()) {
            if requires_property(schema, name) {
                fields.push((name.clone(), self.generate_value(property_schema, depth + 1, variant)?));
            }
        }
        Some(Value::object(fields))
    }

    fn generate_string(&mut self, schema: &Value, variant: usize) -> Option<Value> {
        let format_name = schema.get("format").and_then(Value::as_str);
        if let Some((_, sample)) = FORMAT_SAMPLES.iter().find(|(name, _)| format_name == Some(name)) {
            return Some((*sample).into());
        }
        let min_length = get_count(schema, "minLength").unwrap_or(0);
        let max_length = get_count(schema, "maxLength").unwrap_or(usize::MAX);
        self.consume_fuel(min_length)?;
        let mut string = String::new();
        match schema.get("pattern").and_then(Value::as_str) {
            Some(pattern) => self.append_match(&regex_syntax::parse(pattern).ok()?, &mut string, min_length)?,
            None if variant == 0 => string += "sample",
            None => string = format!("{variant} sample"),
        }
        let length = string.chars().count().max(min_length).min(max_length);
        Some(string.chars().chain(std::iter::repeat('x')).take(length).collect::<String>().into())
    }

    /// Appends a match of `pattern` to `output`, extending repetitions until `output` has `min_length` bytes.
    fn append_match(&mut self, pattern: &Hir, output: &mut String, min_length: usize) -> Option<()> {
        self.consume_fuel(1)?;
        match pattern.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => output.push_str(str::from_utf8(&literal.0).ok()?),
            HirKind::Class(Class::Unicode(class)) => {
                let is_in_class =
                    |character: &char| class.iter().any(|range| (range.start()..=range.end()).contains(character));
                let first_in_class = class.iter().next().map(|range| range.start());
                output.push(['a', 'A', '1'].into_iter().find(is_in_class).or(first_in_class)?);
            }
            HirKind::Class(Class::Bytes(class)) => output.push(class.iter().next()?.start().into()),
            HirKind::Repetition(repetition) => {
                let mut repeat_count = 0;
                while repeat_count < repetition.min
                    || (output.len() < min_length && repetition.max.is_none_or(|max| repeat_count < max))
                {
                    self.append_match(&repetition.sub, output, 0)?;
                    repeat_count += 1;
                }
            }
            HirKind::Capture(group) => self.append_match(&group.sub, output, min_length)?,
            HirKind::Concat(subpatterns) => {
                for subpattern in subpatterns {
                    self.append_match(subpattern, output, min_length)?;
                }
            }
            HirKind::Alternation(alternatives) => self.append_match(alternatives.first()?, output, min_length)?,
        }
        Some(())
    }
}

fn get_list<'a>(schema: &'a Value, keyword: &str) -> Option<&'a [Value]> {
    schema.get(keyword)?.as_list()
}

fn get_count(schema: &Value, keyword: &str) -> Option<usize> {
    schema.get(keyword)?.as_u64().map(|count| count as usize)
}

fn generate_number(schema: &Value, is_integer: bool, variant: usize) -> Option<Value> {
    let get_number = |keyword| schema.get(keyword).and_then(Value::as_number).and_then(|number| number.as_f64());
    let [minimum, exclusive_minimum, maximum, exclusive_maximum] =
        ["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"].map(get_number);
    let is_valid = |number: &f64| {
        minimum.is_none_or(|bound| *number >= bound)
            && exclusive_minimum.is_none_or(|bound| *number > bound)
            && maximum.is_none_or(|bound| *number <= bound)
            && exclusive_maximum.is_none_or(|bound| *number < bound)
            && (!is_integer || number.fract() == 0.0)
    };
    let unit = get_number("multipleOf").unwrap_or(1.0);
    let lower_bound = minimum.or(exclusive_minimum);
    let upper_bound = maximum.or(exclusive_maximum);
    let base_multipliers = [
        Some(1.0),
        lower_bound.map(|bound| (bound / unit).ceil()),
        upper_bound.map(|bound| (bound / unit).floor() - 1.0),
    ];
    let multiples = base_multipliers
        .into_iter()
        .flatten()
        .flat_map(|base| [0.0, 1.0].map(|offset| (base + offset + variant as f64) * unit));
    let midpoint = lower_bound.zip(upper_bound).map(|(lower, upper)| lower.midpoint(upper));
    Value::number(multiples.chain(midpoint).find(is_valid)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generates_samples_for_common_schemas() {
        // (schema, expected sample). `generate_sample` also validates each sample against its schema.
        let cases = [
            ("true", Some("{}")),
            (r#"{"enum": ["low", "high"]}"#, Some(r#""low""#)),
            (r#"{"type": "integer", "exclusiveMinimum": 10, "multipleOf": 5}"#, Some("15")),
            (r#"{"type": "integer", "minimum": -9007199254740991, "maximum": 9007199254740991}"#, Some("1")),
            (r#"{"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}"#, Some("0.5")),
            (r#"{"type": ["null", "string"], "minLength": 8}"#, Some(r#""samplexx""#)),
            (r#"{"type": "string", "pattern": "^(feat|fix)-\\d{3}[a-z]*$", "minLength": 10}"#, Some(r#""feat-111aa""#)),
            (r#"{"type": "string", "format": "date-time"}"#, Some(r#""2000-01-01T00:00:00Z""#)),
            (r#"{"type": "array", "items": {"type": "number"}, "minItems": 2, "uniqueItems": true}"#, Some("[1,2]")),
            (
                r#"{"properties": {"a": {"type": "boolean"}, "b": {"default": 2}, "c": {}}, "required": ["a"]}"#,
                Some(r#"{"a":true,"b":2}"#),
            ),
            (r##"{"type": "array", "items": {"$ref": "#"}}"##, Some("[[[[[]]]]]")),
            (r##"{"properties": {"a": {"$ref": "#"}}, "required": ["a"]}"##, None),
            (r#"{"type": "array", "minItems": 1000000000}"#, None),
            (r#"{"type": "string", "not": {"const": "sample"}}"#, None),
        ];
        for (schema, expected) in cases {
            let actual = generate_sample(&Schema::new(Value::parse(schema).unwrap()));
            assert_eq!(actual.map(|value| value.to_string()).as_deref(), expected, "{schema}");
        }
    }
}
