//! Whether a node may take a commit yet.
//!
//! It may once every earlier wave has applied it and soaked. A wave's silence is timed from when that wave could have
//! gone, so a long soak before it does not count against it. Nor does a node's wait for its window.

use std::time::Duration;

use anyhow::Result;
use humantime::format_duration;
use jiff::{SignedDuration, Timestamp};

use super::reports::{self, Keys, Report};
use super::sighting::{Moment, Sighting};
use super::waves::Waves;
use crate::inventory::DeliveryState;
use crate::model::{Cancel, LONGEST_WAIT_FOR_WINDOW, Rollout};
use crate::source::GitSource;
use crate::store::Store;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    Go,
    Hold {
        /// One line, which stays the same while nothing happens.
        reason: String,
        /// When time alone changes the answer. Ask again then or at the next poll, whichever is first.
        recheck_in: Option<Duration>,
    },
}

/// A node of an earlier wave.
#[derive(Clone, Debug)]
struct Peer {
    node: String,
    wave: usize,
    standing: Standing,
}

#[derive(Clone, Debug, PartialEq)]
enum Standing {
    Applied,
    Failed(String),
    /// With why, as a clause.
    Behind(String),
    /// It holds the commit back until its window opens after this long, which is negative once that time has passed.
    Closed(SignedDuration),
}

/// Whether `node` may take `commit`, which has these `keys`, now. It reads the clock itself: the time since boot, which never jumps.
pub fn gate(
    source: &GitSource,
    reports_url: &str,
    store: &Store,
    node: &str,
    (commit, keys): (&str, &dyn Keys),
    rollout: &Rollout,
    cancel: &Cancel,
) -> Result<Gate> {
    let waves = Waves::new(rollout)?;
    let own = waves.of(node);
    if own == 0 {
        return Ok(Gate::Go);
    }
    let earlier = waves.clone();
    let cache_dir = source.cache_dir.join("gate");
    let reports = reports::fetch(reports_url, &source.access, &cache_dir, move |node| earlier.of(node) < own, cancel)?;
    let mut covers = reports::covers(source, commit);
    let mut peer = |report: Report| Peer {
        wave: waves.of(&report.node),
        standing: standing(&report, &mut covers, Timestamp::now()),
        node: report.node,
    };
    let peers: Vec<_> = reports.into_iter().map(|report| peer(report.checked(keys))).collect();
    Sighting::update(store, commit, Moment::now()?, |sighting| {
        let openings = openings(own, &peers, sighting.elapsed, &mut sighting.closed);
        let gate = decide(rollout, &openings, &peers, sighting.elapsed, &mut sighting.done);
        let is_timing = matches!(gate, Gate::Hold { recheck_in: Some(_), .. });
        (gate, is_timing)
    })
}

fn standing(report: &Report, covers: &mut impl FnMut(&str) -> bool, now: Timestamp) -> Standing {
    let state = match &report.says {
        Ok(published) => &published.state,
        Err(why) => return Standing::Behind(format!("its report cannot be read ({why})")),
    };
    let reason = || state.reason.clone().unwrap_or_else(|| "no reason given".to_owned());
    match state.delivery {
        _ if !state.delivery_commit.as_deref().is_some_and(&mut *covers) => {
            match state.holding.as_ref().filter(|held| covers(&held.commit)).map(|held| held.opens) {
                Some(Some(opens)) => Standing::Closed(now.duration_until(opens)),
                Some(None) => Standing::Behind("it holds this commit back, and `holdfast fleet` says why".into()),
                None => Standing::Behind("it has not taken this commit".into()),
            }
        }
        DeliveryState::Applied => Standing::Applied,
        DeliveryState::Failed => Standing::Failed(reason()),
        DeliveryState::Waiting => Standing::Behind("it has taken this commit and is waiting".into()),
        DeliveryState::Pending | DeliveryState::Silent => {
            Standing::Behind("it has not finished applying this commit".into())
        }
    }
}

/// Pure: for each wave before `own`, when the last window opens that one of its nodes waits or has waited for.
///
/// This alone compares two nodes' clocks. An opening that no window can have counts as the latest that one can.
fn openings(own: usize, peers: &[Peer], now: Duration, closed: &mut Vec<Duration>) -> Vec<Duration> {
    closed.resize(own, Duration::ZERO);
    let mut openings = closed.clone();
    for peer in peers.iter().filter(|peer| peer.wave < own) {
        let opens = match peer.standing {
            Standing::Closed(wait) if wait > LONGEST_WAIT_FOR_WINDOW => LONGEST_WAIT_FOR_WINDOW.unsigned_abs(),
            Standing::Closed(wait) if wait.is_negative() => now.saturating_sub(wait.unsigned_abs()),
            Standing::Closed(wait) => now + wait.unsigned_abs(),
            _ => continue,
        };
        openings[peer.wave] = openings[peer.wave].max(opens);
        closed[peer.wave] = closed[peer.wave].max(opens.min(now));
    }
    openings
}

