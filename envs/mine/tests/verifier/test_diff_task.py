"""Runs the diff verifier as a task does, on real repositories."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

SOURCE = Path(__file__).resolve().parents[2] / "verifier" / "diff"
sys.path.insert(0, str(SOURCE))

import score_diff
import scratch_repo
import work_reader

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
DIFF = "-c core.quotePath=true diff-tree -p -M --binary --full-index --no-ext-diff --no-textconv"
TEXT = b"".join(b"line %d\n" % n for n in range(40))
FIXED = TEXT.replace(b"line 20\n", b"fixed\n")
PERFECT = dict.fromkeys(["reward", "size", "files", "region", "similarity"], 1.0)
NOTHING = dict.fromkeys(PERFECT, 0.0)


def git(folder, *args, stdin=None):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args]
    done = subprocess.run(
        command, cwd=folder, env=ENV, input=stdin, check=True, capture_output=True
    )
    return done.stdout


def edit(folder, files):
    """Bytes are content, None deletes, a number is a mode and a string is a link's target."""
    for name, change in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(change, int):
            path.chmod(change)
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if isinstance(change, str):
            path.symlink_to(change)
        elif change is not None:
            path.write_bytes(change)


class Task:
    def __init__(self, test, base, fix, init=(), submodule=None):
        self.root = Path(tempfile.mkdtemp()).resolve()
        test.addCleanup(shutil.rmtree, self.root)
        self.base, self.work, self.tests = base, self.root / "work", self.root / "tests"
        shutil.copytree(SOURCE, self.tests / "verifier")
        origin = self.root / "origin"
        git(self.root, "init", *init, "origin")
        edit(origin, {".git/info/attributes": b"* -text -eol -ident -filter\n", **base})
        git(origin, "add", "-Af")
        if submodule:
            (origin / submodule).mkdir()
            git(origin, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},{submodule}")
        git(origin, "commit", "-m", "base")
        shutil.copytree(origin / ".git", self.root / "base.git")
        edit(origin, fix)
        git(origin, "add", "-Af")
        if submodule:
            git(origin, "update-index", "--cacheinfo", f"160000,{'2' * 40},{submodule}")
        tree = git(origin, "write-tree").strip()
        (self.tests / "patch.diff").write_bytes(git(origin, *DIFF.split(), "HEAD", tree))
        self.env = {**ENV, "CACHE": str(self.root), "TEMPER_LOGS": str(self.root / "logs")}
        self.plan()
        self.start()

    def plan(self, **fields):
        plan = {"version": 1, "formula": "weighted", "judge": False, "statement": "Mend it."}
        (self.tests / "plan.json").write_text(json.dumps({**plan, **fields}))

    def start(self, files=None):
        shutil.rmtree(self.work, ignore_errors=True)
        edit(self.work, self.base)
        edit(self.work, files or {})
        return self

    def run(self, **options):
        """The scores, or None after a fault."""
        script = self.tests / "verifier" / "score_diff.py"
        command = [sys.executable, "-E", "-s", "-S", "-B", script]
        done = subprocess.run(
            command, cwd=self.work, env=self.env, capture_output=True, check=False, **options
        )
        self.output = (done.stdout + done.stderr).decode()
        reward = self.root / "logs" / "reward.json"
        assert done.returncode == (0 if reward.exists() else 3), self.output
        return json.loads(reward.read_text()) if reward.exists() else None

    def score(self):
        """The scores from within this process, which is quicker and lets a test lower a limit."""
        with (
            mock.patch.dict(os.environ, self.env, clear=True),
            mock.patch.object(Path, "cwd", return_value=self.work),
        ):
            return score_diff.score(self.tests)


