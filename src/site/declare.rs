//! Turns one module's entries into declarations: `for_each`, `when`, names and fields.
//!
//! Whatever does not read the world is rendered here. Names, edges, options and paths in the site may not read it,
//! so the graph is fixed for a revision.

use std::collections::HashMap;
use std::sync::Arc;

use super::document::{Document, Written, get};
use super::fields::{FieldReader, evaluate, fixed, plain};
use super::ids::{canonical, references};
use super::yaml::{Data, Scalar, Yaml};
use super::{
    Declaration, Declared, Faults, Live, MAX_RESOURCES, Reference, Templated, keys, shape, too_many_resources,
};
use crate::model::{Field, Fields, Id, KindSchema, MODULE_KIND, Naming, Nested, Options, Shape, Value};
use crate::render::{Datum, Delimiters, Expr, Given, Scope, Term, is_pending, value};
use crate::source::{Fault, Note, Place, Tree};

/// Of all the values of one node, once rendered.
const MAX_WEIGHT: usize = 1 << 30;

pub(super) struct Declarer<'d, 's, 'l, 'p> {
    pub tree: &'d dyn Tree,
    pub kinds: &'d [&'d KindSchema],
    pub document: &'p Document,
    pub scope: Scope<'s, 'l>,
    pub declared: &'d mut Declared<'p>,
    pub faults: &'d mut Faults,
    /// Where the instance is used, if errors are to show that.
    pub usage: Option<Arc<Note>>,
    /// `None` unless the instance has labels of its own.
    pub labels: Option<Labels>,
}

/// The labels of an instance that was named with `as`.
pub(super) struct Labels {
    instance: String,
    /// From the id as the module writes it to the id that everything else knows.
    ids: HashMap<Id, Id>,
    /// The commands whose output the values of its params read.
    given_outputs: Vec<Reference>,
}

impl Labels {
    pub fn of(instance: &str, given_outputs: Vec<Reference>) -> Self {
        Self { instance: instance.to_owned(), ids: HashMap::new(), given_outputs }
    }

    /// A param is rendered inside the instance, so its `output()` would read the instance's command of that label.
    fn check_given_outputs(&self, faults: &mut Faults) {
        for Reference { id, place } in &self.given_outputs {
            let Some(own) = self.ids.get(id) else { continue };
            let message = format!("this reads the output of {id}, but the instance has its own command of that label");
            let help = format!("write `{own}` for the instance's command, or give the other one a different label");
            faults.push(Fault::new(place.clone(), message).help(help));
        }
    }

    fn qualify(&mut self, id: Id) -> Id {
        let qualified = Id::new(id.kind(), &format!("{}/{}", self.instance, id.name()));
        self.ids.insert(id, qualified.clone());
        qualified
    }

    /// Points references to the instance's own labels at those. Any other label is a global one.
    fn resolve(&self, declaration: &mut Declaration) {
        for reference in declaration.after.iter_mut().chain(&mut declaration.notify) {
            if let Some(own) = self.ids.get(&reference.id) {
                reference.id = own.clone();
            }
        }
        if let Some(live) = &mut declaration.live {
            Arc::make_mut(live).rename_outputs(&self.ids);
        }
    }
}

