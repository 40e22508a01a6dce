"""The time axis of a recording: its sampling step, its gaps, and the repair of faulty timestamps."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Floats, Ints, Mask, rank_within_groups

MAX_INTERPOLATED_STEPS = 16
"""A channel is interpolated across up to this many of its typical steps; a longer interval is a gap.

Dropped samples and a busy logger cost a few steps. Sixteen is also half the shortest pattern that is
commonly searched, so interpolation never makes up most of an occurrence.
"""
_BLOCK_SIZE = 1 << 15


@dataclass(frozen=True, eq=False)
class Spans:
    """Disjoint closed intervals of a time axis, in ascending order."""

    starts: Floats
    ends: Floats

    def compute_extent(self, step: float) -> float:
        """Return the total length, with one `step` added for the last sample of each span."""
        return float((self.ends - self.starts).sum() + step * len(self.starts))

    def contains_positions(self, positions: Floats, before: float, after: float) -> Mask:
        """Return whether each position lies in a span that is extended by `before` and `after`."""
        if not len(self.starts):
            return np.zeros(positions.shape, bool)
        if len(self.starts) == 1:
            return (positions >= self.starts[0] - before) & (positions <= self.ends[0] + after)
        span = np.searchsorted(self.starts, positions + before, side="right") - 1
        return (span >= 0) & (positions <= self.ends[span] + after)

    def merge_gaps(self, max_gap: float) -> Spans:
        """Return the spans with gaps of up to `max_gap` closed."""
        kept = np.flatnonzero(self.starts[1:] - self.ends[:-1] > max_gap)
        if len(kept) >= len(self.starts) - 1:
            return self
        return Spans(self.starts[np.r_[0, kept + 1]], self.ends[np.r_[kept, -1]])


def intersect_spans(spans: list[Spans]) -> Spans:
    """Return the intersection of all `spans`."""
    spans = list(dict.fromkeys(spans))
    if len(spans) == 1:
        return spans[0]
    # Where all k overlap, the i-th start lies before the (i - k + 1)-th end.
    starts = np.sort(np.concatenate([item.starts for item in spans]))[len(spans) - 1 :]
    ends = np.sort(np.concatenate([item.ends for item in spans]))[: len(starts)]
    return Spans(starts[starts <= ends], ends[starts <= ends])


def sample_blocks(values: NDArray[Any]) -> NDArray[Any]:
    """Return up to 16,384 values in evenly spaced blocks; a constant stride could alias with a cycle."""
    if len(values) <= 16_384:
        return values
    return values[(np.linspace(0, len(values) - 256, 64).astype(int)[:, None] + np.arange(256)).ravel()]


def iter_differences(values: Floats) -> Iterator[Floats]:
    """Yield the first differences in blocks, which avoids allocating a full-length array."""
    for first in range(0, len(values) - 1, _BLOCK_SIZE):
        block = values[first : first + _BLOCK_SIZE + 1]
        yield block[1:] - block[:-1]


def estimate_median(values: NDArray[Any]) -> float:
    """Return the lower median of a sample of `values`, which is always one of them."""
    values = sample_blocks(values)
    return float(np.partition(values, (len(values) - 1) // 2)[(len(values) - 1) // 2])


def measure_spacing(positions: Floats) -> tuple[float, Spans]:
    """Return the typical step of increasing `positions`, and their spans without a gap.

    >>> step, spans = measure_spacing(np.array([0.0, 0.5, 1.0, 2.0, 2.5, 100.0, 100.5]))
    >>> step, spans.starts.tolist(), spans.ends.tolist()
    (0.5, [0.0, 100.0], [2.5, 100.5])
    """
    if len(positions) < 2:
        return 1.0, Spans(positions, positions)
    sample = sample_blocks(positions[1:]) - sample_blocks(positions[:-1])
    sorted_steps = np.sort(sample)
    step = float(sorted_steps[(len(sorted_steps) - 1) // 2])
    # A long interval after at least every tenth sample separates bursts, and is not a gap.
    burst_interval = sorted_steps[int(0.9 * len(sorted_steps))] if len(sorted_steps) >= 100 else 0.0
    max_step = max(MAX_INTERPOLATED_STEPS * step * (1 + 1e-6), 2 * burst_interval)
    gaps = np.flatnonzero(np.concatenate([steps > max_step for steps in iter_differences(positions)]))
    spans = Spans(positions[np.append(0, gaps + 1)], positions[np.append(gaps, -1)])
    step_count = len(positions) - 1 - len(gaps)
    mean = spans.compute_extent(0.0) / step_count
    if not step / 1.5 <= mean <= 1.5 * step:
        return _round_significant(mean, 3), spans
    if _has_bounded_jitter(sample, step):  # Jitter and rounded timestamps cancel in the mean.
        typical = (
            steps[(steps > 0.25 * step) & (steps < 1.75 * step)] for steps in iter_differences(positions)
        )
        total, number = np.sum([(steps.sum(), len(steps)) for steps in typical], axis=0)
        return _round_significant(total / number, math.ceil(math.log10(step_count)) + 3), spans
    return _round_significant(
        step, 3 if math.isclose(step, _round_significant(step, 3), rel_tol=1e-4) else 10
    ), spans


def _has_bounded_jitter(steps: Floats, step: float) -> bool:
    """Return whether timestamp errors do not accumulate, as with jitter around a constant rate."""
    sums = steps[: len(steps) // 16 * 16].reshape(-1, 16).sum(1)
    return len(sums) > 0 and bool(np.mean(np.abs(sums - estimate_median(sums)) < 0.4 * step) > 0.9)


def _round_significant(step: float, digits: int) -> float:
    return float(f"{step:.{digits}g}")


_HOUR, _DAY = 3600.0, 86400.0
_MAX_CORRECTION_STEPS = 256
"""A clock that goes back by up to this many steps was corrected; one that goes further was restarted."""

REPAIR_NOTES = {
    "reversed": ("recording", "Reversed {} with the newest row first."),
    "sorted": ("recording", "Sorted {} with times out of order."),
    "daylight_saving": ("daylight-saving change", "Ran on through {}."),
    "untimed": ("row", "Placed {} with a missing or stray time between the rows around."),
    "dropped": ("row", "Left out {} without a time."),
    "backward": ("backward step", "Repaired {} of the clock."),
    "restarted": ("restart", "Took {} of the clock as a gap."),
    "repeated": ("repeated timestamp", "Repaired {} by spacing the rows evenly."),
}
"""For each kind of repair, the noun that is counted and the template of the note."""


@dataclass(frozen=True, eq=False)
class Clock:
    """A recording's rows in the order of time."""

    order: Ints | None
    """The row indices in time order; None if that is the identity."""
    positions: Floats
    """For each of `rows`, seconds since the first; row numbers if the recording has no times."""
    step: float
    """The typical step between positions."""
    spans: Spans
    """The spans without a gap."""
    repairs: Counter[str]
    """How often each of `REPAIR_NOTES` was needed."""

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def in_order(self) -> bool:
        return self.order is None

    @cached_property
    def rows(self) -> Ints:
        return np.arange(len(self)) if self.order is None else self.order


