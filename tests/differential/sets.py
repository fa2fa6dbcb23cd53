"""What the differential test needs to know of a set of tasks."""

import gzip
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Problem:
    id: str
    row: dict
    reference: str | None
    # What stands before the reference in a whole completion.
    start: str = ""


@dataclass
class Completion:
    problem: Problem
    kind: str
    code: str


class TaskSet:
    name: str
    # Under which a completion goes to `temper grade`.
    key = "solution"

    def __init__(self, path):
        self.path = path

    def rows(self):
        data = self.path.read_bytes()
        text = (gzip.decompress(data) if self.path.suffix == ".gz" else data).decode()
        if text.lstrip().startswith("["):
            return json.loads(text)
        return [json.loads(line) for line in text.split("\n") if line]

    def problems(self):
        """A `Problem` for each row, with the id that Temper gives it."""
        raise NotImplementedError

    def passes(self, completion):
        """Whether the set's own harness, or a plain run, accepts a `Completion`."""
        raise NotImplementedError

    def excuse(self, completion, verdict):
        """The defect that explains a difference, where it is not one of particular tasks, if any."""


def succeeds(files, *commands, seconds, memory_gib=4):
    """Whether each command exits with 0 in a folder with `files`, within that much CPU time."""
    limits = [f"--cpu={seconds}", f"--data={memory_gib << 30}", "--core=0"]
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        try:
            for command in commands:
                limited = ["prlimit", *limits, *command]
                subprocess.run(limited, cwd=folder, check=True, timeout=20 * seconds, **quiet)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired):
            return False
    return True
