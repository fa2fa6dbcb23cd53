"""Reads the agent's folder as a git tree, byte for byte.

Links are never followed. Whatever is unreadable, or neither a file, a link nor a folder, is absent.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator

from diff_errors import OverLimit
from scratch_repo import SUBMODULE, Entry, ScratchRepo, Tree

# What is in the starting state or the reference counts towards no limit.
LIMITS = {
    "bytes in changed files": 32 << 20,
    "lines in changed files": 2_000_000,
    "new files and folders": 10_000,
    "untracked names": 200_000,
    "bytes in .gitignore files": 1 << 20,
}
MAX_DEPTH, MAX_PATH_BYTES = 64, 2048


def read_work(repo: ScratchRepo, root: bytes, base: Tree, reference: Tree) -> Tree:
    """The files under `root` that either tree names or that no .gitignore leaves out."""
    return _Reader(repo, root, base, reference).read()


class _Reader:
    def __init__(self, repo: ScratchRepo, root: bytes, base: Tree, reference: Tree) -> None:
        self.repo, self.root, self.trees = repo, root, (base, reference)
        entries = [*base.items(), *reference.items()]
        self.submodules = {path for path, entry in entries if entry.mode == SUBMODULE}
        self.files = {path for path, entry in entries if entry.mode != SUBMODULE}
        self.folders = {parent for path, _ in entries for parent in _parents(path)}
        self.left = dict(LIMITS)
        self.tree: Tree = {}

    def read(self) -> Tree:
        # A level at a time, so that git is asked once for each and ignored folders stay unopened.
        level = [b""]
        while level:
            found = {path: mode for folder in level for path, mode in self._list(folder)}
            untracked = [path for path, mode in found.items() if not self._is_known(path, mode)]
            ignored = self.repo.ignored(untracked)
            self._spend("new files and folders", len(untracked) - len(ignored))
            level = []
            for path, mode in found.items():
                if path in ignored:
                    continue
                if stat.S_ISDIR(mode):
                    level.append(path + b"/")
                else:
                    self._add(path)
        return self.tree

    def _is_known(self, path: bytes, mode: int) -> bool:
        return path in (self.folders if stat.S_ISDIR(mode) else self.files)

    def _list(self, folder: bytes) -> Iterator[tuple[bytes, int]]:
        for name, status in _scan(os.path.join(self.root, folder)):
            path, mode = folder + name, status.st_mode
            if not self._is_known(path, mode):
                self._spend("untracked names", 1)
                if name.lower() == b".git" or path in self.submodules:
                    continue
                if path.count(b"/") >= MAX_DEPTH or len(path) > MAX_PATH_BYTES:
                    raise OverLimit(f"a path is over {MAX_DEPTH} deep or {MAX_PATH_BYTES} bytes")
            if stat.S_ISDIR(mode):
                if os.path.join(self.root, path) == bytes(self.repo.folder):
                    continue
                self.repo.add_folder(path)
            elif name == b".gitignore" and stat.S_ISREG(mode):
                self._add_ignore_file(path)
            if stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                yield path, mode

    def _add(self, path: bytes) -> None:
        file = self._read(path, "bytes in changed files")
        if file is None:
            return
        mode, content = file
        entry = self.tree[path] = self.repo.entry(mode, content)
        if self._is_changed(path, entry):
            self._spend("bytes in changed files", len(content))
            self._spend("lines in changed files", content.count(b"\n"))
            self.repo.store(entry, content)

    def _add_ignore_file(self, path: bytes) -> None:
        file = self._read(path, "bytes in .gitignore files")
        if file is None:
            return
        mode, content = file
        if self._is_changed(path, self.repo.entry(mode, content)):
            self._spend("bytes in .gitignore files", len(content))
        self.repo.add_ignore_file(path, content)

    def _is_changed(self, path: bytes, entry: Entry) -> bool:
        return all(path not in tree or tree[path].oid != entry.oid for tree in self.trees)

    def _read(self, path: bytes, limit: str) -> tuple[bytes, bytes] | None:
        """The mode and content. A file that is too long is cut just past what `limit` allows."""
        most = max([self.left[limit], *(tree[path].size for tree in self.trees if path in tree)])
        full = os.path.join(self.root, path)
        try:
            if os.path.islink(full):
                return b"120000", os.readlink(full)
            # A process that the agent left may have swapped the file since it was listed.
            with open(os.open(full, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode):
                    return None
                mode = b"100755" if status.st_mode & stat.S_IXUSR else b"100644"
                return mode, file.read(min(status.st_size, most + 1))
        except OSError:
            return None

    def _spend(self, limit: str, amount: int) -> None:
        self.left[limit] -= amount
        if self.left[limit] < 0:
            raise OverLimit(f"it has more than {LIMITS[limit]:,} {limit}")


def _parents(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


def _scan(folder: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    yield entry.name, entry.stat(follow_symlinks=False)
                except OSError:
                    continue
    except OSError:
        return
