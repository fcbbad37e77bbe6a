//! The server's TLS certificate, loaded from PEM files or self-signed.

use std::{io, sync::Arc};

use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// A certificate chain and its private key, as PEM.
pub struct TlsCredentials {
    pub certificate: String,
    pub key: String,
}

#[allow(deprecated, reason = "rustls prefers aws-lc, which takes a C build of several minutes")]
fn create_crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Installs the process-wide rustls provider, without which building an HTTP or gRPC client panics. `main` calls this
/// for every crate, and [`Client::new`](crate::client::Client::new) calls it for programs that use only the client.
pub fn install_crypto_provider() {
    // The only error is that a provider is installed already.
    let _ = create_crypto_provider().install_default();
}

impl TlsCredentials {
    /// Generates a self-signed certificate for `hosts`, which are host names or IP addresses.
    pub fn generate_self_signed(hosts: Vec<String>) -> io::Result<Self> {
        let certified_key = rcgen::generate_simple_self_signed(hosts).map_err(io::Error::other)?;
        Ok(Self { certificate: certified_key.cert.pem(), key: certified_key.signing_key.serialize_pem() })
    }

    pub fn build_server_config(&self) -> io::Result<Arc<rustls::ServerConfig>> {
        let build_error =
            |problem: &str, error: &dyn std::fmt::Display| io::Error::other(format!("the TLS {problem}: {error}"));
        let chain: Result<_, _> = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).collect();
        let chain = chain.map_err(|error| build_error("certificate is not PEM", &error))?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .map_err(|error| build_error("key is not PEM", &error))?;
        let builder = rustls::ServerConfig::builder_with_provider(create_crypto_provider().into())
            .with_safe_default_protocol_versions();
        let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        config.map(Arc::new).map_err(|error| build_error("certificate and key cannot be used", &error))
    }
}
