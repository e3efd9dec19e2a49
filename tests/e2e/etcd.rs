//! Nodes that share their world through a real etcd.

use crate::cluster::Cluster;
use crate::http::Http;
use crate::support::{Node, wait_until};
use crate::world::{get, wait_for_delivery};

/// Writes are not repeated by the product when their fate is unknown, as it is while etcd elects a leader.
#[track_caller]
fn set(node: &Node, args: &[&str]) {
    wait_until("etcd to take a write", || node.run(&[&["kv", "set"], args].concat()).code == Some(0));
}

fn is_connected(node: &Node) -> bool {
    node.status()["etcd"]["connected"] == true
}

#[test]
fn a_site_for_several_nodes_is_warned_that_kv_map_needs_etcd() {
    let node = Node::named("a");
    for (nodes, warned) in [("{a: {}, b: {}}", true), ("{a: {}}", false)] {
        node.declare(&format!(
            "nodes: {nodes}\nfiles:\n  '@HOST/f': {{content: \"{{{{ kv_map('k') | length }}}}\"}}\n"
        ));
        assert_eq!(node.json(&["plan", "site"], 0).to_string().contains("etcd"), warned, "{nodes}");
    }
}

#[test]
fn one_shot_commands_remember_etcd_and_read_it_afresh() {
    let (mut cluster, one, other) = (Cluster::of(1), Node::named("one"), Node::named("other"));
    one.ok(&["kv", "set", "k", "local"]);
    set(&one, &["k", "first", "--etcd", &cluster.url(0)]);
    set(&other, &["another", "", "--etcd", &cluster.url(0)]);
    assert_eq!(get(&other, "k").unwrap(), "first");
    set(&one, &["k", "second"]);
    let fresh = other.run(&["kv", "get", "k"]).exits(0);
    assert_eq!((&*fresh.out, &*fresh.err), ("second\n", ""));

    cluster.kill_all();
    assert_eq!(other.run(&["kv", "get", "k"]).exits(0).says("warning: etcd cannot be reached").out, "second\n");
    other.run(&["kv", "list"]).exits(0).says("warning: etcd cannot be reached");
    other.run(&["kv", "get", "unset"]).exits(1).says("is not set, as last known");
    other.run(&["kv", "set", "k", "third"]).exits(1).says(&cluster.url(0));
    other.run(&["status"]).says("cannot use etcd");
    assert_eq!(one.ok(&["kv", "get", "k", "--etcd", "none"]), "local\n");

    let newcomer = Node::new();
    newcomer.declare("files:\n  '@HOST/f': {content: \"{{ kv('k', default='guess') }}\"}\n  '@HOST/g': {content: g}\n");
    newcomer.run(&["apply", "site", "--etcd", &cluster.url(0)]).exits(3);
    assert_eq!((newcomer.read("f"), newcomer.read("g")), (None, Some("g".into())));
    let _agent = newcomer.agent(&["site"]);
    cluster.start_all();
    newcomer.wait_for_file("f", "second");
}

#[test]
fn if_match_with_a_star_writes_only_a_key_that_is_set_in_either_world() {
    let cluster = Cluster::of(1);
    for etcd in ["none", &cluster.url(0)] {
        let node = Node::new();
        let _agent = node.agent(&["--etcd", etcd]);
        set(&node, &["set", "old"]);
        let http = Http::control(&node).header("if-match", "*");
        http.send("PUT", "/v1/kv/unset", "new").fails(412, "version-mismatch");
        http.send("DELETE", "/v1/kv/unset", "").fails(412, "version-mismatch");
        http.send("PUT", "/v1/kv/set", "new").is(200);
        assert_eq!((get(&node, "set").as_deref(), get(&node, "unset")), (Some("new"), None));
        http.send("DELETE", "/v1/kv/set", "").is(200);
    }
}

#[test]
fn a_load_balancer_follows_its_backends_through_a_lost_member_a_partition_and_a_boot_without_etcd() {
    let mut cluster = Cluster::of(3);
    let (direct, proxies) = (cluster.urls().join(","), [0, 1, 2].map(|member| cluster.proxy(member)));
    let backends = ["web-1", "web-2"].map(Node::named);
    let _agents = backends.each_ref().map(|backend| {
        backend.write("port", "80");
        backend.declare("kv:\n  backend: {mapped: true, value: \"{{ file('@HOST/port') }}\"}\n");
        backend.agent(&["site", "--etcd", &direct])
    });
    let balancer = Node::named("balancer");
    let servers = "{% for name, port in kv_map('backend', min=2) | items %}{{ name }}:{{ port }} {% endfor %}";
    balancer.declare(&format!("files:\n  '@HOST/conf': {{content: \"{servers}\"}}\n"));
    // With only the first member up to begin with, the balancer is known to be following the one that is then lost.
    proxies[1..].iter().for_each(|proxy| proxy.partition());
    let agent = balancer.agent(&["site", "--etcd", &proxies.each_ref().map(|proxy| proxy.url()).join(",")]);
    balancer.wait_for_file("conf", "web-1:80 web-2:80 ");
    proxies[1..].iter().for_each(|proxy| proxy.heal());

    cluster.kill(0);
    backends[0].write("port", "81");
    balancer.wait_for_file("conf", "web-1:81 web-2:80 ");

    proxies.iter().for_each(|proxy| proxy.partition());
    backends[1].write("port", "82");
    wait_until("the balancer to notice", || !is_connected(&balancer));
    balancer.write("conf", "damaged");
    balancer.wait_for_file("conf", "web-1:81 web-2:80 ");
    proxies.iter().for_each(|proxy| proxy.heal());
    balancer.wait_for_file("conf", "web-1:81 web-2:82 ");

    agent.stop();
    cluster.kill_all();
    balancer.write("conf", "damaged");
    let _agent = balancer.agent(&[]);
    balancer.wait_for_file("conf", "web-1:81 web-2:82 ");
    backends[0].write("port", "83");
    wait_for_delivery(&backends[0], "waiting");
    cluster.start_all();
    balancer.wait_for_file("conf", "web-1:83 web-2:82 ");
    wait_for_delivery(&backends[0], "applied");
    assert!(is_connected(&balancer));
}
