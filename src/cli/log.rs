//! Logs on standard error: with a time for people, and with a priority and no time for journald.

use std::fmt;
use std::os::fd::AsFd;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::failure::{Failure, Result};
use super::output::harmless;

/// `HOLDFAST_LOG` overrides `level`, with a level such as `debug` or with `target=level` pairs.
pub fn start(level: Option<Level>) -> Result<()> {
    let ours = |level| Targets::new().with_target(env!("CARGO_CRATE_NAME"), level).with_default(Level::ERROR);
    let filter = match std::env::var("HOLDFAST_LOG").ok().filter(|wanted| !wanted.is_empty()) {
        // A command's report tells the rest, but not what it is waiting for meanwhile, such as the package lock.
        None => level.map_or_else(|| Targets::new().with_target("holdfast::host", Level::WARN), ours),
        Some(wanted) if wanted.contains('=') => {
            wanted.parse().map_err(|error| Failure::usage(format!("HOLDFAST_LOG: {error}")))?
        }
        Some(wanted) => ours(wanted.parse().map_err(|error| Failure::usage(format!("HOLDFAST_LOG: {error}")))?),
    };
    let format = Format { journal: writes_to_journal() };
    let layer = tracing_subscriber::fmt::layer().with_ansi(false).log_internal_errors(false);
    let subscriber = tracing_subscriber::registry().with(filter);
    let subscriber = subscriber.with(layer.with_writer(std::io::stderr).event_format(format));
    tracing::subscriber::set_global_default(subscriber).map_err(Failure::failed)
}

/// systemd names the journal's stream, and the variable alone may have been inherited through a redirection.
fn writes_to_journal() -> bool {
    let stream = std::env::var("JOURNAL_STREAM").ok().zip(rustix::fs::fstat(std::io::stderr().as_fd()).ok());
    stream.is_some_and(|(named, stat)| named == format!("{}:{}", stat.st_dev, stat.st_ino))
}

struct Format {
    journal: bool,
}

impl<S, N> FormatEvent<S, N> for Format
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let (priority, word) = match *event.metadata().level() {
            Level::ERROR => (3, "error"),
            Level::WARN => (4, "warning"),
            Level::INFO => (6, "info"),
            _ => (7, "debug"),
        };
        // Later lines are indented, so that quoted output cannot pass for an entry of its own.
        for (number, line) in message.lines().map(harmless).enumerate() {
            match (self.journal, number) {
                (true, 0) => writeln!(out, "<{priority}>{line}")?,
                (true, _) => writeln!(out, "<{priority}>    {line}")?,
                (false, 0) => writeln!(out, "{:.3} {word:<7} {line}", jiff::Timestamp::now())?,
                (false, _) => writeln!(out, "    {line}")?,
            }
        }
        Ok(())
    }
}
