//! The fields of a `line`, checked and parsed.

use std::path::PathBuf;

use regex::bytes::Regex;

use super::patch::{Markers, Scope};
use super::rule::Rule;
use super::text::block_of;
use crate::model::{Field, FieldError, Fields, Shape};
use crate::resource::program::{VALIDATE, Validator};
use crate::resource::{Cx, path};

pub const KIND: &str = "line";
pub const FIELDS: &[Field] = &[
    path::STATE,
    Field::new("path", Shape::Text, "The absolute path of the file."),
    Field::new("line", Shape::Text, "One whole line, or several in a row."),
    Field::new("match", Shape::Text, "A regular expression for the lines that this one replaces."),
    Field::new("replace", Shape::Text, "In place of `line`: what each match of `match` becomes, with \\1 for a group."),
    Field::new("below", Shape::Text, "A regular expression. Only the lines below its first match are looked at."),
    Field::new("above", Shape::Text, "A regular expression. Only the lines above its next match are looked at."),
    Field::new("markers", Shape::Text, "The file's comment sign. The block is kept between two comment lines."),
    VALIDATE,
];

#[derive(Debug)]
pub struct Spec {
    pub path: PathBuf,
    pub rule: Rule,
    pub validator: Option<Validator>,
    /// About a declaration that works, but may not mean what its author thinks.
    pub warning: Option<&'static str>,
}

/// The lines of the site that are to be present, unless they read the world.
pub fn declared_lines<'a>(cx: &Cx<'a>) -> impl Iterator<Item = &'a Spec> {
    let specs = cx.site.of_kind(KIND).into_iter().filter_map(|(_, resource)| resource?.spec::<Spec>());
    specs.filter(|spec| !spec.rule.absent)
}

pub fn declared_path(fields: &Fields) -> Result<String, FieldError> {
    let typed = fields.text("path").ok_or_else(|| FieldError::whole("a line needs the `path` of its file"))?;
    path::canonical(typed).map_err(|cause| FieldError::at("path", cause))
}

pub fn combinations(fields: &Fields) -> Vec<FieldError> {
    let may_be_absent = fields.has("state") && fields.text("state") != Some("present");
    let error = if !fields.has("replace") {
        let enough = fields.has("line") || may_be_absent && (fields.has("match") || fields.has("markers"));
        (!enough).then(|| {
            FieldError::whole("a line needs `line`; `match` goes without it only with `replace` or `state: absent`")
        })
    } else if let Some(other) = ["line", "markers"].into_iter().find(|other| fields.has(other)) {
        Some(FieldError::at(
            "replace",
            format!("`replace` rewrites the lines that are there, so it cannot go with `{other}`"),
        ))
    } else if path::is_absent(fields) {
        Some(FieldError::at("replace", "`replace` cannot go with `state: absent`; remove the resource to take it back"))
    } else {
        (!fields.has("match"))
            .then(|| FieldError::at("replace", "`replace` needs `match`, which finds what to rewrite"))
    };
    Vec::from_iter(error)
}

pub fn parse(label: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
    let mut errors = combinations(fields);
    let path = declared_path(fields).map_err(|error| errors.push(error)).unwrap_or_default().into();
    for field in ["line", "match", "below", "above"].into_iter().filter(|field| fields.text(field) == Some("")) {
        errors.push(FieldError::at(field, format!("`{field}` is empty; give it text, or leave the field out")));
    }
    let [pattern, below, above] = ["match", "below", "above"].map(|field| regex(fields, field, &mut errors));
    let markers = fields.text("markers").and_then(|sign| markers(sign, label).map_err(|it| errors.push(it)).ok());
    let replacement = fields.text("replace").zip(pattern.as_ref()).and_then(|(typed, pattern)| {
        replacement(typed, pattern).map_err(|cause| errors.push(FieldError::at("replace", cause))).ok()
    });
    let mut block = block_of(fields.text("line").unwrap_or_default().as_bytes());
    if let Some(Markers { begin, end }) = &markers {
        if block.iter().any(|line| [begin.as_bytes(), end.as_bytes()].contains(&line.trim_ascii())) {
            errors.push(FieldError::at("line", "`line` holds one of its own markers, which Holdfast adds by itself"));
        }
        block.insert(0, begin.clone().into_bytes().into());
        block.push(end.clone().into_bytes().into());
    }
    for (field, bound) in [("below", &below), ("above", &above)] {
        if bound.as_ref().is_some_and(|bound| !bound.as_str().is_empty() && block.iter().any(|it| bound.is_match(it))) {
            let cause =
                format!("`{field}` matches this resource's own lines, which could then never be inside its range");
            errors.push(FieldError::at(field, cause));
        }
    }
    let typed = |field| fields.text(field).map(str::to_owned);
    let scope = Scope { below: typed("below"), above: typed("above"), markers };
    let warning = warning(fields, pattern.as_ref());
    let bounds = below.into_iter().chain(above).collect();
    let rule = Rule { absent: path::is_absent(fields), block, pattern, replacement, scope, bounds };
    let validator = Validator::parse(fields, &mut errors);
    path::verdict(errors).map(|()| Spec { path, rule, validator, warning })
}

