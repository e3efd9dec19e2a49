//! Expressions in the form in which their values can be estimated before anything is rendered.

use std::rc::Rc;

use minijinja::Value;

/// The steps of one estimate, which also ends a name that is set from itself.
pub(super) const MAX_STEPS: usize = 200;

/// An expression, reduced to the operations that can be followed.
#[derive(Clone, Debug)]
pub(super) enum Guess {
    Const(Value),
    Var(Box<str>),
    /// A macro or an imported template.
    Macro,
    Get(Rc<[Guess; 2]>),
    Concat(Rc<[Guess; 2]>),
    Add(Rc<[Guess; 2]>),
    Equal(Rc<[Guess; 2]>),
    /// `or` and `and`: the first if it has this truth, else the second.
    Until(bool, Rc<[Guess; 2]>),
    Not(Rc<Guess>),
    Defined(Rc<Guess>),
    /// Each item of a list.
    Each(Rc<Guess>),
    List(Rc<[Guess]>),
    Any(Rc<[Guess]>),
    /// Some other operation on these.
    Opaque(Rc<[Guess]>),
}

impl Guess {
    pub fn unknown() -> Self {
        Self::Opaque(Rc::default())
    }

    pub fn not(self) -> Self {
        Self::Not(self.into())
    }

    pub fn names_any(&self, is_meant: &dyn Fn(&str) -> bool) -> bool {
        let parts: &[Self] = match self {
            Self::Var(name) => return is_meant(name),
            Self::Const(_) | Self::Macro => &[],
            Self::Get(both) | Self::Concat(both) | Self::Add(both) | Self::Equal(both) | Self::Until(_, both) => {
                &**both
            }
            Self::Not(of) | Self::Defined(of) | Self::Each(of) => std::slice::from_ref(of),
            Self::List(all) | Self::Any(all) | Self::Opaque(all) => all,
        };
        parts.iter().any(|part| part.names_any(is_meant))
    }

    /// For `a.b["c"]`, the name `a` and the keys after it.
    pub fn constant_path(&self) -> Option<(&str, Vec<String>)> {
        match self {
            Self::Var(name) => Some((name, Vec::new())),
            Self::Get(both) if let Self::Const(key) = &both[1] => {
                let (name, mut path) = both[0].constant_path()?;
                path.push(super::value::text(key)?);
                Some((name, path))
            }
            _ => None,
        }
    }

    pub fn get(self, key: Self) -> Self {
        Self::Get([self, key].into())
    }
}
