//! The receipt of a run, and its validation against the tool's catalog entry and earlier receipts.

use serde::{Deserialize, Serialize};
pub use weir_engine::RunState as State;
pub use weir_machine::{GateStatus, WaitKind};
use weir_spec::{Digest, Schema, TerminalReason, Text, Value, budget::Usage};

use super::{Entry, Invalid, document, ensure_valid, has_no_duplicates, profile::CompiledSchema, schemas};

/// A run's identity, state and outcome. Serialized on the wire and in evidence files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub api_version: u32,
    pub accepted: bool,
    pub run_id: Text,
    pub tool_name: Text,
    pub deployment_id: Text,
    pub manifest_digest: Digest,
    pub flow_digest: Digest,
    pub input_digest: Digest,
    pub state: State,
    pub sequence: u64,
    pub status_url: String,
    pub events_url: String,
    pub evidence_url: String,
    pub cancel_url: String,
    pub resume_url: String,
    pub terminal: Option<Terminal>,
}

/// The outcome of a finished run. Serialized in a [`Receipt`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terminal {
    pub terminal_reason: TerminalReason,
    pub business_verdict: Option<Text>,
    /// Null unless the run succeeded.
    pub result: Value,
    pub gates: Vec<Gate>,
    pub evidence: Evidence,
    pub spend: Usage,
}

/// The result of one gate. Serialized in a [`Receipt`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    pub name: Text,
    pub status: GateStatus,
    pub evidence_ref: Text,
}

/// The digests and artifacts of a finished run. Serialized in a [`Receipt`] and in an [`EvidenceReply`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub journal_digest: Digest,
    pub flow_digest: Digest,
    pub artifacts: Vec<Artifact>,
    pub redacted_transcript_refs: Vec<Text>,
}

/// The metadata of a downloadable file. Serialized in [`Evidence`] and in the `report` artifact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub name: Text,
    #[serde(rename = "ref")]
    pub reference: Text,
    pub media_type: Text,
}

/// Serialized on the wire as the response of a receipt's `evidence_url`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EvidenceReply {
    pub api_version: u32,
    pub run_id: Text,
    pub evidence: Evidence,
}

/// A parked run's request for user input. Serialized on the wire, as a Weir extension to v1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenWait {
    pub id: Text,
    pub step: Text,
    pub kind: WaitKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub questions: Option<Value>,
}

/// Returns the URL path of the run `run_id`, followed by `subpath`.
pub fn format_run_url(run_id: &str, subpath: &str) -> String {
    ["/api/v1/flow-runs/", run_id, subpath].concat()
}

/// Returns whether `reason` is valid for a run in `state`. Only a non-terminal run has no reason.
pub(super) fn is_consistent_terminal_reason(state: State, reason: Option<TerminalReason>) -> bool {
    match reason {
        None => !state.is_terminal(),
        Some(TerminalReason::Success) => state == State::Completed,
        Some(TerminalReason::Canceled) => state == State::Cancelled,
        Some(_) => state == State::Failed,
    }
}

/// Returns `receipt` with another `terminal.result`, or `None` if it is not the receipt of a finished run.
fn replace_result(receipt: &Value, result: Value) -> Option<Value> {
    let terminal = receipt.get("terminal")?.as_object()?.with_field("result", result);
    Some(receipt.as_object()?.with_field("terminal", terminal.into()).into())
}

impl Evidence {
    fn validate(&self, flow_digest: Digest) -> Result<(), Invalid> {
        ensure_valid(self.flow_digest == flow_digest, "the evidence belongs to another flow")?;
        ensure_valid(
            has_no_duplicates(self.artifacts.iter().map(|artifact| &*artifact.reference)),
            "the evidence has a duplicate artifact `ref`",
        )
    }
}

impl Receipt {
    /// Like [`Value::from_data`], but shares the result instead of copying it.
    pub(crate) fn to_value(&self) -> Value {
        let mut receipt = self.clone();
        let result = receipt.terminal.as_mut().map(|terminal| std::mem::take(&mut terminal.result));
        let value = Value::from_data(&receipt);
        result.and_then(|result| replace_result(&value, result)).unwrap_or(value)
    }

