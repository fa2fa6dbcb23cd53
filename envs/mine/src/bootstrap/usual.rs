//! The commands that each language's projects usually need.

use std::collections::BTreeMap;

use anyhow::Result;
use rlcore::Json;
use rlcore::text::shell_word;

use super::Recipe;
use crate::language::Language;
use crate::paths::is_named;
use crate::repository::{File, Git};

const NODE_RUNNERS: [&str; 3] = ["jest", "vitest", "mocha"];
/// The verifier chooses how results are reported.
const DROPPED_FLAGS: [&str; 7] =
    ["run", "--run", "--coverage", "--watch", "--bail", "-b", "--test"];
const DROPPED_OPTIONS: [&str; 4] = ["--reporter", "-R", "--reporters", "--test-reporter"];

/// The files that say what a project depends on, by path.
pub(super) struct Manifests {
    language: Option<Language>,
    files: BTreeMap<String, String>,
}

impl Manifests {
    pub(super) async fn read(git: &Git, tree: &[File], language: Option<Language>) -> Result<Self> {
        let names: &[&str] = match language {
            Some(Language::Python) => &[
                "pyproject.toml",
                "setup.py",
                "setup.cfg",
                "*requirements*.txt",
                "uv.lock",
                "poetry.lock",
            ],
            Some(Language::Go) => &["go.mod", "go.sum", "go.work"],
            Some(Language::Javascript) => &["package.json", "package-lock.json"],
            Some(Language::Rust) => &["Cargo.toml", "Cargo.lock"],
            None => &[],
        };
        let is_listed = |path: &str| {
            is_named(path, names)
                || language == Some(Language::Python) && path.starts_with("requirements/")
        };
        let files = Vec::from_iter(
            tree.iter().filter(|file| file.is_regular() && is_listed(&file.path)).cloned(),
        );
        let text =
            |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into();
        let texts = git.blobs(&files).await?.into_iter().map(text);
        Ok(Self { language, files: files.into_iter().map(|file| file.path).zip(texts).collect() })
    }

    /// The same for commits that need the same packages. A release changes the project's own version,
    /// and nothing else.
    pub(super) fn hash(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for (path, text) in &self.files {
            let kept = match (path.rsplit('/').next(), self.parsed(path)) {
                (Some("package.json"), Some(Json::Object(mut all))) => {
                    all.retain(|key, _| {
                        key.ends_with("ependencies")
                            || ["scripts", "workspaces", "overrides"].contains(&&**key)
                    });
                    Json::from(all).to_string()
                }
                (Some("Cargo.toml" | "pyproject.toml"), Some(mut all)) => {
                    for version in ["/package/version", "/project/version"] {
                        all.pointer_mut(version).map(Json::take);
                    }
                    all.to_string()
                }
                _ => text.clone(),
            };
            hasher.update(format!("{path}\0{kept}\0").as_bytes());
        }
        hasher.finalize().to_hex()[..20].into()
    }

    /// In the order in which to try them. There are none for a project with no manifest at its top.
    pub(super) fn recipes(&self) -> Vec<Recipe> {
        let recipe = |runner: &str, env: &[(&str, &str)], install: &str, prepare: &str| Recipe {
            env: env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
            install: install.into(),
            prepare: prepare.into(),
            runner: runner.into(),
            ..Recipe::bare(self.language)
        };
        match self.language {
            Some(Language::Python) => {
                let with = |packages: Vec<String>| {
                    let words = Vec::from_iter(packages.iter().map(|word| shell_word(word)));
                    let install = format!(
                        "set -- {}\n{}",
                        words.join(" "),
                        include_str!("scripts/python.sh")
                    );
                    recipe(
                        "pytest",
                        &[("PATH", "$DEPS/venv/bin:$PATH")],
                        &install,
                        include_str!("scripts/python-prepare.sh"),
                    )
                };
                let mut all = vec![
                    with(self.python_packages(&["test", "tests", "testing"])),
                    with(self.python_packages(&["test", "tests", "testing", "dev"])),
                    with(vec!["pytest".into()]),
                ];
                all.dedup();
                all.push(Recipe { runner: "unittest".into(), ..all[0].clone() });
                all
            }
            Some(Language::Go) if self.files.contains_key("go.mod") => {
                let env = [
                    ("GOMODCACHE", "$DEPS/modules"),
                    ("GOCACHE", "$CACHE/go"),
                    ("GOFLAGS", "-modcacherw -buildvcs=false"),
                    ("GOTOOLCHAIN", "local"),
                ];
                vec![recipe(
                    "go",
                    &env,
                    include_str!("scripts/go.sh"),
                    include_str!("scripts/go-prepare.sh"),
                )]
            }
            Some(Language::Rust) if self.files.contains_key("Cargo.toml") => {
                let env = [
                    ("CARGO_HOME", "$CACHE/cargo"),
                    ("CARGO_TARGET_DIR", "$CACHE/target"),
                    ("CARGO_INCREMENTAL", "0"),
                    ("CARGO_PROFILE_DEV_DEBUG", "0"),
                    // Old code that denies warnings meets a new compiler.
                    ("RUSTFLAGS", "--cap-lints=allow"),
                ];
                vec![recipe(
                    "cargo",
                    &env,
                    include_str!("scripts/rust.sh"),
                    include_str!("scripts/rust-prepare.sh"),
                )]
            }
            Some(Language::Javascript) if let Some(package) = self.parsed("package.json") => {
                let (runner, arguments) =
                    node_runner(&package["scripts"], "test", 0).unwrap_or(("node", Vec::new()));
                let (install, prepare) =
                    (include_str!("scripts/node.sh"), include_str!("scripts/node-prepare.sh"));
                let whole = Recipe { arguments, ..recipe(runner, &[], install, prepare) };
                let install = format!("export npm_config_ignore_scripts=true\n{install}");
                vec![Recipe { install, ..whole.clone() }, whole.clone(), whole.running("npm test")]
            }
            _ => Vec::new(),
        }
    }

