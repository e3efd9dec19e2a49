//! Finding the package that fits a box.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cli::failure::{Failure, Result};
use crate::cli::remote::Destination;

/// Where apt leaves the package from which this machine's Holdfast was installed.
const APT_ARCHIVES: &str = "/var/cache/apt/archives";

/// As the package of this very build is called, in which a pre-release has `~` for `-`.
fn own_name(architecture: &str) -> String {
    format!("holdfast_{}_{architecture}.deb", env!("CARGO_PKG_VERSION").replace('-', "~"))
}

fn architecture_in_name(file: &Path) -> Option<&str> {
    Some(file.file_name()?.to_str()?.strip_prefix("holdfast_")?.strip_suffix(".deb")?.rsplit_once('_')?.1)
}

/// The package of this version that lies beside this program, where `packaging/build --arch` puts it, or in apt's cache.
pub fn nearby(architecture: &str) -> Option<PathBuf> {
    let beside = std::env::current_exe().ok().and_then(|program| program.parent().map(Path::to_owned));
    let cross_built = beside.as_ref().map(|dir| dir.with_file_name(format!("dist-{architecture}")));
    let places = beside.into_iter().chain(cross_built).chain([APT_ARCHIVES.into()]);
    places.map(|dir| dir.join(own_name(architecture))).find(|file| file.is_file())
}

/// The file that `--package` names, or the one for the box in the directory that it names.
pub fn given(path: &Path, host: &Destination, architecture: &str) -> Result<PathBuf> {
    let unread = |error| Failure::usage(format!("cannot read {}: {error}", path.display()));
    if !fs::metadata(path).map_err(unread)?.is_dir() {
        return match architecture_in_name(path).filter(|named| *named != architecture) {
            Some(named) => Err(needed(host, architecture, &format!("{} is for {named}", path.display()))),
            None => Ok(path.to_owned()),
        };
    }
    let files = fs::read_dir(path).map_err(unread)?.flatten().map(|entry| entry.path());
    let mut fitting: Vec<_> = files.filter(|file| architecture_in_name(file) == Some(architecture)).collect();
    if fitting.len() > 1 && fitting.iter().any(|file| file.ends_with(own_name(architecture))) {
        fitting.retain(|file| file.ends_with(own_name(architecture)));
    }
    match &fitting[..] {
        [only] => Ok(only.clone()),
        [] => Err(needed(host, architecture, &format!("{} has no package for it", path.display()))),
        _ => Err(Failure::usage(format!("{} has several packages for {architecture}; name one", path.display()))),
    }
}

pub fn needed(host: &Destination, architecture: &str, why_not: &str) -> Failure {
    Failure::refused(format!(
        "{host} is {architecture} and needs {}, but {why_not}\n\
         Give that file with --package. `packaging/build --arch {architecture}` makes it.",
        own_name(architecture)
    ))
}
