//! The kinds that act on a scratch directory: the shared contract, power cuts, and what is particular to each.

use tempfile::TempDir;

use crate::host::fs::power_cut::{Disk, Power};
use crate::host::testing::sh;
use crate::model::Id;
use crate::resource::contract::{Bench, Case, Declared, fields};
use crate::resource::{Purpose, Step, kind_named};

type Typed<'a> = &'a [(&'a str, &'a str)];

struct Host(TempDir);

impl Host {
    /// In memory, where syncs cost nothing.
    fn new(setup: &str) -> Self {
        let host = Self(tempfile::tempdir_in("/dev/shm").unwrap());
        host.sh(setup);
        host
    }

    #[track_caller]
    fn sh(&self, line: &str) -> String {
        sh(self.0.path(), line)
    }

    /// `@` stands for the scratch directory.
    fn expand(&self, text: &str) -> String {
        text.replace('@', self.0.path().to_str().unwrap())
    }

    #[track_caller]
    fn declare(&self, id: &str, typed: Typed) -> Declared {
        let (kind, name) = id.split_once(':').unwrap();
        let typed: Vec<_> = typed.iter().map(|(field, text)| (*field, self.expand(text))).collect();
        Declared::new(
            kind,
            &self.expand(name),
            &typed.iter().map(|(field, text)| (*field, &**text)).collect::<Vec<_>>(),
        )
    }

    fn state(&self) -> String {
        use std::os::unix::fs::MetadataExt;
        let describe = |entry: walkdir::DirEntry| {
            let (path, it) = (entry.path(), entry.path().symlink_metadata().unwrap());
            let holds =
                if it.is_file() { std::fs::read(path).unwrap().escape_ascii().to_string() } else { String::new() };
            format!("{path:?} {:o} {}:{} {:?} {holds}\n", it.mode(), it.uid(), it.gid(), path.read_link().ok())
        };
        walkdir::WalkDir::new(self.0.path()).sort_by_file_name().into_iter().flatten().map(describe).collect()
    }
}

/// Id, fields, how the host starts, how it drifts, and whether a drop restores it.
const CASES: &[(&str, Typed, &str, &str, bool)] = &[
    ("file:@/a/b/f", &[("content", "new")], ":", "rm -r a", true),
    ("file:@/f", &[("content", "new"), ("mode", "600"), ("owner", "daemon")], "echo old >f", "echo own >f", true),
    ("file:@/f", &[("content", "new"), ("sensitive", "true")], "echo old >f; chown 12:34 f", "chmod 644 f", true),
    ("file:@/f", &[("content", "new")], "echo safe >other; ln -s other f", "ln -sf other f", true),
    ("file:@/f", &[("mode", "4750"), ("group", "34")], "echo log >f", "chgrp 0 f", true),
    ("file:@/f", &[("state", "absent")], "echo old >f; chmod 600 f", "ln -s x f", false),
    ("link:@/a/l", &[("target", "../x"), ("owner", "12")], ":", "ln -sf y a/l", true),
    ("link:@/l", &[("target", "x/")], "ln -s x l", "rm l", true),
    ("link:@/l", &[("target", "x")], "echo old >l", "rm l; echo own >l", true),
    ("link:@/l", &[("state", "absent")], "ln -s x l", "ln -s y l", false),
    ("directory:@/a/d", &[("mode", "2770"), ("group", "34")], ":", "rm -r a", true),
    ("directory:@/d", &[("mode", "700"), ("owner", "12")], "mkdir d; touch d/f", "chown 0 d", true),
    (
        "directory:@/d",
        &[("purge", "true")],
        "mkdir -pm 700 d d/s; echo x >d/s/f; ln d/s/f d/h; ln -s . d/l",
        "touch d/n",
        false,
    ),
    ("directory:@/d", &[("state", "absent")], "mkdir -m 750 d", "mkdir d", false),
    ("directory:@/d", &[("state", "absent"), ("purge", "true")], "mkdir -p d/s; echo x >d/s/f", "mkdir -p d/t", false),
    ("line:l", &[("path", "@/a/f"), ("line", "x\ny\n")], ":", ": >a/f", true),
    ("line:l", &[("path", "@/l"), ("line", "x")], "printf a >f; ln -s f l", "printf a >f", true),
    (
        "line:l",
        &[("path", "@/f"), ("line", "k=2"), ("match", "^k=")],
        r"printf 'k=1\na\nk=0\n' >f",
        "echo k=3 >>f",
        true,
    ),
    ("line:l", &[("path", "@/f"), ("state", "absent"), ("match", "^k")], r"printf 'a\nk\nz\n' >f", "echo k >>f", false),
    ("command:c", &[("run", "touch f"), ("cwd", "@"), ("creates", "f"), ("undo", "rm f")], ":", "rm f", true),
    ("command:c", &[("run", "touch $F"), ("env", "F=@/f"), ("unless", "ls $F"), ("undo", "rm $F")], ":", "rm f", true),
];

