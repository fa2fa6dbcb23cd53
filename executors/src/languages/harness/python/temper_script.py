"""Runs the completion as `python main.py` would."""

import sys

import temper_completion as completion


def main() -> None:
    completion.prepare()
    names = completion.new_module("__main__", completion.compile_preamble())
    completion.report("started")
    code = completion.inspect(None)
    try:
        exec(code, names)  # noqa: S102
    except Exception as error:  # noqa: BLE001
        # The first frame is ours.
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
