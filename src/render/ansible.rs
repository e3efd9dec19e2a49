//! What a template in Ansible's dialect sees: its names for facts, and vars as YAML 1.1 reads them.

use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr, Serde};
use serde_json::{Value as Json, json};

use super::invented::{self, INVENTED_ADDRESSES};
use super::{value, yaml_scalar};

pub(super) const PREFIX: &str = "ansible_";
const NO_TIME: &str = "a rendering must be repeatable, so it cannot hold the time";

/// The keys of `ansible_facts`, besides one for each interface.
pub(super) const FACTS: [&str; 32] = [
    "all_ipv4_addresses",
    "all_ipv6_addresses",
    "architecture",
    "default_ipv4",
    "default_ipv6",
    "distribution",
    "distribution_major_version",
    "distribution_release",
    "distribution_version",
    "domain",
    "effective_user_id",
    "fqdn",
    "hostname",
    "interfaces",
    "kernel",
    "machine",
    "machine_id",
    "memtotal_mb",
    "nodename",
    "os_family",
    "pkg_mgr",
    "processor_cores",
    "processor_count",
    "processor_nproc",
    "processor_threads_per_core",
    "processor_vcpus",
    "service_mgr",
    "system",
    "user_dir",
    "user_uid",
    "virtualization_role",
    "virtualization_type",
];

/// How Ansible spells the `ID` of a distribution, where that is not simply with a capital.
const SPELLINGS: [(&str, &str); 10] = [
    ("raspbian", "Debian"),
    ("linuxmint", "Linux Mint"),
    ("pop", "Pop!_OS"),
    ("rhel", "RedHat"),
    ("centos", "CentOS"),
    ("almalinux", "AlmaLinux"),
    ("ol", "OracleLinux"),
    ("amzn", "Amazon"),
    ("arch", "Archlinux"),
    ("sles", "SLES"),
];

/// The value of a name that Ansible provides and that is no fact.
pub(super) fn variable(name: &str, node: &Value) -> Option<Value> {
    Some(match name {
        "ansible_managed" => Value::from("Ansible managed"),
        "ansible_check_mode" => Value::from(false),
        // Roles put this in the first line of their scripts. Ansible finds the same interpreter on Debian.
        "ansible_python" => Value::from(Serde(json!({"executable": "/usr/bin/python3"}))),
        "inventory_hostname" => node.clone(),
        "inventory_hostname_short" => Value::from(node.as_str()?.split('.').next()?),
        "omit" => Value::from_object(Omit),
        _ => return None,
    })
}

/// Whether Ansible's dialect gives this name a value.
pub(super) fn is_provided(name: &str) -> bool {
    let is_fact = name.strip_prefix(PREFIX).is_some_and(|fact| fact == "facts" || FACTS.contains(&fact));
    is_fact || variable(name, &Value::from("")).is_some()
}

/// One of `ansible_facts`, made from those of Holdfast's facts that it asks `own` for.
pub(super) fn fact(name: &str, own: &mut dyn FnMut(&str) -> Option<Json>) -> Option<Value> {
    let mut text = |name: &str| own(name).map(|fact| fact.as_str().map_or_else(|| fact.to_string(), str::to_owned));
    let fact = match name {
        "architecture" | "machine" => json!(text("arch")?),
        "fqdn" | "kernel" | "machine_id" => json!(text(name)?),
        "nodename" => json!(text("hostname")?),
        "hostname" => json!(text("hostname")?.split('.').next()),
        "domain" => json!(text("fqdn")?.split_once('.').map_or("", |(_, domain)| domain)),
        "distribution" => json!(spelt(&text("os")?)),
        "distribution_release" => json!(text("os_codename")?),
        "distribution_version" => json!(text("os_release")?),
        "distribution_major_version" => json!(text("os_major")?),
        "os_family" => json!(family(&text("os_family")?)),
        "pkg_mgr" => json!(match family(&text("os_family")?).as_str() {
            "Debian" => "apt",
            "RedHat" => "dnf",
            _ => return None,
        }),
        "service_mgr" => json!(text("init")?),
        "system" => json!("Linux"),
        "user_dir" => json!(text("home")?),
        "virtualization_role" => json!(if text("virtualization")? == "none" { "NA" } else { "guest" }),
        "virtualization_type" => json!(match text("virtualization")?.as_str() {
            "none" => "NA",
            "vmware" => "VMware",
            "hyperv" => "VirtualPC",
            other => other,
        }),
        "user_uid" | "effective_user_id" => own("uid")?,
        "memtotal_mb" => json!(own("memory")?.as_u64()? >> 20),
        "processor_vcpus" | "processor_nproc" => own("cpus")?,
        "processor_count" => own("cpu_sockets")?,
        "processor_cores" => json!(own("cpu_cores")?.as_u64()?.checked_div(own("cpu_sockets")?.as_u64()?)?),
        "processor_threads_per_core" => json!(own("cpus")?.as_u64()?.checked_div(own("cpu_cores")?.as_u64()?)?),
        "all_ipv4_addresses" => json!(of_family(&own("addresses")?, false)),
        "all_ipv6_addresses" => json!(of_family(&own("addresses")?, true)),
        "default_ipv4" => route(own("default_ipv4")?),
        "default_ipv6" => own("default_ipv6")?,
        "interfaces" => own("interfaces")?.as_object()?.keys().map(String::as_str).chain(["lo"]).collect(),
        "lo" => interface("lo", &json!(["127.0.0.1"])),
        _ => {
            let all = own("interfaces")?;
            let (device, addresses) = all.as_object()?.iter().find(|(device, _)| device.replace('-', "_") == name)?;
            interface(device, addresses)
        }
    };
    Some(Value::from(Serde(fact)))
}

