use serde_json::json;

use crate::harness::{Host, SITE};

/// Each of these means something to systemd, in a command line, a path or a file of variables.
const AWKWARD: [&str; 8] = [
    "%h %% $HOME ${HOME} $$",
    "a \"b\" 'c' `d`",
    "back\\slash \\n \\",
    "two\nExecStartPost=/bin/false\n",
    ";",
    "",
    " é\t",
    "#x",
];

#[test]
fn a_timer_runs_its_job_with_the_text_that_was_declared_and_goes_without_a_trace() {
    let host = Host::new();
    let cwd = "/srv/100%h \\";
    host.sh(&format!("useradd worker; install -d -o worker '{cwd}' /srv/out"));
    let record = r#"{ id -un; pwd; printf '[%s]' "$@" "$V0" "$V1" "$V2" "$V3" "$V4" "$V5" "$V6" "$V7"; } >/srv/out/new; mv /srv/out/new /srv/out/said"#;
    let env: serde_json::Map<_, _> =
        AWKWARD.iter().enumerate().map(|(n, text)| (format!("V{n}"), json!(text))).collect();
    let site = |first: &str, at: &str| {
        let run = [&["sh", "-c", record, "sh", first], &AWKWARD[..]].concat();
        let job = json!({"run": run, "at": at, "user": "worker", "cwd": cwd, "env": env});
        let nightly = json!({"run": "true", "at": "30 2 13 * fri", "catch_up": true, "jitter": "5m"});
        format!("timers: {}\n", json!({"job": job, "nginx": nightly}))
    };
    let said = |first: &str| {
        let words: String =
            [&[first], &AWKWARD[..], &AWKWARD[..]].concat().iter().map(|word| format!("[{word}]")).collect();
        host.wait_until(&format!("grep -qF '[{first}]' /srv/out/said"));
        assert_eq!(host.sh("cat /srv/out/said"), format!("worker\n{cwd}\n{words}"));
    };

    host.declare(&site("one", "*:*:0/2"));
    host.holdfast(&["plan", SITE]).exits(0).says("timer:job\n").says("  service:holdfast-job-job.timer");
    host.converge(&site("one", "*:*:0/2"));
    said("one");
    assert!(
        !host.holds("systemctl cat holdfast-job-job | grep -q V0= || su worker -c 'cat /etc/default/holdfast-job-job'")
    );
    let nightly = host
        .sh("systemctl show holdfast-job-nginx.timer -p TimersCalendar,Persistent,RandomizedDelayUSec,UnitFileState");
    for expected in ["*-*-13 02:30:00", "Fri *-*-* 02:30:00", "Persistent=yes", "RandomizedDelayUSec=5min", "=enabled"]
    {
        assert!(nightly.contains(expected), "{nightly}");
    }
    let why = host.holdfast(&["why", "timer:job", "--json"]).exits(0).json();
    assert_eq!(why["resources"][0]["state"], "converged");
    assert_eq!(why["resources"][0]["parts"].as_array().unwrap().len(), 4);

    host.declare(&host.sh("holdfast adopt timer:job timer:nginx --with-secrets"));
    host.holdfast(&["plan", SITE, "--check"]).exits(0);
    host.holdfast(&["adopt", "timer:job"]).exits(0).says("left out the env of timer:job");

    host.converge(&site("two", "*:*:0/2"));
    said("two");
    host.fails(&site("three", "Someday 02:00")).says("Someday").says("rolled back");
    host.sh("rm /srv/out/said");
    said("two");

    // A pause of the timer covers each of its parts, and no other timer's.
    host.declare(&site("two", "*:*:0/2"));
    host.holdfast(&["pause", "timer:job"]).exits(0);
    host.sh("systemctl stop holdfast-job-job.timer holdfast-job-nginx.timer");
    host.apply(3);
    assert_eq!(host.sh("systemctl is-active holdfast-job-job.timer holdfast-job-nginx.timer"), "inactive\nactive");
    host.holdfast(&["resume", "timer:job"]).exits(0);
    host.apply(0);

    host.declare("vars: {}\n");
    let plan = host.holdfast(&["plan", SITE]).exits(0).says("drop  timer:job\n").says("drop    file:/etc/default/").out;
    assert_eq!(plan.matches("drop  timer:").count(), 2, "{plan}");
    host.drop_all();
    assert_eq!(host.sh("find /etc -name 'holdfast-job*'; systemctl list-timers --no-legend 'holdfast-job*'"), "");
}
