"""Grades the same completions with `temper grade` and with each set's own harness, and compares.

The completions are each task's reference, mutants of it, and any samples from a model. It fails on a
difference that `known.py` does not explain. The other side runs them with no sandbox.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mbxp_sets
import python_sets
from known import explanation
from mutants import mutants
from sets import Completion

SETS = {kind.name: kind for kind in python_sets.SETS + mbxp_sets.SETS}


def completions_for(task_set, arguments):
    samples = defaultdict(list)
    for name, file in arguments.samples:
        if name == task_set.name:
            for row in map(json.loads, Path(file).read_text().splitlines()):
                samples[row["task_id"]].append(row)
    chosen = [each for each in task_set.problems() if each.reference or samples[each.id]]
    chosen = random.Random(0).sample(chosen, min(arguments.tasks or len(chosen), len(chosen)))
    for problem in chosen:
        if problem.reference:
            yield Completion(problem, "reference", problem.start + problem.reference)
            for mutant in mutants(problem.reference, arguments.mutants, seed=problem.id):
                yield Completion(problem, "mutant", problem.start + mutant)
        for row in samples[problem.id]:
            code = row["solution"] if "solution" in row else problem.start + row["completion"]
            if code:
                yield Completion(problem, "sample", code)


def grade(temper, task_set, completions):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "completions.jsonl")
        rows = (
            {"task_id": completion.problem.id, task_set.key: completion.code}
            for completion in completions
        )
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [temper, "grade", "--json", "--tasks", task_set.path, "--completions", file]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [row for row in map(json.loads, printed.splitlines()) if "status" in row]


def compare(task_set, arguments):
    """Prints each difference and a summary, and returns how many have no explanation."""
    completions = list(completions_for(task_set, arguments))
    ours = grade(arguments.temper, task_set, completions)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        theirs = list(pool.map(task_set.passes, completions))
    differences = unexplained = 0
    for completion, verdict, passes in zip(completions, ours, theirs, strict=True):
        if (verdict["status"] == "ok") != passes or verdict["status"] in ("fault", "set_aside"):
            reason = explanation(task_set.name, completion, verdict) or task_set.excuse(
                completion, verdict
            )
            differences += 1
            unexplained += reason is None
            print(f"{task_set.name} {completion.problem.id}, {completion.kind}: ", end="")
            print(reason or f"{verdict['status']} here ({verdict['detail']})\n{completion.code}")
    kinds = [completion.kind for completion in completions]
    counts = ", ".join(f"{kinds.count(kind)} {kind}s" for kind in dict.fromkeys(kinds))
    print(
        f"{task_set.name}: {len(completions)} completions ({counts}), {sum(theirs)} pass, "
        f"{differences} differ, {unexplained} unexplained",
        flush=True,
    )
    return unexplained


def main():
    def pair(text):
        return text.split("=", 1)

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=pair, metavar="SET=FILE", help=", ".join(SETS))
    parser.add_argument("--temper", default="temper")
    parser.add_argument("--tasks", type=int, help="how many of each set [default: all]")
    parser.add_argument("--mutants", type=int, default=2, help="for each task")
    parser.add_argument(
        "--samples", action="append", default=[], type=pair, metavar="SET=FILE",
        help="as `temper eval --out` writes them, or mxeval's",
    )  # fmt: skip
    arguments = parser.parse_args()
    unexplained = sum(compare(SETS[name](Path(file)), arguments) for name, file in arguments.sets)
    sys.exit(unexplained > 0)


if __name__ == "__main__":
    main()
