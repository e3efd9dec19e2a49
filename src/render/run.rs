//! One rendering of a resource: what its templates share while they run.

use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use minijinja::value::{Object, ValueKind};
use minijinja::{Error, ErrorKind, Value};
use parking_lot::Mutex;

use super::budget::{self, MAX_STEPS, MAX_TOTAL_STEPS};
use super::explain::VarNames;
use super::expr::{Binding, Bound, Purpose, Var, VarValue, View};
use super::functions::{self, Callable};
use super::nesting::Stack;
use super::weight::Weight;
use super::world::{Stop, World};
use super::{Dialect, Expr, Reads, ansible, explain, mutable, pending, print};
use crate::model::Subject;
use crate::source::Fault;

const MAX_OUTPUT: usize = 64 << 20;
/// The bytes that the templates of all vars may give.
const MAX_IN_VARS: u64 = 1 << 30;
/// What a rendering that fails is taken to have cost, since MiniJinja does not tell.
const STEPS_OF_A_FAILURE: u64 = 10_000;

/// What all the renderings of one load, or of one resource, have used.
#[derive(Default)]
pub(super) struct Spent {
    steps: AtomicU64,
    in_vars: AtomicU64,
}

impl Spent {
    /// Why no more templates may be rendered.
    fn refusal(&self) -> Option<String> {
        if self.steps.load(Ordering::Relaxed) > MAX_TOTAL_STEPS {
            Some(format!("the templates together take more than the limit of {MAX_TOTAL_STEPS} steps"))
        } else if self.in_vars.load(Ordering::Relaxed) > MAX_IN_VARS {
            Some(format!("the vars together pass the limit of {} GiB once rendered", MAX_IN_VARS >> 30))
        } else {
            None
        }
    }
}

#[derive(Default)]
pub struct Run {
    spent: Arc<Spent>,
    /// The names of the vars in scope, for suggestions.
    pub(super) names: Vec<VarNames>,
    world: Arc<World>,
    /// What reads the world gives a stand-in.
    outlines: bool,
    /// By address, so that a var that reads the world is rendered once.
    vars: Mutex<HashMap<usize, Result<Value, Stop>>>,
}

impl Run {
    pub fn new(reads: Arc<dyn Reads>) -> Arc<Self> {
        Arc::new(Self { world: Arc::new(World::new(reads)), ..Self::default() })
    }

    pub(super) fn for_load(names: Vec<VarNames>, spent: Arc<Spent>) -> Arc<Self> {
        Arc::new(Self { names, spent, ..Self::default() })
    }

    /// The value of `expr`, with a stand-in for each part that cannot be known without the world, or for all of it.
    pub(super) fn outline(expr: &Expr, spent: Arc<Spent>) -> Value {
        let run = Arc::new(Self { spent, outlines: true, ..Self::default() });
        run.evaluate(expr).unwrap_or_else(|_| pending::stand_in(expr.clone()))
    }

    /// Something that was read must not be shown.
    pub fn is_sensitive(&self) -> bool {
        self.world.is_sensitive()
    }

    /// Why a secret could not be decrypted. It quotes nothing that was read, so anyone may see it.
    pub fn unopened_secret(&self) -> Option<String> {
        self.world.unopened_secret()
    }

    pub fn evaluate(self: &Arc<Self>, expr: &Expr) -> Result<Value, Stop> {
        self.part(expr, &mut Weight::default(), false)
    }

    /// A list or a map in which a part that fails is only an error once it is used, as in Ansible.
    pub(super) fn evaluate_what_can_be(self: &Arc<Self>, expr: &Expr) -> Value {
        self.part(expr, &mut Weight::default(), true).unwrap_or_default()
    }

    /// `total` is the weight of what the templates of the whole expression have given so far.
    fn part(self: &Arc<Self>, expr: &Expr, total: &mut Weight, defers_faults: bool) -> Result<Value, Stop> {
        if !self.outlines || !expr.uses().world {
            return self.assemble(expr, total, defers_faults);
        }
        let known = pending::watching(|| self.assemble(expr, total, defers_faults));
        Ok(known.and_then(Result::ok).unwrap_or_else(|| pending::stand_in(expr.clone())))
    }

