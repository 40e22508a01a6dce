"""Write a command's files without overwriting an input, a user's edits or another command's results."""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from recurra.errors import InputError
from recurra.io.provenance import (
    MANIFEST_NAME,
    ManifestEntry,
    compute_file_digest,
    format_manifest,
    infer_command,
    infer_modified,
    read_manifest,
)
from recurra.runtime.atomic_write import lock_directory, write_files

_CATALOGUE_NAME = "patterns.json"


class OutputDirectory:
    """The files `names` that `command` will write into `directory`, having read `inputs`.

    An existing file may be replaced only if the same command wrote it and it is unmodified. The constructor
    checks this, so create the object before the computation; `write_texts` checks again under the lock.
    Those of `names` that are in `optional_names` are checked only if they are written.

    `base_catalogue` is the file that the command extends. An extended catalogue accumulates data, so it
    replaces only a copy of `base_catalogue`, or the unmodified result of extending it by the same inputs.
    """

    def __init__(
        self,
        directory: Path,
        command: str,
        names: Iterable[str],
        inputs: Iterable[str | Path] = (),
        base_catalogue: Path | None = None,
        optional_names: Collection[str] = (),
    ) -> None:
        self.directory = directory
        self.paths = {name: directory / name for name in names}
        self._command = command if base_catalogue is None else f"{command} --extend"
        self._replaceable_commands = {command, self._command}
        self._base_digest = self._input_fingerprint = None
        input_paths = [path for path in map(Path, inputs) if path.is_file()]
        self._check_writable(input_paths)
        if base_catalogue is not None and base_catalogue.is_file():
            self._base_digest = _read_digest(base_catalogue)
            self._input_fingerprint = _compute_fingerprint(base_catalogue, input_paths)
        if directory.is_dir():
            with lock_directory(directory):
                required_paths = [path for name, path in self.paths.items() if name not in optional_names]
                self._check_replaceable(required_paths, read_manifest(directory))

    def write_texts(self, texts: Mapping[str, str]) -> None:
        """Write `texts`, by file name, all or none, and record them in the manifest."""
        contents = {self.paths[name]: text.encode() for name, text in texts.items()}
        with lock_directory(self.directory):
            entries = read_manifest(self.directory)
            previous_digests = self._check_replaceable(contents, entries)
            for path, content in contents.items():
                digests = [hashlib.sha256(content).hexdigest()]
                digests += [previous_digests[path]] if path in previous_digests else []
                entries[path.name] = ManifestEntry(self._command, digests, self._input_fingerprint)
            write_files({self.directory / MANIFEST_NAME: format_manifest(entries), **contents})

    def _check_writable(self, input_paths: list[Path]) -> None:
        directory = self.directory
        nearest = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(
                f"cannot write into {directory}: {nearest} is not a directory; choose another --out"
            )
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"cannot write into {directory}: permission denied; choose another --out")
        for path in self.paths.values():
            if path.is_file() and any(map(path.samefile, input_paths)):
                raise InputError(f"{path} is an input, and would be overwritten; choose another --out")

    def _check_replaceable(
        self, paths: Iterable[Path], entries: Mapping[str, ManifestEntry]
    ) -> dict[Path, str]:
        """Raise unless every existing file in `paths` may be replaced; return their digests."""
        digests = {path: _read_digest(path) for path in paths if path.is_file()}
        conflicts: dict[str, list[str]] = {}
        for path, digest in digests.items():
            if cause := self._find_conflict(path, digest, entries.get(path.name)):
                conflicts.setdefault(cause, []).append(str(path))
        if conflicts:
            files = " and ".join(f"{', '.join(names)} ({cause})" for cause, names in conflicts.items())
            pronoun = "it" if sum(map(len, conflicts.values())) == 1 else "them"
            raise InputError(
                f"`recurra {self._command}` would overwrite {files}; "
                f"choose another --out, or move or delete {pronoun}"
            )
        return digests

    def _find_conflict(self, path: Path, digest: str, entry: ManifestEntry | None) -> str | None:
        """Return why the existing file `path` must be kept, or None."""
        is_extension = self._base_digest is not None and path.name == _CATALOGUE_NAME
        if is_extension and digest == self._base_digest:
            return None
        command = entry.command if entry else infer_command(path)
        if command is None:
            return "not known to be a result of this command"
        if digest not in entry.digests if entry else infer_modified(path):
            return "edited since it was written"
        if command not in self._replaceable_commands:
            return f"written by `recurra {command}`"
        if is_extension and not (entry and entry.inputs == self._input_fingerprint):
            return "a catalogue extended from other inputs"
        return None


def _read_digest(path: Path) -> str:
    try:
        return compute_file_digest(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check its permissions") from error


def _compute_fingerprint(base_catalogue: Path, input_paths: list[Path]) -> str:
    """Hash the path of the catalogue, and the path, size and modification time of each log."""
    logs = sorted(
        (str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns)
        for path in input_paths
        if path != base_catalogue
    )
    return hashlib.sha256(ascii([str(base_catalogue.resolve()), logs]).encode()).hexdigest()
