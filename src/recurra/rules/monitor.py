"""Fire rules on a stream of rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Floats, Ints
from recurra.data.stream_resampling import StreamResampler
from recurra.io.options import ReadOptions
from recurra.io.stream_columns import ChannelQuery, check_time_kind, convert_chunk, select_columns
from recurra.io.streaming import read_blocks
from recurra.kernels.distances.measures import Measure
from recurra.rules.lower_bound import LowerBoundFilter
from recurra.rules.rule import Rule, Rules, as_rules, build_channel_query
from recurra.rules.trigger import AntecedentQuery, create_trigger_state, find_firing_windows

_SECOND = np.timedelta64(1, "s")
_NO_TIMES = np.empty(0)


@dataclass(frozen=True)
class Firing:
    """One firing of a rule."""

    rule: int
    """The rule's number."""
    row: int
    """The antecedent's stop: the number of rows fed when it was complete."""
    distance: float
    """The distance from the window to the antecedent, under the rule's measure."""
    time: Any = None
    """The timestamp of the last of those rows; None without times."""
    delay: float = 0.0
    """Samples from the window's end to that row; above 0 only if rows are irregular or missing."""


class Monitor:
    """Fires rules on one recording, fed in chunks of any size.

    Its memory is constant, and it gives the same firings as `evaluate_rules`.

    Parameters
    ----------
    rules : Rules, Rule or list of Rule
        What `discover_rules` or `load` returns.

    Attributes
    ----------
    rules : Rules
        The rules that it fires.
    rows : int
        The number of rows fed since the last `reset`.
    """

    def __init__(self, rules: Any) -> None:
        self.rules = as_rules(rules)
        groups: dict[Any, list[Rule]] = {}
        for rule in self.rules:
            groups.setdefault((rule.antecedent_channels, rule.step, rule.bridge, rule.scales), []).append(
                rule
            )
        self._groups = [_RuleGroup(group) for group in groups.values()]
        self._channel_queries = _build_antecedent_queries(self.rules)
        self._ranks = {rule.number: rank for rank, rule in enumerate(self.rules)}
        self._channels: Sequence[str] | None = None
        self._columns: list[Ints] = []
        self.reset()

    def reset(self) -> None:
        """Start a new recording: discard all samples, and count rows from 0."""
        self.rows = 0
        self._origin: Any = None
        self._time_kind: str | None = None
        for group in self._groups:
            group.reset_state()

    def feed(self, chunk: Any, times: Any = None) -> list[Firing]:
        """Process the next rows.

        Parameters
        ----------
        chunk : array, frame, mapping or named row
            An array is (row_count,) or (row_count, channel_count), with the columns of the training data.
            A mapping has the values of each channel by name. NaN is a missing value.
        times : (row_count,) seconds or datetimes, optional
            Needed unless the frame has its own. Without times, each row is one sample.

        Returns
        -------
        list of Firing
            The firings that these rows complete, ordered by row and then by rule.
        """
        return self.feed_validated_rows(*convert_chunk(chunk, times, self._channel_queries))

    def feed_validated_rows(
        self, values: Floats, channels: Sequence[str], times: NDArray[Any] | None
    ) -> list[Firing]:
        """Do as `feed`, for validated rows. An error leaves the monitor unchanged.

        Parameters
        ----------
        values : (row_count, channel_count) float
            The rows; NaN is a missing value.
        channels : sequence of str
            The name of each column.
        times : (row_count,) seconds or datetime64, or None
            The timestamp of each row.
        """
        if not len(values):
            return []
        if channels != self._channels:
            self._columns = [group.find_columns(channels) for group in self._groups]
            self._channels = channels[:]
        self._time_kind, firings = check_time_kind(times, self._time_kind, "reset"), []
        seconds = _NO_TIMES if times is None else self._convert_to_seconds(times)
        for group, columns in zip(self._groups, self._columns, strict=True):
            for number, table in group.find_firings(values.take(columns, 1), seconds):
                for row, delay, distance in table.T.tolist():
                    time = None if times is None else times[int(row)]
                    firings.append(Firing(number, self.rows + int(row) + 1, distance, time, delay))
        self.rows += len(values)
        if len(firings) > 1:
            firings.sort(key=lambda firing: (firing.row, self._ranks[firing.rule]))
        return firings

    def _replay_recording(self, values: Floats, times: NDArray[Any] | None) -> Floats:
        """Reset, fire the only rule on its own channels, and return one table of `find_firings`."""
        self.reset()
        if not len(values):
            return np.empty((3, 0))
        seconds = _NO_TIMES if times is None else self._convert_to_seconds(times)
        return np.hstack(
            [np.empty((3, 0)), *(table for _, table in self._groups[0].find_firings(values, seconds))]
        )

    def _convert_to_seconds(self, timestamps: NDArray[Any]) -> Floats:
        """Return seconds. Datetimes count from the first one, so that float64 resolves their steps."""
        if timestamps.dtype.kind != "M":
            return timestamps.astype(float)
        if self._origin is None:
            if np.isnat(first := timestamps[np.isnat(timestamps).argmin()]):
                return np.full(len(timestamps), np.nan)
            self._origin = first
        return (timestamps - self._origin) / _SECOND


