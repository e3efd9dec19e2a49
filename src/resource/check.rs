//! `check`: a probe that judges a revision and changes nothing.

use std::net::{TcpStream, ToSocketAddrs};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::program::{argv, label};
use super::{Applied, Cx, Item, Kind, Relations, Role, Step, Undoing, path};
use crate::host::http;
use crate::host::process::Run;
use crate::model::{Cancel, Capabilities, Change, Description, Field, FieldError, Fields, KindSchema, Shape};

pub struct Check;

const DEFAULT_WITHIN: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_EVERY: Duration = Duration::from_millis(100);
/// The pause between probes while a revision is judged.
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Spec {
    probe: Probe,
    within: Duration,
    stable_for: Duration,
    every: Option<Duration>,
}

#[derive(Clone, Debug)]
enum Probe {
    Run(Vec<String>),
    Http(String),
    Tcp(String),
}

#[derive(Debug)]
pub enum Live {
    /// A plan does not probe: what the check is about may not be there yet.
    Untried,
    Passing,
    Failing(String),
}

impl Probe {
    fn once(&self, timeout: Duration, cancel: &Cancel) -> Result<()> {
        match self.clone() {
            Self::Run(argv) => Run::new(argv, timeout).succeed(cancel).map(drop),
            Self::Http(url) => on_own_thread(timeout, cancel, move || get(&url, timeout)),
            Self::Tcp(address) => on_own_thread(timeout, cancel, move || connect(&address, timeout)),
        }
    }
}

/// A proxy or a redirect would make it a check of some other server.
fn get(url: &str, timeout: Duration) -> Result<()> {
    let client = http::builder(url).no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(timeout).build();
    let status = client.and_then(|client| client.get(url).send()).map_err(http::cause)?.status();
    ensure!(status.is_success() || status.is_redirection(), "the server answered {status}");
    Ok(())
}

fn connect(address: &str, timeout: Duration) -> Result<()> {
    let addresses: Vec<_> = address.to_socket_addrs().context("cannot resolve the host")?.collect();
    let mut outcome = Err(anyhow!("the host has no address"));
    for address in &addresses {
        let share = timeout / addresses.len() as u32;
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, share).map(drop).context("cannot connect"));
    }
    outcome
}

/// Probes on a thread of its own, because a name lookup or a connect cannot be interrupted.
fn on_own_thread(
    timeout: Duration,
    cancel: &Cancel,
    probe: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    let (sender, answer) = channel();
    let started = Instant::now();
    std::thread::Builder::new().name("probe".into()).spawn(move || sender.send(probe()))?;
    loop {
        match answer.recv_timeout(Duration::from_millis(50)) {
            Err(RecvTimeoutError::Timeout) if cancel.is_cancelled() => bail!("Holdfast is stopping"),
            Err(RecvTimeoutError::Timeout) if started.elapsed() >= timeout => bail!("no answer came in time"),
            Err(RecvTimeoutError::Timeout) => {}
            answer => return answer?,
        }
    }
}

impl Spec {
    /// Probes until an unbroken run of passes has lasted `stable_for`. The run must begin before `within` is over.
    /// `probe` gives its outcome and the time since judging began, and `pause` fails if judging is to stop.
    fn judge(&self, mut probe: impl FnMut() -> (Result<()>, Duration), pause: impl Fn() -> Result<()>) -> Result<Live> {
        let mut passing_since = None;
        let mut relapsed = false;
        loop {
            match probe() {
                (Ok(()), now) if now - *passing_since.get_or_insert(now) >= self.stable_for => {
                    return Ok(Live::Passing);
                }
                (Ok(()), _) => {}
                (Err(error), now) => {
                    relapsed |= passing_since.take().is_some();
                    if self.within.is_zero() && !relapsed {
                        return Ok(Live::Failing(format!("{error:#}")));
                    } else if now >= self.within {
                        let (what, time) =
                            if relapsed { ("keep passing for", self.stable_for) } else { ("pass within", self.within) };
                        return Ok(Live::Failing(format!(
                            "it did not {what} {}: {error:#}",
                            humantime::format_duration(time)
                        )));
                    }
                }
            }
            pause()?;
        }
    }
}

