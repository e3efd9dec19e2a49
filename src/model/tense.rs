//! A change's summary in the future tense.

/// Kinds say what a change did, and a plan must not sound as if it had.
pub fn foretold(summary: &str) -> String {
    const VERBS: &str = "added:add changed:change created:create deleted:delete disabled:disable enabled:enable \
        finished:finish held:hold installed:install left:leave loaded:load masked:mask purged:purge ran:run \
        released:release reloaded:reload removed:remove replaced:replace restarted:restart restored:restore set:set \
        started:start stopped:stop unmasked:unmask fetched:fetch verified:verify pulled:pull went:go mounted:mount \
        remounted:remount unmounted:unmount";
    let verb = |word: &str| VERBS.split(' ').find_map(|pair| pair.strip_prefix(word)?.strip_prefix(':'));
    let clause = |clause: &str| {
        let (first, rest) = clause.split_at(clause.find(' ').unwrap_or(clause.len()));
        format!("{}{rest}", verb(first).unwrap_or(first))
    };
    if summary.split([' ', ',']).next().and_then(verb).is_none() {
        return summary.to_owned();
    }
    let parts = summary.split(", ").map(|part| part.split(" and ").map(clause).collect::<Vec<_>>().join(" and "));
    format!("will {}", parts.collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_speaks_of_what_is_to_come() {
        assert_eq!(foretold("changed content, mode and owner"), "will change content, mode and owner");
        assert_eq!(foretold("unmasked, enabled and started"), "will unmask, enable and start");
        assert_eq!(foretold("restored what was purged"), "will restore what was purged");
        assert_eq!(foretold("differs"), "differs");
    }
}
