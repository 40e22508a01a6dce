"""The schema of `patterns.json`, which docs/formats.md describes.

The fields of the `_Saved*` models are the saved keys, and never change. The `_*_KEYS` maps give the attribute
that each key holds, so renaming an attribute does not change the file. Files of every earlier version must
keep opening: a new key needs a default here, and a change of meaning needs a new version and a migration.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from recurra.data.fingerprints import Fingerprint
from recurra.io.serialization import SavedFile, Schema, serialize_document

KIND, VERSION = "patterns", 1

_RowIndex = Annotated[int, Field(ge=0, lt=2**63)]
_PatternNumber = Annotated[int, Field(ge=1, lt=2**31)]
_Matrix = list[list[float]]

# Each map is {saved key: attribute name}, in the order of the file.
_OCCURRENCE_KEYS = {
    "recordings": "recordings",
    "intervals": "intervals",
    "times": "times",
    "maps": "maps",
    "fit": "fit",
    "stretch": "stretch",
    "level": "level",
    "amplitude": "amplitude",
}
_PATTERN_KEYS = {
    "number": "number",
    "name": "name",
    "score": "score",
    "columns": "columns",
    "channels": "channels",
    "step": "step",
    "normalize": "normalize",
    "template": "template",
    "spread": "spread",
    "details": "details",
}
_CATALOGUE_KEYS = {
    "method": "method",
    "settings": "settings",
    "units": "units",
    "unused": "unused",
    "extent": "extent",
    "notes": "notes",
    "searched": "searched",
    "next_number": "next_number",
    "patterns": "patterns",
    "dropped": "dropped",
    "fingerprints": "fingerprints",
    "inferred_settings": "inferred_settings",
}
_FINGERPRINT_KEYS = {"recording": "recording", "bounds": "bounds", "digests": "digests", "anchors": "anchors"}


class _SavedOccurrences(Schema):
    recordings: list[str | int]
    intervals: list[list[_RowIndex]]
    times: list[list[str]] | _Matrix | None
    maps: _Matrix
    fit: list[float]
    stretch: list[float]
    level: _Matrix
    amplitude: _Matrix


class _SavedPattern(Schema):
    number: _PatternNumber
    name: str | None
    score: float
    columns: list[str] = Field(min_length=1)
    channels: list[str] = Field(min_length=1)
    step: Annotated[float, Field(gt=0)] | None
    normalize: bool
    template: _Matrix = Field(min_length=2)
    spread: _Matrix
    details: dict[str, Any]
    occurrences: _SavedOccurrences

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        arrays = self.occurrence_arrays | self.template_arrays
        if len(set(self.columns)) < len(self.columns) or not set(self.channels) <= set(self.columns):
            raise ValueError("columns must be unique, and channels a subset of them")
        if (np.diff(arrays["intervals"]) <= 0).any() or (np.diff(arrays["maps"]) < 0).any():
            raise ValueError("intervals and maps must ascend")
        return self

    @cached_property
    def occurrence_arrays(self) -> dict[str, Any]:
        """The arrays that have a row for each occurrence, by saved key."""
        saved, column_count = self.occurrences, len(self.columns)
        count, knot_count = len(saved.intervals), max(2, len(saved.maps[0]) if saved.maps else 0)
        has_dates = bool(saved.times and saved.times[0] and isinstance(saved.times[0][0], str))
        time_dtype = "M8[ns]" if has_dates else float
        return {
            "intervals": _read_array(saved, "intervals", (count, 2), np.int64),
            "recordings": _read_array(saved, "recordings", (count,), None),
            "times": None if saved.times is None else _read_array(saved, "times", (count, 2), time_dtype),
            "maps": _read_array(saved, "maps", (count, knot_count)),
            "fit": _read_array(saved, "fit", (count,)),
            "stretch": _read_array(saved, "stretch", (count,)),
            "level": _read_array(saved, "level", (count, column_count)),
            "amplitude": _read_array(saved, "amplitude", (count, column_count)),
        }

    @cached_property
    def template_arrays(self) -> dict[str, Any]:
        """The arrays that have a row for each template sample, by saved key."""
        shape = (len(self.template), len(self.columns))
        return {key: _read_array(self, key, shape) for key in ("template", "spread")}

    def to_attributes(self) -> dict[str, Any]:
        """Return the keyword arguments of `Pattern`."""
        attributes = _to_attributes(vars(self) | self.template_arrays, _PATTERN_KEYS)
        return attributes | _to_attributes(self.occurrence_arrays, _OCCURRENCE_KEYS)


_Digest = Annotated[str, Field(pattern="^[0-9a-f]{1,16}$")]
_Anchor = Annotated[tuple[Annotated[int, Field(ge=0, lt=2**62)], _Digest], Field(strict=False)]


class _SavedFingerprint(Schema):
    recording: str | int
    bounds: list[Annotated[int, Field(gt=-(2**63), lt=2**63)]] = Field(min_length=2)
    digests: list[_Digest]
    anchors: list[_Anchor] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_segments(self) -> Self:
        if self.bounds != sorted(set(self.bounds)) or len(self.digests) != len(self.bounds) - 1:
            raise ValueError("bounds must ascend, and have one item more than digests")
        return self


class _SavedCatalogue(Schema):
    method: str
    settings: dict[str, Any]
    units: dict[str, str]
    unused: dict[str, str]
    extent: float = Field(ge=0)
    notes: list[str]
    searched: list[str | int]
    next_number: _PatternNumber
    patterns: list[_SavedPattern]
    dropped: list[_SavedPattern]
    fingerprints: list[_SavedFingerprint] = Field(default_factory=list)
    inferred_settings: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_unique_numbers(self) -> Self:
        numbers = [pattern.number for pattern in self.patterns + self.dropped]
        if len(set(numbers)) < len(numbers):
            raise ValueError("two patterns have the same number")
        return self


def serialize_patterns(patterns: object) -> str:
    """Return the text of `patterns.json` for a `Patterns`."""
    body = _to_saved(patterns, _CATALOGUE_KEYS)
    for key in ("patterns", "dropped"):
        body[key] = [
            _to_saved(pattern, _PATTERN_KEYS) | {"occurrences": _to_saved(pattern, _OCCURRENCE_KEYS)}
            for pattern in body[key]
        ]
    body["fingerprints"] = [_to_saved(fingerprint, _FINGERPRINT_KEYS) for fingerprint in body["fingerprints"]]
    return serialize_document(KIND, VERSION, body)


def read_catalogue_attributes(file: SavedFile, pattern_type: Callable[..., object]) -> dict[str, Any]:
    """Validate `file` and return the keyword arguments of `Patterns`; `pattern_type` builds each pattern."""
    saved = file.validate_body(KIND, VERSION, _SavedCatalogue)
    values = dict(vars(saved))
    for key in ("patterns", "dropped"):
        values[key] = [pattern_type(**pattern.to_attributes()) for pattern in values[key]]
    values["fingerprints"] = [
        Fingerprint(**_to_attributes(vars(fingerprint), _FINGERPRINT_KEYS))
        for fingerprint in saved.fingerprints
    ]
    return _to_attributes(values, _CATALOGUE_KEYS)


def _to_saved(source: object, keys: Mapping[str, str]) -> dict[str, Any]:
    return {key: getattr(source, attribute) for key, attribute in keys.items()}


def _to_attributes(values: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """Rename saved keys to attribute names. Lists become tuples, since results are immutable."""
    return {
        attribute: tuple(values[key]) if isinstance(values[key], list) else values[key]
        for key, attribute in keys.items()
    }


def _read_array(saved: Schema, key: str, shape: tuple[int, ...], dtype: Any = float) -> Any:
    array = np.array(getattr(saved, key), dtype)
    if array.shape != shape and (array.size or shape[0]):
        raise ValueError(f"{key} has shape {array.shape}, not {shape}")
    return array.reshape(shape)
