//! A value of the site, as written and once bound, with what it depends on.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use minijinja::Value;

use super::functions::Function;
use super::nesting::Stack;
use super::{Dialect, Template, Wildcard, ansible, pending, value};
use crate::model::{Digest, Id, Subject};
use crate::source::{Fault, Place};

#[derive(Clone, Debug)]
pub enum Term {
    Value(Value),
    Template(Arc<str>, Place),
    List(Vec<Term>),
    Map(Vec<(Term, Term)>),
    /// Bound already, in the scope of whoever wrote it, as the value of a module's param is.
    Bound(Result<Expr, Fault>),
    Computed(Vec<Term>, Computation, Place),
}

/// Makes one value of several, as `!merge` does. Its error is shown at the place that is kept with it.
pub type Computation = fn(&[Value]) -> Result<Value, String>;

#[derive(Clone, Debug)]
pub enum Expr {
    Value(Value),
    Template(Arc<Bound>),
    List(Vec<Expr>),
    Map(Vec<(Expr, Expr)>),
    Computed(Vec<Expr>, Computation, Place),
}

/// A template with all that it names.
#[derive(Debug)]
pub struct Bound {
    pub(super) template: Arc<Template>,
    pub(super) place: Place,
    /// Sorted by name.
    pub(super) names: Vec<(Arc<str>, Binding)>,
    pub(super) includes: Vec<Arc<Template>>,
    /// What it is sure to read, and to wait for.
    pub(super) needs: Vec<Subject>,
    /// Of the secrets that it may open.
    pub(super) secrets: Vec<Digest>,
    /// The facts that it names.
    pub(super) facts: Vec<String>,
    /// Where the facts are unknown and it depends on them or on the world: the texts that it may give.
    pub(super) gives: Vec<Wildcard>,
    /// It belongs to a resource with `for_each`.
    pub(super) has_item: bool,
    pub(super) view: View,
    pub(super) purpose: Purpose,
    /// It calls a method such as `append`.
    pub(super) changes_values: bool,
    /// For itself and all that it includes.
    pub(super) stack: Stack,
    pub(super) uses: Uses,
}

/// What the value of a template is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Content,
    Var,
    /// Any other field, a name or a condition.
    Field,
}

/// How a template sees the unquoted scalars of its vars.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum View {
    AsTyped,
    /// `True` and `FALSE` are plain booleans.
    Booleans,
    /// So are `yes`, `no`, `on` and `off`. A mode or a version keeps its digits.
    AnsibleBooleans,
    /// Besides, `0644` is 420 and `1.10` is 1.1.
    Ansible,
}

