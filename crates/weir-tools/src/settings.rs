//! The tables of `weir.toml` that configure tools.

use std::{collections::BTreeMap, sync::LazyLock};

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_spec::budget::{PriceTable, find_model_price};
use weir_suggest::find_closest;

use crate::{env_vars, system::read_non_empty_env_var};

/// Deserialized from the tables `providers`, `prices` and `mcp` of `weir.toml`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ToolSettings {
    pub providers: BTreeMap<String, ProviderSettings>,
    pub prices: PriceTable,
    pub mcp: BTreeMap<String, McpServerSettings>,
}

/// A `[providers.NAME]` table of `weir.toml`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderSettings {
    /// The API that the provider implements: `"openai"`, the default, `"anthropic"` or `"ollama"`.
    pub api: Option<ProviderApiKind>,
    /// The base URL of the API.
    pub base_url: Option<String>,
    /// The environment variable that contains the API key.
    pub api_key_env: Option<String>,
    /// The output token limit's field name in an OpenAI-compatible API; `"max_tokens"` by default, except at OpenAI
    /// and Azure.
    pub max_tokens_field: Option<String>,
}

/// The value of a provider's `api` in `weir.toml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProviderApiKind {
    Anthropic,
    Ollama,
    OpenAi,
}

/// An `[mcp.NAME]` table of `weir.toml`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpServerSettings {
    /// The program and its arguments, for a stdio server.
    pub command: Vec<String>,
    /// Environment variables for the program.
    pub env: BTreeMap<String, String>,
    /// The names of environment variables that the program inherits from Weir. Their values are masked.
    pub secrets: Vec<String>,
    /// The endpoint of an HTTP server.
    pub url: Option<String>,
    /// The environment variable that contains the bearer token for `url`.
    pub bearer_env: Option<String>,
    /// Headers for each request to `url`.
    pub headers: BTreeMap<String, String>,
    /// For each header with a secret value, the environment variable that contains the value.
    pub header_env: BTreeMap<String, String>,
    /// The names of the read-only tools, or `["*"]` for all. A server's own hints are not trusted.
    pub read_only: Vec<String>,
}

impl McpServerSettings {
    /// Returns the names of the environment variables whose values the server receives.
    pub(crate) fn iter_secret_env_vars(&self) -> impl Iterator<Item = &String> {
        self.secrets.iter().chain(&self.bearer_env).chain(self.header_env.values())
    }

    pub fn is_read_only(&self, tool: &str) -> bool {
        self.read_only.iter().any(|listed| listed == tool || listed == "*")
    }
}

/// A provider that is available without configuration in `weir.toml`.
struct BuiltinProvider {
    name: &'static str,
    api: ProviderApiKind,
    base_url: &'static str,
    base_url_env: &'static str,
    api_key_env: Option<&'static str>,
}

const BUILTIN_PROVIDERS: [BuiltinProvider; 3] = [
    BuiltinProvider {
        name: "anthropic",
        api: ProviderApiKind::Anthropic,
        base_url: "https://api.anthropic.com",
        base_url_env: env_vars::ANTHROPIC_BASE_URL,
        api_key_env: Some(env_vars::ANTHROPIC_API_KEY),
    },
    BuiltinProvider {
        name: "ollama",
        api: ProviderApiKind::Ollama,
        base_url: "http://localhost:11434/v1",
        base_url_env: env_vars::OLLAMA_BASE_URL,
        api_key_env: None,
    },
    BuiltinProvider {
        name: "openai",
        api: ProviderApiKind::OpenAi,
        base_url: "https://api.openai.com/v1",
        base_url_env: env_vars::OPENAI_BASE_URL,
        api_key_env: Some(env_vars::OPENAI_API_KEY),
    },
];

/// The list prices of Anthropic's and OpenAI's current models. The file names its source, its date and its generator.
static LIST_PRICES: LazyLock<PriceTable> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct PriceFile {
        prices: PriceTable,
    }
    serde_json::from_str::<PriceFile>(include_str!("list-prices.json")).expect("the price file is valid").prices
});

/// The domains of OpenAI's and Azure's APIs.
const MAX_COMPLETION_TOKENS_DOMAINS: [&str; 4] =
    ["api.openai.com", "openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"];

/// A provider with its settings and the environment applied.
pub(crate) struct ProviderEndpoint {
    pub api: ProviderApiKind,
    pub base_url: Url,
    pub api_key: Option<String>,
    pub api_key_env: Option<String>,
    pub max_tokens_field: String,
}

