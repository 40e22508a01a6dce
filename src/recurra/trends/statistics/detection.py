"""Test one series for a change, and choose the model that describes it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from recurra.arrays import Floats
from recurra.trends.statistics.models import Ramp, Step, Term, TrendModel, fit_model
from recurra.trends.statistics.noise import NoiseFamily
from recurra.trends.statistics.nuisance import (
    WARM_UP,
    adjust_for_misfit,
    build_nuisance,
    choose_cycle,
    evaluate_nuisance,
    is_identifiable,
    is_reversing,
)
from recurra.trends.statistics.observations import BlockSeries, Observations, TimeBlocks
from recurra.trends.statistics.selection import Selection, TermSearch, complete_terms

MIN_BLOCKS = 3
_BAYES_FACTOR_CALIBRATION = 0.2
"""The p-value is the lesser of the line's, and this number over the Bayes factor.

The two tests mostly reject together. `benchmarks/trend.py` measures the resulting level for AR(1) noise.
"""
_DECISIVE_MARGIN = 3.0
"""A cycle that does not show is left out of the tests if a change beats it by this many nats."""
_MINOR_TERM_FRACTION, _MINOR_TERM_MARGIN = 0.2, 7.0
_GAP_PREFERENCE = 4.0
"""A drift must beat a step by this many nats if the step would lie in a gap of over half the axis."""


@dataclass(frozen=True, eq=False)
class ChangeTest:
    """The result of `detect_change`."""

    series: BlockSeries
    noise: NoiseFamily
    p_value: float
    """Against no change, over all shapes; not corrected for other series."""
    line: TrendModel
    best_terms: tuple[Term, ...]
    """The terms that describe the change, if there is one."""
    cycle_name: str | None
    """One of `CYCLE_NAMES`, if the series shows such a cycle."""

    @property
    def compares_two_days(self) -> bool:
        """Whether the blocks lie in just two days, whose difference says nothing about a change."""
        return len(set(self.series.blocks.days.tolist())) == 2

    def fit_best_model(self) -> TrendModel:
        """Return the fit of `best_terms`, with as many hinges as a drift needs to follow the data."""
        terms = complete_terms(
            self.series, self.best_terms, self.line.terms[0], build_nuisance(self.series, self.cycle_name)
        )
        return fit_model(self.series, self.noise, terms, self.cycle_name)

    def compute_nuisance_effects(self, model: TrendModel) -> Floats:
        """Return what the nuisance regressors of `model` add to each block."""
        return build_nuisance(self.series, model.cycle_name) @ model.nuisance_coefficients

    def remove_nuisance(
        self, model: TrendModel, observations: Observations, blocks: TimeBlocks
    ) -> Observations:
        """Return the observations of the series, less what the nuisance regressors of `model` add to each."""
        if not len(model.nuisance_coefficients):
            return observations
        columns = evaluate_nuisance(
            self.series, model.cycle_name, observations.covariates, blocks.select(observations.block_indices)
        )
        return replace(observations, values=observations.values - columns @ model.nuisance_coefficients)


def detect_change(series: BlockSeries, line: Ramp) -> ChangeTest | None:
    """Test whether `series` changes over the span of `line`. Returns None if it has too few blocks.

    The line is tested by its robust slope, and all other shapes by their Bayes factor. Where a cycle
    can be told from a drift, both tests allow for it.
    """
    nuisance = build_nuisance(series, None)
    if len(series) < MIN_BLOCKS + nuisance.shape[1] or series.positions[0] == series.positions[-1]:
        return None
    noise = NoiseFamily.from_series(series)
    cycle_name = choose_cycle(series, len(series) - nuisance.shape[1])
    basis = build_nuisance(series, cycle_name)[:, nuisance.shape[1] :]
    search = TermSearch(series, noise, line, nuisance, basis)
    selection, log_bayes_factor = search.search_terms()
    plain_log_bayes_factor, is_visible, is_tested = log_bayes_factor, False, False
    if cycle_name:
        margin = selection.score - search.score_terms(search.extra_indices)
        is_visible = margin < 0 and is_reversing(series, basis)
        if is_visible or is_identifiable(series, basis):
            if margin < 0:
                series = adjust_for_misfit(series, basis)
                noise = replace(noise, resolution=series.resolution)
            periodic_search = TermSearch(
                series, noise, line, np.column_stack([nuisance, basis]), basis[:, :0]
            )
            periodic_selection, periodic_log_bayes_factor = periodic_search.search_terms()
            joint_score = search.score_terms((*periodic_selection.indices, *search.extra_indices))
            if is_visible or joint_score > selection.score:
                search, selection, is_visible = periodic_search, periodic_selection, True
            if is_tested := is_visible or margin < _DECISIVE_MARGIN:
                log_bayes_factor = periodic_log_bayes_factor
    line_model = fit_model(series, noise, [line], cycle_name if is_tested else None)
    p_value = _combine_tests(line_model, log_bayes_factor)
    if is_tested and cycle_name == WARM_UP:  # It absorbs any slope within sessions, also one of zero.
        p_value = max(p_value, _combine_tests(fit_model(series, noise, [line], None), plain_log_bayes_factor))
    terms = _choose_terms(search, _drop_minor_terms(series, search, selection), line)
    return ChangeTest(series, noise, p_value, line_model, terms, cycle_name if is_visible else None)


def _combine_tests(line_model: TrendModel, log_bayes_factor: float) -> float:
    shape_p_value = _BAYES_FACTOR_CALIBRATION * math.exp(min(-log_bayes_factor, 50.0))
    return min(line_model.change.p_value, shape_p_value, 1.0)


def _drop_minor_terms(series: BlockSeries, search: TermSearch, selection: Selection) -> Selection:
    """Remove terms that are both small beside the others and weakly supported; they describe slow noise."""
    if len(selection.indices) < 2:
        return selection
    shapes = np.column_stack(
        [search.terms[index].compute_values(series.positions) for index in selection.indices]
    )
    shapes -= shapes.mean(0)
    sizes = np.linalg.lstsq(shapes, series.values - series.values.mean())[0]
    for index, size in sorted(zip(selection.indices, np.abs(sizes), strict=True), key=lambda pair: pair[1]):
        others = tuple(other for other in selection.indices if other != index)
        if size < _MINOR_TERM_FRACTION * np.ptp(shapes @ sizes):
            score = search.score_terms(others)
            if score > selection.score - _MINOR_TERM_MARGIN:
                return _drop_minor_terms(series, search, Selection(others, score))
    return selection


def _choose_terms(search: TermSearch, selection: Selection, line: Ramp) -> tuple[Term, ...]:
    """Return the selected terms; or a step in a long gap, since no data shows how the level moved there."""
    for index, term in enumerate(search.terms):
        is_long_gap = isinstance(term, Step) and term.stop - term.start > (line.stop - line.start) / 2
        if (
            is_long_gap
            and len(selection.indices) == 1
            and search.score_terms([index]) > selection.score - _GAP_PREFERENCE
        ):
            return (term,)
    return (
        tuple(search.terms[index] for index in selection.indices) if selection.score > -math.inf else (line,)
    )
