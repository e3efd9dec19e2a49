//! The size of a value, which is checked and paid for before anything walks it.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::budget::{ITEM, MAX_BYTES, MAX_ITEMS, Outcome, invalid, make, read, too_large};
use super::{mutable, pending, value};

const MAX_DEPTH: usize = 128;

/// How much there is in a value. A part that it holds twice counts twice.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weight {
    pub items: usize,
    pub text: usize,
    pub depth: usize,
    pub has_mutable: bool,
    pub has_undefined: bool,
    pub has_pending: bool,
}

impl Weight {
    pub fn bytes(&self) -> usize {
        self.items * ITEM + self.text
    }

    /// Adds a value. It stops as soon as the sum is past a limit, so a value that holds itself does no harm.
    pub fn add(&mut self, value: &Value) -> Outcome<()> {
        self.visit(value, 0)
    }

    fn visit(&mut self, value: &Value, depth: usize) -> Outcome<()> {
        self.items += 1;
        self.text += value.as_bytes().map_or(0, <[u8]>::len);
        self.depth = self.depth.max(depth);
        if self.items > MAX_ITEMS || self.text > MAX_BYTES {
            return Err(too_large());
        }
        if depth >= MAX_DEPTH {
            return Err(invalid(format!("a value holds itself, or is nested past the limit of {MAX_DEPTH} levels")));
        }
        self.has_undefined |= value.is_undefined();
        let Some(object) = value.as_object() else { return value::valid(value) };
        let is_mutable = mutable::is_mutable(value);
        self.has_mutable |= is_mutable;
        match value.kind() {
            ValueKind::Map => {
                for (key, item) in object.try_iter_pairs().into_iter().flatten() {
                    self.visit(&key, depth + 1)?;
                    self.visit(&item, depth + 1)?;
                }
                // An imported template is a map of what it defines, and prints as its output.
                if !is_mutable && !self.has_mutable && !value::is_plain_map(value) {
                    self.text += value.to_string().len();
                }
            }
            ValueKind::Plain if pending::is_pending(value) => self.has_pending = true,
            ValueKind::Plain => self.text += value.to_string().len(),
            _ => {
                for item in value::items(value) {
                    self.visit(&item, depth + 1)?;
                }
            }
        }
        Ok(())
    }
}

/// Pays for reading all of `value`, and gives it in a form that cannot change and is safe to walk.
pub(super) fn whole(value: &Value) -> Outcome {
    weighed(value).map(|(value, _)| value)
}

pub(super) fn weighed(value: &Value) -> Outcome<(Value, Weight)> {
    let mut weight = Weight::default();
    weight.add(value)?;
    read(weight.bytes())?;
    if !weight.has_mutable {
        return Ok((value.clone(), weight));
    }
    make(weight.items, ITEM)?;
    Ok((mutable::fixed_copy(value), weight))
}
