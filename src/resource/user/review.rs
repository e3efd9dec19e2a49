//! Looks beyond an account, at its home and at sshd, for what keeps it from working as declared.

use std::os::unix::fs::MetadataExt;

use anyhow::Result;

use super::account::{Account, Review, Wanted, usual_home};
use crate::host::users::{Database, User};
use crate::host::{authorized_keys, sshd};
use crate::model::Id;
use crate::resource::directory::Directory;
use crate::resource::{Cx, Kind};

/// What a batch shares.
pub struct Reviewer<'a> {
    pub cx: &'a Cx<'a>,
    pub database: &'a Database,
    pub sshd: &'a sshd::Settings,
}

impl Reviewer<'_> {
    pub fn review(&self, name: &str, wanted: &Wanted, account: &Account) -> Result<Review> {
        let mut review = Review::default();
        let home = account.key_home.display();
        let owner = account.key_home.metadata().map(|home| home.uid()).ok();
        if account.key_home == usual_home(name) && owner.is_some_and(|uid| ![0, account.user.uid].contains(&uid)) {
            review.warnings.push(format!("its home {home} belongs to another uid; hand it over with `chown -R`"));
        }
        let Some(keys) = wanted.keys.as_ref().map(|keys| keys.set()) else { return Ok(review) };

        let user = User { home: account.key_home.clone(), ..account.user.clone() };
        let managed = authorized_keys::path(&user.home);
        let files = self.sshd.key_files(name, &user);
        for other in files.iter().filter(|file| **file != managed) {
            // sshd follows links that Holdfast does not, so a file that cannot be read here may well hold keys.
            if !authorized_keys::keys_at(other).is_ok_and(|found| found.is_subset(&keys)) {
                let other = other.display();
                review.warnings.push(format!(
                    "sshd also accepts the keys in {other}, which `ssh_keys` does not manage; declare that file absent"
                ));
            }
        }
        if keys.is_empty() {
            return Ok(review);
        }
        if !files.contains(&managed) {
            review.warnings.push(format!("sshd's AuthorizedKeysFile does not name {}", managed.display()));
        } else if let Some(fault) = authorized_keys::home_fault(self.database, &user, self.sshd.strict_modes)? {
            let message = format!("sshd ignores the keys while {home} {fault}; mend its owner and mode");
            // Directories are applied after users, so a failure here would keep the site from mending the home.
            match self.cx.site.declares(&Id::new(Directory::SCHEMA.kind, &home.to_string())) {
                true => review.warnings.push(message),
                false => review.failure = Some(message),
            }
        }
        Ok(review)
    }
}
