//! Signed bundles: a bundle stored as a directory, with a manifest of its files and an Ed25519 signature of its digest.
//!
//! Invariant: [`read_signed_bundle`] returns exactly the bundle that was signed with the key in `identity.json`. The
//! caller decides whether to trust that key.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde::Deserialize;
use weir_spec::{
    Bundle, Digest,
    bundle::{BundleFiles, is_portable_path},
    digest::to_canonical_json,
    signature::{DigestSignature, SignatureError},
};

use crate::limits;

const MANIFEST_FILE_NAME: &str = "manifest.json";
const IDENTITY_FILE_NAME: &str = "identity.json";
const REQUIRED_FILES: [&str; 3] = ["spec.canonical.json", "preflight.json", "lockfile.json"];

#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is not an Ed25519 private key in PEM; create one with `weir keygen FILE`", .0.display())]
    InvalidKey(PathBuf),
    #[error(transparent)]
    SignatureMismatch(#[from] SignatureError),
    #[error("the signed bundle is invalid: {0}")]
    InvalidContents(String),
}

fn with_path_context(path: &Path) -> impl FnOnce(io::Error) -> SigningError {
    move |source| SigningError::Io { path: path.into(), source }
}

pub struct SigningKey {
    key_pair: Ed25519KeyPair,
    pkcs8: Vec<u8>,
}

impl SigningKey {
    pub fn generate() -> Self {
        /// An RFC 8410 private key, up to the seed. OpenSSL cannot read the newer format that `ring` writes.
        const PKCS8_HEADER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
        let seed = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
        let seed = seed.expect("the system has a source of randomness").expose();
        Self::from_pkcs8([PKCS8_HEADER, &seed].concat()).expect("every 32-byte seed is a valid key")
    }

    fn from_pkcs8(pkcs8: Vec<u8>) -> Option<Self> {
        Some(Self { key_pair: Ed25519KeyPair::from_pkcs8_maybe_unchecked(&pkcs8).ok()?, pkcs8 })
    }

    pub fn from_pem_file(path: &Path) -> Result<Self, SigningError> {
        let block = pem::parse(fs::read(path).map_err(with_path_context(path))?).ok();
        block
            .and_then(|block| Self::from_pkcs8(block.into_contents()))
            .ok_or_else(|| SigningError::InvalidKey(path.into()))
    }

    /// Writes the key to a new file at `path` with mode 0600. Fails if `path` exists.
    pub fn create_pem_file(&self, path: &Path) -> Result<(), SigningError> {
        let mut options = fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let text = pem::encode_config(&pem::Pem::new("PRIVATE KEY", &*self.pkcs8), config);
        let mut file = options.write(true).create_new(true).open(path).map_err(with_path_context(path))?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).map_err(|error| {
            let _ = fs::remove_file(path);
            with_path_context(path)(error)
        })
    }

    /// Returns the raw public key in base64, the format used in lists of trusted signers.
    pub fn encode_public_key(&self) -> String {
        BASE64_STANDARD.encode(self.key_pair.public_key())
    }

    pub fn sign_digest(&self, digest: Digest) -> DigestSignature {
        DigestSignature::new(self.key_pair.public_key().as_ref(), self.key_pair.sign(&digest.0).as_ref())
    }
}

pub struct SignedBundle {
    pub bundle: Bundle,
    pub signature: DigestSignature,
}

/// Returns whether `directory` has the layout of a signed bundle. Does not verify the signature.
pub fn is_signed_bundle(directory: &Path) -> bool {
    [MANIFEST_FILE_NAME, REQUIRED_FILES[0]].iter().all(|file| directory.join(file).is_file())
}

/// Atomically writes the directory `<name>@<digest>` under `parent`, and returns its path.
pub fn write_signed_bundle(
    bundle: &Bundle,
    name: &str,
    key: &SigningKey,
    parent: &Path,
) -> Result<PathBuf, SigningError> {
    let directory = parent.join(format!("{name}@{}", bundle.digest()));
    fs::create_dir_all(parent).map_err(with_path_context(parent))?;
    let staging = tempfile::tempdir_in(parent).map_err(with_path_context(parent))?;
    let staged_directory = staging.path().join("new");
    let manifest = bundle.build_manifest();
    let identity = to_canonical_json(&key.sign_digest(bundle.digest()));
    let files = bundle.files().iter().map(|(path, bytes)| (path.as_str(), &**bytes));
    for (path, bytes) in
        files.chain([(MANIFEST_FILE_NAME, manifest.as_bytes()), (IDENTITY_FILE_NAME, identity.as_bytes())])
    {
        let path = staged_directory.join(path);
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, bytes))
            .map_err(with_path_context(&path))?;
    }
    if read_signed_bundle(&directory).is_ok() {
        // `directory` already contains the same files, so only the signature can differ.
        fs::rename(staged_directory.join(IDENTITY_FILE_NAME), directory.join(IDENTITY_FILE_NAME))
            .map_err(with_path_context(&directory))?;
    } else {
        fs::rename(staged_directory, &directory).map_err(with_path_context(&directory))?;
    }
    Ok(directory)
}

