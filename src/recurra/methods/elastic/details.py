"""What `match` needs of a pattern, in types that JSON holds. The keys are part of the saved format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.methods.elastic.candidates import Candidate
from recurra.methods.elastic.code_length import ORDER
from recurra.methods.elastic.outline_search import OutlineModel
from recurra.methods.elastic.outlines import BIN_COUNT, Outlines
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import Signal


@dataclass(frozen=True, eq=False)
class MatchQuery:
    """A shape to look for, in the series' columns and real units."""

    template: Floats
    """(length, columns)"""
    channels: Ints
    normalize: bool
    lengths: Floats
    """Of its known occurrences, in samples; these three have one row at least."""
    levels: Floats
    amplitudes: Floats
    details: Mapping[str, Any] = field(default_factory=dict)
    """What `encode_model` returned, if the default method found it."""


class ShapeDetails(NamedTuple):
    """The resolution and the thresholds of a discovered shape."""

    bins: int
    segments: int
    gain: float
    min_correlation: float
    predictors: Floats
    loose: bool


FILTER_BINS = 20


class MatchedFilter(NamedTuple):
    """A weak shape in the AR errors of `FILTER_BINS` bins, with the correlation that an occurrence needs."""

    weights: Floats
    step: int
    """Half the width of a bin, in samples."""
    threshold: float


def decode_filter(query: MatchQuery) -> MatchedFilter | None:
    """Return the filter of a weak shape; None if it is absent or invalid."""
    try:
        saved = query.details["filter"]
        weights = np.array(saved["weights"], np.float32).reshape(FILTER_BINS)
        step, threshold = int(saved["step"]), float(saved["threshold"])
    except KeyError, TypeError, ValueError, OverflowError:
        return None
    is_valid = step > 0 and np.isfinite(weights).all() and len(query.channels) == 1
    return MatchedFilter(weights, step, threshold) if is_valid else None


def encode_model(model: Candidate | OutlineModel | MatchedFilter, signal: Signal) -> dict[str, Any]:
    """Return the details of a model that was fitted to `signal`."""
    if isinstance(model, MatchedFilter):
        saved = {"weights": model.weights.tolist(), "step": model.step, "threshold": model.threshold}
        return {"bins": FILTER_BINS, "filter": saved}
    if isinstance(model, Candidate):
        return {
            "bins": model.bins,
            "segments": model.segments,
            "gain": model.gain,
            "close": float(model.min_correlation),
            "predictors": model.predictors.tolist(),
        }
    scales, exemplars = model.scales * signal.scales[model.channels], model.exemplars
    outline = {
        "scales": scales.tolist(),
        "shapes": exemplars.shapes.astype(float).round(3).tolist(),
        "levels": (exemplars.levels * scales + signal.centers[model.channels]).tolist(),
        "amplitudes": exemplars.amplitudes.tolist(),
        "lengths": exemplars.lengths.tolist(),
        "radius": model.radius,
        "transition": model.is_transition,
    }
    return {"bins": BIN_COUNT, "outline": outline}


def decode_shape(query: MatchQuery) -> ShapeDetails | None:
    """Return the details of a discovered shape; None if they are absent or, in an edited file, invalid."""
    try:
        bins, segments, gain, close = (
            float(query.details[key]) for key in ("bins", "segments", "gain", "close")
        )
        predictors = np.array(query.details["predictors"], float).reshape(len(query.channels), ORDER)
    except KeyError, TypeError, ValueError:
        return None
    is_valid = PARAMETERS.min_bins <= bins <= PARAMETERS.max_bins and 1 <= segments <= bins / 2
    if not is_valid or not np.isfinite(predictors + gain).all():
        return None
    return ShapeDetails(int(bins), int(segments), gain, close, predictors, query.details.get("loose") is True)


def decode_outline(query: MatchQuery, signal: Signal) -> OutlineModel | None:
    """Return a discovered outline in the units of `signal`; None if it is absent or invalid."""
    channels = query.channels
    try:
        outline = query.details["outline"]
        lengths = np.array(outline["lengths"], float).reshape(-1)
        amplitudes = np.array(outline["amplitudes"], float).reshape(len(lengths))
        scales = np.array(outline["scales"], float).reshape(len(channels))
        levels = np.array(outline["levels"], float).reshape(len(lengths), len(channels))
        shapes = np.array(outline["shapes"], np.float32).reshape(*levels.shape, BIN_COUNT)
        radius = float(outline["radius"])
    except KeyError, TypeError, ValueError:
        return None
    positive = np.r_[lengths - 1, amplitudes, scales, len(lengths)]
    if not ((positive > 0).all() and np.isfinite(np.r_[positive, levels.ravel(), shapes.ravel()]).all()):
        return None
    exemplars = Outlines(
        shapes, (levels - signal.centers[channels]) / scales, amplitudes, lengths, query.normalize
    )
    return OutlineModel(
        channels, scales / signal.scales[channels], exemplars, radius, outline.get("transition") is True
    )
