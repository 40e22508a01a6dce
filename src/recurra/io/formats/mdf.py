"""Read ASAM MDF files with asammdf: a table for each channel group, and for each CAN message in a bus log."""

import gc
import re
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from recurra.arrays import Floats, group_indices
from recurra.data.columns import as_column
from recurra.data.names import normalize_text
from recurra.errors import InputError, import_extra
from recurra.formatting import format_count, format_list
from recurra.io.formats.dbc import (
    EXTENDED_FLAG,
    ID_MASK,
    Frames,
    SignalGroup,
    build_missing_dbc_error,
    decode_groups,
    find_signal_groups,
)
from recurra.io.formats.signal_groups import (
    MIN_START_TIME,
    capture_failures,
    choose_time_name,
    describe_omitted,
    qualify_names,
    select_signals,
)
from recurra.io.formats.value_tables import apply_labels, has_few_levels
from recurra.io.options import ReadOptions
from recurra.io.table import Table, check_size

_TIME_SYNC_TYPE = 1
_ALL_INVALID_FLAG = _VARIABLE_LENGTH_FLAG = _STALE_COUNTER_FLAG = 1
_UNFINALIZED_FLAGS = slice(60, 62)
"""The bytes of the identification block that say what a logger has left to update."""
_TEXT_CONVERSIONS = {"2": (11, 12), "3": (11, 12), "4": (7, 8)}
"""For each major version, the conversions of values and of ranges to text."""
_BIT_FIELD_CONVERSION = 11
_FORMULA = re.compile(
    r"(?i)(?:x1?|inf|nan|abs|sqrt|pow|exp|log(?:10)?|(?:arc|a)?(?:sin|cos|tan)h?|\d\.?e|[-+*/^%<>=!&|~(),.\d\s])*+"
)
_BUS_EVENT = re.compile(r"((?:CAN|LIN|FLX|ETH|MOST)_[A-Za-z]+)\.")
_CAN_FRAME = "CAN_DataFrame"
_CHUNK_FRAMES = 500_000


class _Contents(NamedTuple):
    channels: list[tuple[int, int]]
    """The group and the index of each channel that has samples over time."""
    can_groups: list[int]
    notes: list[str]


def read_tables(path: Path, options: ReadOptions) -> list[Table]:
    """Read the selected channels. A name that several groups have gets the group's number: `Speed@2`."""
    with _open_mdf(path) as mdf:
        notes = _correct_record_counts(mdf)
        contents = _list_contents(mdf, decodes_can=bool(options.dbc))
        notes += contents.notes
        if contents.can_groups and not (options.dbc or contents.channels):
            raise build_missing_dbc_error()
        keys: list[tuple[str, ...]] = [
            (mdf.groups[group].channels[index].name, str(group)) for group, index in contents.channels
        ]
        signal_groups: list[SignalGroup] = []
        if contents.can_groups and options.dbc:
            batches = (frames for group in contents.can_groups for frames in _read_frames(mdf, group))
            signal_groups, can_notes = find_signal_groups(batches, options.dbc)
            keys += [key for group in signal_groups for key in group.list_keys()]
            notes += can_notes
        if not keys:
            raise InputError(
                f"it holds no channel over time. {' '.join(notes)}".rstrip(". "), "check the export"
            )
        names = qualify_names(keys)
        first_group = contents.channels[0][0] if contents.channels else contents.can_groups[0]
        time_name = choose_time_name(names, normalize_text(_get_master(mdf, first_group).name) or "time")
        selected, by_group = select_signals(names, options), dict[int, dict[str, int]]()
        for name, (group, index) in zip(names, contents.channels, strict=False):
            if name in selected and _is_numeric(mdf.groups[group].channels[index], mdf.version):
                by_group.setdefault(group, {})[name] = index
        check_size(sum(mdf.groups[key].channel_group.cycles_nr * len(by_group[key]) for key in by_group), 1)
        tables = [_read_group(mdf, group, channels, time_name) for group, channels in by_group.items()]
        tables += decode_groups(signal_groups, names[len(contents.channels) :], selected, time_name)
        start_time, version = _get_start_time(mdf), mdf.version
    unread = selected.difference(*(table.columns for table in tables))
    omitted = [name for name in names if name in unread]
    if not (tables := [table for table in tables if len(table.columns) > 1]):
        raise InputError(f"{format_list(omitted)}: not one number a sample", "choose other channels")
    for table in tables:
        table.start_time = start_time
    tables[0].notes = describe_omitted(omitted, "being text or arrays") + notes
    tables[0].description = f"MDF {version}, {format_count(len(tables), 'channel group')}"
    return tables


