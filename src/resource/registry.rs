//! The list of kinds.

use std::sync::LazyLock;

use super::{Adopter, AnyKind, Composite};
use crate::model::KindSchema;

/// In the default order of application.
pub static KINDS: &[&dyn AnyKind] = &[
    &super::Erased(super::mount::Mount),
    &super::Erased(super::group::Group),
    &super::Erased(super::user::User),
    &super::Erased(super::package::Package),
    // Packages wait for it through their sources. Here, its own wait for `ca-certificates` wins over that.
    &super::Erased(super::repository::Index),
    &super::Erased(super::container::Image),
    &super::Erased(super::directory::Directory),
    &super::Erased(super::file::File),
    &super::Erased(super::link::Link),
    &super::Erased(super::line::Line),
    &super::Erased(super::edit::Edit),
    &super::Erased(super::sysctl::Sysctl),
    &super::Erased(super::firewall::Firewall),
    &super::Erased(super::command::Command),
    &super::Erased(super::service::Service),
    &super::Erased(super::kv::Kv),
    &super::Erased(super::check::Check),
    &super::Erased(super::module::Module),
];

/// The kinds that only stand for other resources.
pub static COMPOSITES: &[&dyn Composite] =
    &[&super::repository::Repository, &super::timer::Timer, &super::container::Container];

/// Kinds that later ones count on without an edge, as a configuration file counts on its package. What these wait for
/// is applied early, instead of their being applied late.
pub static FOUNDATIONS: &[&str] = &["mount", "group", "user", "package"];

pub fn kind_named(name: &str) -> Option<&'static dyn AnyKind> {
    KINDS.iter().copied().find(|kind| kind.schema().kind == name)
}

/// How to adopt a resource of this kind, composite or not.
pub fn adopter_of(kind: &str) -> Option<Adopter> {
    let composite = || COMPOSITES.iter().find(|composite| composite.schema().kind == kind)?.adopter();
    kind_named(kind).map_or_else(composite, AnyKind::adopter)
}

/// The schema of every kind: those of [`KINDS`] in their order, then those of [`COMPOSITES`].
pub fn schemas() -> &'static [&'static KindSchema] {
    static ALL: LazyLock<Vec<&KindSchema>> = LazyLock::new(|| {
        KINDS.iter().map(|kind| kind.schema()).chain(COMPOSITES.iter().map(|kind| kind.schema())).collect()
    });
    &ALL
}

/// The kind at this position of [`schemas`], if it is a composite one.
pub fn composite_at(position: usize) -> Option<&'static dyn Composite> {
    COMPOSITES.get(position.checked_sub(KINDS.len())?).copied()
}
