"""Table 2 of the patterns paper again: every method on 1,000,000 samples of a car's speed.

Without averaging, the quadratic methods run on a prefix and their time is extrapolated; --full runs it all.
"""

import argparse
import time

import pandas as pd
from timing import print_table, run_in_fresh_process

import recurra
from recurra.formatting import format_duration

SAMPLES, PREFIX, WARM_UP = 1_000_000, 62_500, 10_000
LENGTHS = {"min_length": 200, "max_length": 1200}
AS_IN_THE_PAPER = {"smoothing": 1, "hysteresis": 0, "prune": False}
EVERY_SAMPLE = {"downsample": 1}
PAPER = {
    "dtw": ("142 min", "1,041"),
    "matrix-profile": ("31 h", "99,718"),
    "enumeration": ("18 s", "46,813"),
    "sequitur": ("1 s", "386"),
    "autoencoder": ("48 min", "144"),
}
ROWS = [
    ("elastic", {}),
    ("dtw", {}),
    ("dtw", EVERY_SAMPLE),
    ("matrix-profile", {}),
    ("matrix-profile", EVERY_SAMPLE),
    ("enumeration", {}),
    ("enumeration", AS_IN_THE_PAPER),
    ("sequitur", {}),
    ("sequitur", AS_IN_THE_PAPER),
    ("autoencoder", {}),
]


def measure_method(speed, method, options):
    warm_up_options = {"epochs": 1} if method == "autoencoder" else {}
    recurra.discover(speed[:WARM_UP], method, **LENGTHS, **options, **warm_up_options)
    start_time = time.process_time()
    patterns = recurra.discover(speed, method, **LENGTHS, **options, threads=1)
    return time.process_time() - start_time, len(patterns), patterns.settings.get("downsample", 1)


def build_row(speed, method, options, full):
    size = PREFIX if options is EVERY_SAMPLE and not full else SAMPLES
    (seconds, patterns, factor), memory = run_in_fresh_process(measure_method, speed[:size], method, options)
    setting = " ".join(f"{name}={value}" for name, value in options.items()) or "defaults"
    setting += f" (downsample={factor})" if factor > 1 else ""
    cells = [format_duration(seconds * (SAMPLES / size) ** 2), f"{memory:.2f} GB", f"{patterns:,}"]
    marked = [cell + " *" * (size < SAMPLES) for cell in cells]
    return method, setting, *marked, *PAPER.get(method, ("", ""))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "vehicle", help="a Parquet file of the Automotive OBD-II Dataset, with the column speed"
    )
    parser.add_argument("--full", action="store_true", help="extrapolate nothing")
    parser.add_argument("methods", nargs="*", help="default: all")
    arguments = parser.parse_args()
    full, selected_rows = (
        arguments.full,
        [item for item in ROWS if item[0] in (arguments.methods or [item[0]])],
    )
    speed = pd.read_parquet(arguments.vehicle, columns=["speed"])["speed"]
    speed = speed.dropna().to_numpy(float)[:SAMPLES]
    header = [
        "method",
        "setting",
        "CPU time, one thread",
        "peak memory",
        "patterns",
        "paper's time",
        "paper's patterns",
    ]
    print_table(header, (build_row(speed, method, options, full) for method, options in selected_rows))
    if not full:
        print(
            f"\n\\* Run on the first {PREFIX:,} samples. The time is extrapolated, times "
            f"{(SAMPLES / PREFIX) ** 2:.0f}; memory and patterns are those of the prefix."
        )


if __name__ == "__main__":
    main()
