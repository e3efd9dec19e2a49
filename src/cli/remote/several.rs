//! One command on several hosts side by side: each host's result as it ends, then one summary and one exit code.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

use anstyle::Style;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::{Value, json};

use super::destination::Destination;
use super::flags::Request;
use super::ssh::{Link, NoAnswer, Ssh};
use crate::api;
use crate::cli::failure::{Exit, Failure, Result};
use crate::cli::output::{self, BAD, BOLD, DIM, GOOD, PLAIN, Text, WARN, cell, count, first_line};

/// Tells the user what is being done on a host.
pub type Doing<'a> = &'a dyn Fn(&str);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Done,
    NotConverged,
    Refused,
    Failed,
    Unreachable,
}

/// How the command ended on one host.
#[derive(Serialize)]
pub struct Ended {
    pub state: State,
    /// What the command printed with `--json`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<api::Error>,
    #[serde(skip)]
    pub text: Text,
    /// A few words for the summary.
    #[serde(skip)]
    pub note: String,
}

impl State {
    fn exit(self) -> Exit {
        match self {
            Self::Done => Exit::Done,
            Self::NotConverged => Exit::NotConverged,
            Self::Refused => Exit::Refused,
            Self::Failed | Self::Unreachable => Exit::Failed,
        }
    }

    fn words(self) -> (Style, &'static str) {
        match self {
            Self::Done => (GOOD, "done"),
            Self::NotConverged => (WARN, "not converged"),
            Self::Refused => (BAD, "refused"),
            Self::Failed => (BAD, "failed"),
            Self::Unreachable => (BAD, "unreachable"),
        }
    }
}

impl Ended {
    pub fn new(exit: Exit) -> Self {
        let state = match exit {
            Exit::Done => State::Done,
            Exit::NotConverged => State::NotConverged,
            Exit::Refused => State::Refused,
            Exit::Failed => State::Failed,
        };
        Self { state, result: None, error: None, text: Text::new(), note: String::new() }
    }
}

impl From<Failure> for Ended {
    fn from(Failure(error): Failure) -> Self {
        let exit = if error.code.exit_code() == Exit::Refused as u8 { Exit::Refused } else { Exit::Failed };
        Self { note: first_line(&error.message).to_owned(), error: Some(error), ..Self::new(exit) }
    }
}

impl From<NoAnswer> for Ended {
    fn from(no_answer: NoAnswer) -> Self {
        match no_answer {
            NoAnswer::Unreachable(failure) => Self { state: State::Unreachable, ..failure.into() },
            other => Failure::from(other).into(),
        }
    }
}

/// Exit code 2 promises that nothing was touched, so it needs every host to have refused.
fn overall(states: &[State]) -> Exit {
    match states.iter().max() {
        Some(State::Refused) if states.iter().any(|state| *state != State::Refused) => Exit::Failed,
        worst => worst.map_or(Exit::Done, |state| state.exit()),
    }
}

/// Does `work` for each host of the request, and prints the results.
pub fn on_each(request: &Request, ssh: Ssh, json: bool, work: impl Fn(&Link, Doing) -> Ended + Sync) -> Result {
    if !request.is_list {
        return on_one(&ssh.to(&request.hosts[0]), json, work);
    }
    let ssh = if request.hosts.len() > 1 { ssh.without_prompts() } else { ssh };
    let all = side_by_side(request, &ssh, json, work);
    let mut counts = BTreeMap::<State, usize>::new();
    all.iter().for_each(|ended| *counts.entry(ended.state).or_default() += 1);
    if json {
        let entry = |(host, ended): (&Destination, &Ended)| {
            let mut entry = json!(ended);
            entry["host"] = json!(host.to_string());
            entry["exit"] = json!(ended.state.exit() as u8);
            entry
        };
        let hosts: Vec<_> = request.hosts.iter().zip(&all).map(entry).collect();
        let states = [State::Done, State::NotConverged, State::Refused, State::Failed, State::Unreachable];
        let summary = BTreeMap::from(states.map(|state| (state, counts.get(&state).copied().unwrap_or(0))));
        output::emit_json(&json!({"hosts": hosts, "summary": summary}))?;
    } else {
        let row = |(host, ended): (&Destination, &Ended)| {
            let (style, word) = ended.state.words();
            vec![cell(PLAIN, host), cell(style, word), cell(DIM, &ended.note)]
        };
        let counts: Vec<_> = counts.iter().map(|(state, number)| format!("{number} {}", state.words().1)).collect();
        let mut text = Text::new();
        text.push(BOLD, count(all.len(), "host")).line(PLAIN, format_args!(": {}.", counts.join(", ")));
        text.table(2, &request.hosts.iter().zip(&all).map(row).collect::<Vec<_>>()).print()?;
    }
    Ok(overall(&all.iter().map(|ended| ended.state).collect::<Vec<_>>()))
}

