use crate::harness::{Host, SITE};

const VENDOR: &str = "repositories:
  vendor: {url: 'http://127.0.0.1:8090/one', suites: stable, key: vendor.gpg, priority: 600}
packages:
  tool:
";

fn apt_files(host: &Host) -> String {
    host.sh("find /etc/apt -type f -exec md5sum {} + | sort")
}

#[test]
fn a_repository_is_trusted_through_its_own_key_alone() {
    let host = Host::with_servers();
    // The vendor's key is armored whatever its name says, and was saved on Windows. apt trusts the other key everywhere.
    host.serve(&format!(
        r"mkdir -p {SITE}; make_key vendor; make_key other
          {{ printf '\xef\xbb\xbf'; signer --armor --export =vendor | sed 's/$/\r/'; }} >{SITE}/vendor.gpg
          signer --export =other | tee /etc/apt/trusted.gpg.d/other.gpg >{SITE}/other.asc
          sign_repository /srv/repositories/one vendor tool 1
          sign_repository /srv/repositories/two other tool 2
          serve_repositories"
    ));
    let first = apt_files(&host);
    host.declare(VENDOR);
    host.holdfast(&["plan", SITE]).exits(0).says("Signed-By: /etc/apt/keyrings/holdfast-vendor.asc");
    // A repository on https cannot be fetched before this package is there, though packages wait for repositories.
    host.declare(&format!("{VENDOR}  ca-certificates: {{version: 1}}\n"));
    let plan = host.holdfast(&["plan", SITE, "--json"]).exits(0).json();
    let position = |id| plan["resources"].as_array().unwrap().iter().position(|line| line["id"] == id).unwrap();
    assert!(["package:ca-certificates", "index:vendor", "package:tool"].map(position).is_sorted(), "{plan:#}");
    // Even a first revision, which is never rolled back, leaves apt with no source that fails.
    host.fails(&VENDOR.replace("/one", "/two")).says("not signed with this `key`");
    host.sh("apt-get update --error-on=any");
    host.drop_all();
    host.fails(&VENDOR.replace("stable", "stabel")).says("no such suite");
    host.fails(&VENDOR.replace("stable", "stable, components: mian")).says("no such component");
    host.write("/etc/apt/sources.list.d/old.list", "deb [trusted=yes] http://127.0.0.1:8090/one stable main\n");
    host.fails(VENDOR).says("names the same repository");
    host.sh("rm /etc/apt/sources.list.d/old.list");
    assert_eq!(apt_files(&host), first);

    host.converge(VENDOR);
    let version = || host.sh("dpkg-query -Wf '${Version}' tool");
    assert_eq!(version(), "1");
    host.sh("apt-get update --error-on=any; apt-cache policy tool | grep '600 http://127.0.0.1:8090/one'");
    let applied = apt_files(&host);
    host.fails(&VENDOR.replace("vendor.gpg", "other.asc")).says("not signed with this `key`");
    assert_eq!(apt_files(&host), applied);

    let moved =
        VENDOR.replace("/one", "/two").replace("vendor.gpg", "other.asc").replace("tool:", "tool: {version: 2}");
    host.fails(&format!("{moved}checks:\n  cut: {{run: 'systemctl stop repositories; false', within: 1ms}}\n"));
    assert_eq!((apt_files(&host), version()), (applied.clone(), "1".into()));
    host.sh("apt-cache policy tool | grep '600 http://127.0.0.1:8090/one'");

    host.converge(VENDOR);
    host.start_agent();
    host.sh("rm /etc/apt/keyrings/holdfast-*; echo 'Trusted: yes' >>/etc/apt/sources.list.d/holdfast-vendor.sources");
    crate::support::wait_until("a repair with no network", || apt_files(&host) == applied);
    host.wait_ready();
    host.sh("systemctl disable --now holdfast");

    host.serve("serve_repositories");
    host.converge(&moved);
    assert_eq!(version(), "2");
    host.drop_all();
    assert_eq!(apt_files(&host), first);
}
