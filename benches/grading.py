"""Times `temper grade` against human-eval and EvalPlus, on the same completions, in turns.

Temper's time is that of the whole command. A peer's is that of its one function, with Python
started and its packages loaded, at the better of two counts of workers. Caches are warm.
"""

import argparse
import gzip
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import temper_cli

PYTHON = temper_cli.TARGET / "tmp" / "evalplus" / "bin" / "python"
# Each takes the tasks, the samples and the workers. EvalPlus leaves a thread that sleeps for 20 s.
PEER = """
import os, sys, time
tasks, samples, workers = sys.argv[1:]
os.environ["HUMANEVAL_OVERRIDE_PATH"] = tasks
{setup}
start = time.perf_counter()
{call}
print(time.perf_counter() - start, flush=True)
os._exit(0)
"""
PEERS = {
    "human-eval": PEER.format(
        setup="from human_eval.evaluation import evaluate_functional_correctness as evaluate",
        call="evaluate(samples, [1], int(workers), problem_file=tasks)",
    ),
    "EvalPlus": PEER.format(
        setup="from evalplus.evaluate import evaluate",
        call="evaluate('humaneval', samples, parallel=int(workers))",
    ),
}


def references(tasks: Path, peer: str) -> str:
    rows = map(json.loads, tasks.read_text().splitlines())
    lines = []
    for row in rows:
        body = row["canonical_solution"]
        fields = {"solution": row["prompt"] + body} if peer == "EvalPlus" else {"completion": body}
        lines.append(json.dumps({"task_id": row["task_id"], **fields}) + "\n")
    return "".join(lines)


def time_peer(peer: str, tasks: Path, samples: Path, workers: int) -> float:
    for results in samples.parent.glob("*_results.json*"):
        results.unlink()
    command = [str(PYTHON), "-c", PEERS[peer], str(tasks), str(samples), str(workers)]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return float(printed.split()[-1])


def time_temper(tasks: Path, samples: Path) -> float:
    command = [str(temper_cli.TEMPER), "grade", f"--tasks={tasks}", f"--completions={samples}"]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def compare(peer: str, packed_tasks: Path, given: Path | None, rounds: int) -> None:
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        tasks, samples = Path(folder, "tasks.jsonl"), Path(folder, "samples.jsonl")
        tasks.write_bytes(gzip.decompress(packed_tasks.read_bytes()))
        samples.write_text(given.read_text() if given else references(tasks, peer))
        time_peer(peer, tasks, samples, cores)
        time_temper(tasks, samples)
        theirs: dict[int, list[float]] = {cores: [], 2 * cores: []}
        ours = []
        for _ in range(rounds):
            for workers, times in theirs.items():
                times.append(time_peer(peer, tasks, samples, workers))
            ours.append(time_temper(tasks, samples))
    best, own = min(map(statistics.median, theirs.values())), statistics.median(ours)
    what = given.name if given else "references"
    print(f"{peer}, {what}: {best:.2f} s, Temper {own:.2f} s, {best / own:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--humaneval", type=Path, help="HumanEval.jsonl.gz")
    parser.add_argument("--humaneval-plus", type=Path, help="HumanEvalPlus.jsonl.gz")
    parser.add_argument("--samples", type=Path, help="for HumanEval+, from `temper eval --out`")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    temper_cli.build()
    subprocess.run([temper_cli.ROOT / "scripts" / "evalplus.sh"], check=True)
    if arguments.humaneval:
        compare("human-eval", arguments.humaneval, None, arguments.rounds)
    if arguments.humaneval_plus:
        compare("EvalPlus", arguments.humaneval_plus, None, arguments.rounds)
    if arguments.humaneval_plus and arguments.samples:
        compare("EvalPlus", arguments.humaneval_plus, arguments.samples, arguments.rounds)


if __name__ == "__main__":
    main()
