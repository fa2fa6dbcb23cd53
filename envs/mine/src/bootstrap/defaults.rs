//! The commands that each language's projects usually need.

use std::collections::BTreeMap;

use anyhow::Result;
use rlcore::Json;
use rlcore::text::shell_word;

use crate::language::Language;
use crate::paths::{Names, file_name};
use crate::recipe::Recipe;
use crate::repository::{File, Git};

/// The text of `scripts/NAME.sh` and of `scripts/NAME-prepare.sh`.
macro_rules! scripts {
    ($name:literal) => {
        [
            include_str!(concat!("scripts/", $name, ".sh")),
            include_str!(concat!("scripts/", $name, "-prepare.sh")),
        ]
    };
}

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
        let names = Names::new(names);
        let is_listed = |path: &str| {
            names.matches(path)
                || language == Some(Language::Python) && path.starts_with("requirements/")
        };
        Ok(Self { language, files: git.texts(tree, is_listed).await?.into_iter().collect() })
    }

    /// The same for commits that need the same packages. A release changes the project's own version,
    /// and nothing else.
    pub(super) fn hash(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for (path, text) in &self.files {
            let kept = match (file_name(path), self.parsed(path)) {
                ("package.json", Some(Json::Object(mut all))) => {
                    all.retain(|key, _| {
                        key.ends_with("ependencies")
                            || ["scripts", "workspaces", "overrides"].contains(&&**key)
                    });
                    Json::from(all).to_string()
                }
                ("Cargo.toml" | "pyproject.toml", Some(mut all)) => {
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
        let recipe = |runner: &str, env: &[(&str, &str)], [install, prepare]: [&str; 2]| Recipe {
            env: env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
            install: install.into(),
            prepare: prepare.into(),
            runner: runner.into(),
            ..Recipe::bare(self.language)
        };
        match self.language {
            Some(Language::Python) => {
                let [install, prepare] = scripts!("python");
                let with = |packages: Vec<String>| {
                    let words = Vec::from_iter(packages.iter().map(|word| shell_word(word)));
                    let install = format!("set -- {}\n{install}", words.join(" "));
                    recipe("pytest", &[("PATH", "$DEPS/venv/bin:$PATH")], [&install, prepare])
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
                vec![recipe("go", &env, scripts!("go"))]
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
                vec![recipe("cargo", &env, scripts!("rust"))]
            }
            Some(Language::Javascript) if let Some(package) = self.parsed("package.json") => {
                let (runner, arguments) =
                    node_runner(&package["scripts"], "test", 0).unwrap_or(("node", Vec::new()));
                let whole = Recipe { arguments, ..recipe(runner, &[], scripts!("node")) };
                let install = format!("export npm_config_ignore_scripts=true\n{}", whole.install);
                vec![
                    Recipe { install, ..whole.clone() },
                    whole.clone(),
                    whole.with_command("npm test"),
                ]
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
        let mut rest = words[at + 1..].iter();
        let mut arguments = Vec::new();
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
    fn the_hash_depends_on_dependencies_and_not_on_the_version() {
        let hash = |own: u8, theirs: u8| {
            let text = format!("package.version = '{own}'\ndependencies.a.version = '{theirs}'");
            manifests(Language::Rust, &[("Cargo.toml", &text)]).hash()
        };
        assert_eq!(hash(1, 1), hash(2, 1));
        assert_ne!(hash(1, 1), hash(1, 2));
    }

    #[test]
    fn pip_installs_the_test_extras_groups_and_requirements() {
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
