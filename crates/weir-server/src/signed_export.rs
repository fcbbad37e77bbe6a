//! A finished run's evidence: one signed file that can be verified without the run's engine.
//!
//! It is in this crate because it contains the run's receipt, which [`crate::control`] defines.

use serde::{Deserialize, Serialize};
use weir_engine::{Engine, RunArchive, RunStatus, VerifiedArchive, require_supported_format};
use weir_machine::JournalFormat;
use weir_spec::{
    Digest, Value,
    signature::{DigestSignature, SignatureError},
};

use crate::{control, strict_json::parse_unambiguous_json};

/// Format 2 differs only in that its journal may be in a format above 1.
const FORMAT: u32 = 2;
const _: () = assert!(JournalFormat::LATEST.is_allowed_in(FORMAT), "increment FORMAT");

/// The file that `weir export` writes. Serialized as JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EvidenceFile {
    archive: RunArchive,
    format: u32,
    identity: DigestSignature,
    /// Null for a run that was not served.
    receipt: Value,
}

/// The fields of an [`EvidenceFile`] that its signature covers. The digest is of canonical JSON, so reformatting the
/// file does not invalidate its signature.
#[derive(Serialize)]
struct SignedFields<'a> {
    archive: &'a RunArchive,
    format: u32,
    receipt: &'a Value,
}

pub struct VerifiedEvidence {
    pub status: RunStatus,
    /// Null for a run that was not served.
    pub receipt: Value,
    /// The public key, in base64.
    pub signer: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("the run `{0}` has not ended, so it has no evidence yet")]
    RunNotFinished(String),
    #[error(transparent)]
    Engine(#[from] weir_engine::EngineError),
    /// The run was read, but its journal does not verify.
    #[error(transparent)]
    Replay(weir_engine::EngineError),
}

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error("the file is not valid output of `weir export`: {0}")]
    Malformed(String),
    #[error(transparent)]
    Signature(#[from] SignatureError),
    /// The format is too new, or the journal does not verify.
    #[error(transparent)]
    Archive(#[from] weir_engine::EngineError),
    #[error("the receipt does not match the receipt derived from the journal")]
    ReceiptMismatch,
}

/// Builds the evidence of the run `run_id`. Calls `sign` only if the evidence verifies.
pub async fn export_evidence(
    engine: &dyn Engine,
    run_id: &str,
    sign: impl FnOnce(Digest) -> DigestSignature,
) -> Result<EvidenceFile, ExportError> {
    if !engine.watch_run(run_id).await?.status().state.is_terminal() {
        return Err(ExportError::RunNotFinished(run_id.into()));
    }
    let archive = engine.build_archive(run_id).await?;
    let verified_archive = archive.clone().verify_by_replay().map_err(ExportError::Replay)?;
    let receipt = build_receipt(&verified_archive);
    let format = if verified_archive.status.admission.setup.journal_format.is_allowed_in(1) { 1 } else { FORMAT };
    drop(verified_archive);
    let identity = sign(Digest::hash_canonical_json(&SignedFields { archive: &archive, format, receipt: &receipt }));
    Ok(EvidenceFile { archive, format, identity, receipt })
}

/// Checks the signature, journal and receipt of the file `text`. An empty `trusted_signers` allows any signer.
pub fn verify_evidence(text: &str, trusted_signers: &[String]) -> Result<VerifiedEvidence, VerifyError> {
    let convert_error = |error: serde_json::Error| VerifyError::Malformed(error.to_string());
    let file = parse_unambiguous_json(text, &["receipt", "terminal", "result"]).map_err(convert_error)?;
    // A newer format may have other fields, so its number is read first.
    if let Some(format) = file.get("format").and_then(Value::as_u64) {
        require_supported_format("the file", format, FORMAT)?;
    }
    let Value::Object(fields) = file else { return Err(VerifyError::Malformed("it is not an object".into())) };
    // The digest is of the file's own fields, so that it includes those that deserialization ignores.
    let signed_digest = Digest::hash_canonical_json(&Value::from(fields.without_field("identity")));
    drop(fields);
    let EvidenceFile { receipt, archive, identity, .. } = serde_json::from_str(text).map_err(convert_error)?;
    identity.verify(signed_digest)?;
    identity.require_signer(trusted_signers)?;
    let verified_archive = archive.verify_by_replay()?;
    // This one is returned, because neither the signature nor `==` covers the key order of the file's receipt.
    let derived_receipt = build_receipt(&verified_archive);
    if derived_receipt != receipt {
        return Err(VerifyError::ReceiptMismatch);
    }
    Ok(VerifiedEvidence { status: verified_archive.status, receipt: derived_receipt, signer: identity.pubkey_b64 })
}

fn build_receipt(archive: &VerifiedArchive) -> Value {
    control::build_receipt(&archive.status, &archive.program, archive.output.clone())
        .map_or(Value::Null, |receipt| receipt.to_value())
}
