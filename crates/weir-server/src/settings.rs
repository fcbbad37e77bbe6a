//! The serving sections of `weir.toml`: the listener, principals and deployments.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use weir_spec::{Digest, budget::Budget, duration};

use crate::limits;

/// Deserialized from `[server]` in `weir.toml`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    /// The address and port; `127.0.0.1:8080` by default.
    pub listen: Option<String>,
    pub tls: Option<TlsFiles>,
    /// The host names by which clients reach the server, in addition to the loopback names.
    pub hosts: Vec<String>,
    /// The web origins that may call `/mcp`, in addition to the server's own.
    pub origins: Vec<String>,
    /// The time that an MCP call waits for its run, at most `"25s"`. Set it below the clients' timeout.
    #[serde(deserialize_with = "deserialize_mcp_wait")]
    #[schemars(with = "Option<String>")]
    pub mcp_wait: Option<Duration>,
    /// Public keys, in base64. A signed bundle is deployed only if one of these keys signed it.
    pub trusted_signers: Vec<String>,
    /// The rate limit of each principal, over HTTP and `/mcp`; 250,000 by default.
    pub requests_per_second: Option<NonZeroU32>,
}

/// Deserialized from `server.tls` in `weir.toml`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    /// The certificate chain, as a PEM file.
    pub certificate: PathBuf,
    /// The certificate's private key, as a PEM file.
    pub key: PathBuf,
}

/// Deserialized from `[principals.NAME]` in `weir.toml`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PrincipalSettings {
    /// The SHA-256 hash of the principal's token, which `weir token` prints.
    #[serde(deserialize_with = "deserialize_token_hash")]
    #[schemars(with = "String")]
    pub token_hash: Digest,
    /// The tools that the principal may call, and whose runs it may read if it started them. `["*"]` matches all tools.
    #[serde(default)]
    pub tools: NameAllowlist,
    /// The effects that those tools may have; by default, effects that end in `:read`. Other tools are hidden.
    pub effects: Option<NameAllowlist>,
    /// The tools whose runs the principal may read and answer if another principal started them.
    #[serde(default)]
    pub approve: NameAllowlist,
    /// Allows the principal to answer the waits of its own runs.
    #[serde(default)]
    pub approve_own: bool,
    /// Allows the principal to read `/metrics`.
    #[serde(default)]
    pub metrics: bool,
    /// Allows the principal to call every tool, and to read, answer and cancel every run.
    #[serde(default)]
    pub operator: bool,
    /// The principal's rate limit; the server's `requests_per_second` by default.
    pub requests_per_second: Option<NonZeroU32>,
}

/// A list of names in `weir.toml`, in which `*` matches every name.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct NameAllowlist(pub Vec<String>);

impl NameAllowlist {
    pub fn allow_all() -> Self {
        Self(vec!["*".into()])
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|allowed_name| allowed_name == name || allowed_name == "*")
    }
}

/// Deserialized from `[deployments.NAME]` in `weir.toml`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeploymentSettings {
    /// The path of a flow's source, which is compiled when the settings are loaded.
    pub flow: Option<PathBuf>,
    /// The path of a signed bundle, instead of `flow`.
    pub bundle: Option<PathBuf>,
    /// The digest that the flow or bundle must have.
    #[schemars(with = "Option<String>")]
    pub digest: Option<Digest>,
    /// The tool's name; by default the flow's name, with `.` replaced by `_`.
    pub tool: Option<String>,
    /// If true, the tool is neither listed nor callable. Its existing runs continue.
    pub disabled: bool,
    pub budget: BudgetSettings,
    /// The maximum number of concurrent runs, including parked runs. There is no limit by default.
    pub concurrency: Option<std::num::NonZeroUsize>,
    /// The maximum number of queued runs; 1,000 by default. The queue is FIFO and survives restarts.
    pub queue: Option<usize>,
    /// Values for some of the flow's inputs, such as a service's address. Callers neither see nor set those inputs.
    pub inputs: serde_json::Map<String, serde_json::Value>,
    /// The environment variables that the flow may read as secrets.
    pub secrets: Vec<String>,
    /// The private hosts, as `host` or `host:port`, that `http` steps may reach, in addition to those in the flow.
    pub allowed_hosts: Vec<String>,
    /// The working directory of scripts; the server's working directory by default.
    pub cwd: Option<PathBuf>,
}

/// Deserialized from a deployment's `budget` in `weir.toml`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BudgetSettings {
    /// The token limit of each run; 1,000,000 by default.
    pub max_tokens: std::num::NonZeroU64,
    /// The cost limit of each run, in dollars. There is no limit by default.
    #[schemars(with = "Option<f64>")]
    pub max_dollars: Option<Decimal>,
    /// The running time limit of each run; `"1h"` by default.
    #[serde(deserialize_with = "deserialize_duration_ms")]
    #[schemars(with = "String")]
    pub max_time: u64,
}

impl Default for BudgetSettings {
    fn default() -> Self {
        Self {
            max_tokens: const { std::num::NonZeroU64::new(1_000_000).unwrap() },
            max_dollars: None,
            max_time: 3_600_000,
        }
    }
}

impl From<&BudgetSettings> for Budget {
    fn from(settings: &BudgetSettings) -> Self {
        let BudgetSettings { max_tokens, max_dollars, max_time } = *settings;
        Self { max_tokens: Some(max_tokens.get()), max_dollars, max_time: Some(max_time) }
    }
}

fn deserialize_duration_ms<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    duration::parse_ms(&String::deserialize(deserializer)?).ok_or_else(|| de::Error::custom(duration::SYNTAX_HELP))
}

fn deserialize_mcp_wait<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let wait = Duration::from_millis(deserialize_duration_ms(deserializer)?);
    if wait.is_zero() || wait > limits::MAX_WAIT {
        return Err(de::Error::custom(format!("`mcp_wait` must be between 1ms and {:?}", limits::MAX_WAIT)));
    }
    Ok(Some(wait))
}

fn deserialize_token_hash<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Digest, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(|_| {
        de::Error::custom("`token_hash` must be a hash, `sha256:…`, never the token; `weir token` generates both")
    })
}
