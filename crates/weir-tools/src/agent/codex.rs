//! The adapter for Codex, invoked as `codex exec`.
//!
//! Codex has no per-tool permissions, so the step's `tools` selects its sandbox mode: read-only unless `tools` contains
//! one of `WRITE_TOOLS`. It reports usage only when its task succeeds, so it cannot run under a cost limit.

use std::io::Write;

use tempfile::NamedTempFile;
use tokio::process::Command;
use weir_spec::{
    FailureCode, Value,
    budget::{Price, TokenCounts, Usage, find_model_price},
};

use super::cli::{AgentCli, AgentError, AgentRequest, AgentResponse, get_string_at, get_value_at};
use crate::{
    context::ToolContext,
    env_vars,
    error::{Result, ToolError},
    settings::ProviderApiKind,
};

const WRITE_TOOLS: [&str; 5] = ["Bash", "Edit", "MultiEdit", "NotebookEdit", "Write"];
/// Codex reads files with shell commands.
const SHELL_TOOLS: [&str; 4] = ["Bash", "Glob", "Grep", "Read"];
const WEB_TOOLS: [&str; 2] = ["WebFetch", "WebSearch"];

/// Each of these features can start a process outside the sandbox, or add tools.
const SETTINGS_FEATURES: [&str; 4] = ["apps", "hooks", "plugins", "skill_mcp_dependency_install"];
/// No name in `tools` grants these features.
const UNSUPPORTED_FEATURES: [&str; 3] = ["browser_use", "computer_use", "image_generation"];

#[derive(Default)]
pub(super) struct CodexCli {
    price: Option<Price>,
    usage: Usage,
    /// Whether a turn has started and has not reported its usage.
    has_unreported_usage: bool,
    schema_file: Option<NamedTempFile>,
    last_text: String,
    turn_result: Option<std::result::Result<(), String>>,
}

impl CodexCli {
    pub(super) fn new(context: &ToolContext, request: &AgentRequest) -> Result<Self> {
        if request.agents.is_some() {
            return Err(ToolError::invalid_input("`agents` is only for `cli: claude`"));
        }
        const REASON: &str = "`codex` reports usage only when it finishes, so it cannot be stopped at";
        if context.attempt.remaining_dollars.is_some() {
            let message = format!("{REASON} the run's cost limit; use `cli: claude`, or a time limit instead");
            return Err(ToolError::permanent(FailureCode::UnpricedModel, message));
        }
        if request.max_cost.is_some() {
            return Err(ToolError::invalid_input(format!(
                "{REASON} `max_cost`; use `cli: claude`, or `timeout` instead"
            )));
        }
        let price =
            request.model.and_then(|model| find_model_price(&context.attempt.run.prices, &format!("openai/{model}")));
        // The usage is a sum of requests, to which a long-context threshold does not apply.
        let price = price.map(|price| price.select_tier(0));
        Ok(Self { price, ..Self::default() })
    }
}

impl AgentCli for CodexCli {
    fn inherited_env_vars(&self) -> &'static [&'static str] {
        &[env_vars::CODEX_HOME]
    }

    fn configure_command(&mut self, request: &AgentRequest, command: &mut Command) -> Result<String> {
        let has_tool = |names: &[&str]| request.iter_tool_names().any(|name| names.contains(&name));
        command.args(["exec", "--json", "--ephemeral", "--skip-git-repo-check", "--sandbox"]);
        command.arg(if has_tool(&WRITE_TOOLS) { "workspace-write" } else { "read-only" });
        // An approved command would run outside the sandbox.
        command.args(["-c", r#"approval_policy="never""#]);
        command.args(["--web-search", if has_tool(&WEB_TOOLS) { "live" } else { "disabled" }]);
        let mut disabled_features = UNSUPPORTED_FEATURES.to_vec();
        if !has_tool(&SHELL_TOOLS) {
            disabled_features.extend(["shell_tool", "view_image"]);
        }
        if !has_tool(&["Agent", "Task"]) {
            command.arg("--no-subagents");
        }
        if !request.load_settings {
            command.args(["--ignore-user-config", "--ignore-rules"]);
            disabled_features.extend(SETTINGS_FEATURES);
        }
        command.args(disabled_features.into_iter().flat_map(|feature| ["--disable", feature]));
        if let Some(model) = request.model {
            command.args(["-m", model]);
        }
        if let Some(schema) = request.output_schema.and_then(|schema| schema.to_strict_schema(ProviderApiKind::OpenAi))
        {
            let write_result = NamedTempFile::with_suffix(".json")
                .and_then(|mut file| file.write_all(schema.to_string().as_bytes()).map(|()| file));
            let file = self
                .schema_file
                .insert(write_result.map_err(|error| ToolError::from_io("write the schema for `codex`", error))?);
            command.arg("--output-schema").arg(file.path());
        }
        command.arg("-");
        let schema_instruction = request.output_schema.map(|schema| schema.to_instruction());
        let parts: Vec<_> = [request.system_prompt, Some(&request.prompt), schema_instruction.as_deref()]
            .into_iter()
            .flatten()
            .collect();
        Ok(parts.join("\n\n"))
    }

    fn handle_event(&mut self, event: &Value) -> Result<Vec<String>> {
        match (get_string_at(event, &["type"]), get_string_at(event, &["item", "type"])) {
            ("item.completed", "agent_message") => {
                get_string_at(event, &["item", "text"]).clone_into(&mut self.last_text);
                return Ok(vec![self.last_text.clone()]);
            }
            ("item.started", "command_execution") => {
                return Ok(vec![get_string_at(event, &["item", "command"]).to_owned()]);
            }
            ("turn.started", _) => self.has_unreported_usage = true,
            ("turn.completed", _) => {
                let [input, cache_write, cache_read, output] =
                    ["input_tokens", "cache_write_input_tokens", "cached_input_tokens", "output_tokens"]
                        .map(|key| get_value_at(event, &["usage", key]).as_u64().unwrap_or(0));
                let uncached_input = input.saturating_sub(cache_write).saturating_sub(cache_read);
                let counts = TokenCounts { uncached_input, cache_write, cache_read, output };
                self.usage += Usage::from_token_counts(counts, self.price.as_ref());
                self.has_unreported_usage = false;
                self.turn_result = Some(Ok(()));
            }
            ("turn.failed", _) => self.turn_result = Some(Err(get_string_at(event, &["error", "message"]).to_owned())),
            // Codex also emits `error` for a reconnection; a later `turn.completed` then overwrites the result.
            ("error", _) => self.turn_result = Some(Err(get_string_at(event, &["message"]).to_owned())),
            _ => {}
        }
        Ok(Vec::new())
    }

    fn compute_usage(&self) -> Usage {
        Usage { dollars_unmetered: self.usage.dollars_unmetered || self.has_unreported_usage, ..self.usage }
    }

    fn has_result(&self) -> bool {
        self.turn_result.is_some()
    }

    fn take_response(&mut self) -> Option<std::result::Result<AgentResponse, AgentError>> {
        Some(match self.turn_result.take()? {
            Ok(()) => Ok(AgentResponse { text: std::mem::take(&mut self.last_text), structured_output: None }),
            Err(message) => {
                // Codex describes every other status in prose, but passes on the body of a 400.
                let is_response_body = Value::parse(&message).is_ok_and(|body| body.as_object().is_some());
                Err(AgentError { message, http_status: is_response_body.then_some(400), code: None })
            }
        })
    }
}
