//! Files, directories, links and lines.

use crate::judge::subject::{Subject, declare};

pub fn subjects() -> Vec<Subject> {
    vec![file(), attributes(), parents(), directory(), link(), lines()]
}

fn file() -> Subject {
    Subject {
        name: "file",
        setup: "echo elsewhere >/etc/judge/elsewhere",
        starts: &[
            "true",
            "echo old >/etc/judge/file; chown daemon:adm /etc/judge/file; chmod 640 /etc/judge/file",
            "echo old >/etc/judge/file; chmod 2755 /etc/judge/file; setcap cap_net_raw+p /etc/judge/file",
            "ln -s elsewhere /etc/judge/file",
        ],
        declarations: vec![
            declare(
                "files /etc/judge/file: {content: one, mode: 0600}",
                "prints one cat /etc/judge/file; prints 600 stat -c %a /etc/judge/file",
            ),
            declare(
                "files /etc/judge/file: {content: two, owner: bin, group: bin}",
                "prints two cat /etc/judge/file; prints bin:bin stat -c %U:%G /etc/judge/file",
            ),
            // What was declared absent stays away.
            declare("files /etc/judge/file: {state: absent}", "not stat /etc/judge/file")
                .drop_leaves(r"^\w+ /etc/judge/file "),
        ],
    }
}

fn attributes() -> Subject {
    Subject {
        name: "file without content",
        setup: "",
        starts: &["true", "echo kept >/etc/judge/log; chown daemon /etc/judge/log; chmod 604 /etc/judge/log"],
        declarations: vec![
            declare("files /etc/judge/log: {mode: 0640}", "prints 640 stat -c %a /etc/judge/log"),
            declare("files /etc/judge/log: {owner: bin, group: adm}", "prints bin:adm stat -c %U:%G /etc/judge/log"),
        ],
    }
}

fn parents() -> Subject {
    Subject {
        name: "made parents",
        setup: "",
        starts: &["true"],
        declarations: vec![
            declare("files /etc/judge/made/deep/one: {content: one}", "prints one cat /etc/judge/made/deep/one"),
            declare(
                "files /etc/judge/made/deep/one: {content: one}
                 files /etc/judge/made/deep/two: {content: two}",
                "prints onetwo cat /etc/judge/made/deep/{one,two}",
            ),
            declare(
                "links /etc/judge/made/link: {target: /dev/null}",
                "prints /dev/null readlink /etc/judge/made/link",
            ),
            declare("files /etc/judge/made: {content: flat}", "prints flat cat /etc/judge/made"),
        ],
    }
}

fn directory() -> Subject {
    Subject {
        name: "directory",
        setup: "mkdir -p /srv/site/tree/sub; echo copied >/srv/site/tree/sub/file; ln -s sub/file /srv/site/tree/link",
        starts: &[
            "true",
            "install -d -m 2770 -o daemon -g adm /etc/judge/dir",
            "mkdir -p /etc/judge/dir/stray; echo x >/etc/judge/dir/stray/file; ln -s nowhere /etc/judge/dir/link",
        ],
        declarations: vec![
            declare(
                "directories /etc/judge/dir: {mode: 0750, owner: bin}",
                "prints 'directory 750 bin' stat -c '%F %a %U' /etc/judge/dir",
            ),
            declare("directories /etc/judge/dir: {source: tree}", "prints copied cat /etc/judge/dir/link"),
            // What was purged stays away.
            declare("directories /etc/judge/dir: {purge: true}", "prints '' ls -A /etc/judge/dir")
                .drop_leaves(r"^\w+ /etc/judge/dir/(stray|link l 777 0:0 nowhere)"),
            declare("directories /etc/judge/dir: {state: absent, purge: true}", "not stat /etc/judge/dir")
                .drop_leaves(r"^\w+ /etc/judge/dir\b"),
        ],
    }
}

fn link() -> Subject {
    Subject {
        name: "link",
        setup: "",
        starts: &["true", "ln -s old /etc/judge/link; chown -h daemon /etc/judge/link", "echo plain >/etc/judge/link"],
        declarations: vec![
            declare("links /etc/judge/link: {target: ../hostname}", "prints ../hostname readlink /etc/judge/link"),
            declare(
                "links /etc/judge/link: {target: nowhere, owner: bin}",
                "prints nowhere readlink /etc/judge/link; prints bin stat -c %U /etc/judge/link",
            ),
            declare("files /etc/judge/link: {content: no link}", "prints 'no link' cat /etc/judge/link"),
        ],
    }
}

fn lines() -> Subject {
    Subject {
        name: "lines",
        setup: "",
        starts: &[
            "true",
            r"printf 'allow a\ndeny all\n' >/etc/judge/access",
            r"printf 'allow a\r\n# note\r\nallow b\r\ndeny all\r\n' >/etc/judge/access; chmod 600 /etc/judge/access",
            r"printf 'allow a\ndeny all' >/etc/judge/access",
        ],
        declarations: vec![
            declare(
                "lines allow: {path: /etc/judge/access, line: allow us, match: '^allow'}",
                "prints 1 grep -c ^allow /etc/judge/access; grep -q '^allow us' /etc/judge/access",
            ),
            declare(
                "lines allow: {path: /etc/judge/access, line: allow them, match: '^allow'}
                 lines log: {path: /etc/judge/access, line: log all}",
                "prints 2 grep -cE '^(allow|log)' /etc/judge/access; grep -q '^allow them' /etc/judge/access",
            ),
            declare("lines log: {path: /etc/judge/access, line: log all}", "grep -q '^log all' /etc/judge/access"),
            // What was declared absent stays away, and the other lines move up.
            declare(
                "lines no-a: {path: /etc/judge/access, state: absent, line: allow a}",
                "not grep '^allow a' /etc/judge/access",
            )
            .drop_leaves(r"^(content /etc/judge/access |text /etc/judge/access \d:(allow [ab]|# note|deny all))"),
        ],
    }
}
