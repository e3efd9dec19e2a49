//! A local user, with a password hash and SSH keys.
//!
//! Hashes and keys appear in no delta and no description, and old ones are only kept sealed. No home is ever moved, and
//! none that has been used is removed.

mod account;
mod expiry;
mod review;
mod spec;
mod undo;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use self::account::{Account, declares_namesake, usual_home};
use self::review::Reviewer;
use self::spec::Spec;
use self::undo::{Undo, WayBack};
use super::{AdoptedFields, Adopter, Adoption, Applied, Cx, Item, Kind, Need, Relations, Step, Thing, Undoing};
use crate::host::batch::each;
use crate::host::users::{self, Database, Tools};
use crate::host::{authorized_keys, sshd, unit_users};
use crate::model::{Change, Consequence, Content, Description, FieldError, Fields, KindSchema, Login, Subject};

/// For keys in a home that the site does not name and that is not in the usual place, so that it is not watched.
const UNWATCHED_KEYS_POLL: Duration = Duration::from_secs(60);

pub struct User;

impl Kind for User {
    type Spec = Spec;
    type Live = Option<Account>;
    type Undo = Undo;

    const ADOPTER: Option<Adopter> = Some(adopt);
    const SCHEMA: &'static KindSchema = &spec::SCHEMA;

    fn parse(&self, name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        spec::parse(name, fields)
    }

    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        let watches = [users::PASSWD, users::GROUP, users::SHADOW].map(Subject::path).to_vec();
        let mut relations = Relations { watches, locks: vec![users::LOCK.into()], ..Relations::default() };
        if fields.text("state") == Some("absent") {
            relations.provides.push(Thing::removed_users());
            return Ok(relations);
        }
        relations.provides.push(Thing::User(name.into()));
        relations.provides.extend(fields.int("uid").map(|uid| Thing::User(uid.to_string())));
        if !fields.has("group") {
            relations.provides.push(Thing::Group(name.into()));
        }
        let lists = ["groups", "extra_groups"].map(|field| fields.list(field).unwrap_or_default());
        let others = lists.into_iter().flatten().map(String::as_str);
        let groups = others.chain([fields.text("group").unwrap_or(name)]);
        relations.needs.extend(groups.map(|group| Need::Thing(Thing::Group(group.into()))));
        if fields.has("ssh_keys") {
            let home = fields.text("home").map_or_else(|| usual_home(name), PathBuf::from);
            relations.watches.extend([authorized_keys::path(&home), home.join(".ssh")].map(Subject::path));
        }
        Ok(relations)
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Self::Live>> {
        let mut shadow_entries = None;
        let sshd = sshd::Settings::read();
        each(Database::read(), items, |database, item| {
            let wanted = item.spec.wanted.as_ref();
            let mut live = Account::read(database, &mut shadow_entries, item.name, wanted)?;
            if let (Some(wanted), Some(account)) = (wanted, &mut live) {
                account.review = Reviewer { cx, database, sshd: &sshd }.review(item.name, wanted, account)?;
            }
            Ok(live)
        })
    }

    fn diff(&self, item: &Item<Spec>, live: &Self::Live) -> Result<Option<Change>> {
        let change = account::difference(item.spec.wanted.as_ref(), live.as_ref());
        match live.as_ref().and_then(|account| account.review.failure.as_ref()) {
            Some(failure) if change.is_none() => bail!("{failure}"),
            _ => Ok(change),
        }
    }

    fn warnings(&self, _: &Item<Spec>, live: &Self::Live) -> Vec<String> {
        live.as_ref().map(|account| account.review.warnings.clone()).unwrap_or_default()
    }

