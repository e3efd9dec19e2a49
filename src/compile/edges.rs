//! Matches what resources provide, need and claim, and what the site says of their order, into edges.

use std::collections::HashSet;
use std::collections::hash_map::Entry;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashMapExt};

use super::drafts::Drafts;
use super::packed;
use crate::model::{Id, MODULE_KIND};
use crate::resource::{Need, Occupant, Ownership, PartEdge, Thing, schemas};
use crate::site::{self, Declaration, DeclaredModule, Faults, Reference};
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
    /// It only says that one module comes after another, so it is the first to give way.
    pub between_modules: bool,
}

impl Edge {
    fn declared(from: usize, notifies: bool, place: &Place) -> Self {
        Self { from, notifies, place: Some(place.clone().into()), between_modules: false }
    }

    fn automatic(from: usize, notifies: bool) -> Self {
        Self { from, notifies, place: None, between_modules: false }
    }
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
    /// By draft.
    occupants: Vec<Option<Occupant>>,
    claims: HashMap<(Thing, &'static str), (usize, Option<&'static str>)>,
}

impl Matcher {
    pub fn new(drafts: usize) -> Self {
        // A file makes two claims, and growing the table would hash every path again.
        let claims = HashMap::with_capacity(2 * drafts);
        Self {
            paths: Paths::default(),
            things: HashMap::new(),
            needs: Vec::with_capacity(drafts),
            occupants: vec![None; drafts],
            claims,
        }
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

    pub fn need(&mut self, by: usize, needs: Vec<Need>, occupant: Option<Occupant>) {
        self.occupants[by] = occupant;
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
                return Err(other
                    .as_other_in(this.fault(None, message), None)
                    .help("they would undo each other; keep one".to_owned()));
            }
        }
        Ok(())
    }

    /// Adds the automatic edges, and gives the provided paths.
    pub fn finish(mut self, edges: &mut Edges, drafts: &Drafts, faults: &mut Faults) -> Paths {
        self.paths.0.sort_unstable();
        self.paths.0.shrink_to_fit();
        let mut above: HashMap<&[u8], Vec<usize>> = HashMap::new();
        let known =
            |providers: &mut dyn Iterator<Item = Option<u32>>| providers.flatten().map(|by| by as usize).collect();
        for (to, need) in &self.needs {
            let providers: Vec<usize> = match need {
                Need::Thing(Thing::Path(path)) => known(&mut self.paths.at(path).into_iter()),
                Need::Thing(thing) => self.things.get(thing).cloned().unwrap_or_default(),
                Need::Under(path) | Need::NotifiedUnder(path) => known(&mut self.paths.at_or_under(path)),
                Need::Parent(path) => {
                    let Some(dir) = path.parent() else { continue };
                    let parents =
                        above.entry(dir.as_os_str().as_bytes()).or_insert_with(|| self.paths.nearest_above(dir));
                    let file = parents.iter().find(|parent| self.occupants[**parent] == Some(Occupant::File));
                    if let Some(file) = file.filter(|_| self.occupants[*to].is_some()) {
                        faults.push(under_a_file(path, &drafts.all[*to].first, &drafts.all[*file].first));
                    }
                    parents.clone()
                }
            };
            for from in providers.into_iter().filter(|from| from != to) {
                edges.add(*to, Edge::automatic(from, matches!(need, Need::NotifiedUnder(_))));
            }
        }
        self.paths
    }
}

fn under_a_file(path: &Path, below: &Declaration, file: &Declaration) -> Fault {
    let message = format!("{} needs a directory where {} (at {}) puts a file", path.display(), file.id, file.place());
    let help = "declare that path under `directories`, or change one of the two paths".to_owned();
    file.as_other_in(below.fault(None, message), None).help(help)
}

/// For each draft, the edges to those that come before it.
pub(super) struct Edges {
    pub into: Vec<Vec<Edge>>,
    count: usize,
}

/// Tells a reference that is an error from one that is not.
pub(super) struct Targets<'a> {
    pub drafts: &'a Drafts<'a>,
    pub modules: &'a [DeclaredModule],
    pub left_out: &'a HashSet<Id>,
    pub incomplete: bool,
}

impl Targets<'_> {
    /// The draft that a reference names. `by` is the declaration that has the reference, if one does.
    fn find(
        &self,
        Reference { id, place }: &Reference,
        by: Option<&Declaration>,
        faults: &mut Faults,
    ) -> Option<usize> {
        let found = self.drafts.index.get(id).copied();
        if found.is_none()
            && !self.incomplete
            && !packed::may_be_missing_entry(self.drafts, id)
            && !self.left_out.contains(id)
            && !faults.has(place)
        {
            let fault = Fault::new(place.clone(), format!("{id} is not declared for this node"));
            let fault = fault.help(self.suggest(id)).blame(Blame::Selection);
            faults.push(by.into_iter().fold(fault, |fault, by| by.with_usage(fault)));
        }
        found
    }

    fn suggest(&self, id: &Id) -> Option<String> {
        if id.kind() == MODULE_KIND {
            let instances = self.modules.iter().filter(|it| it.used.as_ref().is_some_and(|(of, _)| of == id.name()));
            let instance =
                instances.map(|it| format!("name an instance of it, such as `{MODULE_KIND}:{}`", it.name)).next();
            return instance.or_else(|| did_you_mean(id.name(), self.modules.iter().map(|it| &*it.name)));
        }
        let ids = || self.drafts.index.keys().chain(self.left_out);
        let is_alike = |known: &&Id| {
            let label = known.name().split_once('/').map(|(_, label)| label).filter(|_| known.kind() == id.kind());
            known.name() == id.name() || label == Some(id.name())
        };
        let alike = ids().filter(is_alike).min().map(|known| format!("did you mean `{known}`?"));
        alike.or_else(|| did_you_mean(id.as_str(), ids().map(Id::as_str)))
    }

    /// The resources that a reference waits for.
    fn members(&self, reference: &Reference, by: Option<&Declaration>, faults: &mut Faults) -> Vec<usize> {
        self.find(reference, by, faults).map(|draft| self.drafts.members(draft)).unwrap_or_default()
    }
}

