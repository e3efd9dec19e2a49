//! The product's source as text.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// A path of modules from the crate's root.
pub type Segments = Vec<String>;

pub struct SourceFile {
    /// Under `src`.
    pub path: String,
    /// Without its unit tests.
    pub text: String,
}

/// Every module of the library that is compiled into the product, found by following `mod` from `lib.rs`.
pub static MODULES: LazyLock<BTreeMap<Segments, SourceFile>> = LazyLock::new(|| {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let declaration = Regex::new(r"(?m)^((?:#\[.*\]\n)*)(?:pub\S* )?mod (\w+);").unwrap();
    let mut modules = BTreeMap::new();
    let mut queue = vec![Segments::new()];
    while let Some(module) = queue.pop() {
        let stem = if module.is_empty() { "lib".to_owned() } else { module.join("/") };
        let path = if src.join(&stem).join("mod.rs").exists() { stem + "/mod.rs" } else { stem + ".rs" };
        let whole = std::fs::read_to_string(src.join(&path)).unwrap_or_else(|error| panic!("{path}: {error}"));
        let text = whole.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
        for found in declaration.captures_iter(&text).filter(|found| !found[1].contains("#[cfg(test)]")) {
            queue.push([&module[..], &[found[2].to_owned()]].concat());
        }
        modules.insert(module, SourceFile { path, text });
    }
    assert!(modules.len() > 100);
    modules
});
