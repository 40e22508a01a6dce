"""The objective: the nats that a pattern saves in describing the log. Every source is scored by it.

An occurrence saves by two codes. The outline code predicts its active samples from the adjacent occurrences.
The detail code predicts its fine structure from a template: its own, or those of the fragments inside it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.elastic.candidates import Candidate
from recurra.methods.elastic.details import MatchedFilter
from recurra.methods.elastic.hierarchy import Contents, is_composite
from recurra.methods.elastic.intervals import (
    compute_lengths,
    compute_median_length,
    find_overlaps,
    intersect_intervals,
)
from recurra.methods.elastic.outline_search import OutlineModel, SearchSpace
from recurra.methods.elastic.outlines import (
    BIN_COUNT,
    MARGIN_BINS,
    Outlines,
    compute_distances,
    compute_information,
    create_reader,
)
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import Signal


@dataclass(frozen=True, eq=False)
class Proposal:
    """A set of occurrences that a source proposes as a pattern."""

    source: str
    maps: Floats
    """(count, knot_count) time maps, in time order."""
    channels: Ints
    outline_gains: Floats
    """The nats that the outline code saves on each occurrence."""
    detail_gains: Floats
    """The nats that the detail code saves on each, net of its template and its position."""
    boundary_activity: float
    """From 0 if the occurrences lie between rests, to 1 if the machine is as active beside them."""
    distances: Floats
    """Between the outlines of adjacent occurrences, when it was scored."""
    model: Candidate | OutlineModel | MatchedFilter | None = None
    """What finds the pattern in other data."""
    is_finished: bool = False
    """Whether it has passed the test against the null model, and has been searched for everywhere."""
    is_composite: bool = False
    """Whether it is a recurring sequence of selected patterns, which shows that it is significant."""

    def __len__(self) -> int:
        return len(self.maps)

    def __str__(self) -> str:
        length = compute_median_length(self.intervals)
        return f"{self.source} of {len(self)} x {length:.0f} samples from {self.maps[0, 0]:.0f}"

    @property
    def intervals(self) -> Floats:
        return np.ascontiguousarray(self.maps[:, [0, -1]])

    @property
    def gains(self) -> Floats:
        return self.outline_gains + self.detail_gains

    @property
    def is_whole(self) -> bool:
        """Whether it is a strong shape, a cycle or an event between rests; any other may be a fragment."""
        if isinstance(self.model, Candidate):
            return self.model.gain > PARAMETERS.strong_gain
        return self.boundary_activity < PARAMETERS.max_event_boundary_activity or self.is_cycle

    @property
    def is_cycle(self) -> bool:
        """Whether nearly all occurrences follow the previous one without a longer gap."""
        gaps = self.maps[1:, 0] - self.maps[:-1, -1]
        return bool(np.quantile(gaps, 0.8) < 0.3 * compute_median_length(self.intervals))

    def select_rows(self, rows: Mask) -> Proposal:
        return replace(
            self,
            maps=self.maps[rows],
            outline_gains=self.outline_gains[rows],
            detail_gains=self.detail_gains[rows],
        )


class _OccurrenceTable(NamedTuple):
    """The occurrences of several proposals, a row each."""

    intervals: Floats
    owners: Ints
    gains: Floats
    sizes: Floats
    """(count, group_count) active samples."""
    group_weights: Floats
    """(proposal_count, group_count)"""


@dataclass(frozen=True, eq=False)
class Objective:
    """Scores occurrences in one signal."""

    space: SearchSpace
    fragments: Sequence[Proposal] = ()
    """Disjoint shapes, whose detail gains pass to the occurrences that contain them."""
    min_length: float = 0.0
    """Of a period into which a proposal may be split, in samples."""
    parts: Sequence[Proposal] = ()
    """Selected patterns, whose gains pass to a pattern that predicts their sequence."""

    @property
    def signal(self) -> Signal:
        return self.space.signal

    def read_outlines(self, maps: Floats, channels: Ints) -> Outlines:
        return create_reader(self.signal, channels, maps, self.space.scorer.normalize).read_outlines(maps)

    def compute_group_weights(self, channels: Ints) -> Floats:
        """Return, for each group of channels, the square root of the fraction of it that is in `channels`."""
        is_used = np.bincount(channels, minlength=len(self.signal.channels))
        return np.sqrt([is_used[activity.channels].mean() for activity in self.space.activities])

    def sum_activity(self, intervals: Floats | Ints, group_weights: Floats) -> Floats:
        """Return the active samples in each interval, summed over the groups with `group_weights`."""
        totals = np.full(len(intervals), 1e-9)
        for activity, weight in zip(self.space.activities, group_weights, strict=True):
            if weight:
                totals += weight * activity.sum_weights(intervals)
        return totals

    def compute_active_fraction(self, intervals: Floats | Ints, channels: Ints) -> float:
        """Return the mean activity of `channels` within `intervals`, from 0 to 1."""
        weights = self.compute_group_weights(channels)
        return float(self.sum_activity(intervals, weights).sum() / (weights.sum() * np.diff(intervals).sum()))

    def measure_boundary_activity(self, intervals: Floats, group_weights: Floats) -> Floats:
        """Return the activity just outside each interval, as a fraction of that inside it, up to 1."""
        lengths = np.diff(intervals)
        margins = np.maximum(lengths / 8, 2 * self.signal.get_min_bin_width())
        outside = self.sum_activity(intervals[:, :1] + margins * [-1, 0], group_weights)
        outside += self.sum_activity(intervals[:, 1:] + margins * [0, 1], group_weights)
        return np.minimum(
            outside / self.sum_activity(intervals, group_weights) * (lengths / margins)[:, 0] / 2, 1
        )

    def compute_capacities(self, intervals: Floats, channels: Ints) -> Floats:
        """Return each interval's active samples, discounted for rest inside it and for activity beside it."""
        weights = self.compute_group_weights(channels)
        sizes = self.sum_activity(intervals, weights)
        active_fractions = sizes / (weights.sum() * compute_lengths(intervals))
        boundary_factors = 1 - PARAMETERS.boundary_penalty * self.measure_boundary_activity(
            intervals, weights
        )
        return (
            sizes
            * active_fractions**PARAMETERS.rest_exponent
            * boundary_factors
            / self.signal.get_min_bin_width(channels)
        )

    def create_proposal(
        self, source: str, maps: Floats, channels: Ints, model: Candidate | OutlineModel | None = None
    ) -> Proposal:
        """Score two or more occurrences. If `model` is a shape, `maps` are in the order of its own."""
        order, is_shape = np.argsort(maps[:, 0], kind="stable"), isinstance(model, Candidate)
        maps = maps[order]
        intervals = np.ascontiguousarray(maps[:, [0, -1]])
        weights = self.compute_group_weights(channels)
        boundary_activity = float(np.median(self.measure_boundary_activity(intervals, weights)))
        if is_shape and boundary_activity > PARAMETERS.max_event_boundary_activity:
            # Amid other activity, the samples beside a shape may be unrelated, so its margins may lie inside.
            fractions = np.linspace(MARGIN_BINS + 1, BIN_COUNT - MARGIN_BINS - 1, maps.shape[1]) / BIN_COUNT
            variants = maps, interpolate_maps(maps, fractions)
            distances = np.minimum(*(self.compute_adjacent_distances(each, channels) for each in variants))
        else:
            distances = self.compute_adjacent_distances(intervals, channels)
        savings = _average_adjacent(compute_information(distances, PARAMETERS.objective_floor))
        detail_gains = np.zeros(len(maps))
        if isinstance(model, Candidate):
            detail_gains = model.gains[order] * (1 - 1 / len(maps)) - model.cost
        outline_gains = savings * self.compute_capacities(intervals, channels)
        proposal = Proposal(
            source, maps, channels, outline_gains, detail_gains, boundary_activity, distances, model
        )
        return self.inherit_parts(self.inherit_fragments(proposal))

    def inherit_parts(self, proposal: Proposal) -> Proposal:
        """Return `proposal` with the gains of the `parts` inside it, if it is a sequence of them."""
        if not self.parts or len(proposal) < 3:
            return proposal
        table, intervals = self._part_table, proposal.intervals
        weights = self.compute_group_weights(proposal.channels)
        totals, lengths = np.bincount(table.owners), compute_lengths(table.intervals)
        is_part = 1.25 * np.bincount(table.owners, lengths) / totals < compute_median_length(intervals)
        is_part &= (table.group_weights @ weights > 0) & [each.source != "transitions" for each in self.parts]
        candidates = np.flatnonzero(is_part[table.owners])
        own, other = find_overlaps(intervals, table.intervals[candidates])
        own, other = own[order := np.argsort(other, kind="stable")], candidates[other[order]]
        shared = intersect_intervals(intervals[own], table.intervals[other])
        fractions = compute_lengths(shared) / lengths[other]
        inner = other[fractions > 0.5]
        contents = Contents(
            own[fractions > 0.5], table.owners[inner], table.intervals[inner], table.gains[inner]
        )
        if not is_composite(
            intervals, contents, totals, np.array([each.boundary_activity for each in self.parts])
        ):
            return proposal
        gains = np.bincount(own, fractions * table.gains[other], len(intervals))
        gains *= 1 + PARAMETERS.whole_premium * (1 - 2 / len(intervals))
        gains *= (
            min(3 * self.compute_active_fraction(intervals, proposal.channels), 1) ** PARAMETERS.rest_exponent
        )
        covered = np.bincount(own, self.sum_activity(shared, weights), len(intervals))
        covered = np.minimum(covered / self.sum_activity(intervals, weights), 1)
        if covered.mean() < PARAMETERS.min_part_coverage:
            return proposal  # The parts follow each other, but most of what lies between them does not recur.
        gains -= covered * proposal.outline_gains * (1 - 1 / len(intervals))
        return replace(proposal, detail_gains=np.maximum(gains, proposal.detail_gains), is_composite=True)

    def inherit_fragments(self, proposal: Proposal) -> Proposal:
        """Return `proposal` with the detail gains of the `fragments` inside it, unless its own are higher.

        Shapes meet by chance too, so one inherits only from shorter fragments that seldom occur without it.
        """
        if not self.fragments:
            return proposal
        intervals, channels, distances = proposal.intervals, proposal.channels, proposal.distances
        is_shape = isinstance(proposal.model, Candidate)
        weights, table = self.compute_group_weights(channels), self._fragment_table
        own, other = find_overlaps(intervals, table.intervals)
        shared = self.sum_activity(intersect_intervals(intervals[own], table.intervals[other]), weights)
        sizes, counts = table.sizes @ weights + 1e-9, np.bincount(table.owners)
        totals = np.bincount(table.owners, sizes)
        max_size = np.median(self.sum_activity(intervals, weights)) * PARAMETERS.max_part_ratio ** (
            -1 if is_shape else 1
        )
        is_part = (totals < max_size * counts) & (table.group_weights @ weights > 0)
        if is_shape:
            is_part &= (
                np.bincount(table.owners[other], shared, len(counts)) > PARAMETERS.min_phase_fraction * totals
            )
        gains = shared / sizes[other] * table.gains[other] * is_part[table.owners[other]]
        cells = own * len(counts) + table.owners[other]
        by_fragment = np.bincount(cells, gains, len(intervals) * len(counts)).reshape(len(intervals), -1)
        # Occurrences that differ in outline keep only the fragments that they have in common.
        is_present = by_fragment > 0.2 * by_fragment.max(0)
        is_unshared = (is_present[1:] != is_present[:-1]) * np.minimum(
            distances / PARAMETERS.objective_floor, 1
        )[:, None]
        gains = (by_fragment * (1 - _average_adjacent(is_unshared))).sum(1)
        return (
            replace(proposal, detail_gains=gains) if gains.sum() > proposal.detail_gains.sum() else proposal
        )

    @cached_property
    def _fragment_table(self) -> _OccurrenceTable:
        return self._build_table(self.fragments)

    @cached_property
    def _part_table(self) -> _OccurrenceTable:
        return self._build_table(self.parts)

    def _build_table(self, proposals: Sequence[Proposal]) -> _OccurrenceTable:
        intervals = np.concatenate([each.intervals for each in proposals])
        return _OccurrenceTable(
            intervals,
            np.repeat(np.arange(len(proposals)), [len(each) for each in proposals]),
            np.concatenate([each.gains - each.outline_gains / len(each) for each in proposals]),
            np.column_stack([activity.sum_weights(intervals) for activity in self.space.activities]),
            np.array([self.compute_group_weights(each.channels) for each in proposals]),
        )

    def compute_adjacent_distances(self, maps: Floats, channels: Ints) -> Floats:
        outlines, rows = self.read_outlines(maps, channels), np.arange(len(maps) - 1)
        return compute_distances(outlines, outlines, rows, rows + 1)


def _average_adjacent(values: Floats) -> Floats:
    """Turn a row for each pair of adjacent occurrences into the mean for each occurrence."""
    return (np.concatenate([values[:1], values]) + np.concatenate([values, values[-1:]])) / 2
