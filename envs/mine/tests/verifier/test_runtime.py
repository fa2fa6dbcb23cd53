"""The verifier that ships in a mined task: its reward, its faults, and what the other tests share.

Every test runs it as a task does, on a small project with the real runner.
"""

from __future__ import annotations

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import textwrap
import time
import unittest
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[4]
RUNTIME = REPOSITORY / "envs/mine/verifier/runtime"
RUNNERS = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "tmp/runners"
PATH = os.pathsep.join(
    [
        str(RUNNERS / "python/bin"),
        os.environ["PATH"],
        str(Path.home() / ".cache/temper/toolchains/bin"),
    ]
)


class Task(unittest.TestCase):
    maxDiff = None

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory(prefix="verifier ")
        self.addCleanup(folder.cleanup)
        self.top = Path(folder.name).resolve()
        self.root, self.tests, self.logs = (self.top / name for name in ("work", "tests", "logs"))
        self.root.mkdir()
        shutil.copytree(RUNTIME, self.tests / "verifier")
        self.environment = {**os.environ, "PATH": PATH, "TEMPER_LOGS": str(self.logs)}
        self.environment["CARGO_TARGET_DIR"] = str(self.top / "target")
        self.seen: dict[str, Any] = {}

    def need(self, program: str | Path) -> None:
        if shutil.which(program, path=PATH) is None:
            self.fail(f"{program} is missing: run scripts/toolchains.sh and scripts/runners.sh")

    def write(self, files: dict[str, str]) -> None:
        for name, source in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")

    def hide(self, files: dict[str, str], links: dict[str, str] | None = None) -> None:
        with tarfile.open(self.tests / "files.tar.gz", "w:gz") as archive:
            for name, source in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(source.encode())
                member.mode = 0o755 if source.startswith("#!") else 0o644
                archive.addfile(member, io.BytesIO(source.encode()))
            for name, target in (links or {}).items():
                member = tarfile.TarInfo(name)
                member.type, member.linkname = tarfile.SYMTYPE, target
                archive.addfile(member)

    def verify(self, *flags: str, **plan: object) -> subprocess.CompletedProcess[str]:
        (self.tests / "plan.json").write_text(json.dumps({"version": 1, "seconds": 200, **plan}))
        script = self.tests / "verifier/run_tests.py"
        return subprocess.run(
            [sys.executable, "-E", "-s", "-S", "-B", script, *flags],
            cwd=self.root,
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )

    def observe(self, runner: str, **plan: object) -> dict[str, str]:
        ended = self.verify("--observe", runner=runner, **plan)
        self.assertEqual(ended.returncode, 0, ended.stderr)
        self.seen = self.logged("observed.json")
        return self.seen["tests"]

    def expect(self, runner: str, tests: dict[str, str], **plan: object) -> None:
        self.assertEqual(self.observe(runner, **plan), tests, self.seen["log"])

    def logged(self, name: str) -> Any:
        return json.loads((self.logs / name).read_text())


def having(tests: dict[str, str], start: str) -> dict[str, str]:
    return {test: status for test, status in tests.items() if test.startswith(start)}


