//! Projects a flow to the fields of its catalog entry, and a run to its receipt.
//!
//! Invariant: a receipt depends only on the run's journal and stored program, never on the `AccessConfig`, so a reload
//! or a restart cannot change a receipt.

use std::collections::BTreeSet;

use serde_json::json;
use weir_engine::{RunCaller, RunStatus};
use weir_spec::{
    Program, StepPath, Text, Value,
    program::{Flow, StepTool},
    schema,
    step_path::encode_api_id,
};

use crate::{
    limits,
    wire::{API_VERSION, Artifact, Evidence, Gate, GateStatus, Receipt, Terminal, format_run_url},
};

/// The verdict of a run whose result has no declared verdict.
const DEFAULT_VERDICT: &str = "completed";

/// The ref of the artifact that contains a run's failure and its untruncated lists of gates and artifacts.
const REPORT_ARTIFACT_REF: &str = "report";

pub(super) fn list_verdicts(program: &Program) -> Vec<Text> {
    let mut verdicts = get_declared_verdicts(program).to_vec();
    let always_has_verdict =
        !verdicts.is_empty() && schema::requires_property(&program.result_metadata.result_schema, "verdict");
    if !always_has_verdict && verdicts.iter().all(|verdict| &**verdict != DEFAULT_VERDICT) {
        verdicts.push(DEFAULT_VERDICT.into());
    }
    verdicts
}

/// Returns the flow's verdicts, or an empty slice if adding [`DEFAULT_VERDICT`] would exceed the catalog's limit.
fn get_declared_verdicts(program: &Program) -> &[Text] {
    let verdicts = &program.result_metadata.verdicts[..];
    if verdicts.len() < limits::MAX_CATALOG_ITEMS { verdicts } else { &[] }
}

/// Lists the steps that wait for user input, up to [`limits::MAX_CATALOG_ITEMS`].
pub(super) fn list_human_steps(program: &Program) -> Vec<Text> {
    let collect_flow_steps = |flow: &Flow, steps_by_flow: &[BTreeSet<Text>]| -> BTreeSet<Text> {
        let paths = flow.steps.iter().flat_map(|step| match step.tool {
            StepTool::Builtin(_) => Vec::from_iter(step.traits().waits_for_user().then(|| step.id.clone())),
            StepTool::Mcp(_) => Vec::new(),
            StepTool::Flow(index) => {
                let path = StepPath::from(step.id.clone());
                steps_by_flow[index as usize].iter().map(|id| path.join_child(id).to_api_id()).collect()
            }
        });
        paths.take(limits::MAX_CATALOG_ITEMS).collect()
    };
    let mut steps_by_flow = Vec::new();
    for flow in &program.flows {
        steps_by_flow.push(collect_flow_steps(flow, &steps_by_flow));
    }
    steps_by_flow.pop().into_iter().flatten().collect()
}

/// Returns the verdict and result of a run from its `output`, whose blobs must be loaded.
pub(super) fn extract_verdict_and_result(program: &Program, output: Value) -> (Text, Value) {
    let result = program.wrap_served_result(output);
    let result_verdict = result.get("verdict").and_then(Value::as_str);
    let verdict = get_declared_verdicts(program).iter().find(|verdict| Some(&***verdict) == result_verdict);
    (verdict.cloned().unwrap_or_else(|| DEFAULT_VERDICT.into()), result)
}

/// Builds the receipt of a served run, or returns `None` for any other run. The blobs in `output` must be loaded.
pub(crate) fn build_receipt(status: &RunStatus, program: &Program, output: Option<Value>) -> Option<Receipt> {
    Some(build_receipt_from_outcome(
        status,
        status.admission.caller.as_ref()?,
        output.map(|output| extract_verdict_and_result(program, output)),
    ))
}

