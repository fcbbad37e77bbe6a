//! The `agent` tool: runs a coding agent's CLI on a prompt.
//!
//! The agent inherits no API key from Weir's environment, since it would bill that key instead of the user's
//! subscription. A step can pass a key explicitly in `env`.

mod claude;
mod claude_usage;
mod cli;
mod codex;
mod events;

use weir_spec::{FailureCode, Value};

use self::{
    cli::{AgentCli, AgentRequest},
    events::AgentEventSink,
};
use crate::{
    attempt::LogStream,
    context::{AttemptUsage, ToolContext},
    error::{Result, ToolError},
    mock::{MockAdapter, MockFallback},
    output,
    process::{self, CommandSpec, EnvInheritance, OutputCapture},
    structured::OutputSchema,
};

const SHARED_ENV_VARS: &[&str] = &["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR", "SHELL"];
const PROXY_ENV_VARS: &[&str] = &["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"];
const CERTIFICATE_ENV_VARS: &[&str] = &["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR"];
/// The name prefixes of the variables that can replace the agent's program, or make it load code or other settings.
const CODE_LOADING_ENV_PREFIXES: &[&str] =
    &["BASH_", "BUN_", "DYLD_", "GCONV_", "GIT_", "LD_", "NODE_", "OPENSSL_", "RIPGREP_"];
const CODE_LOADING_ENV_VARS: &[&str] =
    &["AWS_CONFIG_FILE", "CLAUDE_CODE_SHELL_PREFIX", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "ENV", "HOME", "PATH", "SHELL"];

/// Fails if `env` could make a step that is labelled read-only execute another program.
fn check_read_only_env(context: &ToolContext) -> Result<()> {
    if !context.attempt.step.effect_profile.effects.iter().all(|effect| effect.ends_with(":read")) {
        return Ok(());
    }
    let loads_code = |name: &&str| {
        let has_prefix = CODE_LOADING_ENV_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        CODE_LOADING_ENV_VARS.contains(name) || has_prefix && !["NODE_ENV", "NODE_EXTRA_CA_CERTS"].contains(name)
    };
    let Some(name) = context.input().read_string_pairs("env")?.into_iter().map(|(name, _)| name).find(loads_code)
    else {
        return Ok(());
    };
    Err(ToolError::invalid_input(format!(
        "`env.{name}` could make this read-only agent execute any code; remove it, or set \
         `load_settings: true`, which makes the step `host:write`"
    )))
}

pub(crate) async fn run_agent(context: &ToolContext<'_>, attempt_usage: &mut AttemptUsage) -> Result<Value> {
    check_read_only_env(context)?;
    let input = context.input();
    let output_schema = context.attempt.step.schema.as_ref().map(OutputSchema::new);
    let request = build_agent_request(context, output_schema.as_ref())?;
    let cli_name = input.read_required_string("cli")?;
    let mut cli: Box<dyn AgentCli> = match cli_name {
        "claude" => Box::new(claude::ClaudeCli::new(&context.attempt.run.prices)),
        "codex" => Box::new(codex::CodexCli::new(context, &request)?),
        other => {
            return Err(ToolError::invalid_input(format!("`cli` must be `claude` or `codex`, but it is `{other}`")));
        }
    };
    let inherited = [SHARED_ENV_VARS, PROXY_ENV_VARS, CERTIFICATE_ENV_VARS, cli.inherited_env_vars()].concat();
    let mut command_spec =
        CommandSpec::for_step(context, cli_name, EnvInheritance::Only(&inherited)).map_err(|mut error| {
            if error.failure.code == FailureCode::SpawnFailed {
                error = ToolError::permanent(
                    FailureCode::NoProvider,
                    format!("`{cli_name}` is not in PATH; install it and log in"),
                );
            }
            error
        })?;
    let stdin = cli.configure_command(&request, &mut command_spec.command)?;

    let mut events = AgentEventSink::new(context, &mut *cli, request.max_cost);
    let mut stderr = OutputCapture::new(context.masker, context.attempt.observer, LogStream::Stderr);
    let exit_result = process::supervise_child(context, &mut command_spec, &stdin, &mut events, &mut stderr).await;
    let transcript = events.into_transcript();
    let captured_outputs = vec![stderr.finish()];
    *attempt_usage = AttemptUsage { usage: cli.compute_usage(), transcript: Some(transcript), captured_outputs };
    let exit_code = exit_result?;

    let response = match cli.take_response() {
        Some(Err(error)) => return Err(error.into_tool_error(context, cli_name)),
        Some(Ok(response)) if exit_code == 0 => response,
        _ => {
            let stderr_excerpt = context.masker.mask_tail_excerpt(&attempt_usage.captured_outputs[0].bytes);
            let reason =
                if exit_code == 0 { "exited without a result".into() } else { format!("exited with code {exit_code}") };
            let mut error = cli::classify_agent_error(None, &stderr_excerpt, format!("`{cli_name}` {reason}"))
                .with_detail(&stderr_excerpt);
            error.failure.exit_code = Some(exit_code);
            return Err(error);
        }
    };
    accept_response(output_schema.as_ref(), &response.text, response.structured_output)
}

/// Converts a real or mocked agent's final response to the step's output.
fn accept_response(
    output_schema: Option<&OutputSchema>,
    text: &str,
    structured_output: Option<Value>,
) -> Result<Value> {
    let mut output = vec![("text", text.into())];
    if let Some(output_schema) = output_schema {
        let data = match structured_output {
            Some(json) => output_schema.validate_response(&json)?,
            // As in Relay, a response without JSON is not retried if the schema accepts any JSON.
            None if output_schema.model_schema.is_none()
                && let Err(error) = output::extract_json(text) =>
            {
                return Err(error.into_permanent());
            }
            None => output_schema.parse_response(text)?,
        };
        output.push(("data", data));
    }
    Ok(Value::object(output))
}

pub(crate) static MOCK_ADAPTER: MockAdapter = MockAdapter {
    fallback: MockFallback::UseSample,
    text_field: Some("text"),
    status_field: None,
    build_defaults: || Value::object([("text", "sample".into())]),
    build_error: |message| ToolError::transient(FailureCode::AgentError, message),
    accept: |call| accept_response(call.schema.map(OutputSchema::new).as_ref(), call.read_string("text")?, None),
};

fn build_agent_request<'a>(
    context: &'a ToolContext,
    output_schema: Option<&'a OutputSchema>,
) -> Result<AgentRequest<'a>> {
    let input = context.input();
    let tools = input.read_string_list("tools")?.unwrap_or_default();
    if let Some(invalid_name) = tools.iter().find(|tool| !tool.starts_with(|c: char| c.is_ascii_alphabetic())) {
        return Err(ToolError::invalid_input(format!("`{invalid_name}` in `tools` is not a valid tool name")));
    }
    let model = input.read_string("model")?;
    if let Some(invalid_name) = model.filter(|model| model.starts_with('-')) {
        return Err(ToolError::invalid_input(format!("`{invalid_name}` is not a valid model name")));
    }
    Ok(AgentRequest {
        prompt: context.append_previous_error(input.read_required_string("prompt")?),
        model,
        system_prompt: input.read_string("system")?,
        tools,
        agents: input
            .read_object("agents")?
            .map(|agents| agents.value)
            .filter(|agents| **agents != Value::empty_object()),
        max_cost: input.read_dollars("max_cost")?.into_iter().chain(context.attempt.remaining_dollars).min(),
        load_settings: input.read_boolean("load_settings")?,
        output_schema,
    })
}
