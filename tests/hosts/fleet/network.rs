//! An operator's machine that is also the git server and the name server, and blank boxes on its bridge.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::guest::Extras;
use crate::harness::Host;
use crate::support::{HOLDFAST, Ran, wait_for};

pub const URL: &str = "git@git.test:site.git";
pub const AUTHORIZE: &str = "cat >>/home/git/.ssh/authorized_keys";

const PACKAGES: Extras = Extras { installed: &["openssh-server", "sudo", "git", "dnsmasq-base"], offered: &[] };

/// The directory that holds the package of the binary under test.
static DIST: LazyLock<String> = LazyLock::new(|| {
    let out = format!("{}/deb-fleet", env!("CARGO_TARGET_TMPDIR"));
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/build"));
    Ran::of(build.args(["--binary", HOLDFAST, "--out", &out])).exits(0);
    std::fs::remove_file(Path::new(&out).join("holdfast")).unwrap();
    out
});

/// The guests of one image share its host keys, and a test must tell them apart.
const OWN_HOST_KEY: &str = "rm /etc/ssh/ssh_host_*; ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
systemctl restart ssh";

const LAPTOP: &str = r#"
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
useradd -m -p '*' git
install -D -o git /root/.ssh/id_ed25519.pub /home/git/.ssh/authorized_keys
runuser -u git -- git init -q --bare -b main /home/git/site.git
echo '198.51.100.1 git.test' >/etc/hosts
systemd-run -q dnsmasq -k --no-resolv --local=/test/
ssh-keyscan -H git.test >/root/.ssh/known_hosts
git config --global user.name test
git config --global user.email test@localhost
git init -q -b main /root/site
git -C /root/site remote add origin git@git.test:site.git
git config --global push.default current
"#;

const BOX: &str = r#"
useradd -m -p '*' -s /bin/bash op
install -d -o op /home/op/.ssh
echo 'op ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/op
echo 'nameserver 198.51.100.1' >/etc/resolv.conf
echo "127.0.1.1 $(hostname)" >/etc/hosts
"#;

pub struct Network {
    /// They go before the laptop, which has their bridge.
    pub boxes: Vec<Host>,
    pub laptop: Host,
}

impl Network {
    /// The laptop's ssh knows the boxes as `box-1`, `box-2` and so on, and logs in as `op`, who may use sudo.
    pub fn with_boxes(count: usize) -> Self {
        let mut boxes: Vec<Host> = std::thread::scope(|scope| {
            let boot = || {
                let host = Host::blank_with(PACKAGES);
                host.sh(OWN_HOST_KEY);
                host
            };
            let booting: Vec<_> = (0..=count).map(|_| scope.spawn(boot)).collect();
            LazyLock::force(&DIST);
            booting.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let laptop = boxes.remove(0);
        for (index, host) in boxes.iter().enumerate() {
            host.control("attach", &[&laptop.name, &(index + 2).to_string()]);
        }
        laptop.put(HOLDFAST, "/usr/local/bin/holdfast");
        laptop.put(&*DIST, "/root/dist");
        laptop.sh(LAPTOP);
        let (key, mut config) = (laptop.sh("cat /root/.ssh/id_ed25519.pub"), String::new());
        for (index, host) in boxes.iter().enumerate() {
            let address = format!("198.51.100.{}", index + 2);
            host.sh(&format!("{BOX}echo '{key}' >/home/op/.ssh/authorized_keys; chown op /home/op/.ssh/*"));
            laptop.sh(&format!("ssh-keyscan {address} >>/root/.ssh/known_hosts"));
            config += &format!("Host box-{}\n  HostName {address}\n  User op\n", index + 1);
        }
        laptop.write("/root/.ssh/config", &format!("{config}Host *\n  ConnectTimeout 5\n  ServerAliveInterval 2\n"));
        Self { boxes, laptop }
    }

    /// Runs a shell command in the laptop's working copy.
    pub fn run(&self, command: &str) -> Ran {
        Ran::of(&mut self.laptop.command(&["timeout", "600", "sh", "-ec", &format!("cd /root/site; {command}")]))
    }

    pub fn save(&self, yaml: &str) {
        self.laptop.write("/root/site/holdfast.yaml", yaml);
    }

    /// Commits and pushes the working copy, and gives the commit.
    #[track_caller]
    pub fn push(&self) -> String {
        let pushed = self.run("git add -A; git commit -q --allow-empty -m site; git push -q; git rev-parse HEAD");
        pushed.exits(0).out.trim().to_owned()
    }

    /// Bootstraps `box-NUMBER` as the node of that name.
    pub fn bootstrap(&self, number: usize, more: &str) -> Ran {
        let name = format!("box-{number}");
        self.run(&format!("holdfast bootstrap {name} --node {name} --site {URL} --package ../dist --poll 1s {more}"))
    }

    /// Waits until every box has told the git server that the newest commit is in this state, and gives their entries.
    #[track_caller]
    pub fn wait_for_reports(&self, state: &str) -> Vec<Value> {
        wait_for(&format!("every box to report {state}"), || {
            let fleet: Value = serde_json::from_str(&self.run(&format!("holdfast fleet {URL} --json")).out).ok()?;
            let nodes = fleet["nodes"].as_array()?;
            if nodes.len() == self.boxes.len() && nodes.iter().all(|node| node["state"] == state) {
                return Some(nodes.clone());
            }
            std::thread::sleep(std::time::Duration::from_millis(500));
            None
        })
    }
}
