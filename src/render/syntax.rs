//! How a template's text is read: its markers, its rules for whitespace, and the `#jinja2:` line that may change them.

use minijinja::machinery::{self, ast};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Error, Value};

use super::{Dialect, value};
use crate::source::did_you_mean;

const HEADER: &str = "#jinja2:";
const MARKERS: [&str; 6] = ["{{", "}}", "{%", "%}", "{#", "#}"];
/// What a header may set. The first six are in the order of [`MARKERS`].
const SETTINGS: [&str; 12] = [
    "variable_start_string",
    "variable_end_string",
    "block_start_string",
    "block_end_string",
    "comment_start_string",
    "comment_end_string",
    "line_statement_prefix",
    "line_comment_prefix",
    "newline_sequence",
    "trim_blocks",
    "lstrip_blocks",
    "keep_trailing_newline",
];
const CLASH: &str = "values, statements and comments each need a start of their own";

/// Pairs of markers: for values, then for statements, then for comments. Those not given are Jinja's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Delimiters(pub(super) Vec<String>);

impl Delimiters {
    pub fn new(words: &[String]) -> Result<Self, String> {
        let markers = Self(words.iter().flat_map(|word| word.split_whitespace()).map(str::to_owned).collect());
        if !matches!(markers.0.len(), 2 | 4 | 6) {
            return Err(
                r#"give a start and an end for values, then perhaps for statements and comments: ["[[", "]]"]"#.into(),
            );
        }
        Syntax::new(&markers, Dialect::Default).config().map_err(|_| CLASH)?;
        Ok(markers)
    }

    pub(super) fn marker(&self, index: usize) -> &str {
        self.0.get(index).map_or(MARKERS[index], String::as_str)
    }

    /// Whether `text` holds a value or a statement.
    pub fn are_in(&self, text: &str) -> bool {
        text.contains(self.marker(0)) || text.contains(self.marker(2))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Syntax {
    pub dialect: Dialect,
    pub delimiters: Delimiters,
    line_statement: Option<String>,
    line_comment: Option<String>,
    /// What the line ends of the template's own text become; `None` keeps them.
    pub newline: Option<&'static str>,
    trim_blocks: bool,
    lstrip_blocks: bool,
    keep_trailing_newline: bool,
}

impl Syntax {
    pub fn new(delimiters: &Delimiters, dialect: Dialect) -> Self {
        let is_ansible = dialect == Dialect::Ansible;
        Self {
            dialect,
            delimiters: delimiters.clone(),
            line_statement: None,
            line_comment: None,
            newline: is_ansible.then_some("\n"),
            trim_blocks: is_ansible,
            lstrip_blocks: false,
            keep_trailing_newline: !is_ansible,
        }
    }

    /// The syntax of `text`, and the offset at which the template starts, after its header if it has one.
    pub fn of(&self, text: &str) -> Result<(Self, usize), String> {
        let mut syntax = self.clone();
        let Some(rest) = text.strip_prefix(HEADER) else {
            // Ansible leaves text without any marker as it is.
            if self.dialect == Dialect::Ansible
                && self.line_statement.is_none()
                && !self.delimiters.are_in(text)
                && !text.contains(self.delimiters.marker(4))
                && text.contains('\r')
            {
                syntax.newline = None;
                syntax.keep_trailing_newline = true;
            }
            return Ok((syntax, 0));
        };
        let line = rest.split_inclusive('\n').next().unwrap_or_default();
        if line.len() > 1024 {
            return Err("it is longer than the limit of 1024 bytes".to_owned());
        }
        for setting in line.split(',').filter(|setting| !setting.trim().is_empty()) {
            let (name, value) = setting.split_once(':').ok_or("write each setting as `name: value`")?;
            syntax.set(name.trim(), &literal(value.trim()))?;
        }
        syntax.config().map_err(|_| CLASH)?;
        Ok((syntax, HEADER.len() + line.len()))
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let text = || value.as_str().filter(|text| !text.is_empty()).ok_or(format!("`{name}` takes text in quotes"));
        let flag = || value::boolean(&value.to_string()).ok_or(format!("`{name}` takes True or False"));
        match (name, SETTINGS.iter().position(|known| *known == name)) {
            (_, Some(index @ ..6)) => {
                self.delimiters.0 = (0..6).map(|index| self.delimiters.marker(index).to_owned()).collect();
                self.delimiters.0[index] = text()?.to_owned();
            }
            ("line_statement_prefix", _) => self.line_statement = text().ok().map(str::to_owned),
            ("line_comment_prefix", _) => self.line_comment = text().ok().map(str::to_owned),
            ("newline_sequence", _) => {
                let known = ["\n", "\r\n", "\r"].into_iter().find(|known| value.as_str() == Some(known));
                self.newline = Some(known.ok_or(r"`newline_sequence` takes '\n', '\r\n' or '\r'")?);
            }
            ("trim_blocks", _) => self.trim_blocks = flag()?,
            ("lstrip_blocks", _) => self.lstrip_blocks = flag()?,
            ("keep_trailing_newline", _) => self.keep_trailing_newline = flag()?,
            _ => {
                let help = did_you_mean(name, SETTINGS).unwrap_or_else(|| format!("it has {}", SETTINGS.join(", ")));
                return Err(format!("it has no setting `{name}`; {help}"));
            }
        }
        Ok(())
    }

    pub fn config(&self) -> Result<SyntaxConfig, Error> {
        let marker = |index| self.delimiters.marker(index).to_owned();
        let mut builder = SyntaxConfig::builder();
        builder
            .variable_delimiters(marker(0), marker(1))
            .block_delimiters(marker(2), marker(3))
            .comment_delimiters(marker(4), marker(5))
            .trim_blocks(self.trim_blocks)
            .lstrip_blocks(self.lstrip_blocks)
            .keep_trailing_newline(self.keep_trailing_newline);
        if let Some(prefix) = &self.line_statement {
            builder.line_statement_prefix(prefix.clone());
        }
        if let Some(prefix) = &self.line_comment {
            builder.line_comment_prefix(prefix.clone());
        }
        builder.build()
    }
}

/// A constant as Jinja writes it, or else the word itself, so that `yes` and `TRUE` are understood too.
fn literal(text: &str) -> Value {
    let is_simple = text.len() < 64 && !text.starts_with(['(', '[', '{']);
    match is_simple.then(|| machinery::parse_expr(text)) {
        Some(Ok(ast::Expr::Const(constant))) => constant.value.clone(),
        _ => value::boolean(text).map_or(Value::UNDEFINED, Value::from),
    }
}
