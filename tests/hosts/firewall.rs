//! The firewall, judged by real connections from a second host.

use crate::harness::{Host, SITE};

const SERVER: [&str; 2] = ["192.0.2.1", "[2001:db8::1]"];

/// A server that answers on ports 80 and 81, and a client on the same cable.
fn pair() -> (Host, Host) {
    let (server, client) = (Host::new(), Host::blank());
    let socket = "[Socket]\nListenStream=80\nListenStream=81\nAccept=yes\n[Install]\nWantedBy=sockets.target\n";
    server.write("/etc/systemd/system/answer.socket", socket);
    let service = "[Service]\nExecStart=sed -n '/^\\r$/{s/.*/HTTP\\\\/1.0 204 Fine\\\\n/p;q}'\nStandardInput=socket\n";
    server.write("/etc/systemd/system/answer@.service", service);
    server.sh("systemctl enable --now answer.socket");
    server.control("join", &[&client.name]);
    (server, client)
}

#[track_caller]
fn assert_open(client: &Host, address: &str, port: u16) {
    client.sh(&format!("curl -sSg --max-time 60 'http://{address}:{port}/'"));
}

/// Dropped, and not merely refused: the connection is never made.
#[track_caller]
fn assert_closed(client: &Host, address: &str, port: u16) {
    let curl = client.try_sh(&format!("curl -sg --connect-timeout 0.5 'http://{address}:{port}/'"));
    assert_eq!(curl.status.code(), Some(28), "{address}:{port}");
}

#[track_caller]
fn assert_only_80_is_open(client: &Host) {
    for address in SERVER {
        assert_open(client, address, 80);
        assert_closed(client, address, 81);
    }
}

#[test]
fn zones_decide_what_gets_in_over_both_protocols_and_a_failed_check_takes_them_back() {
    let (server, client) = pair();
    server.converge("firewall:\n  other: {interfaces: [eth9], policy: drop}\n");
    SERVER.into_iter().for_each(|address| assert_open(&client, address, 81));

    let public = "firewall:\n  public: {allow: [79-80/tcp, 81/udp], policy: drop}\n";
    server.converge(public);
    client.sh("ip neigh flush all");
    assert_only_80_is_open(&client);
    assert_open(&server, "127.0.0.1", 81);

    let by_source = format!(
        "{public}  wire: {{interfaces: [eth*], policy: drop}}\n  us: {{sources: [2001:db8::/64], policy: accept}}\n"
    );
    server.converge(&by_source);
    assert_closed(&client, SERVER[0], 80);
    assert_open(&client, SERVER[1], 81);

    server.converge(public);
    server.declare(
        "firewall:\n  public: {allow: [81/tcp], policy: drop}\nchecks:\n  never: {run: 'false', within: 1ms}\n",
    );
    assert_eq!(server.apply(1)["outcome"], "rolled-back");
    assert_only_80_is_open(&client);

    server.drop_all();
    assert_eq!(server.sh("nft list ruleset"), "");
}

#[test]
fn the_table_is_loaded_before_the_network_and_comes_back_while_other_tables_are_left_alone() {
    let (server, client) = pair();
    let witness = "[Unit]\nDefaultDependencies=no\nAfter=network-pre.target\n[Service]\nType=oneshot\n\
                   ExecStart=sh -c 'nft list tables >/run/seen'\n[Install]\nWantedBy=multi-user.target\n";
    server.write("/etc/systemd/system/network-stand-in.service", witness);
    server.sh("systemctl enable nftables network-stand-in");
    server.converge("firewall:\n  public: {allow: [80/tcp], policy: drop}\n");

    server.power_cycle();
    assert_eq!(server.sh("cat /run/seen"), "table inet filter\ntable inet holdfast");
    server.control("join", &[&client.name]);
    assert_only_80_is_open(&client);
    assert_eq!(server.apply(0)["summary"]["changed"], 0);
    server.sh("systemctl restart nftables");
    server.wait_until("nft list table inet holdfast");

    server.start_agent();
    let ours = server.sh("nft list table inet holdfast");
    for harm in ["nft flush ruleset", "nft insert rule inet holdfast input accept", "nft flush table inet holdfast"] {
        server.sh(&format!("{harm}; nft add table ip theirs"));
        crate::support::wait_until(harm, || {
            server.try_sh("nft list table inet holdfast").stdout.trim_ascii_end() == ours.as_bytes()
        });
        server.sh("nft list table ip theirs");
    }
    server.drop_all();
    assert_eq!(server.sh("nft list tables"), "table ip theirs");
}

#[test]
fn what_leaves_through_a_masquerading_zone_has_the_hosts_address() {
    let (server, client) = pair();
    client.put(crate::support::HOLDFAST, "/usr/local/bin/holdfast");
    client.sh("ip addr add 198.51.100.7/32 dev lo");
    // The server has no route back to this address.
    let from_behind =
        |seconds| format!("curl -sS --interface 198.51.100.7 --connect-timeout {seconds} http://192.0.2.1/");
    assert!(!client.holds(&from_behind(0.5)));
    for zone in ["interfaces: [eth0], ", "sources: [198.51.100.0/24], ", ""] {
        client.converge(&format!("firewall:\n  out: {{{zone}policy: drop, masquerade: true}}\n"));
        client.sh(&from_behind(60.0));
    }
    drop(server);
}

