//! `--host`, through the real `ssh` and `sshd`. Each host is a scratch node, whose sshd is started for each connection.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::remotes::git;
use crate::support::{HOLDFAST, Node, Ran, wait_until};

/// Each host writes into its own folder, which is beside its home.
const SITE: &str = "files:\n  \"{{ homes[node] }}/host/motd\": {content: \"{{ word }} {{ node }}\"}\n";

struct Laptop {
    own: Node,
    hosts: Vec<Node>,
}

fn make_key(file: &Path) -> String {
    Ran::of(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(file)).exits(0);
    fs::read_to_string(file.with_extension("pub")).unwrap()
}

impl Laptop {
    /// Any other name stands for a host that is down.
    fn with_hosts(names: &[&str]) -> Self {
        let laptop = Self { own: Node::named("laptop"), hosts: names.iter().map(|name| Node::named(name)).collect() };
        let (own, programs) = (laptop.own.dir.path(), Path::new(HOLDFAST).parent().unwrap().display());
        let (login, host_key) = (make_key(&own.join("login")), make_key(&own.join("host_key")));
        fs::write(own.join("known_hosts"), format!("* {host_key}")).unwrap();
        fs::create_dir_all("/run/sshd").unwrap();
        let (own, mut config) = (own.display(), String::new());
        for host in &laptop.hosts {
            let (name, home) = (&host.name, host.dir.path());
            host.write("authorized_keys", &login);
            fs::create_dir(home.join("tmp")).unwrap();
            fs::write(home.join(".bashrc"), "printf 'Welcome, with no newline'\n").unwrap();
            let home = home.display();
            let server = format!(
                "HostKey {own}/host_key\nAuthorizedKeysFile {home}/host/authorized_keys\nStrictModes no\nUsePAM no\n\
                 PasswordAuthentication no\nKbdInteractiveAuthentication no\nKexAlgorithms curve25519-sha256\n\
                 SetEnv HOME={home} TMPDIR={home}/tmp PATH={programs}:/usr/bin:/bin HOLDFAST_NODE={name} \
                 HOLDFAST_STATE_DIR={home}/state\n"
            );
            fs::write(host.dir.path().join("sshd_config"), server).unwrap();
            let sshd = format!("echo $$ >{home}/sshd.pid; exec /usr/sbin/sshd -i -q -f {home}/sshd_config");
            config += &format!("Host {name}\n  ProxyCommand sh -c '{sshd}'\n");
        }
        config += &format!(
            "Host *\n  ProxyCommand false\n  IdentityFile {own}/login\n  IdentitiesOnly yes\n  \
             UserKnownHostsFile {own}/known_hosts\n  RequestTTY force\n  RemoteCommand tmux\n  ControlPath {own}/%n.master\n"
        );
        fs::write(laptop.own.dir.path().join("ssh_config"), config).unwrap();
        laptop
    }

    fn declare(&self, word: &str, more: &str) {
        let homes: serde_json::Map<_, _> =
            self.hosts.iter().map(|host| (host.name.clone(), json!(host.dir.path()))).collect();
        self.own.declare(&format!("vars: {}\n{SITE}{more}", json!({"word": word, "homes": homes})));
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.own.command(args);
        command.env("HOLDFAST_SSH", "ssh -F ssh_config");
        command
    }

    fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    fn file(&self, name: &str) -> std::path::PathBuf {
        self.own.dir.path().join(name)
    }
}

#[test]
fn arguments_and_input_arrive_as_they_were_given_and_exit_codes_come_back() {
    let laptop = Laptop::with_hosts(&["a", "b"]);
    let value = "-x 'single' \"double\" $(touch pwned) `id` \\ * ~ ;\nsecond line ü";
    laptop.run(&["kv", "set", "--host", "a", "--", "key $HOME", value]).exits(0);
    assert_eq!(laptop.hosts[0].ok(&["kv", "get", "key $HOME"]), format!("{value}\n"));
    assert_eq!(laptop.run(&["--host", "a", "kv", "get", "key $HOME"]).exits(0).out, format!("{value}\n"));
    let missing = laptop.run(&["kv", "--host", "a", "get", "other", "--json"]).exits(1);
    assert_eq!(missing.json()["error"]["code"], "not-found");

    fs::write(laptop.file("value"), "one\r\n~.\n").unwrap();
    let mut both = laptop.command(&["--host", "a", "kv", "set", "piped", "-", "--host", "b"]);
    Ran::of(both.stdin(fs::File::open(laptop.file("value")).unwrap())).exits(0).says("2 hosts: 2 done.");
    for host in &laptop.hosts {
        assert_eq!(host.ok(&["kv", "get", "piped"]), "one\r\n~.\n\n");
    }
    laptop.run(&["status", "--check", "--host", "a"]).exits(3);
    let list = laptop.run(&["status", "--json", "--host", "b,"]).exits(0).json();
    assert_eq!(list["hosts"][0]["result"]["node"], "b");
    assert!(!laptop.own.state().exists(), "nothing ran on the laptop");
}

