//! The routes that list tools and start runs.

use std::{sync::Arc, time::Duration};

use axum::{extract::State, response::IntoResponse};
use serde::Serialize;
use serde_json::json;
use weir_spec::{Text, Value};

use super::{
    extract::{
        AuthenticatedPrincipal, IdempotencyKey, JsonBody, PrefersLargeResult, QueryParameters, RequestedTool,
        TraceParent, WaitTimeout,
    },
    response::{CodeOnlyError, JsonResponse},
};
use crate::{
    control::{ApiError, ControlPlane, InvokeRequest, WaitCondition},
    limits,
    wire::{API_VERSION, Invocation, Receipt},
};

pub(super) async fn handle_catalog(
    AuthenticatedPrincipal { principal, .. }: AuthenticatedPrincipal,
    query: QueryParameters,
) -> impl IntoResponse {
    // The reference client rejects the entire catalog if it has a tool that writes, or too many tools.
    let tools: Vec<_> = match query.get("include") {
        Some("write") => principal.iter_tools().collect(),
        _ => principal.iter_tools().filter(|entry| entry.read_only).take(limits::MAX_CATALOG_ITEMS).collect(),
    };
    JsonResponse(json!({"api_version": API_VERSION, "tools": tools}))
}

pub(super) async fn handle_invoke(
    RequestedTool { principal, name, .. }: RequestedTool,
    State(control_plane): State<Arc<ControlPlane>>,
    key: Result<IdempotencyKey, ApiError>,
    trace_parent: TraceParent,
    PrefersLargeResult(prefers_large_result): PrefersLargeResult,
    JsonBody { body: invocation, .. }: JsonBody<Invocation>,
) -> Result<JsonResponse<Receipt>, CodeOnlyError> {
    let grant = principal.get_grant(&name)?;
    let key = key?;
    let key = key.as_required()?;
    let mut request = InvokeRequest::new(invocation.input.clone(), Some(key), trace_parent.as_str())?;
    request.requires_v1_result = !prefers_large_result;
    let entry = &grant.deployment.entry;
    let build_contract_error =
        || ApiError::invalid_request("", "contract", "the request does not match the catalog's entry");
    if !invocation.is_well_formed()
        || invocation.deployment_id != entry.deployment_id
        || invocation.input_digest != request.input_digest
    {
        return Err(build_contract_error().into());
    }
    let mut run = if invocation.matches_manifest(&entry.manifest) {
        control_plane.invoke_tool(&principal, grant, request).await?
    } else {
        // A retry names the revision of its first attempt, which may have been replaced since.
        control_plane.find_run_by_key(&principal, grant, key).await?.ok_or_else(build_contract_error)?
    };
    let is_same_revision = invocation.matches_revision(run.caller.manifest_digest, run.status().admission.flow_digest);
    if !is_same_revision || invocation.input_digest != run.caller.input_digest {
        return Err(ApiError::Conflict.into());
    }
    run.wait_until(Duration::from_millis(invocation.wait_ms), WaitCondition::TerminalOrParked).await;
    Ok(JsonResponse(run.build_receipt().await?))
}

/// Serialized as the response of `POST /tools/{name}`. A v1 receipt may have no other field.
#[derive(Serialize)]
pub(super) struct ShortFormReceipt {
    #[serde(flatten)]
    receipt: Receipt,
    #[serde(skip_serializing_if = "Option::is_none")]
    resumed_by: Option<Text>,
}

/// `POST /tools/{name}`, whose body is the input.
pub(super) async fn handle_short_form(
    RequestedTool { principal, name, .. }: RequestedTool<ApiError>,
    State(control_plane): State<Arc<ControlPlane>>,
    timeout: Result<WaitTimeout, ApiError>,
    key: Result<IdempotencyKey, ApiError>,
    trace_parent: TraceParent,
    JsonBody { body: input, .. }: JsonBody<Value, ApiError>,
) -> Result<JsonResponse<ShortFormReceipt>, ApiError> {
    let WaitTimeout(timeout) = timeout?;
    let request = InvokeRequest::new(input, key?.as_optional(), trace_parent.as_str())?;
    let mut run = control_plane.invoke_tool(&principal, principal.get_grant(&name)?, request).await?;
    run.wait_until(timeout.unwrap_or(limits::DEFAULT_WAIT), WaitCondition::TerminalOrParked).await;
    Ok(JsonResponse(ShortFormReceipt { receipt: run.build_receipt().await?, resumed_by: run.find_successor().await? }))
}