    fn assemble(self: &Arc<Self>, expr: &Expr, total: &mut Weight, defers_faults: bool) -> Result<Value, Stop> {
        let mut part = |expr| Stack::SMALL.run(|| self.part(expr, total, defers_faults));
        match expr {
            Expr::Value(value) => Ok(value.clone()),
            Expr::Computed(inputs, compute, place) => {
                let inputs = inputs.iter().map(part).collect::<Result<Vec<_>, _>>()?;
                inputs.iter().for_each(look_at);
                let value = compute(&inputs).map_err(|message| Stop::Failed(Fault::new(place.clone(), message)));
                if defers_faults { Ok(value.unwrap_or_else(deferred)) } else { value }
            }
            Expr::List(items) => items.iter().map(part).collect::<Result<_, _>>().map(ansible::without_omitted),
            Expr::Map(pairs) => {
                let pairs = pairs.iter().map(|(key, value)| Ok((part(key).inspect(look_at)?, part(value)?)));
                Ok(ansible::without_omitted(Value::from_pairs(pairs.collect::<Result<Vec<_>, Stop>>()?)))
            }
            Expr::Template(bound) if defers_faults => Ok(self.render(bound, total).unwrap_or_else(deferred)),
            Expr::Template(bound) => self.render(bound, total),
        }
    }

    fn render(self: &Arc<Self>, bound: &Arc<Bound>, total: &mut Weight) -> Result<Value, Stop> {
        let failed = |message: String| Stop::Failed(Fault::new(bound.place.clone(), message));
        if let Some(refusal) = self.spent.refusal() {
            return Err(failed(refusal));
        }
        bound.stack.run(|| {
            let (outcome, data) = budget::metered(|| mutable::scoped(bound.changes_values, || self.run(bound)));
            self.spent.steps.fetch_add(data, Ordering::Relaxed);
            let (value, steps) = outcome?;
            let value = finished(bound, value);
            if value.as_str().is_some_and(|text| text.len() > MAX_OUTPUT) {
                return Err(failed(format!("the template gives more than the limit of {} MiB", MAX_OUTPUT >> 20)));
            }
            let before = total.bytes();
            total.add(&value).map_err(|cause| failed(cause.detail().unwrap_or_default().to_owned()))?;
            let is_var = bound.purpose == Purpose::Var;
            if total.has_undefined && !(is_var && bound.template.engine.dialect == Dialect::Ansible) {
                return Err(failed("the expression cannot be used: a part of its value is undefined".to_owned()));
            }
            // What took few steps is shared with the var that it came from.
            let new_bytes = ((total.bytes() - before) as u64).min(steps * 1024);
            self.spent.in_vars.fetch_add(if is_var { new_bytes } else { 0 }, Ordering::Relaxed);
            Ok(value)
        })
    }

    /// Gives the template's value and the steps that it took.
    fn run(self: &Arc<Self>, bound: &Arc<Bound>) -> Result<(Value, u64), Stop> {
        let context = Context { bound: bound.clone(), run: self.clone(), seen: Mutex::default() };
        let outcome = catch_unwind(AssertUnwindSafe(|| bound.template.render(Value::from_object(context))));
        let outcome = outcome.unwrap_or_else(|_| Err(budget::invalid("the template engine cannot run this template")));
        let steps = match &outcome {
            Ok((_, steps)) => *steps,
            Err(error) if explain::innermost(error).kind() == ErrorKind::OutOfFuel => MAX_STEPS,
            Err(_) => STEPS_OF_A_FAILURE,
        };
        self.spent.steps.fetch_add(steps, Ordering::Relaxed);
        outcome.map_err(|error| self.explain(bound, &error))
    }

