"""Reading a run folder."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from temper._command import Row, StrPath, run


@dataclass(frozen=True)
class Run:
    """A run folder, which may still be training. Each property reads it afresh."""

    path: Path

    @property
    def adapter(self) -> Path:
        """The newest adapter, as PEFT loads it."""
        return self.path / "adapter"

    @property
    def settings(self) -> Row:
        """Every setting, by its dotted key."""
        rows = run(["train", str(self.path / "config.toml"), "--show-config"])
        return {row["key"]: row["value"] for row in rows}

    @property
    def metrics(self) -> list[Row]:
        """A row for each step."""
        return list(self._log("metrics"))

    @property
    def evaluations(self) -> list[Row]:
        """A row for each held-out evaluation."""
        return list(self._log("eval"))

    def rollouts(self) -> Iterator[Row]:
        """A row for each episode."""
        return self._log("rollouts")

    def _log(self, name: str) -> Iterator[Row]:
        for path in filter(Path.exists, [self.path / f"{name}{p}.jsonl" for p in [".old", ""]]):
            with path.open("rb") as file:
                # The last line may be half written.
                yield from (json.loads(line) for line in file if line.endswith(b"\n"))


def load_run(path: StrPath) -> Run:
    """The run in this folder."""
    if not Path(path, "config.toml").is_file():
        raise FileNotFoundError(f"{path} has no config.toml. Name a run folder, such as runs/run-1")
    return Run(Path(path).absolute())
