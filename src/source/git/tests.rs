//! The source against repositories and bundles that the git program makes. Networks are in the end-to-end tests.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use super::*;
use crate::model::{Entry, Mode};

struct Author(tempfile::TempDir);

impl Author {
    fn new() -> Self {
        let author = Self(tempfile::tempdir().unwrap());
        fs::create_dir(author.path("work")).unwrap();
        author.git("init -q -b trunk");
        author
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn run(&self, program: &str, args: &[&str]) -> String {
        let mut command = Command::new(program);
        let output = command.args(args).current_dir(self.path("work")).env("HOME", self.0.path()).output().unwrap();
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn git(&self, args: &str) -> String {
        let args = format!("-c user.name=test -c user.email=test@localhost -c gpg.format=ssh {args}");
        self.run("git", &args.split(' ').collect::<Vec<_>>())
    }

    fn commit(&self, text: &str, options: &str) -> String {
        fs::write(self.path("work/holdfast.yaml"), text).unwrap();
        self.git("add -A");
        self.git(format!("commit -qm site {options}").trim());
        self.git("rev-parse HEAD")
    }

    fn key(&self, name: &str, kind: &str) -> String {
        self.run("ssh-keygen", &["-q", "-t", kind, "-N", "", "-f", &format!("../{name}")]);
        fs::read_to_string(self.path(&format!("{name}.pub"))).unwrap().trim().to_owned()
    }

    fn source(&self, location: &str, signers: Option<&str>) -> GitSource {
        let location = GitLocation::parse(self.path(location).to_str().unwrap()).unwrap();
        let signers = signers.map(|text| {
            fs::write(self.path("signers"), text).unwrap();
            self.path("signers")
        });
        GitSource::new(&self.path("cache"), location, GitAccess::default(), signers)
    }

    fn fetch(&self, location: &str) -> Result<Fetched> {
        self.source(location, None).fetch(&Cancel::default())
    }

    fn refusal(&self, location: &str) -> String {
        format!("{:#}", self.fetch(location).err().unwrap())
    }
}

fn text(tree: &dyn Tree, path: &str) -> String {
    let Some(Entry::File { content, .. }) = tree.entry(path).unwrap() else { panic!("{path} is not a file") };
    let mut text = String::new();
    tree.open(&content).unwrap().read_to_string(&mut text).unwrap();
    text
}

#[test]
fn directories_and_files_are_not_git_locations_but_repositories_and_urls_are() {
    let author = Author::new();
    author.commit("a", "");
    author.git("clone -q --bare . ../bare");
    fs::create_dir(author.path("c#")).unwrap();
    let at = |path: &str| author.path(path).display().to_string();
    for plain in ["work", "work/holdfast.yaml", "c#", "missing", "missing#main"] {
        assert_eq!(GitLocation::parse(&at(plain)), None, "{plain}");
    }
    let urls = ["git@example.org:site.git#v1:a/b", "https://example.org/site#:a", &format!("file://{}", at("work"))];
    let paths = ["bare", "work#", "work#trunk", "unmounted/site.git#main:sub", "stick/site.bundle"].map(at);
    for text in urls.into_iter().chain(paths.iter().map(String::as_str)) {
        assert_eq!(GitLocation::parse(text).unwrap().to_string(), text);
    }
    let secret = GitLocation::parse("https://me:a#hunter2@example.org/site#main").unwrap();
    assert!(secret.check().is_err() && !secret.to_string().contains("hunter2"));
    assert!(GitLocation::parse("https://example.org/site#main:../x").unwrap().check().is_err());
}

#[test]
fn a_branch_a_tag_a_directory_or_one_file_can_be_the_site() {
    let author = Author::new();
    fs::create_dir(author.path("work/edge")).unwrap();
    fs::write(author.path("work/edge/holdfast.yaml"), "inner").unwrap();
    let tagged = author.commit("old", "");
    author.git("tag -am release v1");
    let newest = author.commit("new", "");

    assert_eq!(author.fetch("work#").unwrap().commit, newest);
    assert_eq!(author.fetch("work#v1").unwrap().commit, tagged);
    assert_eq!(text(&*author.fetch("work#trunk:./edge/").unwrap().tree, "holdfast.yaml"), "inner");
    let one = author.fetch("work#:edge/holdfast.yaml").unwrap().tree;
    assert_eq!(text(&*one, one.root()), "inner");
    assert!(author.refusal("work#main").contains("no branch or tag named main (it has trunk, v1)"));
    assert!(author.refusal("work#:nowhere").contains("it has no nowhere"));
}

#[test]
fn links_are_not_followed_and_executable_bits_are_kept() {
    let author = Author::new();
    fs::create_dir(author.path("work/bin")).unwrap();
    fs::write(author.path("work/bin/run"), "x").unwrap();
    fs::set_permissions(author.path("work/bin/run"), fs::Permissions::from_mode(0o700)).unwrap();
    symlink("bin", author.path("work/link")).unwrap();
    author.commit("a", "");
    let tree = author.fetch("work#").unwrap().tree;

    assert_eq!(tree.entry("link").unwrap(), Some(Entry::Link { target: "bin".into() }));
    assert_eq!(tree.entry("link/run").unwrap(), None);
    assert!(matches!(tree.entry("bin/run").unwrap(), Some(Entry::File { mode, .. }) if mode == Mode::new(0o755)));
    assert_eq!(tree.manifest().entries.keys().collect::<Vec<_>>(), ["bin", "bin/run", "link"]);
    assert_eq!(tree.list("").unwrap(), ["bin", "holdfast.yaml", "link"]);
}

#[test]
fn a_bundle_may_build_on_an_earlier_one_even_after_a_damaged_one() {
    let author = Author::new();
    let first = author.commit("one", "");
    author.git("bundle create -q ../first.bundle trunk");
    let second = author.commit("two", "");
    author.git("bundle create -q ../second.bundle trunk~1..trunk");
    let bytes = fs::read(author.path("second.bundle")).unwrap();
    fs::write(author.path("short.bundle"), &bytes[..bytes.len() - 30]).unwrap();
    fs::write(author.path("text.bundle"), "words").unwrap();

    assert!(author.refusal("second.bundle").contains(&format!("builds on commit {first}")));
    assert_eq!(author.fetch("first.bundle").unwrap().commit, first);
    assert!(author.refusal("short.bundle").contains("cut short"));
    assert!(author.refusal("text.bundle").contains("not a git bundle"));
    assert_eq!(text(&*author.fetch("second.bundle").unwrap().tree, "holdfast.yaml"), "two");
    let source = author.source("second.bundle", None);
    assert!(source.descends(&second, &first) && !source.descends(&first, &second));
    assert!(!source.descends(&second, "not a commit"));
}

#[test]
fn the_cache_stays_packed_forgets_what_was_rewritten_and_survives_damage() {
    let author = Author::new();
    let rewritten = author.commit("first", "");
    let packs =
        || fs::read_dir(author.path("cache/site/cache.git/objects/pack")).unwrap().map(|file| file.unwrap().path());
    for round in 0..=MOST_PACKS + 1 {
        author.git("bundle create -q ../site.bundle trunk");
        author.fetch("site.bundle").unwrap();
        author.commit(&round.to_string(), "--amend");
    }
    assert!(packs().count() <= 4);
    assert!(Cache::peek(&author.path("cache/site")).unwrap().find_commit(rewritten.parse().unwrap()).is_err());

    for pack in packs().filter(|path| path.extension().unwrap() == "pack") {
        let mut bytes = fs::read(&pack).unwrap();
        bytes[12..60].fill(0);
        fs::remove_file(&pack).unwrap();
        fs::write(pack, bytes).unwrap();
    }
    assert_eq!(text(&*author.fetch("site.bundle").unwrap().tree, "holdfast.yaml"), MOST_PACKS.to_string());
}

#[test]
fn only_a_commit_signed_by_an_allowed_key_is_taken() {
    let author = Author::new();
    let (good, other) = (author.key("good", "ed25519"), author.key("other", "ed25519"));
    let verdict = |signers: &str| match author.source("work#", Some(signers)).fetch(&Cancel::default()) {
        Ok(_) => "taken".to_owned(),
        Err(error) if error.is::<Unsigned>() => format!("unsigned: {error}"),
        Err(error) => format!("error: {error}"),
    };
    author.commit("plain", "");
    assert!(verdict(&good).starts_with("unsigned") && verdict(&good).contains("not signed"));

    author.commit("signed", "-S../good");
    for (signers, start, words) in [
        (good.clone(), "taken", ""),
        (
            format!("\u{feff}# keys\r\n\r\nb {other}\r\n\"a b\"\tNamespaces=\"file,git\" {good} it's mine\r\n"),
            "taken",
            "",
        ),
        (format!("a valid-after=\"20200101\",valid-before=\"299901010000Z\" {good}"), "taken", ""),
        (format!("b {other}\n# a {good}"), "unsigned", "does not allow"),
        (format!("a namespaces=\"*,!git\" {good}"), "unsigned", "does not allow"),
        (format!("a cert-authority {good}"), "unsigned", "does not allow"),
        (format!("a valid-before=\"19990101\" {good}"), "unsigned", "outside the time"),
        (format!("a valid-after=\"20200101UTC\" {good}"), "taken", ""),
        (format!("a valid-before=\"20200101utc\" {good}"), "unsigned", "outside the time"),
        (format!("b ssh-ed25519 AAAA\nc valid-after=\"soon\" {other}\na {good}"), "taken", ""),
        (format!("b {other}\na valid-before=\"soon\" {good}"), "unsigned", "line 2 is ignored"),
        (format!("a expires=1 {good}"), "error", "option"),
        (String::new(), "error", "no key"),
    ] {
        let verdict = verdict(&signers);
        assert!(verdict.starts_with(start) && verdict.contains(words), "{signers}: {verdict}");
    }

    let altered = author.git("cat-file commit HEAD").replace("\n\nsite", "\n\naltered") + "\n";
    fs::write(author.path("altered"), altered).unwrap();
    author.git(&format!("reset -q {}", author.git("hash-object -t commit -w ../altered")));
    assert!(verdict(&good).contains("does not verify"));

    for kind in ["ecdsa", "rsa"] {
        let key = author.key(kind, kind);
        author.commit(kind, &format!("-S../{kind}"));
        assert_eq!(verdict(&key), "taken");
    }
}

#[test]
fn a_repository_in_a_format_that_cannot_be_read_is_named_with_the_way_out() {
    for (setting, way_out) in [("refstorage reftable", "git refs migrate"), ("objectformat sha256", "uses SHA-1")] {
        let author = Author::new();
        author.commit("site", "");
        // These are the settings that `git init` writes for such a repository. Not every git can make one.
        author.git("config core.repositoryformatversion 1");
        author.git(&format!("config extensions.{setting}"));
        let error = author.source("work#", None).fetch(&Cancel::default()).err().unwrap().to_string();
        assert!(error.contains(way_out), "{error}");
    }
}

#[test]
fn a_try_that_hangs_leaves_the_cache_free() {
    let (dir, silent) = (tempfile::tempdir().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let location = GitLocation::parse(&format!("git://{}/site.git", silent.local_addr().unwrap())).unwrap();
    let source = GitSource::new(dir.path(), location, GitAccess::default(), None);
    Cache::lock(source.remote.dir()).unwrap().with(|_| Ok(())).unwrap();
    source.reach(&Cancel::default(), Duration::ZERO).unwrap_err();
    let _connection = silent.accept().unwrap();
    std::fs::File::open(source.remote.dir()).unwrap().try_lock().unwrap();
}
