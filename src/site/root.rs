//! The site's first file: what it says about versions, nodes, modules and the rollout.

use globset::{Glob, GlobMatcher};

use super::document::{Document, Pairs, Reader, Var, names, take};
use super::module::Use;
use super::yaml::{Data, Key, Yaml};
use super::{Diagnostics, Faults, keys, node_keys};
use crate::model::{DEFAULT_SILENT_AFTER, Digest, Fields, KindSchema, Rollout, Value};
use crate::source::paths::{self, PathError};
use crate::source::{Blame, Fault, Place, Tree, did_you_mean};
use crate::store::keys::PublicKeys;

pub(super) struct Root {
    pub main: Document,
    pub all: Layer,
    /// Where `nodes` is; `None` if the site has none, and so takes any node.
    pub nodes: Option<Place>,
    /// Those of `nodes`, then those of `node_files`.
    pub entries: Vec<Entry>,
    pub has_node_files: bool,
    pub warnings: Vec<String>,
    pub rollout: Option<Rollout>,
}

/// What the site says for every node, or for those of one entry.
pub(super) struct Layer {
    pub file: Place,
    pub modules: Vec<Use>,
    pub settings: Pairs,
}

pub(super) struct Entry {
    pub pattern: String,
    /// `None` for a plain name.
    pub glob: Option<GlobMatcher>,
    pub vars: Vec<Var>,
    pub layer: Layer,
    pub key: Option<PublicKeys>,
    /// The same for two entries that say the same, apart from their keys.
    pub digest: Digest,
}

impl Entry {
    pub fn matches(&self, node: &str) -> bool {
        self.glob.as_ref().map_or(self.pattern == node, |glob| glob.is_match(node))
    }
}

fn open<'a>(tree: &dyn Tree, faults: &'a mut Faults) -> Option<(Reader<'a>, Pairs)> {
    Reader::open(tree, tree.root(), &Place::whole(tree.root()), faults)
}

/// Reads the site's `rollout` and nothing else.
pub fn rollout_of(tree: &dyn Tree) -> Result<Option<Rollout>, Diagnostics> {
    let mut faults = Faults::default();
    let rollout = open(tree, &mut faults).map(|(mut reader, mut pairs)| reader.rollout(&mut pairs));
    faults.verdict(tree, rollout)
}

/// The directory that the site's `node_files` names. Nothing else is read.
pub fn node_files_of(tree: &dyn Tree) -> Result<Option<String>, Diagnostics> {
    let mut faults = Faults::default();
    let dir = open(tree, &mut faults).map(|(mut reader, pairs)| match reader.literal(&pairs, &keys::NODE_FILES) {
        Some(Value::Text(dir)) => Some(dir.to_string()),
        _ => None,
    });
    faults.verdict(tree, dir)
}

impl Root {
    /// With `node`, other nodes' files are not read, so an error in one of those cannot stop this node.
    pub fn read(tree: &dyn Tree, kinds: &[&KindSchema], node: Option<&str>, faults: &mut Faults) -> Option<Self> {
        let (mut reader, mut pairs) = open(tree, faults)?;
        // A site for another version may use words that this one does not know; those are not the trouble.
        if let Some(refusal) = take(&mut pairs, keys::REQUIRES.name).and_then(|value| reader.requires(&value)) {
            *faults = Faults::default();
            faults.push(refusal);
            return None;
        }
        let rollout = reader.rollout(&mut pairs);
        let at = pairs.iter().find(|(key, _)| &*key.name.text == keys::NODES.name).map(|(key, _)| key.span);
        let (nodes, entries) = match at.zip(take(&mut pairs, keys::NODES.name)) {
            Some((at, nodes)) => (Some(reader.file.at(at)), reader.nodes(nodes)),
            None => (None, Vec::new()),
        };
        let node_files = reader.literal(&pairs, &keys::NODE_FILES).zip(take(&mut pairs, keys::NODE_FILES.name));
        let all = reader.layer(&mut pairs);
        let own =
            [keys::REQUIRES.name, keys::ROLLOUT.name, keys::NODES.name, keys::NODE_FILES.name, keys::MODULES.name];
        let main = reader.document(pairs, kinds, &own.into_iter().chain(names(keys::SETTINGS)).collect::<Vec<_>>());
        let has_node_files = node_files.is_some();
        let mut root = Self { main, all, nodes, entries, has_node_files, warnings: Vec::new(), rollout };
        if let Some((Value::Text(dir), yaml)) = node_files {
            let place = root.main.file.at(yaml.span);
            match root.read_node_files(tree, &dir, &place, node, faults) {
                Ok(()) => {}
                // git keeps no empty directory, so this is how a site with no node's file yet looks.
                Err(PathError::Missing(path)) if !is_misspelt(tree, &path) => {
                    root.warnings.push(format!("{place}: the site has no {path}, so no node has a file"));
                }
                Err(error) => faults.push(Fault::path(place, &error, tree)),
            }
        }
        Some(root)
    }

