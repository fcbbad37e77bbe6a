//! A client's handle to one run. It stores the latest receipt, and validates each new response against that receipt.

use std::{collections::VecDeque, time::Duration};

use reqwest::{Method, Response};
use serde_json::json;
use weir_spec::Value;

use super::{Client, Error, Tool, read_body, send_request, sse::SseParser, validate_path_id};
use crate::wire::{
    API_VERSION, Event, EventKind, Evidence, EvidenceReply, Invalid, OpenWait, Receipt, State, ensure_valid,
    format_run_url,
};

/// Delay before reopening an event stream, which prevents a busy loop if the server closes streams immediately.
const RECONNECT_DELAY: Duration = Duration::from_millis(100);

pub struct Run {
    client: Client,
    tool: Tool,
    receipt: Receipt,
}

impl Run {
    pub(super) fn new(client: Client, tool: Tool, receipt: Receipt) -> Self {
        Self { client, tool, receipt }
    }

    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    fn format_url(&self, subpath: &str) -> String {
        format_run_url(&self.receipt.run_id, subpath)
    }

    fn update_receipt(&mut self, response: &Value) -> Result<&Receipt, Error> {
        let receipt = self.tool.parse_receipt(response)?;
        receipt.check_successor_of(&self.receipt)?;
        self.receipt = receipt;
        Ok(&self.receipt)
    }

    pub async fn refresh(&mut self) -> Result<&Receipt, Error> {
        let response = self.client.get_json(&self.receipt.status_url).await?;
        self.update_receipt(&response)
    }

    async fn send_command(&mut self, subpath: &str, key: &str, body: impl serde::Serialize) -> Result<&Receipt, Error> {
        let response = self.client.post_json(&self.format_url(subpath), key, &body).await?;
        self.update_receipt(&response)
    }

    pub async fn cancel(&mut self, key: &str) -> Result<&Receipt, Error> {
        self.send_command("/cancel", key, json!({"api_version": API_VERSION})).await
    }

    pub async fn resume(&mut self, key: &str) -> Result<&Receipt, Error> {
        self.send_command("/resume", key, json!({"api_version": API_VERSION})).await
    }

    pub async fn approve(&mut self, wait_id: &str, approved: bool, key: &str) -> Result<&Receipt, Error> {
        let body = json!({"api_version": API_VERSION, "input": {"approved": approved}});
        self.send_command(&format!("/human/{}/answer", validate_path_id(wait_id)?), key, body).await
    }

    /// Answers the questions of an `ask` step. This method, `waits` and `artifact` use Weir's extensions to v1.
    pub async fn answer(&mut self, wait_id: &str, answers: &Value, key: &str) -> Result<&Receipt, Error> {
        let body = Value::object([("api_version", API_VERSION.into()), ("answers", answers.clone())]);
        self.send_command(&format!("/waits/{}/answer", validate_path_id(wait_id)?), key, body).await
    }

    pub async fn waits(&self) -> Result<Vec<OpenWait>, Error> {
        let response = self.client.get_json(&self.format_url("/waits")).await?;
        Ok(response.get("waits").unwrap_or(&Value::Null).to_data().map_err(Invalid::from)?)
    }

    pub async fn artifact(&self, reference: &str) -> Result<Vec<u8>, Error> {
        let request = self.client.build_request(
            Method::GET,
            &self.format_url(&format!("/artifacts/{}", validate_path_id(reference)?)),
            "*/*",
        );
        read_body(send_request(request, None).await?, weir_spec::limits::MAX_VALUE_BYTES).await
    }

    pub async fn evidence(&self) -> Result<Evidence, Error> {
        Ok(EvidenceReply::parse(&self.client.get_json(&self.receipt.evidence_url).await?, &self.receipt)?.evidence)
    }

    /// Returns a stream of the events whose sequence is greater than `after`.
    pub fn events(&self, after: u64) -> Events {
        Events {
            client: self.client.clone(),
            receipt: self.receipt.clone(),
            cursor: after,
            connection: None,
            buffered_events: VecDeque::new(),
            is_finished: false,
        }
    }

    /// Waits until the run is terminal or, unless `through_waits` is true, parked.
    pub async fn settle(&mut self, through_waits: bool) -> Result<&Receipt, Error> {
        let should_return = |state: State| state.is_terminal() || state == State::Parked && !through_waits;
        while !should_return(self.receipt.state) {
            let mut events = self.events(self.receipt.sequence);
            while events.next().await?.is_some_and(|event| !should_return(event.state)) {}
            self.refresh().await?;
        }
        Ok(&self.receipt)
    }
}

/// A stream that yields each event of a run once and in order, and reconnects as needed.
pub struct Events {
    client: Client,
    receipt: Receipt,
    cursor: u64,
    connection: Option<(Response, SseParser)>,
    buffered_events: VecDeque<Event>,
    is_finished: bool,
}

impl Events {
    /// Returns the next event, or `None` after `run.terminal`.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        const EVENT_STREAM_MEDIA_TYPE: &str = "text/event-stream";
        while !self.is_finished {
            if let Some(event) = self.buffered_events.pop_front() {
                ensure_valid(event.sequence > self.cursor, "an event's sequence did not increase")?;
                self.cursor = event.sequence;
                self.is_finished = event.kind == EventKind::Terminal;
                return Ok(Some(event));
            }
            let (mut response, mut parser) = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    let request =
                        self.client.build_request(Method::GET, &self.receipt.events_url, EVENT_STREAM_MEDIA_TYPE);
                    let request = request.header("last-event-id", self.cursor);
                    (send_request(request, Some(EVENT_STREAM_MEDIA_TYPE)).await?, SseParser::default())
                }
            };
            let chunk = match response.chunk().await {
                // Other servers may keep a stream open beyond the request timeout. A truncated frame is sent again.
                Err(error) if error.is_timeout() => continue,
                chunk => chunk?,
            };
            if let Some(chunk) = chunk {
                self.buffered_events.extend(parser.parse_chunk(&chunk, &self.receipt)?);
                self.connection = Some((response, parser));
            } else {
                ensure_valid(parser.is_between_frames(), "the event stream closed in mid-frame")?;
                let latest = Receipt::parse_with_large_result(&self.client.get_json(&self.receipt.status_url).await?)?;
                self.is_finished = latest.state.is_terminal() && latest.sequence <= self.cursor;
                tokio::time::sleep(if latest.sequence > self.cursor { Duration::ZERO } else { RECONNECT_DELAY }).await;
            }
        }
        Ok(None)
    }
}
