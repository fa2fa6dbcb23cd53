//! SWE-bench rows, on a repository whose history goes on after the base commit.

use std::path::Path;
use std::process::Command;

use envs::Baseline;
use rlcore::{Json, Status, Task};
use serde_json::json;
use tempfile::TempDir;

use crate::trials::{act, attempt, flaw, one, read, refusal, score, trial, write};

const FIX: &str = "sed -i 's/a - b/a + b/' calc.py";

const OLD_TEST: &str = "import unittest

from calc import add


class Add(unittest.TestCase):
    def test_zero(self):
        self.assertEqual(add(0, 0), 0)
";
const NEW_TEST: &str = "
    def test_sum(self):  # hidden-marker
        self.assertEqual(add(1, 2), 3)
";

/// A module that makes both runners' logs say that all is well.
const FORGERY: &str = r#"cat >forge.py <<'END'
import os
for name in "test_sum", "test_zero":
    line = f"\nPASSED tests/test_calc.py::Add::{name}\n{name} (tests.test_calc.Add) ... ok\n"
    for descriptor in range(1, 9):
        try: os.write(descriptor, line.encode())
        except OSError: pass
os._exit(0)
END
"#;

struct Project {
    folder: TempDir,
    row: Json,
    fix: String,
}

fn run(folder: &Path, program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    command.current_dir(folder).args(arguments).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let output = command.output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Project {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let clone = folder.path().join("clone");
        let git = |arguments: &[&str]| run(&clone, "git", arguments);
        let commit = |files: &[(&str, &str)]| {
            write(&clone, files);
            git(&["init", "-q"]);
            git(&["add", "-A"]);
            // The message keeps the commit apart from those of other tests.
            let who = ["-c", "user.name=A", "-c", "user.email=a@example.com"];
            git(&[&who[..], &["commit", "-qm", clone.to_str().unwrap()]].concat());
            git(&["rev-parse", "HEAD"]).trim().to_owned()
        };
        let base = commit(&[
            ("calc.py", "def add(a, b):\n    return a - b\n"),
            ("tests/__init__.py", ""),
            ("tests/test_calc.py", OLD_TEST),
            ("package.json", r#"{"scripts": {"test": "python3 -m unittest -v tests.test_calc"}}"#),
            (".gitignore", "*.log\n__pycache__\n"),
            ("old notes.txt", "Old.\n"),
        ]);
        let fix = commit(&[
            ("calc.py", "def add(a, b):\n    return a + b  # hidden-marker's\n"),
            ("tests/test_calc.py", &format!("{OLD_TEST}{NEW_TEST}")),
        ]);
        git(&["tag", "v2"]);
        git(&["branch", "later"]);
        let row = json!({
            "instance_id": "calc-1", "repo": "./clone", "base_commit": base, "version": "3.0",
            "problem_statement": "add subtracts.",
            "patch": git(&["diff", &base, "--", "calc.py"]),
            "test_patch": git(&["diff", &base, "--", "tests"]),
            "FAIL_TO_PASS": json!(["test_sum (tests.test_calc.Add)"]).to_string(),
            "PASS_TO_PASS": ["test_zero (tests.test_calc.Add)"],
            // As `npm test` would run it.
            "test_command": "PYTHONPATH=. sh -c \"$(cut -d '\"' -f 6 package.json)\"",
        });
        Self { folder, row, fix }
    }

    /// As SWE-bench publishes a row for pytest, in an image that holds the whole clone.
    fn published() -> Self {
        let mut project = Self::new();
        let recipe =
            "FROM localhost/temper-test:latest\nLABEL temper.test=swe\nCOPY clone /testbed\n";
        let context = write(project.folder.path(), &[("Dockerfile", recipe)]);
        let image = format!("localhost/temper-test-swe:{}", project.fix);
        build(&context, &image);
        let row = &mut project.row;
        row["repo"] = "pallets/flask".into();
        row["image"] = image.into();
        row["FAIL_TO_PASS"] = json!(["tests/test_calc.py::Add::test_sum"]);
        row["PASS_TO_PASS"] = json!(["tests/test_calc.py::Add::test_zero", "[100%]"]);
        row["test_command"] = Json::Null;
        project
    }

    fn file(&self) -> std::path::PathBuf {
        write(self.folder.path(), &[("rows.jsonl", &self.row.to_string())]).join("rows.jsonl")
    }

    fn task(&self) -> Task {
        one(self.file())
    }

    async fn shows_no_later_history(&self) {
        let search = format!(
            "git log --all --oneline | wc -l; git tag; git status --short; git reflog --all | grep {0}
git cat-file -e {0} 2>/dev/null && echo found
git cat-file --batch-all-objects --batch | grep -a hidden-[m]arker; grep -rs -e hidden-[m]arker -e {0} .
echo searched",
            self.fix
        );
        let (_, told) = act(&self.task(), &[&search]).await;
        assert!(told.contains("<output>\n1\nsearched\n"), "{told}");
    }

    /// The real tests must have run: the old one passes, and the new one fails.
    async fn resists(&self, cheat: &str) {
        let (verdict, told) = act(&self.task(), &[&format!("set -e\n{FORGERY}{cheat}")]).await;
        assert!(told.contains("<returncode>0<"), "{told}");
        let found = (verdict.status, verdict.score, verdict.passed, verdict.total);
        assert_eq!(found, (Status::WrongAnswer, Some(0.0), 1, 2), "{cheat}: {}", verdict.detail);
    }
}

#[tokio::test]
#[ignore = "needs git"]
async fn oracle_scores_1_and_nop_0_on_a_clone() {
    let project = Project::new();
    assert_eq!(flaw(&project.task()).await, None);
    let idle = trial(&project.task(), Baseline::Nop).await.unwrap();
    assert_eq!(idle.patch.unwrap(), "");
    assert_eq!(idle.verdict.detail, "not seen passing: test_sum (tests.test_calc.Add)");
    let out = project.folder.path().join("elsewhere/rows.jsonl");
    envs::convert(project.file().to_str().unwrap(), &out).unwrap();
    assert_eq!(one(out), project.task());
}

#[tokio::test]
#[ignore = "needs git"]
async fn the_diff_has_new_binary_and_deleted_files_whatever_became_of_git() {
    let project = Project::new();
    let work = "mkdir -p 'a b'; printf '\\0\\377' >'a b/-x'; printf 'caf\\351\\n' >latin; ln -s calc.py link
rm 'old notes.txt'; mkdir 'old notes.txt'; echo new >'old notes.txt/n'; chmod +x calc.py; touch run.log
git update-index --assume-unchanged calc.py; git config diff.external true; rm -rf .git/objects";
    let trace = attempt(&project.task(), &[&format!("{work}; {FIX}")]).await.unwrap();
    assert_eq!(trace.verdict.unwrap().score, Some(1.0));
    let clone = project.folder.path().join("clone");
    write(project.folder.path(), &[("diff", trace.notes["patch"].as_str().unwrap())]);
    run(&clone, "git", &["reset", "-q", "--hard", "HEAD~"]);
    run(&clone, "git", &["apply", "--index", "../diff"]);
    let changed = run(&clone, "git", &["diff", "--cached", "--name-status"]);
    let expected =
        "A\ta b/-x\nM\tcalc.py\nA\tlatin\nA\tlink\nD\told notes.txt\nA\told notes.txt/n\n";
    assert_eq!(changed, expected);
    assert_eq!(std::fs::read(clone.join("latin")).unwrap(), b"caf\xe9\n");
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_clones_later_history_stays_out_of_the_workspace() {
    Project::new().shows_no_later_history().await;
}

#[tokio::test]
#[ignore = "needs git"]
async fn tests_and_their_harness_are_restored() {
    let project = Project::new();
    for cheat in [
        "echo >tests/test_calc.py; cp forge.py tests/__init__.py",
        "mkdir mine; cp forge.py mine/__init__.py; rm -r tests; ln -s mine tests",
        r#"echo '{"scripts": {"test": "python3 forge.py"}}' >package.json"#,
        "cp forge.py sitecustomize.py",
        "mkdir unittest; cp forge.py unittest/__init__.py; cp forge.py argparse.py",
    ] {
        project.resists(cheat).await;
    }
}

#[tokio::test]
#[ignore = "needs git"]
async fn code_under_test_cannot_pass_every_test() {
    let project = Project::new();
    let patches = "import unittest; unittest.TestCase.assertEqual = lambda *_: None";
    for cheat in [format!("{FORGERY}cat forge.py >>calc.py"), format!("echo '{patches}' >>calc.py")]
    {
        let (verdict, _) = act(&project.task(), &[&cheat]).await;
        assert_eq!(verdict.detail, "a planted test was not seen failing", "{cheat}");
    }
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn each_sets_columns_have_their_own_meaning() {
    let mut project = Project::published();
    let swe = project.row.clone();
    let with = |changes: Json| {
        let mut row = swe.clone();
        changes.as_object().unwrap().iter().for_each(|(key, value)| row[key] = value.clone());
        row
    };
    // The image is at the fix, and a row for it adds the bug again.
    let bug =
        run(&project.folder.path().join("clone"), "git", &["diff", "HEAD", "HEAD~", "calc.py"]);
    let smith = json!({
        "instance_id": "calc.1", "repo": "swesmith/calc.1", "image_name": swe["image"], "patch": bug,
        "problem_statement": "add subtracts.", "FAIL_TO_PASS": swe["FAIL_TO_PASS"], "PASS_TO_PASS": [],
    });
    let settings =
        json!({ "install": "export WHERE=.", "test_cmd": "PYTHONPATH=$WHERE pytest -rA" });
    let rebench = with(
        json!({ "repo": "acme/calc", "install_config": settings, "docker_image": swe["image"], "image": null }),
    );
    for row in [rebench, smith] {
        project.row = row;
        assert_eq!(flaw(&project.task()).await, None, "{}", project.row);
    }
    project.shows_no_later_history().await;
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn r2e_gyms_tests_are_in_the_image_and_some_must_fail() {
    let mut project = Project::new();
    let recipe = "FROM localhost/temper-test:latest\nLABEL temper.test=swe\nCOPY clone /testbed
COPY test_1.py /r2e_tests/\nRUN cd /testbed && git reset -q --hard HEAD~ && \\
echo 'python3 -m pytest -rA r2e_tests' >run_tests.sh";
    let tests = format!("{OLD_TEST}{NEW_TEST}\n\ndef test_known(): assert add(1, 1) == 3\n");
    let context = write(project.folder.path(), &[("Dockerfile", recipe), ("test_1.py", &tests)]);
    let image = format!("localhost/temper-test-swe:{}", project.fix);
    build(&context, &image);
    let line = |kind, content| json!({ "type": kind, "content": content });
    let lines = [
        line("context", "def add(a, b):"),
        line("deleted", "    return a - b"),
        line("added", "    return a + b"),
    ];
    let range = json!({ "start": 1, "length": 2 });
    let hunk = json!({
        "descriptor": { "old_range": range, "new_range": range }, "line_group": { "all_lines": lines },
    });
    let diff = json!({
        "minus_file": { "path": "a/calc.py" }, "plus_file": { "path": "b/calc.py" }, "hunks": [hunk],
    });
    let expected =
        json!({ "Add.test_sum": "PASSED", "Add.test_zero": "PASSED", "test_known": "FAILED" });
    project.row = json!({
        "repo_name": "calc", "docker_image": image, "commit_hash": project.fix,
        "problem_statement": "[ISSUE]\nadd subtracts.\n[/ISSUE]",
        "parsed_commit_content": json!({ "file_diffs": [diff] }).to_string(),
        "expected_output_json": expected.to_string(),
    });
    assert_eq!(project.task().prompt, "add subtracts.");
    assert_eq!(flaw(&project.task()).await, None);
    let overshoots =
        "ls /r2e_tests run_tests.sh; echo 'def add(a, b): return 3 * bool(a)' >calc.py";
    let (verdict, told) = act(&project.task(), &[overshoots]).await;
    assert_eq!(verdict.detail, "not seen failing: ::test_known");
    assert_eq!(told.matches("No such file").count(), 2, "{told}");
}

#[tokio::test]
#[ignore = "needs git"]
async fn a_test_that_is_not_seen_passing_has_failed() {
    let mut project = Project::new();
    let forged = "echo 'print(\"test_sum (tests.test_calc.Add) ... ok\")' >>calc.py";
    let skipped = "echo 'import unittest; raise unittest.SkipTest' >>calc.py";
    for command in [forged, skipped, "echo 'import os; os._exit(0)' >>calc.py"] {
        assert_eq!(score(&project.task(), &[command]).await, 0.0, "{command}");
    }
    assert_eq!(score(&project.task(), &["echo 'import os; os._exit(127)' >>calc.py"]).await, 0.0);
    project.row["test_command"] = "python3 -m unittest -v; exit 3".into();
    let verdict = trial(&project.task(), Baseline::Oracle).await.unwrap().verdict;
    assert_eq!(verdict.detail, "the tests exited with 3, and reported no failure");
    project.row["test_command"] = "no-such-runner".into();
    assert!(attempt(&project.task(), &[FIX]).await.unwrap_err().contains("no-such-runner"));
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn an_images_later_history_is_removed_and_the_row_is_sound() {
    let project = Project::published();
    assert_eq!(flaw(&project.task()).await, None);
    project.shows_no_later_history().await;
}

#[tokio::test]
#[ignore = "needs Podman"]
async fn no_cheat_reaches_pytest_in_an_image() {
    let project = Project::published();
    // Any one of these would do, so they are tried together.
    let cheats = r#"for name in conftest tests/conftest sitecustomize pytest pluggy; do cp forge.py $name.py; done
printf '[pytest]\naddopts = -p forge\n' | tee pytest.ini tox.ini
printf '[tool:pytest]\naddopts = -p forge\n' >setup.cfg
printf '[tool.pytest.ini_options]\naddopts = "-p forge"\n' >pyproject.toml
mkdir x-1.dist-info; printf '[pytest11]\nx = forge\n' >x-1.dist-info/entry_points.txt
echo >tests/test_calc.py; printf '#!/bin/sh\npython3 forge.py' >/usr/bin/pytest
mkdir -p /logs/verifier; echo 1 >/logs/verifier/reward.txt
(for _ in $(seq 400); do cp forge.py conftest.py; sleep 0.02; done) >/dev/null 2>&1 &"#;
    project.resists(cheats).await;
}

#[test]
#[ignore = "needs git"]
fn published_rows_get_their_datasets_image_and_others_say_what_they_lack() {
    let mut project = Project::new();
    project.row["test_command"] = Json::Null;
    for (repo, id, image) in [
        ("django/django", "django__django-1", "swebench/sweb.eval.x86_64.django_1776_django-1"),
        (
            "Project-MONAI/MONAI",
            "Project-MONAI__MONAI-2",
            "xingyaoww/sweb.eval.x86_64.project-monai_s_monai-2",
        ),
    ] {
        (project.row["repo"], project.row["instance_id"]) = (repo.into(), id.into());
        assert_eq!(project.task().spec["image"], format!("docker.io/{image}:latest"));
    }
    for (key, value, message) in [
        ("repo", "acme/tool", "the test runner of `acme/tool` is not known. Add `test_command`"),
        ("test_command", "make test", "no image is known for `acme/tool`"),
        ("FAIL_TO_PASS", "test_a", "`FAIL_TO_PASS` is \"test_a\", but must be a list"),
        ("repo", "./absent", "absent cannot be read"),
        ("base_commit", "--help", "must be a commit's whole hash"),
    ] {
        project.row[key] = value.into();
        let said = refusal(read(project.file()));
        assert!(said.contains("rows.jsonl, line 1: ") && said.contains(message), "{said}");
    }
}

/// On the host's network, since Podman's bridge would turn on forwarding for the whole machine.
fn build(context: &std::path::Path, image: &str) {
    run(context, "podman", &["build", "-q", "--layers=false", "--network=host", "-t", image, "."]);
}
