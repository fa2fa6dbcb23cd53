"""Asks a worker through SandboxFusion's own client, and through verl's. Prints what they made of it.

The argument is the worker's URL, with the token as its password.
"""

import base64
import importlib.util
import json
import sys

from sandbox_fusion import RunCodeRequest, SummaryMapping, run_code, summary_run_code_result

URL = sys.argv[1]

# Importing `verl` itself would need torch and Ray.
verl = importlib.util.find_spec("verl")
assert verl and verl.submodule_search_locations
sys.path.append(f"{verl.submodule_search_locations[0]}/utils/reward_score")
spec = importlib.util.spec_from_file_location(
    "scoring", f"{sys.path[-1]}/sandbox_fusion/__init__.py"
)
sys.path.pop()
assert spec and spec.loader
scoring = sys.modules["scoring"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(scoring)


def summary(language: str, code: str, **more: object) -> str:
    names = ["Success", "Failed", "CompileFailed", "CompileTimeout", "RunFailed", "RunTimeout"]
    reply = run_code(RunCodeRequest(language=language, code=code, **more), URL, max_attempts=1)
    return str(summary_run_code_result(reply, SummaryMapping(**{name: name for name in names})))


def results(language: str, code: str, timeout: int = 60) -> object:
    cases = {"inputs": ["1 2"], "outputs": ["3"]}
    return scoring.check_correctness(f"{URL}/run_code", cases, code, timeout, 1024, language)[0][0]


def score(code: str, **cases: object) -> object:
    return scoring.compute_score(f"{URL}/run_code", None, 1024, f"```python\n{code}\n```", cases)[0]


copy = RunCodeRequest(
    language="python",
    code="open('out', 'w').write(open('in').read().upper())",
    files={"in": base64.b64encode(b"abc").decode()},
    fetch_files=["out"],
)
found = {
    "summaries": [
        summary("python", "print(1)"),
        summary("python", "1 / 0"),
        summary("python", "import time; time.sleep(60)", run_timeout=0.2),
        summary("cpp", "int main() { x; }", compile_timeout=120),
    ],
    "fetched": base64.b64decode(run_code(copy, URL, max_attempts=1).files["out"]).decode(),
    "results": [
        results("python", "print(sum(map(int, input().split())))"),
        results("python", "print(4)"),
        results("python", "raise SystemExit(3)"),
        results("python", "import time; time.sleep(60)", timeout=1),
        results("cpp", "int main() { x; }"),
    ],
    "scores": [
        score("print(input())", inputs=["1", "2"], outputs=["1", "3"]),
        score("def add(a, b): return a + b", inputs=["1\n2"], outputs=["3"], fn_name="add"),
        score("def one(): return 1", assert_case=["assert one() == 1", "assert one() == 2"]),
    ],
}
print(json.dumps(found))
