"""A naive matrix profile from all pairs of windows, and inputs to compare it on."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

import recurra


def build_windows(values, length, normalize):
    """(windows, channels, length), scaled so that squares are averaged over channels; NaN at a gap."""
    values = np.where(np.isfinite(values), values, np.nan).reshape(len(values), -1)
    windows = sliding_window_view(values, length, axis=0)
    if normalize:
        windows = windows - windows[..., :1]
        deviation = windows.std(2, keepdims=True)
        windows = (windows - windows.mean(2, keepdims=True)) / np.where(deviation == 0, 1, deviation)
    return windows / np.sqrt(values.shape[1])


def warp_all_pairs(x, y, radius):
    """The textbook recurrence, with a matrix of all pairs in each cell."""
    length, previous = x.shape[2], {-1: 0.0}
    for i in range(length):
        current = {}
        for j in range(max(0, i - radius), min(length, i + radius + 1)):
            best = np.minimum(previous.get(j - 1, np.inf), previous.get(j, np.inf))
            costs = ((x[:, None, :, i] - y[None, :, :, j]) ** 2).sum(2)
            current[j] = costs + np.minimum(best, current.get(j - 1, np.inf))
        previous = current
    return np.sqrt(previous[length - 1])


def compute_all_distances(a, b, length, normalize, exclusion=None, radius=0, direction="both"):
    x, y = build_windows(a, length, normalize), build_windows(a if b is None else b, length, normalize)
    matrix = warp_all_pairs(x, y, radius) if radius else cdist(x.reshape(len(x), -1), y.reshape(len(y), -1))
    matrix[np.isnan(matrix)] = np.inf
    if b is None:
        lags = np.arange(len(matrix)) - np.arange(len(matrix))[:, None]
        lags = {"both": abs(lags), "right": lags, "left": -lags}[direction]
        matrix[lags <= (np.ceil(length / 4) if exclusion is None else exclusion)] = np.inf
    return matrix


def assert_profile(a, b, length, normalize, tolerance=1e-6, **options):
    """Compare with all pairs. A `band` must be an int."""
    profile = recurra.matrix_profile(a, length, normalize, other=b, **options)
    exclusion, radius, k = options.get("exclusion"), options.get("band", 0), options.get("k", 1)
    matrix = compute_all_distances(
        a, b, length, normalize, exclusion, radius, options.get("direction", "both")
    )
    matrix = np.pad(matrix, ((0, 0), (0, k)), constant_values=np.inf)  # Index -1 is at infinity.
    expected = np.sort(matrix)[:, :k]
    np.testing.assert_allclose(profile.top_distances, expected, 1e-6, tolerance)
    np.testing.assert_allclose(np.take_along_axis(matrix, profile.top_indices, 1), expected, 1e-6, tolerance)
    assert np.array_equal(profile.top_indices < 0, np.isinf(expected))
    indices = np.sort(profile.top_indices)
    assert ((np.diff(indices) > 0) | (indices[:, 1:] < 0)).all()


def generate_walk(seed, count, channels=1):
    return np.random.default_rng(seed).normal(size=(count, channels)).cumsum(0)


def generate_walk_with_gaps(seed, count, channels):
    """A walk with a flat stretch, which one channel leaves early, and two missing values."""
    values = generate_walk(seed, count, channels)
    flat, nan, inf = np.random.default_rng(seed).integers(1, count - 1, 3)
    values[flat : flat + count // 4] = values[flat]
    values[flat : flat + count // 3, 0] = values[flat, 0]
    values[nan, 0], values[inf, -1] = np.nan, np.inf
    return values


def build_ill_conditioned_inputs():
    noise, steps = np.random.default_rng(3).normal(size=1400), np.arange(1400)
    return {
        "offset": noise + 1e9,
        "spike": np.where(steps == 700, 1e9, noise),
        "sentinel": np.where(steps % 500 == 70, 1e36 * steps, noise),
        "step": noise + 1e7 * (steps > 600),
        "small after large amplitude": noise * np.where(steps % 400 < 150, 1e3, 1e-4),
        "near ties": np.sin(steps * np.pi / 25) + 1e-4 * noise,
        "ramp": steps * 1.0,
        "on and off": (np.cumsum(noise > 1.5) % 2) * 1.0,
        "constant": np.full(1400, 0.1),
    }
