//! Units' names.

use crate::host::systemd::full_name;

/// A service goes without its ending, unless what is left would name another type of unit.
pub fn canonical(name: &str) -> Result<String, String> {
    let unit = full_name(name);
    let plain = unit.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.\\@".contains(c));
    let starts_well = !unit.starts_with(['@', '.', '-']) || unit == "-.mount";
    if !plain || !starts_well || unit.len() > 255 {
        return Err(format!("{name:?} is not a unit's name; use letters, digits and :-_.@, as `systemd-escape` gives"));
    }
    Ok(unit.strip_suffix(".service").filter(|short| full_name(short) == unit).unwrap_or(&unit).to_owned())
}

/// As `getty@.service`, with no instance.
pub fn is_template(name: &str) -> bool {
    full_name(name)
        .rsplit_once('.')
        .is_some_and(|(stem, _)| stem.split_once('@').is_some_and(|(_, rest)| rest.is_empty()))
}

/// As `getty@tty1.service` is of `getty@.service`. Both are full names.
pub fn is_instance_of(unit: &str, template: &str) -> bool {
    let parts = template.split_once("@.");
    parts.is_some_and(|(prefix, ending)| {
        unit.starts_with(&format!("{prefix}@")) && unit.ends_with(&format!(".{ending}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_has_one_spelling() {
        for (name, one) in [
            ("nginx.service", "nginx"),
            ("php8.2-fpm", "php8.2-fpm"),
            ("ssh.socket", "ssh.socket"),
            ("a.timer.service", "a.timer.service"),
            ("getty@tty1.service", "getty@tty1"),
        ] {
            assert_eq!((canonical(name).unwrap(), canonical(one).unwrap()), (one.into(), one.into()));
        }
        for name in ["", "--now", "a b", "a\nb", "a/b", "a*", "a'", "@a", ".service"] {
            assert!(canonical(name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_template_has_no_instance() {
        assert!(is_template("getty@") && is_template("a@.timer") && !is_template("getty@tty1"));
    }
}