    fn read_node_files(
        &mut self,
        tree: &dyn Tree,
        dir: &str,
        place: &Place,
        node: Option<&str>,
        faults: &mut Faults,
    ) -> Result<(), PathError> {
        let dir = paths::join(place.dir(), dir)?;
        let names = paths::names(tree, &dir)?;
        let visible = names.iter().filter(|name| !name.starts_with('.'));
        let mut files: Vec<(&str, &str)> = visible
            .filter_map(|name| Some((name.strip_suffix(".yaml").or_else(|| name.strip_suffix(".yml"))?, name.as_str())))
            .filter(|(pattern, _)| node.is_none_or(|node| describes(pattern, node)))
            .collect();
        // A node's own file wins over those of its globs.
        files.sort_by_key(|(pattern, _)| !is_glob(pattern));
        for (pattern, name) in files {
            if let Some((mut reader, pairs)) = Reader::open(tree, &paths::join(&dir, name)?, place, faults) {
                let whole_file = reader.file.clone();
                self.entries.push(reader.entry(pattern.to_owned(), &whole_file, pairs));
            }
        }
        Ok(())
    }
}

/// Whether a directory with nearly that name is where the one at `path` is missing.
fn is_misspelt(tree: &dyn Tree, path: &str) -> bool {
    let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
    let mut siblings = paths::names(tree, parent).unwrap_or_default();
    siblings.retain(|sibling| did_you_mean(name, [sibling.as_str()]).is_some());
    siblings.iter().any(|sibling| paths::find_directory(tree, &format!("{parent}/{sibling}")).is_ok())
}

fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '[', '{', '\\'])
}

fn describes(pattern: &str, node: &str) -> bool {
    pattern == node || is_glob(pattern) && Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(node))
}

