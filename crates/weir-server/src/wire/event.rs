//! The events in a run's event stream.

use serde::{Deserialize, Serialize};
use weir_spec::{Digest, TerminalReason, Text, Value};

use super::{Invalid, Receipt, State, document, ensure_valid, receipt::is_consistent_terminal_reason, schemas};

/// Serialized on the wire as the `data` of one Server-Sent Events frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub api_version: u32,
    pub run_id: Text,
    pub flow_digest: Digest,
    pub sequence: u64,
    #[serde(rename = "type")]
    pub kind: EventKind,
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_id: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_id: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal_reason: Option<TerminalReason>,
}

/// Serialized on the wire as the `type` of an [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantNames)]
pub enum EventKind {
    #[serde(rename = "run.accepted")]
    #[strum(serialize = "run.accepted")]
    Accepted,
    #[serde(rename = "run.state_changed")]
    #[strum(serialize = "run.state_changed")]
    StateChanged,
    #[serde(rename = "step.completed")]
    #[strum(serialize = "step.completed")]
    StepCompleted,
    #[serde(rename = "human.required")]
    #[strum(serialize = "human.required")]
    HumanRequired,
    #[serde(rename = "run.terminal")]
    #[strum(serialize = "run.terminal")]
    Terminal,
}

impl Event {
    /// Parses `event`, and checks that it belongs to the run in `receipt`.
    pub fn parse(event: &Value, receipt: &Receipt) -> Result<Self, Invalid> {
        let parsed: Self = document::parse_envelope(&schemas::EVENT, event)?;
        let is_same_run = parsed.run_id == receipt.run_id && parsed.flow_digest == receipt.flow_digest;
        ensure_valid(is_same_run, "the event belongs to another run")?;
        let is_valid_state = match parsed.kind {
            EventKind::Accepted => parsed.state == State::Accepted,
            EventKind::StateChanged => !parsed.state.is_terminal(),
            EventKind::StepCompleted => !parsed.state.is_terminal() && parsed.step_id.is_some(),
            EventKind::HumanRequired => parsed.state == State::Parked,
            EventKind::Terminal => parsed.state.is_terminal(),
        };
        let is_valid_wait_id = parsed.wait_id.is_some() == (parsed.kind == EventKind::HumanRequired);
        let is_consistent =
            is_valid_state && is_valid_wait_id && is_consistent_terminal_reason(parsed.state, parsed.terminal_reason);
        ensure_valid(is_consistent, "the event's fields are inconsistent with its `type`")?;
        Ok(parsed)
    }

    /// Encodes the event as one `text/event-stream` frame.
    pub fn to_sse_frame(&self) -> String {
        let data = serde_json::to_string(self).expect("an event serializes to JSON");
        format!("id: {}\nevent: {}\ndata: {data}\n\n", self.sequence, self.kind)
    }
}
