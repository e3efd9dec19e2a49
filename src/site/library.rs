//! The modules of `library/`, built into the binary. A site never uses them from here: it holds copies of its own.

pub struct Module {
    pub name: &'static str,
    /// Paths and their texts, with `module.yaml` first.
    pub files: &'static [(&'static str, &'static str)],
}

macro_rules! module {
    ($name:literal $(, $file:literal)*) => {
        Module {
            name: $name,
            files: &[
                ("module.yaml", include_str!(concat!("../../library/", $name, "/module.yaml"))),
                $(($file, include_str!(concat!("../../library/", $name, "/", $file))),)*
            ],
        }
    };
}

pub const MODULES: &[Module] = &[
    module!("nginx", "nginx.conf.j2"),
    module!("node-exporter"),
    module!("postgresql", "manage", "password-matches"),
    module!("ssh", "sshd.conf.j2", "way-in"),
    module!("system"),
    module!("unattended-upgrades", "apt.conf.j2"),
];

pub fn find(name: &str) -> Option<&'static Module> {
    MODULES.iter().find(|module| module.name == name)
}

impl Module {
    /// The comment on the first line of its `module.yaml`.
    pub fn about(&self) -> &'static str {
        self.files[0].1.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}
