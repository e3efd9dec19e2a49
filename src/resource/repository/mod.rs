//! `repository`: an apt source that is trusted through its own key alone.

mod adopt;
mod index;
mod key;
mod paths;

use reqwest::Url;

pub use self::index::Index;
use self::index::canonical;
use self::key::Key;
use self::paths::{KIND, key_path, preference_path};
use super::composite::{Composite, PartEdge, Parts, content, derived};
use super::file::File;
use super::unit_text::HEADER;
use super::{Adopter, Kind};
use crate::host::packages::repository::sources_path;
use crate::model::{Body, Capabilities, Digest, Field, FieldError, Fields, KindSchema, Mode, Shape, Value};

pub struct Repository;

const SCHEMA: KindSchema = KindSchema {
    kind: KIND,
    section: "repositories",
    about: "A source of packages for apt, trusted through its own key alone.",
    name_is: "a name of letters, digits, `-`, `_` and `.`",
    shorthand: None,
    capabilities: Capabilities::COMPOSITE,
    canonical,
    fields: &[
        Field::new("url", Shape::Text, "Where the repository is."),
        Field::new("suites", Shape::List, "Such as stable or bookworm; for a flat repository, a path that ends in /."),
        Field::new("components", Shape::List, "The default is main, and none for a flat repository."),
        Field::new("architectures", Shape::List, "The default is all those that dpkg is set up for."),
        Field::new("key", Shape::SmallSource, "A site file with the public key that signs it, armored or binary."),
        Field::new("priority", Shape::Int, "apt's pin priority for the packages from its host; apt's default is 500."),
    ],
};

impl Composite for Repository {
    fn schema(&self) -> &'static KindSchema {
        &SCHEMA
    }

    fn adopter(&self) -> Option<Adopter> {
        Some(adopt::adopt)
    }

    fn expand(&self, name: &str, fields: &Fields) -> Result<Parts, Vec<FieldError>> {
        let source = Source::parse(fields).map_err(|error| vec![error])?;
        let readable = ("mode", Value::Mode(Mode::new(0o644)));
        let mut parts = Parts::default();

        let key_path = key_path(name, source.key.extension);
        let key_body = Value::Body(Body::inline(&source.key.bytes[..]));
        let key = parts.add(File::SCHEMA, &key_path, [("content", key_body), readable.clone()]);

        let inputs = ["url", "suites", "components", "architectures"];
        let stanza = derived(fields, &inputs, || content(&source.stanza(&key_path)));
        let key_digest = Value::Text(Digest::of(&source.key.bytes).to_string());
        let index = parts.add(Index::SCHEMA, name, [("stanza", stanza.clone()), ("key", key_digest)]);
        parts.edges.push(PartEdge { first: key, then: index, notifies: false });

        // apt sees the source only once it is known to work, and never without its priority.
        let mut last = index;
        if fields.has("priority") {
            let text = derived(fields, &["url", "priority"], || content(&source.preference()));
            last = parts.add(File::SCHEMA, preference_path(name), [("content", text), readable.clone()]);
            parts.edges.push(PartEdge { first: index, then: last, notifies: false });
        }
        let sources = parts.add(File::SCHEMA, sources_path(name), [("content", stanza), readable]);
        parts.edges.push(PartEdge { first: last, then: sources, notifies: false });
        parts.receivers.push(index);
        Ok(parts)
    }
}

/// A repository's fields, checked. One that is deferred counts as empty.
struct Source<'a> {
    url: &'a str,
    host: String,
    suites: Vec<&'a str>,
    components: Vec<&'a str>,
    architectures: Vec<&'a str>,
    key: Key,
    priority: i64,
}

impl<'a> Source<'a> {
    fn parse(fields: &'a Fields) -> Result<Self, FieldError> {
        let suites = words(fields, "suites")?;
        let mut components = words(fields, "components")?;
        let architectures = words(fields, "architectures")?;
        let priority = fields.int("priority");
        if let Some(missing) = ["url", "suites", "key"].into_iter().find(|field| !fields.has(field)) {
            return Err(FieldError::whole(format!("a repository needs `{missing}`")));
        }
        let url = fields.text("url").map(str::trim);
        let host = url.map(host_of).transpose().map_err(|cause| FieldError::at("url", cause))?;
        if priority.is_some_and(|priority| priority == 0 || i16::try_from(priority).is_err()) {
            return Err(FieldError::at("priority", "apt takes a priority from -32768 to 32767, other than 0"));
        } else if priority.is_some() && host.as_deref() == Some("") {
            return Err(FieldError::at("priority", "apt gives a priority to a host, and this `url` names none"));
        }
        let flat = suites.iter().filter(|suite| suite.ends_with('/')).count();
        if suites.is_empty() && !fields.is_deferred("suites") {
            return Err(FieldError::at("suites", "`suites` is empty; name one, or write ./ for a flat repository"));
        } else if flat > 0 && (flat < suites.len() || !components.is_empty()) {
            let cause =
                "a suite that ends in / is a flat repository, which has no components and no other kind of suite";
            return Err(FieldError::at("suites", cause));
        } else if flat == 0 && components.is_empty() {
            components.push("main");
        }
        let key = fields.body("key").and_then(|body| body.bytes.as_deref()).unwrap_or_default();
        Ok(Self {
            url: url.unwrap_or_default(),
            host: host.unwrap_or_default(),
            suites,
            components,
            architectures,
            key: Key::parse(key).map_err(|cause| FieldError::at("key", cause))?,
            priority: priority.unwrap_or_default(),
        })
    }

    fn stanza(&self, key_path: &str) -> String {
        let lines = [
            ("Types", "deb".to_owned()),
            ("URIs", self.url.to_owned()),
            ("Suites", self.suites.join(" ")),
            ("Components", self.components.join(" ")),
            ("Architectures", self.architectures.join(" ")),
            ("Signed-By", key_path.to_owned()),
        ];
        let lines =
            lines.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("{name}: {value}\n"));
        std::iter::once(HEADER.to_owned()).chain(lines).collect()
    }

    fn preference(&self) -> String {
        format!("{HEADER}Package: *\nPin: origin \"{}\"\nPin-Priority: {}\n", self.host, self.priority)
    }
}

/// Empty for a repository on the host's own disk.
fn host_of(url: &str) -> Result<String, &'static str> {
    let is_one_word = !url.contains(|letter: char| letter.is_whitespace() || letter.is_control() || letter == '"');
    let parsed = Url::parse(url).ok().filter(|parsed| is_one_word && !parsed.cannot_be_a_base());
    let parsed = parsed.ok_or("`url` takes one address with no spaces, such as https://apt.example.com/debian")?;
    if parsed.password().is_some() || !parsed.username().is_empty() {
        return Err("every user can read a source; put the login in a file under /etc/apt/auth.conf.d");
    }
    Ok(parsed.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned())
}

/// A list whose items may also be separated by spaces or commas, as they are in a line of `sources.list`.
fn words<'a>(fields: &'a Fields, field: &'static str) -> Result<Vec<&'a str>, FieldError> {
    let items = fields.list(field).unwrap_or_default().iter();
    let words: Vec<_> = items.flat_map(|item| item.trim().split([' ', ','])).filter(|word| !word.is_empty()).collect();
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.+~/$()".contains(letter);
    match words.iter().find(|word| !word.chars().all(is_allowed)) {
        Some(word) => Err(FieldError::at(field, format!("{word:?} has a character that apt cannot take in `{field}`"))),
        None => Ok(words),
    }
}
