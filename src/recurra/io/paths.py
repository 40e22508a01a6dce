"""Expand files, directories and globs into named files."""

import glob
import gzip
import io
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from recurra.errors import InputError
from recurra.formatting import format_count, format_list
from recurra.io.formats.registry import EXTENSIONS, FORMATS, get_extension, has_signature, is_gzipped
from recurra.io.provenance import GENERATED_LOGS, is_result_file, read_manifest

PathLike = str | os.PathLike[str]

_AMBIGUOUS_EXTENSIONS = {".txt", ".dat"}
"""Beside other logs, these are logs only if they hold rows of numbers: they are often notes on the logs."""
_SHARED_EXTENSIONS = {*_AMBIGUOUS_EXTENSIONS, ".log", ".asc", ".trc"}
"""CAN logs and MDF 3 files share these with other files, and are recognised by their content."""
_NUMERIC_TOKEN = re.compile(rb"[-+]?\.?\d")
_SAMPLE_BYTES, _SAMPLE_LINES = 1 << 16, 30
_MAX_LISTED_FILES = 20

_OUTPUT, _NOT_NUMERIC, _UNKNOWN_EXTENSION = (
    "of Recurra's output",
    "without rows of numbers",
    "of unknown type",
)


@dataclass(frozen=True)
class LogFile:
    """A file, with the name that its recording gets."""

    name: str
    path: Path
    is_in_directory: bool = False
    """Whether it was found by listing a directory, which may also hold files that are not logs."""


def expand_paths(paths: PathLike | Iterable[PathLike]) -> list[LogFile]:
    """Return the files of `find_log_files`."""
    return find_log_files(paths)[0]


def find_log_files(paths: PathLike | Iterable[PathLike]) -> tuple[list[LogFile], tuple[str, ...]]:
    """Return each log once, in the order paths_list, and notes that name the skipped files.

    The files of a directory or a glob are sorted by name. A file is named by its stem, or by its relative
    path where stems clash. Recurra's outputs are read only if `paths` names nothing else, file by file:
    a list of files may be a glob that the shell has expanded.
    """
    if isinstance(paths, io.IOBase) or hasattr(paths, "columns"):
        remedy = "give its name" if isinstance(paths, io.IOBase) else "data in memory needs no read"
        raise InputError(f"paths is a {type(paths).__name__}, not the name of a file; {remedy}")
    paths_list = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not paths_list or not all(
        isinstance(path, str | os.PathLike) and os.fspath(path) for path in paths_list
    ):
        raise InputError("paths holds no file names; give a file, a directory, a glob, or a list of these")
    try:
        arguments = [Path(os.path.expanduser(str(path))) for path in paths_list]  # noqa: PTH111
        candidates = [candidate for path in arguments for candidate in _list_candidates(path)]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}; check the path") from error
    found = [candidate.path for candidate in candidates if candidate.skip_reason is None]
    if not found and all(path.is_file() for path in arguments):
        found = arguments
    notes = _describe_skipped(candidates, set(found))
    if not found:
        raise InputError(
            f"there is no log in {', '.join(map(str, arguments))} ({' '.join(notes)}); "
            "to read a skipped file, give its own path"
        )
    files = list({file.resolve(): file for file in found}.values())
    stems = [_strip_gzip_suffix(file).stem for file in files]
    counts = Counter(stems)
    absolute_paths = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100 (links keep their own names)
    root = (
        os.path.commonpath([absolute_path.parent for absolute_path in absolute_paths])
        if len(counts) < len(files)
        else ""
    )
    listed = {candidate.path for candidate in candidates if candidate.is_in_directory}
    log_files = [
        LogFile(
            _decode_name(stem if counts[stem] == 1 else absolute_path.relative_to(root).as_posix()),
            file,
            file in listed,
        )
        for file, stem, absolute_path in zip(files, stems, absolute_paths, strict=True)
    ]
    return log_files, notes


@dataclass(frozen=True)
class _Candidate:
    path: Path
    display_name: str
    skip_reason: str | None = None
    is_in_directory: bool = False