#[test]
fn what_cannot_be_done_on_another_host_is_refused_before_ssh_is_run() {
    let laptop = Node::new();
    laptop.declare("vars: {}\n");
    for (line, says) in [
        ("status --host=-v", "is not a host"),
        ("status --host=op@-v", "is not a host"),
        ("status --host 'a;b'", "is not a host"),
        ("status --host a:2222", "ssh://a:2222"),
        ("apply site --host ''", "--host is empty"),
        ("apply site --no-confirm", "goes with --host"),
        ("apply nowhere --host a", "cannot read the site"),
        ("apply host --host a", "has no holdfast.yaml"),
        ("apply site --host a,b --node x", "several hosts one name"),
        ("validate site --host a", "does not take --host"),
        ("--host a secret set x", "does not take --host"),
        ("backup x --host a,b", "one host at a time"),
        ("verify x --host a", "is verified here"),
        ("restore x --host a", "cannot read x on this machine"),
        ("bootstrap a --node ../x", "cannot name a node"),
        ("bootstrap a --site site", "needs a git URL"),
        ("bootstrap a --site git@git.test:site.git --git-known-hosts /dev/null", "does not know the host key"),
    ] {
        let words = shlex::split(line).unwrap();
        let mut command = laptop.command(&words.iter().map(String::as_str).collect::<Vec<_>>());
        Ran::of(command.env("HOLDFAST_SSH", "/no/ssh")).exits(2).says(says);
    }
}

#[test]
fn bootstrap_does_not_enrol_a_box_in_the_working_copy_of_another_site() {
    let laptop = Node::new();
    laptop.declare("vars: {}\n");
    git(laptop.dir.path(), "init -q");
    let bootstrap = |site: &str, more: &[&str]| {
        let mut command = laptop.command(&[&["bootstrap", "a", "--site", site], more].concat());
        Ran::of(command.current_dir(laptop.site()).env("HOLDFAST_SSH", "/no/ssh"))
    };
    bootstrap("https://git.test/lab/all.git", &[]).says("/no/ssh");
    git(laptop.dir.path(), "remote add origin git@forge:ops/all.git");
    bootstrap("https://git.test/lab/all.git#:site", &[]).exits(2).says("has no such remote");
    bootstrap("https://git.test/ops/all.git#:edge", &[]).exits(2).says("another directory");
    bootstrap("https://git.test/ops/all.git", &[]).exits(2).says("another directory");
    bootstrap("https://git.test/ops/all.git#main:site", &[]).says("/no/ssh");
    bootstrap("https://git.test/lab/all.git", &["--checkout", "."]).says("/no/ssh");
}

#[test]
fn files_that_a_command_names_are_on_the_laptop() {
    let laptop = Laptop::with_hosts(&["a", "b"]);
    let [a, b] = &laptop.hosts[..] else { unreachable!() };
    fs::write(a.host("motd"), b"by hand \xff\r\n").unwrap();
    let motd = a.host("motd").display().to_string();
    laptop.run(&["adopt", &motd, "--module", "modules/old", "--host", "a"]).exits(0).says("1 resource of a");
    assert_eq!(fs::read(laptop.file(&format!("modules/old/files{motd}"))).unwrap(), b"by hand \xff\r\n");
    laptop.run(&["adopt", &motd, "--module", "modules/old", "--host", "a"]).exits(2).says("exists already");

    laptop.declare("hello", "");
    laptop.run(&["apply", "site", "--host", "a"]).exits(2).says("--no-confirm");
    laptop.run(&["apply", "site", "--host", "a", "--no-confirm"]).exits(0);
    let change = a.json(&["history", &motd], 0)["events"][0]["seq"].to_string();
    laptop.run(&["show", &change, "--before", "-o", "old", "--host", "a"]).exits(0);
    assert_eq!(fs::read(laptop.file("old")).unwrap(), b"by hand \xff\r\n");

    laptop.run(&["backup", "old", "--host", "b"]).exits(1).says("there is no database");
    assert_eq!(fs::read(laptop.file("old")).unwrap(), b"by hand \xff\r\n", "a failed backup replaces nothing");
    a.ok(&["kv", "set", "from", "a"]);
    laptop.run(&["backup", "a.redb", "--host", "a"]).exits(0);
    assert_eq!(fs::metadata(laptop.file("a.redb")).unwrap().permissions().mode() & 0o777, 0o600);
    laptop.run(&["restore", "a.redb", "--host", "b"]).exits(0);
    assert_eq!(b.ok(&["kv", "get", "from"]), "a\n");
}

