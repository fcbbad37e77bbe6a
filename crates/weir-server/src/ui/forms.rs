//! Renders and parses HTML forms for a flow's inputs and for the questions of an `ask` step.

use serde_json::{Value as Json, json};
use weir_engine::{Engine, RunStatus};
use weir_machine::{UserInputRequest, WaitKind};
use weir_spec::{
    StoredValue, Value, escape_control_characters,
    flowspec::InputSpec,
    question::{Question, QuestionKind},
    schema::SchemaViolation,
};

use super::render::{self, PageError, url_encode};

/// Prefix of an input's field name, which prevents collisions with other form fields such as `next`.
const INPUT_FIELD_PREFIX: &str = "slot.";

#[derive(Default)]
pub(super) struct FormData(Vec<(String, String)>);

enum FormControl<'a> {
    Text,
    Number,
    /// Each option is submitted as JSON.
    Select(Vec<Value>),
    MultiSelect(&'a [Value]),
    Json,
}

impl<'a> FormControl<'a> {
    fn from_schema(schema: &'a Value) -> Self {
        let get_enum_values = |schema: &'a Value| schema.get("enum").and_then(Value::as_list);
        match (
            schema.get("type").and_then(Value::as_str),
            get_enum_values(schema),
            schema.get("items").and_then(get_enum_values),
        ) {
            (_, Some(options), _) => Self::Select(options.into()),
            (Some("array"), _, Some(options)) => Self::MultiSelect(options),
            (Some("boolean"), ..) => Self::Select(vec![true.into(), false.into()]),
            (Some("string"), ..) => Self::Text,
            (Some("number" | "integer"), ..) => Self::Number,
            _ => Self::Json,
        }
    }
}

impl FormData {
    /// Parses URL-encoded `bytes`. Browsers submit every line break as CRLF, which this normalizes to LF.
    pub(super) fn parse(bytes: &[u8]) -> Self {
        Self(form_urlencoded::parse(bytes).map(|(name, text)| (name.into(), text.replace("\r\n", "\n"))).collect())
    }

    fn get_all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(field_name, text)| field_name == name && !text.is_empty()).map(|(_, text)| &**text)
    }

    /// Returns the first non-empty value of the field `name`.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(field_name, text)| field_name == name && !text.is_empty()).map(|(_, text)| &**text)
    }

    /// Parses the submitted values of `input_specs` into an object. Admission validates the object later.
    pub(super) fn parse_input_values<'a>(
        &self,
        input_specs: impl Iterator<Item = &'a InputSpec>,
    ) -> Result<Value, SchemaViolation> {
        let mut fields = Vec::new();
        for input_spec in input_specs {
            let name = format!("{INPUT_FIELD_PREFIX}{}", input_spec.name);
            let parse_json = |text| {
                Value::parse(text).map_err(|error| {
                    SchemaViolation::new(&input_spec.name, "json", format!("the value is not JSON: {error}"))
                })
            };
            let value = match (FormControl::from_schema(&input_spec.schema), self.get(&name)) {
                (FormControl::MultiSelect(_), None) if input_spec.optional => continue,
                (FormControl::MultiSelect(_), _) => {
                    Value::list(self.get_all(&name).map(parse_json).collect::<Result<Vec<_>, _>>()?)
                }
                (_, None) => continue,
                (FormControl::Text, Some(text)) => text.into(),
                (FormControl::Number, Some(text)) => {
                    let parse_float = || text.parse().ok().and_then(Value::number);
                    Value::parse(text).ok().or_else(parse_float).unwrap_or_else(|| text.into())
                }
                (_, Some(text)) => parse_json(text)?,
            };
            fields.push((input_spec.name.clone(), value));
        }
        Ok(Value::object(fields))
    }

    /// Builds the template data for the field of `input_spec`, prefilled with the value submitted in this form.
    pub(super) fn render_input_field(&self, input_spec: &InputSpec) -> Json {
        let name = format!("{INPUT_FIELD_PREFIX}{}", input_spec.name);
        let default = input_spec.default_value();
        let format_value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let render_options = |options: &[Value]| -> Json {
            let is_default = |option| {
                default
                    .is_some_and(|value| value == option || value.as_list().is_some_and(|items| items.contains(option)))
            };
            let rendered_options = options.iter().map(|option| {
                let json = option.to_string();
                let is_selected =
                    if self.0.is_empty() { is_default(option) } else { self.get_all(&name).any(|value| value == json) };
                let label = match option.as_bool() {
                    Some(true) => "Yes".into(),
                    Some(false) => "No".into(),
                    None => escape_control_characters(&format_value(option)).into_owned(),
                };
                json!({"value": json, "label": label, "is_selected": is_selected})
            });
            rendered_options.collect()
        };
        let (control, control_data) = match FormControl::from_schema(&input_spec.schema) {
            FormControl::Text => ("text", true.into()),
            FormControl::Number => ("number", true.into()),
            FormControl::Select(options) => ("choice", render_options(&options)),
            FormControl::MultiSelect(options) => ("choices", render_options(options)),
            FormControl::Json => ("json", true.into()),
        };
        json!({
            "name": name,
            "label": input_spec.name,
            "description": input_spec.schema.get("description"),
            "required": input_spec.is_required(),
            "placeholder": default.map(format_value),
            "value": self.get(&name),
            control: control_data,
        })
    }

    fn render_question_field(&self, question: &Question) -> Json {
        let mut field = self.render_input_field(&question.to_input_spec());
        field["label"] = escape_control_characters(&question.label).into();
        field["placeholder"] = json!(question.placeholder);
        field["is_multiline"] = (question.kind == QuestionKind::Multiline).into();
        field
    }

    /// Builds the template data for the form that answers `wait` from the page at the path `next`.
    pub(super) async fn render_wait_form(
        &self,
        engine: &dyn Engine,
        run: &RunStatus,
        wait: &UserInputRequest,
        next: &str,
    ) -> Result<Json, PageError> {
        let wait = load_wait_prompt(engine, wait).await?;
        let (kind, accept_label, reject_label) = match wait.kind {
            WaitKind::Approve => ("needs approval", "Approve", "Reject"),
            WaitKind::Ask => ("has questions", "Send answers", "Decline"),
            WaitKind::OutcomeUnknown => ("has an unknown outcome", "Run it again", "Fail the step"),
        };
        let fields: Json = wait.parse_questions().iter().map(|question| self.render_question_field(question)).collect();
        Ok(json!({
            "run": run.id(),
            "flow": run.admission.flow,
            "id": wait.id,
            "id_in_url": url_encode(&wait.id),
            "step": wait.step,
            "step_in_url": url_encode(wait.step.as_str()),
            "kind": kind,
            "yes": accept_label,
            "no": reject_label,
            "message": wait.prompt.as_str().map(escape_control_characters),
            "deadline": wait.deadline.map(render::format_relative_time),
            "fields": fields,
            "takes_note": wait.kind == WaitKind::Approve,
            "next": next,
        }))
    }
}

/// Returns a copy of `wait` with the blobs in its prompt loaded.
pub(super) async fn load_wait_prompt(
    engine: &dyn Engine,
    wait: &UserInputRequest,
) -> Result<UserInputRequest, PageError> {
    Ok(UserInputRequest { prompt: StoredValue(engine.resolve_blobs(&wait.prompt).await?), ..wait.clone() })
}
