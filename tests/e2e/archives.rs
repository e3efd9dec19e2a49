//! Directories that take their tree from an archive or a git commit.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use crate::files::sh;
use crate::remotes::Hub;
use crate::support::{Node, Ran};

const PICTURE: &str = "find opt -printf '%p %y %m %l\\n' | sort; find opt -type f | sort | xargs cat";

/// Packs `site/app-VERSION.tar.gz`, in which `script` has run.
fn release(node: &Node, version: u32, script: &str) {
    let pack = format!(
        "umask 022; mkdir -p \"$SITE\" ../build/app-{version}/bin; cd ../build/app-{version}
         echo {version} >version; echo same >bin/run; chmod 755 bin/run; ln -s bin/run start; {script}
         tar czf \"$SITE/app-{version}.tar.gz\" -C .. app-{version}"
    );
    sh(node, &pack);
}

/// Serves one request with a file that it takes out of the site, and then stops listening. Gives the fields for it.
fn serve_once(node: &Node, name: &str) -> String {
    let sha256 = sh(node, &format!("sha256sum <\"$SITE/{name}\" | cut -d' ' -f1"));
    let bytes = std::fs::read(node.site().join(name)).unwrap();
    std::fs::remove_file(node.site().join(name)).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/download", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        drop(listener);
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", bytes.len()).unwrap();
        stream.write_all(&bytes).unwrap();
    });
    format!("archive: '{url}', sha256: '{}'", sha256.trim())
}

#[test]
fn an_archive_is_planned_held_and_dropped_like_any_tree() {
    let node = Node::new();
    release(&node, 1, "echo packed >config");
    node.declare(
        "directories:\n  @HOST/opt: {archive: app-1.tar.gz, strip: 1}\nfiles:\n  @HOST/opt/config: {content: \"own\\n\"}
  @HOST/other: {after: ['file:@HOST/opt/bin/run']}\n",
    );
    node.ok(&["validate", "site"]);
    node.run(&["plan", "site"]).says("opt/bin/run").says("+same");
    assert!(!node.state().exists() && !node.host("opt").exists());
    let expected = "opt d 755 \nopt/bin d 755 \nopt/bin/run f 755 \nopt/config f 644 \nopt/start l 777 bin/run\n\
                    opt/version f 644 \nsame\nown\n1\n";
    assert_eq!(sh(&node, &format!("apply; {PICTURE}")), expected);
    assert_eq!(node.apply(0)["summary"]["changed"], 0);

    let agent = node.agent(&["site"]);
    node.wait_ready();
    sh(&node, "mv opt/bin ../moved; echo edited >opt/version");
    node.wait_for_file("opt/bin/run", "same\n");
    node.wait_for_file("opt/version", "1\n");
    agent.stop();

    node.declare("files:\n  @HOST/other:\n");
    assert_eq!(sh(&node, "apply; ls"), "other\n");
}

#[test]
fn a_host_with_no_ca_certificates_is_told_to_install_them_first() {
    let node = Node::new();
    node.write("none.pem", "");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let download = format!("'https://{}/a', sha256: '{}'", listener.local_addr().unwrap(), "0".repeat(64));
    for site in ["directories:\n  @HOST/opt: {archive", "files:\n  @HOST/opt: {url", "packages:\n  app: {deb"] {
        node.declare(&format!("{site}: {download}}}\n"));
        let mut plan = node.command(&["plan", "site"]);
        plan.env("SSL_CERT_FILE", node.host("none.pem")).env("SSL_CERT_DIR", node.host(""));
        Ran::of(&mut plan).exits(1).says("install the package ca-certificates first");
    }
}

#[test]
fn an_old_release_goes_only_after_the_new_one_has_passed_and_a_bad_one_rolls_back_with_no_server() {
    let node = Node::new();
    let declare = |version: u32, archive: &str| {
        node.declare(&format!(
            "directories:
  @HOST/opt: {{purge: true}}
  @HOST/opt/{version}: {{{archive}, strip: 1, notify: [command:restart]}}
links:
  @HOST/opt/current: {{target: '{version}', after: ['directory:@HOST/opt/{version}']}}
commands:
  restart: {{run: 'echo restart >>@HOST/log', on_notify: true}}
checks:
  works: {{run: 'cd @HOST; echo $(cat opt/?/version) >>log; test -e opt/current/good', within: 1ms}}
"
        ));
    };
    let mut archives = Vec::new();
    for (version, script) in [(1, "touch good"), (2, "touch good"), (3, "true")] {
        release(&node, version, script);
        archives.push(serve_once(&node, &format!("app-{version}.tar.gz")));
    }
    declare(1, &archives[0]);
    node.ok(&["validate", "site"]);
    let first = sh(&node, &format!("apply; {PICTURE}"));

    declare(2, &archives[1]);
    assert_eq!(sh(&node, "touch opt/1/cache; : >log; apply; cat log; ls opt"), "restart\n1 2\n2\ncurrent\n");
    assert_eq!(node.apply(0)["summary"]["changed"], 0);
    let second = sh(&node, &format!(": >log; {PICTURE}; stat -c %i opt/2/version"));

    declare(3, &archives[2]);
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert!(node.read("log").unwrap().contains("2 3\n"));
    assert_eq!(sh(&node, &format!("{PICTURE}; stat -c %i opt/2/version")), second, "the old release was never touched");

    node.ok(&["rollback"]);
    assert_eq!(sh(&node, PICTURE), first);
    declare(2, &archives[1]);
    assert_eq!(sh(&node, "apply; cat opt/current/version"), "2\n");
}

