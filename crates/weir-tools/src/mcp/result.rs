//! Converts a real or mocked MCP tool's result to its step's output.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::json;
use weir_spec::{FailureCode, Schema, Value, contract::McpContract};

use crate::{
    attempt::LogStream,
    context::ToolContext,
    error::{Result, ToolError},
    mock::{MockAdapter, MockCall, MockFallback},
    output,
};

pub(super) fn convert_result(
    context: &ToolContext,
    pinned: &McpContract,
    name: &str,
    result: &CallToolResult,
) -> Result<Value> {
    let texts: Vec<_> = result.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str())).collect();
    let text = texts.join("\n");
    if result.is_error == Some(true) {
        let detail = result.structured_content.as_ref().filter(|_| text.is_empty()).map_or(text, ToString::to_string);
        return Err(ToolError::transient(FailureCode::ToolError, format!("`{name}` failed"))
            .with_detail(&context.masker.mask_head_excerpt(&detail)));
    }
    let schema = context.attempt.step.schema.as_ref();
    // The MCP library sorts and rounds structured content. A server should repeat it as text, which is exact.
    let structured_content = result.structured_content.as_ref().map(Value::from_data).map(|content| {
        let mut copies = texts.iter().filter_map(|text| Value::parse(text).ok());
        copies.find(|copy| copy.to_sorted_and_rounded() == content).unwrap_or(content)
    });
    let attachments: Vec<_> =
        result.content.iter().filter(|block| block.as_text().is_none()).map(convert_attachment).collect();
    if !pinned.has_attachments && (!attachments.is_empty() || schema.is_none() && structured_content.is_some()) {
        let message = format!("the pin of `{name}` omits part of its result; run `weir upgrade FLOW` to receive it\n");
        context.attempt.observer.write_log(LogStream::Progress, &message);
    }
    accept_result(schema, &text, structured_content, pinned.has_attachments.then(|| attachments.into()))
}

fn convert_attachment(block: &ContentBlock) -> Value {
    let block = Value::from_data(block);
    let source = block.get("resource").unwrap_or(&block);
    let fields = [
        ("type", block.get("type")),
        ("uri", source.get("uri")),
        ("mime_type", source.get("mimeType")),
        ("text", source.get("text")),
        ("base64", source.get("data").or_else(|| source.get("blob"))),
    ];
    Value::object(fields.map(|(name, value)| (name, value.cloned().unwrap_or_default())))
}

/// `attachments` is `None` for a contract that has no such output.
fn accept_result(
    schema: Option<&Schema>,
    text: &str,
    structured_content: Option<Value>,
    attachments: Option<Value>,
) -> Result<Value> {
    let data = match (schema, structured_content) {
        (Some(schema), Some(content)) => Some(output::validate_output(schema, &content, "the result")?),
        (Some(schema), None) => Some(output::parse_and_validate_output(schema, text, "the result")?),
        (None, content) => attachments.is_some().then(|| content.unwrap_or_default()),
    };
    let fields = [("text", Some(text.into())), ("data", data), ("attachments", attachments)];
    Ok(Value::object(fields.into_iter().filter_map(|(name, value)| Some((name, value?)))))
}

pub(crate) fn select_mock_adapter(contract: &McpContract) -> &'static MockAdapter {
    if contract.has_attachments { &MOCK_ADAPTER } else { &TEXT_ONLY_MOCK_ADAPTER }
}

static TEXT_ONLY_MOCK_ADAPTER: MockAdapter = MockAdapter {
    fallback: MockFallback::RequireMock,
    text_field: Some("text"),
    status_field: None,
    build_defaults: || Value::object([("text", "sample".into())]),
    build_error: |message| ToolError::transient(FailureCode::Transport, message),
    accept: |call| accept_result(call.schema, call.read_string("text")?, None, None),
};

static MOCK_ADAPTER: MockAdapter = MockAdapter {
    build_defaults: || {
        Value::object([("text", "sample".into()), ("data", Value::Null), ("attachments", Value::list([]))])
    },
    accept: |call| accept_result(call.schema, call.read_string("text")?, None, Some(read_mock_attachments(call)?)),
    ..TEXT_ONLY_MOCK_ADAPTER
};

/// Validates the mocked `attachments`, and sets each omitted field to null.
fn read_mock_attachments(call: MockCall) -> Result<Value> {
    let nullable = json!({"type": ["string", "null"], "default": null});
    let properties = json!({"type": {"type": "string"}, "uri": nullable, "mime_type": nullable, "text": nullable, "base64": nullable});
    let item = json!({"type": "object", "properties": properties, "required": ["type"], "additionalProperties": false});
    let schema = Schema::new(Value::from_data(&json!({"type": "array", "items": item})));
    output::validate_output(&schema, call.fields.get("attachments").unwrap_or(&Value::Null), "`attachments`")
}
