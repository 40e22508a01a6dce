"""Re-Pair: replace the most frequent digram by a new symbol, until no digram occurs twice."""

import heapq

import numpy as np

from recurra.arrays import Ints
from recurra.runtime.jit import kernel

# The columns of the three tables: the text as a linked list, the digrams, and their occurrence lists.
SYMBOL, NEXT, PREVIOUS, DIGRAM = range(4)
COUNT, HEAD, TAIL = range(3)
POSITION, LINK = range(2)
NONE = -1


def replace_digrams(text: Ints) -> tuple[Ints, Ints, Ints]:
    """Algorithm 2 of the patterns paper, also known as Re-Pair, on an int64 text of small numbers from 0.

    Occurrences are counted and replaced from left to right without overlap, and ties go to the smallest
    digram. New symbols count on from the text's largest. Returns a row (left, right, length, count) for
    each new symbol, their starts in `text` one symbol after another, and what remains of the text.

    >>> [part.tolist() for part in replace_digrams(np.array([0, 1, 2, 0, 1, 2]))]
    [[[0, 1, 2, 2], [3, 2, 3, 2]], [0, 3, 0, 3], [4, 4]]
    """
    n, symbol_count = len(text), int(text.max(initial=0)) + 1
    distinct, digrams = np.unique(text[:-1] * symbol_count + text[1:], return_inverse=True)
    nodes = np.empty((n, 4), np.int64)
    nodes[:, SYMBOL], nodes[:, DIGRAM] = text, NONE
    nodes[:, NEXT], nodes[:, PREVIOUS] = np.arange(1, n + 1), np.arange(-1, n - 1)
    rules, starts = _build_rules(nodes, digrams.astype(np.int64), len(distinct), symbol_count)
    return rules, starts, nodes[nodes[:, SYMBOL] != NONE, SYMBOL]


@kernel
def _build_rules(nodes: Ints, initial: Ints, digram_count: int, symbol_count: int) -> tuple[Ints, Ints]:
    """A digram gains all its occurrences when its newer symbol is created, and later only loses some.

    So its occurrence list is sorted and needs no deletions, and its count in the queue is an upper bound
    that is corrected when it is popped.
    """
    n = len(nodes)
    digrams, occurrences = np.zeros((3 * n, 3), np.int64), np.empty((3 * n + 1, 2), np.int64)
    rules, starts = np.empty((n // 2, 4), np.int64), np.empty(n, np.int64)
    adjacent_digrams = np.zeros((symbol_count + n // 2, 2), np.int64)  # Before and after the newest symbol.
    entry_count = 1  # Entry 0 ends a list.
    for position in range(len(initial)):
        entry_count = _append_occurrence(
            nodes, digrams, occurrences, entry_count, position, initial[position]
        )
    queue = [(0, 0, 0, 0)]
    rule_count = start_count = queued_count = 0
    while True:
        for digram in range(queued_count, digram_count):
            if digrams[digram, COUNT] > 1:
                position = occurrences[digrams[digram, HEAD], POSITION]
                left, right = nodes[position, SYMBOL], nodes[nodes[position, NEXT], SYMBOL]
                heapq.heappush(queue, (-digrams[digram, COUNT], left, right, digram))
        queued_count = digram_count
        bound, left, right, digram = heapq.heappop(queue)
        if not bound:
            return rules[:rule_count], starts[:start_count]
        count = digrams[digram, COUNT]
        if count >= -bound:
            count = _collect_positions(nodes, digrams, occurrences, digram, starts[start_count:])
        if count < -bound:
            if count > 1:
                heapq.heappush(queue, (-count, left, right, digram))
            continue
        positions, new_symbol = starts[start_count : start_count + count], symbol_count + rule_count
        length = nodes[nodes[positions[0], NEXT], NEXT] - positions[0]
        rules[rule_count, 0], rules[rule_count, 1], rules[rule_count, 2], rules[rule_count, 3] = (
            left,
            right,
            length,
            count,
        )
        rule_count, start_count = rule_count + 1, start_count + count
        for position in positions:
            _replace_occurrence(nodes, digrams, position, new_symbol)
        for position in positions:
            for side in range(2):
                other = nodes[position, NEXT if side else PREVIOUS]
                if 0 <= other < n and (side or nodes[other, SYMBOL] != new_symbol):
                    symbol = nodes[other, SYMBOL]
                    if adjacent_digrams[symbol, side] < queued_count:
                        adjacent_digrams[symbol, side] = digram_count
                        digram_count += 1
                    entry_count = _append_occurrence(
                        nodes,
                        digrams,
                        occurrences,
                        entry_count,
                        min(position, other),
                        adjacent_digrams[symbol, side],
                    )


@kernel
def _append_occurrence(
    nodes: Ints, digrams: Ints, occurrences: Ints, entry: int, position: int, digram: int
) -> int:
    """Append `position` to the occurrence list of `digram`, and return the next free entry."""
    nodes[position, DIGRAM] = digram
    occurrences[entry, POSITION], occurrences[entry, LINK] = position, 0
    if digrams[digram, COUNT]:
        occurrences[digrams[digram, TAIL], LINK] = entry
    else:
        digrams[digram, HEAD] = entry
    digrams[digram, TAIL] = entry
    digrams[digram, COUNT] += 1
    return entry + 1


@kernel
def _collect_positions(nodes: Ints, digrams: Ints, occurrences: Ints, digram: int, positions: Ints) -> int:
    """Write the remaining non-overlapping occurrences of `digram` to `positions`; return their count."""
    entry, count, previous_end = digrams[digram, HEAD], 0, NONE
    while entry:
        position = occurrences[entry, POSITION]
        if nodes[position, DIGRAM] == digram and position != previous_end:
            positions[count], previous_end = position, nodes[position, NEXT]
            count += 1
        entry = occurrences[entry, LINK]
    return count


@kernel
def _replace_occurrence(nodes: Ints, digrams: Ints, position: int, new_symbol: int) -> None:
    """Replace the digram at `position` by `new_symbol`, and remove the three digrams that this affects."""
    removed = nodes[position, NEXT]
    for affected in (nodes[position, PREVIOUS], position, removed):
        if affected >= 0 and nodes[affected, DIGRAM] != NONE:
            digrams[nodes[affected, DIGRAM], COUNT] -= 1
            nodes[affected, DIGRAM] = NONE
    after = nodes[removed, NEXT]
    nodes[position, SYMBOL], nodes[position, NEXT], nodes[removed, SYMBOL] = new_symbol, after, NONE
    if after < len(nodes):
        nodes[after, PREVIOUS] = position
