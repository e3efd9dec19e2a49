//! A resource's own fields: rendered now, found among the site's files, or deferred because they read the world.

use super::document::{Document, Written, get};
use super::yaml::{Data, Yaml};
use super::{Faults, Live, keys, shape};
use crate::model::{Body, Field, Fields, Nested, Shape, Value};
use crate::render::{Datum, Delimiters, Dialect, Expr, Given, Scope, Term, value};
use crate::source::{Blame, Fault, Place, Tree, paths};

/// The most bytes of a [`Shape::SmallSource`].
const SMALL_SOURCE: u64 = 1 << 20;

/// The value of a term that must be known at load; `what` names it in the error if it reads the world.
pub(super) fn evaluate(
    scope: &mut Scope,
    term: &Term,
    place: &Place,
    given: &Given,
    what: &str,
) -> Result<Datum, Fault> {
    let expr = scope.bind(term, given)?;
    if expr.uses().world {
        let help = "use only vars and facts here; other values, and `when`, may read the world".to_owned();
        let message = format!("{what} must be known when the site is loaded, so it cannot read the world");
        return Err(Fault::new(place.clone(), message).help(help));
    }
    scope.evaluate(&expr, place)
}

/// A scalar that is no template, which most values are.
pub(super) fn plain<'y>(yaml: &'y Yaml, delimiters: &Delimiters) -> Option<&'y str> {
    match &yaml.data {
        Data::Scalar(scalar) if scalar.raw || !delimiters.are_in(&scalar.text) => Some(&scalar.text),
        _ => None,
    }
}

/// A field that may not read the world.
pub(super) fn fixed(
    scope: &mut Scope,
    field: &Field,
    yaml: &Yaml,
    file: &Place,
    given: &Given,
) -> Result<Option<Value>, Fault> {
    let place = file.at(yaml.span);
    if let Some(text) = plain(yaml, &given.delimiters) {
        return shape::parse(field, text, &place).map(Some);
    }
    let term = shape::term(yaml, file, &given.delimiters);
    shape::convert(field, &evaluate(scope, &term, &place, given, &format!("`{}`", field.name))?, &place)
}

pub(super) struct FieldReader<'d, 's, 'l> {
    pub tree: &'d dyn Tree,
    pub document: &'d Document,
    pub scope: &'d mut Scope<'s, 'l>,
    pub faults: &'d mut Faults,
}