#[test]
fn a_site_arrives_with_its_modes_and_links_and_without_what_git_ignores() {
    let laptop = Laptop::with_hosts(&["a"]);
    let (a, site) = (&laptop.hosts[0], laptop.own.site());
    let long = format!("tree/{}/it's \"long\"", "d".repeat(120));
    for file in ["tree/run", &long, "built", "identity.key"] {
        laptop.own.site_file(file, file);
    }
    laptop.own.site_file(".gitignore", "built\n*.key\n");
    fs::set_permissions(site.join("tree/run"), fs::Permissions::from_mode(0o770)).unwrap();
    symlink("./run", site.join("tree/link")).unwrap();
    git(&site, "init -q");
    let (folder, tmp) = (a.host("").display().to_string(), a.dir.path().join("tmp"));
    let more = format!(
        "  {folder}/built: {{source: built}}\ndirectories:\n  {folder}/tree: {{source: tree}}\n\
         commands:\n  look: {{run: 'ls -A {}/*/site >{folder}/sent', creates: {folder}/sent}}\n",
        tmp.display()
    );
    laptop.declare("hello", &more);
    laptop.run(&["apply", "site", "--host", "a", "--no-confirm"]).exits(0);
    assert_eq!(a.read("sent").unwrap(), ".gitignore\nbuilt\nholdfast.yaml\ntree\n");
    assert_eq!(a.read(&long).unwrap(), long);
    assert_eq!(fs::metadata(a.host("tree/run")).unwrap().permissions().mode() & 0o777, 0o770);
    assert_eq!(fs::read_link(a.host("tree/link")).unwrap().as_os_str(), "./run");
    assert_eq!(fs::read_dir(&tmp).unwrap().count(), 0, "the copy is gone");

    fs::write(site.join(".git/config"), "[broken").unwrap();
    laptop.run(&["plan", "site", "--host", "a"]).exits(2).says("git cannot tell which files it ignores");

    fs::rename(site.join("holdfast.yaml"), site.join("one.yaml")).unwrap();
    fs::remove_file(a.host("sent")).unwrap();
    laptop.run(&["apply", "site/one.yaml", "--host", "a", "--no-confirm"]).exits(0);
    assert_eq!(a.read("sent").unwrap(), "built\none.yaml\ntree\n");
}

#[test]
fn several_hosts_go_side_by_side_and_one_that_is_down_harms_no_other() {
    let laptop = Laptop::with_hosts(&["a", "b"]);
    let _agents: Vec<_> = laptop.hosts.iter().map(|host| host.agent(&[])).collect();
    // Each host's command ends only once the other's has begun.
    let meet = "commands:\n  meet:\n    run: touch @HOST/{{ node }}; until [ -e @HOST/a -a -e @HOST/b ]; do sleep 0.05; done\n    \
                creates: '@HOST/{{ node }}'\n    timeout: 60s\n";
    laptop.declare("hello", meet);
    let planned = laptop.run(&["plan", "site", "--check", "--host", "a,b"]).exits(3);
    planned.says("+hello b").says("holdfast apply site --host a").says("2 hosts: 2 not converged.");
    assert_eq!(laptop.hosts[0].read("motd"), None);

    let applied = laptop.run(&["apply", "site", "--host", "a,down,b,a", "--json"]).exits(1).json();
    assert_eq!(applied["summary"], json!({"done": 2, "not-converged": 0, "refused": 0, "failed": 0, "unreachable": 1}));
    assert_eq!(applied["hosts"][1]["host"], "down");
    assert_eq!(applied["hosts"][1]["error"]["code"], "unavailable");
    assert_eq!(applied["hosts"][2]["result"]["outcome"], "applied");
    for host in &laptop.hosts {
        assert_eq!(host.read("motd").unwrap(), format!("hello {}", host.name));
        assert_eq!(host.status()["delivery"]["state"], "applied");
    }
    // As from a file with a host on each line.
    let again = laptop.run(&["apply", "site", "--host", "\u{feff}a\r\n\r\nb\r"]).exits(0);
    again.says("Nothing to change").says("2 hosts: 2 done.");
    laptop.own.declare("filez: {}\n");
    laptop.run(&["apply", "site", "--host", "a,b"]).exits(2).says("filez").says("the same as");
}