fn regex(fields: &Fields, field: &'static str, errors: &mut Vec<FieldError>) -> Option<Regex> {
    let refuse = |error: regex::Error| {
        let cause = error.to_string();
        let cause = cause.rsplit("error: ").next().unwrap_or_default();
        errors.push(FieldError::at(field, format!("this is not a regular expression: {cause}")));
    };
    Regex::new(fields.text(field)?).map_err(refuse).ok()
}

fn markers(sign: &str, label: &str) -> Result<Markers, FieldError> {
    let (open, close) = match sign.split_whitespace().collect::<Vec<_>>()[..] {
        // A sign made of letters exists, but `true` is somebody taking the field for a switch.
        [open] if !["true", "false", "yes", "no", "on", "off"].contains(&&*open.to_lowercase()) => (open, ""),
        [open, close] => (open, close),
        _ => {
            return Err(FieldError::at(
                "markers",
                "`markers` takes the file's comment sign, such as \"#\" or \"<!-- -->\"",
            ));
        }
    };
    let marker = |word| format!("{open} {word} holdfast {} {close}", label.trim()).trim_end().to_owned();
    Ok(Markers { begin: marker("BEGIN"), end: marker("END") })
}

/// Translates `\1` and `\g<name>` into the notation of the regex crate, in which a dollar sign is special.
fn replacement(typed: &str, pattern: &Regex) -> Result<String, String> {
    let mut translated = String::new();
    let mut rest = typed;
    while let Some((plain, escape)) = rest.split_once('\\') {
        translated += &plain.replace('$', "$$");
        let named = escape.strip_prefix("g<").and_then(|escape| escape.split_once('>'));
        let numbered = escape.split_at_checked(1).filter(|(digit, _)| digit.parse::<u8>().is_ok());
        if let Some((group, after)) = named.or(numbered) {
            let exists = group.parse().is_ok_and(|number: usize| number < pattern.captures_len());
            if !exists && !pattern.capture_names().any(|name| name == Some(group)) {
                return Err(format!("`replace` uses the group {group}, which `match` does not have"));
            }
            translated += &format!("${{{group}}}");
            rest = after;
        } else {
            translated.push(match escape.chars().next() {
                Some('\\') => '\\',
                Some('t') => '\t',
                Some('n') => '\n',
                _ => return Err(r"`replace` knows \1 to \9, \g<name>, \t and \n; write \\ for a backslash".into()),
            });
            rest = &escape[1..];
        }
    }
    Ok(translated + &rest.replace('$', "$$"))
}

fn warning(fields: &Fields, pattern: Option<&Regex>) -> Option<&'static str> {
    let groups = pattern?.captures_len();
    let refers = |field, sign: char, groups: usize| {
        let mut after_signs = fields.text(field).unwrap_or_default().split(sign).skip(1);
        after_signs.any(|after| {
            let digit = after.trim_start_matches("g<").trim_start_matches('{').chars().next();
            digit.and_then(|digit| digit.to_digit(10)).is_some_and(|group| (1..groups).contains(&(group as usize)))
        })
    };
    if refers("line", '\\', groups.max(2)) {
        Some(r"`line` is written as it is, so \1 in it does not stand for a group of `match`; use `replace` for that")
    } else {
        refers("replace", '$', groups)
            .then_some(r"$1 in `replace` is written as it is; write \1 for a group of `match`")
    }
}
