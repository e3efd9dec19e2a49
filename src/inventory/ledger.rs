//! The stored sends and reports.
//!
//! Reports, and with them the knowledge of which send was applied, are true only of one machine, so a restore
//! elsewhere discards them.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::report::{BadReport, Finding, Kept, ModuleDelivery, ModuleReport, ModuleStatus};
use super::standing::Standing;
use super::verdict::{Delivery, DeliveryState, EngineReport, Send, verdict};
use crate::model::{Digest, Module, Revision, RevisionNo, RevisionState};
use crate::store::{Table, View, Writer};

/// Sends, by node and serial number.
pub(super) const SENDS: Table<Send> = Table::new("inventory.sends");
/// The engine's reports, under the keys of their sends.
pub(super) const ENGINE_REPORTS: Table<EngineReport> = Table::new("machine.engine-reports");
/// Module reports, by node and module.
const MODULE_REPORTS: Table<Kept> = Table::new("machine.module-reports");
/// By node: the modules of the last send whose verdict was ever `applied`.
const LAST_APPLIED: Table<Vec<Module>> = Table::new("machine.last-applied");

pub(super) const SENDS_KEPT: u64 = 100;
const MAX_MODULE_REPORTS: u64 = 100_000;

fn key(node: &str, rest: impl AsRef<[u8]>) -> Vec<u8> {
    [node.as_bytes(), &[0], rest.as_ref()].concat()
}

/// Visits one node's records from the last, giving the rest of each key.
fn scan_back<V: DeserializeOwned>(
    view: &impl View,
    table: &Table<V>,
    node: &str,
    mut visit: impl FnMut(&[u8], V) -> Result<bool>,
) -> Result<()> {
    let (start, end) = (key(node, []), [node.as_bytes(), &[1]].concat());
    view.scan(table, (Included(&start), Excluded(&end)), true, |key, value| visit(&key[start.len()..], value))
}

/// A node's newest send, with all that the verdict on it needs.
struct Newest {
    serial: u64,
    send: Send,
    engine: Option<EngineReport>,
}

fn newest(view: &impl View, node: &str) -> Result<Option<Newest>> {
    let mut found = None;
    scan_back(view, &SENDS, node, |serial, send| {
        let engine = view.get(&ENGINE_REPORTS, &key(node, serial))?;
        found = Some(Newest { serial: u64::from_be_bytes(serial.try_into()?), send, engine });
        Ok(false)
    })?;
    Ok(found)
}

fn reports(view: &impl View, node: &str) -> Result<BTreeMap<String, Kept>> {
    let mut reports = BTreeMap::new();
    scan_back(view, &MODULE_REPORTS, node, |module, report| {
        reports.insert(str::from_utf8(module)?.to_owned(), report);
        Ok(true)
    })?;
    Ok(reports)
}

/// Hands a revision to a node. A retry, or a rollback by hand, sends a revision again.
pub fn send(writer: &mut Writer, node: &str, revision: &Revision, now: Timestamp) -> Result<()> {
    let applied = writer.get(&LAST_APPLIED, node.as_bytes())?.unwrap_or_default();
    let applied: BTreeMap<_, _> = applied.iter().map(|module| (&module.name, module)).collect();
    // When a failed revision is sent again, as under a new commit, failures in any module still count against it.
    let failed = revision.state == RevisionState::Failed;
    let differing = revision.modules.iter().filter(|&module| failed || applied.get(&module.name) != Some(&module));
    let send = Send {
        revision: revision.number,
        commit: revision.commit.clone(),
        at: now,
        modules: revision.modules.clone(),
        carries: differing.map(|module| module.name.clone()).collect(),
    };
    let serial = newest(writer, node)?.map_or(0, |newest| newest.serial + 1);
    writer.put(&SENDS, &key(node, serial.to_be_bytes()), &send)?;
    if let Some(oldest) = serial.checked_sub(SENDS_KEPT) {
        writer.delete(&SENDS, &key(node, oldest.to_be_bytes()))?;
        writer.delete(&ENGINE_REPORTS, &key(node, oldest.to_be_bytes()))?;
    }
    // A module is shown as removed until the next send.
    for (name, report) in reports(writer, node)? {
        if report.finding.status == ModuleStatus::Removed && !send.modules.iter().any(|module| *module.name == name) {
            writer.delete(&MODULE_REPORTS, &key(node, name))?;
        }
    }
    Ok(())
}

