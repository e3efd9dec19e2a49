//! The `Host` and `Origin` checks, which keep pages of other sites from using a browser to reach the node.
//!
//! A name that somebody else controls can be pointed at this listener, so only names that the operator gave are
//! answered. An address cannot be pointed anywhere, so any is.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;

use crate::api::{Code, Error, Result};

pub struct Hosts {
    /// In lower case. Those that were given come first.
    names: Vec<String>,
    given: usize,
    certificate: Option<CertificateDer<'static>>,
}

/// A name or an address, without port, brackets or final dot.
fn bare(authority: &str) -> Option<String> {
    let authority: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
}

impl Hosts {
    pub fn new(node: &str, given: &[String], certificate: Option<CertificateDer<'static>>) -> Self {
        let mut names: Vec<_> = given.iter().filter_map(|name| bare(name.trim())).collect();
        let given = names.len();
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        names.extend(["localhost", node, &machine].into_iter().filter_map(bare));
        Self { names, given, certificate }
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<()> {
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let name = bare(host).ok_or_else(|| Error::bad_request("the request has no valid Host header"))?;
        if name.parse::<IpAddr>().is_err() && !self.names.contains(&name) && !self.is_certified(&name) {
            let message =
                format!("this node does not answer to the name {name}; start it with `--allowed-hosts {name}`");
            return Err(Error::new(Code::Forbidden, message));
        }
        match headers.get(header::ORIGIN).map(|origin| origin.to_str().unwrap_or_default()) {
            Some(origin) if !self.is_own(origin, host) => {
                Err(Error::new(Code::Forbidden, "the request comes from a page of another origin"))
            }
            _ => Ok(()),
        }
    }

    /// A proxy in front may end TLS, and may put the listener's address in `Host` in place of a name that was given.
    fn is_own(&self, origin: &str, host: &str) -> bool {
        let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
        authority.is_some_and(|authority| {
            authority.eq_ignore_ascii_case(host)
                || self.names[..self.given].iter().any(|name| authority.eq_ignore_ascii_case(name))
        })
    }

    fn is_certified(&self, name: &str) -> bool {
        let parsed = self.certificate.as_ref().and_then(|certificate| ParsedCertificate::try_from(certificate).ok());
        parsed
            .zip(ServerName::try_from(name).ok())
            .is_some_and(|(parsed, name)| verify_server_name(&parsed, &name).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(host: &str, origin: Option<&str>) -> bool {
        let mut headers = HeaderMap::new();
        headers.insert(header::HOST, host.parse().unwrap());
        headers.extend(origin.map(|origin| (header::ORIGIN, origin.parse().unwrap())));
        Hosts::new("edge-1", &["Status.Example".to_owned()], None).check(&headers).is_ok()
    }

    #[test]
    fn only_addresses_and_known_names_are_answered() {
        for host in
            ["127.0.0.1:7470", "[::1]:7470", "192.0.2.7", "LOCALHOST:1", "localhost.", "edge-1", "status.example"]
        {
            assert!(passes(host, None), "{host}");
        }
        for host in ["", "other.example", "localhost.other.example", "127.0.0.1.other.example", "other@localhost"] {
            assert!(!passes(host, None), "{host}");
        }
    }

    #[test]
    fn an_origin_must_be_the_node_itself_to_the_port() {
        for origin in ["http://localhost:7470", "https://localhost:7470", "https://status.example"] {
            assert!(passes("localhost:7470", Some(origin)), "{origin}");
        }
        for origin in ["null", "", "http://localhost", "http://localhost:8080", "https://status.example:8443"] {
            assert!(!passes("localhost:7470", Some(origin)), "{origin}");
        }
    }
}
