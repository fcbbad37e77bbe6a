//! Reads input declarations and schemas: expands shorthands, reports unknown keywords and normalizes the result.

use std::collections::BTreeMap;

use weir_spec::{
    Schema, Text, Value,
    expr::{Expr, ExprKind, Identifier, Span},
    flowspec::InputSpec,
    schema::SchemaViolation,
    secret_fields::{SECRET_CONTAINER_KEYWORDS, SECRET_KEYWORD, find_secret_reference},
};
use weir_suggest::find_suggestion;

use super::FlowReader;
use crate::{
    DiagnosticCode, Help,
    ast::{create_error_expr, is_error_expr},
    source::SourceNode,
    types::{SchemaUsage, Type},
};

pub(crate) const TYPE_NAMES: [&str; 7] = ["string", "number", "integer", "boolean", "object", "array", "null"];

pub(super) const SUBSCHEMA_KEYWORDS: [&str; 11] = [
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
    "contentSchema",
];
pub(super) const SUBSCHEMA_LIST_KEYWORDS: [&str; 4] = ["anyOf", "oneOf", "allOf", "prefixItems"];
pub(super) const SUBSCHEMA_MAP_KEYWORDS: [&str; 5] =
    ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas"];
const OTHER_KEYWORDS: [&str; 36] = [
    "type",
    "required",
    "fields",
    "enum",
    "const",
    "default",
    "title",
    "description",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "format",
    "pattern",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
    "dependentRequired",
    "contentEncoding",
    "contentMediaType",
    "$ref",
    "$id",
    "$anchor",
    "$dynamicRef",
    "$dynamicAnchor",
];

struct InputDeclaration {
    schema: Value,
    optional: bool,
    secret: bool,
}

/// The context of a schema, which determines the keywords that it allows in addition to JSON Schema's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SchemaContext {
    Schema,
    Field,
    Input,
}

/// State accumulated while reading one schema and its subschemas.
#[derive(Default)]
struct SchemaReadState {
    /// Whether the schema has keywords that only the validator can check. Most do not, and building one is slow.
    needs_validator: bool,
    /// Whether the current subschema is in a position at which a step's result may declare a secret.
    allows_secret: bool,
    defaults: Vec<(Value, Span)>,
}

