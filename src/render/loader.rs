//! Reads and parses a site's templates and secrets for one node, and remembers which facts they name.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use minijinja::value::Serde;
use minijinja::{Value, machinery};

use super::analysis::{self, Analysis};
use super::template::{Engine, INLINE, SOLE, Shelf};
use super::{Delimiters, Template, explain};
use crate::model::{Digest, Facts};
use crate::source::paths::{self, PathError};
use crate::source::{Fault, Place, Tree};

const MAX_TEMPLATE: u64 = 16 << 20;
const MAX_SECRET: u64 = 16 << 20;
/// Parsed templates are remembered up to this many, since a site may have as many as it has resources.
const MAX_REMEMBERED: usize = 1024;
const SECRETS: &str = "secrets";

/// A template's file, its text if it is written in YAML, and its delimiters.
type Key = (Arc<str>, Option<Arc<str>>, Delimiters);

pub(super) struct Parsed {
    pub template: Arc<Template>,
    pub analysis: Analysis,
}

pub struct Loader<'a> {
    pub(super) tree: &'a dyn Tree,
    pub(super) node: Value,
    pub(super) facts: Value,
    pub(super) all_facts: &'a Facts,
    pub(super) named_facts: BTreeSet<String>,
    pub(super) warnings: BTreeSet<String>,
    pub(super) shelf: Arc<Shelf>,
    dialects: HashMap<Delimiters, Arc<Engine>>,
    parsed: HashMap<Key, Rc<Parsed>>,
    inline: usize,
    secrets: HashMap<String, Digest>,
    all_secrets: Option<Digest>,
}

impl<'a> Loader<'a> {
    pub fn new(tree: &'a dyn Tree, node: &str, facts: &'a Facts) -> Self {
        Self {
            tree,
            node: Value::from(node),
            facts: Value::from(Serde(facts)),
            all_facts: facts,
            named_facts: BTreeSet::new(),
            warnings: BTreeSet::new(),
            shelf: Arc::default(),
            dialects: HashMap::new(),
            parsed: HashMap::new(),
            inline: 0,
            secrets: HashMap::new(),
            all_secrets: None,
        }
    }

    /// The facts that templates have named so far.
    pub fn facts(&self) -> Facts {
        self.named_facts.iter().filter_map(|name| Some((name.clone(), self.all_facts.get(name)?.clone()))).collect()
    }

    /// What the templates so far do that is allowed, but most likely not meant.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.iter().cloned().collect()
    }

    pub(super) fn inline(
        &mut self,
        text: &Arc<str>,
        place: &Place,
        delimiters: &Delimiters,
    ) -> Result<Rc<Parsed>, Fault> {
        self.parse((place.file.clone(), Some(text.clone()), delimiters.clone()), place)
    }

    /// `place` is where the site names the file.
    pub(super) fn file(&mut self, path: &str, place: &Place, delimiters: &Delimiters) -> Result<Rc<Parsed>, Fault> {
        self.parse((path.into(), None, delimiters.clone()), place)
    }

    fn parse(&mut self, key: Key, place: &Place) -> Result<Rc<Parsed>, Fault> {
        if let Some(parsed) = self.parsed.get(&key) {
            return Ok(parsed.clone());
        }
        let (file, inline, delimiters) = &key;
        let read = || paths::read_text(self.tree, file, MAX_TEMPLATE).map(Arc::from);
        let text =
            inline.clone().map_or_else(read, Ok).map_err(|error| Fault::path(place.clone(), &error, self.tree))?;
        let dialect = self.dialect(delimiters, place)?;
        let tree = machinery::parse(&text, file, dialect.env.syntax().clone());
        let name = match inline {
            None => file.to_string(),
            Some(_) => {
                self.inline += 1;
                let sole = if tree.as_ref().is_ok_and(analysis::is_sole) { SOLE } else { "" };
                format!("{file}{INLINE}{}{sole}", self.inline)
            }
        };
        let template = Arc::new(Template::new(&name, text.clone(), delimiters, dialect));
        let analysis = analysis::analyse(&tree.map_err(|error| explain::syntax(&template, place, &error))?);
        let parsed = Rc::new(Parsed { template, analysis });
        if self.parsed.len() == MAX_REMEMBERED {
            self.parsed.clear();
        }
        self.parsed.insert(key, parsed.clone());
        Ok(parsed)
    }

    fn dialect(&mut self, delimiters: &Delimiters, place: &Place) -> Result<Arc<Engine>, Fault> {
        if !self.dialects.contains_key(delimiters) {
            let dialect = Engine::new(delimiters, self.shelf.clone());
            let dialect = dialect.map_err(|error| Fault::new(place.clone(), error.to_string()))?;
            self.dialects.insert(delimiters.clone(), Arc::new(dialect));
        }
        Ok(self.dialects[delimiters].clone())
    }

    /// The path of the template that a file in `dir` includes as `name`: beside it, or else from the site's root.
    pub(super) fn locate(&self, dir: &str, name: &str) -> Result<String, PathError> {
        let existing = |dir| paths::join(dir, name).and_then(|path| paths::find_file(self.tree, &path).map(|_| path));
        let path = match existing(dir) {
            Err(missing @ PathError::Missing(_)) => existing("").map_err(|_| missing)?,
            beside => beside?,
        };
        self.shelf.includes.write().insert((dir.to_owned(), name.to_owned()), path.clone());
        Ok(path)
    }

    /// Keeps a secret at hand, still encrypted, and gives the digest of its file.
    pub(super) fn secret(&mut self, name: &str) -> Result<Digest, PathError> {
        if let Some(digest) = self.secrets.get(name) {
            return Ok(*digest);
        }
        let path = paths::join(SECRETS, &format!("{name}.age"))?;
        let bytes = paths::read_bytes(self.tree, &path, MAX_SECRET)?;
        let digest = Digest::of(&bytes);
        self.shelf.secrets.write().insert(name.to_owned(), bytes.into());
        self.secrets.insert(name.to_owned(), digest);
        Ok(digest)
    }

    /// For a template that picks its secret as it runs.
    pub(super) fn all_secrets(&mut self) -> Result<Digest, PathError> {
        if let Some(digest) = self.all_secrets {
            return Ok(digest);
        }
        let found = paths::walk(self.tree, &paths::find_directory(self.tree, SECRETS)?, usize::MAX)?;
        let names = found.iter().filter_map(|(path, _)| path.strip_suffix(".age"));
        let each = names.map(|name| Ok([Digest::of(name.as_bytes()), self.secret(name)?]));
        let each = each.collect::<Result<Vec<_>, PathError>>()?;
        Ok(*self.all_secrets.insert(Digest::of_parts(each.as_flattened())))
    }
}