    /// pip's arguments for the project, with the extras, groups and files of these `kinds`.
    fn python_packages(&self, kinds: &[&str]) -> Vec<String> {
        let mut words = vec!["pytest".to_owned()];
        let project = self.parsed("pyproject.toml").unwrap_or_default();
        if self.files.contains_key("setup.py")
            || project.get("project").or(project.get("build-system")).is_some()
        {
            words.extend(["-e".into(), format!(".[{}]", kinds.join(","))]);
        }
        let groups = kinds.iter().filter_map(|kind| project["dependency-groups"][kind].as_array());
        words.extend(groups.flatten().filter_map(|one| one.as_str().map(String::from)));
        for path in self.files.keys().filter(|path| path.ends_with(".txt")) {
            let mut parts = path.trim_end_matches(".txt").split(['/', '-', '_', '.']);
            if parts.all(|part| ["requirements", "base"].contains(&part) || kinds.contains(&part)) {
                words.extend(["-r".into(), path.clone()]);
            }
        }
        words
    }

    fn parsed(&self, path: &str) -> Option<Json> {
        let text = self.files.get(path)?;
        if path.ends_with(".toml") {
            toml::from_str(text).ok()
        } else {
            serde_json::from_str(text).ok()
        }
    }
}

/// The runner that the script `name` ends in, and its arguments.
fn node_runner(scripts: &Json, name: &str, depth: usize) -> Option<(&'static str, Vec<String>)> {
    let script = scripts[name].as_str().filter(|_| depth < 4)?;
    script.split(['&', ';', '|']).find_map(|command| {
        let words =
            Vec::from_iter(command.split_whitespace().map(|word| word.trim_matches(['"', '\''])));
        let named = |word: &str| {
            let program = word.rsplit('/').next()?.trim_start_matches('_').trim_end_matches(".js");
            let own = (program == "node" && words.contains(&"--test")).then_some("node");
            NODE_RUNNERS.into_iter().find(|runner| *runner == program).or(own)
        };
        if let ["npm" | "yarn" | "pnpm", rest @ ..] = &words[..] {
            return rest.iter().find_map(|word| node_runner(scripts, word, depth + 1));
        }
        let (at, runner) =
            words.iter().enumerate().rev().find_map(|(at, word)| Some((at, named(word)?)))?;
        let (mut rest, mut arguments) = (words[at + 1..].iter(), Vec::new());
        while let Some(word) = rest.next() {
            match word.split_once('=') {
                None if DROPPED_OPTIONS.contains(word) => drop(rest.next()),
                Some((option, _)) if DROPPED_OPTIONS.contains(&option) => {}
                _ if DROPPED_FLAGS.contains(word) => {}
                _ => arguments.push(word.to_string()),
            }
        }
        Some((runner, arguments))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifests(language: Language, files: &[(&str, &str)]) -> Manifests {
        let files = files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect();
        Manifests { language: Some(language), files }
    }

    #[test]
    fn nodes_runner_is_found_through_the_scripts() {
        for (script, expected) in [
            ("eslint . && npm run unit", Some("mocha --require a test/*.js")),
            ("node --experimental-vm-modules node_modules/.bin/jest --coverage", Some("jest ")),
            ("vitest run --reporter=dot", Some("vitest ")),
            ("c8 node --test --test-reporter spec test", Some("node test")),
            ("npm test", None),
        ] {
            let scripts = serde_json::json!({ "test": script, "unit": "nyc _mocha -R dot --require a 'test/*.js'" });
            let found = node_runner(&scripts, "test", 0)
                .map(|(runner, rest)| format!("{runner} {}", rest.join(" ")));
            assert_eq!(found.as_deref(), expected);
        }
    }

    #[test]
    fn only_the_dependencies_tell_installations_apart() {
        let hash = |own: u8, theirs: u8| {
            let text = format!("package.version = '{own}'\ndependencies.a.version = '{theirs}'");
            manifests(Language::Rust, &[("Cargo.toml", &text)]).hash()
        };
        assert_eq!(hash(1, 1), hash(2, 1));
        assert_ne!(hash(1, 1), hash(1, 2));
    }

    #[test]
    fn python_gets_what_its_tests_name() {
        let project = "project.name = 'a'\ndependency-groups = { test = ['b>1'], docs = ['c'] }";
        let files = [
            ("pyproject.toml", project),
            ("docs/requirements.txt", ""),
            ("requirements/test.txt", ""),
        ];
        let words = manifests(Language::Python, &files).python_packages(&["test"]);
        assert_eq!(words.join(" "), "pytest -e .[test] b>1 -r requirements/test.txt");
    }
}
