//! The resident agent: repairs, idling and pages.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::tools::{Agent, apply, client, median, ms, percentile, shell, time, time_to_land, wait_until};
use crate::workload::{Style, Workload};

const REPAIRS: usize = 300;
const BETWEEN_REPAIRS: Duration = Duration::from_millis(30);
/// Long enough to hold one poll of the site.
const IDLE: Duration = Duration::from_secs(70);

fn repairs(workload: &Workload) -> String {
    let repair = |round: usize| {
        let index = round * 37 % workload.count;
        sleep(BETWEEN_REPAIRS);
        time_to_land(&workload.target(index), &workload.content(index), || {
            fs::write(workload.target(index), "drift").unwrap()
        })
    };
    let times: Vec<Duration> = (0..REPAIRS).map(repair).collect();
    format!("median {}, 99th percentile {}", ms(percentile(&times, 50)), ms(percentile(&times, 99)))
}

fn memory(agent: &Agent) -> String {
    let own = agent.figure("status", "RssAnon:") as f64 / 1024.0;
    format!("{:.1} MiB ({own:.1} not mapped from files)", agent.resident_mib())
}

pub fn run(sizes: &[usize]) {
    for count in sizes.iter().copied() {
        let workload = Workload::new(count, Style::Resources);
        workload.wipe();
        let first = time(&mut apply(workload.dir()));
        let agent = Agent::start(workload.dir(), &[]);
        sleep(Duration::from_secs(3));
        let (cpu, written) = (agent.cpu(), agent.figure("io", "write_bytes:"));
        sleep(IDLE);
        let (cpu, written) = (agent.cpu().saturating_sub(cpu), agent.figure("io", "write_bytes:") - written);
        let share = cpu.div_duration_f64(IDLE) * 100.0;
        println!("{count} files, idle: {}, {share:.4}% of a core, {written} bytes written", memory(&agent));
        println!("{count} files, drift to repaired: {}", repairs(&workload));

        agent.wait_calm();
        println!("{count} files, after those repairs: {}", memory(&agent));
        let started = Instant::now();
        shell("mv host gone", workload.dir());
        (0..count).for_each(|index| wait_until("every file", || workload.target(index).exists()));
        println!("{count} files, all moved away at once: {} (first apply {})", ms(started.elapsed()), ms(first));
        agent.wait_calm();
        let started = Instant::now();
        let deleting = shell("find host -type f | xargs rm", workload.dir());
        (0..count).for_each(|index| wait_until("every file", || workload.target(index).exists()));
        println!("{count} files, all deleted: {}, of which `rm` took {}", ms(started.elapsed()), ms(deleting));
        workload.check();

        agent.wait_calm();
        let (site, began) = (workload.dir().join("site/holdfast.yaml"), workload.dir().join("began"));
        let slow =
            format!("commands:\n  slow: {{run: 'touch {}; sleep 600', creates: /nonexistent}}\n", began.display());
        fs::write(&site, fs::read_to_string(&site).unwrap() + &slow).unwrap();
        wait_until("the slow command", || began.exists());
        println!("{count} files, drift to repaired during a slow command: {}", repairs(&workload));
    }
}

pub fn page(sizes: &[usize]) {
    for count in sizes.iter().copied() {
        let workload = Workload::new(count, Style::Resources);
        let (agent, client) = (Agent::start(workload.dir(), &[]), client());
        for path in ["/", "/resources", "/resources?search=f0999", "/history"] {
            let took = median(21, |_| {
                let started = Instant::now();
                let page = client.get(format!("{}{path}", agent.url)).send().unwrap().error_for_status().unwrap();
                assert!(page.text().unwrap().contains("</html>"));
                started.elapsed()
            });
            println!("{count} resources, GET {path}: {}", ms(took));
        }
    }
}
