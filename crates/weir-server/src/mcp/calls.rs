//! Handles one `tools/call` request: starts or finds its run, waits for the run, and elicits user input for its waits.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use parking_lot::Mutex;
use rmcp::{
    RoleServer,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ClientResult, CreateTaskResult, ElicitRequest,
        InputRequiredResult, ProtocolVersion, ServerRequest,
    },
    service::{PeerRequestOptions, RequestContext},
};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use weir_spec::{Text, Value};

use super::{
    arguments, call_store::CallStore, deduplication::CallDeduplicator, elicitation, progress::ProgressReporter,
    raw_message::RawMessage, results, stdio::DeliverySlot, tasks, tool_list,
};
use crate::{
    control::{ApiError, AuthorizedRun, ControlPlane, InvokeRequest, Principal, WaitCondition},
    limits,
    wire::{self, State},
};

const IDEMPOTENCY_KEY_META_FIELD: &str = "weir/idempotencyKey";
const WAIT_MS_META_FIELD: &str = "weir/waitMs";

/// Cancelled when the HTTP client that sent the request disconnects.
#[derive(Clone)]
pub(super) struct DisconnectToken(pub(super) CancellationToken);

/// State shared by all sessions and requests of one principal.
pub(super) struct PrincipalState {
    pub(super) control_plane: Arc<ControlPlane>,
    name: Text,
    deduplicator: Arc<CallDeduplicator>,
    /// The maximum time that a call waits for its run.
    max_wait: Duration,
}

impl PrincipalState {
    pub(super) fn new(control_plane: Arc<ControlPlane>, name: Text, mcp_wait: Option<Duration>) -> Self {
        let engine = control_plane.engine();
        // A cluster's server may have no state directory yet. If it cannot create one, `CallStore` uses memory.
        if engine.local_executor().is_none() {
            let _ = engine.state_directory().create_and_open();
        }
        let store = CallStore::new(&engine.state_directory().mcp_calls_dir(), &name);
        let deduplicator = Arc::new(CallDeduplicator::new(store));
        let max_wait = mcp_wait.unwrap_or(limits::DEFAULT_WAIT).min(limits::DEFAULT_WAIT);
        Self { control_plane, name, deduplicator, max_wait }
    }

    /// Looks up the principal. Called for each request, so that a reload also applies to open sessions immediately.
    pub(super) fn get_principal(&self) -> Result<Arc<Principal>, ApiError> {
        self.control_plane.get_principal(&self.name)
    }
}

/// The `(run_id, wait_id)` pairs for which one session has an unanswered elicitation.
pub(super) type PendingElicitations = Arc<Mutex<HashSet<(Text, Text)>>>;

pub(super) struct McpToolCall<'a> {
    pub(super) principal_state: &'a PrincipalState,
    pub(super) principal: &'a Principal,
    pub(super) pending_elicitations: &'a PendingElicitations,
    pub(super) params: &'a CallToolRequestParams,
    pub(super) context: &'a RequestContext<RoleServer>,
    /// The run in `requestState`, when a stateless client repeats a call to deliver its user's answer.
    pub(super) continued_run: Option<&'a AuthorizedRun>,
    pub(super) started_at: Instant,
}

/// The JSON arguments of `weir_await` and `weir_cancel`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RunIdArguments {
    run_id: String,
}

/// The JSON arguments of `weir_read_artifact`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ArtifactArguments {
    run_id: String,
    #[serde(rename = "ref")]
    reference: String,
    #[serde(default, deserialize_with = "deserialize_offset")]
    offset: usize,
}

fn deserialize_offset<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let offset = arguments::parse_json_string(&Value::deserialize(deserializer)?).as_u64();
    let offset = offset.and_then(|offset| offset.try_into().ok());
    offset.ok_or_else(|| de::Error::custom("`offset` must be a non-negative integer"))
}

/// The JSON arguments of `weir_find`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SearchArguments {
    query: String,
}

/// The JSON arguments of `weir_run`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StartRunArguments {
    tool: String,
    #[serde(default = "Value::empty_object")]
    input: Value,
}

/// Encodes the `requestState` that a stateless client returns with its user's answers. It needs no signature, because
/// the run id in it is authorized like any other. The sequence makes the value unique to each round trip.
fn encode_request_state(run: &AuthorizedRun) -> String {
    format!("{}:{}", run.status().sequence, run.id)
}

pub(super) fn parse_request_state(state: &str) -> &str {
    state.split_once(':').unwrap_or_default().1
}

/// Returns whether the client supports form elicitation.
pub(super) fn supports_elicitation(context: &RequestContext<RoleServer>) -> bool {
    let capability = context.client_capabilities().and_then(|capabilities| capabilities.elicitation);
    capability.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
}

