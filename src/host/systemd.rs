//! systemd, over the system bus. One connection is made on first use, and again whenever it has been lost.

use std::collections::HashMap;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use futures_lite::{FutureExt, StreamExt};
use parking_lot::Mutex;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
use serde::Serialize;
use zbus::blocking::{Connection, MessageIterator, connection};
use zbus::zvariant::{DynamicType, OwnedObjectPath, OwnedValue};
use zbus::{MatchRule, Message};

use super::process::Run;
use crate::model::Cancel;

pub const BUS_NAME: &str = "org.freedesktop.systemd1";
pub const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
pub const MANAGER: &str = "org.freedesktop.systemd1.Manager";
pub const UNIT: &str = "org.freedesktop.systemd1.Unit";
const SERVICE: &str = "org.freedesktop.systemd1.Service";
const BUS_SOCKET: &str = "/run/dbus/system_bus_socket";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
/// A reload holds up every answer, and takes long on a small machine with many units.
const CALL_TIMEOUT: Duration = Duration::from_secs(90);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How soon a wait for a job notices a cancel.
const CANCEL_POLL: Duration = Duration::from_millis(100);

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// A name with no unit type at its end is a service's.
pub fn full_name(name: &str) -> String {
    let types =
        ["service", "socket", "timer", "path", "mount", "automount", "swap", "target", "slice", "scope", "device"];
    let typed = name.rsplit_once('.').is_some_and(|(_, ending)| types.contains(&ending));
    if typed { name.to_owned() } else { format!("{name}.service") }
}

/// A unit as systemd has it loaded. The states are systemd's own words.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    /// Its main name, which is not the one asked for if that is an alias.
    pub id: String,
    pub load: String,
    pub active: String,
    pub sub: String,
    /// Changes each time it is started.
    pub invocation: Vec<u8>,
    pub has_job: bool,
    pub can_reload: bool,
    /// Its files have changed since systemd read them.
    pub stale: bool,
    pub drop_ins: Vec<PathBuf>,
    /// When it last began to start, in microseconds of the monotonic clock.
    pub started_at: u64,
    /// The units that start when it starts.
    pub pulls_in: Vec<String>,
    /// The units that stop when it starts.
    pub conflicts: Vec<String>,
    /// The units that stop when it stops.
    pub takes_down: Vec<String>,
    /// The units that it starts on demand, as a socket does its service.
    pub triggers: Vec<String>,
}

impl Unit {
    pub fn is_active(&self) -> bool {
        matches!(self.active.as_str(), "active" | "reloading" | "refreshing")
    }

    pub fn is_down(&self) -> bool {
        matches!(self.active.as_str(), "" | "inactive" | "failed")
    }

    /// It is on its way up or down, and not merely waiting to be tried again after a crash.
    pub fn is_moving(&self) -> bool {
        self.has_job || !(self.is_active() || self.is_down() || self.sub.starts_with("auto-restart"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Start,
    Stop,
    Restart,
    Reload,
}

impl Job {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Restart => "restart",
            Self::Reload => "reload",
        }
    }
}

#[derive(Clone)]
pub struct Systemd {
    bus: Connection,
    socket: Arc<UnixStream>,
}

impl Systemd {
    /// The shared connection.
    pub fn connect() -> Result<Self> {
        static SHARED: Mutex<Option<Systemd>> = Mutex::new(None);
        let mut shared = SHARED.lock();
        match shared.as_ref().filter(|systemd| !systemd.bus.is_closed()) {
            Some(systemd) => Ok(systemd.clone()),
            None => Ok(shared.insert(Self::connect_anew()?).clone()),
        }
    }

    /// The socket is opened and shut here. zbus would do either on a pool thread that then wakes twice a second for ever.
    pub fn connect_anew() -> Result<Self> {
        let connect = || -> Result<Self> {
            // A bus that has stopped answering would otherwise keep both the connect and the handshake waiting.
            let socket =
                UnixStream::from(socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?);
            socket.set_write_timeout(Some(CONNECT_TIMEOUT))?;
            rustix::net::connect(&socket, &SocketAddrUnix::new(BUS_SOCKET)?)?;
            let builder = connection::Builder::async_io_unix_stream(socket.try_clone()?).method_timeout(CALL_TIMEOUT);
            let (connected, waiting) = mpsc::channel::<()>();
            let bus = std::thread::scope(|scope| {
                let socket = &socket;
                std::thread::Builder::new().spawn_scoped(scope, move || {
                    if waiting.recv_timeout(CONNECT_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
                        let _ = socket.shutdown(Shutdown::Both);
                    }
                })?;
                let bus = builder.build();
                drop(connected);
                anyhow::Ok(bus?)
            })?;
            Ok(Self { bus, socket: Arc::new(socket) })
        };
        connect().map_err(|error| anyhow!("cannot reach systemd over D-Bus ({error}); is dbus installed and running?"))
    }

