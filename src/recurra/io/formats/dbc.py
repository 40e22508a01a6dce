"""Decode CAN frames into signals. cantools parses the DBC; the bits are extracted from all frames at once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Floats, Mask
from recurra.data.names import normalize_text
from recurra.errors import InputError, MissingExtraError, OptionError, import_extra
from recurra.formatting import format_list
from recurra.io.formats.signal_groups import capture_failures
from recurra.io.formats.text_file import detect_encoding
from recurra.io.formats.value_tables import apply_labels, has_few_levels
from recurra.io.table import Table, check_size

EXTENDED_FLAG = 1 << 31
"""Marks a 29-bit identifier, as in a DBC."""
ID_MASK = (1 << 29) - 1
_FIRST_BROADCAST_FORMAT = 240
"""In J1939, a lower PDU format is followed by a destination address, which is not part of the PGN."""


class Frames(NamedTuple):
    """Data frames with one identifier, on one bus."""

    bus: str
    frame_id: int
    """With `EXTENDED_FLAG` if it has 29 bits."""
    times: Floats
    lengths: NDArray[np.uint8]
    payloads: NDArray[np.uint8]
    """(frame_count, byte_count); the bytes of a row beyond its length are undefined."""


class _Database(NamedTuple):
    by_id: dict[int, Any]
    by_pgn: dict[int, Any]
    """The J1939 messages."""


@dataclass(frozen=True, eq=False)
class Stream:
    """The frames of one message from one sender."""

    message: Any
    frames: Frames
    address: str
    """In J1939, the source address and any destination address; otherwise ""."""


@dataclass(frozen=True, eq=False)
class SignalGroup:
    """The signals of a stream that occur in the same frames."""

    stream: Stream
    rows: Mask | slice
    signals: list[Any]

    def list_keys(self) -> list[tuple[str, ...]]:
        """Return the name and the qualifiers of each signal."""
        stream = self.stream
        return [(each.name, stream.message.name, stream.frames.bus, stream.address) for each in self.signals]


def build_missing_dbc_error() -> OptionError:
    return OptionError("it holds raw CAN frames", 'give the DBC file that describes them, as dbc="bus.dbc"')


def find_signal_groups(
    batches: Iterable[Frames], paths: Sequence[Path]
) -> tuple[list[SignalGroup], list[str]]:
    """Assign frames to the messages of the DBC files at `paths`. Return the signals that occur, and notes."""
    databases = [_load_database(path) for path in paths]
    known = defaultdict[tuple[Any, str, str], list[Frames]](list)
    unknown_ids = set[int]()
    for frames in batches:
        if (match := _find_message(frames.frame_id, databases)) is None:
            unknown_ids.add(frames.frame_id & ID_MASK)
        else:
            known[match[0], frames.bus, match[1]].append(frames)
    if not (known or unknown_ids):
        raise InputError("it holds no CAN data frames", "check the recording")
    groups: list[SignalGroup] = []
    for key in sorted(known, key=lambda key: (key[0].frame_id, *key[1:])):
        groups += _group_signals(Stream(key[0], _concatenate_frames(known.pop(key)), key[2]))
    groups = _drop_silent_senders(groups)
    listing = format_list([f"0x{frame_id:X}" for frame_id in sorted(unknown_ids)], max_count=6)
    if not groups:
        raise OptionError(
            f"{format_list([path.name for path in paths])} describes no signal in its frames"
            + (f", whose identifiers are {listing}" if listing else ""),
            'give the DBC file of this bus, as dbc="bus.dbc"',
        )
    return groups, [f"Not read, being absent from the DBC: the IDs {listing}."] if unknown_ids else []


def decode_groups(
    groups: Sequence[SignalGroup], names: Sequence[str], selected: set[str], time_name: str
) -> list[Table]:
    """Return a table for each group with `selected` signals. `names` names all signals, in order."""
    name_iterator, tables, value_count = iter(names), [], 0
    for group in groups:
        signals = {name: each for each in group.signals if (name := next(name_iterator)) in selected}
        if not signals:
            continue
        frames, is_j1939 = group.stream.frames, bool(group.stream.address)
        table = Table({time_name: frames.times[group.rows]}, units={time_name: "s"}, time_column=time_name)
        check_size(value_count := value_count + table.row_count * len(signals), 1)
        payloads = frames.payloads[group.rows]
        for name, signal in signals.items():
            table.columns[name], is_state = _decode_signal(signal, payloads, is_j1939=is_j1939)
            if unit := normalize_text(signal.unit or "").strip("-"):
                table.units[name] = unit
            if is_state:
                table.states |= {name}
        tables.append(table)
    return tables


def _load_database(path: Path) -> _Database:
    try:
        return _parse_database(path.read_bytes())
    except OSError as error:
        raise OptionError(
            f"the DBC file {path} cannot be read ({error.strerror})", "check the path"
        ) from error
    except MissingExtraError:
        raise
    except InputError as error:
        raise OptionError(f"{path}: {error.cause}", "give a valid DBC file") from error


@lru_cache(maxsize=8)
def _parse_database(content: bytes) -> _Database:
    cantools = import_extra("cantools", "can", "decoding CAN frames")
    text = content.decode(detect_encoding(content), "replace").removeprefix("\ufeff")
    with capture_failures("cantools"):
        # Real DBC files often have overlapping signals, which a strict parser refuses.
        database = cantools.database.load_string(text, "dbc", strict=False, sort_signals=None)
    protocol = database.dbc and database.dbc.attributes.get("ProtocolType")
    is_j1939 = bool(protocol) and "j1939" in str(protocol.value).lower()
    messages = [message for message in reversed(database.messages) if message.signals]
    return _Database(
        {message.frame_id | EXTENDED_FLAG * message.is_extended_frame: message for message in messages},
        {
            _get_pgn(message.frame_id): message
            for message in messages
            if message.is_extended_frame and (is_j1939 or message.protocol == "j1939")
        },
    )


def _is_broadcast(frame_id: int) -> bool:
    return frame_id >> 16 & 0xFF >= _FIRST_BROADCAST_FORMAT


def _get_pgn(frame_id: int) -> int:
    return frame_id >> 8 & (0x3FFFF if _is_broadcast(frame_id) else 0x3FF00)


def _find_message(frame_id: int, databases: Sequence[_Database]) -> tuple[Any, str] | None:
    """Return the message with this identifier, or else with its PGN, and the J1939 address of the frame."""
    pgn = _get_pgn(frame_id) if frame_id & EXTENDED_FLAG else None
    address = f"0x{frame_id & 0xFF:02X}" + (
        "" if _is_broadcast(frame_id) else f"-0x{frame_id >> 8 & 0xFF:02X}"
    )
    for database in databases:
        if frame_id in database.by_id:
            return database.by_id[frame_id], address if pgn in database.by_pgn else ""
    return next(((each.by_pgn[pgn], address) for each in databases if pgn in each.by_pgn), None)


def _concatenate_frames(batches: list[Frames]) -> Frames:
    """Merge `batches` in time order."""
    if len(batches) == 1:
        return batches[0]
    width = max(frames.payloads.shape[1] for frames in batches)
    arrays: list[Any] = [
        np.concatenate([frames.times for frames in batches]),
        np.concatenate([frames.lengths for frames in batches]),
        np.concatenate(
            [np.pad(each.payloads, ((0, 0), (0, width - each.payloads.shape[1]))) for each in batches]
        ),
    ]
    if (np.diff(arrays[0]) < 0).any():
        order = np.argsort(arrays[0], kind="stable")
        arrays = [array[order] for array in arrays]
    return Frames(batches[0].bus, batches[0].frame_id, *arrays)


def _group_signals(stream: Stream) -> Iterator[SignalGroup]:
    """Group the signals by the frames that hold them: those that are long enough, and select them."""
    frames, signals = stream.frames, {signal.name: signal for signal in stream.message.signals}
    min_length, max_length = int(frames.lengths.min()), int(frames.lengths.max())
    selectors: dict[str, Any] = {}

    def get_condition(signal: Any) -> tuple[int, str | None, tuple[int, ...]]:
        length = max(_locate_bits(signal)[1], min_length)
        return length, signal.multiplexer_signal, tuple(signal.multiplexer_ids or ())

    def find_rows(length: int, multiplexer: str | None, multiplexer_ids: tuple[int, ...]) -> Mask:
        rows = frames.lengths >= length
        if multiplexer is not None and (rows := rows & find_rows(*get_condition(signals[multiplexer]))).any():
            if multiplexer not in selectors:
                selectors[multiplexer] = _extract_raw(signals[multiplexer], frames.payloads)
            rows &= np.isin(selectors[multiplexer], multiplexer_ids)
        return rows

    by_condition = defaultdict[Any, list[Any]](list)
    for signal in signals.values():
        if 0 < signal.length <= 64 and _locate_bits(signal)[1] <= max_length and not signal.is_multiplexer:
            by_condition[get_condition(signal)].append(signal)
    for condition, members in by_condition.items():
        if (rows := find_rows(*condition)).any():
            yield SignalGroup(stream, slice(None) if rows.all() else rows, members)


def _drop_silent_senders(groups: list[SignalGroup]) -> list[SignalGroup]:
    """Drop each J1939 signal that its sender always marks "not available", if another sender has values."""
    senders = defaultdict[Any, list[SignalGroup]](list)
    for group in groups:
        for signal in group.signals if group.stream.address else ():
            senders[signal].append(group)
    for signal, peers in senders.items():
        payloads = (group.stream.frames.payloads[group.rows] for group in peers if len(peers) > 1)
        is_silent = [np.isnan(_decode_signal(signal, each, is_j1939=True)[0]).all() for each in payloads]
        for group in () if all(is_silent) else compress(peers, is_silent):
            group.signals.remove(signal)
    return [group for group in groups if group.signals]


def _locate_bits(signal: Any) -> tuple[int, int, int]:
    """Return the half-open range of the bytes of `signal`, and the count of lower bits in them to drop."""
    is_big_endian = signal.byte_order == "big_endian"
    start = signal.start ^ 7 if is_big_endian else signal.start  # A DBC counts from each byte's lowest bit.
    stop = start + signal.length
    return start // 8, -(-stop // 8), -stop % 8 if is_big_endian else start % 8


def _extract_raw(signal: Any, payloads: NDArray[np.uint8]) -> NDArray[Any]:
    """Return the unscaled value of `signal` in each row of `payloads`."""
    start, stop, shift = _locate_bits(signal)
    columns = payloads[:, start:stop].T[:: -1 if signal.byte_order == "big_endian" else 1]
    size = next(size for size in (1, 2, 4, 8) if 8 * size >= signal.length)
    bits = (columns[0] >> shift).astype(f"u{size}")
    for index, column in enumerate(columns[1:], 1):
        bits |= column.astype(bits.dtype) << (8 * index - shift)
    unused_count = 8 * size - signal.length
    if signal.is_float and size > 1:
        return bits.view(f"f{size}")
    return (bits << unused_count).view(f"i{size}" if signal.is_signed else bits.dtype) >> unused_count


def _decode_signal(signal: Any, payloads: NDArray[np.uint8], *, is_j1939: bool) -> tuple[Floats, bool]:
    """Return the physical values of `signal`, with NaN for "not available", and whether they are states."""
    raw, indices = _extract_raw(signal, payloads), slice(None)
    if signal.choices:
        raw, indices = np.unique(raw, return_inverse=True)  # type: ignore[assignment]
    with np.errstate(invalid="ignore", over="ignore"):
        values = raw.astype(float) * signal.scale + signal.offset
    is_state = not (signal.is_float or signal.unit) and signal.scale == 1 and has_few_levels(raw)
    if signal.choices:
        values, is_labelled_state = apply_labels(
            values, [str(signal.choices.get(code, "")) for code in raw.tolist()]
        )
        is_state |= is_labelled_state
    if is_j1939 and not (signal.is_signed or signal.is_float):
        # SAE J1939-71 reserves the high bytes 0xFB to 0xFF, and all ones in a bit field, for "no value".
        if signal.length % 8 == 0:
            values[raw >> (signal.length - 8) > 0xFA] = np.nan
        elif signal.length > 1 and not (signal.choices and 2**signal.length - 1 in signal.choices):
            is_in_range = signal.length > 2 and values <= (signal.maximum or 0)
            values[(raw == 2**signal.length - 1) & ~np.asarray(is_in_range)] = np.nan
    return values[indices], is_state
