"""Local search for the set of proposals that saves most."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from recurra.arrays import Floats, Ints, Mask
from recurra.methods.elastic.intervals import compute_lengths, find_overlaps, intersect_intervals
from recurra.methods.elastic.objective import Objective, Proposal
from recurra.methods.elastic.parameters import PARAMETERS

logger = logging.getLogger(__name__)

_MAX_ITERATIONS = 8
_MAX_RIVALS = 16
_MAX_COVERAGE = 0.5
"""An occurrence is free while selected ones cover less than this fraction of its activity."""


class Selected(NamedTuple):
    """A proposal in a solution."""

    saving: float
    """The nats that it adds to the proposals selected before it."""
    is_free: Mask
    """Which of its occurrences it holds."""
    rows: Ints
    fractions: Floats
    """The occurrences of all proposals that those cover, and by how much."""


type Solution = dict[int, Selected]
"""By the index of the proposal, in the order of selection."""


def compute_total(solution: Solution) -> float:
    """Return the value to maximize. It is slightly convex, to prefer one pattern to its two halves."""
    return sum(entry.saving ** (1 + PARAMETERS.concentration_exponent) for entry in solution.values())


class SelectionProblem:
    """The occurrences of all proposals, and the fraction of each one's activity that each other covers."""

    def __init__(self, proposals: Sequence[Proposal], objective: Objective) -> None:
        self.counts = np.array([len(proposal) for proposal in proposals])
        self.offsets = np.r_[0, self.counts.cumsum()]
        self.owners = np.repeat(np.arange(len(proposals)), self.counts)
        self.outline_gains = np.concatenate([proposal.outline_gains for proposal in proposals])
        self.detail_gains = np.concatenate([proposal.detail_gains for proposal in proposals])
        intervals = np.concatenate([proposal.intervals for proposal in proposals])
        self.lengths = compute_lengths(intervals)
        self.position_costs = np.log(len(objective.signal) / self._sum_by_proposal(self.lengths)).clip(0)
        first, second = find_overlaps(intervals, intervals)
        shared = intersect_intervals(intervals[first], intervals[second])
        weights = np.array([objective.compute_group_weights(proposal.channels) for proposal in proposals])
        covered, totals = np.zeros(len(first)), np.full(len(intervals), 1e-9)
        for activity, group_weights in zip(objective.space.activities, weights[self.owners].T, strict=True):
            totals += group_weights * activity.sum_weights(intervals)
            covered += group_weights[first] * (group_weights[second] > 0) * activity.sum_weights(shared)
        fractions = covered / totals[first]
        # Containing an occurrence is a conflict too, or its gain would count for both.
        is_container = (3 * covered > totals[second]) & (self.lengths[first] > self.lengths[second])
        # But a shape inherits nothing from the events of a far finer time scale, or from transitions.
        is_shape = np.array([proposal.source == "shape" for proposal in proposals])[self.owners]
        is_far_longer = self.lengths[first] > 2.5 * PARAMETERS.min_nesting_ratio * self.lengths[second]
        is_transition = np.array([proposal.source == "transitions" for proposal in proposals])[self.owners]
        is_container &= ~(is_shape[first] & ~is_shape[second] & is_far_longer)
        fractions[is_container] = np.minimum(covered / totals[second] / _MAX_COVERAGE, 1)[is_container] ** 2
        fractions[is_shape[first] & is_transition[second]] = 0.0
        self.coverage = csc_array((fractions, (first, second)), shape=(len(totals),) * 2)

    def _sum_by_proposal(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.offsets[:-1])

    def compute_savings(self, covered: Floats) -> Floats:
        """Return what each proposal adds, given the `covered` fraction of each occurrence."""
        is_free = covered < _MAX_COVERAGE
        counts, weights = self._sum_by_proposal(is_free.astype(float)), (1 - covered) * is_free
        # One occurrence is coded in full, as the outline from which the others are predicted.
        savings = self._sum_by_proposal(weights * self.outline_gains) * (1 - 1 / np.maximum(counts, 1))
        savings += self._sum_by_proposal(weights * self.detail_gains) - counts * self.position_costs
        return np.where(counts >= np.maximum(2, PARAMETERS.min_free_fraction * self.counts), savings, 0.0)

    def sum_coverage(self, solution: Solution) -> Floats:
        """Return the fraction of each occurrence that `solution` covers."""
        rows = np.concatenate([np.empty(0, np.int64), *(entry.rows for entry in solution.values())])
        fractions = np.concatenate([[], *(entry.fractions for entry in solution.values())])
        return np.bincount(rows, fractions, len(self.owners)).astype(float)

    def complete_solution(self, solution: Solution, allowed: Mask, first: int | None = None) -> Solution:
        """Return `solution` with proposal `first`, then greedily with all `allowed` that save something."""
        solution, covered, allowed = dict(solution), self.sum_coverage(solution), allowed.copy()
        while True:
            allowed[list(solution)] = False
            savings = self.compute_savings(covered) * allowed
            index = first if first is not None and savings[first] > 0 else int(savings.argmax())
            if savings[index] <= 0:
                return solution
            start, stop = self.offsets[index : index + 2]
            is_free, pointers = covered[start:stop] < _MAX_COVERAGE, self.coverage.indptr[start : stop + 1]
            entries = pointers[0] + np.flatnonzero(np.repeat(is_free, np.diff(pointers)))
            rows, fractions = self.coverage.indices[entries], self.coverage.data[entries]
            solution[index] = Selected(float(savings[index]), is_free, rows, fractions)
            covered += np.bincount(rows, fractions, len(covered))

    def search_solution(self, allowed: Mask) -> Solution:
        """Start greedily, then swap proposals in and drop proposals while the total rises."""
        solution = self.complete_solution({}, allowed)
        savings = self.compute_savings(np.zeros(len(self.owners))) * allowed
        for index in np.argsort(-savings, kind="stable")[: np.count_nonzero(savings > 0)].tolist():
            start, stop = self.offsets[index : index + 2]
            touched = self.coverage.indices[self.coverage.indptr[start] : self.coverage.indptr[stop]]
            rivals = set(np.flatnonzero(np.bincount(self.owners[touched])).tolist()) & set(solution)
            if (
                any(solution[rival].saving > PARAMETERS.max_swap_ratio * savings[index] for rival in rivals)
                and index not in solution
            ):
                continue
            others = {other: entry for other, entry in solution.items() if other not in rivals}
            moves = [self.complete_solution(others, allowed, index)] if rivals != {index} else []
            if index in solution:
                moves.append(self.complete_solution(others, allowed & (np.arange(len(allowed)) != index)))
            solution = max(solution, *moves, key=compute_total)
        return solution


