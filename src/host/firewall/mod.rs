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
/// The script is the record of the zones. Without it, a repair of one zone would unload those that are paused or wait.
const SPARE_SCRIPT: &str = "/var/lib/holdfast-firewall.nft";
const UNIT: &str = "/etc/systemd/system/holdfast-firewall.service";
/// Debian's nftables.service empties the whole ruleset when it starts, so ours follows each time.
const LINKS: [&str; 2] = [
    "/etc/systemd/system/sysinit.target.wants/holdfast-firewall.service",
    "/etc/systemd/system/nftables.service.wants/holdfast-firewall.service",
];
/// That unit also empties the ruleset when it is reloaded or stopped.
const DROP_IN: &str = super::unit_files::FIREWALL_DROP_IN;
/// All that the firewall keeps on disk.
pub const FILES: [&str; 6] = [SCRIPT, UNIT, LINKS[0], LINKS[1], DROP_IN, SPARE_SCRIPT];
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

fn drop_in() -> String {
    let load = format!("-{} -f {SCRIPT}", admin_tool("nft"));
    format!(
        "# Written by Holdfast from the site's `firewall` section. Edits are undone.
[Service]
ExecReload={load}
ExecStopPost={load}
"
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
    let text = read(SCRIPT)?;
    let zones = ruleset::zones_in(&text);
    if text.starts_with(&ruleset::script(&zones).text) {
        return Ok(zones);
    }
    let spare = ruleset::zones_in(&read(SPARE_SCRIPT)?);
    Ok(if spare.is_empty() { zones } else { spare })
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
        let text = read(SCRIPT)?;
        Ok(match self.list()? {
            None if zones.is_empty() => None,
            None => Some("the table is gone"),
            Some(_) if text.is_empty() => Some("its file is gone"),
            Some(listing) if !text.ends_with(&format!("{LISTING_MARK}{}\n", listing.digest)) => {
                Some("the table was edited")
            }
            Some(listing) if text != file_text(zones, &listing) => Some("its file was edited"),
            Some(_) if !loads_at_boot()? => Some("it would not be loaded at boot"),
            Some(_) if !outlasts_reload()? => Some("it would not outlast a reload of nftables"),
            Some(_) => (read(SPARE_SCRIPT)? != text).then_some("its file has no spare copy"),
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
        for path in [SCRIPT, SPARE_SCRIPT] {
            if read(path)? != text {
                fs::write(Path::new(path), text.as_bytes(), Attributes::default())?;
            }
        }
        if loads_at_boot()? && outlasts_reload()? { Ok(()) } else { install_unit() }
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

fn outlasts_reload() -> Result<bool> {
    Ok(!systemd::is_running() || read(DROP_IN)? == drop_in())
}

fn install_unit() -> Result<()> {
    fs::write(Path::new(DROP_IN), drop_in().as_bytes(), Attributes::default())?;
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
        for directory in [LINKS[1], DROP_IN].into_iter().filter_map(|path| Path::new(path).parent()) {
            fs::put(directory, Put::NothingIfEmpty)?;
        }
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
