//! Reads and parses a site's templates and secrets for one node, and remembers which facts they name.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::{Arc, Once};

use minijinja::value::Serde;
use minijinja::{Value, machinery};

use super::analysis::{self, Analysis};
use super::engine::{Engine, SOLE, Secrets};
use super::invented::{self, INVENTED_ADDRESSES};
use super::nesting;
use super::run::Spent;
use super::syntax::Syntax;
use super::template::INLINE;
use super::{Dialect, Template, Wildcard, ansible, explain, rewrite};
use crate::model::{Digest, Facts};
use crate::source::paths::{self, PathError};
use crate::source::{Fault, Place, Tree};

const MAX_TEMPLATE: u64 = 16 << 20;
const MAX_SECRET: u64 = 16 << 20;
/// Parsed templates are remembered up to this many, since a site may have as many as it has resources.
const MAX_REMEMBERED: usize = 1024;
const SECRETS: &str = "secrets";

/// `facts` as a whole leaves these out. Its text and its digest are those of the first release, which lacked them.
const ONLY_BY_NAME: [&str; 10] = [
    "cpu_cores",
    "cpu_sockets",
    "deb_arch",
    "default_ipv4",
    "default_ipv6",
    "fqdn",
    "init",
    "os_major",
    "os_release",
    "virtualization",
];

#[derive(Clone, PartialEq, Eq, Hash)]
enum Source {
    /// Written in the YAML file.
    Inline(Arc<str>),
    File,
    /// A file that runs in the engine of the template that includes it.
    Included,
}

pub(super) struct Parsed {
    pub template: Arc<Template>,
    pub analysis: Analysis,
    /// With what its header says.
    pub syntax: Syntax,
}

/// How far the facts that a loader is given can be relied on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FactsAre {
    #[default]
    Given,
    /// As given, and the node also has whichever interface a template asks for.
    Invented,
    /// They could be anything, so a fact is treated like a value of the world. Nothing is rendered for use.
    Unknown,
}

/// A site's templates and secrets as far as they have been read. They are the same for every node.
#[derive(Default)]
pub struct Parses {
    sealed: Secrets,
    engines: HashMap<Syntax, Arc<Engine>>,
    parsed: HashMap<(Arc<str>, Source, Syntax), Rc<Parsed>>,
    inline: usize,
    secrets: HashMap<String, Digest>,
    all_secrets: Option<Digest>,
}

pub struct Loader<'a> {
    pub(super) tree: &'a dyn Tree,
    pub(super) node: Value,
    /// Without those in [`ONLY_BY_NAME`]. It is made when a template first names it.
    facts: Option<Value>,
    all_facts: &'a Facts,
    named_facts: BTreeSet<String>,
    pub(super) warnings: BTreeSet<String>,
    pub(super) spent: Arc<Spent>,
    pub(super) facts_are: FactsAre,
    /// Some template has named the node.
    pub names_node: bool,
    parses: &'a mut Parses,
}

