"""A robust model of one pattern's healthy profiles. A profile's score is its largest absolute z-score."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.outliers.profiles import TIMING, Feature, Profiles, compute_feature_matrix, list_features

MIN_PROFILE_COUNT = 5
"""Fewer profiles give no model."""
_MIN_CONCENTRATION_COUNT, _MAX_FIT_COUNT = 20, 2000
_MAX_HEALTHY_OUTLIER_FRACTION = 0.1
_MIN_GAP_RATIO = 1.5
_BATCH_VALUE_COUNT = 1 << 20
_FOLD_COUNT = 10
_MAX_SCORE = 1e6
_PLAIN_KINDS = ("level", "value", "duration")
"""These features can be read off a plot, so they describe a deviation unless another is twice as large."""
_RESOLUTION = 2e-3
"""No feature's standard deviation is less than this fraction of its channel's."""
_BULK_QUANTILE, _BULK_Z_SCORE = 2 / 3, 0.967
"""The initial scale is this quantile of the absolute deviations, over that of a standard normal variable."""
_MIN_OUTLIER_SCORE, _MIN_OUTLIER_RATIO, _MIN_OUTLIER_DISTANCE = 5.0, 2.0, 4.0
"""A gross outlier's score exceeds the first, the median score times the second, and on a logarithmic scale
the median by the third, in robust standard deviations."""


class Scores(NamedTuple):
    """Arrays with a row for each profile."""

    maxima: Floats
    """(count, channel_count + 2) the largest absolute z-score overall, in each channel, and of the durations.
    It is 0 if all those features are missing."""
    feature_indices: Ints
    """The feature that describes the deviation, in the channel that has the largest."""
    is_high: Mask
    """Whether that feature is above its healthy mean."""
    summaries: Floats
    """(count, 2 * channel_count + 1) the z-scores of the levels, the adjusted levels and the duration."""

    @property
    def scores(self) -> Floats:
        return self.maxima[:, 0]

    def assign(self, rows: Ints, other: Scores) -> None:
        """Overwrite `rows` with `other`."""
        for column, values in zip(self, other, strict=True):
            column[rows] = values


@dataclass(frozen=True, eq=False)
class HealthyModel:
    """The mean and the standard deviation of each feature. Both are NaN for one that is mostly missing."""

    spreads: Floats
    """(channel_count,) the standard deviation of each channel."""
    coefficients: Floats
    """(2 * channel_count + 1, 2 * channel_count) predicts levels and amplitudes from these and duration."""
    means: Floats
    scales: Floats
    warp_scales: Floats
    """What the healthy variation of the timing adds to `scales`, in a profile that is not warped to fit."""

    def score_profiles(self, profiles: Profiles, *, is_warped: bool = True) -> Scores:
        """Score any number of profiles, in batches of bounded memory."""
        scales = self.scales if is_warped else np.hypot(self.scales, self.warp_scales)
        batch_size, parts = max(_BATCH_VALUE_COUNT // len(self.means), 1), []
        layout = _get_layout(*profiles.curves.shape[1:])
        for start in range(0, max(len(profiles), 1), batch_size):
            features = compute_feature_matrix(profiles.select(slice(start, start + batch_size)), self.spreads)
            _adjust_for_load(features, self.means, self.coefficients, layout)
            parts.append(_reduce_z_scores((features - self.means) / scales, layout))
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))


class ModelFit(NamedTuple):
    """The result of `fit_model`."""

    model: HealthyModel
    scores: Scores
    """Of each profile, under a model that was fitted without it and its neighbours in the log."""
    is_inlier: Mask
    """False for the gross outliers, which the model is not fitted to."""


class _Layout(NamedTuple):
    features: tuple[Feature, ...]
    kinds: np.ndarray
    channel_indices: Ints
    predictors: Ints
    """The columns of each channel's level and amplitude, then that of the total duration."""
    adjusted: Ints
    summaries: Ints
    window_groups: list[Ints]
    """For each window width, the (2 * channel_count, window_count) columns of values and shapes."""


