//! A local group. Its members are declared on the users.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{AdoptedFields, Adopter, Adoption, Applied, Cx, Item, Kind, Need, Relations, Step, Thing, Undoing};
use crate::host::batch::each;
use crate::host::shadow;
use crate::host::users::{self, Database, Tools};
use crate::model::{Capabilities, Change, Content, Description, Field, FieldError, Fields, KindSchema, Shape, Subject};

pub struct Group;

#[derive(Debug)]
pub struct Spec {
    present: bool,
    gid: Option<u32>,
    system: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Undo {
    Absent,
    /// `gid` is there if it is managed, and `members` and `details` if the group is being removed.
    Present {
        gid: Option<u32>,
        members: Vec<String>,
        #[serde(default)]
        details: Details,
    },
}

/// What a group has besides its gid and members, and `groupadd` would not give it again.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// Another group had the same gid.
    shares_gid: bool,
    /// The sealed hash, unless it is the one that a new group gets.
    pub password: Option<Content>,
    administrators: Vec<String>,
}

impl Details {
    pub fn of(cx: &Cx, database: &Database, name: &str) -> Result<Self> {
        // Only root may remove a group, but anyone may plan to.
        let entry = if cx.planning { None } else { shadow::group_entries()?.remove(name) };
        let hash = entry.as_ref().map(|entry| &entry.hash).filter(|hash| *hash != "!");
        Ok(Self {
            password: hash.map(|hash| cx.keeper.keep(&mut hash.as_bytes(), true)).transpose()?,
            administrators: entry.map(|entry| entry.administrators).unwrap_or_default(),
            ..Self::of_number(database, name)
        })
    }

    /// Only what it takes to give the group its gid back.
    fn of_number(database: &Database, name: &str) -> Self {
        let shares_gid = database.group(name).is_some_and(|group| database.groups_with(group.gid).count() > 1);
        Self { shares_gid, ..Self::default() }
    }

    /// Makes the group, unless it is there.
    pub fn make_group(&self, tools: &Tools, name: &str, gid: u32) -> Result<()> {
        if Database::read()?.group(name).is_some() {
            Ok(())
        } else {
            tools.run("groupadd", &self.gid_options(gid), name)
        }
    }

    fn gid_options(&self, gid: u32) -> Vec<String> {
        [format!("--gid={gid}")].into_iter().chain(self.shares_gid.then(|| "--non-unique".to_owned())).collect()
    }

    /// Gives the group its password, and those of its administrators that exist.
    pub fn restore(&self, cx: &Cx, tools: &Tools, name: &str) -> Result<()> {
        if let Some(password) = &self.password {
            tools.set_password("chgpasswd", name, &std::io::read_to_string(cx.blobs.open(password)?)?)?;
        }
        if self.administrators.is_empty() {
            return Ok(());
        }
        let database = Database::read()?;
        let existing: Vec<_> =
            self.administrators.iter().filter(|user| database.user(user).is_some()).cloned().collect();
        shadow::set_administrators(tools, name, &existing)
    }
}

/// All of a group that is about to be removed.
fn record(cx: &Cx, name: &str) -> Result<Undo> {
    let database = Database::read()?;
    let Some(group) = database.group(name) else { return Ok(Undo::Absent) };
    Ok(Undo::Present {
        gid: Some(group.gid),
        members: group.members.clone(),
        details: Details::of(cx, &database, name)?,
    })
}

impl Kind for Group {
    type Spec = Spec;
    type Live = Option<users::Group>;
    type Undo = Undo;

