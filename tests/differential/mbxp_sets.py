"""MBXP's other languages. As in mxeval, the program is the prompt, the completion and the test.

`g++`, `go`, `node`, `npm` and `dotnet` must be on PATH. For C#, `COMPARE_NET_OBJECTS` names the DLL
of that package, which is in mxeval's `resources/eval_csproj.zip`. The Go rows have no references,
so that set needs `--samples`.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from sets import Problem, TaskSet, succeeds

SECONDS = 15


class Mbxp(TaskSet):
    key = "completion"

    def __init__(self, path):
        super().__init__(path)
        self.kept = tempfile.TemporaryDirectory()
        self.folder = Path(self.kept.name)

    def problems(self):
        return [Problem(row["task_id"], row, row["canonical_solution"]) for row in self.rows()]

    def passes(self, completion):
        row = completion.problem.row
        return self.runs(row["prompt"] + completion.code + row["test"])

    def runs(self, program):
        raise NotImplementedError


class JavaScript(Mbxp):
    name = "mbxp-js"

    def __init__(self, path):
        super().__init__(path)
        subprocess.run(
            ["npm", "install", "--silent", "--prefix", self.folder, "lodash"], check=True
        )

    def runs(self, program):
        command = ["env", f"NODE_PATH={self.folder}/node_modules", "node", "main.js"]
        return succeeds({"main.js": program}, command, seconds=SECONDS)


class Cpp(Mbxp):
    name = "mbxp-cpp"

    def __init__(self, path):
        super().__init__(path)
        # Every prompt starts with this header, and g++ finds the compiled one first.
        (self.folder / "bits").mkdir()
        (self.folder / "all.h").write_text("#include <bits/stdc++.h>")
        subprocess.run(["g++", "all.h", "-o", "bits/stdc++.h.gch"], cwd=self.folder, check=True)

    def runs(self, program):
        build = ["g++", "-I", self.folder, "main.cpp", "-o", "main"]
        return succeeds({"main.cpp": program}, build, ["./main"], seconds=SECONDS)


class Go(Mbxp):
    name = "mbxp-go"
    packages = ("bytes", "container/heap", "fmt", "math", "regexp", "sort", "strconv", "strings")

    def runs(self, program):
        return succeeds({"main.go": program}, ["go", "run", "main.go"], seconds=SECONDS)

    def excuse(self, completion, verdict):
        """Runs it again with just the imports that it uses."""
        row = completion.problem.row
        head, rest = row["prompt"].split("\n)\n", 1)
        rest += completion.code + row["test"]
        code = re.sub(r"//.*", "", rest)
        known = {*self.packages, *re.findall(r'"(.+)"', head)}
        used = [path for path in known if re.search(rf"\b{path.split('/')[-1]}\.", code)]
        imports = "".join(f'import "{path}"\n' for path in used)
        if verdict["status"] == "ok" and self.runs(f"package main\n{imports}{rest}"):
            return "the prompt fixes the imports, and Go refuses one that is unused or missing"
        return None


class CSharp(Mbxp):
    """The compiler that `dotnet build` would call, with the settings of mxeval's project."""

    name = "mbxp-csharp"
    implicit = ("", ".Collections.Generic", ".IO", ".Linq", ".Threading", ".Threading.Tasks")

    def __init__(self, path):
        super().__init__(path)
        root = Path(shutil.which("dotnet")).resolve().parent
        self.library = os.environ["COMPARE_NET_OBJECTS"]
        framework = root.glob("packs/Microsoft.NETCore.App.Ref/8.*/ref/*/*.dll")
        compiler = next(root.glob("sdk/8.*/Roslyn/bincore/csc.dll"))
        # A shared compiler stays loaded, until it has been idle for ten seconds.
        self.build = ["dotnet", compiler, "-shared", "-keepalive:10", "-d:DEBUG", "-out:main.dll"]
        self.build += [f"-r:{file}" for file in (*framework, self.library)]

    def runs(self, program):
        framework = {"name": "Microsoft.NETCore.App", "version": "8.0.0"}
        files = {
            "main.cs": program,
            "usings.cs": "".join(f"global using System{name};" for name in self.implicit),
            "main.runtimeconfig.json": json.dumps({"runtimeOptions": {"framework": framework}}),
        }
        build, copy = [*self.build, "main.cs", "usings.cs"], ["cp", self.library, "."]
        return succeeds(files, build, copy, ["dotnet", "main.dll"], seconds=SECONDS)


SETS = [JavaScript, Cpp, Go, CSharp]
