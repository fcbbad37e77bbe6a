//! One connection to an MCP server, over a child's standard streams or HTTP.

use std::{collections::HashMap, error::Error, ffi::OsStr, path::Path, process::Stdio};

use reqwest::{
    Url,
    header::{HeaderName, HeaderValue},
};
use rmcp::{
    RoleClient,
    model::{CallToolRequestParams, CallToolResult, ClientConfig, Implementation, ProtocolVersion, Tool},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{
        StreamableHttpClientTransport,
        async_rw::AsyncRwTransport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use weir_spec::{FailureCode, Text, Value, contract::McpContract};
use weir_suggest::find_suggestion;

use super::stderr::ServerStderr;
use crate::{
    error::{Result, ToolError},
    http_client::{self, AddressPolicy, HttpClientCache},
    limits::{self, MCP_LIST_TOOLS_TIMEOUT, PIPE_CLOSE_TIMEOUT},
    process::{ChildProcess, CommandSpec, EnvInheritance, MINIMAL_ENV_VARS},
    secrets::SecretMasker,
    settings::{McpServerSettings, ToolSettings},
    system::read_non_empty_env_var,
};

type McpClientService = RunningService<RoleClient, ClientConfig>;

#[derive(Clone, Copy)]
pub(crate) struct McpConnector<'a> {
    pub settings: &'a ToolSettings,
    pub clients: &'a HttpClientCache,
    pub masker: &'a SecretMasker,
    pub cwd: &'a Path,
}

pub(crate) struct McpSession {
    service: McpClientService,
    server: McpServerHandle,
    settings: McpServerSettings,
    pub tools: Vec<Tool>,
}

/// The data needed to terminate a server and to describe it in error messages.
struct McpServerHandle {
    name: Text,
    url: Option<Url>,
    child: Option<ChildProcess>,
    stderr: ServerStderr,
}

fn build_config_error(name: &str, reason: &str) -> ToolError {
    ToolError::permanent(FailureCode::NoProvider, format!("[mcp.{name}] in weir.toml {reason}"))
}

fn require_env_var(server: &str, name: &str) -> Result<String> {
    read_non_empty_env_var(name).filter(|_| !name.starts_with("WEIR_")).ok_or_else(|| {
        ToolError::permanent(
            FailureCode::MissingSecret,
            format!("the MCP server `{server}` requires the environment variable {name}"),
        )
    })
}

impl McpConnector<'_> {
    /// Connects to the server `name` within `MCP_LIST_TOOLS_TIMEOUT`. For use outside a step, where no `timeout`
    /// applies.
    pub(crate) async fn connect_with_timeout(self, name: &str) -> Result<McpSession> {
        let build_timeout_error = |_| {
            ToolError::transient(
                FailureCode::Timeout,
                format!("the MCP server `{name}` did not respond within {MCP_LIST_TOOLS_TIMEOUT:?}"),
            )
        };
        tokio::time::timeout(MCP_LIST_TOOLS_TIMEOUT, self.connect(name, &ServerStderr::default()))
            .await
            .map_err(build_timeout_error)?
    }

    pub(super) async fn connect(self, name: &str, stderr: &ServerStderr) -> Result<McpSession> {
        let settings = self
            .settings
            .mcp
            .get(name)
            .ok_or_else(|| build_config_error(name, "is missing; add it, with `command` or `url`"))?;
        // `initialize` is tried first: older servers hang or exit on a discovery request, whereas newer servers reject
        // `initialize` with an error.
        let (mut server, mut service_result) =
            self.initialize_client(name, settings, stderr, ClientLifecycleMode::Initialize).await?;
        if service_result
            .as_ref()
            .is_err_and(|error| server.url.is_some() || matches!(error, ClientInitializeError::JsonRpcError(_)))
        {
            let discovery_mode =
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
            if let retry @ (_, Ok(_)) = self.initialize_client(name, settings, stderr, discovery_mode).await? {
                (server, service_result) = retry;
            }
        }
        let service = match service_result {
            Ok(service) => service,
            Err(error) => return Err(server.build_transport_error(&error, self.masker).await),
        };
        match service.list_all_tools().await {
            Ok(tools) => Ok(McpSession { service, server, settings: settings.clone(), tools }),
            Err(error) => Err(server.build_transport_error(&error, self.masker).await),
        }
    }

    async fn initialize_client(
        self,
        name: &str,
        settings: &McpServerSettings,
        stderr: &ServerStderr,
        lifecycle: ClientLifecycleMode,
    ) -> Result<(McpServerHandle, std::result::Result<McpClientService, ClientInitializeError>)> {
        let client = ClientConfig::new(Default::default(), Implementation::new("weir", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let mut server = McpServerHandle { name: name.into(), url: None, child: None, stderr: stderr.clone() };
        let service_result = match (&settings.command[..], &settings.url) {
            ([program, arguments @ ..], None) => {
                let child = server.child.insert(self.spawn_server(name, settings, program, arguments)?);
                let process = &mut child.process;
                let pipes = process.stdout.take().zip(process.stdin.take()).zip(process.stderr.take());
                let ((stdout, stdin), stderr_pipe) = pipes.expect("stdin, stdout and stderr are piped");
                stderr
                    .attach_pipe(stderr_pipe)
                    .map_err(|error| ToolError::from_io("read the server's stderr", error))?;
                let transport =
                    AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(limits::MAX_MCP_MESSAGE_BYTES);
                client.serve_with_lifecycle(transport, lifecycle).await
            }
            ([], Some(url)) => {
                let url = Url::parse(url).ok().filter(http_client::is_http_url);
                let url =
                    server.url.insert(url.ok_or_else(|| {
                        build_config_error(name, "needs a `url` that starts with http:// or https://")
                    })?);
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(build_headers(name, settings)?)
                    .max_json_response_size(limits::MAX_MCP_MESSAGE_BYTES)
                    .max_sse_event_size(limits::MAX_MCP_MESSAGE_BYTES);
                config.auth_header =
                    settings.bearer_env.as_deref().map(|key| require_env_var(name, key)).transpose()?;
                let http_client = self.clients.get_client(url, AddressPolicy::AllowAll)?.clone();
                client
                    .serve_with_lifecycle(StreamableHttpClientTransport::with_client(http_client, config), lifecycle)
                    .await
            }
            _ => return Err(build_config_error(name, "needs either `command` or `url`")),
        };
        Ok((server, service_result))
    }

    fn spawn_server(
        self,
        name: &str,
        settings: &McpServerSettings,
        program: &str,
        arguments: &[String],
    ) -> Result<ChildProcess> {
        let secrets = settings.secrets.iter().map(|key| require_env_var(name, key)).collect::<Result<Vec<_>>>()?;
        let env = settings.env.iter().chain(settings.secrets.iter().zip(&secrets));
        let env: Vec<(&str, &OsStr)> = env.map(|(key, value)| (key.as_str(), value.as_ref())).collect();
        let mut command_spec =
            CommandSpec::new(program, self.cwd.to_owned(), EnvInheritance::Only(MINIMAL_ENV_VARS), &env)?;
        command_spec.command.args(arguments).stdin(Stdio::piped());
        command_spec.spawn_child()
    }
}

fn build_headers(server: &str, settings: &McpServerSettings) -> Result<HashMap<HeaderName, HeaderValue>> {
    let literals = settings.headers.iter().map(|(name, value)| (name, Ok(value.clone())));
    let secrets = settings.header_env.iter().map(|(name, variable)| (name, require_env_var(server, variable)));
    let parse_header = |(name, value): (&String, Result<String>)| {
        let header = name.parse().ok().zip(value?.parse().ok());
        header
            .ok_or_else(|| build_config_error(server, &format!("has an invalid name or value for the header `{name}`")))
    };
    literals.chain(secrets).map(parse_header).collect()
}

/// Removes the wrappers that `rmcp` adds to a transport's error, whose messages contain Rust type names.
fn unwrap_transport_error<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientInitializeError::TransportError { error, .. }), _)
        | (_, Some(rmcp::ServiceError::TransportSend(error))) => &*error.error,
        _ => error,
    }
}

