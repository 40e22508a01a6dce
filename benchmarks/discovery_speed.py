"""The speed of `discover`, beside an earlier release and SCAMPI, by channels and by threads.

    python benchmarks/discovery_speed.py [--baseline SRC] [--scampi PYTHON] [--vehicle FILE] [--threads N]

Every time is taken in a new process, after a warm-up. SCAMPI (GPL) needs an environment of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import print_table

import recurra

SEED = 1018
CASES = {
    "1,000,000 `buried`": {"kind": "buried", "length": 1_000_000, "patterns": 40},
    "150,000 `packed`": {"kind": "packed", "length": 150_000},
    "200,000 `buried`, six channels": {"kind": "buried", "length": 200_000, "patterns": 8, "channels": 6},
}
SCAMPI_LENGTH = 256

# These programs run under other releases or interpreters, and print one line of JSON last.
DISCOVER_PROGRAM = """
import json, sys, time, recurra
path, threads, *channels = sys.argv[1:]
recurra.discover(recurra.generate("buried", length=20_000).values)
data = recurra.read(path, channels, "time", "trip") if channels else recurra.read(path)
wall, cpu = time.perf_counter(), time.process_time()
patterns = recurra.discover(data, threads=int(threads))
times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
print(json.dumps(times | {"intervals": [pattern.intervals.tolist() for pattern in patterns]}))
"""
SCAMPI_PROGRAM = """
import json, os, sys, time, numpy
os.chdir(os.path.dirname(sys.argv[1]))  # SCAMPI writes a log to the working directory.
from scampi.scampi import SCAMPI
values, length = numpy.load(sys.argv[1])[:, 0], int(sys.argv[2])
for series in (values[:20_000], values):
    wall, cpu = time.perf_counter(), time.process_time()
    search = SCAMPI("buried", series, n_jobs=1, backend="scampi")
    search.fit_k_elbow(10, length, plot_elbows=False, plot_motifs_as_grid=False)
print(json.dumps({"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}))
"""


def run_program(python, program, *arguments, source=None):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | ({"PYTHONPATH": source} if source else {})
    command = [python, "-c", program, *map(str, arguments)]
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def run_discover(path, *channels, threads=1, source=None):
    return run_program(sys.executable, DISCOVER_PROGRAM, path, threads, *channels, source=source)


def compute_f1(result, truth):
    return recurra.score([np.array(intervals) for intervals in result["intervals"]], truth).f1


def iter_case_rows(arguments, directory):
    for index, (name, options) in enumerate(CASES.items()):
        generated = recurra.generate(**options, seed=SEED)
        np.save(path := directory / f"{index}.npy", generated.values)
        own = run_discover(path)
        yield name, "this checkout", own["cpu"], "", compute_f1(own, generated.truth)
        if arguments.baseline:
            old = run_discover(path, source=arguments.baseline)
            yield name, "baseline", old["cpu"], old["cpu"] / own["cpu"], compute_f1(old, generated.truth)
        if arguments.scampi and not index:
            peer = run_program(arguments.scampi, SCAMPI_PROGRAM, path, SCAMPI_LENGTH)
            yield name, f"SCAMPI, length {SCAMPI_LENGTH}", peer["cpu"], peer["cpu"] / own["cpu"], ""
        if arguments.threads:
            parallel = run_discover(path, threads=arguments.threads)
            label = f"{arguments.threads} threads, wall time"
            is_same = parallel["intervals"] == own["intervals"]
            yield (
                name,
                label,
                parallel["wall"],
                parallel["wall"] / own["wall"],
                "same" if is_same else "other",
            )


def iter_vehicle_rows(arguments):
    for label, source in [
        ("this checkout", None),
        *[("baseline", arguments.baseline)] * bool(arguments.baseline),
    ]:
        one, three = (
            run_discover(arguments.vehicle, *channels, source=source)["cpu"]
            for channels in (["speed"], ["speed", "rpm", "pedal"])
        )
        yield label, one, three, three / one


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--baseline", metavar="SRC", help="the src directory of an earlier release")
    parser.add_argument("--scampi", metavar="PYTHON", help="an interpreter that has scampi and psutil")
    parser.add_argument("--vehicle", metavar="FILE", help="a log with time, trip, speed, rpm and pedal")
    parser.add_argument("--threads", type=int, metavar="N", help="also run on this many threads")
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print_table(("input", "run", "CPU s", "ratio", "F1"), iter_case_rows(parsed, Path(temporary)))
    if parsed.vehicle:
        print_table(("vehicle log", "one channel, CPU s", "three, CPU s", "ratio"), iter_vehicle_rows(parsed))
