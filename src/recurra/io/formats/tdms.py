"""Read National Instruments TDMS files with npTDMS: a table for each group and sampling rate."""

from pathlib import Path
from typing import Any

import numpy as np

from recurra.data.columns import Column, as_column
from recurra.data.durations import SECONDS_PER_UNIT
from recurra.data.names import normalize_text
from recurra.errors import InputError, import_extra
from recurra.formatting import format_count
from recurra.io.formats.signal_groups import (
    MIN_START_TIME,
    align_tables,
    capture_failures,
    choose_time_name,
    describe_omitted,
    qualify_names,
    select_signals,
)
from recurra.io.options import ReadOptions
from recurra.io.table import Table, check_size, parse_headings
from recurra.io.timestamps import is_time_name

type _Waveform = tuple[float, float, np.datetime64 | None]
"""The step and the offset in seconds, and the start time."""


def read_tables(path: Path, options: ReadOptions) -> list[Table]:
    """Read the selected channels, scaled. A name that several groups have gets the group's: `Force@Run 2`.

    The times come from a time channel of the group, or else from the waveform properties of each channel.
    """
    nptdms = import_extra("nptdms", "tdms", "reading TDMS files")
    with capture_failures("nptdms") as warnings, path.open("rb") as stream:
        # Reading channel by channel passes over the file once for each, so it is kept for selections.
        file = (nptdms.TdmsFile.open if options.channels else nptdms.TdmsFile.read)(stream)
        stored = [channel for group in file.groups() for channel in group.channels() if len(channel)]
        channels = [channel for channel in stored if channel.dtype.kind in "biufM"]
        if not channels:
            raise InputError("it holds no channel of numbers", "check the export")
        headings = [parse_headings([channel.name]) for channel in channels]
        names = qualify_names(
            [(name, each.group_name) for ([name], _), each in zip(headings, channels, strict=True)]
        )
        selected, time_name = select_signals(names, options), choose_time_name(names)
        check_size(sum(len(each) for name, each in zip(names, channels, strict=True) if name in selected), 1)
        tables: dict[tuple[str, int, _Waveform | None], Table] = {}
        for name, channel, ([base_name], units) in zip(names, channels, headings, strict=True):
            if name in selected or channel.dtype.kind == "M" or is_time_name(base_name):
                table = tables.setdefault(
                    (channel.group_name, len(channel), _get_waveform(channel)), Table({})
                )
                table.columns[name] = as_column(channel[:], name)
                unit = channel.properties.get("unit_string") or channel.properties.get("NI_UnitDescription")
                if unit := normalize_text(str(unit or "")) or units.get(base_name, ""):
                    table.units[name] = unit
        is_cut_off = file.file_status.incomplete_final_segment
    for (_, row_count, waveform), table in tables.items():
        if waveform is not None:
            table.columns[time_name], table.time_column = _build_times(waveform, row_count), time_name
    aligned = align_tables(list(tables.values()), options)
    omitted = [channel.name for channel in stored if channel.dtype.kind not in "biufM"]
    aligned[0].notes += describe_omitted([] if options.channels else omitted, "being text or complex numbers")
    if is_cut_off:
        aligned[0].notes.append(f"{path.name} is cut off; the samples before the cut were read.")
    elif warnings:
        aligned[0].notes.append(f"npTDMS warns about {path.name}: {warnings[0]}")
    aligned[0].description = f"TDMS, {format_count(len({key[0] for key in tables}), 'group')}"
    return aligned


def _get_waveform(channel: Any) -> _Waveform | None:
    """Return the sampling of `channel`, or None if it has none, or has another axis than time."""
    properties = channel.properties
    scale = SECONDS_PER_UNIT.get(str(properties.get("wf_xunit_string") or "s").lower())
    if scale is None or not properties.get("wf_increment", 0) > 0:
        return None
    start_time = properties.get("wf_start_time")
    has_start = isinstance(start_time, np.datetime64) and start_time > MIN_START_TIME
    step, offset = properties["wf_increment"] * scale, properties.get("wf_start_offset", 0.0) * scale
    is_default = (step, offset, has_start) == (1, 0, False)  # LabVIEW writes this for a plain array.
    return None if is_default else (step, offset, start_time if has_start else None)


def _build_times(waveform: _Waveform, row_count: int) -> Column:
    step, offset, start_time = waveform
    seconds = np.arange(row_count, dtype=float) * step + offset
    return seconds if start_time is None else start_time + np.rint(seconds * 1e9).astype("m8[ns]")
