//! The commands that run on the other host as they were typed, with their output passed on.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};

use super::flags::Request;
use super::script::Script;
use super::several::{self, Ended};
use super::spool::Spool;
use super::ssh::{Answer, Link, Ssh};
use crate::cli::failure::{Exit, Result};
use crate::cli::output::{self, PLAIN, first_line};
use crate::world::MAX_VALUE_BYTES;

/// A connection that breaks looks like the end of the input, so the value is used only if all of it has come.
const WITH_VALUE: &str = r#"need_holdfast; make_scratch
cat >"$scratch/value" && [ "$(wc -c <"$scratch/value")" -eq "$1" ] || exit 1
shift; begin; as_root holdfast "$@" <"$scratch/value""#;

/// sshd signals nothing when a connection with no terminal ends, but it closes standard input.
const UNTIL_HANG_UP: &str = r#"exec 3<&0
holdfast "$@" </dev/null &
watch=$!
{ cat <&3; kill "$watch"; } >/dev/null 2>&1 &
code=0; wait "$watch" || code=$?
kill $! 2>/dev/null || true
exit "$code""#;

pub fn run(request: &Request, json: bool) -> Result {
    let line = &request.line;
    let reads_input = line.name() == "kv set" && line.value("value").is_some_and(|value| value == "-");
    let value = reads_input.then(spool_standard_input).transpose()?;
    let script = || match &value {
        Some((spool, len)) => Script::new(WITH_VALUE).args([len.to_string()]).args(line.words()).input(spool.clone()),
        None => Script::holdfast().args(line.words()),
    };
    let ssh = Ssh::new(request.ask_sudo)?;
    if !request.is_list {
        return pass_on(&ssh.to(&request.hosts[0]), script());
    }
    let is_status = line.name() == "status";
    several::on_each(request, ssh, json, |link, doing| {
        let answer = link.run_noting_start(script(), || doing("running"));
        answer.map_or_else(Ended::from, |answer| if json { as_json(&answer) } else { as_text(&answer, is_status) })
    })
}

/// `kv watch`, which has no end of its own.
pub fn watch(link: &Link, request: &Request) -> Result {
    let (silent, _kept_open) = io::pipe()?;
    pass_on(link, Script::as_root(UNTIL_HANG_UP).args(request.line.words()).input(silent))
}

/// One byte over the limit is enough for the host to refuse the value in its own words.
fn spool_standard_input() -> Result<(Spool, u64)> {
    let mut file = tempfile::tempfile()?;
    let len = io::copy(&mut io::stdin().take(MAX_VALUE_BYTES as u64 + 1), &mut file)?;
    Ok((Spool::new(file), len))
}

pub fn pass_on(link: &Link, script: Script) -> Result {
    let answer = link.stream(script, copy_to_standard_output)?;
    if answer.err.is_empty() && answer.code != answer.exit() as i32 {
        return Err(answer.failure("the command"));
    }
    answer.show_remarks();
    Ok(answer.exit())
}

/// Tells whether anyone still reads. A terminal is given whole lines, so that no character is cut in two.
pub fn copy_to_standard_output(printed: &mut dyn Read) -> Result<bool> {
    let (mut printed, by_line) = (BufReader::with_capacity(64 << 10, printed), io::stdout().is_terminal());
    loop {
        let mut piece = Vec::new();
        if by_line {
            (&mut printed).take(1 << 20).read_until(b'\n', &mut piece)?;
        } else {
            piece.extend(printed.fill_buf()?);
            printed.consume(piece.len());
        }
        if piece.is_empty() || !output::emit_raw(&piece)? {
            return Ok(piece.is_empty());
        }
    }
}

fn as_json(answer: &Answer) -> Ended {
    match answer.json() {
        Ok(result) => Ended { result: Some(result), ..Ended::new(answer.exit()) },
        Err(failure) => failure.into(),
    }
}

/// `has_headline` says that the first line sums up the rest.
fn as_text(answer: &Answer, has_headline: bool) -> Ended {
    let printed = String::from_utf8_lossy(&answer.out);
    if printed.is_empty() && matches!(answer.exit(), Exit::Failed | Exit::Refused) {
        return answer.failure("the command").into();
    }
    let note = if has_headline || printed.lines().nth(1).is_none() { first_line(&printed) } else { "" };
    let mut ended = Ended { note: note.to_owned(), ..Ended::new(answer.exit()) };
    ended.text.block(0, PLAIN, &printed).block(0, PLAIN, &answer.err);
    ended
}
