//! The site's first file: what it says about versions, nodes, modules and the rollout.

use globset::{Glob, GlobMatcher};

use super::document::{Document, Pairs, Reader, Var, names, take};
use super::yaml::{Data, Yaml};
use super::{Diagnostics, Faults, keys};
use crate::model::{DEFAULT_SILENT_AFTER, Fields, KindSchema, Rollout};
use crate::source::{Blame, Fault, Place, Tree};

/// The module that the resources of the first file form.
pub(super) const MAIN: &str = "main";

pub(super) struct Root {
    pub main: Document,
    pub all: Layer,
    pub nodes: Option<(Place, Vec<Entry>)>,
    pub rollout: Option<Rollout>,
}

/// What the site says for every node, or for those of one entry.
pub(super) struct Layer {
    pub modules: Vec<(String, Place)>,
    pub settings: Pairs,
}

pub(super) struct Entry {
    pub pattern: String,
    /// `None` for a plain name.
    pub glob: Option<GlobMatcher>,
    pub vars: Vec<Var>,
    pub layer: Layer,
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

impl Root {
    pub fn read(tree: &dyn Tree, kinds: &[&KindSchema], faults: &mut Faults) -> Option<Self> {
        let (mut reader, mut pairs) = open(tree, faults)?;
        // A site for another version may use words that this one does not know; those are not the trouble.
        if let Some(refusal) = take(&mut pairs, keys::REQUIRES.name).and_then(|value| reader.requires(&value)) {
            *faults = Faults::default();
            faults.push(refusal);
            return None;
        }
        let rollout = reader.rollout(&mut pairs);
        let at = pairs.iter().find(|(key, _)| &*key.name.text == keys::NODES.name).map(|(key, _)| key.span);
        let nodes =
            at.zip(take(&mut pairs, keys::NODES.name)).map(|(at, nodes)| (reader.file.at(at), reader.nodes(nodes)));
        let all = reader.layer(&mut pairs);
        let parts = [keys::REQUIRES.name, keys::ROLLOUT.name, keys::NODES.name, keys::MODULES.name];
        let main = reader.document(pairs, kinds, &parts.into_iter().chain(names(keys::SETTINGS)).collect::<Vec<_>>());
        Some(Self { main, all, nodes, rollout })
    }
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
        let mut modules = take(pairs, keys::MODULES.name).map(|list| self.words(list, "modules")).unwrap_or_default();
        modules.retain(|(name, place)| self.faults.check(check_module_name(name, place)).is_some());
        let settings = pairs.extract_if(.., |(key, _)| names(keys::SETTINGS).any(|name| name == &*key.name.text));
        Layer { modules, settings: settings.collect() }
    }

    fn nodes(&mut self, nodes: Yaml) -> Vec<Entry> {
        let entries = self.map(nodes, "`nodes`", "node names or globs").unwrap_or_default();
        let entry = |(key, value): (super::yaml::Key, Yaml)| {
            let pattern = key.name.text.to_string();
            let glob = self.glob(&pattern, &self.file.at(key.span));
            let mut pairs = self.map(value, "a node's entry", "`modules`, `vars` and settings").unwrap_or_default();
            let known = [keys::MODULES.name, keys::VARS.name].into_iter().chain(names(keys::SETTINGS));
            self.only(&mut pairs, known, || format!("the entry for {pattern}"));
            Entry { glob, vars: self.vars(&mut pairs), layer: self.layer(&mut pairs), pattern }
        };
        entries.into_iter().map(entry).collect()
    }

    fn glob(&mut self, pattern: &str, place: &Place) -> Option<GlobMatcher> {
        let glob = pattern.contains(['*', '?', '[', '{', '\\']).then(|| Glob::new(pattern))?;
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

/// A module's name goes into paths, routes and git trees.
pub(super) fn check_module_name(name: &str, place: &Place) -> Result<(), Fault> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_' | '.');
    if name == MAIN {
        Err(Fault::new(
            place.clone(),
            "`main` is the module of the resources in the site's first file; pick another name",
        ))
    } else if name.is_empty() || name.starts_with('.') || !name.chars().all(allowed) {
        let help = "name a directory in modules/, using letters, digits, `-`, `_` and `.`".to_owned();
        Err(Fault::new(place.clone(), format!("`{name}` cannot be a module's name")).help(help))
    } else {
        Ok(())
    }
}
