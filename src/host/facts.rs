//! What templates may know about this machine.
//!
//! Only things that stay the same from one call to the next are facts, since a fact that a site names is part of its
//! revision. Gathering reads a few small files and starts no process.

use std::fs;
use std::net::IpAddr;

use nix::net::if_::InterfaceFlags;
use serde_json::{Value, json};

use crate::model::Facts;

/// `IFA_F_TEMPORARY`: a privacy address, which the kernel replaces every day.
const TEMPORARY: u32 = 0x01;

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn gather() -> Facts {
    let uname = rustix::system::uname();
    let release = read("/etc/os-release").or_else(|| read("/usr/lib/os-release")).unwrap_or_default();
    let os = release_field(&release, "ID").unwrap_or_else(|| "linux".to_owned());
    let like = release_field(&release, "ID_LIKE").unwrap_or_default();
    let system = rustix::system::sysinfo();
    let interfaces = interfaces();
    let mut addresses: Vec<IpAddr> = interfaces.iter().map(|(_, address)| *address).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let mut by_interface = serde_json::Map::new();
    for (name, address) in interfaces {
        if let Value::Array(list) = by_interface.entry(name).or_insert(json!([])) {
            list.push(json!(address));
        }
    }
    let uid = nix::unistd::geteuid();
    let facts = [
        ("hostname", json!(hostname())),
        ("os_family", json!(like.split_whitespace().last().unwrap_or(&os))),
        ("os", json!(os)),
        ("os_version", json!(release_field(&release, "VERSION_ID").unwrap_or_default())),
        ("os_codename", json!(release_field(&release, "VERSION_CODENAME").unwrap_or_default())),
        ("kernel", json!(uname.release().to_string_lossy())),
        ("arch", json!(uname.machine().to_string_lossy())),
        ("cpus", json!(read("/sys/devices/system/cpu/online").and_then(|list| count_cpus(&list)).unwrap_or(1))),
        ("memory", json!(u128::from(system.totalram) * u128::from(system.mem_unit))),
        ("addresses", json!(addresses)),
        ("interfaces", Value::Object(by_interface)),
        ("machine_id", json!(read("/etc/machine-id").unwrap_or_default().trim())),
        ("uid", json!(uid.as_raw())),
        ("home", json!(std::env::home_dir().unwrap_or_else(|| "/".into()).to_string_lossy())),
    ];
    facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn read(path: &str) -> Option<String> {
    fs::read_to_string(path).ok()
}

fn release_field(release: &str, name: &str) -> Option<String> {
    let value = release.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
    Some(shlex::split(value)?.join(" "))
}

/// Counts a list such as `0-3,8`. The process's affinity would differ between the agent and a shell.
fn count_cpus(list: &str) -> Option<u32> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').map(count).sum()
}

/// Addresses by interface, sorted, without loopback, link-local and temporary ones.
fn interfaces() -> Vec<(String, IpAddr)> {
    let temporary = temporary_addresses(&read("/proc/net/if_inet6").unwrap_or_default());
    let lasting = |interface: nix::ifaddrs::InterfaceAddress| {
        let socket = interface.address.filter(|_| !interface.flags.contains(InterfaceFlags::IFF_LOOPBACK))?;
        let v4 = socket.as_sockaddr_in().map(|socket| socket.ip()).filter(|ip| !ip.is_link_local());
        let v6 = socket.as_sockaddr_in6().map(|socket| socket.ip()).filter(|ip| !ip.is_unicast_link_local());
        let address = v4.map(IpAddr::from).or(v6.map(IpAddr::from))?;
        (!temporary.contains(&address)).then_some((interface.interface_name, address))
    };
    let mut found: Vec<_> = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(lasting).collect();
    found.sort_unstable();
    found
}

fn temporary_addresses(table: &str) -> Vec<IpAddr> {
    let temporary = |line: &str| {
        let mut columns = line.split_whitespace();
        let address = u128::from_str_radix(columns.next()?, 16).ok()?;
        let flags = u32::from_str_radix(columns.nth(3)?, 16).ok()?;
        (flags & TEMPORARY != 0).then(|| IpAddr::V6(address.into()))
    };
    table.lines().filter_map(temporary).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_agree_with_the_system_and_with_each_other() {
        let facts = gather();
        assert_eq!(facts["hostname"], read("/proc/sys/kernel/hostname").unwrap().trim());
        assert!(facts["memory"].as_u64().unwrap() > 1 << 20);
        assert!(!facts["addresses"].as_array().unwrap().contains(&json!("127.0.0.1")));
        assert_eq!(facts["cpus"], gather()["cpus"]);
    }

    #[test]
    fn system_tables_are_read_as_the_kernel_and_distributions_write_them() {
        assert_eq!(count_cpus("0-3,8,10-11\n"), Some(7));
        let release = "VERSION_ID=\"22.04\"\nID_LIKE='ubuntu debian'\nID=pop\n";
        assert_eq!(release_field(release, "ID").unwrap(), "pop");
        assert_eq!(release_field(release, "VERSION_ID").unwrap(), "22.04");
        let table =
            "20010db8000000000000000000000001 02 40 00 01 eth0\n20010db8000000000000000000000002 02 40 00 80 eth0";
        assert_eq!(temporary_addresses(table), ["2001:db8::1".parse::<IpAddr>().unwrap()]);
    }
}
