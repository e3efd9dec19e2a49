//! The values that a simple expression may have, as far as vars and facts tell before anything is rendered.
//!
//! This is how a load learns which command `output("command:" ~ item)` follows, which file an `include` names, and
//! whether a branch can be reached.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use minijinja::Value;

use super::analysis::Analysis;
use super::budget::ITEM;
use super::guess::{Guess, MAX_STEPS};
use super::pending::is_pending;
use super::weight::Weight;
use super::{Wildcard, value};

/// More possible values than this count as unknown.
const MAX_VALUES: usize = 100_000;
/// The bytes that all estimates for one template may work through. Past it, only constants are known.
const MAX_DATA: usize = 256 << 20;

/// Why the values are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Open {
    Unknown,
    /// They depend on what is read from the world.
    World,
}

pub(super) type Estimate = Result<Vec<Value>, Open>;

/// Whether a part of a template runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Never,
    /// It may be that it never does.
    Unknown,
    /// For some state of the world, or some turn of a loop.
    Sometimes,
    Always,
}

/// What the estimates for one template share.
#[derive(Default)]
pub(super) struct Notes {
    spent: Cell<usize>,
    /// By the address of a template's analysis and the index of a branch in it.
    reaches: RefCell<HashMap<(usize, usize), Reach>>,
}

impl Notes {
    /// For when more names are known.
    pub fn forget_reaches(&self) {
        self.reaches.borrow_mut().clear();
    }

    fn spend(&self, bytes: usize) -> Result<(), Open> {
        self.spent.set(self.spent.get().saturating_add(bytes));
        if self.spent.get() < MAX_DATA { Ok(()) } else { Err(Open::Unknown) }
    }

    /// Pays for reading all of each of `values`, `times` over.
    fn read(&self, values: &[Value], times: usize) -> Result<(), Open> {
        let mut weight = Weight::default();
        let weighed = values.iter().try_for_each(|value| weight.add(value));
        self.spend(weight.bytes().saturating_mul(times.max(1)))?;
        weighed.map_err(|_| Open::Unknown)
    }
}

pub(super) struct Estimator<'a> {
    pub notes: &'a Notes,
    /// The value of a name from outside the templates; `None` if there is no such name.
    pub outer: &'a dyn Fn(&str) -> Option<Result<Value, Open>>,
    pub templates: &'a [&'a Analysis],
}

