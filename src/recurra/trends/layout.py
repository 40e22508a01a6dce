"""Put the measurements on the axis, and cut each machine's time into blocks.

Where the recordings share a clock, the blocks depend on the times alone, and not on the cut into files.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recurra.arrays import Floats, Ints, Mask, group_indices
from recurra.blockwise.intervals import concatenate_columns
from recurra.data.clock import MAX_INTERPOLATED_STEPS
from recurra.errors import InputError
from recurra.trends.axis import DAY, Axis
from recurra.trends.measurements import IntervalTable, Measurements, WindowTable
from recurra.trends.options import TrendOptions
from recurra.trends.statistics.observations import TimeBlocks
from recurra.trends.statistics.periods import compute_month_labels, list_week_labels
from recurra.trends.statistics.selection import MIN_SEGMENT_BLOCKS

_MAX_PAUSE, _MAX_PAUSE_FRACTION = 1800.0, 0.005
"""A pause ends a session if it is longer than this many seconds, or than this fraction of the log."""
_MIN_SESSION_DAYS, _MIN_CALENDAR_DAYS = 6, 16
"""A block is a day if sessions begin on this many days, or if the log touches that many."""
_MIN_SESSIONS = 8
"""With fewer, sessions are cut into blocks."""
_MAX_SESSION_FRACTION = 0.25
"""A session that holds more of the log is always cut."""
_MAX_OFFSET_DURATION = 2 * DAY
"""A longer session has no offset of its own, since the conditions of one day do not last through it."""
_MIN_RUN_RATIO = 1 / 3
_CUT_BLOCK_COUNT, _MAX_BLOCK_COUNT = 48, 64
_MAX_WEEK_ALIGNED_DAYS, _MAX_MONTH_ALIGNED_SPAN = 3 * _MAX_BLOCK_COUNT, 15 * _MAX_BLOCK_COUNT * DAY
"""Up to these, a week or a month holds several blocks, so none may straddle two periods' offsets."""
_MAX_DATE_DISTANCE = 15 * 365 * DAY
"""A clock that was never set shows 1970, 1980 or 2000: at least this far from the bulk of a log."""


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Where the rows of an `IntervalTable` lie."""

    positions: Floats
    """NaN where the axis channel is missing, or the date implausible."""
    block_indices: Ints
    machine_indices: Ints


@dataclass(frozen=True, eq=False)
class BlockLayout:
    """The axis and the blocks of all machines."""

    axis: Axis
    machines: tuple[str | None, ...]
    blocks: TimeBlocks
    occurrences: Coordinates
    windows: Coordinates
    misdated_recordings: tuple[str, ...]
    """Those with occurrences that have no position, since their dates cannot be right."""


def build_layout(
    measurements: Measurements,
    options: TrendOptions,
    machine_names: Sequence[str] | None,
    units: Mapping[str, str],
) -> BlockLayout:
    """Return the layout of `measurements`; `machine_names` has an entry for each recording."""
    windows, occurrences, along = measurements.windows, measurements.occurrences, options.along
    labels: Sequence[str | None] = machine_names or [None] * len(measurements.recording_names)
    machines = {machine: index for index, machine in enumerate(dict.fromkeys(labels))}
    recording_machines = np.array([machines[label] for label in labels])
    ranks = np.empty(len(labels))
    for _, indices in group_indices(recording_machines):
        ranks[indices] = np.arange(len(indices))
    machine_windows = [indices for _, indices in group_indices(recording_machines[windows.recording_indices])]
    has_clock = _has_common_clock(measurements, machine_windows)
    earliest, latest = _compute_plausible_range(windows.timestamps)

    def compute_positions(table: IntervalTable) -> Floats:
        if along is not None:
            return table.means[:, options.channels.index(along)]
        if has_clock:
            is_plausible = (earliest <= table.timestamps) & (table.timestamps <= latest)
            return np.where(is_plausible, table.timestamps / DAY, np.nan)
        return ranks[table.recording_indices] if ranks.any() else table.timestamps

    axis = _choose_axis(measurements, along, units, has_clock=has_clock, has_several=bool(ranks.any()))
    window_positions, positions = compute_positions(windows), compute_positions(occurrences)
    if not len(known := window_positions[np.isfinite(window_positions)]) or np.ptp(known) == 0:
        raise InputError(f"{axis.name} never changes in the data; choose another channel as the axis")
    window_blocks, parts, block_count = np.empty(len(windows), np.int64), [], 0
    for indices in machine_windows:
        if has_clock:
            indices = indices[np.argsort(windows.timestamps[indices], kind="stable")]
            block_indices, part = _cut_timed_blocks(
                windows.timestamps[indices], windows.extents[indices], measurements.step
            )
        else:
            block_indices, part = _cut_untimed_blocks(windows, indices, can_split=axis.name != "recording")
        window_blocks[indices] = block_count + block_indices
        block_count += len(part)
        parts.append(part)
    blocks = TimeBlocks(**concatenate_columns([vars(part) for part in parts]))
    misdated = np.unique(occurrences.recording_indices[np.isnan(positions) & (along is None)])
    return BlockLayout(
        axis=axis,
        machines=tuple(machines),
        blocks=blocks,
        occurrences=Coordinates(
            positions,
            window_blocks[_find_enclosing_windows(windows, occurrences)],
            recording_machines[occurrences.recording_indices],
        ),
        windows=Coordinates(window_positions, window_blocks, recording_machines[windows.recording_indices]),
        misdated_recordings=tuple(str(measurements.recording_names[index]) for index in misdated),
    )


def _choose_axis(
    measurements: Measurements,
    along: str | None,
    units: Mapping[str, str],
    *,
    has_clock: bool,
    has_several: bool,
) -> Axis:
    if along is not None:
        return Axis(along, units.get(along) or along)
    if has_clock:
        return Axis("date", "day", dated=True) if measurements.has_dates else Axis("time", "day", scale=DAY)
    return Axis("recording", "recording") if has_several else Axis("row", "row")


def _compute_plausible_range(timestamps: Floats) -> tuple[float, float]:
    """Return the range of times that are not far beyond the middle half. One outside would decide a slope."""
    low, high = np.quantile(timestamps, [0.25, 0.75], method="nearest")
    margin = max(_MAX_DATE_DISTANCE, 3 * (high - low))
    return low - margin, high + margin


def _has_common_clock(measurements: Measurements, machine_windows: Sequence[Ints]) -> bool:
    """Return whether the recordings' times can be compared. They cannot if each clock starts afresh."""
    windows = measurements.windows

    def compute_ranges(indices: Ints) -> tuple[Floats, Floats]:
        firsts = np.flatnonzero(np.diff(windows.recording_indices[indices], prepend=-1))
        timestamps = windows.timestamps[indices]
        return np.minimum.reduceat(timestamps, firsts), np.maximum.reduceat(timestamps, firsts)

    if measurements.step is None:
        return False
    starts, ends = compute_ranges(np.arange(len(windows)))
    if measurements.has_dates and starts.max() > ends.min():
        return True
    return all(
        (np.sort(starts)[1:] > np.sort(ends)[:-1]).all()
        or np.ptp(starts) > max(DAY, np.median(ends - starts) / 2)
        for starts, ends in map(compute_ranges, machine_windows)
    )