pub(super) fn build_receipt_from_outcome(
    status: &RunStatus,
    caller: &RunCaller,
    outcome: Option<(Text, Value)>,
) -> Receipt {
    let id = status.id();
    let flow_digest = status.admission.flow_digest;
    let (business_verdict, result) = outcome.unzip();
    let terminal = status.terminal_reason().map(|terminal_reason| Terminal {
        terminal_reason,
        business_verdict,
        result: result.unwrap_or_default(),
        gates: build_receipt_gates(status),
        evidence: Evidence {
            journal_digest: status.journal_digest,
            flow_digest,
            artifacts: build_receipt_artifacts(status),
            redacted_transcript_refs: status
                .transcripts
                .keys()
                .take(limits::MAX_RECEIPT_TRANSCRIPTS)
                .map(|name| format_transcript_ref(name))
                .collect(),
        },
        spend: status.usage,
    });
    Receipt {
        api_version: API_VERSION,
        accepted: true,
        run_id: id.clone(),
        tool_name: caller.tool.clone(),
        deployment_id: caller.deployment.clone(),
        manifest_digest: caller.manifest_digest,
        flow_digest,
        input_digest: caller.input_digest,
        state: status.state,
        sequence: status.sequence,
        status_url: format_run_url(id, ""),
        events_url: format_run_url(id, "/events"),
        evidence_url: format_run_url(id, "/evidence"),
        cancel_url: format_run_url(id, "/cancel"),
        resume_url: format_run_url(id, "/resume"),
        terminal,
    }
}

fn get_gate_results(status: &RunStatus) -> &[weir_machine::GateResult] {
    status.outcome.as_ref().map_or(&[], |outcome| &outcome.gates)
}

fn build_receipt_gates(status: &RunStatus) -> Vec<Gate> {
    let mut gates: Vec<_> = get_gate_results(status).iter().collect();
    gates.sort_by_key(|gate| gate.status != GateStatus::Fail);
    let build_gate = |gate: &weir_machine::GateResult| Gate {
        name: gate.name.clone(),
        status: gate.status,
        evidence_ref: REPORT_ARTIFACT_REF.into(),
    };
    gates.into_iter().take(limits::MAX_RECEIPT_ITEMS).map(build_gate).collect()
}

fn build_receipt_artifacts(status: &RunStatus) -> Vec<Artifact> {
    let has_report = status.failure().is_some()
        || !get_gate_results(status).is_empty()
        || status.artifacts.len() > limits::MAX_RECEIPT_ITEMS;
    let files = status.artifacts.iter().map(|(name, artifact)| build_file_artifact(name, &artifact.content));
    has_report.then(build_report_artifact).into_iter().chain(files).take(limits::MAX_RECEIPT_ITEMS).collect()
}

fn build_report_artifact() -> Artifact {
    Artifact {
        name: "report.json".into(),
        reference: REPORT_ARTIFACT_REF.into(),
        media_type: "application/json".into(),
    }
}

fn build_file_artifact(name: &Text, content: &Value) -> Artifact {
    let is_valid_media_type = |media_type: &&str| {
        media_type.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"/.+-".contains(&byte))
    };
    let fallback_media_type = if content.as_object().is_some() { "application/json" } else { "text/plain" };
    let media_type =
        mime_guess::from_path(&**name).first_raw().filter(is_valid_media_type).unwrap_or(fallback_media_type);
    Artifact { name: name.clone(), reference: encode_api_id(&format!("file/{name}")), media_type: media_type.into() }
}

fn format_transcript_ref(name: &str) -> Text {
    encode_api_id(&format!("transcript/{name}"))
}

/// Returns the artifact whose ref is `reference`, and its content, which may contain blobs.
pub(super) fn find_artifact(status: &RunStatus, reference: &str, with_transcripts: bool) -> Option<(Artifact, Value)> {
    let mut files = status
        .artifacts
        .iter()
        .map(|(name, artifact)| (build_file_artifact(name, &artifact.content), artifact.content.0.clone()));
    if reference == REPORT_ARTIFACT_REF && status.state.is_terminal() {
        let artifacts: Vec<_> = files.map(|(artifact, _)| artifact).collect();
        let content = json!({"failure": status.failure(), "gates": get_gate_results(status), "artifacts": artifacts});
        return Some((build_report_artifact(), Value::from_data(&content)));
    }
    let find_transcript = || {
        let (name, content) = status.transcripts.iter().find(|(name, _)| *format_transcript_ref(name) == *reference)?;
        Some((
            Artifact { name: name.clone(), reference: reference.into(), media_type: "text/plain".into() },
            content.0.clone(),
        ))
    };
    files.find(|(artifact, _)| *artifact.reference == *reference).or_else(|| with_transcripts.then(find_transcript)?)
}
