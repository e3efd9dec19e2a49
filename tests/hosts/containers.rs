use crate::harness::{Host, SITE};

const UNIT: &str = "holdfast-container-web";

fn site(tag: &str) -> String {
    format!("containers:\n  web: {{image: '127.0.0.1:5000/app:{tag}', ports: '127.0.0.1:8080:80'}}\n")
}

#[track_caller]
fn serves(host: &Host, text: &str) {
    host.wait_until(&format!("curl -sm5 http://127.0.0.1:8080 | grep -x {text}"));
}

fn image_count(host: &Host) -> String {
    host.sh("podman images -aq | sort -u | wc -l")
}

#[test]
fn an_image_is_held_by_digest_and_a_rollback_needs_no_network() {
    let host = Host::with_servers();
    host.serve("set_up_podman; start_registry; for tag in one two three broken; do push_image $tag $tag; done");
    host.declare(&site("one"));
    host.holdfast(&["plan", SITE]).exits(0).says("127.0.0.1:5000/app:one").says("--publish=127.0.0.1:8080:80");
    host.converge(&site("one"));
    serves(&host, "one");
    host.declare(&host.sh("holdfast adopt container:web"));
    host.holdfast(&["plan", SITE, "--check"]).exits(0);

    // A restart that comes while podman sets up the port must not leave the port leading nowhere.
    host.sh(&format!(
        "systemctl stop {UNIT}; systemctl start --no-block {UNIT}
         until nft list ruleset | grep -q 8080; do :; done; systemctl restart {UNIT}"
    ));
    serves(&host, "one");

    let run = host.invocation(UNIT);
    host.fails(&site("missing").replace("8080", "8081")).says("cannot be pulled");
    assert_eq!(host.invocation(UNIT), run, "a pull that failed touched the container");

    // The tag moves on in the registry, and the image is lost here.
    host.serve("push_image one moved");
    host.converge(&site("one"));
    host.start_agent();
    host.sh("podman rmi --all --force");
    serves(&host, "one");
    host.wait_ready();
    host.sh("systemctl disable --now holdfast");

    // Clearing up after the container takes longer than the probation, as it may on a slow disk.
    let hook = "/usr/share/containers/oci/hooks.d/slow.json";
    let slow = r#""hook": {"path": "/bin/sh", "args": ["sh", "-c", "if rm /run/slow; then sleep 4; fi"]}"#;
    host.write(hook, &format!(r#"{{"version": "1.0.0", {slow}, "when": {{"always": true}}, "stages": ["poststop"]}}"#));
    host.sh("touch /run/slow");
    host.fails(&site("broken")).says("this release is broken");
    host.sh(&format!("test ! -e /run/slow; rm {hook}"));
    serves(&host, "one");
    host.converge(&site("two"));
    let cut = "checks:\n  cut: {run: 'systemctl stop docker-registry; false', within: 1ms}\n";
    host.fails(&format!("{}{cut}", site("three")));
    serves(&host, "two");
    assert_eq!(image_count(&host), "2");
    host.holdfast(&["rollback"]).exits(0);
    serves(&host, "one");

    host.power_cycle();
    serves(&host, "one");
    host.sh("systemctl stop docker-registry");
    host.rolls_back("");
    serves(&host, "one");
    host.drop_all();
    assert_eq!(host.sh("podman ps -aq; podman images -aq; find /etc -name 'holdfast-container*'"), "");
    assert_eq!(host.sh("systemctl list-units --all --no-legend 'holdfast-container*'"), "");
}

#[test]
fn what_the_site_says_reaches_the_container_as_text_and_a_secret_reaches_nothing_else() {
    let host = Host::with_servers();
    let secret = r#" s3cr3t "$HOME" %h \n #='x "#;
    host.write("/tmp/secret", secret);
    let key = "-----BEGIN KEY-----\r\ns3cr3t \\\n# \"$HOME\" `%h`\n\n-----END KEY-----\n";
    host.write("/tmp/key", &format!("{key}."));
    host.serve(&format!(
        "set_up_podman; mkdir -p {SITE}/secrets '/srv/a %h $B'; cd {SITE}; save_image app.tar saved; gzip -1 app.tar
         holdfast secret key >secrets/recipients; holdfast secret set token </tmp/secret; rm /tmp/secret
         holdfast secret set key </tmp/key; rm /tmp/key
         make_image localhost/mine mine; podman create --name web localhost/mine"
    ));
    let site = r#"containers:
  web:
    archive: app.tar.gz
    command: ["a b", "$HOME", "%h", ";", "line\nbreak", "--privileged", "\"\\"]
    env: {TOKEN: "{{ secret('token') }}", KEY: "{{ secret('key') }}", PORT: 8000, PATH: /bin}
    ports: ["127.0.0.1:8080:8000"]
    volumes: ["/srv/a %h $B:/shared:ro", "state:/state"]
    network: inner
    user: "1000:1001"
"#;
    host.fails(site).says("Holdfast did not make");
    host.sh("podman rm web; echo shared >'/srv/a %h $B/file'");
    host.converge(site);
    serves(&host, "saved");
    let inside = |script: &str| host.sh(&format!("podman exec web sh -c '{script}'"));
    assert_eq!(inside("cat /dev/shm/arguments"), "[a b][$HOME][%h][;][line\nbreak][--privileged][\"\\]");
    assert_eq!(inside(r#"echo "$TOKEN""#), secret);
    assert_eq!(inside(r#"echo "$KEY""#), format!("{key}."));
    assert_eq!(inside("echo $(id -u):$(id -g) $(cat /shared/file)"), "1000:1001 shared");
    let exposed = host.sh(&format!(
        "cat /etc/systemd/system/{UNIT}.service; systemctl show {UNIT}; ps -ww -eo args; journalctl -o cat
         holdfast history; holdfast status; stat -c 'mode %a' /etc/default/{UNIT}* | sort"
    ));
    assert!(!exposed.contains("s3cr3t") && exposed.ends_with("mode 600"), "{exposed}");

    host.converge(&site.replace("PATH: /bin", "PATH: /bin, NEW: yes"));
    assert_eq!(inside("echo $NEW"), "yes");
    host.converge(&format!("{site}    state: stopped\n"));
    assert_eq!(host.sh(&format!("podman ps -aq; systemctl is-enabled {UNIT} || true")), "disabled");
    host.drop_all();
    let left = host.sh("podman images --format '{{.Repository}}'; podman volume ls -q; podman network ls -q");
    assert_eq!(left, "localhost/mine\nstate\npodman");
}

#[test]
fn a_host_without_podman_plans_a_container_and_says_what_it_lacks() {
    let host = Host::new();
    host.declare(&site("one"));
    host.holdfast(&["plan", SITE]).exits(0).says("add `podman` to `packages`");
    host.fails(&site("one")).says("add `podman` to `packages`");
    assert_eq!(host.sh("find /etc -name 'holdfast-container*'"), "");
}