/// The reports that differ from the stored ones.
struct ChangedReports {
    engine: Option<(u64, EngineReport)>,
    modules: Vec<(String, Kept)>,
}

fn changed_reports(
    view: &impl View,
    node: &str,
    revision: RevisionNo,
    standing: &Standing,
    now: Timestamp,
) -> Result<ChangedReports> {
    let newest = newest(view, node)?.filter(|newest| newest.send.revision == revision);
    let delivered = newest.as_ref().and_then(|newest| newest.engine.as_ref()?.delivered);
    let engine = newest.and_then(|Newest { serial, send, engine }| {
        let revision_failed = engine.as_ref().is_some_and(|report| report.revision_failed);
        let was_in_place = engine.as_ref().is_some_and(|report| report.finding.status == ModuleStatus::Applied);
        let is_judged = |module: &str| revision_failed || send.carries.contains(module);
        let finding = standing.engine(is_judged, was_in_place || delivered.is_some())?;
        let revision_failed = revision_failed && finding.status != ModuleStatus::Applied;
        let changed = engine.is_none_or(|report| report.finding != finding);
        changed.then_some((serial, EngineReport { finding, at: now, revision_failed, delivered }))
    });

    let kept = reports(view, node)?;
    let report = |name: &str, finding, templates| (name.to_owned(), Kept { finding, templates, at: now, arrived: now });
    let was_in_place = |name: &str, digest: &Digest| {
        let is_applied = |it: &Kept| delivered.is_some() || it.finding.status == ModuleStatus::Applied;
        kept.get(name).is_some_and(|it| it.is_on(digest) && is_applied(it))
    };
    let derived = standing
        .reports(was_in_place)
        .filter(|(name, digest, finding)| !kept.get(*name).is_some_and(|it| it.is_on(digest) && it.finding == *finding))
        .map(|(name, digest, finding)| report(name, finding, Some(digest.to_string())));
    let removed = kept
        .iter()
        .filter(|(name, kept)| !standing.provisions(name) && kept.finding.status != ModuleStatus::Removed)
        .map(|(name, kept)| report(name, Finding::plain(ModuleStatus::Removed), kept.templates.clone()));
    Ok(ChangedReports { engine, modules: derived.chain(removed).collect() })
}

/// Whether [`record`] would write nothing.
pub fn is_recorded(view: &impl View, node: &str, revision: RevisionNo, standing: &Standing) -> bool {
    // What cannot be read counts as not recorded, so that `record` meets the error and reports it.
    changed_reports(view, node, revision, standing, Timestamp::UNIX_EPOCH)
        .is_ok_and(|changed_reports| changed_reports.engine.is_none() && changed_reports.modules.is_empty())
}

/// Keeps how the revision in force stands. A report that did not change keeps its time, and so does one whose
/// resources are being worked on. The engine's report is touched only if the newest send is of this revision.
pub fn record(
    writer: &mut Writer,
    node: &str,
    revision: RevisionNo,
    standing: &Standing,
    now: Timestamp,
) -> Result<()> {
    // Earlier versions did not note when a send was applied, and the reports that tell are about to be replaced.
    note_if_applied(writer, node, now)?;
    let changed_reports = changed_reports(writer, node, revision, standing, now)?;
    if let Some((serial, report)) = &changed_reports.engine {
        writer.put(&ENGINE_REPORTS, &key(node, serial.to_be_bytes()), report)?;
    }
    for (module, report) in &changed_reports.modules {
        writer.put(&MODULE_REPORTS, &key(node, module), report)?;
    }
    note_if_applied(writer, node, now)
}