impl McpToolCall<'_> {
    /// Executes the call. Returns `None` if the tool does not exist.
    pub(super) async fn execute(&self) -> Result<Option<CallToolResponse>, ApiError> {
        let open_run = async |run_id: &str| self.principal_state.control_plane.open_run(self.principal, run_id).await;
        Ok(Some(match &*self.params.name {
            tool_list::AWAIT_TOOL => {
                let run = open_run(&self.parse_arguments::<RunIdArguments>()?.run_id).await?;
                let sequence = run.status().sequence;
                self.wait_with_progress(run, sequence, WaitCondition::Terminal).await?
            }
            tool_list::CANCEL_TOOL => {
                let run = open_run(&self.parse_arguments::<RunIdArguments>()?.run_id).await?;
                let sequence = run.status().sequence;
                run.cancel(None).await?;
                self.wait_with_progress(run, sequence, WaitCondition::Terminal).await?
            }
            tool_list::READ_ARTIFACT_TOOL => {
                let ArtifactArguments { run_id, reference, offset } = self.parse_arguments()?;
                results::build_artifact_result(&open_run(&run_id).await?.read_artifact(&reference).await?.1, offset)
                    .into()
            }
            tool_list::FIND_TOOL => CallToolResult::structured(tool_list::search_flows(
                self.principal,
                &self.parse_arguments::<SearchArguments>()?.query,
            ))
            .into(),
            tool_list::RUN_TOOL => {
                let StartRunArguments { tool, input } = self.parse_arguments()?;
                let input = self.take_exact_arguments().get("input").cloned().unwrap_or(input);
                self.start_run(&tool, arguments::parse_json_string(&input)).await?
            }
            tool if self.principal.get_grant(tool).is_ok() => self.start_run(tool, self.take_exact_arguments()).await?,
            _ => return Ok(None),
        }))
    }

    /// Returns the arguments with their key order and all their digits.
    fn take_exact_arguments(&self) -> Value {
        RawMessage::take_arguments(&self.context.extensions)
            .unwrap_or_else(|| self.params.arguments.as_ref().map_or_else(Value::empty_object, Value::from_data))
    }

    fn parse_arguments<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        let empty_arguments = serde_json::Map::new();
        T::deserialize(self.params.arguments.as_ref().unwrap_or(&empty_arguments))
            .map_err(|error| ApiError::invalid_request("", "arguments", error.to_string()))
    }

    fn compute_deadline(&self) -> Instant {
        let requested_timeout =
            self.context.meta.get(WAIT_MS_META_FIELD).and_then(|wait| wait.as_u64()).map(Duration::from_millis);
        let max_wait = self.principal_state.max_wait;
        self.started_at + requested_timeout.unwrap_or(max_wait).min(max_wait)
    }

    fn parse_idempotency_key(&self) -> Result<Option<&str>, ApiError> {
        let build_error =
            || ApiError::invalid_request(IDEMPOTENCY_KEY_META_FIELD, "pattern", wire::IDEMPOTENCY_KEY_SYNTAX_HELP);
        let key = self.context.meta.get(IDEMPOTENCY_KEY_META_FIELD);
        key.map(|key| key.as_str().filter(|key| wire::is_valid_idempotency_key(key)).ok_or_else(build_error))
            .transpose()
    }

    async fn start_run(&self, tool: &str, input: Value) -> Result<CallToolResponse, ApiError> {
        let control_plane = &self.principal_state.control_plane;
        let grant = self.principal.get_grant(tool)?;
        let input = arguments::decode_string_arguments(&grant.deployment.caller_inputs, &input);
        let mut request =
            InvokeRequest::new(input, self.parse_idempotency_key()?, self.context.meta.get_traceparent())?;
        let deduplicator = &self.principal_state.deduplicator;
        let fingerprint = request.input_digest.chain_bytes(&**grant.deployment.tool_name());
        let in_flight_call = match self.continued_run {
            Some(run) if *run.caller.tool != *tool || run.caller.input_digest != request.input_digest => {
                return Err(ApiError::invalid_request("requestState", "const", "the state belongs to another call"));
            }
            _ if request.idempotency_key.is_some() || grant.deployment.is_pure => None,
            Some(run) => deduplicator.continue_call(fingerprint, run.status().admission.key.as_deref()).await?,
            None => Some(deduplicator.begin_call(fingerprint).await?),
        };
        let in_flight_call = in_flight_call.map(Arc::new);
        let delivery_slot = self.context.extensions.get::<DeliverySlot>();
        if let Some(call) = &in_flight_call {
            request.idempotency_key = Some(call.key.clone());
            if let Some(slot) = delivery_slot {
                slot.0.get_or_init(|| call.clone());
            }
        }
        let outcome = async {
            let (run, sequence) = match self.continued_run {
                Some(run) => (run.clone(), run.status().sequence),
                None => (control_plane.invoke_tool(self.principal, grant, request).await?, 0),
            };
            self.wait_with_progress(run, sequence, WaitCondition::TerminalOrParked).await
        };
        let outcome = outcome.await;
        let Some(call) = in_flight_call else { return outcome };
        // A shutdown closes the connection, and may discard the response.
        if control_plane.shutdown_token().is_cancelled() {
            return Err(ApiError::Unavailable);
        }
        // An error tells the client nothing about a run that exists, so its retry must still find that run.
        if !outcome.as_ref().is_err_and(|error| call.is_retry || matches!(error, ApiError::Unavailable)) {
            call.begin_response();
            // Over HTTP, a disconnect would have cancelled this future.
            if delivery_slot.is_none() {
                call.confirm_delivery();
            }
        }
        outcome
    }

    /// If the client requested progress, reports the steps that finish after the journal entry `after_sequence`.
    async fn wait_with_progress(
        &self,
        run: AuthorizedRun,
        after_sequence: u64,
        condition: WaitCondition,
    ) -> Result<CallToolResponse, ApiError> {
        let Some(token) = self.context.meta.get_progress_token() else {
            return self.wait_and_elicit(run, condition).await;
        };
        let events = run.clone().into_event_stream(after_sequence);
        let reporter = ProgressReporter { peer: &self.context.peer, token, events, deadline: self.compute_deadline() };
        reporter.report_until(self.wait_and_elicit(run, condition)).await
    }

    async fn wait_and_elicit(
        &self,
        mut run: AuthorizedRun,
        condition: WaitCondition,
    ) -> Result<CallToolResponse, ApiError> {
        let is_continuation = self.continued_run.is_some_and(|continued| continued.id == run.id);
        let is_dismissed = match self.params.input_responses.as_ref().filter(|_| is_continuation) {
            Some(responses) => tasks::apply_input_responses(&run, responses).await?,
            None => false,
        };
        let can_elicit = !is_dismissed && run.can_answer() && supports_elicitation(self.context);
        let is_stateless =
            self.context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28);
        let remaining_time = || self.compute_deadline().saturating_duration_since(Instant::now());
        loop {
            run.wait_until(
                remaining_time(),
                if can_elicit || is_dismissed { WaitCondition::TerminalOrParked } else { condition },
            )
            .await;
            if !can_elicit || run.state() != State::Parked {
                break;
            }
            if is_stateless {
                let requests = tasks::build_input_requests(&run).await?;
                if requests.is_empty() {
                    break;
                }
                return Ok(InputRequiredResult::new(Some(requests), Some(encode_request_state(&run))).into());
            }
            if !tokio::time::timeout_at(self.compute_deadline(), self.elicit_answer(&mut run))
                .await
                .unwrap_or(Ok(false))?
            {
                break;
            }
        }
        let supports_tasks =
            || self.context.client_capabilities().is_some_and(|capabilities| capabilities.supports_tasks());
        if !run.state().is_terminal() && !is_dismissed && supports_tasks() {
            return Ok(CreateTaskResult::new(tasks::build_task(&run)).into());
        }
        Ok(results::build_run_result(&run).await?.into())
    }

    /// Elicits an answer to the first open wait, and returns whether that wait has closed. The elicitation runs in a
    /// spawned task, since a user may take longer than the call's deadline.
    async fn elicit_answer(&self, run: &mut AuthorizedRun) -> Result<bool, ApiError> {
        let Some(wait) = run.list_open_waits().await?.into_iter().next() else { return Ok(true) };
        let Some(form) = elicitation::build_elicitation_params(&run.caller.tool, &wait) else { return Ok(false) };
        let guard = ElicitationGuard::new(self.pending_elicitations, (run.id.clone(), wait.id.clone()));
        let Some(guard) = guard else { return Ok(run.wait_for_answer(&wait.id).await) };
        let request = ServerRequest::ElicitRequest(ElicitRequest::new(form));
        let send_result = self.context.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let Ok(mut pending_request) = send_result else { return Ok(false) };
        let mut run = run.clone();
        let control_plane = self.principal_state.control_plane.clone();
        let principal_name = self.principal_state.name.clone();
        let answer_task = tokio::spawn(async move {
            let _guard = guard;
            let response = tokio::select! {
                response = &mut pending_request.rx => response,
                is_answered = run.wait_for_answer(&wait.id) => {
                    // Cancelling fails only if the session has closed, which also discards its form.
                    let _ = pending_request.cancel(Some("the wait has closed".into())).await;
                    return Ok(is_answered);
                }
            };
            let Ok(Ok(ClientResult::ElicitResult(result))) = response else { return Ok(false) };
            let Some(answer) = elicitation::parse_answer(wait.kind, &result) else { return Ok(false) };
            // The permission to answer may have been revoked while the form was open.
            let mut run = control_plane.open_run(&*control_plane.get_principal(&principal_name)?, &run.id).await?;
            run.answer_wait(&wait.id, answer, None).await?;
            Ok(run.wait_for_answer(&wait.id).await)
        });
        // A rejected answer leaves the run parked, and the receipt reports that state.
        Ok(matches!(answer_task.await, Ok(Ok::<_, ApiError>(true))))
    }
}

/// Prevents concurrent elicitations for the same wait in one session.
struct ElicitationGuard(PendingElicitations, (Text, Text));

impl ElicitationGuard {
    fn new(pending_elicitations: &PendingElicitations, wait_key: (Text, Text)) -> Option<Self> {
        let is_first = pending_elicitations.lock().insert(wait_key.clone());
        is_first.then(|| Self(pending_elicitations.clone(), wait_key))
    }
}

impl Drop for ElicitationGuard {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}
