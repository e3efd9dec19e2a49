//! The names of resources and where they are declared.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// `kind:name`. Cloning shares the text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(transparent)]
#[schema(value_type = String)]
pub struct Id(Arc<str>);

/// The kind of `module:NAME`, which stands for all the resources of a module's instance.
pub const MODULE_KIND: &str = "module";

impl Id {
    pub fn new(kind: &str, name: &str) -> Self {
        Self([kind, name].join(":").into())
    }

    pub fn kind(&self) -> &str {
        self.colon().map_or("", |colon| &self.0[..colon])
    }

    pub fn name(&self) -> &str {
        self.colon().map_or("", |colon| &self.0[colon + 1..])
    }

    /// A kind is a few letters, so a plain loop is quicker than a search that is made for long text.
    fn colon(&self) -> Option<usize> {
        self.0.bytes().position(|byte| byte == b':')
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a resource id; write kind:name, such as file:/etc/motd")]
pub struct BadId(String);

impl FromStr for Id {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        match text.split_once(':') {
            Some((kind, name)) if !kind.is_empty() && !name.is_empty() => Ok(Self(text.into())),
            _ => Err(BadId(text.to_owned())),
        }
    }
}

impl Borrow<str> for Id {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name of a module's instance: what `as` gives, or else the module's own name.
pub type ModuleName = Arc<str>;

/// A place in the site: a path from its root, and a line counted from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Origin {
    #[schema(value_type = String)]
    pub file: Arc<str>,
    pub line: u32,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
