"""Copies installed packages, with those that they need, and imports none of them.

The arguments are the folder to fill, and then each package as NAME or NAME==VERSION.
"""

import re
import shutil
import sys
from importlib import metadata
from pathlib import Path


def copy(package: metadata.Distribution, folder: Path) -> None:
    if package.read_text("RECORD") is None:
        sys.exit(f"{package.name} is installed with no list of its files")
    for file in package.files or []:
        source = Path(str(file.locate()))
        # Its commands are outside the packages' folder.
        if ".." not in file.parts and not file.is_absolute() and source.is_file():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / file)


def main() -> None:
    folder, *pending = sys.argv[1:]
    copied = set()
    while pending:
        name, _, version = pending.pop().partition("==")
        try:
            package = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            sys.exit(f"{name} is not installed")
        if version not in ("", package.version):
            sys.exit(f"{name} is installed in version {package.version}")
        if package.name not in copied:
            copied.add(package.name)
            copy(package, Path(folder))
            pending += needed(package)


def needed(package: metadata.Distribution) -> list[str]:
    """A requirement that has a condition is taken to apply if it is installed."""
    names = []
    for requirement in package.requires or []:
        name = re.split(r"[^\w.-]", requirement)[0]
        condition = requirement.partition(";")[2]
        if not condition or ("extra" not in condition and any(metadata.distributions(name=name))):
            names.append(name)
    return names


main()
