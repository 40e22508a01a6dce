"""Compare firings with events, and find the timer that predicts those events best: the clock baseline."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Ints, Mask, find_segment_indices, rank_within_groups

_DELAY_COUNT = 24
"""The number of quantiles of the intervals between events that are tried as a timer's delay."""
_MIN_CYCLE_COUNT = 5
_MIN_REGULAR_FRACTION = 0.8
_MAX_JITTER = 0.05
"""An interval between firings is regular within this fraction of the median, or half the lead range."""


class TimerScore(NamedTuple):
    """The outcome of a timer that restarts at each event."""

    precision: float
    recall: float
    skill: float
    warned: Mask
    """(event_count,) whether it warned of each event."""


def compute_skill(precision: Any, recall: Any, chance_rate: float) -> Any:
    """Return the F1 score with precision rescaled so that `chance_rate` is 0. Arguments may be arrays."""
    gain = np.maximum(precision - chance_rate, 0) / max(1 - chance_rate, 1e-9)
    return 2 * gain * recall / np.maximum(gain + recall, 1e-9)


@dataclass(frozen=True, eq=False)
class EventTimeline:
    """Events on an axis of samples, and the leads at which a firing warns of one."""

    events: Ints
    """(event_count, 2) ascending `[start, stop)` of the samples at which each event counts as starting."""
    segments: Ints
    """(segment_count, 2) ascending intervals without a gap."""
    min_lead: int
    horizon: int

    def find_segments(self, positions: Ints) -> Ints:
        """Return the (k, 2) segment of each position."""
        return self.segments[find_segment_indices(self.segments[:, 0], positions)]

    def mark_warned(self, stops: Ints) -> Mask:
        """Return which events follow one of the ascending firing `stops` by a valid lead, without a gap."""
        starts = self.events[:, 0]
        earliest = np.maximum(starts - self.horizon, self.find_segments(starts)[:, 0])
        return stops.searchsorted(self.events[:, 1] - self.min_lead) > stops.searchsorted(earliest)

    def score_best_timer(self, stops: Ints, chance_rate: float) -> TimerScore:
        """Return the best timer that fires a fixed delay after each event, once or periodically.

        The period is the lead range, or the median interval of the rule's firing `stops`. The timer is
        fitted to the events that it is scored on, so the result is an upper bound.
        """
        if not len(self.events) or math.isnan(chance_rate):
            return TimerScore(math.nan, math.nan, math.nan, np.zeros(len(self.events), bool))
        (onsets, ends), middle = self.events.T, (self.min_lead + self.horizon) // 2
        never = int(self.segments[-1, 1])
        successors = onsets.searchsorted(ends + self.min_lead)
        has_successor = successors < len(onsets)
        intervals = np.sort(onsets[successors[has_successor]] - ends[has_successor])
        delays = np.unique(np.maximum(intervals[:: 1 + len(intervals) // _DELAY_COUNT] - middle, 0))
        timers = [(0, self.horizon - self.min_lead + 1), *((int(delay), never) for delay in delays)]
        if len(stops) > 1:
            period = max(1, round(float(np.median(np.diff(stops)))))
            timers.append((-middle % period, period))
        return max(
            (self._score_timer(*timer, chance_rate) for timer in timers), key=lambda score: score.skill
        )

    def is_periodic(self, stops: Ints) -> bool:
        """Return whether the ascending firing `stops` are so regular that a timer could replace them."""
        intervals = np.diff(stops)[np.diff(self.find_segments(stops)[:, 0]) == 0]
        if len(intervals) < _MIN_CYCLE_COUNT:
            return False
        period = float(np.median(intervals))
        tolerance = max(_MAX_JITTER * period, min(self.horizon - self.min_lead, period / 2) / 2)
        return bool(np.mean(np.abs(intervals - period) <= tolerance) >= _MIN_REGULAR_FRACTION)

    def _score_timer(self, delay: int, period: int, chance_rate: float) -> TimerScore:
        onsets, ends = self.events.T
        limits = np.minimum(
            np.r_[onsets[1:], self.segments[-1, 1]], self.find_segments(onsets)[:, 1] - self.horizon
        )
        counts = np.maximum(-((ends + delay - limits) // period), 0)
        stops = np.repeat(ends + delay, counts) + period * rank_within_groups(counts)
        next_events = ends.searchsorted(stops + self.min_lead, "right")
        is_hit = onsets.searchsorted(stops + self.horizon, "right") > next_events
        warned = self.mark_warned(stops)
        precision, recall = float(is_hit.mean()) if len(stops) else 0.0, float(warned.mean())
        return TimerScore(precision, recall, float(compute_skill(precision, recall, chance_rate)), warned)