impl<'a> Loader<'a> {
    pub fn new(tree: &'a dyn Tree, node: &str, facts: &'a Facts, facts_are: FactsAre, parses: &'a mut Parses) -> Self {
        Self {
            tree,
            node: Value::from(node),
            facts: None,
            all_facts: facts,
            named_facts: BTreeSet::new(),
            warnings: BTreeSet::new(),
            spent: Arc::default(),
            facts_are,
            names_node: false,
            parses,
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

    /// The facts that a template depends on if it uses `facts` as a whole.
    pub(super) fn listed_facts(&self) -> impl Iterator<Item = String> {
        self.all_facts.keys().filter(|name| !ONLY_BY_NAME.contains(&name.as_str())).cloned()
    }

    /// The value of `facts` for a template that depends on `names`.
    pub(super) fn name_facts(&mut self, names: &[String]) -> Value {
        self.named_facts.extend(names.iter().cloned());
        match names.iter().any(|name| ONLY_BY_NAME.contains(&name.as_str())) {
            true => facts_with(self.all_facts, names, self.facts_are),
            false => self.facts.get_or_insert_with(|| facts_with(self.all_facts, &[], self.facts_are)).clone(),
        }
    }

    /// One of `ansible_facts`.
    pub(super) fn ansible_fact(&mut self, name: &str) -> Option<Value> {
        let fact = ansible::fact(name, &mut |own| {
            self.named_facts.insert(own.to_owned());
            self.all_facts.get(own).cloned()
        });
        fact.or_else(|| ansible::invented_interface(name).filter(|_| self.facts_are == FactsAre::Invented))
    }

    pub(super) fn inline(&mut self, text: &Arc<str>, place: &Place, syntax: &Syntax) -> Result<Rc<Parsed>, Fault> {
        self.remembered(place.file.clone(), Source::Inline(text.clone()), syntax, place)
    }

    /// `place` is where the site names the file.
    pub(super) fn file(&mut self, path: &str, place: &Place, syntax: &Syntax) -> Result<Rc<Parsed>, Fault> {
        self.remembered(path.into(), Source::File, syntax, place)
    }

    /// `syntax` is that of the outermost template.
    pub(super) fn included(&mut self, path: &str, place: &Place, syntax: &Syntax) -> Result<Rc<Parsed>, Fault> {
        self.remembered(path.into(), Source::Included, syntax, place)
    }

    fn remembered(
        &mut self,
        file: Arc<str>,
        source: Source,
        syntax: &Syntax,
        place: &Place,
    ) -> Result<Rc<Parsed>, Fault> {
        let key = (file, source, syntax.clone());
        if let Some(parsed) = self.parses.parsed.get(&key) {
            return Ok(parsed.clone());
        }
        let parsed = Rc::new(self.parse(&key.0, &key.1, syntax, place)?);
        if self.parses.parsed.len() == MAX_REMEMBERED {
            self.parses.parsed.clear();
        }
        self.parses.parsed.insert(key, parsed.clone());
        Ok(parsed)
    }

    fn parse(&mut self, file: &str, source: &Source, outer: &Syntax, place: &Place) -> Result<Parsed, Fault> {
        let text: Arc<str> = match source {
            Source::Inline(text) => text.clone(),
            _ => paths::read_text(self.tree, file, MAX_TEMPLATE)
                .map_err(|error| Fault::path(place.clone(), &error, self.tree))?
                .into(),
        };
        let is_inline = matches!(source, Source::Inline(_));
        let fault = |range, message| explain::fault_in(&text, (!is_inline).then_some(file), place, range, message);
        let header = |cause| fault(0..text.len(), format!("the `#jinja2:` line cannot be used: {cause}"));
        let (syntax, start) = outer.of(&text).map_err(header)?;
        let config = syntax.config().map_err(|error| header(error.to_string()))?;
        let body = &text[start..];
        let in_body = |range: std::ops::Range<usize>, message| fault(range.start + start..range.end + start, message);
        let stack = nesting::measure(body, config.clone());
        let stack = stack.map_err(|(range, message)| in_body(range, message))?;
        let (analysis, rewritten, is_sole) = stack.run(|| {
            let tree =
                machinery::parse(body, file, config).map_err(|error| explain::malformed(body, &error, in_body))?;
            Ok((analysis::analyse(&tree), rewrite::rewrite(&tree, body, &syntax, is_inline), analysis::is_sole(&tree)))
        })?;
        self.parses.inline += 1;
        let name = match is_inline {
            true => format!("{file}{INLINE}{}{}", self.parses.inline, if is_sole { SOLE } else { "" }),
            false => file.to_owned(),
        };
        let dialect = (syntax.dialect == Dialect::Ansible).then_some("ansible");
        let markers = outer.delimiters.0.iter().map(String::as_str);
        let engine = self.parses.engines.entry(if *source == Source::Included { outer } else { &syntax }.clone());
        let template = Template {
            name: name.into(),
            digest: Digest::of_parts(markers.chain(dialect).chain([&*text])),
            text,
            engine: engine.or_insert_with(|| Arc::new(Engine::new(syntax.dialect, self.parses.sealed.clone()))).clone(),
            stack,
            start,
            rewritten,
            renderings: 0.into(),
            registered: Once::new(),
        };
        Ok(Parsed { template: Arc::new(template), analysis, syntax })
    }

    /// The path of the template that `includer` calls `name`: beside it, or else from the site's root. Ansible also
    /// looks in the role and its `templates`, so in its dialect each directory on the way to the root is tried.
    pub(super) fn locate(&self, includer: &Template, name: &str) -> Result<String, PathError> {
        let dir = paths::parent(includer.file());
        let existing =
            |dir: &str| paths::join(dir, name).and_then(|path| paths::find_file(self.tree, &path).map(|_| path));
        let path = match existing(dir) {
            Err(missing @ PathError::Missing(_)) => {
                other_directories(includer).find_map(|dir| existing(&dir).ok()).ok_or(missing)?
            }
            beside => beside?,
        };
        includer.engine.files.includes.write().insert((dir.to_owned(), name.to_owned()), path.clone());
        Ok(path)
    }

    /// The paths of all the templates that `includer` may mean by a name that is only partly known.
    pub(super) fn locate_all(&self, includer: &Template, name: &Wildcard) -> Vec<String> {
        if let Some(name) = name.exact() {
            return self.locate(includer, name).into_iter().collect();
        }
        let dirs = std::iter::once(paths::parent(includer.file()).to_owned()).chain(other_directories(includer));
        dirs.flat_map(|dir| name.files(self.tree, &dir)).collect()
    }

    /// Keeps a secret at hand, still encrypted, and gives the digest of its file.
    pub(super) fn secret(&mut self, name: &str) -> Result<Digest, PathError> {
        if let Some(digest) = self.parses.secrets.get(name) {
            return Ok(*digest);
        }
        let path = paths::join(SECRETS, &format!("{name}.age"))?;
        let bytes = paths::read_bytes(self.tree, &path, MAX_SECRET)?;
        let digest = Digest::of(&bytes);
        self.parses.sealed.write().insert(name.to_owned(), bytes.into());
        self.parses.secrets.insert(name.to_owned(), digest);
        Ok(digest)
    }

    /// For a template that picks its secret as it runs.
    pub(super) fn all_secrets(&mut self) -> Result<Digest, PathError> {
        if let Some(digest) = self.parses.all_secrets {
            return Ok(digest);
        }
        let found = paths::walk(self.tree, &paths::find_directory(self.tree, SECRETS)?, usize::MAX)?;
        let names = found.iter().filter_map(|(path, _)| path.strip_suffix(".age"));
        let each = names.map(|name| Ok([Digest::of(name.as_bytes()), self.secret(name)?]));
        let each = each.collect::<Result<Vec<_>, PathError>>()?;
        Ok(*self.parses.all_secrets.insert(Digest::of_parts(each.as_flattened())))
    }
}

/// Where an included template is looked for if it is not beside `includer`.
fn other_directories(includer: &Template) -> impl Iterator<Item = String> {
    let above = std::iter::successors(Some(paths::parent(includer.file())), |dir| Some(paths::parent(dir)));
    let above = above.take_while(|dir| !dir.is_empty() && includer.engine.dialect == Dialect::Ansible);
    above.flat_map(|dir| [dir.to_owned(), format!("{dir}/templates")]).chain([String::new()])
}

fn facts_with(facts: &Facts, named: &[String], facts_are: FactsAre) -> Value {
    let shown = facts.iter().filter(|(name, _)| !ONLY_BY_NAME.contains(&name.as_str()) || named.contains(name));
    let value = |name: &str, fact| match Value::from(Serde(fact)) {
        known if name == "interfaces" && facts_are == FactsAre::Invented => {
            invented::inventing(known, |_| Some(INVENTED_ADDRESSES.into_iter().map(Value::from).collect()))
        }
        known => known,
    };
    Value::from_pairs(shown.map(|(name, fact)| (name.as_str(), value(name, fact))))
}