#[test]
fn a_revision_that_locks_the_operator_out_is_taken_back_even_with_a_shared_connection_open() {
    let laptop = Laptop::with_hosts(&["a"]);
    let a = &laptop.hosts[0];
    let (_agent, keys) = (a.agent(&[]), a.read("authorized_keys"));
    let mut master = Command::new("ssh");
    master.args(["-F", "ssh_config", "-MT", "-oRemoteCommand=none", "a", "cat"]).current_dir(laptop.file(""));
    let mut master = master.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    wait_until("the shared connection", || laptop.file("a.master").exists());

    laptop.declare("locked", &format!("  {}: {{content: ''}}\n", a.host("authorized_keys").display()));
    let applied = laptop.run(&["apply", "site", "--host", "a", "--confirm", "12s"]).exits(1);
    applied.says("locked you out of a, and was taken back").says("Permission denied");
    wait_until("the rollback", || a.read("motd").is_none());
    assert_eq!(a.read("authorized_keys"), keys);
    master.wait().unwrap();
}

#[test]
fn a_good_revision_that_breaks_the_connection_is_confirmed_over_a_new_one() {
    let laptop = Laptop::with_hosts(&["a"]);
    let a = &laptop.hosts[0];
    let (_agent, home) = (a.agent(&[]), a.dir.path().display());
    let cut =
        format!("commands:\n  cut: {{run: 'touch {home}/cut; kill $(cat {home}/sshd.pid)', creates: {home}/cut}}\n");
    laptop.declare("hello", &cut);
    let report = laptop.run(&["apply", "site", "--host", "a", "--confirm", "20s", "--json"]).exits(0).json();
    assert_eq!((&report["outcome"], &report["summary"]["changed"]), (&json!("applied"), &json!(2)), "{report}");
    assert_eq!(a.status()["delivery"]["state"], "applied");
}

#[test]
fn facts_and_the_difference_of_two_revisions_are_the_host_s() {
    let laptop = Laptop::with_hosts(&["a"]);
    let a = &laptop.hosts[0];
    let facts = laptop.run(&["facts", "--host", "a"]).exits(0);
    fs::write(laptop.file("a.json"), &facts.out).unwrap();
    laptop.own.declare("files:\n  /f: {content: '{{ facts.os }}'}\n");
    let rendered = laptop.run(&["render", "site", "/f", "--node", "a", "--facts", "a.json"]).exits(0);
    assert_eq!((json!(rendered.out), rendered.err.as_str()), (facts.json()["os"].clone(), ""));
    let list = laptop.run(&["facts", "--json", "--host", "a,down"]).exits(1).json();
    assert_eq!(list["hosts"][0]["result"]["hostname"], facts.json()["hostname"]);
    assert_eq!(list["hosts"][1]["state"], "unreachable");

    for word in ["old", "new"] {
        a.declare(&format!("files:\n  @HOST/motd: {{content: \"{word}\\n\"}}\n"));
        a.apply(0);
    }
    let there = laptop.run(&["diff", "--revisions", "1", "2", "--markdown", "--host", "a"]).exits(0).says("+new");
    assert_eq!(there.out, a.ok(&["diff", "--revisions", "1", "2", "--markdown"]));
    let missing = ["diff", "--revisions", "1", "9", "--json", "--host", "a"];
    assert_eq!(laptop.run(&missing).exits(1).json()["error"]["code"], "not-found");
    laptop.run(&["diff", "site", "site", "--host", "a"]).exits(2).says("only `diff --revisions`");
}

#[test]
fn a_watch_on_another_host_ends_there_when_it_ends_here() {
    let laptop = Laptop::with_hosts(&["a"]);
    let a = &laptop.hosts[0];
    let mut watch = laptop.command(&["kv", "watch", "--host", "a"]).stdout(Stdio::piped()).spawn().unwrap();
    let printed = BufReader::new(watch.stdout.take().unwrap());
    let reader = std::thread::spawn(move || printed.lines().next().unwrap().unwrap());
    wait_until("the watch to hold the database", || a.state().join("control.sock").exists());
    wait_until("a change to be seen", || {
        a.run(&["kv", "set", "colour", "green"]).code == Some(0) && reader.is_finished()
    });
    assert!(reader.join().unwrap().contains("colour"));
    watch.kill().unwrap();
    watch.wait().unwrap();
    wait_until("the watch to let go", || !a.state().join("control.sock").exists());
}
