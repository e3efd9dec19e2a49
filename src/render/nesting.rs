//! How deep a template's syntax goes, and a stack that is large enough for it.
//!
//! Parsing, compiling and dropping a syntax tree all recurse, and each `elif` or operator of a chain is one level more.
//! The depth is therefore bounded from the tokens, before there is a tree. The work then runs on a stack that fits that
//! depth, so the outcome does not depend on the thread or the build.

use std::ops::Range;

use minijinja::machinery::{self, Token};
use minijinja::syntax::SyntaxConfig;

const MAX_DEPTH: usize = 10_000;
const MAX_TOKENS: usize = 2_000_000;
/// Every call of a macro takes time for each block.
const MAX_BLOCKS: usize = 1_000;
/// Every use of a name takes time for each letter.
pub(super) const MAX_NAME: usize = 1_024;
/// As MiniJinja counts it: a loop or a block is 1, a call of a macro 6, and an include 10.
pub(super) const MAX_RECURSION: usize = 400;

/// These are several times what an unoptimised build takes. A stack only costs memory as far as it is used.
const STACK_FOR_VALUES: usize = 3 << 19;
const STACK_PER_LEVEL: usize = 12 << 10;
const STACK_FOR_BRACKETS: usize = 8 << 20;
const STACK_FOR_RECURSION: usize = MAX_RECURSION * (128 << 10);
/// A template that is no deeper than this fits in [`STACK_FOR_VALUES`].
const SHALLOW: usize = 24;

/// The bytes of stack that it takes to parse, compile and render a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stack(usize);

impl Stack {
    /// For what nests no deeper than a value may.
    pub const SMALL: Self = Self(STACK_FOR_VALUES);

    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        stacker::maybe_grow(self.0, self.0 + STACK_FOR_VALUES, work)
    }

    /// For a template that includes one which needs `included`, perhaps at the bottom of a recursion.
    pub fn including(self, included: Self) -> Self {
        self.max(Self(included.0 + STACK_FOR_RECURSION))
    }
}

/// The expression between one pair of brackets, or in a whole tag.
#[derive(Default)]
struct Level {
    /// Operators since the last comma.
    chain: usize,
    /// The depth of the deepest bracket since the last comma.
    inner: usize,
    /// The depth of the deepest item before the last comma.
    earlier: usize,
}

impl Level {
    fn depth(&self) -> usize {
        self.earlier.max(self.chain + self.inner)
    }
}

/// Fails with the place at which a limit is passed. A malformed template is left for the parser to explain.
pub(super) fn measure(text: &str, syntax: SyntaxConfig) -> Result<Stack, (Range<usize>, String)> {
    let mut level = Level::default();
    let mut outer_levels = Vec::new();
    // For each statement that is open, the depth around it.
    let mut open = Vec::new();
    let mut statements = 0;
    let mut deepest = 0;
    let mut blocks = 0;
    let mut recurses = false;
    let mut starts_statement = false;
    for (count, (token, span)) in machinery::tokenize(text, false, syntax).map_while(Result::ok).enumerate() {
        let past = |limit: usize, what: &str| {
            let range = span.start_offset as usize..span.end_offset as usize;
            Err((range, format!("the template passes the limit of {limit} {what}")))
        };
        match token {
            Token::Ident(name) if name.len() > MAX_NAME => return past(MAX_NAME, "bytes in a name"),
            Token::Ident(keyword) if starts_statement => {
                match keyword {
                    "if" | "for" => open.push(statements),
                    "endif" | "endfor" => statements = open.pop().unwrap_or(0),
                    _ => {}
                }
                statements += usize::from(matches!(keyword, "if" | "elif" | "for"));
                blocks += usize::from(keyword == "block");
                recurses |= matches!(keyword, "macro" | "call" | "block" | "include" | "import" | "from" | "extends");
                // The parser bounds how deep the other statements nest, so it is enough to know that there are some.
                deepest +=
                    usize::from(matches!(keyword, "with" | "filter" | "autoescape" | "set") && deepest <= SHALLOW);
            }
            Token::Ident("and" | "or" | "not" | "if" | "is" | "in") => level.chain += 1,
            Token::Ident(_) | Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Float(_) => {}
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                level.chain += 1;
                outer_levels.push(std::mem::take(&mut level));
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                let inner = level.depth();
                level = outer_levels.pop().unwrap_or_default();
                level.inner = level.inner.max(inner);
            }
            Token::Comma => level = Level { earlier: level.depth(), ..Level::default() },
            Token::VariableStart | Token::BlockStart | Token::TemplateData(_) => {
                level = Level::default();
                outer_levels.clear();
            }
            _ => level.chain += 1,
        }
        starts_statement = matches!(token, Token::BlockStart);
        deepest = deepest.max(statements + outer_levels.len() + level.depth());
        if deepest > MAX_DEPTH {
            return past(MAX_DEPTH, "`elif` branches and operators in one chain");
        } else if blocks > MAX_BLOCKS {
            return past(MAX_BLOCKS, "blocks");
        } else if count >= MAX_TOKENS {
            return past(MAX_TOKENS, "names, values and operators");
        }
    }
    let for_syntax = if deepest > SHALLOW { STACK_FOR_BRACKETS + deepest * STACK_PER_LEVEL } else { 0 };
    Ok(Stack(STACK_FOR_VALUES + for_syntax + if recurses { STACK_FOR_RECURSION } else { 0 }))
}
