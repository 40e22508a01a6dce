"""The fast algorithms against plain transcriptions of the paper's."""

from collections import Counter, defaultdict
from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recurra
from recurra.kernels.symbols.digrams import replace_digrams
from recurra.kernels.symbols.suffixes import build_suffix_array

PAPER_OPTIONS = {"smoothing": 1, "hysteresis": 0, "bins": 9, "min_length": 4}
letters = st.integers(1, 4).flatmap(lambda top: st.lists(st.integers(0, top), min_size=1, max_size=12))
# Repeated blocks give the runs, nested repeats and ties that random letters seldom have.
texts = st.lists(st.tuples(letters, st.integers(1, 5)), min_size=1, max_size=5).map(
    lambda blocks: [letter for block, repeat_count in blocks for letter in block * repeat_count]
)


def run_algorithm_1(text):
    dictionary, length = {}, 1
    while True:
        length += 1
        rows = sorted((tuple(text[i : i + length]), i) for i in range(len(text) - length + 1))
        positions = {word: [i for _, i in group] for word, group in groupby(rows, lambda row: row[0])}
        repeated = {word: starts for word, starts in positions.items() if len(starts) > 1}
        if not repeated:
            return dictionary
        dictionary |= repeated


def run_algorithm_2(text):
    text, origins, rules, new = list(text), list(range(len(text))), [], max(text) + 1
    while True:
        positions = defaultdict(list)
        for i, digram in enumerate(pairwise(text)):
            if i - 1 not in positions[digram]:
                positions[digram].append(i)
        digram = max(sorted(positions), key=lambda digram: len(positions[digram]), default=None)
        if len(positions[digram]) < 2:
            return rules, text
        rules.append((digram, [origins[i] for i in positions[digram]]))
        for i in reversed(positions[digram]):
            text[i : i + 2] = [new]
            del origins[i + 1]
        new += 1


def build_model(text, method, **options):
    return recurra.discover(np.array([*text, 5, 6], float), method, **PAPER_OPTIONS, **options).model


@settings(max_examples=200)
@given(texts)
def test_the_suffix_array_sorts_the_suffixes(text):
    assert build_suffix_array(np.array(text)).tolist() == sorted(range(len(text)), key=lambda i: text[i:])


@given(texts, st.booleans())
def test_the_dictionary_is_that_of_algorithm_1(text, reduction):
    dictionary = build_model(text, "enumeration", reduction=reduction)
    expected = run_algorithm_1(dictionary.text.symbols.tolist())
    assert {word.symbols: word.starts.tolist() for word in dictionary} == expected
    assert len(dictionary) == len(expected)
    for symbols in list(expected)[::7]:
        assert dictionary.find(symbols).starts.tolist() == expected[symbols]
    assert not len(dictionary.find([77, 78]).starts)


@given(texts)
def test_maximal_words_cannot_be_extended_without_loss(text):
    dictionary = build_model(text, "enumeration", reduction=False)
    all_words, words = run_algorithm_1(dictionary.text.symbols.tolist()), dictionary.find_maximal_words()
    extended = {
        part
        for word, starts in all_words.items()
        for part in (word[1:], word[:-1])
        if len(all_words.get(part, ())) == len(starts)
    }
    found = [
        dictionary.text.get_word(words.positions[[i]], n)
        for i, n in zip(words.first_rows, words.lengths, strict=True)
    ]
    assert sorted(word.symbols for word in found) == sorted(set(all_words) - extended)


@given(texts, st.booleans())
def test_unpruned_patterns_are_all_words_with_two_disjoint_occurrences(text, reduction):
    values = np.array([*text, 5, 6], float)
    found = recurra.discover(
        values, "enumeration", max_length=9, prune=False, reduction=reduction, **PAPER_OPTIONS
    )
    borders, expected = found.model.text.borders.tolist(), {}
    for word, starts in run_algorithm_1(found.model.text.symbols.tolist()).items():
        kept = []
        for start, stop in ((borders[i], borders[i + len(word)]) for i in starts):
            if 4 <= stop - start <= 9 and (not kept or start >= kept[-1][1]):
                kept.append([start, stop])
        if len(kept) > 1:
            expected[word] = kept
    assert {tuple(pattern.details["word"]): pattern.intervals.tolist() for pattern in found} == expected


@settings(max_examples=300)
@given(texts)
def test_replacement_is_algorithm_2(text):
    rule_table, positions, remainder = replace_digrams(np.array(text))
    starts = np.split(positions, np.cumsum(rule_table[:, 3]))[:-1]
    rules = [
        (tuple(rule[:2]), positions.tolist()) for rule, positions in zip(rule_table, starts, strict=True)
    ]
    assert (rules, remainder.tolist()) == run_algorithm_2(text)


@given(texts)
def test_the_grammar_generates_the_text_and_keeps_both_constraints(text):
    grammar = build_model(text, "sequitur", reduction=False)
    positions = defaultdict(list)

    def expand_body(body, out):
        for symbol in body:
            if isinstance(symbol, str):
                positions[symbol].append(len(out))
                expand_body(grammar.rules[symbol], out)
                assert tuple(out[positions[symbol][-1] :]) == grammar.expand(symbol).symbols
            else:
                out.append(symbol)
        return out

    assert expand_body(grammar.start, []) == grammar.text.symbols.tolist()
    assert positions == {name: grammar.expand(name).starts.tolist() for name in grammar.rules}
    bodies = [grammar.start, *grammar.rules.values()]
    uses = Counter(symbol for body in bodies for symbol in body)
    assert all(uses[name] > 1 for name in grammar.rules)
    assert all(len(list(run)) < 4 for body in bodies for _, run in groupby(body))
    digrams = Counter(digram for body in bodies for digram, _ in groupby(pairwise(body)))
    assert max(digrams.values()) == 1


def test_a_rule_used_once_is_inlined():
    grammar = build_model([0, 1, 2, 0, 1, 2], "sequitur")
    assert str(grammar) == "S -> R1 R1 3 4\nR1 -> 0 1 2"
    with pytest.raises(recurra.InputError, match="no rule 'R2'"):
        grammar.expand("R2")
