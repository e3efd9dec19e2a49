//! A zone of the firewall. All zones share one table, which each change replaces whole in one transaction.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Applied, Cx, Item, Kind, Need, Ownership, Purpose, Relations, Step, Thing, Undoing};
use crate::host::batch::each;
use crate::host::firewall::{self, Nft, Zone, Zones, neighbours};
use crate::host::{packages, systemd};
use crate::model::{
    Capabilities, Capability, Change, Consequence, Description, Field, FieldError, Fields, KindSchema, Merging, Shape,
    Subject,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const NFT_PACKAGE: &str = "nftables";
const TAKES_THE_REST: &str =
    "a zone with neither `sources` nor `interfaces` applies to everyone whom no other zone matches";

pub struct Firewall;

#[derive(Debug)]
pub struct Live {
    /// As it was loaded last.
    zone: Option<Zone>,
    /// Why the table cannot be trusted to hold that.
    damage: Option<&'static str>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    zone: Option<Zone>,
}

impl Kind for Firewall {
    type Spec = Zone;
    type Live = Live;
    type Undo = Undo;

    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "firewall",
        section: "firewall",
        about: "Zones that filter incoming traffic, through nftables.",
        name_is: "a zone's name",
        shorthand: None,
        capabilities: Capabilities::NONE,
        canonical,
        fields: &[
            Field::new("interfaces", Shape::List, "Traffic that arrives on these is in the zone; a name may end in *.")
                .warn_if_null(TAKES_THE_REST),
            Field::new("sources", Shape::List, "Traffic from these addresses or networks is in the zone.")
                .warn_if_null(TAKES_THE_REST),
            Field::new("allow", Shape::List, "The ports to let in, as 22/tcp or 60000-61000/udp.")
                .merging(Merging::Union),
            Field::new("policy", Shape::Keyword(&["drop", "accept"]), "What becomes of the rest. Required."),
            Field::new("masquerade", Shape::Bool, "Give this host's address to what is routed out for the zone."),
        ],
    };

    fn parse(&self, _: &str, fields: &Fields) -> Result<Zone, Vec<FieldError>> {
        let mut errors = Vec::new();
        if !fields.has("policy") {
            errors
                .push(FieldError::whole("a zone needs `policy: drop` or `policy: accept`, for what it does not allow"));
        }
        let zone = zone(fields, &mut errors);
        if zone.is_default() && errors.is_empty() && (fields.has("interfaces") || fields.has("sources")) {
            let field = if fields.has("sources") { "sources" } else { "interfaces" };
            let message = "the list is empty, so the zone would take all traffic; leave the field out if that is meant";
            errors.push(FieldError::at(field, message));
        }
        if errors.is_empty() { Ok(zone) } else { Err(errors) }
    }

    fn relations(&self, _: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        let Zone { interfaces, sources, .. } = zone(fields, &mut Vec::new());
        let mut traffic: Vec<_> = interfaces.iter().map(|interface| format!("the traffic on {interface}")).collect();
        traffic.extend(sources.iter().map(|source| format!("the traffic from {source}")));
        let takes_the_rest = !fields.has("interfaces") && !fields.has("sources");
        if takes_the_rest {
            traffic.push("the traffic that no other zone matches".into());
        }
        // Debian's unit empties the ruleset when it starts, reloads or stops.
        let mut needs = vec![Thing::package(NFT_PACKAGE), Thing::unit("nftables.service")];
        // A zone that drops waits with those that may be the way in, or it would take their traffic meanwhile.
        let [accepting, allowing] = ["a zone that accepts", "a zone that allows"].map(|what| Thing::Named(what.into()));
        let mut provides = Vec::new();
        if fields.text("policy") == Some("accept") {
            provides.push(accepting);
        } else if takes_the_rest {
            needs.extend([accepting, allowing]);
        } else {
            needs.push(accepting);
            provides.extend((fields.has("allow") || fields.text("policy").is_none()).then_some(allowing));
        }
        Ok(Relations {
            watches: firewall::FILES.iter().map(Subject::path).chain([Subject::Ruleset]).collect(),
            needs: needs.into_iter().map(Need::Thing).collect(),
            provides,
            locks: vec!["firewall".into()],
            claims: traffic
                .into_iter()
                .map(|what| Ownership { thing: Thing::Named(what), aspect: "zone", shared: None })
                .collect(),
            ..Relations::default()
        })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Zone>]) -> Vec<Result<Live>> {
        let table = firewall::recorded().and_then(|zones| {
            let will_have_nft = firewall::has_nft() || cx.names_with(Capability::ManagesPackage).contains(&NFT_PACKAGE);
            ensure!(will_have_nft, "nft is not installed; declare the package {NFT_PACKAGE}");
            Ok((nft(cx, items.iter()).damage(&zones)?, zones))
        });
        each(table, items, |(damage, zones), item| Ok(Live { zone: zones.get(item.name).cloned(), damage: *damage }))
    }

    fn diff(&self, item: &Item<Zone>, live: &Live) -> Result<Option<Change>> {
        let reloading = live.damage.map(|damage| Change::new(format!("loaded again, as {damage}")));
        Ok(difference(live.zone.as_ref(), Some(item.spec)).or(reloading))
    }

    fn describe(&self, _: &Item<Zone>, live: &Live) -> Description {
        let state = live.zone.as_ref().map_or("absent", |_| live.damage.unwrap_or("loaded"));
        let attributes = live.zone.iter().flat_map(attributes).filter(|(_, value)| !value.is_empty());
        [("state", state.to_owned())].into_iter().chain(attributes).map(|(name, value)| (name.into(), value)).collect()
    }

    fn capture(&self, cx: &Cx, item: &Item<Zone>, live: &Live, change: &mut Change) -> Result<Undo> {
        if item.spec.drops && live.zone.as_ref() != Some(item.spec) {
            change.warnings.extend(warnings(item.spec, live.zone.as_ref()));
            if !systemd::is_running() && cx.planning {
                change.warnings.push("without systemd, nothing loads the firewall at boot until Holdfast runs".into());
            }
        }
        if item.spec.is_default() && live.zone.as_ref().is_some_and(|before| !before.is_default()) {
            change.warnings.push(format!("it loses its limits: {TAKES_THE_REST}"));
        }
        if let Some(before) = live.zone.as_ref().filter(|before| !item.spec.is_default() && !item.spec.covers(before)) {
            change.warnings.extend(left_out(cx, item.name, before, &firewall::recorded()?));
        }
        Ok(Undo { zone: live.zone.clone() })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Zone, Live>]) -> Vec<Result<Applied>> {
        let edits = steps.iter().map(|step| (step.item.name, Some(step.item.spec)));
        each(load(&nft(cx, steps.iter().map(|step| &step.item)), edits), steps, |(), _| Ok(Applied::default()))
    }

    /// The table is Holdfast's alone, so whatever was found in it was Holdfast's too.
    fn original(&self, _: &Zone, _: Option<Undo>, _: Undo) -> Option<Undo> {
        Some(Undo { zone: None })
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        let zones = firewall::recorded()?;
        let back = undoing.undo.zone.as_ref();
        let Some(mut change) = difference(zones.get(undoing.name), back) else {
            // An apply that was cut may have loaded the table and not recorded it.
            let damage = Nft { timeout: DEFAULT_TIMEOUT, cancel: cx.cancel }.damage(&zones)?;
            return Ok(damage.map(|damage| Change::new(format!("loaded again, as {damage}"))));
        };
        change.warnings.extend(
            back.filter(|zone| zone.drops).map(|zone| warnings(zone, zones.get(undoing.name))).unwrap_or_default(),
        );
        if let (Purpose::Drop, Some(going)) = (undoing.purpose, zones.get(undoing.name)) {
            refuse_before_successor(cx, going, &zones)?;
            change
                .consequences
                .extend(left_out(cx, undoing.name, going, &zones).into_iter().map(Consequence::ClosesSsh));
        }
        Ok(Some(change))
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let edits = undoings.iter().map(|undoing| (undoing.name, undoing.undo.zone.as_ref()));
        each(load(&Nft { timeout: DEFAULT_TIMEOUT, cancel: cx.cancel }, edits), undoings, |(), _| Ok(()))
    }

    fn sweep(&self, _: &Cx, _: &str, _: &Undo) -> Result<()> {
        firewall::sweep()
    }

    fn supported(&self) -> Result<()> {
        ensure!(firewall::has_nft() || packages::manager().is_ok(), "this host has no nft, which `firewall` needs");
        Ok(())
    }
}

