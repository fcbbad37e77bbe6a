//! The adapter for Claude Code, invoked as `claude -p`.
//!
//! Invariant: unless the step sets `load_settings`, only its `tools` decide what the agent can do.

use std::collections::HashMap;

use nodejs_semver::Version;
use rust_decimal::Decimal;
use serde_json::json;
use tokio::process::Command;
use weir_spec::{
    FailureCode, Value,
    budget::{PriceTable, Usage},
};
use weir_suggest::find_suggestion;

use super::{
    claude_usage::UsageTracker,
    cli::{AgentCli, AgentError, AgentRequest, AgentResponse, get_string_at, get_value_at},
};
use crate::{
    env_vars::{ANTHROPIC_FOUNDRY_BASE_URL, ANTHROPIC_FOUNDRY_RESOURCE},
    error::{Result, ToolError},
    system::read_non_empty_env_var,
};

/// An earlier release ignores `client_composed`.
const MIN_VERSION: (u64, u64, u64) = (2, 1, 248);

/// The tool that starts sub-agents.
const SUBAGENT_TOOL: &str = "Task";

/// A release or a provider may lack one of these tools, which is not an error: a Relay step requests most of them.
const KNOWN_TOOLS: [&str; 13] = [
    "Agent",
    "Bash",
    "Edit",
    "Glob",
    "Grep",
    "MultiEdit",
    "NotebookEdit",
    "Read",
    SUBAGENT_TOOL,
    "TodoWrite",
    "WebFetch",
    "WebSearch",
    "Write",
];

pub(super) struct ClaudeCli<'a> {
    usage: UsageTracker<'a>,
    model: String,
    tool_names: Vec<String>,
    /// The id of the turn that each agent is streaming, keyed by `parent_tool_use_id`.
    current_turn_ids: HashMap<String, String>,
    /// The latest turn's text, used if the `result` event omits it.
    last_text: String,
    /// The latest `result` event. Each background sub-agent that finishes can cause another.
    result: Option<Value>,
    /// Whether a turn has started since the latest `result` event.
    is_working: bool,
    /// The latest `structured_output` that is not null.
    structured_output: Option<Value>,
}

impl<'a> ClaudeCli<'a> {
    pub(super) fn new(prices: &'a PriceTable) -> Self {
        Self {
            usage: UsageTracker::new(prices),
            model: String::new(),
            tool_names: Vec::new(),
            current_turn_ids: HashMap::new(),
            last_text: String::new(),
            result: None,
            is_working: true,
            structured_output: None,
        }
    }

    /// Records the usage in `message`, and returns its turn id.
    fn record_message_usage(&mut self, message: &Value) -> String {
        let turn_id =
            get_value_at(message, &["id"]).as_str().map_or_else(|| self.usage.count_turns().to_string(), str::to_owned);
        let model = get_value_at(message, &["model"]).as_str().unwrap_or(&self.model);
        self.usage.record_turn(&turn_id, model, get_value_at(message, &["usage"]));
        self.is_working = true;
        turn_id
    }

    /// Fails if `event`, an `init` event, lacks a requested tool. The CLI ignores a misspelt name.
    fn check_available_tools(&self, event: &Value) -> Result<()> {
        let Some(available) = get_value_at(event, &["tools"]).as_list() else { return Ok(()) };
        let is_unknown = |name: &&String| {
            !KNOWN_TOOLS.contains(&name.as_str()) && available.iter().all(|tool| tool.as_str() != Some(name.as_str()))
        };
        let Some(name) = self.tool_names.iter().find(is_unknown) else { return Ok(()) };
        let help = find_suggestion(name, KNOWN_TOOLS).map_or("remove it from `tools`".into(), |hint| hint.to_string());
        Err(ToolError::invalid_input(format!("`claude` has no tool `{name}`; {help}")))
    }

    /// Returns a progress line for each denied tool call, which no other event reports.
    fn handle_result(&mut self, result: &Value) -> Vec<String> {
        self.usage.record_result(result);
        self.result = Some(result.clone());
        self.is_working = false;
        if let Some(output) = result.get("structured_output").filter(|output| !output.is_null()) {
            self.structured_output = Some(output.clone());
        }
        let format_denial = |denial| {
            let call = format_tool_call(get_string_at(denial, &["tool_name"]), get_value_at(denial, &["tool_input"]));
            format!("denied by `tools`: {call}")
        };
        get_value_at(result, &["permission_denials"]).as_list().unwrap_or_default().iter().map(format_denial).collect()
    }

    fn handle_assistant_message(&mut self, message: &Value) -> Vec<String> {
        self.record_message_usage(message);
        let blocks = get_value_at(message, &["content"]).as_list().unwrap_or_default();
        let mut progress_lines = Vec::new();
        for block in blocks {
            match get_string_at(block, &["type"]) {
                "text" => {
                    get_string_at(block, &["text"]).clone_into(&mut self.last_text);
                    progress_lines.push(self.last_text.clone());
                }
                "tool_use" => {
                    progress_lines
                        .push(format_tool_call(get_string_at(block, &["name"]), get_value_at(block, &["input"])));
                }
                _ => {}
            }
        }
        progress_lines
    }
}

/// Fails if `event`, an `init` event, names a release that would interpret the prompt's syntax.
fn check_version(event: &Value) -> Result<()> {
    let min_version = Version::from(MIN_VERSION);
    match Version::parse(get_string_at(event, &["claude_code_version"])) {
        Ok(version) if version < min_version => Err(ToolError::permanent(
            FailureCode::NoProvider,
            format!("`claude` is version {version}, but {min_version} or later is required; run `claude update`"),
        )),
        _ => Ok(()),
    }
}