def _find_enclosing_windows(windows: WindowTable, table: IntervalTable) -> Ints:
    """Return for each row of `table` the window whose tile holds its middle."""
    # Complex numbers sort by their real part first: here by recording, then by time.
    keys = windows.recording_indices + 1j * (windows.timestamps - windows.extents / 2)
    order = np.argsort(keys)
    ranks = keys[order].searchsorted(table.recording_indices + 1j * table.timestamps, "right") - 1
    return order[np.maximum(ranks, windows.recording_indices[order].searchsorted(table.recording_indices))]


def _cut_timed_blocks(timestamps: Floats, extents: Floats, step: float | None) -> tuple[Ints, TimeBlocks]:
    """Return the block of each of one machine's tiles, which are sorted by time, and the blocks."""
    starts, stops = timestamps - extents / 2, np.maximum.accumulate(timestamps + extents / 2)
    pauses = np.r_[np.inf, starts[1:] - stops[:-1]]
    span = stops[-1] - starts[0]
    starts_session = pauses > max(
        min(_MAX_PAUSE, _MAX_PAUSE_FRACTION * span), MAX_INTERPOLATED_STEPS * (step or 0.0)
    )
    sessions = np.cumsum(starts_session) - 1
    day_origin = _choose_day_origin(timestamps)
    calendar_days = np.floor((timestamps - day_origin) / DAY).astype(np.int64)
    session_days = calendar_days[starts_session]
    starts_day = np.diff(calendar_days, prepend=calendar_days[0] - 1) > 0
    is_daily = len(np.unique(session_days)) >= _MIN_SESSION_DAYS or starts_day.sum() >= _MIN_CALENDAR_DAYS
    starts_block = starts_day if is_daily else _split_sessions(sessions, extents)
    is_boundary = pauses > span / _MAX_BLOCK_COUNT
    if is_daily and starts_day.sum() <= _MAX_WEEK_ALIGNED_DAYS:
        for weeks in list_week_labels(calendar_days):
            is_boundary[1:] |= np.diff(weeks) > 0
    if is_daily and span <= _MAX_MONTH_ALIGNED_SPAN:
        is_boundary[1:] |= np.diff(compute_month_labels(calendar_days)) > 0
    block_indices = _merge_blocks(starts_block, is_boundary)
    firsts = np.flatnonzero(np.diff(block_indices, prepend=-1))
    has_offset = (np.bincount(sessions, extents) <= _MAX_OFFSET_DURATION)[sessions[firsts]] & (not is_daily)
    unique_labels = -1 - np.arange(len(firsts))
    times = np.bincount(block_indices, extents * timestamps) / np.bincount(block_indices, extents)
    runs = sessions if len(session_days) < _MIN_SESSIONS else session_days[sessions]
    return block_indices, TimeBlocks(
        times=times / DAY,
        elapsed_fractions=_compute_elapsed_fractions(runs[firsts], times)
        if has_offset.all()
        else times * np.nan,
        sessions=np.where(has_offset, sessions[firsts], unique_labels),
        days=np.where(has_offset, (session_days - session_days[0])[sessions[firsts]], unique_labels),
    )