/// Fails the newest send, if it is of this revision. That is final for a revision that was rolled back or never
/// started. One that stays in force recovers when [`record`] finds every module well.
pub fn fail(writer: &mut Writer, node: &str, revision: RevisionNo, reason: &str, now: Timestamp) -> Result<()> {
    put_report(
        writer,
        node,
        revision,
        &EngineReport { finding: Finding::failed(reason), at: now, revision_failed: true, delivered: None },
    )
}

/// Says that the newest send, if it is of this revision, is on the host and waits for its commit.
pub fn wait(writer: &mut Writer, node: &str, revision: RevisionNo, reason: &str, now: Timestamp) -> Result<()> {
    let finding = Finding { reason: Some(reason.to_owned()), ..Finding::plain(ModuleStatus::Waiting) };
    put_report(writer, node, revision, &EngineReport { finding, at: now, revision_failed: false, delivered: None })
}

fn put_report(writer: &mut Writer, node: &str, revision: RevisionNo, report: &EngineReport) -> Result<()> {
    let Some(newest) = newest(writer, node)?.filter(|newest| newest.send.revision == revision) else { return Ok(()) };
    writer.put(&ENGINE_REPORTS, &key(node, newest.serial.to_be_bytes()), report)
}

/// Keeps a provisioner's report in place of the last one to arrive, whatever their times say.
pub fn report_module(writer: &mut Writer, report: ModuleReport) -> Result<()> {
    let ModuleReport { node, module, status, reason, waits_for, templates, at } = report;
    let (key, now) = (key(&node, module), Timestamp::now());
    if writer.count(&MODULE_REPORTS)? >= MAX_MODULE_REPORTS && writer.get(&MODULE_REPORTS, &key)?.is_none() {
        let full = format!("the report's `module` is new, and {MAX_MODULE_REPORTS} modules have reported already");
        return Err(BadReport(full).into());
    }
    let kept = Kept { finding: Finding { status, reason, waits_for }, templates, at: at.unwrap_or(now), arrived: now };
    writer.put(&MODULE_REPORTS, &key, &kept)?;
    note_if_applied(writer, &node, now)
}

/// A send that was applied stays the one that later sends are compared with, even if one of its modules fails later.
fn note_if_applied(writer: &mut Writer, node: &str, now: Timestamp) -> Result<()> {
    let Some(Newest { serial, send, engine: Some(engine) }) = newest(writer, node)? else { return Ok(()) };
    let delivery = verdict(&send, Some(&engine), &reports(writer, node)?, now, Duration::MAX);
    if delivery.state == DeliveryState::Applied && engine.delivered.is_none() {
        writer.put(&LAST_APPLIED, node.as_bytes(), &send.modules)?;
        let engine = EngineReport { delivered: delivery.at, ..engine };
        writer.put(&ENGINE_REPORTS, &key(node, serial.to_be_bytes()), &engine)?;
    }
    Ok(())
}

/// The verdict on the node's newest send.
pub fn delivery(view: &impl View, node: &str, now: Timestamp, silent_after: Duration) -> Result<Delivery> {
    let Some(Newest { send, engine, .. }) = newest(view, node)? else { return Ok(Delivery::default()) };
    Ok(verdict(&send, engine.as_ref(), &reports(view, node)?, now, silent_after))
}

/// The provisioned modules of the node's newest send, and any other with a report, by name.
pub fn modules(view: &impl View, node: &str) -> Result<Vec<ModuleDelivery>> {
    let mut reports = reports(view, node)?;
    let sent = newest(view, node)?.map(|newest| newest.send.modules).unwrap_or_default();
    let mut rows: Vec<_> = (sent.iter().filter(|module| module.templates.is_some()))
        .map(|it| ModuleDelivery::new(it.name.to_string(), it.templates, it.external, reports.remove(&*it.name)))
        .collect();
    rows.extend(reports.into_iter().map(|(name, report)| ModuleDelivery::new(name, None, false, Some(report))));
    rows.sort_by(|a, b| a.module.cmp(&b.module));
    Ok(rows)
}