class Reward(Task):
    TAP = "printf '%s\\n' 1..4 'ok 1 a' 'not ok 2 b' 'ok 3 c' 'ok 4 d # SKIP'"

    def grade(self, f2p: list[str], p2p: list[str], **plan: object) -> tuple[int, str]:
        (self.tests / "f2p.json").write_text(json.dumps(f2p))
        (self.tests / "p2p.json").write_text(json.dumps(p2p))
        ended = self.verify(**{"runner": "command", "command": self.TAP, **plan})
        return ended.returncode, ended.stderr

    def test_the_reward_is_the_product_of_the_rates_and_only_a_pass_counts(self) -> None:
        self.assertEqual(self.grade(["a", "b"], ["c", "d", "gone", "lost"]), (0, ""))
        self.assertEqual(
            self.logged("reward.json"),
            {"reward": 0.125, "resolved": 0, "fail_to_pass": 0.5, "pass_to_pass": 0.25},
        )
        self.assertEqual(
            self.logged("reward-details.json")["not_passed"],
            {"fail_to_pass": ["b"], "pass_to_pass": ["d", "gone", "lost"]},
        )

    def test_an_empty_list_is_met_only_for_tests_that_passed_before(self) -> None:
        self.grade(["a"], [], command=f"{self.TAP}; exit 1")
        self.assertEqual(
            self.logged("reward.json"),
            {"reward": 1, "resolved": 1, "fail_to_pass": 1, "pass_to_pass": 1},
        )
        self.grade([], ["a"])
        self.assertEqual(self.logged("reward.json")["reward"], 0)

    def test_a_hang_scores_nothing_though_the_tests_passed(self) -> None:
        started = time.monotonic()
        self.grade(["a"], [], command=f"{self.TAP}; sleep 100", seconds=1)
        self.assertLess(time.monotonic() - started, 50)
        self.assertEqual(self.logged("reward.json")["reward"], 0)
        self.assertTrue(self.logged("reward-details.json")["timed_out"])

    def test_a_child_left_behind_is_ended_and_not_waited_for(self) -> None:
        os.mkfifo(self.root / "held")
        held = os.open(self.root / "held", os.O_RDONLY | os.O_NONBLOCK)
        self.addCleanup(os.close, held)
        started = time.monotonic()
        self.grade(["a"], [], command=f"exec 3>held; sleep 100 & {self.TAP}")
        os.set_blocking(held, True)
        os.read(held, 1)
        self.assertLess(time.monotonic() - started, 50)
        self.assertEqual(self.logged("reward.json")["reward"], 1)

    def test_a_reward_that_the_tests_wrote_is_replaced(self) -> None:
        self.write({"kept": "1"})
        self.logs.mkdir()
        plant = "cd ../logs; echo 1 >reward.txt; ln -s ../work/kept reward.json"
        self.grade(["a"], [], command=f"{plant}; mkdir -p reward-details.json/x")
        self.assertEqual(self.logged("reward.json")["reward"], 0)
        self.assertEqual(sorted(os.listdir(self.logs)), ["reward-details.json", "reward.json"])
        self.assertEqual((self.root / "kept").read_text(), "1")

    def test_an_id_is_the_same_in_every_working_folder(self) -> None:
        command = 'echo 1..1; echo "ok 1 reads $PWD/data"'
        self.expect("command", {"reads ./data": "passed"}, command=command)
        self.grade(["reads ./data", f"reads {self.root}/data"], [], command=command)
        self.assertEqual(self.logged("reward.json")["reward"], 1)

    def test_a_fault_of_the_task_leaves_no_reward(self) -> None:
        faults = {
            "version 2": {"version": 2},
            "'nose'": {"runner": "nose"},
            "has no command": {"command": ""},
            "node_modules/.bin/jest is missing": {"runner": "jest"},
        }
        for message, plan in faults.items():
            with self.subTest(message):
                self.grade(["a"], [])
                code, error = self.grade(["a"], [], **plan)
                self.assertEqual(code, 3)
                self.assertIn(message, error)
                self.assertEqual(os.listdir(self.logs), [])

    def test_a_python_without_pytest_is_a_fault(self) -> None:
        self.write({"bin/python3": f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n'})
        (self.root / "bin/python3").chmod(0o755)
        self.environment["PATH"] = f"{self.root}/bin:{PATH}"
        self.assertEqual(self.grade(["a"], [], runner="pytest")[0], 3)
        self.expect("pytest", {})
        self.assertIn("has no pytest", self.seen["log"])


class Restore(Task):
    def restore(self, **plan: object) -> None:
        for _ in range(2):
            self.observe("command", command="true", **plan)

    def test_the_sweep_spares_other_files_and_what_is_installed(self) -> None:
        kept = ["a/code.py", "node_modules/conftest.py", "a/target/conftest.py", "../out/test_x.py"]
        swept = ["conftest.py", "a/b/test_mine.py"]
        self.write(dict.fromkeys(kept + swept, ""))
        (self.root / "link").symlink_to(self.top / "out")
        self.hide({"test_hidden.py": ""})
        self.restore(sweep=["conftest.py", "test_*.py"])
        left = [name for name in [*kept, *swept, "test_hidden.py"] if (self.root / name).exists()]
        self.assertEqual(left, [*kept, "test_hidden.py"])

    def test_hidden_files_replace_what_is_in_the_way_and_follow_no_link(self) -> None:
        self.write({"../out/file": "outside", "was folder/x": "", "was_file": ""})
        (self.root / "was_link").symlink_to(self.top / "out/file")
        (self.root / "linked").symlink_to(self.top / "out")
        os.link(self.top / "out/file", self.root / "hard")
        names = ["was folder", "was_file/x", "was_link", "linked/file", "hard", "-é\n[x]"]
        self.hide({**dict.fromkeys(names, "hidden"), "run": "#!/bin/sh"}, {"to": "run"})
        (self.root / "was folder").chmod(0)
        self.restore()
        for name in names:
            self.assertEqual((self.root / name).read_text(), "hidden")
            self.assertLess(time.time() - (self.root / name).stat().st_mtime, 600)
        self.assertEqual((self.top / "out/file").read_text(), "outside")
        self.assertEqual(os.readlink(self.root / "to"), "run")
        self.assertTrue(os.access(self.root / "run", os.X_OK))

    def test_a_path_out_of_the_workspace_is_a_fault(self) -> None:
        self.hide({"../escaped": ""})
        self.assertEqual(self.verify("--observe", runner="command", command="true").returncode, 3)
        self.assertFalse((self.top / "escaped").exists())

    def test_inline_tests_are_appended_once_and_other_bytes_are_kept(self) -> None:
        source = b"// \xff\r\n%s\r\nmod a {\r\n    #[test]\r\n}\r\n%s\r\n%s fn b() {}"
        attributes = (b"#[cfg(test)]", b"#[cfg(all(test,\r\n  unix))]", b"#[test]")
        (self.root / "lib.rs").write_bytes(source % attributes)
        self.write({"../out/lib.rs": "outside"})
        (self.root / "linked").symlink_to(self.top / "out")
        (self.root / "link.rs").symlink_to(self.top / "out/lib.rs")
        added = "#[tokio::test]\nasync fn c() {}"
        self.restore(inline=dict.fromkeys(["lib.rs", "gone.rs", "linked/lib.rs", "link.rs"], added))
        restored = (self.root / "lib.rs").read_bytes()
        self.assertTrue(restored.startswith(source % ((b"#[cfg(any())]",) * 3) + b"\n"))
        self.assertEqual(restored.count(added.encode()), 1)
        self.assertFalse((self.root / "gone.rs").exists())
        self.assertEqual((self.top / "out/lib.rs").read_text(), "outside")
