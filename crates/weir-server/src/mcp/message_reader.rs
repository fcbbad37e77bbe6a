//! Reads one JSON-RPC message from each line of a stream.
//!
//! `rmcp`'s own reader ignores a line that is not valid JSON, so its sender would wait until its timeout.

use rmcp::{
    ErrorData, RoleServer,
    model::{GetExtensions, JsonRpcMessage, RequestId},
    service::{RxJsonRpcMessage, TxJsonRpcMessage},
    transport::async_rw::{JsonRpcMessageCodec, JsonRpcMessageCodecError},
};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio_util::{bytes::BytesMut, codec::Decoder};

use super::raw_message::RawMessage;
use crate::limits::MAX_MCP_LINE_BYTES;

pub(super) enum IncomingLine {
    Valid(Box<RxJsonRpcMessage<RoleServer>>),
    /// Contains the error response.
    Invalid(Box<TxJsonRpcMessage<RoleServer>>),
}

pub(super) struct MessageReader<R> {
    stream: BufReader<R>,
    /// The current line, truncated to one byte more than `MAX_MCP_LINE_BYTES`.
    line: BytesMut,
}

impl<R: AsyncRead + Unpin> MessageReader<R> {
    pub(super) fn new(stream: R) -> Self {
        Self { stream: BufReader::new(stream), line: BytesMut::new() }
    }

    /// Returns `None` at the end of the stream. Cancel-safe.
    pub(super) async fn read_message(&mut self) -> Option<IncomingLine> {
        loop {
            let available = self.stream.fill_buf().await.ok().filter(|bytes| !bytes.is_empty())?;
            let newline_index = available.iter().position(|byte| *byte == b'\n');
            let length = newline_index.map_or(available.len(), |index| index + 1);
            self.line.extend_from_slice(&available[..length.min(MAX_MCP_LINE_BYTES + 1 - self.line.len())]);
            self.stream.consume(length);
            if newline_index.is_some()
                && let Some(incoming) = parse_line(&std::mem::take(&mut self.line))
            {
                return Some(incoming);
            }
        }
    }
}

/// Returns `None` for a blank line, and for a notification that is unknown or malformed.
fn parse_line(line: &[u8]) -> Option<IncomingLine> {
    let error = if line.len() > MAX_MCP_LINE_BYTES {
        ErrorData::invalid_request(format!("the message exceeds {MAX_MCP_LINE_BYTES} bytes"), None)
    } else if line.trim_ascii().is_empty() {
        return None;
    } else {
        match JsonRpcMessageCodec::new().decode(&mut BytesMut::from(line)) {
            Ok(message) => {
                let mut message: RxJsonRpcMessage<RoleServer> = message?;
                if let JsonRpcMessage::Request(request) = &mut message {
                    request.request.extensions_mut().insert(RawMessage::from_line(line));
                }
                return Some(IncomingLine::Valid(Box::new(message)));
            }
            Err(JsonRpcMessageCodecError::Serde(error)) if !error.is_data() => {
                ErrorData::parse_error(format!("the message is not valid JSON: {error}"), None)
            }
            Err(_) => ErrorData::invalid_request("the message is not a JSON-RPC message", None),
        }
    };
    Some(IncomingLine::Invalid(Box::new(TxJsonRpcMessage::<RoleServer>::error(error, find_request_id(line)))))
}

/// Returns the `id` of the request in `line`, if both `id` and `method` precede the first syntax error. The id of a
/// response is not returned, since the client could mistake it for the id of one of its own requests.
fn find_request_id(line: &[u8]) -> Option<RequestId> {
    let mut envelope = Envelope::default();
    let _ = serde_json::Deserializer::from_slice(line).deserialize_map(&mut envelope);
    envelope.id.filter(|_| envelope.has_method)
}

#[derive(Default)]
struct Envelope {
    id: Option<RequestId>,
    has_method: bool,
}

impl<'de> Visitor<'de> for &mut Envelope {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a JSON-RPC message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            self.has_method |= key == "method";
            if key == "id" {
                self.id = Some(fields.next_value()?);
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
