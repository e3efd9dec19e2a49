//! Which calls only hand on a value that is not known at load, and which would have to look at it.

use minijinja::value::ValueKind;
use minijinja::{Environment, Value};

use super::call::Call;
use crate::render::pending::{self, is_pending};
use crate::render::value;
use crate::render::weight::Weight;

/// These give one of their arguments as it is.
const CHOOSING: &str = "_built _copy _whole d default mandatory";
/// These move the items of lists and maps about. Whatever they ask of an item goes through a call of its own.
const REARRANGING: &str = "_add _slice append count dict2items extend first get items keys last length list map \
                           product reject rejectattr reverse select selectattr subelements ternary values zip";

/// Notes a call whose result depends on what a stand-in stands for.
pub(super) fn check(call: &Call) {
    if !pending::is_watched() {
        return;
    }
    let is_among = |names: &str| names.split(' ').any(|name| name == call.name);
    let mut arguments = std::iter::once(&call.value).chain(&call.rest).chain(call.named.iter().map(|(_, it)| it));
    let looks = match call.name {
        _ if is_among(CHOOSING) => false,
        _ if is_among(REARRANGING) || (call.name == "combine" && call.named.is_empty()) => arguments.any(is_pending),
        "dictsort" if call.rest.is_empty() && call.named.is_empty() => is_pending(&call.value),
        "flatten" => arguments.any(|list| holds_one(list) && is_in_lists_alone(list)),
        "sort" if let Some(keys) = sort_keys(call) => keys.iter().any(holds_one) || is_pending(&call.value),
        _ => arguments.any(holds_one),
    };
    if looks {
        pending::need_the_world();
    }
}

fn holds_one(value: &Value) -> bool {
    let mut weight = Weight::default();
    weight.add(value).is_ok() && weight.has_pending
}

/// Such a stand-in may be a list itself.
fn is_in_lists_alone(value: &Value) -> bool {
    is_pending(value) || (value::is_list(value) && value::items(value).any(|item| is_in_lists_alone(&item)))
}

/// What `sort(attribute="name")` compares.
fn sort_keys(call: &Call) -> Option<Vec<Value>> {
    let name = call.named.iter().find(|(name, _)| name == "attribute")?.1.as_str()?;
    value::items(&call.value).map(|item| item.get_attr(name).ok().filter(|key| !key.is_undefined())).collect()
}

/// MiniJinja's own would answer for the stand-in.
pub(super) fn install_type_tests(env: &mut Environment<'static>) {
    let kinds = [
        ("string", ValueKind::String),
        ("none", ValueKind::None),
        ("mapping", ValueKind::Map),
        ("boolean", ValueKind::Bool),
    ];
    for (name, kind) in kinds {
        env.add_test(name, move |value: &Value| {
            if is_pending(value) {
                pending::need_the_world();
            }
            value.kind() == kind
        });
    }
}