fn combinations(fields: &Fields) -> Vec<FieldError> {
    match ["run", "http", "tcp"].into_iter().filter(|field| fields.has(field)).collect::<Vec<_>>()[..] {
        [] => vec![FieldError::whole("a check needs one of `run`, `http` or `tcp`")],
        [_] => Vec::new(),
        [first, second, ..] => {
            vec![FieldError::at(second, format!("`{first}` and `{second}` are two checks; keep one"))]
        }
    }
}

/// `HOST:PORT`, where a port alone is one of this host's.
fn tcp_address(typed: &str) -> Result<String, FieldError> {
    let (host, port) = typed.rsplit_once(':').unwrap_or(("", typed));
    let bracketed = host.starts_with('[') && host.ends_with(']');
    if !port.parse::<u16>().is_ok_and(|port| port > 0) || host.contains(['/', ' ']) || host.contains(':') && !bracketed
    {
        return Err(FieldError::at("tcp", "this is not an address; write one such as 127.0.0.1:22 or [::1]:22"));
    }
    Ok(format!("{}:{port}", if host.is_empty() { "localhost" } else { host }))
}

impl Kind for Check {
    type Spec = Spec;
    type Live = Live;
    type Undo = ();

    const ROLE: Role = Role::Judge;
    const ALONE: bool = true;
    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "check",
        section: "checks",
        about: "A probe that must pass for a revision to stand.",
        name_is: "a label",
        shorthand: None,
        capabilities: Capabilities::PROGRAM,
        canonical: label,
        fields: &[
            Field::new("run", Shape::Command, "A command that must exit with 0."),
            Field::new("http", Shape::Text, "An address whose GET must be answered with 2xx or 3xx."),
            Field::new("tcp", Shape::Text, "A `host:port` that must accept a connection."),
            Field::new("within", Shape::Duration, "How long it may take to start passing. The default is 5s."),
            Field::new("stable_for", Shape::Duration, "How long it must then keep passing."),
            Field::new("every", Shape::Duration, "How often the agent probes again."),
        ],
    };

    fn parse(&self, _name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let mut errors = combinations(fields);
        let url = |url: &str| http::check_url(url).map(|()| url.into()).map_err(|cause| FieldError::at("http", cause));
        let network = fields.text("http").map(|it| url(it).map(Probe::Http));
        let network = network.or(fields.text("tcp").map(|it| tcp_address(it).map(Probe::Tcp)));
        let network = network.and_then(|probe| probe.map_err(|error| errors.push(error)).ok());
        let probe = argv(fields, "run", &mut errors).map(Probe::Run).or(network);
        let every = fields.duration("every");
        if every.is_some_and(|every| every < SHORTEST_EVERY) {
            errors.push(FieldError::at("every", "`every` must be at least 100ms"));
        }
        let within = fields.duration("within");
        let stable_for = fields.duration("stable_for").unwrap_or_default();
        let probe = probe.filter(|_| errors.is_empty()).ok_or(errors)?;
        Ok(Spec { probe, within: within.unwrap_or(DEFAULT_WITHIN), stable_for, every })
    }

    fn relations(&self, _name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        path::check_early(fields, combinations).map(|()| Relations::default())
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Live>> {
        let observe = |item: &Item<Spec>| {
            let timeout = item.timeout.unwrap_or(DEFAULT_TIMEOUT);
            let started = Instant::now();
            let probe = || (item.spec.probe.once(timeout, cx.cancel), started.elapsed());
            let pause = || cx.cancel.sleep(PAUSE).then_some(()).context("Holdfast is stopping");
            match (cx.planning, item.judging) {
                (true, _) => Ok(Live::Untried),
                (_, true) => item.spec.judge(probe, pause),
                _ => Ok(probe().0.map_or_else(|error| Live::Failing(format!("{error:#}")), |()| Live::Passing)),
            }
        };
        items.iter().map(observe).collect()
    }

    fn diff(&self, _item: &Item<Spec>, live: &Live) -> Result<Option<Change>> {
        if let Live::Failing(why) = live { Err(anyhow!("{why}")) } else { Ok(None) }
    }

    fn describe(&self, _item: &Item<Spec>, live: &Live) -> Description {
        let state = match live {
            Live::Untried => "untried",
            Live::Passing => "passing",
            Live::Failing(_) => "failing",
        };
        vec![("state".into(), state.into())]
    }

    fn capture(&self, _cx: &Cx, _item: &Item<Spec>, _live: &Live, _change: &mut Change) -> Result<()> {
        Ok(())
    }

    fn apply(&self, _cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        steps.iter().map(|_| Ok(Applied::default())).collect()
    }

    fn original(&self, _spec: &Spec, _first: Option<()>, _now: ()) -> Option<()> {
        None
    }

    fn plan_revert(&self, _cx: &Cx, _undoing: &Undoing<()>) -> Result<Option<Change>> {
        Ok(None)
    }

    fn revert(&self, _cx: &Cx, undoings: &[Undoing<()>]) -> Vec<Result<()>> {
        undoings.iter().map(|_| Ok(())).collect()
    }

    fn poll(&self, spec: &Spec) -> Option<Duration> {
        spec.every
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing::serve;
    use crate::model::Value;

    /// Judges probes that come a second apart, `+` passing and `-` failing. Gives the verdict and the probes used.
    fn judged(within: u64, stable_for: u64, probes: &str) -> (String, u64) {
        let (within, stable_for) = (Duration::from_secs(within), Duration::from_secs(stable_for));
        let (spec, mut used) = (Spec { probe: Probe::Run(Vec::new()), within, stable_for, every: None }, 0);
        let probe = || {
            used += 1;
            let outcome = if probes.as_bytes()[used as usize - 1] == b'+' { Ok(()) } else { Err(anyhow!("down")) };
            (outcome, Duration::from_secs(used - 1))
        };
        (format!("{:?}", spec.judge(probe, || Ok(())).unwrap()), used)
    }

    #[test]
    fn it_has_until_within_to_start_passing_and_must_then_last() {
        assert_eq!(judged(5, 0, "+"), ("Passing".into(), 1));
        assert_eq!(judged(5, 0, "--+"), ("Passing".into(), 3));
        assert_eq!(judged(0, 0, "-+"), (r#"Failing("down")"#.into(), 1));
        assert_eq!(judged(2, 0, "---+"), (r#"Failing("it did not pass within 2s: down")"#.into(), 3));
        assert_eq!(judged(3, 2, "+-+++"), ("Passing".into(), 5));
        assert_eq!(judged(1, 3, "-++-"), (r#"Failing("it did not keep passing for 3s: down")"#.into(), 4));
    }

    fn probe(field: &'static str, value: &str) -> Result<(), String> {
        let spec = Check.parse("c", &Fields::default().with(field, Value::Text(value.into())));
        let spec = spec.map_err(|errors| errors[0].message.clone())?;
        spec.probe.once(Duration::from_secs(60), &Cancel::default()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn each_probe_tells_up_from_down() {
        let url = serve(&["200 OK\r\n\r\n", "301 Moved\r\nLocation: /gone\r\n\r\n", "503 Busy\r\n\r\n"]);
        assert_eq!((probe("http", &url), probe("http", &url)), (Ok(()), Ok(())));
        assert_eq!(probe("http", &url), Err("the server answered 503 Service Unavailable".into()));
        assert_eq!(
            (probe("run", "true"), probe("run", "exit 3")),
            (Ok(()), Err("the command exited with status 3".into()))
        );

        // Bound and not yet listening, so that the port is ours and refuses.
        let socket =
            rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None).unwrap();
        rustix::net::bind(&socket, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        let address = std::net::SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap().to_string();
        assert!(probe("tcp", &address).unwrap_err().contains("refused"));
        let error = probe("http", &format!("http://{address}/?token=hidden")).unwrap_err();
        assert!(error.contains("refused") && !error.contains("hidden"), "{error}");
        rustix::net::listen(&socket, 1).unwrap();
        assert_eq!(probe("tcp", &address), Ok(()));
    }

    #[test]
    fn an_address_is_checked_when_the_site_is_read() {
        assert_eq!(["22", "[::1]:22"].map(|it| tcp_address(it).unwrap()), ["localhost:22", "[::1]:22"]);
        assert!(["host", "host:0", "::1", "tcp://host:22", "host:99999"].iter().all(|it| tcp_address(it).is_err()));
        assert!(http::check_url("localhost:8080/").is_err());
    }
}
