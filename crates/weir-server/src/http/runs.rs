//! The routes that read and control a run.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::Body,
    extract::{Path, State},
    http::{HeaderValue, header},
    response::IntoResponse,
};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;
use weir_machine::WaitAnswer;
use weir_spec::Value;

use super::{
    extract::{
        AuthenticatedPrincipal, IdempotencyKey, JsonBody, LastEventId, QueryParameters, RequestedRun, WaitTimeout,
    },
    response::{CodeOnlyError, JsonResponse},
};
use crate::{
    control::{ApiError, AuthorizedRun, ControlPlane, WaitCondition, build_approval_answer},
    limits,
    wire::{API_VERSION, Event, EvidenceReply, Receipt},
};

/// Deserializes only from the number [`API_VERSION`].
#[derive(Deserialize)]
#[serde(try_from = "u32")]
struct ApiVersion;

impl TryFrom<u32> for ApiVersion {
    type Error = &'static str;

    fn try_from(version: u32) -> Result<Self, Self::Error> {
        if version == API_VERSION { Ok(Self) } else { Err("`api_version` must be 1") }
    }
}

/// The JSON body of a cancel or resume request.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CommandBody {
    #[serde(rename = "api_version")]
    _version: ApiVersion,
}

/// The JSON body of `POST …/human/{wait_id}/answer`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ApprovalBody {
    #[serde(rename = "api_version")]
    _version: ApiVersion,
    input: ApprovalInput,
}

/// Deserialized from the `input` of a v1 answer request.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApprovalInput {
    approved: bool,
}

/// The JSON body of `POST …/waits/{wait_id}/answer`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AnswerBody {
    #[serde(rename = "api_version")]
    _version: Option<ApiVersion>,
    approved: Option<bool>,
    note: Option<String>,
    answers: Option<Value>,
}

pub(super) async fn handle_list(
    AuthenticatedPrincipal { principal, .. }: AuthenticatedPrincipal,
    State(control_plane): State<Arc<ControlPlane>>,
    query: QueryParameters,
) -> Result<impl IntoResponse, ApiError> {
    let state = query.get("state").map(|state| serde_json::from_value(state.into())).transpose();
    let state = state.map_err(|error| ApiError::invalid_request("state", "enum", error.to_string()))?;
    let build_summary =
        |run: &AuthorizedRun| json!({"run_id": run.id, "tool_name": run.caller.tool, "state": run.state()});
    let runs: Vec<_> = control_plane.list_answerable_runs(&principal, state).await?.iter().map(build_summary).collect();
    Ok(JsonResponse(json!({"api_version": API_VERSION, "runs": runs})))
}

pub(super) async fn handle_status(
    RequestedRun { mut run, .. }: RequestedRun,
    timeout: Result<WaitTimeout, ApiError>,
) -> Result<JsonResponse<Receipt>, CodeOnlyError> {
    let WaitTimeout(timeout) = timeout?;
    run.wait_until(timeout.unwrap_or_default(), WaitCondition::Terminal).await;
    Ok(JsonResponse(run.build_receipt().await?))
}

pub(super) async fn handle_evidence(
    RequestedRun { run, .. }: RequestedRun,
) -> Result<JsonResponse<EvidenceReply>, CodeOnlyError> {
    let receipt = run.build_receipt().await?;
    let evidence = receipt.terminal.ok_or(ApiError::Unavailable)?.evidence;
    Ok(JsonResponse(EvidenceReply { api_version: API_VERSION, run_id: receipt.run_id, evidence }))
}

