//! The OpenAPI document, built from the schemas that the client validates responses against.

use serde_json::{Value as Json, json};

use crate::wire::schemas::{self, build_closed_object_schema, build_id_schema, build_version_schema};

fn build_schema_ref(schema: &str) -> Json {
    json!({"$ref": format!("#/components/schemas/{schema}")})
}

fn build_content(media_type: &str, schema: Json) -> Json {
    json!({media_type: {"schema": schema}})
}

fn build_json_content(schema: Json) -> Json {
    build_content("application/json", schema)
}

fn build_parameter(location: &str, name: &str, required: bool, schema: Json) -> Json {
    json!({"in": location, "name": name, "required": required, "schema": schema})
}

struct OpenApiOperation {
    operation_id: &'static str,
    path: String,
    summary: &'static str,
    parameters: Vec<Json>,
    /// The method is POST if this is `Some`, and otherwise GET.
    request_body: Option<Json>,
    response: Json,
}

impl OpenApiOperation {
    fn new(operation_id: &'static str, path: &str, summary: &'static str) -> Self {
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameters = names.map(|name| build_parameter("path", name, true, build_id_schema())).collect();
        Self {
            operation_id,
            path: path.into(),
            summary,
            parameters,
            request_body: None,
            response: build_json_content(build_schema_ref("Receipt")),
        }
    }

    fn from_run_subpath(operation_id: &'static str, subpath: &str, summary: &'static str) -> Self {
        Self::new(operation_id, &crate::wire::format_run_url("{run_id}", subpath), summary)
    }

    fn with_parameter(mut self, location: &str, name: &str, schema: Json) -> Self {
        self.parameters.push(build_parameter(location, name, false, schema));
        self
    }

    fn with_request_body(mut self, body: Json, is_key_required: bool) -> Self {
        let key = json!({"type": "string", "pattern": "^[A-Za-z0-9_-][A-Za-z0-9_.:-]{0,127}$"});
        self.parameters.push(build_parameter("header", "Idempotency-Key", is_key_required, key));
        Self { request_body: Some(body), ..self }
    }

    fn with_response(self, response: Json) -> Self {
        Self { response, ..self }
    }
}

