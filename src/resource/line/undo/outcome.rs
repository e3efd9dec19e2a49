//! What a batch of reverts does to each of its files. It is worked out here, and nothing is changed.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::record::{Edited, Undo};
use crate::host::fs::{Attributes, Identity, Type, Walk, Xattr};
use crate::model::{Digest, Hunk};
use crate::resource::by_file::real_path;
use crate::resource::line::document::Document;
use crate::resource::line::patch::{Patch, Scope};
use crate::resource::line::reversal::{Reversed, reverse};
use crate::resource::line::spec::declared_lines;
use crate::resource::line::splice::{Merged, Numbering, Splice};
use crate::resource::line::text::{Block, Text, lines_of};
use crate::resource::path::declares;
use crate::resource::path::made::{self, MadeDirectory};
use crate::resource::{Cx, Purpose, Undoing};

pub struct Outcome {
    pub file: Document,
    /// What the file is to hold.
    pub text: Text,
    /// One for each edit that is taken back.
    pub members: Vec<Member>,
    /// The member under which changes to the file itself and its parents are reported and recorded.
    pub speaker: usize,
    /// The file or one of its parents comes or goes.
    pub changes_paths: bool,
    pub removes_file: bool,
    pub recreates_file: Option<(Attributes, Vec<Xattr>)>,
    pub directories: Vec<MadeDirectory>,
    /// The leftovers to remember and to forget.
    pub notes: Vec<(PathBuf, Option<Identity>)>,
}

#[derive(Default)]
pub struct Member {
    pub going: Vec<u8>,
    pub coming: Vec<u8>,
    pub hunks: Vec<Hunk>,
    /// Unless the edit was taken back by line number.
    pub reversed: Option<Reversed>,
}

impl From<Reversed> for Member {
    fn from(reversed: Reversed) -> Self {
        Self {
            going: reversed.splice.going(),
            coming: reversed.splice.coming(),
            hunks: reversed.splice.hunks(),
            reversed: Some(reversed),
        }
    }
}

/// The lines that stay in the site.
#[derive(Default)]
struct Remaining<'a> {
    files: HashSet<&'a Path>,
    /// For each, whether it has a `match`.
    lines: HashMap<(&'a Path, &'a Scope, &'a Block), bool>,
}