impl Estimator<'_> {
    pub fn values(&self, guess: &Guess) -> Estimate {
        self.estimate(guess, &mut { MAX_STEPS })
    }

    /// The texts that an expression may give, with whatever is not known left open. `of_var` gives those of a var
    /// whose value is not known.
    pub fn wildcards(&self, guess: &Guess, of_var: &dyn Fn(&str) -> Option<Vec<Wildcard>>) -> Vec<Wildcard> {
        self.widen(guess, of_var, &mut { MAX_STEPS })
    }

    fn widen(&self, guess: &Guess, of_var: &dyn Fn(&str) -> Option<Vec<Wildcard>>, steps: &mut usize) -> Vec<Wildcard> {
        let anything = || vec![Wildcard::any()];
        let Some(left) = steps.checked_sub(1) else { return anything() };
        *steps = left;
        let mut widen = |guess| self.widen(guess, of_var, steps);
        match guess {
            _ if let Ok(values) = self.values(guess) => values.iter().flat_map(texts_in).collect(),
            Guess::Concat(both) | Guess::Add(both) => match (widen(&both[0]), widen(&both[1])) {
                (left, right) if left.len().saturating_mul(right.len()) > MAX_VALUES => anything(),
                (left, right) => left.iter().flat_map(|a| right.iter().map(|b| a.followed_by(b))).collect(),
            },
            Guess::Any(choices) | Guess::List(choices) => choices.iter().flat_map(widen).collect(),
            Guess::Until(_, both) => both.iter().flat_map(widen).collect(),
            Guess::Get(both) if let Ok(containers) = self.values(&both[0]) => {
                containers.iter().flat_map(texts_in).collect()
            }
            Guess::Var(name) => {
                let set = self.templates.iter().filter_map(|template| template.locals.get(&**name)).flatten();
                let set: Vec<Wildcard> = set.flat_map(widen).collect();
                match (of_var(name), (self.outer)(name)) {
                    (Some(outer), _) => [set, outer].concat(),
                    (None, None) if !set.is_empty() => set,
                    (None, _) => anything(),
                }
            }
            _ => anything(),
        }
    }

    pub fn reach(&self, template: &Analysis, under: Option<usize>) -> Reach {
        let key = |index: usize| (std::ptr::from_ref(template).addr(), index);
        let mut known = self.notes.reaches.borrow_mut();
        let branches = std::iter::successors(under, |index| template.branches[*index].under);
        let new: Vec<usize> = branches.take_while(|index| !known.contains_key(&key(*index))).collect();
        let reach = |index: usize| match self.values(&template.branches[index].test) {
            Ok(values) if !values.iter().any(Value::is_true) => Reach::Never,
            Ok(values) if values.iter().all(Value::is_true) => Reach::Always,
            Ok(_) | Err(Open::Unknown) => Reach::Unknown,
            Err(Open::World) => Reach::Sometimes,
        };
        for index in new.into_iter().rev() {
            let outer = template.branches[index].under.map_or(Reach::Always, |outer| known[&key(outer)]);
            known.insert(key(index), reach(index).min(outer));
        }
        under.map_or(Reach::Always, |index| known[&key(index)])
    }

    fn estimate(&self, guess: &Guess, steps: &mut usize) -> Estimate {
        *steps = steps.checked_sub(1).ok_or(Open::Unknown)?;
        let concat = |a: &Value, b: &Value| (!a.is_undefined() && !b.is_undefined()).then(|| format!("{a}{b}").into());
        let values = match guess {
            Guess::Const(value) => return Ok(vec![value.clone()]),
            _ if self.notes.spend(ITEM).is_err() => return Err(Open::Unknown),
            Guess::Var(name) => self.name(name, steps)?,
            Guess::Macro => return Err(Open::Unknown),
            Guess::Get(both) => {
                self.cross(both, false, steps, |from, key| Some(from.get_item(key).unwrap_or_default()))?
            }
            Guess::Concat(both) => self.cross(both, true, steps, |a, b| Some(concat(a, b).unwrap_or_default()))?,
            Guess::Add(both) => self.cross(both, true, steps, |a, b| a.as_str().and(b.as_str()).and(concat(a, b)))?,
            Guess::Equal(both) => {
                self.cross(both, true, steps, |a, b| Some((value::with_booleans(a) == value::with_booleans(b)).into()))?
            }
            Guess::Until(truth, both) => self.until(*truth, both, steps)?,
            Guess::Not(of) => self.estimate(of, steps)?.iter().map(|value| (!value.is_true()).into()).collect(),
            Guess::Defined(of) => {
                self.estimate(of, steps)?.iter().map(|value| (!value.is_undefined()).into()).collect()
            }
            Guess::Each(of) => self.estimate(of, steps)?.iter().flat_map(value::items).take(MAX_VALUES + 1).collect(),
            Guess::List(items) => vec![Value::from(self.union(items.iter(), steps)?)],
            Guess::Any(choices) => self.union(choices.iter(), steps)?,
            Guess::Opaque(operands) => return Err(self.union(operands.iter(), steps).err().unwrap_or(Open::Unknown)),
        };
        self.notes.spend(values.len() * ITEM)?;
        if values.iter().any(is_pending) {
            return Err(Open::World);
        }
        if values.len() > MAX_VALUES { Err(Open::Unknown) } else { Ok(values) }
    }

    fn name(&self, name: &str, steps: &mut usize) -> Estimate {
        let mut set = self.templates.iter().filter_map(|template| template.locals.get(name)).flatten().peekable();
        match (set.peek().is_some(), (self.outer)(name)) {
            (false, None) if matches!(name, "loop" | "range" | "dict" | "namespace") => Err(Open::Unknown),
            (false, outer) => Ok(vec![outer.transpose()?.unwrap_or_default()]),
            (true, outer) => Ok(self.union(set, steps)?.into_iter().chain(outer.and_then(Result::ok)).collect()),
        }
    }

    fn until(&self, truth: bool, [first, second]: &[Guess; 2], steps: &mut usize) -> Estimate {
        let decides = |value: &Value| value.is_true() == truth;
        match (self.estimate(first, steps), self.estimate(second, steps)) {
            (Ok(first), _) if first.iter().all(decides) => Ok(first),
            (Ok(first), second) => Ok(first.into_iter().filter(decides).chain(second?).collect()),
            (Err(_), Ok(second)) if !truth && second.iter().all(decides) => Ok(second),
            // If the second is not known, it may be what keeps a branch from ever running.
            (Err(first), second) => Err(second.err().map_or(first, |second| second.min(first))),
        }
    }

    fn union<'g>(&self, guesses: impl IntoIterator<Item = &'g Guess>, steps: &mut usize) -> Estimate {
        let (mut all, mut open) = (Vec::new(), None);
        // It goes on past an unknown one, since a later one may read the world.
        for guess in guesses {
            match self.estimate(guess, steps) {
                Ok(values) => all.extend(values),
                Err(why) => open = open.max(Some(why)),
            }
        }
        open.map_or(Ok(all), Err)
    }

    /// `reads_left` is false if `join` does not look inside its first value.
    fn cross(
        &self,
        both: &[Guess; 2],
        reads_left: bool,
        steps: &mut usize,
        join: impl Fn(&Value, &Value) -> Option<Value>,
    ) -> Estimate {
        match (self.estimate(&both[0], steps), self.estimate(&both[1], steps)) {
            (Ok(left), Ok(right)) if left.len().saturating_mul(right.len()) <= MAX_VALUES => {
                self.notes.read(if reads_left { &left } else { &[] }, right.len())?;
                self.notes.read(&right, left.len())?;
                let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
                pairs.map(|(a, b)| join(a, b).ok_or(Open::Unknown)).collect()
            }
            (left, right) => Err(left.err().max(right.err()).unwrap_or(Open::Unknown)),
        }
    }
}

/// The single values in `value`, at any depth.
fn texts_in(value: &Value) -> Vec<Wildcard> {
    match value::pairs(value) {
        Some(pairs) => pairs.flat_map(|(_, item)| texts_in(&item)).collect(),
        None if value::is_list(value) => value::items(value).flat_map(|item| texts_in(&item)).collect(),
        None if is_pending(value) => vec![Wildcard::any()],
        None => value::text(value).iter().map(|text| Wildcard::exactly(text)).collect(),
    }
}
