//! `weir serve` and `weir mcp`.

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde_json::json;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
};
use weir_server::{
    control::{AccessConfig, Deployment},
    settings::{NameAllowlist, PrincipalSettings},
    wire::generate_random_token,
};
use weir_spec::Digest;
use weir_tools::env_vars;

use super::{
    certificate,
    deployments::DeploymentArgs,
    lifecycle::{self, RunningServer},
};
use crate::{
    config::WeirConfig,
    engines,
    error::{CliError, Result},
    exit_code::ExitCode,
    terminal::{self, BOLD, DIM, OutputFormat, YELLOW, errln, outln},
};

const DEFAULT_ADDRESS: &str = "127.0.0.1:8080";
/// After `kill PID; weir serve`, the previous server may not have closed its listener yet.
const ADDRESS_IN_USE_TIMEOUT: Duration = Duration::from_secs(1);
const BIND_RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// The principal of `weir mcp`.
const LOCAL_PRINCIPAL: &str = "local";
const LISTEN_BACKLOG: u32 = 4_096;
/// Minimum length of a token from the environment on a non-loopback address, where remote clients can try to guess it.
const MIN_NON_LOOPBACK_TOKEN_LENGTH: usize = 16;

/// Serves flows as tools, over HTTP and MCP.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  weir serve flow.yaml\n  curl -H \"Authorization: Bearer $TOKEN\" -d '{}' http://127.0.0.1:8080/tools/NAME"
)]
pub(crate) struct ServeCommand {
    #[command(flatten)]
    deployment_args: DeploymentArgs,
    /// The address and port [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Use HTTPS, with a self-signed certificate unless the configuration specifies one
    #[arg(long)]
    tls: bool,
    /// `json` prints the URL and the tokens on one line
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

/// The token of a built-in principal, `caller` or `operator`, which needs no configuration.
#[derive(Clone)]
struct BuiltinToken {
    principal: &'static str,
    env_var_name: &'static str,
    value: String,
    is_generated: bool,
}

impl BuiltinToken {
    fn new(principal: &'static str, env_var_name: &'static str) -> Self {
        let env_value =
            std::env::var(env_var_name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        Self {
            principal,
            env_var_name,
            is_generated: env_value.is_none(),
            value: env_value.unwrap_or_else(generate_random_token),
        }
    }

    fn is_enabled(&self, deployment_args: &DeploymentArgs, config: &WeirConfig) -> bool {
        let is_needed = !deployment_args.flows.is_empty() || config.principals.is_empty();
        !config.principals.contains_key(self.principal)
            && (is_needed || self.principal == "operator" && !self.is_generated)
    }
}

fn list_tool_names(deployments: &[Deployment]) -> NameAllowlist {
    NameAllowlist(deployments.iter().map(|deployment| deployment.tool_name().to_string()).collect())
}

fn build_caller_settings(tools: NameAllowlist) -> PrincipalSettings {
    PrincipalSettings { tools, effects: Some(NameAllowlist::allow_all()), ..PrincipalSettings::default() }
}

fn build_access_config(
    engine: &engines::EngineArgs,
    deployments: Vec<Deployment>,
    principals: BTreeMap<String, PrincipalSettings>,
) -> Result<AccessConfig> {
    // In a cluster, only workers have the secrets.
    if engine.get_cluster_urls()?.is_none() {
        for deployment in &deployments {
            weir_engine::require_secrets(deployment.program(), &<_>::default())?;
        }
    }
    AccessConfig::new(deployments, principals).map_err(CliError::usage)
}

fn build_http_access_config(
    deployment_args: &DeploymentArgs,
    engine: &engines::EngineArgs,
    config: &WeirConfig,
    [caller, operator]: &[BuiltinToken; 2],
) -> Result<AccessConfig> {
    let mut deployments = deployment_args.load_argument_deployments(config)?;
    let argument_tools = list_tool_names(&deployments);
    let builtin_principals = [
        (
            caller,
            build_caller_settings(if config.principals.is_empty() {
                NameAllowlist::allow_all()
            } else {
                argument_tools
            }),
        ),
        (operator, PrincipalSettings { operator: true, ..PrincipalSettings::default() }),
    ];
    let mut principals = config.principals.clone();
    for (token, grants) in builtin_principals.into_iter().filter(|(token, _)| token.is_enabled(deployment_args, config))
    {
        principals.insert(
            token.principal.into(),
            PrincipalSettings { token_hash: Digest::hash_bytes(&token.value), ..grants },
        );
    }
    deployments.extend(deployment_args.load_configured_deployments(config)?);
    build_access_config(engine, deployments, principals)
}

fn resolve_address(address: &str) -> Result<SocketAddr> {
    let mut addresses: Vec<_> = address.to_socket_addrs().into_iter().flatten().collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let error = || CliError::usage(format!("`{address}` is not an address and a port, such as {DEFAULT_ADDRESS}"));
    addresses.first().copied().ok_or_else(error)
}

async fn bind_listener(address: SocketAddr) -> Result<TcpListener> {
    let started_at = Instant::now();
    loop {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        match socket.bind(address).and_then(|()| socket.listen(LISTEN_BACKLOG)) {
            Ok(listener) => return Ok(listener),
            Err(error) if error.kind() == ErrorKind::AddrInUse && started_at.elapsed() < ADDRESS_IN_USE_TIMEOUT => {
                tokio::time::sleep(BIND_RETRY_INTERVAL).await;
            }
            Err(error) => {
                let error = CliError::new(ExitCode::Io, format!("cannot listen on {address}: {error}"));
                return Err(error.with_help("choose another address with `--listen`"));
            }
        }
    }
}

impl ServeCommand {
    pub(super) fn execute(self) -> Result {
        let config = self.deployment_args.load_config()?;
        let address =
            resolve_address(self.listen.as_deref().or(config.server.listen.as_deref()).unwrap_or(DEFAULT_ADDRESS))?;
        let tokens = [
            BuiltinToken::new("caller", env_vars::WEIR_TOKEN),
            BuiltinToken::new("operator", env_vars::WEIR_OPERATOR_TOKEN),
        ];
        if !address.ip().is_loopback() {
            if let Some(short_token) = tokens.iter().find(|token| token.value.len() < MIN_NON_LOOPBACK_TOKEN_LENGTH) {
                let error = CliError::usage(format!(
                    "{} is too short for a server that other machines can reach",
                    short_token.env_var_name
                ));
                return Err(error.with_help(format!(
                    "use {MIN_NON_LOOPBACK_TOKEN_LENGTH} characters or more, or unset it to generate a token"
                )));
            }
            if !self.tls && config.server.tls.is_none() {
                errln!(
                    "{YELLOW}warning{YELLOW:#}: tokens are sent in plaintext; use `--tls`, or a proxy that terminates TLS"
                );
            }
        }
        let access_config = build_http_access_config(&self.deployment_args, &self.engine, &config, &tokens)?;
        lifecycle::run_server_task(self.run_server(config, address, tokens, access_config))
    }

