//! Retains a request's text, because `rmcp` sorts the keys of a call's arguments and rounds their long numbers.

use std::sync::Arc;

use axum::{body::Body, extract::Request, http::request::Parts};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use rmcp::model::Extensions;
use weir_spec::Value;

/// An extension of a request: of the MCP request over stdio, and otherwise of the HTTP request.
#[derive(Clone, Default)]
pub(super) struct RawMessage(Arc<Mutex<Vec<u8>>>);

impl RawMessage {
    pub(super) fn from_line(line: &[u8]) -> Self {
        Self(Arc::new(line.to_vec().into()))
    }

    /// Copies the body of `request` as it is read, so the reader's size limit applies to the copy.
    pub(super) fn attach_to_request(mut request: Request) -> Request {
        let message = Self::default();
        request.extensions_mut().insert(message.clone());
        let append_chunk = move |chunk: &axum::body::Bytes| message.0.lock().extend_from_slice(chunk);
        request.map(|body| Body::from_stream(body.into_data_stream().inspect_ok(append_chunk)))
    }

    /// Returns the arguments of the `tools/call` request that has `extensions`, and frees its text.
    pub(super) fn take_arguments(extensions: &Extensions) -> Option<Value> {
        let Self(bytes) = extensions.get().or_else(|| extensions.get::<Parts>()?.extensions.get())?;
        let bytes = std::mem::take(&mut *bytes.lock());
        let message = Value::parse(str::from_utf8(&bytes).ok()?).ok()?;
        message.get("params")?.get("arguments").filter(|arguments| !arguments.is_null()).cloned()
    }
}
