"""Choose the terms of a trend by their marginal likelihood.

A set of terms is scored by its log Bayes factor against no change, plus its log prior. Both hypotheses
average over the whole `NoiseFamily`, so terms gain nothing from following what slow noise explains as well.
The coefficients have a mixture of Zellner's g-priors, for which the marginal likelihood has a closed form.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recurra.arrays import Floats, Mask
from recurra.trends.statistics.models import Ramp, Step, Term, build_design
from recurra.trends.statistics.noise import NoiseFamily
from recurra.trends.statistics.observations import BlockSeries

MIN_SEGMENT_BLOCKS = 3
"""A step has at least this many blocks on each side."""
_MIN_BLOCKS_FOR_HINGE = 8
_KNOT_COUNT = 14
_PRIORS = {"line": 0.3, "curve": 0.15, "step": 0.4, "late hinge": 0.1, "early hinge": 0.05}
_CURVE_PRIORS = {2.0: 0.45, 3.0: 0.25, 4.0: 0.15, 6.0: 0.1, 9.0: 0.05}
"""By the exponent."""
_LOG_EXTRA_PRIOR = -0.5
_G_VALUES = np.array([15.0, 150.0, 3e3, 1e5, 1e8])
_LOG_G_PRIORS = np.log([0.4, 0.3, 0.17, 0.09, 0.04])
_SEARCH_MARGIN = 5.0
"""Terms are added until the score is this many nats below the best, since each step masks the others."""
_BLOCKS_PER_TERM = 4
_MIN_HINGE_F_STATISTIC = 9.0
_MIN_HINGE_EFFECT = 0.05
"""A hinge is added to a drift only if it moves the fit by this fraction of its range."""


@dataclass(frozen=True)
class Selection:
    """A set of candidates, by their indices, and its score in nats."""

    indices: tuple[int, ...]
    score: float


def list_candidate_terms(series: BlockSeries, line: Term) -> tuple[list[Term], Floats]:
    """Return the candidate terms for `series`, `line` first, and their log priors."""
    positions, days = series.positions, series.blocks.days
    count, gaps = len(positions), np.diff(positions)
    can_step = gaps > 0
    if len(np.unique(days)) < 2 * MIN_SEGMENT_BLOCKS:  # A step between so few days is just their offsets.
        can_step &= np.diff(days) == 0
    terms: list[Term] = [line]
    priors = [_PRIORS["line"]]
    splits = [index for index in range(MIN_SEGMENT_BLOCKS - 1, count - MIN_SEGMENT_BLOCKS) if can_step[index]]
    if splits:
        terms += [Step(*positions[index : index + 2].tolist()) for index in splits]
        priors += (_PRIORS["step"] * (gaps[splits] / gaps[splits].sum() + 1 / len(splits)) / 2).tolist()
    if count >= _MIN_BLOCKS_FOR_HINGE:
        ranks = (
            np.linspace(MIN_SEGMENT_BLOCKS, count - 1 - MIN_SEGMENT_BLOCKS, _KNOT_COUNT).round().astype(int)
        )
        knots = [knot for knot in np.unique(positions[ranks]).tolist() if positions[0] < knot < positions[-1]]
        terms += [Ramp(line.start, line.stop, exponent) for exponent in _CURVE_PRIORS]
        priors += [_PRIORS["curve"] * prior for prior in _CURVE_PRIORS.values()]
        for knot in knots:
            terms += [Ramp(knot, line.stop), Ramp(line.start, knot)]
            priors += [_PRIORS["late hinge"] / len(knots), _PRIORS["early hinge"] / len(knots)]
    return terms, np.log(priors)


class TermSearch:
    """Scores sets of candidate terms for one series, given fixed `nuisance` regressors.

    `extra_columns` can be scored like terms, at the indices that follow theirs, but are never searched.
    """

    def __init__(
        self, series: BlockSeries, noise: NoiseFamily, line: Ramp, nuisance: Floats, extra_columns: Floats
    ) -> None:
        self.terms, log_priors = list_candidate_terms(series, line)
        self.log_priors = np.r_[log_priors, np.full(extra_columns.shape[1], _LOG_EXTRA_PRIOR)]
        self.extra_indices = tuple(range(len(self.terms), len(self.log_priors)))
        fixed = np.column_stack([np.ones(len(series)), nuisance])
        values = series.compute_despiked_values(nuisance)
        shapes = np.array([term.compute_values(series.positions) for term in self.terms]).T
        whitened, self._log_weights = noise.whiten_columns(
            np.column_stack([shapes, extra_columns, values]), fixed
        )
        self._whitened, self._norms = whitened, np.einsum("kij,kij->kj", whitened, whitened)
        self._degrees_of_freedom = len(series) - fixed.shape[1]
        self._min_squares = self._degrees_of_freedom * series.resolution**2
        self._null_squares = self._norms[:, -1] + self._min_squares
        self._log_weights = self._log_weights - self._degrees_of_freedom / 2 * np.log(self._null_squares)
        self._log_weights -= np.logaddexp.reduce(self._log_weights)
        is_step = np.array(
            [isinstance(term, Step) for term in self.terms] + [False] * len(self.extra_indices)
        )
        self._step_ranks = np.where(is_step, np.r_[shapes.sum(0), np.zeros(len(self.extra_indices))], np.nan)

    def score_extensions(self, indices: Sequence[int]) -> Floats:
        """Return the score of the candidates at `indices` plus each other one; -inf if not allowed."""
        products = self._whitened[:, :, [*indices, -1]].mT @ self._whitened
        covariances, norms = products[:, -1], self._norms
        if indices:
            solved = np.linalg.solve(products[:, :-1, indices], products[:, :-1])
            covariances = covariances - np.einsum("ki,kij->kj", products[:, :-1, -1], solved)
            norms = norms - np.einsum("kij,kij->kj", products[:, :-1], solved)
        is_allowed: Mask = norms[0, :-1] > 1e-8 * (1 + self._norms[0, :-1])
        for index in indices:
            is_allowed &= ~(np.abs(self._step_ranks - self._step_ranks[index]) < MIN_SEGMENT_BLOCKS)
        squares = norms[:, -1:] - covariances[:, :-1] ** 2 / np.maximum(norms[:, :-1], 1e-12)
        unexplained = (np.maximum(squares, 0) + self._min_squares) / self._null_squares[:, None]
        g = _G_VALUES[:, None, None]
        log_factors = (self._degrees_of_freedom - len(indices) - 1) / 2 * np.log1p(g) + _LOG_G_PRIORS[
            :, None, None
        ]
        log_factors = (
            log_factors
            + self._log_weights[:, None]
            - self._degrees_of_freedom / 2 * np.log1p(g * unexplained)
        )
        largest = log_factors.max((0, 1))
        scores = largest + np.log(np.exp(log_factors - largest).sum((0, 1)))
        return np.where(is_allowed, scores + self.log_priors + self.log_priors[list(indices)].sum(), -np.inf)

    def score_terms(self, indices: Sequence[int]) -> float:
        """Return the score of the candidates at `indices`; that of none is 0."""
        return float(self.score_extensions(indices[:-1])[indices[-1]]) if indices else 0.0

    def search_terms(self) -> tuple[Selection, float]:
        """Return the best non-empty set of a stepwise search, and the log Bayes factor of any change."""
        scores = self.score_extensions(())[: len(self.terms)]
        single_term_evidence = float(np.logaddexp.reduce(scores))
        best = current = Selection((int(scores.argmax()),), float(scores.max()))
        while (
            len(current.indices) < self._degrees_of_freedom // _BLOCKS_PER_TERM
            and current.score > max(best.score, 0.0) - _SEARCH_MARGIN
        ):
            current = self._add_best_term(current.indices)
            if current.score > best.score:
                best = current = self._refine_selection(current)
        evidence = (
            np.logaddexp(single_term_evidence, best.score) if len(best.indices) > 1 else single_term_evidence
        )
        return best, float(evidence)

    def _add_best_term(self, indices: tuple[int, ...]) -> Selection:
        scores = self.score_extensions(indices)[: len(self.terms)]
        return Selection((*indices, int(scores.argmax())), float(scores.max()))

    def _refine_selection(self, selection: Selection) -> Selection:
        """Replace or remove one term at a time, for as long as that raises the score."""
        for index in selection.indices:
            others = tuple(other for other in selection.indices if other != index)
            alternatives = [self._add_best_term(others)]
            alternatives += [Selection(others, self.score_terms(others))] if others else []
            if (best := max(alternatives, key=lambda each: each.score)).score > selection.score + 1e-6:
                return self._refine_selection(best)
        return selection


def complete_terms(series: BlockSeries, terms: Sequence[Term], line: Term, nuisance: Floats) -> list[Term]:
    """Return `terms` after `add_hinges`; without their steps if those only approximate a drift's curve."""
    completed = add_hinges(series, terms, line, nuisance)
    ramps = [term for term in terms if isinstance(term, Ramp)]
    if len(ramps) in (0, len(terms)):
        return completed
    smooth = add_hinges(series, ramps, line, nuisance)
    roots = np.sqrt(series.weights)
    target = series.compute_despiked_values(nuisance) * roots

    def compute_squared_error(candidates: Sequence[Term]) -> float:
        design = build_design(series, candidates, nuisance) * roots[:, None]
        return float(((target - design @ np.linalg.lstsq(design, target)[0]) ** 2).sum())

    error = compute_squared_error(completed)
    variance = error / max(len(series) - len(completed) - nuisance.shape[1] - 1, 1)
    is_equivalent = compute_squared_error(smooth) < error + _MIN_HINGE_F_STATISTIC * variance
    return smooth if is_equivalent and len(smooth) <= len(completed) else completed


