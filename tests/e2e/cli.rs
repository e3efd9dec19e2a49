//! The command line itself: settings, exit codes, wording, terminals, pipes, signals and who holds the database.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Agent, HOLDFAST, Node, Ran, wait_for, wait_until};

const MOTD: &str = "files:\n  @HOST/motd: {content: \"hello\\n\"}\n";

fn with_input(mut command: Command, input: &[u8]) -> Ran {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    Ran::of(command.stdin(file.reopen().unwrap()))
}

/// Runs `holdfast ARGS` on a pseudo-terminal, with both streams in `out`.
fn on_terminal(node: &Node, args: &str, env: &[(&str, &str)]) -> Ran {
    let mut script = Command::new("script");
    script.args(["-qec", &format!("stty cols 100 rows 30; exec '{HOLDFAST}' {args}"), "/dev/null"]);
    script.current_dir(node.dir.path()).stdin(Stdio::null()).env("HOLDFAST_STATE_DIR", node.state());
    Ran::of(script.env("TERM", "xterm").env_remove("NO_COLOR").env_remove("CI").envs(env.iter().copied()))
}

/// A process that is killed if the test ends first.
struct Background(Child);

impl Background {
    fn end(&mut self, signal: Signal) -> Option<i32> {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        wait_for("the command to end", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_config_file() {
    let node = Node::new();
    let config = node.host("config.yaml");
    fs::write(&config, "\u{feff}node: from-file\r\nstate-dir: beside\r\n").unwrap();
    let name = |args: &[&str], variable: &str| {
        let mut command = node.command(args);
        command.env("HOLDFAST_CONFIG", &config).env("HOLDFAST_NODE", variable);
        Ran::of(&mut command).exits(0).json()["node"].clone()
    };
    assert_eq!(name(&["status", "--json"], ""), "from-file");
    assert_eq!(name(&["status", "--json"], "from-env"), "from-env");
    assert_eq!(name(&["--node", "before", "--json", "status"], "from-env"), "before");
    assert_eq!(name(&["status", "--node", "after", "--json"], "from-env"), "after");

    let mut set = node.command(&["kv", "set", "a", "1"]);
    Ran::of(set.env("HOLDFAST_CONFIG", &config).env_remove("HOLDFAST_STATE_DIR")).exits(0);
    assert!(node.host("beside/holdfast.redb").exists());
}

#[test]
fn a_mistake_in_the_settings_is_named_and_nothing_runs() {
    let node = Node::new();
    let status = |text: &str| {
        node.write("config.yaml", text);
        Ran::of(node.command(&["status"]).env("HOLDFAST_CONFIG", node.host("config.yaml"))).exits(2)
    };
    status("# signers\nallowed_signer: /a\n").says("config.yaml:2").says("did you mean allowed_signers?");
    status("poll: 60\n").says("config.yaml:1: poll").says("with a unit");
    Ran::of(node.command(&["status"]).env("HOLDFAST_CONFIG", "missing.yaml")).exits(2).says("missing.yaml");
    Ran::of(node.command(&["status"]).env("HOLDFAST_RESYNC", "0s")).exits(2).says("HOLDFAST_RESYNC");
    node.run(&["run", "--listen", "7470"]).exits(2).says("HOST:PORT");
    node.run(&["run", "--tls-cert", "cert.pem"]).exits(2).says("--tls-key");
    assert!(!node.state().exists());
}

#[test]
fn every_setting_that_the_packaged_config_file_shows_is_accepted() {
    let node = Node::new();
    let is_setting = regex::Regex::new(r"^#[a-z_]+: ").unwrap();
    let lines = include_str!("../../packaging/config.yaml").lines().filter(|line| is_setting.is_match(line));
    let settings: String = lines.map(|line| format!("{}\n", &line[1..])).collect();
    node.write("config.yaml", &settings);
    Ran::of(node.command(&["schema"]).env("HOLDFAST_CONFIG", node.host("config.yaml"))).exits(0);

    let help = node.ok(&["run", "--help"]);
    for flag in regex::Regex::new(r"(?m)^ +--([a-z-]+) <").unwrap().captures_iter(&help) {
        assert!(settings.contains(&format!("{}: ", flag[1].replace('-', "_"))), "{} is not shown", &flag[1]);
    }
}

#[test]
fn commands_that_only_read_create_nothing() {
    let node = Node::new();
    node.declare(MOTD);
    node.run(&["validate", "site"]).exits(0).says("The site is valid: 1 resource");
    node.run(&["plan", "site"]).exits(0).says("+hello").says("holdfast apply site");
    node.run(&["plan", "site", "--check"]).exits(3);
    node.run(&["status"]).exits(0).says("Waiting for a site");
    node.run(&["status", "--check"]).exits(3);
    node.run(&["history"]).exits(0);
    node.run(&["kv", "get", "a"]).exits(1);
    node.run(&["backup", "copy"]).exits(1).says("there is no database");
    assert_eq!(node.ok(&["kv", "list"]), "");
    assert!(!node.state().exists() && node.read("motd").is_none());
}

#[test]
fn errors_are_json_too_when_json_is_asked_for() {
    let node = Node::new();
    node.declare("files:\n  @HOST/a: {contnet: x}\n");
    for command in ["validate", "plan", "apply"] {
        let error = &node.json(&[command, "site"], 2)["error"];
        assert_eq!((&error["code"], &error["diagnostics"][0]["line"]), (&"invalid-site".into(), &2.into()), "{error}");
        assert_eq!(node.run(&[command, "site"]).exits(2).says("holdfast.yaml:2").out, "");
        node.run(&[command, "nowhere"]).exits(2).says("nowhere");
    }
    assert_eq!(node.json(&["kv", "get", "a"], 1)["error"]["code"], "not-found");
    assert_eq!(node.json(&["aply"], 2)["error"]["code"], "bad-request");
}

#[test]
fn a_rollback_is_headed_by_the_original_error() {
    let node = Node::new();
    node.declare(MOTD);
    node.run(&["apply", "site"]).exits(0).says("Applied revision 1: 1 changed.");
    node.run(&["apply", "site"]).exits(0).says("Nothing to change");
    node.run(&["status", "--check"]).exits(0).says("test-node: All is well");
    node.declare(
        "files:\n  @HOST/motd: {content: bad}\ncommands:\n  load: {run: 'echo no way; exit 7', unless: 'false'}\n",
    );
    let ran = node.run(&["apply", "site"]).exits(1).says("Revision 2 was rolled back; revision 1 is in force.");
    let headline = ran.out.lines().next().unwrap();
    assert!(headline.starts_with("error: ") && headline.contains("command:load"), "{}", ran.out);
    assert_eq!(ran.out.matches("no way").count(), 1, "{}", ran.out);
    node.run(&["history", "--revision", "2"]).exits(0).says("reverted");
    node.run(&["history", "--revisions"]).exits(0).says("applied, in force").says("rolled back");
    node.run(&["status", "--check"]).exits(1).says("test-node: Revision 2 was rolled back");
}

#[test]
fn a_wait_exits_with_3_and_says_what_to_type() {
    let node = Node::new();
    node.declare("files:\n  @HOST/a: {content: \"{{ kv('app/colour') }}\"}\n");
    node.run(&["apply", "site"]).exits(3).says("holdfast kv set app/colour VALUE");
    node.run(&["status", "--check"]).exits(3).says("Waiting for a value").says("app/colour");
}

#[test]
fn a_hand_edit_is_explained_and_given_back_byte_for_byte() {
    let node = Node::new();
    node.declare(MOTD);
    node.apply(0);
    let edit = b"mine\x1b[2J\r\n\xff";
    fs::write(node.host("motd"), edit).unwrap();
    node.ok(&["apply"]);
    let change = node.json(&["history", "host/motd", "-n", "1"], 0)["events"][0]["seq"].to_string();
    node.run(&["why", "host/motd"]).exits(0).says("holdfast.yaml:2").says(&format!("holdfast show {change}"));
    node.run(&["why", "host/other"]).exits(1).says("Nothing declares");
    node.run(&["show", &change]).exits(0).says("--before");
    assert_eq!(node.command(&["show", &change, "--before"]).output().unwrap().stdout, edit);
    node.ok(&["show", &change, "--before", "--output", "@HOST/saved"]);
    assert_eq!(fs::read(node.host("saved")).unwrap(), edit);
    assert_eq!(fs::metadata(node.host("saved")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn keys_and_values_pass_through_the_command_line_unchanged() {
    let node = Node::new();
    for key in ["a b/../c?d=1&e#f%2F", "/é/", ".."] {
        node.ok(&["kv", "set", key, "-5"]);
        assert_eq!(node.ok(&["kv", "get", key]), "-5\n");
        assert_eq!(node.json(&["kv", "list", key], 0)["keys"][0]["key"], key);
    }
    with_input(node.command(&["kv", "set", "text", "-", "--if-version", "0"]), b"one\r\n\n").exits(0);
    assert_eq!(node.ok(&["kv", "get", "text"]), "one\r\n\n\n");
    node.run(&["kv", "set", "text", "x", "--if-version", "0"]).exits(1);
    let version = node.json(&["kv", "get", "text"], 0)["version"].to_string();
    node.ok(&["kv", "delete", "text", "--if-version", &version]);
    node.run(&["kv", "set", "", "x"]).exits(2);
    Ran::of(node.command(&["kv", "set", "big", "-"]).stdin(File::open("/dev/zero").unwrap()))
        .exits(2)
        .says("too large");
}

#[test]
fn a_terminal_gets_colour_unless_told_not_to_and_never_a_users_escapes() {
    let node = Node::new();
    node.declare("files:\n  @HOST/a: {content: \"x\\e]0;title\\a\\n\"}\n");
    let coloured = on_terminal(&node, "plan site", &[]).exits(0).says("\x1b[32m+x\\u{1b}]0;title");
    let plain = on_terminal(&node, "plan site 2>/dev/null", &[("NO_COLOR", "1")]).exits(0).says("+x");
    assert!(!coloured.out.contains("\x1b]0;") && !plain.out.contains('\x1b'), "{coloured:?} {plain:?}");
    assert!(!node.ok(&["plan", "site"]).contains('\x1b'));

    node.ok(&["kv", "set", "a", "\x1b[2J"]);
    assert_eq!(on_terminal(&node, "kv get a", &[]).exits(0).out, "\\u{1b}[2J\r\n");
    on_terminal(&node, "backup -", &[]).exits(2).says("binary");
}

#[test]
fn slow_work_shows_progress_on_a_terminal() {
    let node = Node::new();
    // The command ends only once its name has reached the terminal, which `script` copies to the file `seen`.
    let run = "until grep -q command:slow @HOST/seen; do sleep 0.05; done; touch @HOST/done";
    node.declare(&format!("commands:\n  slow: {{run: '{run}', creates: '@HOST/done', timeout: 60s}}\n"));
    let mut script = Command::new("script");
    script.args(["-qfec", &format!("stty cols 100 rows 30; exec '{HOLDFAST}' apply site")]).arg(node.host("seen"));
    script.current_dir(node.dir.path()).stdin(Stdio::null()).env("HOLDFAST_STATE_DIR", node.state());
    Ran::of(script.env("TERM", "xterm")).exits(0).says("Applied revision 1");
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let node = Node::new();
    node.declare(MOTD);
    for (args, code) in
        [(&["plan", "site", "--check"][..], 3), (&["apply", "site"], 0), (&["schema"], 0), (&["--help"], 0)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(Ran::of(node.command(args).stdout(writer)).exits(code).err, "", "{args:?}");
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    Ran::of(node.command(&["status"]).stdout(full)).exits(1).says("No space left");
}

#[test]
fn many_commands_at_once_all_get_their_turn() {
    let node = Node::new();
    std::thread::scope(|scope| {
        for writer in 0..6 {
            let node = &node;
            scope.spawn(move || {
                for round in 0..4 {
                    node.ok(&["kv", "set", &format!("{writer}/{round}"), "x", "--if-version", "0"]);
                }
            });
        }
    });
    assert_eq!(node.ok(&["kv", "list"]).lines().count(), 24);
    assert!(!node.state().join("control.sock").exists());
}

#[test]
fn a_holder_that_does_not_answer_is_named() {
    let node = Node::new();
    let agent = node.agent(&[]);
    let pid = format!("pid {}", agent.child.id());
    node.run(&["run", "--listen", "127.0.0.1:0"]).exits(2).says("already running").says(&pid);
    node.run(&["apply", "site", "--allowed-signers", "keys"]).exits(2).says("its own settings");
    node.run(&["plan", "site", "--node", "edge-7"]).exits(2).says("is the node test-node, not edge-7");

    agent.signal(Signal::STOP);
    node.run(&["status", "--lock-wait", "200ms"]).exits(1).says(&pid);
    fs::remove_file(node.state().join("control.sock")).unwrap();
    node.run(&["kv", "set", "a", "1", "--lock-wait", "200ms"]).exits(1).says(&pid);
}

#[test]
fn a_write_is_sent_again_only_if_the_holder_died_before_reading_it() {
    let node = Node::new();
    node.ok(&["kv", "set", "a", "first"]);
    let with_dying_holder = |args: &[&str], reads: bool| {
        let listener = UnixListener::bind(node.state().join("control.sock")).unwrap();
        let holder = std::thread::spawn(move || {
            let (stream, _) = listener.accept().unwrap();
            drop(listener);
            let mut reader = BufReader::with_capacity(if reads { 4096 } else { 1 }, stream);
            assert!(!reader.fill_buf().unwrap().is_empty());
        });
        let ran = node.run(args);
        holder.join().unwrap();
        let _ = fs::remove_file(node.state().join("control.sock"));
        ran
    };
    with_dying_holder(&["kv", "set", "a", "second"], false).exits(0);
    with_dying_holder(&["kv", "delete", "a"], true).exits(1).says("may or may not be done");
    assert_eq!(with_dying_holder(&["kv", "get", "a"], true).exits(0).out, "second\n");
}

#[test]
fn a_watch_with_no_agent_makes_way_for_one_and_goes_on() {
    let node = Node::new();
    let mut watch = node.command(&["kv", "watch", "--json"]);
    watch.stdout(File::create(node.host("out")).unwrap()).stderr(File::create(node.host("err")).unwrap());
    let mut watch = Background(watch.spawn().unwrap());
    let sees = |file: &str, text: &str| wait_until(text, || node.read(file).unwrap().contains(text));
    sees("err", "watching");
    node.ok(&["kv", "set", "a", "before"]);
    sees("out", "before");
    let agent = node.agent(&[]);
    sees("out", "missed");
    node.ok(&["kv", "set", "a", "after"]);
    sees("out", "after");
    assert_eq!(watch.end(Signal::INT), Some(0));
    agent.stop();
}

#[test]
fn an_interrupted_apply_ends_its_command_and_can_be_run_again() {
    let node = Node::new();
    let run = "test -e @HOST/pid && exec touch @HOST/done; echo $$ > @HOST/new; mv @HOST/new @HOST/pid; exec sleep 600";
    node.declare(&format!("{MOTD}commands:\n  slow: {{run: '{run}', creates: '@HOST/done'}}\n"));
    let mut apply = Background(node.command(&["apply", "site"]).stderr(Stdio::null()).spawn().unwrap());
    let pid = wait_for("the command to start", || node.read("pid"));
    assert_eq!(apply.end(Signal::INT), Some(1));
    assert!(!fs::exists(format!("/proc/{}", pid.trim())).unwrap() && !node.state().join("control.sock").exists());
    node.apply(0);
}

#[test]
fn the_agent_tells_systemd_that_it_is_ready_alive_and_stopping() {
    let node = Node::new();
    let systemd = UnixDatagram::bind(node.host("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    let next = || {
        let mut message = [0; 64];
        let len = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).into_owned()
    };
    let mut run = node.command(&["run", "--listen", "127.0.0.1:0"]);
    run.env("NOTIFY_SOCKET", node.host("notify")).env("WATCHDOG_USEC", "1500000");
    let agent = Agent::start(run, node.dir.path());
    assert_eq!([next(), next()], ["READY=1", "WATCHDOG=1"]);
    agent.signal(Signal::INT);
    while next() != "STOPPING=1" {}
    agent.stop();
}

#[test]
fn an_agent_that_is_asked_to_retire_finishes_its_revision_first() {
    let node = Node::new();
    let run = "touch @HOST/started; until test -e @HOST/done; do sleep 0.05; done";
    node.declare(&format!("commands:\n  slow: {{run: '{run}', creates: '@HOST/done'}}\n"));
    let mut agent = node.agent(&["site"]);
    node.wait_for_file("started", "");
    agent.signal(Signal::USR1);
    wait_until("the agent to hear", || agent.log().contains("when the work in hand is done"));
    node.write("done", "");
    assert!(wait_for("the agent to leave", || agent.child.try_wait().unwrap()).success());
    assert_eq!(node.status()["delivery"]["state"], "applied");
}

#[test]
fn a_backup_goes_through_a_file_or_a_pipe_and_never_over_the_database() {
    let node = Node::new();
    node.ok(&["kv", "set", "a", "kept"]);
    node.run(&["backup", "state/holdfast.redb"]).exits(2).says("the node's own file");
    node.run(&["backup", "nowhere/copy"]).exits(1).says("nowhere/copy: No such file");
    node.run(&["backup", "copy"]).exits(0).says("Backed up");
    node.run(&["verify", "copy"]).exits(0).says("is sound");
    node.run(&["verify"]).exits(0).says("is sound");
    node.run(&["compact"]).exits(0);
    node.run(&["restore", "copy"]).exits(2).says("--force");

    let other = Node::new();
    let mut backup = Background(node.command(&["backup", "-"]).stdout(Stdio::piped()).spawn().unwrap());
    Ran::of(other.command(&["restore", "-"]).stdin(backup.0.stdout.take().unwrap())).exits(0).says("holdfast apply");
    assert_eq!(other.ok(&["kv", "get", "a"]), "kept\n");
    let _agent = node.agent(&[]);
    node.run(&["restore", "copy", "--force"]).exits(2).says("Stop it first");
}

#[test]
fn a_secret_is_set_in_the_site_and_rekeyed_for_another_node() {
    let (node, other) = (Node::new(), Node::named("other"));
    let set = |name: &str, input: &[u8]| with_input(node.command(&["secret", "set", name, "--site", "site"]), input);
    set("db", b"x").exits(2).says("recipients");
    node.site_file("secrets/recipients", &node.ok(&["secret", "key"]));
    set("db", b"hunter2\n").exits(0);
    set("db", b"").exits(2).says("empty");
    set("../db", b"x").exits(2);

    node.site_file("secrets/recipients", &other.ok(&["secret", "key"]));
    Ran::of(other.command(&["secret", "rekey"]).current_dir(node.site())).exits(1).says("--identity");
    Ran::of(node.command(&["secret", "rekey"]).current_dir(node.site().join("secrets"))).exits(0).says("1 secret");
    let mut age = Command::new("age");
    age.args(["-d", "-i"]).arg(other.state().join("node.key")).arg(node.site().join("secrets/db.age"));
    assert_eq!(Ran::of(&mut age).exits(0).out, "hunter2\n");
}

#[test]
fn the_starter_site_applies_and_is_never_written_over() {
    let node = Node::new();
    node.run(&["init", "site"]).exits(0).says("holdfast plan site");
    assert_eq!(fs::read_to_string(node.site().join("holdfast.schema.json")).unwrap(), node.ok(&["schema"]));
    Ran::of(node.command(&["apply", "site"]).env("HOME", node.host(""))).exits(0);
    assert!(node.read("holdfast-hello/hello.txt").unwrap().starts_with("Hello from test-node"));
    node.declare("# mine\n");
    node.run(&["init", "site"]).exits(2).says("exists already");
    assert_eq!(fs::read_to_string(node.site().join("holdfast.yaml")).unwrap(), "# mine\n");
}

#[test]
fn bash_completes_a_command() {
    let node = Node::new();
    let complete = "COMP_WORDS=(holdfast ro); COMP_CWORD=1; _holdfast holdfast ro holdfast; echo \"${COMPREPLY[@]}\"";
    let script = format!("{}\n{complete}\n", node.ok(&["completions", "bash"]));
    assert_eq!(with_input(Command::new("bash"), script.as_bytes()).exits(0).out, "rollback\n");
}