    const ADOPTER: Option<Adopter> = Some(adopt);
    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "group",
        section: "groups",
        about: "Local groups.",
        name_is: "a group's name",
        shorthand: None,
        capabilities: Capabilities::NONE,
        canonical: users::check_name,
        fields: &[
            Field::presence("Whether the group exists; present by default."),
            Field::new("gid", Shape::Int, "Its number."),
            Field::new("system", Shape::Bool, "Take the number from the system range when creating it."),
        ],
    };

    fn parse(&self, name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let present = fields.text("state") != Some("absent");
        if !present && name == "root" {
            return Err(vec![FieldError::at("state", "the group root cannot be removed")]);
        }
        let gid = fields.account_id("gid").map_err(|error| vec![error])?;
        Ok(Spec { present, gid, system: fields.bool("system") == Some(true) })
    }

    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        let mut relations = Relations {
            watches: vec![Subject::path(users::GROUP)],
            locks: vec![users::LOCK.into()],
            ..Relations::default()
        };
        if fields.text("state") == Some("absent") {
            relations.needs.push(Need::Thing(Thing::removed_users()));
        } else {
            relations.provides.push(Thing::Group(name.into()));
            relations.provides.extend(fields.int("gid").map(|gid| Thing::Group(gid.to_string())));
        }
        Ok(relations)
    }

    fn observe(&self, _: &Cx, items: &[Item<Spec>]) -> Vec<Result<Self::Live>> {
        each(Database::read(), items, |database, item| Ok(database.group(item.name).cloned()))
    }

    fn diff(&self, item: &Item<Spec>, live: &Self::Live) -> Result<Option<Change>> {
        Ok(difference(item.spec.present, item.spec.gid, live.as_ref()))
    }

    fn describe(&self, _: &Item<Spec>, live: &Self::Live) -> Description {
        match live {
            Some(group) => vec![("state".into(), "present".into()), ("gid".into(), group.gid.to_string())],
            None => vec![("state".into(), "absent".into())],
        }
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Self::Live, _: &mut Change) -> Result<Undo> {
        Ok(match live {
            None => Undo::Absent,
            Some(group) if item.spec.present => {
                let renumbers = item.spec.gid.is_some_and(|gid| gid != group.gid);
                let details =
                    if renumbers { Details::of_number(&Database::read()?, item.name) } else { Details::default() };
                Undo::Present { gid: item.spec.gid.and(Some(group.gid)), members: Vec::new(), details }
            }
            Some(_) => record(cx, item.name)?,
        })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Self::Live>]) -> Vec<Result<Applied>> {
        let apply = |Step { item, live }: &Step<Spec, Self::Live>| {
            let tools = Tools { timeout: item.timeout, cancel: cx.cancel };
            converge(&tools, item.name, item.spec, live.as_ref()).map(|()| Applied::default())
        };
        steps.iter().map(apply).collect()
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        spec.present.then_some(match first {
            Some(Undo::Present { gid: None, .. }) | None => now,
            Some(first) => first,
        })
    }

    fn plan_revert(&self, _: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        let database = Database::read()?;
        let live = database.group(undoing.name);
        Ok(match (&undoing.undo, live) {
            (Undo::Absent, Some(group)) if !database.users_in(group.gid).is_empty() => {
                let users = database.users_in(group.gid).join(", ");
                let warnings = vec![format!("it stays for as long as it is the primary group of {users}")];
                Some(Change { warnings, ..Change::new("removed unless in use") })
            }
            (Undo::Absent, _) => difference(false, None, live),
            (Undo::Present { gid: None, .. }, _) => None,
            (Undo::Present { gid, .. }, _) => difference(true, *gid, live),
        })
    }

    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Undo>, _: &Change) -> Result<Option<Undo>> {
        record(cx, undoing.name).map(Some)
    }

    fn blobs(&self, undo: &Undo) -> Vec<Content> {
        match undo {
            Undo::Present { details, .. } => Vec::from_iter(details.password),
            Undo::Absent => Vec::new(),
        }
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let tools = Tools { timeout: None, cancel: cx.cancel };
        each(Database::read(), undoings, |database, Undoing { name, undo, .. }| {
            let live = database.group(name);
            match undo {
                Undo::Absent if live.is_some_and(|group| !database.users_in(group.gid).is_empty()) => Ok(()),
                Undo::Absent => converge(&tools, name, &Spec { present: false, gid: None, system: false }, live),
                Undo::Present { gid: None, .. } => Ok(()),
                Undo::Present { gid: Some(gid), members, details } => {
                    match live {
                        None => details.make_group(&tools, name, *gid)?,
                        Some(group) if group.gid != *gid => tools.run("groupmod", &details.gid_options(*gid), name)?,
                        Some(_) => {}
                    }
                    details.restore(cx, &tools, name)?;
                    let options = ["--append".to_owned(), format!("--groups={name}")];
                    let mut members = members.iter().filter(|member| database.user(member).is_some());
                    members.try_for_each(|member| tools.run("usermod", &options, member))
                }
            }
        })
    }
}

fn difference(present: bool, gid: Option<u32>, live: Option<&users::Group>) -> Option<Change> {
    match (present, live) {
        (true, None) if gid.is_some() => Some(Change::new("created").delta("gid", None::<u32>, gid)),
        (true, None) => Some(Change::new("created")),
        (true, Some(group)) => gid
            .filter(|gid| *gid != group.gid)
            .map(|gid| Change::new("changed gid").delta("gid", Some(group.gid), Some(gid))),
        (false, Some(_)) => Some(Change::removal()),
        (false, None) => None,
    }
}

fn converge(tools: &Tools, name: &str, spec: &Spec, live: Option<&users::Group>) -> Result<()> {
    if difference(spec.present, spec.gid, live).is_none() {
        return Ok(());
    }
    let mut options = Vec::from_iter(spec.gid.map(|gid| format!("--gid={gid}")));
    match live {
        Some(_) if spec.present => tools.run("groupmod", &options, name),
        Some(_) => tools.run("groupdel", &[], name),
        None => {
            options.extend(spec.system.then(|| "--system".to_owned()));
            tools.run("groupadd", &options, name)
        }
    }
}

pub fn adopt(name: &str, adoption: &mut Adoption) -> Result<()> {
    let gid = Database::read()?.group(name).context("there is no such group")?.gid;
    let fields = AdoptedFields::default().plain("gid", gid);
    adoption.declare(
        Group::SCHEMA.kind,
        name,
        if gid < users::FIRST_HUMAN_ID { fields.plain("system", true) } else { fields },
    );
    Ok(())
}
