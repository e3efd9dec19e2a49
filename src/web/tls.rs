//! TLS from a given certificate.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::host::http;

/// PEM files.
#[derive(Clone, Debug)]
pub struct Tls {
    /// The server's certificate, then any intermediate ones.
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Tls {
    /// Also gives the server's own certificate, for the names in it.
    pub(super) fn load(&self) -> Result<(TlsAcceptor, CertificateDer<'static>)> {
        let (cert_path, key_path) = (self.cert.display(), self.key.display());
        let chain: Vec<_> = CertificateDer::pem_file_iter(&self.cert)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read the certificate in {cert_path}"))?;
        let own = chain.first().cloned().with_context(|| format!("{cert_path} holds no PEM certificate"))?;
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("cannot read an unencrypted PEM private key from {key_path}"))?;
        http::install_tls();
        let provider = CryptoProvider::get_default().context("TLS is not set up")?;
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .with_context(|| format!("cannot use the key in {key_path} with the certificate in {cert_path}"))?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok((TlsAcceptor::from(Arc::new(config)), own))
    }
}
