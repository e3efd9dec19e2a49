//! The real binary under `kill -9` at random moments. `HOLDFAST_TEST_KILLS` sets how many.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::Node;

const FILES: usize = 30;

/// Edition `n` changes every file, drops some and adds others. Every third one fails its check.
fn site(edition: usize) -> String {
    let files =
        names(edition).map(|name| format!("  @HOST/{name}: {{content: '{edition}', notify: [command:load]}}\n"));
    format!(
        "files:\n{}commands:\n  load: {{run: 'cp @HOST/f0 @HOST/../loaded', on_notify: true}}\n\
         checks:\n  good: {{run: 'test {} != 0', within: 0s}}\n",
        files.collect::<String>(),
        edition % 3
    )
}

fn names(edition: usize) -> impl Iterator<Item = String> {
    (0..FILES).filter(move |file| *file == 0 || !(file + edition).is_multiple_of(4)).map(|file| format!("f{file}"))
}

fn host(node: &Node) -> BTreeMap<String, String> {
    let entries = fs::read_dir(node.host("")).unwrap().map(|entry| entry.unwrap());
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap())).collect()
}

#[test]
fn after_a_kill_at_any_moment_the_next_start_leaves_one_whole_revision() {
    let kills: usize = std::env::var("HOLDFAST_TEST_KILLS").map_or(20, |kills| kills.parse().unwrap());
    let (node, mut rng) = (Node::new(), fastrand::Rng::with_seed(7));
    node.declare(&site(1));
    node.apply(0);
    let (mut in_force, mut landed, mut mixed, mut span) = (1, 0, 0, Duration::from_millis(200));
    for edition in 2.. {
        node.declare(&site(edition));
        let mut apply = node.command(&["apply", "site"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let (started, delay) = (Instant::now(), span.mul_f64(rng.f64()));
        while started.elapsed() < delay && apply.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        apply.kill().unwrap();
        // The moments are spread over however long an apply takes on this machine.
        if apply.wait().unwrap().code().is_some() {
            span = started.elapsed();
        } else {
            (span, landed) = (span.mul_f64(1.05), landed + 1);
        }
        let left = host(&node);
        mixed += usize::from(
            left.values().any(|text| *text != left["f0"]) || left.len() != names(left["f0"].parse().unwrap()).count(),
        );

        let recovery = node.run(&["apply"]);
        assert!(matches!(recovery.code, Some(0 | 1)), "{recovery:?}");
        let found: usize = node.read("f0").unwrap().parse().unwrap();
        assert!(found == in_force || (found == edition && edition % 3 != 0), "edition {found} after {edition}");
        assert_eq!(host(&node), names(found).map(|name| (name, found.to_string())).collect(), "{recovery:?}");
        if found == edition {
            assert_eq!(fs::read_to_string(node.dir.path().join("loaded")).unwrap(), found.to_string());
        }
        in_force = found;
        if landed == kills {
            break;
        }
    }
    node.ok(&["verify"]);
    println!("{kills} kills, of which {mixed} left the host between two revisions until the next start");
}
