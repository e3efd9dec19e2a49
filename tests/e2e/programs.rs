//! The programs of a site: what they inherit, when their guards count, and what becomes of them when Holdfast dies.

use rustix::process::Signal;

use crate::commands::alive;
use crate::files::sh;
use crate::support::{Node, wait_for, wait_until};

#[test]
fn a_command_gets_the_same_surroundings_whoever_calls() {
    let show = "echo $(command -v ldconfig) $(umask) $HOME $LANG $LC_ALL $CDPATH $(id -un) $TMPDIR";
    let callers = [
        "export PATH=/usr/sbin:/usr/bin",
        "umask 077; export PATH=@HOST/bin:/usr/bin:/bin HOME=/tmp LANG=xx LC_ALL=xx CDPATH=/ TMPDIR=@HOST",
    ];
    let seen = callers.map(|caller| {
        let node = Node::new();
        node.declare(&format!("commands:\n  c: {{run: '{show} >@HOST/f', user: daemon, creates: '@HOST/f'}}\n"));
        sh(&node, &format!("chmod 777 . ..; mkdir bin; cp /bin/true bin/ldconfig; {caller}; apply; cat f"))
    });
    assert!(seen[0].starts_with("/usr/sbin/ldconfig 0022 /usr/sbin "), "{seen:?}");
    assert_eq!(seen[0], seen[1]);
}

#[test]
fn a_command_may_use_huge_pages_although_holdfast_does_not() {
    let node = Node::new();
    node.declare("commands:\n  c: {run: 'grep THP_enabled /proc/self/status >@HOST/f', creates: '@HOST/f'}\n");
    node.apply(0);
    assert_eq!(node.read("f").unwrap().trim(), sh(&node, "grep THP_enabled /proc/self/status").trim());
}

#[test]
fn variables_that_only_look_like_the_callers_own_are_inherited() {
    let node = Node::new();
    node.declare("commands:\n  c: {run: 'echo $ENV $MAILTO $TMPL $MAIL >@HOST/f', user: daemon, creates: '@HOST/f'}\n");
    let script = "chmod 777 . ..; export ENV=prod MAILTO=ops TMPL=page MAIL=/var/mail/root; apply; cat f";
    assert_eq!(sh(&node, script), "prod ops page\n");
}

#[test]
fn a_program_that_only_the_callers_path_has_is_still_found() {
    let node = Node::new();
    node.declare("commands:\n  c: {run: [own-tool, '@HOST/f'], creates: '@HOST/f'}\n");
    assert_eq!(sh(&node, "mkdir bin; cp /bin/touch bin/own-tool; PATH=@HOST/bin:$PATH; apply; ls f"), "f\n");
}

#[test]
fn creates_takes_wildcards_as_the_shell_does_and_they_are_watched() {
    let node = Node::new();
    node.declare("commands:\n  c: {run: 'echo ran >>log; touch d/tool-1', cwd: '@HOST', creates: 'd/*[0-9]'}\n");
    assert_eq!(sh(&node, "mkdir d; touch d/.hidden-1 d/tool; apply; mv d/tool-1 d/tool-2; apply; cat log"), "ran\n");
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    sh(&node, "rm d/tool-2");
    node.wait_for_file("log", "ran\nran\n");
}

#[test]
fn a_guard_that_cannot_run_is_no_silent_answer() {
    for (guard, code, said) in [
        ("only_if: no-such-tool", 0, Some("no-such-tool: not found), and that keeps the command from running")),
        ("only_if: 'no-such-tool | grep -q x'", 0, Some("`only_if` could not run a program")),
        ("only_if: /etc/passwd", 0, Some("`only_if` could not run a program")),
        ("unless: 'if true'", 1, Some("`unless` is not valid for /bin/sh")),
        ("only_if: command -v no-such-tool", 0, None),
    ] {
        let node = Node::new();
        node.declare(&format!("commands:\n  c: {{run: 'touch @HOST/ran', {guard}}}\n"));
        for verb in ["plan", "apply"] {
            let report = node.json(&[verb, "site"], code);
            assert!(said.is_none_or(|said| report.to_string().contains(said)), "{report}");
            assert!(said.is_some() || !report.to_string().contains("could not run"), "{report}");
        }
        assert_eq!(node.read("ran"), None);
    }
}

#[test]
fn whatever_a_program_started_ends_when_holdfast_is_killed() {
    // `timeout` makes a process group of its own, and `setsid` a session.
    let program =
        "cd @HOST; setsid sleep 600 & echo $! >new; timeout 600 sleep 600 & echo $! $$ >>new; mv new pids; wait";
    for site in [
        format!("commands: {{c: {{run: '{program}', creates: '@HOST/f'}}}}"),
        format!("commands: {{c: {{run: 'true', unless: '{program}'}}}}"),
        format!("checks: {{c: {{run: '{program}', timeout: 10m}}}}"),
        format!("files: {{@HOST/f: {{content: x, validate: '{program}', timeout: 10m}}}}"),
    ] {
        let node = Node::new();
        node.declare(&site);
        let agent = node.agent(&["site"]);
        let pids = wait_for("the program to start", || node.read("pids"));
        assert!(pids.split_whitespace().all(alive));
        agent.signal(Signal::KILL);
        wait_until("its processes to end", || !pids.split_whitespace().any(alive));
    }
}

/// The real dpkg installs a package under a scratch root, and its postinst waits for the test.
#[test]
fn a_dpkg_that_a_command_runs_is_left_to_finish() {
    for signal in [Signal::TERM, Signal::KILL] {
        let node = Node::new();
        sh(
            &node,
            "mkdir -p p/DEBIAN root/var/lib/dpkg
             printf 'Package: p\\nVersion: 1\\nArchitecture: all\\nMaintainer: t\\nDescription: t\\n' >p/DEBIAN/control
             printf '#!/bin/sh\\ncd @HOST; touch started\\n' >p/DEBIAN/postinst
             echo 'for i in $(seq 3000); do [ -e go ] && break; sleep 0.05; done; seq 100000' >>p/DEBIAN/postinst
             chmod -R 755 p; dpkg-deb -b p p.deb",
        );
        let dpkg = "dpkg --root=@HOST/root --log=/dev/null --force-script-chrootless";
        let run = format!("sleep 600 & echo $! >other; {dpkg} -i p.deb; wait");
        node.declare(&format!("commands: {{c: {{run: '{run}', cwd: '@HOST', creates: f}}}}"));
        let agent = node.agent(&["site"]);
        wait_for("the postinst to start", || node.read("started"));
        let other = node.read("other").unwrap();
        agent.signal(signal);
        if signal == Signal::KILL {
            wait_until("the rest of the command to end", || !alive(&other));
        } else {
            wait_until("the agent to wait for dpkg", || agent.log().contains("dpkg is running"));
        }
        node.write("go", "");
        let installed = || node.read("root/var/lib/dpkg/status").is_some_and(|it| it.contains("install ok installed"));
        wait_until("dpkg to finish", installed);
        wait_until("the rest of the command to end", || !alive(&other));
    }
}
