//! Pushes and pulls, against a Hub on the loopback interface.

mod faults;
mod model;
#[cfg(unix)]
mod peer;
mod pull;
mod push;
mod server;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use rlcore::{BadInput, Json};
use serde_json::json;
use temper_hub::{Hub, Pulled, PushOptions, Pushed};
use tempfile::TempDir;

use self::server::{Server, TOKEN};

const ID: &str = "team/set";
const KEY: &str = "datasets/team/set";

/// Many Xet chunks, and twelve of the server's LFS parts.
const LARGE: usize = 3_400_000;

/// A server, a client with a token to write, and a folder to work in.
struct Fixture {
    server: Server,
    hub: Hub,
    root: TempDir,
}

#[derive(Debug, PartialEq)]
enum Node {
    Folder,
    File { bytes: Vec<u8>, executable: bool },
    Link(PathBuf),
}

impl Fixture {
    fn new() -> Self {
        let server = Server::start();
        let hub = Hub::new(&server.url, Some(TOKEN)).unwrap();
        Self { server, hub, root: TempDir::new().unwrap() }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), bytes).unwrap();
    }

    /// A task as `temper mine` writes it, with a workspace of `size` bytes.
    fn task(&self, folder: &str, source: &str, licence: &str, size: usize) {
        let provenance = format!(
            "[metadata.repo2env]\npipeline = 'pr_runtime'\nrepo = '{source}'\nref = 'abc'\n\
             license = '{licence}'\ncontent_hash = 'sha256:0'\n"
        );
        self.write(&format!("{folder}/task.toml"), provenance);
        self.write(&format!("{folder}/instruction.md"), format!("Mend {source}.\r\n"));
        self.write(&format!("{folder}/tests/test.sh"), "#!/bin/sh\n");
        self.write(&format!("{folder}/environment/workspace.tar.gz"), noise(size));
    }

    async fn push(&self, folder: &str) -> Result<Pushed> {
        self.hub.push_tasks(&self.path(folder), ID, &PushOptions::default()).await
    }

    async fn pull(&self, folder: &str) -> Result<Pulled> {
        self.hub.pull_tasks(ID, &self.path(folder)).await
    }

    fn put(&mut self, texts: Json) {
        self.server.ask(json!(["put", KEY, texts]));
    }

    fn fault(&mut self, fault: Json) {
        self.server.ask(json!(["fault", fault]));
    }

    fn text(&mut self, path: &str) -> String {
        self.server.files(KEY)[path].as_str().unwrap().into()
    }

    fn json(&mut self, path: &str) -> Json {
        serde_json::from_str(&self.text(path)).unwrap()
    }

    /// The size and the time of each block that Xet has uploaded.
    fn xorbs(&mut self) -> Vec<(usize, u64)> {
        serde_json::from_value(self.server.ask(json!(["xorbs"]))).unwrap()
    }

    /// Those since the last call.
    fn requests(&mut self) -> Vec<String> {
        serde_json::from_value(self.server.ask(json!(["requests"]))).unwrap()
    }

    fn listing(&self, folder: &str) -> String {
        Vec::from_iter(self.tree(folder).into_keys().filter(|path| !path.contains('/'))).join(" ")
    }

    fn tree(&self, folder: &str) -> BTreeMap<String, Node> {
        let mut nodes = BTreeMap::new();
        let mut prefixes = vec![String::new()];
        while let Some(prefix) = prefixes.pop() {
            for entry in fs::read_dir(self.path(folder).join(&prefix)).unwrap().map(Result::unwrap)
            {
                let path = format!("{prefix}{}", entry.file_name().display());
                let metadata = entry.metadata().unwrap();
                #[cfg(unix)]
                let executable = std::os::unix::fs::MetadataExt::mode(&metadata) & 0o100 != 0;
                #[cfg(not(unix))]
                let executable = false;
                let node = if metadata.is_symlink() {
                    Node::Link(fs::read_link(entry.path()).unwrap())
                } else if metadata.is_dir() {
                    prefixes.push(format!("{path}/"));
                    Node::Folder
                } else {
                    Node::File { bytes: fs::read(entry.path()).unwrap(), executable }
                };
                nodes.insert(path, node);
            }
        }
        nodes
    }

    #[track_caller]
    fn assert_same(&self, a: &str, b: &str) {
        let (a, b) = (self.tree(a), self.tree(b));
        assert_eq!(Vec::from_iter(a.keys()), Vec::from_iter(b.keys()));
        a.iter().for_each(|(path, node)| assert!(*node == b[path], "{path} differs"));
    }
}

/// Bytes with no period, so that chunks in the wrong order differ, and none is compressed.
fn noise(size: usize) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1));
    std::iter::successors(Some(size as u64), next).map(|x| (x >> 56) as u8).take(size).collect()
}

fn options(private: bool, replace: bool) -> PushOptions {
    let mut options = PushOptions::default();
    (options.private, options.replace) = (private, replace);
    options
}

fn count(requests: &[String], part: &str) -> usize {
    requests.iter().filter(|line| line.contains(part)).count()
}

#[track_caller]
fn assert_refused(result: Result<impl Debug>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.is::<BadInput>() && format!("{error:#}").contains(words), "{error:#}");
}

#[track_caller]
fn assert_failed(result: Result<impl Debug>, words: &str) {
    let error = result.unwrap_err();
    assert!(!error.is::<BadInput>() && format!("{error:#}").contains(words), "{error:#}");
}
