"""Repeated words in bulk, and the intervals of their occurrences."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Ints, Mask, find_segment_indices, rank_within_groups
from recurra.methods.symbolic.text import SymbolicSettings, Text
from recurra.runtime.jit import kernel

MAX_DURATION_RATIO = 1.6
"""An occurrence is at most this many times longer or shorter than its word's median."""
MAX_RESIZE_RATIO = 1.2
"""An occurrence that misses the length limits by up to this factor is resized to meet them."""


@dataclass(frozen=True, eq=False)
class Words:
    """Word i has `lengths[i]` symbols, and starts at the `counts[i]` positions from `pool[firsts[i]]` on."""

    positions: Ints
    first_rows: Ints
    counts: Ints
    lengths: Ints

    def __len__(self) -> int:
        return len(self.first_rows)

    def __getitem__(self, selection: NDArray[Any]) -> Self:
        return replace(
            self,
            first_rows=self.first_rows[selection],
            counts=self.counts[selection],
            lengths=self.lengths[selection],
        )


@dataclass(frozen=True, eq=False)
class WordOccurrences:
    """Occurrences of several words, sorted by word and then by time. Each array has a row for each."""

    words: Ints
    starts: Ints
    """Positions in the text."""
    lengths: Ints
    """In symbols."""
    intervals: Ints
    """In grid samples."""

    def __getitem__(self, selection: Mask) -> WordOccurrences:
        columns = (self.words, self.starts, self.lengths, self.intervals)
        return WordOccurrences(*(column.compress(selection, axis=0) for column in columns))

    @cached_property
    def offsets(self) -> Ints:
        """The row at which each word that has occurrences begins, and the end of the last."""
        return (
            np.flatnonzero(np.diff(self.words, prepend=-1, append=-1))
            if len(self.words)
            else np.zeros(1, int)
        )

    @cached_property
    def durations(self) -> Ints:
        return self.intervals[:, 1] - self.intervals[:, 0]


def find_literal_occurrences(text: Text, words: Words, settings: SymbolicSettings) -> WordOccurrences:
    """Each word's disjoint occurrences within the length limits, from its first sample to its last."""
    word_indices, starts = _unpack_words(words)
    lengths = words.lengths[word_indices]
    intervals = np.column_stack([text.borders[starts], text.borders[starts + lengths]])
    return _drop_overlaps(
        _filter_by_length(WordOccurrences(word_indices, starts, lengths, intervals), settings)
    )


