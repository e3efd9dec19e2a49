//! One-shot runs: a first apply, a no-op, and one changed line.

use std::process::Command;
use std::time::Duration;

use crate::tools::{apply, measure, median, ms, shell, time};
use crate::workload::{Style, Workload};

const MOST_FOR_PUPPET: usize = 1_000;

struct Times {
    first: Duration,
    no_op: Duration,
    one_line: Duration,
    peak_mib: f64,
}

fn cfengine(workload: &Workload) -> Command {
    let mut command = Command::new("cf-agent");
    command.arg("-K").arg("-w").arg(workload.dir().join("cfengine"));
    command
}

fn puppet(workload: &Workload) -> Command {
    let (mut command, own) = (Command::new("puppet"), workload.dir().join("puppet"));
    command.arg("apply").arg("--vardir").arg(&own).arg("--confdir").arg(&own).arg(workload.dir().join("site.pp"));
    command
}

fn times(workload: &mut Workload, runs: usize, tool: fn(&Workload) -> Command) -> Times {
    let mut peak_mib = 0.0;
    let first = median(runs, |_| {
        workload.wipe();
        let (first, peak) = measure(&tool(workload));
        workload.check();
        peak_mib = peak;
        first
    });
    shell("sync", workload.dir());
    let no_op = median(runs, |_| time(&mut tool(workload)));
    let one_line = median(runs, |_| {
        workload.change_one_line();
        shell("sync", workload.dir());
        time(&mut tool(workload))
    });
    workload.check();
    Times { first, no_op, one_line, peak_mib }
}

pub fn run(sizes: &[usize]) {
    println!("| Files | As | Tool | First | No-op | One line | Peak memory |\n|---|---|---|---|---|---|---|");
    for count in sizes.iter().copied() {
        for style in [Style::Resources, Style::Templates, Style::Tree] {
            let (mut workload, runs) = (Workload::new(count, style), if count > 10_000 { 1 } else { 3 });
            let ours = times(&mut workload, runs, |workload| apply(workload.dir()));
            let row = |tool: &str, it: &Times| {
                let cell = |theirs: Duration, ours: Duration| match tool {
                    "Holdfast" => ms(theirs),
                    _ => format!("{} ({:.1}x)", ms(theirs), theirs.div_duration_f64(ours)),
                };
                let cells = [cell(it.first, ours.first), cell(it.no_op, ours.no_op), cell(it.one_line, ours.one_line)];
                println!("| {count} | {} | {tool} | {} | {:.0} MiB |", style.name(), cells.join(" | "), it.peak_mib);
            };
            row("Holdfast", &ours);
            if std::env::var_os("HOLDFAST_BENCH_ALONE").is_none() {
                row("CFEngine", &times(&mut workload, runs, cfengine));
                if style == Style::Resources && count <= MOST_FOR_PUPPET {
                    row("Puppet", &times(&mut workload, 1, puppet));
                }
            }
            if style == Style::Tree {
                floor(&workload, runs);
            }
        }
    }
}

/// What the kernel alone takes.
fn floor(workload: &Workload, runs: usize) {
    let copy = median(runs, |_| {
        workload.wipe();
        shell("cp -r site/tree host && sync -f host", workload.dir())
    });
    let find = median(runs, |_| shell("find host -printf '%s %C@\\n'", workload.dir()));
    println!("| {} | | `cp -r` and a sync; `find` | {} | {} | | |", workload.count, ms(copy), ms(find));
}
