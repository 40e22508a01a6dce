"""The default method and `match`: speed beside the peers, growth, and false patterns in noise."""

import sys
import time
from itertools import product

import numpy as np
from timing import DATA_DIRECTORY, measure_seconds, print_table, run_in_fresh_process

import recurra

NOISE_KINDS = ("white", "walk", "smooth", "heavy-tailed", "bursty", "trending", "quantised")


def generate_buried(length):
    """A walk with a pattern for each 25,000 samples, and at least four."""
    return recurra.generate("buried", length=length, patterns=max(4, length // 25_000), seed=7)


def run_warm_up():
    values = generate_buried(20_000).values
    recurra.match(values, recurra.discover(values))


def benchmark_peers():
    import stumpy
    from locomotif.locomotif import apply_locomotif

    def run_locomotif(values):
        return apply_locomotif((values - values.mean()) / values.std(), l_min=100, l_max=400, nb=10)

    def iter_rows():
        for name, values in (
            ("buried", generate_buried(100_000).values),
            ("packed", recurra.generate("packed", length=100_000, seed=7).values[:100_000]),
        ):
            own_time = measure_seconds(lambda values=values: recurra.discover(values))
            peer_time = measure_seconds(lambda values=values: stumpy.stump(values[:, 0], 256), 1)
            yield (
                f"100,000, `{name}`",
                "`stumpy.stump`, length 256",
                own_time,
                peer_time,
                peer_time / own_time,
            )
        values = generate_buried(20_000).values
        own_time, peer_time = (
            measure_seconds(lambda: recurra.discover(values)),
            measure_seconds(lambda: run_locomotif(values), 1),
        )
        yield (
            "20,000, `buried`",
            "LoCoMotif, lengths 100 to 400, 10 sets",
            own_time,
            peer_time,
            peer_time / own_time,
        )

    run_warm_up()
    stumpy.stump(generate_buried(20_000).values[:2000, 0], 256)
    run_locomotif(generate_buried(20_000).values[:1500])
    print_table(("samples", "peer", "Recurra, all lengths, s", "peer, s", "ratio"), iter_rows())


def measure_size(length):
    run_warm_up()
    generated = generate_buried(length)
    start_time = time.perf_counter()
    patterns = recurra.discover(generated.values)
    discover_seconds = time.perf_counter() - start_time
    match_seconds = measure_seconds(lambda: recurra.match(generated.values, patterns[:10]), 1)
    return (
        discover_seconds,
        recurra.score(patterns, generated.truth).f1,
        min(10, len(patterns)),
        match_seconds,
    )


def benchmark_growth():
    def iter_rows():
        for length in (100_000, 1_000_000):
            (discover_seconds, f1, count, match_seconds), peak = run_in_fresh_process(measure_size, length)
            yield f"{length:,}", discover_seconds, peak, f1, f"{match_seconds:.2f} ({count} patterns)"

    print_table(("samples", "`discover`, s", "peak GB", "F1", "`match`, s"), iter_rows())


def benchmark_vehicle():
    def iter_rows():
        for channels in (["speed"], ["speed", "rpm", "pedal"]):
            log = recurra.read(DATA_DIRECTORY / "vehicle.parquet", channels, "time", "trip")
            start_time = time.perf_counter()
            patterns = recurra.discover(log)
            yield (
                ", ".join(channels),
                time.perf_counter() - start_time,
                len(patterns),
                sum(map(len, patterns)),
            )

    run_warm_up()
    print_table(("channels", "s", "patterns", "occurrences"), iter_rows())


def benchmark_noise():
    def iter_rows():
        sizes = (
            (1000, 1, 30),
            (3000, 3, 20),
            (3000, 8, 5),
            (10_000, 1, 15),
            (100_000, 1, 3),
            (1_000_000, 1, 1),
        )
        for length, channels, seed_count in sizes:
            series = [(kind, 5000 + length + seed) for kind in NOISE_KINDS for seed in range(seed_count)]
            false_positives = [
                kind
                for kind, seed in series
                if recurra.discover(
                    recurra.generate(kind, length=length, channels=channels, seed=seed).values
                )
            ]
            yield (
                f"{length:,}",
                channels,
                len(series),
                len(false_positives),
                ", ".join(np.unique(false_positives)),
            )

    print_table(("samples", "channels", "series", "with a pattern", "kinds"), iter_rows())


def benchmark_machines(seed_count=10):
    """F1 on generated machines, and false positives in skewed and ringing noise."""

    def score_seeds(kind, channels, **options):
        for seed in range(seed_count):
            generated = recurra.generate(kind, length=10_000, channels=channels, seed=seed, **options)
            yield recurra.score(recurra.discover(generated.values), generated)

    f1_rows = (
        (kind, channels, snr, float(np.mean([score.f1 for score in score_seeds(kind, channels, snr=snr)])))
        for kind, channels, snr in product(("events", "cycles"), (1, 3), (None, 30))
    )
    print_table(("kind", "channels", "snr", "mean F1"), f1_rows)
    noise_rows = (
        (kind, channels, seed_count, sum(score.patterns > 0 for score in score_seeds(kind, channels)))
        for kind, channels in product(("skewed", "ringing"), (1, 6))
    )
    print_table(("kind", "channels", "series", "with a pattern"), noise_rows)


if __name__ == "__main__":
    parts = {
        "peers": benchmark_peers,
        "growth": benchmark_growth,
        "vehicle": benchmark_vehicle,
        "noise": benchmark_noise,
        "machines": benchmark_machines,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