def add_hinges(series: BlockSeries, terms: Sequence[Term], line: Term, nuisance: Floats) -> list[Term]:
    """Return `terms` with further ramps, if they hold a drift that curves.

    The search leaves to the noise whatever slow noise could explain. That is right for a test, but would
    understate wear that speeds up, so the shape of a drift is completed by least squares.
    """
    terms = list(terms)
    ramps = [term for term in list_candidate_terms(series, line)[0] if isinstance(term, Ramp)]
    roots = np.sqrt(series.weights)[:, None]
    values = series.compute_despiked_values(nuisance)
    columns = (
        np.column_stack([*(ramp.compute_values(series.positions) for ramp in ramps), values - values[0]])
        * roots
    )
    while any(isinstance(term, Ramp) for term in terms) and len(terms) < len(series) // _BLOCKS_PER_TERM:
        design = build_design(series, terms, nuisance) * roots
        coefficients = np.linalg.lstsq(design, columns)[0]
        sizes = coefficients[1 : 1 + len(terms), -1]
        is_ramp = np.array([isinstance(term, Ramp) for term in terms])
        if np.abs(sizes[is_ramp]).sum() < np.abs(sizes[~is_ramp]).sum():  # Hinges would only erode the steps.
            break
        residuals = columns - design @ coefficients
        shapes, target = residuals[:, :-1], residuals[:, -1]
        corrections = shapes * (target @ shapes / ((shapes**2).sum(0) + 1e-9))
        gains = (corrections**2).sum(0)
        best = int(gains.argmax())
        variance = (target @ target - gains[best]) / (
            len(series) - design.shape[1] - 1
        ) + series.resolution**2
        is_large = np.abs(corrections[:, best]).max() > _MIN_HINGE_EFFECT * np.ptp(values)
        if not is_large or gains[best] < _MIN_HINGE_F_STATISTIC * variance:
            break
        terms.append(ramps[best])
    return terms