/// Reads the signed bundle in `directory`. Verifies the files against the manifest, the manifest against the signature,
/// and the digest against the directory's name if the name contains a digest.
pub fn read_signed_bundle(directory: &Path) -> Result<SignedBundle, SigningError> {
    let mut files = read_files(directory)?;
    let build_missing_error = |path: &str| SigningError::InvalidContents(format!("`{path}` is missing"));
    let manifest = files.remove(MANIFEST_FILE_NAME).ok_or_else(|| build_missing_error(MANIFEST_FILE_NAME))?;
    let identity = files.remove(IDENTITY_FILE_NAME).ok_or_else(|| build_missing_error(IDENTITY_FILE_NAME))?;
    let identity: DigestSignature = serde_json::from_slice(&identity)
        .map_err(|error| SigningError::InvalidContents(format!("`{IDENTITY_FILE_NAME}` is not valid: {error}")))?;
    let bundle = Bundle::from_files(files);
    if Digest::hash_bytes(&manifest) != bundle.digest() {
        return Err(SigningError::InvalidContents(describe_manifest_mismatch(&manifest, bundle.files())));
    }
    if let Some(path) = REQUIRED_FILES.into_iter().find(|path| !bundle.files().contains_key(*path)) {
        return Err(build_missing_error(path));
    }
    identity.verify(bundle.digest())?;
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    if name.split_once("@sha256:").is_some_and(|(_, hex)| hex != bundle.digest().to_hex()) {
        return Err(SigningError::InvalidContents(format!(
            "the bundle's digest is {}, which differs from the digest in the directory name",
            bundle.digest()
        )));
    }
    Ok(SignedBundle { bundle, signature: identity })
}

fn read_files(directory: &Path) -> Result<BundleFiles, SigningError> {
    let mut files = BundleFiles::new();
    let mut total_bytes = 0;
    for entry in walkdir::WalkDir::new(directory).min_depth(1) {
        let entry = entry.map_err(|error| with_path_context(directory)(error.into()))?;
        if entry.file_type().is_dir() {
            continue;
        }
        let relative = entry.path().strip_prefix(directory).unwrap_or(entry.path());
        let path = relative.iter().map(|segment| segment.to_string_lossy()).collect::<Vec<_>>().join("/");
        if !entry.file_type().is_file() || !is_portable_path(&path) {
            return Err(SigningError::InvalidContents(format!(
                "`{path}` is a link, or has a name that is not allowed in a bundle"
            )));
        }
        let size = entry.metadata().map_err(|error| with_path_context(entry.path())(error.into()))?.len();
        total_bytes += size;
        // The manifest and the signature do not count toward the bundle's own limits.
        if total_bytes > 2 * limits::MAX_BUNDLE_BYTES as u64 || files.len() >= limits::MAX_BUNDLE_FILES + 2 {
            return Err(SigningError::InvalidContents("the directory exceeds the size limits of a bundle".into()));
        }
        files.insert(path, fs::read(entry.path()).map_err(with_path_context(entry.path()))?.into());
    }
    Ok(files)
}

/// Describes the first file that differs between `manifest` and `files`.
fn describe_manifest_mismatch(manifest: &[u8], files: &BundleFiles) -> String {
    /// An entry of the serialized `manifest.json`.
    #[derive(Deserialize)]
    struct ManifestEntry {
        path: String,
        sha256: String,
    }
    let entries: Vec<ManifestEntry> = serde_json::from_slice(manifest).unwrap_or_default();
    let manifest_paths: std::collections::BTreeSet<_> = entries.iter().map(|entry| &entry.path).collect();
    let changed = entries.iter().find_map(|entry| match files.get(&entry.path) {
        None => Some(format!("`{}` is missing", entry.path)),
        Some(bytes) => {
            (Digest::hash_bytes(bytes).to_hex() != entry.sha256).then(|| format!("`{}` was changed", entry.path))
        }
    });
    let added = || {
        files.keys().find(|path| !manifest_paths.contains(path)).map(|path| format!("`{path}` is not in the manifest"))
    };
    changed.or_else(added).unwrap_or_else(|| format!("`{MANIFEST_FILE_NAME}` was changed"))
}
