//! The five functions through which templates read the world.

use std::path::Path;
use std::sync::Arc;

use minijinja::value::{Kwargs, Object, ObjectRepr, from_args};
use minijinja::{Error, ErrorKind, State, Value};

use super::budget::{self, invalid};
use super::engine::Secrets;
use super::weight::weighed;
use super::world::{Stop, World};
use super::{AwaitsRekey, Reading, Reads, mutable, pending, value};
use crate::model::{Id, Subject};

/// What a call costs of the budget for data, besides what it gives.
const READING: usize = 4 << 10;
const DECRYPTION: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Function {
    Kv,
    KvMap,
    File,
    Output,
    Secret,
}

impl Function {
    pub const ALL: [Self; 5] = [Self::Kv, Self::KvMap, Self::File, Self::Output, Self::Secret];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kv => "kv",
            Self::KvMap => "kv_map",
            Self::File => "file",
            Self::Output => "output",
            Self::Secret => "secret",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|function| function.name() == name)
    }

    /// What a call with this first argument waits for.
    pub fn subject(self, argument: &str) -> Result<Subject, &'static str> {
        match self {
            Self::Kv | Self::KvMap if argument.is_empty() => Err("a key cannot be empty"),
            Self::Kv => Ok(Subject::Key(argument.into())),
            Self::KvMap => Ok(Subject::MappedKey(argument.into())),
            Self::File if argument.starts_with('/') => {
                Ok(Subject::path(Path::new(argument).components().collect::<std::path::PathBuf>()))
            }
            Self::File => Err("file() takes an absolute path on the host; `include` takes a file of the site"),
            Self::Output => match argument.parse::<Id>() {
                Ok(id) if id.kind() == "command" => Ok(Subject::Output(id)),
                _ => Err(r#"output() takes the id of a command, such as "command:version""#),
            },
            Self::Secret => Ok(Subject::NodeKey),
        }
    }
}

/// The text that a key, a file or a command has now.
pub(super) fn read(reads: &dyn Reads, subject: &Subject) -> anyhow::Result<Option<Reading>> {
    Ok(match subject {
        Subject::Key(key) => reads.kv(key)?.map(|text| Reading { text, sensitive: false }),
        Subject::Path(path) => reads.file(path)?,
        Subject::Output(command) => reads.output(command)?.map(|mut reading| {
            reading.text.truncate(reading.text.strip_suffix('\n').map_or(reading.text.len(), str::len));
            reading
        }),
        _ => None,
    })
}

/// A function as a template holds it.
pub(super) struct Callable {
    pub function: Function,
    pub world: Arc<World>,
    pub secrets: Secrets,
}

impl std::fmt::Debug for Callable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.function.name())
    }
}

impl Object for Callable {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, _: &mut State<'_, '_>, args: &[Value]) -> Result<Value, Error> {
        if pending::is_watched() {
            pending::need_the_world();
            return Ok(Value::from(""));
        }
        let (args, kwargs): (&[Value], Kwargs) = from_args(args)?;
        let (first, second) = match (args, self.function) {
            ([first], Function::Kv) if kwargs.has("default") => (first, Some(kwargs.get::<Value>("default")?)),
            ([first], Function::KvMap) if kwargs.has("min") => (first, Some(kwargs.get::<Value>("min")?)),
            ([first], _) => (first, None),
            ([first, second], Function::Kv | Function::KvMap) => (first, Some(second.clone())),
            ([], _) => return Err(ErrorKind::MissingArgument.into()),
            _ => return Err(ErrorKind::TooManyArguments.into()),
        };
        kwargs.assert_all_used()?;
        if first.is_undefined() {
            return Err(ErrorKind::UndefinedError.into());
        }
        let argument = value::text(first).ok_or_else(|| invalid(format!("{self:?}() takes text")))?;
        let subject = self.function.subject(&argument).map_err(invalid)?;
        let reads = self.world.reads.as_deref().ok_or_else(|| invalid("the world cannot be read here"))?;
        budget::read(if self.function == Function::Secret { DECRYPTION } else { READING } + argument.len())?;
        let found = match self.function {
            Function::KvMap => kv_map(reads, &argument, second)?,
            Function::Secret => self.secret(reads, &argument)?,
            _ => read(reads, &subject).map_err(invalid)?.map(|reading| self.world.take(reading)).or(second),
        };
        let found = found.ok_or_else(|| self.world.stop(Stop::Waiting(vec![subject])))?;
        if self.function == Function::KvMap {
            budget::make(1, weighed(&found)?.1.bytes())?;
        }
        mutable::adopt(found)
    }
}

impl Callable {
    fn secret(&self, reads: &dyn Reads, name: &str) -> Result<Option<Value>, Error> {
        let sealed = self.secrets.read().get(name).cloned();
        let sealed = sealed.ok_or_else(|| invalid(format!("the site has no secrets/{name}.age")))?;
        let unopened = |error: anyhow::Error| match error.is::<AwaitsRekey>() {
            true => self.world.stop(Stop::Waiting(vec![Subject::Rekey(name.into())])),
            false => self.world.cannot_open_secret(format!("secrets/{name}.age cannot be opened: {error}")),
        };
        let Some(bytes) = reads.decrypt(name, &sealed).map_err(unopened)? else { return Ok(None) };
        Ok(Some(match String::from_utf8(bytes) {
            Ok(text) => self.world.take(Reading { text, sensitive: true }),
            Err(binary) => Value::from_bytes(binary.into_bytes()),
        }))
    }
}

fn kv_map(reads: &dyn Reads, key: &str, min: Option<Value>) -> Result<Option<Value>, Error> {
    let count = |min: Value| value::text(&min).and_then(|text| text.trim().parse().ok());
    let min: usize = min.map_or(Some(0), count).ok_or_else(|| invalid("`min` is a number of nodes"))?;
    let values = reads.kv_map(key).map_err(invalid)?;
    Ok((values.len() >= min).then(|| Value::from_pairs(values)))
}
