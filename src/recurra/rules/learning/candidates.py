"""Propose candidate rules from recurring shapes: split one, pair two, or learn the successor of one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recurra.arrays import Floats, Ints
from recurra.kernels.distances.measures import downsample_by_mean
from recurra.kernels.normalization import normalize_columns
from recurra.rules.learning.training import MIN_CANDIDATE_LENGTH, CandidateRule, Shape, TrainingData
from recurra.rules.rule import compute_horizon
from recurra.runtime.jit import kernel

_SCREENING_OCCURRENCE_COUNT = 32
"""The number of occurrences that a screening interval should contain."""
_MIN_SCREENING_LENGTH = 1 << 14
_MAX_SINGLE_CHANNELS = 4
"""This many channels of a shape are also tried one at a time."""
_MAX_EXAMPLE_COUNT = 6
"""The maximum number of occurrences from whose successors a consequent is learnt."""


@dataclass(frozen=True, eq=False)
class RecurringShape:
    """A recurring shape: a pattern of the default method, or a motif."""

    shape: Shape
    intervals: Ints
    """(occurrence_count, 2) its occurrences, sorted by start."""


@dataclass(frozen=True)
class SearchScope:
    """The caller's constraints on the candidates."""

    antecedent_columns: tuple[int, ...]
    """The columns that an antecedent may use."""
    consequent_columns: tuple[int, ...]
    """The columns that a consequent may use."""
    split: float | None
    """If given, the only candidates are shapes split at this fraction."""

    def iterate_variants(
        self, antecedent: Shape, consequent: Shape, *, per_channel: bool
    ) -> Iterator[tuple[Shape, Shape]]:
        """Yield the two shapes in all allowed columns, and with `per_channel` also in one column each."""
        first = antecedent.select_columns(self.antecedent_columns)
        second = consequent.select_columns(self.consequent_columns)
        if first.columns and second.columns and min(len(first), len(second)) >= MIN_CANDIDATE_LENGTH:
            yield first, second
            if len(trimmed := first.trim_constant_tail()) < 0.9 * len(first):
                yield trimmed, second
            if per_channel and len(first.columns) + len(second.columns) > 2:
                yield from product(_split_channels(first), _split_channels(second))


def _split_channels(shape: Shape) -> list[Shape]:
    return [shape.select_columns((column,)) for column in shape.columns[:_MAX_SINGLE_CHANNELS]]


