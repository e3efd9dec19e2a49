//! The filters, tests, functions and methods that templates can call.
//!
//! Each is a row of a table, and [`invoke`] is the one way in. Unless its table says that it only looks at the surface
//! of its arguments, they are weighed and paid for before it runs. A row then pays only for what it makes beyond a few
//! times the size of what it was given.

mod addresses;
mod call;
mod collections;
mod hashes;
mod jinja;
mod json;
mod methods;
mod numbers;
mod operators;
mod passing;
mod paths;
mod patterns;
mod predicates;
mod random;
mod support;
mod text;
mod yaml;

use std::cell::Cell;

pub(super) use methods::{CHANGING_METHODS, method_names};
use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Environment, ErrorKind, State, Value};
pub(super) use support::{short_name, undefined_part};

use crate::render::budget::{self, Outcome, invalid};
use crate::render::{Dialect, mutable};
use call::{Arguments, Call, Entry, Operation};
use support::defined;

const FILTERS: &[(Arguments, &[Entry])] = &[
    (Arguments::Unchecked, operators::FILTERS),
    (Arguments::Unchecked, jinja::FOR_UNDEFINED),
    (Arguments::Surface, jinja::SURFACE),
    (Arguments::Surface, collections::SURFACE),
    (Arguments::Lenient, jinja::WHOLE),
    (Arguments::Whole, addresses::FILTERS),
    (Arguments::Whole, collections::FILTERS),
    (Arguments::Whole, hashes::FILTERS),
    (Arguments::Whole, json::FILTERS),
    (Arguments::Whole, numbers::FILTERS),
    (Arguments::Whole, paths::FILTERS),
    (Arguments::Whole, patterns::FILTERS),
    (Arguments::Whole, random::FILTERS),
    (Arguments::Whole, text::FILTERS),
    (Arguments::Whole, yaml::FILTERS),
];

const TESTS: &[(Arguments, &[Entry])] = &[
    (Arguments::Surface, predicates::SURFACE),
    (Arguments::Lenient, predicates::LENIENT),
    (Arguments::Whole, predicates::WHOLE),
    (Arguments::Whole, patterns::TESTS),
];

/// MiniJinja's tests that take no time, and are left as they are.
const TYPE_TESTS: &str = "defined undefined none safe escaped boolean integer int float string mapping true false";

/// `map('map', 'map', ...)` is the only way for calls to nest.
const MAX_NESTED_CALLS: usize = 16;

thread_local! {
    static NESTED_CALLS: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Filter,
    Test,
    /// A function has no value before its arguments.
    Function,
}

fn rows(tables: &'static [(Arguments, &[Entry])]) -> impl Iterator<Item = (Arguments, &'static Entry)> {
    tables.iter().flat_map(|(arguments, table)| table.iter().map(|entry| (*arguments, entry)))
}

pub(super) fn install(env: &mut Environment<'static>, dialect: Dialect) {
    let callable = |role: Role, (checks, entry): (Arguments, &'static Entry)| {
        move |state: &mut State, arguments: Rest<ValueOrKwargs>| {
            let mut arguments: Vec<Value> = arguments.0.into_iter().map(ValueOrKwargs::into_value).collect();
            let value = if role == Role::Function || arguments.is_empty() { ().into() } else { arguments.remove(0) };
            invoke(Call::new(state, dialect, entry.0, value, arguments)?, role, checks, entry.1)
        }
    };
    rows(FILTERS).for_each(|row| env.add_filter(row.1.0, callable(Role::Filter, row)));
    rows(TESTS).for_each(|row| env.add_test(row.1.0, callable(Role::Test, row)));
    passing::install_type_tests(env);
    env.remove_global("debug");
    for entry in collections::FUNCTIONS {
        env.add_function(entry.0, callable(Role::Function, (Arguments::Unchecked, entry)));
    }
    env.set_unknown_method_callback(move |state, value, name, arguments| match (name, arguments) {
        ("_at", [key]) => operators::at(state, dialect, value, key),
        ("_each", []) => operators::each(dialect, value),
        _ if value.is_undefined() && dialect == Dialect::Ansible => Ok(value.clone()),
        _ => {
            let (checks, method) = methods::find(value, name).ok_or(ErrorKind::UnknownMethod)?;
            invoke(Call::new(state, dialect, name, value.clone(), arguments.to_vec())?, Role::Filter, checks, method)
        }
    });
}

fn invoke(mut call: Call, role: Role, checks: Arguments, run: Operation) -> Outcome {
    passing::check(&call);
    if let Some(undefined) = call.prepare(checks)? {
        // In Ansible a filter hands an undefined value on, so that a `default` further along can still replace it.
        return if role == Role::Filter { Ok(undefined) } else { defined(call.state, &undefined).map(Value::from) };
    }
    let _nested = NestedCall::enter()?;
    let result = run(&mut call)?;
    budget::read(0)?;
    match call.name {
        "_whole" | "_copy" => Ok(result),
        _ if may_deepen(&call) => mutable::adopt(result).map(mutable::keep),
        _ => mutable::adopt(result),
    }
}

/// Whether the call wraps a container that was not weighed, so that repeating it could nest values without limit.
fn may_deepen(call: &Call) -> bool {
    let mut arguments = call.rest.iter().chain(call.named.iter().map(|(_, value)| value));
    match call.name {
        "map" => arguments.any(|argument| argument.as_object().is_some()),
        "items" | "values" | "copy" => mutable::is_mutable(&call.value),
        _ => false,
    }
}

struct NestedCall;

impl NestedCall {
    fn enter() -> Outcome<Self> {
        if NESTED_CALLS.get() == MAX_NESTED_CALLS {
            return Err(invalid(format!("filters call filters past the limit of {MAX_NESTED_CALLS} levels")));
        }
        NESTED_CALLS.set(NESTED_CALLS.get() + 1);
        Ok(Self)
    }
}

impl Drop for NestedCall {
    fn drop(&mut self) {
        NESTED_CALLS.set(NESTED_CALLS.get() - 1);
    }
}

/// The names of all filters, or of all tests.
pub(super) fn names(of_tests: bool) -> impl Iterator<Item = &'static str> {
    let own = rows(if of_tests { TESTS } else { FILTERS }).map(|(_, (name, _))| *name);
    own.chain(TYPE_TESTS.split(' ').filter(move |_| of_tests)).filter(|name| !name.starts_with('_'))
}
