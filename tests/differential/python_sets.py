"""The Python sets, each with its own harness or a plain run."""

import os
import sys
import threading

from evalplus.data.mbpp import mbpp_deserialize_inputs
from evalplus.eval import PASS, untrusted_check
from evalplus.eval._special_oracle import MBPP_OUTPUT_NOT_NONE_TASKS
from evalplus.gen.util import trusted_exec
from sets import Problem, TaskSet, succeeds

# Temper fixes the order of sets in the same way.
os.environ["PYTHONHASHSEED"] = "0"


def runs(program, seconds):
    return succeeds({"main.py": program}, [sys.executable, "-S", "main.py"], seconds=seconds)


class HumanEvalPlus(TaskSet):
    """EvalPlus's own file, checked by the `evalplus` package."""

    name, dataset = "humaneval+", "humaneval"
    # EvalPlus forks, which other threads must not disturb.
    lock = threading.Lock()
    latest = None, None

    def problems(self):
        rows = self.rows()
        return [Problem(r["task_id"], r, r["canonical_solution"], r["prompt"]) for r in rows]

    def inputs(self, row, key):
        return row[key]

    def truth(self, row):
        """For the first inputs and the added ones: those, their outputs, and their times."""
        if self.latest[0] is not row:
            code, name = row["prompt"] + row["canonical_solution"], row["entry_point"]
            takes_any = self.dataset == "mbpp" and name in MBPP_OUTPUT_NOT_NONE_TASKS
            parts = [self.inputs(row, key) for key in ("base_input", "plus_input")]
            truth = [(each, *trusted_exec(code, each, name, True, takes_any)) for each in parts]
            self.latest = row, truth
        return self.latest[1]

    def passes(self, completion):
        row = completion.problem.row
        with self.lock:
            for inputs, outputs, seconds in self.truth(row):
                given = self.dataset, completion.code, inputs, row["entry_point"], outputs
                if untrusted_check(*given, row["atol"], seconds, fast_check=True)[0] != PASS:
                    return False
        return True


class MbppPlus(HumanEvalPlus):
    name, dataset = "mbpp+", "mbpp"

    def inputs(self, row, key):
        return mbpp_deserialize_inputs(row["task_id"], row[key])


class MbxpPython(TaskSet):
    name = "mbxp-python"

    def problems(self):
        rows = self.rows()
        return [Problem(r["task_id"], r, r["canonical_solution"], r["prompt"]) for r in rows]

    def passes(self, completion):
        row = completion.problem.row
        return runs(f"{completion.code}\n{row['test']}\ncheck({row['entry_point']})\n", seconds=3)


class LeetCode(TaskSet):
    name = "leetcode"

    def problems(self):
        return [Problem(row["task_id"], row, row["completion"]) for row in self.rows()]

    def passes(self, completion, seconds=10):
        row = completion.problem.row
        program = (
            f"{row['prompt']}\n{completion.code}\n{row['test']}\ncheck({row['entry_point']})\n"
        )
        return succeeds({"main.py": program}, [sys.executable, "main.py"], seconds=seconds)

    def excuse(self, completion, verdict):
        is_slow = completion.kind == "reference" and verdict["status"] == "ok"
        if is_slow and self.passes(completion, seconds=120):
            return "the reference needs more than 10 s, and Temper's limit follows the reference"
        return None


class KodCode(TaskSet):
    name = "kodcode"

    def problems(self):
        rows = {}
        # Temper numbers a repeated id.
        for row in self.rows():
            rows.setdefault(row["question_id"], row)
        return [Problem(name, row, row["solution"]) for name, row in rows.items()]

    def passes(self, completion):
        # Its pipeline writes this line before every test file.
        tests = "from solution import *\n\n" + completion.problem.row["test_code"]
        files = {"solution.py": completion.code, "test_solution.py": tests}
        return succeeds(files, [sys.executable, "-m", "pytest", "-qx"], seconds=30)


SETS = [HumanEvalPlus, MbppPlus, MbxpPython, LeetCode, KodCode]
