"""Score repeated words, and rank them by marginal coverage."""

import numpy as np

from recurra.arrays import Floats, Ints
from recurra.errors import InputError
from recurra.kernels.pattern_overlap import rank_by_new_coverage
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.contract import RawPattern
from recurra.methods.symbolic.text import SymbolicSettings, Text
from recurra.methods.symbolic.words import (
    MAX_RESIZE_RATIO,
    WordOccurrences,
    Words,
    find_literal_occurrences,
    find_trimmed_occurrences,
)

DEFAULT_MAX_PATTERNS = 50
"""The most patterns that a pruned result has, unless `max_patterns` says otherwise."""
MAX_UNPRUNED_PATTERNS = 100_000
MAX_UNPRUNED_OCCURRENCES = 10_000_000
"""The limits of an unpruned result."""

_OCCURRENCE_BUDGET = 500_000  # Occurrences looked at for the short list; one a sample if that is more.
_MAP_KNOTS = 9
_EXPECTED_COUNT_WEIGHT = 0.3  # The weight of a word's expected count, relative to its observed count.
_TIMING_SCALE = 0.1  # A word loses a factor e when its inner timing varies by this fraction of its duration.


def select_top_patterns(
    text: Text, words: Words, settings: SymbolicSettings, max_patterns: int | None
) -> list[RawPattern]:
    """Select patterns greedily: each is the one that best covers the samples not yet covered."""
    occurrences = find_trimmed_occurrences(text, _select_candidate_words(text, words, settings), settings)
    ranked = rank_by_new_coverage(
        occurrences.offsets, occurrences.intervals, _score_words(text, occurrences, settings)
    )
    patterns: dict[tuple[int, ...], RawPattern] = {}
    for word, score in ranked:
        pattern = _build_pattern(text, occurrences, word, score)
        # Two long words may be truncated to the same word.
        patterns.setdefault(tuple(pattern.details["word"]), pattern)
        if len(patterns) == (max_patterns or DEFAULT_MAX_PATTERNS):
            break
    return list(patterns.values())


def list_all_patterns(
    text: Text, words: Words, settings: SymbolicSettings, max_patterns: int | None
) -> list[RawPattern]:
    """Every word that has two disjoint occurrences within the length limits, best first."""
    check_occurrence_count(int(words.counts.sum()))
    occurrences = find_literal_occurrences(text, words, settings)
    scores = _score_words(text, occurrences, settings)
    order = np.argsort(-scores, kind="stable")[:max_patterns]
    if len(order) > MAX_UNPRUNED_PATTERNS:
        raise InputError(
            f"prune=False gives {len(order):,} patterns; "
            f"set max_patterns to {MAX_UNPRUNED_PATTERNS:,} or less"
        )
    return [_build_pattern(text, occurrences, word, scores[word]) for word in order]


def check_occurrence_count(count: int) -> None:
    """Raise `InputError` if `count` occurrences would not fit in memory."""
    if count > MAX_UNPRUNED_OCCURRENCES:
        raise InputError(
            f"prune=False would list {count:,} occurrences, "
            f"and the limit is {MAX_UNPRUNED_OCCURRENCES:,}; "
            "narrow the lengths, or iterate over the `model` of a pruned result"
        )


