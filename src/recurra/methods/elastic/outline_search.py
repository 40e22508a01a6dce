"""Search for an outline in a signal. Discovery, the null model and `match` all use it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, group_indices
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.elastic.activity import Activity, group_channels, measure_activity
from recurra.methods.elastic.candidates import NO_INTERVALS, ShapeModel, ShapeScorer
from recurra.methods.elastic.intervals import compute_lengths
from recurra.methods.elastic.outlines import (
    INNER_BINS,
    MARGIN_BINS,
    OutlineReader,
    Outlines,
    compute_correlations,
    compute_nearest_distances,
    compute_time_maps,
    spread_indices,
)
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.periodicity import snap_to_periods
from recurra.methods.elastic.preprocessing import Signal
from recurra.methods.elastic.pyramid import ScalePyramid
from recurra.methods.elastic.segmentation import (
    Segmentation,
    clip_to_runs,
    find_transitions,
    list_segmentations,
)


@dataclass(frozen=True, eq=False)
class OutlineModel:
    """A pattern as a few of its occurrences, which may differ as a cycle does with wear."""

    channels: Ints
    scales: Floats
    exemplars: Outlines
    radius: float = 0.0
    """The distance from the nearest exemplar within which an interval is an occurrence."""
    is_transition: bool = False
    """Whether it occurs only as a departure from rest or a return to it, unlike a similar ramp elsewhere."""

    @property
    def level_spread(self) -> float:
        """The variance of the exemplars' levels over their squared amplitude, for a step or a pulse."""
        mean = self.exemplars.shapes.mean(0)
        swing_count = np.abs(np.diff(mean)).sum() / (np.ptp(mean, axis=1).sum() + 1e-9)
        spread = self.exemplars.levels.var(0, ddof=1).sum() / np.mean(self.exemplars.amplitudes**2)
        return float(min(spread, 1.0) * np.clip(3.3 - swing_count, 0, 1))


class OutlineMatches(NamedTuple):
    """Disjoint intervals, nearest first."""

    intervals: Floats
    distances: Floats


def _select_distinct(exemplars: Outlines) -> list[int]:
    """Return the rows that no earlier one would find in a scan, which allows a uniform stretch only."""
    correlations = compute_correlations(exemplars, exemplars)
    is_similar = (correlations > 0.8) & (
        np.abs(np.log2(exemplars.lengths / exemplars.lengths[:, None])) < 0.5
    )
    rows: list[int] = []
    for row in range(len(is_similar)):
        if not is_similar[row, rows].any():
            rows.append(row)
    return rows