impl<'p> Declarer<'_, '_, '_, 'p> {
    pub fn declare_all(mut self) {
        let start = self.declared.declarations.len();
        self.declared.declarations.reserve(self.document.resources.len());
        for written in &self.document.resources {
            if self.faults.is_full() || !self.has_room(written) {
                self.declared.incomplete = true;
                break;
            }
            let outcome = self.entry(written);
            self.declared.incomplete |= self.faults.check(outcome).is_none();
        }
        if let Some(labels) = &self.labels {
            labels.check_given_outputs(self.faults);
            self.declared.declarations[start..].iter_mut().for_each(|declaration| labels.resolve(declaration));
        }
    }

    fn has_room(&mut self, written: &Written) -> bool {
        if self.declared.declarations.len() + self.declared.left_out.len() >= MAX_RESOURCES {
            self.faults.push(too_many_resources(self.file().at(written.name.span)));
        } else if self.declared.weight > MAX_WEIGHT {
            let message = format!("the site's values pass the limit of {} GiB once rendered", MAX_WEIGHT >> 30);
            let help = "copy large files with `source`".to_owned();
            self.faults.push(Fault::new(self.file().at(written.name.span), message).help(help));
        } else {
            return true;
        }
        false
    }

    fn file(&self) -> &'p Place {
        &self.document.file
    }

    /// It fails when not even the ids are known.
    fn entry(&mut self, written: &'p Written) -> Result<(), Fault> {
        let conditions = conditions(written, self.file())?;
        let Some(each) = get(&written.fields, keys::FOR_EACH.name) else {
            return self.resource(written, &conditions, Given::default());
        };
        let (items, item_is_outline) = match self.items(each) {
            Ok(items) => items,
            // As in `when: users is defined`, a condition may be there to guard the list.
            Err(_) if self.is_left_out_whole(&conditions) => return Ok(()),
            Err(fault) => return Err(fault),
        };
        let before = self.faults.count();
        for item in items {
            // The other items would most likely repeat the error.
            if self.faults.count() > before || !self.has_room(written) {
                self.declared.incomplete = true;
                break;
            }
            self.resource(written, &conditions, Given { item: Some(item), item_is_outline, ..Given::default() })?;
        }
        Ok(())
    }

    fn is_left_out_whole(&mut self, conditions: &[(Term, Place)]) -> bool {
        let general = conditions.iter().filter(|(term, _)| self.scope.mentions(term, "item").is_ok_and(|found| !found));
        let general: Vec<_> = general.cloned().collect();
        matches!(self.when(&general, &Given::default()), Ok(None))
    }

    /// The conditions that read the world; `None` if one of the others is false.
    fn when(&mut self, conditions: &[(Term, Place)], given: &Given) -> Result<Option<Vec<Expr>>, Fault> {
        let mut live = Vec::new();
        for (term, place) in conditions {
            let expr = self.scope.bind(term, given)?;
            if expr.uses().world {
                live.push(expr);
            } else if !value::truth(&self.scope.evaluate(&expr, place)?) {
                return Ok(None);
            }
        }
        Ok(Some(live))
    }

    /// Also tells whether some of their values may read the world.
    fn items(&mut self, each: &Yaml) -> Result<(Box<dyn Iterator<Item = Datum>>, bool), Fault> {
        let place = self.file().at(each.span);
        let expr = self.scope.bind(&shape::term(each, self.file(), &Delimiters::default()), &Given::default())?;
        let reads_world = expr.uses().world;
        let over = if reads_world { self.scope.outline(&expr) } else { self.scope.evaluate(&expr, &place)? };
        if is_pending(&over) {
            let message = "`for_each` must be known when the site is loaded, so it cannot read the world";
            let help = "a value inside an item may read it, if nothing that picks the items looks at that value";
            return Err(Fault::new(place, message).help(help.to_owned()));
        }
        if let Some(items) = items_of(&over) {
            return Ok((items, reads_world));
        }
        let help = plain(each, &Delimiters::default()).map(|text| format!("for a var, write \"{{{{ {text} }}}}\""));
        Err(Fault::new(place, format!("`for_each` takes a list or a map, not {}", shape::noun(&over))).help(help))
    }

    fn id(&mut self, written: &Written, given: &Given) -> Result<Id, Fault> {
        let (kind, key) = (self.kinds[written.kind], &written.name);
        let place = || self.file().at(key.span);
        let canonical = match shape::template(&key.name, key.span, self.file(), &given.delimiters) {
            None => canonical(kind, &key.name.text),
            Some(term) => {
                let place = place();
                let name = evaluate(&mut self.scope, &term, &place, given, "a name")?;
                let wrong = || format!("a name is a single value, not {}", shape::noun(&name));
                value::text(&name).ok_or_else(wrong).and_then(|name| canonical(kind, &name))
            }
        };
        let id = canonical.map_err(|cause| Fault::new(self.file().at(key.span), cause))?;
        Ok(match &mut self.labels {
            Some(labels) if kind.capabilities.naming == Naming::Label => labels.qualify(id),
            _ => id,
        })
    }

    fn resource(&mut self, written: &'p Written, conditions: &[(Term, Place)], given: Given) -> Result<(), Fault> {
        let before = self.faults.count();
        let when = match self.when(conditions, &given) {
            Ok(Some(when)) => when,
            other => {
                self.faults.check(other);
                self.check_left_out(written);
                let id = self.id(written, &given);
                self.declared.left_out.extend(id);
                return Ok(());
            }
        };
        let id = self.id(written, &given);
        let id = self.faults.check(id);
        let mut live = Live::new(when);
        let mut reader =
            FieldReader { tree: self.tree, document: self.document, scope: &mut self.scope, faults: self.faults };
        let (fields, content) = reader.read(self.kinds[written.kind].fields, written, &given, &mut live);
        let common = keys::common(self.kinds[written.kind])
            .filter_map(|field| Some((field.name, self.common(written, field, &given)?)));
        let common = Fields(common.collect());
        let after = self.references(written, &common, keys::AFTER.name);
        let notify = self.references(written, &common, keys::NOTIFY.name);
        for reference in notify.iter().filter(|reference| reference.id.kind() == MODULE_KIND) {
            let help = "name the service or the command in it that is to act".to_owned();
            self.faults.push(Fault::new(reference.place.clone(), "a module cannot be notified").help(help));
        }
        let Some(id) = id else {
            self.declared.incomplete = true;
            return Ok(());
        };
        if written.flawed || self.faults.count() > before {
            self.declared.left_out.insert(id);
            return Ok(());
        }
        let options = Options {
            timeout: common.duration("timeout"),
            enforce: common.bool("enforce").unwrap_or(true),
            keep: common.bool("keep").unwrap_or(false),
        };
        let live = live.finish();
        let templated = Templated::of(content, live.as_deref(), given.item);
        self.declared.weight += id.as_str().len() + fields.0.iter().map(|(_, value)| weigh(value)).sum::<usize>();
        let declaration = Declaration {
            id,
            kind: written.kind,
            module: self.declared.modules.len() - 1,
            options,
            sensitive: common.bool("sensitive") == Some(true),
            after,
            notify,
            fields,
            live,
            templated,
            usage: self.usage.clone(),
            file: self.file(),
            written: Some(written),
        };
        self.declared.declarations.push(declaration);
        Ok(())
    }

    /// What is wrong with an entry for any node is an error on this one too.
    fn check_left_out(&mut self, written: &Written) {
        let own_delimiters = get(&written.fields, keys::DELIMITERS).is_some();
        for field in self.kinds[written.kind].fields.iter().chain(keys::common(self.kinds[written.kind])) {
            let Some(yaml) = get(&written.fields, field.name) else { continue };
            let checked = match shape::term(yaml, self.file(), &Delimiters::default()) {
                Term::Value(datum) => shape::convert(field, &datum, &self.file().at(yaml.span)).map(drop),
                _ if own_delimiters && field.shape == Shape::Inline => Ok(()),
                term => self.scope.mentions(&term, "item").map(drop),
            };
            self.faults.check(checked);
        }
    }

    fn common(&mut self, written: &Written, field: &Field, given: &Given) -> Option<Value> {
        let value = fixed(&mut self.scope, field, get(&written.fields, field.name)?, &self.document.file, given);
        self.faults.check(value).flatten()
    }

    fn references(&mut self, written: &Written, common: &Fields, field: &str) -> Vec<Reference> {
        let Some((texts, yaml)) = common.list(field).zip(get(&written.fields, field)) else { return Vec::new() };
        references(self.kinds, texts, yaml, self.file(), self.faults)
    }
}