/// For each file, the undoing that each of its edits belongs to, and the outcome.
pub fn outcomes(cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<(Vec<usize>, Result<Outcome>)> {
    let mut walk = Walk::default();
    let mut resolved = HashMap::new();
    let mut files = BTreeMap::<PathBuf, (Vec<usize>, Vec<&Edited>)>::new();
    for (owner, undoing) in undoings.iter().enumerate() {
        for edited in &undoing.undo.files {
            // A path that cannot be followed gives its error when the file is read.
            let real = resolved.entry(&edited.path).or_insert_with(|| real_path(&mut walk, &edited.path));
            let (owners, edits) = files.entry(real.clone()).or_default();
            owners.push(owner);
            edits.push(edited);
        }
    }
    let mut remaining = Remaining::default();
    if undoings.iter().any(|undoing| undoing.purpose == Purpose::Drop) {
        for spec in declared_lines(cx) {
            remaining.files.insert(&spec.path);
            remaining.lines.insert((&spec.path, &spec.rule.scope, &spec.rule.block), spec.rule.pattern.is_some());
        }
    }
    let outcome = |(owners, edits): (Vec<usize>, Vec<&Edited>)| {
        let purpose = undoings[owners[0]].purpose;
        let sensitive: Vec<bool> = owners.iter().map(|owner| undoings[*owner].sensitive).collect();
        let outcome = Document::read(&mut walk, &edits[0].path).and_then(|file| {
            let mut outcome = Outcome::unchanged(file);
            match purpose {
                Purpose::Rollback => outcome.roll_back(cx, &edits)?,
                Purpose::Drop => outcome.drop_lines(cx, &edits, &sensitive, &remaining)?,
            }
            outcome.add_parents(cx, &mut walk, &edits, purpose)?;
            Ok(outcome)
        });
        (owners, outcome)
    };
    files.into_values().map(outcome).collect()
}

impl Outcome {
    fn unchanged(file: Document) -> Self {
        Self {
            text: file.text.clone(),
            file,
            members: Vec::new(),
            speaker: 0,
            changes_paths: false,
            removes_file: false,
            recreates_file: None,
            directories: Vec::new(),
            notes: Vec::new(),
        }
    }

    fn is_empty_file(&self) -> bool {
        self.file.stat.is_some() && self.text.bytes().is_empty()
    }

    fn roll_back(&mut self, cx: &Cx, edits: &[&Edited]) -> Result<()> {
        if self.file.stat.is_none() {
            self.recreates_file = edits.iter().find_map(|edited| edited.undrop.as_ref()?.file.clone());
            if self.recreates_file.is_none() {
                self.members.resize_with(edits.len(), Member::default);
                return Ok(());
            }
        }
        for together in edits.chunk_by(|one, next| one.step() == next.step()) {
            if !self.roll_back_exactly(together) {
                self.reverse(cx, &together.iter().map(|edited| &edited.patch).collect::<Vec<_>>())?;
            }
        }
        self.removes_file = self.is_empty_file() && edits.iter().any(|edited| edited.version.is_none());
        Ok(())
    }

    /// Tells whether the text was as these edits left it, or as they found it.
    fn roll_back_exactly(&mut self, edits: &[&Edited]) -> bool {
        let splices: Option<Vec<&Splice>> = edits.iter().map(|edited| edited.splice.as_ref()).collect();
        let Some(splices) = splices else { return false };
        let merged = Merged::new(splices.iter().rev().copied());
        // Where lines repeat, a text that has been rolled back already can look like one that is still to be.
        let done = edits[0].undrop.as_ref().is_some_and(|undrop| undrop.distinct) && merged.fits(&self.text);
        if let Some(before) = merged.take_back(&self.text).filter(|_| !done) {
            self.text = before;
            let mut numbering = Numbering::default();
            let made: Vec<_> = splices.iter().rev().map(|splice| numbering.hunks(splice)).collect();
            for (splice, (left_out, hunks)) in splices.iter().zip(merged.left_out.iter().zip(made).rev()) {
                let hunks = hunks.into_iter().map(Hunk::reversed).collect();
                let member = || Member { going: splice.coming(), coming: splice.going(), hunks, reversed: None };
                self.members.push(if *left_out { Member::default() } else { member() });
            }
            return true;
        }
        // The number of lines alone says little, and a rule's own new line is safe to look for by its content.
        let conclusive = edits[0].undrop.is_some() || splices.iter().any(|splice| !splice.removed.is_empty());
        let untouched = conclusive && merged.fits(&self.text);
        self.members.extend(edits.iter().filter(|_| untouched).map(|_| Member::default()));
        untouched
    }

    fn reverse(&mut self, cx: &Cx, patches: &[&Patch]) -> Result<()> {
        let (text, reversed) = reverse(self.text.clone(), patches, cx.cancel)?;
        self.text = text;
        self.members.extend(reversed.into_iter().map(Member::from));
        Ok(())
    }

    fn drop_lines(&mut self, cx: &Cx, edits: &[&Edited], sensitive: &[bool], remaining: &Remaining) -> Result<()> {
        let mut patches = Vec::new();
        for (edited, sensitive) in edits.iter().zip(sensitive) {
            patches.push(self.patch_to_drop(cx, edited, *sensitive, remaining)?);
        }
        self.reverse(cx, &patches.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let path = self.file.path.clone();
        if edits.iter().any(|edited| edited.version.is_none()) || made::is_leftover_file(cx, &path)? {
            let names = || edits.iter().map(|edited| &*edited.path).chain([&*path]);
            let wanted = names().any(|name| remaining.files.contains(name) || declares(cx, Type::File, name));
            self.removes_file = self.is_empty_file() && !wanted;
            let in_use = !self.removes_file && names().any(|name| cx.site.provides_at_or_under(name));
            self.notes.push((path, in_use.then(Identity::default)));
        }
        Ok(())
    }

    /// Another label may declare the same line, as when one is renamed. The line then keeps its place, and is noted as
    /// a leftover so that it goes with that label.
    fn patch_to_drop<'a>(
        &mut self,
        cx: &Cx,
        Edited { path, patch, .. }: &'a Edited,
        sensitive: bool,
        remaining: &Remaining,
    ) -> Result<Cow<'a, Patch>> {
        let mut own = Cow::Borrowed(patch);
        // The digest of a sensitive line could be guessed against, so such a line is never noted.
        let key = |block: &Block| {
            let bounds =
                [&patch.scope.below, &patch.scope.above].map(|it| it.as_deref().unwrap_or_default().as_bytes());
            (!sensitive).then(|| path.join(format!("\0{}", Digest::of_parts(lines_of(block).chain(bounds)))))
        };
        if let Some(key) = patch.kept.as_ref().and_then(key)
            && made::is_leftover_file(cx, &key)?
        {
            own = Cow::Owned(patch.adopting_kept());
            self.notes.push((key, None));
        }
        if self.file.stat.is_none() {
            return Ok(Cow::default());
        }
        let Some(block) = own.placed.last() else { return Ok(own) };
        let replaced_nothing = own.found.is_empty();
        match remaining.lines.get(&(&**path, &patch.scope, block)) {
            None => Ok(own),
            // The other label will replace the returning lines in turn, and so learn what they were.
            Some(true) if !replaced_nothing => Ok(own),
            Some(_) => {
                self.notes.extend(key(block).filter(|_| replaced_nothing).map(|key| (key, Some(Identity::default()))));
                Ok(Cow::default())
            }
        }
    }

    fn add_parents(&mut self, cx: &Cx, walk: &mut Walk, edits: &[&Edited], purpose: Purpose) -> Result<()> {
        let count = edits.iter().map(|edited| edited.parents).max().unwrap_or_default();
        self.directories = made::parents(cx, walk, &self.file.path, count, purpose)?;
        // A cut may have come between making the parents and making the file.
        let bare_parents = self.file.stat.is_none() && made::deepest_is_empty(walk, &self.directories)?;
        self.changes_paths = self.removes_file || self.recreates_file.is_some() || bare_parents;
        let changes = |member: &Member| !member.going.is_empty() || !member.coming.is_empty();
        self.speaker = self.members.iter().position(changes).unwrap_or_default();
        Ok(())
    }
}
