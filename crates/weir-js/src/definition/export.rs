//! Converts an evaluated definition from JavaScript values to `SpannedValue`s.

use rquickjs::{Function, Object, Type, Value};

use super::{
    instrument::LiteralSpans,
    spanned_value::{DefinitionError, DefinitionErrorKind, SourceSpan, SpannedField, SpannedValue, SpannedValueKind},
};
use crate::limits;

pub(super) enum ExportError {
    Invalid(DefinitionError),
    /// Converting the value at [`ValueExporter::current_span`] threw an exception.
    Exception(rquickjs::Error),
}

impl From<rquickjs::Error> for ExportError {
    fn from(error: rquickjs::Error) -> Self {
        Self::Exception(error)
    }
}

pub(super) struct ValueExporter<'js, 'a> {
    literals: &'a [LiteralSpans],
    get_literal_index: Function<'js>,
    get_schema_data: Function<'js>,
    get_function_source: Function<'js>,
    plain_prototype: Option<Object<'js>>,
    value_count: usize,
    string_bytes: usize,
    /// The span of the value that is being exported.
    pub(super) current_span: SourceSpan,
}

/// The last two keys of the path to a value, and the path's depth.
#[derive(Clone, Copy, Default)]
pub(super) struct KeyPath<'a> {
    parent_key: &'a str,
    key: &'a str,
    depth: usize,
}

impl<'js, 'a> ValueExporter<'js, 'a> {
    pub(super) fn new(loader_hooks: &Object<'js>, literals: &'a [LiteralSpans]) -> rquickjs::Result<Self> {
        let get_literal_index = loader_hooks.get("getLiteralId")?;
        let get_schema_data = loader_hooks.get("convertSchema")?;
        let plain_prototype = Object::new(loader_hooks.ctx().clone())?.get_prototype();
        Ok(Self {
            literals,
            get_literal_index,
            get_schema_data,
            get_function_source: loader_hooks.get("serializeCode")?,
            plain_prototype,
            value_count: 0,
            string_bytes: 0,
            current_span: SourceSpan::default(),
        })
    }

    fn reject_value<T>(&self, kind: DefinitionErrorKind, message: String) -> Result<T, ExportError> {
        Err(ExportError::Invalid(DefinitionError::new(kind, message, self.current_span)))
    }

    pub(super) fn export_value(
        &mut self,
        value: Value<'js>,
        span: SourceSpan,
        key_path: KeyPath,
    ) -> Result<SpannedValue, ExportError> {
        self.current_span = span;
        self.value_count += 1;
        if key_path.depth > limits::MAX_EXPORT_DEPTH {
            return self.reject_value(
                DefinitionErrorKind::LimitExceeded,
                format!("this value is nested more than {} levels deep, or contains itself", limits::MAX_EXPORT_DEPTH),
            );
        }
        if self.value_count > limits::MAX_EXPORT_VALUES || self.string_bytes > limits::MAX_EXPORT_BYTES {
            let max_value_count = limits::MAX_EXPORT_VALUES;
            let max_mebibytes = limits::MAX_EXPORT_BYTES >> 20;
            return self.reject_value(
                DefinitionErrorKind::LimitExceeded,
                format!("the flow contains more than {max_value_count} values or {max_mebibytes} MiB of strings"),
            );
        }
        let kind = match value.type_of() {
            Type::Null => SpannedValueKind::Null,
            Type::Bool => SpannedValueKind::Bool(value.get()?),
            Type::Int | Type::Float if value.as_number().is_some_and(f64::is_finite) => {
                SpannedValueKind::Number(value.get()?)
            }
            Type::String => {
                let text: String = value.get()?;
                self.string_bytes += text.len();
                SpannedValueKind::String(text)
            }
            // The `code` of a `js` step may be a function instead of a string.
            Type::Function | Type::Constructor if (key_path.parent_key, key_path.key) == ("with", "code") => {
                return self.export_value(self.get_function_source.call((value,))?, span, key_path);
            }
            _ if value.is_object() => return self.export_object(value.get()?, span, key_path),
            Type::Float => return self.reject_unsupported_type("a number that is not finite", key_path),
            other => return self.reject_unsupported_type(other.as_str(), key_path),
        };
        Ok(SpannedValue { kind, span })
    }

    fn reject_unsupported_type<T>(&self, type_description: &str, key_path: KeyPath) -> Result<T, ExportError> {
        let message = format!(
            "`{}` contains {type_description}, but a flow may contain only strings, numbers, booleans, null, lists and plain objects",
            key_path.key
        );
        self.reject_value(DefinitionErrorKind::Invalid, message)
    }

    fn export_object(
        &mut self,
        object: Object<'js>,
        parent_span: SourceSpan,
        key_path: KeyPath,
    ) -> Result<SpannedValue, ExportError> {
        let literal = self
            .get_literal_index
            .call::<_, Option<usize>>((object.clone(),))?
            .and_then(|index| self.literals.get(index));
        let span = literal.map_or(parent_span, |literal| literal.span);
        let depth = key_path.depth + 1;
        if let Some(list) = object.as_array() {
            let mut items = Vec::new();
            for (index, item) in list.iter().enumerate() {
                let span = literal.and_then(|literal| literal.items.get(index).copied()).unwrap_or(span);
                items.push(self.export_value(item?, span, KeyPath { depth, ..key_path })?);
            }
            return Ok(SpannedValue { kind: SpannedValueKind::List(items), span });
        }
        if let Some(schema) =
            self.get_schema_data.call::<_, Option<Object>>((object.clone(), key_path.parent_key, key_path.key))?
        {
            return self.export_object(schema, parent_span, KeyPath { parent_key: "schema", key: "schema", depth });
        }
        if object.is_function() {
            return self.reject_unsupported_type("a function", key_path);
        }
        if object.get_prototype().is_some_and(|prototype| Some(prototype) != self.plain_prototype) {
            return self.reject_unsupported_type("an instance of a class", key_path);
        }
        if let Some((key, span)) = literal.and_then(|literal| literal.duplicate_key.as_ref()) {
            self.current_span = *span;
            return self.reject_value(DefinitionErrorKind::DuplicateKey, format!("the key `{key}` is defined twice"));
        }
        let mut fields = Vec::new();
        for property in object.props::<String, Value>() {
            let (key, value) = property?;
            let first_argument_span =
                literal.and_then(|literal| literal.first_argument).filter(|_| key == "use" || key == "branch");
            let field_spans = literal.and_then(|literal| literal.fields.get(&key).copied());
            let (key_span, value_span) =
                field_spans.or(first_argument_span.zip(first_argument_span)).unwrap_or((span, span));
            if !value.is_undefined() {
                let data =
                    self.export_value(value, value_span, KeyPath { parent_key: key_path.key, key: &key, depth })?;
                // A key from a spread has no span in this literal, so it takes the span of its value.
                fields.push(SpannedField {
                    key_span: if field_spans.is_some() { key_span } else { data.span },
                    key,
                    value: data,
                });
            }
        }
        Ok(SpannedValue { kind: SpannedValueKind::Map(fields), span })
    }
}
