"""What a task says about its tests: plan.json, and the lists of test ids."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

VERSION = 1


class Fault(Exception):
    """The task or the machine is at fault, so the attempt must not be scored."""


@dataclass(frozen=True)
class Plan:
    runner: str
    command: str
    arguments: list[str]
    only: list[str]
    sweep: list[str]
    inline: dict[str, str]
    seconds: float
    # The scopes whose passes count only if the canary fails there.
    guarded: list[str]

    @staticmethod
    def read(path: Path) -> Plan:
        fields = read_json(path)
        version = fields.get("version") if isinstance(fields, dict) else None
        if version != VERSION:
            raise Fault(f"{path} has version {version!r}, and this verifier reads {VERSION}")
        try:
            return Plan(
                runner=str(fields["runner"]),
                command=fields.get("command") or "",
                arguments=list(fields.get("arguments") or []),
                only=list(fields.get("only") or []),
                sweep=list(fields.get("sweep") or []),
                inline=dict(fields.get("inline") or {}),
                seconds=float(fields.get("seconds", 300)),
                guarded=list(fields.get("guarded") or []),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise Fault(f"{path} has a missing or malformed field: {error}") from error


def read_ids(path: Path) -> list[str]:
    ids = read_json(path)
    if not isinstance(ids, list) or not all(isinstance(test, str) for test in ids):
        raise Fault(f"{path} must hold a list of test ids")
    return ids


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Fault(f"cannot read {path}: {error}") from error