impl FieldReader<'_, '_, '_> {
    /// The fields, and the template of the content if that is a file or reads the world.
    pub fn read(
        &mut self,
        schema: &'static [Field],
        written: &Written,
        given: &Given,
        live: &mut Live,
    ) -> (Fields, Option<Expr>) {
        let mut fields = Fields(Vec::with_capacity(written.fields.len()));
        let mut content = None;
        let for_content = self.for_content(written, given);
        let Some(for_content) = self.faults.check(for_content) else { return (fields, content) };
        let mut outlines = Vec::new();
        for field in schema {
            let Some(yaml) = get(&written.fields, field.name) else { continue };
            let place = self.document.file.at(yaml.span);
            let given = if field.shape == Shape::Inline { &for_content } else { given };
            let expr = match field.shape {
                Shape::Template => self.template(field, yaml, given, &for_content).map(|expr| expr.map(Found::Expr)),
                _ => self.field(field, yaml, given),
            };
            let value = match self.faults.check(expr).flatten() {
                None => None,
                Some(Found::Value(value)) => Some(value),
                Some(Found::Expr(expr)) => {
                    let (is_live, is_file) = (expr.uses().world, field.shape == Shape::Template);
                    if is_file || (is_live && field.shape == Shape::Inline) {
                        content = Some(expr.clone());
                    }
                    if is_live && field.shape == Shape::Nested {
                        outlines.push((field.name.to_owned(), self.outline(&expr, &place)));
                    }
                    if is_live || (is_file && self.document.external) {
                        live.defer(field, place, expr);
                        Some(Value::Deferred)
                    } else {
                        let value =
                            self.scope.evaluate(&expr, &place).and_then(|datum| shape::convert(field, &datum, &place));
                        self.faults.check(value).flatten()
                    }
                }
            };
            fields.0.extend(value.map(|value| (field.name, value)));
        }
        fields.set_outlines(outlines);
        (fields, content)
    }

    /// How the content of a resource is to be rendered.
    pub fn for_content(&mut self, written: &Written, given: &Given) -> Result<Given, Fault> {
        let (delimiters, dialect) = (self.delimiters(written, given)?, self.dialect(written, given)?);
        Ok(Given { delimiters, dialect, content: true, ..given.clone() })
    }

    /// See [`Fields::outline`].
    fn outline(&mut self, expr: &Expr, place: &Place) -> Nested {
        let known = match expr {
            _ if !expr.uses().world => self.scope.evaluate(expr, place).ok().and_then(|datum| shape::nested(&datum)),
            Expr::Map(pairs) if pairs.iter().all(|(key, _)| !key.uses().world) => {
                let pair = |(key, item): &(Expr, Expr)| {
                    Some((value::text(&self.scope.evaluate(key, place).ok()?)?, self.outline(item, place)))
                };
                pairs.iter().map(pair).collect::<Option<_>>().map(Nested::Map)
            }
            _ => None,
        };
        known.unwrap_or(Nested::Null)
    }

    fn dialect(&mut self, written: &Written, given: &Given) -> Result<Option<Dialect>, Fault> {
        let Some(yaml) = get(&written.fields, keys::DIALECT.name) else { return Ok(None) };
        Ok(match fixed(self.scope, &keys::DIALECT, yaml, &self.document.file, given)? {
            Some(Value::Text(name)) => Some(Dialect::named(&name)),
            _ => None,
        })
    }

    fn delimiters(&mut self, written: &Written, given: &Given) -> Result<Delimiters, Fault> {
        let Some(yaml) = get(&written.fields, keys::DELIMITERS) else { return Ok(given.delimiters.clone()) };
        let place = self.document.file.at(yaml.span);
        match shape::convert(&Field::new(keys::DELIMITERS, Shape::List, ""), &shape::literal(yaml), &place)? {
            Some(Value::List(words)) => Delimiters::new(&words),
            _ => Ok(Delimiters::default()),
        }
        .map_err(|help| Fault::new(place, "these delimiters cannot be used").help(help))
    }

    fn field(&mut self, field: &Field, yaml: &Yaml, given: &Given) -> Result<Option<Found>, Fault> {
        let (file, tree) = (&self.document.file, self.tree);
        let unusable = |error| Fault::path(file.at(yaml.span), &error, tree).blame(blame_for_path(yaml));
        let value = match field.shape {
            _ if field.name == keys::DELIMITERS => shape::convert(field, &shape::literal(yaml), &file.at(yaml.span))?,
            Shape::SourceOrUrl | Shape::SourceOrDownload
                if let Some(Value::Text(url)) = fixed(self.scope, field, yaml, file, given)?
                    && url.contains("://") =>
            {
                Some(Value::Text(url))
            }
            Shape::Source | Shape::SourceOrUrl | Shape::SourceOrDownload => {
                let found = self.path(field, yaml, given)?.map(|path| paths::find_file(tree, &path));
                found.transpose().map_err(unusable)?.map(|content| Value::Body(Body::blob(content)))
            }
            Shape::SmallSource => {
                let found = self.path(field, yaml, given)?.map(|path| paths::read_bytes(tree, &path, SMALL_SOURCE));
                found.transpose().map_err(unusable)?.map(|bytes| Value::Body(Body::inline(bytes)))
            }
            Shape::Tree => {
                let found = self.path(field, yaml, given)?.map(|path| paths::find_directory(tree, &path));
                found.transpose().map_err(unusable)?.map(Value::Text)
            }
            _ if field.shape == Shape::Download
                || field.name == keys::SHA256
                || plain(yaml, &given.delimiters).is_some() =>
            {
                fixed(self.scope, field, yaml, file, given)?
            }
            _ => return Ok(Some(Found::Expr(self.scope.bind(&shape::term(yaml, file, &given.delimiters), given)?))),
        };
        Ok(value.map(Found::Value))
    }

    /// The path from the site's root that a field gives from its own file.
    fn path(&mut self, field: &Field, yaml: &Yaml, given: &Given) -> Result<Option<String>, Fault> {
        let (file, as_path) = (&self.document.file, Field::new(field.name, Shape::Text, ""));
        let Some(Value::Text(written)) = fixed(self.scope, &as_path, yaml, file, given)? else { return Ok(None) };
        if written.trim().is_empty() {
            return Err(Fault::new(file.at(yaml.span), format!("`{}` is empty; give a path in the site", field.name)));
        }
        paths::join(file.dir(), &written).map(Some).map_err(|error| Fault::path(file.at(yaml.span), &error, self.tree))
    }

    fn template(
        &mut self,
        field: &Field,
        yaml: &Yaml,
        given: &Given,
        for_content: &Given,
    ) -> Result<Option<Expr>, Fault> {
        let Some(path) = self.path(field, yaml, given)? else { return Ok(None) };
        let place = self.document.file.at(yaml.span);
        let given = Given { unrendered: self.document.external, ..for_content.clone() };
        let at_path = |fault: Fault| if fault.place == place { fault.blame(blame_for_path(yaml)) } else { fault };
        self.scope.bind_file(&path, &place, &given).map(Some).map_err(at_path)
    }
}

enum Found {
    Value(Value),
    Expr(Expr),
}

/// A path that is made from vars or the node's name may be there for the nodes that really exist.
fn blame_for_path(yaml: &Yaml) -> Blame {
    let names_a_fact = |text: &str| ["facts.", "facts[", "ansible_"].iter().any(|start| text.contains(start));
    match &yaml.data {
        Data::Scalar(path) if path.text.contains("{{") && path.text.contains("node") => Blame::NodeName,
        Data::Scalar(path) if path.text.contains("{{") && names_a_fact(&path.text) => Blame::Facts,
        Data::Scalar(path) if path.text.contains("{{") => Blame::Selection,
        _ => Blame::Text,
    }
}
