"""Read a text file of any supported encoding, gzipped or not, as UTF-8 blocks of whole lines."""

import codecs
import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from recurra.errors import InputError
from recurra.io.formats.layout import LAYOUT_ROWS
from recurra.io.formats.registry import is_gzipped

BLOCK_BYTES = 1 << 21

_HEAD_BYTES = 1 << 16
_MAX_HEAD_BYTES = 1 << 22
_EXCERPT_LINES = 100
_ENCODINGS = {"utf_8": "UTF-8", "cp1252": "Windows-1252"}
_ENCODINGS |= dict.fromkeys(("utf_16", "utf_16_le", "utf_16_be"), "UTF-16")
_MAX_CELL_LINES = 100


def detect_encoding(data: bytes) -> str:
    """Return the encoding of `data`. Valid UTF-8 is hardly ever a coincidence, so it has priority."""
    from charset_normalizer import from_bytes

    candidates = [
        name
        for name in _ENCODINGS
        if ("16" in name) == (data[:1024].rstrip(b"\0").count(0) > min(len(data), 1024) / 8)
    ]
    matches = from_bytes(data, cp_isolation=candidates, threshold=1.0, preemptive_behaviour=False)
    if (best := matches.best()) is None:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252", "save it as CSV or Parquet")
    return "utf_8" if any("utf_8" in match.could_be_from_charset for match in matches) else best.encoding


class TextFile:
    """An open text file, with its first lines. A context manager."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size

    def __enter__(self) -> Self:
        self._raw: Any = gzip.open(self.path) if is_gzipped(self.path) else self.path.open("rb")
        try:
            self._read_head()
        except BaseException:
            self._raw.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._raw.close()

    def _read_head(self) -> None:
        self._stream = self._raw
        head = self._raw.read(_HEAD_BYTES)
        self._encoding = None
        """None while the text has been ASCII."""
        if b"\0" in head[:1024] or not head.isascii():
            self._encoding = detect_encoding(
                head if len(head) < _HEAD_BYTES else head.rstrip(bytes(range(128, 256)))
            )
        self.encoding_name = _ENCODINGS[self._encoding or "utf_8"]
        self._is_seekable = not is_gzipped(self.path) and self.encoding_name != "UTF-16"
        if self._encoding and self.encoding_name == "UTF-16":
            self._raw.seek(0)
            self._stream, self._encoding = codecs.EncodedFile(self._raw, "utf_8", self._encoding), "utf_8"
            head = self._stream.read(_HEAD_BYTES)
        self._terminator = (
            b"\r\r\n" if b"\r" in head and b"\r\r\n" in head else b"\n" if b"\n" in head else b"\r"
        )
        while (
            head.count(self._terminator) < LAYOUT_ROWS
            and len(head) < _MAX_HEAD_BYTES
            and (more := self._stream.read(len(head)))
        ):
            head += more
        more = self._stream.read(1)
        self._head, self._is_complete = (head := head + more), not more
        whole_lines = head if self._is_complete else head[: head.rfind(self._terminator) + 1 or None]
        text = self._convert_lines(whole_lines).decode().removeprefix("\ufeff")
        self.lines = (
            (text.replace("\r\n", "\n").replace("\r", " ") if "\r" in text else text)
            .removesuffix("\n")
            .split("\n")
        )
        """The first lines, without terminators."""

    def _convert_lines(self, data: bytes) -> bytes:
        """Return whole lines as UTF-8 with line feeds, without the NUL bytes that a power loss leaves."""
        if self._encoding != "utf_8" and not data.isascii():
            data = data.decode(self._encoding or detect_encoding(data)).encode()
        if self._terminator != b"\n":
            data = data.replace(self._terminator, b"\n")
        return (data.replace(b"\0", b"") if b"\0" in data else data).removesuffix(b"\x1a")

    def sample_lines(self, first_line: int, count: int) -> list[str]:
        """Return about `count` lines from `first_line` on: the first ones, and some from all over the file.

        A log often begins idle, with zeros that show no decimal mark and cells that are still empty.
        """
        lines = self.lines[first_line:]
        if len(lines) <= count and self._is_complete:
            return lines
        excerpts = [lines[count // 4 : -1]]
        if self._is_seekable and not self._is_complete:
            length = _EXCERPT_LINES * (len(self.lines[-1]) + 16)
            with self.path.open("rb") as file:
                for offset in (self.size // 2, max(0, self.size - length)):
                    file.seek(offset)
                    whole_lines = self._terminator.join(file.read(length).split(self._terminator)[1:-2])
                    excerpts.append(self._convert_lines(whole_lines).decode().splitlines())
        # Runs of consecutive lines cannot alias with a period in the rows.
        run_count = max(1, count // (4 * len(excerpts)))
        later = [
            line
            for excerpt in excerpts
            for stop in range(len(excerpt), 0, -(len(excerpt) // run_count + 1))
            for line in excerpt[max(0, stop - 3) : stop]
        ]
        return lines[: count // 4] + [line for line in later if not line.count('"') % 2]

    def iter_blocks(
        self, first_line: int, start: int, stop: int | None, min_size: int
    ) -> Iterator[tuple[int, bytes]]:
        """Yield (offset, text) blocks of the lines from `first_line` on that start in `[start, stop)`.

        There is at least one block, and only the last may lack a final line feed.
        """
        pending = self._head.split(self._terminator, first_line)[first_line:] or [b""]
        data = pending[0].removeprefix(codecs.BOM_UTF8)
        offset, end = len(self._head) - len(data), None
        if stop is not None:
            offset = self._find_line_start(start) if start > offset else offset
            data, end = b"", max(offset, self._find_line_start(stop))
            self._stream.seek(offset)
        block_size = max(BLOCK_BYTES, min_size)
        while not (self._is_complete and end is None) and (
            more := self._stream.read(
                block_size if end is None else min(block_size, end - offset - len(data))
            )
        ):
            data += more
            if length := self._find_row_end(data):
                yield offset, self._convert_lines(data[:length])
                offset, data = offset + length, data[length:]
        yield offset, self._convert_lines(data)

    def _find_row_end(self, data: bytes) -> int:
        """Return the end of the last line of `data` that is not inside a quoted cell."""
        last_end = end = data.rfind(self._terminator[-1:]) + 1
        quote_count = data.count(b'"', 0, end) if b'"' in data else 0
        for _ in range(_MAX_CELL_LINES):
            if not quote_count % 2:
                return end or last_end
            previous_end, end = end, data.rfind(self._terminator[-1:], 0, max(end - 1, 0)) + 1
            quote_count -= data.count(b'"', end, previous_end)
        return last_end  # The unpaired quote is part of a cell, as in 5".

    def _find_line_start(self, offset: int) -> int:
        return self._stream.seek(offset - 1) + len(self._stream.readline())

    def count_lines(self, offset: int) -> int:
        """Return the number of lines before the `offset` of a block."""
        with TextFile(self.path) as file:
            blocks = file.iter_blocks(0, 0, None, 0)
            return sum(data.count(b"\n", 0, max(offset - block_offset, 0)) for block_offset, data in blocks)