/// Pure. Times are from the node's first sighting of the commit; `done` remembers when each wave was first complete.
/// `openings` has one time for each earlier wave.
fn decide(rollout: &Rollout, openings: &[Duration], peers: &[Peer], now: Duration, done: &mut Vec<Duration>) -> Gate {
    let (own, mut opens) = (openings.len(), Duration::ZERO);
    for (wave, window_opens) in openings.iter().enumerate() {
        opens = opens.max(*window_opens);
        let members: Vec<_> = peers.iter().filter(|peer| peer.wave == wave).collect();
        if let Some(hold) =
            obstacle(rollout, wave, &members, opens.saturating_add(rollout.silent_after).saturating_sub(now))
        {
            done.truncate(wave);
            return peers.iter().find_map(failure).unwrap_or(hold);
        }
        if done.len() == wave {
            done.push(now);
        }
        opens = done[wave].saturating_add(rollout.soak);
    }
    if now >= opens {
        return Gate::Go;
    }
    let reason = format!("wave {own} has applied this commit and soaks for {}", format_duration(rollout.soak));
    Gate::Hold { reason, recheck_in: Some(opens - now) }
}

fn failure(peer: &Peer) -> Option<Gate> {
    let Standing::Failed(why) = &peer.standing else { return None };
    Some(Gate::Hold { reason: format!("{} of wave {} failed: {why}", peer.node, peer.wave + 1), recheck_in: None })
}

/// What keeps a wave from being complete. Those that are behind count as silent when `patience` has run out.
fn obstacle(rollout: &Rollout, wave: usize, members: &[&Peer], patience: Duration) -> Option<Gate> {
    let number = wave + 1;
    if members.is_empty() {
        let names = rollout.waves[wave].join(", ");
        let reason = format!("wave {number} ({names}) has no member; its nodes must run with --push");
        return Some(Gate::Hold { reason, recheck_in: None });
    }
    if let Some(failed) = members.iter().copied().find_map(failure) {
        return Some(failed);
    }
    let behind = members.iter().filter_map(|peer| match &peer.standing {
        Standing::Behind(why) => Some((&peer.node, why.as_str())),
        Standing::Closed(_) => Some((&peer.node, "it holds this commit back for its window")),
        _ => None,
    });
    let behind: Vec<_> = behind.collect();
    let (node, why) = behind.first()?;
    if !patience.is_zero() {
        return Some(Gate::Hold {
            reason: format!("waiting for {node} of wave {number}: {why}"),
            recheck_in: Some(patience),
        });
    }
    if may_leave_behind(rollout, behind.len(), members.len()) {
        return None;
    }
    let others = if behind.len() > 1 { format!(", like {} more", behind.len() - 1) } else { String::new() };
    let silence = format_duration(rollout.silent_after);
    Some(Gate::Hold {
        reason: format!("{node} of wave {number} is silent after {silence}{others}: {why}"),
        recheck_in: None,
    })
}