#[test]
fn every_kind_keeps_the_contract() {
    for &(id, typed, setup, drift, drop_restores) in CASES {
        println!("{id} {typed:?}");
        let host = Host::new(setup);
        let (declared, state, drift) = (host.declare(id, typed), &|| host.state(), &|| drop(host.sh(drift)));
        Bench::default().verify(&Case { declared, state, drift, drop_restores });
    }
}

#[test]
fn a_power_cut_at_any_step_of_apply_and_of_its_revert_is_taken_back_whole() {
    let bench = Bench::default();
    for &(id, typed, setup, ..) in CASES.iter().filter(|case| !case.0.starts_with("command")) {
        let (host, power) = (Host::new(setup), Power::default());
        let (declared, before, disk) = (host.declare(id, typed), host.state(), Disk::new(host.0.path(), &power));
        for steps in 0.. {
            let (kind, item, live) = (declared.kind, declared.item(), bench.observe(&declared).unwrap());
            let undo = kind.capture(&bench.cx(), &item, &*live, &mut Default::default()).unwrap();
            power.cut_after(steps);
            let applied = kind.apply(&bench.cx(), &[Step { item, live: &*live }]).remove(0);
            if applied.is_ok() && !power.is_cut() {
                let after = host.state();
                assert!(bench.revert(&declared, &undo, Purpose::Rollback).is_ok() || power.is_cut(), "{after}");
            }
            let finished = !power.is_cut();
            disk.reboot(steps % 3);
            if !finished {
                bench.revert(&declared, &undo, Purpose::Rollback).unwrap();
                disk.reboot(0);
            }
            assert_eq!(host.state(), before, "{id} {typed:?} cut after {steps} steps");
            if finished {
                break;
            }
        }
    }
}

fn failure(setup: &str, id: &str, typed: Typed) -> String {
    let host = Host::new(setup);
    let before = host.state();
    let error = Bench::default().converge(&host.declare(id, typed)).unwrap_err();
    assert_eq!(host.state(), before, "{id} failed and must have touched nothing");
    format!("{error:#}")
}

#[test]
fn a_failure_says_what_is_in_the_way_and_touches_nothing() {
    let content: Typed = &[("content", "x")];
    let cases: &[(&str, &str, Typed, &str)] = &[
        ("mkfifo f", "file:@/f", content, "a FIFO is there"),
        ("mknod f c 1 3", "file:@/f", content, "a device is there"),
        ("mkdir f", "file:@/f", &[("state", "absent")], "a directory is there"),
        ("touch a", "file:@/a/f", content, "/a is a file, not a directory"),
        ("ln -s nothing a", "file:@/a/f", content, "leads to no directory"),
        ("touch t; ln -s t f", "file:@/f", &[("mode", "600")], "a link is there"),
        (":", "file:@/f", &[("owner", "no-such-user")], "there is no user no-such-user"),
        ("mkdir l", "link:@/l", &[("target", "x")], "a directory is there"),
        ("touch l", "link:@/l", &[("state", "absent")], "a file is there"),
        ("mkdir t; ln -s t d", "directory:@/d", &[], "a link is there"),
        ("mkdir d; touch d/f", "directory:@/d", &[("state", "absent")], "add `purge: true`"),
        ("mkfifo f", "line:l", &[("path", "@/f"), ("line", "x")], "a FIFO"),
        (r"printf '\377\376a\0' >f", "line:l", &[("path", "@/f"), ("line", "x")], "UTF-16"),
        ("touch t; ln -s t f; chown -h 12 f", "line:l", &[("path", "@/f"), ("line", "x")], "another user"),
        (":", "command:c", &[("run", "true"), ("creates", "@/f")], "did not make"),
        (":", "command:c", &[("run", "touch @/f"), ("unless", "kill -9 $$")], "`unless` was killed"),
    ];
    for (setup, id, typed, cause) in cases {
        let error = failure(setup, id, typed);
        assert!(error.contains(cause), "{id} {typed:?}: {error}");
    }
}

