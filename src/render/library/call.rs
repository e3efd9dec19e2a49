//! One call of a filter, a test, a function or a method, with its arguments bound as Python binds them.

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};

use super::support::{defined, keywords, number_in, undefined_part};
use crate::render::budget::{self, ITEM, Outcome, invalid};
use crate::render::weight::{Weight, weighed};
use crate::render::{Dialect, print, value};
use crate::source::did_you_mean;

pub(super) type Operation = fn(&mut Call) -> Outcome;
pub(super) type Entry = (&'static str, Operation);

/// What is done with the arguments before a row runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arguments {
    /// Nothing at all.
    Unchecked,
    /// The row does not look inside their items, or pays as it does.
    Surface,
    /// They are weighed. In the default dialect they may be undefined, as MiniJinja allows.
    Lenient,
    /// They are weighed, and must be defined.
    Whole,
}

pub(super) struct Call<'c, 't, 'e> {
    pub state: &'c mut State<'t, 'e>,
    pub dialect: Dialect,
    pub name: &'c str,
    /// What is left of the `|`, the `is` or the dot.
    pub value: Value,
    /// Of `value`, if it was weighed.
    pub weight: Weight,
    pub rest: Vec<Value>,
    pub named: Vec<(String, Value)>,
}

impl<'c, 't, 'e> Call<'c, 't, 'e> {
    pub(super) fn new(
        state: &'c mut State<'t, 'e>,
        dialect: Dialect,
        name: &'c str,
        value: Value,
        mut rest: Vec<Value>,
    ) -> Outcome<Self> {
        let keywords = rest.pop_if(|last| last.is_kwargs()).unwrap_or_default();
        let named = value::pairs(&keywords).into_iter().flatten().map(|(name, value)| (name.to_string(), value));
        let named: Vec<_> = named.collect();
        budget::read((1 + rest.len() + named.len()) * ITEM)?;
        Ok(Self { state, dialect, name, value, weight: Weight::default(), rest, named })
    }

    /// Checks and pays for the arguments. In Ansible's dialect, it gives the first that is undefined.
    pub(super) fn prepare(&mut self, checks: Arguments) -> Outcome<Option<Value>> {
        if checks == Arguments::Unchecked {
            return Ok(None);
        }
        let is_ansible = self.is_ansible();
        let others = self.rest.iter_mut().chain(self.named.iter_mut().map(|(_, value)| value));
        for (index, argument) in std::iter::once(&mut self.value).chain(others).enumerate() {
            if argument.is_undefined() && (is_ansible || checks == Arguments::Whole) {
                match defined(self.state, argument) {
                    Ok(()) => *argument = Value::from(""),
                    Err(_) if is_ansible => return Ok(Some(argument.clone())),
                    Err(error) => return Err(error),
                }
            }
            if checks == Arguments::Surface {
                budget::read(argument.as_bytes().map_or(0, <[u8]>::len))?;
                continue;
            }
            let (whole, weight) = weighed(argument)?;
            if weight.has_undefined && (is_ansible || checks == Arguments::Whole) {
                return Err(undefined_part(self.state, &whole));
            }
            *argument = whole;
            if index == 0 {
                self.weight = weight;
            }
        }
        Ok(None)
    }

    pub(super) fn is_ansible(&self) -> bool {
        self.dialect == Dialect::Ansible
    }

