"""The schema of `baseline.json`, which docs/formats.md describes.

The fields are the saved keys, and never change. `means` and both scales have an entry for each feature of
`outliers.profiles.list_features`, so a change of those needs a new version and a migration.
"""

from itertools import product
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from recurra.io.serialization import Schema
from recurra.outliers.profiles import POINT_COUNT, list_features

KIND, VERSION = "baseline", 1

_Positive = Annotated[float, Field(gt=0)]
_Count = Annotated[int, Field(ge=0, lt=2**53)]


class SavedModel(Schema):
    """The model of one pattern. A null is a feature or a point that the healthy data lacks."""

    pattern: int
    spreads: list[_Positive]
    coefficients: list[list[float]]
    means: list[float | None]
    scales: list[_Positive | None]
    warp_scales: list[float]
    scores: list[list[float]] = Field(min_length=1)
    band: list[list[list[float | None]]]


class SavedBaseline(Schema):
    """The whole file. `patterns` is the content of a `patterns.json`, with its own version."""

    channels: list[str] = Field(min_length=1)
    units: dict[str, str]
    source_channels: list[str]
    time_column: str | None
    models: list[SavedModel]
    scores: list[list[float]]
    irregular_fraction: float = Field(ge=0, le=1)
    block_means: list[list[float | None]]
    interval_count: _Count
    session_count: _Count
    patterns: dict[str, Any]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        count = len(self.channels)
        if any(len(row) != 2 * count + 2 for row in self.block_means):
            raise ValueError(f"each row of block_means must have {2 * count + 2} entries")
        score_tables = [self.scores, *(model.scores for model in self.models)]
        if any(len(row) != count + 2 for table in score_tables for row in table):
            raise ValueError(f"each row of scores must have {count + 2} entries")
        if len(self.block_means) > self.interval_count or (self.block_means and not self.session_count):
            raise ValueError("interval_count and session_count must cover the rows of block_means")
        feature_count = len(list_features(count, POINT_COUNT))
        shapes = {
            "spreads": (count,),
            "coefficients": (2 * count + 1, 2 * count),
            "means": (feature_count,),
            "scales": (feature_count,),
            "warp_scales": (feature_count,),
            "band": (3, count, POINT_COUNT),
        }
        for model, (key, expected) in product(self.models, shapes.items()):
            if (shape := np.array(getattr(model, key), float).shape) != expected:
                raise ValueError(f"{key} of pattern {model.pattern} has shape {shape}, not {expected}")
        return self
