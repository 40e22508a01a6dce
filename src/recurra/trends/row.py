"""One row of the table of trends, built from the result of its test."""

import math
from dataclasses import dataclass, replace

from recurra.trends.deviations import compute_deviations
from recurra.trends.localization import Location, locate_change
from recurra.trends.measures import TrendContext
from recurra.trends.multiple_testing import TestResult
from recurra.trends.sentences import format_sentence
from recurra.trends.series import TrendSeries
from recurra.trends.statistics.detection import ChangeTest
from recurra.trends.statistics.models import TrendModel, fit_model, refine_steps
from recurra.trends.statistics.noise import NoiseFamily
from recurra.trends.statistics.nuisance import is_explained_by_season
from recurra.trends.values import TrendValues


@dataclass(frozen=True, eq=False, repr=False)
class Trend(TrendValues):
    """How one measure of one pattern, or of all, moves along the axis. `str` gives it as a sentence.

    Each column of `Trends.to_frame` is an attribute. Positions on the axis are dates, seconds, rows or values
    of the channel `along`. Where the data is too thin for a test, the numbers are NaN and `changed` is False.
    """

    @property
    def summary(self) -> str:
        """The row as a sentence."""
        return format_sentence(self)

    def __repr__(self) -> str:
        return self.summary


def build_trend(result: TestResult, context: TrendContext, period: tuple[float, float] | None) -> Trend:
    """Describe a test's result; `period` is the reference period, if the user gave one."""
    series, test, observations = result.series, result.test, result.series.observations
    trend = Trend(series, context.layout.axis, changed=False, p_value=math.nan, adjusted_blocks=series.blocks)
    if test is None or (not result.changed and test.compares_two_days):
        deviations = compute_deviations(context, series, observations, None, period) if observations else None
        return replace(trend, deviations=deviations)
    model = raw_model = test.fit_best_model() if result.changed else test.line
    blocks = replace(test.series, values=test.series.values - test.compute_nuisance_effects(model))
    load_range = result.main_load_range or series.load_range
    deviations, location = None, Location(f"where {load_range}") if load_range else None
    if observations:
        adjusted = test.remove_nuisance(model, observations, context.layout.blocks)
        raw_model = _fit_raw_model(test, model, series, context) or model
        if model.steps:
            block_positions = observations.compute_block_means(observations.positions[:, None])[:, 0]
            model = refine_steps(
                model, adjusted.positions, block_positions[adjusted.occupied_blocks[1]], adjusted.values
            )
        deviations = compute_deviations(context, series, adjusted, model, period)
        location = location or (locate_change(context, series, adjusted, model) if result.changed else None)
    return replace(
        trend,
        changed=result.changed,
        p_value=result.p_value,
        line=test.line,
        model=model,
        raw_model=raw_model,
        adjusted_blocks=blocks,
        deviations=deviations,
        change_location=location,
        cycle_name=test.cycle_name,
        may_be_seasonal=result.changed
        and not context.options.adjust
        and is_explained_by_season(blocks, model.predict_values(blocks.positions)),
    )


def _fit_raw_model(
    test: ChangeTest, model: TrendModel, series: TrendSeries, context: TrendContext
) -> TrendModel | None:
    """Fit the terms of `model` to the values as measured; None if nothing was adjusted."""
    if series.observations is None or not (series.measure.depends_on_load or context.options.adjust):
        return None
    blocks = series.observations.aggregate_blocks(context.layout.blocks, raw=True)
    return fit_model(blocks, NoiseFamily.from_series(blocks), model.terms, model.cycle_name)
