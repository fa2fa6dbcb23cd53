"""Builds a Cargo workspace's tests, and runs each executable that compiled.

An id is the path of the target's root file, `::`, and the test's path within that target.
"""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from verifier_results import (
    FAILED,
    PASSED,
    SKIPPED,
    child,
    children,
    json_lines,
    json_object,
    read_text,
    text,
    texts,
)
from verifier_run import MissingRunner, Run, without

STATUSES = {"ok": PASSED, "failed": FAILED, "ignored": SKIPPED}
# What a test's child prints is not captured, and can stand before an event on its line.
EVENT = re.compile(r'\{ ?"type": ?"test",.*')
MAX_CRASHES = 20


@dataclass(frozen=True)
class Target:
    name: str
    kind: str
    source: Path
    folder: Path
    package: str
    version: str


def run_cargo(run: Run) -> None:
    cargo = run.program("cargo")
    words = without(run.plan.arguments, {"--workspace", "--all", "--no-fail-fast"}, set())
    split = words.index("--") if "--" in words else len(words)
    options, test_options = words[:split], words[split + 1 :]
    # `cargo build` would otherwise ignore [profile.test].
    if not any(word.partition("=")[0] in ("--profile", "--release", "-r") for word in options):
        options.append("--profile=test")
    targets = list_targets(run, cargo)
    if not targets:
        return
    chosen = select(run, targets)

    executables: dict[Target, str] = {}
    variables = {"CARGO": cargo, "RUSTC_BOOTSTRAP": "1"}
    by_source = {(target.source, target.name): target for target in targets}
    for build in builds(chosen, targets):
        command = [cargo, *build, "--workspace", "--offline", *options]
        output = run.call([*command, "--message-format=json-render-diagnostics"], logged=False)
        run.append_log("\n".join(line for line in output.split("\n") if not line.startswith("{")))
        for artifact in json_lines(output):
            made, executable = child(artifact, "target"), text(artifact, "executable")
            target = by_source.get((Path(text(made, "src_path")), text(made, "name")))
            if target is None or not executable:
                continue
            if not child(artifact, "profile").get("test"):
                variables[f"CARGO_BIN_EXE_{target.name}"] = executable
            elif target in chosen or not chosen:
                executables[target] = executable

    libraries = [os.environ.get("LD_LIBRARY_PATH", ""), standard_library(run)]
    for target in sorted(executables, key=lambda target: target.source):
        search = [os.path.dirname(executables[target]), *filter(None, libraries)]
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(search)
        variables["CARGO_MANIFEST_DIR"] = str(target.folder)
        variables["CARGO_PKG_NAME"] = target.package
        variables["CARGO_PKG_VERSION"] = target.version
        try:
            run_target(run, target, [executables[target], *test_options], variables)
        except MissingRunner as missing:
            # An earlier test can remove it, which is no fault of the machine.
            run.append_log(f"{missing}\n")


def run_target(run: Run, target: Target, command: list[str], variables: dict[str, str]) -> None:
    """An abort ends the executable, so the rest run again, in turn, to find the test at fault."""
    prefix = run.results.relative(str(target.source))
    command = [*command, "-Z", "unstable-options", "--format", "json"]
    done: set[str] = set()
    for crashes in range(MAX_CRASHES):
        skips = [word for name in sorted(done) for word in ("--skip", name)]
        output = run.call(
            [*command, "--exact", *skips] if done else command,
            {**variables, "RUST_TEST_THREADS": "1"} if crashes else variables,
            target.folder,
        )
        running = set()
        for line in EVENT.findall(output):
            event = json_object(line)
            name, outcome = text(event, "name"), text(event, "event")
            if outcome == "started":
                running.add(name)
            elif outcome in STATUSES:
                running.discard(name)
                done.add(name)
                run.results.add(f"{prefix}::{name}", STATUSES[outcome], failure(event))
        if not running or run.timed_out:
            return
        if crashes:
            for name in running:
                run.results.add(f"{prefix}::{name}", FAILED, "The test ended its process.")
            done |= running


def failure(event: dict[str, object]) -> str:
    printed = text(event, "stdout")
    panic = re.search(r"panicked at .*?(?=\nnote: |\nstack backtrace|\Z)", printed, re.DOTALL)
    return text(event, "message") or (panic[0] if panic else printed)


def list_targets(run: Run, cargo: str) -> list[Target]:
    command = [cargo, "metadata", "--no-deps", "--offline", "--format-version=1"]
    output = run.call(command, logged=False)
    targets = [
        Target(
            name=text(target, "name"),
            kind="".join(texts(target, "kind")[:1]),
            source=Path(text(target, "src_path")),
            folder=Path(text(package, "manifest_path")).parent,
            package=text(package, "name"),
            version=text(package, "version"),
        )
        for metadata in json_lines(output)
        for package in children(metadata, "packages")
        for target in children(package, "targets")
    ]
    if not targets:
        run.append_log(output)
    return targets


def select(run: Run, targets: list[Target]) -> set[Target]:
    """The targets that hold the plan's files. None stands for all."""
    chosen = set()
    for path in (run.root / name for name in run.plan.only if name.endswith(".rs")):
        folders = [target.folder for target in targets if target.folder in path.parents]
        if not folders:
            continue
        folder = max(folders, key=lambda folder: len(folder.parts))
        own = [target for target in targets if target.folder == folder]
        tests = [target for target in own if target.kind == "test"]
        if roots := [target for target in tests if target.source == path]:
            chosen.update(roots)
        elif folder / "tests" not in path.parents:
            others = ("test", "example", "bench", "custom-build")
            chosen.update(target for target in own if target.kind not in others)
        elif re.search(r"#\[[\w:]*test", read_text(path)):
            # A module belongs to a target whose root is above it, most likely the nearest.
            above = [target for target in tests if target.source.parent in path.parents]
            nested = [target for target in above if target.source.parent != folder / "tests"]
            chosen.update(nested or above)
    return chosen


def builds(chosen: set[Target], targets: list[Target]) -> list[list[str]]:
    """Each build covers the workspace, so that features are the same as for the whole suite."""
    named = {target for target in chosen if target.kind in ("test", "bin")}
    several_packages = len({target.folder for target in targets}) > 1
    # Only `cargo test` builds a library's tests alone, and it stops at another library's error.
    if not chosen or (several_packages and named != chosen):
        return [["build", "--tests", "--keep-going"]]
    commands = [["test", "--no-run", "--lib"]] if named != chosen else []
    for kind, name in sorted({(target.kind, target.name) for target in named}):
        verb = ["build", "--keep-going"] if kind == "test" else ["test", "--no-run"]
        commands.append([*verb, f"--{kind}", name])
    return commands


def standard_library(run: Run) -> str:
    """The tests of a procedural macro link to it dynamically."""
    rustc = shutil.which(os.environ.get("RUSTC", "rustc"))
    lines = run.call([rustc, "--print", "target-libdir"], logged=False).split("\n") if rustc else []
    return next((line for line in lines if os.path.isdir(line)), "")
