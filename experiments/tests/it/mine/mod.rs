//! `temper mine`, on small repositories that are built here.

mod languages;
mod oddities;
mod pulls;

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use rlcore::Json;
use tempfile::TempDir;

use crate::{Project, findings, succeeded};

/// Python's own runner needs nothing installed.
const UNITTEST: [&str; 2] = ["--test-command", "python3 -m unittest -v"];

/// A project with a repository in `repo`, and a cache of its own.
struct Mine {
    project: Project,
    cache: TempDir,
}

impl Deref for Mine {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Mine {
    fn new() -> Self {
        // A workspace has its own /tmp, and so cannot be shown the host's.
        fs::create_dir_all(rlcore::cache::home()).unwrap();
        let cache = TempDir::with_prefix_in("test-", rlcore::cache::home()).unwrap();
        let mine = Self { project: Project::new(), cache };
        fs::create_dir(mine.path("repo")).unwrap();
        mine.git("init -q -b main");
        mine
    }

    /// One whose `calc.double` is wrong, and whose one test does not see it.
    fn with_calc() -> Self {
        let mine = Self::new();
        let calc = "def double(x):\n    return x + 2\n";
        let licence = "Permission is hereby granted, free of charge";
        let files = [("calc.py", calc), ("test_calc.py", &tests(&[2])), ("LICENSE", licence)];
        mine.commit("Start with a calculator", &files);
        mine
    }

    fn fix_calc(&self, message: &str) -> String {
        let calc = "def double(x):\n    return sum([x, x])\n";
        self.commit(message, &[("calc.py", calc), ("test_calc.py", &tests(&[2, 5]))])
    }

    fn git_with(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.path("repo")).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=A", "-c", "user.email=a@example.org"]).args(arguments);
        succeeded(git.output().unwrap()).trim().into()
    }

    fn git(&self, arguments: &str) -> String {
        self.git_with(&Vec::from_iter(arguments.split(' ')))
    }

    /// Returns its hash.
    fn commit(&self, message: &str, files: &[(&str, &str)]) -> String {
        for (name, text) in files {
            let path = self.path("repo").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        self.git("add -A");
        self.git_with(&["commit", "-q", "--allow-empty", "-m", message]);
        self.git("rev-parse HEAD")
    }

    fn temper(&self, arguments: &str) -> Command {
        let mut command = self.command(arguments);
        let installed = rlcore::cache::home().join("toolchains/bin");
        let path = format!("{}:{}", std::env::var("PATH").unwrap(), installed.display());
        command.env("XDG_CACHE_HOME", self.cache.path()).env("PATH", path);
        // No test may reach GitHub.
        command.env_remove("GITHUB_TOKEN").env_remove("GH_TOKEN");
        command.envs(["GITHUB_SERVER_URL", "GITHUB_API_URL"].map(|name| (name, "file:///nowhere")));
        command
    }

    fn tasks(&self) -> Vec<String> {
        let is_task = |name: &String| self.path("out").join(name).join("task.toml").exists();
        self.listing("out").into_iter().filter(is_task).collect()
    }

    /// The folder of the first task whose name ends with `end`.
    #[track_caller]
    fn task(&self, end: &str) -> String {
        format!("out/{}", self.tasks().iter().find(|name| name.ends_with(end)).expect(end))
    }

    #[track_caller]
    fn read(&self, end: &str, file: &str) -> String {
        fs::read_to_string(self.path(&self.task(end)).join(file)).unwrap()
    }

    /// The score of an agent that runs `script`.
    #[track_caller]
    fn score(&self, end: &str, script: &str) -> f64 {
        let task = self.task(end);
        self.write(&format!("{task}/solution/solve.sh"), script);
        summary(&mut self.temper(&format!("trial {task} --agent oracle")))["reward"]
            .as_f64()
            .unwrap()
    }

    #[track_caller]
    fn assert_harbor_accepts(&self) {
        let script = "import pathlib, sys
from harbor.models.task.task import Task
folders = [file.parent for file in pathlib.Path(sys.argv[1]).glob('*/task.toml')]
print(sum(Task.is_valid_dir(one) and bool(Task(one).instruction) for one in folders))";
        let python = Path::new(env!("CARGO_TARGET_TMPDIR")).join("harbor/bin/python");
        let output = Command::new(python).args(["-I", "-c", script]).arg(self.path("out")).output();
        assert_eq!(succeeded(output.unwrap()).trim(), self.tasks().len().to_string());
    }
}

/// A test of `calc.double` for each number.
fn tests(numbers: &[i32]) -> String {
    let test = |n: &i32| {
        format!("    def test_{n}(self):\n        self.assertEqual(calc.double({n}), {})\n", n * 2)
    };
    let tests = String::from_iter(numbers.iter().map(test));
    format!("import unittest, calc\nclass T(unittest.TestCase):\n{tests}")
}

#[track_caller]
fn rows(command: &mut Command) -> Vec<Json> {
    let output = command.arg("--json").output().unwrap();
    succeeded(output.clone());
    findings(&output)
}

#[track_caller]
fn summary(command: &mut Command) -> Json {
    rows(command).remove(0)
}

#[track_caller]
fn refusal(status: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{said}");
    said
}