fn format_tool_call(name: &str, input: &Value) -> String {
    let keys = ["command", "file_path", "pattern", "url", "query", "description"];
    format!("{name} {}", keys.iter().find_map(|key| input.get(key)?.as_str()).unwrap_or_default())
}

impl AgentCli for ClaudeCli<'_> {
    fn inherited_env_vars(&self) -> &'static [&'static str] {
        if read_non_empty_env_var("CLAUDE_CODE_USE_BEDROCK").is_some_and(|value| !matches!(&*value, "0" | "false")) {
            &["CLAUDE_", "AWS_"]
        } else {
            &["CLAUDE_", ANTHROPIC_FOUNDRY_BASE_URL, ANTHROPIC_FOUNDRY_RESOURCE]
        }
    }

    fn configure_command(&mut self, request: &AgentRequest, command: &mut Command) -> Result<String> {
        command.args(["-p", "--output-format", "stream-json", "--include-partial-messages"]);
        command.args(["--input-format", "stream-json", "--no-session-persistence", "--verbose"]);
        command.args(["--strict-mcp-config", "--permission-mode", "dontAsk"]);
        // `--agents` has no effect without the tool that starts them. Their tools are limited to the main agent's.
        let implied_tool = request.agents.map(|_| SUBAGENT_TOOL);
        for name in request.iter_tool_names().chain(implied_tool) {
            if self.tool_names.iter().all(|listed| listed != name) {
                self.tool_names.push(name.to_owned());
            }
        }
        let implied_rule = implied_tool.filter(|tool| request.iter_tool_names().all(|name| name != *tool));
        let rules: Vec<_> = request.tools.iter().map(|rule| &**rule).chain(implied_rule).collect();
        // `--tools` lists the available tools, and accepts no rule such as `Bash(git log:*)`; `--allowedTools` grants
        // permission to use them.
        let options = [
            ("--setting-sources", (!request.load_settings).then(String::new)),
            ("--tools", Some(self.tool_names.join(","))),
            ("--allowedTools", Some(rules.join(",")).filter(|rules| !rules.is_empty())),
            ("--model", request.model.map(str::to_owned)),
            ("--system-prompt", request.system_prompt.map(str::to_owned)),
            ("--max-budget-usd", request.max_cost.as_ref().map(Decimal::to_string)),
            ("--agents", request.agents.map(Value::to_string)),
            (
                "--json-schema",
                request.output_schema.and_then(|schema| schema.model_schema.as_ref()).map(Value::to_string),
            ),
        ];
        for (option, value) in options {
            if let Some(value) = value {
                command.arg(option).arg(value);
            }
        }
        // Without `client_composed`, `@path` in the prompt attaches that file, and a leading `/` runs a command.
        let message = json!({"role": "user", "content": request.prompt});
        let event = json!({"type": "user", "client_composed": true, "parent_tool_use_id": null, "message": message});
        Ok(format!("{event}\n"))
    }

    fn handle_event(&mut self, event: &Value) -> Result<Vec<String>> {
        let agent_id = get_string_at(event, &["parent_tool_use_id"]);
        let event =
            if get_string_at(event, &["type"]) == "stream_event" { get_value_at(event, &["event"]) } else { event };
        match get_string_at(event, &["type"]) {
            "system" if self.model.is_empty() => {
                get_string_at(event, &["model"]).clone_into(&mut self.model);
                check_version(event)?;
                self.check_available_tools(event)?;
            }
            "message_start" => {
                let turn_id = self.record_message_usage(get_value_at(event, &["message"]));
                self.current_turn_ids.insert(agent_id.to_owned(), turn_id);
                self.last_text.clear();
            }
            "content_block_delta" => self.last_text += get_string_at(event, &["delta", "text"]),
            "message_delta" if let Some(turn_id) = self.current_turn_ids.get(agent_id) => {
                self.usage.record_turn(turn_id, &self.model, get_value_at(event, &["usage"]));
            }
            "assistant" => return Ok(self.handle_assistant_message(get_value_at(event, &["message"]))),
            "result" => return Ok(self.handle_result(event)),
            _ => {}
        }
        Ok(Vec::new())
    }

    fn compute_usage(&self) -> Usage {
        self.usage.total
    }

    fn has_result(&self) -> bool {
        !self.is_working
    }

    fn take_response(&mut self) -> Option<std::result::Result<AgentResponse, AgentError>> {
        let result = self.result.as_ref()?;
        let subtype = get_string_at(result, &["subtype"]);
        let result_text = get_value_at(result, &["result"]).as_str();
        if get_value_at(result, &["is_error"]).as_bool() == Some(true) || subtype.starts_with("error") {
            let errors =
                get_value_at(result, &["errors"]).as_list().unwrap_or_default().iter().filter_map(Value::as_str);
            let error_subtype = subtype.starts_with("error").then_some(subtype);
            let message_parts: Vec<_> = error_subtype.into_iter().chain(result_text).chain(errors).collect();
            return Some(Err(AgentError {
                message: message_parts.join(": "),
                http_status: get_value_at(result, &["api_error_status"])
                    .as_u64()
                    .and_then(|status| status.try_into().ok()),
                code: match subtype {
                    "error_max_budget_usd" => Some(FailureCode::BudgetExceeded),
                    "error_max_structured_output_retries" => Some(FailureCode::InvalidReply),
                    _ => None,
                },
            }));
        }
        let structured_output = self.structured_output.take();
        Some(Ok(AgentResponse { text: result_text.unwrap_or(&self.last_text).to_owned(), structured_output }))
    }
}
