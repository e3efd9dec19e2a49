//! Matches what resources provide, need and claim, and what the site says of their order, into edges.

use std::collections::HashSet;
use std::collections::hash_map::Entry;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashMapExt};

use super::drafts::Drafts;
use crate::model::Id;
use crate::resource::{Need, Ownership, Thing, schemas};
use crate::site::{self, Faults};
use crate::source::{Blame, Fault, Place, did_you_mean};

const MAX_EDGES: usize = 10_000_000;

/// An edge, kept with the resource that comes later.
#[derive(Clone, Debug)]
pub(super) struct Edge {
    /// The resource that comes first.
    pub from: usize,
    /// A change to `from` is a notification.
    pub notifies: bool,
    /// Where the site asks for it; `None` for an automatic edge, which may give way.
    pub place: Option<Box<Place>>,
}

/// Provided paths in byte order, each with the draft that provides it, if a draft does.
#[derive(Default)]
pub(super) struct Paths(Vec<(Box<[u8]>, Option<u32>)>);

/// Spelt one way, so that bytes can be compared.
fn with_bytes<T>(path: &Path, then: impl FnOnce(&[u8]) -> T) -> T {
    let bytes = path.as_os_str().as_bytes();
    if bytes.ends_with(b"/") || bytes.windows(2).any(|pair| pair == b"//" || pair == b"/.") {
        then(path.components().collect::<PathBuf>().as_os_str().as_bytes())
    } else {
        then(bytes)
    }
}

impl Paths {
    fn starting_at(&self, path: &[u8]) -> &[(Box<[u8]>, Option<u32>)] {
        &self.0[self.0.partition_point(|(known, _)| **known < *path)..]
    }

    fn at(&self, path: &Path) -> Vec<Option<u32>> {
        with_bytes(path, |path| {
            self.starting_at(path).iter().take_while(|(known, _)| **known == *path).map(|(_, by)| *by).collect()
        })
    }

    pub fn has_under(&self, path: &Path) -> bool {
        self.at_or_under(path).nth(self.at(path).len()).is_some()
    }

    pub fn at_or_under(&self, path: &Path) -> impl Iterator<Item = Option<u32>> {
        let prefix = with_bytes(path, |path| [path.strip_suffix(b"/").unwrap_or(path), b"/"].concat());
        let under = self.starting_at(&prefix).iter().take_while(move |(known, _)| known.starts_with(&prefix));
        self.at(path).into_iter().chain(under.map(|(_, by)| *by))
    }

    fn nearest_above(&self, dir: &Path) -> Vec<usize> {
        let providers = |dir| self.at(dir).into_iter().flatten().map(|by| by as usize).collect::<Vec<_>>();
        dir.ancestors().map(providers).find(|providers| !providers.is_empty()).unwrap_or_default()
    }
}

pub(super) struct Matcher {
    paths: Paths,
    things: HashMap<Thing, Vec<usize>>,
    needs: Vec<(usize, Need)>,
    claims: HashMap<(Thing, &'static str), (usize, Option<&'static str>)>,
}

impl Matcher {
    pub fn new(drafts: usize) -> Self {
        // A file makes two claims, and growing the table would hash every path again.
        let claims = HashMap::with_capacity(2 * drafts);
        Self { paths: Paths::default(), things: HashMap::new(), needs: Vec::with_capacity(drafts), claims }
    }

    /// `by` is `None` for what another program provides.
    pub fn provide(&mut self, by: Option<usize>, things: Vec<Thing>) {
        for thing in things {
            match thing {
                Thing::Path(path) => self.paths.0.push((with_bytes(&path, |path| path.into()), by.map(|by| by as u32))),
                other => self.things.entry(other).or_default().extend(by),
            }
        }
    }

    pub fn need(&mut self, by: usize, needs: Vec<Need>) {
        self.needs.extend(needs.into_iter().map(|need| (by, need)));
    }

    pub fn claim(&mut self, by: usize, claims: Vec<Ownership>, drafts: &Drafts) -> Result<(), Fault> {
        for Ownership { thing, aspect, shared } in claims {
            let known = match self.claims.entry((thing, aspect)) {
                Entry::Occupied(known) => known,
                Entry::Vacant(free) => {
                    free.insert((by, shared));
                    continue;
                }
            };
            let (other, also_shared) = *known.get();
            if other != by && (shared.is_none() || shared != also_shared) {
                let (this, other) = (&drafts.all[by].first, &drafts.all[other].first);
                let thing = match &known.key().0 {
                    Thing::Path(path) => path.display().to_string(),
                    Thing::User(name) | Thing::Group(name) | Thing::Named(name) => name.clone(),
                };
                let message = format!("{} and {} (at {}) both claim {thing}", this.id, other.id, other.place());
                return Err(Fault::new(this.place(), message).help("they would undo each other; keep one".to_owned()));
            }
        }
        Ok(())
    }

