//! Turns one module's entries into declarations: `for_each`, `when`, names and fields.
//!
//! Whatever does not read the world is rendered here. Names, edges, options and paths in the site may not read it,
//! so the graph is fixed for a revision.

use std::sync::Arc;

use super::document::{Document, Written, get};
use super::fields::{FieldReader, evaluate, fixed, plain};
use super::ids::{canonical, reference};
use super::yaml::{Data, Scalar, Yaml};
use super::{
    Declaration, Declared, Faults, Live, MAX_RESOURCES, Reference, Templated, keys, shape, too_many_resources,
};
use crate::model::{Field, Fields, Id, KindSchema, Options, Shape, Value};
use crate::render::{Datum, Delimiters, Expr, Given, Scope, Term, value};
use crate::source::{Fault, Place, Tree};

/// Of all the values of one node, once rendered.
const MAX_WEIGHT: usize = 1 << 30;

pub(super) struct Declarer<'d, 's, 'l, 'p> {
    pub tree: &'d dyn Tree,
    pub kinds: &'d [&'d KindSchema],
    pub document: &'p Document,
    pub scope: Scope<'s, 'l>,
    pub declared: &'d mut Declared<'p>,
    pub faults: &'d mut Faults,
}

impl<'p> Declarer<'_, '_, '_, 'p> {
    pub fn declare_all(mut self) {
        self.declared.declarations.reserve(self.document.resources.len());
        for written in &self.document.resources {
            if self.faults.is_full() || !self.has_room(written) {
                self.declared.incomplete = true;
                return;
            }
            let outcome = self.entry(written);
            self.declared.incomplete |= self.faults.check(outcome).is_none();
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
        let conditions = self.conditions(written)?;
        let Some(each) = get(&written.fields, keys::FOR_EACH.name) else {
            return self.resource(written, &conditions, Given::default());
        };
        let items = match self.items(each) {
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
            self.resource(written, &conditions, Given { item: Some(item), ..Given::default() })?;
        }
        Ok(())
    }

    fn is_left_out_whole(&mut self, conditions: &[(Term, Place)]) -> bool {
        let general = conditions.iter().filter(|(term, _)| self.scope.mentions(term, "item").is_ok_and(|found| !found));
        let general: Vec<_> = general.cloned().collect();
        matches!(self.when(&general, &Given::default()), Ok(None))
    }

    fn conditions(&self, written: &Written) -> Result<Vec<(Term, Place)>, Fault> {
        let all = match get(&written.fields, keys::WHEN.name) {
            Some(Yaml { data: Data::List(items), .. }) => items,
            Some(one) => std::slice::from_ref(one),
            None => &[],
        };
        let condition = |yaml: &Yaml| {
            let place = self.file().at(yaml.span);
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

    fn items(&mut self, each: &Yaml) -> Result<Box<dyn Iterator<Item = Datum>>, Fault> {
        let place = self.file().at(each.span);
        let term = shape::term(each, self.file(), &Delimiters::default());
        let over = evaluate(&mut self.scope, &term, &place, &Given::default(), "`for_each`")?;
        if let Some(pairs) = value::pairs(&over) {
            let items: Vec<_> = pairs.map(|(key, value)| Datum::from_pairs([("key", key), ("value", value)])).collect();
            return Ok(Box::new(items.into_iter()));
        }
        if value::is_list(&over) || over.is_none() {
            return Ok(Box::new(value::items(&over)));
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
        canonical.map_err(|cause| Fault::new(self.file().at(key.span), cause))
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
        let mut live = Live { when, ..Live::default() };
        let mut reader =
            FieldReader { tree: self.tree, document: self.document, scope: &mut self.scope, faults: self.faults };
        let (fields, content) = reader.read(self.kinds[written.kind].fields, written, &given, &mut live);
        let common = keys::RESOURCE.iter().filter_map(|field| Some((field.name, self.common(written, field, &given)?)));
        let common = Fields(common.collect());
        let (after, notify) = (self.references(written, &common, "after"), self.references(written, &common, "notify"));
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
        live.expressions().map(Expr::uses).collect::<Vec<_>>().iter().for_each(|uses| live.uses.add(uses));
        let live = (live.expressions().count() > 0).then(|| Arc::new(live));
        let templated = (live.is_some() || content.is_some()).then(|| {
            let mut hasher = blake3::Hasher::new();
            content
                .iter()
                .chain(live.iter().flat_map(|live| live.expressions()))
                .for_each(|expr| expr.feed(&mut hasher));
            Box::new(Templated { digest: hasher.finalize().into(), content, item: given.item })
        });
        self.declared.weight += id.as_str().len() + fields.0.iter().map(|(_, value)| weigh(value)).sum::<usize>();
        let (kind, module, file) = (written.kind, self.declared.modules.len() - 1, self.file());
        let declaration =
            Declaration { id, kind, module, options, after, notify, fields, live, templated, file, written };
        self.declared.declarations.push(declaration);
        Ok(())
    }

    /// What is wrong with an entry for any node is an error on this one too.
    fn check_left_out(&mut self, written: &Written) {
        let own_delimiters = get(&written.fields, keys::DELIMITERS).is_some();
        for field in self.kinds[written.kind].fields.iter().chain(keys::RESOURCE) {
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
        let span = |index: usize| match &yaml.data {
            Data::List(items) if items.len() == texts.len() => items[index].span,
            _ => yaml.span,
        };
        let (kinds, file) = (self.kinds, self.file());
        let each = texts.iter().enumerate().filter(|(_, text)| !text.is_empty());
        each.filter_map(|(index, text)| self.faults.check(reference(kinds, text, file.at(span(index))))).collect()
    }
}

fn weigh(value: &Value) -> usize {
    match value {
        Value::Text(text) => text.len(),
        Value::List(items) => items.iter().map(|item| item.len() + size_of::<String>()).sum(),
        Value::Map(pairs) => pairs.iter().map(|(key, value)| key.len() + value.len() + 2 * size_of::<String>()).sum(),
        Value::Body(body) => body.bytes.as_ref().map_or(0, |bytes| bytes.len()),
        _ => 0,
    }
}
