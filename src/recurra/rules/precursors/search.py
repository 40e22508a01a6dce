"""Fit candidate precursors: propose windows that only events follow, then improve them by hill climbing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from recurra.arrays import Floats, Ints, Mask, standardize_windows
from recurra.blockwise.intervals import select_evenly
from recurra.kernels.distances.measures import Measure, downsample_by_mean
from recurra.rules.learning.candidates import compute_max_products
from recurra.rules.precursors.labels import THRESHOLD_FACTORS, LabelledData, Outcomes, compute_objectives
from recurra.rules.rule import MIN_SHAPE_LENGTH
from recurra.rules.trigger import AntecedentQuery
from recurra.runtime.executor import ExecutionContext

_EUCLIDEAN = Measure()
_POINT_COUNTS = (20, 50)
_MAX_EXAMPLE_COUNT, _CONTROL_COUNT = 48, 64
_PROPOSAL_PRODUCTS = 1 << 23
"""The approximate number of pairs of windows that one proposal compares."""
_FALSE_POSITIVE_COST = 2.0
_MIN_RELATIVE_SCALE = 0.03
"""The lower limit of a scale, over its channel's deviation, and of a typical distance, over the median."""
_REFINED_COUNT, _REFINED_SECONDARY_COUNT = 6, 3
_MAX_INLIER_RATIO = 3.0
_EXTRA_COUNT = 4
_MAX_MOVE_COUNT, _MAX_CHANNEL_COUNT = 6, 3
_MIN_IMPROVEMENT, _CHANNEL_PENALTY = 0.005, 0.02


@dataclass(frozen=True, eq=False)
class Precursor:
    """A candidate antecedent: the mean of the windows that stop at `example_stops`."""

    columns: tuple[int, ...]
    length: int
    normalize: bool
    example_stops: Ints
    point_count: int = _POINT_COUNTS[0]
    """The approximate number of block means in which it is compared."""

    @property
    def stride(self) -> int:
        """The samples between the windows that the search compares."""
        return max(1, round(self.length / (2 * self.point_count)))

    @property
    def grain(self) -> int:
        return 1 if self.length < 1.5 * self.point_count else 2 * self.stride


@dataclass(frozen=True, eq=False)
class FittedPrecursor:
    """A precursor with its shape, and its result on the sample at the best threshold."""

    precursor: Precursor
    shape: Floats
    """(length, column_count) in real units."""
    scales: tuple[float, ...] | None
    objective: float
    typical_distance: float
    matched_stops: Ints
    """For each counted event, the stop of the nearest window at a valid lead."""
    is_matched: Mask
    """Whether that window is within the threshold."""


