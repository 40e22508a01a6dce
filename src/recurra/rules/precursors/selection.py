"""Test fitted precursors on the events that they were not fitted to, and turn the best into rules."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recurra.arrays import Floats, Mask
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.series import Series
from recurra.kernels.distances.measures import Measure
from recurra.rules.learning.discovery import RuleOptions, estimate_bridge
from recurra.rules.precursors.labels import (
    THRESHOLD_FACTORS,
    LabelledData,
    Outcomes,
    Totals,
    compute_objectives,
)
from recurra.rules.precursors.sampling import (
    BlockEvents,
    SamplingPlan,
    label_block,
    merge_samples,
    sample_block,
)
from recurra.rules.precursors.search import (
    FittedPrecursor,
    choose_length_range,
    fit_precursor,
    refit_precursors,
    search_precursors,
)
from recurra.rules.rule import MIN_SHAPE_LENGTH, Rule
from recurra.rules.targets import TargetEvents
from recurra.rules.trigger import AntecedentQuery
from recurra.runtime.executor import ExecutionContext

MIN_EVENT_COUNT = 4
"""Two events to fit a rule, and two to test it."""

_SIGNIFICANCE_LEVEL = 0.01
"""The family-wise error rate over all precursors, thresholds and folds."""
_MIN_LIFT, _MIN_PRECISION_GAIN = 1.5, 0.15
"""The minimum effect size: precision is this multiple of chance, or this fraction of the way from it to 1."""
_MAX_CONSEQUENT_LENGTH = 4096
_MAX_REFITTED_EVENT_COUNT = 100
"""A precursor that was fitted to fewer events is fitted again to both folds once it has passed."""


class _Trial(NamedTuple):
    """What a block needs to fire a precursor."""

    columns: tuple[int, ...]
    shape: Floats
    grain: int
    scales: tuple[float, ...] | None
    thresholds: Floats


class _Accepted(NamedTuple):
    """A precursor at its best threshold, with the objective that this reaches on the whole log."""

    fitted: FittedPrecursor
    threshold: float
    objective: float


class TargetSearch:
    """The search for the rules that warn of `events`, on the grid of `series`, the executor's sample."""

    def __init__(
        self,
        executor: BlockExecutor,
        series: Series,
        events: TargetEvents,
        options: RuleOptions,
        measure: Measure,
    ) -> None:
        self._executor, self._series, self._target = executor, series, events.target
        self._scope, self._measure = options.scope, measure
        self._lengths = choose_length_range(
            options.min_lead, options.max_lag, options.min_length, options.max_length
        )
        self._plan = SamplingPlan(
            min_lead=options.min_lead,
            max_lag=options.max_lag,
            max_length=self._lengths[1],
            consequent_length=int(np.clip(events.median_length, MIN_SHAPE_LENGTH, _MAX_CONSEQUENT_LENGTH)),
            event_count=len(events.onsets),
            sample_count=round(len(series) / sum(map(len, executor.sample)) * executor.row_counts.sum()),
        )
        margin_rows = executor.compute_max_rows(2 * self._plan.context_length, series.step)
        self._blocks = executor.plan_blocks(series, margin_rows)
        stop_rows = [
            executor.row_offsets[block.ranges[-1].recording_index] + block.ranges[-1].stop
            for block in self._blocks
        ]
        self._inputs = [
            BlockEvents(events.select_block(executor, block), int(events.onsets.searchsorted(row)), index)
            for index, (block, row) in enumerate(zip(self._blocks, stop_rows, strict=True))
        ]

    def find_rules(self, *, has_consequent_columns: bool) -> list[Rule]:
        """Return the significant, distinct rules, best first.

        Precursors are fitted on one fold and tested on the other; if none passes, the folds change roles.
        Unless it `has_consequent_columns`, a rule shows its target in its antecedent's channels.
        """
        context, plan = self._executor.context, self._plan
        block_samples = self._executor.map_blocks(
            sample_block, self._blocks, self._inputs, plan, label="Sampling events"
        )
        if (sample := merge_samples(block_samples, plan)) is None:
            return []
        data, in_first_fold, successor = sample
        for test_fold in (1, 0):
            training = data.select_samples(in_first_fold == bool(test_fold))
            fits = search_precursors(training, self._scope.antecedent_columns, self._lengths, context)
            if accepted := self._select_thresholds(fits, training, test_fold):
                break
        else:
            return []
        if len(training.counted_onsets) < _MAX_REFITTED_EVENT_COUNT:
            fits = refit_precursors([each.fitted for each in accepted], data, self._lengths, context)
            accepted = self._select_thresholds(fits, data, None)
        columns = self._scope.consequent_columns if has_consequent_columns else ()
        return [self._build_rule(each, successor, columns) for each in _drop_duplicates(accepted)]

    def _select_thresholds(
        self, fits: list[FittedPrecursor], data: LabelledData, test_fold: int | None
    ) -> list[_Accepted]:
        """Count outcomes on the whole log. With a `test_fold`, a threshold must be significant on it."""
        fits = [fitted for each in fits if (fitted := fit_precursor(each.precursor, data, self._measure))]
        fits.sort(key=lambda fitted: -fitted.objective)
        trials = [
            _Trial(
                each.precursor.columns,
                each.shape,
                each.precursor.grain,
                each.scales,
                each.typical_distance * THRESHOLD_FACTORS,
            )
            for each in fits
        ]
        if not trials:
            return []
        shared = self._plan, trials, self._measure
        parts = self._executor.map_blocks(
            _count_block, self._blocks, self._inputs, *shared, label="Counting hits"
        )
        counts, totals = (np.sum(each, axis=0) for each in zip(*filter(None, parts), strict=True))
        accepted = []
        for rank, (fitted, trial, fold_counts) in enumerate(zip(fits, trials, counts, strict=True), 1):
            example_count = len(fitted.precursor.example_stops)
            objectives = compute_objectives(
                Outcomes(*fold_counts.sum(0)), Totals(*totals.sum(0)), example_count
            )
            if test_fold is not None:
                test, training = (
                    (Outcomes(*fold_counts[k]), Totals(*totals[k])) for k in (test_fold, 1 - test_fold)
                )
                levels = _allocate_significance(rank, compute_objectives(*training, example_count))
                objectives *= _mark_significant(*test, levels)
            if objectives.max() > 0:
                accepted.append(
                    _Accepted(fitted, float(trial.thresholds[objectives.argmax()]), float(objectives.max()))
                )
        return accepted

    def _build_rule(
        self, accepted: _Accepted, successor: Floats, consequent_columns: tuple[int, ...]
    ) -> Rule:
        """Return the rule, without the statistics that a replay gives."""
        series, plan, fitted = self._series, self._plan, accepted.fitted
        columns = consequent_columns or fitted.precursor.columns
        antecedent_channels = tuple(series.channels[column] for column in fitted.precursor.columns)
        return Rule(
            antecedent=fitted.shape,
            consequent=successor[:, columns],
            antecedent_channels=antecedent_channels,
            consequent_channels=tuple(series.channels[column] for column in columns),
            columns=series.log.channels,
            time=series.log.time,
            min_lead=plan.min_lead,
            max_lag=plan.max_lag,
            measure=self._measure.name,
            band=self._measure.band,
            p=self._measure.p,
            grain=fitted.precursor.grain,
            scales=fitted.scales,
            threshold=accepted.threshold,
            tolerance=0.5,
            step=series.step,
            bridge=estimate_bridge(series, antecedent_channels),
            score=accepted.objective,
            bits=0.0,
            support=0,
            pause=(plan.min_lead + plan.max_lag) / 2,
            origin="target",
            target=self._target,
        )