/// Returns the HTTP status if `error` is a 401 or a 403.
fn find_authentication_status(error: &(dyn Error + 'static)) -> Option<u16> {
    match error.downcast_ref::<StreamableHttpError<reqwest::Error>>()? {
        StreamableHttpError::AuthRequired(_) => Some(401),
        StreamableHttpError::InsufficientScope(_) => Some(403),
        // `rmcp` reports the status of a response that has no `WWW-Authenticate` only in this form.
        StreamableHttpError::UnexpectedServerResponse(text) => {
            [401, 403].into_iter().find(|status| text.starts_with(&format!("HTTP {status}")))
        }
        _ => None,
    }
}

impl McpServerHandle {
    async fn build_transport_error(&self, error: &(dyn Error + Sync + 'static), masker: &SecretMasker) -> ToolError {
        let name = &self.name;
        if let Some(status) = find_authentication_status(unwrap_transport_error(error)) {
            let message = format!(
                "the MCP server `{name}` responded with {status}; set `bearer_env` under [mcp.{name}] in weir.toml to \
                 an environment variable that contains a valid token"
            );
            return ToolError::permanent(FailureCode::Authentication, message).with_status(status);
        }
        let mut reason = unwrap_transport_error(error).to_string();
        if let Some(url) = &self.url {
            reason = reason.replace(url.as_str(), &url.origin().ascii_serialization());
        }
        let message = format!("the MCP server `{name}` failed ({})", masker.mask_head_excerpt(&reason));
        ToolError::transient(FailureCode::Transport, message).with_detail(&self.stderr.read_final_excerpt(masker).await)
    }
}

impl McpSession {
    pub(super) fn is_open(&self) -> bool {
        !self.service.is_transport_closed()
    }

    pub(super) fn clone_stderr(&self) -> ServerStderr {
        self.server.stderr.clone()
    }

    pub(crate) fn build_contract(&self, name: &str) -> Result<McpContract> {
        let server = &self.server.name;
        let tool = self.tools.iter().find(|tool| tool.name == name).ok_or_else(|| {
            let hint = find_suggestion(name, self.tools.iter().map(|tool| &*tool.name)).map(|hint| format!("; {hint}"));
            ToolError::permanent(
                FailureCode::SchemaDrift,
                format!("the MCP server `{server}` has no tool `{name}`{}", hint.unwrap_or_default()),
            )
        })?;
        Ok(McpContract {
            server: server.clone(),
            tool: name.into(),
            input_schema: Value::from_data(&tool.input_schema),
            output_schema: tool.output_schema.as_ref().map(Value::from_data),
            read_only: self.settings.is_read_only(name),
            has_attachments: true,
        })
    }

    pub(super) async fn call_tool(
        &self,
        request: CallToolRequestParams,
        masker: &SecretMasker,
    ) -> Result<CallToolResult> {
        match self.service.call_tool(request).await {
            Ok(result) => Ok(result),
            Err(rmcp::ServiceError::McpError(error)) => {
                let message = format!("the MCP server `{}` rejected the call", self.server.name);
                Err(ToolError::transient(FailureCode::ToolError, message)
                    .with_detail(&masker.mask_head_excerpt(&error.message)))
            }
            Err(error) => Err(self.server.build_transport_error(&error, masker).await),
        }
    }

    /// Closes the connection and waits for the server to exit before terminating it. Dropping a session kills it
    /// instead.
    pub(crate) async fn close(self) {
        let _ = tokio::time::timeout(PIPE_CLOSE_TIMEOUT, self.service.cancel()).await;
        if let Some(mut child) = self.server.child {
            let _ = tokio::time::timeout(PIPE_CLOSE_TIMEOUT, child.process.wait()).await;
            child.terminate().await;
        }
    }
}
