//! What a template may do, but most likely does not mean.

use minijinja::Value;

use super::analysis::{Analysis, At, Name};
use super::estimate::{Estimator, Reach};
use super::expr::Binding;
use super::guess::Guess;
use super::{Dialect, ansible, value};

/// These facts are always in lower case, and Ansible's are not.
const LOWER_CASE_FACTS: [&str; 3] = ["os", "os_family", "os_codename"];

/// The warnings for one template of the default dialect. `source` is its text.
pub(super) fn find<'t>(template: &'t Analysis, source: &str, estimator: &Estimator) -> Vec<(&'t At, String)> {
    let mut found = Vec::new();
    for (comparison, at) in &template.comparisons {
        found.extend(never_equal(comparison).map(|warning| (at, warning)));
    }
    for (condition, at) in &template.conditions {
        if estimator.reach(template, at.under) == Reach::Never {
            continue;
        }
        let values = estimator.values(&condition.tested).unwrap_or_default();
        let misread = |word: &&str| value::boolean(word).is_some_and(|truth| !truth || condition.is_compared);
        if let Some(word) = values.iter().filter_map(value::unquoted).find(misread) {
            let name = source.get(at.range.clone()).unwrap_or("a var");
            let effect = if condition.is_compared { "equals no boolean" } else { "counts as true" };
            let remedy = format!("write `{name} | bool`, or set it to {}", value::boolean(word) == Some(true));
            found.push((at, format!("`{name}` is the text \"{word}\", which {effect}; {remedy}")));
        }
    }
    found
}

/// For a name that starts with `ansible_`. `bound` is what it stands for.
pub(super) fn about_ansible<'t>(
    name: &str,
    usage: &'t Name,
    bound: Option<&Binding>,
    dialect: Dialect,
) -> Option<(&'t At, String)> {
    let lacks = |name: &str| format!("Holdfast has no `{name}`, where Ansible may; set it under `vars` if it matters");
    match (dialect, bound) {
        (Dialect::Default, _) if ansible::is_provided(name) => {
            let warning =
                format!("`{name}` comes from Ansible; to render the template as Ansible does, set `dialect: ansible`");
            Some((usage.reads.first()?, warning))
        }
        (Dialect::Ansible, None) => Some((usage.reads.first()?, lacks(name))),
        // An empty map, such as a route that there is not, is empty in Ansible too.
        (Dialect::Ansible, Some(Binding::Given(facts))) if facts.is_true() || name == "ansible_facts" => {
            let (key, at) =
                usage.attributes.iter().find(|(key, _)| facts.get_attr(key).is_ok_and(|fact| fact.is_undefined()))?;
            Some((at, lacks(&format!("{name}.{key}"))))
        }
        _ => None,
    }
}

/// For a comparison such as `facts.os_family == 'Debian'`.
fn never_equal([left, right]: &[Guess; 2]) -> Option<String> {
    let (fact, other) = fact_in(left).map(|fact| (fact, right)).or(fact_in(right).map(|fact| (fact, left)))?;
    let choices = match other {
        Guess::List(items) => &items[..],
        one => std::slice::from_ref(one),
    };
    let texts: Vec<&str> = choices.iter().filter_map(constant).filter_map(Value::as_str).take(100).collect();
    let has_no_twin = |text: &&&str| !texts.contains(&text.to_lowercase().as_str());
    let text = texts.iter().find(has_no_twin)?;
    Some(format!(
        "`facts.{fact}` is in lower case, so it is never \"{text}\"; write it in lower case, or use \
         `dialect: ansible` and Ansible's facts"
    ))
}

fn constant(guess: &Guess) -> Option<&Value> {
    if let Guess::Const(value) = guess { Some(value) } else { None }
}

fn fact_in(guess: &Guess) -> Option<&str> {
    let Guess::Get(both) = guess else { return None };
    let is_facts = matches!(&both[0], Guess::Var(name) if &**name == "facts");
    constant(&both[1])?.as_str().filter(|name| is_facts && LOWER_CASE_FACTS.contains(name))
}
