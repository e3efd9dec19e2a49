//! The one way to make an HTTP client.

use reqwest::blocking::{Client, ClientBuilder};

const NO_CERTIFICATES: &str = "this host has no CA certificates, so it cannot verify an https server; \
    install the package ca-certificates first, by hand or with a revision that fetches nothing over https";

/// A client for `url`. For a plain `http://` address it loads no certificates, so it starts quickly and works on a
/// host that has none; it then cannot follow a redirect to `https://`.
pub fn builder(url: &str) -> ClientBuilder {
    install_tls();
    let builder = Client::builder().user_agent(concat!("holdfast/", env!("CARGO_PKG_VERSION")));
    let plain = url.get(..7).is_some_and(|scheme| scheme.eq_ignore_ascii_case("http://"));
    if plain { builder.tls_certs_only([]) } else { builder }
}

/// Comes before the first client, blocking or not.
pub fn install_tls() {
    // An error means that it is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that is built in")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Says why `url` cannot be asked, without repeating it.
pub fn check_url(url: &str) -> Result<(), String> {
    match reqwest::Url::parse(url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(()),
        _ => Err("this is not a web address; write one such as https://example.org/path".to_owned()),
    }
}

/// The cause of a failed request, without its address, which may hold a password or a token.
pub fn cause(error: reqwest::Error) -> anyhow::Error {
    if error.is_timeout() {
        return anyhow::anyhow!("no answer came in time");
    }
    let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
    // The verifier gives this error no type of its own.
    if cause.contains("No CA certificates") { anyhow::anyhow!(NO_CERTIFICATES) } else { anyhow::anyhow!(cause) }
}
