"""The inputs. They come from a generator of their own, which no default or threshold was chosen on."""

import tempfile
from functools import cache, cached_property
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from scipy.signal import lfilter

import recurra

SMALL_SIZE, LARGE_SIZE = 1_000, 1_000_000
PERIOD, RECORDING_LENGTH, CHANNELS = 24, 1_000, 12
MAX_LAG = 50
SIZES = {
    "plain": LARGE_SIZE,
    "12 channels": LARGE_SIZE // 10,
    "recordings": 1_000 * RECORDING_LENGTH,
    "periodic": 50_000 * PERIOD,
    "idle": LARGE_SIZE,
}
"""The kinds of input, each with its full number of samples."""

_TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory(prefix="recurra-benchmark-")


def list_inputs(max_samples, *kinds):
    """Return the small input, then each of `kinds` (by default all), scaled by `max_samples` / 1,000,000."""
    return [
        ("plain", SMALL_SIZE),
        *((kind, SIZES[kind] * max_samples // LARGE_SIZE) for kind in kinds or SIZES),
    ]


def _draw_shape(rng, length, channels):
    """A sum of random waves, which begins and ends at 0."""
    phases = np.outer(np.linspace(0, np.pi, length), np.arange(1, 9))
    return 6 * np.sin(phases) @ rng.normal(size=(8, channels))


def _generate_events(rng, sample_count, channels, active_fraction):
    """Generate shapes that fill `active_fraction` of the samples; shape 2k is soon followed by 2k + 1.

    Returns their sum, and a row (shape, start, stop) for each occurrence.
    """
    count = 2 if sample_count * active_fraction < 20_000 else 10
    lengths = rng.integers(40, 60 if count == 2 else 400, count)
    shapes = [_draw_shape(rng, length, channels) for length in lengths]
    values, truth = np.zeros((sample_count, channels)), []
    spacing = max(int(2 * lengths.mean() / active_fraction), int(2.2 * lengths.max()) + 2 * MAX_LAG)
    for start in range(0, sample_count - spacing + 1, spacing):
        first = 2 * rng.integers(count // 2)
        start += rng.integers(spacing - int(2.2 * lengths.max()) - MAX_LAG)
        for label in (first, first + 1):
            length = round(lengths[label] * rng.uniform(0.9, 1.1))
            grid = np.linspace(0, lengths[label] - 1, length)
            for channel, trajectory in enumerate(shapes[label].T):
                values[start : start + length, channel] = np.interp(
                    grid, np.arange(len(trajectory)), trajectory
                )
            truth.append((label, start, start + length))
            start += length + rng.integers(10, MAX_LAG - 10)
    return values, np.array(truth).reshape(-1, 3)


class Case:
    """An input at 10 samples a second, in each form that a job needs."""

    def __init__(self, kind, sample_count):
        rng, channels = np.random.default_rng(2718), CHANNELS if kind == "12 channels" else 1
        if kind == "periodic":
            self.values = np.resize(_draw_shape(rng, PERIOD + 1, 1)[:-1], (sample_count, 1))
            starts = np.arange(0, sample_count - PERIOD + 1, PERIOD)
            self.labels = np.column_stack([0 * starts, starts, starts + PERIOD])
        elif kind == "idle":
            self.values, self.labels = _generate_events(rng, sample_count, 1, 0.01)
        else:
            self.values, self.labels = _generate_events(
                rng, sample_count, channels, 0.4 if sample_count <= SMALL_SIZE else 0.2
            )
            self.values += lfilter([0.5], [1, -0.98], rng.normal(size=self.values.shape), axis=0)
        self.values = self.values.round(3)
        self.rows = RECORDING_LENGTH if kind == "recordings" else sample_count
        self.names = [f"x{channel}" for channel in range(channels)]
        self.response = (2 * self.values[:, 0] + rng.normal(size=sample_count)).round(3)
        self.directory = Path(tempfile.mkdtemp(dir=_TEMPORARY_DIRECTORY.name))

    @property
    def array(self):
        """The values alone, end to end; (n,) for one channel."""
        return self.values if len(self.names) > 1 else self.values[:, 0]

    @cached_property
    def with_response(self):
        """A frame for each recording, a day apart: time, the channels, and a response to the first."""
        day, row = np.divmod(np.arange(len(self.values)), self.rows)
        time = np.datetime64("2025-01-01", "ms") + 86_400_000 * day + 100 * row
        frame_of_all_rows = pd.DataFrame(self.values, columns=self.names).assign(
            time=time, response=self.response
        )
        return [
            frame_of_all_rows[start_index : start_index + self.rows].reset_index(drop=True)
            for start_index in range(0, len(frame_of_all_rows), self.rows)
        ]

    @cached_property
    def data(self):
        """The frames without the response."""
        return [frame.drop(columns="response") for frame in self.with_response]

    @cached_property
    def later(self):
        """The same log a few years on, under other names."""
        return [
            recurra.Recording(
                frame[self.names].to_numpy(),
                tuple(self.names),
                f"later {number}",
                frame["time"].to_numpy() + np.timedelta64(2_000, "D"),
            )
            for number, frame in enumerate(self.data)
        ]

    @cached_property
    def truth(self):
        """The table of true occurrences, less those that a recording's end cuts."""
        label, start, stop = self.labels[
            self.labels[:, 1] // self.rows == (self.labels[:, 2] - 1) // self.rows
        ].T
        recording, first = np.divmod(start, self.rows)
        return pd.DataFrame(
            {"pattern": label + 1, "recording": recording, "start": first, "stop": first + stop - start}
        )

    @cached_property
    def files(self):
        """A directory with a CSV file for each recording."""
        (directory := self.directory / "logs").mkdir()
        for number, frame in enumerate(self.with_response):
            duckdb.from_df(frame).write_csv(str(directory / f"{number}.csv"))
        return directory

    @cached_property
    def patterns(self):
        return recurra.discover(self.data)

    @cached_property
    def baseline(self):
        return recurra.detect_anomalies(self.with_response, self.patterns).baseline

    def build_rule(self):
        """A rule that needs no discovery: the first occurrence predicts the next."""
        (_, *antecedent), (_, *consequent) = self.labels[:2].tolist()
        return recurra.rule_from_intervals(self.data, antecedent, consequent, MAX_LAG, recording=0)

    @property
    def shape(self):
        """The first occurrence."""
        return self.array[slice(*self.labels[0, 1:])]

    def save_result(self, result):
        """Save patterns, rules or a table, and return the path."""
        if isinstance(result, pd.DataFrame):
            result.to_csv(path := self.directory / "table.csv", index=False)
        else:
            result.save(path := self.directory / "saved.json")
        return path


@cache
def get_case(kind, sample_count):
    return Case(kind, sample_count)


@cache
def build_ten_rules(measure):
    """Rules of 120 samples at full resolution, with thresholds that one window in 200 passes."""
    source, rules = get_case("plain", 40_000), []
    windows = np.lib.stride_tricks.sliding_window_view(source.array, 120)
    for start in range(1_000, 11_000, 1_000):
        distances = [
            recurra.distance(windows[start], item, measure, normalize=True) for item in windows[::40]
        ]
        intervals, threshold = (
            [(start_index, start_index + 120) for start_index in (start, start + 120)],
            np.quantile(distances, 0.005),
        )
        rules.append(
            recurra.rule_from_intervals(source.data, *intervals, MAX_LAG, measure, threshold=threshold)
        )
    return recurra.Monitor(rules).rules
