//! A fleet run from a laptop, between test hosts with real sshd, sudo, git and DNS.

mod long;
mod network;

use network::{AUTHORIZE, Network};

/// A site with one secret, and the operator's key for it in `/root/identity`.
fn start_site(network: &Network, yaml: &str) {
    network.save(yaml);
    let script = "mkdir secrets; holdfast --state-dir /root/keys secret key >secrets/recipients
        cp /root/keys/node.key /root/identity; printf hunter2 | holdfast secret set password";
    network.run(script).exits(0);
    network.push();
}

#[test]
fn one_command_takes_a_blank_box_to_an_enrolled_agent_and_may_be_repeated() {
    let network = Network::with_boxes(1);
    let host = &network.boxes[0];
    start_site(&network, "# Ours.\nfiles:\n  /etc/password: {content: \"{{ secret('password') }}\"}\n");
    let architecture = host.sh("dpkg --print-architecture");
    network.run("holdfast bootstrap box-1").exits(2).says(&format!("_{architecture}.deb"));
    network.run("holdfast status --host box-1").exits(1).says("holdfast bootstrap box-1");

    let first = network.bootstrap(1, &format!("--identity ../identity --authorize '{AUTHORIZE}'")).exits(0);
    let first = first.says("lifeline");
    let (_, commands) = first.out.split_once("To commit:\n").unwrap_or_else(|| panic!("{}", first.out));
    network.run(&commands.lines().take(2).collect::<Vec<_>>().join("\n")).exits(0);
    assert_eq!(network.run("git status --porcelain; head -n1 holdfast.yaml").out, "# Ours.\n");
    network.wait_for_reports("applied");
    assert_eq!(host.sh("cat /etc/password"), "hunter2");
    assert_eq!(host.sh("stat -c '%a %U' /etc/holdfast/deploy_key"), "600 root");

    let picture = "sha256sum /etc/holdfast/* /var/lib/holdfast/node.key; systemctl show -p InvocationID holdfast";
    let before = host.sh(picture);
    let again = network.bootstrap(1, "--json").exits(0).json();
    assert_eq!((again["installed"].as_bool(), again["commit"].as_array().map(Vec::len)), (Some(false), Some(0)));
    assert_eq!(host.sh(picture), before);
    assert_eq!(network.run("git status --porcelain").out, "");
}
