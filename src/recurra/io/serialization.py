"""Saved results: JSON that names its kind and version, and is checked against a schema when it is read."""

import gc
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json

from recurra.errors import InputError
from recurra.runtime.atomic_write import write_files

FilePath = str | PathLike[str]


class Schema(BaseModel):
    """The base of every saved model. Unknown keys are ignored, so a later release may add some."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector, which would traverse the heap after every few thousand new lists."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_pause_garbage_collection()
def serialize_document(kind: str, version: int, body: Mapping[str, Any]) -> str:
    """Return the JSON text. Arrays become lists, times ISO 8601 text, and non-finite numbers null."""
    document = {"format": f"recurra.{kind}", "version": version, **body}
    text = to_json(to_json_value(document)).decode() + "\n"
    # Escapes keep the file the same in whatever encoding a reader assumes.
    return text if text.isascii() else re.sub(r"[^\0-~]+", lambda match: json.dumps(match[0])[1:-1], text)


def save_text(path: FilePath, text: str) -> None:
    """Write `text` to `path` atomically."""
    write_files({_expand_path(path): text})


def to_json_value(value: Any) -> Any:
    """Convert a value to the types that JSON holds."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "M":
            return np.datetime_as_string(np.asarray(value)).tolist()
        is_json_compatible = value.dtype.kind in "biuU" or (
            value.dtype.kind == "f" and np.isfinite(value).all()
        )
        return value.tolist() if is_json_compatible else to_json_value(value.tolist())
    if isinstance(value, Mapping):
        return {to_json_value(str(key)): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if value is None or isinstance(value, int | float):
        return value
    return str(value).encode(errors="replace").decode()


class SavedFile:
    """A parsed file with its `kind` and `version`, whose body is not validated yet."""

    @_pause_garbage_collection()
    def __init__(self, path: FilePath, document: Mapping[str, Any] | None = None) -> None:
        """Read `path`, unless `document`, a saved result that is embedded in that file, is given."""
        self.path = _expand_path(path)
        try:
            document = json.loads(self.path.read_bytes()) if document is None else document
            self._document = document
            self.kind: str = self._document["format"].split("recurra.", 1)[1]
            self.version: int = int(self._document["version"])
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}; check the path") from error
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{self.path} is not a complete file saved by Recurra; give one such as patterns.json"
            ) from error

    @_pause_garbage_collection()
    def validate_body[Body: Schema](self, kind: str, version: int, schema: type[Body]) -> Body:
        """Check that the file is of this `kind` and no newer than `version`; return it as a `schema`."""
        if self.kind != kind:
            raise InputError(f"{self.path} holds {self.kind!r}, not {kind}; give a saved {kind}.json")
        if self.version > version:
            raise InputError(
                f"{self.path} has format version {self.version}, and this release reads up to {version}; "
                "upgrade Recurra"
            )
        try:
            return schema.model_validate(self._document)
        except ValidationError as error:
            first_error = error.errors()[0]
            location = ".".join(map(str, first_error["loc"])) or "top level"
            cause = first_error["msg"].removeprefix("Value error, ")
            raise InputError(f"{self.path} is damaged ({location}: {cause}); save it again") from error


def _expand_path(path: FilePath) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputError(f"path is of type {type(path).__name__}; give a file name")
    return Path(path).expanduser()