def build_clock(times: NDArray[Any] | None, row_count: int) -> Clock:
    """Map `row_count` rows to a strictly increasing time axis.

    Rows that are out of order are sorted. If the clock is faulty instead, the rows keep their order:
    repeated or slightly earlier timestamps are interpolated up to the next valid one.

    >>> build_clock(np.array([0.0, 1.0, 2.0, 3.0, 2.0, 5.0, 6.0]), 7).positions.tolist()
    [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
    """
    repairs: Counter[str] = Counter()
    if times is None:
        positions = np.arange(row_count, dtype=float)
        return Clock(None, positions, 1.0, Spans(positions[:1], positions[-1:]), repairs)
    is_finite, order = np.isfinite(times), None
    timestamps = times if is_finite.all() else times[is_finite]
    seconds = _to_centered_seconds(timestamps)
    if len(timestamps) < row_count or any(
        steps.min() <= 0 or steps.max() >= _HOUR for steps in iter_differences(seconds)
    ):
        rows, seconds = _repair_timestamps(np.flatnonzero(is_finite), timestamps, seconds, repairs)
        repairs["dropped"] = row_count - len(rows)
        order = rows if repairs["reversed"] or repairs["sorted"] or repairs["dropped"] else None
    seconds -= seconds[0] if len(seconds) else 0.0
    return Clock(order, seconds, *measure_spacing(seconds), +repairs)


