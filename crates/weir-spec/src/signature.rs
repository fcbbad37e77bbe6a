//! The Ed25519 signature of a bundle or of a run's evidence.

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::signature::{ED25519, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::Digest;

const ALGORITHM: &str = "ed25519";

#[derive(Debug, thiserror::Error)]
pub enum SignatureError {
    #[error("the signature does not match: the contents were changed after signing")]
    Mismatch,
    #[error("it is signed by {0}, which is not one of the trusted public keys")]
    UntrustedSigner(String),
}

/// A signature over a digest, with the signer's public key. It is serialized in signed bundles and in evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DigestSignature {
    pub algorithm: String,
    pub keyid: String,
    pub pubkey_b64: String,
    pub signature_hex: String,
}

impl DigestSignature {
    pub fn new(public_key: &[u8], signature: &[u8]) -> Self {
        Self {
            algorithm: ALGORITHM.into(),
            keyid: compute_key_id(public_key),
            pubkey_b64: BASE64_STANDARD.encode(public_key),
            signature_hex: hex::encode(signature),
        }
    }

    pub fn verify(&self, digest: Digest) -> Result<(), SignatureError> {
        let public_key = BASE64_STANDARD.decode(&self.pubkey_b64).unwrap_or_default();
        let signature = hex::decode(&self.signature_hex).unwrap_or_default();
        let is_valid = self.algorithm == ALGORITHM
            && self.keyid == compute_key_id(&public_key)
            && UnparsedPublicKey::new(&ED25519, &public_key).verify(&digest.0, &signature).is_ok();
        if is_valid { Ok(()) } else { Err(SignatureError::Mismatch) }
    }

    /// Requires the signer to be one of `public_keys`, which are in base64. An empty list allows any signer.
    pub fn require_signer(&self, public_keys: &[String]) -> Result<(), SignatureError> {
        if public_keys.is_empty() || public_keys.contains(&self.pubkey_b64) {
            return Ok(());
        }
        Err(SignatureError::UntrustedSigner(self.pubkey_b64.clone()))
    }
}

fn compute_key_id(public_key: &[u8]) -> String {
    Digest::hash_bytes(public_key).to_hex()[..16].into()
}
