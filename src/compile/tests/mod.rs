//! Real sites in scratch directories, compiled with the real kinds.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::model::{Body, Content, Digest, Facts, Fields, Id, Subject, Value};
use crate::render::{Reading, Reads};
use crate::resource::Declarations;
use crate::site::{Diagnostic, Diagnostics};
use crate::source::{DirTree, Tree};

struct Scratch(tempfile::TempDir);

fn site(yaml: &str) -> Scratch {
    Scratch(tempfile::tempdir().unwrap()).with("holdfast.yaml", yaml)
}

fn facts() -> Facts {
    let facts =
        [("hostname", json!("box")), ("os", json!("debian")), ("arch", json!("x86_64")), ("home", json!("/root"))];
    facts.into_iter().map(|(name, fact)| (name.to_owned(), fact)).collect()
}

impl Scratch {
    fn with(self, path: &str, bytes: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
        self
    }

    fn tree(&self) -> Arc<DirTree> {
        Arc::new(DirTree::open(self.0.path(), None).unwrap())
    }

    fn compile(&self, node: &str) -> Result<Graph, Diagnostics> {
        Graph::compile(self.tree(), node, &facts(), &BTreeMap::new())
    }

    #[track_caller]
    fn graph(&self) -> Graph {
        self.compile("edge-1").unwrap_or_else(|errors| panic!("{errors}"))
    }

    #[track_caller]
    fn errors(&self) -> Vec<Diagnostic> {
        self.compile("edge-1").err().expect("the site has errors").0
    }

    /// The site has one error, at this position, and these words are in its message or its help.
    #[track_caller]
    fn fails(&self, position: &str, words: &[&str]) {
        let errors = self.errors();
        let shown = Diagnostics(errors.clone()).to_string();
        assert_eq!(errors.iter().map(Diagnostic::position).collect::<Vec<_>>(), [position], "{shown}");
        let said = format!("{} {}", errors[0].message, errors[0].help.as_deref().unwrap_or_default());
        assert!(words.iter().all(|word| said.contains(word)), "not all of {words:?} in:\n{shown}");
    }
}

/// The digest of a file resource whose only field is this.
fn holding(field: &'static str, text: &str) -> Digest {
    digests::of_fields(&Fields::default().with(field, Value::Body(Body::inline(text.as_bytes()))))
}

impl Graph {
    #[track_caller]
    fn node(&self, id: &str) -> &Vertex {
        &self.nodes[self.find(&id.parse().unwrap()).unwrap_or_else(|| panic!("no {id} in {:?}", self.ids()))]
    }

    fn ids(&self) -> Vec<&str> {
        self.nodes.iter().map(|node| node.id.as_str()).collect()
    }

    fn names(&self, indexes: &[Ix]) -> Vec<&str> {
        indexes.iter().map(|ix| self.nodes[*ix].id.as_str()).collect()
    }

    #[track_caller]
    fn rendering(&self, id: &str, world: &[(&str, &str)]) -> Rendering {
        let world = Values(world.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect());
        self.render(self.find(&id.parse().unwrap()).unwrap(), Arc::new(world))
    }

    /// With these values in the world, the file has this `content` or `template` and no other field.
    #[track_caller]
    fn gives(&self, id: &str, world: &[(&str, &str)], text: &str) -> Rendered {
        match self.rendering(id, world) {
            Rendering::Ready(rendered)
                if [holding("content", text), holding("template", text)].contains(&rendered.digest) =>
            {
                rendered
            }
            other => panic!("{id} should give {text:?}, not {other:?}"),
        }
    }

    #[track_caller]
    fn waits(&self, id: &str, world: &[(&str, &str)]) -> Vec<String> {
        let Rendering::Waiting(subjects) = self.rendering(id, world) else { panic!("{:?}", self.rendering(id, world)) };
        subjects.iter().map(Subject::to_string).collect()
    }
}

/// Keys, files and outputs by name, mapped keys as `key@node`. Secrets open, as they are, if there is a `node.key`.
struct Values(BTreeMap<String, String>);

impl Reads for Values {
    fn kv(&self, key: &str) -> anyhow::Result<Option<String>> {
        Ok(self.0.get(key).cloned())
    }

    fn kv_map(&self, key: &str) -> anyhow::Result<Vec<(String, String)>> {
        let of_node =
            |(name, text): (&String, &String)| Some((name.strip_prefix(key)?.strip_prefix('@')?.into(), text.clone()));
        Ok(self.0.iter().filter_map(of_node).collect())
    }

    fn file(&self, path: &Path) -> anyhow::Result<Option<Reading>> {
        Ok(self.kv(path.to_str().unwrap())?.map(|text| Reading { text, sensitive: path.starts_with("/private") }))
    }

    fn output(&self, command: &Id) -> anyhow::Result<Option<Reading>> {
        Ok(self.kv(command.as_str())?.map(|text| Reading { text, sensitive: false }))
    }

    fn decrypt(&self, _name: &str, file: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        Ok(self.0.contains_key("node.key").then(|| file.to_vec()))
    }
}

mod composites;
mod errors;
mod field_names;
mod instances;
mod merging;
mod modules;
mod order;
mod param_rules;
mod secrets;
mod templates;
mod world;
