"""The matrix profile under DTW: its speed against all pairs, and what it gains as a method.

python benchmarks/dtw_profile.py [speed] [quality]
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from timing import DATA_DIRECTORY, measure_cpu_seconds, print_table

import recurra

SAMPLE_COUNT, LENGTH, TIMED_WINDOWS = 20_000, 128, 2000
KINDS = {"packed": 10_000, "events": 10_000, "buried": 20_000}


def iter_inputs():
    noise = np.random.default_rng(18).normal(size=SAMPLE_COUNT)
    yield "random walk", noise.cumsum()
    yield "`buried`", recurra.generate("buried", length=SAMPLE_COUNT, seed=18).values[:SAMPLE_COUNT, 0]
    if (path := DATA_DIRECTORY / "vehicle.parquet").exists():
        yield "vehicle speed", pd.read_parquet(path)["speed"].dropna().to_numpy()[-SAMPLE_COUNT:]


def iter_speed_rows():
    """CPU seconds on one thread. All pairs are timed on `TIMED_WINDOWS` windows, and scaled up."""
    profile = partial(recurra.matrix_profile, length=LENGTH, threads=1)
    compare = partial(recurra.pairwise_distances, normalize=True, threads=1)
    for name, values in iter_inputs():
        windows = sliding_window_view(values, LENGTH)
        profile(values[:1000], measure="dtw"), compare(windows[:100])
        scale = (len(windows) / TIMED_WINDOWS) ** 2
        all_pairs = scale * measure_cpu_seconds(partial(compare, windows[:TIMED_WINDOWS]), 1)
        warped = measure_cpu_seconds(partial(profile, values, measure="dtw"), 1)
        yield name, measure_cpu_seconds(partial(profile, values)), warped, all_pairs, all_pairs / warped


def iter_quality_rows():
    """Means over two generated series of each kind, with lengths from 100 to 600."""
    discover = partial(recurra.discover, method="matrix-profile", min_length=100, max_length=600, threads=1)
    for kind, length in KINDS.items():
        results = {"euclidean": [], "dtw": []}
        for seed in (18, 19):
            dataset = recurra.generate(kind, length=length, seed=seed)
            for measure, rows in results.items():
                discover(dataset.values[:1500], measure=measure)
                start = time.process_time()
                score = recurra.score(discover(dataset.values, measure=measure), dataset)
                rows.append([np.mean(score.overlap), score.f1, time.process_time() - start])
        means = np.array([np.mean(rows, 0) for rows in results.values()]).T
        yield f"`{kind}`, {length:,}", *(f"{euclidean:.2f}, {warped:.2f}" for euclidean, warped in means)


if __name__ == "__main__":
    sections = sys.argv[1:] or ["speed", "quality"]
    if "speed" in sections:
        print_table(["input", "Euclidean, s", "DTW, s", "all pairs, s", "ratio"], iter_speed_rows())
    if "quality" in sections:
        print_table(["Euclidean, DTW", "overlap", "F1", "CPU s"], iter_quality_rows())
