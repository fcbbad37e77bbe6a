//! The `prompt` tool: one request to a model.

mod anthropic;
mod client;
mod ollama;
mod openai;
mod provider;
mod provider_error;
mod reasoning;
mod stream;
mod usage_meter;

use weir_spec::{
    FailureCode, Value,
    budget::{DEFAULT_MAX_OUTPUT_TOKENS, estimate_max_input_tokens, find_model_price},
};

use self::{
    client::CompletionClient,
    provider::{Completion, CompletionRequest, ProviderApi, StopReason},
    usage_meter::UsageMeter,
};
use crate::{
    context::{AttemptUsage, ToolContext},
    error::{Result, ToolError},
    http_client::HttpClientCache,
    input::ToolInput,
    mock::{MockAdapter, MockFallback},
    settings::{ProviderApiKind, ToolSettings},
    structured::OutputSchema,
};

pub(crate) async fn run_prompt(
    context: &ToolContext<'_>,
    settings: &ToolSettings,
    clients: &HttpClientCache,
    attempt_usage: &mut AttemptUsage,
) -> Result<Value> {
    let attempt = context.attempt;
    // The contract's default for `max_tokens` applies only in journal format 1, where the engine passes it.
    let input = ToolInput { schema: None, ..context.input() };
    let model = input.read_required_string("model")?;
    let Some((provider, model_name)) = model.split_once('/') else {
        let message =
            format!("`model` must be `provider/name`, such as `anthropic/claude-sonnet-5-6`, but it is `{model}`");
        return Err(ToolError::permanent(FailureCode::NoProvider, message));
    };
    let endpoint =
        settings.resolve_endpoint(provider).map_err(|reason| ToolError::permanent(FailureCode::NoProvider, reason))?;
    let api: &dyn ProviderApi = match endpoint.api {
        ProviderApiKind::Anthropic => &anthropic::AnthropicMessagesApi,
        ProviderApiKind::Ollama => &ollama::OllamaChatApi,
        ProviderApiKind::OpenAi => &openai::ChatCompletionsApi,
    };
    let step_max_tokens = input.read_positive_integer("max_tokens")?.unwrap_or(DEFAULT_MAX_OUTPUT_TOKENS);
    let budget_max_tokens = attempt.max_output_tokens.filter(|max_tokens| *max_tokens < step_max_tokens);
    let output_schema = attempt.step.schema.as_ref().map(OutputSchema::new);
    let mut system_prompt_parts = Vec::new();
    if let Some(system_prompt) = input.read_string("system")? {
        system_prompt_parts.push(system_prompt.to_owned());
    }
    if let Some(output_schema) = &output_schema {
        system_prompt_parts.push(output_schema.to_instruction());
    }
    let prompt = input.read_required_string("prompt")?;
    let mut request = CompletionRequest {
        model: model_name,
        system_prompt: system_prompt_parts.join("\n\n"),
        prompt: if output_schema.is_some() { context.append_previous_error(prompt) } else { prompt.into() },
        max_tokens: budget_max_tokens.unwrap_or(step_max_tokens),
        max_tokens_field: &endpoint.max_tokens_field,
        effort: input.read_string("effort")?,
        temperature: input.get_field("temperature").map(parse_temperature).transpose()?,
        is_streaming: true,
        output_schema: output_schema.as_ref(),
    };
    let schema_source = attempt.step.schema.as_ref().map(|schema| schema.source());
    let mut meter = UsageMeter {
        usage: &mut attempt_usage.usage,
        price: find_model_price(&attempt.run.prices, model),
        max_input_tokens: estimate_max_input_tokens(&attempt.input, schema_source),
        has_budget: attempt.max_output_tokens.is_some() || attempt.remaining_dollars.is_some(),
    };
    let client = CompletionClient { context, clients, api, endpoint: &endpoint, provider };
    let mut completion = client.fetch_completion(&mut request, &mut meter).await?;

    // Ollama reports a full context as it reports the output limit.
    if endpoint.api == ProviderApiKind::Ollama
        && completion.stop_reason == Some(StopReason::MaxTokens)
        && completion.token_counts.is_some_and(|counts| counts.output < request.max_tokens)
    {
        completion.stop_reason = Some(StopReason::ContextWindowExceeded);
    }
    check_stop_reason(context, &completion, request.max_tokens, budget_max_tokens == Some(request.max_tokens))?;
    accept_response(output_schema.as_ref(), &completion.text)
}

fn parse_temperature(value: &Value) -> Result<f64> {
    value.as_number().and_then(|number| number.as_f64()).ok_or_else(|| {
        ToolError::invalid_input(format!("`temperature` must be a number, but it is {}", value.describe_type()))
    })
}

/// Converts a real or mocked model's `text` to the step's output.
fn accept_response(output_schema: Option<&OutputSchema>, text: &str) -> Result<Value> {
    let answer = reasoning::strip_reasoning(text);
    if answer.trim().is_empty() {
        let message = "the response has no answer: it is empty, or contains only reasoning";
        return Err(ToolError::transient(FailureCode::InvalidReply, message));
    }
    let mut output = vec![("text", answer.as_str().into())];
    if let Some(output_schema) = output_schema {
        if reasoning::may_contain_draft(&answer) {
            let message = "the response is ambiguous: it has a reasoning tag, so its JSON may be a draft";
            return Err(ToolError::transient(FailureCode::InvalidReply, message));
        }
        output.push(("data", output_schema.parse_response(&answer)?));
    }
    Ok(Value::object(output))
}

pub(crate) static MOCK_ADAPTER: MockAdapter = MockAdapter {
    fallback: MockFallback::UseSample,
    text_field: Some("text"),
    status_field: None,
    build_defaults: || Value::object([("text", "sample".into())]),
    build_error: |message| ToolError::transient(FailureCode::Transport, message),
    accept: |call| accept_response(call.schema.map(OutputSchema::new).as_ref(), call.read_string("text")?),
};

/// `is_budget_limit` is whether the run's budget, and not the step, determined `max_tokens`.
fn check_stop_reason(
    context: &ToolContext,
    completion: &Completion,
    max_tokens: u64,
    is_budget_limit: bool,
) -> Result<()> {
    Err(match completion.stop_reason {
        None | Some(StopReason::EndTurn) => return Ok(()),
        Some(StopReason::Refusal) => {
            let explanation = if completion.refusal.is_empty() { &completion.text } else { &completion.refusal };
            ToolError::permanent(FailureCode::Refusal, "the model refused")
                .with_detail(&context.masker.mask_head_excerpt(explanation))
        }
        Some(StopReason::Incomplete(reason)) => ToolError::transient(
            FailureCode::InvalidReply,
            format!("the response is incomplete: the model stopped with `{reason}`"),
        ),
        Some(StopReason::ContextWindowExceeded) => ToolError::permanent(
            FailureCode::Truncated,
            "the response was truncated: the model's context window is full; shorten the prompt",
        ),
        Some(StopReason::MaxTokens) if is_budget_limit => ToolError::permanent(
            FailureCode::BudgetExceeded,
            format!(
                "the response was truncated at {max_tokens} tokens, the share of the run's budget that the step may use; raise the budget, or set `max_tokens`"
            ),
        ),
        Some(StopReason::MaxTokens) => ToolError::permanent(
            FailureCode::Truncated,
            format!("the response was truncated at {max_tokens} tokens; raise `max_tokens`, or lower `effort`"),
        ),
    })
}
