//! `module list` and `module add`.

use std::fs;
use std::process::Command;

use crate::support::{Node, Ran};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn sh(node: &Node, script: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-ec", script]).current_dir(node.site().parent().unwrap()).env("GIT_CONFIG_GLOBAL", "/dev/null");
    Ran::of(&mut bash).exits(0).out
}

fn add(node: &Node, args: &[&str]) -> Ran {
    node.run(&[&["module", "add", "--site", "site"], args].concat())
}

/// A site, and beside it the directory `pack`, which holds the module `redis`.
fn with_pack() -> Node {
    let node = Node::new();
    node.declare("modules: [redis]\n");
    sh(
        &node,
        "mkdir -p pack/redis/bin; cd pack/redis; echo 'vars: {a: 1}' >module.yaml; ln -s bin/run start
               echo run >bin/run; chmod 4777 bin/run",
    );
    node
}

#[test]
fn every_file_of_the_library_is_built_in_and_all_its_modules_go_together() {
    let node = Node::new();
    let list = node.json(&["module", "list"], 0);
    let names: Vec<_> = list["modules"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect();
    node.declare(&format!("modules: [{}]\n", names.join(", ")));
    node.run(&["validate", "site"]).exits(2).says("run `holdfast module add nginx`");
    let manual = fs::read_to_string(format!("{ROOT}/docs/library.md")).unwrap();
    for name in names {
        add(&node, &[name]).exits(0).says(&format!("modules: [{name}]"));
        assert!(manual.contains(&format!("\n## {name}\n")), "docs/library.md lacks {name}");
    }
    sh(&node, &format!("diff -r site/modules {ROOT}/library"));
    assert!(!node.ok(&["validate", "site"]).contains("warning"));
}

#[test]
fn the_example_has_the_librarys_modules_as_they_are_and_no_commands_of_its_own() {
    let node = Node::new();
    node.declare("");
    sh(
        &node,
        &format!("cp -r {ROOT}/examples/app-server/. site; ! grep ^commands: site/*.yaml site/modules/app/*.yaml"),
    );
    for name in ["nginx", "postgresql"] {
        add(&node, &[name]).exits(0).says("Nothing to change");
    }
}

#[test]
fn a_second_add_shows_the_difference_and_needs_force() {
    let node = Node::new();
    node.declare("modules: [ssh]\n");
    add(&node, &["ssh"]).exits(0);
    sh(
        &node,
        "cd site/modules/ssh; echo '# mine' >>module.yaml; chmod -x way-in; touch notes; rm sshd.conf.j2; cp -a . ../../../edited",
    );
    let refused = add(&node, &["ssh"]).exits(2).says("--force").says("\n-# mine\n").says("\n+X11Forwarding no\n");
    refused.says("ssh/way-in: file -> executable file").says("ssh/notes: file -> (none)");
    assert!(add(&node, &["ssh", "--json"]).exits(2).json()["error"]["message"].to_string().contains("-# mine"));
    sh(&node, "diff -r edited site/modules/ssh");
    assert_eq!(add(&node, &["ssh", "--force", "--json"]).exits(0).json()["outcome"], "replaced");
    assert_eq!(sh(&node, &format!("diff -r site/modules/ssh {ROOT}/library/ssh; ls -A site/modules")), "ssh\n");
}

#[test]
fn git_archives_and_directories_give_the_same_module() {
    let node = with_pack();
    sh(
        &node,
        "tar -czf all.tgz pack; tar -C pack -cJf one.tar.xz redis; tar -C pack/redis -cf redis.tar .
               cd pack; git init -qb main; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git tag v1
               git archive -o ../all.zip HEAD",
    );
    add(&node, &["pack#v1:redis"]).exits(0).says("Added site/modules/redis, with 3 files");
    assert_eq!(sh(&node, "cd site/modules/redis; stat -c %a bin/run; readlink start"), "755\nbin/run\n");
    node.ok(&["validate", "site"]);
    for source in ["all.tgz#redis", "all.tgz#pack/redis", "all.zip#redis", "one.tar.xz", "redis.tar", "./pack/redis/"] {
        add(&node, &[source]).exits(0).says("site/modules/redis is the same");
    }
    add(&node, &["redis.tar", "--as", "cache"]).exits(0).says("modules: [cache]");
    add(&node, &["pack#main"]).exits(2).says("DIRECTORY: redis");
}

#[test]
fn a_download_is_checked_against_its_digest() {
    let node = with_pack();
    let sha256 = sh(&node, "tar -C pack -czf r.tgz redis; sha256sum <r.tgz | cut -c-64");
    let archive = fs::read(node.site().with_file_name("r.tgz")).unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/r.tgz?from=test", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        use std::io::{BufRead, BufReader, Write};
        for mut client in listener.incoming().flatten().take(2) {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", archive.len()).unwrap();
            client.write_all(&archive).unwrap();
        }
    });
    add(&node, &[&url]).exits(2).says("needs --sha256");
    add(&node, &[&url, "--sha256", &"0".repeat(64)]).exits(1).says(sha256.trim());
    add(&node, &["r.tgz", "--sha256", &"0".repeat(64)]).exits(2).says(sha256.trim());
    assert!(!node.site().join("modules").exists());
    add(&node, &[&url, "--sha256", sha256.trim()]).exits(0).says("modules: [redis]");
    server.join().unwrap();
}

#[test]
fn what_is_not_a_whole_module_or_has_no_place_writes_nothing() {
    let node = with_pack();
    sh(
        &node,
        "tar -czf good.tgz pack; head -c 150 good.tgz >cut.tgz; tar -C pack/redis -cPf up.tar module.yaml ../redis/bin
               mkdir pack/redis/.git; tar -cf git.tar pack; rmdir pack/redis/.git
               ln -s ../other pack/redis/out; tar -cf link.tar pack",
    );
    for (args, why) in [
        (&["ngnix"][..], "did you mean `nginx`?"),
        (&["nginx", "--as", "../up"], "cannot be a module's name"),
        (&["nginx", "--as", "main"], "pick another name"),
        (&["cut.tgz"], "damaged"),
        (&["up.tar"], "leaves the directory"),
        (&["link.tar#redis"], "leaves the directory"),
        (&["git.tar#redis"], "git repository"),
        (&["good.tgz"], "has no module.yaml"),
        (&["good.tgz#other"], "has no directory other"),
        (&["missing.zip"], "No such file"),
    ] {
        add(&node, args).exits(2).says(why);
    }
    node.run(&["module", "add", "nginx"]).exits(2).says("--site");
    assert!(!node.site().join("modules").exists());
    sh(&node, "mkdir -p site/modules/ssh/.git; ln -s ../../pack site/modules/nginx");
    add(&node, &["nginx", "--force"]).exits(2).says("is a link");
    add(&node, &["ssh", "--force"]).exits(2).says("git repository of its own");
}