def _to_centered_seconds(timestamps: NDArray[Any]) -> Floats:
    """Return seconds relative to the middle timestamp, which preserves precision."""
    if not len(timestamps):
        return np.empty(0)
    timestamps = timestamps.view(np.int64) if (is_datetime := timestamps.dtype.kind == "M") else timestamps
    seconds = np.subtract(
        timestamps, timestamps[len(timestamps) // 2], out=np.empty(len(timestamps)), casting="unsafe"
    )
    return np.divide(seconds, 1e9, out=seconds) if is_datetime else seconds


def _repair_timestamps(
    rows: Ints, timestamps: NDArray[Any], seconds: Floats, repairs: Counter[str]
) -> tuple[Ints, Floats]:
    steps = np.diff(seconds)
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if not rises + falls:
        return rows, np.arange(len(rows), dtype=float)
    if falls > 4 * rises:
        rows, timestamps, seconds, repairs["reversed"] = rows[::-1], timestamps[::-1], seconds[::-1], 1
        steps, rises, falls = -steps[::-1], falls, rises
    is_shuffled = falls > 4 and 4 * falls > rises
    if not is_shuffled:
        median_step = estimate_median(steps[steps > 0])
        seconds = _remove_daylight_saving(timestamps, seconds, median_step, repairs)
        if falls:
            kept = ~_find_outliers(seconds, median_step)
            rows, seconds = rows[kept], seconds[kept]
    if is_shuffled or (falls and _is_unsorted(seconds, median_step)):
        order = np.argsort(seconds, kind="stable")
        rows, seconds, repairs["sorted"] = rows[order], seconds[order], 1
    else:
        seconds = _remove_backward_jumps(seconds, median_step, repairs) if falls else seconds
    steps = np.diff(seconds)
    repairs["backward"] += int(np.count_nonzero(steps < 0))
    repairs["repeated"] = int(np.count_nonzero(steps == 0))
    if not repairs["sorted"] and (untimed := abs(int(rows[-1] - rows[0])) + 1 - len(rows)):
        offsets = np.abs(rows - rows[0])
        seconds = np.repeat(seconds, np.diff(offsets, append=offsets[-1] + 1))
        rows = rows[0] + np.sign(rows[-1] - rows[0]) * np.arange(len(seconds))
        repairs["untimed"] = untimed
    return rows, _interpolate_repeats(seconds) if (np.diff(seconds) <= 0).any() else seconds


def _remove_daylight_saving(
    timestamps: NDArray[Any], seconds: Floats, median_step: float, repairs: Counter[str]
) -> Floats:
    """Remove the hour that local clocks skip or repeat at a full hour of the night.

    An hour skipped could also be an outage, so it must fall on a Sunday of spring or autumn.
    """
    steps, tolerance = np.diff(seconds), min(MAX_INTERPOLATED_STEPS * median_step, median_step + 600)
    is_datetime, shifts = timestamps.dtype.kind == "M", np.zeros(len(seconds))
    for shift, hours in ((_HOUR, (1, 2, 3)), (-_HOUR, (1, 2, 3, 4))) if median_step <= _HOUR else ():
        near = (steps + shift >= 0) & (steps + shift <= tolerance) & (np.abs(steps - median_step) > _HOUR / 2)
        if median_step <= _HOUR / 2:  # Among other long steps, one of an hour is no sign of a change.
            is_short = np.r_[True, np.abs(steps) <= tolerance, True]
            near &= is_short[:-2] & is_short[2:]
        after = np.flatnonzero(near) + 1
        hour, seconds_past_hour = np.divmod(
            (timestamps[after].view(np.int64) / 1e9 if is_datetime else timestamps[after]) % _DAY, _HOUR
        )
        plausible = np.isin(hour, hours) & (seconds_past_hour <= steps[after - 1] + shift)
        if shift < 0 or median_step > _HOUR / 2:
            plausible &= _is_transition_day(timestamps[after]) if is_datetime else False
        shifts[after[plausible]] = shift
    repairs["daylight_saving"] = int(np.count_nonzero(shifts))
    return seconds + np.cumsum(shifts) if repairs["daylight_saving"] else seconds


def _is_transition_day(timestamps: NDArray[Any]) -> NDArray[np.bool_]:
    months = timestamps.astype("M8[M]").view(np.int64) % 12 + 1
    return np.is_busday(timestamps.astype("M8[D]"), weekmask="Sun") & np.isin(months, (3, 4, 9, 10, 11))


def _find_outliers(seconds: Floats, median_step: float) -> NDArray[np.bool_]:
    """Mark each timestamp that is far from both neighbours while they are close to each other."""
    limit, is_outlier = MAX_INTERPOLATED_STEPS * median_step, np.zeros(len(seconds), bool)
    across = seconds[2:] - seconds[:-2]
    is_outlier[1:-1] = (np.abs(np.diff(seconds)[:-1]) > 2 * limit) & (across >= 0) & (across <= limit)
    return is_outlier


def _is_unsorted(seconds: Floats, median_step: float) -> bool:
    """Return whether sorting adds no short steps, so that the row order is wrong, not the clock."""
    steps = np.diff(seconds)
    short_step_count = np.count_nonzero((steps >= 0) & (steps < 0.75 * median_step))
    return bool(
        (steps < 0).any()
        and np.count_nonzero(np.diff(np.sort(seconds)) < 0.75 * median_step) <= short_step_count
    )


def _remove_backward_jumps(seconds: Floats, median_step: float, repairs: Counter[str]) -> Floats:
    """Shift the times after each long backward step; a clock restart also gets a gap."""
    steps = np.diff(seconds)
    jumps = np.flatnonzero(steps < -MAX_INTERPOLATED_STEPS * median_step)
    restarts = (steps[jumps] < -_MAX_CORRECTION_STEPS * median_step) | (
        seconds[jumps + 1] <= seconds[0] + median_step
    )
    repairs["restarted"], repairs["backward"] = int(restarts.sum()), int((~restarts).sum())
    shifts = np.zeros(len(seconds))
    shifts[jumps + 1] = np.where(restarts, _MAX_CORRECTION_STEPS * median_step, median_step) - steps[jumps]
    return seconds + np.cumsum(shifts)


def _interpolate_repeats(seconds: Floats) -> Floats:
    """Keep each timestamp that is later than all before it, and space the rows that follow it evenly."""
    run_starts = np.flatnonzero(np.r_[True, seconds[1:] > np.maximum.accumulate(seconds)[:-1]])
    counts, anchors = np.diff(run_starts, append=len(seconds)), seconds[run_starts]
    available_steps = np.diff(anchors, append=np.inf) / counts
    typical = estimate_median(available_steps[:-1]) if len(available_steps) > 1 else 1.0
    spacing = np.where(available_steps > 1.5 * typical, typical, available_steps)
    if (
        len(available_steps) > 2
        and counts[0] < estimate_median(counts) - 1
        and available_steps[0] * counts[0] < 1.5 * available_steps[1] * counts[1]
    ):
        # The log began late in the first tick of a coarse clock.
        spacing[0] = min(typical, available_steps[0])
        anchors[0] = anchors[1] - counts[0] * spacing[0]
    return np.repeat(anchors, counts) + rank_within_groups(counts) * np.repeat(spacing, counts)