#[test]
fn an_upgrade_in_place_must_pass_without_the_files_of_the_old_release() {
    let node = Node::new();
    release(&node, 1, "touch needed old shape; mkdir other; touch other/file");
    release(&node, 2, "touch needed other; mkdir shape; touch shape/file");
    release(&node, 3, "true");
    let declare = |version: u32| {
        node.declare(&format!(
            "directories:\n  @HOST/opt: {{archive: app-{version}.tar.gz, strip: 1, purge: true, notify: [command:restart]}}
commands:\n  restart: {{run: 'echo restart >>@HOST/log', on_notify: true}}
checks:\n  works: {{run: 'cd @HOST/opt; echo $(ls -d o*) >>../log; test -e needed', within: 1ms}}\n"
        ));
    };
    declare(1);
    node.apply(0);
    declare(2);
    assert_eq!(sh(&node, ": >log; apply; cat log; ls opt/shape"), "restart\nold other\nother\nfile\n");
    let second = sh(&node, PICTURE);
    declare(3);
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert_eq!(sh(&node, PICTURE), second);
}

#[test]
fn a_bad_archive_or_declaration_is_refused_before_anything_is_touched() {
    let node = Node::new();
    release(&node, 1, "ln -s ../../outside out");
    release(&node, 2, "true");
    let zeros = "0".repeat(64);
    for (fields, cause) in [
        ("archive: app-1.tar.gz", "leaves the directory"),
        (&format!("archive: app-2.tar.gz, sha256: '{zeros}'"), "does not have the declared sha256"),
        ("archive: holdfast.yaml", "neither a tar"),
        ("archive: 'http://127.0.0.1/a.zip'", "needs its `sha256`"),
        ("archive: app-2.tar.gz, git: '@HOST'", "not both"),
        ("git: '@HOST', commit: main", "full id"),
        ("strip: 1", "only with `archive`"),
    ] {
        node.declare(&format!("files:\n  @HOST/first:\ndirectories:\n  @HOST/opt: {{{fields}}}\n"));
        for command in ["validate", "apply"] {
            node.run(&[command, "site"]).exits(2).says(cause).says("holdfast.yaml:4");
        }
    }
    assert_eq!(sh(&node, "ls -A"), "");
}

#[test]
fn a_commit_is_fetched_once_whether_or_not_a_branch_points_at_it() {
    let hub = Hub::new();
    let commits = ["one", "two"].map(|text| hub.publish(text));
    let server = hub.ssh();
    let node = Node::new();
    let apply = |url: &str, commit: &str| {
        node.declare(&format!("directories:\n  @HOST/opt: {{git: '{url}', commit: '{commit}'}}\n"));
        node.run(&server.args(&["apply", "site"]))
    };
    for (commit, text) in commits.iter().zip(["one", "two"]) {
        apply(&server.url, commit).exits(0);
        assert_eq!(sh(&node, "ls -A opt; cat opt/*"), format!("holdfast.yaml\n{text}"));
    }
    let unknown = "1".repeat(40);
    for url in [&server.url, &hub.text("site.git")] {
        apply(url, &unknown).exits(1).says("has the commit 111");
    }
    server.set_down(true);
    apply(&server.url, &commits[0]).exits(0);
    assert_eq!(node.read("opt/holdfast.yaml").unwrap(), "one");
}

#[test]
fn the_token_goes_only_to_the_server_of_the_site() {
    let hub = Hub::new();
    let commit = hub.publish("one");
    let server = hub.https();
    let node = Node::new();
    let site = node.expand(&format!("directories:\n  @HOST/opt: {{git: '{}', commit: '{commit}'}}\n", server.url));
    node.declare(&site);
    node.run(&server.args(&["apply", "site"])).exits(1).says("cannot fetch");
    hub.publish(&site);
    node.ok(&server.args(&["apply", &server.url]));
    assert_eq!(node.read("opt/holdfast.yaml").unwrap(), "one");
}

#[test]
fn archives_as_macos_makes_them_give_the_same_tree() {
    let node = Node::new();
    let script = "mkdir -p site w/app __MACOSX/app; echo run >w/app/run; touch w/._app __MACOSX/app/._run
                  tar -C w -cz ./._app ./app | dd bs=10240 conv=sync iflag=fullblock of=site/padded.tgz status=none
                  mv w/app .; zip -qr site/finder.zip app __MACOSX";
    Ran::of(Command::new("sh").args(["-ec", script]).current_dir(node.dir.path())).exits(0);
    node.declare(
        "directories:\n  @HOST/tar: {archive: padded.tgz, strip: 1}\n  @HOST/zip: {archive: finder.zip, strip: 1}\n",
    );
    node.apply(0);
    let found = Ran::of(Command::new("sh").args(["-c", "find tar zip | sort"]).current_dir(node.host(""))).exits(0);
    assert_eq!(found.out, "tar\ntar/run\nzip\nzip/run\n");
}

#[test]
fn a_file_that_only_sets_a_mode_keeps_the_content_of_the_archives_entry() {
    let node = Node::new();
    let site = |version: &str| {
        let script = format!("mkdir -p site w; echo {version} >w/run; tar -C w -cf site/app.tar run");
        Ran::of(Command::new("sh").args(["-ec", &script]).current_dir(node.dir.path())).exits(0);
        node.declare(
            "directories:\n  @HOST/app: {archive: app.tar, notify: [command:restart]}\nfiles:\n  @HOST/app/run: {mode: 0750}
commands:\n  restart: {run: cp -p @HOST/app/run @HOST/loaded, on_notify: true}\n",
        );
    };
    for version in ["one", "two"] {
        site(version);
        node.apply(0);
        let loaded =
            Ran::of(Command::new("sh").args(["-c", "cat loaded; stat -c %a loaded"]).current_dir(node.host("")));
        assert_eq!(loaded.out, format!("{version}\n750\n"));
    }
}
