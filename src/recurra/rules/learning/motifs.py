"""Find motifs, the closest pairs of windows at each length, in a bounded interval of the series."""

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.data.clock import estimate_median, sample_blocks
from recurra.kernels.distances.measures import downsample_by_mean
from recurra.kernels.intervals import select_disjoint
from recurra.kernels.matrix_profile.join import find_nearest_neighbors
from recurra.kernels.matrix_profile.windows import describe_windows
from recurra.rules.learning.candidates import RecurringShape
from recurra.rules.learning.scoring import find_coarse_stops
from recurra.rules.learning.training import MIN_CANDIDATE_LENGTH, TrainingData
from recurra.runtime.executor import ExecutionContext

_SCREENING_LENGTH_RANGE = (1 << 14, 1 << 17)
"""The minimum and maximum length of the interval on which motifs are screened."""
_POINT_COUNT = 32
_MAX_WINDOW_COUNT = 4096
_MOTIFS_PER_LENGTH = 2
_MAX_OCCURRENCE_COUNT = 18


def choose_motif_lengths(
    sample_count: int, min_length: int | None, max_length: int | None, pattern_min_length: int
) -> list[int]:
    """Return up to five lengths in geometric progression; by default from max(32, `pattern_min_length`)."""
    base_length = min_length or max(_POINT_COUNT, pattern_min_length)
    max_length = min(max_length or max(16 * _POINT_COUNT, 4 * base_length), sample_count // 4)
    min_length = max(min_length or min(base_length, max_length), MIN_CANDIDATE_LENGTH)
    if max_length < min_length:
        return []
    count = min(5, 1 + round(np.log2(max_length / min_length)))
    return sorted({round(length) for length in np.geomspace(min_length, max_length, count)})


def compute_cumulative_activity(training: TrainingData) -> Floats:
    """Return the cumulative absolute change at each sample, in median steps, summed over channels."""
    activity = np.zeros(len(training))
    for values in training.channel_values:
        differences = np.nan_to_num(np.abs(np.diff(values)))
        if differences.any():  # Clipped, so that a single spike does not dominate.
            activity[1:] += np.minimum(
                differences / estimate_median(sample_blocks(differences[differences > 0])), 10.0
            )
    return np.cumsum(activity)


def select_motif_interval(length: int, cumulative_activity: Floats) -> tuple[int, int]:
    """Return the interval on which to screen motifs. It grows with `length`, as their resolution falls."""
    return _find_most_active_interval(
        cumulative_activity, max(int(np.clip(256 * length, *_SCREENING_LENGTH_RANGE)), 8 * length)
    )


def _find_most_active_interval(cumulative_activity: Floats, size: int) -> tuple[int, int]:
    """Return the interval of up to `size` samples with the most activity."""
    if len(cumulative_activity) <= size:
        return 0, len(cumulative_activity)
    stride = size // 8
    start = int(np.argmax(cumulative_activity[size::stride] - cumulative_activity[:-size:stride])) * stride
    return start, start + size


def find_motifs(
    training: TrainingData, column: int, length: int, covered: Mask
) -> list[tuple[RecurringShape, Ints]]:
    """Return the top motifs of one `column` and `length`, each with the starts of its closest pair.

    Windows whose centre is `covered` by a pattern are skipped.
    """
    grain = max(1, length // _POINT_COUNT)
    channel_data = TrainingData(training.channel_values[column : column + 1], training.max_lag)
    first, stop = _find_most_active_interval(
        compute_cumulative_activity(channel_data), _MAX_WINDOW_COUNT * grain
    )
    blocks = downsample_by_mean(channel_data.channel_values[:, first:stop].T, grain)
    windows = describe_windows(np.nan_to_num(blocks), ~np.isnan(blocks[:, 0]), length // grain)
    # Low-variance windows are excluded: on a quantised channel, any two single-step pulses match exactly.
    centers = first + length // 2 + np.arange(len(windows.usable)) * grain
    usable = windows.usable & (windows.norms[0] > 0) & ~covered[centers]
    if not usable.any():
        return []
    usable &= windows.norms[0] >= np.median(windows.norms[0][usable]) * (1 - 1e-6)
    with ExecutionContext(1, False) as context:
        distances, neighbors = find_nearest_neighbors(windows._replace(usable=usable), None, True, context)
    starts, length = first + np.arange(len(distances)) * grain, windows.length * grain
    order = np.argsort(distances.round(6), kind="stable")[: np.isfinite(distances).sum()]
    order = order[neighbors[order] >= order + windows.length]
    sources: list[tuple[RecurringShape, Ints]] = []
    for index in select_disjoint(starts, starts + length, order, 8 * _MOTIFS_PER_LENGTH, 0.0):
        pair = starts[[index, neighbors[index]]]
        if any(np.abs(source.intervals[:, :1] - pair).min() < length // 2 for source, _ in sources):
            continue
        shape = training.average_occurrences(pair[:, None] + [0, length], (column,), length)
        occurrence_starts = np.sort(find_coarse_stops(training, shape)[:_MAX_OCCURRENCE_COUNT]) - length
        if len(occurrence_starts) >= 2:
            sources.append(
                (
                    RecurringShape(shape, np.column_stack([occurrence_starts, occurrence_starts + length])),
                    pair,
                )
            )
        if len(sources) == _MOTIFS_PER_LENGTH:
            break
    return sources