def select_proposals(
    proposals: Sequence[Proposal],
    objective: Objective,
    finish: Callable[[list[Proposal]], list[list[Proposal]]],
) -> list[tuple[Proposal, float]]:
    """Return the selected proposals with the nats that each adds, best first.

    A proposal that is not finished is replaced by what `finish` returns for it, once it has been selected.
    A source is abandoned once its rejections exceed its successes by `max_consecutive_failures`.
    """
    proposals, reserve, balances = list(proposals), list[Proposal](), Counter[str]()
    for iteration in count(1):
        if not proposals and not reserve:
            break
        proposals, reserve = _limit_rivals(proposals + reserve, objective)
        problem = SelectionProblem(proposals, objective)
        solution = problem.search_solution(np.ones(len(proposals), bool))
        unfinished = [proposals[index] for index in solution if not proposals[index].is_finished]
        if not unfinished:
            return _resolve_overlaps(problem, proposals, solution)
        proposals = [proposal for proposal in proposals if proposal not in unfinished]
        for proposal, results in zip(unfinished, finish(unfinished), strict=True):
            balances[proposal.source] += 1 if results else -1
            proposals += results
        proposals, reserve = (
            [
                each
                for each in proposals + reserve
                if each.is_finished
                or (
                    iteration < _MAX_ITERATIONS
                    and (
                        each.source == "shape"
                        or -balances[each.source] <= PARAMETERS.max_consecutive_failures
                    )
                )
            ],
            [],
        )
    return []


def _limit_rivals(proposals: list[Proposal], objective: Objective) -> tuple[list[Proposal], list[Proposal]]:
    """Return the proposals to select from, and a reserve of the weaker of those that cover much of the log.

    Few of those fit beside each other, and their overlaps grow with the square of their number.
    """
    min_coverage, counts = len(objective.signal) / 8, Counter[bytes]()
    reserve = []
    for proposal in sorted(proposals, key=lambda each: -each.gains.sum()):
        if len(proposal) > 50 and compute_lengths(proposal.maps).sum() > min_coverage:
            counts[key := (objective.compute_group_weights(proposal.channels) > 0).tobytes()] += 1
            reserve += [proposal] * (counts[key] > _MAX_RIVALS)
    return [each for each in proposals if each not in reserve], reserve


def select_fragments(shapes: Sequence[Proposal], objective: Objective) -> list[Proposal]:
    """Return the set of `shapes` that saves most under the detail code alone."""
    detail_only = [replace(shape, outline_gains=np.zeros(len(shape)), is_finished=True) for shape in shapes]
    return [shape for shape, _ in select_proposals(detail_only, objective, lambda _: [])]


def _resolve_overlaps(
    problem: SelectionProblem, proposals: Sequence[Proposal], solution: Solution
) -> list[tuple[Proposal, float]]:
    """Remove the occurrences that another proposal holds, unless they lie in far longer occurrences."""
    is_held, selected = np.zeros(len(problem.owners), bool), []
    for index, entry in solution.items():
        is_held[problem.owners == index] = entry.is_free
    for index, entry in solution.items():
        rows = problem.owners == index
        rivals = is_held & (problem.lengths < PARAMETERS.min_nesting_ratio * np.median(problem.lengths[rows]))
        kept = entry.is_free | ((problem.coverage @ rivals)[rows] < _MAX_COVERAGE)
        selected.append((proposals[index].select_rows(kept), entry.saving))
    if logger.isEnabledFor(logging.DEBUG):
        covered = problem.sum_coverage(solution).clip(0, 1)
        for index in sorted(set(range(len(proposals))) - set(solution)):
            percentage = 100 * covered[problem.owners == index].mean()
            logger.debug(
                "Rejected %s: it saves nothing; the selection covers %.0f%% of it",
                proposals[index],
                percentage,
            )
    return sorted(selected, key=lambda entry: -entry[1])
