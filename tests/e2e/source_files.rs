//! The product's source as text, and the rule that the files of a folder import in no circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// A path of modules from the crate's root, perhaps ending in an item.
pub type Segments = Vec<String>;

pub struct SourceFile {
    /// Under `src`.
    pub path: String,
    /// Without its unit tests.
    pub text: String,
    /// Every path that it imports or passes on.
    uses: Vec<Segments>,
    /// The items that it offers.
    defines: BTreeSet<String>,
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
        let uses = USE.captures_iter(&text).flat_map(|found| expand(&found[2])).collect();
        let defines = DEFINITION.captures_iter(&text).map(|found| found[1].to_owned()).collect();
        modules.insert(module, SourceFile { path, text, uses, defines });
    }
    assert!(modules.len() > 100);
    modules
});

static USE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^ *(pub\S* )?use ([^;]+);").unwrap());
/// Comments, visibilities, lines that only tests compile, and declarations of modules.
static NOT_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^ *//.*|pub\(in [^)]+\)|^ *#\[cfg\(test\)\]\n.*|^(pub\S* )?mod \w+;").unwrap());
static DEFINITION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^pub\S* (?:struct|enum|fn|const|type|trait) (\w+)").unwrap());
static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)\w+(::\w+)+").unwrap());

/// The paths in a tree such as `a::{b, c::{self, d as e}}`.
fn expand(tree: &str) -> Vec<Segments> {
    let mut paths = Vec::new();
    let mut path = Segments::new();
    // The length of the path at each brace that is open.
    let mut groups = Vec::new();
    for piece in format!("{tree},").split_inclusive(['{', '}', ',']) {
        let (words, mark) = piece.split_at(piece.len() - 1);
        let words = words.split(" as ").next().unwrap().trim();
        path.extend(words.split("::").filter(|word| !word.is_empty()).map(str::to_owned));
        if mark == "{" {
            groups.push(path.len());
            continue;
        }
        if !words.is_empty() {
            paths.push(path.clone());
        }
        if mark == "}" {
            groups.pop();
        }
        path.truncate(groups.last().copied().unwrap_or(0));
    }
    paths
}

/// The module that defines what `path` names in `module`, unless that is outside the crate.
fn resolve(module: &[String], path: &[String]) -> Option<Segments> {
    let (first, rest) = path.split_first()?;
    let child = [module, std::slice::from_ref(first)].concat();
    let start = match first.as_str() {
        "crate" => Segments::new(),
        "self" => module.to_vec(),
        "super" => module.split_last()?.1.to_vec(),
        _ if MODULES.contains_key(&child) => child,
        _ => return None,
    };
    let Some(name) = rest.first() else { return Some(start) };
    if let Some(deeper) = resolve(&start, rest) {
        return Some(deeper);
    }
    // The name is an item of `start`, or one that `start` has itself imported.
    let defines_it = |from: &Segments| MODULES[from].defines.contains(name);
    let origin = MODULES[&start].uses.iter().find_map(|import| match import.last() {
        Some(last) if last == "*" => resolve(&start, &import[..import.len() - 1]).filter(defines_it),
        Some(last) if last == name => resolve(&start, import),
        _ => None,
    });
    Some(origin.unwrap_or(start))
}

/// The other modules whose items a module uses. Passing a name on with `pub use` is not a use.
pub fn imports_of(module: &[String]) -> BTreeSet<Segments> {
    let code = NOT_CODE.replace_all(&MODULES[module].text, "");
    let body = USE.replace_all(&code, "");
    let words: BTreeSet<&str> = body.split(|char: char| !char.is_alphanumeric() && char != '_').collect();
    let mut paths: Vec<Segments> = PATH.find_iter(&body).flat_map(|found| expand(found.as_str())).collect();
    for found in USE.captures_iter(&code) {
        let is_used = |path: &Segments| found.get(1).is_none() || words.contains(path.last().unwrap().as_str());
        paths.extend(expand(&found[2]).into_iter().filter(is_used));
    }
    paths.iter().filter_map(|path| resolve(module, path)).filter(|other| other != module).collect()
}

#[test]
fn imports_are_followed_through_braces_and_re_exports() {
    let paths: Vec<_> = expand("a::{b, c::{self, d as e}, f}").iter().map(|path| path.join("::")).collect();
    assert_eq!(paths, ["a::b", "a::c::self", "a::c::d", "a::f"]);
    let segments = |path: &str| expand(path).remove(0);
    assert_eq!(resolve(&segments("cli::run"), &segments("crate::store::Store")), Some(segments("store::handle")));
    assert_eq!(resolve(&segments("cli::run"), &segments("crate::model::Id")), Some(segments("model::id")));
    assert!(imports_of(&segments("store::rescue")).contains(&segments("store::backup")));
}

/// The imports within each folder. A subfolder counts as one file, and so does the folder's own `mod.rs`.
fn imports_within_folders() -> BTreeMap<String, BTreeSet<String>> {
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for from in MODULES.keys() {
        for to in imports_of(from) {
            let folder = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
            let entry = |module: &[String]| {
                format!("{}/{}", module[..folder].join("/"), module.get(folder).map_or("mod", String::as_str))
            };
            if folder > 0 {
                imports.entry(entry(from)).or_default().insert(entry(&to));
            }
        }
    }
    imports
}

#[test]
fn the_files_of_a_folder_import_in_no_circle() {
    let imports = imports_within_folders();
    let reaches = |from: &String, goal: &String| {
        let mut seen = BTreeSet::new();
        let mut queue = vec![from];
        while let Some(file) = queue.pop() {
            queue.extend(imports.get(file).into_iter().flatten().filter(|next| seen.insert(*next)));
        }
        seen.contains(goal)
    };
    let edges = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    let circular: Vec<_> =
        edges.filter(|(from, to)| reaches(to, from)).map(|(from, to)| format!("{from} -> {to}")).collect();
    assert!(circular.is_empty(), "these imports are on a circle:\n{}", circular.join("\n"));
}
