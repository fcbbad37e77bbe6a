//! The connection to Temporal, and the RPCs that servers and workers share.

use std::{collections::HashMap, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, GrpcCompression, NamespacedClient, RetryOptions,
    UntypedUpdate, UntypedWorkflow, WorkflowExecuteUpdateOptions, WorkflowStartOptions,
    envconfig::LoadClientConfigProfileOptions,
    errors::{WorkflowStartError, WorkflowUpdateError},
    tonic::{Code, IntoRequest, Status},
};
use temporalio_common::{
    data_converters::{PayloadConverter, RawValue},
    envconfig::load_client_config_profile,
    protos::temporal::api::{
        common::v1::WorkflowExecution,
        enums::v1::{IndexedValueType, WorkflowExecutionStatus},
        operatorservice::v1::AddSearchAttributesRequest,
        workflow::v1::WorkflowExecutionInfo,
        workflowservice::v1::{DescribeWorkflowExecutionRequest, ListWorkflowExecutionsRequest},
    },
};
use url::Url;
use weir_engine::{EngineError, Result};

use crate::protocol::{FLOW_ATTRIBUTE, PayloadRef, STATE_ATTRIBUTE, UPDATE_NAME, UpdateRequest, UpdateResult};

/// Timeout of every RPC except long polls. It is short, because a caller can retry with the same idempotency key.
const RPC_TIMEOUT: Duration = Duration::from_secs(10);

/// Timeout for a worker to handle an update. It is long enough for another worker to replace one that has crashed.
pub(crate) const UPDATE_TIMEOUT: Duration = Duration::from_secs(25);

/// Bounds the wait for new search attributes to propagate to every Temporal service.
const MAX_SEARCH_ATTRIBUTE_ATTEMPTS: u32 = 100;
const SEARCH_ATTRIBUTE_RETRY_DELAY: Duration = Duration::from_millis(300);

/// The URLs of a cluster's Temporal service and object store.
#[derive(Clone)]
pub struct ClusterConfig {
    temporal_url: Url,
    pub(crate) store_url: Url,
}

impl ClusterConfig {
    pub fn new(engine_url: &str, store_url: &str) -> std::result::Result<Self, String> {
        // The errors omit the URL, because it may have been rejected for containing a password.
        let parse_url =
            |string: &str| Url::parse(string).ok().filter(|url| url.username().is_empty() && url.password().is_none());
        let engine_url = parse_url(engine_url)
            .filter(|url| url.scheme() == "temporal" && url.has_host() && matches!(url.path(), "" | "/"))
            .ok_or("write `--engine` as temporal://HOST:PORT; the namespace, TLS and API key come from TEMPORAL_* variables")?;
        let store_url = parse_url(store_url)
            .filter(|url| matches!((url.scheme(), url.has_host()), ("s3", true) | ("file", false)))
            .ok_or(
                "write `--store` as s3://BUCKET/PREFIX or file:///DIRECTORY; credentials come from AWS_* variables",
            )?;
        Ok(Self { temporal_url: engine_url, store_url })
    }
}

#[derive(Clone)]
pub(crate) struct TemporalConnection {
    pub(crate) client: Client,
    url: Url,
}

pub(crate) enum UpdateOutcome {
    Accepted,
    /// The payload is the scheduler's `SignalError`.
    Rejected(PayloadRef),
    /// The error applies unless the cause is that the workflow has closed.
    NotDelivered(EngineError),
}

