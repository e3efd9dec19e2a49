//! The newest commit of some of a remote's branches, without their history.
//!
//! Only branches that moved are downloaded. One that is too large is found by halving the request, and is then left
//! out for as long as it stays where it is, so it costs the others nothing.

use std::collections::HashSet;
use std::fs;

use anyhow::Result;
use git2::{Direction, OdbLookupFlags, Oid, Repository};

use super::cache::Cache;
use super::remote::{Remote, TooLarge, interruptibly};
use crate::model::Cancel;

const LARGEST_DOWNLOAD: usize = 32 << 20;
/// Past either of these limits, the cache is emptied: it holds no history worth repacking.
const MOST_PACKS: usize = 64;
const MOST_BYTES: u64 = 512 << 20;

pub struct Tips {
    /// The cache, which lacks the commits that were too large.
    pub repo: Repository,
    /// Each branch's full name and newest commit.
    pub tips: Vec<(String, Oid)>,
    _cache: Option<Cache>,
}

impl Remote {
    pub fn tips(&self, wanted: impl Fn(&str) -> bool + Send + 'static, cancel: &Cancel) -> Result<Tips> {
        if let Some(repo) = self.open_local().transpose()? {
            let refs = repo.references()?.flatten();
            let tips = refs.filter_map(|found| Some((found.name().ok()?.to_owned(), found.target()?)));
            let tips = tips.filter(|(name, _)| wanted(name)).collect();
            return Ok(Tips { repo, tips, _cache: None });
        }
        let (remote, stop) = (self.clone(), cancel.clone());
        interruptibly(cancel, move || {
            let cache = Cache::lock(remote.dir())?;
            if matches!(cache.size(), (packs, bytes) if packs > MOST_PACKS || bytes > MOST_BYTES) {
                cache.clear()?;
            }
            let (repo, tips) =
                cache.with(|repo| remote.download_tips(&cache, &repo, &wanted, &stop).map(|tips| (repo, tips)))?;
            Ok(Tips { repo, tips, _cache: Some(cache) })
        })
    }

    fn download_tips(
        &self,
        cache: &Cache,
        repo: &Repository,
        wanted: &impl Fn(&str) -> bool,
        cancel: &Cancel,
    ) -> Result<Vec<(String, Oid)>> {
        let list = self.dir().join("too-large");
        let listed = fs::read_to_string(&list).unwrap_or_default();
        let mut too_large: HashSet<Oid> = listed.lines().filter_map(|id| id.parse().ok()).collect();
        let odb = repo.odb()?;
        let has = |id| odb.exists_ext(id, OdbLookupFlags::NO_REFRESH);
        let mut tips = Vec::new();
        // The branches to ask for on one connection each. `None` is all of them.
        let mut requests: Vec<Option<HashSet<String>>> = vec![None];
        while let Some(request) = requests.pop() {
            let mut missing = Vec::new();
            let asks_for = |name: &str| request.as_ref().is_none_or(|names| names.contains(name));
            let downloaded = self.connect(repo, Direction::Fetch, cancel, |session| {
                let heads: Vec<_> =
                    session.heads()?.into_iter().filter(|(name, _)| asks_for(name) && wanted(name)).collect();
                tips.retain(|(name, _): &(String, Oid)| !asks_for(name));
                missing.extend(heads.iter().filter(|(_, id)| !has(*id) && !too_large.contains(id)).cloned());
                tips.extend(heads);
                let names: Vec<_> = missing.iter().map(|(name, _)| name.as_str()).collect();
                if names.is_empty() { Ok(()) } else { session.download_tips(&names, LARGEST_DOWNLOAD) }
            });
            match (downloaded, &missing[..]) {
                (Err(error), [(_, id)]) if error.is::<TooLarge>() => drop(too_large.insert(*id)),
                (Err(error), _) if error.is::<TooLarge>() => {
                    let halves = missing.chunks(missing.len().div_ceil(2).max(1));
                    requests.extend(halves.map(|half| Some(half.iter().map(|(name, _)| name.clone()).collect())));
                }
                (downloaded, _) => downloaded?,
            }
            odb.refresh()?;
        }
        let ids = || tips.iter().map(|(_, id)| *id);
        cache.keep(ids().filter(|id| repo.find_commit(*id).is_ok()))?;
        let text: String = ids().filter(|id| too_large.contains(id)).map(|id| format!("{id}\n")).collect();
        if text != listed {
            fs::write(list, text)?;
        }
        Ok(tips)
    }
}
