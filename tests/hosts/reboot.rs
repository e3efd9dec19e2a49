use crate::harness::{Host, SITE};
use crate::support::wait_until;

#[test]
fn a_reboot_in_the_future_waits_for_its_time() {
    let host = Host::new();
    let boot = host.boot_mark();
    host.declare("reboot_after: 2100-01-01T00:00:00Z\n");
    for verb in ["plan", "apply"] {
        host.holdfast(&[verb, SITE]).exits(0).says("reboots the node at 2100-01-01T00:00:00Z");
    }
    // With so long a poll, only the time itself can wake the agent.
    host.write(
        "/etc/systemd/system/holdfast.service.d/poll.conf",
        "[Service]\nExecStart=\nExecStart=holdfast run --poll 1h\n",
    );
    host.start_agent();
    assert_eq!(host.boot_mark(), boot);

    let due: jiff::Timestamp = host.sh("date -u -d '3 seconds' +%FT%T.%NZ").parse().unwrap();
    host.declare(&format!("reboot_after: {due}\n"));
    wait_until("the host to boot again", || host.boot_mark() != boot);
    host.control("wait", &[]);
    host.wait_ready();
    let history = host.holdfast(&["history", "--json"]).exits(0).json();
    let events = history.as_array().or(history["events"].as_array()).unwrap();
    let reboots: Vec<_> = events.iter().filter(|event| event["what"] == "rebooted").collect();
    assert_eq!(reboots.len(), 1, "{history:#}");
    assert!(reboots[0]["at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() >= due, "{history:#}");
}

mod long {
    use super::*;

    #[test]
    fn a_reboot_waits_for_the_window() {
        let host = Host::new();
        let boot = host.boot_mark();
        let declare = |from: &str, to: &str| {
            let window = host.sh(&format!("echo $(date -d '{from}' +%R)..$(date -d '{to}' +%R)"));
            host.declare(&format!("window: '{window}'\nreboot_after: {}\n", host.sh("date -u +%FT%T.%NZ")));
        };
        host.converge("window: ''\nfiles:\n  /etc/motd: {content: hello, keep: true}\n");
        host.start_agent();
        declare("2 hours", "3 hours");
        host.holdfast(&["apply", SITE, "--replace"]).exits(0).says("the reboot waits for the window");
        assert_eq!(host.holdfast(&["status", "--json"]).json()["waits"][0]["for"], "reboot-window");
        assert_eq!(host.boot_mark(), boot);

        // It opens at a full minute, 15 to 75 seconds from now.
        declare("75 seconds", "1 hour");
        host.holdfast(&["apply", SITE, "--replace"]).exits(0).says("the reboot waits for the window");
        wait_until("the host to boot again", || host.boot_mark() != boot);
    }
}
