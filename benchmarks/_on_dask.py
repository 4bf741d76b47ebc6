"""Runs a `kestrel` command with a Dask scheduler and a worker process of its own, on loopback."""

import sys

from distributed import LocalCluster

from kestrel.cli.main import main

if __name__ == "__main__":
    place = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, **place) as cluster:
        main([*sys.argv[1:], "--dask", cluster.scheduler_address])