fn build_operations() -> Vec<OpenApiOperation> {
    let build_wait_ms_schema = || schemas::build_invocation_schema()["properties"]["wait_ms"].clone();
    let string_schema = json!({"type": "string"});
    let boolean_schema = json!({"type": "boolean"});
    let command = build_closed_object_schema(json!({"api_version": build_version_schema()}));
    let approval = build_closed_object_schema(json!({
        "api_version": build_version_schema(),
        "input": build_closed_object_schema(json!({"approved": boolean_schema})),
    }));
    let answer = json!({"oneOf": [
        build_closed_object_schema(json!({
            "api_version?": build_version_schema(),
            "approved": boolean_schema,
            "note?": string_schema,
        })),
        build_closed_object_schema(json!({"api_version?": build_version_schema(), "answers": {"type": "object"}})),
    ]});
    let state = schemas::build_event_schema()["properties"]["state"].clone();
    let run_summary =
        build_closed_object_schema(json!({"run_id": build_id_schema(), "tool_name": string_schema, "state": state}));
    let run_list = build_closed_object_schema(
        json!({"api_version": build_version_schema(), "runs": {"type": "array", "items": run_summary}}),
    );
    vec![
        OpenApiOperation::new("callTool", "/tools/{name}", "Run a tool, and wait up to 25 s. The body is its input.")
            .with_parameter("query", "wait_ms", build_wait_ms_schema())
            .with_request_body(json!({"type": "object"}), false)
            .with_response(build_json_content(build_schema_ref("ShortFormReceipt"))),
        OpenApiOperation::new(
            "listTools",
            "/api/v1/flow-tools",
            "List the read-only tools or, with `include=write`, all tools.",
        )
        .with_parameter("query", "include", json!({"const": "write"}))
        .with_response(build_json_content(build_schema_ref("Catalog"))),
        OpenApiOperation::new("invokeTool", "/api/v1/flow-tools/{name}/invoke", "Run exactly this revision of a tool.")
            .with_parameter("header", "Prefer", json!({"const": crate::wire::LARGE_RESULT_PREFERENCE}))
            .with_request_body(build_schema_ref("Invocation"), true),
        OpenApiOperation::new(
            "listRuns",
            "/api/v1/flow-runs",
            "List the newest runs that an operator or approver may answer.",
        )
        .with_parameter("query", "state", state)
        .with_response(build_json_content(run_list)),
        OpenApiOperation::from_run_subpath(
            "getRun",
            "",
            "Get the receipt. With `wait_ms`, first wait for the run to finish.",
        )
        .with_parameter("query", "wait_ms", build_wait_ms_schema()),
        OpenApiOperation::from_run_subpath(
            "followRun",
            "/events",
            "Stream the events after `Last-Event-ID`. Each frame's data is an `Event`.",
        )
        .with_parameter("header", "Last-Event-ID", json!({"type": "integer", "minimum": 0}))
        .with_response(build_content("text/event-stream", string_schema.clone())),
        OpenApiOperation::from_run_subpath("getEvidence", "/evidence", "Get the evidence of a finished run.")
            .with_response(build_json_content(build_schema_ref("Evidence"))),
        OpenApiOperation::from_run_subpath("cancelRun", "/cancel", "Cancel the run.")
            .with_request_body(command.clone(), true),
        OpenApiOperation::from_run_subpath("resumeRun", "/resume", "Resume any runnable steps of the run.")
            .with_request_body(command, true),
        OpenApiOperation::from_run_subpath("approveWait", "/human/{wait_id}/answer", "Approve or reject a wait.")
            .with_request_body(approval, true),
        OpenApiOperation::from_run_subpath("listWaits", "/waits", "List the run's open waits for user input.")
            .with_response(build_json_content(build_schema_ref("Waits"))),
        OpenApiOperation::from_run_subpath(
            "answerWait",
            "/waits/{wait_id}/answer",
            "Answer a wait, with a note or typed answers.",
        )
        .with_request_body(answer, false),
        OpenApiOperation::from_run_subpath(
            "getArtifact",
            "/artifacts/{ref}",
            "Get an artifact that the evidence lists.",
        )
        .with_response(build_content("*/*", string_schema.clone())),
        OpenApiOperation::new("getMetrics", "/metrics", "Get Prometheus metrics.")
            .with_response(build_content("application/openmetrics-text", string_schema.clone())),
        OpenApiOperation::new("getHealth", "/healthz", "Check that the server can record runs.")
            .with_response(build_content("text/plain", string_schema)),
    ]
}

pub(super) fn build_document() -> Json {
    let mut paths = json!({});
    for OpenApiOperation { operation_id, path, summary, parameters, request_body, response } in build_operations() {
        let responses = json!({
            "200": {"description": "Success.", "content": response},
            "default": {"description": "Error.", "content": build_json_content(build_schema_ref("Error"))},
        });
        let operation = &mut paths[path][if request_body.is_some() { "post" } else { "get" }];
        *operation =
            json!({"operationId": operation_id, "summary": summary, "parameters": parameters, "responses": responses});
        if let Some(request_body) = request_body {
            operation["requestBody"] = json!({"required": true, "content": build_json_content(request_body)});
        }
    }
    paths["/healthz"]["get"]["security"] = json!([]);
    let receipt_schema = schemas::build_receipt_schema(json!({"type": "object"}));
    let mut short_form_receipt_schema = receipt_schema.clone();
    short_form_receipt_schema["properties"]["resumed_by"] = build_id_schema();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Weir: Flow Tool API v1", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": {
                "Catalog": schemas::build_full_catalog_schema(),
                "Invocation": schemas::build_invocation_schema(),
                "Receipt": receipt_schema,
                "ShortFormReceipt": short_form_receipt_schema,
                "Evidence": schemas::build_evidence_response_schema(),
                "Event": schemas::build_event_schema(),
                "Waits": schemas::build_waits_schema(),
                "Error": schemas::build_error_schema(),
            },
        },
    })
}
