//! Zones, and the nftables script that they stand for. Pure.
//!
//! Every word that a user gives is parsed into a type here, so none can be read as nftables' own syntax. The script
//! carries its zones in comments, which makes the file on disk the record of all that the table should hold.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub const TABLE: &str = "holdfast";
const ZONE_MARK: &str = "# zone ";
const ALWAYS: [&str; 6] = [
    "iif \"lo\" accept",
    "ct state established,related accept",
    "icmp type { echo-request, destination-unreachable, time-exceeded, parameter-problem } accept",
    "icmpv6 type { echo-request, destination-unreachable, packet-too-big, time-exceeded, parameter-problem, \
     nd-router-solicit, nd-router-advert, nd-neighbor-solicit, nd-neighbor-advert, \
     mld-listener-query, mld-listener-report, mld-listener-done, mld2-listener-report } accept",
    "meta nfproto ipv4 udp sport 67 udp dport 68 accept",
    "ip6 daddr fe80::/10 udp dport 546 accept",
];

pub type Zones = BTreeMap<String, Zone>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Zone {
    pub interfaces: BTreeSet<Interface>,
    pub sources: BTreeSet<Source>,
    pub allow: BTreeSet<Ports>,
    /// What is not allowed is dropped.
    pub drops: bool,
    pub masquerade: bool,
}

/// A name, or the start of one followed by `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Interface(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Source(IpNet);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Ports {
    first: u16,
    last: u16,
    protocol: Protocol,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Protocol {
    Tcp,
    Udp,
    Sctp,
}

const PROTOCOLS: [(Protocol, &str); 3] = [(Protocol::Tcp, "tcp"), (Protocol::Udp, "udp"), (Protocol::Sctp, "sctp")];

impl TryFrom<String> for Interface {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let stem = name.strip_suffix('*').unwrap_or(&name);
        if (1..=15).contains(&stem.len()) && stem.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
            return Ok(Self(name));
        }
        Err(format!(
            "{name:?} is not an interface; write up to 15 letters, digits and _-. such as eth0, or wg* for many"
        ))
    }
}

impl TryFrom<String> for Source {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        network.map(|network| Self(network.trunc())).map_err(|_| {
            format!("{text:?} is not an address or a network; write it like 192.0.2.7, 10.0.0.0/8 or 2001:db8::/32")
        })
    }
}

impl TryFrom<String> for Ports {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = || {
            let (range, protocol) = text.split_once('/')?;
            let protocol = PROTOCOLS.iter().find(|(_, name)| protocol.trim().eq_ignore_ascii_case(name))?.0;
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (0 < first && first <= last).then_some(Self { first, last, protocol })
        };
        parse()
            .ok_or_else(|| format!("{text:?} is not a port with its protocol; write it like 22/tcp or 60000-61000/udp"))
    }
}

impl Ports {
    fn range(&self) -> String {
        if self.first == self.last { self.first.to_string() } else { format!("{}-{}", self.first, self.last) }
    }

    fn protocol(&self) -> &'static str {
        PROTOCOLS[self.protocol as usize].1
    }
}

macro_rules! written_as {
    ($type:ty, |$value:ident| $text:expr) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $value = self;
                write!(f, "{}", $text)
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }
    };
}

written_as!(Interface, |interface| interface.0);
written_as!(Source, |source| source.0);
written_as!(Ports, |ports| format_args!("{}/{}", ports.range(), ports.protocol()));

impl Zone {
    /// It takes what no other zone matches.
    pub fn is_default(&self) -> bool {
        self.interfaces.is_empty() && self.sources.is_empty()
    }

    /// It names all the sources and interfaces that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let has = |Source(theirs): &Source| self.sources.iter().any(|Source(ours)| ours.contains(theirs));
        other.interfaces.is_subset(&self.interfaces) && other.sources.iter().all(has)
    }

    pub fn lets_in_tcp(&self, port: u16) -> bool {
        let covers = |ports: &Ports| ports.protocol == Protocol::Tcp && (ports.first..=ports.last).contains(&port);
        !self.drops || self.allow.iter().any(covers)
    }

    /// Its sources as sets for one rule each. Networks of one length never overlap, which nftables would refuse.
    fn source_sets(&self) -> Vec<(u8, &'static str, String)> {
        let mut sets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Source(network) in &self.sources {
            let family = if network.addr().is_ipv4() { "ip" } else { "ip6" };
            sets.entry((network.prefix_len(), family)).or_default().push(network.to_string());
        }
        sets.into_iter().map(|((length, family), set)| (length, family, format!("{{ {} }}", set.join(", ")))).collect()
    }
}

pub fn is_zone_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

pub struct Script {
    /// Replaces the table in one transaction, whether or not it is there.
    pub text: String,
    pub rules: usize,
}

