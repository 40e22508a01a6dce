"""The sequence code: what a whole saves by predicting which selected patterns, its parts, lie inside it."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from recurra.arrays import Floats, Ints, Mask
from recurra.methods.elastic.intervals import compute_lengths
from recurra.methods.elastic.parameters import PARAMETERS

_TOLERANCES = (0.03, 0.12)
"""Of a predicted position, as fractions of the whole: for a fixed program, and for holds that vary."""


class Contents(NamedTuple):
    """The occurrences of parts inside those of a whole, a row each, in time order within each part."""

    rows: Ints
    """The occurrence of the whole."""
    parts: Ints
    intervals: Floats
    gains: Floats


def is_composite(intervals: Floats, contents: Contents, totals: Ints, boundary_activities: Floats) -> bool:
    """Return whether the occurrences at `intervals` are one recurring sequence of their `contents`.

    `totals` and `boundary_activities` give each part's number of occurrences and its `boundary_activity`.
    """
    if len(contents.rows) < len(intervals):
        return False
    weights = contents.gains.clip(1e-9) / contents.gains.clip(1e-9).sum()
    inside_fractions = np.bincount(contents.parts, minlength=len(totals)) / totals
    if weights @ inside_fractions[contents.parts] < PARAMETERS.min_phase_fraction:
        return False  # The parts occur elsewhere too.
    log_lengths = np.log(compute_lengths(intervals))
    if np.quantile(np.abs(np.diff(log_lengths)), 0.75) > np.log(PARAMETERS.max_part_ratio):
        return False  # Its length is erratic.
    if are_strokes(float(log_lengths.mean()), contents, weights):
        return False
    saving, recurs = compute_sequence_saving(intervals, contents, totals)
    # Parts that lie between rests are complete events, and must keep their order more strictly.
    isolation = 1 - weights @ np.minimum(2 * boundary_activities, 1)[contents.parts]
    min_saving = PARAMETERS.min_null_evidence * (1 + 4 * isolation)
    return bool(saving >= min_saving and weights @ recurs >= 0.7 + 0.2 * isolation)


def are_strokes(log_length: float, contents: Contents, weights: Floats) -> bool:
    """Return whether a whole is only two or three parts of about one length, which stay separate."""
    log_lengths = np.log(compute_lengths(contents.intervals))
    mean = weights @ log_lengths
    is_one_part = np.bincount(contents.parts, weights).max() > PARAMETERS.min_phase_fraction
    is_one_length = weights @ np.abs(log_lengths - mean) < np.log(PARAMETERS.max_stroke_ratio) / 2
    return bool(is_one_length and log_length - mean < np.log(2.7 if is_one_part else 3.5))


def compute_sequence_saving(intervals: Floats, contents: Contents, totals: Ints) -> tuple[float, Mask]:
    """Return the nats saved by predicting `contents` from the previous occurrence, and which rows recur.

    The code predicts the position of each part, or only how often it occurs. The best predicted part saves
    nothing, since the whole may have been cut around it, unless it comes in bursts.
    """
    count, (rows, parts, inner, _), hit_rate = len(intervals), contents, PARAMETERS.min_phase_fraction
    positions = (inner.mean(1) - intervals[rows, 0]) / compute_lengths(intervals)[rows]
    keys = 4.0 * (parts * (count + 1) + rows) + positions
    ordered = np.r_[-np.inf, np.sort(keys), np.inf]
    backward, forward = (_compute_nearest_offsets(ordered, keys + shift) for shift in (-4, 4))
    counts = np.bincount(parts * count + rows, minlength=len(totals) * count).reshape(-1, count)
    rates, trial_counts = counts.mean(1), counts[:, 1:].sum(1)
    is_equal = (counts[:, 1:] == counts[:, :-1]) & (counts[:, 1:] > 0)
    # (hits, trials, the probability of a hit if the part occurs at random) for each part.
    predictions = [
        (np.bincount(parts[backward < tolerance], minlength=len(totals)), trial_counts, 2 * tolerance * rates)
        for tolerance in _TOLERANCES
    ]
    poisson_modes = np.exp(xlogy(rates.round(), rates) - rates - gammaln(rates.round() + 1))
    predictions.append((is_equal.sum(1), np.full(len(totals), count - 1), poisson_modes))
    main_part = np.bincount(parts, contents.gains).argmax()
    best, has_bursts = -np.inf, count > 3 and is_burst(contents)
    # A regular period of a running cycle is evidence too, though not independent of that of its parts.
    lengths = compute_lengths(intervals)
    is_running = np.median(intervals[1:, 0] - intervals[:-1, 1]) < PARAMETERS.max_overlap * np.median(lengths)
    period_saving = is_running * np.count_nonzero(np.abs(np.diff(np.log(lengths))) < 0.25) * np.log(2)
    for hits, trials, chances in predictions:
        chances = chances.clip(1e-9, hit_rate)
        savings = hits * np.log(hit_rate / chances) + (trials - hits) * np.log((1 - hit_rate) / (1 - chances))
        is_regular = 2 * hits >= count - 1
        savings = (savings - np.log(len(totals)) / 2).clip(0) * is_regular
        # The occurrences of the whole were chosen among those of its rarest part.
        rarest = max(np.rint(totals[is_regular] / rates[is_regular]).min(initial=totals.max()), count)
        choice_cost = gammaln(rarest + 1) - gammaln(count + 1) - gammaln(rarest - count + 1)
        saving = savings.sum() - savings.max() * (not (has_bursts and savings[main_part]))
        best = max(best, saving + min(saving, period_saving) - choice_cost)
    is_constant = is_equal.mean(1) > 0.7
    return float(best), (np.minimum(backward, forward) < max(_TOLERANCES)) | is_constant[parts]


def is_burst(contents: Contents) -> bool:
    """Return whether the main part repeats faster inside the whole than across its boundaries."""
    is_main = contents.parts == np.bincount(contents.parts, contents.gains).argmax()
    periods, is_outer = np.diff(contents.intervals[is_main].mean(1)), np.diff(contents.rows[is_main]) > 0
    if not 0 < is_outer.sum() < 2 * (~is_outer).sum():
        return False
    return bool(np.quantile(periods[is_outer], 0.2) > 1.5 * np.median(periods[~is_outer]))


def _compute_nearest_offsets(ordered: Floats, values: Floats) -> Floats:
    """Return the distance of each of `values` from the nearest of `ordered`, which has infinite ends."""
    indices = ordered.searchsorted(values)
    return np.minimum(ordered[indices] - values, values - ordered[indices - 1])
