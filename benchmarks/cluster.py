"""Fit 3·10⁸ events from Parquet on two workers of 1 GB each: python benchmarks/cluster.py [EVENTS]"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster, get_task_stream
from timing import MIXTURE, RANGE, START, fastest, hardware, mixture_events

import keenfit as kf

PER_FILE = 5_000_000


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # ru_maxrss would count the process that this one was started from
        return next(int(line.split()[1]) for line in status.read_text().splitlines() if "VmHWM" in line) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main(count):
    files = -(-count // PER_FILE)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "memory_limit": "1GB",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with tempfile.TemporaryDirectory() as folder, LocalCluster(**options) as cluster, Client(cluster) as client:
        for k in range(files):
            table = pa.table({"mass": mixture_events(PER_FILE, k)})
            pq.write_table(table, Path(folder, f"{k:04}.parquet"), use_dictionary=False)
        events, began = dd.read_parquet(folder)["mass"], time.perf_counter()
        with get_task_stream() as stream:
            cost = kf.Unbinned(MIXTURE, events, range=RANGE)
            result = kf.fit(cost, start=START)
        elapsed = time.perf_counter() - began
        pieces = cost.terms[0].data.partitions.count
        passes = sum("_run" in str(task["key"]) for task in stream.data) / pieces
        one_pass = fastest(lambda: kf.fit(cost, fixed=result.values), 0, 1)[1]
        print(hardware())
        for name, truth in {"z": 0.5, "mu": 1, "sigma": 0.1, "tau": 1}.items():
            print(f"{name} = {result.values[name]:.6f} ± {result.errors[name]:.6f} (drawn at {truth})")
        print(f"{cost.extent.size:,} events in {pieces} partitions: {elapsed:.1f} s, {passes:.0f} passes")
        print(f"One pass: {one_pass:.2f} s, or {2e9 * one_pass / cost.extent.size:.1f} ns an event on one core")
        print(f"Peak memory of the workers: {', '.join(f'{mb:.0f} MB' for mb in client.run(peak_megabytes).values())}")


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if sys.argv[1:] else 300_000_000)
