//! Rendering a field that reads the world, where there is none.
//!
//! Keys, files and outputs count as missing, so that defaults apply. Where a template would wait for one, text that
//! names it stands in. So does text for each secret, unless there is a key to open it with.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use crate::compile::Described;
use crate::model::{Digest, Id, Subject, Value};
use crate::render::{Reading, Reads, Stop};

/// Each attempt may find more values that a template waits for.
const MOST_ATTEMPTS: usize = 100;

/// Gives the clear bytes of an age file.
pub type Opener = Arc<dyn Fn(&[u8]) -> Result<Vec<u8>> + Send + Sync>;

/// What a rendering took in place of the world.
#[derive(Clone, Debug, Default)]
pub struct Assumed {
    /// The texts that stand in for values.
    pub stand_ins: BTreeSet<String>,
    /// Keys that were taken as not set, so that a default applied.
    pub unset: BTreeSet<String>,
    /// The secrets that were asked for, each with the digest of its encrypted file.
    pub secrets: BTreeMap<String, Digest>,
    /// Why a secret did not open.
    pub unopened: Option<String>,
}

struct NoWorld {
    waited_for: BTreeSet<Subject>,
    opener: Option<Opener>,
    assumed: Mutex<Assumed>,
}

impl NoWorld {
    fn stand_in(&self, function: &str, name: impl std::fmt::Display) -> String {
        let text = format!("<{function} {name}>");
        self.assumed.lock().stand_ins.insert(text.clone());
        text
    }

    fn read(&self, function: &str, subject: &Subject) -> Option<String> {
        let text = self.waited_for.contains(subject).then(|| self.stand_in(function, subject));
        self.assumed.lock().unset.extend(text.is_none().then(|| subject.to_string()));
        text
    }
}

impl Reads for NoWorld {
    fn kv(&self, key: &str) -> Result<Option<String>> {
        Ok(self.read("kv", &Subject::Key(key.into())))
    }

    fn kv_map(&self, key: &str) -> Result<Vec<(String, String)>> {
        Ok(self
            .read("kv_map", &Subject::MappedKey(key.into()))
            .map(|text| ("<node>".to_owned(), text))
            .into_iter()
            .collect())
    }

    fn file(&self, path: &Path) -> Result<Option<Reading>> {
        Ok(self.read("file", &Subject::path(path)).map(|text| Reading { text, sensitive: false }))
    }

    fn output(&self, command: &Id) -> Result<Option<Reading>> {
        Ok(Some(Reading { text: self.stand_in("output", command), sensitive: false }))
    }

    fn decrypt(&self, name: &str, file: &[u8]) -> Result<Option<Vec<u8>>> {
        self.assumed.lock().secrets.insert(name.to_owned(), Digest::of(file));
        let Some(open) = &self.opener else { return Ok(Some(self.stand_in("secret", name).into())) };
        let note = |error: &anyhow::Error| {
            self.assumed.lock().unopened = Some(format!("secrets/{name}.age cannot be opened: {error:#}"));
        };
        open(file).inspect_err(note).map(Some)
    }
}

/// The value of a deferred field, or why it has none; and what was assumed on the way.
pub(super) fn render(
    resource: &Described,
    field: &str,
    opener: Option<&Opener>,
) -> (Result<Option<Value>, String>, Assumed) {
    let mut waited_for = BTreeSet::new();
    let mut attempts = 0;
    loop {
        let world =
            Arc::new(NoWorld { waited_for: waited_for.clone(), opener: opener.cloned(), assumed: Mutex::default() });
        let rendered = resource.render(field, &(world.clone() as Arc<dyn Reads>));
        let assumed = world.assumed.lock().clone();
        attempts += 1;
        let cause = match rendered {
            Ok(value) => return (Ok(value), assumed),
            Err(Some(Stop::Waiting(subjects)))
                if attempts < MOST_ATTEMPTS && subjects.iter().any(|it| !waited_for.contains(it)) =>
            {
                waited_for.extend(subjects);
                continue;
            }
            Err(_) if let Some(cause) = &assumed.unopened => cause.clone(),
            Err(Some(Stop::Failed(fault))) if opener.is_some() && !assumed.secrets.is_empty() => {
                format!("{}: the template fails; the cause is not shown, since it may quote a secret", fault.place)
            }
            Err(Some(Stop::Failed(fault))) => format!("{}: {}", fault.place, fault.message),
            Err(_) => "it depends on values that only the node has".to_owned(),
        };
        return (Err(cause), assumed);
    }
}