    async fn run_server(
        self,
        config: WeirConfig,
        address: SocketAddr,
        tokens: [BuiltinToken; 2],
        access_config: AccessConfig,
    ) -> Result {
        let tools: Vec<_> = access_config.iter_catalog_entries().map(|entry| entry.manifest.name.to_string()).collect();
        let configured_credentials = certificate::load_configured_credentials(&config)?;
        let listener = bind_listener(address).await?;
        let mut server = RunningServer::start(&self.engine, &config, access_config).await?;
        let self_signed = (self.tls && configured_credentials.is_none()).then(|| {
            certificate::load_or_create_self_signed_credentials(server.state_directory(), address.ip(), &config)
        });
        let (self_signed, self_signed_path) = self_signed.transpose()?.unzip();
        let tls = configured_credentials
            .or(self_signed)
            .map(|credentials| credentials.build_server_config())
            .transpose()
            .map_err(CliError::usage)?;
        let (tls_sender, tls) = tls.map(watch::channel).unzip();

        let deployment_args = self.deployment_args.clone();
        let engine = self.engine.clone();
        let builtin_tokens = tokens.clone();
        server.install_reload_handler(move || {
            let config = deployment_args.load_config()?;
            let access_config = build_http_access_config(&deployment_args, &engine, &config, &builtin_tokens)?;
            if let Some((tls_sender, credentials)) =
                tls_sender.as_ref().zip(certificate::load_configured_credentials(&config)?)
            {
                tls_sender.send_replace(credentials.build_server_config()?);
            }
            Ok((config, access_config))
        });
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
        let tokens = tokens.map(|token| Some(token).filter(|token| token.is_enabled(&self.deployment_args, &config)));
        self.print_startup_banner(&url, &tools, &tokens, self_signed_path.as_deref())?;
        let serve_future = weir_server::http::serve_http(server.control_plane.clone(), listener, tls, &config.server);
        server.serve_until_shutdown(serve_future).await
    }

