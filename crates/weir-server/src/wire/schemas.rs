//! A self-contained JSON Schema for each protocol message.

use std::sync::LazyLock;

use serde_json::{Value as Json, json};
use strum::VariantNames;
use weir_spec::{Schema, Value};

use super::{ErrorCode, profile::SCHEMA_DIALECT};
use crate::limits;

pub(super) static MANIFEST: LazyLock<Schema> = LazyLock::new(|| compile_schema(&build_manifest_schema()));
pub(super) static CATALOG: LazyLock<Schema> = LazyLock::new(|| compile_schema(&build_catalog_schema("read")));
pub(super) static FULL_CATALOG: LazyLock<Schema> = LazyLock::new(|| compile_schema(&build_full_catalog_schema()));
pub(super) static RECEIPT: LazyLock<Schema> =
    LazyLock::new(|| compile_schema(&build_receipt_schema(json!({"type": "object"}))));
pub(super) static EVIDENCE_RESPONSE: LazyLock<Schema> =
    LazyLock::new(|| compile_schema(&build_evidence_response_schema()));
pub(super) static EVENT: LazyLock<Schema> = LazyLock::new(|| compile_schema(&build_event_schema()));

fn compile_schema(schema: &Json) -> Schema {
    Schema::new(Value::from_data(schema))
}