@contextmanager
def _open_mdf(path: Path) -> Iterator[Any]:
    asammdf = import_extra("asammdf", "mdf", "reading MDF files")
    asammdf.blocks.mdf_v4.print = lambda *_: None  # It prints its throughput to stdout during a long read.
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if any(file.read(64)[_UNFINALIZED_FLAGS]):  # asammdf finalizes a file by writing to it.
            file.seek(0)
            shutil.copyfileobj(file, file := stack.enter_context(tempfile.TemporaryFile()))
        stack.enter_context(capture_failures("asammdf"))
        try:
            mdf = stack.enter_context(asammdf.MDF(file, process_bus_logging=False))
        except Exception as error:  # The destructor of the half-built reader fails too, and would print that.
            hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
            traceback.clear_frames(error.__traceback__)
            gc.collect()
            sys.unraisablehook = hook
            raise
        yield mdf


def _correct_record_counts(mdf: Any) -> list[str]:
    """Limit each group's counter to its stored records, since asammdf pads them with uninitialized memory."""
    notes, is_stale = [], mdf.identification.unfinalized_standard_flags & _STALE_COUNTER_FLAG
    for index, group in enumerate(mdf.groups):
        header = group.channel_group
        record_size = header.samples_byte_nr + (
            0 if group.uses_ld else getattr(header, "invalidation_bytes_nr", 0)
        )
        if not record_size or getattr(header, "flags", 0) & _VARIABLE_LENGTH_FLAG:
            continue
        stored_count = sum(block.original_size for block in group.data_blocks) // record_size
        if stored_count < header.cycles_nr and not is_stale:
            notes.append(
                f"Channel group {index} is cut off after {stored_count:,} of {header.cycles_nr:,} records."
            )
        if stored_count < header.cycles_nr or is_stale:
            header.cycles_nr = mdf.virtual_groups[mdf.virtual_groups_map[index]].cycles_nr = stored_count
    return notes


def _get_master(mdf: Any, group: int) -> Any:
    """Return the master channel of a group, which MDF 4.2 may store in another group, or None."""
    group = mdf.virtual_groups_map[group]
    return mdf.groups[group].channels[mdf.masters_db[group]] if group in mdf.masters_db else None


def _list_contents(mdf: Any, *, decodes_can: bool) -> _Contents:
    channels, can_groups = [], []
    untimed, invalid, bus_events = list[str](), list[str](), dict[str, None]()
    for number, group in enumerate(mdf.groups):
        if not group.channel_group.cycles_nr:
            continue
        master = _get_master(mdf, number)
        is_timed = master is not None and getattr(master, "sync_type", _TIME_SYNC_TYPE) == _TIME_SYNC_TYPE
        events = {match[1] for channel in group.channels if (match := _BUS_EVENT.match(channel.name))}
        bus_events |= dict.fromkeys(sorted(events))
        if _CAN_FRAME in events and is_timed:
            can_groups.append(number)
        for index, channel in enumerate(group.channels):
            _check_formulas(channel.conversion, channel.name)
            if channel is master or channel.name.partition(".")[0] in events:
                continue
            if not is_timed:
                untimed.append(channel.name)
            elif getattr(channel, "flags", 0) & _ALL_INVALID_FLAG:
                invalid.append(channel.name)
            else:
                channels.append((number, index))
    notes = describe_omitted(untimed, "being in a group that is not sampled over time")
    notes += describe_omitted(invalid, "being flagged as invalid throughout")
    notes += describe_omitted([name for name in bus_events if name != _CAN_FRAME], "being raw bus events")
    if can_groups and not decodes_can:
        notes.append('The raw CAN frames were not read; to decode them, give dbc="bus.dbc".')
    return _Contents(channels, can_groups, notes)


def _check_formulas(conversion: Any, name: str) -> None:
    """Refuse a formula that is not arithmetic, since asammdf lets SymPy run it as Python code."""
    if not _FORMULA.fullmatch(formula := getattr(conversion, "formula", None) or ""):
        raise InputError(
            f"channel {name!r} has the conversion formula {formula[:60]!r}, which is not arithmetic",
            "export it with physical values",
        )
    for nested in getattr(conversion, "referenced_blocks", {}).values():
        _check_formulas(nested, name)


