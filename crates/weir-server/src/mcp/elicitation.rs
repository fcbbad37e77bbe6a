//! Converts a wait to an elicitation form, and the submitted form to an answer.

use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use serde_json::{Value as Json, json};
use weir_machine::WaitAnswer;
use weir_spec::{Value, question::Question};

use crate::{
    control::build_approval_answer,
    wire::{OpenWait, WaitKind},
};

pub(super) fn build_elicitation_params(tool: &str, wait: &OpenWait) -> Option<ElicitRequestParams> {
    // `approved` is required, since some clients accept a form with no required fields without displaying it.
    let schema = match wait.kind {
        WaitKind::Approve => json!({"type": "object", "required": ["approved"], "properties": {
            "approved": {"type": "boolean", "title": "Approve"},
            "note": {"type": "string", "title": "Note"},
        }}),
        WaitKind::OutcomeUnknown => json!({"type": "object", "required": ["approved"], "properties": {
            "approved": {"type": "boolean", "title": "Run the step again", "description": "Otherwise it fails."},
        }}),
        WaitKind::Ask => build_questions_schema(&Question::parse_list(wait.questions.as_ref()?).ok()?),
    };
    let message = format!("{tool}: {}", weir_spec::escape_control_characters(&wait.message));
    serde_json::from_value(json!({"mode": "form", "message": message, "requestedSchema": schema})).ok()
}

fn build_questions_schema(questions: &[Question]) -> Json {
    let build_property = |question: &Question| {
        let mut schema = question.to_input_spec().schema.to_json();
        schema["title"] = question.label.as_str().into();
        if let Some(keywords) = schema.as_object_mut() {
            keywords.remove("uniqueItems");
        }
        (question.id.clone(), schema)
    };
    let required: Vec<_> = questions
        .iter()
        .filter(|question| question.to_input_spec().is_required())
        .map(|question| &question.id)
        .collect();
    let properties: Json = questions.iter().map(build_property).collect();
    json!({"type": "object", "properties": properties, "required": required})
}

/// Returns `None` unless the form was submitted, which leaves the wait open. `decline` is not a rejection, because a
/// client with no user sends it automatically.
pub(super) fn parse_answer(kind: WaitKind, result: &ElicitResult) -> Option<WaitAnswer> {
    let content = result.content.as_ref().unwrap_or(&Json::Null);
    match (&result.action, kind) {
        (ElicitationAction::Accept, WaitKind::Ask) => Some(WaitAnswer::Values(Value::from_data(content))),
        (ElicitationAction::Accept, _) => Some(build_approval_answer(
            content["approved"].as_bool()?,
            content["note"].as_str().unwrap_or_default().into(),
        )),
        _ => None,
    }
}