    fn explain(&self, bound: &Bound, error: &Error) -> Stop {
        let error = explain::innermost(error);
        match (self.world.stop_in(error), &self.world.reads) {
            (Some(Stop::Waiting(mut subjects)), Some(reads)) => {
                // Rendering ends at the first missing value, but people want to know of all.
                let missing = |subject: &&Subject| matches!(functions::read(&**reads, subject), Ok(None));
                let others: Vec<_> =
                    bound.needs.iter().filter(|need| !subjects.contains(need)).filter(missing).collect();
                subjects.extend(others.into_iter().cloned());
                Stop::Waiting(subjects)
            }
            (Some(stop), _) => stop,
            (None, _) => Stop::Failed(explain::failure(bound, error, &self.names)),
        }
    }

    fn var(self: &Arc<Self>, var: &Arc<Var>) -> Result<Value, Stop> {
        match &var.value {
            VarValue::Fixed(value) => Ok(value.clone()),
            VarValue::Broken(fault) => Err(Stop::Failed(fault.clone())),
            VarValue::Live(expr) => {
                let address = Arc::as_ptr(var).addr();
                let known = self.vars.lock().get(&address).cloned();
                let result = known.unwrap_or_else(|| self.evaluate(expr));
                self.vars.lock().insert(address, result.clone());
                result
            }
        }
    }
}

fn look_at(value: &Value) {
    if pending::is_pending(value) {
        pending::need_the_world();
    }
}

/// A value that fails when it is used.
fn deferred(stop: Stop) -> Value {
    match stop {
        Stop::Failed(fault) if !explain::is_undefined(&fault) => {
            Value::from(budget::invalid(format!("{}: {}", fault.place, fault.message)))
        }
        _ => Value::UNDEFINED,
    }
}

/// In Ansible's dialect a template need not give text, where a file needs it.
fn finished(bound: &Bound, value: Value) -> Value {
    let is_sole = bound.template.is_sole();
    match bound.purpose {
        _ if bound.template.engine.dialect == Dialect::Default => value,
        Purpose::Var => value,
        _ if is_sole && ansible::is_omitted(&value) => Value::from(()),
        Purpose::Content if value.kind() != ValueKind::Bytes => Value::from(print::ansible_output(&value)),
        Purpose::Field if value.is_none() && !is_sole => Value::from(""),
        _ => value,
    }
}

/// The names that a template sees. A var that reads the world does so only when it is looked up.
struct Context {
    bound: Arc<Bound>,
    run: Arc<Run>,
    /// The lists and maps that have been looked up, as the template sees them.
    seen: Mutex<HashMap<String, Value>>,
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("context")
    }
}

impl Object for Context {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        if let Some(seen) = self.seen.lock().get(name) {
            return Some(seen.clone());
        }
        let view = self.bound.view;
        let engine = &self.bound.template.engine;
        let Some(binding) = self.bound.binding(name) else {
            // Ansible always has these, so a `default` after one would give another result with no error.
            let advice = ansible::replacement(name).filter(|_| engine.dialect == Dialect::Ansible)?;
            return Some(Value::from(budget::invalid(format!("there is no `{name}`; {advice}"))));
        };
        let value = match binding {
            Binding::Given(value) => view.of(value),
            Binding::Var(var) => match &var.value {
                VarValue::Fixed(fixed) => var.views[view as usize].get_or_init(|| view.of(fixed)).clone(),
                VarValue::Broken(fault) if engine.dialect == Dialect::Ansible && explain::is_undefined(fault) => {
                    return None;
                }
                _ => self
                    .run
                    .var(var)
                    .map_or_else(|stop| Value::from(self.run.world.stop(stop)), |value| view.of(&value)),
            },
            Binding::Unknown => {
                pending::need_the_world();
                return None;
            }
            Binding::Function(function) => {
                let secrets = engine.secrets.clone();
                Value::from_object(Callable { function: *function, world: self.run.world.clone(), secrets })
            }
        };
        if value.as_object().is_none() || (view == View::AsTyped && !self.bound.changes_values) {
            return Some(value);
        }
        let value = mutable::adopt(value).unwrap_or_else(Value::from);
        self.seen.lock().insert(name.to_owned(), value.clone());
        Some(value)
    }
}
