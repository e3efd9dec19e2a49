//! Commands, checks and keys.

use crate::judge::subject::{Subject, declare};

pub fn subjects() -> Vec<Subject> {
    vec![command(), check(), key()]
}

fn command() -> Subject {
    Subject {
        name: "command",
        setup: "install -d -o daemon /etc/judge/work",
        starts: &["true", "echo by hand >/etc/judge/work/done"],
        declarations: vec![
            declare(
                "commands make: {run: echo made >done, creates: done, undo: rm done, cwd: /etc/judge/work}",
                "test -s /etc/judge/work/done",
            ),
            declare(
                "commands mine: {run: id -un >who, unless: test -s who, undo: rm who, cwd: /etc/judge/work, user: daemon}",
                "prints daemon cat /etc/judge/work/who",
            ),
        ],
    }
}

fn check() -> Subject {
    Subject {
        name: "check",
        setup: "",
        starts: &["true"],
        declarations: vec![
            declare(
                "checks probe: {run: echo probed >/var/tmp/probe}",
                "prints probed cat /var/tmp/probe; rm /var/tmp/probe",
            )
            .after_boot("true"),
        ],
    }
}

/// No tool of the system reads a key, so a file shows it.
fn key() -> Subject {
    Subject {
        name: "key",
        setup: "",
        starts: &["true"],
        declarations: vec![
            declare(
                r#"kv colour: green
                   files /etc/judge/colour: {content: '{{ kv("colour", default="none") }}', after: [kv:colour]}"#,
                "prints green cat /etc/judge/colour",
            ),
            declare(
                r#"kv shade: dark
                   files /etc/judge/colour: {content: '{{ kv("shade") }} {{ kv("colour", default="none") }}'}"#,
                "prints 'dark none' cat /etc/judge/colour",
            ),
        ],
    }
}
