//! A module's file, and the entries of `modules` that use one.

use super::document::{Document, Pairs, Reader, Var, take};
use super::params::Param;
use super::yaml::{Data, Key, Yaml};
use super::{Faults, keys, library};
use crate::model::KindSchema;
use crate::source::paths::{self, PathError};
use crate::source::{Fault, Place, Tree, did_you_mean};

/// The module that the resources of the first file form.
pub(super) const MAIN: &str = "main";
pub const MODULES: &str = "modules";
pub const MODULE_FILE: &str = "module.yaml";

pub(super) struct ModuleFile {
    pub document: Document,
    /// `None` if it has no `params`.
    pub params: Option<Vec<Param>>,
    pub needs: Vec<Use>,
}

/// An entry of `modules`.
#[derive(Clone, Debug)]
pub(super) struct Use {
    pub module: String,
    pub place: Place,
    pub alias: Option<Yaml>,
    pub vars: Vec<Var>,
    pub after: Option<Yaml>,
}

impl Use {
    /// An entry that is only a name.
    pub fn plain(module: String, place: Place) -> Self {
        Self { module, place, alias: None, vars: Vec::new(), after: None }
    }

    pub fn is_plain(&self) -> bool {
        self.alias.is_none() && self.vars.is_empty() && self.after.is_none()
    }
}

pub(super) fn path_of(module: &str) -> String {
    format!("{MODULES}/{module}/{MODULE_FILE}")
}

impl ModuleFile {
    pub fn read(tree: &dyn Tree, kinds: &[&KindSchema], used: &Use, faults: &mut Faults) -> Option<Self> {
        let Use { module, place, .. } = used;
        if let Err(PathError::Missing(_)) = paths::find_directory(tree, &format!("{MODULES}/{module}")) {
            let known = paths::names(tree, MODULES).unwrap_or_default();
            let message = format!("there is no module `{module}`: the site has no {}", path_of(module));
            let from_library = library::find(module).map(|_| format!("run `holdfast module add {module}` in the site"));
            let help = from_library.or_else(|| did_you_mean(module, known.iter().map(String::as_str)));
            faults.push(Fault::new(place.clone(), message).help(help));
            return None;
        }
        let (mut reader, mut pairs) = Reader::open(tree, &path_of(module), place, faults)?;
        let params = reader.params(&mut pairs);
        let needs = reader.uses(&mut pairs);
        let document = reader.document(pairs, kinds, &[keys::PARAMS.name, keys::MODULES.name]);
        for var in &document.vars {
            if let Some(param) = params.iter().flatten().find(|param| param.name == var.name) {
                let fault = Fault::new(var.place.clone(), format!("`{}` is both a var and a param", var.name));
                faults.push(fault.note(param.note()).help("give the param a `default` instead".to_owned()));
            }
        }
        Some(Self { document, params, needs })
    }
}

impl Reader<'_> {
    /// Takes `modules` out of `pairs`.
    pub fn uses(&mut self, pairs: &mut Pairs) -> Vec<Use> {
        let entries = match take(pairs, keys::MODULES.name) {
            Some(Yaml { data: Data::List(entries), .. }) => entries.into_vec(),
            one => one.into_iter().collect(),
        };
        entries.into_iter().filter(|entry| !entry.is_null()).filter_map(|entry| self.one_use(entry)).collect()
    }

    fn one_use(&mut self, entry: Yaml) -> Option<Use> {
        let span = entry.span;
        let mut pairs = match entry.data {
            Data::Map(pairs) => pairs.into_vec(),
            _ => vec![(Key::named(keys::USE.name, span), entry)],
        };
        let Some(Yaml { data: Data::Scalar(module), span, .. }) = take(&mut pairs, keys::USE.name) else {
            let help = "write `- web`, or `- {use: web, as: shop, vars: {port: 80}}`".to_owned();
            self.fault(span, "an entry of `modules` is a module's name, or a map with the name under `use`", help);
            return None;
        };
        let known = [keys::USE.name, keys::AS.name, keys::VARS.name, keys::AFTER.name];
        self.only(&mut pairs, known.into_iter(), || format!("the entry for the module {}", module.text));
        let place = self.file.at(span);
        self.faults.check(check_module_name(&module.text, &place))?;
        Some(Use {
            module: module.text.into(),
            place,
            alias: take(&mut pairs, keys::AS.name),
            vars: self.vars(&mut pairs),
            after: take(&mut pairs, keys::AFTER.name),
        })
    }
}

/// The name of a module or of an instance goes into paths, routes and git trees. An error is a message and its help.
pub fn check_name(name: &str) -> Result<(), (String, Option<String>)> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_' | '.');
    if name == MAIN {
        Err(("`main` is the module of the resources in the site's first file; pick another name".to_owned(), None))
    } else if name.is_empty() || name.starts_with('.') || !name.chars().all(allowed) {
        Err((format!("`{name}` cannot be a module's name"), Some("use letters, digits, `-`, `_` and `.`".to_owned())))
    } else {
        Ok(())
    }
}

pub(super) fn check_module_name(name: &str, place: &Place) -> Result<(), Fault> {
    check_name(name).map_err(|(message, help)| Fault::new(place.clone(), message).help(help))
}