def replay_recordings(rule: Rule, recordings: Iterable[tuple[Floats, NDArray[Any] | None]]) -> list[Floats]:
    """Return the firings that a `Monitor` gives in each recording, without an object for each.

    A recording is its C-contiguous antecedent channels and its times. Its result is (3, firing_count): the
    last row, the delay and the distance.
    """
    monitor = Monitor(rule)
    return [monitor._replay_recording(values, times) for values, times in recordings]


def watch_csv_stream(
    stream: BufferedIOBase, rules: Rules, request: ReadOptions, *, time: str | None, by: str | None
) -> Iterator[dict[str, Any]]:
    """Fire `rules` on the CSV rows of `stream`, and yield the fields of each firing that are not None.

    `time` and `by` name columns, as for `select_columns`. Each value of `by` gets its own `Monitor`.
    """
    rules_by_number = {rule.number: rule for rule in rules}
    monitors: dict[str | None, Monitor] = defaultdict(partial(Monitor, rules))
    select = partial(select_columns, queries=_build_antecedent_queries(rules), time=time, by=by)
    for block in read_blocks(stream, select, request):
        for firing in monitors[block.recording].feed_validated_rows(
            block.values, block.channels, block.times
        ):
            rule = rules_by_number[firing.rule]
            record = {
                "rule": rule.number,
                "recording": block.recording,
                "row": firing.row,
                "time": firing.time,
                "distance": firing.distance,
                "foretells": rule.consequent_channels,
                "target": rule.target.name if rule.target else None,
                "after": rule.min_lead or None,
                "after_seconds": rule.min_lead * rule.step if rule.min_lead and rule.step else None,
                "within": rule.horizon,
                "within_seconds": rule.step and rule.horizon * rule.step,
            }
            yield {key: value for key, value in record.items() if value is not None}


def _build_antecedent_queries(rules: Rules) -> list[ChannelQuery]:
    return [build_channel_query(rule, rule.antecedent_channels) for rule in rules]


class _RuleGroup:
    """Rules that read the same channels at the same step and scales, and so share one resampler."""

    def __init__(self, rules: list[Rule]) -> None:
        self._rules = rules
        self._queries = [
            AntecedentQuery(
                rule.antecedent, Measure(rule.measure, rule.band, rule.p), rule.grain, rule.scales
            )
            for rule in rules
        ]
        thresholds = [rule.threshold for rule in rules]
        self._filter = None if rules[0].scales else LowerBoundFilter(self._queries, thresholds)

    def reset_state(self) -> None:
        rule, history_length = self._rules[0], max(query.length for query in self._queries) - 1
        self._resampler = StreamResampler(
            len(rule.antecedent_channels), rule.step, rule.bridge, history_length
        )
        self._trigger_states = [create_trigger_state() for _ in self._rules]

    def find_columns(self, channels: Sequence[str]) -> Ints:
        """Return the indices of the antecedent channels in `channels`."""
        return np.array(self._rules[0].find(self._rules[0].antecedent_channels, channels))

    def find_firings(self, values: Floats, seconds: Floats) -> list[tuple[int, Floats]]:
        """Return pairs of a rule's number and a (3, firing_count) table of row, delay and distance."""
        resampler, row, firings = self._resampler, 0, []
        while row < len(values):
            row = resampler.resample_rows(values, seconds, row)
            samples, start, stop = resampler.samples, resampler.start, resampler.stop
            indices = (
                self._filter.select_queries(samples, start, stop) if self._filter else range(len(self._rules))
            )
            for index in indices:
                rule, query, state = self._rules[index], self._queries[index], self._trigger_states[index]
                distances = query.compute_profile(
                    samples[:-2, start - query.length + 1 : stop].copy(), rule.threshold
                )
                windows = find_firing_windows(
                    distances, rule.threshold, rule.refractory_length, state, resampler.sample_offset
                )
                if len(windows):
                    firings.append(
                        (rule.number, np.vstack([samples[-2:, start + windows], distances[windows]]))
                    )
        return firings
