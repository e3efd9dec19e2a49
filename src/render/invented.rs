//! Network interfaces that are made up as a template asks for them, for a node whose own are not known.

use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object};

/// What an interface that is made up has: addresses that are set aside for documentation.
pub const INVENTED_ADDRESSES: [&str; 2] = ["192.0.2.1", "2001:db8::1"];

/// The starts of the names that Linux and its usual tools give to interfaces.
const USUAL_NAMES: &str = "bond br docker en eth ib ppp tailscale tap tun usb veth virbr vlan vmbr wg wl ww zt";

/// A map that lists what `known` has, and answers for other keys too.
#[derive(Debug)]
struct Inventing {
    known: Value,
    invent: fn(&str) -> Option<Value>,
}

impl Object for Inventing {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.known.get_item(key).ok().filter(|found| !found.is_undefined()).or_else(|| (self.invent)(key.as_str()?))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.known.try_iter().into_iter().flatten().collect())
    }
}

pub(super) fn inventing(known: Value, invent: fn(&str) -> Option<Value>) -> Value {
    Value::from_object(Inventing { known, invent })
}

/// A copy of such a map would have lost the keys that it does not list.
pub(super) fn is_inventing(value: &Value) -> bool {
    value.downcast_object_ref::<Inventing>().is_some()
}

/// Ansible's facts and interfaces share one set of names, and a misspelt fact must stay an error.
pub(super) fn may_name_an_interface(name: &str) -> bool {
    let is_usual = name != "env" && USUAL_NAMES.split(' ').any(|start| name.starts_with(start));
    is_usual || (name.ends_with(|last: char| last.is_ascii_digit()) && !name.contains("ipv"))
}
