//! What `podman inspect` says of a container, as far as a site can declare it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Inspected {
    /// The id of its image.
    pub image: String,
    pub image_name: String,
    pub config: Config,
    pub host_config: HostConfig,
    pub network_settings: NetworkSettings,
    pub state: State,
    mounts: Vec<Mount>,
}

/// Of a container, or the defaults of an image.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Config {
    pub cmd: Option<Vec<String>>,
    /// Each as `NAME=VALUE`.
    pub env: Option<Vec<String>>,
    pub user: String,
    /// The command line that made it.
    pub create_command: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HostConfig {
    pub network_mode: String,
    /// By `PORT/PROTOCOL`.
    port_bindings: Option<BTreeMap<String, Option<Vec<Binding>>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Binding {
    host_ip: String,
    host_port: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NetworkSettings {
    pub networks: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct State {
    pub running: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Mount {
    /// Of a volume; a path has none.
    name: Option<String>,
    source: String,
    destination: String,
    #[serde(rename = "RW")]
    is_writable: bool,
}

/// podman makes up such a name for a volume that is given none. It deletes that volume with any container that uses
/// it and is removed with its volumes, even one that asks for it by this name.
pub fn is_anonymous_volume(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

impl Inspected {
    pub fn has_anonymous_volume(&self) -> bool {
        self.mounts.iter().any(|mount| mount.name.as_deref().is_some_and(is_anonymous_volume))
    }

    /// Each as `--publish` takes it.
    pub fn ports(&self) -> Vec<String> {
        let publish = |port: &str, Binding { host_ip, host_port }: &Binding| {
            let address = match host_ip.as_str() {
                "" | "0.0.0.0" => String::new(),
                six if six.contains(':') => format!("[{six}]:"),
                four => format!("{four}:"),
            };
            format!("{address}{host_port}:{}", port.trim_end_matches("/tcp"))
        };
        let bindings = self.host_config.port_bindings.iter().flatten();
        bindings.flat_map(|(port, all)| all.iter().flatten().map(move |binding| publish(port, binding))).collect()
    }

    /// Each as `--volume` takes it. An anonymous one goes by its path, so that no container takes it along.
    pub fn volumes(&self) -> Vec<String> {
        let volume = |Mount { name, source, destination, is_writable }: &Mount| {
            let source = name.as_ref().filter(|name| !is_anonymous_volume(name)).unwrap_or(source);
            format!("{source}:{destination}{}", if *is_writable { "" } else { ":ro" })
        };
        let mut volumes: Vec<_> = self.mounts.iter().map(volume).collect();
        volumes.sort();
        volumes
    }
}
