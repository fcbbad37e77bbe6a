//! Calls a [`TestServer`]'s Flow Tool API, with plain requests or through Weir's client library.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value as Json, json};
use weir_server::client::{Client, Run, Tool};
use weir_spec::{Digest, Value};

use super::{
    http::send_expect_ok,
    polling::wait_until_async,
    server::{CALLER_TOKEN, OPERATOR_TOKEN, TestServer},
};

impl TestServer {
    /// Builds a call to the tool `test`, with the idempotency key `key`.
    pub(crate) fn build_call(&self, key: &str, input: &Json, wait_ms: u32) -> RequestBuilder {
        let request = self.build_request(Method::POST, CALLER_TOKEN, &format!("/tools/test?wait_ms={wait_ms}"));
        request.header("idempotency-key", key).body(input.to_string())
    }

    /// Builds an operator's request to `route` under the run's URL.
    pub(crate) fn build_run_request(&self, method: Method, run_id: &str, route: &str) -> RequestBuilder {
        self.build_request(method, OPERATOR_TOKEN, &format!("/api/v1/flow-runs/{run_id}{route}"))
    }

    pub(crate) fn build_answer(&self, run_id: &str, wait_id: &str, approved: bool) -> RequestBuilder {
        let request = self.build_run_request(Method::POST, run_id, &format!("/waits/{wait_id}/answer"));
        request.header("idempotency-key", wait_id).body(json!({"approved": approved}).to_string())
    }

    /// Repeats a call to the tool `test` until its run is terminal or parked, and returns the receipt.
    pub(crate) async fn call_and_wait(&self, key: &str, input: Json) -> Json {
        let mut receipt = Json::Null;
        wait_until_async("the run is terminal or parked", async || {
            receipt = send_expect_ok(self.build_call(key, &input, 20_000)).await.unwrap();
            !matches!(receipt["state"].as_str(), Some("accepted" | "running"))
        })
        .await;
        receipt
    }

    pub(crate) async fn fetch_run(&self, run_id: &str, route: &str) -> Json {
        send_expect_ok(self.build_run_request(Method::GET, run_id, route)).await.unwrap()
    }

    /// Follows the run's event stream to its terminal event, and returns every event.
    pub(crate) async fn follow_events(&self, run_id: &str) -> Vec<Json> {
        let mut events: Vec<Json> = Vec::new();
        while events.last().is_none_or(|event| event["type"] != "run.terminal") {
            let last_sequence = events.last().map_or(0, |event| event["sequence"].as_u64().unwrap());
            let request = self.build_run_request(Method::GET, run_id, "/events").header("last-event-id", last_sequence);
            let response = request.send().await.unwrap().error_for_status().unwrap();
            events.extend(parse_events(&response.text().await.unwrap()));
        }
        events
    }

    pub(crate) async fn wait_for_terminal_receipt(&self, run_id: &str) -> Json {
        self.follow_events(run_id).await;
        self.fetch_run(run_id, "").await
    }

    pub(crate) async fn wait_for_open_waits(&self, run_id: &str, expected_count: usize) -> Vec<Json> {
        let mut waits = Vec::new();
        wait_until_async(&format!("the run has {expected_count} open waits"), async || {
            waits = self.fetch_run(run_id, "/waits").await["waits"].as_array().unwrap().clone();
            // On Temporal each request describes the workflow, which blocks it while its attempts are listed.
            if waits.len() != expected_count {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            waits.len() == expected_count
        })
        .await;
        waits
    }

    pub(crate) async fn connect_to_tool(&self, token: &str, tool_name: &str) -> (Client, Tool) {
        let client = Client::new(&self.url, token, None).unwrap();
        let entry = client.catalog(true).await.unwrap().into_iter().find(|entry| *entry.manifest.name == *tool_name);
        (client, Tool::new(entry.expect("the catalog lists the tool")).unwrap())
    }

    /// Builds the body of a synchronous v1 `invoke` of the revision of `tool_name` that is served now.
    pub(crate) async fn build_invocation(&self, tool_name: &str, input: Json) -> Json {
        let entry = self.connect_to_tool(CALLER_TOKEN, tool_name).await.1.entry;
        json!({
            "api_version": 1, "flow": entry.manifest.flow.to_string(), "deployment_id": entry.deployment_id,
            "manifest_digest": entry.manifest.digest, "input_digest": Digest::hash_canonical_json(&input), "input": input,
            "mode": "sync", "wait_ms": 25_000,
        })
    }

    /// Starts a run through the client library, which validates every later response against the protocol.
    pub(crate) async fn start_run(&self, token: &str, tool_name: &str, key: &str, input: Json) -> Run {
        let (client, tool) = self.connect_to_tool(token, tool_name).await;
        client.invoke(&tool, &Value::from_data(&input), key, None).await.unwrap()
    }

    pub(crate) async fn attach_to_run(&self, token: &str, run: &Run) -> Run {
        let (client, tool) = self.connect_to_tool(token, &run.receipt().tool_name).await;
        client.attach(&tool, &run.receipt().run_id).await.unwrap()
    }
}

/// Returns the `terminal` field of the run's final receipt.
pub(crate) async fn wait_for_completion(run: &mut Run) -> Json {
    let receipt = tokio::time::timeout(Duration::from_secs(60), run.settle(true)).await;
    json!(receipt.expect("the run completes within the timeout").unwrap().terminal)
}

/// Returns the id of the run's first open wait.
pub(crate) async fn wait_until_parked(run: &mut Run) -> String {
    run.settle(false).await.unwrap();
    run.waits().await.unwrap()[0].id.to_string()
}

/// Parses the `data` lines of a server-sent event stream.
pub(crate) fn parse_events(stream: &str) -> impl Iterator<Item = Json> {
    stream.lines().filter_map(|line| line.strip_prefix("data:")).map(|data| serde_json::from_str(data).unwrap())
}

/// Returns the `run_id` of a receipt or a summary.
#[track_caller]
pub(crate) fn extract_run_id(receipt: &Json) -> &str {
    receipt["run_id"].as_str().unwrap_or_else(|| panic!("there is no run_id in {receipt}"))
}
