//! Names and references, in their one spelling.

use super::yaml::{Data, Yaml};
use super::{Faults, Reference};
use crate::model::{Id, KindSchema};
use crate::source::{Fault, Place, did_you_mean};

pub(super) fn canonical(kind: &KindSchema, name: &str) -> Result<Id, String> {
    if name.is_empty() {
        return Err(format!("the name is empty; the name of a {} is {}", kind.kind, kind.name_is));
    }
    Ok(Id::new(kind.kind, &(kind.canonical)(name)?))
}

/// The ids in `texts`, which is what `yaml` in `file` came to.
pub(super) fn references(
    kinds: &[&KindSchema],
    texts: &[String],
    yaml: &Yaml,
    file: &Place,
    faults: &mut Faults,
) -> Vec<Reference> {
    let span = |index: usize| match &yaml.data {
        Data::List(items) if items.len() == texts.len() => items[index].span,
        _ => yaml.span,
    };
    let each = texts.iter().enumerate().filter(|(_, text)| !text.is_empty());
    each.filter_map(|(index, text)| faults.check(reference(kinds, text, file.at(span(index))))).collect()
}

/// An id in its one spelling.
pub fn reference(kinds: &[&KindSchema], text: &str, place: Place) -> Result<Reference, Fault> {
    let id = text.trim().parse::<Id>().map_err(|error| Fault::new(place.clone(), error.to_string()))?;
    let Some(kind) = kinds.iter().find(|kind| kind.kind == id.kind()) else {
        let by_section =
            kinds.iter().find(|kind| kind.section == id.kind()).map(|kind| format!("did you mean `{}`?", kind.kind));
        let help = by_section.or_else(|| did_you_mean(id.kind(), kinds.iter().map(|kind| kind.kind)));
        return Err(Fault::new(place, format!("there is no kind of resource called `{}`", id.kind())).help(help));
    };
    match canonical(kind, id.name().trim_start()) {
        Ok(id) => Ok(Reference { id, place }),
        Err(cause) => Err(Fault::new(place, cause)),
    }
}
