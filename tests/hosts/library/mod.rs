//! The modules of the library, each from a blank host and judged by the system's own tools.

mod nginx;
mod node_exporter;
mod postgresql;
mod ssh;
mod system;
mod unattended_upgrades;

use crate::guest::Extras;
use crate::harness::{Host, SITE};

/// What the library and `examples/app-server` install. podman needs the two that are installed, in a test host only.
pub const OFFERED: Extras = Extras {
    installed: &["runc", "iptables"],
    offered: &[
        "podman",
        "postgresql",
        "prometheus-node-exporter",
        "unattended-upgrades",
        "locales",
        "tzdata",
        "kmod",
        "busybox",
        "ca-certificates",
    ],
};

/// Gives the host's site the module, and applies it with no params.
#[track_caller]
fn start(host: Host, module: &str) -> Host {
    host.declare(&site(module, ""));
    host.holdfast(&["module", "add", module, "--site", SITE]).exits(0);
    host.holdfast(&["plan", SITE]).exits(0);
    host.converge(&site(module, ""));
    host
}

fn site(module: &str, vars: &str) -> String {
    format!("modules:\n  - {{use: {module}, vars: {{{vars}}}}}\n")
}

/// Sees that the site is refused before anything is touched.
#[track_caller]
fn refused(host: &Host, site: &str, why: &str) {
    host.declare(site);
    host.holdfast(&["apply", SITE]).exits(2).says(why);
}
