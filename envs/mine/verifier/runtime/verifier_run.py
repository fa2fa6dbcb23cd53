"""One run of a repository's tests: its deadline, its programs and their output."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from verifier_plan import Fault, Plan
from verifier_results import COLOUR, READ_BYTES, Results, read_text

LOG_CHARACTERS = 3000


class MissingRunner(Fault):
    """The program that runs the tests cannot be started."""


class Run:
    def __init__(self, root: Path, scratch: Path, plan: Plan) -> None:
        self.root = root
        self.scratch = scratch
        self.plan = plan
        self.results = Results(root)
        self.timed_out = False
        # The scopes in which the canary failed.
        self.canary_failed: set[str] = set()
        self.log = ""
        self._deadline = time.monotonic() + plan.seconds
        self._files = 0

    def new_path(self, suffix: str) -> Path:
        self._files += 1
        return self.scratch / f"{self._files}{suffix}"

    def program(self, name: str) -> str:
        found = shutil.which(name)
        if found is None:
            where = "is missing" if "/" in name else "is not on PATH"
            raise MissingRunner(f"{name} {where}; install it in the task's environment")
        return os.path.abspath(found)

    def append_log(self, output: str) -> None:
        recent = COLOUR.sub("", output[-4 * LOG_CHARACTERS :])
        self.log = (self.log + recent).encode(errors="replace").decode()[-LOG_CHARACTERS:]

    def call(
        self,
        command: Sequence[str],
        variables: Mapping[str, str] | None = None,
        folder: Path | None = None,
        logged: bool = True,
    ) -> str:
        """Runs a program within the time that is left, and returns its stdout and stderr."""
        folder = folder or self.root
        if time.monotonic() >= self._deadline:
            self.timed_out = True
        if self.timed_out or not os.path.isdir(folder):
            return ""
        environment = {**os.environ, "PWD": str(folder), **(variables or {})}
        self.scratch.mkdir(exist_ok=True)
        path = self.new_path(".log")
        # Unlike a pipe, a file needs no end, so a child that stays behind holds nothing up.
        with path.open("ab") as output:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                raise MissingRunner(f"cannot start {command[0]}: {error}") from error
            ending = self._wait(process, output.fileno())
        printed = read_text(path)
        self.append_log((printed if logged else "") + ending)
        return printed

    def _wait(self, process: subprocess.Popen[bytes], output: int) -> str:
        """Returns why the program was stopped, if it was."""
        has_group = False
        try:
            # In the sandbox setsid does nothing, and the group is then our own.
            with contextlib.suppress(OSError):
                has_group = os.getpgid(process.pid) == process.pid
            while time.monotonic() < self._deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
                    return ""
                if os.fstat(output).st_size > READ_BYTES:
                    return f"\nStopped after {READ_BYTES >> 20} MiB of output.\n"
            self.timed_out = True
            return f"\nStopped after {self.plan.seconds:g} seconds.\n"
        finally:
            with contextlib.suppress(OSError):
                process.kill()
                if has_group:
                    os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)


def extended(variable: str, words: str) -> str:
    return f"{os.environ.get(variable, '')} {words}".strip()


def without(arguments: Sequence[str], flags: set[str], valued: set[str]) -> list[str]:
    """Drops options from a command line. Those in `valued` take the next word with them."""
    kept = []
    words = iter(arguments)
    for word in words:
        if word in valued:
            next(words, None)
        elif word.partition("=")[0] not in flags | valued:
            kept.append(word)
    return kept