    /// Parses `receipt`, and checks the rules that do not depend on its tool.
    pub fn parse(receipt: &Value) -> Result<Self, Invalid> {
        let mut parsed: Self = document::parse_envelope(&schemas::RECEIPT, receipt)?;
        // The deserialized copy has sorted keys and rounded numbers.
        let result = receipt.get("terminal").and_then(|terminal| terminal.get("result"));
        if let Some((terminal, result)) = parsed.terminal.as_mut().zip(result) {
            terminal.result = result.clone();
        }
        let urls = [
            (&parsed.status_url, ""),
            (&parsed.events_url, "/events"),
            (&parsed.evidence_url, "/evidence"),
            (&parsed.cancel_url, "/cancel"),
            (&parsed.resume_url, "/resume"),
        ];
        ensure_valid(
            urls.iter().all(|(url, subpath)| **url == format_run_url(&parsed.run_id, subpath)),
            "a URL in the receipt does not match its `run_id`",
        )?;
        let reason = parsed.terminal.as_ref().map(|terminal| terminal.terminal_reason);
        ensure_valid(is_consistent_terminal_reason(parsed.state, reason), "`state` and `terminal` are inconsistent")?;
        let Some(terminal) = &parsed.terminal else { return Ok(parsed) };
        let is_success = terminal.terminal_reason == TerminalReason::Success;
        let has_outcome = [terminal.business_verdict.is_some(), !terminal.result.is_null()];
        ensure_valid(
            has_outcome == [is_success; 2],
            "`business_verdict` and `result` must be non-null if and only if the run succeeded",
        )?;
        terminal.evidence.validate(parsed.flow_digest)?;
        ensure_valid(
            has_no_duplicates(terminal.gates.iter().map(|gate| &*gate.name)),
            "the receipt has a duplicate gate name",
        )?;
        let has_artifact =
            |gate: &Gate| terminal.evidence.artifacts.iter().any(|file| file.reference == gate.evidence_ref);
        ensure_valid(terminal.gates.iter().all(has_artifact), "a gate's `evidence_ref` matches no artifact")?;
        Ok(parsed)
    }

    /// Like [`Self::parse`], but also accepts the large result of a run that v1's `invoke` did not start.
    pub(crate) fn parse_with_large_result(receipt: &Value) -> Result<Self, Invalid> {
        let result = receipt.get("terminal").and_then(|terminal| terminal.get("result"));
        let large_result = result.filter(|result| result.as_object().is_some() && document::exceeds_v1_size(result));
        let Some((result, envelope)) =
            large_result.and_then(|result| Some((result, replace_result(receipt, Value::empty_object())?)))
        else {
            return Self::parse(receipt);
        };
        let parsed = Self::parse(&envelope)?;
        Ok(Self { terminal: parsed.terminal.map(|terminal| Terminal { result: result.clone(), ..terminal }), ..parsed })
    }

    /// Checks this receipt against the tool in `entry`, and its result against `result_schema`.
    pub(crate) fn check_matches_tool(&self, entry: &Entry, result_schema: &CompiledSchema) -> Result<(), Invalid> {
        let manifest = &entry.manifest;
        let actual = (&self.tool_name, &self.deployment_id, self.manifest_digest, self.flow_digest);
        let expected = (&manifest.name, &entry.deployment_id, manifest.digest, manifest.flow.digest);
        ensure_valid(actual == expected, "the receipt belongs to another tool or revision")?;
        let Some(terminal) = &self.terminal else { return Ok(()) };
        let is_unmetered_with_limit = terminal.spend.dollars_unmetered && entry.budget.max_dollars.is_some();
        ensure_valid(!is_unmetered_with_limit, "`dollars_unmetered` is true, but the tool sets `max_dollars`")?;
        let Some(verdict) = &terminal.business_verdict else { return Ok(()) };
        ensure_valid(
            entry.business_verdicts.contains(verdict),
            "the verdict is not in the tool's `business_verdicts`",
        )?;
        if document::exceeds_v1_size(&terminal.result) {
            return Ok(Schema::new(manifest.result_schema.clone()).validate(&terminal.result, "result")?);
        }
        result_schema
            .validate(&terminal.result)
            .map_err(|error| Invalid(format!("the result fails validation against its schema {error}")))
    }

    /// Checks that this receipt is a valid successor of `earlier`.
    pub fn check_successor_of(&self, earlier: &Self) -> Result<(), Invalid> {
        let identity = |receipt: &Self| (receipt.run_id.clone(), receipt.input_digest);
        ensure_valid(identity(self) == identity(earlier), "the receipt belongs to another run")?;
        ensure_valid(self.sequence >= earlier.sequence, "`sequence` decreased")?;
        ensure_valid(
            self.sequence > earlier.sequence || self == earlier,
            "the receipt changed and `sequence` did not",
        )?;
        ensure_valid(earlier.terminal.is_none() || self == earlier, "a terminal receipt changed")
    }
}

impl EvidenceReply {
    pub fn parse(response: &Value, receipt: &Receipt) -> Result<Self, Invalid> {
        document::compute_digest(response)?;
        let parsed: Self = document::parse_envelope(&schemas::EVIDENCE_RESPONSE, response)?;
        ensure_valid(parsed.run_id == receipt.run_id, "the evidence belongs to another run")?;
        parsed.evidence.validate(receipt.flow_digest)?;
        let matches_receipt = receipt.terminal.as_ref().is_none_or(|terminal| terminal.evidence == parsed.evidence);
        ensure_valid(matches_receipt, "the evidence does not match the receipt")?;
        Ok(parsed)
    }
}
