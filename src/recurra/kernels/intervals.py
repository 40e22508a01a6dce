"""Half-open `[start, stop)` intervals of samples: disjoint selection, coverage and gap-free windows."""

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.runtime.jit import kernel


@kernel
def select_disjoint(starts: Ints, stops: Ints, order: Ints, max_count: int, overlap_fraction: float) -> Ints:
    """Return the first `max_count` indices in `order` whose intervals overlap no earlier selection.

    At each end, `overlap_fraction` of an interval's length may overlap. Arrays are int64.
    """
    selected, count = np.empty(min(max_count, len(order)), np.int64), 0
    low, high, min_length = 2**62, 0, 2**62
    for i in order:
        low, high, min_length = (
            min(low, starts[i]),
            max(high, stops[i]),
            min(min_length, stops[i] - starts[i]),
        )
    if not len(selected):
        return selected
    # The axis is divided into buckets, each so narrow that selected intervals cover only its two ends.
    bucket_width = max(1, int(min_length * (1 - 2 * overlap_fraction)))
    heads = np.zeros(
        (high - low) // bucket_width + 2, np.int32
    )  # Samples covered at the start of each bucket,
    tails = np.zeros(len(heads), np.int32)  # and at its end.
    for i in order:
        trim = int(overlap_fraction * (stops[i] - starts[i]))
        start, stop = starts[i] + trim - low, stops[i] - trim - low
        first, last, is_free = start // bucket_width, (stop - 1) // bucket_width, True
        for bucket in range(first, last + 1):
            if (
                max(start - bucket * bucket_width, 0) < heads[bucket]
                or max((bucket + 1) * bucket_width - stop, 0) < tails[bucket]
            ):
                is_free = False
                break
        if is_free:
            start, stop = starts[i] - low, stops[i] - low
            for bucket in range(start // bucket_width, (stop - 1) // bucket_width + 1):
                if start <= bucket * bucket_width:
                    heads[bucket] = max(heads[bucket], min(bucket_width, stop - bucket * bucket_width))
                if stop >= (bucket + 1) * bucket_width:
                    tails[bucket] = max(tails[bucket], min(bucket_width, (bucket + 1) * bucket_width - start))
            selected[count] = i
            count += 1
            if count == len(selected):
                break
    return selected[:count]


def find_valid_windows(valid: Mask, length: int) -> Mask:
    """Return, for each window of `length` samples, whether all its samples are `valid`."""
    if valid.all():
        return np.ones(max(0, len(valid) - length + 1), bool)
    missing = np.concatenate([[0], np.cumsum(~valid)])
    return missing[length:] == missing[: max(0, len(missing) - length)]


def find_true_runs(mask: Mask) -> Ints:
    """Return the (run_count, 2) maximal intervals in which `mask` is True."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def compute_covered_lengths(intervals: Floats | Ints, covering_intervals: Floats | Ints) -> Floats:
    """Return how much of each interval lies in `covering_intervals`, which are sorted and nearly disjoint.

    >>> compute_covered_lengths(np.array([[0, 10], [20, 30]]), np.array([[2, 4], [8, 21]])).tolist()
    [4.0, 1.0]
    """
    sums = np.concatenate(
        [[0], np.repeat((covering_intervals[:, 1] - covering_intervals[:, 0]).cumsum(), 2)[:-1]]
    )
    cumulative_lengths = np.interp(intervals, np.maximum.accumulate(covering_intervals.ravel()), sums)
    return cumulative_lengths[:, 1] - cumulative_lengths[:, 0]
