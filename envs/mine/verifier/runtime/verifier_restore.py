"""Puts the task's own tests in place of whatever the workspace holds."""

from __future__ import annotations

import os
import re
import shutil
import stat
import tarfile
import zlib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from verifier_canary import Canary
from verifier_plan import Fault, Plan

UNSWEPT = {".git", "node_modules", "target"}
# What looks like a test in these folders is only read by one.
DATA = {"testdata", "test-data", "test_data", "data", "fixtures", "__fixtures__", "snapshots", "ui"}
TEST_ATTRIBUTE = re.compile(
    rb"^#\[(?:(?:\w+::)*test\b[^\]]*|cfg\(test\)|cfg\(all\(\s*test\b[^\]]*)\]", flags=re.MULTILINE
)
# The marks let a later run take out the appended items, whatever attributes they have.
# An attribute that the file ends in would fall on the first of them, so that is a constant.
BEGIN = b"\n// The task's tests begin here.\nconst _: () = ();\n"
END = b"\n// The task's tests end here.\n"


def restore(root: Path, plan: Plan, archive: Path, canary: Canary) -> None:
    if plan.sweep:
        sweep(root, plan.sweep)
    if archive.exists():
        try:
            extract(root, archive, canary)
        except (tarfile.TarError, zlib.error, EOFError) as error:
            raise Fault(f"cannot read {archive}: {error}") from error
    for name, text in plan.inline.items():
        replace_inline_tests(root, name, text + canary.test_for(name, text))


def remove(path: Path) -> None:
    """Removes whatever is at `path`, if anything, and follows no link."""
    if is_folder(path):
        for _ in folders(path, set()):
            pass
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def sweep(root: Path, patterns: list[str]) -> None:
    """A pattern with a `/` is for the path from `root`, and any other for the name."""
    for folder in folders(root, UNSWEPT):
        for name in os.listdir(folder):
            path = (folder / name).relative_to(root).as_posix()
            is_named = any(fnmatchcase(path if "/" in glob else name, glob) for glob in patterns)
            if is_named and not is_folder(folder / name):
                (folder / name).unlink()


def extract(root: Path, archive: Path, canary: Canary) -> None:
    with tarfile.open(archive, encoding="utf-8") as members:
        for member in members:
            parts = inside(member.name)
            if member.isdir():
                make_folders(root, parts)
                continue
            if not parts:
                raise Fault(f"{archive} holds a file without a name")
            path = make_folders(root, parts[:-1]) / parts[-1]
            remove(path)
            if member.issym():
                path.symlink_to(member.linkname)
                continue
            source = members.extractfile(member)
            if source is None:
                raise Fault(f"{member.name!r} in {archive} is no file, folder or link")
            mode = 0o755 if member.mode & stat.S_IXUSR else 0o644
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                shutil.copyfileobj(source, file)
            if not DATA & set(parts):
                canary.plant(path)


def replace_inline_tests(root: Path, name: str, text: str) -> None:
    parts = inside(name)
    path = root.joinpath(*parts)
    if path.parent.resolve() != path.parent or not os.path.isfile(path):
        return
    try:
        source = path.read_bytes()
    except PermissionError:
        return
    before, _, rest = source.partition(BEGIN)
    if END in rest:
        source = before + rest.partition(END)[2]
    source = TEST_ATTRIBUTE.sub(b"#[cfg(any())]", source)
    mode = path.stat().st_mode & 0o777
    make_folders(root, parts[:-1])
    path.unlink()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(source + BEGIN + text.encode() + END)


def inside(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise Fault(f"the task's path {name!r} leads out of the workspace")
    return path.parts


def make_folders(root: Path, parts: tuple[str, ...]) -> Path:
    folder = root
    unlock(folder)
    for part in parts:
        folder = folder / part
        if not is_folder(folder):
            remove(folder)
            folder.mkdir()
        unlock(folder)
    return folder


def folders(top: Path, left_out: set[str]) -> Iterator[Path]:
    """Yields `top` and the folders below it, each made writable first."""
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        unlock(folder)
        yield folder
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name not in left_out and entry.is_dir(follow_symlinks=False):
                    waiting.append(folder / entry.name)


def unlock(folder: Path) -> None:
    status = folder.stat()
    if status.st_mode & stat.S_IRWXU != stat.S_IRWXU and status.st_uid == os.geteuid():
        folder.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)


def is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
