"""Store the results of finished tasks as plain data, each under a digest of its inputs."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from recurra import __version__
from recurra.errors import InputError
from recurra.runtime.atomic_write import lock_directory, write_files

_FORMAT_VERSION = 1
_FILE_NAME = re.compile(r"\w+-[0-9a-f]{32}\.ckpt")


class Checkpoint:
    """A directory of results. It is validated here, and created when the first result is saved.

    A result is plain data: None, numbers, strings, arrays, lists and dicts. A tuple loads as a list.
    """

    def __init__(self, directory: Any) -> None:
        if not isinstance(directory, str | PathLike) or directory == "":
            raise InputError(f"checkpoint is {directory!r}; give a directory")
        self.directory = path = Path(directory).expanduser()
        if files := [each for each in (path, *path.parents) if each.exists() and not each.is_dir()]:
            raise InputError(f"checkpoint is {str(directory)!r}, but {files[0]} is a file; give a directory")

    def build_path(self, step: str, *inputs: Any) -> Path:
        """Return the file for the result of `step` on `inputs`, in this release."""
        return self.directory / f"{step}-{compute_digest([_FORMAT_VERSION, __version__, inputs])}.ckpt"

    def list_files(self, step: str = "*") -> set[Path]:
        """Return the files with results of `step`, or of all steps."""
        return {path for path in self.directory.glob(f"{step}-*") if _FILE_NAME.fullmatch(path.name)}

    def save(self, path: Path, result: Any) -> None:
        arrays: list[Any] = []
        tree, content = json.dumps(_encode_value(result, arrays)), io.BytesIO()
        np.savez(content, *arrays, tree=np.frombuffer(tree.encode(), np.uint8))
        write_files({path: content.getvalue()})

    def is_intact(self, path: Path) -> bool:
        """Return whether `path` exists and passes its checksums."""
        try:
            with zipfile.ZipFile(path) as archive:
                return "tree.npy" in archive.namelist() and archive.testzip() is None
        except OSError, EOFError, zipfile.BadZipFile:
            return False

    def load(self, path: Path) -> Any:
        with np.load(path, allow_pickle=False) as arrays:
            return _decode_value(json.loads(arrays["tree"].tobytes()), arrays)

    def remove(self) -> None:
        """Delete the results, and the directory if nothing else is in it."""
        if not self.directory.is_dir():
            return
        with suppress(OSError, InputError):
            with lock_directory(self.directory):  # This also deletes the temporary files of a killed run.
                for path in self.list_files():
                    path.unlink()
            self.directory.rmdir()


def compute_digest(value: Any) -> str:
    """Return a hash of plain data, which may also contain dataclasses and sets."""
    arrays: list[Any] = []
    hasher = hashlib.sha256(json.dumps(_encode_value(value, arrays)).encode())
    for array in arrays:
        hasher.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return hasher.hexdigest()[:32]


def _encode_value(value: Any, arrays: list[Any]) -> Any:
    """Return `value` in JSON types, with its arrays appended to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {"items": [[key, _encode_value(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple | frozenset):
        return [
            _encode_value(item, arrays) for item in (sorted(value) if isinstance(value, frozenset) else value)
        ]
    return value.item() if isinstance(value, np.generic) else value


def _decode_value(tree: Any, arrays: Any) -> Any:
    if isinstance(tree, list):
        return [_decode_value(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        return arrays[f"arr_{tree['array']}"]
    return {key: _decode_value(item, arrays) for key, item in tree["items"]}