class Changes(unittest.TestCase):
    def check(self, base, fix, *wrong):
        task = Task(self, base, fix)
        self.assertEqual(task.score(), NOTHING)
        git(task.work, "apply", task.tests / "patch.diff")
        for formula in ("weighted", "plain"):
            task.plan(formula=formula)
            self.assertEqual(set(task.score().values()), {1.0}, formula)
        for files in wrong:
            task.start(files)
            for formula in ("weighted", "plain"):
                task.plan(formula=formula)
                self.assertLess(task.score()["reward"], 1, (formula, files))

    def test_a_partial_fix_scores_by_the_formula(self):
        task = Task(self, {"a": TEXT, "b": TEXT}, {"a": FIXED, "b": FIXED})
        scores = task.start({"a": TEXT.replace(b"line 20\n", b"other\n")}).run()
        reward = (0.08 / 2 + 0.12 * 2 / 3 + 0.20 / 2 + 0.10 / 2) / 0.5
        self.assertAlmostEqual(scores.pop("reward"), reward)
        self.assertEqual(scores, {"size": 0.5, "files": 2 / 3, "region": 0.5, "similarity": 0.5})

    def test_the_plain_formula_keeps_context_and_only_the_headers_that_no_hunk_implies(self):
        base = {"a": b"x\nend", "b": TEXT}
        task = Task(self, base, {"a": b"y\nend", "b": None, "c": TEXT, "d": b"new\n"})
        task.plan(formula="plain")
        # The edit has 6 lines, of which 5 match, the rename 3 and the new file 4.
        similarity = 2 * 5 / (6 + 3 + 4 + 6)
        scores = task.start({"a": b"z\nend"}).score()
        self.assertEqual(scores, {"reward": similarity, "similarity": similarity})

    def test_a_rename_is_scored(self):
        self.check(
            {"a": TEXT, "b": b"other\n"},
            {"a": None, "c": TEXT},
            {"a": None, "d": TEXT},
            {"b": None, "c": b"other\n"},
            {"a": None, "c": FIXED},
        )

    def test_a_change_of_mode_is_scored(self):
        self.check({"a": TEXT, "b": TEXT}, {"a": 0o755}, {"b": 0o755})
        self.check({"a": TEXT}, {"new": b"x\n", "./new": 0o755}, {"new": b"x\n"})

    def test_a_binary_file_is_scored(self):
        self.check({"a": b"\0one"}, {"a": b"\0two"}, {"a": b"\0six"}, {"a": None})

    def test_empty_files(self):
        self.check({"a": TEXT}, {"b": b""}, {"c": b""})
        self.check({"a": b"", "b": b""}, {"a": None}, {"b": None})

    def test_links_and_changes_of_type(self):
        self.check({"a": TEXT, "d/b": b"b\n"}, {"a": "x", "d": "."}, {"a": "y", "d": "."})

    def test_line_endings(self):
        self.check({"a": b"x\r\ny\r\n"}, {"a": b"x\r\nz\r\n"}, {"a": b"x\r\nz\n"})
        self.check({"a": b"x\n"}, {"a": b"y"}, {"a": b"y\n"})

    def test_content_that_is_not_plain_text(self):
        self.check(
            {"a": b"x\n"},
            {"a": b"\xe9\x0cone\n++ b\tone\n"},
            {"a": b"\xe9\x0ctwo\n++ b\tone\n"},
            {"a": b"\xe8\x0cone\n++ b\tone\n"},
            {"a": b"\xe9\x0cone\n++ b\ttwo\n"},
        )

    def test_content_that_looks_like_a_header_counts(self):
        task = Task(self, {"a": b"-- x\n"}, {"a": b"++ y\ndiff --git a/z b/z\n@@ -1 +1 @@\n"})
        scores = task.start({"a": b""}).score()
        self.assertEqual((scores["size"], scores["files"]), (1 / 4, 1))

    def test_odd_names(self):
        names = [
            "a b",
            "x b/y",
            'q"\\',
            "é",
            "t\tn\n",
            ":(top)*",
            "-r",
            "end ",
            "\udcff",
            "git~1 x",
        ]
        task = Task(self, dict.fromkeys(names, TEXT), dict.fromkeys(names, FIXED))
        self.assertEqual(task.start(dict.fromkeys(names, FIXED)).run(), PERFECT)
        extra = {name + "2": b"new\n" for name in names}
        scores = task.start({**dict.fromkeys(names[:5], FIXED), **extra}).run()
        self.assertEqual((scores["files"], scores["region"]), (2 * 5 / 25, 0.5))

    def test_a_renamed_file_is_the_same_file_as_a_new_one_of_that_name(self):
        task = Task(self, {"a": TEXT}, {"a": None, "é b/c": TEXT})
        self.assertEqual(task.start({"é b/c": b"x\n"}).score()["files"], 1)

    def test_a_sha256_repository_is_scored(self):
        task = Task(self, {"a": TEXT}, {"a": FIXED}, init=["--object-format=sha256"])
        self.assertEqual(task.start({"a": FIXED, "b": b"x\n"}).score()["files"], 2 / 3)

    def test_submodules_are_left_out(self):
        task = Task(self, {"a": TEXT}, {"a": FIXED}, submodule="sub")
        self.assertEqual(task.score(), NOTHING)
        self.assertEqual(task.start({"a": FIXED, "sub/x": TEXT}).score(), PERFECT)