impl Reader<'_> {
    /// The refusal, if this version is not among those required.
    fn requires(&mut self, value: &Yaml) -> Option<Fault> {
        let parsed = match &value.data {
            Data::Scalar(text) => semver::VersionReq::parse(&text.text).ok(),
            _ => None,
        };
        let Some(required) = parsed else {
            let help = r#"write it in quotes, such as ">=0.1" or ">=0.1, <2""#.to_owned();
            self.fault(value.span, "`requires` takes a range of versions", help);
            return None;
        };
        let version = env!("CARGO_PKG_VERSION");
        let met = semver::Version::parse(version).is_ok_and(|version| required.matches(&version));
        let message = format!("the site requires Holdfast {required}, and this is {version}");
        let refusal = Fault::new(self.file.at(value.span), message).blame(Blame::Refusal);
        (!met).then(|| refusal.help("install a version that fits, or change `requires`".to_owned()))
    }

    fn layer(&mut self, pairs: &mut Pairs) -> Layer {
        let modules = self.uses(pairs);
        let settings = pairs.extract_if(.., |(key, _)| names(keys::SETTINGS).any(|name| name == &*key.name.text));
        Layer { file: self.file.clone(), modules, settings: settings.collect() }
    }

    fn nodes(&mut self, nodes: Yaml) -> Vec<Entry> {
        let entries = self.map(nodes, "`nodes`", "node names or globs").unwrap_or_default();
        let entry = |(key, value): (Key, Yaml)| {
            let pairs = self.map(value, "a node's entry", "`modules`, `vars` and settings").unwrap_or_default();
            self.entry(key.name.text.into(), &self.file.at(key.span), pairs)
        };
        entries.into_iter().map(entry).collect()
    }

    fn entry(&mut self, pattern: String, place: &Place, mut pairs: Pairs) -> Entry {
        let known = [keys::MODULES.name, keys::VARS.name, keys::KEY.name].into_iter().chain(names(keys::SETTINGS));
        self.only(&mut pairs, known, || format!("the entry for {pattern}"));
        let key = take(&mut pairs, keys::KEY.name).and_then(|value| self.key(&pattern, &value));
        let digest = super::yaml::digest(&pairs);
        let (glob, vars) = (self.glob(&pattern, place), self.vars(&mut pairs));
        Entry { glob, vars, layer: self.layer(&mut pairs), pattern, key, digest }
    }

    fn key(&mut self, pattern: &str, value: &Yaml) -> Option<PublicKeys> {
        let (message, help) = match node_keys::parse(value) {
            _ if is_glob(pattern) => (
                format!("a `key` belongs to one node, and `{pattern}` may match several"),
                "put it in an entry or a file that has the node's own name",
            ),
            Ok(key) => return Some(key),
            Err(cause) => (
                format!("this `key` cannot be used: {cause}"),
                "run `holdfast secret key --entry` on the node, and paste the line that it prints",
            ),
        };
        self.fault(value.span, message, help.to_owned());
        None
    }

    fn glob(&mut self, pattern: &str, place: &Place) -> Option<GlobMatcher> {
        let glob = is_glob(pattern).then(|| Glob::new(pattern))?;
        let malformed =
            |error: globset::Error| Fault::new(place.clone(), format!("this glob is malformed: {}", error.kind()));
        self.faults.check(glob.map_err(malformed)).map(|glob| glob.compile_matcher())
    }

    fn rollout(&mut self, top: &mut Pairs) -> Option<Rollout> {
        let mut pairs = self.map(take(top, keys::ROLLOUT.name)?, "`rollout`", "`waves` and times")?;
        self.only(&mut pairs, names(keys::PACING).chain([keys::WAVES.name]), || "`rollout`".to_owned());
        let waves = match take(&mut pairs, keys::WAVES.name) {
            Some(Yaml { data: Data::List(waves), .. }) => waves.into_vec(),
            other => other.into_iter().collect(),
        };
        let waves = waves.into_iter().map(|wave| self.wave(wave)).collect();
        let pacing = keys::PACING.iter().filter_map(|field| Some((field.name, self.literal(&pairs, field)?)));
        let pacing = Fields(pacing.collect());
        let max_silent = usize::try_from(pacing.int("max_silent").unwrap_or(0));
        if let Some(value) = take(&mut pairs, "max_silent").filter(|_| max_silent.is_err()) {
            self.fault(value.span, "`max_silent` cannot be negative", None);
        }
        Some(Rollout {
            waves,
            soak: pacing.duration("soak").unwrap_or_default(),
            silent_after: pacing.duration("silent_after").unwrap_or(DEFAULT_SILENT_AFTER),
            max_silent: max_silent.unwrap_or(0),
        })
    }

    fn wave(&mut self, wave: Yaml) -> Vec<String> {
        let span = wave.span;
        let patterns = self.words(wave, "waves");
        if patterns.is_empty() {
            self.fault(span, "this wave names no node, so the rollout would stop at it", None);
        }
        let checked = |(pattern, place): (String, Place)| {
            self.glob(&pattern, &place);
            pattern
        };
        patterns.into_iter().map(checked).collect()
    }
}
