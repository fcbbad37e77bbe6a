//! The catalog of tools, and the request that invokes one.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use weir_spec::{Digest, Text, Value, value::MAX_EXACT_INTEGER};

use super::{Invalid, Manifest, document, ensure_valid, has_no_duplicates, schemas};

/// The list of tools. Serialized on the wire as the response of `GET /api/v1/flow-tools`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Catalog {
    pub api_version: u32,
    pub tools: Vec<Entry>,
}

/// One tool in a [`Catalog`]. Serialized on the wire.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub manifest: Manifest,
    pub deployment_id: Text,
    pub read_only: bool,
    pub effects: Vec<Text>,
    pub requires_human: Vec<Text>,
    pub business_verdicts: Vec<Text>,
    pub budget: WireBudget,
}

/// The budget of each run of a tool. Serialized on the wire, in an [`Entry`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WireBudget {
    pub max_tokens: u64,
    pub max_wallclock_ms: u64,
    pub max_dollars: Option<Decimal>,
}

impl From<&weir_spec::budget::Budget> for WireBudget {
    fn from(budget: &weir_spec::budget::Budget) -> Self {
        let clamp_limit = |limit: Option<u64>| limit.unwrap_or(u64::MAX).clamp(1, MAX_EXACT_INTEGER - 1);
        Self {
            max_tokens: clamp_limit(budget.max_tokens),
            max_wallclock_ms: clamp_limit(budget.max_time),
            max_dollars: budget.max_dollars,
        }
    }
}

impl Catalog {
    /// Parses `catalog`. Fails if any entry is invalid, or has write effects while `with_writers` is false.
    pub fn parse(catalog: &Value, with_writers: bool) -> Result<Self, Invalid> {
        let parsed: Self =
            document::parse_envelope(if with_writers { &schemas::FULL_CATALOG } else { &schemas::CATALOG }, catalog)?;
        for entry in &parsed.tools {
            Manifest::parse(&Value::from_data(&entry.manifest))?;
        }
        ensure_valid(
            has_no_duplicates(parsed.tools.iter().map(|entry| &*entry.manifest.name)),
            "the catalog has a duplicate tool name",
        )?;
        Ok(parsed)
    }
}

/// Serialized on the wire as the body of `POST /api/v1/flow-tools/{name}/invoke`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Invocation {
    pub api_version: u32,
    pub flow: String,
    pub deployment_id: Text,
    pub manifest_digest: Digest,
    pub input: Value,
    pub input_digest: Digest,
    pub mode: Mode,
    pub wait_ms: u64,
}

/// Whether an [`Invocation`] waits for its run. Serialized on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Async,
    Sync,
}

impl Invocation {
    pub(crate) fn is_well_formed(&self) -> bool {
        let max_wait_ms = if self.mode == Mode::Sync { crate::limits::MAX_WAIT.as_millis() as u64 } else { 0 };
        self.api_version == super::API_VERSION && self.wait_ms <= max_wait_ms
    }

    /// Returns whether this invocation names exactly the revision of `manifest`.
    pub(crate) fn matches_manifest(&self, manifest: &Manifest) -> bool {
        self.manifest_digest == manifest.digest && self.flow == manifest.flow.to_string()
    }

    /// Returns whether this invocation names the revision with these digests, which need not be served any more.
    pub(crate) fn matches_revision(&self, manifest_digest: Digest, flow_digest: Digest) -> bool {
        self.manifest_digest == manifest_digest
            && self.flow.rsplit_once('@').is_some_and(|(_, digest)| digest.parse().ok() == Some(flow_digest))
    }
}
