//! Filters that take paths and URLs apart as text, as Python does. None of them looks at the disk or the network.

use minijinja::Value;

use super::call::{Call, Entry};
use super::support::tuple;
use crate::render::budget::{self, ITEM, Outcome, invalid};

pub(super) const FILTERS: &[Entry] = &[
    ("basename", |call| Ok(split(&call.only_text()?, &['/']).1.into())),
    ("dirname", |call| Ok(split(&call.only_text()?, &['/']).0.into())),
    ("win_basename", |call| Ok(split(&call.only_text()?, &['/', '\\']).1.into())),
    ("win_dirname", |call| Ok(split(&call.only_text()?, &['/', '\\']).0.into())),
    ("splitext", split_extension),
    ("path_join", join),
    ("normpath", |call| {
        let path = call.only_text()?;
        Ok(joined(path.starts_with('/'), &normal(&path)?))
    }),
    ("relpath", relative),
    ("commonpath", common),
    ("urlsplit", split_url),
];

/// The directory and the last name. A root keeps its separator.
fn split<'p>(path: &'p str, separators: &[char]) -> (&'p str, &'p str) {
    let (directory, name) = path.split_at(path.rfind(separators).map_or(0, |at| at + 1));
    let trimmed = directory.trim_end_matches(separators);
    let is_root = trimmed.is_empty() || (separators.len() > 1 && trimmed.ends_with(':'));
    (if is_root { directory } else { trimmed }, name)
}

fn split_extension(call: &mut Call) -> Outcome {
    let path = call.only_text()?;
    let name = split(&path, &['/']).1.trim_start_matches('.');
    let extension = name.rfind('.').map_or(0, |at| name.len() - at);
    Ok(tuple(<[&str; 2]>::from(path.split_at(path.len() - extension)).map(Value::from)))
}

fn join(call: &mut Call) -> Outcome {
    call.take([])?;
    if call.value.as_str().is_some() {
        return Ok(call.value.clone());
    }
    let path: std::path::PathBuf = call.subject().items()?.iter().map(Value::to_string).collect();
    Ok(Value::from(path.to_string_lossy().into_owned()))
}

/// The names in a path, with `.` and `..` worked out.
fn normal(path: &str) -> Outcome<Vec<&str>> {
    budget::make(path.matches('/').count(), ITEM)?;
    let mut names = Vec::new();
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name != ".." || (names.pop_if(|last| *last != "..").is_none() && !path.starts_with('/')) {
            names.push(name);
        }
    }
    Ok(names)
}

fn joined(is_absolute: bool, names: &[&str]) -> Value {
    match (is_absolute, names) {
        (true, _) => Value::from(format!("/{}", names.join("/"))),
        (false, []) => Value::from("."),
        (false, _) => Value::from(names.join("/")),
    }
}

fn shared(a: &[&str], b: &[&str]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

fn relative(call: &mut Call) -> Outcome {
    let start = call.take(["start"])?[0].text()?;
    let path = call.subject().text()?;
    if start.starts_with('/') != path.starts_with('/') {
        return Err(invalid("`relpath` takes two absolute paths, or two relative ones"));
    }
    let start = normal(&start)?;
    let path = normal(&path)?;
    let shared = shared(&start, &path);
    Ok(joined(false, &[&vec![".."; start.len() - shared], &path[shared..]].concat()))
}

fn common(call: &mut Call) -> Outcome {
    call.take([])?;
    let paths: Vec<String> = call.subject().items()?.iter().map(Value::to_string).collect();
    let first = paths.first().ok_or_else(|| invalid("`commonpath` takes at least one path"))?;
    let mut names = normal(first)?;
    for path in &paths {
        names.truncate(shared(&names, &normal(path)?));
    }
    Ok(if names.is_empty() && !first.starts_with('/') { "".into() } else { joined(first.starts_with('/'), &names) })
}

/// A URL parser would refuse or tidy what this must give back as it was written.
fn split_url(call: &mut Call) -> Outcome {
    let [wanted] = call.take(["query"])?;
    let url = call.subject().text()?;
    let (rest, fragment) = url.split_once('#').unwrap_or((&url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    };
    let (scheme, rest) = rest.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", rest));
    let (location, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    let (login, host) = location.rsplit_once('@').map_or((None, location), |(login, host)| (Some(login), host));
    let (host, port) = match host.strip_prefix('[').and_then(|host| host.split_once(']')) {
        Some((host, rest)) => (host, rest.trim_start_matches(':')),
        None => host.split_once(':').unwrap_or((host, "")),
    };
    let port = (!port.is_empty()).then(|| port.parse::<u16>()).transpose();
    let parts = [
        ("fragment", Value::from(fragment)),
        ("hostname", Value::from((!host.is_empty()).then(|| host.to_lowercase()))),
        ("netloc", Value::from(location)),
        ("password", Value::from(login.and_then(|login| Some(login.split_once(':')?.1)))),
        ("path", Value::from(path)),
        ("port", Value::from(port.map_err(|_| invalid("the URL's port is not a number up to 65535"))?)),
        ("query", Value::from(query)),
        ("scheme", Value::from(scheme.to_lowercase())),
        ("username", Value::from(login.and_then(|login| login.split(':').next()))),
    ];
    match wanted.text_or("")?.as_str() {
        "" => Ok(Value::from_pairs(parts)),
        wanted => {
            let part = parts.into_iter().find(|(name, _)| *name == wanted);
            part.map(|(_, part)| part).ok_or_else(|| invalid(format!("a URL has no part called {wanted:?}")))
        }
    }
}