impl FlowReader<'_> {
    pub(super) fn read_inputs(&mut self, node: &SourceNode) -> Vec<InputSpec> {
        let entries = self.read_map(node, "`inputs`").unwrap_or_default();
        let inputs = entries.iter().map(|(name, node)| {
            let mut chars = name.text.chars();
            if !(chars.next().is_some_and(|c| c.is_ascii_alphabetic() || c == '_')
                && chars.all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)))
            {
                let diagnostic = self.diagnostics.report_error(
                    DiagnosticCode::Syntax,
                    name.span,
                    format!("`{:.60}` is not a valid input name", name.text),
                );
                diagnostic.set_help("use letters, digits, `_` and `-`, starting with a letter");
            }
            let source = self.read_literal_value(node);
            let InputDeclaration { schema, optional, secret } =
                self.read_validated_declaration(&source, SchemaContext::Input);
            let input = InputSpec { name: name.text.clone(), schema, optional, secret };
            if secret && (input.default_value().is_some() || input.to_secret_name().starts_with("WEIR_")) {
                let message = format!(
                    "a secret input is read from the environment variable {}, so it cannot have a default or use the reserved prefix `WEIR_`",
                    input.to_secret_name()
                );
                self.diagnostics.report_error(DiagnosticCode::SecretLeak, name.span, message);
            }
            input
        });
        inputs.collect()
    }

    pub(super) fn read_literal_schema(&mut self, source: &Expr) -> Expr {
        let initial_error_count = self.diagnostics.error_count();
        let schema = self.read_validated_declaration(source, SchemaContext::Schema).schema;
        if self.diagnostics.error_count() == initial_error_count {
            Expr::from_value(schema, source.span)
        } else {
            create_error_expr(source.span)
        }
    }

    fn read_validated_declaration(&mut self, source: &Expr, context: SchemaContext) -> InputDeclaration {
        let initial_error_count = self.diagnostics.error_count();
        let mut state = SchemaReadState { allows_secret: context == SchemaContext::Schema, ..Default::default() };
        let declaration = self.read_declaration(source, context, &mut state);
        if self.diagnostics.error_count() == initial_error_count
            && state.needs_validator
            && let Err(reason) = Schema::new(declaration.schema.clone()).compile()
        {
            let diagnostic = self.diagnostics.report_error(
                DiagnosticCode::Syntax,
                source.span,
                format!("this is not a valid JSON Schema: {reason}"),
            );
            diagnostic.set_optional_help(
                declaration
                    .schema
                    .to_string()
                    .contains("\"$ref\"")
                    .then_some("a `$ref` can only point inside its own schema"),
            );
        }
        if let Some(reference) = find_secret_reference(&declaration.schema) {
            let message = format!("the `$ref` {reference} refers to a schema that contains a secret");
            let diagnostic = self.diagnostics.report_error(DiagnosticCode::SecretLeak, source.span, message);
            diagnostic.set_help("write that schema out in place of the `$ref`");
        }
        if self.diagnostics.error_count() > initial_error_count {
            return InputDeclaration { schema: Value::empty_object(), ..declaration };
        }
        for (schema, span) in state.defaults {
            // A `$ref` is relative to the root schema, so a subschema that contains one cannot be validated alone.
            let is_self_contained = !schema.contains_value(&mut |subschema| subschema.get("$ref").is_some());
            let default = schema.get("default").cloned().unwrap_or_default();
            if default.contains_value(&mut |value| value.as_str().is_some_and(|text| text.contains("${{"))) {
                let diagnostic = self.diagnostics.report_error(
                    DiagnosticCode::Syntax,
                    span,
                    "a default must be a constant, and cannot contain an expression",
                );
                diagnostic.set_help("set `optional: true`, and write `inputs.NAME ?? …` where the input is read");
            } else if is_self_contained
                && let Err(violations) = Schema::new(schema).validate_and_apply_defaults(&default, "")
            {
                self.diagnostics.report_error(
                    DiagnosticCode::TypeMismatch,
                    span,
                    format!(
                        "this default fails validation against its schema: {}",
                        SchemaViolation::format_list(&violations)
                    ),
                );
            }
        }
        declaration
    }

    fn read_declaration(
        &mut self,
        source: &Expr,
        context: SchemaContext,
        state: &mut SchemaReadState,
    ) -> InputDeclaration {
        let mut declaration = InputDeclaration { schema: Value::empty_object(), optional: false, secret: false };
        let fields = match &source.kind {
            ExprKind::Object(fields) => fields,
            ExprKind::Literal(Value::Bool(accepts_all)) => {
                return InputDeclaration { schema: (*accepts_all).into(), ..declaration };
            }
            _ => {
                return InputDeclaration {
                    schema: Value::object(self.read_type_name(source).map(|name| ("type", name))),
                    ..declaration
                };
            }
        };
        let mut keywords: BTreeMap<Text, Value> = BTreeMap::new();
        for (key, value) in fields {
            let flag = value.as_literal().and_then(Value::as_bool);
            let keyword_value = match (&*key.text, flag) {
                ("$schema" | "$comment", _) => None,
                ("optional", Some(optional)) if context >= SchemaContext::Field => {
                    declaration.optional = optional && source.get("default").is_none();
                    None
                }
                ("secret", Some(secret)) if context == SchemaContext::Input => {
                    declaration.secret = secret;
                    None
                }
                (SECRET_KEYWORD, Some(secret)) if state.allows_secret => secret.then_some(true.into()),
                ("fields", _) if source.get("properties").is_none() => {
                    keywords.extend(self.expand_fields(value, state));
                    None
                }
                (keyword, _) => {
                    let outer_allows_secret = state.allows_secret;
                    state.allows_secret &= SECRET_CONTAINER_KEYWORDS.contains(&keyword);
                    let keyword_value = self.read_keyword(key, value, context, state);
                    state.allows_secret = outer_allows_secret;
                    keyword_value
                }
            };
            keywords.extend(keyword_value.map(|keyword_value| (key.text.clone(), keyword_value)));
        }
        keywords.retain(|keyword, keyword_value| match &**keyword {
            "required" => keyword_value.as_list().is_none_or(|names| !names.is_empty()),
            "properties" => keyword_value.as_object().is_none_or(|fields| !fields.is_empty()),
            _ => true,
        });
        declaration.schema = Value::object(keywords);
        if declaration.schema.get(SECRET_KEYWORD).is_some() && !is_plain_string_schema(&declaration.schema) {
            let message = "a returned secret must be a string, without a default or a list of values";
            let diagnostic = self.diagnostics.report_error(DiagnosticCode::TypeMismatch, source.span, message);
            diagnostic.set_help("write `{ type: string, secret: true }` for each string that is a secret");
        }
        state.defaults.extend(source.get("default").map(|default| (declaration.schema.clone(), default.span)));
        declaration
    }

    fn read_keyword(
        &mut self,
        key: &Identifier,
        value: &Expr,
        context: SchemaContext,
        state: &mut SchemaReadState,
    ) -> Option<Value> {
        let keyword = &*key.text;
        let mut read_subschema =
            |reader: &mut Self, source| reader.read_declaration(source, SchemaContext::Schema, state).schema;
        let (keyword_value, is_validated) = match &value.kind {
            _ if SUBSCHEMA_KEYWORDS.contains(&keyword) => (read_subschema(self, value), true),
            ExprKind::List(items) if SUBSCHEMA_LIST_KEYWORDS.contains(&keyword) => {
                (Value::list(items.iter().map(|item| read_subschema(self, item))), !items.is_empty())
            }
            ExprKind::Object(fields) if SUBSCHEMA_MAP_KEYWORDS.contains(&keyword) => (
                Value::object(fields.iter().map(|(name, field)| (name.text.clone(), read_subschema(self, field)))),
                keyword == "properties",
            ),
            ExprKind::List(names) if keyword == "type" => {
                let names = sort_unique_names(names.iter().filter_map(|name| self.read_type_name(name)).collect());
                (if let [name] = &names[..] { name.clone() } else { names.clone().into() }, !names.is_empty())
            }
            _ if keyword == "type" => (self.read_type_name(value)?, true),
            ExprKind::List(_) if keyword == "required" => {
                (sort_unique_names(self.read_constant(value)?.as_list()?.to_vec()).into(), false)
            }
            _ if ["required", "optional", "secret", "fields"].contains(&keyword) => {
                let diagnostic = self.diagnostics.report_error(
                    DiagnosticCode::UnknownField,
                    key.span,
                    format!("`{keyword}` is not valid in this position or with this value"),
                );
                diagnostic.set_help(match keyword {
                    "secret" => "only an input, or a field or an item of a step's result, can be `secret: true`",
                    "fields" => "specify `fields` or `properties`, not both",
                    _ => "an input, or one of `fields`, is required unless it has `optional: true` or a default",
                });
                return None;
            }
            _ => {
                let context_keywords = &["optional", "secret"][..context as usize];
                let known_keywords = SUBSCHEMA_KEYWORDS
                    .iter()
                    .chain(&SUBSCHEMA_LIST_KEYWORDS)
                    .chain(&SUBSCHEMA_MAP_KEYWORDS)
                    .chain(&OTHER_KEYWORDS)
                    .chain(context_keywords)
                    .copied();
                if !keyword.starts_with("x-") && !known_keywords.clone().any(|name| name == keyword) {
                    let help = find_suggestion(keyword, known_keywords)
                        .map_or_else(|| "list an object's fields under `fields:`".into(), Help::from);
                    self.diagnostics
                        .report_error(
                            DiagnosticCode::UnknownField,
                            key.span,
                            format!("a schema has no keyword `{keyword}`"),
                        )
                        .set_help(help);
                }
                let keyword_value = self.read_constant(value)?;
                let is_validated = match keyword {
                    "description" | "title" => keyword_value.as_str().is_some(),
                    _ => keyword == "default" || (keyword == "enum" && keyword_value.as_list().is_some()),
                };
                (keyword_value, is_validated)
            }
        };
        state.needs_validator |= !is_validated;
        Some(keyword_value)
    }

    fn expand_fields(&mut self, source: &Expr, state: &mut SchemaReadState) -> [(Text, Value); 3] {
        if !matches!(source.kind, ExprKind::Object(_)) {
            let diagnostic = self.diagnostics.report_error(
                DiagnosticCode::TypeMismatch,
                source.span,
                "this value must be a map from names to types",
            );
            diagnostic.set_help("for a result that is not an object, use `with.schema`");
        }
        let mut properties = Vec::new();
        let mut required = Vec::new();
        for (name, field) in source.fields() {
            let declaration = self.read_declaration(field, SchemaContext::Field, state);
            if !declaration.optional && declaration.schema.get("default").is_none() {
                required.push(name.text.clone().into());
            }
            properties.push((name.text.clone(), declaration.schema));
        }
        [
            ("type".into(), "object".into()),
            ("properties".into(), Value::object(properties)),
            ("required".into(), Value::from(required)),
        ]
    }

    fn read_type_name(&mut self, source: &Expr) -> Option<Value> {
        let name = if source.as_literal() == Some(&Value::Null) { "null".into() } else { self.read_constant(source)? };
        let text = name.as_str().unwrap_or_default();
        if TYPE_NAMES.contains(&text) {
            return Some(name);
        }
        let diagnostic = self.diagnostics.report_error(
            DiagnosticCode::TypeMismatch,
            source.span,
            format!("{:.40} is not a type", name.to_string()),
        );
        diagnostic.set_optional_help(find_suggestion(text, TYPE_NAMES));
        None
    }

    fn read_constant(&mut self, source: &Expr) -> Option<Value> {
        let value = source.as_constant();
        if value.is_none() && !source.contains_node(&is_error_expr) {
            self.diagnostics.report_error(
                DiagnosticCode::TypeMismatch,
                source.span,
                "a schema is checked at compile time, so it cannot contain an expression",
            );
        }
        value
    }
}

fn is_plain_string_schema(schema: &Value) -> bool {
    schema.get("default").is_none() && Type::from_schema(schema, SchemaUsage::Read).without_null() == Type::String
}

fn sort_unique_names(mut names: Vec<Value>) -> Vec<Value> {
    names.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
    names.dedup();
    names
}
