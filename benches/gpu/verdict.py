"""Reads the stages' rows against the targets. Every figure is measured, and none is scaled."""

from processes import Bench, Outcome, Row
from temper_stages import timed_steps

LEAST_STEP_RATIO = 2.0
LEAST_BANDWIDTH_SHARE = 0.6
DECODING_ROWS = 32
PEER = "the fastest peer learner plus the fastest peer sampler, which is a stand-in for vLLM"
ABSENT = Outcome("skipped")


def judge(bench: Bench) -> Row:
    step, decoding = _step(bench), _decoding(bench)
    doubts, misses = [], []
    if step["ratio"] is None:
        doubts.append("a whole step was not timed on both sides")
    elif step["ratio"] < LEAST_STEP_RATIO:
        misses.append(f"the step is {step['ratio']:.2f} times as fast as the peer's")

    if decoding["share"] is None or decoding["rows"] != DECODING_ROWS:
        doubts.append(f"decoding was not timed at {DECODING_ROWS} rows")
    elif decoding["share"] < LEAST_BANDWIDTH_SHARE:
        misses.append(f"decoding reads at {decoding['share']:.0%} of a copy's rate")

    peak_mib = step["temper_peak_gpu_mib"]
    if peak_mib is not None and peak_mib > bench.workload.memory_gib * 1024:
        misses.append(f"Temper's step took {peak_mib} MiB")

    values = bench.outcomes.get("values", ABSENT).status
    if values == "failed":
        misses.append("the stage `values` failed")
    elif values != "passed":
        doubts.append("the values were not all checked")
    for tool in ("memcheck", "racecheck"):
        if bench.outcomes.get(tool, ABSENT).status == "failed":
            doubts.append(f"the stage `{tool}` failed")

    if bench.workload.rehearsal:
        doubts, misses = ["a rehearsal's times say nothing about a GPU"], []
    result = "missed" if misses else "undecided" if doubts else "met"
    return {"result": result, "reasons": misses + doubts, "step": step, "decoding": decoding}


def compare_kernels(bench: Bench) -> list[Row]:
    """Each of Temper's kernels, with its peers' seconds on the same shape."""
    theirs = bench.outcomes.get("peer_kernels", ABSENT).having("seconds")
    return [
        {key: value for key, value in row.items() if key not in ("status", "detail")}
        | {"peers": {each["peer"]: each["seconds"] for each in theirs if each["index"] == index}}
        for index, row in enumerate(bench.outcomes.get("kernels", ABSENT).having("operation"))
    ]


def _step(bench: Bench) -> Row:
    stage = bench.outcomes.get("step", ABSENT)
    steps = timed_steps(stage, bench.workload)
    ours = min(steps, key=lambda row: row["seconds"]["total"], default=None)
    learner, sampler = _fastest(bench, "learn_seconds"), _fastest(bench, "sample_seconds")
    theirs = learner["learn_seconds"] + sampler["sample_seconds"] if learner and sampler else None
    machine = bench.outcomes.get("machine", ABSENT).having("gpu")
    gpu: Row = machine[0]["gpu"] if machine else {}
    idle_mib = int(used) if (used := gpu.get("memory.used", "")).isdigit() else 0
    return {
        "ratio": theirs / ours["seconds"]["total"] if ours and theirs else None,
        "least_ratio": LEAST_STEP_RATIO,
        "temper_seconds": ours and ours["seconds"],
        "temper_logprob_gap": ours and ours.get("logprob_gap"),
        "temper_peak_gpu_mib": stage.peak_gpu_mib and stage.peak_gpu_mib - idle_mib,
        "peer": PEER,
        "peer_seconds": theirs,
        "peer_learner": learner,
        "peer_sampler": sampler,
        # One of these might have been faster.
        "peers_not_timed": [
            name
            for name, outcome in bench.outcomes.items()
            if name.startswith(("learner_", "sampler_"))
            and not outcome.having("learn_seconds")
            and not outcome.having("sample_seconds")
        ],
    }


def _fastest(bench: Bench, key: str) -> Row | None:
    rows = (
        {"stage": name, **row}
        for name, outcome in bench.outcomes.items()
        for row in outcome.having(key)
    )
    return min(rows, key=lambda row: row[key], default=None)


def _decoding(bench: Bench) -> Row:
    """At the most rows up to 32, and the shortest context."""
    stage = bench.outcomes.get("speed", ABSENT)
    timed = [row for row in stage.having("context") if 0 < row.get("rows", 0) <= DECODING_ROWS]
    row = min(timed, key=lambda row: (-row["rows"], row["context"]), default={})
    copy = next((row for row in stage.rows if row.get("check") == "bandwidth"), {})
    return {
        **{key: row.get(key) for key in ("share", "rows", "context", "seconds_per_token")},
        "least_share": LEAST_BANDWIDTH_SHARE,
        "copy_bytes_per_second": copy.get("bytes_per_second"),
    }
