"""Time and memory measurement, and table output, for all benchmarks."""

import gc
import multiprocessing
import os
import resource
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

DATA_DIRECTORY = Path(os.environ.get("RECURRA_DATA", "data"))
"""The directory of the files that docs/public-data.md describes."""


def measure_seconds(job, repeats=3, clock=time.perf_counter):
    """The minimum time of `job()`. Warm it up first, on a small input, so that compiling is left out."""
    return min(timeit.repeat(job, "gc.enable()", clock, repeats, number=1, globals={"gc": gc}))


def measure_cpu_seconds(job, repeats=3):
    """The minimum CPU time of `job()`, which other work on the machine hardly changes."""
    return measure_seconds(job, repeats, time.process_time)


def _run_and_get_peak_memory(job, arguments):
    result = job(*arguments)
    status = Path("/proc/self/status")
    if status.exists():  # On Linux ru_maxrss starts at the parent's peak; VmHWM does not.
        return result, int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e6
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )


def run_in_fresh_process(job, *arguments):
    """Return `job(*arguments)` and the peak memory, in GB, of a new process that ran only that."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_and_get_peak_memory, job, arguments).result()


def print_table(header, rows):
    """Print a Markdown table, each row as soon as it is there."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
