//! Printing what changes between two sites or two revisions: as text, as Markdown or as JSON.

mod layout;
mod markdown;
mod terminal;

use serde::Serialize;

use super::Context;
use super::failure::{Exit, Result};
use super::output;
use crate::preview::{Difference, FleetDifference};
use layout::Block;

#[derive(Serialize)]
struct Labelled<'a, T> {
    old: &'a str,
    new: &'a str,
    #[serde(flatten)]
    found: &'a T,
}

/// For one node.
pub fn show(cx: &Context, difference: &Difference, old: &str, new: &str, markdown: bool) -> Result {
    print(cx, &Labelled { old, new, found: difference }, markdown, || layout::of_node(difference, old, new))
}

pub fn show_fleet(cx: &Context, found: &FleetDifference, [old, new]: [&str; 2], markdown: bool) -> Result {
    print(cx, &Labelled { old, new, found }, markdown, || layout::of_fleet(found, old, new))
}

fn print<'a>(cx: &Context, data: &impl Serialize, markdown: bool, blocks: impl FnOnce() -> Vec<Block<'a>>) -> Result {
    if markdown && !cx.json {
        return output::emit(markdown::write(&blocks()).as_bytes()).map(|_| Exit::Done);
    }
    cx.show(data, |text, _| terminal::write(text, &blocks()))
}
