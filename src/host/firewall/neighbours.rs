//! What else on the host a firewall bears on. It only feeds warnings, so what cannot be read counts as not there.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::host::process::Run;
use crate::model::Cancel;

const LISTENING: &str = "0A";
/// 127.0.0.1 and ::1 as /proc prints them, in either byte order.
const LOOPBACK: [&str; 4] =
    ["0100007F", "7F000001", "00000000000000000000000001000000", "00000000000000000000000000000001"];

/// The TCP ports on which sshd can be reached from other hosts.
pub fn sshd_ports() -> BTreeSet<u16> {
    let is_sshd = |process: &PathBuf| fs::read(process.join("comm")).is_ok_and(|name| name == b"sshd\n");
    let sockets: HashSet<_> =
        entries(Path::new("/proc")).filter(is_sshd).flat_map(|process| held_by(&process)).collect();
    let systemds: HashSet<_> = held_by(Path::new("/proc/1")).collect();
    let activating = LazyCell::new(socket_unit_ports);
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| fs::read_to_string(table).unwrap_or_default());
    let port = |row: &str| {
        let columns: Vec<_> = row.split_whitespace().collect();
        let (address, port) = columns.get(1)?.split_once(':')?;
        let socket = PathBuf::from(format!("socket:[{}]", columns.get(9)?));
        let port = u16::from_str_radix(port, 16).ok()?;
        let leads_to_sshd = sockets.contains(&socket) || (systemds.contains(&socket) && activating.contains(&port));
        (columns[3] == LISTENING && !LOOPBACK.contains(&address) && leads_to_sshd).then_some(port)
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}

/// The ports of `ssh.socket` and its kin, under which no sshd runs until somebody connects.
fn socket_unit_ports() -> Vec<u16> {
    let list = Run::new(["systemctl", "list-sockets", "--no-legend", "--full", "ssh*"], Duration::from_secs(30));
    let listed = list.finish(&Cancel::default()).map(|finished| finished.stdout).unwrap_or_default();
    let port = |line: &str| line.split_whitespace().next()?.rsplit_once(':')?.1.parse().ok();
    String::from_utf8_lossy(&listed).lines().filter_map(port).collect()
}

fn held_by(process: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(&process.join("fd")).filter_map(|descriptor| fs::read_link(descriptor).ok())
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn has_docker() -> bool {
    let signs = ["/run/docker.sock", "/sys/class/net/docker0", "/usr/bin/dockerd", "/usr/sbin/dockerd"];
    signs.iter().any(|sign| Path::new(sign).exists())
}
