//! N files of about 200 bytes, mode 0640, in 20 directories, written for each tool.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::tools::shell;

const DIRECTORIES: usize = 20;
const FILLER: &str = "This line stands for the settings of some daemon, and makes the file about two hundred bytes long, \
                      which is what a small configuration file usually is.";

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Resources,
    Templates,
    Tree,
}

impl Style {
    pub fn name(self) -> &'static str {
        match self {
            Self::Resources => "one resource per file",
            Self::Templates => "templates",
            Self::Tree => "one copied tree",
        }
    }
}

pub struct Workload {
    dir: tempfile::TempDir,
    pub count: usize,
    style: Style,
    /// Shows in the first file alone, so that changing it changes one line of the site.
    edition: usize,
}

impl Workload {
    pub fn new(count: usize, style: Style) -> Self {
        let workload = Self { dir: tempfile::tempdir().unwrap(), count, style, edition: 0 };
        for index in 0..count {
            workload.write_source(index);
        }
        workload.declare();
        workload
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    fn name(index: usize) -> String {
        format!("d{:02}/f{index:06}.conf", index % DIRECTORIES)
    }

    pub fn target(&self, index: usize) -> PathBuf {
        self.dir().join("host").join(Self::name(index))
    }

    fn label(&self, index: usize) -> String {
        format!("{index:06}-{:03}", if index == 0 { self.edition } else { 0 })
    }

    pub fn content(&self, index: usize) -> String {
        format!("name = {}\nport = 8080\nnote = {FILLER}\n", self.label(index))
    }

    fn write_source(&self, index: usize) {
        let path = self.dir().join("site/tree").join(Self::name(index));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, self.content(index)).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o640)).unwrap();
    }

    pub fn change_one_line(&mut self) {
        self.edition += 1;
        self.write_source(0);
        self.declare();
    }

    /// Takes away the files and every tool's state, and leaves the disk with nothing to write.
    pub fn wipe(&self) {
        shell("rm -rf host state puppet cfengine/state cfengine/*.lmdb*; sync", self.dir());
    }

    pub fn check(&self) {
        for index in 0..self.count {
            let path = self.target(index);
            assert_eq!(fs::read_to_string(&path).ok(), Some(self.content(index)), "{}", path.display());
            assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o7777, 0o640, "{}", path.display());
        }
    }

    fn declare(&self) {
        let (dir, host) = (self.dir(), self.dir().join("host").display().to_string());
        let template = |name: &str, port: &str| format!("name = {name}\nport = {port}\nnote = {FILLER}\n");
        fs::create_dir_all(dir.join("cfengine/inputs")).unwrap();
        fs::create_dir_all(dir.join("cfengine/bin")).unwrap();
        let _ = symlink("/usr/bin/cf-promises", dir.join("cfengine/bin/cf-promises"));
        if self.edition == 0 {
            fs::write(dir.join("site/file.j2"), template("{{ item.value }}", "{{ port }}")).unwrap();
            fs::write(dir.join("file.mustache"), template("{{name}}", "{{port}}")).unwrap();
        }
        let (mut site, mut promises, mut manifest) = (String::new(), String::new(), String::new());
        let (tree, mustache) =
            (dir.join("site/tree").display().to_string(), dir.join("file.mustache").display().to_string());
        match self.style {
            Style::Resources => site += "files:\n",
            Style::Templates => {
                site += &format!("vars: {{port: 8080}}\nfiles:\n  '{host}/{{{{ item.key }}}}':\n");
                site += "    template: file.j2\n    mode: 0640\n    for_each:\n";
            }
            Style::Tree => {
                site += &format!("directories:\n  {host}: {{source: tree}}\n");
                promises += &format!("\"{host}/.\" copy_from => copy(\"{tree}\"), depth_search => all;\n");
            }
        }
        for index in (0..self.count).filter(|_| self.style != Style::Tree) {
            let (name, label, content) = (Self::name(index), self.label(index), self.content(index));
            let how = if self.style == Style::Resources {
                writeln!(site, "  {host}/{name}: {{mode: 0640, content: {content:?}}}").unwrap();
                writeln!(manifest, "file {{ '{host}/{name}': mode => '0640', content => {content:?} }}").unwrap();
                format!("content => \"{content}\"")
            } else {
                writeln!(site, "      {name}: {label}").unwrap();
                let data = format!("parsejson('{{\"name\": \"{label}\", \"port\": 8080}}')");
                format!("edit_template => \"{mustache}\", template_method => \"mustache\", template_data => {data}")
            };
            writeln!(promises, "\"{host}/{name}\" create => \"true\", perms => mode, {how};").unwrap();
        }
        for directory in (0..DIRECTORIES).map(|number| format!("{host}/d{number:02}")).chain([host.clone()]) {
            writeln!(manifest, "file {{ '{directory}': ensure => directory }}").unwrap();
        }
        let promises = format!(
            "body common control {{ bundlesequence => {{ \"main\" }}; }}\n\
             body perms mode {{ mode => \"0640\"; rxdirs => \"false\"; }}\n\
             body depth_search all {{ depth => \"inf\"; }}\n\
             body copy_from copy(from) {{ source => \"$(from)\"; compare => \"digest\"; preserve => \"true\"; \
             copy_backup => \"false\"; }}\n\
             bundle agent main {{ files:\n{promises}}}\n"
        );
        fs::write(dir.join("site/holdfast.yaml"), site).unwrap();
        fs::write(dir.join("cfengine/inputs/promises.cf"), promises).unwrap();
        fs::write(dir.join("site.pp"), manifest).unwrap();
    }
}