impl Edges {
    /// Those that the site asks for, with `after`, `notify`, `output()` and `modules`, and those between parts.
    pub fn declared(targets: &Targets, faults: &mut Faults) -> Self {
        let drafts = targets.drafts;
        let mut edges = Self { into: vec![Vec::new(); drafts.all.len()], count: 0 };
        edges.add_for_modules(targets, faults);
        for (index, draft) in drafts.all.iter().enumerate() {
            // The parts of a composite have its edges.
            for declaration in draft.declarations().filter(|_| !draft.schema().capabilities.composite) {
                edges.add_for_declaration(index, declaration, targets, faults);
            }
            for &PartEdge { first, then, notifies } in draft.expansion.iter().flat_map(|expansion| &expansion.edges) {
                let place = draft.first.place();
                let later = if notifies { drafts.receivers(then) } else { drafts.members(then) };
                for from in drafts.members(first) {
                    later.iter().for_each(|to| edges.add(*to, Edge::declared(from, notifies, &place)));
                }
            }
        }
        edges
    }

    fn add_for_declaration(&mut self, index: usize, declaration: &Declaration, targets: &Targets, faults: &mut Faults) {
        let by = Some(declaration);
        for after in &declaration.after {
            if self.room() == 0 {
                return;
            }
            for from in targets.members(after, by, faults) {
                self.add(index, Edge::declared(from, false, &after.place));
            }
        }
        for notify in &declaration.notify {
            let Some(target) = targets.find(notify, by, faults) else { continue };
            let receivers = targets.drafts.receivers(target);
            if receivers.is_empty() && targets.drafts.all[target].expansion.is_some() {
                let fault = Fault::new(notify.place.clone(), format!("{} does nothing when it is notified", notify.id));
                faults.push(declaration.with_usage(fault).help("to order the two, give it `after`".to_owned()));
            }
            receivers.into_iter().for_each(|to| self.add(to, Edge::declared(index, true, &notify.place)));
        }
        for (id, required) in declaration.live.iter().flat_map(|live| &live.uses.outputs) {
            let place = required.clone().unwrap_or_else(|| declaration.place());
            let Some(output) = faults.check(site::reference(schemas(), id.as_str(), place)) else { continue };
            let from = match required {
                Some(_) => targets.find(&output, by, faults),
                None => targets.drafts.index.get(&output.id).copied(),
            };
            from.into_iter().for_each(|from| self.add(index, Edge::declared(from, false, &output.place)));
        }
    }

    /// Each resource comes after what its modules wait for, and before `module:NAME` of each of them.
    ///
    /// The first of those gives way in a cycle. So a file that notifies a service of a module that its own needs is
    /// written ahead of that service, and the rest of its module still comes after.
    fn add_for_modules(&mut self, targets: &Targets, faults: &mut Faults) {
        let Targets { drafts, modules, .. } = targets;
        let ends: Vec<Option<usize>> =
            modules.iter().map(|module| drafts.index.get(&Id::new(MODULE_KIND, &module.name)).copied()).collect();
        let mut awaited = vec![Vec::new(); modules.len()];
        for (index, module) in modules.iter().enumerate() {
            for after in &module.after {
                for from in targets.members(after, None, faults) {
                    awaited[index].push(from);
                    // These go in first, so that a cycle is followed through them and not through the resources.
                    ends[index].into_iter().for_each(|end| self.add(end, Edge::declared(from, false, &after.place)));
                }
            }
        }
        if ends.iter().all(Option::is_none) && awaited.iter().all(Vec::is_empty) {
            return;
        }
        for (index, draft) in drafts.all.iter().enumerate() {
            if draft.schema().capabilities.composite || draft.schema().kind == MODULE_KIND || self.room() == 0 {
                continue;
            }
            let own_ends: HashSet<usize> = draft.declarations().filter_map(|it| ends[it.module]).collect();
            for declaration in draft.declarations() {
                for &from in awaited[declaration.module].iter().filter(|from| !own_ends.contains(from)) {
                    self.add(index, Edge { between_modules: true, ..Edge::automatic(from, false) });
                }
                if let Some(end) = ends[declaration.module] {
                    self.add(end, Edge::declared(index, false, &declaration.place()));
                }
            }
        }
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