impl ToolSettings {
    /// Returns `LIST_PRICES`, overridden by `self.prices`. A `provider/*` entry replaces all list prices of that
    /// provider.
    pub fn resolve_prices(&self) -> PriceTable {
        LIST_PRICES
            .iter()
            .filter(|(model, _)| find_model_price(&self.prices, model).is_none())
            .map(|(model, price)| (model.clone(), *price))
            .chain(self.prices.clone())
            .collect()
    }

    pub(crate) fn list_provider_names(&self) -> std::collections::BTreeSet<&str> {
        BUILTIN_PROVIDERS.iter().map(|builtin| builtin.name).chain(self.providers.keys().map(String::as_str)).collect()
    }

    /// Resolves the provider `name`. The error message names the missing setting and how to supply it.
    pub(crate) fn resolve_endpoint(&self, name: &str) -> Result<ProviderEndpoint, String> {
        let builtin = BUILTIN_PROVIDERS.iter().find(|builtin| builtin.name == name);
        let configured = self.providers.get(name).cloned().unwrap_or_default();
        let configured_url = configured.base_url.or_else(|| read_non_empty_env_var(builtin?.base_url_env));
        let Some(base_url) = configured_url.as_deref().or(builtin.map(|builtin| builtin.base_url)) else {
            let hint = find_closest(name, self.list_provider_names()).filter(|closest| *closest != name);
            let hint = hint.map(|closest| format!("write `{closest}`, or ")).unwrap_or_default();
            return Err(format!(
                "there is no provider `{name}`; {hint}set `base_url` under [providers.{name}] in weir.toml"
            ));
        };
        // A custom base URL may need no API key, so a key is required there only if `api_key_env` is set.
        let needs_key = configured.api_key_env.is_some() || configured_url.is_none();
        let api_key_env = configured.api_key_env.or_else(|| Some(builtin?.api_key_env?.to_owned()));
        let api_key = api_key_env.as_deref().and_then(read_non_empty_env_var).map(|api_key| api_key.trim().to_owned());
        if needs_key
            && api_key.is_none()
            && let Some(api_key_env) = &api_key_env
        {
            return Err(format!("the provider `{name}` has no API key; set the environment variable {api_key_env}"));
        }
        let Some(base_url) = Url::parse(base_url).ok().filter(crate::http_client::is_http_url) else {
            return Err(format!("the base URL of the provider `{name}` must start with http:// or https://"));
        };
        // OpenAI's newer models reject `max_tokens`, and several local servers ignore `max_completion_tokens`.
        let is_openai = MAX_COMPLETION_TOKENS_DOMAINS.iter().any(|domain| {
            let subdomain = base_url.host_str().and_then(|host| host.strip_suffix(domain));
            subdomain.is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
        });
        Ok(ProviderEndpoint {
            api: configured.api.or(builtin.map(|builtin| builtin.api)).unwrap_or(ProviderApiKind::OpenAi),
            base_url,
            api_key,
            api_key_env,
            max_tokens_field: configured
                .max_tokens_field
                .unwrap_or_else(|| if is_openai { "max_completion_tokens" } else { "max_tokens" }.into()),
        })
    }

    /// Returns the names of the environment variables that contain credentials which Weir uses or passes to a child.
    pub(crate) fn iter_credential_env_vars(&self) -> impl Iterator<Item = &str> {
        let providers = self.providers.values().filter_map(|provider| provider.api_key_env.as_deref());
        let servers = self.mcp.values().flat_map(McpServerSettings::iter_secret_env_vars);
        let builtin_names = [
            "AWS_BEARER_TOKEN_BEDROCK",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
            env_vars::CLAUDE_CODE_OAUTH_TOKEN,
            env_vars::CODEX_API_KEY,
            "TEMPORAL_API_KEY",
            env_vars::WEIR_OPERATOR_TOKEN,
            env_vars::WEIR_TOKEN,
        ];
        BUILTIN_PROVIDERS
            .iter()
            .filter_map(|builtin| builtin.api_key_env)
            .chain(builtin_names)
            .chain(providers)
            .chain(servers.map(String::as_str))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_output_limit_field_depends_on_the_domain() {
        let cases = [
            ("https://api.openai.com/v1", "max_completion_tokens"),
            ("https://acme.openai.azure.com/openai/v1", "max_completion_tokens"),
            ("https://notopenai.azure.com/v1", "max_tokens"),
            ("http://localhost:8080/v1", "max_tokens"),
        ];
        for (base_url, expected) in cases {
            let provider = ProviderSettings { base_url: Some(base_url.into()), ..ProviderSettings::default() };
            let settings = ToolSettings { providers: [("lab".into(), provider)].into(), ..ToolSettings::default() };
            assert_eq!(settings.resolve_endpoint("lab").unwrap().max_tokens_field, expected, "{base_url}");
        }
    }
}
