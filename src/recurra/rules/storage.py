"""Validate and load a saved `rules.json`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from recurra.io.serialization import SavedFile, Schema
from recurra.kernels.distances.measures import Measure
from recurra.rules.rule import (
    ATTRIBUTE_BY_KEY,
    FORMAT_VERSION,
    MAX_BRIDGE,
    MIN_SHAPE_LENGTH,
    Rule,
    Rules,
    Target,
)

_ChannelNames = Annotated[list[str], Field(min_length=1)]
_NonNegative = Annotated[float, Field(ge=0)]
_Count = Annotated[int, Field(ge=0, lt=2**53)]


class _SavedRule(Schema):
    """One entry of `rules` in the file. Its field names are the saved keys."""

    number: Annotated[_Count, Field(ge=1)]
    antecedent: list[list[float]]
    consequent: Annotated[list[list[float]], Field(min_length=MIN_SHAPE_LENGTH)]
    antecedent_channels: _ChannelNames
    consequent_channels: _ChannelNames
    columns: _ChannelNames
    time: str | None
    max_lag: _Count
    measure: str
    band: int | float | None
    p: float | None
    grain: Annotated[int, Field(ge=1)]
    threshold: _NonNegative
    tolerance: _NonNegative
    step: Annotated[float, Field(ge=1e-12)] | None
    bridge: Annotated[float, Field(ge=1, le=MAX_BRIDGE)]
    score: float
    bits: float
    support: _Count
    pause: _NonNegative
    origin: Literal["pair", "split", "hand", "target"]
    min_lead: _Count = 0
    scales: list[Annotated[float, Field(gt=0)]] | None = None
    target: _Count | None = None
    restates_cycle: bool = False

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        measure = Measure.from_arguments(self.measure, self.band, self.p)
        self.band, self.p = measure.band, measure.p
        if len(self.antecedent) % self.grain or len(self.antecedent) // self.grain < MIN_SHAPE_LENGTH:
            raise ValueError(
                f"antecedent has {len(self.antecedent)} samples, which is not {MIN_SHAPE_LENGTH} or more "
                f"whole blocks of grain={self.grain}"
            )
        if self.min_lead > self.max_lag:
            raise ValueError(f"min_lead is {self.min_lead}, which is above max_lag={self.max_lag}")
        if self.scales is not None and len(self.scales) != len(self.antecedent_channels):
            raise ValueError("scales does not have a value for each of antecedent_channels")
        for side in ("antecedent", "consequent"):
            channels = getattr(self, f"{side}_channels")
            if {len(row) for row in getattr(self, side)} != {len(channels)}:
                raise ValueError(f"{side} does not have a value a sample for each of {side}_channels")
            if len(set(channels) & set(self.columns)) != len(channels):
                raise ValueError(f"{side}_channels is {channels}; they must be distinct entries of columns")
        return self


class _SavedTarget(Schema):
    name: str
    detector: dict[str, Any] | None


class _SavedRules(Schema):
    settings: dict[str, Any]
    units: dict[str, str]
    notes: list[str]
    targets: list[_SavedTarget] = Field(default_factory=list)
    rules: list[_SavedRule]

    @model_validator(mode="after")
    def _check_target_indices(self) -> Self:
        for rule in self.rules:
            if rule.target is not None and rule.target >= len(self.targets):
                raise ValueError(f"the target of rule {rule.number} is {rule.target}, which targets lacks")
        return self


def deserialize_result(file: SavedFile) -> Rules:
    """Validate a saved file, and return its rules."""
    body = file.validate_body("rules", FORMAT_VERSION, _SavedRules)
    targets = [Target(saved.name, saved.detector) for saved in body.targets]
    for target in targets:
        if target.detector is not None:
            from recurra.rules.targets import load_detector  # Slow to import, and most files do not need it.

            load_detector(SavedFile(file.path, target.detector))
    rules = tuple(_deserialize_rule(saved, targets, body.units) for saved in body.rules)
    return Rules(rules, body.settings, body.units, tuple(body.notes))


def _deserialize_rule(saved: _SavedRule, targets: list[Target], units: Mapping[str, str]) -> Rule:
    fields = dict(saved)
    fields |= {key: np.array(fields[key], float) for key in ("antecedent", "consequent")}
    fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    return Rule(
        **{name: fields[key] for key, name in ATTRIBUTE_BY_KEY.items()},
        target=None if saved.target is None else targets[saved.target],
        units=units,
    )