def _get_start_time(mdf: Any) -> np.datetime64 | None:
    """Return the start by the logger's clock. For MDF 3, asammdf would apply the reader's time zone."""
    header, start = mdf.header, None
    if mdf.version >= "4":
        start = header.start_time.replace(tzinfo=None)
    else:
        with suppress(ValueError):
            start = datetime.strptime(f"{header.date.decode()} {header.time.decode()}", "%d:%m:%Y %H:%M:%S")
            start = start.replace(microsecond=(getattr(header, "abs_time", 0) + 500) // 1000 % 10**6)
    is_plausible = start is not None and np.datetime64(start) > MIN_START_TIME and start.year < 2200
    return np.datetime64(start, "ns") if is_plausible else None


def _is_numeric(channel: Any, version: str) -> bool:
    """Return whether the data type is a number. asammdf takes long to load text, which is not used."""
    return channel.data_type < 6 if version >= "4" else channel.data_type not in (7, 8)


def _read_group(mdf: Any, group: int, channels: dict[str, int], time_name: str) -> Table:
    signals = mdf.select([(None, group, index) for index in channels.values()], raw=True, copy_master=False)
    times = as_column(signals[0].timestamps, time_name)
    table = Table({time_name: times}, units={time_name: "s"}, time_column=time_name)
    for name, signal in zip(channels, signals, strict=True):
        if signal.samples.ndim != 1 or signal.samples.dtype.kind not in "biuf":
            continue
        values, is_state = _convert_samples(signal.samples, signal.conversion, mdf.version)
        is_invalid = False if signal.invalidation_bits is None else np.asarray(signal.invalidation_bits)
        table.columns[name] = as_column(np.ma.masked_array(values, is_invalid), name)
        if signal.unit:
            table.units[name] = normalize_text(signal.unit)
        if is_state or (values.dtype.kind != "f" and has_few_levels(values)):
            table.states |= {name}
    return table


def _convert_samples(raw: Any, conversion: Any, version: str) -> tuple[Floats, bool]:
    """Return the physical values, with NaN for "not available", and whether they are named states."""
    if conversion is None:
        return raw, False
    if conversion.conversion_type not in _TEXT_CONVERSIONS[version[0]]:
        is_bit_field = conversion.conversion_type == _BIT_FIELD_CONVERSION
        return raw if is_bit_field else conversion.convert(raw), is_bit_field
    codes, indices = np.unique(raw, return_inverse=True)
    default = conversion.referenced_blocks.get("default_addr")
    values = np.array(
        default.convert(codes, ignore_value2text_conversions=True) if hasattr(default, "convert") else codes,
        float,
    )
    labels = [""] * len(codes)
    for index, result in enumerate(conversion.convert(codes, as_object=True).tolist()):
        if isinstance(result, bytes):
            labels[index] = result.decode(errors="replace").strip("\0 ")
        else:
            values[index] = result
    values, is_state = apply_labels(values, labels)
    return values[indices], is_state


def _read_frames(mdf: Any, group: int) -> Iterator[Frames]:
    """Yield the CAN data frames of a group by bus and identifier, a chunk of records at a time."""
    for offset in range(0, mdf.groups[group].channel_group.cycles_nr, _CHUNK_FRAMES):
        signal = mdf.get(_CAN_FRAME, group, record_offset=offset, record_count=_CHUNK_FRAMES, raw=True)
        fields = {}
        for channel in mdf.groups[group].channels:
            if channel.name in signal.samples.dtype.names:
                samples = signal.samples[channel.name]
                if channel.conversion and samples.ndim == 1:  # It may supply a constant, such as the bus.
                    samples = channel.conversion.convert(samples, ignore_value2text_conversions=True)
                fields[channel.name.rpartition(".")[2]] = samples
        payloads = np.ascontiguousarray(fields["DataBytes"]).view(np.uint8).reshape(len(signal), -1)
        lengths = np.minimum(
            fields["DataLength" if "DataLength" in fields else "DLC"], payloads.shape[1]
        ).astype(np.uint8)
        payloads = payloads[:, : lengths.max()]
        # python-can keeps the master channel from decreasing, and stores the true time beside it.
        times = fields.get("OriginalTime", signal.timestamps)
        frame_ids = fields["ID"].astype(np.int64)
        is_extended = (frame_ids > 0x7FF) | (fields.get("IDE", 0) != 0)
        buses = np.asarray(fields.get("BusChannel", 1), np.int64)
        for key, rows in group_indices(buses << 32 | frame_ids & ID_MASK | is_extended * EXTENDED_FLAG):
            yield Frames(
                f"CAN{key >> 32}", key & 0xFFFFFFFF, times[rows].astype(float), lengths[rows], payloads[rows]
            )
