"""Discovery on generated fleets: time, memory and F1 by size, and what Dask costs.

    python benchmarks/scaling.py PART...

`make` only writes the fleets, which are kept in the temporary directory. `10` and `100`, or any other number,
search that many million samples on two threads, within 4 GB. `dask` searches the first of those sizes on one
worker and on two.
"""

import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table, run_in_fresh_process

import recurra
from recurra.methods.elastic_blocks.sketches import MAX_BATCH_BLOCKS
from recurra.runtime.dask_backend import connect_client
from recurra.runtime.executor import ExecutionContext

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from planted_fleets import build_truth_table, generate_fleet

ROWS, COMMON, EVERY, RARE_PER_MILLION = 100_000, 10, 20_000, 1
MEMORY = "4GB"


def prepare_fleet(millions):
    """The directory of a fleet, and its truth: Parquet files of 100,000 rows at 10 Hz."""
    directory = Path(tempfile.gettempdir(), "recurra-fleets", str(millions))
    if not (truth := directory.with_suffix(".csv")).exists():
        directory.mkdir(parents=True, exist_ok=True)
        names, truths = [f"trip-{index:04}" for index in range(10 * millions)], []
        generated = generate_fleet(
            len(names), ROWS, common=COMMON, every=EVERY, rare=RARE_PER_MILLION * millions, seed=millions
        )
        for day, (name, (values, file_truth)) in enumerate(zip(names, generated, strict=True)):
            times = np.datetime64("2020-01-01", "ms") + 86_400_000 * day + 100 * np.arange(ROWS)
            pd.DataFrame({"time": times, "speed": values.astype(np.float32)}).to_parquet(
                directory / f"{name}.parquet"
            )
            truths.append(file_truth)
        pd.DataFrame(build_truth_table(truths, names)).to_csv(truth, index=False)
    return directory, pd.read_csv(truth)


def run_warm_up(directory):
    """Load the libraries and the kernels, so that no timed run does."""
    from recurra.methods.elastic_blocks import sketches

    log = recurra.read(min(directory.iterdir()))
    recurra.match(log, recurra.discover(recurra.generate(length=20_000).values, threads=1), threads=1)
    sketches.find_closest_pairs(np.zeros(4, sketches.SKETCH_DTYPE), 1, None)


def run_on_threads(millions):
    directory, truth = prepare_fleet(millions)
    run_warm_up(directory)
    start_time = time.perf_counter()
    patterns = recurra.discover(directory, threads=2, memory=MEMORY, progress=True)
    seconds = time.perf_counter() - start_time
    score = recurra.score(patterns, truth)
    rare = [row for row in score.recoveries if int(row.pattern) >= COMMON]
    hits, found_count = (
        sum(row.hits for row in rare),
        sum(len(patterns.numbered(row.match)) for row in rare if row.hits),
    )
    found = f"{sum(row.hits > 1 for row in rare)} of {len(rare)}"
    return (
        seconds,
        score.f1,
        2 * hits / (found_count + sum(row.occurrences for row in rare)),
        found,
        patterns.to_frame(),
    )


def run_on_dask(millions, workers):
    """The seconds, those outside the steps that have several tasks, the bytes on loopback, and the result."""
    import psutil

    directory, parallel_seconds, original_map = prepare_fleet(millions)[0], [], ExecutionContext.map

    def map_with_timing(self, function, tasks, *arguments, **options):
        start_time = time.perf_counter()
        results = list(original_map(self, function, tasks, *arguments, **options))
        parallel_seconds.append((time.perf_counter() - start_time) * (len(tasks) > 1))
        return iter(results)

    def count_loopback_bytes():
        counters = psutil.net_io_counters(pernic=True)
        return sum(item.bytes_sent for name, item in counters.items() if name.startswith("lo"))

    run_warm_up(directory)
    with connect_client(None, workers, 1) as client:
        client.run(run_warm_up, directory)
        ExecutionContext.map, before, start_time = (
            map_with_timing,
            count_loopback_bytes(),
            time.perf_counter(),
        )
        patterns = recurra.discover(directory, client=client, memory=MEMORY)
        seconds, ExecutionContext.map = time.perf_counter() - start_time, original_map
        return seconds, seconds - sum(parallel_seconds), count_loopback_bytes() - before, patterns.to_frame()


def print_sizes_table(sizes, results):
    def iter_rows():
        for millions in sizes:
            (seconds, f1, rare_f1, found, frame), peak = run_in_fresh_process(run_on_threads, millions)
            results[millions] = seconds, frame
            ratio = seconds / results[sizes[0]][0]
            yield f"{millions} million", 10 * millions, round(seconds), ratio, peak, f1, rare_f1, found

    header = [
        "samples",
        "files",
        "seconds",
        "ratio",
        "peak GB",
        "F1",
        "F1, five occurrences",
        "such patterns found",
    ]
    print_table(header, iter_rows())


def print_dask_table(millions, threads):
    runs = {workers: run_on_dask(millions, workers) for workers in (1, 2)}
    one_worker, two_workers, samples = runs[1], runs[2], millions * 1e6
    rows = [
        ("one worker, seconds", one_worker[0]),
        ("two workers, seconds", two_workers[0]),
        ("speed-up", one_worker[0] / two_workers[0]),
    ]
    if threads:
        rows += [("two workers over two threads", two_workers[0] / threads[0])]
        rows += [("same result as on threads", all(run[3].equals(threads[1]) for run in runs.values()))]
    serial, bytes_per_sample = one_worker[1] / one_worker[0], two_workers[2] / samples
    rows += [("serial fraction", f"{serial:.2%}"), ("bytes moved per sample", bytes_per_sample)]
    # Each round of blocks takes whole waves of the workers, and all bytes cross one link of 1 Gbit/s.
    single_worker_seconds, waves = (
        one_worker[0] * 1e10 / samples,
        math.ceil(MAX_BATCH_BLOCKS / 100) / MAX_BATCH_BLOCKS,
    )
    minutes = (single_worker_seconds * (serial + (1 - serial) * waves) + bytes_per_sample * 1e10 / 125e6) / 60
    print_table(
        [f"{millions} million samples", "figure"],
        [*rows, ("estimate: 10 billion on 100 workers, minutes", round(minutes))],
    )


if __name__ == "__main__":
    parts = sys.argv[1:] or ["10", "100", "dask"]
    sizes, results = [int(part) for part in parts if part.isdecimal()], {}
    for millions in sizes or [10]:
        prepare_fleet(millions)
    if "make" not in parts:
        if sizes:
            print_sizes_table(sizes, results)
        if "dask" in parts:
            print_dask_table(first := (sizes or [10])[0], results.get(first))