#[test]
fn a_declaration_that_cannot_work_is_refused_with_its_cause() {
    let cases: &[(&str, &str, Typed, &str)] = &[
        ("file", "/f", &[("content", ""), ("source", "")], "keep only one"),
        ("file", "/f", &[("url", "http://example.org/")], "needs `sha256`"),
        ("file", "/f", &[("url", "http://example.org/"), ("sha256", "abc")], "64 hexadecimal"),
        ("file", "/f", &[("owner", "a:b")], "one name or number"),
        ("link", "/l", &[], "needs a `target`"),
        ("directory", "/", &[("purge", "true")], "neither purged"),
        ("line", "l", &[("path", "/f"), ("match", "x")], "needs `line`"),
        ("line", "l", &[("path", "/f"), ("line", "x"), ("match", "(")], "unclosed group"),
        ("line", "l", &[("path", "f"), ("line", "x")], "absolute"),
        ("command", "c", &[("run", "true"), ("on_notify", "false")], "on every apply"),
        ("command", "c", &[("run", " "), ("creates", "/f")], "is empty"),
        ("check", "c", &[("run", "true"), ("tcp", "22")], "keep one"),
    ];
    for (kind, name, typed, cause) in cases {
        let kind = kind_named(kind).unwrap();
        let errors = kind.parse(name, &fields(kind, typed)).unwrap_err();
        assert!(errors.len() == 1 && errors[0].message.contains(cause), "{typed:?}: {errors:?}");
    }
}

#[test]
fn a_change_of_mode_neither_rewrites_nor_keeps_the_content() {
    let host = Host::new("printf same >f; touch -d 2020-01-01 f");
    let before = host.sh("stat -c '%i %Y' f");
    for typed in [&[("content", "same"), ("mode", "600")][..], &[("mode", "640")]] {
        let done = Bench::default().converge(&host.declare("file:@/f", typed)).unwrap().unwrap();
        assert_eq!((&*done.change.summary, done.change.before, done.change.after), ("changed mode", None, None));
        assert_eq!(host.sh("stat -c '%i %Y' f"), before);
    }
}

#[test]
fn a_drop_restores_each_part_as_it_was_when_first_managed() {
    let (host, bench, mut original) =
        (Host::new("echo first >f; setfattr -n trusted.note -v kept f"), Bench::default(), None);
    for (typed, then) in [(&[("mode", "600")][..], "echo own >f"), (&[("content", "new"), ("mode", "640")], "rm f")] {
        let declared = host.declare("file:@/f", typed);
        let undo = bench.converge(&declared).unwrap().unwrap().undo;
        original = declared.kind.original(declared.resource.opaque(), original.as_ref(), &undo).unwrap();
        host.sh(then);
    }
    bench.revert(&host.declare("file:@/f", &[]), &original.unwrap(), Purpose::Drop).unwrap();
    assert_eq!(host.sh("cat f; stat -c %a f; getfattr --only-values -n trusted.note f"), "own\n644\nkept");
}

