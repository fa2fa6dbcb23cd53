"""Reads what `git diff-tree -p --full-index` prints.

The text stays in bytes and is split on line feeds alone, so carriage returns, form feeds and any
encoding are content. Git prefixes every line of a hunk, so none can pass for the start of a file.
"""

import re
from dataclasses import dataclass, field

_FILE = b"diff --git "
_VOLATILE = (b"index ", b"similarity index ", b"Binary files ")
_HUNK = re.compile(rb"@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@")


@dataclass
class Patch:
    """A diff, in the forms that the formulas compare. Paths are the new ones, quoted as by git."""

    paths: set[bytes] = field(default_factory=set)
    # The first and last line of each hunk on the new side.
    hunks: dict[bytes, list[tuple[int, int]]] = field(default_factory=dict)
    # The kind and path of each change that no hunk shows, such as a rename.
    events: set[tuple[bytes, bytes]] = field(default_factory=set)
    # Added lines, removed lines and events.
    size: int = 0
    # What `size` counts, with the `---` and `+++` lines.
    changes: list[bytes] = field(default_factory=list)
    # Hunks with their context and without line numbers, and the headers of files that have none.
    lines: list[bytes] = field(default_factory=list)


def parse(diff: bytes) -> Patch:
    """Parses git's own output. Diffs from other tools are not understood."""
    patch = Patch()
    for section in (b"\n" + diff.removesuffix(b"\n")).split(b"\n" + _FILE)[1:]:
        head, mark, body = section.partition(b"\n@@ ")
        names, *header = head.split(b"\n")
        path = _value(header, b"rename to ") or _second_name(names)
        patch.paths.add(path)
        for kind, detail in _events(header, has_hunks=bool(mark)):
            patch.events.add((kind, path))
            patch.size += 1
            patch.changes.append(b"\0".join((kind, path, detail)))
            # The header lines that are kept below show every other event.
            if kind == b"binary" or (kind == b"mode" and mark):
                patch.lines.append(patch.changes[-1])
        if mark:
            # Git puts a tab after a name that holds a space.
            markers = [line.removesuffix(b"\t") for line in header[-2:]]
            patch.changes += markers
            patch.lines += markers
            _add_hunks(patch, path, (b"@@ " + body).split(b"\n"))
        else:
            patch.lines.append(_FILE + names)
            patch.lines += (line for line in header if not line.startswith(_VOLATILE))
    return patch


def _value(header: list[bytes], key: bytes) -> bytes:
    return next((line[len(key) :] for line in header if line.startswith(key)), b"")


def _second_name(names: bytes) -> bytes:
    # Without a rename both names are as long as each other, whatever spaces they hold.
    return names[len(names) // 2 + 1 :].replace(b"b/", b"", 1)


def _events(header: list[bytes], has_hunks: bool) -> list[tuple[bytes, bytes]]:
    events = []
    if source := _value(header, b"rename from "):
        events.append((b"rename", source))
    created = _value(header, b"new file mode ")
    if mode := _value(header, b"new mode ") or (created != b"100644" and created):
        events.append((b"mode", mode))
    if _value(header, b"Binary files "):
        events.append((b"binary", _value(header, b"index ").split(b"..")[1].split()[0]))
    elif not has_hunks and created:
        events.append((b"create", b""))
    elif not has_hunks and _value(header, b"deleted file mode "):
        events.append((b"delete", b""))
    return events


def _add_hunks(patch: Patch, path: bytes, lines: list[bytes]) -> None:
    hunks = patch.hunks.setdefault(path, [])
    changed = False
    for line in lines:
        if hunk := _HUNK.match(line):
            start = int(hunk[1])
            hunks.append((start, start + max(int(hunk[2] or 1) - 1, 0)))
            line = b"@@"
        elif line.startswith(b"\\"):
            # A changed line that lacks its final newline differs from one that has it.
            if changed:
                patch.changes[-1] = patch.lines[-1] = patch.lines[-1] + b"\n" + line
            continue
        changed = line.startswith((b"+", b"-"))
        if changed:
            patch.size += 1
            patch.changes.append(line)
        patch.lines.append(line)