class Folder(unittest.TestCase):
    def setUp(self):
        self.task = Task(self, {"a": TEXT, "d/b": b"b\n"}, {"a": FIXED}).start({"a": FIXED})

    def test_ignored_files_count_only_if_tracked_or_in_the_reference(self):
        base = {".gitignore": b"*.log\nout/\n", "d/.gitignore": b"!keep.log\n", "out/old": TEXT}
        fix = {"out/old": FIXED, "out/deep/new": b"new\n"}
        task = Task(self, base, fix)
        litter = {"x.log": TEXT, ":é\n.log": TEXT, "out/x": TEXT, "d/out/x": TEXT}
        self.assertEqual(task.start({**fix, **litter}).score(), PERFECT)
        self.assertEqual(task.start({**fix, "d/keep.log": TEXT}).score()["files"], 4 / 5)

    def test_attributes_and_configuration_do_nothing(self):
        attributes = b"* text=auto eol=crlf ident filter=x diff=x\nb -diff\n"
        fix = {"a": b"$Id: 1 $\r\ny\n", "b": FIXED}
        task = Task(self, {".gitattributes": attributes, "a": b"x\r\n", "b": TEXT}, fix)
        ran = task.root / "ran"
        config = f'[filter "x"]\nclean = touch {ran}\n[diff "x"]\ntextconv = touch {ran}\n'
        config += f"[core]\nfsmonitor = touch {ran}\n[diff]\nnoprefix = true\n"
        self.assertEqual(task.run(), NOTHING)
        program = f"#!/bin/sh\ntouch {ran}\n".encode()
        task.start({**fix, ".git/config": config.encode(), ".git/git": program})
        edit(task.work, {".git/git": 0o755})
        task.env["GIT_CONFIG_GLOBAL"] = str(task.work / ".git/config")
        task.env["PATH"] = f"{task.work}/.git:{ENV['PATH']}"
        self.assertEqual(task.run(), PERFECT)
        scores = task.start({"a": b"$Id: 1 $\ny\n", "b": FIXED}).run()
        self.assertEqual(scores["similarity"], 8 / 9)
        self.assertFalse(ran.exists())

    def test_a_nested_repository_is_a_plain_folder(self):
        git(self.task.work, "init", "nested")
        edit(self.task.work, {"d/.git": b"gitdir: nowhere\n", ".GIT/x": b"x"})
        self.assertEqual(self.task.score(), PERFECT)
        edit(self.task.work, {"nested/x": b"x\n"})
        self.assertEqual(self.task.score()["files"], 2 / 3)

    def test_special_files_are_absent(self):
        for name in ("pipe", ".gitignore", ".gitattributes"):
            os.mkfifo(self.task.work / name)
        self.assertEqual(self.task.run(timeout=120), PERFECT)
        edit(self.task.work, {"d/b": None})
        os.mkfifo(self.task.work / "d/b")
        self.assertEqual(self.task.run(timeout=120)["files"], 2 / 3)

    def test_names_that_git_treats_specially_are_no_fault(self):
        files = {".gitmodules": "a", ".gitignore/x": b"x", "d/.gitignore": "..", "git~1": b"y"}
        edit(self.task.work, {**files, ".gitattributes": b"\0[attr]\n!x y\n", "a\\.git": b"z"})
        self.assertEqual(self.task.run()["region"], 1)

    def test_unreadable_files_are_absent(self):
        # Root reads a file whatever its mode.
        def refusing(real):
            def call(path, *args, **options):
                if isinstance(path, bytes) and path.endswith((b"/d/", b"/secret")):
                    raise PermissionError
                return real(path, *args, **options)

            return call

        edit(self.task.work, {"secret": b"x\n"})
        with mock.patch.multiple(os, open=refusing(os.open), scandir=refusing(os.scandir)):
            self.assertEqual(self.task.score()["files"], 2 / 3)

    def test_a_temporary_folder_within_the_work_is_left_out(self):
        self.task.env["TMPDIR"] = str(self.task.work)
        self.assertEqual(self.task.run(), PERFECT)

    def test_work_past_a_limit_scores_zero(self):
        for files, reason in [
            ({"big": b"\n" * 100_100}, "lines longer"),
            ({"big": b"\n" * 2_000_001}, "lines in changed files"),
            ({".gitignore": b"#" * (2 << 20)}, ".gitignore"),
            ({"x/" * 70 + "x": b""}, "deep"),
            ({("x" * 200 + "/") * 11 + "x": b""}, "2048 bytes"),
        ]:
            self.assertEqual(self.task.start({"a": FIXED, **files}).run(), NOTHING)
            self.assertIn(reason, self.task.output)
        os.truncate(self.task.start({"a": FIXED}).work / "d/b", 1 << 36)
        self.assertEqual(self.task.run(), NOTHING)
        self.assertIn("bytes in changed files", self.task.output)

    def test_the_reference_is_within_any_limit(self):
        for limit in (
            mock.patch.dict(work_reader.LIMITS, {"new files and folders": 0}),
            mock.patch.dict(work_reader.LIMITS, {"untracked names": 0}),
            mock.patch.dict(work_reader.LIMITS, {"bytes in changed files": 0}),
            mock.patch.object(scratch_repo, "MAX_SECONDS", 0),
        ):
            with limit, mock.patch("sys.stderr"):
                self.assertEqual(self.task.start({"a": FIXED}).score(), PERFECT)
                self.assertEqual(self.task.start({"a": FIXED, "new": b"x"}).score(), NOTHING)

    def test_a_broken_task_is_a_fault_and_leaves_no_reward(self):
        for files, reason in [
            ({"tests/patch.diff": b"--- a/no\n+++ b/no\n@@ -1 +1 @@\n-x\n+y\n"}, "git apply"),
            ({"base.git": None}, "git rev-parse"),
            ({"tests/plan.json": b"{}"}, "plan.json"),
        ]:
            edit(self.task.root, {**files, "logs/reward.json": b"{}", "logs/reward.txt": b"1"})
            self.assertIsNone(self.task.run())
            self.assertIn(reason, self.task.output)
            self.assertEqual(os.listdir(self.task.root / "logs"), [])
