//! Digests of what a site means. Layout, comments, spelling and positions never reach them.

use crate::model::{Digest, Fields, Value};
use crate::site::Declaration;

/// Bytes to hash, framed so that no two different sequences of parts give the same.
#[derive(Default)]
pub(super) struct HashInput(Vec<u8>);

impl HashInput {
    pub fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        self.number(part.as_ref().len() as u64).0.extend_from_slice(part.as_ref());
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend_from_slice(&number.to_le_bytes());
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }

    fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Text(text) => self.add("text").add(text),
            Value::Bool(truth) => self.add("bool").number(u64::from(*truth)),
            Value::Int(number) => self.add("int").number(number.cast_unsigned()),
            Value::Mode(mode) => self.add("mode").number(mode.bits().into()),
            Value::Duration(time) => self.add("time").add(time.as_nanos().to_le_bytes()),
            Value::List(items) => items.iter().fold(self.add("list").number(items.len() as u64), Self::add),
            Value::Map(pairs) => {
                let head = self.add("map").number(pairs.len() as u64);
                pairs.iter().fold(head, |parts, (key, value)| parts.add(key).add(value))
            }
            Value::Body(body) => self.add("body").add(body.content.digest),
            Value::Deferred => self.add("deferred"),
        }
    }
}

pub(super) fn of_fields(fields: &Fields) -> Digest {
    let mut parts = HashInput(Vec::with_capacity(256));
    fields.0.iter().fold(&mut parts, |parts, (name, value)| parts.add(name).value(value)).digest()
}

/// `fields` is the digest of the declaration's fields.
pub(super) fn of_declaration(declaration: &Declaration, fields: Digest) -> Digest {
    let options = declaration.options;
    let mut parts = HashInput(Vec::with_capacity(128));
    parts.add(fields).add([u8::from(options.enforce), u8::from(options.keep)]);
    parts.number(options.timeout.map_or(u64::MAX, |timeout| timeout.as_nanos() as u64));
    if let Some(templated) = declaration.templated.as_ref().filter(|_| declaration.live.is_some()) {
        parts.add(templated.digest);
    }
    parts.digest()
}

/// Gathers the two digests of a module.
#[derive(Default)]
pub(super) struct ModuleDigests {
    pub declared: HashInput,
    pub templates: HashInput,
}

impl ModuleDigests {
    /// `placed_by_another` is for a file that an external provisioner must be told of whenever anything of it changes.
    pub fn add(&mut self, declaration: &Declaration, declared: Digest, placed_by_another: bool) {
        self.declared.add(declaration.id.as_str()).add(declared);
        for references in [&declaration.after, &declaration.notify] {
            let head = self.declared.number(references.len() as u64);
            references.iter().fold(head, |parts, reference| parts.add(reference.id.as_str()));
        }
        if let Some(templated) = &declaration.templated {
            self.templates.add(declaration.id.as_str()).add(if placed_by_another {
                declared
            } else {
                templated.digest
            });
        }
    }
}
