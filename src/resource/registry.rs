//! The list of kinds.

use super::AnyKind;

/// In the default order of application.
pub static KINDS: &[&dyn AnyKind] = &[
    // group

    // user

    // package

    // directory

    // file

    // link

    // line

    // sysctl

    // firewall

    // command

    // service
    &super::Erased(super::kv::Kv),
    // check
];

pub fn kind_named(name: &str) -> Option<&'static dyn AnyKind> {
    KINDS.iter().copied().find(|kind| kind.schema().kind == name)
}
