//! A kernel parameter, set now and at boot. Only a value that the kernel has accepted is set for boot.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{AdoptedFields, Adopter, Adoption, Applied, Cx, Item, Kind, Purpose, Relations, Step, Undoing};
use crate::host::batch::{each, shared};
use crate::host::sysctl::boot_file::{self, BootFile};
use crate::host::sysctl::coupling::{self, Values};
use crate::host::{fs, sysctl};
use crate::model::{Capabilities, Change, Description, Field, FieldError, Fields, Id, KindSchema, Shape, Subject};

/// The kernel gives no events about these.
const POLL: Duration = Duration::from_secs(60);
const FINAL: &str = "the kernel keeps this value until the next boot";

pub struct Sysctl;

#[derive(Clone, Debug)]
pub struct Setting {
    /// `None` if the kernel has no such key.
    now: Option<String>,
    at_boot: Option<String>,
}

#[derive(Debug)]
pub struct Live {
    setting: Setting,
    /// The boot file has the key, but not at its place in the declared order.
    misplaced: bool,
    /// A file that sets the key at boot after ours does, and the value in it.
    set_later: Option<(PathBuf, String)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    now: Option<String>,
    at_boot: Option<String>,
    /// The values of the keys that the kernel changes along with this one.
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    others: Values,
    /// Those of `others` that the site declared. They have originals of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    declared: Vec<String>,
    /// Those originals, of the keys that had one by then.
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    originals: Values,
}

impl Kind for Sysctl {
    type Spec = Setting;
    type Live = Live;
    type Undo = Undo;

