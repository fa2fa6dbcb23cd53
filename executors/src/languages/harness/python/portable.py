"""Runs the harness from its source, where no bytecode of ours can be kept."""

import __future__

import json
import os
import sys
from importlib.machinery import PathFinder

# The program that started this one may have had that name.
os.replace("answer.py", "main.py")
with open("harness.json", encoding="utf-8") as file:
    sources = json.load(file)
# The harness seeds `random` as the last finder loads it. `site` may have loaded it already, or
# added finders.
sys.modules.pop("random", None)
sys.meta_path.sort(key=lambda finder: finder is PathFinder)
for name, text in sources:
    module = sys.modules[name] = type(sys)(name)
    code = compile(text, name, "exec", __future__.annotations.compiler_flag)
    exec(code, vars(module))  # noqa: S102
module.main()
