"""Score occurrences in a stream of rows as they finish."""

import select
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from io import BufferedIOBase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recurra.anomalies.baseline import (
    Baseline,
    build_channel_query,
    compute_interval_p_values,
    get_bands,
    get_regular_patterns,
    require_baseline,
    score_intervals,
)
from recurra.anomalies.measuring import IntervalTable, measure_series
from recurra.anomalies.results import Anomalies, build_records
from recurra.arrays import Floats, Mask
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Grid
from recurra.data.recording import Log, Recording
from recurra.errors import check_number
from recurra.io.options import ReadOptions
from recurra.io.stream_columns import check_time_kind, convert_chunk, select_columns
from recurra.io.streaming import ColumnSelection, StreamHeader, read_blocks
from recurra.io.units import convert_units
from recurra.methods.elastic_blocks.matching import build_match_query, match_blocks
from recurra.results.timeline import Timeline
from recurra.runtime.executor import ExecutionContext

type Record = dict[str, Any]

_BATCH_SIZE = 1 << 16
"""The most new rows that are matched at once."""
_MAX_ROWS_PER_SAMPLE = 64
_LOOKAHEAD = 0.25
"""An occurrence has finished once this fraction of its length has followed it."""
_HORIZON, _CONTEXT = 1.5, 4.0
"""In lengths of the longest template: the rows after an irregular interval that show that it is no beginning
of a regular occurrence, and the rows that stay in the buffer."""


class AnomalyMonitor:
    """Scores the occurrences of one recording, fed in chunks of any size, in constant memory.

    It matches and measures a buffer of the latest rows as `detect_anomalies` does a whole log. An occurrence
    is reported once a quarter to a half of its length has followed it, and other activity after 1.5 times
    the longest pattern.

    Parameters
    ----------
    baseline : Baseline
        The `baseline` of what `detect_anomalies` returned, or a loaded `baseline.json`.
    false_alarms : float
        The probability that one healthy interval is flagged: the largest p-value that is `anomalous`.
    """

    def __init__(self, baseline: Baseline, *, false_alarms: float = 0.001) -> None:
        self.baseline = require_baseline(baseline)
        self._false_alarms = check_number(false_alarms, "false_alarms", minimum=1e-12, maximum=0.5)
        self._query, self._regular = build_channel_query(baseline), get_regular_patterns(baseline)
        self._match_queries = [build_match_query(pattern) for pattern in baseline.patterns]
        self._grid = Grid(baseline.patterns[0].columns, baseline.patterns[0].step)
        lengths = [len(pattern.template) for pattern in baseline.patterns]
        self._min_length, self._max_length = min(lengths), max(lengths)
        self._reset_state()

    def feed(self, chunk: Any, times: Any = None) -> list[Record]:
        """Process the next rows.

        Parameters
        ----------
        chunk : array, frame, mapping or named row
            An array is (row_count,) or (row_count, channel_count), with the columns of the healthy data.
            A mapping has the values of each channel by name. NaN is a missing value.
        times : (row_count,) seconds or datetimes, optional
            Needed unless the frame has its own. Without times, each row is one sample.

        Returns
        -------
        list of dict
            The intervals that these rows finish, with the columns of `Anomalies.to_frame` but `recording`.
            Rows count from the first that was fed.
        """
        return self._append_rows(*convert_chunk(chunk, times, [self._query]), is_deferred=False)

    def finish(self) -> list[Record]:
        """End the recording: return the intervals that are not reported yet, and count rows from 0 again."""
        records = self._process_buffer(is_final=True)
        self._reset_state()
        return records

    def _reset_state(self) -> None:
        self._values: list[Floats] = []
        self._times: list[NDArray[Any]] = []
        self._time_kind: str | None = None
        self._first_row = self._pending_count = self._irregular_stop = 0
        self._rows_per_sample = 1.0
        self._reported_stops = np.zeros(len(self._match_queries), np.int64)

    def _append_rows(
        self, values: Floats, channels: Sequence[str], times: NDArray[Any] | None, *, is_deferred: bool
    ) -> list[Record]:
        """Buffer validated rows. If `is_deferred`, more rows are ready, so a full batch is awaited."""
        if not len(values):
            return []
        values = values[:, self._query.find_indices(channels)]
        self._time_kind, records = check_time_kind(times, self._time_kind, "finish"), []
        for start in range(0, len(values), _BATCH_SIZE):
            self._values.append(values[start : start + _BATCH_SIZE])
            self._times += [] if times is None else [times[start : start + _BATCH_SIZE].copy()]
            self._pending_count += len(self._values[-1])
            if self._pending_count >= _BATCH_SIZE:
                records += self._process_buffer(is_final=False)
        if not is_deferred and self._pending_count >= _LOOKAHEAD * self._min_length * self._rows_per_sample:
            records += self._process_buffer(is_final=False)
        return records

    def _process_buffer(self, *, is_final: bool) -> list[Record]:
        """Return the intervals of the buffer that are finished and new, and drop its oldest rows."""
        if not self._values:
            return []
        values, times = np.concatenate(self._values), np.concatenate(self._times) if self._times else None
        records = []
        if (table := self._measure_rows(values, times)) is not None:
            table = table.select(self._select_new_intervals(table, len(values), is_final=is_final))
            records = self._score_table(table) if len(table) else []
        drop_count = max(len(values) - int(_CONTEXT * self._max_length * self._rows_per_sample), 0)
        self._values = [values[drop_count:].copy()]
        self._times = [] if times is None else [times[drop_count:].copy()]
        self._first_row, self._pending_count = self._first_row + drop_count, 0
        return records

    def _measure_rows(self, values: Floats, times: NDArray[Any] | None) -> IntervalTable | None:
        """Return the intervals in the buffer, sorted by start; None if it has no values to match."""
        if times is not None and not np.isfinite(times).any():
            return None
        log = Log((Recording(values, tuple(self._query.channels), 0, times),))
        if (series := self._grid.resample_log(log)) is None:
            return None
        if series.step is not None:
            self._rows_per_sample = min(series.step / log[0].clock.step, _MAX_ROWS_PER_SAMPLE)
        with ExecutionContext(1, False) as context:
            matches = match_blocks(BlockExecutor(log, context, can_split=False), series, self._match_queries)
        timeline = Timeline(series)
        maps = {
            index: timeline.map_to_grid(each)[1]
            for index, each in enumerate(matches.occurrences)
            if len(each)
        }
        reported_count = (self._irregular_stop - self._first_row) / len(values) * len(series)
        is_excluded = np.arange(len(series)) < reported_count
        channels, bands = self.baseline.channels, get_bands(self.baseline)
        table = measure_series(log, series, maps, self._regular, channels, bands, is_excluded)
        return table.select(np.argsort(table.intervals[:, 0], kind="stable"))

    def _select_new_intervals(self, table: IntervalTable, row_count: int, *, is_final: bool) -> Mask:
        """Return which intervals to report now, and record them as reported."""
        (starts, stops), is_regular = (table.intervals + self._first_row).T, table.is_regular
        horizon = _HORIZON * self._max_length * self._rows_per_sample
        delays = np.where(is_regular, _LOOKAHEAD * (stops - starts), horizon) * (not is_final)
        frontiers = np.where(is_regular, self._reported_stops[table.model_indices], self._irregular_stop)
        is_new = (stops + delays <= self._first_row + row_count) & (starts + stops > 2 * frontiers)
        # The start of the buffer truncates occurrences, and all that begins there had its turn.
        is_new &= (table.intervals[:, 0] > horizon / 2) | (self._first_row == 0)
        np.maximum.at(
            self._reported_stops, table.model_indices[is_new & is_regular], stops[is_new & is_regular]
        )
        is_settled = (is_new & ~is_regular) | (is_regular & (stops + horizon <= self._first_row + row_count))
        self._irregular_stop = int(stops[is_settled].max(initial=self._irregular_stop))
        return is_new

    def _score_table(self, table: IntervalTable) -> list[Record]:
        table.intervals[:] += self._first_row
        scores = score_intervals(self.baseline.models, table)
        p_values = compute_interval_p_values(self.baseline, table, scores, np.zeros(len(table), bool))
        anomalies = Anomalies(self.baseline, table, scores, p_values, p_values <= self._false_alarms, [0])
        records = build_records(anomalies, np.arange(len(table)))
        return [{key: value for key, value in record.items() if key != "recording"} for record in records]


