"""Search for known patterns in a series, and the choice between patterns that match the same samples."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Mask
from recurra.data.series import Series
from recurra.methods.elastic.candidates import NO_INTERVALS
from recurra.methods.elastic.details import MatchQuery, decode_filter, decode_outline
from recurra.methods.elastic.intervals import (
    compute_containment,
    compute_lengths,
    find_overlaps,
    intersect_intervals,
    to_sorted_intervals,
    trim_maps,
)
from recurra.methods.elastic.outline_search import OutlineModel, SearchSpace
from recurra.methods.elastic.outlines import compute_nearest_distances
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import prepare_signal
from recurra.methods.elastic.shape_matching import match_shape
from recurra.methods.elastic.weak_shapes import apply_matched_filter
from recurra.runtime.executor import ExecutionContext


class Matches(NamedTuple):
    """The disjoint matches of one query, best first."""

    maps: Floats
    scores: Floats
    """The gain of a shape in nats, which is positive, or the negated distance of an outline."""


def match_queries(
    series: Series, queries: list[MatchQuery], context: ExecutionContext
) -> list[tuple[Floats, Floats]]:
    """Return the time maps and the scores of each query's occurrences, best first.

    Samples that several queries match go to the best of them.
    """
    space = SearchSpace(prepare_signal(series, PARAMETERS.match_sensitivity), normalize=True)
    found = list(context.map(_match_query, queries, space, label="Matching"))
    kept = resolve_conflicts(found, [set(query.channels.tolist()) for query in queries])
    results = []
    for (maps, scores), rows in zip(found, kept, strict=True):
        trimmed_maps, is_kept = trim_maps(space.signal.runs, maps[rows])
        results.append((trimmed_maps, scores[rows][is_kept]))
    return results


def resolve_conflicts(found: list[Matches], channel_sets: list[set[int]]) -> list[Mask]:
    """Return the matches of each query that no match of another query in a shared channel displaces.

    Of two matches with about the same interval, the better stays. As in discovery, a match inside a longer
    one stays only if that is far longer.
    """
    owners = np.repeat(np.arange(len(found)), counts := [len(matches.maps) for matches in found])
    intervals = np.concatenate([NO_INTERVALS, *(matches.maps[:, [0, -1]] for matches in found)])
    scores, lengths = np.concatenate([[], *(matches.scores for matches in found)]), compute_lengths(intervals)
    share_channels = np.array(
        [[bool(one & other) for one in channel_sets] for other in channel_sets], bool, ndmin=2
    )
    own, rival = find_overlaps(intervals, intervals)
    shared = np.diff(intersect_intervals(intervals[own], intervals[rival]))[:, 0]
    is_same = shared > 0.5 * (lengths[own] + lengths[rival] - shared)
    is_worse = (scores[own] < scores[rival]) | ((scores[own] == scores[rival]) & (own > rival))
    ratios = lengths[rival] / lengths[own]
    is_part = (shared > 0.5 * lengths[own]) & (ratios > 1) & (ratios < PARAMETERS.min_nesting_ratio)
    is_rival = (owners[own] != owners[rival]) & share_channels[owners[own], owners[rival]]
    kept = np.ones(len(owners), bool)
    kept[own[is_rival & np.where(is_same, is_worse, is_part)]] = False
    return np.split(kept, np.cumsum(counts))[:-1]


def _match_query(query: MatchQuery, space: SearchSpace) -> Matches:
    if len(query.template) > 2 * len(space.signal):
        return Matches(NO_INTERVALS, np.empty(0))
    if matched_filter := decode_filter(query):
        intervals, gains = apply_matched_filter(space.signal, int(query.channels[0]), matched_filter)
        rows = space.scorer.select_disjoint(intervals, query.channels, gains, -np.inf)
        return Matches(intervals[rows], gains[rows])
    shapes = match_shape(replace(space.scorer, normalize=query.normalize), query)
    if model := decode_outline(query, space.signal):
        return _match_outline(space, model, shapes.maps)
    return Matches(shapes.maps, shapes.gains)


def _match_outline(space: SearchSpace, model: OutlineModel, shape_maps: Floats) -> Matches:
    """Return the intervals within `model`'s radius, and the `shape_maps` that differ only in amplitude."""
    intervals, distances = space.search_outline(model)
    intervals, distances = intervals[distances < model.radius], distances[distances < model.radius]
    reader = space.create_reader(model)
    extra = shape_maps[compute_containment(shape_maps, to_sorted_intervals(intervals)) == 0]
    extra = np.ascontiguousarray(extra[:, [0, -1]])
    extra_distances = compute_nearest_distances(reader.read_outlines(extra), model.exemplars)
    is_scaled_copy = extra_distances < model.radius + PARAMETERS.amplitude_weight
    intervals = np.concatenate([intervals, extra[is_scaled_copy]])
    distances = np.concatenate([distances, extra_distances[is_scaled_copy]])
    kept = space.scorer.select_disjoint(intervals, model.channels, -distances, -np.inf)
    return Matches(space.fit_time_maps(model, intervals[kept]), -distances[kept])