/// Builds the schema of an object with exactly `fields`. A field whose name ends in `?` is optional.
pub(crate) fn build_closed_object_schema(fields: Json) -> Json {
    let fields = fields.as_object().into_iter().flatten();
    let required: Vec<_> = fields.clone().map(|(name, _)| name).filter(|name| !name.ends_with('?')).collect();
    let properties: Json = fields.map(|(name, schema)| (name.trim_end_matches('?'), schema.clone())).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn build_pattern_schema(pattern: &str) -> Json {
    json!({"type": "string", "pattern": format!("^{pattern}$")})
}

fn build_bounded_pattern_schema(pattern: &str) -> Json {
    let mut schema = build_pattern_schema(pattern);
    schema["maxLength"] = 128.into();
    schema
}

pub(crate) fn build_id_schema() -> Json {
    build_pattern_schema("[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
}

fn build_digest_schema() -> Json {
    build_pattern_schema("sha256:[a-f0-9]{64}")
}

fn build_decimal_schema() -> Json {
    build_bounded_pattern_schema(r"(0|[1-9][0-9]*)(\.[0-9]+)?")
}

fn build_uint_schema(minimum: u64) -> Json {
    json!({"type": "integer", "minimum": minimum, "maximum": (1_u64 << 53) - 1})
}

fn build_nullable_schema(schema: Json) -> Json {
    json!({"anyOf": [schema, {"type": "null"}]})
}

fn build_array_schema(items: Json, max_items: usize) -> Json {
    json!({"type": "array", "items": items, "maxItems": max_items})
}

fn build_unique_array_schema(items: Json, max_items: usize) -> Json {
    json!({"type": "array", "items": items, "maxItems": max_items, "uniqueItems": true})
}

pub(crate) fn build_version_schema() -> Json {
    json!({"const": super::API_VERSION})
}

fn build_state_schema() -> Json {
    json!({"enum": super::State::VARIANTS})
}

fn build_terminal_reason_schema() -> Json {
    json!({"enum": [
        "success", "canceled", "gate_failed", "model_failed", "agent_failed", "budget_exceeded", "human_rejected",
        "human_timeout", "execution_failed",
    ]})
}

fn build_manifest_schema() -> Json {
    const SEMVER_NUMBER_PATTERN: &str = "(0|[1-9][0-9]*)";
    const SEMVER_PRERELEASE_PATTERN: &str = "(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)";
    let semver = format!(
        r"{SEMVER_NUMBER_PATTERN}(\.{SEMVER_NUMBER_PATTERN}){{2}}(-{SEMVER_PRERELEASE_PATTERN}(\.{SEMVER_PRERELEASE_PATTERN})*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?"
    );
    build_closed_object_schema(json!({
        "manifestVersion": {"const": 1},
        "schemaDialect": {"const": SCHEMA_DIALECT},
        "name": build_pattern_schema("[A-Za-z_][A-Za-z0-9_-]{0,63}"),
        "description": {"type": "string"},
        "flow": build_closed_object_schema(json!({
            "name": build_pattern_schema("[A-Za-z0-9][A-Za-z0-9._-]{0,127}"),
            "version": build_bounded_pattern_schema(&semver),
            "digest": build_digest_schema(),
        })),
        "inputSchema": {"type": "object"},
        "resultSchema": {"type": "object"},
        "digest": build_digest_schema(),
    }))
}

fn build_catalog_schema(access: &str) -> Json {
    let mut verdicts = build_unique_array_schema(build_id_schema(), limits::MAX_CATALOG_ITEMS);
    verdicts["minItems"] = 1.into();
    let effect = build_bounded_pattern_schema(&format!("[a-z][a-z0-9_-]*:{access}"));
    let entry = build_closed_object_schema(json!({
        "manifest": build_manifest_schema(),
        "deployment_id": build_id_schema(),
        "read_only": {"const": true},
        "effects": build_unique_array_schema(effect, limits::MAX_CATALOG_ITEMS),
        "requires_human": build_unique_array_schema(build_id_schema(), limits::MAX_CATALOG_ITEMS),
        "business_verdicts": verdicts,
        "budget": build_closed_object_schema(json!({
            "max_tokens": build_uint_schema(1),
            "max_wallclock_ms": build_uint_schema(1),
            "max_dollars": build_nullable_schema(build_decimal_schema()),
        })),
    }));
    build_closed_object_schema(
        json!({"api_version": build_version_schema(), "tools": build_array_schema(entry, limits::MAX_CATALOG_ITEMS)}),
    )
}

/// Builds the schema of the `?include=write` catalog, which also lists tools that write and has no length limit.
pub(crate) fn build_full_catalog_schema() -> Json {
    let mut schema = build_catalog_schema("(read|write)");
    let mut entry = schema["properties"]["tools"]["items"].take();
    entry["properties"]["read_only"] = json!({"type": "boolean"});
    schema["properties"]["tools"] = json!({"type": "array", "items": entry});
    schema
}

pub(crate) fn build_invocation_schema() -> Json {
    build_closed_object_schema(json!({
        "api_version": build_version_schema(),
        "flow": {"type": "string", "description": "`<flow.name>@<flow.digest>`"},
        "deployment_id": build_id_schema(),
        "manifest_digest": build_digest_schema(),
        "input": {"type": "object"},
        "input_digest": build_digest_schema(),
        "mode": {"enum": ["async", "sync"]},
        "wait_ms": {"type": "integer", "minimum": 0, "maximum": limits::MAX_WAIT.as_millis() as u64},
    }))
}

fn build_evidence_schema() -> Json {
    let artifact = build_closed_object_schema(json!({
        "name": build_id_schema(),
        "ref": build_id_schema(),
        "media_type": build_bounded_pattern_schema("[a-z0-9.+-]+/[a-z0-9.+-]+"),
    }));
    build_closed_object_schema(json!({
        "journal_digest": build_digest_schema(),
        "flow_digest": build_digest_schema(),
        "artifacts": build_array_schema(artifact, limits::MAX_RECEIPT_ITEMS),
        "redacted_transcript_refs": build_unique_array_schema(build_id_schema(), limits::MAX_RECEIPT_TRANSCRIPTS),
    }))
}

pub(crate) fn build_evidence_response_schema() -> Json {
    build_closed_object_schema(json!({
        "api_version": build_version_schema(),
        "run_id": build_id_schema(),
        "evidence": build_evidence_schema(),
    }))
}

/// Builds the schema of a receipt whose result, on success, matches `result_schema`.
pub(crate) fn build_receipt_schema(result_schema: Json) -> Json {
    let gate = build_closed_object_schema(json!({
        "name": build_id_schema(),
        "status": {"enum": ["pass", "fail", "skipped"]},
        "evidence_ref": build_id_schema(),
    }));
    let terminal = build_closed_object_schema(json!({
        "terminal_reason": build_terminal_reason_schema(),
        "business_verdict": build_nullable_schema(build_id_schema()),
        "result": build_nullable_schema(result_schema),
        "gates": build_array_schema(gate, limits::MAX_RECEIPT_ITEMS),
        "evidence": build_evidence_schema(),
        "spend": build_closed_object_schema(json!({
            "tokens_in": build_uint_schema(0),
            "tokens_out": build_uint_schema(0),
            "dollars": build_decimal_schema(),
            "dollars_unmetered": {"type": "boolean"},
        })),
    }));
    let string_schema = json!({"type": "string"});
    build_closed_object_schema(json!({
        "api_version": build_version_schema(),
        "accepted": {"const": true},
        "run_id": build_id_schema(),
        "tool_name": string_schema,
        "deployment_id": build_id_schema(),
        "manifest_digest": build_digest_schema(),
        "flow_digest": build_digest_schema(),
        "input_digest": build_digest_schema(),
        "state": build_state_schema(),
        "sequence": build_uint_schema(0),
        "status_url": string_schema,
        "events_url": string_schema,
        "evidence_url": string_schema,
        "cancel_url": string_schema,
        "resume_url": string_schema,
        "terminal": build_nullable_schema(terminal),
    }))
}

pub(crate) fn build_event_schema() -> Json {
    build_closed_object_schema(json!({
        "api_version": build_version_schema(),
        "run_id": build_id_schema(),
        "flow_digest": build_digest_schema(),
        "sequence": build_uint_schema(1),
        "type": {"enum": super::EventKind::VARIANTS},
        "state": build_state_schema(),
        "step_id?": build_id_schema(),
        "wait_id?": build_id_schema(),
        "terminal_reason?": build_terminal_reason_schema(),
    }))
}

pub(crate) fn build_waits_schema() -> Json {
    let wait = build_closed_object_schema(json!({
        "id": build_id_schema(),
        "step": {"type": "string"},
        "kind": {"enum": ["approve", "ask", "outcome_unknown"]},
        "message": {"type": "string"},
        "questions?": {"type": "array", "items": {"type": "object"}},
    }));
    build_closed_object_schema(json!({
        "api_version": build_version_schema(),
        "run_id": build_id_schema(),
        "waits": {"type": "array", "items": wait},
    }))
}

pub(crate) fn build_error_schema() -> Json {
    let string_schema = json!({"type": "string"});
    let violation =
        build_closed_object_schema(json!({"field": string_schema, "rule": string_schema, "message": string_schema}));
    build_closed_object_schema(json!({
        "api_version": build_version_schema(),
        "code": {"enum": ErrorCode::VARIANTS},
        "message?": {"type": "string", "description": "Omitted on v1 routes, whose errors allow no extra fields."},
        "violations?": {"type": "array", "items": violation},
    }))
}