    /// Prints the URL, tools and generated tokens. A token from the environment is not printed.
    fn print_startup_banner(
        &self,
        url: &str,
        tools: &[String],
        tokens: &[Option<BuiltinToken>; 2],
        certificate: Option<&Path>,
    ) -> Result {
        if self.format == OutputFormat::Json {
            let [caller, operator] = tokens
                .each_ref()
                .map(|token| token.as_ref().filter(|token| token.is_generated).map(|token| &token.value));
            let banner = json!({"url": url, "tools": tools, "token": caller, "operator_token": operator, "certificate": certificate});
            return Ok(terminal::write_stdout(&format!("{banner}\n"))?);
        }
        outln!(
            "Serving {} at {BOLD}{url}{BOLD:#}, and over MCP at {url}/mcp",
            terminal::format_count(tools.len(), "tool")
        );
        for tool in tools {
            outln!("  POST {url}/tools/{tool}");
        }
        for token in tokens.iter().flatten() {
            let display_value = if token.is_generated {
                token.value.clone()
            } else {
                format!("{DIM}from {}{DIM:#}", token.env_var_name)
            };
            outln!("{:<15} {display_value}", format!("{} token:", token.principal));
        }
        let query =
            tokens[1].as_ref().filter(|token| token.is_generated).map(|token| format!("?token={}", token.value));
        outln!("{:<15} {url}/{}", "pages:", query.unwrap_or_default());
        if let Some(path) = certificate {
            outln!("{:<15} {}", "certificate:", path.display());
        }
        Ok(())
    }
}

/// Serves flows as MCP tools, over standard input and output.
#[derive(clap::Args)]
#[command(
    after_help = "Example, for a client's settings:\n  {\"command\": \"weir\", \"args\": [\"mcp\", \"--cwd\", \"/project\", \"flow.yaml\"]}"
)]
pub(crate) struct McpCommand {
    /// The working directory, in which flows and weir.toml are resolved, scripts run, and runs are stored
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    #[command(flatten)]
    deployment_args: DeploymentArgs,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

impl McpCommand {
    pub(super) fn execute(self) -> Result {
        // Many clients start their servers in `/`, and have no setting for it.
        if let Some(directory) = &self.cwd {
            let to_usage_error =
                |error| CliError::usage(format!("`--cwd {}` cannot be entered: {error}", directory.display()));
            std::env::set_current_dir(directory).map_err(to_usage_error)?;
        }
        let (config, access_config) = self.load_config()?;
        lifecycle::run_server_task(async move {
            let mut server = RunningServer::start(&self.engine, &config, access_config).await?;
            server.install_reload_handler(move || self.load_config());
            let serve_future =
                weir_server::mcp::serve_stdio(server.control_plane.clone(), LOCAL_PRINCIPAL, &config.server);
            server.serve_until_shutdown(serve_future).await
        })
    }

    fn load_config(&self) -> Result<(WeirConfig, AccessConfig)> {
        let config = self.deployment_args.load_config()?;
        let deployments = self.deployment_args.load_selected_deployments(&config)?;
        // The client that started this process acts for the user, so its elicitation responses are the user's answers.
        // Every such process has the same principal, so only the grant keeps it from the runs of other flows.
        let grants = PrincipalSettings { approve_own: true, ..build_caller_settings(list_tool_names(&deployments)) };
        let access_config = build_access_config(&self.engine, deployments, [(LOCAL_PRINCIPAL.into(), grants)].into())?;
        Ok((config, access_config))
    }
}
