"""Tasks as the command takes them: a path."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from temper._command import StrPath

# A `datasets.Dataset` is such an iterable.
Tasks = StrPath | Iterable[Mapping[str, Any]]


def task_path(tasks: Tasks, folder: Path) -> str:
    """Rows are written to a file in `folder` that is named for its contents."""
    if isinstance(tasks, str | os.PathLike):
        return os.fspath(tasks)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".temper-", dir=folder) as scratch:
        partial = Path(scratch, "tasks")
        digest = hashlib.sha256()
        with partial.open("wb") as file:
            for line in map(json_line, tasks):
                file.write(line)
                digest.update(line)
        return str(partial.replace(folder / f"tasks-{digest.hexdigest()[:12]}.jsonl"))


def json_line(row: object) -> bytes:
    if not isinstance(row, Mapping):
        raise TypeError(
            f"a task is {row!r:.40}, but must be a dict. Of a DatasetDict give one split, and of a"
            ' DataFrame `.to_dict("records")`'
        )
    return json.dumps(dict(row), default=plain).encode() + b"\n"


def plain(value: Any) -> object:
    """NumPy's values become Python's, and others such as dates become text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
