//! Encrypts the secrets that steps return, with ChaCha20-Poly1305 and a key that is outside the database.
//!
//! The nonce is an HMAC of the plaintext, so equal secrets have equal ciphertexts. A resume compares a step's input with
//! its earlier input, and a random nonce would make it repeat the effect of a step whose token is unchanged.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf, hmac,
    rand::{self, SystemRandom},
};
use weir_spec::{FailureCode, Value, secret_fields::EncryptedSecret};

use crate::{
    env_vars::WEIR_ENCRYPTION_KEY,
    error::{Result, ToolError},
    limits::MIN_ENCRYPTION_KEY_CHARS,
    system::read_non_empty_env_var,
};

/// How a run encrypts the secrets that its steps return.
#[derive(Clone, Debug)]
pub struct EncryptionConfig {
    /// Holds the key if `WEIR_ENCRYPTION_KEY` is unset, and is created on first use. `None` on a cluster, whose workers
    /// share no files.
    pub key_file: Option<PathBuf>,
    /// Whether a field that the flow uses as a credential is encrypted, although no schema declares it a secret.
    pub covers_undeclared_fields: bool,
}

pub(super) struct EncryptionKey {
    cipher: LessSafeKey,
    nonce_key: hmac::Key,
}

impl EncryptionKey {
    /// `source` names the origin of `text` in the error message. The labels are part of the stored format.
    fn derive_from_text(text: &str, source: &str) -> Result<Self> {
        if text.trim().chars().count() < MIN_ENCRYPTION_KEY_CHARS {
            let message = format!(
                "{source} has fewer than {MIN_ENCRYPTION_KEY_CHARS} characters; generate a key with `openssl rand -base64 32`"
            );
            return Err(ToolError::permanent(FailureCode::MissingSecret, message));
        }
        let root_key = hkdf::Salt::new(hkdf::HKDF_SHA256, b"weir secret 1").extract(text.trim().as_bytes());
        let length_note = "HKDF can produce 32 bytes";
        let cipher_key = UnboundKey::from(root_key.expand(&[b"cipher"], &CHACHA20_POLY1305).expect(length_note));
        let nonce_key = root_key.expand(&[b"nonce"], hmac::HMAC_SHA256).expect(length_note).into();
        Ok(Self { cipher: LessSafeKey::new(cipher_key), nonce_key })
    }

    /// Returns `None` if `WEIR_ENCRYPTION_KEY` is unset.
    fn read_from_environment() -> Result<Option<Self>> {
        let text = read_non_empty_env_var(WEIR_ENCRYPTION_KEY);
        text.map(|text| Self::derive_from_text(&text, WEIR_ENCRYPTION_KEY)).transpose()
    }

    /// Returns `None` if `path` does not exist.
    fn read_from_file(path: &Path) -> Result<Option<Self>> {
        match fs::read_to_string(path) {
            Ok(text) => Self::derive_from_text(&text, &path.to_string_lossy()).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(ToolError::from_io(&format!("read {}", path.display()), error)),
        }
    }

    pub(super) fn encrypt_secret(&self, label: &str, plaintext: &str) -> Value {
        let digest = hmac::sign(&self.nonce_key, plaintext.as_bytes());
        let nonce: [u8; NONCE_LEN] = *digest.as_ref().first_chunk().expect("a digest is longer than a nonce");
        let mut sealed = plaintext.as_bytes().to_vec();
        self.cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .expect("a step's output is far below the cipher's size limit");
        EncryptedSecret { label, ciphertext: &STANDARD.encode([&nonce[..], &sealed].concat()) }.to_value()
    }

    /// Returns `None` if another key encrypted `secret`.
    fn decrypt_secret(&self, secret: EncryptedSecret) -> Option<String> {
        let mut bytes = STANDARD.decode(secret.ciphertext).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let plaintext = self.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed).ok()?;
        str::from_utf8(plaintext).ok().map(str::to_owned)
    }
}

/// Durably creates the key file `path`, unless another process creates it first.
fn create_key_file(path: &Path) -> io::Result<()> {
    let key = rand::generate::<[u8; 32]>(&SystemRandom::new()).map_err(|_| io::Error::other("no random source"))?;
    let directory = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(file, "{}", STANDARD.encode(key.expose()))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => File::open(directory)?.sync_all(),
    }
}

impl EncryptionConfig {
    /// Returns the key for new secrets, or `None` if there is neither the variable nor a key file's path.
    pub(super) fn load_or_create_key(&self) -> Result<Option<EncryptionKey>> {
        let path = match (EncryptionKey::read_from_environment()?, &self.key_file) {
            (None, Some(path)) => path,
            (key, _) => return Ok(key),
        };
        if !path.exists() {
            create_key_file(path).map_err(|error| ToolError::from_io(&format!("create {}", path.display()), error))?;
        }
        EncryptionKey::read_from_file(path)
    }

    /// Tries both keys, so that setting `WEIR_ENCRYPTION_KEY` does not strand the runs that used the key file.
    pub(crate) fn decrypt_secret(&self, secret: EncryptedSecret) -> Result<String> {
        let mut plaintext = EncryptionKey::read_from_environment()?.and_then(|key| key.decrypt_secret(secret));
        if let (None, Some(path)) = (&plaintext, &self.key_file) {
            plaintext = EncryptionKey::read_from_file(path)?.and_then(|key| key.decrypt_secret(secret));
        }
        plaintext.ok_or_else(|| {
            let file_help = self.key_file.as_ref().map(|path| format!(", or restore {}", path.display()));
            let message = format!(
                "the secret {} was encrypted with a key that this process lacks; set {WEIR_ENCRYPTION_KEY} to that key{}",
                secret.label,
                file_help.unwrap_or_default()
            );
            ToolError::permanent(FailureCode::MissingSecret, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_encrypting_key_decrypts_an_unmodified_secret() {
        let [key, other_key] = ["a", "b"].map(|seed| EncryptionKey::derive_from_text(&seed.repeat(32), "").unwrap());
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..50 {
            let plaintext: String = (0..rng.usize(..40)).map(|_| rng.char(..)).collect();
            let value = key.encrypt_secret("a:b", &plaintext);
            assert_eq!(value, key.encrypt_secret("a:b", &plaintext));
            let Value::Secret(reference) = &value else { panic!("{value:?}") };
            let secret = EncryptedSecret::parse_reference(reference).unwrap();
            assert_eq!((secret.label, key.decrypt_secret(secret)), ("a:b", Some(plaintext)));
            assert_eq!(other_key.decrypt_secret(secret), None);
            assert_eq!(key.decrypt_secret(EncryptedSecret { ciphertext: &secret.ciphertext[4..], ..secret }), None);
        }
    }
}
