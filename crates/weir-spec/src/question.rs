//! The questions of an `ask` step, and the validation of their answers.

use serde::Deserialize;
use serde_json::json;

use crate::{
    Value,
    flowspec::InputSpec,
    schema::{InputValidator, SchemaViolation},
};

/// Deserialized from an element of `with.questions`, which FlowSpecs and journals store.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub id: String,
    pub label: String,
    pub kind: QuestionKind,
    pub placeholder: Option<String>,
    /// Only `false` makes a question optional.
    pub required: Option<bool>,
    #[serde(default)]
    pub options: Vec<String>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub default: Option<bool>,
}

/// Deserialized from a question's `kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QuestionKind {
    Text,
    Multiline,
    Select,
    Multiselect,
    Confirm,
    Number,
}

impl Question {
    pub fn parse_list(questions: &Value) -> Result<Vec<Self>, String> {
        let questions: Vec<Self> = questions.to_data().map_err(|error| error.to_string())?;
        let mut ids = foldhash::HashSet::default();
        for question in &questions {
            if !ids.insert(&question.id) {
                return Err(format!("two questions have the id `{}`", question.id));
            }
            if matches!(question.kind, QuestionKind::Select | QuestionKind::Multiselect) && question.options.is_empty()
            {
                return Err(format!("the question `{}` needs `options`", question.id));
            }
        }
        Ok(questions)
    }

    /// Returns the input declaration that the answer is validated against.
    pub fn to_input_spec(&self) -> InputSpec {
        let optional = self.required == Some(false);
        // An explicit `min: 0` allows an empty selection, unless `required: true` is explicit too.
        let min_selection_count = match (self.required, self.min) {
            (Some(false), min) | (None, min @ Some(_)) => min,
            (_, min) => Some(min.unwrap_or_default().max(1.0)),
        };
        let schema = match self.kind {
            QuestionKind::Text | QuestionKind::Multiline => json!({"type": "string", "minLength": u8::from(!optional)}),
            QuestionKind::Select => json!({"type": "string", "enum": self.options}),
            QuestionKind::Multiselect => json!({
                "type": "array", "items": {"type": "string", "enum": self.options}, "uniqueItems": true,
                "minItems": min_selection_count, "maxItems": self.max,
            }),
            QuestionKind::Confirm => json!({"type": "boolean", "default": self.default}),
            QuestionKind::Number => json!({"type": "number", "minimum": self.min, "maximum": self.max}),
        };
        let keywords = schema.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let schema = Value::object(keywords.map(|(keyword, value)| (keyword.as_str(), Value::from_data(value))));
        InputSpec { name: self.id.as_str().into(), schema, optional, secret: false }
    }

    /// Validates `answers` against `questions`, and returns them with defaults applied.
    pub fn validate_and_apply_defaults_answers(
        questions: &[Self],
        answers: &Value,
    ) -> Result<Value, Vec<SchemaViolation>> {
        let declarations: Vec<_> = questions.iter().map(Self::to_input_spec).collect();
        InputValidator::with_unknown_name_message(&declarations, "there is no such question")
            .validate_and_apply_defaults(answers)
    }
}
