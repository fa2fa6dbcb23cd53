"""Prints the scalars that TensorBoard shows for one run, as {tag: [[step, value], ...]}.

Usage: scalars.py LOGDIR, where LOGDIR is the folder of the event files, or has just one such folder
below it. JSON has no NaN or infinity, so they are the strings "NaN", "Infinity" and "-Infinity".
scripts/peers.sh installs the packages.
"""

import json
import math
import sys

from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.scalar.metadata import PLUGIN_NAME


def main(logdir: str) -> None:
    # As the server's Python loader, except that a size of 0 keeps every point and not a sample.
    events = EventMultiplexer(tensor_size_guidance={PLUGIN_NAME: 0}, purge_orphaned_data=True)
    events.AddRunsFromDirectory(logdir)
    events.Reload()
    runs = sorted(events.Runs())
    if len(runs) != 1:
        sys.exit(f"Expected one run in {logdir}, and TensorBoard finds {runs}.")
    scalars = MultiplexerDataProvider(events, logdir).read_scalars(
        RequestContext(), experiment_id="", plugin_name=PLUGIN_NAME, downsample=sys.maxsize
    )
    series = {
        tag: [[p.step, p.value if math.isfinite(p.value) else json.dumps(p.value)] for p in points]
        for tag, points in scalars.get(runs[0], {}).items()
    }
    print(json.dumps(series, sort_keys=True))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