def fit_model(profiles: Profiles, load_indices: Sequence[int] = (), *, is_healthy: bool = False) -> ModelFit:
    """Fit a model to at least `MIN_PROFILE_COUNT` profiles in log order, up to a third of them outliers.

    If they are declared to be healthy, only a few may be outliers: more are another mode of the machine.
    The level and the amplitude of each channel are also compared after a regression on the duration, and on
    those of the other channels among `load_indices`.
    """
    indices = np.linspace(0, len(profiles) - 1, min(len(profiles), _MAX_FIT_COUNT)).astype(np.int64)
    sample, layout = profiles.select(indices), _get_layout(*profiles.curves.shape[1:])

    def fit_inliers(is_inlier: Mask, min_scales: Floats | float) -> ModelFit:
        fitted = indices[is_inlier[indices]]
        model, held_out = _fit_inliers(profiles.select(fitted), initial, load_indices, layout, min_scales)
        scores = model.score_profiles(profiles)
        scores.assign(fitted, held_out)
        return ModelFit(model, scores, is_inlier)

    def find_inliers(scores: Floats) -> Mask:
        is_inlier = is_candidate.copy()
        is_inlier[is_candidate] = ~find_gross_outliers(scores[is_candidate])
        max_count = max(_MAX_HEALTHY_OUTLIER_FRACTION * len(scores), 1) if is_healthy else len(scores)
        return is_inlier if np.count_nonzero(~is_inlier) <= max_count else is_candidate

    with ignore_missing_values():
        initial, jitter = _fit_initial_model(sample, layout)
        scores, is_candidate = initial.score_profiles(profiles).scores, np.ones(len(profiles), bool)
        if not is_healthy and len(profiles) >= _MIN_CONCENTRATION_COUNT:
            # Frequent faults mask each other, except under a fit to the most central profiles alone.
            central = fit_inliers(scores <= np.quantile(scores, _BULK_QUANTILE), jitter)
            is_candidate = ~_find_separate_cluster(central.scores.scores)
        scores = fit_inliers(find_inliers(scores), jitter).scores.scores
        return fit_inliers(find_inliers(scores), 0.0)


def _find_separate_cluster(scores: Floats) -> Mask:
    """Return which `scores` lie above the first wide gap beyond the bulk; none if they have only a tail."""
    ordered = np.sort(scores)[int(_BULK_QUANTILE * (len(scores) - 1)) :]
    is_gap = ordered[1:] > _MIN_GAP_RATIO * ordered[:-1].clip(_MIN_OUTLIER_SCORE)
    return scores > ordered[:-1][is_gap].min(initial=np.inf)


def find_gross_outliers(scores: Floats) -> Mask:
    """Return which `scores` lie far above the bulk. Among few scores that takes more."""
    logarithms = np.log(scores.clip(1.0))
    median = np.median(logarithms)
    distance = _MIN_OUTLIER_DISTANCE * 1.4826 * np.median(np.abs(logarithms - median))
    threshold = max(median + max(distance, np.log(_MIN_OUTLIER_RATIO)), np.log(_MIN_OUTLIER_SCORE))
    is_outlier = logarithms > threshold + 8 / len(scores)
    return is_outlier & (len(scores) - is_outlier.sum() >= MIN_PROFILE_COUNT)


@contextmanager
def ignore_missing_values() -> Iterator[None]:
    """Silence NumPy's warnings about a reduction over NaN alone, whose result is NaN."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


@cache
def _get_layout(channel_count: int, point_count: int) -> _Layout:
    features = list_features(channel_count, point_count)
    channel_indices, kinds, starts, stops = map(np.array, zip(*features, strict=True))
    widths = ((stops - starts) * point_count).round()
    is_window, duration = np.isin(kinds, ["value", "shape"]), np.flatnonzero(kinds == "duration")[:1]
    return _Layout(
        features,
        kinds,
        channel_indices,
        predictors=np.r_[np.flatnonzero(np.isin(kinds, ["level", "amplitude"])), duration],
        adjusted=np.flatnonzero(np.char.startswith(kinds, "adjusted")),
        summaries=np.r_[
            np.flatnonzero(kinds == "level"), np.flatnonzero(kinds == "adjusted level"), duration
        ],
        window_groups=[
            np.flatnonzero(is_window & (widths == width)).reshape(2 * channel_count, -1)
            for width in np.unique(widths[is_window])
        ],
    )


def compute_quantile(values: Floats, quantile: float) -> Floats:
    """Return the quantile of each column's finite values. It is much faster than `np.nanquantile`."""
    ranks = quantile * (np.isfinite(values).sum(0) - 1).clip(0)
    ordered, columns = np.sort(values, axis=0), np.arange(values.shape[1])
    return (ordered[np.floor(ranks).astype(int), columns] + ordered[np.ceil(ranks).astype(int), columns]) / 2


