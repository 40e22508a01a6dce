"""How the default method's F1 holds as generated data gets harder, beside the peers and a matched filter."""

import sys

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import correlate, find_peaks
from timing import print_table

import recurra

PATTERNS, LENGTHS, SEEDS = 3, (80, 120), range(900, 904)
DEFAULT_OPTIONS = {"snr": 20, "stretch": 1.25, "occurrences": 5}
AXES = {
    "snr": ("signal to noise, dB", (30, 20, 10, 5, 0)),
    "stretch": ("most stretch, either way", (1.0, 1.25, 1.5, 1.75, 2.0)),
    "occurrences": ("occurrences of each pattern", (2, 3, 5, 8, 12)),
}


def discover_with_recurra(values, truth):
    return [pattern.intervals for pattern in recurra.discover(values)]


def discover_with_stumpy(values, truth):
    import stumpy

    length, series = int(np.median(np.diff(np.concatenate(truth)))), values[:, 0]
    profile = stumpy.stump(series, length).P_
    _, starts = stumpy.motifs(
        series, profile, max_distance=np.inf, cutoff=np.inf, max_matches=len(truth[0]), max_motifs=len(truth)
    )
    return [row[row >= 0, None] + np.array([0, length]) for row in starts]


def discover_with_locomotif(values, truth):
    from locomotif.locomotif import apply_locomotif

    lengths = np.diff(np.concatenate(truth))
    standardized = (values - values.mean()) / values.std()
    found = apply_locomotif(standardized, int(0.8 * lengths.min()), int(1.25 * lengths.max()), nb=len(truth))
    return [np.array(intervals) for _, intervals in found]


METHODS = {
    "Recurra, told nothing": discover_with_recurra,
    "STUMPY": discover_with_stumpy,
    "LoCoMotif": discover_with_locomotif,
}


def compute_mean_scores(kind, options):
    """Each method's mean F1 over the seeds."""
    size = {"length": 4500} if kind == "buried" else {}
    generated = [
        recurra.generate(kind, patterns=PATTERNS, pattern_length=LENGTHS, seed=seed, **size, **options)
        for seed in SEEDS
    ]
    return [
        np.mean([recurra.score(discover(item.values, item.truth), item.truth).f1 for item in generated])
        for discover in METHODS.values()
    ]


def benchmark_peers():
    for kind in ("buried", "packed"):
        for name, (label, points) in AXES.items():
            rows = ((point, *compute_mean_scores(kind, DEFAULT_OPTIONS | {name: point})) for point in points)
            print_table((f"{kind}: {label}", *METHODS), rows)


def apply_matched_filter(noisy, clean, intervals, order=16):
    """Return as many matches as `intervals` has of their clean mean, at 7 stretches, after AR whitening."""
    lagged = sliding_window_view(noisy - noisy.mean(), order + 1)
    taps = np.r_[1, -np.linalg.lstsq(lagged[:, :-1], lagged[:, -1])[0][::-1]]
    errors, candidates = np.convolve(noisy - noisy.mean(), taps, "valid"), []
    for length in np.unique((np.diff(intervals).mean() * np.geomspace(0.75, 1.33, 7)).astype(int)):
        shapes = [np.interp(np.linspace(*each, length), np.arange(len(clean)), clean) for each in intervals]
        template = np.convolve(np.mean([shape - shape.mean() for shape in shapes], axis=0), taps, "valid")
        scores = correlate(errors, template / np.linalg.norm(template), "valid")
        peaks = find_peaks(scores, distance=length // 2)[0]
        candidates += [
            (scores[peak], peak, peak + length) for peak in peaks[np.argsort(-scores[peaks])[:100]]
        ]
    matches = []
    for _, start, stop in sorted(candidates, reverse=True):
        if len(matches) < len(intervals) and all(stop <= other[0] or start >= other[1] for other in matches):
            matches.append((start, stop))
    return np.array(matches)


def benchmark_added_noise():
    """F1 on `buried` with white noise of 10% of the standard deviation of the series."""

    def iter_rows():
        for length, patterns, seeds in ((50_000, 5, SEEDS), (1_000_000, 40, SEEDS[:1])):
            scores = []
            for seed in seeds:
                generated = recurra.generate("buried", length=length, patterns=patterns, seed=seed)
                clean = generated.values[:, 0]
                noisy = clean + 0.1 * clean.std() * np.random.default_rng(seed).normal(size=length)
                filtered = [apply_matched_filter(noisy, clean, intervals) for intervals in generated.truth]
                scores.append(
                    [recurra.score(found, generated).f1 for found in (recurra.discover(noisy), filtered)]
                )
            yield f"{length:,}", *np.mean(scores, axis=0).tolist()

    print_table(("samples", "Recurra", "matched filter"), iter_rows())


if __name__ == "__main__":
    parts = {"peers": benchmark_peers, "added-noise": benchmark_added_noise}
    for name in sys.argv[1:] or parts:
        parts[name]()
