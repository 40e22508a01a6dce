"""The source of weak shapes: no pair of their occurrences stands out, but all of them together do.

At each time scale the signal is whitened, and a matched filter is fitted by expectation maximization.
"""

import logging
from dataclasses import replace
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d
from scipy.special import expit

from recurra.arrays import Floats, Ints, group_indices
from recurra.methods.elastic.code_length import ORDER
from recurra.methods.elastic.details import FILTER_BINS, MatchedFilter
from recurra.methods.elastic.null_model import SURROGATE_COUNT, NullModel
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import Signal
from recurra.methods.elastic.pyramid import BINS
from recurra.methods.elastic.warping import reparameterize_maps

logger = logging.getLogger(__name__)

_MAX_WINDOWS = 8000
"""Each scale is searched in this many windows at the start of the signal."""
_START_COUNT = 16
_ITERATIONS = 6


def propose_weak_shapes(
    objective: Objective, null_model: NullModel, length_range: tuple[float, float]
) -> list[Proposal]:
    """Return a finished proposal for each channel and scale whose best filter is significant."""
    signal, scorer, proposals = objective.signal, objective.space.scorer, []
    max_step = min(length_range[1], len(signal) / 8) / (2 * FILTER_BINS)
    for channel in signal.channels:
        steps = np.diff(signal.sums[channel, :_MAX_WINDOWS], 2)
        if min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) < len(steps) / 100:
            continue  # A counter or a ramp has no shape, and no surrogate.
        min_step = max(length_range[0] / (2 * FILTER_BINS), signal.hold_lengths[channel], 1)
        for step in np.unique(
            np.round(min_step * 2 ** np.arange(0, np.log2(max(max_step / min_step, 1)), 0.5))
        ):
            windows = read_whitened_windows(signal, int(channel), int(step))
            score, matches, weights = fit_matched_filter(windows)
            if score < PARAMETERS.min_score or not _is_significant(
                score, weights, objective, null_model, int(channel), int(step)
            ):
                continue
            intervals = _to_intervals(np.sort(matches), int(step))
            maps = reparameterize_maps(intervals, 0.0, 1.0, 1)
            if candidate := scorer.build_candidate(maps, channel[None], 2 * BINS, prune=False):
                threshold = 0.9 * np.quantile(_normalize_rows(windows[matches]) @ weights, 0.1)
                matched_filter = MatchedFilter(weights, int(step), float(threshold))
                proposal = objective.create_proposal("weak", candidate.maps, candidate.channels, candidate)
                gains = np.full(len(proposal), score / len(proposal))
                proposals.append(
                    replace(proposal, detail_gains=gains, model=matched_filter, is_finished=True)
                )
    return proposals


def _is_significant(
    score: float, weights: Floats, objective: Objective, null_model: NullModel, channel: int, step: int
) -> bool:
    """Compare `score` with that of the filter `weights` in the reversed signal, and with the surrogates'.

    The jumps and the peaks of noise recur in the reversed signal too, even if a surrogate lacks them.
    """
    reversed_windows = read_whitened_windows(objective.signal, channel, step, is_reversed=True)
    null_scores = chain(
        [_score_filters(reversed_windows, weights[None])[0]],
        (
            fit_matched_filter(read_whitened_windows(null_model.get_surrogate(seed).signal, channel, step))[0]
            for seed in range(SURROGATE_COUNT)
        ),
    )
    for null_score in null_scores:
        # A high null score shows that the AR model does not whiten this scale.
        if score < 2 * null_score + PARAMETERS.min_score or null_score > 3 * PARAMETERS.min_score:
            logger.debug(
                "Rejected a weak shape: it scores %.0f nats, and %.0f under the null", score, null_score
            )
            return False
    return True


def apply_matched_filter(signal: Signal, channel: int, model: MatchedFilter) -> tuple[Floats, Floats]:
    """Return the intervals in which `model` exceeds its threshold, and the nats that it gains on each."""
    if len(signal) < 4 * FILTER_BINS * model.step:
        return np.empty((0, 2)), np.empty(0)
    windows = _normalize_rows(read_whitened_windows(signal, channel, model.step, len(signal)))
    _, matches, correlations = _find_peaks(windows, model.weights[None])
    is_match = correlations > model.threshold
    return _to_intervals(matches[is_match], model.step), _compute_gains(correlations[is_match]).astype(float)


