//! The options that name an etcd cluster and say how to reach it.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EtcdConfig {
    /// The one word `none` goes back to the local world.
    pub urls: Vec<String>,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Holds `user:password`.
    pub credentials: Option<PathBuf>,
    pub prefix: Option<String>,
}

impl EtcdConfig {
    /// In one spelling, or `None` for the local world.
    pub(super) fn checked(&self) -> Result<Option<Self>> {
        let urls: Vec<_> = self.urls.iter().map(|url| url.trim()).filter(|url| !url.is_empty()).collect();
        ensure!(!urls.is_empty(), "--etcd names no address; give one, or `none` for this node's own world");
        if matches!(urls[..], [word] if word.eq_ignore_ascii_case("none")) {
            return Ok(None);
        }
        ensure!(self.key.is_none() || self.cert.is_some(), "--etcd-key needs --etcd-cert");
        let urls = urls.into_iter().map(|url| self.address(url)).collect::<Result<_>>()?;
        Ok(Some(Self { urls, ..self.clone() }))
    }

    fn address(&self, text: &str) -> Result<String> {
        ensure!(!text.contains('@'), "an etcd address holds credentials; put them in a file, for --etcd-credentials");
        let secure = self.ca.is_some() || self.cert.is_some();
        let whole = match text.contains("://") {
            true => text.to_owned(),
            false => format!("{}://{text}", if secure { "https" } else { "http" }),
        };
        let url = Url::parse(&whole).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.with_context(|| format!("{text:?} is not an etcd address; write it as https://HOST:2379"))?;
        ensure!(!secure || url.scheme() == "https", "{text} would not use the certificates given; write https://");
        Ok(url.as_str().trim_end_matches('/').to_owned())
    }

    /// What every key starts with in etcd. It ends in `/`, so that the prefix `/a` does not take in the keys of `/ab`.
    pub(super) fn root(&self) -> String {
        format!("{}/", self.prefix.as_deref().unwrap_or("/holdfast").trim_end_matches('/'))
    }

    pub(super) fn is_same_world(&self, other: &Self) -> bool {
        self.root() == other.root() && self.urls.iter().any(|url| other.urls.contains(url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(urls: &[&str], ca: bool) -> Result<Option<Vec<String>>> {
        let urls = urls.iter().map(|&url| url.into()).collect();
        let config = EtcdConfig { urls, ca: ca.then(|| "/ca.pem".into()), ..EtcdConfig::default() };
        Ok(config.checked()?.map(|config| config.urls))
    }

    #[test]
    fn addresses_are_read_as_people_type_them() {
        assert_eq!(at(&[" a:2379", "HTTP://b:2379/", ""], false).unwrap().unwrap(), ["http://a:2379", "http://b:2379"]);
        assert_eq!(at(&["a:2379"], true).unwrap().unwrap(), ["https://a:2379"]);
        assert_eq!(at(&["None"], false).unwrap(), None);
    }

    #[test]
    fn a_bad_address_is_refused_without_showing_a_password() {
        let error = |url, ca| at(&[url], ca).unwrap_err().to_string();
        assert!(error("", false).contains("none"));
        assert!(error("unix:///run/etcd", false).contains("not an etcd address"));
        assert!(error("http://a:2379", true).contains("https://"));
        assert!(!error("https://root:hunter2@a:2379", false).contains("hunter2"));
    }
}
