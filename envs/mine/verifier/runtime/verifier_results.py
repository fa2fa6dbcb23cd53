"""What each test did, and bounded readers for the files that say so.

The tested code can write to any of these files, so no content may raise an exception.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PASSED, SKIPPED, FAILED = "passed", "skipped", "failed"
BEST_TO_WORST = (PASSED, SKIPPED, FAILED)
MESSAGE_CHARACTERS = 300
READ_BYTES = 128 << 20
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Results:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.statuses: dict[str, str] = {}
        self.messages: dict[str, str] = {}

    def add(self, test: str, status: str, message: str = "") -> None:
        """Records a result. A test that is reported twice keeps the worse one."""
        test = self.portable(test)
        self.statuses[test] = max(status, self.statuses.get(test, PASSED), key=BEST_TO_WORST.index)
        message = self.portable(COLOUR.sub("", message)).strip()
        if status == FAILED and message:
            self.messages.setdefault(test, message[:MESSAGE_CHARACTERS])

    def add_records(self, report: Path) -> list[dict[str, Any]]:
        """Reads the lines that our own reporters write, and returns them all."""
        records = list(json_lines(read_text(report)))
        for record in records:
            if text(record, "id") and record.get("status") in BEST_TO_WORST:
                self.add(record["id"], record["status"], text(record, "message"))
        return records

    def passed(self, test: str) -> bool:
        # An id can hold this workspace's path by chance, as a test of the route /app/x does.
        return self.statuses.get(self.portable(test)) == PASSED

    def relative(self, path: str) -> str:
        return os.path.relpath(path, self.root) if os.path.isabs(path) else path

    def portable(self, words: str) -> str:
        """Leaves out the workspace's path, and lone surrogates, which strict JSON refuses."""
        return words.replace(f"{self.root}/", "./").encode(errors="replace").decode()


def read_text(path: Path) -> str:
    """The start of a regular file, and nothing for anything else, since a pipe would block."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size, READ_BYTES)).decode("utf-8-sig", "replace")
    except OSError:
        return ""


def json_object(source: str) -> dict[str, Any]:
    """The object at the start of `source`, or an empty one."""
    try:
        value = json.JSONDecoder().raw_decode(source.lstrip())[0]
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def json_lines(source: str) -> Iterator[dict[str, Any]]:
    for line in source.split("\n"):
        if line.startswith("{"):
            yield json_object(line)


def text(record: dict[str, Any], key: str) -> str:
    value = record.get(key)
    return value if isinstance(value, str) else ""


def texts(record: dict[str, Any], key: str) -> list[str]:
    value = record.get(key)
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def child(record: dict[str, Any], key: str) -> dict[str, Any]:
    value = record.get(key)
    return value if isinstance(value, dict) else {}


def children(record: dict[str, Any], key: str) -> list[dict[str, Any]]:
    value = record.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