def watch_csv_stream(
    stream: BufferedIOBase,
    baseline: Baseline,
    request: ReadOptions,
    *,
    time: str | None,
    by: str | None,
    false_alarms: float,
) -> Iterator[list[Record]]:
    """Score the CSV rows of `stream`, and yield the records that each read finishes.

    `time` and `by` name columns, as for `select_columns`. Each value of `by` gets its own `AnomalyMonitor`.
    """
    create_monitor = partial(AnomalyMonitor, baseline, false_alarms=false_alarms)
    create_monitor()  # Validates the arguments before the first row arrives.
    monitors: dict[str | None, AnomalyMonitor] = defaultdict(create_monitor)

    units: dict[str, str] = {}

    def select_channels(header: StreamHeader) -> ColumnSelection:
        selection = select_columns(header, queries=[build_channel_query(baseline)], time=time, by=by)
        units.update({name: header.units.get(column, "") for name, column in selection.channels.items()})
        return selection

    def label_records(records: list[Record], recording: str | None) -> list[Record]:
        return records if recording is None else [{"recording": recording} | each for each in records]

    for block in read_blocks(stream, select_channels, request):
        for column, name in zip(block.values.T, block.channels, strict=True):
            column[:] = convert_units(column, units[name], baseline.units.get(name, ""), name)
        records = monitors[block.recording]._append_rows(
            block.values, block.channels, block.times, is_deferred=_has_pending_input(stream)
        )
        yield label_records(records, block.recording)
    for recording, monitor in monitors.items():
        yield label_records(monitor.finish(), recording)


def _has_pending_input(stream: BufferedIOBase) -> bool:
    """Return whether a read would not block. Rows are then collected, since larger batches match faster."""
    try:
        return bool(select.select([stream], [], [], 0)[0])
    except OSError, ValueError:  # The stream is no file, or the platform selects only sockets.
        return False
