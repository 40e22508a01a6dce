"""The autoencoder: the sparse step against `conv2d`, quality over seeds, and the ablations.

python benchmarks/autoencoder.py [step] [seeds] [paper] [additions]
"""

import sys

import numpy as np
from timing import measure_cpu_seconds, print_table

import recurra

CASE_COUNT = 6
SMALL_NETWORK = {"filters": 10}
"""The ablations use a third of the default network, to be quick."""


def compute_scores(**options):
    """Return the overlap, F1 and pattern count on each generated `packed` series, as (CASE_COUNT, 3)."""
    rows = []
    for seed in range(CASE_COUNT):
        case = recurra.generate(seed=seed)
        patterns = recurra.discover(case.values, "autoencoder", min_length=80, max_length=750, **options)
        score = recurra.score(patterns, case)
        rows.append([score.overlap, score.f1, score.patterns])
    return np.array(rows)


def benchmark_step():
    """One whole step, with the penalties and Adam, of the default network for lengths 80 to 750."""
    import torch

    from recurra.io.conversion import as_series
    from recurra.methods.autoencoder.image import BinnedSeries, compute_bin_edges
    from recurra.methods.autoencoder.network import DENSE_LAYERS, SPARSE_LAYERS
    from recurra.methods.autoencoder.options import AutoencoderOptions, plan_networks
    from recurra.methods.autoencoder.training import Trainer

    values = np.reshape(recurra.generate(length=50_000, seed=0).values, (-1, 1))
    segments = np.array([[0, len(values)]])

    torch.set_num_threads(1)

    def build_row(bins):
        options = AutoencoderOptions(bins=bins)
        binned = BinnedSeries(values, segments, compute_bin_edges(values, segments, bins), bins)
        trainer = Trainer(
            binned, plan_networks(as_series(values), len(values), 80, 750, options)[0], options, "cpu"
        )
        times = []
        for layers, warm_up_steps, steps in ((SPARSE_LAYERS, 50, 30), (DENSE_LAYERS, 1, 1)):
            trainer.network.layers = layers
            for _ in range(warm_up_steps):
                trainer.train_batch()
            times.append(
                1000
                * measure_cpu_seconds(lambda steps=steps: [trainer.train_batch() for _ in range(steps)])
                / steps
            )
        return bins, *times, times[1] / times[0]

    print_table(["bins", "sparse, ms", "conv2d, ms", "times as fast"], map(build_row, (11, 25)))


def benchmark_seeds():
    overlaps = np.array([compute_scores(seed=seed)[:, 0] for seed in range(5)])
    columns = np.column_stack([overlaps, overlaps.mean(1)]).T
    names = [*range(CASE_COUNT), "mean"]
    print_table(
        ["case", "mean overlap", "standard deviation", "largest deviation"],
        (
            (name, f"{item.mean():.2f}", f"{item.std(ddof=1):.3f}", f"{np.abs(item - item.mean()).max():.3f}")
            for name, item in zip(names, columns, strict=True)
        ),
    )


def _compare_variants(variants):
    def build_row(name, options):
        overlap, f1, count = compute_scores(**options).mean(0)
        return name, f"{overlap:.2f}", f"{f1:.2f}", round(count)

    print_table(["run", "overlap", "F1", "patterns"], (build_row(*variant) for variant in variants.items()))


def run_paper_ablations():
    """Section 5.2, on the filters as training leaves them."""
    variation = {"entropy": 0, "total_variation": 0.01}
    separate_networks = {"joint": False}
    variants = {
        "entropy, 11 bins": {"bins": 11},
        "entropy, 25 bins": {},
        "total variation, 11 bins": variation | {"bins": 11},
        "total variation, 25 bins": variation,
        "neither, 25 bins": {"entropy": 0},
        "dropout 0": {"dropout": 0},
        "dropout 0.5": {"dropout": 0.5},
        "no L1": {"l1": 0},
        "a network a length, dynamic L1": separate_networks,
        # The same weight as the dynamic one has at the shortest filters, of about 10 columns.
        "a network a length, fixed L1": separate_networks
        | {"dynamic_l1": False, "l1": 0.01 / (10 * 25 * 10)},
    }
    _compare_variants(
        {name: SMALL_NETWORK | {"refit": False} | options for name, options in variants.items()}
    )


def run_addition_ablations():
    plain = {"refit": False, "stretch": 1, "nonnegative": False, "joint": False, "bins": 11}
    variants = {
        "defaults": {},
        "`epochs=0`": {"epochs": 0},
        "`epochs=0, refit=False`": {"epochs": 0, "refit": False},
        "`refit=False`": {"refit": False},
        "the paper's model": plain | {"peaks": "latent", "restart": False, "detrend": False},
        "`stretch=1`": {"stretch": 1},
        "`nonnegative=False`": {"nonnegative": False},
        "`joint=False`": {"joint": False},
    }
    _compare_variants({name: SMALL_NETWORK | options for name, options in variants.items()})


if __name__ == "__main__":
    parts = {
        "step": benchmark_step,
        "seeds": benchmark_seeds,
        "paper": run_paper_ablations,
        "additions": run_addition_ablations,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
