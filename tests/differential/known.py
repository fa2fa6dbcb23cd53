"""The differences that are a cheat, or a defect in a set's data or in its harness."""

# The tasks of each set on which the two sides may differ, by the reason.
DEFECTS = {
    "humaneval+": {
        "EvalPlus 0.3.1 does not count a right root, and so fails every completion": [
            "HumanEval/32"
        ],
    },
    "mbxp-python": {
        "the function is named `check`, so the test's own `check` replaces it": [
            *("MBPP/56", "MBPP/349", "MBPP/899", "MBPP/967"),
        ],
    },
    "mbxp-js": {"the reference calls a function that only the test defines": ["MBJSP/243"]},
}


def explanation(set_name, completion, verdict):
    if verdict["status"] == "fault":
        return None
    reasons = DEFECTS.get(set_name, {})
    return next((reason for reason, ids in reasons.items() if completion.problem.id in ids), None)
