mod in_effect;

use crate::harness::{Host, SITE};
use crate::support::wait_until;

const INSTALL: &str = "[Install]\nWantedBy=multi-user.target\n";

/// A site's entry for a unit file or a drop-in.
fn unit_file(name: &str, text: &str) -> String {
    format!("  /etc/systemd/system/{name}: {{content: {text:?}}}\n")
}

/// A unit that logs `word` and its environment's `MORE` each time it starts.
fn logging(word: &str) -> String {
    format!("[Service]\nExecStart=sh -c 'echo {word}$MORE >>/run/%p.log; exec sleep infinity'\n{INSTALL}")
}

#[test]
fn a_changed_unit_file_or_drop_in_reloads_systemd_and_restarts_the_service_once() {
    let host = Host::new();
    let site =
        |files: &str| format!("files:\n{files}services:\n  app@one.service: {{state: running, enabled: true}}\n");
    host.declare(&site(&unit_file("app@.service", &logging("a"))));
    host.holdfast(&["plan", SITE]).exits(0).says("service:app@one");
    host.apply(0);
    host.wait_until("grep -x a /run/app.log");

    let unit = unit_file("app@.service", &logging("b"));
    host.converge(&site(&format!(
        "{unit}{}",
        unit_file("app@one.service.d/more.conf", "[Service]\nEnvironment=MORE=c\n")
    )));
    host.wait_until("grep -x bc /run/app.log");
    host.converge(&site(&unit));
    host.wait_until("grep -x b /run/app.log");
    assert_eq!(host.sh("cat /run/app.log; systemctl is-enabled app@one"), "a\nbc\nb\nenabled");

    host.drop_all();
    assert_eq!(host.sh("systemctl is-active app@one || find /etc/systemd/system -name 'app*'"), "inactive");
}

#[test]
fn static_templated_aliased_and_missing_units_settle() {
    let host = Host::new();
    host.write("/lib/systemd/system/each@.service", &format!("{}DefaultInstance=x\n", logging("e")));
    host.write("/lib/systemd/system/real.service", &format!("{}Alias=other.service\n", logging("r")));
    host.write(
        "/lib/systemd/system/tick.timer",
        "[Timer]\nOnCalendar=yearly\nUnit=real.service\n[Install]\nWantedBy=timers.target\n",
    );
    host.sh("systemctl enable real");
    host.converge(
        "services:
  systemd-journald: {state: running, enabled: true}
  dbus: {enabled: false}
  each@: {enabled: true}
  each@y: {enabled: true}
  each@z: {enabled: false}
  other: {enabled: true}
  tick.timer: {state: running, enabled: true}
  nowhere: {state: stopped, enabled: false}
  unborn: {masked: true}
",
    );
    assert_eq!(
        host.sh("systemctl is-enabled each@x each@y unborn; systemctl is-active tick.timer"),
        "enabled\nenabled\nmasked\nactive"
    );
    host.fails("services:\n  nowhere: {state: running}\n").says("no unit nowhere.service");
}

#[test]
fn a_service_that_dies_soon_after_its_start_fails_with_its_journal_and_the_old_one_returns() {
    let host = Host::new();
    let site = |unit: &str| format!("files:\n{}services:\n  app: {{state: running}}\n", unit_file("app.service", unit));
    host.converge(&site(&logging("good")));
    let dying = "[Service]\nRestart=always\nExecStart=sh -c 'sleep 0.5; echo out of $$((6*7)) widgets; exit 3'\n";
    host.fails(&site(dying)).says("did not stay up").says("out of 42 widgets");
    host.wait_until("test $(wc -l </run/app.log) -ge 2");
    // There is a third line if systemd's own restart came just before Holdfast's.
    assert_eq!(host.sh("systemctl is-active app; head -2 /run/app.log"), "active\ngood\ngood");

    host.fails(&site("[Service]\nType=exec\nExecStart=/no/such/program\n"))
        .says("did not restart")
        .says("/no/such/program");
    host.sh("systemctl is-active app");
}

#[test]
fn a_notification_reloads_if_asked_passes_validate_first_and_starts_nothing_stopped() {
    let host = Host::new();
    let reloading = "[Service]\nExecStart=sleep infinity\nExecReload=cp /etc/app.conf /run/loaded\n";
    host.write("/lib/systemd/system/app.service", reloading);
    host.write("/lib/systemd/system/off.service", &logging("off"));
    host.sh("systemctl start app");
    let running = host.invocation("app");
    let site = |content: &str| {
        format!(
            "files:\n  /etc/app.conf: {{content: {content}, notify: [service:app.service, service:off]}}\nservices:\n  \
             off: {{state: stopped}}\n  app: {{on_notify: reload, validate: '! grep bad /etc/app.conf'}}\n"
        )
    };
    host.converge(&site("good"));
    host.fails(&site("bad")).says("`validate`");
    assert_eq!((host.sh("cat /run/loaded"), host.invocation("app")), ("good".into(), running));
    assert!(!host.holds("test -e /run/off.log"));
}

#[test]
fn the_agent_brings_a_service_back_across_restarts_of_systemd_and_the_bus_and_then_sleeps() {
    let host = Host::new();
    let unit = format!("[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=true\n{INSTALL}Alias=nick.service\n");
    host.write("/lib/systemd/system/app.service", &unit);
    host.write("/lib/systemd/system/off.service", &logging("off"));
    host.sh("systemctl enable app");
    host.converge(
        "services:\n  nick: {state: running}\n  off: {state: stopped, enabled: false}\n  nowhere: {state: stopped}\n\
         firewall:\n  all: {policy: accept}\n",
    );
    host.start_agent();
    for upheaval in ["true", "systemctl daemon-reexec", "systemctl restart dbus", "systemctl daemon-reload"] {
        host.sh(upheaval);
        for _ in 0..2 {
            host.sh("systemctl stop app || true");
            host.wait_until("systemctl is-active app");
            host.wait_ready();
        }
    }
    host.sh("systemctl enable --now off || true");
    host.wait_until("! systemctl is-active off && ! systemctl is-enabled off");

    let wakeups = "cat /proc/$(systemctl show --value -p MainPID holdfast)/task/*/status | grep ctxt_switches";
    wait_until("a second with no wakeup", || {
        host.holds(&format!("a=$({wakeups}); sleep 1; test \"$a\" = \"$({wakeups})\""))
    });
}

#[test]
fn a_service_that_ran_before_the_site_named_it_gets_its_old_files_back_after_a_rollback_or_a_drop() {
    let host = Host::new();
    let unit = "[Service]\nExecStart=sh -ec '. /etc/app.conf; echo $$WORD >/run/loaded; exec sleep infinity'\n";
    host.write("/lib/systemd/system/app.service", unit);
    host.sh("echo WORD=old >/etc/app.conf; systemctl start app");
    host.converge("groups:\n  ops:\n");
    let site = |content: &str| {
        format!(
            "files:\n  /etc/app.conf: {{content: {content}, notify: [service:app]}}\nservices:\n  app: {{state: running}}\n"
        )
    };
    let runs_with = |word: &str| host.wait_until(&format!("systemctl is-active app && grep -x {word} /run/loaded"));

    host.fails(&site("exit 1"));
    runs_with("old");
    host.converge(&site("WORD=new"));
    runs_with("new");
    host.drop_all();
    runs_with("old");
}