    /// Ends the connection, and with it any wait for its messages.
    pub fn hang_up(&self) {
        // It fails only if the bus has hung up first.
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    pub fn connection(&self) -> &Connection {
        &self.bus
    }

    fn call(&self, method: &str, body: &(impl Serialize + DynamicType)) -> zbus::Result<Message> {
        self.bus.call_method(Some(BUS_NAME), MANAGER_PATH, Some(MANAGER), method, body)
    }

    fn order(&self, method: &str, body: &(impl Serialize + DynamicType)) -> Result<Message> {
        self.call(method, body).map_err(explained)
    }

    /// Has systemd send the signals about units to this connection.
    pub fn subscribe(&self) -> Result<()> {
        self.order("Subscribe", &()).map(drop)
    }

    pub fn unit(&self, name: &str) -> Result<Unit> {
        let reply = self.bus.call_method(Some(BUS_NAME), unit_path(name), Some(PROPERTIES), "GetAll", &UNIT);
        let mut all: HashMap<String, OwnedValue> = reply.map_err(explained)?.body().deserialize()?;
        let mut take =
            |property: &'static str| all.remove(property).with_context(|| format!("systemd does not tell {property}"));
        let mut names = |properties: &[&'static str]| -> Result<Vec<String>> {
            let lists = properties.iter().map(|property| Ok(Vec::<String>::try_from(take(property)?)?));
            Ok(lists.collect::<Result<Vec<_>>>()?.concat())
        };
        Ok(Unit {
            pulls_in: names(&["Wants", "Requires", "BindsTo"])?,
            conflicts: names(&["Conflicts", "ConflictedBy"])?,
            takes_down: names(&["RequiredBy", "BoundBy", "ConsistsOf"])?,
            triggers: names(&["Triggers"])?,
            started_at: take("InactiveExitTimestampMonotonic")?.try_into()?,
            id: take("Id")?.try_into()?,
            load: take("LoadState")?.try_into()?,
            active: take("ActiveState")?.try_into()?,
            sub: take("SubState")?.try_into()?,
            invocation: take("InvocationID")?.try_into()?,
            has_job: <(u32, OwnedObjectPath)>::try_from(take("Job")?)?.0 != 0,
            can_reload: take("CanReload")?.try_into()?,
            stale: take("NeedDaemonReload")?.try_into()?,
            drop_ins: Vec::<String>::try_from(take("DropInPaths")?)?.into_iter().map(PathBuf::from).collect(),
        })
    }

    /// One of the properties that only services have, such as `Type`.
    pub fn service_property(&self, name: &str, property: &str) -> Result<OwnedValue> {
        let reply =
            self.bus.call_method(Some(BUS_NAME), unit_path(name), Some(PROPERTIES), "Get", &(SERVICE, property));
        Ok(reply.map_err(explained)?.body().deserialize()?)
    }

    /// All the names of the unit at an object path.
    pub fn names_at(&self, path: &str) -> Result<Vec<String>> {
        let reply = self.bus.call_method(Some(BUS_NAME), path, Some(PROPERTIES), "Get", &(UNIT, "Names"));
        Ok(reply.map_err(explained)?.body().deserialize::<OwnedValue>()?.try_into()?)
    }

    /// What `systemctl is-enabled` prints, from the disk as it is now; `None` if the unit has no file.
    pub fn file_state(&self, name: &str) -> Result<Option<String>> {
        match self.call("GetUnitFileState", &name) {
            Ok(reply) => Ok(Some(reply.body().deserialize()?)),
            Err(zbus::Error::MethodError(error, ..))
                if error.ends_with(".FileNotFound") || error.ends_with(".NoSuchUnit") =>
            {
                Ok(None)
            }
            Err(error) => Err(explained(error)),
        }
    }

    /// A `runtime` mask lasts until the next boot.
    pub fn mask(&self, name: &str, runtime: bool) -> Result<()> {
        self.order("MaskUnitFiles", &(&[name][..], runtime, false)).map(drop)
    }

    pub fn unmask(&self, name: &str) -> Result<()> {
        [false, true].iter().try_for_each(|runtime| self.order("UnmaskUnitFiles", &(&[name][..], runtime)).map(drop))
    }

    /// Clears a unit's failed state and its start limit.
    pub fn reset_failed(&self, name: &str) {
        // It is refused for a unit that is not loaded, which has nothing to clear.
        let _ = self.call("ResetFailedUnit", &name);
    }

    /// Returns when systemd has read all unit files again.
    pub fn reload(&self) -> Result<()> {
        self.order("Reload", &()).map(drop).context("cannot reload systemd")
    }

    pub fn queue_restart(&self, name: &str) -> Result<()> {
        self.order("TryRestartUnit", &(name, "replace")).map(drop)
    }

    /// Runs the jobs side by side, and gives the result of each once it has ended or its time is up.
    pub fn run(&self, jobs: &[(&str, Job, Duration)], cancel: &Cancel) -> Result<Vec<Result<()>>> {
        let rule = MatchRule::builder().msg_type(zbus::message::Type::Signal).sender(BUS_NAME)?.member("JobRemoved")?;
        // A full queue would hold up the replies to the calls below, so there is room for a whole boot's jobs.
        let room = Some(4096 + 2 * jobs.len());
        let mut ended = MessageIterator::for_match_rule(rule.build(), &self.bus, room)?.into_inner();
        let started = Instant::now();
        let queued: Vec<_> = jobs.iter().map(|(name, job, _)| self.queue(name, *job)).collect();
        let mut open: HashMap<_, _> =
            queued.iter().zip(jobs).filter_map(|(path, job)| Some((path.as_ref().ok()?.clone(), job.2))).collect();
        let mut outcomes = HashMap::new();
        while open.values().any(|timeout| started.elapsed() < *timeout) && !cancel.is_cancelled() {
            let tick = async {
                async_io::Timer::after(CANCEL_POLL).await;
                None
            };
            let Some(next) = async_io::block_on(async { Some(ended.next().await) }.or(tick)) else { continue };
            let Some(Ok(signal)) = next else {
                // Restarting dbus is such a job. The caller looks at the units afterwards in any case.
                return Ok(queued.into_iter().map(|path| path.map(drop)).collect());
            };
            let (_, path, _, outcome): (u32, OwnedObjectPath, String, String) = signal.body().deserialize()?;
            if open.remove(&path).is_some() {
                outcomes.insert(path, outcome);
            }
        }
        let judge = |path: Result<OwnedObjectPath>| match outcomes.get(&path?).map(String::as_str) {
            Some("done" | "skipped") => Ok(()),
            Some("dependency") => bail!("a unit that it depends on failed"),
            Some(outcome) => bail!("systemd's job ended as \"{outcome}\""),
            None if cancel.is_cancelled() => bail!("the work was cancelled, and systemd's job was left to finish"),
            None => bail!("systemd's job did not end in time; raise `timeout` if it needs longer"),
        };
        Ok(queued.into_iter().map(judge).collect())
    }

    fn queue(&self, name: &str, job: Job) -> Result<OwnedObjectPath> {
        if matches!(job, Job::Start | Job::Restart) {
            // Earlier crashes or repairs may have used up the start limit.
            self.reset_failed(name);
        }
        let method = match job {
            Job::Start => "StartUnit",
            Job::Stop => "StopUnit",
            Job::Restart => "RestartUnit",
            Job::Reload => "ReloadUnit",
        };
        Ok(self.order(method, &(name, "replace"))?.body().deserialize()?)
    }
}

/// The last lines that a unit and systemd logged about it, by its full name, or none if the journal cannot be read.
pub fn journal(name: &str, cancel: &Cancel) -> String {
    let timeout = Duration::from_secs(10);
    // Without this, the lines that tell why may still be on their way to the journal.
    let _ = Run::new(["journalctl", "--sync"], timeout).finish(cancel);
    // `--unit` misses why a program could not be run, if that process was gone before journald looked up its unit.
    let (from, about) = (format!("_SYSTEMD_UNIT={name}"), format!("UNIT={name}"));
    let argv =
        ["journalctl", "--boot", "--quiet", "--no-pager", "--output=cat", "--lines=15", &from, "+", &about, "_UID=0"];
    let lines = Run::new(argv, timeout).finish(cancel).map(|finished| finished.stdout).unwrap_or_default();
    String::from_utf8_lossy(&lines).trim_end().to_owned()
}

fn explained(error: zbus::Error) -> anyhow::Error {
    match error {
        zbus::Error::MethodError(_, Some(reason), _) => anyhow!("systemd refused: {reason}"),
        other => anyhow!("cannot talk to systemd: {other}"),
    }
}

fn unit_path(name: &str) -> String {
    let escaped = name.bytes().enumerate().map(|(index, byte)| match byte {
        _ if byte.is_ascii_alphabetic() || (byte.is_ascii_digit() && index > 0) => char::from(byte).to_string(),
        _ => format!("_{byte:02x}"),
    });
    format!("{MANAGER_PATH}/unit/{}", escaped.collect::<String>())
}
