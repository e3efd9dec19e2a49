//! The list of kinds.

use super::AnyKind;

/// In the default order of application.
pub static KINDS: &[&dyn AnyKind] = &[
    // group

    // user

    // package
    &super::Erased(super::directory::Directory),
    &super::Erased(super::file::File),
    &super::Erased(super::link::Link),
    &super::Erased(super::line::Line),
    // sysctl

    // firewall
    &super::Erased(super::command::Command),
    // service
    &super::Erased(super::kv::Kv),
    &super::Erased(super::check::Check),
];

pub fn kind_named(name: &str) -> Option<&'static dyn AnyKind> {
    KINDS.iter().copied().find(|kind| kind.schema().kind == name)
}
