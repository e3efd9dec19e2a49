//! Holdfast beside its peers, as whole processes, with every tool's files checked.
//!
//! Arguments name the parts to run, and numbers among them replace the sizes: `benches/run files 10000`.
//! `HOLDFAST_BIN` measures another build, and `TMPDIR` picks the disk.

mod agent;
mod files;
mod store;
mod tools;
mod workload;
mod world;

type Part = (&'static str, fn(&[usize]), &'static [usize]);

const PARTS: [Part; 8] = [
    ("files", files::run, &[100, 1_000, 10_000, 100_000]),
    ("agent", agent::run, &[100, 10_000]),
    ("page", agent::page, &[100_000]),
    ("readers", world::readers, &[100, 10_000]),
    ("writes", world::writes, &[64]),
    ("large", store::large, &[1024]),
    ("backup", store::backup, &[500]),
    ("soak", store::soak, &[100_000]),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let sizes: Vec<usize> = arguments.iter().filter_map(|argument| argument.parse().ok()).collect();
    let named: Vec<&String> = arguments.iter().filter(|argument| argument.parse::<usize>().is_err()).collect();
    if let Some(unknown) = named.iter().find(|name| PARTS.iter().all(|part| part.0 != **name)) {
        eprintln!("no part is called {unknown}; there are {}", PARTS.map(|part| part.0).join(", "));
        std::process::exit(2);
    }
    for (name, run, default) in PARTS {
        if named.is_empty() || named.iter().any(|named| *named == name) {
            println!("\n## {name}\n");
            run(if sizes.is_empty() { default } else { &sizes });
        }
    }
}