def _fit_initial_model(profiles: Profiles, layout: _Layout) -> tuple[HealthyModel, Floats]:
    """Return a model from quantiles, and the scale that the jitter of an alignment gives each feature.

    Outliers are identified with that scale as a lower bound: an edge that comes a sample late is no fault.
    """
    count, channel_count, point_count = profiles.curves.shape
    curve = compute_quantile(profiles.curves.reshape(count, -1), 0.5).reshape(channel_count, point_count)
    levels = np.nanmean(curve, axis=1)
    spreads = np.sqrt(np.nanmedian(np.nanmean((profiles.curves - levels[:, None]) ** 2, axis=2), axis=0))
    spreads = np.fmax(spreads, np.fmax(1e-9 * np.abs(levels), 1e-100))
    features = compute_feature_matrix(profiles, spreads)
    means = compute_quantile(features, 0.5)
    scales = compute_quantile(np.abs(features - means), _BULK_QUANTILE) / _BULK_Z_SCORE

    shifts = (np.arange(point_count) + np.array([[0], [-1], [1]])).clip(0, point_count - 1)
    shifted = compute_feature_matrix(Profiles.from_curves(curve[:, shifts].swapaxes(0, 1)), spreads)
    points_per_sample = np.fmax(point_count / means[layout.predictors[-1]], 0.5)
    slopes = np.nan_to_num(np.abs(shifted[1:] - shifted[0]).max(0))
    jitter = slopes * points_per_sample / 3
    elapsed = profiles.durations.cumsum(1)
    timing_errors = compute_quantile(np.abs(elapsed - compute_quantile(elapsed, 0.5)), _BULK_QUANTILE)
    warp_scales = slopes * np.nan_to_num(timing_errors.max() * point_count / means[layout.predictors[-1]])
    scales = _regularize_scales(scales**2, np.isfinite(features).sum(0), count, means, spreads, layout)
    coefficients = np.zeros((len(layout.predictors), len(layout.adjusted)))
    return HealthyModel(spreads, coefficients, means, np.maximum(scales, jitter), warp_scales), jitter


def _fit_inliers(
    profiles: Profiles,
    initial: HealthyModel,
    load_indices: Sequence[int],
    layout: _Layout,
    min_scales: Floats | float,
) -> tuple[HealthyModel, Scores]:
    """Return the model of `profiles`, and their scores by cross-validation over contiguous folds."""
    features = compute_feature_matrix(profiles, spreads := initial.spreads)
    means = np.nanmean(features, axis=0)
    residuals = features - means
    coefficients = _regress_on_load(residuals, load_indices, layout)
    is_known = np.isfinite(residuals)
    filled = np.where(is_known, residuals, 0.0)
    edges = np.linspace(0, len(features), min(_FOLD_COUNT, len(features)) + 1).astype(np.int64)
    folds = [slice(*pair) for pair in pairwise(edges)]
    moments = np.array([[is_known[f].sum(0), filled[f].sum(0), (filled[f] ** 2).sum(0)] for f in folds])
    # The last estimate leaves out no fold.
    counts, sums, squares = np.einsum("ef,fmk->mek", 1 - np.eye(len(folds) + 1, len(folds)), moments)
    offsets = sums / counts
    variances = (squares - sums * offsets).clip(0) / (counts - 1)
    scales = _regularize_scales(variances, counts, len(features), means, spreads, layout)
    scales = np.maximum(scales, min_scales)
    fold_indices = np.repeat(np.arange(len(folds)), np.diff(edges))
    held_out = _reduce_z_scores((residuals - offsets[fold_indices]) / scales[fold_indices], layout)
    return HealthyModel(spreads, coefficients, means, scales[-1], initial.warp_scales), held_out


