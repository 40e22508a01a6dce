"""Pattern enumeration (Algorithm 1 of the patterns paper): every word that occurs twice."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np

from recurra.arrays import Ints, rank_within_groups
from recurra.kernels.symbols.suffixes import build_suffix_array, find_repeats
from recurra.methods import accept_options_dataclass
from recurra.methods.contract import SearchRequest, SearchResult
from recurra.methods.symbolic.ranking import check_occurrence_count, list_all_patterns, select_top_patterns
from recurra.methods.symbolic.text import SymbolicOptions, SymbolicSettings, Text, Word, resolve_settings
from recurra.methods.symbolic.words import Words


class Dictionary:
    """Every word of two or more symbols that occurs twice in `text`, overlaps included.

    There can be quadratically many, so they are stored as a suffix array and built on demand:
    `len` counts them, iteration yields each as a `Word`, and `find` looks one up.
    """

    def __init__(self, text: Text) -> None:
        self.text = text
        self._suffix_array = build_suffix_array(text.symbols)
        groups = find_repeats(text.symbols, self._suffix_array)
        self._first_rows, self._stops, parent_lengths, self._max_lengths = groups[groups[:, 3] > 1].T
        self._min_lengths = np.maximum(parent_lengths + 1, 2)

    def __len__(self) -> int:
        return int((self._max_lengths - self._min_lengths + 1).sum())

    def __iter__(self) -> Iterator[Word]:
        for first, stop, min_length, max_length in zip(
            self._first_rows, self._stops, self._min_lengths, self._max_lengths, strict=True
        ):
            for length in range(min_length, max_length + 1):
                yield self.text.get_word(self._suffix_array[first:stop], length)

    def __repr__(self) -> str:
        return f"Dictionary({len(self):,} words in a text of {len(self.text):,} symbols)"

    def find(self, symbols: Sequence[int]) -> Word:
        """Look up a word.

        Parameters
        ----------
        symbols : sequence of int
            The word, as in `pattern.details["word"]`.

        Returns
        -------
        Word
            Its `starts` are all its positions in `text.symbols`, sorted; there may be one or none.
        """
        query = [int(symbol) for symbol in symbols]

        def get_prefix(start: int) -> list[int]:
            return self.text.symbols[start : start + len(query)].tolist()

        first, stop = (
            bisect(self._suffix_array, query, key=get_prefix) for bisect in (bisect_left, bisect_right)
        )
        return Word(tuple(query), np.sort(self._suffix_array[first:stop]))

    def find_maximal_words(self) -> Words:
        """The words that lose an occurrence if they are extended to either side."""
        preceding_symbols = np.append(self.text.symbols, -1)[self._suffix_array - 1]
        changes = np.cumsum(np.diff(preceding_symbols, prepend=-2) != 0)
        words = Words(self._suffix_array, self._first_rows, self._stops - self._first_rows, self._max_lengths)
        return words[changes[self._stops - 1] > changes[self._first_rows]]

    def find_words_within_limits(self, settings: SymbolicSettings) -> Words:
        """Return all words, except those whose symbol count alone violates the length limits."""
        min_length = (
            self._min_lengths if settings.reduction else np.maximum(self._min_lengths, settings.min_length)
        )
        word_counts: Ints = np.maximum(np.minimum(self._max_lengths, settings.max_length) - min_length + 1, 0)
        check_occurrence_count(int(word_counts @ (self._stops - self._first_rows)))
        first_rows, stops, lengths = (
            np.repeat(part, word_counts) for part in (self._first_rows, self._stops, min_length)
        )
        return Words(
            self._suffix_array, first_rows, stops - first_rows, lengths + rank_within_groups(word_counts)
        )


@accept_options_dataclass(SymbolicOptions)
def search(request: SearchRequest, options: SymbolicOptions) -> SearchResult:
    """Find the words that recur in the discretised series; the model is their `Dictionary`."""
    settings = resolve_settings(request, options)
    text = settings.build_text(request.series)
    dictionary = Dictionary(text)
    if settings.prune:
        patterns = select_top_patterns(text, dictionary.find_maximal_words(), settings, request.max_patterns)
    else:
        patterns = list_all_patterns(
            text, dictionary.find_words_within_limits(settings), settings, request.max_patterns
        )
    return SearchResult(patterns, asdict(settings), model=dictionary)
