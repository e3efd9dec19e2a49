//! Digests of what a site means. Layout, comments, spelling and positions never reach them.

use crate::model::{Digest, Fields, Module, Nested, Settings, Value};
use crate::site::{Declaration, DeclaredModule};

/// Bytes to hash, framed so that no two different sequences of parts give the same.
#[derive(Default)]
struct HashInput(Vec<u8>);

impl HashInput {
    fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        self.number(part.as_ref().len() as u64).0.extend_from_slice(part.as_ref());
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend_from_slice(&number.to_le_bytes());
        self
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }

    fn nested(&mut self, nested: &Nested) -> &mut Self {
        match nested {
            Nested::Null => self.add("null"),
            Nested::Bool(truth) => self.add("bool").number(u64::from(*truth)),
            Nested::Number(text) => self.add("number").add(text),
            Nested::Text(text) => self.add("text").add(text),
            Nested::Unquoted(text) => self.add("unquoted").add(text),
            Nested::List(items) => items.iter().fold(self.add("list").number(items.len() as u64), Self::nested),
            Nested::Map(pairs) => {
                let head = self.add("map").number(pairs.len() as u64);
                pairs.iter().fold(head, |input, (key, item)| input.add(key).nested(item))
            }
        }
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
                pairs.iter().fold(head, |input, (key, value)| input.add(key).add(value))
            }
            Value::Nested(nested) => self.add("nested").nested(nested),
            Value::Body(body) => self.add("body").add(body.content.digest),
            Value::Deferred => self.add("deferred"),
        }
    }
}

pub(super) fn of_fields(fields: &Fields) -> Digest {
    let mut input = HashInput(Vec::with_capacity(256));
    fields.0.iter().fold(&mut input, |input, (name, value)| input.add(name).value(value)).digest()
}

/// `fields` is the digest of the declaration's fields.
pub(super) fn of_declaration(declaration: &Declaration, fields: Digest) -> Digest {
    let options = declaration.options;
    let mut input = HashInput(Vec::with_capacity(128));
    input.add(fields).add([u8::from(options.enforce), u8::from(options.keep)]);
    input.number(options.timeout.map_or(u64::MAX, |timeout| timeout.as_nanos() as u64));
    if let Some(templated) = declaration.templated.as_ref().filter(|_| declaration.live.is_some()) {
        input.add(templated.digest);
    }
    if declaration.sensitive {
        input.add("sensitive");
    }
    input.digest()
}

/// Gathers the two digests of a module.
#[derive(Default)]
pub(super) struct ModuleDigests {
    declared: HashInput,
    templates: HashInput,
}

impl ModuleDigests {
    pub fn finish(mut self, module: &DeclaredModule) -> Module {
        for reference in &module.after {
            self.declared.add("after").add(reference.id.as_str());
        }
        let templates = (!self.templates.is_empty()).then(|| self.templates.digest());
        let declared = Digest::of_parts([
            &self.declared.digest().0[..],
            &templates.unwrap_or_default().0,
            &[module.external.into()],
        ]);
        Module { name: module.name.clone(), declared, templates, external: module.external }
    }

    /// `placed_by_another` is for a file that an external provisioner must be told of whenever anything of it changes.
    pub fn add(&mut self, declaration: &Declaration, declared: Digest, placed_by_another: bool) {
        self.declared.add(declaration.id.as_str()).add(declared);
        for references in [&declaration.after, &declaration.notify] {
            let head = self.declared.number(references.len() as u64);
            references.iter().fold(head, |input, reference| input.add(reference.id.as_str()));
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

/// The modules' digests cover every declaration and declared edge, and the order follows from those.
pub(super) fn of_graph(settings: &Settings, modules: &[Module]) -> Digest {
    let mut input = HashInput::default();
    input.add(serde_json::to_vec(settings).unwrap_or_default());
    modules.iter().fold(&mut input, |input, module| input.add(&*module.name).add(module.declared)).digest()
}