fn canonical(name: &str) -> Result<String, String> {
    match firewall::is_zone_name(name) {
        true => Ok(name.to_owned()),
        false => Err(format!("{name:?} cannot name a zone; use up to 64 letters, digits, `_` and `-`")),
    }
}

fn zone(fields: &Fields, errors: &mut Vec<FieldError>) -> Zone {
    Zone {
        interfaces: set(fields, "interfaces", errors),
        sources: set(fields, "sources", errors),
        allow: set(fields, "allow", errors),
        drops: fields.text("policy") == Some("drop"),
        masquerade: fields.bool("masquerade") == Some(true),
    }
}

fn set<T: TryFrom<String, Error = String> + Ord>(
    fields: &Fields,
    field: &'static str,
    errors: &mut Vec<FieldError>,
) -> BTreeSet<T> {
    let words = fields.list(field).unwrap_or_default().iter().cloned();
    words.filter_map(|word| T::try_from(word).map_err(|why| errors.push(FieldError::at(field, why))).ok()).collect()
}

fn nft<'a>(cx: &Cx<'a>, items: impl Iterator<Item = &'a Item<'a, Zone>>) -> Nft<'a> {
    Nft { timeout: items.filter_map(|item| item.timeout).max().unwrap_or(DEFAULT_TIMEOUT), cancel: cx.cancel }
}

