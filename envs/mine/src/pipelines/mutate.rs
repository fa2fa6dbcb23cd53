//! `mutate`: a bug of one token, planted in the newest commit, which the tests must catch.

use anyhow::Result;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use rlcore::{Context, Plugin};
use serde::{Deserialize, Serialize};

use crate::language::{Language, rust_tests};
use crate::paths::is_source;
use crate::{Candidate, Change, Grading, Pipeline, Repository};

/// Formatters put spaces around operators, and none around the brackets of generics.
#[rustfmt::skip]
const SWAPS: [(&str, &str); 20] = [
    (" == ", " != "), (" != ", " == "), (" === ", " !== "), (" !== ", " === "),
    (" < ", " <= "), (" <= ", " < "), (" > ", " >= "), (" >= ", " > "),
    (" && ", " || "), (" || ", " && "), (" and ", " or "), (" or ", " and "),
    (" + ", " - "), (" - ", " + "), (" += ", " -= "), (" -= ", " += "),
    ("return true", "return false"), ("return false", "return true"),
    ("return True", "return False"), ("return False", "return True"),
];

/// A larger file has been generated.
const MAX_FILE_BYTES: u64 = 512 << 10;

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Mutate {
    /// The most bugs to try.
    attempts: usize,
    /// The run's.
    #[serde(skip)]
    seed: u64,
}

struct Bug {
    /// Orders the bugs, and names them.
    hash: String,
    path: String,
    start: usize,
    swap: (&'static str, &'static str),
}

rlcore::register!(dyn Pipeline, "mutate", Mutate);

impl Default for Mutate {
    fn default() -> Self {
        Self { attempts: 500, seed: 0 }
    }
}

impl Plugin<dyn Pipeline> for Mutate {
    fn build(self, cx: &Context) -> Result<Box<dyn Pipeline>> {
        Ok(Box::new(Self { seed: cx.config.seed, ..self }))
    }
}

impl Pipeline for Mutate {
    fn candidates<'a>(&'a self, repository: &'a Repository) -> BoxStream<'a, Result<Candidate>> {
        let bugs = stream::once(self.bugs(repository));
        let bugs = bugs.map_ok(|bugs| stream::iter(bugs).map(Ok)).try_flatten();
        bugs.and_then(|bug| plant(repository, bug)).boxed()
    }

    fn screen(&self, _: &Candidate, _: &Change) -> Option<&'static str> {
        None
    }

    fn grading(&self) -> Grading {
        Grading::FailingTests
    }
}

impl Mutate {
    async fn bugs(&self, repository: &Repository) -> Result<Vec<Bug>> {
        let mut files = repository.git.tree(repository.head()).await?;
        files.retain(|file| {
            let is_code = Language::of(&file.path).is_some() && is_source(&file.path);
            is_code && file.is_regular() && file.size <= MAX_FILE_BYTES
        });
        let mut bugs = Vec::new();
        for (file, bytes) in files.iter().zip(repository.git.blobs(&files).await?) {
            let (Some(language), Ok(text)) = (Language::of(&file.path), str::from_utf8(&bytes))
            else {
                continue;
            };
            let tests = if language == Language::Rust { rust_tests(text) } else { Vec::new() };
            let code = language.mask(text);
            for swap in SWAPS {
                let starts = code.match_indices(swap.0).map(|(start, _)| start);
                for start in starts.filter(|start| tests.iter().all(|test| !test.contains(start))) {
                    let place = format!("{} {} {} {start}", self.seed, file.path, file.id);
                    let hash = blake3::hash(place.as_bytes()).to_hex()[..10].into();
                    bugs.push(Bug { hash, path: file.path.clone(), start, swap });
                }
            }
        }
        bugs.sort_by(|a, b| a.hash.cmp(&b.hash));
        bugs.truncate(self.attempts);
        Ok(bugs)
    }
}

async fn plant(repository: &Repository, bug: Bug) -> Result<Candidate> {
    let Bug { hash, path, start, swap: (right, wrong) } = bug;
    let head = repository.head();
    let mut bytes = repository.git.file(head, &path).await?;
    bytes.splice(start..start + right.len(), wrong.bytes());
    Ok(Candidate {
        name: format!("bug-{hash}"),
        base: Some(repository.with_file(head, &path, &bytes).await?),
        fixed: head.into(),
        title: "A bug in the code makes tests fail".into(),
        ..Candidate::default()
    })
}
