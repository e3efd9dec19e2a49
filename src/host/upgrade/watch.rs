//! The verdict on a new agent, from what is seen of it over time. Nothing here does any I/O.

use std::time::Duration;

use super::trial::Proof;
use super::units::UnitState;

/// An agent must stay well for this part of the time that it has to prove itself.
const STEADY_PART: u32 = 10;

/// One look at the new agent.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub unit: UnitState,
    /// It answered on the control socket.
    pub answers: bool,
    pub proof: Option<Proof>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Passed,
    /// With the end of a sentence whose subject is the new version.
    Failed(String),
    /// It did all but reach the source, for this reason.
    CutOff(String),
}

pub struct Watch {
    within: Duration,
    must_reach_source: bool,
    must_be_enabled: bool,
    /// The run of the unit that has been well without a break, and since when.
    well: Option<(String, Duration)>,
}

impl Watch {
    pub fn new(within: Duration, must_reach_source: bool, must_be_enabled: bool) -> Self {
        Self { within, must_reach_source, must_be_enabled, well: None }
    }

    /// `elapsed` counts from the start of the unit.
    pub fn judge(&mut self, seen: &Seen, elapsed: Duration) -> Option<Verdict> {
        let proof = seen.proof.as_ref().filter(|proof| proof.invocation == seen.unit.invocation);
        if seen.unit.has_ended {
            let how = if seen.proof.is_some() { "came up and then died" } else { "did not come up" };
            return Some(Verdict::Failed(how.to_owned()));
        }
        if let Some(error) = proof.and_then(|proof| proof.error.as_ref()) {
            return Some(Verdict::Failed(format!("cannot work with the revision: {error}")));
        }
        if let Some(lack) = self.lack(seen, proof) {
            self.well = None;
            return (elapsed >= self.within).then_some(lack);
        }
        self.well.take_if(|(invocation, _)| *invocation != seen.unit.invocation);
        let (_, since) = self.well.get_or_insert_with(|| (seen.unit.invocation.clone(), elapsed));
        if elapsed.saturating_sub(*since) < self.within / STEADY_PART {
            None
        } else if self.must_be_enabled && !seen.unit.is_enabled {
            Some(Verdict::Failed("would not start at the next boot, because its unit is not enabled".to_owned()))
        } else {
            Some(Verdict::Passed)
        }
    }

    /// The verdict if the time were up now; `None` while the agent is well.
    fn lack(&self, seen: &Seen, proof: Option<&Proof>) -> Option<Verdict> {
        let late = |what| Verdict::Failed(format!("{what} within {}", humantime::format_duration(self.within)));
        match proof {
            _ if !seen.unit.is_active => Some(late("did not come up")),
            _ if !seen.answers => Some(late("did not answer")),
            None => Some(late("did not finish looking at the host")),
            Some(proof) if self.must_reach_source && !proof.has_reached_source => {
                Some(Verdict::CutOff(proof.fetch_error.clone().unwrap_or_else(|| "no answer came".to_owned())))
            }
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn well(invocation: &str) -> Seen {
        let invocation = invocation.to_owned();
        Seen {
            unit: UnitState {
                invocation: invocation.clone(),
                is_active: true,
                is_enabled: true,
                ..UnitState::default()
            },
            answers: true,
            proof: Some(Proof { invocation, has_reached_source: true, ..Proof::default() }),
        }
    }

    /// The first verdict of a trial of 100 s with a look each second, and its time.
    fn verdict(seen: impl Fn(u64) -> Seen) -> (u64, Verdict) {
        let mut watch = Watch::new(Duration::from_secs(100), true, true);
        (0..200).find_map(|second| Some((second, watch.judge(&seen(second), Duration::from_secs(second))?))).unwrap()
    }

    #[test]
    fn an_agent_passes_only_after_one_run_has_been_well_without_a_break() {
        assert_eq!(verdict(|_| well("a")), (10, Verdict::Passed));
        assert_eq!(verdict(|second| Seen { answers: second != 8, ..well("a") }), (19, Verdict::Passed));
        assert_eq!(verdict(|second| well(if second < 8 { "a" } else { "b" })), (18, Verdict::Passed));
        assert_eq!(verdict(|second| Seen { answers: second >= 99, ..well("a") }), (109, Verdict::Passed));
    }

    #[test]
    fn a_death_fails_at_once_and_a_lack_when_the_time_is_up() {
        let dying = |second| Seen { unit: UnitState { has_ended: second >= 9, ..well("a").unit }, ..well("a") };
        assert_eq!(verdict(dying), (9, Verdict::Failed("came up and then died".into())));
        let stale = verdict(|_| Seen { proof: well("before the boot").proof, ..well("a") });
        assert_eq!(stale, (100, Verdict::Failed("did not finish looking at the host within 1m 40s".into())));
        let flapping = verdict(|second| Seen { answers: second % 7 != 0, ..well("a") });
        assert_eq!(flapping, (105, Verdict::Failed("did not answer within 1m 40s".into())));
        let proof = Proof { invocation: "a".into(), fetch_error: Some("refused".into()), ..Proof::default() };
        assert_eq!(
            verdict(|_| Seen { proof: Some(proof.clone()), ..well("a") }),
            (100, Verdict::CutOff("refused".into()))
        );
    }
}
