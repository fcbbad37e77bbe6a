//! Waits for user input, and the validation of answers.

use serde::{Deserialize, Serialize};
use weir_spec::{StepPath, StoredValue, Text, Value, question::Question, schema::SchemaViolation};

/// A step's request for user input. Serialized in the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserInputRequest {
    /// Unique for each step, item and attempt, so that an answer closes only the wait that it addresses.
    pub id: Text,
    pub step: StepPath,
    pub kind: WaitKind,
    /// The questions of an `ask`; otherwise a message.
    pub prompt: StoredValue,
    /// The Unix time in milliseconds at which the wait times out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<u64>,
}

/// The cause of a [`UserInputRequest`]. Serialized in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    Approve,
    Ask,
    /// A non-idempotent attempt was interrupted. An approval repeats the attempt, and a rejection fails the step.
    OutcomeUnknown,
}

/// A user's answer to a [`UserInputRequest`]. Serialized as part of a [`crate::RunSignal`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitAnswer {
    Yes {
        note: String,
    },
    No {
        note: String,
    },
    /// The answers to the questions of an `ask`, by question id.
    Values(Value),
}

impl UserInputRequest {
    pub fn parse_questions(&self) -> Vec<Question> {
        Question::parse_list(&self.prompt).unwrap_or_default()
    }

    /// Validates `answer` and returns it in the form that the step consumes. `No` declines an `ask`. If its only
    /// question is a `confirm`, `Yes` answers that question.
    pub fn validate_answer(&self, answer: &WaitAnswer) -> Result<WaitAnswer, Vec<SchemaViolation>> {
        match (self.kind, answer) {
            (WaitKind::Ask, _) => {
                let questions = self.parse_questions();
                let values = match (answer, &questions[..]) {
                    (WaitAnswer::Values(values), _) => values.clone(),
                    (WaitAnswer::Yes { .. }, [question])
                        if question.kind == weir_spec::question::QuestionKind::Confirm =>
                    {
                        Value::object([(question.id.as_str(), true.into())])
                    }
                    (WaitAnswer::Yes { .. }, _) => Value::empty_object(),
                    (WaitAnswer::No { .. }, _) => return Ok(answer.clone()),
                };
                Question::validate_and_apply_defaults_answers(&questions, &values).map(WaitAnswer::Values)
            }
            (_, WaitAnswer::Values(values)) => {
                let note = values.get("note").and_then(Value::as_str).unwrap_or_default().to_owned();
                match values.get("approved").and_then(Value::as_bool) {
                    Some(true) => Ok(WaitAnswer::Yes { note }),
                    Some(false) => Ok(WaitAnswer::No { note }),
                    None => Err(vec![SchemaViolation::new("approved", "required", "must be `true` or `false`")]),
                }
            }
            _ => Ok(answer.clone()),
        }
    }
}