impl TemporalConnection {
    /// Reads the namespace, TLS settings and API key from Temporal's standard environment variables and config file.
    pub(crate) async fn connect(config: &ClusterConfig) -> Result<Self> {
        let url = config.temporal_url.clone();
        let convert_error = |error: &dyn std::error::Error| build_unavailable_error(&url, format_root_cause(error));
        let mut profile = load_client_config_profile(LoadClientConfigProfileOptions::default(), None)
            .map_err(|error| convert_error(&error))?;
        profile.address = Some(format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(7233)));
        let namespace = profile.namespace.clone().unwrap_or("default".into());
        let mut options = ConnectionOptions::try_from(profile).map_err(|error| convert_error(&error))?;
        // Messages are small, and compressing them costs both sides more than it saves.
        options.grpc_compression = GrpcCompression::None;
        options.retry_options = RetryOptions::builder().max_elapsed_time(Some(RPC_TIMEOUT / 2)).build();
        let connection = tokio::time::timeout(RPC_TIMEOUT, Connection::connect(options)).await;
        let connection = connection.map_err(|error| convert_error(&error))?.map_err(|error| convert_error(&error))?;
        let client =
            Client::new(connection, ClientOptions::new(namespace).build()).map_err(|error| convert_error(&error))?;
        let connection = Self { client, url };
        connection.ensure_search_attributes().await?;
        Ok(connection)
    }

    pub(crate) fn build_unavailable_error(&self, error: impl std::fmt::Display) -> EngineError {
        build_unavailable_error(&self.url, error)
    }

    pub(crate) fn convert_rpc_error(&self, status: &Status) -> EngineError {
        if status.code() == Code::ResourceExhausted {
            EngineError::Overloaded
        } else {
            self.build_unavailable_error(status.message())
        }
    }

    /// Awaits `call`, and returns `EngineError::Unavailable` after `RPC_TIMEOUT`.
    pub(crate) async fn call_with_timeout<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        tokio::time::timeout(RPC_TIMEOUT, call).await.map_err(|_| {
            self.build_unavailable_error(format!("the request timed out after {} s", RPC_TIMEOUT.as_secs()))
        })
    }

    /// Describes the latest execution of `workflow_id`, open or closed. Unlike a listing, it is strongly consistent.
    pub(crate) async fn describe_workflow(&self, workflow_id: &str) -> Result<Option<WorkflowExecutionInfo>> {
        let execution = Some(WorkflowExecution { workflow_id: workflow_id.into(), run_id: String::new() });
        let request = DescribeWorkflowExecutionRequest { namespace: self.client.namespace(), execution };
        let mut service = self.client.connection().workflow_service();
        match self.call_with_timeout(service.describe_workflow_execution(request.into_request())).await? {
            Ok(response) => Ok(response.into_inner().workflow_execution_info),
            Err(status) if status.code() == Code::NotFound => Ok(None),
            Err(status) => Err(self.convert_rpc_error(&status)),
        }
    }

    pub(crate) async fn describe_open_workflow(&self, workflow_id: &str) -> Result<Option<WorkflowExecutionInfo>> {
        Ok(self.describe_workflow(workflow_id).await?.filter(|info| {
            matches!(
                info.status(),
                WorkflowExecutionStatus::Running
                    | WorkflowExecutionStatus::Paused
                    | WorkflowExecutionStatus::ContinuedAsNew
            )
        }))
    }

    /// Returns false if `options` forbids a second workflow with its id.
    pub(crate) async fn start_workflow(
        &self,
        workflow_type: &str,
        input: RawValue,
        options: WorkflowStartOptions,
    ) -> Result<bool> {
        match self
            .call_with_timeout(self.client.start_workflow(UntypedWorkflow::new(workflow_type), input, options))
            .await?
        {
            Ok(_) => Ok(true),
            Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(false),
            Err(error) => Err(self.convert_start_error(error)),
        }
    }

    pub(crate) fn convert_start_error(&self, error: WorkflowStartError) -> EngineError {
        match error {
            WorkflowStartError::Rpc(status) => self.convert_rpc_error(&status),
            error => self.build_unavailable_error(error),
        }
    }

    async fn has_search_attributes(&self) -> Result<bool> {
        let query = format!("{} = '-' AND {} = '-'", FLOW_ATTRIBUTE.name(), STATE_ATTRIBUTE.name());
        let request =
            ListWorkflowExecutionsRequest { namespace: self.client.namespace(), page_size: 1, query, ..<_>::default() };
        let mut service = self.client.connection().workflow_service();
        match self.call_with_timeout(service.list_workflow_executions(request.into_request())).await? {
            Err(status) if status.code() == Code::InvalidArgument => Ok(false),
            result => result.map(|_| true).map_err(|status| self.convert_rpc_error(&status)),
        }
    }

    /// Adds the two search attributes that run listings use to the namespace, if they are missing.
    async fn ensure_search_attributes(&self) -> Result<()> {
        let namespace = self.client.namespace();
        let names = [FLOW_ATTRIBUTE.name(), STATE_ATTRIBUTE.name()];
        let mut last_error = None;
        for _ in 0..MAX_SEARCH_ATTRIBUTE_ATTEMPTS {
            if self.has_search_attributes().await? {
                return Ok(());
            }
            let search_attributes = HashMap::from(names.map(|name| (name.into(), IndexedValueType::Keyword as i32)));
            let request = AddSearchAttributesRequest { namespace: namespace.clone(), search_attributes };
            let mut service = self.client.connection().operator_service();
            // The request can also fail because another process is adding the attributes concurrently.
            last_error = self.call_with_timeout(service.add_search_attributes(request.into_request())).await?.err();
            let is_forbidden = |status: &Status| matches!(status.code(), Code::PermissionDenied | Code::Unimplemented);
            if last_error.as_ref().is_some_and(is_forbidden) {
                break;
            }
            tokio::time::sleep(SEARCH_ATTRIBUTE_RETRY_DELAY).await;
        }
        Err(self.build_unavailable_error(format!(
            "the namespace `{namespace}` needs the Keyword search attributes {}, and they could not be added ({})",
            names.join(" and "),
            last_error.as_ref().map_or("they did not take effect", Status::message)
        )))
    }

    /// Returns after the workflow has recorded the effects of `request`.
    pub(crate) async fn send_update(&self, run_id: &str, request: UpdateRequest) -> Result<UpdateOutcome> {
        let workflow = self.client.get_workflow_handle::<UntypedWorkflow>(run_id);
        let update = UntypedUpdate::new(UPDATE_NAME);
        let input = encode_argument(&request);
        let response = workflow.execute_update(update, input, WorkflowExecuteUpdateOptions::default());
        let build_timeout_error = |_| {
            EngineError::Unavailable(format!(
                "no worker handled the signal within {} s, though it may still be applied; check that `weir worker` is running",
                UPDATE_TIMEOUT.as_secs()
            ))
        };
        match tokio::time::timeout(UPDATE_TIMEOUT, response).await.map_err(build_timeout_error)? {
            Ok(raw_result) => {
                let json = raw_result.payloads.first().map(|payload| &payload.data[..]).filter(|json| !json.is_empty());
                let update_result: UpdateResult = serde_json::from_slice(json.unwrap_or(b"null"))?;
                Ok(update_result.map_or(UpdateOutcome::Accepted, UpdateOutcome::Rejected))
            }
            Err(WorkflowUpdateError::NotFound(status)) => {
                Ok(UpdateOutcome::NotDelivered(self.convert_rpc_error(&status)))
            }
            Err(WorkflowUpdateError::Failed(_)) => Ok(UpdateOutcome::NotDelivered(EngineError::Overloaded)),
            Err(WorkflowUpdateError::Rpc(status)) => Err(self.convert_rpc_error(&status)),
            Err(error) => Err(self.build_unavailable_error(error)),
        }
    }
}

pub(crate) fn encode_argument(value: &(impl Serialize + 'static)) -> RawValue {
    RawValue::from_value(value, &PayloadConverter::default())
}

pub(crate) fn read_memo<T: DeserializeOwned>(info: &WorkflowExecutionInfo, key: &str) -> Option<T> {
    serde_json::from_slice(&info.memo.as_ref()?.fields.get(key)?.data).ok()
}

fn build_unavailable_error(url: &Url, error: impl std::fmt::Display) -> EngineError {
    EngineError::Unavailable(format!("Temporal at {url} cannot be used: {error}"))
}

/// Formats the innermost source of `error`, because a transport error has the details only in its sources.
fn format_root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
