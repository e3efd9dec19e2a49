//! Memory and disk stay bounded: with a large file, in a backup, and through a long run of repairs.

use std::fs;
use std::path::Path;

use crate::tools::{Agent, apply, holdfast, measure, ms, shell, time, wait_until};
use crate::workload::{Style, Workload};

fn mib(path: &Path) -> f64 {
    let sizes = walkdir::WalkDir::new(path).into_iter().flatten().filter_map(|entry| fs::metadata(entry.path()).ok());
    sizes.map(|metadata| metadata.len()).sum::<u64>() as f64 / (1 << 20) as f64
}

fn site_with_a_file_of(size: usize) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    shell(&format!("mkdir site; head -c {size}M /dev/urandom > site/large"), dir.path());
    let site = format!("files:\n  {}/large: {{source: large}}\n", dir.path().display());
    fs::write(dir.path().join("site/holdfast.yaml"), site).unwrap();
    dir
}

pub fn large(sizes: &[usize]) {
    for size in sizes.iter().copied() {
        let dir = site_with_a_file_of(size);
        let (took, peak) = measure(&apply(dir.path()));
        shell("cmp large site/large", dir.path());
        println!("a source of {size} MiB: {}, {peak:.0} MiB", ms(took));
        shell("rm -r state large; tar cf site/large.tar -C site --remove-files large", dir.path());
        let site = format!("directories:\n  {}/unpacked: {{archive: large.tar}}\n", dir.path().display());
        fs::write(dir.path().join("site/holdfast.yaml"), site).unwrap();
        let (took, peak) = measure(&apply(dir.path()));
        shell("tar xOf site/large.tar | cmp - unpacked/large", dir.path());
        println!("an archive of {size} MiB: {}, {peak:.0} MiB", ms(took));
    }
}

pub fn backup(sizes: &[usize]) {
    for size in sizes.iter().copied() {
        let dir = site_with_a_file_of(size);
        let (dir, file) = (dir.path(), dir.path().join("backup").display().to_string());
        time(&mut apply(dir));
        let (took, peak) = measure(&holdfast(dir, &["backup", &file]));
        println!("a backup of {:.0} MiB: {}, {peak:.0} MiB", mib(Path::new(&file)), ms(took));
        shell("rm -r state large; mv site moved", dir);
        let (took, peak) = measure(&holdfast(dir, &["restore", &file]));
        println!("its restore: {}, {peak:.0} MiB", ms(took));
        time(&mut holdfast(dir, &["apply"]));
        shell("cmp large moved/large", dir);
    }
}

/// Repairs in small bursts, so that each is its own commit in the mirror, over so many files that none is contested.
pub fn soak(sizes: &[usize]) {
    const BURST: usize = 25;
    for repairs in sizes.iter().copied() {
        let workload = Workload::new(2_000, Style::Resources);
        let (agent, state) =
            (Agent::start(workload.dir(), &["--retention-size", "8MiB"]), workload.dir().join("state"));
        for done in (0..repairs).step_by(BURST) {
            let burst = (done..done + BURST).map(|round| (round, round % workload.count));
            burst
                .clone()
                .for_each(|(round, index)| fs::write(workload.target(index), format!("{round:0200}")).unwrap());
            for (_, index) in burst {
                wait_until("a repair", || {
                    fs::read_to_string(workload.target(index)).ok() == Some(workload.content(index))
                });
            }
            if (done + BURST).is_multiple_of((repairs / 10).max(1)) {
                let (database, mirror) = (mib(&state.join("holdfast.redb")), mib(&state.join("mirror.git")));
                let memory = agent.resident_mib();
                println!(
                    "{} repairs: database {database:.0} MiB, mirror {mirror:.0} MiB, memory {memory:.0} MiB",
                    done + BURST
                );
            }
        }
        agent.wait_calm();
        shell("git -C state/mirror.git fsck --strict --no-dangling --no-progress", workload.dir());
    }
}