pub fn script(zones: &Zones) -> Script {
    let mut text = "# Written by Holdfast from the site's `firewall` section. Edits are undone.\n".to_owned();
    for zone in zones {
        text += &format!("{ZONE_MARK}{}\n", serde_json::json!(zone));
    }
    text += &format!("add table inet {TABLE}\ndelete table inet {TABLE}\n");
    if zones.is_empty() {
        return Script { text, rules: 0 };
    }
    let mut chains: Vec<_> = zones.iter().map(|(name, zone)| (format!("zone_{name}"), "", verdicts(zone))).collect();
    chains.push(("input".into(), "\t\ttype filter hook input priority 0; policy accept;\n", dispatch(zones)));
    let translations = masquerading(zones);
    if !translations.is_empty() {
        chains.push((
            "postrouting".into(),
            "\t\ttype nat hook postrouting priority 100; policy accept;\n",
            translations,
        ));
    }
    text += &format!("table inet {TABLE} {{\n");
    for (name, hook, rules) in &chains {
        let rules: String = rules.iter().map(|rule| format!("\t\t{rule}\n")).collect();
        text += &format!("\tchain {name} {{\n{hook}{rules}\t}}\n");
    }
    Script { text: text + "}\n", rules: chains.iter().map(|(_, _, rules)| rules.len()).sum() }
}

/// The zones that a script was made from, less any whose record has been damaged.
pub fn zones_in(script: &str) -> Zones {
    let records = script.lines().filter_map(|line| line.strip_prefix(ZONE_MARK));
    let zones = records.filter_map(|record| serde_json::from_str::<(String, Zone)>(record).ok());
    zones.filter(|(name, _)| is_zone_name(name)).collect()
}

fn verdicts(zone: &Zone) -> Vec<String> {
    let allowed = zone.allow.iter().map(|ports| format!("{} dport {} accept", ports.protocol(), ports.range()));
    allowed.chain([if zone.drops { "drop" } else { "accept" }.to_owned()]).collect()
}

/// A packet goes to one zone: by the narrowest source, else by the most exact interface, else to the default.
fn dispatch(zones: &Zones) -> Vec<String> {
    let mut ranked = Vec::new();
    for (name, zone) in zones {
        for (length, family, set) in zone.source_sets() {
            ranked.push((0, Reverse(usize::from(length)), format!("{family} saddr {set} goto zone_{name}")));
        }
        for Interface(interface) in &zone.interfaces {
            let rank = if interface.ends_with('*') { 2 } else { 1 };
            ranked.push((rank, Reverse(interface.len()), format!("iifname \"{interface}\" goto zone_{name}")));
        }
        if zone.is_default() {
            ranked.push((3, Reverse(0), format!("goto zone_{name}")));
        }
    }
    ranked.sort();
    ALWAYS.into_iter().map(String::from).chain(ranked.into_iter().map(|(_, _, rule)| rule)).collect()
}

fn masquerading(zones: &Zones) -> Vec<String> {
    let mut rules = Vec::new();
    for zone in zones.values().filter(|zone| zone.masquerade) {
        rules.extend(zone.interfaces.iter().map(|interface| format!("oifname \"{interface}\" masquerade")));
        let sets = zone.source_sets().into_iter();
        rules.extend(sets.map(|(_, family, set)| format!("{family} saddr {set} {family} daddr != {set} masquerade")));
    }
    if zones.values().any(|zone| zone.masquerade && zone.is_default()) {
        let others = zones.values().flat_map(|zone| &zone.interfaces);
        rules.extend(others.map(|interface| format!("oifname \"{interface}\" accept")));
        rules.push("masquerade".into());
    }
    if !rules.is_empty() {
        rules.insert(0, "oif \"lo\" accept".into());
    }
    rules
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn set<T: TryFrom<String, Error = String> + Ord>(words: &[&str]) -> BTreeSet<T> {
        words.iter().map(|word| word.to_string().try_into().unwrap()).collect()
    }

    #[test]
    fn the_narrowest_match_is_tried_first_whatever_the_zones_are_called() {
        let zones = Zones::from([
            ("a".into(), Zone::default()),
            ("b".into(), Zone { interfaces: set(&["eth*"]), ..Zone::default() }),
            ("c".into(), Zone { interfaces: set(&["eth0"]), ..Zone::default() }),
            ("d".into(), Zone { sources: set(&["10.0.0.0/8"]), ..Zone::default() }),
            ("e".into(), Zone { sources: set(&["10.1.2.3"]), ..Zone::default() }),
        ]);
        let order: String = dispatch(&zones)[ALWAYS.len()..].iter().filter_map(|rule| rule.chars().last()).collect();
        assert_eq!(order, "edcba");
        assert_eq!(zones_in(&script(&zones).text), zones);
    }

    #[test]
    fn ports_and_networks_as_people_type_them_are_the_clean_ones() {
        assert_eq!(set::<Ports>(&["22/TCP", " 1 - 2 / udp"]), set(&["22-22/tcp", "1-2/udp"]));
        assert_eq!(set::<Source>(&["10.1.2.3/8", "2001:DB8::1"]), set(&["10.0.0.0/8", "2001:db8::1/128"]));
        for bad in ["22", "0/tcp", "65536/tcp", "9-1/udp", "ssh/tcp", "22/tcp; flush ruleset"] {
            assert!(Ports::try_from(bad.to_owned()).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_interface_that_is_accepted_can_leave_its_quotes(name in "[a-c0-9\"\\\\*;{}# \n$]{0,4}") {
            if let Ok(Interface(name)) = name.try_into() {
                prop_assert!(name.trim_end_matches('*').chars().all(|c| c.is_ascii_alphanumeric()), "{name:?}");
            }
        }
    }
}