pub(super) async fn handle_events(
    RequestedRun { run, .. }: RequestedRun,
    LastEventId(after_sequence): LastEventId,
) -> impl IntoResponse {
    // The stream ends on a frame boundary before it reaches a standard client's timeout or size limit. The client then
    // reconnects, which also authenticates its token again.
    let deadline = Instant::now() + limits::DEFAULT_WAIT;
    let stream = futures_util::stream::unfold(
        (run.into_event_stream(after_sequence), 0),
        move |(mut events, mut sent_bytes)| async move {
            let batch = events.next_batch(deadline).await?;
            let charge_frame = |frame: &String| {
                sent_bytes += frame.len();
                sent_bytes <= limits::MAX_EVENT_STREAM_BYTES
            };
            let frames: String = batch.iter().map(Event::to_sse_frame).take_while(charge_frame).collect();
            (!frames.is_empty()).then_some((Ok::<_, Infallible>(frames), (events, sent_bytes)))
        },
    );
    let headers = [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(stream))
}

pub(super) async fn handle_cancel(
    RequestedRun { run, .. }: RequestedRun,
    key: Result<IdempotencyKey, ApiError>,
    _: JsonBody<CommandBody>,
) -> Result<JsonResponse<Receipt>, CodeOnlyError> {
    run.cancel(Some(key?.as_required()?)).await?;
    Ok(JsonResponse(run.build_receipt().await?))
}

pub(super) async fn handle_resume(
    RequestedRun { run, .. }: RequestedRun,
    key: Result<IdempotencyKey, ApiError>,
    _: JsonBody<CommandBody>,
) -> Result<JsonResponse<Receipt>, CodeOnlyError> {
    run.resume(key?.as_required()?).await?;
    Ok(JsonResponse(run.build_receipt().await?))
}

pub(super) async fn handle_approve(
    RequestedRun { run, .. }: RequestedRun,
    Path((_, wait_id)): Path<(String, String)>,
    key: Result<IdempotencyKey, ApiError>,
    JsonBody { body: ApprovalBody { input, .. }, .. }: JsonBody<ApprovalBody>,
) -> Result<JsonResponse<Receipt>, CodeOnlyError> {
    run.answer_wait(&wait_id, build_approval_answer(input.approved, String::new()), Some(key?.as_required()?)).await?;
    Ok(JsonResponse(run.build_receipt().await?))
}

pub(super) async fn handle_waits(
    RequestedRun { run, .. }: RequestedRun<ApiError>,
    Path(run_id): Path<String>,
) -> Result<impl IntoResponse, ApiError> {
    let waits = run.list_open_waits().await?;
    Ok(JsonResponse(json!({"api_version": API_VERSION, "run_id": run_id, "waits": waits})))
}

pub(super) async fn handle_answer(
    RequestedRun { run, .. }: RequestedRun<ApiError>,
    Path((_, wait_id)): Path<(String, String)>,
    key: Result<IdempotencyKey, ApiError>,
    JsonBody { body, .. }: JsonBody<AnswerBody, ApiError>,
) -> Result<JsonResponse<Receipt>, ApiError> {
    let answer = match (body.approved, body.note, body.answers) {
        (Some(approved), note, None) => build_approval_answer(approved, note.unwrap_or_default()),
        (None, None, Some(answers)) => WaitAnswer::Values(answers),
        _ => {
            return Err(ApiError::invalid_request(
                "",
                "oneOf",
                "send either `approved`, with an optional `note`, or `answers`",
            ));
        }
    };
    run.answer_wait(&wait_id, answer, key?.as_optional()).await?;
    Ok(JsonResponse(run.build_receipt().await?))
}

pub(super) async fn handle_artifact(
    RequestedRun { run, .. }: RequestedRun<ApiError>,
    Path((_, reference)): Path<(String, String)>,
) -> Result<impl IntoResponse, ApiError> {
    let (artifact, content) = run.read_artifact(&reference).await?;
    // A flow may write HTML from its input, so a browser must not run it as one of the server's pages.
    let headers = [
        (header::CONTENT_TYPE, format!("{}; charset=utf-8", artifact.media_type)),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{}\"", artifact.name)),
    ];
    let security_headers = [
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox")),
    ];
    Ok((headers, security_headers, Body::from(content)))
}
