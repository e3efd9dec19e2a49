//! Filters that lay out, quote and escape text.

use minijinja::Value;
use minijinja::value::Kwargs;
use minijinja_contrib::filters as contrib;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::call::{Argument, Call, Entry};
use super::collections;
use crate::render::budget::{self, ITEM, Outcome, invalid};
use crate::render::value;

pub(super) const FILTERS: &[Entry] = &[
    ("comment", comment),
    ("quote", quote),
    ("center", padded),
    ("truncate", truncate),
    ("wordwrap", wrap),
    ("wordcount", |call| {
        let text = call.only_text()?;
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        Ok(Value::from(words.filter(|word| !word.is_empty()).count()))
    }),
    ("striptags", |call| Ok(Value::from(contrib::striptags(call.only_text()?)))),
    ("forceescape", |call| {
        budget::make(call.weight.bytes(), 5)?;
        Ok(Value::from_safe_string(escaped(&call.only_text()?)))
    }),
    ("xmlattr", xml_attributes),
    ("urlencode", url_encode),
    ("urldecode", |call| {
        let text = call.only_text()?.replace('+', " ");
        Ok(Value::from(percent_encoding::percent_decode_str(&text).decode_utf8_lossy().into_owned()))
    }),
];

/// The name of each style of comment, with its first line, the start of each line of text, and its last line.
const COMMENT_STYLES: [(&str, [&str; 3]); 5] = [
    ("plain", ["", "# ", ""]),
    ("erlang", ["", "% ", ""]),
    ("c", ["", "// ", ""]),
    ("cblock", ["/*", " * ", " */"]),
    ("xml", ["<!--", " - ", "-->"]),
];

fn comment(call: &mut Call) -> Outcome {
    let [style, decoration, first, last, above, above_count, below, below_count, newline] = call.take([
        "style",
        "decoration",
        "beginning",
        "end",
        "prefix",
        "prefix_count",
        "postfix",
        "postfix_count",
        "newline",
    ])?;
    let style = style.text_or("plain")?;
    let usual = COMMENT_STYLES.iter().find(|(name, _)| *name == style);
    let (_, usual) = usual.ok_or_else(|| invalid("the styles of `comment` are plain, c, cblock, erlang and xml"))?;
    let newline = newline.text_or("\n")?;
    let decoration = decoration.text_or(usual[1])?;
    let bare = decoration.trim_end();
    let mut out = String::new();
    let mut count = 0;
    let mut line = |parts: &[&str]| {
        budget::read(ITEM)?;
        budget::append(&mut out, if count > 0 { &newline } else { "" })?;
        count += 1;
        parts.iter().try_for_each(|part| budget::append(&mut out, part))
    };
    Some(first.text_or(usual[0])?).filter(|first| !first.is_empty()).map_or(Ok(()), |first| line(&[&first]))?;
    let above = above.text_or(bare)?;
    for _ in 0..if above.is_empty() { 0 } else { above_count.count_or(1)? } {
        line(&[if above == newline { "" } else { &above }])?;
    }
    let text = call.subject().text()?;
    let mut lines = text.split(&newline).peekable();
    while let Some(text) = lines.next() {
        line(&[if text.is_empty() && lines.peek().is_some() { bare } else { &decoration }, text])?;
    }
    let below = below.text_or(bare)?;
    for _ in 0..below_count.count_or(1)? {
        line(&[&below])?;
    }
    Some(last.text_or(usual[2])?).filter(|last| !last.is_empty()).map_or(Ok(()), |last| line(&[&last]))?;
    Ok(Value::from(out))
}

