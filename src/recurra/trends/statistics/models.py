"""The terms of which a trend consists, and their robust fit.

To add a shape, add a `Term` subclass, and list its candidates in `selection.list_candidate_terms`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from recurra.arrays import Floats
from recurra.trends.statistics.noise import Estimate, NoiseFamily
from recurra.trends.statistics.nuisance import build_nuisance
from recurra.trends.statistics.observations import BlockSeries
from recurra.trends.statistics.robust import HUBER_THRESHOLD, estimate_robust_scale, fit_huber

_NEGLIGIBLE_DRIFT = 0.1
"""An end of the axis that holds less than this fraction of a drift does not count as drifting."""
_CURVE_KNOT_COUNT = 33
_MIN_ONSET_PROGRESS = 0.25
_EFFECTIVE_OBSERVATIONS = 24
"""The observations of two blocks are correlated, so they count as at most this many."""


@dataclass(frozen=True)
class Term:
    """A function of the axis that rises by 1 between `start` and `stop`."""

    start: float
    stop: float

    @property
    def knots(self) -> Floats:
        """The positions between which the term is linear, or nearly so."""
        return np.array([self.start, self.stop])

    def compute_values(self, positions: Floats) -> Floats:
        raise NotImplementedError


@dataclass(frozen=True)
class Ramp(Term):
    """A gradual rise from `start` to `stop`: a line if it spans the data, or else a hinge."""

    exponent: float = 1.0
    """Above 1, the rise is a power curve that speeds up."""

    @property
    def knots(self) -> Floats:
        return np.linspace(self.start, self.stop, 2 if self.exponent == 1 else _CURVE_KNOT_COUNT)

    def compute_values(self, positions: Floats) -> Floats:
        fractions = np.minimum(np.maximum((positions - self.start) / (self.stop - self.start), 0.0), 1.0)
        return fractions**self.exponent


@dataclass(frozen=True)
class Step(Term):
    """A jump somewhere after `start` and by `stop`."""

    @property
    def midpoint(self) -> float:
        return (self.start + self.stop) / 2

    def compute_values(self, positions: Floats) -> Floats:
        return (positions > self.midpoint) * 1.0


@dataclass(frozen=True, eq=False)
class TrendModel:
    """A level plus terms, fitted to a series."""

    baseline: float
    """The value before any term has begun."""
    terms: tuple[Term, ...]
    sizes: tuple[float, ...]
    """The coefficient of each term."""
    change: Estimate
    """The sum of the sizes."""
    cycle_name: str | None
    nuisance_coefficients: Floats
    """Those of the covariates, then those of the cycle's basis."""

    @property
    def steps(self) -> list[tuple[Step, float]]:
        """Each step with its size, in the order of the axis."""
        pairs = zip(self.terms, self.sizes, strict=True)
        return sorted(
            ((term, size) for term, size in pairs if isinstance(term, Step)), key=lambda pair: pair[0].start
        )

    @property
    def drift(self) -> TrendModel | None:
        """The model without its steps; None if nothing else is in it."""
        pairs = [pair for pair in zip(self.terms, self.sizes, strict=True) if not isinstance(pair[0], Step)]
        return (
            replace(self, terms=tuple(p[0] for p in pairs), sizes=tuple(p[1] for p in pairs))
            if pairs
            else None
        )

    @property
    def knots(self) -> Floats:
        """The positions between which the model is linear."""
        return np.unique(np.concatenate([term.knots for term in self.terms]))

    def predict_values(self, positions: Floats | float) -> Floats:
        """Return the model's values, without the nuisance regressors."""
        positions = np.asarray(positions, float)
        pairs = zip(self.terms, self.sizes, strict=True)
        return sum(
            (size * term.compute_values(positions) for term, size in pairs), self.baseline + 0 * positions
        )

    def find_active_knots(self) -> Floats:
        """Return the `knots`, without those of the ends in which hardly anything changes."""
        knots, variation = self.knots, self._compute_total_variation()
        if not variation[-1]:
            return knots
        first = np.flatnonzero(variation <= _NEGLIGIBLE_DRIFT * variation[-1])[-1]
        last = np.flatnonzero(variation >= (1 - _NEGLIGIBLE_DRIFT) * variation[-1])[0]
        is_levelling = (variation[-1] - variation[last]) * (knots[last] - knots[first]) <= (
            variation[last] - variation[first]
        ) * (knots[-1] - knots[last]) / 2
        return knots[first : last + 1 if is_levelling else None]

    def find_active_range(self, first_position: float) -> tuple[float, float]:
        """Return where a drift begins and ends, in data that begins at `first_position`.

        One that sets in gradually has no distinct onset, so it begins where it reaches `_NEGLIGIBLE_DRIFT`.
        """
        knots, variation = self.find_active_knots(), self._compute_total_variation()
        is_gradual = len(knots) > 2 and knots[0] > first_position and variation[-1] > 0
        start = (
            np.interp(_NEGLIGIBLE_DRIFT * variation[-1], variation, self.knots) if is_gradual else knots[0]
        )
        return float(start), float(knots[-1])

    def _compute_total_variation(self) -> Floats:
        """Return the sum of the absolute changes up to each of the `knots`."""
        return np.r_[0, np.abs(np.diff(self.predict_values(self.knots))).cumsum()]


