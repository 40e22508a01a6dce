"""Results built from known intervals, for tests of what comes after discovery."""

from dataclasses import replace

import numpy as np

import recurra
from recurra.io.conversion import as_series
from recurra.methods.contract import RawPattern
from recurra.results.describe import describe_pattern

ROWS = 1000
STARTS = {1: (100, 400, 700), 2: (250, 550)}
LENGTHS = {1: 60, 2: 90}


def build_planted_log(names=("a", "b"), channels=("speed",), clock="dates", units=None):
    """Noise around 50 in which each recording holds a bump (pattern 1) and a wave (2) at `STARTS`."""
    rng, recordings = np.random.default_rng(0), []
    for day, name in enumerate(names):
        values = rng.normal(50, 0.3, (ROWS, len(channels)))
        for number, starts in STARTS.items():
            shape = 20 * np.sin(np.linspace(0, number * np.pi, LENGTHS[number]))[:, None]
            for start in starts:
                values[start : start + len(shape)] += shape
        times = {
            "dates": np.datetime64("2025-05-01T08:00", "ns")
            + np.timedelta64(day, "D")
            + np.arange(ROWS) * np.timedelta64(500, "ms"),
            "seconds": 10 + 0.5 * np.arange(ROWS),
            "rows": None,
        }[clock]
        recordings.append(recurra.Recording(values, tuple(channels), name, times))
    return recurra.Log(tuple(recordings), {channels[0]: "km/h"} if units is None else units)


def build_planted_patterns(log=None):
    """The two patterns of a `build_planted_log`."""
    series = as_series(build_planted_log() if log is None else log)
    origins = series.valid_segments[:, 0]
    maps = [
        np.add.outer(origins, starts).reshape(-1, 1) + np.array([0, LENGTHS[n]])
        for n, starts in STARTS.items()
    ]
    return build_patterns(series, maps)


def build_patterns(series, maps):
    """A pattern for each array of intervals on the grid."""
    raw_patterns = (
        RawPattern(np.asarray(intervals, float), 100 / number) for number, intervals in enumerate(maps, 1)
    )
    patterns = (
        describe_pattern(series, number, **vars(raw_pattern), normalize=True)
        for number, raw_pattern in enumerate(raw_patterns, 1)
    )
    return recurra.Patterns(
        patterns=tuple(replace(pattern, log=series.log) for pattern in patterns),
        method="elastic",
        settings={"min_length": 16, "max_length": 200, "normalize": True},
        units=series.log.units,
        unused=series.unused,
        extent=series.extent,
        notes=() if len(maps) else ("Nothing recurs.",),
        log=series.log,
    )


def with_phases(patterns, bounds):
    """The patterns, each with phases at these [start, stop] fractions of its template."""
    return replace(patterns, patterns=tuple(replace(each, details={"phases": bounds}) for each in patterns))