def _select_screening_interval(
    stops: Ints, min_margin: int, training: TrainingData
) -> tuple[tuple[int, int], float]:
    """Return the shortest interval around enough of the sorted `stops`, and its `CandidateRule.weight`."""
    count = min(len(stops), _SCREENING_OCCURRENCE_COUNT)
    first = int(np.argmin(stops[count - 1 :] - stops[: len(stops) - count + 1]))
    low, high = int(stops[first]), int(stops[first + count - 1])
    margin = max(min_margin + training.max_lag, (_MIN_SCREENING_LENGTH - high + low) // 2)
    start = max(0, min(low - margin, len(training) - _MIN_SCREENING_LENGTH))
    stop = min(len(training), max(high + margin, start + _MIN_SCREENING_LENGTH))
    return (start, stop), len(stops) / np.count_nonzero((stops >= start) & (stops <= stop))


def propose_splits(
    source: RecurringShape,
    scope: SearchScope,
    training: TrainingData,
    split_points: Sequence[tuple[float, float]],
) -> Iterator[CandidateRule]:
    """Yield rules in which the first part of `source` predicts the last.

    Each of `split_points` is the antecedent's stop and the consequent's start, as fractions of the length.
    """
    split_points = [(scope.split, scope.split)] if scope.split else split_points
    screening = _select_screening_interval(source.intervals[:, 1], 2 * len(source.shape), training)
    for stop, first_start in split_points:
        start = max(first_start, stop + training.min_lead / len(source.shape))
        if (first_start - stop) * len(source.shape) <= training.max_lag:
            parts = source.shape.slice_fraction(0, stop), source.shape.slice_fraction(start, 1)
            for pair in scope.iterate_variants(*parts, per_channel=first_start == (scope.split or 0.5)):
                yield CandidateRule(*pair, "split", *screening, source_shape=source.shape)


def propose_pairs(
    sources: list[RecurringShape], scope: SearchScope, training: TrainingData, max_count: int
) -> Iterator[list[CandidateRule]]:
    """Yield rules in which a pattern predicts another or itself, for the `max_count` best-supported pairs."""
    ranked = []
    for first, second in product(sources, repeat=2):
        stops, starts = first.intervals[:, 1], second.intervals[:, 0]
        max_overlap = min(len(first.shape), len(second.shape)) // 4
        horizon = compute_horizon(training.max_lag, len(first.shape))
        first_indices = np.searchsorted(starts, stops + training.min_lead - max_overlap)
        is_followed = np.searchsorted(starts, stops + horizon, side="right") > first_indices
        if is_followed.sum() >= 3 and is_followed.mean() >= 0.2:
            priority = is_followed.sum() * is_followed.mean() * len(second.shape)
            ranked.append((priority, first, second, stops[is_followed]))
    for _, first, second, stops in sorted(ranked, key=lambda entry: -entry[0])[:max_count]:
        screening = _select_screening_interval(stops, 2 * max(len(first.shape), len(second.shape)), training)
        # After a short pause the margins of the two patterns overlap, so both are also tried trimmed.
        yield [
            CandidateRule(*pair, "pair", *screening)
            for margin in (0.0, 0.15)
            for pair in scope.iterate_variants(
                first.shape.slice_fraction(0, 1 - margin),
                second.shape.slice_fraction(margin, 1),
                per_channel=not margin,
            )
        ]


def propose_successors(
    source: RecurringShape, scope: SearchScope, training: TrainingData
) -> Iterator[CandidateRule]:
    """Yield rules in which `source` predicts a shape that recurs after its occurrences, in any channel."""
    antecedent, stops = source.shape.select_columns(scope.antecedent_columns), source.intervals[:, 1]
    if not antecedent.columns or len(antecedent) < MIN_CANDIDATE_LENGTH:
        return
    screening = _select_screening_interval(stops, 2 * len(antecedent), training)
    example_count = np.clip(len(stops) // 3, 2, _MAX_EXAMPLE_COUNT)
    training_stops = stops[np.unique(np.linspace(0, len(stops) - 1, example_count, dtype=int))]
    columns = sorted(scope.consequent_columns, key=lambda column: column not in antecedent.columns)
    lengths = [length for length in (len(antecedent), len(antecedent) // 2) if length >= MIN_CANDIDATE_LENGTH]
    for column, length in product(columns[: 2 * _MAX_SINGLE_CHANNELS], lengths):
        if len(
            starts := _find_common_successor(training, column, training_stops + training.min_lead, length)
        ):
            mean_shape = training.average_occurrences(starts[:, None] + [0, length], (column,), length)
            consequent = mean_shape.select_columns((column,))
            if consequent.columns:
                yield CandidateRule(antecedent, consequent, "pair", *screening, training_stops)


def _find_common_successor(training: TrainingData, column: int, stops: Ints, length: int) -> Ints:
    """Return the starts of the shape that recurs best after `stops`, relative to arbitrary positions."""
    values = training.channel_values[column]
    grain = max(1, length // 12)
    max_lag = training.max_lag - training.min_lead
    search_length = max_lag + length
    if search_length > len(values):
        return stops[:0]
    stops = stops[stops + search_length <= len(values)]
    control_starts = np.linspace(0, len(values) - search_length, 2 * _MAX_EXAMPLE_COUNT, dtype=int)
    blocks = downsample_by_mean(
        sliding_window_view(values, search_length)[np.r_[stops, control_starts]].T, grain
    )
    is_complete = np.isfinite(blocks.sum(0))
    stops, valid_controls = stops[is_complete[: len(stops)]], control_starts[is_complete[len(stops) :]]
    if len(stops) < 2:
        return stops[:0]
    point_count = length // grain
    stride = 1 + max_lag // grain // 64  # Bounds the size of the matrix for a large `max_lag`.
    windows = sliding_window_view(blocks.T[is_complete], point_count, axis=1)[:, ::stride]
    shapes, example_count = normalize_columns(windows.reshape(-1, point_count).T), len(stops)
    queries = shapes[:, : example_count * windows.shape[1]].copy()
    correlations = compute_max_products(queries, shapes, windows.shape[1]) / point_count
    errors = np.sqrt(np.maximum(1 - correlations, 0).round(9))
    # A window's error against its own example is 0, and is not counted.
    mean_errors = errors[:, :example_count].sum(1) / (example_count - 1)
    best = np.argmin(mean_errors - (errors[:, example_count:].mean(1) if len(valid_controls) else 0.0))
    best_windows = (
        np.einsum("p,pw->w", shapes[:, best], shapes).reshape(windows.shape[:2])[:example_count].argmax(1)
    )
    lags = np.minimum(best_windows * stride * grain, max_lag)
    return (stops + lags)[errors[best, :example_count] <= 1.25 * mean_errors[best]]


@kernel
def compute_max_products(queries: Floats, shapes: Floats, group_size: int) -> Floats:
    """Return the maximum dot product of each query with each group of consecutive windows.

    `queries` is (point_count, query_count), `shapes` (point_count, window_count), and the result
    (query_count, window_count // group_size).
    A matrix product would start the threads of BLAS, in addition to the executor's.
    """
    (point_count, window_count), query_count = shapes.shape, queries.shape[1]
    maxima, products = np.empty((query_count, window_count // group_size)), np.empty(window_count)
    for row in range(query_count):
        products[:] = 0.0
        for point in range(point_count):
            value = queries[point, row]
            for other in range(window_count):
                products[other] += value * shapes[point, other]
        for group in range(window_count // group_size):
            best = -np.inf
            for dot_product in products[group * group_size : (group + 1) * group_size]:
                best = dot_product if dot_product > best else best
            maxima[row, group] = best
    return maxima
