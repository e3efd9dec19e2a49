//! A kernel parameter, set now and at boot. Only a value that the kernel has accepted is set for boot.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Applied, Cx, Item, Kind, Relations, Step, Undoing};
use crate::host::batch::{each, shared};
use crate::host::{fs, sysctl};
use crate::model::{Capabilities, Change, Description, Field, FieldError, Fields, KindSchema, Shape, Subject};

/// The kernel gives no events about these.
const POLL: Duration = Duration::from_secs(60);

pub struct Sysctl;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setting {
    /// `None` if the kernel has no such key.
    now: Option<String>,
    at_boot: Option<String>,
}

impl Kind for Sysctl {
    type Spec = Setting;
    type Live = Setting;
    type Undo = Setting;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "sysctl",
        section: "sysctl",
        about: "Kernel parameters, set now and at boot.",
        name_is: "a key, such as net.ipv4.ip_forward",
        shorthand: Some("value"),
        capabilities: Capabilities::NONE,
        canonical,
        fields: &[
            Field::new("value", Shape::Text, "The value; several are separated by spaces."),
            Field::new("at_boot", Shape::Bool, "Whether Holdfast sets it at boot too, as it does by default."),
        ],
    };

    fn parse(&self, _: &str, fields: &Fields) -> Result<Setting, Vec<FieldError>> {
        let value = fields.text("value").ok_or_else(|| vec![FieldError::whole("a sysctl needs a `value`")])?;
        let value = Some(value.split_whitespace().collect::<Vec<_>>().join(" "));
        Ok(Setting { now: value.clone(), at_boot: value.filter(|_| fields.bool("at_boot") != Some(false)) })
    }

    fn relations(&self, _: &str, _: &Fields) -> Result<Relations, Vec<FieldError>> {
        let watches = vec![Subject::path(sysctl::BOOT_FILE)];
        Ok(Relations { watches, locks: vec!["sysctl".into()], ..Relations::default() })
    }

    fn observe(&self, _: &Cx, items: &[Item<Setting>]) -> Vec<Result<Setting>> {
        each(sysctl::at_boot(), items, |at_boot, item| {
            Ok(Setting { now: sysctl::get(item.name)?, at_boot: at_boot.get(item.name).cloned() })
        })
    }

    fn diff(&self, item: &Item<Setting>, live: &Setting) -> Result<Option<Change>> {
        let mut change = difference(item.spec, live);
        if let (Some(change), None) = (&mut change, &live.now) {
            change.warnings.push("the kernel has no such key yet".into());
        }
        Ok(change)
    }

    fn describe(&self, item: &Item<Setting>, live: &Setting) -> Description {
        let agrees = |wanted, value| if same(wanted, value) { "as declared" } else { "other" }.to_owned();
        let Setting { now, at_boot } = item.spec;
        vec![("now".into(), agrees(now, &live.now)), ("at_boot".into(), agrees(at_boot, &live.at_boot))]
    }

    fn capture(&self, _: &Cx, _: &Item<Setting>, live: &Setting, _: &mut Change) -> Result<Setting> {
        Ok(live.clone())
    }

    fn apply(&self, _: &Cx, steps: &[Step<Setting, Setting>]) -> Vec<Result<Applied>> {
        let set: Vec<_> = steps.iter().map(|step| set_and_confirm(step.item.name, step.item.spec)).collect();
        let accepted = steps.iter().zip(&set).filter(|(_, set)| set.is_ok());
        let stored = sysctl::set_at_boot(accepted.map(|(step, _)| (step.item.name, step.item.spec.at_boot.as_deref())));
        set.into_iter().map(|set| set.and_then(|()| shared(&stored)).map(|()| Applied::default())).collect()
    }

    fn original(&self, _: &Setting, first: Option<Setting>, now: Setting) -> Option<Setting> {
        Some(Setting { at_boot: None, ..first.unwrap_or(now) })
    }

    fn plan_revert(&self, _: &Cx, Undoing { name, undo, .. }: &Undoing<Setting>) -> Result<Option<Change>> {
        let live = Setting { now: sysctl::get(name)?, at_boot: sysctl::at_boot()?.remove(*name) };
        let now = live.now.as_ref().and(undo.now.clone());
        Ok(difference(&Setting { now, at_boot: undo.at_boot.clone() }, &live))
    }

    fn revert(&self, _: &Cx, undoings: &[Undoing<Setting>]) -> Vec<Result<()>> {
        let stored =
            sysctl::set_at_boot(undoings.iter().map(|undoing| (undoing.name, undoing.undo.at_boot.as_deref())));
        each(stored, undoings, |(), Undoing { name, undo, .. }| match sysctl::get(name)? {
            Some(_) => set_now(name, undo),
            None => Ok(()),
        })
    }

    fn sweep(&self, _: &Cx, _: &str, _: &Setting) -> Result<()> {
        fs::sweep(Path::new(sysctl::BOOT_FILE))
    }

    fn slow(&self, _: &Setting) -> bool {
        false
    }

    fn poll(&self, _: &Setting) -> Option<Duration> {
        Some(POLL)
    }
}