    /// The arguments after the value, by position or by name. Any others are an error.
    pub(super) fn take<const N: usize>(&self, names: [&'static str; N]) -> Outcome<[Argument; N]> {
        let mut arguments = names.map(|name| Argument { name, value: None, dialect: self.dialect });
        self.bind(&mut arguments).map(|()| arguments)
    }

    pub(super) fn bind(&self, arguments: &mut [Argument]) -> Outcome<()> {
        let own = self.name;
        if self.rest.len() > arguments.len() {
            return Err(invalid(format!("`{own}` takes at most {} arguments", arguments.len())));
        }
        arguments.iter_mut().zip(&self.rest).for_each(|(argument, value)| argument.value = Some(value.clone()));
        for (name, value) in &self.named {
            let Some(argument) = arguments.iter_mut().find(|argument| argument.name == name) else {
                let near = did_you_mean(name, arguments.iter().map(|argument| argument.name));
                let near = near.map(|near| format!("; {near}")).unwrap_or_default();
                return Err(invalid(format!("`{own}` has no argument `{name}`{near}")));
            };
            argument.value = Some(value.clone());
        }
        Ok(())
    }

    /// The value as an argument, for its conversions.
    pub(super) fn subject(&self) -> Argument {
        Argument { name: "", value: Some(self.value.clone()), dialect: self.dialect }
    }

    /// The value as text, for a call that takes no arguments.
    pub(super) fn only_text(&self) -> Outcome<String> {
        self.take([])?;
        self.subject().text()
    }

    /// All arguments, as MiniJinja passes them.
    pub(super) fn all(&self) -> Vec<Value> {
        let named = self.named.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let named = (!self.named.is_empty()).then(|| keywords(named));
        std::iter::once(&self.value).chain(&self.rest).cloned().chain(named).collect()
    }

    /// Takes an argument that can only be given by name out of the call.
    pub(super) fn keyword(&mut self, name: &'static str) -> Argument {
        let index = self.named.iter().position(|(given, _)| given == name);
        Argument { name, value: index.map(|index| self.named.remove(index).1), dialect: self.dialect }
    }
}

/// An argument that may not have been given. Null counts as not given, except in [`Argument::value`].
pub(super) struct Argument {
    /// Empty for the value that a filter is applied to.
    pub name: &'static str,
    pub value: Option<Value>,
    pub dialect: Dialect,
}

impl Argument {
    pub fn given(&self) -> Option<&Value> {
        self.value.as_ref().filter(|value| !value.is_none())
    }

    pub fn required(&self) -> Outcome<&Value> {
        self.value.as_ref().ok_or_else(|| invalid(format!("the argument `{}` is missing", self.name)))
    }

    pub fn wrong(&self, wanted: &str) -> Error {
        let found = self.value.as_ref().map_or(ValueKind::None, Value::kind);
        match self.name {
            "" => invalid(format!("this takes {wanted}, not {found}")),
            name => invalid(format!("`{name}` takes {wanted}, not {found}")),
        }
    }

    /// Any value as text, spelt as its dialect prints it.
    pub fn text(&self) -> Outcome<String> {
        let value = self.required()?;
        Ok(match self.dialect {
            Dialect::Default => value::as_typed(value.clone()).to_string(),
            Dialect::Ansible => print::text(value, self.dialect),
        })
    }

    pub fn text_or(&self, default: &str) -> Outcome<String> {
        if self.given().is_some() { self.text() } else { Ok(default.to_owned()) }
    }

    pub fn flag_or(&self, default: bool) -> bool {
        self.given().map_or(default, value::truth)
    }

    pub fn int(&self) -> Outcome<i64> {
        let value = self.required()?;
        match value.as_i64() {
            None if value.kind() == ValueKind::String => Err(self.wrong("a whole number (see `| int`)")),
            number => number.ok_or_else(|| self.wrong("a whole number")),
        }
    }

    pub fn int_or(&self, default: i64) -> Outcome<i64> {
        if self.given().is_some() { self.int() } else { Ok(default) }
    }

    /// A negative number is 0.
    pub fn count_or(&self, default: i64) -> Outcome<usize> {
        Ok(usize::try_from(self.int_or(default)?.max(0)).unwrap_or(usize::MAX))
    }

    pub fn float(&self) -> Outcome<f64> {
        let value = self.required()?;
        let number = number_in(value).unwrap_or_else(|| value.clone());
        f64::try_from(number).map_err(|_| self.wrong("a number"))
    }

    /// The items of a list, the keys of a map or the letters of text.
    pub fn items(&self) -> Outcome<Vec<Value>> {
        let value = self.required()?;
        let items = value.try_iter().ok().filter(|_| !value.is_none() || self.dialect == Dialect::Default);
        let items = items.ok_or_else(|| self.wrong("a list"))?;
        budget::make(value.len().unwrap_or(0), ITEM)?;
        Ok(items.collect())
    }

    pub fn pairs(&self) -> Outcome<Vec<(Value, Value)>> {
        let value = self.required()?;
        budget::make(value.len().unwrap_or(0), 3 * ITEM)?;
        let pairs = value::pairs(value).ok_or_else(|| self.wrong("a map"))?;
        // Finding each value reads all of its key.
        pairs.map(|(key, item)| weighed(&key).map(|_| (key, item))).collect()
    }
}
