//! The name of an image in a registry, written out in full.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

/// One part of a repository's path.
pub const COMPONENT: &str = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
const DEFAULT_REGISTRY: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// With its registry.
    repository: String,
    /// `:TAG` or `@DIGEST`.
    version: String,
}

impl Reference {
    /// As Docker reads it, so that the meaning does not depend on a host's list of registries to search.
    pub fn parse(text: &str) -> Result<Self, String> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            let host = r"[A-Za-z0-9][A-Za-z0-9-]*";
            let registry = format!(r"(?:localhost|{host}(?:\.{host})+|\[[0-9a-fA-F:]+\])(?::[0-9]+)?|{host}:[0-9]+");
            let tag = "[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}";
            let form = format!("^(?:({registry})/)?({COMPONENT}(?:/{COMPONENT})*)(:{tag})?(@sha256:[0-9a-f]{{64}})?$");
            Regex::new(&form).expect("the pattern is fixed")
        });
        let text = text.trim();
        let Some(parts) = FORM.captures(text.strip_prefix("docker://").unwrap_or(text)) else {
            return Err("this is not an image's name; write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:…, with NAME in lower case".into());
        };
        let part = |index| parts.get(index).map(|found| found.as_str());
        let registry = part(1).unwrap_or(DEFAULT_REGISTRY);
        let path = &parts[2];
        let namespace = if registry == DEFAULT_REGISTRY && !path.contains('/') { "library/" } else { "" };
        let version = part(4).or(part(3)).unwrap_or(":latest").to_owned();
        Ok(Self { repository: format!("{registry}/{namespace}{path}"), version })
    }

    /// podman gives such a name to an image that was built on the host.
    pub fn is_local(&self) -> bool {
        self.repository.starts_with("localhost/")
    }

    pub fn has_digest(&self) -> bool {
        self.version.starts_with('@')
    }

    pub fn with_digest(&self, digest: &str) -> Self {
        Self { repository: self.repository.clone(), version: format!("@{digest}") }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.repository, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_written_out_as_docker_reads_it() {
        let digest = format!("@sha256:{}", "0".repeat(64));
        for (typed, full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            (" grafana/loki:3.1\n", "docker.io/grafana/loki:3.1"),
            ("docker://ghcr.io/a/b-c/d:V1", "ghcr.io/a/b-c/d:V1"),
            ("registry:5000/app", "registry:5000/app:latest"),
            ("dir:etc", "docker.io/library/dir:etc"),
            (&format!("127.0.0.1:5000/app:1{digest}"), &format!("127.0.0.1:5000/app{digest}")),
        ] {
            assert_eq!(Reference::parse(typed).unwrap().to_string(), full);
        }
    }

    #[test]
    fn a_name_is_never_an_option_or_a_path() {
        for typed in ["", "--help", "a b", "a\nb", "App", "dir:/etc", "https://ghcr.io/a", "../a", "a@sha256:0", "a:"] {
            assert!(Reference::parse(typed).is_err(), "{typed:?}");
        }
    }
}
