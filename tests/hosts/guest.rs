//! A test host, driven through the `test-host` script. The library's own tests include this file too.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosts/test-host");

/// Debian packages that a guest has besides those of the base image. Each combination is built once and then cached, so
/// tests should share one where they can.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    /// Its apt can install these, with all that they depend on.
    pub offered: &'static [&'static str],
    pub installed: &'static [&'static str],
}

/// A blank Debian with systemd. It is removed when this is dropped, or when the test program dies.
pub struct Guest {
    pub name: String,
    suite: String,
    extras: Extras,
    /// Removes the guest once its standard input closes.
    undertaker: Child,
}

impl Guest {
    /// Of the release that `TEST_HOST_SUITE` names, or else Debian 12.
    pub fn boot() -> Self {
        Self::boot_suite(&std::env::var("TEST_HOST_SUITE").unwrap_or_default())
    }

    pub fn boot_suite(suite: &str) -> Self {
        Self::boot_with(suite, Extras::default())
    }

    pub fn boot_with(suite: &str, extras: Extras) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("guest-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let mut undertaker = Command::new("sh");
        undertaker
            .args(["-c", r#"read -r _; exec "$0" rm "$1""#, SCRIPT, &name])
            .process_group(0)
            .stdin(Stdio::piped());
        let guest = Self { name, suite: suite.to_owned(), extras, undertaker: undertaker.spawn().unwrap() };
        guest.control("up", &[]);
        guest
    }

    /// Runs a verb of the script, such as `crash`, `up` or `wait`.
    #[track_caller]
    pub fn control(&self, verb: &str, args: &[&str]) {
        let output = Command::new(SCRIPT)
            .env("TEST_HOST_SUITE", &self.suite)
            .env("TEST_HOST_OFFER", self.extras.offered.join(" "))
            .env("TEST_HOST_INSTALL", self.extras.installed.join(" "))
            .args([verb, &self.name])
            .args(args)
            .output()
            .unwrap();
        assert!(output.status.success(), "test-host {verb} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    }

    /// A program to run inside.
    pub fn command(&self, argv: &[&str]) -> Command {
        let mut command = Command::new(SCRIPT);
        command.args(["exec", &self.name]).args(argv).stdin(Stdio::null());
        command
    }

    pub fn try_sh(&self, script: &str) -> Output {
        self.command(&["timeout", "600", "sh", "-ec", script]).output().unwrap()
    }

    /// Runs a shell script that must succeed, and gives its output less the final newline.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.try_sh(script);
        let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(output.status.success(), "`{script}` failed:\n{out}\n{err}");
        out.trim_end_matches('\n').to_owned()
    }

    /// Copies a file or a directory in.
    #[track_caller]
    pub fn put(&self, from: impl AsRef<Path>, to: &str) {
        self.control("put", &[from.as_ref().to_str().unwrap(), to]);
    }

    /// Writes a file, with its parents, by renaming it into place.
    #[track_caller]
    pub fn write(&self, path: &str, text: &str) {
        let script = r#"mkdir -p "${0%/*}"; cat >/.incoming; mv /.incoming "$0""#;
        let mut child = self.command(&["sh", "-ec", script, path]).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        assert!(child.wait().unwrap().success(), "cannot write {path}");
    }

    /// Builds a package into the guest's repository. `files` are by path from the root, `DEBIAN/postinst` included,
    /// and all are executable. `control` holds more fields, each ending in a newline.
    #[track_caller]
    pub fn publish(&self, name: &str, version: &str, control: &str, files: &[(&str, &str)]) {
        let root = format!("/tmp/{name}_{version}");
        let architecture = if control.contains("Architecture:") { "" } else { "Architecture: all\n" };
        let fields = format!("Package: {name}\nVersion: {version}\nMaintainer: none\nDescription: a test\n");
        self.write(&format!("{root}/DEBIAN/control"), &format!("{fields}{architecture}{control}"));
        for (path, text) in files {
            self.write(&format!("{root}/{path}"), text);
        }
        self.sh(&format!(
            "chmod -R 755 {root}; dpkg-deb -Znone -b {root} /srv/debian/{name}_{version}.deb; index-debs /srv/debian"
        ));
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.undertaker.wait();
    }
}
