//! The site's settings, with a node's own laid over them.

use std::time::Duration;

use super::document::get;
use super::root::Layer;
use super::{Faults, fields, keys};
use crate::model::{OnFailure, Settings, Value};
use crate::render::{Given, Scope};
use crate::source::{Fault, Place};

pub(super) fn settings<'a>(
    layers: impl Iterator<Item = &'a Layer>,
    scope: &mut Scope,
    faults: &mut Faults,
) -> Settings {
    let mut settings = Settings::default();
    for layer in layers {
        let file = &layer.file;
        for field in keys::SETTINGS {
            let Some(yaml) = get(&layer.settings, field.name) else { continue };
            let value = fields::fixed(scope, field, yaml, file, &Given::default());
            let set = |value| set(&mut settings, field.name, value, file.at(yaml.span));
            faults.check(value.and_then(|value| value.map(set).transpose()));
        }
    }
    settings
}

fn set(settings: &mut Settings, name: &str, value: Value, place: Place) -> Result<(), Fault> {
    match (name, value) {
        ("on_failure", Value::Text(word)) => {
            settings.on_failure = if word == "keep" { OnFailure::Keep } else { OnFailure::Rollback };
        }
        ("changes_allowed", Value::Bool(allowed)) => settings.changes_allowed = allowed,
        ("report_output", Value::Bool(wanted)) => settings.report_output = wanted,
        ("reboot_after", Value::Text(time)) => {
            let wrong =
                |_| Fault::new(place, "`reboot_after` takes a time with its zone, such as 2026-01-02T03:04:05Z");
            settings.reboot_after = Some(time.trim().parse().map_err(wrong)?);
        }
        ("lifeline", Value::Duration(limit)) => {
            if !limit.is_zero() && limit < Duration::from_secs(1) {
                let help = "give it time for a slow network, such as 2m; 0s turns it off".to_owned();
                return Err(Fault::new(place, "`lifeline` is at least 1s").help(help));
            }
            settings.lifeline = Some(limit);
        }
        ("window", Value::Text(text)) => {
            let wrong = |cause| {
                let help = "write days, local times or both, as in \"Mon..Fri 02:00..04:00; Sat,Sun\"".to_owned();
                Fault::new(place, format!("`window` cannot be read: {cause}")).help(help)
            };
            settings.window = (!text.trim().is_empty()).then(|| text.parse()).transpose().map_err(wrong)?;
        }
        // An empty one lets a node do without the site's.
        ("before", Value::Text(line)) => {
            settings.before = (!line.trim().is_empty()).then(|| vec!["sh".to_owned(), "-c".to_owned(), line]);
        }
        ("before", Value::List(words)) => settings.before = Some(words).filter(|words| !words.is_empty()),
        _ => unreachable!("each setting has the shape that its table gives"),
    }
    Ok(())
}
