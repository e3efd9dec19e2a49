//! Edits of structured files, and trees from archives.

use crate::judge::subject::{Subject, declare};

pub fn subjects() -> Vec<Subject> {
    vec![env(), ini(), release()]
}

fn env() -> Subject {
    Subject {
        name: "edit of an env file",
        setup: "",
        starts: &[
            "true",
            r#"printf '# note\nexport A="old"\nC=1' >/etc/judge/app.env; chown daemon /etc/judge/app.env"#,
            r"printf 'A=1\nB=1 # why\nA=2\n' >/etc/judge/real.env; ln -s real.env /etc/judge/app.env",
        ],
        declarations: vec![
            declare(
                "edits env: {path: /etc/judge/app.env, set: {A: two words, B: $b}}",
                r#". /etc/judge/app.env; prints 'two words $b' echo "$A" "$B""#,
            ),
            declare(
                "edits env: {path: /etc/judge/app.env, set: {B: 2}}",
                r#". /etc/judge/app.env; prints 2 echo "$B""#,
            ),
            declare(
                "edits env: {path: /etc/judge/app.env, set: {A: 3}}
                 edits env-too: {path: /etc/judge/app.env, set: {B: 4}}",
                r#". /etc/judge/app.env; prints '3 4' echo "$A" "$B""#,
            ),
        ],
    }
}

fn ini() -> Subject {
    Subject {
        name: "edit of an ini file",
        setup: "",
        starts: &[
            r"printf '; note\r\n[server]\r\nport=1 ; why\r\n' >/etc/judge/app.ini",
            r"printf '[other]\nport = 1' >/etc/judge/app.ini; chmod 600 /etc/judge/app.ini",
        ],
        declarations: vec![
            declare(
                "edits ini: {path: /etc/judge/app.ini, set: {server: {port: 2}}}",
                r"grep -A9 '^\[server' /etc/judge/app.ini | grep -Eq '^port ?= ?2'",
            ),
            declare(
                "edits ini: {path: /etc/judge/app.ini, set: {server: {host: h}}}
                 edits ini-too: {path: /etc/judge/app.ini, set: {server: {port: 3}, log: {level: 1}}}",
                "prints 3 grep -Ec '^(host ?= ?h|port ?= ?3|level ?= ?1)' /etc/judge/app.ini",
            ),
        ],
    }
}

fn release() -> Subject {
    Subject {
        name: "archive",
        setup: "for n in 1 2; do
                  mkdir -p /tmp/app-$n/only-$n; echo $n >/tmp/app-$n/only-$n/version; ln -s only-$n/version /tmp/app-$n/version
                  tar czf /srv/site/app-$n.tgz -C /tmp app-$n; rm -r /tmp/app-$n
                done",
        starts: &["true", "mkdir -p /etc/judge/app/a; echo mine >/etc/judge/app/a/version"],
        declarations: vec![
            declare("directories /etc/judge/app/a: {archive: app-1.tgz, strip: 1}", "prints 1 cat /etc/judge/app/a/version"),
            declare(
                "directories /etc/judge/app/a: {archive: app-2.tgz, strip: 1, owner: bin}",
                "prints 2 cat /etc/judge/app/a/version; not stat /etc/judge/app/a/only-1",
            ),
            declare(
                "directories /etc/judge/app/b: {archive: app-2.tgz}",
                "prints 2 cat /etc/judge/app/b/app-2/version; not stat /etc/judge/app/a/only-?",
            ),
        ],
    }
}