/// The fact of an interface that the node may have.
pub(super) fn invented_interface(name: &str) -> Option<Value> {
    invented::may_name_an_interface(name).then(|| Value::from(Serde(interface(name, &json!(INVENTED_ADDRESSES)))))
}

fn spelt(id: &str) -> String {
    let capital = || id.chars().take(1).flat_map(char::to_uppercase).chain(id.chars().skip(1)).collect();
    SPELLINGS.iter().find(|(known, _)| *known == id).map_or_else(capital, |(_, name)| (*name).to_owned())
}

fn family(id: &str) -> String {
    spelt(match id {
        "ubuntu" => "debian",
        "fedora" | "centos" => "rhel",
        "opensuse" => "suse",
        other => other,
    })
}

fn of_family(addresses: &Json, is_v6: bool) -> Vec<&str> {
    let all = addresses.as_array().into_iter().flatten().filter_map(Json::as_str);
    all.filter(|address| address.contains(':') == is_v6).collect()
}

/// With no default route, it is an empty map.
fn route(mut route: Json) -> Json {
    if let Some(name) = route.get("interface").cloned() {
        route["alias"] = name;
    }
    route
}

fn interface(device: &str, addresses: &Json) -> Json {
    let v6: Vec<_> = of_family(addresses, true).into_iter().map(|address| json!({"address": address})).collect();
    let mut interface = json!({"device": device, "ipv6": v6});
    if let Some(address) = of_family(addresses, false).first() {
        interface["ipv4"] = json!({"address": address});
    }
    interface
}

/// What Holdfast has in place of a function that needs Ansible's controller.
pub(super) fn function_replacement(name: &str) -> Option<&'static str> {
    Some(match name {
        "lookup" | "query" | "q" => {
            "Holdfast has no lookups: `file(\"/path\")` reads a file of the host, `include` one of the site, \
             `secret(\"name\")` a secret, and `output(\"command:ID\")` what a command printed"
        }
        "now" => NO_TIME,
        _ => return None,
    })
}

/// What Holdfast has in place of a name that needs Ansible's controller.
pub(super) fn replacement(name: &str) -> Option<&'static str> {
    Some(match name {
        "hostvars" | "groups" | "play_hosts" | "ansible_play_hosts" | "ansible_play_batch" => {
            "a node has no inventory: let each node publish a mapped key, and read them all with `kv_map(\"key\")`"
        }
        "group_names" => "a node has no groups: set a var in its entry under `nodes`",
        "vars" => "a var cannot be picked by name as the template runs: put the choices in one map",
        "ansible_date_time" | "template_run_date" => NO_TIME,
        "varargs" | "kwargs" => "a macro takes only the arguments that it names: pass a list or a map",
        _ => return None,
    })
}

/// `omit`, which leaves out the item or the field that it is given to.
#[derive(Debug)]
struct Omit;

impl Object for Omit {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("omit")
    }
}

pub(super) fn is_omitted(value: &Value) -> bool {
    value.downcast_object_ref::<Omit>().is_some()
}

pub(super) fn without_omitted(container: Value) -> Value {
    let kept = |item: &Value| !is_omitted(item);
    if container.downcast_object_ref::<Vec<Value>>().is_some_and(|items| !items.iter().all(kept)) {
        return value::items(&container).filter(kept).collect();
    }
    let pairs = || value::pairs(&container).into_iter().flatten();
    if value::is_plain_map(&container) && !pairs().all(|(_, item)| kept(&item)) {
        return Value::from_pairs(pairs().filter(|(_, item)| kept(item)));
    }
    container
}

/// A var as Ansible has it: an unquoted `no` is false and, with `numbers`, an unquoted `0644` is 420.
pub(super) fn converted(var: &Value, numbers: bool) -> Value {
    if invented::is_inventing(var) {
        var.clone()
    } else if let Some(pairs) = value::pairs(var) {
        Value::from_pairs(pairs.map(|(key, item)| (converted(&key, numbers), converted(&item, numbers))))
    } else if value::is_list(var) {
        value::items(var).map(|item| converted(&item, numbers)).collect()
    } else {
        let read = value::unquoted(var).and_then(yaml_scalar::read).filter(|read| numbers || !read.is_number());
        read.unwrap_or_else(|| value::with_booleans(var))
    }
}