def find_trimmed_occurrences(text: Text, words: Words, settings: SymbolicSettings) -> WordOccurrences:
    """Like `find_literal_occurrences`, but with boundaries trimmed to the event.

    A word above `max_length` is truncated, and a cycle is cut to one period. Leading and trailing rests
    are excluded, and so are occurrences beyond `MAX_DURATION_RATIO`.
    """
    borders, (word_indices, starts) = text.borders, _unpack_words(words)

    def count_symbols_in(sample_count: int, quantile: float) -> Ints:
        stop_symbols = np.searchsorted(borders, borders[1:] + sample_count)  # Sorted queries are much faster.
        return _compute_word_quantiles(word_indices, stop_symbols[starts] - starts, quantile)

    period = _compute_word_quantiles(
        word_indices, np.where(np.diff(word_indices, append=-1), len(text), np.diff(starts, append=0)), 0.4
    )
    cycle = period * -((1 - count_symbols_in(settings.min_length, 0.5)) // period)
    # Whole periods plus one symbol: adjacent occurrences each take half of that symbol's run.
    lengths = np.minimum(words.lengths[word_indices], cycle + 1)
    lengths = np.maximum(np.minimum(lengths, count_symbols_in(settings.max_length - 1, 0.25)), 2)
    start, stop = borders[starts + 1], borders[starts + lengths - 1]
    head, tail, shared = start - borders[starts], borders[starts + lengths] - stop, lengths > cycle
    inner, tiled = stop - start, lengths >= cycle
    before = _compute_margins(word_indices, np.where(shared, head - head // 2, head), inner, tiled, settings)
    after = _compute_margins(word_indices, np.where(shared, tail // 2, tail), inner, tiled, settings)
    intervals = _resize_intervals(text, start - before, stop + after, settings)
    occurrences = _filter_by_length(WordOccurrences(word_indices, starts, lengths, intervals), settings)
    ratio = occurrences.durations / _compute_word_quantiles(occurrences.words, occurrences.durations, 0.5)
    return _drop_overlaps(occurrences[(ratio <= MAX_DURATION_RATIO) & (ratio >= 1 / MAX_DURATION_RATIO)])


def _compute_margins(
    word_indices: Ints, run_lengths: Ints, inner: Ints, tiled: Mask, settings: SymbolicSettings
) -> Ints:
    """Return how many samples of a word's first or last run belong to it; only inner runs have known ends."""
    median_run_lengths, size = (
        _compute_word_quantiles(word_indices, run_lengths, 0.5),
        np.maximum(inner, settings.min_length),
    )
    max_margin: Ints = np.where(tiled, size, (size + 1) // 2)
    # A run longer than the word's interior is a rest, and contributes only what `min_length` requires.
    max_margin = np.where(
        median_run_lengths > size, np.maximum((settings.min_length - inner + 1) // 2, size // 16), max_margin
    )
    return np.minimum.reduce(
        [
            run_lengths,
            5 * median_run_lengths // 4,
            max_margin,
            np.maximum(settings.max_length - inner, 0) // 2,
        ]
    )


def _resize_intervals(text: Text, start: Ints, stop: Ints, settings: SymbolicSettings) -> Ints:
    """Resize intervals that narrowly miss the length limits; symbol boundaries rarely fit a narrow range."""
    segments, duration = text.series.valid_segments, stop - start
    segment_start, segment_stop = segments[find_segment_indices(segments[:, 0], start)].T
    target_duration = np.clip(duration, settings.min_length, settings.max_length)
    resizable = (target_duration <= np.minimum(MAX_RESIZE_RATIO * duration, segment_stop - segment_start)) & (
        duration <= MAX_RESIZE_RATIO * target_duration
    )
    target_duration = np.where(resizable, target_duration, duration)
    start = np.clip(start + (duration - target_duration) // 2, segment_start, segment_stop - target_duration)
    return np.column_stack([start, start + target_duration])


def _unpack_words(words: Words) -> tuple[Ints, Ints]:
    word_indices = np.repeat(np.arange(len(words)), words.counts)
    return word_indices, _sort_within_words(
        word_indices, words.positions[words.first_rows[word_indices] + rank_within_groups(words.counts)]
    )


def _sort_within_words(word_indices: Ints, values: Ints) -> Ints:
    offsets = word_indices * (values.max(initial=0) + 1)
    return np.sort(offsets + values) - offsets


def _compute_word_quantiles(word_indices: Ints, values: Ints, quantile: float) -> Ints:
    """For each row, a quantile of the values of its word, rounded down to one of them."""
    counts = np.bincount(word_indices)
    rows = np.cumsum(counts) - counts + (quantile * (counts - 1)).astype(int)
    return _sort_within_words(word_indices, values)[rows[word_indices]]


def _filter_by_length(occurrences: WordOccurrences, settings: SymbolicSettings) -> WordOccurrences:
    return occurrences[
        (occurrences.durations >= settings.min_length) & (occurrences.durations <= settings.max_length)
    ]


def _drop_overlaps(occurrences: WordOccurrences) -> WordOccurrences:
    occurrences = occurrences[_mark_earliest_disjoint(occurrences.words, occurrences.intervals)]
    return occurrences[np.bincount(occurrences.words)[occurrences.words] > 1]


@kernel
def _mark_earliest_disjoint(word_indices: Ints, intervals: Ints) -> Mask:
    """Mark each word's earliest disjoint occurrences, for all words in one pass."""
    kept, word_index, previous_stop = np.zeros(len(word_indices), np.bool_), -1, 0
    for i in range(len(word_indices)):
        if word_indices[i] != word_index or intervals[i, 0] >= previous_stop:
            kept[i], word_index, previous_stop = True, word_indices[i], intervals[i, 1]
    return kept
