//! Whose habits a template follows.

/// The value of `dialect` on a site, a module or a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dialect {
    #[default]
    Default,
    /// As ansible-core 2.19 renders.
    Ansible,
}

impl Dialect {
    pub fn named(name: &str) -> Self {
        if name == "ansible" { Self::Ansible } else { Self::Default }
    }
}