def _count_block(
    block: Block,
    events: BlockEvents,
    plan: SamplingPlan,
    trials: Sequence[_Trial],
    measure: Measure,
    context: ExecutionContext,
) -> tuple[Floats, Floats] | None:
    """Return the `Outcomes`, (trial_count, 2, 5, threshold_count), and `Totals`, (2, 5), of both folds."""
    if (series := block.load_series()) is None:
        return None
    data, in_first_fold = label_block(block, series, events, plan)
    folds = data.select_samples(in_first_fold), data.select_samples(~in_first_fold)
    counts = list(context.map(_count_trial, trials, folds, measure))
    return np.array(counts), np.array([fold.totals for fold in folds])


def _count_trial(trial: _Trial, folds: Sequence[LabelledData], measure: Measure) -> list[Outcomes]:
    query = AntecedentQuery(trial.shape, measure, trial.grain, trial.scales)
    profile = query.compute_profile(folds[0].get_downsampled(trial.columns, 1), float(trial.thresholds[-1]))
    return [fold.count_outcomes(profile, len(trial.shape), 1, trial.thresholds) for fold in folds]


def _allocate_significance(rank: int, training_objectives: Floats) -> Floats:
    """Return the significance level of each threshold of the precursor with this `rank`, from 1.

    This is a weighted Bonferroni correction. The weights depend on the training fold alone, and favour its
    best precursor and threshold. Over both folds, all ranks and all thresholds they sum to under 1.
    """
    weights = 0.5 ** (np.abs(np.arange(len(training_objectives)) - training_objectives.argmax()) / 2)
    return _SIGNIFICANCE_LEVEL / 2 / (rank * (rank + 1)) * weights / weights.sum()


def _mark_significant(outcomes: Outcomes, totals: Totals, levels: Floats) -> Mask:
    """Return at which thresholds the `outcomes` of a test fold beat chance, at their significance `levels`.

    If events fall independently of the firings, the number of isolated events that are warned of is
    binomial, with the fraction of the samples that warnings cover as its probability.
    """
    from scipy.special import bdtrc

    coverage = np.minimum((outcomes.covered + 1) / (totals.samples + 1), 1)
    p_values = bdtrc(outcomes.isolated_warned - 1, round(totals.isolated_events), coverage)
    chance_rate = totals.chance_rate
    min_precision = min(_MIN_LIFT * chance_rate, chance_rate + _MIN_PRECISION_GAIN * (1 - chance_rate))
    return (p_values <= levels) & (outcomes.hits >= min_precision * outcomes.firings)


def _drop_duplicates(accepted: list[_Accepted]) -> list[_Accepted]:
    """Drop a precursor if better ones that share a channel with it match half of its events or more."""
    selected: list[_Accepted] = []
    for entry in sorted(accepted, key=lambda entry: -entry.objective):
        is_matched, is_covered = entry.fitted.is_matched, np.zeros_like(entry.fitted.is_matched)
        for other in selected:
            if not set(other.fitted.precursor.columns).isdisjoint(entry.fitted.precursor.columns):
                is_covered |= other.fitted.is_matched
        if not selected or 2 * (is_covered & is_matched).sum() < is_matched.sum():
            selected.append(entry)
    return selected
