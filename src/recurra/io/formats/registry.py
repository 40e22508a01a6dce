"""The file formats. To add one, write an adapter module in this package and list it in `FORMATS`.

An adapter defines `read_tables(path, options) -> list[Table]`, with one table for each sampling rate. It
loads the columns that `options.select_columns` returns, and raises `InputError` without the path.

If it can tell the size of a file cheaply, it also defines `measure_file(path) -> FileSize`. If that has a
`length`, it defines `read_span(path, options, start, stop) -> list[Table]`, and large files are read in
partitions.
"""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from recurra.errors import InputError
from recurra.io.options import ReadOptions
from recurra.io.table import Table

_HEAD_BYTES = 4096
_ASC_SIGNATURE = rb"(?i)(.*\n){0,8}(base +(hex|dec) +timestamps| *\d+\.\d+ +\d+ +\w+ +[RT]x +d \d)"
_CANDUMP_SIGNATURE = (
    rb"(.*\n){0,8}(\xef\xbb\xbf)? *(\([\d.: -]+\) +)?[\w.-]+ +([RT]X . . +)?"
    rb"[\dA-Fa-f]{3}([\dA-Fa-f]{5})?(#[#\dA-Fa-f]{2}| +\[\d+\] +[\dA-F]{2}\s)"
)


@dataclass(frozen=True)
class Format:
    """A supported file format."""

    name: str
    module: str
    """The adapter's module in this package, which is imported on first use."""
    extensions: tuple[str, ...]
    signature: bytes | None = None
    """A regular expression that matches at the start of such a file. It overrides the extension."""

    def load_adapter(self) -> Any:
        return import_module(f"{__package__}.{self.module}")


class FileSize(NamedTuple):
    """An estimate of the size of a file's table."""

    row_count: int
    column_count: int
    length: int | None = None
    """The range `[0, length)` that `read_span` can divide, in the adapter's unit, such as rows or bytes."""


TEXT = Format("CSV", "delimited", (".csv", ".tsv", ".tab", ".txt", ".dat"))
"""Also the format of a file that has no known signature or extension."""
EXCEL = Format("Excel", "excel", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"))
FORMATS = (
    TEXT,
    Format("Parquet", "parquet", (".parquet", ".pq"), rb"PAR1\x15"),
    EXCEL,
    Format("NumPy", "npy", (".npy", ".npz"), rb"\x93NUMPY"),
    Format("MDF", "mdf", (".mf4", ".mdf"), rb"(MDF     |UnFinMF )\d"),
    Format("LabVIEW", "labview", (".lvm",), rb"LabVIEW Measurement"),
    Format("TDMS", "tdms", (".tdms",), rb"TDSm"),
    Format("MATLAB", "matlab", (".mat",), rb"MATLAB \d\.\d MAT-file"),
    Format("candump", "can", (), _CANDUMP_SIGNATURE),
    Format("ASC", "can", (), _ASC_SIGNATURE),
    Format("BLF", "can", (".blf",), rb"LOGG.\0\0\0"),
    Format("TRC", "can", (), rb";\$FILEVERSION=|;#{20}[^\0]*PCAN"),
)
EXTENSIONS = {extension: file_format for file_format in FORMATS for extension in file_format.extensions}

_UNSUPPORTED_FORMATS = {
    "HDF5": (".h5 .hdf5 .hdf", rb"\x89HDF"),
    "NetCDF": (".nc", rb"CDF[\x01\x02\x05]"),
    "SQLite": (".sqlite .sqlite3 .db .db3", rb"SQLite format 3"),
    "Arrow or Feather": (".arrow .feather", rb"ARROW1"),
    "Avro": (".avro", rb"Obj\x01"),
    "JSON": (".json .jsonl .ndjson", rb'\s*(\[\s*)?\{\s*"'),
    "XML": (".xml .gpx .tcx .kml", rb"(\xef\xbb\xbf)?\s*<\?xml"),
    "HTML": (".html .htm", rb"(?i)\s*<(!doctype|html)"),
    "PDF": (".pdf", rb"%PDF-"),
    "a ZIP archive": (".zip", None),
    "a compressed archive": (
        ".7z .rar .tar .tgz .bz2 .xz .zst",
        rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|\x28\xb5\x2f\xfd",
    ),
    "a Python pickle": (".pkl .pickle", None),
    "WAV audio": (".wav", rb"(?s)RIFF....WAVE"),
    "Garmin FIT": (".fit", rb"(?s)[\x0c\x0e].{7}\.FIT"),
    "PX4 ULog": (".ulg", rb"ULog\x01"),
    "ArduPilot DataFlash": ("", rb"\xa3\x95\x80"),
    "a ROS bag": (".bag", rb"#ROSBAG"),
    "MCAP": (".mcap", rb"\x89MCAP"),
    "a packet capture": (".pcap .pcapng", None),
    "European Data Format": (".edf .bdf", None),
    "Dewesoft": (".dxd .d7d .dxz", None),
    "imc FAMOS": ("", rb"\|CF,\d"),
    "MoTeC": (".ld", None),
    "Campbell TOB": ("", rb'"TOB[123]"'),
    "BioLogic MPR": (".mpr", rb"BIO-LOGIC MODULAR"),
}
"""The extensions and the signature of formats that are recognised only to be named in the refusal."""


def get_extension(path: Path) -> str:
    """Return the extension in lower case, ignoring a final `.gz`."""
    return (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def find_format(path: Path) -> Format:
    """Return the format of a file, by its signature or else its extension."""
    with (
        report_damage(EOFError, zlib.error),
        gzip.open(path) if is_gzipped(path) else path.open("rb") as file,
    ):
        head = file.read(_HEAD_BYTES)
    if not head:
        raise InputError("it is empty", "check the export")
    extension = get_extension(path)
    by_signature = (each for each in FORMATS if each.signature and re.match(each.signature, head))
    file_format = next(by_signature, EXTENSIONS.get(extension, TEXT))
    if file_format is TEXT:
        for name, (extensions, signature) in _UNSUPPORTED_FORMATS.items():
            if extension in extensions.split() or (signature and re.match(signature, head)):
                remedy = "unpack it first" if "archive" in name else "export its table as CSV or Parquet"
                raise InputError(f"it is {name}, which is not supported", remedy)
    elif is_gzipped(path) and file_format.module != "can":
        raise InputError("only text files are read gzipped", "unpack it first")
    return file_format


def has_signature(path: Path) -> bool:
    """Return whether the content of a file shows a supported format, whatever its extension."""
    with suppress(OSError, InputError):
        return path.is_file() and find_format(path) is not TEXT
    return False


def read_tables(path: Path, options: ReadOptions, span: tuple[int, int] | None = None) -> list[Table]:
    """Read a file, or a `span` of its `FileSize.length`, as one table for each sampling rate."""
    try:
        adapter = find_format(path).load_adapter()
        return adapter.read_tables(path, options) if span is None else adapter.read_span(path, options, *span)
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror or error})", "check the file") from error


def measure_file(path: Path) -> FileSize:
    """Estimate the size of a file's table. An unreadable file counts as empty; reading it gives the error."""
    with suppress(OSError, InputError):
        measure = getattr(find_format(path).load_adapter(), "measure_file", None)
        return measure(path) if measure else FileSize(path.stat().st_size // 32, 4)
    return FileSize(0, 1)


@contextmanager
def report_damage(*error_types: type[Exception]) -> Iterator[None]:
    """Raise the errors of a library as `InputError`."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except error_types as error:
        cause = " ".join(str(error).split())[:100].rstrip(".")
        raise InputError(f"it is damaged or cut off ({cause})", "export it again") from error
