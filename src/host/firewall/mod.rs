//! `table inet holdfast`: in the kernel now, and on disk with a unit that loads it at boot. No other table is touched.
//!
//! How nftables lists a rule differs between versions, so the table is not compared with the script. It is compared
//! with its own listing from just after it was loaded, whose digest ends the file.

pub mod neighbours;
mod ruleset;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

pub use self::ruleset::{TABLE, Zone, Zones, is_zone_name};
use super::fs::{self, Attributes, Put, Raced};
use super::process::Run;
use super::systemd::{self, Systemd};
use super::users::admin_tool;
use crate::model::{Cancel, Digest};

const SCRIPT: &str = "/etc/holdfast-firewall.nft";
const UNIT: &str = "/etc/systemd/system/holdfast-firewall.service";
/// Debian's nftables.service empties the whole ruleset when it starts, so ours follows each time.
const LINKS: [&str; 2] = [
    "/etc/systemd/system/sysinit.target.wants/holdfast-firewall.service",
    "/etc/systemd/system/nftables.service.wants/holdfast-firewall.service",
];
/// All that the firewall keeps on disk.
pub const FILES: [&str; 4] = [SCRIPT, UNIT, LINKS[0], LINKS[1]];
const LISTING_MARK: &str = "# listed as ";
const FILE_LIMIT: u64 = 256 << 20;

pub fn has_nft() -> bool {
    admin_tool("nft").starts_with('/')
}

fn unit() -> String {
    format!(
        "# Written by Holdfast from the site's `firewall` section. Edits are undone.
[Unit]
Description=Holdfast's firewall
DefaultDependencies=no
After=nftables.service
Before=network-pre.target sysinit.target
Wants=network-pre.target

[Service]
Type=oneshot
ExecStart={} -f {SCRIPT}

[Install]
WantedBy=sysinit.target nftables.service
",
        admin_tool("nft")
    )
}

fn file_text(zones: &Zones, listing: &Listing) -> String {
    format!("{}{LISTING_MARK}{}\n", ruleset::script(zones).text, listing.digest)
}

fn read(path: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(Path::new(path), FILE_LIMIT)?.unwrap_or_default()).into_owned())
}

/// The zones that were loaded last.
pub fn recorded() -> Result<Zones> {
    Ok(ruleset::zones_in(&read(SCRIPT)?))
}

pub struct Nft<'a> {
    pub timeout: Duration,
    pub cancel: &'a Cancel,
}

struct Listing {
    digest: Digest,
    rules: usize,
}

impl Nft<'_> {
    /// What about the table or its files is not as `zones` has it, if anything.
    pub fn damage(&self, zones: &Zones) -> Result<Option<&'static str>> {
        let (text, listing) = (read(SCRIPT)?, self.list()?);
        Ok(match listing {
            None if zones.is_empty() => None,
            None => Some("the table is gone"),
            Some(listing) if !text.ends_with(&format!("{LISTING_MARK}{}\n", listing.digest)) => {
                Some("the table was edited")
            }
            Some(listing) if text != file_text(zones, &listing) => Some("its file was edited"),
            Some(_) => (!loads_at_boot()?).then_some("it would not be loaded at boot"),
        })
    }

    /// Makes the table hold these zones and no more. With none, the table and its files go.
    pub fn load(&self, zones: &Zones) -> Result<()> {
        let script = ruleset::script(zones);
        if has_nft() {
            let mut run = Run::new([&admin_tool("nft"), "-f", "/dev/stdin"], self.timeout);
            run.stdin = Some(script.text.into_bytes());
            run.succeed(self.cancel)?;
        }
        if zones.is_empty() {
            return remove_files();
        }
        ensure!(has_nft(), "nft is not installed; declare the package nftables");
        // A table that was tampered with in this moment must not become the standard.
        let listing = self.list()?.filter(|listing| listing.rules == script.rules).ok_or(Raced)?;
        let text = file_text(zones, &listing);
        if read(SCRIPT)? != text {
            fs::write(Path::new(SCRIPT), text.as_bytes(), Attributes::default())?;
        }
        if loads_at_boot()? { Ok(()) } else { install_unit() }
    }

    fn list(&self) -> Result<Option<Listing>> {
        if !has_nft() {
            return Ok(None);
        }
        let mut run = Run::new([&admin_tool("nft"), "--json", "list", "table", "inet", TABLE], self.timeout);
        run.env.push(("LC_ALL".into(), "C".into()));
        let finished = run.finish(self.cancel)?;
        if !finished.status.success() {
            return if finished.tail.contains("No such file or directory") {
                Ok(None)
            } else {
                Err(finished.failure("nft"))
            };
        }
        let mut listing: Value = serde_json::from_slice(&finished.stdout).context("cannot read nft's listing")?;
        let Some(objects) = listing["nftables"].as_array_mut() else { bail!("nft's listing has no objects") };
        objects.retain(|object| object.get("metainfo").is_none());
        let bodies = objects.iter_mut().filter_map(Value::as_object_mut).flat_map(|object| object.values_mut());
        for body in bodies.filter_map(Value::as_object_mut) {
            body.remove("handle");
        }
        let rules = objects.iter().filter(|object| object.get("rule").is_some()).count();
        Ok(Some(Listing { digest: Digest::of(&serde_json::to_vec(objects)?), rules }))
    }
}

/// True as well where there is no systemd to load it.
fn loads_at_boot() -> Result<bool> {
    let linked = |link: &&str| std::fs::read_link(link).is_ok_and(|target| target == Path::new(UNIT));
    Ok(!systemd::is_running() || (LINKS.iter().all(linked) && !Path::new(UNIT).is_symlink() && read(UNIT)? == unit()))
}

fn install_unit() -> Result<()> {
    fs::write(Path::new(UNIT), unit().as_bytes(), Attributes::default())?;
    for link in LINKS {
        fs::put(Path::new(link), Put::Link { target: UNIT.into(), attributes: Attributes::default() })?;
    }
    tell_systemd();
    Ok(())
}

fn remove_files() -> Result<()> {
    let had_unit = Path::new(UNIT).exists();
    FILES.iter().rev().try_for_each(|path| fs::remove(Path::new(path)))?;
    if had_unit {
        fs::put(Path::new("/etc/systemd/system/nftables.service.wants"), Put::NothingIfEmpty)?;
        tell_systemd();
    }
    Ok(())
}

/// The next boot reads the files in any case, so a host with no D-Bus loses little.
fn tell_systemd() {
    if let Err(error) = Systemd::connect().and_then(|systemd| systemd.reload()) {
        tracing::warn!("{error:#}");
    }
}

pub fn sweep() -> Result<()> {
    FILES.iter().try_for_each(|path| fs::sweep(Path::new(path)))
}