#[test]
fn validate_reads_the_candidate_whatever_its_path_holds() {
    let name = "@/it's \"$(touch oops)\"/f.conf";
    for validate in ["grep -q good %s", "grep -q good '%s'", "grep -q good \"%s\" && test $(printf %%s a) = a"] {
        let (host, bench) = (Host::new(r#"mkdir "it's \"\$(touch oops)\"""#), Bench::default());
        let declare = |content| host.declare(&format!("file:{name}"), &[("content", content), ("validate", validate)]);
        bench.converge(&declare("good")).unwrap();
        assert!(bench.converge(&declare("bad")).unwrap_err().to_string().contains("refused"));
        assert_eq!(host.sh("cat */f.conf; ls -A */"), "goodf.conf\n");
    }
}

#[test]
fn a_validator_is_quoted_unless_the_file_is_sensitive() {
    for (sensitive, quoted) in [("false", true), ("true", false)] {
        let typed = [("content", "hunter2"), ("validate", "cat %s; false"), ("sensitive", sensitive)];
        assert_eq!(failure(":", "file:@/a/f", &typed).contains("\nhunter2"), quoted);
    }
}

#[test]
fn a_purge_spares_what_is_declared_and_keeps_what_it_removes() {
    let host = Host::new(
        "mkdir -p d/own d/way out; touch d/f d/own/free d/way/f out/safe; echo junk >d/way/junk; ln -s ../out d/l; \
         echo key >d/key; chmod 600 d/key",
    );
    let site = ["file:@/d/f", "directory:@/d/own", "file:@/d/way/f"].map(|id| host.expand(id).parse::<Id>().unwrap());
    let mut bench = Bench::default();
    bench.site = site.into();
    let change = bench.converge(&host.declare("directory:@/d", &[("purge", "true")])).unwrap().unwrap().change;
    assert_eq!(host.sh("find . ! -type d | sort"), "./d/f\n./d/own/free\n./d/way/f\n./out/safe\n");
    let kept: Vec<_> = change.removed.iter().map(|(_, content)| (bench.text(content), content.sealed)).collect();
    assert_eq!((&*change.summary, kept), ("purged 3 entries", vec![("key\n".into(), true), ("junk\n".into(), false)]));
}

#[test]
fn a_plan_allows_for_accounts_that_are_not_there_yet() {
    let (host, mut bench) = (Host::new("touch f"), Bench::default());
    bench.planning = true;
    let change = bench.diff(&host.declare("file:@/f", &[("owner", "newcomer")])).unwrap().unwrap();
    assert_eq!(change.deltas[0].to.as_deref(), Some("newcomer"));
    let command = host.declare("command:c", &[("run", "true"), ("unless", "true"), ("user", "newcomer")]);
    assert!(bench.diff(&command).unwrap().is_some());
    let warnings = command.kind.warnings(&command.item(), &*bench.observe(&command).unwrap());
    assert!(warnings[0].ends_with("the user newcomer does not exist before this site is applied"), "{warnings:?}");
}

#[test]
fn a_notified_command_runs_only_when_notified_and_allowed() {
    let (host, bench) = (Host::new(":"), Bench::default());
    let mut command = host.declare("command:c", &[("run", "echo out"), ("on_notify", "true"), ("only_if", "ls @/go")]);
    command.notified = true;
    assert!(bench.converge(&command).unwrap().is_none());
    host.sh("touch go");
    let done = bench.converge(&command).unwrap().unwrap();
    assert_eq!((done.applied.output.as_deref(), done.change.irreversible.is_some()), (Some(&b"out\n"[..]), true));
    command.notified = false;
    assert!(bench.converge(&command).unwrap().is_none());
}

#[test]
fn hashing_keeping_copying_and_purging_end_when_they_are_cancelled() {
    let host = Host::new("mkdir d; echo old >f; echo stray >d/f");
    let before = host.state();
    for declared in
        [host.declare("file:@/f", &[("content", "new")]), host.declare("directory:@/d", &[("purge", "true")])]
    {
        let bench = Bench::default();
        let live = bench.observe(&declared).unwrap();
        bench.cancel.cancel();
        let errors = [
            bench.observe(&declared).unwrap_err(),
            declared.kind.capture(&bench.cx(), &declared.item(), &*live, &mut Default::default()).unwrap_err(),
            declared.kind.apply(&bench.cx(), &[Step { item: declared.item(), live: &*live }]).remove(0).unwrap_err(),
        ];
        assert!(errors.iter().all(|error| format!("{error:#}").contains("cancelled")), "{errors:?}");
        assert_eq!(host.state(), before);
    }
}

#[test]
fn a_rollback_keeps_a_hand_edit_and_no_copy_of_what_it_wrote_itself() {
    for (edit, kept) in [(":", None), ("printf own >f", Some("own"))] {
        let host = Host::new(":");
        let bench = Bench::default();
        let declared = host.declare("file:@/f", &[("content", "new")]);
        let undo = bench.converge(&declared).unwrap().unwrap().undo;
        host.sh(edit);
        let change = bench.revert(&declared, &undo, Purpose::Rollback).unwrap().unwrap();
        assert_eq!(change.before.map(|content| bench.text(&content)).as_deref(), kept);
        assert_eq!(host.sh("ls -A"), "");
    }
}

#[test]
fn a_path_has_one_spelling() {
    for (typed, one) in [("/etc//a/./b/", "/etc/a/b"), ("//", "/"), ("/a b/..c", "/a b/..c")] {
        assert_eq!(super::canonical(typed).as_deref(), Ok(one));
    }
    for typed in ["", "etc/motd", "~/x", "/a/../b", "/a\0", &format!("/{}", "n".repeat(256))] {
        assert!(super::canonical(typed).is_err(), "{typed}");
    }
}
