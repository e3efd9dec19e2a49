//! What templates may know about this machine.
//!
//! Only things that stay the same from one call to the next are facts, since a fact that a site names is part of its
//! revision. Gathering reads a few small files and starts no process.

use std::fs;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::LazyLock;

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
    let mut interfaces = interfaces();
    let mut addresses: Vec<IpAddr> = interfaces.iter().map(|(_, address)| *address).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let routes = [("/proc/net/route", false), ("/proc/net/ipv6_route", true)];
    let [default_ipv4, default_ipv6] =
        routes.map(|(table, is_v6)| default_route(&read(table).unwrap_or_default(), is_v6, &interfaces));
    interfaces.sort_unstable();
    let version = release_field(&release, "VERSION_ID").unwrap_or_default();
    let point_release = read("/etc/debian_version")
        .filter(|point| os == "debian" && !version.is_empty() && point.starts_with(&version));
    let cpus = count_cpus_in("online").unwrap_or(1);
    let shared_by = |list: &str| cpus / count_cpus_in(&format!("cpu0/topology/{list}")).unwrap_or(1).clamp(1, cpus);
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
        ("os_version", json!(version)),
        ("os_major", json!(version.split('.').next())),
        ("os_release", json!(point_release.as_deref().unwrap_or(&version).trim())),
        ("fqdn", json!(qualified_name(&hostname(), &read("/etc/hosts").unwrap_or_default()))),
        (
            "init",
            json!(
                read("/proc/1/comm")
                    .filter(|_| !Path::new("/run/systemd/system").exists())
                    .as_deref()
                    .map_or("systemd", str::trim)
            ),
        ),
        ("deb_arch", json!(debian_architecture().unwrap_or_default())),
        ("virtualization", json!(*VIRTUALIZATION)),
        ("default_ipv4", default_ipv4),
        ("default_ipv6", default_ipv6),
        ("cpu_cores", json!(shared_by("thread_siblings_list"))),
        ("cpu_sockets", json!(shared_by("core_siblings_list"))),
        ("os_codename", json!(release_field(&release, "VERSION_CODENAME").unwrap_or_default())),
        ("kernel", json!(uname.release().to_string_lossy())),
        ("arch", json!(uname.machine().to_string_lossy())),
        ("cpus", json!(cpus)),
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

/// The name that `/etc/hosts` gives the host, as `hostname -f` finds it. DNS is not asked: it may be slow or away.
fn qualified_name(hostname: &str, hosts: &str) -> String {
    let qualified = |line: &str| {
        let mut names = line.split('#').next()?.split_whitespace().skip(1);
        names.clone().find(|name| name.eq_ignore_ascii_case(hostname))?;
        names.find(|name| name.contains('.') && !name.starts_with("localhost")).map(str::to_owned)
    };
    hosts.lines().filter(|_| !hostname.contains('.')).find_map(qualified).unwrap_or_else(|| hostname.to_owned())
}

fn read_start(path: &str, bytes: u64) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    fs::File::open(path).ok()?.take(bytes).read_to_end(&mut start).ok().map(|_| start)
}

/// What the system's programs are built for, from the ELF header of one. The kernel may be of another architecture.
fn debian_architecture() -> Option<&'static str> {
    const HARD_FLOAT: u8 = 0x04;
    let header: [u8; 40] = read_start("/bin/sh", 40)?.try_into().ok()?;
    Some(match [header[18], header[19]] {
        [3, 0] => "i386",
        [62, 0] => "amd64",
        [40, 0] if header[37] & HARD_FLOAT != 0 => "armhf",
        [40, 0] => "armel",
        [183, 0] => "arm64",
        [21, 0] => "ppc64el",
        [0, 22] => "s390x",
        [243, 0] => "riscv64",
        [2, 1] => "loong64",
        _ => return None,
    })
}

/// The kind of container or virtual machine, or `none`. It cannot change while Holdfast runs.
static VIRTUALIZATION: LazyLock<String> = LazyLock::new(|| {
    const MAKERS: [(&str, &str); 10] = [
        ("KVM", "kvm"),
        ("QEMU", "kvm"),
        ("Amazon EC2", "kvm"),
        ("Google Compute", "kvm"),
        ("OpenStack", "openstack"),
        ("VMware", "vmware"),
        ("VirtualBox", "virtualbox"),
        ("Xen", "xen"),
        ("Virtual Machine", "hyperv"),
        ("Parallels", "parallels"),
    ];
    if let Some(container) = read("/run/systemd/container") {
        return container.trim().to_owned();
    }
    let marks = [("/run/.containerenv", "podman"), ("/.dockerenv", "docker"), ("/proc/xen", "xen")];
    let firmware =
        ["sys_vendor", "product_name"].map(|name| read(&format!("/sys/class/dmi/id/{name}")).unwrap_or_default());
    let marked = marks.iter().find(|(path, _)| Path::new(path).exists());
    let known = marked.or_else(|| MAKERS.iter().find(|(maker, _)| firmware.iter().any(|text| text.contains(maker))));
    let has_hypervisor =
        || String::from_utf8_lossy(&read_start("/proc/cpuinfo", 4096).unwrap_or_default()).contains(" hypervisor");
    known.map_or_else(|| if has_hypervisor() { "other" } else { "none" }, |(_, name)| name).to_owned()
});

