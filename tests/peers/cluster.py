"""A Ray cluster of two nodes on loopback, which lasts until stdin closes. Prints its address.

Usage: cluster.py FOLDER. The nodes have the resources `first` and `second`, and the second has two
GPUs, which Ray only counts. The token is that of RAY_AUTH_TOKEN.
"""

import json
import os
import socket
import sys
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


folder = Path(sys.argv[1])
# Even with usage stats off, Ray asks the metadata addresses which cloud it is in, unless it finds
# this file, and reports that they are off, unless it has nowhere to.
(folder / "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(
    HOME=str(folder),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="",
    # Ray then takes loopback for its address. Otherwise it looks for its route to a public host.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_TMPDIR=str(folder),
    RAY_AUTH_MODE="token",
    DASHBOARD_METRIC_PORT=str(free_port()),
    # On a busy machine, actors must not starve, or be taken for dead.
    RAY_worker_niceness="0",
    RAY_health_check_failure_threshold="30",
    RAY_raylet_start_wait_time_s="120",
    RAY_agent_register_timeout_ms="120000",
    RAY_memory_monitor_refresh_ms="0",
    RAY_enable_worker_prestart="0",
    RAY_prestart_worker_first_driver="0",
)

from ray.cluster_utils import Cluster

cluster = Cluster()
try:
    head = cluster.add_node(
        num_cpus=4,
        resources={"first": 8},
        include_dashboard=True,
        include_log_monitor=False,
        no_monitor=True,
        gcs_server_port=free_port(),
        dashboard_host="127.0.0.1",
        dashboard_port=free_port(),
        dashboard_agent_listen_port=free_port(),
    )
    cluster.add_node(
        num_cpus=4, num_gpus=2, resources={"second": 8}, dashboard_agent_listen_port=free_port()
    )
    print(json.dumps({"address": f"http://{head.webui_url}"}), flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