def _list_candidates(path: Path) -> list[_Candidate]:
    if path.is_dir():
        candidates = _scan_directory(path)
        if any(each.skip_reason != _UNKNOWN_EXTENSION for each in candidates):
            return candidates
        names = " or ".join([", ".join(each.name for each in FORMATS[:-1]), FORMATS[-1].name])
        raise InputError(f"the directory {path} holds no {names} file", "give another")
    if path.is_file():
        return [_classify_file(path)]
    if path.exists():
        raise InputError(f"{path} is a pipe or a device; save its content to a file first")
    candidates = []
    for match in sorted(map(Path, glob.glob(str(path), recursive=True)), key=_make_sort_key):  # noqa: PTH207
        candidates += _scan_directory(match) if match.is_dir() else [_classify_file(match)]
    if candidates:
        return candidates
    raise InputError(f"there is no file {path}; check the path")


def _classify_file(path: Path) -> _Candidate:
    return _Candidate(path, path.name, _OUTPUT if _find_outputs([path])[path] else None)


def _scan_directory(directory: Path) -> list[_Candidate]:
    """List the files in `directory` and below, without hidden files and Excel's lock files."""
    paths = []
    for parent, subdirectories, names in directory.walk():
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        paths += [parent / name for name in names if not name.startswith((".", "~$"))]
    is_output = _find_outputs(paths := [path for path in paths if not path.is_dir()])
    extensions = {get_extension(path) for path in paths if not is_output[path]} & EXTENSIONS.keys()
    has_other_logs = bool(extensions - _AMBIGUOUS_EXTENSIONS)
    ambiguous = {path for path in paths if get_extension(path) in _AMBIGUOUS_EXTENSIONS}
    not_numeric = {path for path in ambiguous if not _has_numeric_rows(path)}
    if not has_other_logs and not_numeric == ambiguous:
        not_numeric.clear()  # The reader then gives the result, or the cause of the failure.

    def get_skip_reason(path: Path) -> str | None:
        if is_output[path]:
            return _OUTPUT
        if get_extension(path) in EXTENSIONS and path not in not_numeric:
            return None
        if get_extension(path) in _SHARED_EXTENSIONS and has_signature(path):
            return None
        return _NOT_NUMERIC if path in not_numeric else _UNKNOWN_EXTENSION

    return [
        _Candidate(path, path.relative_to(directory).as_posix(), get_skip_reason(path), True)
        for path in sorted(paths, key=_make_sort_key)
    ]


def _find_outputs(paths: list[Path]) -> dict[Path, bool]:
    """Return, for each file, whether it is an output of Recurra other than a generated log."""
    manifests = {directory: read_manifest(directory) for directory in {path.parent for path in paths}}
    return {
        path: path.name not in GENERATED_LOGS
        and (path.name in manifests[path.parent] or is_result_file(path))
        for path in paths
    }


def _has_numeric_rows(path: Path) -> bool:
    """Return whether numbers make up a third of the tokens, and occur in most lines, of a sample of text."""
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            sample = file.read(_SAMPLE_BYTES).replace(b"\0", b"")  # UTF-16 digits become ASCII.
    except OSError, EOFError, zlib.error:
        return True  # The reader reports the error.
    rows = [tokens for line in sample.splitlines() if (tokens := re.findall(rb'[^\s,;|"]+', line))]
    rows = rows[len(rows) // 2 :][-_SAMPLE_LINES:]
    counts = [sum(bool(_NUMERIC_TOKEN.match(token)) for token in row) for row in rows]
    return len(rows) > 1 and 3 * sum(counts) >= sum(map(len, rows)) and 4 * counts.count(0) <= len(rows)


def _describe_skipped(candidates: list[_Candidate], log_paths: set[Path]) -> tuple[str, ...]:
    names_by_reason: dict[str, list[str]] = {}
    for path, candidate in {each.path: each for each in candidates}.items():
        if candidate.skip_reason is not None and path not in log_paths:
            names_by_reason.setdefault(candidate.skip_reason, []).append(_decode_name(candidate.display_name))
    notes = []
    for reason, names in names_by_reason.items():
        listing = format_list(names, max_count=_MAX_LISTED_FILES)
        notes.append(f"Skipped {format_count(len(names), 'file')} {reason}: {listing}.")
    return tuple(notes)


def _strip_gzip_suffix(path: Path) -> Path:
    return path.with_suffix("") if is_gzipped(path) else path


def _make_sort_key(path: Path) -> list[str]:
    """Return a key that sorts run2 before run10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


def _decode_name(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