/// Prints what the command would have printed on the host itself.
fn on_one(link: &Link, json: bool, work: impl Fn(&Link, Doing) -> Ended) -> Result {
    // Whole lines and no spinner, which would draw over a question from ssh.
    let doing = |what: &str| {
        if std::io::stderr().is_terminal() {
            Text::for_stderr().line(DIM, format_args!("{}: {what}", link.host)).eprint();
        }
    };
    let ended = work(link, &doing);
    match (&ended.result, json) {
        (_, false) => ended.text.print()?,
        (Some(result), true) if ended.error.is_none() => output::emit_json(result)?,
        _ => true,
    };
    ended.error.map_or(Ok(ended.state.exit()), |error| Err(error.into()))
}

enum Update {
    Doing(String),
    Ended(Ended),
}

/// The results are in the order of the hosts.
fn side_by_side(request: &Request, ssh: &Ssh, json: bool, work: impl Fn(&Link, Doing) -> Ended + Sync) -> Vec<Ended> {
    let hosts = &request.hosts;
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3}  {pos}/{len}  {wide_msg}").expect("it is fixed");
    let bar = ProgressBar::new(hosts.len() as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    if hosts.len() > 1 {
        bar.enable_steady_tick(Duration::from_millis(120));
    }
    let (next, (sender, updates)) = (AtomicUsize::new(0), mpsc::channel());
    let (mut under_way, mut finished) = (BTreeMap::new(), BTreeMap::new());
    std::thread::scope(|scope| {
        for sender in vec![sender; request.parallel.min(hosts.len())] {
            let (next, work) = (&next, &work);
            scope.spawn(move || {
                loop {
                    let index = next.fetch_add(1, Relaxed);
                    let Some(host) = hosts.get(index) else { return };
                    let doing = |what: &str| drop(sender.send((index, Update::Doing(what.to_owned()))));
                    doing("connecting");
                    let _ = sender.send((index, Update::Ended(work(&ssh.to(host), &doing))));
                }
            });
        }
        for (index, update) in updates {
            match update {
                Update::Doing(what) => drop(under_way.insert(index, format!("{}: {what}", hosts[index]))),
                Update::Ended(ended) => {
                    under_way.remove(&index);
                    bar.inc(1);
                    if !json {
                        // Hosts that are half way must be seen through, whatever becomes of standard output.
                        let _ = bar.suspend(|| print_one(hosts, index, &ended, &finished));
                    }
                    finished.insert(index, ended);
                }
            }
            bar.set_message(under_way.values().map(String::as_str).collect::<Vec<_>>().join(", "));
        }
    });
    finished.into_values().collect()
}

fn print_one(hosts: &[Destination], index: usize, ended: &Ended, earlier: &BTreeMap<usize, Ended>) -> Result<bool> {
    let message = |ended: &Ended| ended.error.as_ref().map(|error| error.message.clone());
    let words = |ended: &Ended| ended.text.for_any_host() + &message(ended).unwrap_or_default();
    let own = words(ended);
    let mut heading = Text::new();
    heading.push(BOLD, format_args!("== {}", hosts[index]));
    if let Some((first, _)) = earlier.iter().find(|(_, other)| own.lines().nth(1).is_some() && words(other) == own) {
        heading.line(PLAIN, format_args!(": the same as {}", hosts[*first])).print()?;
    } else {
        heading.line(PLAIN, "").print()?;
        ended.text.print()?;
        if let Some(message) = message(ended) {
            Text::new().push(BAD.bold(), "error: ").paragraph(message).print()?;
        }
    }
    output::emit(b"\n")
}

#[cfg(test)]
mod tests {
    use super::State::*;
    use super::*;

    #[test]
    fn the_exit_code_is_the_worst_and_is_2_only_if_no_host_was_touched() {
        for (states, exit) in [
            (&[Done, Done][..], Exit::Done),
            (&[Done, NotConverged], Exit::NotConverged),
            (&[Refused, Refused], Exit::Refused),
            (&[Refused, Done], Exit::Failed),
            (&[NotConverged, Unreachable], Exit::Failed),
            (&[Failed, Done], Exit::Failed),
        ] {
            assert_eq!(overall(states), exit);
        }
    }
}
