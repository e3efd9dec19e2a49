//! A git bundle: a list of refs, then a pack. libgit2 reads the pack and knows nothing of the list.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use git2::{Odb, Oid};

const LONGEST_HEADER: u64 = 16 << 20;
const NOT_A_BUNDLE: &str = "it is not a git bundle; make one with `git bundle create FILE BRANCH`";

pub struct Bundle {
    pub heads: Vec<(String, Oid)>,
    /// The commits that its pack builds on.
    needs: Vec<Oid>,
    pack: BufReader<File>,
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), NOT_A_BUNDLE);
        let mut pack = BufReader::with_capacity(1 << 16, File::open(path)?);
        let (mut heads, mut needs) = (Vec::new(), Vec::new());
        let mut lines = pack.by_ref().take(LONGEST_HEADER).split(b'\n');
        let signature = lines.next().transpose()?.unwrap_or_default();
        ensure!(signature == b"# v2 git bundle" || signature == b"# v3 git bundle", NOT_A_BUNDLE);
        loop {
            let line = lines.next().context("it is cut short")??;
            let line = String::from_utf8_lossy(&line);
            let (first, rest) = line.split_once(' ').unwrap_or((&line, ""));
            let id = |text: &str| text.parse::<Oid>().map_err(|_| anyhow!("its list of refs is damaged"));
            match first {
                "" => return Ok(Self { heads, needs, pack }),
                "@object-format=sha1" => {}
                _ if first.starts_with('@') => bail!("it is filtered or uses SHA-256, and neither can be read"),
                _ => match first.strip_prefix('-') {
                    Some(needed) => needs.push(id(needed)?),
                    None => heads.push((rest.to_owned(), id(first)?)),
                },
            }
        }
    }

    /// No error counts as damage to the cache: a bad stick must not cost the history that the next one builds on.
    pub fn unpack(mut self, odb: &Odb, tip: Oid) -> Result<()> {
        if let Some(missing) = self.needs.iter().find(|id| !odb.exists(**id)) {
            bail!("it builds on commit {missing}, which this node does not have; make one with the whole history");
        }
        let mut writer = odb.packwriter()?;
        io::copy(&mut self.pack, &mut writer).and_then(|_| writer.flush()).context("its objects cannot be unpacked")?;
        writer.commit().map_err(|error| anyhow!("it is damaged or cut short ({})", error.message()))?;
        ensure!(odb.exists(tip), "it lacks the commit that it names");
        Ok(())
    }
}
