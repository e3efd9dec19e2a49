//! What writing one kernel parameter does to others. Pure: these are facts about Linux.

use std::collections::BTreeMap;

/// Values by key.
pub type Values = BTreeMap<String, String>;

/// IPv6 keys whose `all` is copied to every interface and to `default`.
const IPV6_COPIED: [&str; 5] =
    ["forwarding", "force_forwarding", "disable_ipv6", "addr_gen_mode", "ignore_routes_with_linkdown"];

/// An amount, the ratio that is its alternative, and that ratio's default. Writing either key sets the other to 0.
const ALTERNATIVES: [(&str, &str, &str); 3] = [
    ("vm.dirty_bytes", "vm.dirty_ratio", "20"),
    ("vm.dirty_background_bytes", "vm.dirty_background_ratio", "10"),
    ("vm.overcommit_kbytes", "vm.overcommit_ratio", "50"),
];

/// Keys that cannot be changed again until the next boot, once they have this value.
const FINAL_VALUES: [(&str, &str); 4] = [
    ("kernel.modules_disabled", "1"),
    ("kernel.kexec_load_disabled", "1"),
    ("kernel.unprivileged_bpf_disabled", "1"),
    ("kernel.yama.ptrace_scope", "3"),
];

pub fn is_final(key: &str, value: &str) -> bool {
    FINAL_VALUES.contains(&(key, value))
}

/// The key of which the kernel uses either it or this one.
pub fn alternative(key: &str) -> Option<&'static str> {
    let other = |&(amount, ratio, _)| (key == amount).then_some(ratio).or((key == ratio).then_some(amount));
    ALTERNATIVES.iter().find_map(other)
}

/// For a general key, the table of interfaces, such as `net.ipv4.conf`, that holds all the keys that it overwrites.
pub fn overwritten_table(key: &str) -> Option<String> {
    match key.split('.').collect::<Vec<_>>()[..] {
        ["net", "ipv4", "ip_forward"] | ["net", "ipv4", "conf", "all", "forwarding"] => Some("net.ipv4.conf".into()),
        ["net", "ipv4", "conf", "default", "forwarding"] => None,
        ["net", "ipv4", table @ ("conf" | "neigh"), "default", _] => Some(format!("net.ipv4.{table}")),
        ["net", "ipv6", "conf", "all", name] if IPV6_COPIED.contains(&name) => Some("net.ipv6.conf".into()),
        _ => None,
    }
}

/// The keys of one entry of that table (an interface, `all` or `default`) that writing `key` may overwrite.
pub fn overwritten_in(key: &str, entry: &str) -> Vec<String> {
    let Some(table) = overwritten_table(key) else { return Vec::new() };
    let name = key.rsplit('.').next().unwrap_or_default();
    let names = match (table.as_str(), name, entry) {
        ("net.ipv4.conf", "ip_forward" | "forwarding", "all") => vec!["accept_redirects"],
        ("net.ipv4.conf", "ip_forward", _) => vec!["forwarding"],
        (_, _, "all") => Vec::new(),
        ("net.ipv6.conf", "forwarding", _) => vec![name, "force_forwarding"],
        _ => vec![name],
    };
    names.into_iter().map(|name| format!("{table}.{entry}.{name}")).filter(|other| other != key).collect()
}

pub fn overwrites(key: &str, other: &str) -> bool {
    other.split('.').nth(3).is_some_and(|entry| overwritten_in(key, entry).iter().any(|known| known == other))
}

/// Keeps the given order, except that a general key moves ahead of the first key that it overwrites.
pub fn in_safe_order<T>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> &str) -> Vec<T> {
    let mut ordered: Vec<T> = Vec::new();
    for item in items {
        let is_general = overwritten_table(key(&item)).is_some();
        let earlier = if is_general { &ordered[..] } else { &[] };
        let position = earlier.iter().position(|other| overwrites(key(&item), key(other)));
        ordered.insert(position.unwrap_or(ordered.len()), item);
    }
    ordered
}

