"""Search for rules: screen many candidates cheaply, then test the best of them on the whole series."""

from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from recurra.arrays import Ints, Mask, mark_covered
from recurra.kernels.distances.measures import Measure
from recurra.kernels.intervals import select_disjoint
from recurra.kernels.pattern_overlap import count_shared_samples
from recurra.methods.contract import RawPattern, SearchRequest
from recurra.methods.elastic import search_with_fragments
from recurra.rules.learning import candidates, motifs
from recurra.rules.learning.candidates import RecurringShape, SearchScope
from recurra.rules.learning.scoring import ScoredRule, iterate_trials, screen_candidates
from recurra.rules.learning.significance import (
    generate_surrogate,
    is_better_than_surrogate,
    select_significant,
)
from recurra.rules.learning.training import CandidateRule, Shape, TrainingData
from recurra.runtime.executor import ExecutionContext

type Finalist = tuple[CandidateRule, int]
"""A candidate, and the number of candidates that it was selected from, for the Bonferroni correction."""

_PATTERN_SPLIT_POINTS = (
    *((tenth / 10, tenth / 10) for tenth in range(1, 10)),
    (0.3, 0.7),
    (0.4, 0.6),
    (0.3, 0.5),
)
"""The antecedent's stop and the consequent's start, as fractions. A pattern may contain a variable pause."""
_MOTIF_SPLIT_POINTS = ((0.3, 0.3), (0.5, 0.5), (0.7, 0.7))
_MAX_MOTIF_CHANNELS = 8


@dataclass(frozen=True)
class CandidateShortlist:
    """The candidates for a trial on the whole series. They are the same for every measure."""

    finalists: list[Finalist] = field(default_factory=list)
    """Those that passed the screening."""
    fallbacks: list[Finalist] = field(default_factory=list)
    """The other splits of patterns. Screening uses a bounded interval at low resolution, so its power does
    not grow with the series; it alone must not leave a pattern without a rule.
    """


def build_shortlist(
    request: SearchRequest, training: TrainingData, scope: SearchScope, max_count: int
) -> CandidateShortlist:
    """Return the candidates to test on the whole series, for a search for `max_count` rules."""
    search_result = search_with_fragments(request)
    patterns = _average_patterns(search_result.patterns, training)
    top_patterns = sorted(
        patterns, key=lambda source: -source.shape.values.size * (len(source.intervals) - 3)
    )[:max_count]
    pattern_groups = [
        list(candidates.propose_splits(source, scope, training, _PATTERN_SPLIT_POINTS))
        for source in top_patterns
    ]
    pattern_min_length = search_result.settings.get("min_length") or 0
    lengths = motifs.choose_motif_lengths(
        len(training), request.min_length, request.max_length, pattern_min_length
    )
    unverified_groups = _propose_from_motifs(lengths, training, scope, patterns, request.context)
    if scope.split is None:
        pattern_groups += candidates.propose_pairs(patterns, scope, training, 2 * max_count)
        unverified_groups += [
            list(candidates.propose_successors(source, scope, training)) for source in top_patterns
        ]
    # Patterns have passed their own significance test. Other candidates also need the surrogate test.
    tasks = [(group, False) for group in pattern_groups if group]
    tasks += [(group, True) for group in unverified_groups if group]
    screened = request.context.map(_screen_group, tasks, training, label="Screening rules")
    finalists = _select_distinct(
        [trial for trials in screened for trial in trials], 2 * max_count + 4, keep_variants=True
    )
    candidate_counts = {
        candidate: sum(map(len, groups))
        for groups in (pattern_groups, unverified_groups)
        for group in groups
        for candidate in group
    }
    selected = [trial.candidate for trial in finalists]
    fallbacks = [
        candidate
        for group in pattern_groups
        for candidate in group
        if candidate.origin == "split" and candidate not in selected
    ]
    return CandidateShortlist(
        finalists=[(candidate, candidate_counts[candidate]) for candidate in selected],
        fallbacks=[(candidate, candidate_counts[candidate]) for candidate in fallbacks],
    )


def select_rules(
    shortlist: CandidateShortlist,
    training: TrainingData,
    measure: Measure,
    max_count: int,
    context: ExecutionContext,
) -> list[ScoredRule]:
    """Return up to `max_count` significant, distinct rules under `measure`, by descending score."""

    def run_trials(tasks: list[Finalist]) -> list[ScoredRule]:
        return list(
            filter(None, context.map(_test_finalist, tasks, training, measure, label="Scoring rules"))
        )

    trials = run_trials(shortlist.finalists)
    best = _select_distinct(trials, max_count, keep_variants=False)
    split_shapes = {trial.candidate.source_shape for trial in trials}
    fallbacks = [task for task in shortlist.fallbacks if task[0].source_shape not in split_shapes]
    if len(best) == max_count or not fallbacks:
        return best
    return _select_distinct(
        trials + run_trials(fallbacks[: 2 * max_count + 4]), max_count, keep_variants=False
    )