class SearchSpace:
    """A signal with the indexes that searches in it share. Each is built on first use."""

    def __init__(self, signal: Signal, normalize: bool) -> None:
        self.signal = signal
        self._activities: dict[bytes, Activity] = {}
        self.scorer = ShapeScorer(ScalePyramid(signal), normalize)

    @cached_property
    def activities(self) -> list[Activity]:
        """One for each group of dependent channels."""
        return [self.get_activity(channels) for channels in group_channels(self.signal)]

    @cached_property
    def segmentations(self) -> list[list[Segmentation]]:
        """The event segmentations of each of `activities`."""
        return [list_segmentations(self.signal, activity) for activity in self.activities]

    @cached_property
    def transitions(self) -> list[tuple[Floats, Floats]]:
        """The departures from rest and the returns to it, for each of `activities`."""
        return [find_transitions(activity, self.signal.runs) for activity in self.activities]

    @cached_property
    def _events(self) -> list[Floats]:
        # As complex numbers, intervals are sorted far faster than as rows.
        unique = (
            np.unique(np.concatenate([NO_INTERVALS, *(each.intervals for each in group)]).view(complex))
            for group in self.segmentations
        )
        return [numbers.view(float).reshape(-1, 2) for numbers in unique]

    def get_activity(self, channels: Ints) -> Activity:
        if (key := channels.tobytes()) not in self._activities:
            self._activities[key] = measure_activity(self.signal, channels)
        return self._activities[key]

    def create_reader(self, model: OutlineModel) -> OutlineReader:
        return OutlineReader(self.signal, model.channels, model.scales, model.exemplars.normalize)

    def fit_time_maps(self, model: OutlineModel, intervals: Floats) -> Floats:
        """Return the time maps of occurrences of `model`, which are disjoint but for a small overlap.

        If its duration is fixed, they are linear and precise to a fraction of a sample. DTW would add jitter.
        """
        lengths = model.exemplars.lengths
        if np.log(lengths).std() > PARAMETERS.period_tolerance or not len(intervals):
            return compute_time_maps(self.create_reader(model), intervals, model.exemplars)
        maps = intervals[:, :1] + np.array([0, np.median(lengths)])
        nearest = compute_correlations(
            self.create_reader(model).read_outlines(intervals), model.exemplars
        ).argmax(1)
        priors, predictors = np.ones((len(model.channels), 3, 2)), np.zeros((len(model.channels), 3))
        for exemplar, rows in group_indices(nearest):
            reference = model.exemplars.shapes[exemplar, :, MARGIN_BINS:-MARGIN_BINS].astype(float)
            shape = ShapeModel(model.channels, reference, float(lengths[0]), 1, priors, predictors)
            maps[rows] = self.scorer.align_to_model(maps[rows], shape, 0.0).maps
        is_near = np.abs(maps - intervals).max(1, keepdims=True) < 2 * PARAMETERS.max_overlap * np.diff(
            intervals
        )
        # With inner knots, clipping an end to its run leaves the rest of the map in position.
        maps = snap_to_periods(np.where(is_near, maps, intervals), self.signal.runs)
        return interpolate_maps(maps, np.linspace(0, 1, INNER_BINS // 2 + 1))

    def search_outline(self, model: OutlineModel, max_count: int | None = None) -> OutlineMatches:
        """Return the intervals that are nearest to an exemplar of `model`, whatever its radius.

        The events of all segmentations are tried, and windows that correlate with an exemplar. Of each
        kind, only the `max_count` most promising positions are compared in full.
        """
        reader, exemplars = self.create_reader(model), model.exemplars
        intervals = [self._find_similar_events(model, max_count)]
        distinct = [] if model.is_transition else _select_distinct(exemplars)
        for shape, length in zip(exemplars.shapes[distinct], exemplars.lengths[distinct], strict=True):
            template = shape[:, MARGIN_BINS:-MARGIN_BINS].astype(float)
            # A scan weighs all channels equally, so those that hardly move are left out.
            moving = template.var(1) >= 0.2 * template.var(1).max()
            windows = self.scorer.pyramid.scan_template(template[moving], model.channels[moving], length)
            count = max_count or int(len(self.signal) / length)
            windows = windows[: 8 + 2 * count // len(distinct)]
            intervals.append(reader.align_boundaries(windows, shape))
        candidates = clip_to_runs(np.concatenate(intervals), self.signal.runs)
        candidates = candidates[compute_lengths(candidates) >= exemplars.lengths.min() / 4]
        distances = compute_nearest_distances(reader.read_outlines(candidates), exemplars)
        kept = self.scorer.select_disjoint(candidates, model.channels, -distances, -np.inf)
        return OutlineMatches(candidates[kept], distances[kept])

    def _find_similar_events(self, model: OutlineModel, max_count: int | None) -> Floats:
        """Return the events of a plausible length; with `max_count`, those that correlate best unwarped."""
        events = [np.concatenate(pair) for pair in self.transitions] if model.is_transition else self._events
        groups = zip(self.activities, events, strict=True)
        intervals = np.concatenate(
            [each for activity, each in groups if np.isin(activity.channels, model.channels).any()]
        )
        lengths = compute_lengths(intervals)
        ratio, exemplars = PARAMETERS.max_duration_ratio, model.exemplars
        intervals = intervals[
            (lengths > exemplars.lengths.min() / ratio) & (lengths < exemplars.lengths.max() * ratio)
        ]
        if max_count is None or len(intervals) <= 2 * max_count:
            return intervals
        intervals = intervals[spread_indices(len(intervals), 1000 + 4 * max_count)]
        correlations = compute_correlations(
            self.create_reader(model).read_outlines(intervals), exemplars
        ).max(1)
        return intervals[np.argsort(-correlations, kind="stable")[: 2 * max_count]]