    /// Adds the automatic edges, and gives the provided paths.
    pub fn finish(mut self, edges: &mut Edges) -> Paths {
        self.paths.0.sort_unstable();
        self.paths.0.shrink_to_fit();
        let mut above: HashMap<&[u8], Vec<usize>> = HashMap::new();
        let drafts =
            |providers: &mut dyn Iterator<Item = Option<u32>>| providers.flatten().map(|by| by as usize).collect();
        for (to, need) in &self.needs {
            let providers: Vec<usize> = match need {
                Need::Thing(Thing::Path(path)) => drafts(&mut self.paths.at(path).into_iter()),
                Need::Thing(thing) => self.things.get(thing).cloned().unwrap_or_default(),
                Need::Under(path) | Need::NotifiedUnder(path) => drafts(&mut self.paths.at_or_under(path)),
                Need::Parent(path) => {
                    let Some(dir) = path.parent() else { continue };
                    above.entry(dir.as_os_str().as_bytes()).or_insert_with(|| self.paths.nearest_above(dir)).clone()
                }
            };
            for from in providers.into_iter().filter(|from| from != to) {
                edges.add(*to, Edge { from, notifies: matches!(need, Need::NotifiedUnder(_)), place: None });
            }
        }
        self.paths
    }
}

/// For each draft, the edges to those that come before it.
pub(super) struct Edges {
    pub into: Vec<Vec<Edge>>,
    count: usize,
}

/// Tells a reference that is an error from one that is not.
pub(super) struct Targets<'a> {
    pub drafts: &'a Drafts<'a>,
    pub left_out: &'a HashSet<Id>,
    pub incomplete: bool,
}

impl Targets<'_> {
    fn find(&self, id: &Id, place: &Place, faults: &mut Faults) -> Option<usize> {
        let found = self.drafts.index.get(id).copied();
        if found.is_none() && !self.incomplete && !self.left_out.contains(id) && !faults.has(place) {
            let ids = || self.drafts.index.keys().chain(self.left_out);
            let same_name =
                ids().filter(|known| known.name() == id.name()).min().map(|known| format!("did you mean `{known}`?"));
            let help = same_name.or_else(|| did_you_mean(id.as_str(), ids().map(Id::as_str)));
            faults.push(
                Fault::new(place.clone(), format!("{id} is not declared for this node"))
                    .help(help)
                    .blame(Blame::Selection),
            );
        }
        found
    }
}

impl Edges {
    /// Those that the site asks for: `after`, `notify` and `output()`.
    pub fn declared(targets: &Targets, faults: &mut Faults) -> Self {
        let drafts = &targets.drafts.all;
        let mut edges = Self { into: vec![Vec::new(); drafts.len()], count: 0 };
        let edge = |from, notifies, place: &Place| Edge { from, notifies, place: Some(place.clone().into()) };
        for (index, part) in
            drafts.iter().enumerate().flat_map(|(index, draft)| draft.declarations().map(move |part| (index, part)))
        {
            for after in &part.after {
                let Some(first) = targets.find(&after.id, &after.place, faults) else { continue };
                for from in drafts[first].children.clone().chain([first]).take(edges.room()) {
                    edges.add(index, edge(from, false, &after.place));
                }
            }
            for notify in &part.notify {
                if let Some(to) = targets.find(&notify.id, &notify.place, faults) {
                    edges.add(to, edge(index, true, &notify.place));
                }
            }
            for (id, required) in part.live.iter().flat_map(|live| &live.uses.outputs) {
                let reference =
                    site::reference(schemas(), id.as_str(), required.clone().unwrap_or_else(|| part.place()));
                let Some(site::Reference { id, place }) = faults.check(reference) else { continue };
                let from = if required.is_some() {
                    targets.find(&id, &place, faults)
                } else {
                    targets.drafts.index.get(&id).copied()
                };
                from.into_iter().for_each(|from| edges.add(index, edge(from, false, &place)));
            }
        }
        edges
    }

    fn room(&self) -> usize {
        MAX_EDGES - self.count
    }

    fn add(&mut self, to: usize, edge: Edge) {
        if self.room() > 0 {
            self.count += 1;
            self.into[to].push(edge);
        }
    }

    pub fn check_count(&self, root: &str) -> Result<(), Fault> {
        let message = || format!("the site has more than the limit of {MAX_EDGES} edges between its resources");
        if self.room() > 0 { Ok(()) } else { Err(Fault::new(Place::whole(root), message())) }
    }
}
