//! The environment variables that Weir reads, sets or passes to a child process.

/// Declares a constant whose value is its own name. Its doc comment is required, and is its description in the manual.
macro_rules! declare_env_vars {
    ($($(#[doc = $doc:literal])+ $name:ident,)+) => {
        $($(#[doc = $doc])+ pub const $name: &str = stringify!($name);)+

        /// The name and description of every variable.
        pub const DESCRIPTIONS: &[(&str, &str)] = &[$(($name, concat!($($doc),+))),+];
    };
}

declare_env_vars! {
    /// The API key of the provider `anthropic`. An agent never inherits it.
    ANTHROPIC_API_KEY,
    /// Overrides the URL of the provider `anthropic`, and makes its key optional.
    ANTHROPIC_BASE_URL,
    /// Passed to `claude`.
    ANTHROPIC_FOUNDRY_BASE_URL,
    /// Passed to `claude`.
    ANTHROPIC_FOUNDRY_RESOURCE,
    /// Passed to `claude`, like every `CLAUDE_*`, and masked.
    CLAUDE_CODE_OAUTH_TOKEN,
    /// The API key of `codex`, which never inherits it. It is masked.
    CODEX_API_KEY,
    /// Passed to `codex`.
    CODEX_HOME,
    /// The URL of the provider `ollama`; `http://localhost:11434/v1` by default.
    OLLAMA_BASE_URL,
    /// The API key of the provider `openai`. An agent never inherits it.
    OPENAI_API_KEY,
    /// Overrides the URL of the provider `openai`, and makes its key optional.
    OPENAI_BASE_URL,
    /// The base URL to which a server exports [traces](serving.md#operating).
    OTEL_EXPORTER_OTLP_ENDPOINT,
    /// The complete URL to which a server exports traces.
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT,
    /// Resource attributes of exported traces.
    OTEL_RESOURCE_ATTRIBUTES,
    /// `true` disables tracing.
    OTEL_SDK_DISABLED,
    /// The service name in traces; `weir` by default.
    OTEL_SERVICE_NAME,
    /// `otlp` enables tracing, and any other value disables it.
    OTEL_TRACES_EXPORTER,
    /// Set for a script: the pinned, read-only copy of the flow's files.
    RELAY_FLOW_DIR,
    /// Set for a script: `handoffs/` in the run's directory.
    RELAY_HANDOFFS_DIR,
    /// Set for a script: a file that holds the run's input.
    RELAY_INPUT_JSON,
    /// Set for a script: the run's directory.
    RELAY_RUN_DIR,
    /// The cache directory for downloaded packages. It is safe to delete.
    WEIR_CACHE,
    /// A mirror of Relay's catalog, to use instead of the original.
    WEIR_CATALOG,
    /// The key of [returned secrets](tools.md#returned-secrets), instead of the key file. No flow receives it.
    WEIR_ENCRYPTION_KEY,
    /// The default of `--engine`, in [cluster mode](cluster.md).
    WEIR_ENGINE,
    /// The [state directory](state.md); `.weir` in the current directory by default.
    WEIR_HOME,
    /// Set for a script: the same for every attempt, and different for each step and `foreach` item.
    WEIR_IDEMPOTENCY_KEY,
    /// The operator's token, for a server. No flow receives it.
    WEIR_OPERATOR_TOKEN,
    /// Set for a script: a file to which it may write its JSON result, instead of to standard output.
    WEIR_OUTPUT,
    /// The [registry](packages.md#registries), as a directory or a URL.
    WEIR_REGISTRY,
    /// The default of `--store`, in cluster mode.
    WEIR_STORE,
    /// The caller's token, for a server and for `weir call`. No flow receives it.
    WEIR_TOKEN,
    /// Without `WEIR_CACHE`, the cache is `weir` in this directory, or else in `~/.cache`.
    XDG_CACHE_HOME,
}
