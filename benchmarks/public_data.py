"""What the default method finds in the public recordings that docs/public-data.md describes."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from timing import DATA_DIRECTORY, print_table

import recurra

CASES = {
    "hydraulic": {"channels": ["PS1"]},
    "battery": {"channels": ["Current(A)", "Voltage(V)"], "by": "file"},
    "vehicle": {"channels": ["speed"], "by": "trip"},
}
"""The arguments of `read` for each file."""


def measure_case(directory, name):
    """Return a table row: the true cycle count, and the patterns that are found."""
    patterns = recurra.discover(recurra.read(directory / f"{name}.parquet", **CASES[name]))
    truth_path = directory / f"{name}_truth.csv"
    cycle_count = f"{len(pd.read_csv(truth_path)):,}" if truth_path.exists() else ""
    leading = (f"{len(pattern):,} of {np.median(pattern.durations):,.0f} s" for pattern in patterns[:3])
    return name, cycle_count, patterns.summary().headline, "; ".join(leading)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=CASES, help="default: all")
    parser.add_argument("--data", type=Path, default=DATA_DIRECTORY, help="the directory of the recordings")
    options = parser.parse_args()
    rows = (measure_case(options.data, name) for name in options.names or CASES)
    print_table(("data", "true cycles", "found", "the first three patterns"), rows)


if __name__ == "__main__":
    main()