fn canonical(key: &str) -> Result<String, String> {
    let is_path = key.chars().find(|c| matches!(c, '.' | '/')) == Some('/');
    let dotted = if is_path { sysctl::swap_separators(key) } else { key.to_owned() };
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-/:@+".contains(c))
    };
    if dotted.contains('.') && dotted.split('.').all(is_part) {
        return Ok(dotted);
    }
    Err(format!("{key:?} is not a sysctl key; write it as `sysctl -a` prints it, such as net.ipv4.ip_forward"))
}

/// The kernel reads numbers in three bases and prints them in one.
fn same(a: &Option<String>, b: &Option<String>) -> bool {
    let number = |word: &str| match word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")) {
        Some(digits) => i128::from_str_radix(digits, 16).ok(),
        None => i128::from_str_radix(word, if word.starts_with('0') { 8 } else { 10 }).ok(),
    };
    let [a, b] =
        [a, b].map(|value| Some(value.as_ref()?.split(' ').map(|word| number(word).ok_or(word)).collect::<Vec<_>>()));
    a == b
}

fn difference(wanted: &Setting, live: &Setting) -> Option<Change> {
    let (now, at_boot) = (wanted.now.is_some() && !same(&wanted.now, &live.now), wanted.at_boot != live.at_boot);
    let mut change = Change::new(match (now, at_boot) {
        (false, false) => return None,
        (false, true) => "changed the value at boot",
        (true, _) => "changed the value",
    });
    if now {
        change = change.delta("value", live.now.as_ref(), wanted.now.as_ref());
    }
    if at_boot {
        change = change.delta("at boot", live.at_boot.as_ref(), wanted.at_boot.as_ref());
    }
    Some(change)
}

fn set_now(key: &str, wanted: &Setting) -> Result<()> {
    match &wanted.now {
        Some(value) if !same(&wanted.now, &sysctl::get(key)?) => sysctl::set(key, value),
        _ => Ok(()),
    }
}

/// A value that the kernel prints in another way would never be seen to hold.
fn set_and_confirm(key: &str, wanted: &Setting) -> Result<()> {
    set_now(key, wanted)?;
    let now = sysctl::get(key)?;
    ensure!(
        same(&wanted.now, &now),
        "the kernel took the value but prints it differently; write it as the kernel does\n{}",
        now.unwrap_or_default()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_one_spelling_and_stays_under_proc_sys() {
        assert_eq!(canonical("net/ipv4/conf/eth0.7/forwarding").unwrap(), "net.ipv4.conf.eth0/7.forwarding");
        assert_eq!(canonical("net.ipv4.conf.eth0/7.forwarding").unwrap(), "net.ipv4.conf.eth0/7.forwarding");
        for key in
            ["", "net", "net/../../etc/passwd", "net.//.//.etc", "/net/a", "-net.a", "net.*", "a.b=1", "a.b\nc.d"]
        {
            assert!(canonical(key).is_err(), "{key:?}");
        }
    }

    #[test]
    fn numbers_are_compared_as_the_kernel_reads_them() {
        let same = |a: &str, b: &str| same(&Some(a.into()), &Some(b.into()));
        assert!(same("0x10 010 0", "16 8 0") && same("bbr", "bbr"));
        assert!(!same("1 2", "1") && !same("bbr", "cubic") && !same("010", "10"));
    }
}