def _cut_untimed_blocks(windows: WindowTable, indices: Ints, *, can_split: bool) -> tuple[Ints, TimeBlocks]:
    """Like `_cut_timed_blocks`, for recordings that share no clock. Each is a session."""
    starts_session = np.diff(windows.recording_indices[indices], prepend=-1) > 0
    sessions = np.cumsum(starts_session) - 1
    starts_block = _split_sessions(sessions, windows.extents[indices]) if can_split else starts_session
    block_indices = _merge_blocks(starts_block, np.zeros(len(indices), bool))
    labels = sessions[np.diff(block_indices, prepend=-1) > 0]
    no_times = np.full(len(labels), np.nan)
    return block_indices, TimeBlocks(no_times, no_times, labels, labels)


def _compute_elapsed_fractions(runs: Ints, times: Floats) -> Floats:
    """Return each block's time since the first of its run, over the longest run; NaN if none is as long."""
    _, firsts, members = np.unique(runs, return_index=True, return_inverse=True)
    elapsed = times - times[firsts][members]
    durations = np.sort(np.maximum.reduceat(elapsed, firsts))
    is_repeated = len(durations) > 1 and durations[-2] > _MIN_RUN_RATIO * durations[-1]
    return elapsed / (durations[-1] if is_repeated else np.nan)


def _choose_day_origin(timestamps: Floats) -> float:
    """Return the time of day at which a day begins: midnight, unless the machine works night shifts."""
    times = np.sort(timestamps % DAY)
    idle_durations = np.diff(times, append=times[0] + DAY)
    longest = int(idle_durations.argmax())
    is_night_shift = idle_durations[longest] > max(1.5 * idle_durations[-1], DAY / 12)
    return float(times[longest] + idle_durations[longest] / 2) if is_night_shift else 0.0


def _split_sessions(sessions: Ints, extents: Floats) -> Mask:
    """Return which tiles start a block: the first of each session, and evenly spaced ones in long ones."""
    totals = np.bincount(sessions, extents)
    fractions = totals / totals.sum()
    is_split = (len(totals) < _MIN_SESSIONS) | (fractions > _MAX_SESSION_FRACTION)
    part_counts = np.where(is_split, np.round(_CUT_BLOCK_COUNT * fractions), 1)
    elapsed = np.cumsum(extents) - extents / 2 - (np.cumsum(totals) - totals)[sessions]
    parts = np.floor(elapsed * (part_counts / totals)[sessions])
    return (np.diff(sessions, prepend=-1) > 0) | (np.diff(parts, prepend=0) > 0)


def _merge_blocks(starts_block: Mask, is_boundary: Mask) -> Ints:
    """Number the tiles' blocks, after merging neighbours until about `_MAX_BLOCK_COUNT` are left.

    A block whose first tile `is_boundary` is not merged with the one before it. Nor are the last
    `MIN_SEGMENT_BLOCKS`, so that a recent change shows at its full size.
    """
    indices = np.cumsum(starts_block) - 1
    is_boundary = is_boundary | (indices > indices[-1] - MIN_SEGMENT_BLOCKS)
    ranks = indices - np.maximum.accumulate(np.where(starts_block & is_boundary, indices, 0))
    return np.cumsum(starts_block & (ranks % -(-int(starts_block.sum()) // _MAX_BLOCK_COUNT) == 0)) - 1
