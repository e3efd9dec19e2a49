//! Random edits of random files, judged by Python's parsers and by the shell.

use std::io::Write;
use std::process::{Command, Stdio};

use fastrand::Rng;
use serde_json::{Map, json};

use super::{Format, Json, edit, spec};

const KEYS: [&str; 6] = ["a", "b", "port", "k_2", "no", "x.y z"];
const TEXTS: [&str; 12] =
    ["v", "two words", "it's", "\"q\"", "$x`y`\\z", "é", "true", "0644", "a: b", "[1, {", "x #y", "l1\nl2\n"];

struct Generator {
    rng: Rng,
    format: Format,
}

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.rng.usize(..choices.len())]
    }

    fn has_types(&self) -> bool {
        !matches!(self.format, Format::Ini | Format::Env)
    }

    fn leaf(&mut self) -> Json {
        match self.rng.u8(..if self.has_types() { 8 } else { 1 }) {
            4 => json!(self.rng.i32(-9..99)),
            5 => json!(self.rng.bool()),
            6 => json!(0.25),
            7 => (0..self.rng.usize(..3)).map(|_| self.leaf()).collect(),
            _ => json!(self.pick(&TEXTS[..if self.format == Format::Ini { 10 } else { 12 }])),
        }
    }

    fn map(&mut self, depth: usize) -> Map<String, Json> {
        let mut map = Map::new();
        for _ in 0..self.rng.usize(..5) {
            let key = self.pick(&KEYS[..if self.format == Format::Env { 5 } else { 6 }]);
            let is_map = match self.format {
                Format::Env => false,
                Format::Ini => depth == 0,
                _ => depth < 3 && self.rng.bool(),
            };
            map.insert(key.to_owned(), if is_map { self.map(depth + 1).into() } else { self.leaf() });
        }
        map
    }

    fn comment(&mut self) -> &'static str {
        self.pick(&["", "", " # a: 1, b = 2"])
    }

    fn between_lines(&mut self) -> &'static str {
        self.pick(&["", "", "", "\n", "# port = 1\n"])
    }

    fn key(&self, key: &str) -> String {
        if key.contains(' ') || key == "no" { json!(key).to_string() } else { key.to_owned() }
    }

    fn file(&mut self, map: &Map<String, Json>) -> String {
        let mut text = String::new();
        match self.format {
            Format::Json if self.rng.bool() => text = json!(map).to_string() + "\n",
            Format::Json => {
                text = serde_json::to_string_pretty(map).unwrap().replace("  ", self.pick(&["  ", "\t"])) + "\n"
            }
            Format::Yaml => {
                let unit = self.pick(&["  ", "    "]);
                self.yaml(map, "", unit, &mut text);
            }
            Format::Toml => self.toml(map, "", &mut text),
            Format::Env => map.iter().for_each(|(name, value)| {
                let quoted = value.as_str().unwrap().replace('\'', "'\\''");
                text += &format!(
                    "{}{}{name}='{quoted}'{}\n",
                    self.between_lines(),
                    self.pick(&["", "export "]),
                    self.comment()
                );
            }),
            Format::Ini => map.iter().for_each(|(name, section)| {
                text += &format!("{}[{name}]\n", self.between_lines());
                for (key, value) in section.as_object().unwrap() {
                    text += &format!(
                        "{}{key}{}{}\n",
                        self.between_lines(),
                        self.pick(&["=", " = "]),
                        value.as_str().unwrap()
                    );
                }
            }),
        }
        text
    }

    fn yaml(&mut self, map: &Map<String, Json>, indent: &str, unit: &str, text: &mut String) {
        for (key, value) in map {
            *text += &format!("{}{indent}{}:", self.between_lines(), self.key(key));
            let is_block = self.rng.u8(..4) > 0;
            match value {
                Json::Object(inner) if is_block && !inner.is_empty() => {
                    *text += &format!("{}\n", self.comment());
                    self.yaml(inner, &[indent, unit].concat(), unit, text);
                }
                Json::Array(items) if is_block && !items.is_empty() => {
                    let more = self.pick(&["", unit]);
                    text.extend(items.iter().map(|item| format!("\n{indent}{more}- {item}")).chain(["\n".into()]));
                }
                Json::String(lines) if is_block && lines.ends_with('\n') => {
                    *text += &format!(" |{}\n", self.comment());
                    text.extend(lines.lines().map(|line| format!("{indent}{unit}{line}\n")));
                }
                _ => *text += &format!(" {value}{}\n", self.comment()),
            }
        }
    }

    fn inline_toml(&self, value: &Json) -> String {
        let Json::Object(map) = value else { return value.to_string() };
        let pairs: Vec<_> =
            map.iter().map(|(key, value)| format!("{} = {}", self.key(key), self.inline_toml(value))).collect();
        format!("{{{}}}", pairs.join(", "))
    }

    fn toml(&mut self, map: &Map<String, Json>, path: &str, text: &mut String) {
        let mut tables = Vec::new();
        for (key, value) in map {
            let key = self.key(key);
            match (value, self.rng.u8(..4)) {
                (Json::Object(inner), 0) if !inner.is_empty() => {
                    text.extend(
                        inner.iter().map(|(last, it)| format!("{key}.{} = {}\n", self.key(last), self.inline_toml(it))),
                    );
                }
                (Json::Object(inner), 1 | 2) => tables.push((format!("{path}{key}"), inner)),
                _ => {
                    *text += &format!("{}{key} = {}{}\n", self.between_lines(), self.inline_toml(value), self.comment())
                }
            }
        }
        for (path, inner) in tables {
            *text += &format!("{}[{path}]{}\n", self.between_lines(), self.comment());
            self.toml(inner, &format!("{path}."), text);
        }
    }

    /// Picks keys to unset that `set` leaves alone, and takes them out of `model`.
    fn unset(&mut self, model: &mut Map<String, Json>, set: Option<&Json>) -> Vec<Json> {
        let mut unset = Vec::new();
        model.retain(|key, value| {
            let set = set.and_then(|set| set.get(key));
            let goes = set.is_none() && self.rng.u8(..3) == 0;
            match value {
                _ if goes => unset.push(json!(key)),
                Json::Object(inner) => unset.push(json!({key: self.unset(inner, set)})),
                _ => {}
            }
            !goes
        });
        unset
    }
}

