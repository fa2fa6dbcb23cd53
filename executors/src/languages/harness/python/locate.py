"""Prints where this interpreter really is, and what it must be able to read.

It runs outside the sandbox, on versions too old to be used as well.
"""

import sys

# The working folder may hold a `json.py`.
sys.path[:] = [folder for folder in sys.path if folder]

# Every sandbox can read these, and they hold thousands of libraries.
SYSTEM = ("/usr/lib", "/usr/local/lib")


def main() -> None:
    import json
    import os
    import sysconfig

    # A virtual environment adds only packages, and completions get none of the trainer's.
    executable = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    readable = {executable, *sys.path}
    # Shared libraries are named one by one: the prefix may be `~/.local`, or the home folder.
    for folder in {sysconfig.get_config_var("LIBDIR"), os.path.join(sys.base_prefix, "lib")}:
        if folder and os.path.isdir(folder) and not folder.startswith(SYSTEM):
            names = [name for name in os.listdir(folder) if ".so" in name]
            readable.update(os.path.join(folder, name) for name in names)
    paths = sorted({os.path.realpath(path) for path in readable if os.path.exists(path)})
    modules = sorted(getattr(sys, "stdlib_module_names", ()))
    found = {"version": sys.version_info[:3], "executable": executable, "readable": paths}
    print(json.dumps({**found, "modules": modules}))


main()