    fn describe(&self, item: &Item<Spec>, live: &Self::Live) -> Description {
        live.as_ref()
            .map_or_else(|| vec![("state".into(), "absent".into())], |live| live.describe(item.spec.wanted.as_ref()))
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Self::Live, change: &mut Change) -> Result<Undo> {
        let wanted = item.spec.wanted.as_ref();
        if let Some(shell) = wanted.and_then(|wanted| wanted.shell.as_deref())
            && live.as_ref().is_none_or(|account| account.user.shell != shell)
        {
            change.warnings.extend(missing_shell(cx, Path::new(shell))?);
        }
        let Some(account) = live else {
            let undo = Undo::of_missing(cx, item.name, wanted)?;
            change.removed.extend(wanted.and_then(|wanted| undo.key_file_in(&wanted.first_home(item.name))));
            return Ok(undo);
        };
        let Some(wanted) = wanted else {
            let mut undo = Undo::of_whole(cx, item.name, account)?;
            undo.stopped_units = units_in_the_way(cx, account)?;
            return Ok(undo);
        };
        let undo = Undo::of_managed(cx, wanted, account)?;
        if account.keys_differ(wanted) {
            change.removed.extend(undo.key_file_in(&account.key_home));
        }
        Ok(undo)
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Self::Live>]) -> Vec<Result<Applied>> {
        let apply = |Step { item, live }: &Step<Spec, Self::Live>| {
            let tools = Tools { timeout: item.timeout, cancel: cx.cancel };
            match &item.spec.wanted {
                Some(wanted) => account::converge(&tools, item.name, wanted, live.as_ref()),
                None => {
                    if let Some(account) = live {
                        unit_users::stop(&units_in_the_way(cx, account)?, cx.cancel)?;
                    }
                    account::remove(cx, &tools, item.name, declares_namesake(cx, item.name))
                }
            }
        };
        steps.iter().map(|step| apply(step).map(|()| Applied::default())).collect()
    }

    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        spec.wanted.is_some().then(|| Undo::original(first, now))
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        WayBack::of(cx, undoing)?.map_or(Ok(None), |way| way.plan(cx))
    }

    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Undo>, _: &Change) -> Result<Option<Undo>> {
        WayBack::of(cx, undoing)?.map_or(Ok(None), |way| way.capture(cx))
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        undoings.iter().map(|undoing| WayBack::of(cx, undoing)?.map_or(Ok(()), |way| way.go(cx))).collect()
    }

    fn sweep(&self, _: &Cx, name: &str, undo: &Undo) -> Result<()> {
        undo.sweep(name)
    }

    fn blobs(&self, undo: &Undo) -> Vec<Content> {
        undo.blobs()
    }

    fn poll(&self, spec: &Spec) -> Option<Duration> {
        spec.wanted.as_ref().filter(|wanted| wanted.keys.is_some() && wanted.home.is_none())?;
        (Database::read().ok()?.user(&spec.name)?.home != usual_home(&spec.name)).then_some(UNWATCHED_KEYS_POLL)
    }
}

/// What the site makes of each user whose declaration does not read the world.
pub fn declared_logins(cx: &Cx) -> Vec<Consequence> {
    let specs = cx.site.of_kind(User::SCHEMA.kind).into_iter().filter_map(|(_, resource)| resource?.spec::<Spec>());
    let login = |Spec { name, wanted }: &Spec| match wanted {
        Some(wanted) => wanted.login(name),
        None => Login { user: name.clone(), is_removed: true, ..Login::default() },
    };
    specs.map(login).map(Consequence::Login).collect()
}

/// The units that run as this user and that the site declares stopped. Users are applied before services, so removing
/// the user has to stop them.
fn units_in_the_way(cx: &Cx, account: &Account) -> Result<Vec<String>> {
    unit_users::run_by(account.user.uid, &cx.stopped_units())
}

/// A warning if the site may yet bring the shell, and an error if not: nobody can log in without it.
fn missing_shell(cx: &Cx, shell: &Path) -> Result<Option<String>> {
    if shell.is_file() {
        return Ok(None);
    }
    ensure!(
        cx.site.provides_at_or_under(shell) || cx.site_installs_software(),
        "its shell does not exist and nothing in the site brings it, so nobody could log in; declare its package"
    );
    Ok(Some("its shell does not exist yet, and nobody can log in as this user until it does".into()))
}

/// The user's own group comes too, so that the site can make the user on another host with the same gid.
fn adopt(name: &str, adoption: &mut Adoption) -> Result<()> {
    let database = Database::read()?;
    let user = database.user(name).context("there is no such local user")?;
    let group = database.group_name(user.gid);
    let mut fields = AdoptedFields::default().plain("uid", user.uid).text("group", &group);
    fields = fields.list("groups", &Vec::from_iter(database.groups_of(name)));
    for (field, path) in [("home", user.home.to_str().unwrap_or_default()), ("shell", &user.shell)] {
        if path.starts_with('/') {
            fields = fields.text(field, path);
        }
    }
    if user.uid < users::FIRST_HUMAN_ID {
        fields = fields.plain("system", true);
    }
    match authorized_keys::KeyFile::read(user).map(|file| Vec::from_iter(file.keys())) {
        Ok(keys) if keys.is_empty() => {}
        Ok(keys) => fields = fields.list("ssh_keys", &keys),
        Err(error) => adoption.leave_out(format_args!("the SSH keys of {name}"), format_args!("{error:#}")),
    }
    adoption.declare(User::SCHEMA.kind, name, fields);
    if group == name { super::group::adopt(name, adoption) } else { Ok(()) }
}
