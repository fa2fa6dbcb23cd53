"""The stages that use NVIDIA's tools: nvidia-smi, compute-sanitizer and ncu."""

import csv
import os
import platform
import shutil
import subprocess
from pathlib import Path

from processes import Bench, Outcome, Row, nvidia_smi
from temper_stages import checked, doctor, measuring

GPU_FIELDS = ("name", "driver_version", "compute_cap", "memory.total", "memory.used")
KERNELS = "^(product|flash_forward|flash_query_gradient|flash_key_gradient|merge_splits)"
STALLS = ("long_scoreboard", "short_scoreboard", "barrier", "math_pipe_throttle", "mio_throttle")
METRICS = (
    "gpu__time_duration.sum",
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "sm__warps_active.avg.pct_of_peak_sustained_active",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "launch__registers_per_thread",
    *(f"smsp__average_warps_issue_stalled_{why}_per_issue_active.ratio" for why in STALLS),
)
# What the tools print where the machine does not let them work, as under gVisor.
REFUSALS = ("Device not supported", "Failed to initialize the profiler", "ERR_NVGPUCTRPERM")
FINDINGS = ("========= Invalid ", "Error: Race reported")
IMPORT_SECONDS = 5


def machine(bench: Bench) -> Outcome:
    outcome = bench.run([bench.temper, "--version"])
    row: Row = {
        "temper": outcome.log,
        "system": platform.platform(),
        "python": platform.python_version(),
        "cores": len(os.sched_getaffinity(0)),
        "gpu": None,
    }
    if query := nvidia_smi(",".join(GPU_FIELDS)):
        queried = bench.run(query)
        if queried.status == "passed":
            row["gpu"] = dict(zip(GPU_FIELDS, queried.log.split(", "), strict=False))
        outcome.log = queried.log
    outcome.rows = [row]
    return outcome


def sanitizer(tool: str, bench: Bench) -> Outcome:
    program = _find("compute-sanitizer")
    if program is None:
        return Outcome("skipped", "compute-sanitizer is not installed")
    # Probing for what the driver supports makes calls that fail, and are no fault.
    flags = ["--tool", tool, "--error-exitcode=9", "--print-limit=10", "--report-api-errors=no"]
    outcome = bench.run([program, *flags, *doctor(bench, "kernels"), "--case=small"])
    if refusal := _refusal(bench, outcome):
        return refusal
    if outcome.status == "timed_out" and any(text in outcome.log for text in FINDINGS):
        outcome.status, outcome.reason = "failed", "it found errors before its time ran out"
    summaries = [line.strip("= ") for line in outcome.log.splitlines() if " SUMMARY: " in line]
    if summaries and outcome.status == "failed":
        outcome.reason = f"{outcome.reason}; {summaries[-1]}"
    return checked(outcome, "gap").require(bool(summaries), "the sanitizer printed no summary")


def counters(bench: Bench) -> Outcome:
    """Hardware counters of one launch of each kernel and grid, the slowest first."""
    program = _find("ncu")
    if program is None:
        return Outcome("skipped", "ncu is not installed")
    report = bench.scratch / "kernels.ncu-rep"
    flags = [
        # By default it would lock the GPU's clocks.
        "--clock-control=none",
        f"--kernel-name=regex:{KERNELS}",
        "--filter-mode=per-launch-config",
        "--launch-count=1",
        f"--metrics={','.join(METRICS)}",
        f"--export={report}",
    ]
    bench.stage_deadline -= IMPORT_SECONDS
    outcome = bench.run([program, *flags, *measuring(bench, "profile")])
    if refusal := _refusal(bench, outcome):
        return refusal
    # The doctor's own timings mean nothing under a profiler.
    outcome.rows = _launches(program, report) if report.exists() else []
    return outcome.require(bool(outcome.rows), "ncu profiled no kernel")


def _launches(program: str, report: Path) -> list[Row]:
    command = [program, f"--import={report}", "--csv", "--page=raw", "--print-units=base"]
    printed = subprocess.run(
        command, capture_output=True, text=True, timeout=IMPORT_SECONDS, check=False
    )
    table = csv.DictReader(line for line in printed.stdout.splitlines() if line.startswith('"'))
    rows: list[Row] = [
        {"kernel": line["Kernel Name"], "grid": line["Grid Size"], "block": line["Block Size"]}
        | {metric: _number(line.get(metric, "")) for metric in METRICS}
        # The line of units has no id.
        for line in table
        if line["ID"]
    ]
    return sorted(rows, key=lambda row: -(row[METRICS[0]] or 0))


def _number(text: str) -> float | None:
    digits = text.replace(",", "")
    return float(digits) if digits[:1].isdigit() else None


def _find(name: str) -> str | None:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    return shutil.which(name) or shutil.which(name, path=f"{toolkit}/bin")


def _refusal(bench: Bench, outcome: Outcome) -> Outcome | None:
    reason = next((f"the tool says: {text}" for text in REFUSALS if text in outcome.log), None)
    if bench.workload.rehearsal and reason is None:
        reason = "the tool cannot see an emulated GPU"
    return Outcome("skipped", reason, command=outcome.command, log=outcome.log) if reason else None
