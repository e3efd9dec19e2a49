//! Batches of lines on a real file: what they write, and that rollbacks and drops give the bytes back.

use std::path::PathBuf;

use anyhow::Result;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regex::bytes::Regex;

use super::search::Search;
use super::text::{Text, block_of, lines_of};
use crate::model::{Cancel, Change, UndoData};
use crate::resource::contract::{Bench, Declared, fields};
use crate::resource::{AnyKind, Purpose, Raced, Step, Undoing, kind_named};

type Typed<'a> = &'a [(&'a str, &'a str)];

fn kind() -> &'static dyn AnyKind {
    kind_named("line").unwrap()
}

/// One file, and the lines that are declared for it.
struct Scene {
    bench: Bench,
    path: PathBuf,
    lines: Vec<Declared>,
    originals: Vec<Option<UndoData>>,
    /// The undo data of each batch, oldest first.
    journal: Vec<Vec<UndoData>>,
    warnings: Vec<String>,
    _dir: tempfile::TempDir,
}

impl Scene {
    fn new(text: &str, lines: &[Typed]) -> Self {
        // In memory, where syncs cost nothing.
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut scene = Self {
            bench: Bench::default(),
            path: dir.path().join("f"),
            lines: Vec::new(),
            originals: vec![None; lines.len()],
            journal: Vec::new(),
            warnings: Vec::new(),
            _dir: dir,
        };
        scene.write(text);
        scene.declare(lines);
        scene
    }

    fn declare(&mut self, lines: &[Typed]) {
        let path = [("path", self.path.to_str().unwrap())];
        let declare =
            |(at, typed): (usize, &Typed)| Declared::new("line", &format!("l{at}"), &[&path[..], typed].concat());
        self.lines = lines.iter().enumerate().map(declare).collect();
    }

    fn write(&self, text: &str) {
        std::fs::write(&self.path, text).unwrap();
    }

    fn read(&self) -> String {
        std::fs::read_to_string(&self.path).unwrap()
    }

    /// One batch, as the engine runs it. Tells whether there was anything to do.
    fn batch(&mut self) -> Result<bool> {
        let cx = self.bench.cx();
        let items: Vec<_> = self.lines.iter().map(Declared::item).collect();
        let lives = kind().observe(&cx, &items).into_iter().collect::<Result<Vec<_>>>()?;
        let mut steps = Vec::new();
        let mut undos = Vec::new();
        for ((item, live), original) in items.into_iter().zip(&lives).zip(&mut self.originals) {
            let change = kind().diff(&item, &**live)?;
            let undo = kind().capture(&cx, &item, &**live, &mut Change::default())?;
            *original = kind().original(item.spec, original.as_ref(), &undo)?;
            self.warnings.extend(kind().warnings(&item, &**live));
            if let Some(change) = change {
                self.warnings.extend(change.warnings);
                undos.push(undo);
                steps.push(Step { item, live: &**live });
            }
        }
        if let Some(error) = kind().apply(&cx, &steps).into_iter().filter_map(Result::err).find(|it| !it.is::<Raced>())
        {
            return Err(error);
        }
        self.journal.push(undos);
        Ok(!steps.is_empty())
    }

    /// Gives the number of batches that changed something.
    fn converge(&mut self) -> Result<usize> {
        for batches in 0..10 {
            if !self.batch()? {
                return Ok(batches);
            }
        }
        panic!("it does not converge: {:?}", self.read());
    }

    /// Reverts in reverse order, and gives what takes a drop back.
    fn revert<'a>(&self, undos: impl DoubleEndedIterator<Item = &'a UndoData>, purpose: Purpose) -> Vec<UndoData> {
        let cx = self.bench.cx();
        let undoings: Vec<_> = undos.rev().map(|undo| Undoing { name: "l", undo, purpose, sensitive: false }).collect();
        let changes: Vec<_> = kind().plan_reverts(&cx, &undoings).into_iter().map(Result::unwrap).collect();
        let undrops = kind().capture_drops(&cx, &undoings, &changes.iter().map(Option::as_ref).collect::<Vec<_>>());
        kind().revert(&cx, &undoings).into_iter().for_each(Result::unwrap);
        undrops.into_iter().filter_map(Result::unwrap).collect()
    }

    /// Each batch twice, as after a crash between a revert and its record.
    fn roll_back(&self) {
        for undos in self.journal.iter().rev().flat_map(|undos| [undos, undos]) {
            self.revert(undos.iter(), Purpose::Rollback);
        }
    }

    fn drop_all(&self) -> Vec<UndoData> {
        self.revert(self.originals.iter().flatten(), Purpose::Drop)
    }
}

