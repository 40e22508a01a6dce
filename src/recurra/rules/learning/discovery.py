"""Create rules between shapes: search one series for them, or build one from two given intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recurra.data.clock import MAX_INTERPOLATED_STEPS
from recurra.data.durations import parse_duration
from recurra.data.names import find_name
from recurra.data.series import Series
from recurra.errors import InputError, check_int, check_number
from recurra.formatting import format_list
from recurra.io.conversion import as_series
from recurra.kernels.distances.measures import Measure
from recurra.methods.contract import SearchRequest
from recurra.methods.lengths import check_length_limits
from recurra.rules.forecast_errors import find_grid_indices
from recurra.rules.learning.candidates import SearchScope
from recurra.rules.learning.scoring import ScoredRule, iterate_trials
from recurra.rules.learning.search import CandidateShortlist, build_shortlist, select_rules
from recurra.rules.learning.significance import estimate_tolerance
from recurra.rules.learning.training import MIN_CANDIDATE_LENGTH, CandidateRule, Shape, TrainingData
from recurra.rules.rule import MAX_BRIDGE, MIN_SHAPE_LENGTH, Rule
from recurra.runtime.executor import ExecutionContext


@dataclass(frozen=True)
class RuleOptions:
    """The validated options of `discover_rules`. Lengths are in samples."""

    max_lag: int
    min_lead: int
    min_length: int | None
    max_length: int | None
    max_rules: int
    scope: SearchScope

    @classmethod
    def from_arguments(
        cls,
        series: Series,
        max_lag: int | str,
        max_rules: int,
        min_lead: int | str = 0,
        lengths: tuple[Any, Any] = (None, None),
        split: float | None = None,
        channels: tuple[Sequence[str] | None, Sequence[str] | None] = (None, None),
    ) -> Self:
        """`lengths` is `min_length` and `max_length`, and `channels` those of antecedent and consequent."""
        if split is not None and not 0 < (split := check_number(split, "split")) < 1:
            raise InputError(f"split is {split:g}; give a fraction between 0 and 1, such as 0.5")
        scope = SearchScope(
            find_channel_columns(series, channels[0]), find_channel_columns(series, channels[1]), split
        )
        lag = series.to_sample_count(max_lag, "max_lag", minimum=0)
        lead = series.to_sample_count(min_lead, "min_lead", minimum=0)
        if lead > lag:
            raise InputError(f"min_lead {min_lead!r} is above max_lag {max_lag!r}; raise max_lag")
        # A duration is rounded up, so that no hit has a shorter lead than was asked for.
        lead = min(lag, max(lead, math.ceil((parse_duration(min_lead) or 0) / (series.step or 1.0) - 1e-3)))
        limits = check_length_limits(series, *lengths, MIN_CANDIDATE_LENGTH)
        return cls(lag, lead, *limits, check_int(max_rules, "max_rules"), scope)

    def to_settings(self) -> dict[str, Any]:
        """Return the entries of `Rules.settings`."""
        return {
            "max_lag": self.max_lag,
            "min_lead": self.min_lead,
            "min_length": self.min_length,
            "max_length": self.max_length,
            "split": self.scope.split,
            "max_rules": self.max_rules,
        }


class RuleSearch:
    """The search for rules without a target in one series. The constructor does what all measures share."""

    def __init__(self, series: Series, options: RuleOptions, context: ExecutionContext) -> None:
        self._series, self._max_rules, self._context = series, options.max_rules, context
        lag, min_length = options.max_lag, options.min_length
        self._training = TrainingData.from_series(series, lag, options.min_lead)
        self._shortlist = CandidateShortlist()
        segment_lengths = np.ptp(series.valid_segments, axis=1)
        if segment_lengths.max() < lag + 3 * MIN_CANDIDATE_LENGTH or len(series) < 16 * MIN_CANDIDATE_LENGTH:
            self.empty_result_note = f"The data is too short for rules with a lag of {lag:,} samples."
        elif min_length and (segment_lengths // min_length).sum() < 2:
            self.empty_result_note = (
                f"The data is too short for two gap-free shapes of {min_length:,} samples."
            )
        else:
            request = SearchRequest(series, min_length, options.max_length, None, context)
            self._shortlist = build_shortlist(request, self._training, options.scope, self._max_rules)
            self.empty_result_note = "No rule beats chance."

    def find_rules(self, measure: Measure) -> list[Rule]:
        """Return the rules under `measure`, by descending score."""
        series, training = self._series, self._training
        trials = select_rules(self._shortlist, training, measure, self._max_rules, self._context)
        return [build_rule(trial, series, training, measure, rank) for rank, trial in enumerate(trials, 1)]


def rule_from_intervals(
    data: Any,
    antecedent: Sequence[int],
    consequent: Sequence[int],
    max_lag: int | str,
    measure: str = "euclidean",
    *,
    threshold: float | None = None,
    antecedent_channels: Sequence[str] | None = None,
    consequent_channels: Sequence[str] | None = None,
    recording: str | int | None = None,
    band: float | None = None,
    p: float | None = None,
) -> Rule:
    """Build a rule from two intervals of one recording.

    The rule is not tested for significance; `evaluate_rules` measures how well it predicts.

    Parameters
    ----------
    data : array, frame, Log or a list of these
        The training data.
    antecedent, consequent : (start, stop)
        Half-open intervals of rows of the recording, each of 4 or more rows and without a gap.
    max_lag : int or str
        The longest pause from the antecedent's stop to the consequent's start: samples, or a duration.
    measure, band, p
        The distance that fires the rule, as for `distance`.
    threshold : float, optional
        The maximum `distance(antecedent, window, measure, normalize=True)` at which the rule fires.
        By default it is learnt from `data`.
    antecedent_channels, consequent_channels : sequence of str, optional
        The channels of each side; by default all that are not constant in its interval.
    recording : str or int, optional
        The name of the recording; required if `data` has several.

    Returns
    -------
    Rule
    """
    checked_measure = Measure.from_arguments(measure, band, p)
    threshold = None if threshold is None else check_number(threshold, "threshold", minimum=0)
    series = as_series(data)
    training = TrainingData.from_series(series, series.to_sample_count(max_lag, "max_lag", minimum=0))
    names = [str(item.name) for item in series.log]
    if recording is None and len(names) > 1:
        raise InputError(f"recording is None, but the data has several; give one of {format_list(names)}")
    recording_index = 0 if recording is None else names.index(find_name(str(recording), names, "recording"))
    shapes = (
        _extract_shape(
            series,
            recording_index,
            antecedent,
            find_channel_columns(series, antecedent_channels),
            "antecedent",
        ),
        _extract_shape(
            series,
            recording_index,
            consequent,
            find_channel_columns(series, consequent_channels),
            "consequent",
        ),
    )
    candidate = CandidateRule(shapes[0], shapes[1], "hand", (0, len(series)), 1.0)
    trial = next(iterate_trials(candidate, training, checked_measure, threshold), None)
    if trial is None:
        raise InputError(
            f"data is too short to learn this rule with max_lag={max_lag!r}; give more data, a smaller "
            "max_lag, or a threshold"
        )
    return build_rule(trial, series, training, checked_measure, 1)


def find_channel_columns(series: Series, names: Sequence[str] | None) -> tuple[int, ...]:
    """Return the sorted column indices of the channels `names` in `series`; all for None."""
    if names is None:
        return tuple(range(len(series.channels)))
    names = [str(name) for name in np.atleast_1d(np.asarray(names, object))]
    if not names:
        raise InputError("a list of channels is empty; name one, or leave the list out")
    if unused := [name for name in names if name in series.unused]:
        raise InputError(
            f"channel {unused[0]!r} is not searched ({series.unused[unused[0]]}); choose another"
        )
    return tuple(
        sorted({series.channels.index(find_name(name, series.channels, "channel")) for name in names})
    )


def build_rule(
    trial: ScoredRule, series: Series, training: TrainingData, measure: Measure, number: int
) -> Rule:
    """Convert `trial` to a public `Rule`, with channel names in place of column indices."""
    antecedent, consequent = trial.candidate.antecedent, trial.candidate.consequent
    antecedent_channels = tuple(series.channels[column] for column in antecedent.columns)
    tolerance = estimate_tolerance(trial)
    pauses = (trial.starts - trial.stops)[trial.errors <= tolerance]
    return Rule(
        number=number,
        antecedent=np.array(antecedent.values),
        consequent=np.array(consequent.values),
        antecedent_channels=antecedent_channels,
        consequent_channels=tuple(series.channels[column] for column in consequent.columns),
        columns=series.log.channels,
        time=series.log.time,
        min_lead=training.min_lead,
        max_lag=training.max_lag,
        measure=measure.name,
        band=measure.band,
        p=measure.p,
        grain=trial.grain,
        threshold=trial.threshold,
        tolerance=tolerance,
        step=series.step,
        bridge=estimate_bridge(series, antecedent_channels),
        score=trial.score,
        bits=trial.bits,
        support=len(trial.stops),
        pause=float(np.median(pauses)) if len(pauses) else (training.min_lead + training.max_lag) / 2,
        units=series.log.units,
        origin=trial.candidate.origin,
    )


def estimate_bridge(series: Series, channels: Sequence[str]) -> float:
    """Return the longest interval without a value, in samples, that is not a gap in the training data.

    A stream cannot estimate it, so the rule stores it.
    """
    step = max_interval = series.step or 1.0
    for name in channels:
        samples = max(
            (recording.get_samples(name) for recording in series.log), key=lambda samples: len(samples.values)
        )
        intervals = np.sort(np.diff(samples.positions))[: len(samples.values) - len(samples.spans.starts)]
        max_interval = max(
            max_interval, MAX_INTERPOLATED_STEPS * max(step, samples.step), float(intervals.max(initial=0.0))
        )
    return min(float(max_interval / step), MAX_BRIDGE)


def _extract_shape(
    series: Series, recording_index: int, interval: Any, columns: tuple[int, ...], name: str
) -> Shape:
    """Return the grid samples of an `interval` of rows. `name` is its parameter, for error messages."""
    clock, row_count = series.log[recording_index].clock, len(series.log[recording_index])
    if np.shape(interval) != (2,):
        raise InputError(f"{name} is {interval!r}; give its rows as (start, stop)")
    start, stop = (check_int(edge, f"an edge of {name}", minimum=0) for edge in interval)
    positions = clock.positions[(clock.rows >= start) & (clock.rows < stop)]
    if stop > row_count or len(positions) < MIN_SHAPE_LENGTH:
        raise InputError(
            f"{name} is [{start}, {stop}); give {MIN_SHAPE_LENGTH} or more of the {row_count:,} rows"
        )
    first, last = find_grid_indices(series, recording_index, positions[[0, -1]])
    if (
        min(first, last) < 0
        or last - first + 1 < MIN_SHAPE_LENGTH
        or not series.valid[first : last + 1].all()
    ):
        raise InputError(f"{name} [{start}, {stop}) contains a gap; choose an interval without one")
    shape = Shape(series.values[first : last + 1, columns], columns).select_columns(columns)
    if not shape.columns:
        raise InputError(f"{name} [{start}, {stop}) is flat, so it has no shape; choose another interval")
    return shape
