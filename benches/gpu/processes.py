"""Runs a stage's program under a time limit, and collects what it printed."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from workload import Workload

Row = dict[str, Any]
Status = Literal["passed", "failed", "timed_out", "skipped"]

# A program that overruns is interrupted, and killed this much later.
GRACE_SECONDS = 2
LOG_CHARACTERS = 6000


@dataclass
class Outcome:
    """A stage's entry in the report. One that fails or times out keeps its rows so far."""

    status: Status
    reason: str | None = None
    seconds: float = 0
    command: list[str] = field(default_factory=list)
    peak_gpu_mib: int | None = None
    rows: list[Row] = field(default_factory=list)
    log: str = ""

    def require(self, holds: bool, otherwise: str) -> Self:
        """An exit status of 0 is not yet a pass."""
        if self.status == "passed" and not holds:
            self.status, self.reason = "failed", otherwise
        return self

    def having(self, key: str) -> list[Row]:
        return [row for row in self.rows if row.get(key) is not None]


@dataclass
class Bench:
    """What the stages share."""

    workload: Workload
    temper: Path
    # Temper's config keys, laid over the workload's.
    settings: list[str]
    scratch: Path
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    # When the current stage must end, on the monotonic clock.
    stage_deadline: float = 0

    @property
    def model(self) -> Path:
        return self.scratch / "model"

    def run(self, command: Sequence[object], variables: Mapping[str, str] | None = None) -> Outcome:
        words = [str(word) for word in command]
        outcome = Outcome("passed", command=words)
        with (
            tempfile.TemporaryFile("w+", errors="replace") as stdout,
            tempfile.TemporaryFile("w+", errors="replace") as stderr,
        ):
            with _watching_memory(outcome):
                child = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=self.scratch,
                    env={**os.environ, **(variables or {})},
                    start_new_session=True,
                )
                status = _wait(child, self.stage_deadline - time.monotonic() - GRACE_SECONDS)
            stdout.seek(0)
            stderr.seek(0)
            outcome.rows, text = _split(stdout.read())
            log = (text + stderr.read()).strip()
        outcome.log = log[-LOG_CHARACTERS:]
        if status is None:
            outcome.status, outcome.reason = "timed_out", "it ran past its share of the time"
        elif status != 0:
            lines = log.splitlines() or [""]
            cause = next((line for line in lines if line.startswith("error: ")), lines[-1])
            outcome.status, outcome.reason = "failed", f"exit status {status}: {cause[:300]}"
        return outcome


def nvidia_smi(fields: str) -> list[str] | None:
    """The command that reads `fields` of the GPU that CUDA takes first."""
    if not shutil.which("nvidia-smi"):
        return None
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0] or "0"
    return ["nvidia-smi", f"--id={gpu}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]


def _wait(child: subprocess.Popen[bytes], seconds: float) -> int | None:
    """The exit status, or None on a timeout. The child's whole process group ends either way."""
    try:
        return child.wait(seconds)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGINT)
            child.wait(GRACE_SECONDS)
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        # The GPU's memory is free once it is gone, but one that hangs in the driver never goes.
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_SECONDS)


def _split(printed: str) -> tuple[list[Row], str]:
    """The lines that are JSON objects, with null for NaN, and the other lines."""
    rows, text = [], ""
    for line in printed.splitlines(keepends=True):
        if line.startswith('{"'):
            with suppress(ValueError):
                rows.append(json.loads(line, parse_constant=lambda _: None))
                continue
        text += line
    return rows, text


@contextmanager
def _watching_memory(outcome: Outcome) -> Iterator[None]:
    """Sets the peak of the whole GPU's memory, in which other programs' counts too."""
    query = nvidia_smi("memory.used")
    if query is None:
        yield
        return
    with tempfile.TemporaryFile("w+", errors="replace") as samples:
        watcher = subprocess.Popen(
            [*query, "--loop-ms=200"],
            stdout=samples,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            yield
        finally:
            _wait(watcher, 0)
        samples.seek(0)
        used = [int(line) for line in samples if line.strip().isdigit()]
        outcome.peak_gpu_mib = max(used, default=None)