/// What `set` makes of `model`, or `None` if it names a key in a list.
fn merge(model: &mut Json, set: &Json) -> Option<()> {
    match (&mut *model, set) {
        (Json::Object(model), Json::Object(set)) => {
            return set.iter().try_for_each(|(key, set)| merge(model.entry(key).or_insert(Json::Null), set));
        }
        (Json::Array(items), Json::Object(_)) if !items.is_empty() => return None,
        _ => *model = set.clone(),
    }
    Some(())
}

/// Whether `set` puts another value in the place of a map.
fn replaces_a_map(model: &Json, set: &Json) -> bool {
    match set.as_object() {
        Some(set) => set.iter().any(|(key, set)| model.get(key).is_some_and(|model| replaces_a_map(model, set))),
        None => model.is_object(),
    }
}

#[test]
fn independent_parsers_read_what_was_declared_and_a_drop_gives_the_bytes_back() {
    let seed = std::env::var("HOLDFAST_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut cases = Vec::new();
    for format in Format::ALL {
        let mut generator = Generator { rng: Rng::with_seed(seed), format };
        for number in 0..if format == Format::Env { 60 } else { 400 } {
            let original = generator.map(0);
            let mut text = generator.file(&original);
            // The shell takes a carriage return for a part of the value, and a YAML block needs its last line end.
            match number % 4 {
                0 if format != Format::Env => text = format!("\u{feff}{}", text.replace('\n', "\r\n")),
                1 if !text.contains('|') => drop(text.pop()),
                _ => {}
            }
            let set = Json::from(generator.map(0));
            let mut expected = Json::from(original.clone());
            if merge(&mut expected, &set).is_none() {
                continue;
            }
            let unset = if number % 3 == 0 {
                generator.unset(expected.as_object_mut().unwrap(), Some(&set))
            } else {
                Vec::new()
            };
            let about = format!("{text:?} with {set} and without {}", json!(unset));
            let result = edit(text.as_bytes(), &spec(format, &set, &json!(unset)).unwrap());
            let (edited, dropped) = result.unwrap_or_else(|error| panic!("{about}: {error:#}"));
            let [edited, dropped] = [edited, dropped].map(|bytes| String::from_utf8(bytes).unwrap());
            let original = Json::from(original);
            // A TOML table that was replaced comes back with its values, but not in its place.
            if unset.is_empty() && format == Format::Toml && replaces_a_map(&original, &set) {
                cases.push(json!({"format": format.name(), "text": dropped, "expected": original, "about": about}));
            } else if unset.is_empty() {
                assert_eq!(dropped, text, "{about} became {edited:?}");
            }
            cases.push(json!({"format": format.name(), "text": edited, "expected": expected, "about": about}));
        }
    }
    assert!(cases.len() > 1000);
    let mut judge = Command::new("/usr/bin/python3");
    let mut judge = judge.args(["-c", include_str!("judge.py")]).stdin(Stdio::piped()).spawn().unwrap();
    judge.stdin.take().unwrap().write_all(json!(cases).to_string().as_bytes()).unwrap();
    assert!(judge.wait().unwrap().success(), "a parser disagrees; see above");
}