fn load<'a>(nft: &Nft, edits: impl Iterator<Item = (&'a str, Option<&'a Zone>)>) -> Result<()> {
    let mut zones = firewall::recorded()?;
    for (name, zone) in edits {
        match zone {
            Some(zone) => zones.insert(name.to_owned(), zone.clone()),
            None => zones.remove(name),
        };
    }
    nft.load(&zones)
}

fn attributes(zone: &Zone) -> [(&'static str, String); 5] {
    fn list(words: &BTreeSet<impl ToString>) -> String {
        words.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
    [
        ("interfaces", list(&zone.interfaces)),
        ("sources", list(&zone.sources)),
        ("allow", list(&zone.allow)),
        ("policy", if zone.drops { "drop" } else { "accept" }.into()),
        ("masquerade", if zone.masquerade { "true" } else { "" }.into()),
    ]
}

fn difference(from: Option<&Zone>, to: Option<&Zone>) -> Option<Change> {
    let [old, new] = [from, to].map(|zone| zone.map(attributes));
    let mut change = Change::default();
    for (index, (field, _)) in old.as_ref().or(new.as_ref())?.iter().enumerate() {
        let [old, new] =
            [&old, &new].map(|all| all.as_ref().map(|all| &all[index].1).filter(|value| !value.is_empty()));
        if old != new {
            change = change.delta(field, old, new);
        }
    }
    let fields: Vec<_> = change.deltas.iter().map(|delta| delta.field.as_str()).collect();
    change.removes = to.is_none();
    change.summary = match (from, to) {
        _ if fields.is_empty() => return None,
        (None, _) => "created".into(),
        (_, None) => "removed".into(),
        _ => format!("changed {}", fields.join(" and ")),
    };
    Some(change)
}

/// Drops come first in a revision, and a zone that reads the world may then wait for ever.
fn refuse_before_successor(cx: &Cx, going: &Zone, loaded: &Zones) -> Result<()> {
    let declared = cx.site.of_kind(Firewall::SCHEMA.kind);
    let lets_in = !going.drops || !going.allow.is_empty();
    let another_drops = declared.iter().any(|(name, _)| loaded.get(*name).is_some_and(|zone| zone.drops));
    match declared.iter().find(|(name, resource)| resource.is_none() && !loaded.contains_key(*name)) {
        Some((name, _)) if lets_in && another_drops && !going.is_default() => {
            bail!("it may be the only way in while the zone {name} waits for a value; keep it until that one is loaded")
        }
        _ => Ok(()),
    }
}

/// For a zone that gives up some of the traffic that it had as `before`.
fn left_out(cx: &Cx, name: &str, before: &Zone, loaded: &Zones) -> Vec<String> {
    let declared = cx.site.of_kind(Firewall::SCHEMA.kind);
    let others: Vec<_> = declared
        .iter()
        .filter(|(other, _)| *other != name)
        .filter_map(|(other, resource)| {
            Some((other, resource.and_then(|it| it.spec::<Zone>()).or(loaded.get(*other))?))
        })
        .collect();
    let warning = |port: u16| {
        let taken_over = others.iter().any(|(_, zone)| zone.covers(before) && zone.lets_in_tcp(port));
        let (other, _) = others.iter().find(|(_, zone)| !taken_over && !zone.lets_in_tcp(port))?;
        Some(format!("what leaves this zone may fall to {other}, which closes port {port}, on which sshd listens"))
    };
    let open = neighbours::sshd_ports().into_iter().filter(|port| !before.is_default() && before.lets_in_tcp(*port));
    open.filter_map(warning).collect()
}

/// For a zone that drops, and replaces `before`.
fn warnings(zone: &Zone, before: Option<&Zone>) -> Vec<String> {
    let same_traffic =
        before.filter(|before| (&before.interfaces, &before.sources) == (&zone.interfaces, &zone.sources));
    let closes = |port: &u16| !zone.lets_in_tcp(*port) && same_traffic.is_none_or(|before| before.lets_in_tcp(*port));
    let closed = neighbours::sshd_ports().into_iter().filter(closes);
    let mut warnings: Vec<_> = closed
        .map(|port| {
            format!(
                "this closes port {port}, on which sshd listens, for the zone's traffic; allow {port}/tcp to keep it"
            )
        })
        .collect();
    if neighbours::has_docker() {
        warnings.push("Docker's published ports do not pass through input, so this zone does not close them".into());
    }
    warnings
}