    const ADOPTER: Option<Adopter> = Some(adopt);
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
        let watches = vec![Subject::path(boot_file::PATH)];
        Ok(Relations { watches, locks: vec!["sysctl".into()], ..Relations::default() })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Setting>]) -> Vec<Result<Live>> {
        let later = boot_file::set_later();
        let files = BootFile::read().map(|mut file| {
            // A key that is about to leave the file does not put the others out of place.
            file.0.retain(|(key, _)| is_declared(cx, key) || items.iter().any(|item| item.name == key));
            (file.arranged(&declared_order(cx)), file)
        });
        each(files, items, |(arranged, file), item| {
            let position = |file: &BootFile| file.0.iter().position(|(key, _)| key == item.name);
            Ok(Live {
                setting: Setting { now: sysctl::get(item.name)?, at_boot: file.value(item.name).cloned() },
                misplaced: position(file) != position(arranged),
                set_later: later.get(item.name).cloned(),
            })
        })
    }

    fn diff(&self, item: &Item<Setting>, live: &Live) -> Result<Option<Change>> {
        let moving = live.misplaced.then(|| Change::new("changed the order at boot"));
        let Some(mut change) = difference(item.spec, &live.setting).or(moving) else { return Ok(None) };
        if live.setting.now.is_none() {
            change.warnings.push("the kernel has no such key yet".into());
        }
        if is_final(item.name, &item.spec.now) && !is_final(item.name, &live.setting.now) {
            change.irreversible = Some(FINAL.into());
        }
        Ok(Some(change))
    }

    fn warnings(&self, item: &Item<Setting>, live: &Live) -> Vec<String> {
        let disagrees = |value: &str| {
            let value = value.split_whitespace().collect::<Vec<_>>().join(" ");
            item.spec.at_boot.is_some() && !same(&item.spec.at_boot, &Some(value))
        };
        let later = live.set_later.iter().filter(|(_, value)| disagrees(value));
        later.map(|(file, _)| format!("{} is read later at boot, and sets another value", file.display())).collect()
    }

    fn describe(&self, item: &Item<Setting>, Live { setting: live, .. }: &Live) -> Description {
        let agrees = |wanted, value| if same(wanted, value) { "as declared" } else { "other" }.to_owned();
        let Setting { now, at_boot } = item.spec;
        vec![("now".into(), agrees(now, &live.now)), ("at_boot".into(), agrees(at_boot, &live.at_boot))]
    }

    fn capture(&self, cx: &Cx, item: &Item<Setting>, live: &Live, _: &mut Change) -> Result<Undo> {
        record(cx, item.name, live.setting.clone(), !same(&item.spec.now, &live.setting.now))
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Setting, Live>]) -> Vec<Result<Applied>> {
        let in_batch: HashSet<_> = steps.iter().map(|step| step.item.name).collect();
        let mut results: Vec<_> = steps.iter().map(|_| Ok(())).collect();
        for (index, Step { item, .. }) in coupling::in_safe_order(steps.iter().enumerate(), |(_, step)| step.item.name)
        {
            // A declared key keeps its value when a general one is written, unless its own turn is about to come.
            let mut kept = sysctl::overwritten_by(item.name);
            kept.retain(|key| is_declared(cx, key) && !in_batch.contains(key.as_str()));
            results[index] = sysctl::values(kept).and_then(|kept| {
                set_and_confirm(item.name, item.spec)?;
                sysctl::put_back(&kept)
            });
        }
        let accepted = steps.iter().zip(&results).filter(|(_, result)| result.is_ok());
        let edits = accepted.map(|(step, _)| (step.item.name, step.item.spec.at_boot.as_deref()));
        let stored = BootFile::edit(edits, &declared_order(cx));
        results.into_iter().map(|set| set.and_then(|()| shared(&stored)).map(|()| Applied::default())).collect()
    }

    fn original(&self, _: &Setting, first: Option<Undo>, now: Undo) -> Option<Undo> {
        // While the key still has its first value, the latest look at the other keys is the one to go back to.
        let original = first.filter(|first| first.now != now.now || !first.others.is_empty()).unwrap_or(now);
        Some(Undo { at_boot: None, ..original })
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        let Undoing { name, undo, .. } = undoing;
        let live = read(name)?;
        let wanted = Setting { now: live.now.as_ref().and(undo.now.clone()), at_boot: undo.at_boot.clone() };
        let mut change = difference(&wanted, &live);
        for (key, earlier) in others_to_put_back(cx, undoing)? {
            if let Some(now) = sysctl::get(&key)?.filter(|now| *now != earlier) {
                let so_far = change.unwrap_or_else(|| Change::new("changed the keys that go with it"));
                change = Some(so_far.delta(&key, Some(now), Some(earlier)));
            }
        }
        if let Some(change) = change.as_mut().filter(|_| is_final(name, &live.now) && wanted.now != live.now) {
            change.irreversible = Some(FINAL.into());
        }
        Ok(change)
    }

    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Undo>, _: &Change) -> Result<Option<Undo>> {
        record(cx, undoing.name, read(undoing.name)?, true).map(Some)
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let edits = undoings.iter().map(|undoing| (undoing.name, undoing.undo.at_boot.as_deref()));
        let stored = BootFile::edit(edits, &[]);
        // General keys go last, since they know what the keys that they overwrite were before either was written.
        let mut order: Vec<_> = (0..undoings.len()).collect();
        order.sort_by_key(|index| coupling::overwritten_table(undoings[*index].name).is_some());
        let mut results: Vec<_> = undoings.iter().map(|_| Ok(())).collect();
        for index in order {
            results[index] = shared(&stored).and_then(|()| write_back(cx, &undoings[index]));
        }
        results
    }

    fn sweep(&self, _: &Cx, _: &str, _: &Undo) -> Result<()> {
        fs::sweep(Path::new(boot_file::PATH))
    }

    fn slow(&self, _: &Setting) -> bool {
        false
    }

    fn poll(&self, _: &Setting) -> Option<Duration> {
        Some(POLL)
    }
}

fn canonical(key: &str) -> Result<String, String> {
    let dotted = sysctl::dotted(key);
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
    let now = wanted.now.is_some() && !same(&wanted.now, &live.now);
    let at_boot = wanted.at_boot != live.at_boot;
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

fn declared_order<'a>(cx: &Cx<'a>) -> Vec<&'a str> {
    cx.site.of_kind(Sysctl::SCHEMA.kind).into_iter().map(|(key, _)| key).collect()
}

fn is_declared(cx: &Cx, key: &str) -> bool {
    cx.site.declares(&Id::new(Sysctl::SCHEMA.kind, key))
}

fn is_final(key: &str, value: &Option<String>) -> bool {
    value.as_ref().is_some_and(|value| coupling::is_final(key, value))
}

fn read(key: &str) -> Result<Setting> {
    Ok(Setting { now: sysctl::get(key)?, at_boot: BootFile::read()?.value(key).cloned() })
}

