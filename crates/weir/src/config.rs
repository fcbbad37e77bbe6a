//! `weir.toml`: providers, prices and MCP servers for any run, and the settings of a server.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::OnceLock,
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use weir_server::settings::{DeploymentSettings, PrincipalSettings, ServerSettings};
use weir_spec::{budget::PriceTable, duration};
use weir_tools::{McpServerSettings, ProviderSettings, ToolSettings};

use crate::error::{CliError, Result};

const CONFIG_FILE_NAME: &str = "weir.toml";

/// The path passed to `--config`. Global, because compiling a flow also loads the settings and must use the same file.
static EXPLICIT_CONFIG_PATH: OnceLock<PathBuf> = OnceLock::new();

/// The contents of `weir.toml`. The field names are its keys.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WeirConfig {
    providers: BTreeMap<String, ProviderSettings>,
    prices: PriceTable,
    mcp: BTreeMap<String, McpServerSettings>,
    /// How long a finished run is retained, such as `"30d"`. If unset, a server deletes no runs.
    #[serde(deserialize_with = "deserialize_retention")]
    #[schemars(with = "Option<String>")]
    pub(crate) retention: Option<Duration>,
    pub(crate) server: ServerSettings,
    pub(crate) principals: BTreeMap<String, PrincipalSettings>,
    pub(crate) deployments: BTreeMap<String, DeploymentSettings>,
    /// The absolute path of the file. Empty if there is no file.
    #[serde(skip)]
    pub(crate) path: PathBuf,
    /// The directory against which relative paths in the file are resolved.
    #[serde(skip)]
    pub(crate) base_directory: PathBuf,
}

fn deserialize_retention<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Option<Duration>, D::Error> {
    let retention_ms = duration::parse_ms(&String::deserialize(deserializer)?);
    retention_ms.map(|ms| Some(Duration::from_millis(ms))).ok_or_else(|| de::Error::custom(duration::SYNTAX_HELP))
}

/// Replaces the Rust type at the end of a deserialization `message` with its TOML description.
///
/// Serde passes the expected type to the deserializer only as a `Display` value, and `toml::de::Error` stores only the
/// formatted message. No decision depends on the result: an unrecognized message is printed unchanged.
fn replace_rust_type_name(message: &str) -> String {
    let Some((prefix, rust_type)) = message.rsplit_once(", expected ") else { return message.into() };
    let description = match rust_type {
        "a nonzero usize" | "a nonzero u64" | "a nonzero u32" => "a positive integer",
        "usize" => "a non-negative integer",
        "a sequence" => "a list, in `[ ]`",
        other => other,
    };
    format!("{prefix}, expected {description}")
}

/// Reports the position of `error` without quoting the line, which may contain a token that must not reach a log.
fn build_parse_error(path: &Path, text: &str, error: &toml::de::Error) -> CliError {
    const PASTE_ERROR_HINTS: [(&str, &str); 4] = [
        ("```", "this is a Markdown code fence; remove the opening and closing fences"),
        ("\u{a0}", "this line has a no-break space; replace it with an ASCII space"),
        ("“", "this line has curly quotes; replace them with straight quotes"),
        ("‘", "this line has curly quotes; replace them with straight quotes"),
    ];
    let prefix = &text[..text.floor_char_boundary(error.span().unwrap_or_default().start)];
    let line_number = prefix.split('\n').count();
    let column = prefix.chars().rev().take_while(|c| *c != '\n').count() + 1;
    let message = replace_rust_type_name(error.message());
    let parse_error = CliError::usage(format!("{}:{line_number}:{column}: {message}", path.display()));
    let line = text.lines().nth(line_number - 1).unwrap_or_default();
    match PASTE_ERROR_HINTS.iter().find(|(pattern, _)| line.contains(pattern)) {
        Some((_, help)) => parse_error.with_help(*help),
        None => parse_error,
    }
}

impl WeirConfig {
    /// Loads `explicit_path`, or else `weir.toml` in the current directory if that file exists.
    pub(crate) fn load(explicit_path: Option<&Path>) -> Result<Self> {
        let explicit_path = explicit_path
            .map(|path| EXPLICIT_CONFIG_PATH.get_or_init(|| path.into()))
            .or(EXPLICIT_CONFIG_PATH.get())
            .map(PathBuf::as_path);
        let path = explicit_path.unwrap_or(Path::new(CONFIG_FILE_NAME));
        if explicit_path.is_none() && !path.exists() {
            return Ok(Self::default());
        }
        let text = weir_package::read_text_file(path).map_err(|error| CliError::usage(error.message))?;
        let config: Self = toml::from_str(&text).map_err(|error| build_parse_error(path, &text, &error))?;
        Ok(Self { path: std::path::absolute(path)?, base_directory: path.parent().unwrap_or(path).into(), ..config })
    }

    pub(crate) fn to_tool_settings(&self) -> ToolSettings {
        ToolSettings { providers: self.providers.clone(), prices: self.prices.clone(), mcp: self.mcp.clone() }
    }
}

/// Loads the providers, prices and MCP servers for a run from the command line.
pub(crate) fn load_tool_settings() -> Result<ToolSettings> {
    Ok(WeirConfig::load(None)?.to_tool_settings())
}