def fit_precursor(
    precursor: Precursor, data: LabelledData, measure: Measure = _EUCLIDEAN
) -> FittedPrecursor | None:
    """Average the examples, and score the mean as an antecedent. Return None with under two examples."""
    grain, stride, columns = precursor.grain, precursor.stride, precursor.columns
    length, stops = precursor.length // grain * grain, precursor.example_stops
    stops = stops[(stops >= length) & (stops < len(data.training))]
    stops = stops[select_evenly(len(stops), 4 * _MAX_EXAMPLE_COUNT)]
    windows = data.training.channel_values[
        np.array(columns), (stops[:, None] + np.arange(-length, 0))[..., None]
    ]
    is_complete = np.isfinite(windows).all((1, 2))
    if is_complete.sum() < 2:
        return None
    shape, scales = _average_windows(
        windows[is_complete], grain, precursor.normalize, data.deviations[list(columns)]
    )
    query = AntecedentQuery(downsample_by_mean(shape, stride), measure, grain // stride, scales)
    profile = query.compute_profile(data.get_downsampled(columns, stride))
    finite_distances = (sample := profile[:: 1 + len(profile) // 1021])[np.isfinite(sample)]
    example_distances = profile[
        np.minimum((stops[is_complete] - length + stride // 2) // stride, len(profile) - 1)
    ]
    floor = _MIN_RELATIVE_SCALE * float(np.median(finite_distances)) if len(finite_distances) else 0.0
    typical_distance = max(float(np.median(example_distances)), floor, 1e-3)
    if typical_distance == np.inf or (scales is None and not np.ptp(shape, axis=0).all()):
        return None
    thresholds = typical_distance * THRESHOLD_FACTORS
    # Of n leads, the extreme ones are about 1/(n + 1) of the range from those of unseen events.
    jitter = (data.training.max_lag - data.training.min_lead) // (len(data.counted_onsets) + 1)
    outcomes = [
        data.count_outcomes(profile, length, stride, thresholds, delay) for delay in {-jitter, 0, jitter}
    ]
    objectives = compute_objectives(Outcomes(*np.mean(outcomes, axis=0)), data.totals, len(stops))
    best = int(np.argmax(objectives))
    indices = _list_lead_windows(data, data.counted_onsets, length, stride).clip(0, len(profile) - 1)
    nearest = indices[np.arange(len(indices)), profile[indices].argmin(1)]
    objective = float(objectives[best]) - _CHANNEL_PENALTY * (len(columns) - 1)
    matches = nearest * stride + length, profile[nearest] <= thresholds[best]
    return FittedPrecursor(precursor, shape, scales, objective, typical_distance, *matches)


def _average_windows(
    windows: Floats, grain: int, normalize: bool, deviations: Floats
) -> tuple[Floats, tuple[float, ...] | None]:
    """Return the mean of (count, length, column_count) `windows`, and unless `normalize` their spread."""
    if normalize:
        shapes, levels, amplitudes = standardize_windows(windows)
        shape = standardize_windows(shapes.mean(0, keepdims=True))[0][0]
        return shape * np.median(amplitudes, axis=0) + np.median(levels, axis=0), None
    # Most windows may agree in a channel, such as a released pedal, while a few lie far off. Trim those.
    residuals = (
        (windows - np.median(windows, axis=0)).reshape(len(windows), -1, grain, windows.shape[2]).mean(2)
    )
    errors = np.sqrt((residuals**2).mean(1, keepdims=True))
    is_inlier = errors <= _MAX_INLIER_RATIO * np.median(errors, axis=0)
    shape = np.mean(windows, axis=0, where=is_inlier)
    scales = np.maximum(
        np.sqrt(np.mean(errors**2, axis=(0, 1), where=is_inlier)), _MIN_RELATIVE_SCALE * deviations
    )
    return shape, tuple(np.where(scales > 0, scales, 1.0).tolist())


def _list_lead_windows(data: LabelledData, onsets: Ints, length: int, stride: int) -> Ints:
    """Return (onset_count, window_count) indices, at `stride`, of the windows that stop at a valid lead."""
    min_lead, max_lag = data.training.min_lead, data.training.max_lag
    return ((onsets - min_lead - length) // stride)[:, None] - np.arange(
        max(1, (max_lag - min_lead) // stride)
    )


def _propose_precursors(task: Precursor, data: LabelledData) -> list[FittedPrecursor | None]:
    """Return the window before an event that best separates events from controls, with its neighbours.

    This is a shapelet search on bags of windows. A second proposal covers the events that the first misses.
    """
    grain, point_count = task.grain, task.length // task.grain
    events = data.counted_onsets[select_evenly(len(data.counted_onsets), _MAX_EXAMPLE_COUNT)]
    negatives = np.flatnonzero((data.labels == 0) & (data.weights > 0))
    if not len(negatives):
        return [None, None]
    cumulative_weights = data.weights[negatives].cumsum()
    draws = np.random.default_rng(0).random(_CONTROL_COUNT) * cumulative_weights[-1]
    controls = negatives[cumulative_weights.searchsorted(draws)] + data.training.min_lead
    values = data.get_downsampled(task.columns, grain)[0]
    starts = _list_lead_windows(data, np.r_[events, controls], point_count * grain, grain)
    starts = starts[:, :: 1 + starts.shape[1] // 512].clip(0, max(0, len(values) - point_count))
    windows = values[np.minimum(starts[..., None] + np.arange(point_count), len(values) - 1)].reshape(
        -1, point_count
    )
    is_usable = np.isfinite(windows).all(1)
    windows[~is_usable] = 0.0
    if task.normalize:
        standardized, _, amplitudes = standardize_windows(windows[..., None])
        windows, is_usable = standardized[..., 0], amplitudes[:, 0] > 0
    elif is_usable.any():
        windows = (windows - windows[is_usable].mean()) / (data.deviations[task.columns[0]] or 1.0)
    # With a last row of -|w|²/2, the maximum product with (q, 1) is the minimum Euclidean distance to q.
    half_norms = np.where(is_usable, (windows**2).sum(1) / 2, 1e30)
    bag_count, bag_size = starts.shape
    augmented = np.ascontiguousarray(np.vstack([windows.T, -half_norms]))
    query_count = max(_PROPOSAL_PRODUCTS // len(windows), 2 * bag_size)
    seeds = select_evenly(len(events), min(12, query_count // bag_size))
    query_indices = (seeds[:, None] * bag_size + np.arange(bag_size)).ravel()
    if not len(query_indices := query_indices[is_usable[query_indices]]):
        return [None, None]
    queries = np.ascontiguousarray(np.vstack([windows[query_indices].T, np.ones(len(query_indices))]))
    products = compute_max_products(queries, augmented, bag_size)
    distances = np.sqrt(np.maximum(half_norms[query_indices, None] - products, 0))
    is_open = np.ones(len(events), bool)
    proposals: list[FittedPrecursor | None] = []
    while (
        len(proposals) < 2
        and is_open.sum() >= 2
        and (is_open_query := is_open[query_indices // bag_size]).any()
    ):
        event_distances = np.where(is_open, distances[:, : len(events)], np.inf)
        query, cutoff = _select_separating_query(event_distances, distances[:, len(events) :], is_open_query)
        bags = np.flatnonzero(event_distances[query] <= cutoff)
        bag_products = np.einsum(
            "p,pbw->bw", queries[:, query], augmented.reshape(-1, bag_count, bag_size)[:, bags]
        )
        stops = (starts[bags, bag_products.argmax(1)] + point_count) * grain
        fitted = fit_precursor(replace(task, example_stops=stops), data)
        proposals.append(fitted and _select_better(fitted, fit_precursor(_realign_examples(fitted), data)))
        is_open[bags] = False
    # A gradual approach has no sharp alignment; the mean window at the middle lead describes it better.
    middle_lead = (data.training.min_lead + data.training.max_lag) // 2
    unaligned = fit_precursor(replace(task, example_stops=data.counted_onsets - middle_lead), data)
    first, second = [*proposals, None, None][:2]
    return [_select_better(first, unaligned) if first else unaligned, second]


def _select_separating_query(
    event_distances: Floats, control_distances: Floats, is_allowed: Mask
) -> tuple[int, float]:
    """Return the row and the cutoff with the best true positive rate less a cost of the false positive rate.

    Both arrays have a row for each query. Ties go to the widest margin from the controls.
    """
    event_count = int(np.isfinite(event_distances[0]).sum())
    cutoffs = np.sort(event_distances, axis=1)[:, 1:event_count]  # The first is the query's own bag.
    false_rates = (control_distances[:, None] <= cutoffs[..., None] + 1e-6).mean(2)
    margins = 1 - cutoffs / np.maximum(np.quantile(control_distances, 0.1, axis=1, keepdims=True), 1e-6)
    scores = np.arange(1, event_count) / (event_count - 1) - _FALSE_POSITIVE_COST * false_rates
    scores = np.where(is_allowed[:, None], scores + 0.2 * margins.clip(0, 1), -np.inf)
    query, rank = np.unravel_index(np.argmax(scores), scores.shape)
    return int(query), float(cutoffs[query, rank])


def _realign_examples(fitted: FittedPrecursor) -> Precursor:
    return replace(fitted.precursor, example_stops=fitted.matched_stops[fitted.is_matched])


def _select_better(fitted: FittedPrecursor, other: FittedPrecursor | None) -> FittedPrecursor:
    return other if other and other.objective > fitted.objective else fitted


def _iterate_moves(
    fitted: FittedPrecursor, columns: list[int], lengths: tuple[int, int], lead_range: int
) -> Iterator[Precursor]:
    """Yield the precursor realigned, resampled, shifted, resized, and with one channel less or more."""
    precursor = fitted.precursor
    yield _realign_examples(fitted)
    for point_count in _POINT_COUNTS:
        if (resampled := replace(precursor, point_count=point_count)).grain != precursor.grain:
            yield resampled
    for shift, sign in product(
        {max(1, precursor.length // 8), max(1, lead_range // 4), max(1, lead_range // 24)}, (-1, 1)
    ):
        yield replace(precursor, example_stops=precursor.example_stops + sign * shift)
    for length in {int(np.clip(round(precursor.length * factor), *lengths)) for factor in (0.7, 1.4, 2.5)}:
        growth = length - precursor.length
        for shift in {0, growth // 2, growth} if growth else ():
            yield replace(precursor, length=length, example_stops=precursor.example_stops + shift)
    for column in precursor.columns if len(precursor.columns) > 1 else ():
        yield replace(precursor, columns=tuple(other for other in precursor.columns if other != column))
    for column in columns if len(precursor.columns) < _MAX_CHANNEL_COUNT else ():
        if column not in precursor.columns:
            yield replace(precursor, columns=(*precursor.columns, column))


def _refine_precursor(
    fitted: FittedPrecursor, data: LabelledData, columns: list[int], lengths: tuple[int, int]
) -> FittedPrecursor:
    for _ in range(_MAX_MOVE_COUNT):
        best = fitted
        for move in _iterate_moves(fitted, columns, lengths, data.training.max_lag - data.training.min_lead):
            moved = fit_precursor(move, data)
            best = _select_better(best, moved)
            if moved and len(move.columns) > len(
                fitted.precursor.columns
            ):  # A new channel moves the best windows.
                best = _select_better(best, fit_precursor(_realign_examples(moved), data))
        if best.objective < fitted.objective + _MIN_IMPROVEMENT:
            return best
        fitted = best
    return fitted


def refit_precursors(
    fits: list[FittedPrecursor], data: LabelledData, lengths: tuple[int, int], context: ExecutionContext
) -> list[FittedPrecursor]:
    """Continue the hill climbing, without new channels, on the same samples with more events counted."""
    rescored = filter(None, (fit_precursor(fitted.precursor, data) for fitted in fits))
    starts = [fit_precursor(_realign_examples(fitted), data) or fitted for fitted in rescored]
    return list(context.map(_refine_precursor, starts, data, [], lengths, label="Refining rules"))


def choose_length_range(
    min_lead: int, max_lag: int, min_length: int | None, max_length: int | None
) -> tuple[int, int]:
    """Complete the limits of an antecedent's length: from 1/24 of the lead range to twice `max_lag`."""
    max_length = max_length or max(2 * max_lag, 256, 4 * (min_length or 0))
    return min_length or min(max(2 * MIN_SHAPE_LENGTH, (max_lag - min_lead) // 24), max_length), max_length


def search_precursors(
    data: LabelledData, columns: tuple[int, ...], lengths: tuple[int, int], context: ExecutionContext
) -> list[FittedPrecursor]:
    """Return the best precursors in `columns`, between the two `lengths`, fitted to the sample `data`."""
    if len(data.counted_onsets) < 2:
        return []
    length_count = min(7, 1 + round(np.log2(lengths[1] / lengths[0])))
    grid = sorted({round(length) for length in np.geomspace(*lengths, length_count)})
    tasks = [
        Precursor((column,), length, normalize, np.empty(0, np.int64))
        for column, normalize, length in product(columns, (False, True), grid)
        if length < len(data.training) // 2
    ]
    proposals = list(context.map(_propose_precursors, tasks, data, label="Proposing rules"))
    primary, secondary = (_rank_distinct([pair[index] for pair in proposals]) for index in range(2))
    best_columns = list(dict.fromkeys(fitted.precursor.columns[0] for fitted in primary))[:_REFINED_COUNT]
    selected = primary[:_REFINED_COUNT] + secondary[:_REFINED_SECONDARY_COUNT]
    if len(data.counted_onsets) < _MAX_EXAMPLE_COUNT:  # The objective is noisy, so try more starts.
        others = [fitted for fitted, _ in proposals if fitted and fitted not in selected]
        selected += sorted(others, key=lambda fitted: -fitted.objective)[:_EXTRA_COUNT]
    return list(context.map(_refine_precursor, selected, data, best_columns, lengths, label="Refining rules"))


def _rank_distinct(proposals: list[FittedPrecursor | None]) -> list[FittedPrecursor]:
    """Return the best proposal of each channel and normalisation, by descending objective."""
    best: dict[tuple[tuple[int, ...], bool], FittedPrecursor] = {}
    for fitted in sorted(filter(None, proposals), key=lambda fitted: -fitted.objective):
        if fitted.objective > 0:
            best.setdefault((fitted.precursor.columns, fitted.precursor.normalize), fitted)
    return list(best.values())