impl View {
    pub fn of(self, value: &Value) -> Value {
        match self {
            Self::AsTyped => value.clone(),
            Self::Booleans => value::with_booleans(value),
            Self::AnsibleBooleans | Self::Ansible => ansible::converted(value, self == Self::Ansible),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Binding {
    /// `node`, `facts`, `item` or one of Ansible's names.
    Given(Value),
    Var(Arc<Var>),
    Function(Function),
    /// A fact, where the facts are unknown.
    Unknown,
}

#[derive(Debug)]
pub(super) struct Var {
    pub value: VarValue,
    pub uses: Uses,
    digest: OnceLock<Digest>,
    dialect: Dialect,
    /// How deep rendering it goes through lists, maps and other vars; 0 unless it reads the world.
    pub depth: usize,
    /// A fixed value in each [`View`], made once however many resources want it so.
    pub views: [OnceLock<Value>; 4],
}

#[derive(Debug)]
pub(super) enum VarValue {
    Fixed(Value),
    Live(Expr),
    /// It is an error only to look it up, since the var may be meant for other nodes.
    Broken(Fault),
}

/// What an expression can do, in any of its branches and through its vars.
#[derive(Clone, Debug, Default)]
pub struct Uses {
    pub world: bool,
    pub secret: bool,
    pub mapped_keys: bool,
    pub node_name: bool,
    pub facts: bool,
    /// The secrets that it may open, each with a place that asks for it. Only filled where the facts are unknown.
    pub secret_names: BTreeMap<Wildcard, Place>,
    /// Commands whose output it reads, with the place to blame if one is not declared and must be.
    pub outputs: BTreeMap<Id, Option<Place>>,
}

impl Uses {
    pub fn add(&mut self, other: &Self) {
        self.world |= other.world;
        self.secret |= other.secret;
        self.node_name |= other.node_name;
        self.facts |= other.facts;
        self.secret_names.extend(other.secret_names.iter().map(|(name, place)| (name.clone(), place.clone())));
        self.mapped_keys |= other.mapped_keys;
        for (id, place) in &other.outputs {
            let known = self.outputs.entry(id.clone()).or_default();
            *known = known.take().or_else(|| place.clone());
        }
    }
}

/// All that another program needs, besides the templates themselves, in order to render some expressions.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub vars: BTreeMap<Arc<str>, serde_json::Value>,
    pub includes: BTreeMap<Arc<str>, Arc<str>>,
}

impl Var {
    pub fn new(value: VarValue, uses: Uses, dialect: Dialect) -> Self {
        let depth = if let VarValue::Live(expr) = &value { expr.depth() } else { 0 };
        Self { value, uses, digest: OnceLock::new(), dialect, depth, views: Default::default() }
    }

    fn digest(&self) -> &Digest {
        self.digest.get_or_init(|| {
            let mut hasher = blake3::Hasher::new();
            match &self.value {
                VarValue::Fixed(value) => value::feed(&mut hasher, value),
                VarValue::Live(expr) => expr.feed(&mut hasher),
                VarValue::Broken(_) => {}
            }
            // To Ansible, `no` and `"no"` differ.
            match (&self.value, self.dialect) {
                (VarValue::Fixed(value), Dialect::Ansible) => value::feed(&mut hasher, &View::Ansible.of(value)),
                (VarValue::Live(expr), Dialect::Ansible) => {
                    value::feed(&mut hasher, &View::Ansible.of(&expr.unrendered()))
                }
                _ => {}
            }
            hasher.finalize().into()
        })
    }
}

impl Bound {
    pub(super) fn binding(&self, name: &str) -> Option<&Binding> {
        let index = self.names.binary_search_by(|(known, _)| (**known).cmp(name)).ok()?;
        Some(&self.names[index].1)
    }

    fn named_facts(&self, facts: &Value) -> impl Iterator<Item = (&String, Value)> {
        self.facts
            .iter()
            .filter_map(|name| Some((name, facts.get_attr(name).ok().filter(|fact| !fact.is_undefined())?)))
    }

    fn feed(&self, hasher: &mut blake3::Hasher) {
        let templates = std::iter::once(&self.template).chain(&self.includes).map(|template| &template.digest);
        for digest in templates.chain(&self.secrets) {
            hasher.update(&digest.0);
        }
        for (name, binding) in &self.names {
            hasher.update(name.as_bytes()).update(b"=");
            match binding {
                Binding::Given(facts) if &**name == "facts" => {
                    value::feed(hasher, &Value::from_pairs(self.named_facts(facts)));
                }
                Binding::Given(value) if self.template.engine.dialect == Dialect::Ansible => {
                    value::feed(hasher, &self.view.of(value))
                }
                Binding::Given(value) => value::feed(hasher, value),
                Binding::Var(var) => drop(hasher.update(&var.digest().0)),
                Binding::Function(_) | Binding::Unknown => {}
            }
        }
    }

    fn gather(&self, inputs: &mut Inputs) {
        inputs.includes.extend(self.includes.iter().map(|template| (template.name.clone(), template.text.clone())));
        for (name, binding) in &self.names {
            let json = match binding {
                Binding::Given(facts) if &**name == "facts" => {
                    let known = inputs.vars.entry(name.clone()).or_insert_with(|| serde_json::json!({}));
                    self.named_facts(facts).for_each(|(name, fact)| known[name] = value::json(&fact));
                    continue;
                }
                _ if inputs.vars.contains_key(name) => continue,
                Binding::Given(value) if &**name != "item" => value::json(value),
                Binding::Var(var) => match &var.value {
                    VarValue::Fixed(value) => value::json(value),
                    VarValue::Live(expr) => {
                        expr.gather(inputs);
                        if self.has_item && &**name == "item" {
                            continue;
                        }
                        value::json(&expr.unrendered())
                    }
                    VarValue::Broken(_) => continue,
                },
                _ => continue,
            };
            inputs.vars.insert(name.clone(), json);
        }
    }
}

impl pending::Deferred for Expr {
    fn as_written(&self) -> String {
        self.source()
    }
}

/// For a stand-in, one for what `compute` will make of its value and of `more`; `None` for any other value.
pub fn computed_later(value: &Value, compute: Computation, more: &[Value]) -> Option<Value> {
    let expr = pending::deferred::<Expr>(value)?;
    let mut place = None;
    expr.each_template(&mut |bound| place = Some(bound.place.clone()));
    let inputs = std::iter::once(expr.clone()).chain(more.iter().cloned().map(Expr::Value));
    Some(pending::stand_in(Expr::Computed(inputs.collect(), compute, place?)))
}

impl Expr {
    /// What gives `value` once its stand-ins can be rendered.
    pub(super) fn completing(value: &Value) -> Self {
        match value::pairs(value) {
            _ if let Some(expr) = pending::deferred::<Self>(value) => expr.clone(),
            _ if !pending::holds_pending(value) => Self::Value(value.clone()),
            Some(pairs) => Self::Map(pairs.map(|(key, item)| (Self::Value(key), Self::completing(&item))).collect()),
            None => Self::List(value::items(value).map(|item| Self::completing(&item)).collect()),
        }
    }

    /// The texts that it may give, if it was bound with unknown facts and has no value at load.
    pub fn wildcards(&self) -> Vec<Wildcard> {
        match self {
            Self::Template(bound) if !bound.gives.is_empty() => bound.gives.clone(),
            // A param is its value with a check of its type around it.
            Self::Computed(inputs, ..) if let [first @ Self::Template(_), ..] = &inputs[..] => first.wildcards(),
            _ => vec![Wildcard::any()],
        }
    }

    /// Its templates as they are written. A list or a map is given as JSON.
    pub fn source(&self) -> String {
        let unrendered = self.unrendered();
        value::text(&unrendered).unwrap_or_else(|| value::json(&unrendered).to_string())
    }

    fn each_template<'a>(&'a self, visit: &mut dyn FnMut(&'a Bound)) {
        match self {
            Self::Value(_) => {}
            Self::Template(bound) => visit(bound),
            Self::List(items) | Self::Computed(items, ..) => items.iter().for_each(|item| item.each_template(visit)),
            Self::Map(pairs) => {
                pairs.iter().flat_map(|(key, value)| [key, value]).for_each(|part| part.each_template(visit))
            }
        }
    }

    pub(super) fn depth(&self) -> usize {
        let of_var = |(_, binding): &(_, Binding)| if let Binding::Var(var) = binding { var.depth } else { 0 };
        let inner = match self {
            Self::Value(_) => None,
            Self::Template(bound) => bound.names.iter().map(of_var).max(),
            Self::List(items) | Self::Computed(items, ..) => items.iter().map(Self::depth).max(),
            Self::Map(pairs) => pairs.iter().map(|(key, value)| key.depth().max(value.depth())).max(),
        };
        1 + inner.unwrap_or(0)
    }

    pub fn uses(&self) -> Uses {
        let mut uses = Uses::default();
        self.each_template(&mut |bound| uses.add(&bound.uses));
        uses
    }

    /// The template that it is, if it is one.
    pub fn template(&self) -> Option<&Arc<Template>> {
        match self {
            Self::Template(bound) => Some(&bound.template),
            _ => None,
        }
    }

    /// Hashes its unrendered templates, and the vars, facts and secrets that they use.
    pub fn feed(&self, hasher: &mut blake3::Hasher) {
        match self {
            Self::Template(bound) => bound.feed(hasher),
            _ => {
                value::feed(hasher, &self.unrendered());
                self.each_template(&mut |bound| bound.feed(hasher));
            }
        }
        hasher.update(b";");
    }

    pub fn gather(&self, inputs: &mut Inputs) {
        self.each_template(&mut |bound| bound.gather(inputs));
    }

    pub fn unrendered(&self) -> Value {
        match self {
            Self::Value(value) => value.clone(),
            Self::Template(bound) => Value::from(bound.template.text.clone()),
            Self::List(items) => items.iter().map(Self::unrendered).collect(),
            Self::Computed(inputs, compute, _) => {
                let inputs: Vec<_> = inputs.iter().map(Self::unrendered).collect();
                compute(&inputs).unwrap_or_else(|_| Value::from(inputs))
            }
            Self::Map(pairs) => {
                Value::from_pairs(pairs.iter().map(|(key, value)| (key.unrendered(), value.unrendered())))
            }
        }
    }
}
