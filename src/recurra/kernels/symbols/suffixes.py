"""The suffix array of a text, and the repeated words that it reveals, in linear time."""

import numpy as np

from recurra.arrays import Ints, Mask
from recurra.runtime.jit import kernel


def build_suffix_array(text: Ints) -> Ints:
    """Return the starts of the suffixes of an int64 text of small numbers from 0, in lexical order.

    >>> build_suffix_array(np.array([1, 0, 2, 0, 2, 0])).tolist()
    [5, 3, 1, 0, 4, 2]
    """
    return _sort_suffixes(np.append(text + 1, 0))[1:] if len(text) else np.empty(0, np.int64)


def _sort_suffixes(text: Ints) -> Ints:
    """SA-IS (Nong, Zhang and Chan). The text ends with its only 0."""
    is_s_type = _classify_suffixes(text)
    is_lms = np.concatenate([[False], is_s_type[1:] & ~is_s_type[:-1]])
    lms_positions, bucket_ends = np.flatnonzero(is_lms), np.cumsum(np.bincount(text))
    # One pass sorts the leftmost-S (LMS) substrings; the order of the LMS suffixes induces all others.
    order = _induce_order(text, is_s_type, lms_positions, bucket_ends)
    ordered = order[is_lms[order]]
    ranks = _rank_lms_substrings(text, is_lms, ordered)
    if ranks[ordered[-1]] + 1 < len(lms_positions):
        ordered = lms_positions[_sort_suffixes(ranks[lms_positions])]
    return _induce_order(text, is_s_type, ordered, bucket_ends)


@kernel
def _classify_suffixes(text: Ints) -> Mask:
    """Return whether each suffix is S-type: it sorts before the next."""
    is_s_type = np.empty(len(text), np.bool_)
    is_s_type[-1] = True
    for i in range(len(text) - 2, -1, -1):
        is_s_type[i] = is_s_type[i + 1] if text[i] == text[i + 1] else text[i] < text[i + 1]
    return is_s_type


@kernel
def _induce_order(text: Ints, is_s_type: Mask, lms_positions: Ints, bucket_ends: Ints) -> Ints:
    order, cursors = np.zeros(len(text), np.int64), bucket_ends.copy()
    for k in range(len(lms_positions) - 1, -1, -1):
        cursors[text[lms_positions[k]]] -= 1
        order[cursors[text[lms_positions[k]]]] = lms_positions[k]
    for symbol in range(1, len(bucket_ends)):
        cursors[symbol] = bucket_ends[symbol - 1]
    for k in range(len(text)):
        i = order[k] - 1
        if i >= 0 and not is_s_type[i]:
            order[cursors[text[i]]] = i
            cursors[text[i]] += 1
    cursors = bucket_ends.copy()
    for k in range(len(text) - 1, -1, -1):
        i = order[k] - 1
        if i >= 0 and is_s_type[i]:
            cursors[text[i]] -= 1
            order[cursors[text[i]]] = i
    return order


@kernel
def _rank_lms_substrings(text: Ints, is_lms: Mask, ordered: Ints) -> Ints:
    """Return the dense rank of each sorted LMS substring, at its position in `text`."""
    ranks = np.zeros(len(text), np.int64)
    for k in range(1, len(ordered)):
        a, b, same = ordered[k - 1], ordered[k], False
        while text[a] == text[b]:
            a, b = a + 1, b + 1
            if is_lms[a] or is_lms[b]:
                same = is_lms[a] and is_lms[b] and text[a] == text[b]
                break
        ranks[ordered[k]] = ranks[ordered[k - 1]] + (0 if same else 1)
    return ranks


@kernel
def find_repeats(text: Ints, order: Ints) -> Ints:
    """Return every group of suffixes that share a prefix, as rows (first, stop, shorter, length).

    The suffixes `order[first:stop]`, and no others, begin with each of the same words of `shorter + 1`
    to `length` symbols.
    """
    n = len(text)
    rank, lcp = np.empty(n, np.int64), np.zeros(n + 1, np.int64)
    for k in range(n):
        rank[order[k]] = k
    length = 0
    for i in range(n):  # Kasai: each suffix shares with its neighbour at most one symbol less than the last.
        if rank[i]:
            j = order[rank[i] - 1]
            while max(i, j) + length < n and text[i + length] == text[j + length]:
                length += 1
            lcp[rank[i]] = length
        length = max(length - 1, 0)
    groups, count = np.empty((n, 4), np.int64), 0
    stack, depth = np.zeros((n + 1, 2), np.int64), 0  # A stack of (first, length).
    for k in range(1, n + 1):
        first = k - 1
        while lcp[k] < stack[depth, 1]:
            first, length = stack[depth, 0], stack[depth, 1]
            depth -= 1
            groups[count, 0], groups[count, 1] = first, k
            groups[count, 2], groups[count, 3] = max(lcp[k], stack[depth, 1]), length
            count += 1
        if lcp[k] > stack[depth, 1]:
            depth += 1
            stack[depth, 0], stack[depth, 1] = first, lcp[k]
    return groups[:count]
