//! Lazily created HTTP clients, each with its own connection pool.

use std::sync::OnceLock;

use reqwest::{Client, Url, redirect};
use weir_spec::FailureCode;

use super::ssrf::{AddressPolicy, PublicAddressResolver};
use crate::{
    error::{Result, ToolError},
    limits, system,
};

/// Indexed by `AddressPolicy` and by TLS use: loading the system's root certificates is slower than most local
/// requests.
#[derive(Default)]
pub(crate) struct HttpClientCache([[OnceLock<std::result::Result<Client, String>>; 2]; 2]);

impl HttpClientCache {
    pub(crate) fn get_client(&self, url: &Url, address_policy: AddressPolicy) -> Result<&Client> {
        let uses_tls = url.scheme() == "https";
        let client = self.0[address_policy as usize][usize::from(uses_tls)]
            .get_or_init(|| build_client(address_policy, uses_tls));
        client.as_ref().map_err(|reason| {
            ToolError::permanent(FailureCode::Transport, format!("could not create the HTTP client: {reason}"))
        })
    }
}

fn build_client(address_policy: AddressPolicy, uses_tls: bool) -> std::result::Result<Client, String> {
    system::raise_nofile_limit_once();
    let mut builder = Client::builder()
        .user_agent(concat!("weir/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(limits::CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none());
    if !uses_tls {
        builder = builder.tls_certs_only([]);
    }
    if address_policy == AddressPolicy::PublicOnly {
        // A proxy would resolve the host name itself, bypassing `PublicAddressResolver`.
        builder = builder.dns_resolver(PublicAddressResolver).no_proxy();
    }
    builder.build().map_err(|error| super::request::find_root_cause(&error).to_string())
}