/// `will_write` says that the key is about to be written, so that the kernel may change other keys too.
fn record(cx: &Cx, key: &str, Setting { now, at_boot }: Setting, will_write: bool) -> Result<Undo> {
    let mut others = Values::new();
    if will_write {
        others = sysctl::values(
            sysctl::overwritten_by(key).into_iter().chain(coupling::alternative(key).map(String::from)),
        )?;
    }
    let declared: Vec<_> = others.keys().filter(|other| is_declared(cx, other)).cloned().collect();
    let originals = declared.iter().filter_map(|other| Some((other.clone(), original_value(cx, other)?))).collect();
    Ok(Undo { now, at_boot, others, declared, originals })
}

/// `None` also if its record cannot be read, which must not hold up another key.
fn original_value(cx: &Cx, key: &str) -> Option<String> {
    let stored = cx.keeper.original(&Id::new(Sysctl::SCHEMA.kind, key)).ok()??;
    rmp_serde::from_slice::<Undo>(&stored.bytes).ok()?.now
}

/// The values that the keys which this one overwrites are to have once it is reverted.
fn others_to_put_back(cx: &Cx, Undoing { name, undo, purpose, .. }: &Undoing<Undo>) -> Result<Values> {
    let mut others = undo.others.clone();
    others.retain(|other, _| coupling::overwrites(name, other));
    if *purpose == Purpose::Drop {
        others.extend(undo.originals.clone().into_iter().filter(|(other, _)| coupling::overwrites(name, other)));
        let general = sysctl::get(name)?;
        let has_own_resource = |other: &String| is_declared(cx, other) || undo.declared.contains(other);
        let mut own = sysctl::values(sysctl::overwritten_by(name).into_iter().filter(has_own_resource))?;
        // One that has left the site may have been overwritten since, as at each boot.
        own.retain(|other, value| is_declared(cx, other) || general.as_ref() != Some(value));
        others.extend(own);
    }
    Ok(others)
}

fn write_back(cx: &Cx, undoing: &Undoing<Undo>) -> Result<()> {
    let Undoing { name, undo, .. } = undoing;
    let others = others_to_put_back(cx, undoing)?;
    let now = sysctl::get(name)?;
    if let Some(earlier) = &undo.now
        && now.is_some()
        && !same(&undo.now, &now)
        && !is_final(name, &now)
    {
        coupling::writes_back(name, earlier, &undo.others)
            .into_iter()
            .try_for_each(|(key, value)| sysctl::set(key, value))?;
    }
    sysctl::put_back(&others)
}

/// A value that the kernel prints in another way would never be seen to hold.
fn set_and_confirm(key: &str, wanted: &Setting) -> Result<()> {
    if let Some(value) = &wanted.now
        && !same(&wanted.now, &sysctl::get(key)?)
    {
        sysctl::set(key, value)?;
    }
    let now = sysctl::get(key)?;
    ensure!(
        same(&wanted.now, &now),
        "the kernel took the value but prints it differently; write it as the kernel does\n{}",
        now.unwrap_or_default()
    );
    Ok(())
}

fn adopt(key: &str, adoption: &mut Adoption) -> Result<()> {
    let value = sysctl::get(key)?.context("this kernel has no such key")?;
    let mut fields = AdoptedFields::default().text("value", &value);
    if BootFile::read()?.value(key) != Some(&value) {
        fields = fields.plain("at_boot", "false  # remove this line to have Holdfast set it at boot too");
    }
    adoption.declare(Sysctl::SCHEMA.kind, key, fields);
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
    fn a_value_that_lasts_until_the_next_boot_is_named_in_the_plan() {
        let irreversible = |name, wanted: &str| {
            let spec = Setting { now: Some(wanted.into()), at_boot: None };
            let item = Item {
                name,
                spec: &spec,
                notified: false,
                sensitive: false,
                timeout: None,
                judging: true,
                undo_keeping: Default::default(),
            };
            let setting = Setting { now: Some("0".into()), at_boot: None };
            Sysctl.diff(&item, &Live { setting, misplaced: false, set_later: None }).unwrap().unwrap().irreversible
        };
        assert_eq!(irreversible("kernel.yama.ptrace_scope", "3").as_deref(), Some(FINAL));
        assert_eq!(irreversible("kernel.yama.ptrace_scope", "2"), None);
    }

    #[test]
    fn numbers_are_compared_as_the_kernel_reads_them() {
        let same = |a: &str, b: &str| same(&Some(a.into()), &Some(b.into()));
        assert!(same("0x10 010 0", "16 8 0") && same("bbr", "bbr"));
        assert!(!same("1 2", "1") && !same("bbr", "cubic") && !same("010", "10"));
    }
}
