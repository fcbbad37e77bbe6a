//! SSRF filter: prevents the caller of a served flow from directing an `http` step to a private address.
//!
//! Invariant: the checked address is the address of the connection, because the DNS resolver performs the check.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use reqwest::{
    Url,
    dns::{Addrs, Name, Resolve, Resolving},
};
use weir_spec::{
    Policy, Value,
    expr::{Expr, ExprKind, LogicalOperator},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AddressPolicy {
    AllowAll,
    PublicOnly,
}

/// The hosts for which a step may connect to private addresses.
pub(crate) struct SsrfFilter {
    /// `None` if the run is not served.
    allowed_hosts: Option<Vec<AllowedHost>>,
}

#[derive(Debug, PartialEq)]
struct AllowedHost {
    host: String,
    port: AllowedPort,
}

#[derive(Debug, PartialEq)]
enum AllowedPort {
    Any,
    /// The default port of the URL's scheme, so that a redirect from `http` to `https` is allowed.
    SchemeDefault,
    Exact(u16),
}

impl SsrfFilter {
    /// Allows `policy.allowed_hosts`, and the literal hosts in `url`, which is the step's unevaluated `url` expression.
    pub(crate) fn new(policy: &Policy, url: Option<&Expr>) -> Self {
        let allowed_hosts = policy.served.then(|| {
            let mut hosts: Vec<_> = policy.allowed_hosts.iter().filter_map(|entry| parse_allowed_host(entry)).collect();
            if let Some(url) = url {
                collect_literal_hosts(url, &mut hosts);
            }
            hosts
        });
        Self { allowed_hosts }
    }

    /// Returns the address policy for `url`. Fails for a disallowed private IP literal, which bypasses the resolver.
    pub(crate) fn check_url(&self, url: &Url) -> Result<AddressPolicy, PrivateAddressError> {
        let host = url.host_str().unwrap_or_default();
        let matches_url = |allowed: &AllowedHost| {
            allowed.host == host
                && match allowed.port {
                    AllowedPort::Any => true,
                    AllowedPort::SchemeDefault => url.port().is_none(),
                    AllowedPort::Exact(port) => url.port_or_known_default() == Some(port),
                }
        };
        if self.allowed_hosts.as_ref().is_none_or(|hosts| hosts.iter().any(matches_url)) {
            return Ok(AddressPolicy::AllowAll);
        }
        match host.trim_matches(['[', ']']).parse() {
            Ok(address) if !is_public_address(address) => Err(PrivateAddressError),
            _ => Ok(AddressPolicy::PublicOnly),
        }
    }
}

fn parse_allowed_host(entry: &str) -> Option<AllowedHost> {
    let port =
        entry.rsplit_once(':').and_then(|(_, port)| port.parse().ok()).map_or(AllowedPort::Any, AllowedPort::Exact);
    Some(AllowedHost { host: Url::parse(&format!("http://{entry}")).ok()?.host_str()?.to_owned(), port })
}

fn collect_literal_hosts(url: &Expr, hosts: &mut Vec<AllowedHost>) {
    match &url.kind {
        ExprKind::Literal(Value::Text(literal)) => hosts.extend(parse_literal_host(&format!("{literal}/"))),
        ExprKind::Interpolation(parts) => {
            if let Some(ExprKind::Literal(Value::Text(prefix))) = parts.first().map(|part| &part.kind) {
                hosts.extend(parse_literal_host(prefix));
            }
        }
        ExprKind::Ternary(parts) => {
            for arm in &parts[1..] {
                collect_literal_hosts(arm, hosts);
            }
        }
        ExprKind::Chain(LogicalOperator::Coalesce, operands) => {
            for operand in operands.iter() {
                collect_literal_hosts(operand, hosts);
            }
        }
        _ => {}
    }
}

/// Returns the host of every URL that begins with `prefix`, or `None` if a suffix could change the host.
fn parse_literal_host(prefix: &str) -> Option<AllowedHost> {
    let after_scheme = prefix.split_once("://")?.1;
    let url = Url::parse(prefix).ok()?;
    let port = match (after_scheme.contains(['/', '?', '#']), after_scheme.ends_with(':')) {
        (true, _) => url.port().map_or(AllowedPort::SchemeDefault, AllowedPort::Exact),
        (false, true) => AllowedPort::Any,
        (false, false) => return None,
    };
    Some(AllowedHost { host: url.host_str()?.to_owned(), port })
}

fn is_public_address(address: IpAddr) -> bool {
    let is_public_ipv4 =
        |high: u16, low: u16| is_public_address(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let is_reserved =
                matches!(v4.octets(), [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]);
            !(is_reserved || v4.is_loopback() || v4.is_private() || v4.is_link_local())
        }
        // NAT64 and 6to4 embed an IPv4 address; all other globally routable addresses are in 2000::/3.
        IpAddr::V6(v6) => match v6.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => is_public_ipv4(high, low),
            [first, ..] => first >> 13 == 1,
        },
    }
}

