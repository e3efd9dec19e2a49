//! The site that `init` writes.

use super::json_schema;
use crate::model::KindSchema;
use crate::source::ROOT_FILE;

const SITE: &str = r#"# yaml-language-server: $schema=holdfast.schema.json
#
# A site is the state that a host is held to. From this directory:
#   holdfast plan .     shows what would change
#   holdfast apply .    makes it so, once
#   holdfast run .      keeps it so, and follows your edits

# Once this site comes from a git server: a commit is rolled back unless the node reaches the server again in this time.
lifeline: 2m

vars:
  greeting: Hello

# To render templates from Ansible roles as Ansible does, here, in a module or on one file:
# dialect: ansible

# Each name is a directory in modules/, and applies to every node.
modules: [hello]

# To give some machines more, list them by name or by glob:
# nodes:
#   "web-*":
#     modules: [web]
#     vars: {greeting: Welcome}
#   "*":
"#;

const MODULE: &str = r#"# yaml-language-server: $schema=../../holdfast.schema.json

# Defaults. The site's vars win over these.
vars:
  folder: "{{ facts.home }}/holdfast-hello"

directories:
  "{{ folder }}":
    mode: 0755

files:
  # Edit or delete this file under `holdfast run`, and it is put back.
  "{{ folder }}/hello.txt":
    template: hello.txt.j2
    mode: 0644

# As root, a module can hold much more:
# packages:
#   nginx:
# services:
#   nginx: {state: running, enabled: true}
"#;

const TEMPLATE: &str = "{{ greeting }} from {{ node }}, which runs {{ facts.os }} on {{ facts.arch }}.\n";

/// Each file's path from the site's root, and its text. The site manages one new folder in the user's home.
pub fn starter(kinds: &[&KindSchema]) -> Vec<(&'static str, String)> {
    vec![
        (ROOT_FILE, SITE.to_owned()),
        ("modules/hello/module.yaml", MODULE.to_owned()),
        ("modules/hello/hello.txt.j2", TEMPLATE.to_owned()),
        ("holdfast.schema.json", format!("{:#}\n", json_schema(kinds))),
    ]
}
