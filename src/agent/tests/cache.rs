//! Whatever is done to the host and the site, an apply with the cache leaves the same host as one without.

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use fastrand::Rng;

use super::{Host, Object, Scratch, read_host, site_of};
use crate::engine::PassOptions;
use crate::store::Store;

const FILES: [&str; 5] = ["a", "b", "d/a", "d/b", "d/e/a"];

fn some_site(rng: &mut Rng) -> Host {
    let mut host = Host::from([("d".to_owned(), Object::Directory { mode: [0o755, 0o750][rng.usize(..2)] })]);
    for name in FILES {
        let object = match rng.usize(..8) {
            0 => continue,
            1 => Object::Link("elsewhere".into()),
            choice => Object::File { text: format!("text {}", choice % 2), mode: 0o640 },
        };
        host.insert(name.to_owned(), object);
    }
    host
}

/// Does the same to any host for one seed. What cannot be done to this host is left undone.
fn meddle(root: &Path, rng: &mut Rng) {
    let (path, other) = (root.join(FILES[rng.usize(..FILES.len())]), root.join(FILES[rng.usize(..FILES.len())]));
    let plain = fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file);
    let _ = match (rng.usize(..9), plain) {
        (0, Some(_)) => fs::write(&path, "an edit"),
        // The same size and the same times.
        (1 | 2, Some(was)) => fs::write(&path, "x".repeat(was.len() as usize)).and_then(|()| {
            let times = FileTimes::new().set_modified(was.modified()?).set_accessed(was.accessed()?);
            File::options().write(true).open(&path)?.set_times(times)
        }),
        (3, Some(_)) => fs::set_permissions(&path, fs::Permissions::from_mode(0o600)),
        (4, _) => fs::rename(&path, other),
        (5, _) => fs::remove_file(&path),
        (6, _) => fs::remove_file(&path).and_then(|()| symlink("planted", &path)),
        (7, _) => fs::remove_dir_all(root.join("d/e")),
        _ => fs::set_permissions(root.join("d"), fs::Permissions::from_mode(0o700)),
    };
}

#[test]
fn an_apply_with_the_cache_leaves_the_same_host_as_one_without() {
    let mut hits = 0;
    for seed in 0..12 {
        let (mut rng, nodes) = (Rng::with_seed(seed), [Scratch::new(), Scratch::new()]);
        let agents = nodes.each_ref().map(|node| node.start(Store::open(&node.path("state")).unwrap()).unwrap());
        let mut site = some_site(&mut rng);
        for round in 0..12 {
            let edits_site = round == 0 || rng.usize(..4) == 0;
            site = if edits_site { some_site(&mut rng) } else { site };
            let (meddling, count) = (rng.fork(), rng.usize(..3));
            for node in &nodes {
                let mut meddling = meddling.clone();
                fs::create_dir_all(node.path("host")).unwrap();
                (0..count).for_each(|_| meddle(&node.path("host"), &mut meddling));
                if edits_site {
                    node.declare(&site_of(&node.path("host"), &site));
                }
            }
            let with = nodes[0].apply(&agents[0], true).unwrap();
            if edits_site {
                nodes[1].apply(&agents[1], true).unwrap();
            }
            let without =
                crate::engine::enforce_stored(&agents[1].node.engine, &PassOptions::default(), true).unwrap().unwrap();
            hits += with.summary.cached;
            assert_eq!((without.summary.cached, with.summary.failed), (0, 0), "seed {seed}, round {round}: {with:?}");
            let hosts = nodes.each_ref().map(|node| read_host(&node.path("host")));
            assert_eq!(hosts[0], hosts[1], "seed {seed}, round {round}");
            assert!(site.iter().all(|(name, object)| hosts[0].get(name) == Some(object)), "seed {seed}, round {round}");
        }
    }
    assert!(hits > 200, "the cache answered only {hits} times, so this proves little");
}