def _select_candidate_words(text: Text, words: Words, settings: SymbolicSettings) -> Words:
    """Return the words of highest coverage, estimated from three occurrences, within a linear budget."""
    starts = words.positions[words.first_rows + np.array([[0], [1], [2]]) * (words.counts - 1) // 2]
    durations = np.median(text.borders[starts + words.lengths] - text.borders[starts], axis=0)
    changes = np.cumsum(np.diff(text.symbols, prepend=0) != 0)
    is_varying = changes[starts[0] + words.lengths - 1] > changes[starts[0]]
    coverage = np.minimum(np.minimum(durations, settings.max_length) * (words.counts - 1), text.borders[-1])
    order = np.lexsort((-words.counts, -coverage))
    order = order[(is_varying & (durations * MAX_RESIZE_RATIO >= settings.min_length))[order]]
    examined = np.cumsum(words.counts[order]) - words.counts[order]
    return words[order[examined < max(_OCCURRENCE_BUDGET, text.borders[-1])]]


def _score_words(text: Text, occurrences: WordOccurrences, settings: SymbolicSettings) -> Floats:
    """Return each word's coverage beyond its first occurrence, discounted for timing and expected count."""
    first_rows, counts = occurrences.offsets[:-1], np.diff(occurrences.offsets)
    starts, lengths = occurrences.starts, occurrences.lengths
    # Cap run durations, or two events with a rest between them would outscore the event itself.
    capped_durations = np.append(0, np.cumsum(np.minimum(np.diff(text.borders), settings.min_length)))
    covered = np.add.reduceat(
        np.minimum(occurrences.durations, capped_durations[starts + lengths] - capped_durations[starts]),
        first_rows,
    )
    # The outer runs are trimmed to agree, so they are no evidence. Nor are further periods of a cycle.
    inner_fraction = 1 - 1 / np.minimum(lengths[first_rows], len(text.alphabet))
    significance = counts / (
        counts
        + _EXPECTED_COUNT_WEIGHT
        * _compute_expected_counts(text.symbols, starts[first_rows], lengths[first_rows])
    )
    return (
        covered
        * (1 - 1 / counts)
        * inner_fraction
        * significance
        * np.exp(-_compute_timing_deviations(text, occurrences) / _TIMING_SCALE)
    )


def _compute_timing_deviations(text: Text, occurrences: WordOccurrences) -> Floats:
    """Return the standard deviation of each word's quartile positions, as a fraction of the duration.

    Reduction discards durations, so different shapes can give one word; this value separates them.
    """
    first_rows, counts = occurrences.offsets[:-1], np.diff(occurrences.offsets)
    variance = np.zeros(len(counts))
    for quarter in (1, 2, 3):
        symbol = occurrences.starts + np.clip(
            (quarter * occurrences.lengths + 2) // 4, 1, occurrences.lengths - 1
        )
        fractions = (text.borders[symbol] - occurrences.intervals[:, 0]) / occurrences.durations
        fractions -= np.repeat(np.add.reduceat(fractions, first_rows) / counts, counts)
        variance += np.add.reduceat(fractions**2, first_rows) / (counts - 1) / 3
    return np.sqrt(variance)


def _compute_expected_counts(symbols: Ints, starts: Ints, lengths: Ints) -> Floats:
    """Return each word's expected count under a second-order Markov model of `symbols`."""

    def extend_ngrams(ngrams: Ints, following: Ints) -> tuple[Ints, Ints]:
        codes = ngrams[:-1] * (symbols.max() + 1) + following
        _, ngram_indices, counts = np.unique(codes, return_inverse=True, return_counts=True)
        return ngram_indices, counts[ngram_indices]

    pairs, pair_counts = extend_ngrams(symbols, symbols[1:])
    log_probabilities = np.append(
        0, np.cumsum(np.log(extend_ngrams(pairs, symbols[2:])[1] / pair_counts[:-1]))
    )
    return pair_counts[starts] * np.exp(log_probabilities[starts + lengths - 2] - log_probabilities[starts])


def _build_pattern(text: Text, occurrences: WordOccurrences, word: int, score: float) -> RawPattern:
    """A word as a pattern. Its occurrences are aligned by where their symbols change."""
    rows = slice(*occurrences.offsets[word : word + 2])
    starts, length, intervals = (
        occurrences.starts[rows],
        occurrences.lengths[rows.start],
        occurrences.intervals[rows],
    )
    borders = np.clip(
        text.borders[starts[:, None] + np.arange(length + 1)], intervals[:, :1], intervals[:, 1:]
    )
    borders[:, [0, -1]] = intervals
    timing = (borders - intervals[:, :1]).mean(0)
    fractions = np.interp(np.linspace(0, timing[-1], _MAP_KNOTS), timing, np.linspace(0, 1, length + 1))
    maps = interpolate_maps(borders.astype(float), fractions)
    return RawPattern(maps, float(score), details={"word": list(text.get_word(starts, length).symbols)})