/// Both dialects quote for a shell, but not with the same bytes.
fn quote(call: &mut Call) -> Outcome {
    call.take([])?;
    budget::make(call.weight.bytes(), 5)?;
    if !call.is_ansible() {
        let quoted = value::text(&call.value).and_then(|text| Some(shlex::try_quote(&text).ok()?.into_owned()));
        return quoted.map(Value::from).ok_or_else(|| invalid("only text with no NUL can be quoted"));
    }
    let text = call.subject().text_or("")?;
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_@%+=:,./-".contains(letter);
    let is_plain = !text.is_empty() && text.chars().all(is_plain);
    Ok(Value::from(if is_plain { text } else { format!("'{}'", text.replace('\'', r#"'"'"'"#)) }))
}

/// `center`, `ljust`, `rjust` and `zfill`.
pub(super) fn padded(call: &mut Call) -> Outcome {
    let [width, filler] = call.take(["width", "fillchar"])?;
    let text = call.subject().text()?;
    let filler = filler.text_or(if call.name == "zfill" { "0" } else { " " })?;
    let width = width.count_or(80)?;
    let room = width.saturating_sub(text.chars().count());
    budget::make(room, filler.len())?;
    let before = match call.name {
        "ljust" => 0,
        "center" => room / 2 + (room & width & 1),
        _ => room,
    };
    let (sign, text) = text.split_at(usize::from(call.name == "zfill" && text.starts_with(['-', '+'])));
    Ok(Value::from([sign, &filler.repeat(before), text, &filler.repeat(room - before)].concat()))
}

fn truncate(call: &mut Call) -> Outcome {
    let arguments = call.take(["length", "killwords", "end", "leeway"])?;
    let given = arguments.iter().filter_map(|argument| Some((argument.name, argument.given()?.clone())));
    let text = Value::from(call.subject().text()?);
    contrib::truncate(call.state, &text, Kwargs::from_iter(given))
}

fn wrap(call: &mut Call) -> Outcome {
    let [width, breaks_words, separator, at_hyphens] =
        call.take(["width", "break_long_words", "wrapstring", "break_on_hyphens"])?;
    let splitter = match at_hyphens.flag_or(true) {
        true => textwrap::WordSplitter::HyphenSplitter,
        false => textwrap::WordSplitter::NoHyphenation,
    };
    let options = textwrap::Options::new(width.count_or(79)?.max(1))
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit)
        .break_words(breaks_words.flag_or(true))
        .word_splitter(splitter);
    let separator = separator.text_or("\n")?;
    let text = call.subject().text()?;
    budget::make(text.len(), 2 * ITEM)?;
    let mut wrapped = String::new();
    for (index, line) in text.lines().flat_map(|line| textwrap::wrap(line, &options)).enumerate() {
        budget::append(&mut wrapped, if index > 0 { &separator } else { "" })?;
        wrapped.push_str(&line);
    }
    Ok(Value::from(wrapped))
}

/// For HTML and XML, with the entities that Jinja uses.
pub(super) fn escaped(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&#34;"), ('\'', "&#39;")];
    entities.iter().fold(text.to_owned(), |text, (letter, entity)| text.replace(*letter, entity))
}

fn text_of(call: &Call, value: Value) -> Outcome<String> {
    Argument { value: Some(value), ..call.subject() }.text()
}

fn xml_attributes(call: &mut Call) -> Outcome {
    let [leading_space] = call.take(["autospace"])?;
    budget::make(call.weight.bytes(), 5)?;
    let mut out = String::new();
    for (name, value) in call.subject().pairs()?.into_iter().filter(|(_, value)| !value.is_none()) {
        let name = text_of(call, name)?;
        if name.contains(|letter: char| letter.is_whitespace() || "/>=".contains(letter)) {
            return Err(invalid(format!("{name:?} cannot be the name of an attribute")));
        }
        out += &format!(" {}=\"{}\"", escaped(&name), escaped(&text_of(call, value)?));
    }
    Ok(Value::from(if leading_space.flag_or(true) { &out } else { out.trim_start() }))
}

fn url_encode(call: &mut Call) -> Outcome {
    const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.').remove(b'-').remove(b'~');
    const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
    call.take([])?;
    budget::make(call.weight.bytes(), 3)?;
    if call.value.as_object().is_none() {
        return Ok(Value::from(utf8_percent_encode(&call.only_text()?, IN_PATH).to_string()));
    }
    call.rest = vec![call.value.clone()];
    let encoded = |part| text_of(call, part).map(|text| utf8_percent_encode(&text, IN_QUERY).to_string());
    let mut pairs = Vec::new();
    for (name, value) in collections::entries(call)? {
        pairs.push(format!("{}={}", encoded(name)?, encoded(value)?));
    }
    Ok(Value::from(pairs.join("&").replace("%20", "+")))
}
