//! Run ids. A run's id is also its workflow id, so Temporal deduplicates the requests that have the same key.

use weir_engine::{Result, ScopedIdempotencyKey};
use weir_spec::Digest;

/// Among 10^10 runs, the probability of an id collision is less than 10^-9.
const RUN_ID_HEX_DIGITS: usize = 24;

pub(super) fn derive_run_id(key: &ScopedIdempotencyKey) -> String {
    format!("{:.RUN_ID_HEX_DIGITS$}", key.scope.chain_bytes(key.key.as_bytes()).to_hex())
}

/// In format 1, the scope of a key includes the revision of the flow.
pub(super) fn derive_format_1_run_id(deployment: &str, flow_digest: Digest, principal: &str, key: &str) -> String {
    let scope = Digest::hash_canonical_json(&(deployment, flow_digest, principal));
    derive_run_id(&ScopedIdempotencyKey { scope, key: key.into() })
}

pub(super) fn generate_run_id() -> Result<String> {
    let mut random_bytes = Digest::default();
    getrandom::fill(&mut random_bytes.0).map_err(std::io::Error::other)?;
    Ok(format!("{:.RUN_ID_HEX_DIGITS$}", random_bytes.to_hex()))
}

pub(super) fn is_valid_run_id(run_id: &str) -> bool {
    run_id.len() == RUN_ID_HEX_DIGITS && run_id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}
