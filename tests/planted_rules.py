"""Random walks in which one shape predicts another, and rules built from their known intervals."""

import numpy as np
import pandas as pd

import recurra

LENGTH = 80


def generate_rule_walk(seed=0, event_count=30, *, linked=True, channels=1):
    """Return the values, and the stops of the antecedents and starts of the consequents.

    The antecedent is in the first channel and the consequent in the last, after up to 50 samples if `linked`.
    """
    rng = np.random.default_rng(seed)
    shapes = rng.normal(size=(2, LENGTH))
    shapes -= shapes.mean(1, keepdims=True)
    stops = np.cumsum(rng.integers(450, 900, event_count))
    starts = stops + (
        rng.integers(0, 50, event_count)
        if linked
        else rng.integers(0, np.diff(stops, append=stops[-1] + 600) - 2 * LENGTH)
    )
    steps = rng.normal(size=(stops[-1] + 700, channels))
    for stop, start in zip(stops, starts, strict=True):
        steps[stop - LENGTH : stop, 0], steps[start : start + LENGTH, -1] = shapes
    return steps.cumsum(0) + rng.normal(0, 0.2, steps.shape), stops, starts


def build_planted_rule(data, stops, starts, measure="euclidean", **options):
    """Return the rule built from the first event."""
    intervals = (stops[0] - LENGTH, stops[0]), (starts[0], starts[0] + LENGTH)
    return recurra.rule_from_intervals(data, *intervals, 50, measure, **options)


def compute_fraction_near(firings, stops, tolerance=25):
    return np.mean(np.abs(firings[:, None] - stops).min(1) <= tolerance) if len(firings) else 0.0


def generate_tank_log(seed=0, event_count=32):
    """Return a frame at 2 Hz with pressure surges of two heights. A trip follows a high one by 10 to 14 s."""
    rng = np.random.default_rng(seed)
    peaks = np.cumsum(rng.integers(120, 400, 2 * event_count))
    pressure, trip = rng.normal(2, 0.05, peaks[-1] + 300), np.zeros(peaks[-1] + 300)
    for peak, is_high in zip(peaks, rng.permutation(len(peaks)) % 2, strict=True):
        pressure[peak - 15 : peak + 15] += np.hanning(30) * (3 if is_high else 1)
        onset = peak + rng.integers(20, 28)
        trip[onset : onset + 10] = is_high
    times = pd.date_range("2026-01-01", periods=len(trip), freq="500ms", name="time")
    return pd.DataFrame({"pressure [bar]": pressure, "trip": trip}, times)