/// A wave that is all silent has shown nothing about the commit, whatever `max_silent` allows.
pub fn may_leave_behind(rollout: &Rollout, silent: usize, members: usize) -> bool {
    silent <= rollout.max_silent && silent < members
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::mirror::{Holding, NodeState, Published};

    /// Waves are parted by `|`. A node is `A` for applied, `F` for failed or `b` for behind, and named by its place.
    /// A digit is a node whose window opens in 100 s for each step above `1`.
    fn fleet(text: &str) -> Vec<Peer> {
        let peer = |wave, index, letter| {
            let standing = match letter {
                'A' => Standing::Applied,
                'F' => Standing::Failed("broken".into()),
                '0'..='9' => Standing::Closed(SignedDuration::from_secs(100 * (letter as i64 - '1' as i64))),
                _ => Standing::Behind("late".into()),
            };
            Peer { node: format!("n{wave}{index}"), wave, standing }
        };
        let waves = text.split('|').enumerate();
        waves
            .flat_map(|(wave, text)| text.chars().enumerate().map(move |(index, letter)| peer(wave, index, letter)))
            .collect()
    }

    /// With a soak of 10 s and silence after 15 s, asks at each of these times, and gives the last answer.
    fn ask(max_silent: usize, looks: &[(u64, &str)]) -> Gate {
        let seconds = Duration::from_secs;
        let rollout =
            Rollout { waves: vec![vec!["x".into()]; 3], soak: seconds(10), silent_after: seconds(15), max_silent };
        let (mut done, mut closed) = (Vec::new(), Vec::new());
        let mut look = |(now, text): &(u64, &str)| {
            let openings = openings(text.split('|').count(), &fleet(text), seconds(*now), &mut closed);
            decide(&rollout, &openings, &fleet(text), seconds(*now), &mut done)
        };
        looks.iter().map(&mut look).collect::<Vec<_>>().remove(looks.len() - 1)
    }

    #[test]
    fn the_gate_follows_its_table() {
        type Row = (usize, &'static [(u64, &'static str)], &'static str, Option<u64>);
        let table: [Row; 18] = [
            (1, &[(0, "A3"), (100, "A2")], "waiting for n01 of wave 1: it holds this commit back for its", Some(115)),
            (1, &[(0, "A3"), (200, "A1"), (205, "Ab")], "waiting for n01", Some(10)),
            (0, &[(0, "A3"), (300, "A0")], "n01 of wave 1 is silent", None),
            (1, &[(0, "A3"), (300, "A0"), (310, "A0")], "go", None),
            (0, &[(0, "Ab")], "waiting for n01 of wave 1: late", Some(15)),
            (0, &[(0, "b"), (4, "A"), (5, "A")], "soaks for 10s", Some(9)),
            (0, &[(0, "b"), (4, "A"), (14, "A")], "go", None),
            (0, &[(0, "A|A"), (10, "A|A")], "go", None),
            (9, &[(0, "AF"), (99, "AF")], "n01 of wave 1 failed: broken", None),
            (0, &[(0, "b|F")], "n10 of wave 2 failed", None),
            (0, &[(0, "A"), (9, "F"), (10, "A")], "soaks", Some(10)),
            (9, &[(0, "|A"), (99, "|A")], "wave 1 (x) has no member", None),
            (0, &[(0, "Ab"), (15, "Ab")], "n01 of wave 1 is silent after 15s", None),
            (1, &[(0, "Ab"), (15, "Ab")], "soaks", Some(10)),
            (1, &[(0, "Ab"), (15, "Ab"), (25, "Ab")], "go", None),
            (1, &[(0, "Abb"), (15, "Abb")], "like 1 more", None),
            (9, &[(0, "b"), (99, "b")], "silent", None),
            (1, &[(0, "b|bb"), (12, "A|bb"), (30, "A|Ab")], "waiting for n11 of wave 2", Some(7)),
        ];
        for (max_silent, looks, words, recheck) in table {
            let (reason, recheck_in) = match ask(max_silent, looks) {
                Gate::Go => ("go".to_owned(), None),
                Gate::Hold { reason, recheck_in } => (reason, recheck_in.map(|wait| wait.as_secs())),
            };
            assert!(reason.contains(words) && recheck_in == recheck, "{looks:?}: {reason}, {recheck_in:?}");
        }
    }

    #[test]
    fn a_node_that_holds_the_commit_back_is_told_from_one_that_has_not_seen_it() {
        let holding = |commit: &str| {
            let holding = Some(Holding { commit: commit.into(), reason: "paused".into(), opens: None });
            let says = Ok(Published { state: NodeState { holding, ..NodeState::default() }, ..Published::default() });
            standing(&Report { node: "canary".into(), says }, &mut |commit| commit == "new", Timestamp::UNIX_EPOCH)
        };
        assert!(matches!(holding("new"), Standing::Behind(why) if why.contains("holds this commit back")));
        assert_eq!(holding("old"), Standing::Behind("it has not taken this commit".into()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 1000, ..Default::default() })]

        #[test]
        fn it_opens_only_when_every_look_for_a_whole_soak_found_the_waves_well(
            max_silent in 0..3usize,
            steps in prop::collection::vec((0..20u64, r"(A{0,3}|A[Ab]{1,2}|[AFb]{2})\|(A{1,2}|A[Ab]{2}|[AFb])"), 1..6),
        ) {
            let mut now = 0;
            let looks: Vec<_> = steps.iter().map(|(wait, text)| { now += wait; (now, text.as_str()) }).collect();
            let is_well = |text: &str| text.split('|').all(|wave| {
                wave.contains('A') && !wave.contains('F') && wave.matches('b').count() <= max_silent
            });
            let well_since = looks.iter().rev().take_while(|(_, text)| is_well(text)).last().map(|(at, _)| *at);
            if ask(max_silent, &looks) == Gate::Go {
                prop_assert!(well_since.is_some_and(|since| since + 10 <= now));
            }
        }

        #[test]
        fn a_fleet_that_is_well_is_passed_by_waiting_just_as_told(max_silent in 1..3usize, text in r"A{1,2}b?(\|A{1,2}b?){0,2}") {
            let mut looks = vec![(0, text.as_str())];
            while let Gate::Hold { recheck_in, .. } = ask(max_silent, &looks) {
                prop_assert!(looks.len() <= 4 && recheck_in.is_some());
                looks.push((looks[looks.len() - 1].0 + recheck_in.unwrap().as_secs(), &text));
            }
        }
    }
}