/// The writes that give `key` its `earlier` value again, in order. `others` has the earlier value of its alternative.
///
/// The kernel refuses 0 for most amounts. That value comes back by writing the alternative.
pub fn writes_back<'a>(key: &'a str, earlier: &'a str, others: &'a Values) -> Vec<(&'a str, &'a str)> {
    let Some(alternative) = alternative(key).filter(|_| earlier == "0") else { return vec![(key, earlier)] };
    let default_ratio = ALTERNATIVES.iter().find(|(amount, ..)| *amount == key).map(|(.., default)| *default);
    match (others.get(alternative).map(String::as_str).or(default_ratio), default_ratio) {
        // Only a ratio that changes clears the amount.
        (Some("0"), Some(_)) => vec![(alternative, "1"), (alternative, "0")],
        (Some("0") | None, _) => vec![(key, earlier)],
        (Some(value), _) => vec![(alternative, value)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_that_was_zero_comes_back_through_its_ratio() {
        let earlier = |key: &str, value: &str| Values::from([(key.to_owned(), value.to_owned())]);
        let bytes = "vm.dirty_bytes";
        let ratio = "vm.dirty_ratio";
        assert_eq!(writes_back(bytes, "0", &earlier(ratio, "35")), [(ratio, "35")]);
        assert_eq!(writes_back(bytes, "0", &earlier(ratio, "0")), [(ratio, "1"), (ratio, "0")]);
        assert_eq!(writes_back(bytes, "8192", &earlier(ratio, "0")), [(bytes, "8192")]);
        assert_eq!(writes_back(ratio, "0", &earlier(bytes, "8192")), [(bytes, "8192")]);
        assert_eq!(writes_back(ratio, "0", &earlier(bytes, "0")), [(ratio, "0")]);
        assert_eq!(writes_back("vm.swappiness", "0", &Values::new()), [("vm.swappiness", "0")]);
    }

    #[test]
    fn undo_data_without_the_ratio_falls_back_on_the_kernels_default() {
        let none = Values::new();
        assert_eq!(writes_back("vm.dirty_background_bytes", "0", &none), [("vm.dirty_background_ratio", "10")]);
        assert_eq!(writes_back("vm.overcommit_kbytes", "0", &none), [("vm.overcommit_ratio", "50")]);
    }

    #[test]
    fn only_a_general_key_overwrites_and_never_its_other_name() {
        for (key, other, expected) in [
            ("net.ipv4.ip_forward", "net.ipv4.conf.eth0/7.forwarding", true),
            ("net.ipv4.conf.all.forwarding", "net.ipv4.conf.all.accept_redirects", true),
            ("net.ipv4.conf.default.rp_filter", "net.ipv4.conf.eth0.rp_filter", true),
            ("net.ipv6.conf.all.disable_ipv6", "net.ipv6.conf.default.disable_ipv6", true),
            ("net.ipv4.ip_forward", "net.ipv4.conf.all.forwarding", false),
            ("net.ipv4.ip_forward", "net.ipv6.conf.eth0.forwarding", false),
            ("net.ipv4.conf.default.rp_filter", "net.ipv4.conf.default.rp_filter", false),
            ("net.ipv4.conf.all.rp_filter", "net.ipv4.conf.eth0.rp_filter", false),
            ("net.ipv4.conf.eth0.forwarding", "net.ipv4.ip_forward", false),
        ] {
            assert_eq!(overwrites(key, other), expected, "{key} and {other}");
        }
    }

    #[test]
    fn a_general_key_moves_only_as_far_as_it_must() {
        let declared = ["vm.b", "net.ipv4.conf.wan0.forwarding", "vm.a", "net.ipv4.ip_forward"];
        assert_eq!(in_safe_order(declared, |key| key), [declared[0], declared[3], declared[1], declared[2]]);
    }
}