def _regress_on_load(residuals: Floats, load_indices: Sequence[int], layout: _Layout) -> Floats:
    """Return the coefficients, and replace the adjusted columns of `residuals` by leave-one-out errors."""
    predictors = np.nan_to_num(residuals[:, layout.predictors])
    norms = np.linalg.norm(predictors, axis=0)
    norms[norms == 0] = np.inf
    coefficients = np.zeros((len(layout.predictors), len(layout.adjusted)))
    for channel_index in range(len(layout.adjusted) // 2):
        others = [2 * index + offset for offset in (0, 1) for index in load_indices if index != channel_index]
        columns = np.array([*others, len(layout.predictors) - 1])[: len(residuals) // 8]
        design, targets = predictors[:, columns] / norms[columns], 2 * channel_index + np.arange(2)
        solution = np.linalg.solve(design.T @ design + 1e-3 * np.eye(len(columns)), design.T)
        weights = solution @ predictors[:, targets]
        leverages = np.einsum("ij,ji->i", design, solution)[:, None]
        adjusted = layout.adjusted[targets]
        residuals[:, adjusted] = (residuals[:, adjusted] - design @ weights) / (1 - leverages)
        coefficients[columns[:, None], targets] = weights / norms[columns, None]
    return coefficients


def _adjust_for_load(features: Floats, means: Floats, coefficients: Floats, layout: _Layout) -> None:
    """Subtract the load's effect in place. The result is missing where a predictor in use is."""
    predictors = features[:, layout.predictors] - means[layout.predictors]
    is_missing = np.isnan(predictors) @ (coefficients != 0)
    features[:, layout.adjusted] -= np.where(is_missing, np.nan, np.nan_to_num(predictors) @ coefficients)


def _regularize_scales(
    variances: Floats, counts: Floats, total_count: int, means: Floats, spreads: Floats, layout: _Layout
) -> Floats:
    """Return standard deviations from (..., feature_count) `variances`, each estimated from `counts` values.

    A window's variance is raised towards those of its neighbours and of the whole curve, since a few values
    can be close by chance, and an edge can move into the next window.
    """
    variances, weight = variances.copy(), np.clip(6 / total_count, 0.25, 1.0)
    for columns in layout.window_groups:
        group = variances[..., columns]
        known = np.nan_to_num(group)
        bounds = np.broadcast_to(weight * np.median(known, axis=-1, keepdims=True), group.shape).copy()
        bounds[..., 1:] = np.maximum(bounds[..., 1:], known[..., :-1] / 4)
        bounds[..., :-1] = np.maximum(bounds[..., :-1], known[..., 1:] / 4)
        variances[..., columns] = np.maximum(group, bounds)
    min_scales = _RESOLUTION * np.where(layout.kinds == "shape", 1.0, spreads[layout.channel_indices])
    min_scales = np.where(layout.channel_indices == TIMING, np.fmax(0.01 * means, 1.0), min_scales)
    min_scales = np.where(layout.kinds == "roughness", np.fmax(0.05 * means, min_scales), min_scales)
    scales = np.maximum(np.sqrt(variances) * (1 + 2 / counts), min_scales)
    return np.where(counts >= max(MIN_PROFILE_COUNT - 1, total_count // 4), scales, np.nan)


def _reduce_z_scores(z_scores: Floats, layout: _Layout) -> Scores:
    """Return each row's largest z-score. Low roughness does not count, since interpolation causes it."""
    is_roughness = layout.kinds == "roughness"
    z_scores[:, is_roughness] = z_scores[:, is_roughness].clip(0)
    magnitudes = np.fmax(np.abs(z_scores), 0.0)
    starts = np.flatnonzero(np.diff(layout.channel_indices, prepend=TIMING))
    by_channel, rows = np.maximum.reduceat(magnitudes, starts, axis=1), np.arange(len(z_scores))
    maxima = np.column_stack([by_channel.max(1), by_channel])
    is_in_channel = layout.channel_indices == layout.channel_indices[starts[by_channel.argmax(1)], None]
    indices = (magnitudes * is_in_channel * np.where(np.isin(layout.kinds, _PLAIN_KINDS), 2, 1)).argmax(1)
    return Scores(
        maxima.clip(max=_MAX_SCORE), indices, z_scores[rows, indices] > 0, z_scores[:, layout.summaries]
    )
