"""Split a log in time, to discover on the earlier rows and test on the later ones."""

from dataclasses import replace
from typing import Any

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.data.recording import Log, Recording
from recurra.errors import InputError, check_int, check_number
from recurra.io.conversion import as_log
from recurra.io.opening import open_data


def split_in_time(data: Any, share: float = 0.5, *, max_rows: int | None = None) -> tuple[Log, Log]:
    """Split `data` into its earlier and its later rows.

    Recordings are ordered by date if all have dates, and otherwise as given. The recording that is cut is in
    both parts, with the other part's rows set to NaN, so that every row keeps its index.

    Parameters
    ----------
    data : array, frame, Log, path or a list of these
        As for `discover`.
    share : float
        The fraction of the rows that goes into the earlier part, between 0 and 1.
    max_rows : int, optional
        Use only this many of the earliest rows.

    Returns
    -------
    earlier, later : Log
    """
    log, share = as_log(open_data(data)), check_number(share, "share", minimum=0, maximum=1)
    recordings = [recording for recording in log if len(recording.clock.rows)]
    if all(recording.times is not None and recording.times.dtype.kind == "M" for recording in recordings):
        recordings.sort(key=lambda recording: np.asarray(recording.times)[recording.clock.rows[0]])
    row_offsets = np.cumsum([0, *(len(recording.clock.rows) for recording in recordings)])
    row_count = (
        int(row_offsets[-1])
        if max_rows is None
        else min(int(row_offsets[-1]), check_int(max_rows, "max_rows"))
    )
    if not 0 < (split_row := round(share * row_count)) < row_count:
        raise InputError(
            f"share is {share:g}, which leaves one part of {row_count:,} rows empty; give one such as 0.5"
        )

    def select_rows(start: int, stop: int) -> Log:
        row_ranges = (
            recording.clock.rows[max(0, start - offset) : max(0, stop - offset)]
            for recording, offset in zip(recordings, row_offsets, strict=False)
        )
        selected = [
            _mask_other_rows(recording, rows)
            for recording, rows in zip(recordings, row_ranges, strict=True)
            if len(rows)
        ]
        return replace(log, recordings=tuple(selected))

    return select_rows(0, split_row), select_rows(split_row, row_count)


def _mask_other_rows(recording: Recording, rows: Ints) -> Recording:
    if len(rows) == len(recording.clock.rows):
        return recording

    def mask_rows(values: Floats) -> Floats:
        masked = np.full(values.shape, np.nan)
        masked[rows] = values[rows]
        return masked

    extras = {name: mask_rows(column) for name, column in recording.extras.items()}
    return replace(recording, values=mask_rows(recording.values), extras=extras)