def _to_intervals(windows: Ints, step: int) -> Floats:
    return step * (windows[:, None] + 2.0 * np.array([ORDER, ORDER + FILTER_BINS]))


def read_whitened_windows(
    signal: Signal, channel: int, step: int, max_count: int = _MAX_WINDOWS, *, is_reversed: bool = False
) -> Floats:
    """Return (window_count, FILTER_BINS) AR errors of bins of `2 * step` samples, a window every `step`."""
    sums = signal.sums[channel, : step * (max_count + 2 * FILTER_BINS) : step]
    bins = (sums[2:] - sums[:-2])[:: -1 if is_reversed else 1]
    lagged = sliding_window_view(bins - bins.mean(), 2 * ORDER + 1)[:, ::2]
    errors = lagged[:, -1] - lagged[:, :-1] @ np.linalg.lstsq(lagged[:, :-1], lagged[:, -1])[0]
    # Where the signal is smooth, the errors are not independent, and would recur in noise too.
    errors *= errors.var() > 0.2 * (lagged[:, -1] - lagged[:, -2]).var()
    windows = sliding_window_view(errors.astype(np.float32), 2 * FILTER_BINS - 1)[:, ::2]
    return windows - windows.mean(1, keepdims=True)  # A local trend is no shape.


def fit_matched_filter(windows: Floats) -> tuple[float, Ints, Floats]:
    """Return the nats that the best filter saves on `windows`, the rows that it matches, and the filter."""
    norms = np.linalg.norm(windows, axis=1)
    if not norms.any():
        return 0.0, np.empty(0, np.int64), windows[0]
    peaks = np.flatnonzero(norms == maximum_filter1d(norms, 2 * FILTER_BINS))
    windows = _normalize_rows(windows)
    filters = windows[peaks[np.argsort(-norms[peaks], kind="stable")[:_START_COUNT]]]
    for iteration in range(_ITERATIONS - 1):
        rows, columns, correlations = _find_peaks(windows, filters)
        # A single window is a noisy filter, so the first weights are lenient.
        weights = (
            expit(_compute_gains(correlations) - np.log(4 * FILTER_BINS)) if iteration else correlations**2
        )
        filters = np.zeros_like(filters)
        np.add.at(filters, rows, weights[:, None] * windows[columns])
        filters = _normalize_rows(filters)
    return _score_filters(windows, filters)


def _score_filters(windows: Floats, filters: Floats) -> tuple[float, Ints, Floats]:
    """Like `fit_matched_filter`, for the best of the given `filters`."""
    windows = _normalize_rows(windows)
    best: tuple[float, Ints, Floats] = (0.0, np.empty(0, np.int64), filters[0])
    rows, columns, correlations = _find_peaks(windows, filters)
    for row, peaks in group_indices(rows):
        matches = columns[peaks[np.argsort(-correlations[peaks], kind="stable")]]
        counts = np.arange(1, len(matches) + 1)
        # The mean correlation of pairs is the variance that the true filter would explain.
        explained = ((windows[matches].cumsum(0) ** 2).sum(1) - counts) / np.maximum(counts * (counts - 1), 1)
        scores = (counts - 1) * _compute_gains(np.sqrt(explained.clip(0))) - counts * np.log(
            len(windows) / counts
        )
        if scores.max() > best[0]:
            best = float(scores.max()), matches[: scores.argmax() + 1], filters[row]
    return best


def _find_peaks(windows: Floats, filters: Floats) -> tuple[Ints, Ints, Floats]:
    """Return the filter, the window and the correlation of each match that overlaps no better one."""
    correlations = np.einsum("ib,wb->iw", filters, windows)
    is_peak = (correlations == maximum_filter1d(correlations, 3 * FILTER_BINS, axis=1)) & (correlations > 0)
    rows, columns = np.nonzero(is_peak)
    return rows, columns, correlations[is_peak]


def _normalize_rows(rows: Floats) -> Floats:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-9))


def _compute_gains(correlations: Floats) -> Floats:
    """Return the nats that a filter saves on windows of white noise with these `correlations`."""
    return -(FILTER_BINS - 1) / 2 * np.log(1 - correlations.clip(0, 0.97) ** 2)
