"""Phases: the fragments that recur at a fixed position inside a pattern."""

from collections.abc import Sequence

import numpy as np

from recurra.arrays import Floats
from recurra.methods.elastic.intervals import compute_containment


def find_phases(maps: Floats, fragments: Sequence[Floats]) -> list[list[float]]:
    """Return disjoint [start, stop] fractions of the template, in order, at which a fragment usually lies.

    `maps` are the pattern's disjoint time maps in time order. `fragments` are sets of intervals, best first.
    """
    intervals = np.ascontiguousarray(maps[:, [0, -1]])
    # An integer part for the occurrence, and a fractional part for the position in its template.
    coordinates = (2 * np.arange(len(maps))[:, None] + np.linspace(0, 1, maps.shape[1])).ravel()
    phases: list[list[float]] = []
    for fragment in fragments:
        inside = fragment[compute_containment(fragment, intervals) > 0.5]
        if 2 * len(inside) < max(len(maps), len(fragment)):
            continue
        rows = intervals[:, 0].searchsorted(inside.mean(1), "right") - 1
        fractions = (np.interp(inside, maps.ravel(), coordinates) - 2 * rows[:, None]).clip(0, 1)
        centers, width = fractions.mean(1), float(np.median(np.diff(fractions)))
        while 0 < width < 0.7 and 2 * len(centers) >= len(maps):
            ordered = np.sort(centers)
            densest = ordered[(ordered.searchsorted(ordered + width) - np.arange(len(ordered))).argmax()]
            in_phase = (centers >= densest) & (centers <= densest + width)
            if 2 * in_phase.sum() < len(maps):
                break
            start, stop = np.median(fractions[in_phase], axis=0).tolist()
            if all(
                min(stop, other[1]) - max(start, other[0]) < 0.25 * min(stop - start, other[1] - other[0])
                for other in phases
            ):
                phases.append([start, stop])
            fractions, centers = fractions[~in_phase], centers[~in_phase]
    edges = np.maximum.accumulate(np.ravel(sorted(phases))).round(4).reshape(-1, 2)
    return [[start, stop] for start, stop in edges.tolist() if start < stop]