#[derive(Debug)]
pub(crate) struct PrivateAddressError;

impl fmt::Display for PrivateAddressError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(
            "the host is a private address, which a served flow may access only if the host is a literal in the \
             step's `url` or is listed in the deployment's `allowed_hosts`",
        )
    }
}

impl std::error::Error for PrivateAddressError {}

pub(super) struct PublicAddressResolver;

impl Resolve for PublicAddressResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let addresses = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let public: Vec<SocketAddr> = addresses.filter(|address| is_public_address(address.ip())).collect();
            if public.is_empty() { Err(PrivateAddressError.into()) } else { Ok(Box::new(public.into_iter()) as Addrs) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // These tests only classify URLs: they perform no DNS lookup and open no connection.
    #[test]
    fn private_address_is_permitted_only_for_allowed_hosts() {
        // (the step's `url` expression, the requested URL, whether the request is allowed)
        let cases = [
            ("http://127.0.0.1:81/a", "http://127.0.0.1:81/b", true),
            ("http://127.0.0.1:81", "http://127.0.0.1:82/", false),
            ("http://10.0.0.1/${{ inputs.x }}", "https://10.0.0.1/", true),
            ("http://127.0.0.1:${{ inputs.x }}/", "http://127.0.0.1:82/", true),
            ("http://127.0.0.1:${{ inputs.x }}/", "http://127.0.0.1:1@10.0.0.1/", false),
            ("http://10.0.0.1${{ inputs.x }}", "http://10.0.0.1/", false),
            ("${{ inputs.x ?? 'http://10.0.0.1' }}", "http://10.0.0.1/", true),
            ("${{ inputs.x }}", "http://10.9.9.9:5/", true),
            ("${{ inputs.x }}", "http://10.8.8.8:80/", true),
            ("${{ inputs.x }}", "http://10.8.8.8:81/", false),
        ];
        let policy =
            Policy { served: true, allowed_hosts: vec!["10.9.9.9".into(), "10.8.8.8:80".into()], secrets: None };
        for (url_template, requested_url, is_allowed) in cases {
            let filter = SsrfFilter::new(&policy, Some(&Expr::from_template(&url_template.into()).unwrap()));
            assert_eq!(
                filter.check_url(&requested_url.parse().unwrap()).is_ok(),
                is_allowed,
                "{url_template} -> {requested_url}"
            );
        }
    }

    #[test]
    fn private_address_is_rejected_in_every_notation() {
        let filter = SsrfFilter::new(&Policy { served: true, ..Policy::default() }, None);
        let is_rejected = |host: &str| filter.check_url(&format!("http://{host}/").parse().unwrap()).is_err();
        let v4 = ["0", "2130706433", "0x7f.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1"];
        let v6 =
            ["[::]", "[::1]", "[::ffff:127.0.0.1]", "[fd00::1]", "[fe80::1]", "[64:ff9b::a00:1]", "[2002:7f00:1::]"];
        for host in v4.into_iter().chain(v6) {
            assert!(is_rejected(host), "{host}");
        }
        for host in ["203.0.113.1", "[2001:db8::1]", "example.test"] {
            assert!(!is_rejected(host), "{host}");
        }
    }
}
