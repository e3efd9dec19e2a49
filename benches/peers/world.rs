//! The world: from a write to its reader's file, and durable writes beside etcd's.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::tools::{Agent, Server, client, free_port, holdfast, median, ms, time, time_to_land, wait_until};
use crate::workload::{Style, Workload};

const VALUE: &str = "0123456789abcdef0123456789abcdef";

fn token(workload: &Workload) -> String {
    let output = holdfast(workload.dir(), &["token", "create", "bench"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub fn readers(sizes: &[usize]) {
    for count in sizes.iter().copied() {
        let workload = Workload::new(count, Style::Resources);
        let (site, reader) = (workload.dir().join("site/holdfast.yaml"), workload.dir().join("host/reader"));
        let declared = format!("  {}: {{content: \"{{{{ kv('key', default='') }}}}\"}}\n", reader.display());
        fs::write(&site, fs::read_to_string(&site).unwrap() + &declared).unwrap();
        let (agent, client, token) = (Agent::start(workload.dir(), &[]), client(), token(&workload));
        let set = |round: usize, write: &dyn Fn(&str)| {
            std::thread::sleep(Duration::from_millis(30));
            let value = format!("{round} {}", fastrand::u64(..));
            time_to_land(&reader, &value, || write(&value))
        };
        let put = |value: &str| {
            let request = client.put(format!("{}/v1/kv/key", agent.url)).bearer_auth(&token).body(value.to_owned());
            request.send().unwrap().error_for_status().unwrap();
        };
        let by_command = median(101, |round| {
            set(round, &|value| _ = time(&mut holdfast(workload.dir(), &["kv", "set", "key", value])))
        });
        let by_put = median(101, |round| set(round, &put));
        println!(
            "{count} resources, to the reader's file: {} from starting `kv set`, {} from a PUT",
            ms(by_command),
            ms(by_put)
        );
    }
}

/// Requests a second, when every one was answered with success.
fn wrk(workload: &Workload, connections: usize, url: &str, request: &str) -> f64 {
    let script = workload.dir().join("wrk.lua");
    fs::write(&script, format!("request = function() local n = math.random(1000, 9999); return {request} end"))
        .unwrap();
    let output = Command::new("wrk")
        .args(["-t1", "-d10s", &format!("-c{connections}"), "-s"])
        .arg(script)
        .arg(url)
        .output()
        .unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    report.lines().find_map(|line| line.strip_prefix("Requests/sec:")).expect(&report).trim().parse().unwrap()
}

pub fn writes(sizes: &[usize]) {
    for connections in sizes.iter().copied() {
        let workload = Workload::new(1, Style::Resources);
        let (agent, token) = (Agent::start(workload.dir(), &[]), token(&workload));
        let put = format!("wrk.format('PUT', '/v1/kv/' .. n, {{Authorization = 'Bearer {token}'}}, '{VALUE}')");
        let ours = wrk(&workload, connections, &agent.url, &put);
        drop(agent);

        let [url, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = Command::new("etcd");
        etcd.arg("--data-dir").arg(workload.dir().join("etcd")).stderr(Stdio::null());
        etcd.args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--listen-peer-urls", &peer]);
        etcd.args(["--initial-advertise-peer-urls", &peer, "--initial-cluster", &format!("default={peer}")]);
        let (_etcd, client) = (Server(etcd.spawn().unwrap()), client());
        wait_until("etcd", || client.get(format!("{url}/health")).send().is_ok_and(|it| it.status().is_success()));
        // Four digits are valid base64, and so is the value.
        let put = format!("wrk.format('POST', '/v3/kv/put', nil, '{{\"key\":\"' .. n .. '\",\"value\":\"{VALUE}\"}}')");
        let theirs = wrk(&workload, connections, &url, &put);
        println!(
            "durable writes at {connections} connections: {ours:.0}/s; etcd through its JSON gateway {theirs:.0}/s ({:.1}x)",
            ours / theirs
        );
    }
}