/// The default route with the lowest metric in one of the kernel's tables, with the first address of its interface.
fn default_route(table: &str, is_v6: bool, interfaces: &[(String, IpAddr)]) -> Value {
    const REJECTS: u32 = 0x200;
    let route = |line| {
        let columns: Vec<&str> = str::split_whitespace(line).collect();
        let hex = |index: usize| u128::from_str_radix(columns.get(index)?, 16).ok();
        // The columns of the length of the prefix, and of the flags.
        let (prefix, flags) = if is_v6 { (1, 8) } else { (7, 3) };
        (hex(prefix)? == 0 && hex(flags)? as u32 & REJECTS == 0).then_some(())?;
        Some(match is_v6 {
            true => (hex(5)?, *columns.get(9)?, IpAddr::from(Ipv6Addr::from(hex(4)?))),
            false => (columns.get(6)?.parse().ok()?, columns[0], Ipv4Addr::from((hex(2)? as u32).to_ne_bytes()).into()),
        })
    };
    let Some((_, interface, gateway)) = table.lines().filter_map(route).min() else { return json!({}) };
    let mut route = json!({"interface": interface});
    if let Some((_, address)) =
        interfaces.iter().find(|(name, address)| name == interface && address.is_ipv6() == is_v6)
    {
        route["address"] = json!(address);
    }
    if !gateway.is_unspecified() {
        route["gateway"] = json!(gateway);
    }
    route
}

fn count_cpus_in(file: &str) -> Option<u32> {
    count_cpus(&read(&format!("/sys/devices/system/cpu/{file}"))?)
}

/// Counts a list such as `0-3,8`. The process's affinity would differ between the agent and a shell.
fn count_cpus(list: &str) -> Option<u32> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').map(count).sum()
}

/// Addresses by interface, in the kernel's order, without loopback, link-local and temporary ones.
fn interfaces() -> Vec<(String, IpAddr)> {
    let temporary = temporary_addresses(&read("/proc/net/if_inet6").unwrap_or_default());
    let lasting = |interface: nix::ifaddrs::InterfaceAddress| {
        let socket = interface.address.filter(|_| !interface.flags.contains(InterfaceFlags::IFF_LOOPBACK))?;
        let v4 = socket.as_sockaddr_in().map(|socket| socket.ip()).filter(|ip| !ip.is_link_local());
        let v6 = socket.as_sockaddr_in6().map(|socket| socket.ip()).filter(|ip| !ip.is_unicast_link_local());
        let address = v4.map(IpAddr::from).or(v6.map(IpAddr::from))?;
        (!temporary.contains(&address)).then_some((interface.interface_name, address))
    };
    nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(lasting).collect()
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
    fn the_architecture_and_the_route_are_those_that_dpkg_and_ip_give() {
        let output = |line: &str| {
            String::from_utf8(std::process::Command::new("sh").args(["-c", line]).output().unwrap().stdout).unwrap()
        };
        let facts = gather();
        assert_eq!(facts["deb_arch"], output("dpkg --print-architecture").trim());
        let routes: Value = serde_json::from_str(&output("ip -j -4 route show default")).unwrap();
        assert_eq!(facts["default_ipv4"]["interface"], routes[0]["dev"]);
        assert_eq!(facts["default_ipv4"]["gateway"], routes[0]["gateway"]);
    }

    #[test]
    fn the_best_default_route_and_the_qualified_name_are_found() {
        let address = |name: &str, address: &str| (name.to_owned(), address.parse().unwrap());
        let interfaces = [address("eth0", "2001:db8::5"), address("eth0", "192.0.2.9"), address("eth0", "192.0.2.3")];
        let gateway = u32::from_ne_bytes([192, 0, 2, 1]);
        let v4 = format!(
            "Iface Destination Gateway Flags RefCnt Use Metric Mask\nwlan0 00000000 00000000 0001 0 0 600 00000000\n\
             eth0 00000000 {gateway:08X} 0003 0 0 100 00000000\neth1 0000000A 00000000 0001 0 0 0 000000FF"
        );
        let wanted = json!({"interface": "eth0", "address": "192.0.2.9", "gateway": "192.0.2.1"});
        assert_eq!(default_route(&v4, false, &interfaces), wanted);
        let any = "0".repeat(32);
        let unreachable = format!("{any} 00 {any} 00 {any} ffffffff 00000001 00000000 00200200 lo");
        assert_eq!(default_route(&unreachable, true, &interfaces), json!({}));
        let v6 = format!("{any} 00 {any} 00 fe80{}1 00000400 00000001 00000000 00000003 eth0", "0".repeat(27));
        let wanted = json!({"interface": "eth0", "address": "2001:db8::5", "gateway": "fe80::1"});
        assert_eq!(default_route(&v6, true, &interfaces), wanted);
        let hosts =
            "127.0.0.1 localhost.localdomain box\n# 10.0.0.1 old.example box\n127.0.1.1\tbox.example.org box # here";
        assert_eq!(qualified_name("box", hosts), "box.example.org");
        assert_eq!(qualified_name("other", hosts), "other");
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
