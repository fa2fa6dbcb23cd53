"""Runs a checker of open-r1's Codeforces, which takes three files and prints 1 to accept."""

import contextlib
import io
import sys

# The reader sets it again, after this file's text.
SCRIPT = ""


def without_blank_lines(text: str) -> str:
    return "".join(line + "\n" for line in text.splitlines() if line.strip())


def check(given: str, expected: str, output: str) -> bool:
    files = {
        "input.txt": given,
        "correct_output.txt": without_blank_lines(expected),
        "solution_output.txt": without_blank_lines(output),
    }
    for name, text in files.items():
        with open(name, "w", encoding="utf-8") as file:
            file.write(text)
    sys.argv = ["checker.py", *files]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            exec(SCRIPT, {"__name__": "__main__"})  # noqa: S102
        except SystemExit as stop:
            if stop.code:
                return False
    return printed.getvalue().strip() in ("1", "100")
