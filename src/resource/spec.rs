//! A declaration that its kind has parsed, in a form that the rest of the program can hold.

use std::any::Any;
use std::sync::Arc;

/// Some kind's `Spec` or `Live`.
pub type Opaque = dyn Any + Send + Sync;

/// A parsed spec of any kind.
#[derive(Clone, Debug)]
pub struct Resource(pub(super) Arc<Opaque>);

impl Resource {
    pub fn opaque(&self) -> &Opaque {
        &*self.0
    }

    pub fn spec<S: 'static>(&self) -> Option<&S> {
        self.0.downcast_ref()
    }
}