const K2: Typed = &[("line", "k=2"), ("match", "^#?k=")];
const IN_B: Typed = &[("line", "k=2"), ("match", "^k="), ("below", r"^\[b\]"), ("above", r"^\[")];
const MARKED: Typed = &[("line", "x\ny"), ("markers", "#")];
const AUDIT: Typed = &[("match", r#"^C="([a-z ]*)"$"#), ("replace", r#"C="\1 audit=$1""#)];

#[test]
fn a_rule_edits_its_own_lines_and_nothing_else() {
    let cases: &[(&str, &[Typed], &str)] = &[
        ("a", &[&[("line", "b")]], "a\nb\n"),
        ("", &[&[("line", "b")]], "b\n"),
        ("a\nb", &[&[("line", "b")]], "a\nb"),
        ("ab\n", &[&[("line", "b")], &[("line", "b")]], "ab\nb\n"),
        ("a\r\nk=1\r\nz", &[K2], "a\r\nk=2\r\nz"),
        ("\u{feff}k=1\n", &[K2], "\u{feff}k=2\n"),
        ("#k=0\na\nk=1\nz\n", &[K2], "k=2\na\nz\n"),
        ("k=1\na\nk=2\nk=2\n", &[K2], "a\nk=2\n"),
        ("a\nk=1\nz\n", &[&[("line", "k=2\nk=3\n"), ("match", "^k=")]], "a\nk=2\nk=3\nz\n"),
        ("x\na\nx\ny\n", &[&[("line", "x\ny"), ("state", "absent")]], "x\na\n"),
        ("k=1\na\nk=2", &[&[("match", "^k="), ("state", "absent")]], "a\n"),
        ("[a]\nk=1\n[b]\nk=1\nz\n[c]\nk=1\n", &[IN_B], "[a]\nk=1\n[b]\nk=2\nz\n[c]\nk=1\n"),
        ("[a]\nk=2\n[b]\nz\n[c]\n", &[IN_B], "[a]\nk=2\n[b]\nz\nk=2\n[c]\n"),
        ("[b]\nz", &[&[("line", "[c]")], IN_B], "[b]\nz\nk=2\n[c]\n"),
        ("[b]\nz\n", &[&[("line", "x"), ("below", "b")], &[("line", "y"), ("below", "b")]], "[b]\nx\ny\nz\n"),
        ("a\nMatch\nk=1\n", &[&[("line", "k=2"), ("match", "^k"), ("above", "^Match")]], "a\nk=2\nMatch\nk=1\n"),
        ("a\n", &[MARKED], "a\n# BEGIN holdfast l0\nx\ny\n# END holdfast l0\n"),
        (
            "  # BEGIN holdfast l0 \r\nown\r\n# END holdfast l0\r\nz\r\n",
            &[MARKED],
            "# BEGIN holdfast l0\r\nx\r\ny\r\n# END holdfast l0\r\nz\r\n",
        ),
        (
            "M\n# BEGIN holdfast l0\nx\n# END holdfast l0\n",
            &[&[("line", "x"), ("markers", "#"), ("above", "^M")]],
            "# BEGIN holdfast l0\nx\n# END holdfast l0\nM\n",
        ),
        ("", &[&[("line", "x"), ("markers", "<!-- -->")]], "<!-- BEGIN holdfast l0 -->\nx\n<!-- END holdfast l0 -->\n"),
        ("a\n; BEGIN holdfast l0\nx\n; END holdfast l0\n", &[&[("markers", ";"), ("state", "absent")]], "a\n"),
        ("C=\"quiet\"\r\nz\n", &[AUDIT], "C=\"quiet audit=$1\"\r\nz\n"),
        ("a a\nb\na\n", &[&[("match", "(?<it>a)"), ("replace", r"b\\\t")]], "b\\\t b\\\t\nb\nb\\\t\n"),
        ("a b\n", &[&[("match", "a"), ("replace", "x")], &[("match", "^(?<it>.) b"), ("replace", r"\g<it>")]], "x\n"),
    ];
    for (before, lines, after) in cases {
        let mut scene = Scene::new(before, lines);
        scene.converge().unwrap();
        assert_eq!(scene.read(), *after, "{before:?}");
        scene.roll_back();
        assert_eq!(scene.read(), *before);
    }
}

#[test]
fn what_cannot_be_done_safely_fails_and_leaves_the_file_alone() {
    let cases: &[(&str, Typed, &str)] = &[
        ("[a]\nk=1\n", IN_B, "no line matches `below`"),
        ("a\n# BEGIN holdfast l0\nx\nmine\n", MARKED, "line 2 has no `# END holdfast l0` after it"),
        ("x\n# END holdfast l0\n", MARKED, "line 2 has no `# BEGIN holdfast l0` before it"),
        ("z\nC=a\n", &[("match", "^C=(.*)"), ("replace", r"C=\1 b")], "a second pass would change line 2 again"),
    ];
    for (text, typed, cause) in cases {
        let mut scene = Scene::new(text, &[typed]);
        let error = scene.converge().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(scene.read(), *text);
    }
}

#[test]
fn a_declaration_that_cannot_work_is_refused_with_its_cause() {
    let cases: &[(Typed, &str)] = &[
        (&[("replace", "x")], "needs `match`"),
        (&[("replace", "x"), ("match", "a"), ("line", "x")], "cannot go with `line`"),
        (&[("replace", "x"), ("match", "a"), ("state", "absent")], "cannot go with `state: absent`"),
        (&[("replace", r"\2"), ("match", "(a)")], "the group 2"),
        (&[("replace", r"\s"), ("match", "a")], "for a backslash"),
        (&[("line", "Match User a"), ("above", "^Match")], "own lines"),
        (&[("line", "x"), ("markers", "true")], "comment sign"),
        (&[("line", "# END holdfast l"), ("markers", "#")], "its own markers"),
    ];
    for (typed, cause) in cases {
        let errors = kind().parse("l", &fields(kind(), &[&[("path", "/f")], *typed].concat())).unwrap_err();
        assert!(errors.len() == 1 && errors[0].message.contains(cause), "{typed:?}: {errors:?}");
    }
}

#[test]
fn an_edit_that_may_reach_further_than_meant_is_warned_of() {
    let cases: &[(&str, Typed, Option<&str>)] = &[
        ("[a]\nk=1\n[b]\nk=1\n", K2, Some("other matches, on line 4;")),
        ("a\nMatch User b\n  c\n", K2, Some("after the `Match` on line 2")),
        ("match User b\nk=1\n", K2, Some("after the `Match` on line 1")),
        ("[a]\n[b]\n", K2, Some("into the section on line 2")),
        ("C=a\n", &[("match", "^C=(.*)"), ("line", r"C=\1 b")], Some(r"\1 in it does not stand for a group")),
        ("C=\"a\"\n", AUDIT, Some("$1 in `replace`")),
        ("[a]\nk=1\nMatch b\n", K2, None),
        ("[a]\nk=1\n[b]\nk=1\nk=0\n", IN_B, None),
        ("Match a\n", &[("line", "Match b\n  c")], None),
    ];
    for (text, typed, expected) in cases {
        let mut scene = Scene::new(text, &[typed]);
        scene.batch().unwrap();
        assert_eq!(scene.warnings.len(), usize::from(expected.is_some()), "{text:?}: {:?}", scene.warnings);
        assert!(scene.warnings.iter().zip(expected).all(|(it, part)| it.contains(part)), "{:?}", scene.warnings);
    }
}

#[test]
fn a_drop_and_a_rollback_keep_what_others_did_meanwhile() {
    let cases: &[(&str, Typed, &str, &str)] = &[
        ("a\nk=1\nz\n", K2, "new\na\nk=2\nz\nend\n", "new\na\nk=1\nz\nend\n"),
        ("a\nk=1\nz\n", K2, "a\nk=9\n", "a\nk=9\n"),
        ("k=1\na\nk=0\nz\n", K2, "new\nk=2\na\nz\n", "new\nk=1\na\nk=0\nz\n"),
        ("[b]\nk=1\n[c]\n", IN_B, "[a]\nk=2\n[b]\nk=2\n[c]\nk=2\n", "[a]\nk=2\n[b]\nk=1\n[c]\nk=2\n"),
        ("[b]\nk=1\n", IN_B, "[a]\n[c]\nk=2\n", "[a]\n[c]\nk=2\n"),
        ("a\n", MARKED, "a\n# BEGIN holdfast l0\nedited\n# END holdfast l0\nz\n", "a\nz\n"),
        ("a1\na2\n", &[("match", "^a.$"), ("replace", "b")], "x\ny\nb\nb\n", "x\ny\na1\na2\n"),
    ];
    for (before, typed, edited, reverted) in cases {
        let mut scene = Scene::new(before, &[typed]);
        scene.converge().unwrap();
        for revert in [Scene::roll_back, |scene: &Scene| drop(scene.drop_all())] {
            scene.write(edited);
            revert(&scene);
            assert_eq!(scene.read(), *reverted, "{edited:?}");
        }
    }
}

#[test]
fn the_line_that_was_there_first_returns_after_several_declarations() {
    for first in ["k=1", "k=2"] {
        let mut scene = Scene::new("a\nk=1\nz\n", &[K2]);
        for line in [first, "k=3", "k=4"] {
            scene.declare(&[&[("line", line), ("match", "^k=")]]);
            scene.converge().unwrap();
        }
        scene.drop_all();
        assert_eq!(scene.read(), "a\nk=1\nz\n");
    }
}

#[test]
fn a_drop_among_repeated_lines_is_rolled_back_only_once() {
    let mut scene = scene("S\nz1\nb1\na1\na1\nc2", [(2, 0), (3, 0), (3, 0)]);
    scene.converge().unwrap();
    let applied = scene.read();
    scene.originals[1] = None;
    scene.journal = vec![scene.drop_all()];
    scene.roll_back();
    assert_eq!(scene.read(), applied);
}

#[test]
fn a_search_ends_when_it_is_cancelled() {
    let mut scene = Scene::new("k=1\n", &[K2]);
    scene.bench.cancel.cancel();
    assert!(scene.batch().unwrap_err().to_string().contains("cancelled"));
}

/// A rule about the lines that start with `key`, in one of the shapes that a rule can have.
fn rule(key: char, shape: usize, bounds: usize) -> Vec<(&'static str, String)> {
    let line = ("line", format!("{key}1"));
    let block = ("line", format!("{key}1\n{key}2"));
    let pattern = ("match", format!("^{key}"));
    let absent = ("state", "absent".to_owned());
    let mut typed = match shape {
        0 => vec![line],
        1 => vec![block],
        2 => vec![line, pattern],
        3 => vec![block, pattern],
        4 => vec![block, ("markers", "#".to_owned())],
        5 => vec![("match", format!("^{key}([12])")), ("replace", r"r\1".to_owned())],
        6 => vec![line, absent],
        7 => vec![block, absent],
        _ => vec![pattern, absent],
    };
    typed.extend((bounds & 1 == 1).then(|| ("below", "^S$".to_owned())));
    typed.extend((bounds & 2 == 2).then(|| ("above", "^T$".to_owned())));
    typed
}

/// A file as people save them: perhaps with a byte order mark, CRLF, both line ends, or none after the last line.
fn file() -> impl Strategy<Value = String> {
    let lines = prop::collection::vec(("[abc][12]|z[12]|T|", any::<bool>()), 0..9);
    (lines, any::<prop::sample::Index>(), 0..3, any::<bool>(), any::<bool>()).prop_map(
        |(mut lines, at, ends, bom, ended)| {
            lines.insert(at.index(lines.len() + 1), ("S".to_owned(), false));
            let end = |crlf: bool| if ends == 1 || ends == 2 && crlf { "\r\n" } else { "\n" };
            let text: String = lines.iter().map(|(line, crlf)| format!("{line}{}", end(*crlf))).collect();
            format!("{}{}", if bom { "\u{feff}" } else { "" }, if ended { &text } else { text.trim_end() })
        },
    )
}

fn scene(before: &str, shapes: [(usize, usize); 3]) -> Scene {
    let rules = ['a', 'b', 'c'].into_iter().zip(shapes).map(|(key, (shape, bounds))| rule(key, shape, bounds));
    let rules: Vec<_> = rules.collect();
    let rules: Vec<Vec<_>> =
        rules.iter().map(|rule| rule.iter().map(|(name, text)| (*name, &**text)).collect()).collect();
    Scene::new(before, &rules.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

fn config(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::with_cases(cases) }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn lines_converge_spare_the_rest_and_roll_back_to_the_same_bytes(
        before in file(),
        shapes in prop::array::uniform3((0..9usize, 0..4usize)),
    ) {
        let mut scene = scene(&before, shapes);
        scene.converge().unwrap();
        let after = scene.read();
        prop_assert_eq!(scene.converge().unwrap(), 0);
        prop_assert_eq!(after.starts_with('\u{feff}'), before.starts_with('\u{feff}'));
        let others = Regex::new(r"z[12]\r?\n").unwrap();
        let others = |text: &str| others.find_iter(text.as_bytes()).map(|it| it.as_bytes().to_vec()).collect::<Vec<_>>();
        prop_assert!(others(&after).starts_with(&others(&before)));
        let only_crlf = |text: &str| text.contains('\n') && text.matches('\n').count() == text.matches("\r\n").count();
        prop_assert!(!only_crlf(&before) || only_crlf(&after) || !after.contains('\n'));
        scene.roll_back();
        prop_assert_eq!(scene.read(), before);
    }

    #[test]
    fn a_drop_that_is_rolled_back_leaves_the_same_bytes(
        before in file(),
        shapes in prop::array::uniform3((0..6usize, 0..4usize)),
        dropped: [bool; 3],
        appended in "(z3\n)?",
    ) {
        let mut scene = scene(&before, shapes);
        scene.converge().unwrap();
        let applied = scene.read() + &appended;
        scene.write(&applied);
        let originals: Vec<_> = scene.originals.iter().zip(dropped).filter(|it| it.1).flat_map(|it| it.0).collect();
        scene.journal = vec![scene.revert(originals.into_iter(), Purpose::Drop)];
        scene.roll_back();
        prop_assert_eq!(scene.read(), applied);
    }

    #[test]
    fn dropping_every_line_gives_the_first_text(before in file(), shapes in prop::array::uniform3((0..5usize, 0..4usize))) {
        let mut scene = scene(&before, shapes);
        // A later batch mends a block that another rule's line landed in, and the torn copy then stays.
        prop_assume!(scene.converge().unwrap() <= 1);
        scene.drop_all();
        prop_assert_eq!(scene.read(), before);
    }

    #[test]
    fn a_search_finds_what_trying_every_line_would(
        text in "([ab] ?\n){0,30}",
        block in "([ab]\n){1,5}",
        pattern in "\\^?(a|b|ab|\\(a\\|b\\)|a\\?|b\\+|\\(\\?i:A\\)| |\\.){1,3}\\$?",
        (start, end) in (0..4usize, 0..4usize),
    ) {
        let text = Text::new(text.into_bytes());
        let block = block_of(block.as_bytes());
        let pattern = Regex::new(&pattern).unwrap();
        let search = Search::new(&text, lines_of(&block), [&pattern], &Cancel::default()).unwrap();
        let range = start.min(text.len())..text.len().saturating_sub(end).max(start.min(text.len()));
        let holds = |at: &usize| at + block.len() <= range.end && text.block(*at..at + block.len()) == block;
        prop_assert_eq!(search.occurrences(&block, &range), range.clone().filter(holds).collect::<Vec<_>>());
        let matching: Vec<usize> = (0..text.len()).filter(|at| pattern.is_match(text.line(*at))).collect();
        prop_assert_eq!(search.matching(pattern.as_str()), matching);
    }
}
