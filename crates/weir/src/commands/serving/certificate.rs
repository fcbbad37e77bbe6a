//! The server's TLS certificate: either configured in `weir.toml`, or self-signed.

use std::{
    fs,
    io::Write,
    net::IpAddr,
    path::{Path, PathBuf},
};

use weir_engine::StateDirectory;
use weir_server::tls::TlsCredentials;
use weir_spec::Digest;

use crate::{
    config::WeirConfig,
    error::{CliError, Result},
};

fn read_credentials(certificate_path: &Path, key_path: &Path) -> Result<TlsCredentials> {
    let read_file =
        |path: &Path| fs::read_to_string(path).map_err(|error| CliError::usage(format!("{}: {error}", path.display())));
    Ok(TlsCredentials { certificate: read_file(certificate_path)?, key: read_file(key_path)? })
}

pub(super) fn load_configured_credentials(config: &WeirConfig) -> Result<Option<TlsCredentials>> {
    let files = config.server.tls.as_ref();
    files
        .map(|files| {
            read_credentials(&config.base_directory.join(&files.certificate), &config.base_directory.join(&files.key))
        })
        .transpose()
}

/// Returns self-signed credentials and the certificate's path. They are stored in `state_directory`, so that clients
/// continue to trust the certificate until the server's host names change.
pub(super) fn load_or_create_self_signed_credentials(
    state_directory: &StateDirectory,
    address: IpAddr,
    config: &WeirConfig,
) -> Result<(TlsCredentials, PathBuf)> {
    let mut hosts = vec!["localhost".to_owned(), "127.0.0.1".into(), "::1".into(), address.to_string()];
    hosts.extend(config.server.hosts.iter().cloned());
    let stem = state_directory.path().join(format!("tls-{:.8}", Digest::hash_canonical_json(&hosts).to_hex()));
    let certificate_path = stem.with_extension("crt");
    let key_path = stem.with_extension("key");
    if !certificate_path.exists() {
        let credentials = TlsCredentials::generate_self_signed(hosts)?;
        // A temporary file is readable only by its owner. The certificate is written last: its existence implies
        // that both files exist.
        for (path, text) in [(&key_path, credentials.key), (&certificate_path, credentials.certificate)] {
            let mut file = tempfile::NamedTempFile::new_in(state_directory.path())?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(path).map_err(|persist_error| persist_error.error)?;
        }
    }
    Ok((read_credentials(&certificate_path, &key_path)?, certificate_path))
}
