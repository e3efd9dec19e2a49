//! podman's images and networks. Containers themselves are run by their systemd units.

mod inspected;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

pub use self::inspected::{Config, Inspected, is_anonymous_volume};
use super::process::Run;
use crate::model::Cancel;

/// On the networks that a container's unit has made.
pub const NETWORK_LABEL: &str = "made-by=holdfast";
/// Starts the name of each container's unit, so that one called `nginx` cannot take the place of nginx's own unit.
pub const UNIT_PREFIX: &str = "holdfast-container-";
/// The files that change when an image comes, goes or is renamed, for each storage driver in its default place.
pub const IMAGE_LISTS: [&str; 4] = [
    "/var/lib/containers/storage/overlay-images/images.json",
    "/var/lib/containers/storage/btrfs-images/images.json",
    "/var/lib/containers/storage/zfs-images/images.json",
    "/var/lib/containers/storage/vfs-images/images.json",
];
/// Where podman's settings, certificates and root's credentials for registries are.
pub const SETTINGS: [&str; 3] = ["/etc/containers", "/root/.config/containers", "/root/.docker"];

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Image {
    /// The digest of its configuration, which covers its layers.
    pub id: String,
    /// The digest under which a registry has it.
    #[serde(default)]
    pub digest: String,
    #[serde(default)]
    names: Option<Vec<String>>,
}

impl Image {
    pub fn names(&self) -> &[String] {
        self.names.as_deref().unwrap_or_default()
    }

    /// By one of its names, or its id.
    pub fn is_called(&self, name: &str) -> bool {
        self.id == name.strip_prefix("sha256:").unwrap_or(name) || self.names().iter().any(|own| own == name)
    }
}

pub struct Container {
    /// The id of its image.
    pub image: String,
    /// The systemd unit that runs it, or nothing.
    pub unit: String,
}

pub fn is_installed() -> bool {
    ["/usr/bin/podman", "/usr/local/bin/podman"].iter().any(|path| Path::new(path).exists())
}

pub struct Podman<'a> {
    pub timeout: Duration,
    pub cancel: &'a Cancel,
}

impl Podman<'_> {
    fn command(&self, arguments: &[&str]) -> Run {
        let mut run = Run::new(["podman"].iter().chain(arguments).copied(), self.timeout);
        // The same credentials count under the agent, `sudo` and a login.
        run.env.push(("HOME".into(), "/root".into()));
        run
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.command(arguments).succeed(self.cancel)?.stdout).into_owned())
    }

    /// None if podman is not installed.
    pub fn images(&self) -> Result<Vec<Image>> {
        if !is_installed() {
            return Ok(Vec::new());
        }
        serde_json::from_str(&self.run(&["images", "--all", "--format=json"])?).context("cannot read podman's images")
    }

    /// `reference` names a registry. The image is given the name `tag`.
    pub fn pull(&self, reference: &str, tag: impl Fn(&str) -> String) -> Result<Image> {
        let pull = || {
            let printed = self.run(&["pull", "--quiet", &format!("docker://{reference}")])?;
            Ok(printed.lines().last().into_iter().map(String::from).collect())
        };
        self.add(pull, tag).context("the image cannot be pulled")
    }

    /// As `pull`, from an uncompressed archive.
    pub fn load(&self, archive: &Path, tag: impl Fn(&str) -> String) -> Result<Image> {
        let load = || {
            let printed = self.run(&["load", "--quiet", "--input", &archive.to_string_lossy()])?;
            let names = printed.lines().filter_map(|line| line.strip_prefix("Loaded image")?.split_once(": "));
            Ok(names.flat_map(|(_, names)| names.split(',')).map(|name| name.trim().to_owned()).collect())
        };
        self.add(load, tag).context("the archive cannot be loaded")
    }

    /// `fetch` gives the names or ids of what it has fetched. The names that come with the image are taken off again,
    /// since they would keep it on the disk after Holdfast has let it go.
    fn add(&self, fetch: impl FnOnce() -> Result<Vec<String>>, tag: impl Fn(&str) -> String) -> Result<Image> {
        let known: BTreeSet<String> = self.images()?.iter().flat_map(Image::names).cloned().collect();
        let fetched = fetch()?;
        let mut images = self.images()?;
        images.retain(|image| fetched.iter().any(|name| image.is_called(name)));
        images.dedup_by(|one, next| one.id == next.id);
        let [image] = &images[..] else { bail!("it holds {} images, and a container needs just one", images.len()) };
        self.tag(&image.id, &tag(&image.id))?;
        for name in image.names().iter().filter(|name| !known.contains(*name)) {
            self.untag(&image.id, name)?;
        }
        Ok(image.clone())
    }

    pub fn tag(&self, id: &str, name: &str) -> Result<()> {
        self.run(&["tag", id, name]).map(drop)
    }

    pub fn untag(&self, id: &str, name: &str) -> Result<()> {
        self.run(&["untag", id, name]).map(drop)
    }

    /// Removes a name, and with its last name the image, unless a container uses it.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.run(&["rmi", "--ignore", name]).map(drop)
    }

    /// Removes those with [`NETWORK_LABEL`] that no container uses.
    pub fn remove_unused_networks(&self) -> Result<()> {
        self.run(&["network", "prune", "--force", &format!("--filter=label={NETWORK_LABEL}")]).map(drop)
    }

    pub fn container(&self, name: &str) -> Result<Option<Container>> {
        let format = r#"--format={{.Name}} {{.Image}} {{index .Config.Labels "PODMAN_SYSTEMD_UNIT"}}"#;
        let finished = self.command(&["container", "inspect", format, name]).finish(self.cancel)?;
        let printed = String::from_utf8_lossy(&finished.stdout);
        let mut words = printed.split_whitespace().map(String::from);
        // podman also finds a container by the start of its id.
        if words.next().as_deref() != Some(name) {
            return Ok(None);
        }
        let image = words.next().unwrap_or_default();
        Ok(Some(Container { image, unit: words.next().unwrap_or_default() }))
    }

    pub fn is_running(&self, name: &str) -> Result<bool> {
        let inspect = self.command(&["container", "inspect", "--format={{.Name}} {{.State.Running}}", name]);
        Ok(inspect.finish(self.cancel)?.stdout.trim_ascii() == format!("{name} true").as_bytes())
    }

    /// A container, and the defaults of its image.
    pub fn inspect(&self, name: &str) -> Result<(Inspected, Config)> {
        let inspect = |what: &str, name: &str| -> Result<Inspected> {
            let all: Vec<_> = serde_json::from_str(&self.run(&[what, "inspect", name])?)?;
            all.into_iter().next().context("podman has nothing to say of it")
        };
        self.container(name)?.context("podman has no container of this name")?;
        let container = inspect("container", name)?;
        let defaults = inspect("image", &container.image)?.config;
        Ok((container, defaults))
    }

    pub fn remove_container(&self, name: &str) -> Result<()> {
        self.run(&["rm", "--force", "--ignore", "--volumes", name]).map(drop)
    }
}

/// podman reads an archive several times, so it needs a file.
pub fn save_archive(archive: &mut dyn std::io::Read, path: &Path) -> Result<()> {
    let mut write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::io::copy(archive, &mut std::fs::File::create(path)?)
    };
    write().map(drop).with_context(|| format!("cannot unpack the archive to {}", path.display()))
}
