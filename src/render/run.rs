//! One rendering of a resource: what its templates share while they run.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use minijinja::value::Object;
use minijinja::{Error, ErrorKind, Value};
use parking_lot::Mutex;

use super::explain::VarNames;
use super::expr::{Binding, Bound, Var, VarValue};
use super::functions::{self, Callable};
use super::{Expr, Reading, Reads, explain, value};
use crate::model::Subject;
use crate::source::Fault;

pub(super) const MAX_OUTPUT: usize = 64 << 20;
/// Starts the detail of a Jinja error that stands for a [`Stop`].
const STOP: char = '\0';

/// Why an expression has no value.
#[derive(Clone, Debug)]
pub enum Stop {
    Waiting(Vec<Subject>),
    Failed(Fault),
}

#[derive(Default)]
pub struct Run {
    /// `None` while a site is loaded.
    pub(super) reads: Option<Arc<dyn Reads>>,
    /// The names of the vars in scope, for suggestions.
    pub(super) names: Vec<VarNames>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sensitive: bool,
    unopened_secret: Option<String>,
    stops: Vec<Stop>,
    /// By address, so that a var that reads the world is rendered once.
    vars: HashMap<usize, Result<Value, Stop>>,
}

impl Run {
    pub fn new(reads: Arc<dyn Reads>) -> Arc<Self> {
        Arc::new(Self { reads: Some(reads), ..Self::default() })
    }

    pub(super) fn for_load(names: Vec<VarNames>) -> Arc<Self> {
        Arc::new(Self { names, ..Self::default() })
    }

    /// Something that was read must not be shown.
    pub fn is_sensitive(&self) -> bool {
        self.state.lock().sensitive
    }

    /// Why a secret could not be decrypted. It quotes nothing that was read, so anyone may see it.
    pub fn unopened_secret(&self) -> Option<String> {
        self.state.lock().unopened_secret.clone()
    }

    pub(super) fn cannot_open_secret(&self, message: String) -> Error {
        self.state.lock().unopened_secret = Some(message.clone());
        Error::new(ErrorKind::InvalidOperation, message)
    }

    pub fn evaluate(self: &Arc<Self>, expr: &Expr) -> Result<Value, Stop> {
        match expr {
            Expr::Value(value) => Ok(value.clone()),
            Expr::Template(bound) => self.render(bound),
            Expr::Computed(inputs, compute, place) => {
                let inputs = inputs.iter().map(|input| self.evaluate(input)).collect::<Result<Vec<_>, _>>()?;
                compute(&inputs).map_err(|message| Stop::Failed(Fault::new(place.clone(), message)))
            }
            Expr::List(items) => items.iter().map(|item| self.evaluate(item)).collect(),
            Expr::Map(pairs) => {
                let pairs = pairs.iter().map(|(key, value)| Ok((self.evaluate(key)?, self.evaluate(value)?)));
                Ok(Value::from_pairs(pairs.collect::<Result<Vec<_>, Stop>>()?))
            }
        }
    }

    fn render(self: &Arc<Self>, bound: &Arc<Bound>) -> Result<Value, Stop> {
        let context = Value::from_object(Context { bound: bound.clone(), run: self.clone() });
        let failed = |message: String| Stop::Failed(Fault::new(bound.place.clone(), message));
        let value = bound.template.render(context).map_err(|error| self.explain(bound, &error))?;
        if value.as_str().is_some_and(|text| text.len() > MAX_OUTPUT) {
            return Err(failed(format!("the template gives more than the limit of {} MiB", MAX_OUTPUT >> 20)));
        }
        value::check(&value).map_err(|cause| failed(format!("the expression cannot be used: {cause}")))?;
        Ok(value)
    }

    fn explain(&self, bound: &Bound, error: &Error) -> Stop {
        let error = explain::innermost(error);
        let index = error.detail().and_then(|detail| detail.strip_prefix(STOP)?.parse::<usize>().ok());
        let stop = index.and_then(|index| self.state.lock().stops.get(index).cloned());
        match (stop, &self.reads) {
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

    /// An error that carries `stop` through Jinja.
    pub(super) fn stop(&self, stop: Stop) -> Error {
        let stops = &mut self.state.lock().stops;
        stops.push(stop);
        Error::new(ErrorKind::InvalidOperation, format!("{STOP}{}", stops.len() - 1))
    }

    pub(super) fn take(&self, reading: Reading) -> Value {
        self.state.lock().sensitive |= reading.sensitive;
        Value::from(reading.text)
    }

    fn var(self: &Arc<Self>, var: &Arc<Var>) -> Result<Value, Stop> {
        match &var.value {
            VarValue::Fixed(value) => Ok(value.clone()),
            VarValue::Broken(fault) => Err(Stop::Failed(fault.clone())),
            VarValue::Live(expr) => {
                let address = Arc::as_ptr(var).addr();
                let known = self.state.lock().vars.get(&address).cloned();
                let result = known.unwrap_or_else(|| self.evaluate(expr));
                self.state.lock().vars.insert(address, result.clone());
                result
            }
        }
    }
}

/// The names that a template sees. A var that reads the world does so only when it is looked up.
struct Context {
    bound: Arc<Bound>,
    run: Arc<Run>,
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
        let value = match self.bound.binding(name)? {
            Binding::Given(value) => value.clone(),
            Binding::Var(var) if let (VarValue::Fixed(fixed), true) = (&var.value, self.bound.wants_booleans) => {
                return Some(var.with_booleans.get_or_init(|| value::with_booleans(fixed)).clone());
            }
            Binding::Var(var) => self.run.var(var).unwrap_or_else(|stop| Value::from(self.run.stop(stop))),
            Binding::Function(function) => {
                let shelf = self.bound.template.dialect.shelf.clone();
                Value::from_object(Callable { function: *function, run: self.run.clone(), shelf })
            }
        };
        Some(if self.bound.wants_booleans { value::with_booleans(&value) } else { value })
    }
}
