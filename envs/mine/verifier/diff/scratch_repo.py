"""A throwaway git repository that borrows the objects of the starting state.

Git is never shown the agent's folder, so no configuration, attribute, hook or special file there
can steer it, stall it or make it run a program.
"""

import hashlib
import os
import subprocess
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from diff_errors import Fault, OverLimit

MAX_SECONDS = 60
SUBMODULE = b"160000"
_SETTINGS = ("quotePath=true", "ignoreCase=false", "protectNTFS=false", "protectHFS=false")
_NO_ATTRIBUTES = "* !diff !text !eol !crlf !filter !ident !working-tree-encoding !whitespace\n"
_DIFF = "diff-tree -p -M --full-index --no-ext-diff --no-textconv -U3 --diff-algorithm=myers"


class Entry(NamedTuple):
    """A file in a tree. A submodule has size 0."""

    mode: bytes
    oid: bytes
    size: int


Tree = dict[bytes, Entry]


class ScratchRepo:
    """Lives in `folder`, and leaves `base_git` unchanged."""

    def __init__(self, folder: Path, base_git: Path, search_path: str) -> None:
        self.folder = folder
        # Holds only folders and .gitignore files, which is all that `ignored` needs.
        self._outline = folder / "outline"
        self._outline.mkdir()
        self._git_dir = folder / "git"
        self._seconds_left: float = MAX_SECONDS
        self._env = {
            "PATH": search_path,
            "HOME": str(folder),
            "LC_ALL": "C",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_DIR": str(base_git),
        }
        self._head = self._git("rev-parse", "--verify", "HEAD^{tree}").strip().decode()
        self._hash = "sha1" if len(self._head) == 40 else "sha256"
        self._env.update(
            GIT_DIR=str(self._git_dir),
            GIT_WORK_TREE=str(self._outline),
            GIT_DEFAULT_HASH=self._hash,
        )
        self._git("init", "--quiet", "--template=")
        (self._git_dir / "info").mkdir(exist_ok=True)
        (self._git_dir / "info/attributes").write_text(_NO_ATTRIBUTES)
        (self._git_dir / "objects/info/alternates").write_bytes(bytes(base_git / "objects"))

    def base(self) -> Tree:
        """The starting state."""
        return self._list(self._head)

    def patched(self, patch: bytes) -> Tree:
        """The starting state with `patch` applied."""
        self._git("read-tree", self._head)
        self._git("apply", "--cached", "--whitespace=nowarn", stdin=patch)
        return self._list(self._git("write-tree").strip().decode())

    def entry(self, mode: bytes, content: bytes) -> Entry:
        """Names `content` without storing it."""
        oid = hashlib.new(self._hash, _blob(content), usedforsecurity=False).hexdigest()
        return Entry(mode, oid.encode(), len(content))

    def store(self, entry: Entry, content: bytes) -> None:
        """Writes a loose object, which saves starting git for each file."""
        oid = entry.oid.decode()
        path = self._git_dir / "objects" / oid[:2] / oid[2:]
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(zlib.compress(_blob(content), 1))

    def add_folder(self, path: bytes) -> None:
        """Tells `ignored` that `path` is a folder."""
        (self._outline / os.fsdecode(path)).mkdir(exist_ok=True)

    def add_ignore_file(self, path: bytes, content: bytes) -> None:
        """Gives `ignored` the rules of the .gitignore at `path`."""
        (self._outline / os.fsdecode(path)).write_bytes(content)

    def ignored(self, paths: list[bytes]) -> set[bytes]:
        """Those of `paths` that the rules leave out."""
        if not paths:
            return set()
        # The prefix keeps a leading colon from being read as pathspec magic.
        stdin = b"".join(b"./" + path + b"\0" for path in paths)
        found = self._git("check-ignore", "--no-index", "-z", "--stdin", stdin=stdin, timed=True)
        return {path[2:] for path in found.split(b"\0")[:-1]}

    def write(self, tree: Tree) -> str:
        """Stores `tree` without its submodules, which no edit to a folder can move."""
        stdin = b"".join(
            b"%s %s\t%s\0" % (entry.mode, entry.oid, path)
            for path, entry in sorted(tree.items())
            if entry.mode != SUBMODULE
        )
        (self._git_dir / "index").unlink(missing_ok=True)
        self._git("update-index", "-z", "--index-info", stdin=stdin)
        return self._git("write-tree").strip().decode()

    def diff(self, old: str, new: str, timed: bool) -> bytes:
        """The diff between stored trees. A binary file appears as its hash."""
        return self._git(*_DIFF.split(), old, new, timed=timed)

    def _list(self, tree_id: str) -> Tree:
        tree = {}
        for row in self._git("ls-tree", "-r", "-l", "-z", tree_id).split(b"\0")[:-1]:
            fields, path = row.split(b"\t", 1)
            mode, _, oid, size = fields.split()
            tree[path] = Entry(mode, oid, 0 if mode == SUBMODULE else int(size))
        return tree

    def _git(self, *args: str, stdin: bytes = b"", timed: bool = False) -> bytes:
        """A `timed` command is one that the agent's files can make slow. They share one budget."""
        settings = [word for setting in _SETTINGS for word in ("-c", f"core.{setting}")]
        start = time.monotonic()
        try:
            done = subprocess.run(
                ["git", *settings, *args],
                input=stdin,
                capture_output=True,
                cwd=self._outline,
                env=self._env,
                timeout=self._seconds_left if timed else None,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise OverLimit(f"git needs more than {MAX_SECONDS} s to compare it") from None
        if timed:
            self._seconds_left -= time.monotonic() - start
        nothing_ignored = args[0] == "check-ignore" and done.returncode == 1
        if done.returncode and not nothing_ignored:
            raise Fault(f"git {args[0]} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout


def _blob(content: bytes) -> bytes:
    return b"blob %d\0" % len(content) + content