pub(super) fn conditions(written: &Written, file: &Place) -> Result<Vec<(Term, Place)>, Fault> {
    let all = match get(&written.fields, keys::WHEN.name) {
        Some(Yaml { data: Data::List(items), .. }) => items,
        Some(one) => std::slice::from_ref(one),
        None => &[],
    };
    let condition = |yaml: &Yaml| {
        let place = file.at(yaml.span);
        let Data::Scalar(Scalar { text, .. }) = &yaml.data else {
            return Err(Fault::new(place, format!("`when` takes an expression, not {}", yaml.noun())));
        };
        let term = match value::boolean(text) {
            Some(truth) => Term::Value(truth.into()),
            None if text.contains("{{") || text.contains("{%") => Term::Template(text.trim().into(), place.clone()),
            None => Term::Template(format!("{{{{ {text} }}}}").into(), place.clone()),
        };
        Ok((term, place))
    };
    all.iter().map(condition).collect()
}

/// What `for_each` goes through; `None` if `over` is no list or map.
pub(super) fn items_of(over: &Datum) -> Option<Box<dyn Iterator<Item = Datum>>> {
    if let Some(pairs) = value::pairs(over) {
        let items: Vec<_> = pairs.map(|(key, value)| Datum::from_pairs([("key", key), ("value", value)])).collect();
        return Some(Box::new(items.into_iter()));
    }
    (value::is_list(over) || over.is_none()).then(|| Box::new(value::items(over)) as _)
}

fn weigh(value: &Value) -> usize {
    match value {
        Value::Text(text) => text.len(),
        Value::List(items) => items.iter().map(|item| item.len() + size_of::<String>()).sum(),
        Value::Map(pairs) => pairs.iter().map(|(key, value)| key.len() + value.len() + 2 * size_of::<String>()).sum(),
        Value::Nested(nested) => weigh_nested(nested),
        Value::Body(body) => body.bytes.as_ref().map_or(0, |bytes| bytes.len()),
        _ => 0,
    }
}

fn weigh_nested(nested: &Nested) -> usize {
    let inside = match nested {
        Nested::Null | Nested::Bool(_) => 0,
        Nested::Number(text) | Nested::Text(text) | Nested::Unquoted(text) => text.len(),
        Nested::List(items) => items.iter().map(weigh_nested).sum(),
        Nested::Map(pairs) => pairs.iter().map(|(key, item)| key.len() + weigh_nested(item)).sum(),
    };
    size_of::<Nested>() + inside
}
