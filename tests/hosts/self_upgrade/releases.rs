//! Packages of Holdfast that are wrong in one way each, and the signed repository that offers them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::packaging::script;
use crate::support::Ran;

/// A test host keeps a copy of the real program here, so that a package may hold a short script in its place.
pub const REAL: &str = "/usr/local/lib/holdfast";
pub const PROGRAM: &str = "usr/bin/holdfast";
pub const UNIT: &str = "lib/systemd/system/holdfast.service";

/// A repository on this machine, with a key of its own.
pub struct Repository(TempDir);

impl Repository {
    pub fn new() -> Self {
        let repository = Self(TempDir::new().unwrap());
        repository.sh("mkdir -m700 gnupg");
        repository.make_key("packages");
        repository
    }

    pub fn make_key(&self, name: &str) {
        self.sh(&format!("gpg --quiet --batch --passphrase '' --quick-generate-key {name} ed25519 sign never"));
    }

    pub fn dir(&self) -> PathBuf {
        self.0.path().join("repository")
    }

    fn prepare<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.current_dir(self.0.path()).env("GNUPGHOME", self.0.path().join("gnupg"))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Ran::of(self.prepare(Command::new("sh").args(["-ec", script]))).exits(0).out
    }

    /// Runs `packaging/repository`.
    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.prepare(script("repository").arg(self.dir()).args(arguments)))
    }

    #[track_caller]
    pub fn add(&self, packages: &[&str]) {
        self.run(&[&["--key", "packages"], packages].concat()).exits(0);
    }

    /// Builds a package with the real unit and scripts, but for `changes`. A file whose text is empty is left out.
    #[track_caller]
    pub fn release(&self, version: &str, architecture: &str, changes: &[(&str, &str)]) -> String {
        let real = |name: &str| {
            fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging").join(name)).unwrap()
        };
        let fields = format!("Package: holdfast\nVersion: {version}\nArchitecture: {architecture}\n");
        let mut files = vec![
            ("DEBIAN/control".to_owned(), format!("{fields}Maintainer: none\nDescription: a test\n")),
            ("etc/holdfast/config.yaml".to_owned(), format!("# Of version {version}.\n")),
            (PROGRAM.to_owned(), format!("#!/bin/sh\nexec {REAL} \"$@\"\n")),
            (UNIT.to_owned(), real("systemd/holdfast.service")),
        ];
        let control = ["conffiles", "postinst", "prerm", "postrm"];
        files.extend(control.map(|name| (format!("DEBIAN/{name}"), real(&format!("debian/{name}")))));
        files.retain(|(path, _)| changes.iter().all(|(changed, _)| changed != path));
        files.extend(changes.iter().map(|(path, text)| (path.to_string(), text.to_string())));
        let root = TempDir::new_in(self.0.path()).unwrap();
        for (path, text) in files.iter().filter(|(_, text)| !text.is_empty()) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let root = root.path().display();
        self.sh(&format!(
            "chmod -R 755 {root}; chmod -f 644 {root}/{UNIT} || true; dpkg-deb -Znone -b {root} {root}.deb"
        ));
        format!("{root}.deb")
    }
}

impl Drop for Repository {
    fn drop(&mut self) {
        let _ = self.prepare(Command::new("gpgconf").args(["--kill", "gpg-agent"])).status();
    }
}

/// The repository's own test: apt on this machine reads it, with lists of its own, and installs nothing.
#[test]
fn a_repository_keeps_every_version_for_every_architecture_and_refuses_what_would_mislead_a_node() {
    let repository = Repository::new();
    let release = |version, architecture| repository.release(version, architecture, &[]);
    let (one, two, arm) = (release("1", "amd64"), release("1:2~rc1+b", "amd64"), release("1", "arm64"));
    repository.run(&[&one]).exits(1).says("needs --key");
    assert!(!repository.dir().exists());
    repository.add(&[&one, &arm]);
    repository.run(&[&two]).exits(0);

    let apt = |architecture: &str, then: &str| {
        repository.sh(&format!(
            r#"mkdir -p apt/lists/partial; : >apt/status
            echo "deb [signed-by=$PWD/repository/holdfast.asc] copy:$PWD/repository stable main" >apt/sources.list
            export APT_CONFIG="$PWD/apt/config"
            cat >apt/config <<EOF
Dir "$PWD/apt"; Dir::Etc "$PWD/apt"; Dir::State "$PWD/apt"; Dir::Cache "$PWD/apt"; Dir::State::status "$PWD/apt/status";
APT::Architecture "{architecture}"; APT::Architectures {{ "{architecture}"; }}; APT::Sandbox::User "root";
EOF
            apt-get -qq update --error-on=any; {then}"#
        ))
    };
    let versions = |architecture| apt(architecture, "apt-cache madison holdfast | cut -d'|' -f2 | xargs");
    assert_eq!(versions("arm64"), "1\n");
    assert_eq!(versions("amd64"), "1:2~rc1+b 1\n");
    apt("amd64", &format!("apt-get -qq download holdfast; cmp holdfast_*.deb {two}"));

    let files = || repository.sh("find repository -type f -printf '%p %i %T@\\n' | sort");
    let before = files();
    repository.add(&[&one, &two]);
    repository.run(&[]).exits(0);
    let other = repository.release("1", "amd64", &[(PROGRAM, "other")]);
    repository.run(&[&release("3", "amd64"), &other]).exits(1).says("give it a new version");
    repository.sh(&format!("head -c -600 {} >cut.deb", release("4", "amd64")));
    repository.run(&["cut.deb"]).exits(1).says("not a whole Debian package");
    repository.make_key("another");
    repository.run(&["--key", "another"]).exits(1).says("to change the key");
    assert_eq!(files(), before);

    repository.sh("rm repository/pool/main/holdfast_1_amd64.deb");
    repository.run(&[]).exits(0);
    assert_eq!(versions("amd64"), "1:2~rc1+b\n");
}
