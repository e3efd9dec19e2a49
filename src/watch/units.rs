//! Changes to systemd's units, from its signals on the bus.
//!
//! Whenever signals may have been missed, as before the first connection or across a restart of systemd or of the
//! bus, every unit is signalled. Only while there is no connection does a timer run.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use zbus::blocking::MessageIterator;

use super::{Signal, Sink};
use crate::host::systemd::{BUS_NAME, MANAGER, Systemd, UNIT};
use crate::model::{Cancel, Subject};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// A limit is needed, because every login session makes a new unit.
const REMEMBERED_PATHS: usize = 4096;

/// Watches until it is dropped.
pub struct Units(Arc<Shared>);

struct Shared {
    sink: Sink,
    watched: Mutex<HashSet<Arc<str>>>,
    listening: Mutex<Option<Systemd>>,
    stop: Cancel,
}

impl Units {
    pub fn start(sink: Sink, first: Arc<str>) -> Result<Self> {
        let watched = Mutex::new(HashSet::from([first]));
        let shared = Arc::new(Shared { sink, watched, listening: Mutex::default(), stop: Cancel::default() });
        let for_thread = shared.clone();
        std::thread::Builder::new().name("watch-units".into()).spawn(move || for_thread.run())?;
        Ok(Self(shared))
    }

    pub fn add(&self, unit: Arc<str>) {
        self.0.watched.lock().insert(unit);
    }

    /// Tells whether any unit is left.
    pub fn retain(&self, wanted: &dyn Fn(&Subject) -> bool) -> bool {
        let mut watched = self.0.watched.lock();
        watched.retain(|unit| wanted(&Subject::Unit(unit.clone())));
        !watched.is_empty()
    }
}

impl Drop for Units {
    fn drop(&mut self) {
        self.0.stop.cancel();
        self.0.hang_up();
    }
}

impl Shared {
    fn run(&self) {
        let mut retry = FIRST_RETRY;
        loop {
            match self.listen() {
                Ok(()) => retry = FIRST_RETRY,
                Err(error) => {
                    let next = (retry * 2).min(LAST_RETRY);
                    if next == LAST_RETRY && retry < LAST_RETRY {
                        tracing::warn!("services are not watched for now: {error:#}");
                    }
                    retry = next;
                }
            }
            self.hang_up();
            if !self.stop.sleep(retry) {
                return;
            }
        }
    }

    fn hang_up(&self) {
        if let Some(systemd) = self.listening.lock().take() {
            systemd.hang_up();
        }
    }

    /// Follows the signals until the subscription may have been lost. Fails if it cannot subscribe.
    fn listen(&self) -> Result<()> {
        let systemd = Systemd::connect_anew()?;
        *self.listening.lock() = Some(systemd.clone());
        if self.stop.is_cancelled() {
            return Ok(());
        }
        let connection = systemd.connection();
        let from_systemd = format!("type='signal',sender='{BUS_NAME}'");
        for rule in [
            format!("{from_systemd},member='PropertiesChanged',arg0='{UNIT}'"),
            format!("{from_systemd},interface='{MANAGER}',member='UnitFilesChanged'"),
            format!("{from_systemd},interface='{MANAGER}',member='Reloading'"),
            format!("type='signal',sender='org.freedesktop.DBus',member='NameOwnerChanged',arg0='{BUS_NAME}'"),
        ] {
            let bus = Some("org.freedesktop.DBus");
            connection.call_method(bus, "/org/freedesktop/DBus", bus, "AddMatch", &rule)?;
        }
        systemd.subscribe()?;
        // Made last, since a queue that nobody empties would hold up the replies to the calls above.
        let messages = MessageIterator::from(connection);
        self.signal_all();
        let mut names_at = HashMap::new();
        for message in messages.map_while(Result::ok) {
            let header = message.header();
            match (header.member().map(|member| member.as_str()), header.path()) {
                (Some("PropertiesChanged"), Some(path)) => self.signal_unit(path.as_str(), &mut names_at),
                (Some("Reloading"), _) if message.body().deserialize() == Ok(true) => {}
                (Some("Reloading" | "UnitFilesChanged"), _) => {
                    names_at.clear();
                    self.signal_all();
                }
                (Some("NameOwnerChanged"), _) => break,
                _ => {}
            }
        }
        Ok(())
    }

    /// A signal names only the unit's main path, and a site may know it by an alias.
    fn signal_unit(&self, path: &str, names_at: &mut HashMap<String, Vec<String>>) {
        if !names_at.contains_key(path) {
            if names_at.len() == REMEMBERED_PATHS {
                names_at.clear();
            }
            match Systemd::connect().and_then(|systemd| systemd.names_at(path)) {
                Ok(names) => names_at.insert(path.to_owned(), names),
                Err(_) => return self.signal_all(),
            };
        }
        let watched = self.watched.lock();
        let units = names_at[path].iter().filter_map(|name| watched.get(name.as_str()).cloned()).collect();
        drop(watched);
        self.signal(units);
    }

    fn signal_all(&self) {
        let units = self.watched.lock().iter().cloned().collect();
        self.signal(units);
    }

    fn signal(&self, units: Vec<Arc<str>>) {
        if !units.is_empty() {
            (self.sink)(Signal::Changed(units.into_iter().map(Subject::Unit).collect()));
        }
    }
}
