"""The GPU against all CPU cores and STUMPY. It needs an NVIDIA GPU and the extras cuda and torch.

python benchmarks/gpu.py [compilation] [profile] [distances] [crossmatch] [methods] [autoencoder] [stumpy]

Each row gives the largest difference between the results of the two devices.
"""

import os
import sys
import time
from functools import partial

import numpy as np
from timing import print_table

import recurra

HEADER = ["job", f"CPU, {os.cpu_count()} threads, s", "GPU, s", "ratio", "difference"]


def generate_walk(*shape):
    return np.random.default_rng(18).normal(size=shape).cumsum(0)


def time_call(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def compare_devices(name, function, values, warm_up_rows=3000):
    """A row of the table. `function(values, device=)` returns an array; compilation is left out."""
    for device in ("cpu", "cuda"):
        function(values[:warm_up_rows], device=device)
    expected, cpu_seconds = time_call(function, values, device="cpu")
    actual, gpu_seconds = time_call(function, values, device="cuda")
    is_comparable = actual.shape == expected.shape
    difference = float(abs(actual - expected).max(initial=0)) if is_comparable else "other shape"
    return name, cpu_seconds, gpu_seconds, cpu_seconds / gpu_seconds, difference


def compute_profile(values, length=256, **options):
    return recurra.matrix_profile(values, length, **options).top_distances


def compute_matches(values, **options):
    return recurra.crossmatch(values, min_length=100, **options).to_frame().to_numpy(float)


def compute_intervals(values, method, **options):
    patterns = recurra.discover(values, method, min_length=100, max_length=600, **options)
    return np.concatenate([np.empty((0, 2)), *(pattern.intervals for pattern in patterns)])


def iter_compilation():
    """Each job's first call in a process, on a small input. Run this section first."""
    values = generate_walk(3000)
    for name, function in {
        "`matrix_profile`": partial(compute_profile, values),
        "`matrix_profile`, DTW": partial(compute_profile, values, measure="dtw"),
        "`pairwise_distances`": partial(recurra.pairwise_distances, values.reshape(30, 100)),
        "`crossmatch`": partial(compute_matches, values),
    }.items():
        yield f"first {name}", time_call(function)[1], time_call(function, device="cuda")[1], "", ""


def iter_profile():
    walk, buried = generate_walk(1_000_000), recurra.generate("buried", length=100_000, seed=18).values
    warped = partial(compute_profile, length=128, measure="dtw")
    yield compare_devices("`matrix_profile`, 100,000", compute_profile, walk[:100_000])
    yield compare_devices("`matrix_profile`, 1,000,000", compute_profile, walk)
    yield compare_devices("300,000, `k=5`", partial(compute_profile, k=5), walk[:300_000])
    yield compare_devices("300,000, 3 channels", compute_profile, generate_walk(300_000, 3))
    yield compare_devices("DTW, 20,000 `buried`", warped, buried[:20_000])
    yield compare_devices("DTW, 100,000 `buried`", warped, buried)
    yield compare_devices("DTW, 20,000 of white noise", warped, np.diff(walk[:20_001]))


def iter_distances():
    for count, length, channels, measure in [
        (5000, 250, 1, "dtw"),
        (2000, 250, 12, "dtw"),
        (5000, 250, 1, "euclidean"),
    ]:
        rows = generate_walk(length, count, channels).transpose(1, 0, 2)
        name = f"`pairwise_distances`, {measure}, {count:,} x {length} x {channels}"
        yield compare_devices(name, partial(recurra.pairwise_distances, measure=measure), rows, 100)


def iter_crossmatch():
    buried = recurra.generate("buried", length=300_000, seed=18).values
    yield compare_devices("`crossmatch`, 100,000 `buried`", compute_matches, buried[:100_000])
    yield compare_devices("`crossmatch`, 300,000 `buried`", compute_matches, buried)
    channels = recurra.generate(length=50_000, channels=3, seed=18).values
    yield compare_devices("`crossmatch`, 50,000, 3 channels", compute_matches, channels)


def iter_methods():
    values = recurra.generate(length=100_000, seed=18).values
    for method, options in [("dtw", {}), ("matrix-profile", {}), ("matrix-profile", {"measure": "dtw"})]:
        name = " ".join([f"`discover`, 100,000, {method}", *options.values()])
        yield compare_devices(name, partial(compute_intervals, method=method, **options), values)


def iter_autoencoder():
    """Rounding makes the two devices learn different filters, so the rows give F1 and repeatability."""
    for seed, channels in [(18, 1), (19, 1), (20, 3)]:
        dataset = recurra.generate(length=50_000, channels=channels, seed=seed)
        run = partial(
            time_call, recurra.discover, dataset.values, "autoencoder", min_length=100, max_length=600
        )
        if seed == 18:
            run(device="cpu", epochs=1), run(device="cuda", epochs=1)
        (cpu, cpu_seconds), (gpu, gpu_seconds), (again, _) = (
            run(device=name) for name in ("cpu", "cuda", "cuda")
        )
        scores = " and ".join(f"{recurra.score(patterns, dataset).f1:.2f}" for patterns in (cpu, gpu))
        is_repeatable = [pattern.score for pattern in gpu] == [pattern.score for pattern in again]
        name, note = (
            f"autoencoder, seed {seed}, {channels} channels",
            f"F1 {scores}; repeats: {is_repeatable}",
        )
        yield name, cpu_seconds, gpu_seconds, cpu_seconds / gpu_seconds, note


def iter_stumpy():
    """The first column of times is that of `stumpy.gpu_stump`."""
    walk = generate_walk(1_000_000)
    compute_profile(walk[:3000], device="cuda")
    import stumpy  # After Recurra, which makes numba-cuda work with NumPy 2.5.

    stumpy.gpu_stump(walk[:3000], 256)
    actual, seconds = time_call(compute_profile, walk, device="cuda")
    expected, peer_seconds = time_call(stumpy.gpu_stump, walk, 256)
    difference = float(abs(actual[:, 0] - expected.P_).max())
    yield (
        "`stumpy.gpu_stump` in place of the CPU, 1,000,000",
        peer_seconds,
        seconds,
        peer_seconds / seconds,
        difference,
    )


if __name__ == "__main__":
    SECTIONS = {
        name.removeprefix("iter_"): value for name, value in globals().items() if name.startswith("iter_")
    }
    for section in sys.argv[1:] or SECTIONS:
        print_table(HEADER, SECTIONS[section]())