def _average_patterns(patterns: list[RawPattern], training: TrainingData) -> list[RecurringShape]:
    sources = []
    for pattern in patterns:
        time_maps = np.asarray(pattern.maps, float)
        time_maps = time_maps[np.argsort(time_maps[:, 0], kind="stable")]
        columns = tuple(
            range(len(training.channel_values)) if pattern.channels is None else sorted(pattern.channels)
        )
        length = round(float(np.median(time_maps[:, -1] - time_maps[:, 0])))
        shape = training.average_occurrences(time_maps[:: 1 + len(time_maps) // 500], columns, length)
        sources.append(RecurringShape(shape, time_maps[:, [0, -1]].round().astype(np.int64)))
    return sources


def _propose_from_motifs(
    lengths: list[int],
    training: TrainingData,
    scope: SearchScope,
    patterns: list[RecurringShape],
    context: ExecutionContext,
) -> list[list[CandidateRule]]:
    covered = np.zeros(training.channel_values.shape, bool)
    for source in patterns:
        covered[list(source.shape.columns)] |= mark_covered(source.intervals, len(training))
    cumulative_activity = motifs.compute_cumulative_activity(training)
    tasks = [
        (column, length, motifs.select_motif_interval(length, cumulative_activity))
        for column in scope.antecedent_columns[:_MAX_MOTIF_CHANNELS]
        for length in lengths
    ]
    return list(context.map(_propose_motif_candidates, tasks, training, scope, covered))


def _propose_motif_candidates(
    task: tuple[int, int, tuple[int, int]], training: TrainingData, scope: SearchScope, covered: Mask
) -> list[CandidateRule]:
    column, length, (start, stop) = task
    interval_data = training.slice_samples(start, stop)
    proposals: list[CandidateRule] = []
    for source, pair in motifs.find_motifs(interval_data, column, length, covered[column, start:stop]):
        for split in candidates.propose_splits(source, scope, interval_data, _MOTIF_SPLIT_POINTS):
            proposals.append(replace(split, training_stops=pair + len(split.antecedent)))
        if scope.split is None:
            proposals += candidates.propose_successors(source, scope, interval_data)
    weight = len(training) / len(interval_data)
    return [
        replace(
            candidate,
            screening_interval=(start, stop),
            weight=weight,
            training_stops=candidate.training_stops + start,
        )
        for candidate in proposals
    ]


def _screen_group(task: tuple[list[CandidateRule], bool], training: TrainingData) -> list[ScoredRule]:
    group, needs_surrogate_test = task
    trials = [
        trial
        for candidate_trials in screen_candidates(group, training)
        if (trial := select_significant(candidate_trials, training, 1))
    ]
    if needs_surrogate_test and trials:
        surrogate_data = generate_surrogate(training.slice_samples(*group[0].screening_interval))
        return [trial for trial in trials if is_better_than_surrogate(trial, surrogate_data)]
    return trials


def _test_finalist(task: Finalist, training: TrainingData, measure: Measure) -> ScoredRule | None:
    candidate, candidate_count = task
    return select_significant(iterate_trials(candidate, training, measure), training, candidate_count)


def _select_distinct(trials: list[ScoredRule], max_count: int, *, keep_variants: bool) -> list[ScoredRule]:
    """Return the `max_count` best trials that are not duplicates of a better one.

    With `keep_variants`, a rule also keeps its best duplicate, and those with a much longer antecedent:
    screening is Euclidean, and another measure may need more samples.
    """
    trials = sorted(trials, key=lambda trial: -trial.score)[: 8 * max_count]
    is_duplicate = _find_duplicates(trials)
    lengths = np.array([len(trial.candidate.antecedent) for trial in trials])
    selected: list[int] = []
    for index, length in enumerate(lengths):
        duplicate_lengths = lengths[selected][is_duplicate[index, selected]]
        if not len(duplicate_lengths) or (
            keep_variants and (len(duplicate_lengths) == 1 or length >= 1.5 * duplicate_lengths.max())
        ):
            selected.append(index)
    return [trials[index] for index in selected[:max_count]]


def _find_duplicates(trials: list[ScoredRule]) -> Mask:
    """Mark the pairs that predict a common channel, and either split one shape or overlap in time."""
    proposed = [trial.candidate for trial in trials]
    is_duplicate = _find_overlaps(
        [(trial.candidate.antecedent, trial.stops - len(trial.candidate.antecedent)) for trial in trials]
    )
    is_duplicate &= _find_overlaps([(trial.candidate.consequent, trial.starts) for trial in trials])
    for (i, first), (j, second) in product(enumerate(proposed), repeat=2):
        if is_duplicate[i, j] or (
            first.source_shape is not None and first.source_shape is second.source_shape
        ):
            is_duplicate[i, j] = not set(first.consequent.columns).isdisjoint(second.consequent.columns)
    return is_duplicate


def _find_overlaps(shapes_with_starts: list[tuple[Shape, Ints]]) -> Mask:
    """Mark the pairs of shapes whose occurrences share at least half the samples of the smaller coverage."""
    intervals = []
    for shape, starts in shapes_with_starts:
        disjoint = select_disjoint(starts, starts + len(shape), np.argsort(starts), len(starts), 0.0)
        intervals.append(starts[disjoint, None] + [0, len(shape)])
    shared_counts = count_shared_samples(intervals, intervals)
    return 2 * shared_counts >= np.minimum.outer(shared_counts.diagonal(), shared_counts.diagonal())