#[test]
fn a_plan_warns_of_closing_sshd_out_and_of_docker() {
    let host = Host::new();
    host.write("/etc/ssh/sshd_config.d/port.conf", "Port 2222\n");
    host.converge("packages:\n  openssh-server:\n");
    let plan = |allow: &str| {
        host.declare(&format!(
            "packages:\n  openssh-server:\nfirewall:\n  public: {{allow: [{allow}], policy: drop}}\n"
        ));
        let ran = host.holdfast(&["plan", SITE]).exits(0);
        ran.out + &ran.err
    };
    assert!(plan("22/tcp").contains("closes port 2222"));
    let quiet = plan("2000-3000/tcp");
    assert!(!quiet.contains("sshd") && !quiet.contains("Docker"), "{quiet}");
    host.sh("touch /run/docker.sock");
    assert!(plan("2222/tcp").contains("Docker's published ports"));

    let with = |zone: &str| format!("packages:\n  openssh-server:\nfirewall:\n  rest: {{policy: drop}}\n{zone}");
    let office = |network: &str| with(&format!("  office: {{sources: [{network}], policy: accept}}\n"));
    host.converge(&office("192.0.2.0/24"));
    for (site, warns) in [(with(""), true), (office("192.0.2.0/25"), true), (office("192.0.0.0/16"), false)] {
        host.declare(&site);
        let ran = host.holdfast(&["plan", SITE]).exits(0);
        assert_eq!((ran.out + &ran.err).contains("fall to rest, which closes port 2222"), warns, "{site}");
    }

    host.sh("systemctl stop ssh.service && systemctl start ssh.socket");
    assert!(plan("2222/tcp").contains("closes port 22,"));
    host.write("/etc/systemd/system/ssh.socket.d/port.conf", "[Socket]\nListenStream=\nListenStream=2200\n");
    host.sh("systemctl daemon-reload && systemctl restart ssh.socket");
    assert!(plan("22/tcp").contains("closes port 2200,"));
}

#[test]
fn nothing_is_shut_out_while_the_way_in_waits_and_stopping_nftables_leaves_the_table() {
    let host = Host::new();
    let rest = "firewall:\n  rest: {policy: drop}\n";
    let lan = "  lan: {sources: ['{{ kv(\"lan\") }}'], policy: accept}\n";
    host.declare(&format!("{rest}{lan}"));
    host.apply(3);
    assert_eq!(host.sh("nft list tables"), "");

    let office = "  office: {sources: [192.0.2.0/24], policy: accept}\n";
    host.converge(&format!("{rest}{office}"));
    host.fails(&format!("{rest}{lan}")).says("the zone lan waits");
    host.sh("nft list chain inet holdfast zone_office");

    host.holdfast(&["kv", "set", "lan", "198.51.100.0/24"]).exits(0);
    host.converge(&format!("{rest}{office}{lan}"));
    host.sh("systemctl start nftables");
    host.wait_until("nft list table inet holdfast && test -z \"$(systemctl list-jobs --no-legend)\"");
    host.converge(&format!("{rest}{lan}services:\n  nftables: {{state: stopped}}\n"));
    host.sh("nft list chain inet holdfast zone_lan; ! nft list chain inet holdfast zone_office");
}

#[test]
fn neither_nftables_nor_a_lost_file_takes_a_zone_away_and_null_sources_are_warned_of() {
    let host = Host::new();
    host.sh("systemctl enable --now nftables");
    let site = "firewall:\n  office: {sources: [192.0.2.0/24], policy: accept}\n  rest: {policy: drop}\n";
    host.converge(site);
    let table = || host.sh("nft list table inet holdfast");
    let whole = table();
    for verb in ["reload", "stop"] {
        host.sh(&format!("systemctl {verb} nftables"));
        assert_eq!(table(), whole, "after {verb}");
    }

    host.holdfast(&["pause", "firewall:office"]).exits(0);
    for harm in ["rm /etc/holdfast-firewall.nft", "sed -i /office/d /etc/holdfast-firewall.nft; nft flush ruleset"] {
        host.sh(harm);
        host.holdfast(&["apply", SITE]).says("loaded again");
        assert_eq!(table(), whole, "after {harm}");
    }
    host.holdfast(&["resume"]).exits(0);

    for sources in ["", "'{{ clients }}'"] {
        let zone = format!("  db:\n    sources: {sources}\n    policy: drop\n    allow: [5432/tcp]\n");
        host.declare(&format!("vars:\n  clients:\n    # - 192.0.2.7\nfirewall:\n{zone}"));
        for verb in ["plan", "apply"] {
            host.holdfast(&[verb, SITE]).exits(0).says("`sources` of firewall:db is null");
        }
    }
    host.drop_all();
    assert_eq!(host.sh("find /etc /var/lib -name '*holdfast-firewall*' -o -path '/etc/*/nftables.service.*'"), "");
}

#[test]
fn a_zone_does_not_turn_a_reload_of_nftables_into_a_restart_that_empties_other_tables() {
    let host = Host::new();
    let site = |number: u32| {
        format!(
            "files: {{/etc/nftables.conf: {{content: \"# {number}\\n\", notify: [service:nftables]}}}}\n\
             services: {{nftables: {{state: running, on_notify: reload}}}}\n\
             firewall: {{rest: {{policy: accept}}}}\n"
        )
    };
    host.converge(&site(1));
    host.sh("nft add table ip other");
    host.converge(&site(2));
    host.sh("nft list table ip other");
}