def build_design(series: BlockSeries, terms: Sequence[Term], nuisance: Floats) -> Floats:
    """Return the design matrix of `series`: a constant, `terms`, then the `nuisance` regressors."""
    shapes = (term.compute_values(series.positions) for term in terms)
    return np.column_stack([np.ones(len(series)), *shapes, nuisance])


def fit_model(
    series: BlockSeries, noise: NoiseFamily, terms: Sequence[Term], cycle_name: str | None
) -> TrendModel:
    """Fit `terms`, the covariates and the basis of any cycle by Huber regression.

    The sizes are those that a plot shows; the autocorrelation enters only their uncertainty.
    """
    nuisance = build_nuisance(series, cycle_name)
    design = build_design(series, terms, nuisance)
    centre = float(np.median(series.values))
    threshold = HUBER_THRESHOLD if series.is_robust else 1e9
    fit = fit_huber(
        design, series.values - centre, series.weights, min_scale=series.resolution, threshold=threshold
    )
    is_term = np.r_[0.0, np.ones(len(terms)), np.zeros(nuisance.shape[1])]
    weighted = design.T * series.weights
    normal_matrix = weighted @ design + 1e-12 * np.eye(len(is_term))
    multipliers = np.linalg.solve(normal_matrix, is_term)
    sizes = fit.coefficients[1 : 1 + len(terms)]
    change = noise.estimate_contrast(float(sizes.sum()), multipliers @ weighted, design, fit.pseudo_residuals)
    if is_term @ multipliers > 1e8:  # A nuisance regressor is collinear with the terms.
        change = replace(change, half_width=math.inf, p_value=1.0)
    baseline = centre + float(fit.coefficients[0])
    return TrendModel(
        baseline, tuple(terms), tuple(sizes.tolist()), change, cycle_name, fit.coefficients[1 + len(terms) :]
    )


def refine_steps(model: TrendModel, positions: Floats, block_positions: Floats, values: Floats) -> TrendModel:
    """Move each step from between two blocks to between two of their observations.

    The arrays have a row for each observation; `block_positions` is the position of its block. A step goes to
    a pause unless the observations beside that clearly belong to the other level.
    """
    terms = list(model.terms)
    for step, size in model.steps:
        nearby = np.flatnonzero((step.start <= block_positions) & (block_positions <= step.stop))
        nearby = nearby[np.argsort(positions[nearby], kind="stable")]
        local_positions = positions[nearby]
        splits = np.flatnonzero(np.diff(local_positions) > 0)
        if not len(splits) or not size:
            continue
        residuals = values[nearby] - model.predict_values(local_positions)
        progress = (residuals / size + step.compute_values(local_positions)).clip(0, 1)
        errors = np.cumsum(2 * progress - 1)[splits] + ((1 - progress) ** 2).sum()
        # The profile log-likelihood of each split, plus the log of the length of axis that it stands for.
        log_likelihoods = -min(len(nearby), _EFFECTIVE_OBSERVATIONS) / 2 * np.log(errors / len(nearby) + 1e-4)
        best = splits[np.argmax(log_likelihoods + np.log(np.diff(local_positions)[splits]))]
        start, stop = local_positions[best : best + 2]
        earlier = np.flatnonzero((2 * step.start - step.stop <= positions) & (positions <= start))
        earlier = earlier[np.argsort(positions[earlier], kind="stable")]
        progress = (values[earlier] - model.predict_values(np.minimum(positions[earlier], step.start))) / size
        bounds = np.r_[positions[earlier], stop][_find_onset(progress) - 1 :]
        if stop - start < 3 * np.median(np.diff(local_positions)[splits]) and bounds[0] < bounds[1]:
            start, stop = bounds[:2]
        terms[model.terms.index(step)] = Step(float(start), float(stop))
    return replace(model, terms=tuple(terms))


def _find_onset(progress: Floats) -> int:
    """Return the index at which the final rise of `progress` begins; its length if there is none.

    A sluggish response, such as a temperature, passes the middle of a step well after the step's cause.
    """
    usual = progress[: (len(progress) + 1) // 2]
    level = np.median(usual)
    threshold = level + max(_MIN_ONSET_PROGRESS, 3 * estimate_robust_scale(usual - level))
    return int(np.flatnonzero(progress <= threshold)[-1]) + 1
