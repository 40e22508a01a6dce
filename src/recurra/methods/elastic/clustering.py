"""Hierarchical clustering of outlines, cut where the description length is shortest."""

import math

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from recurra.arrays import Floats, Ints, Mask
from recurra.methods.elastic.outlines import (
    Outlines,
    compute_cross_distances,
    compute_distance_matrix,
    compute_information,
    spread_indices,
)
from recurra.methods.elastic.parameters import PARAMETERS


def cluster_outlines(outlines: Outlines, max_sample_size: int) -> list[Ints]:
    """Return the sorted rows of each cluster of two or more; `outlines` are in time order.

    At most `max_sample_size` rows are clustered. Each other row joins the cluster of its nearest exemplar.
    """
    count = len(outlines.shapes)
    sample = spread_indices(count, max_sample_size)
    clusters = [
        sample[rows] for rows in partition_rows(compute_distance_matrix(outlines.select_rows(sample)))
    ]
    if len(sample) == count or not clusters:
        return clusters
    labels = np.full(count, -1)
    for label, rows in enumerate(clusters):
        labels[rows] = label
    exemplars = np.concatenate(
        [rows[spread_indices(len(rows), PARAMETERS.max_exemplars)] for rows in clusters]
    )
    remaining = np.setdiff1d(np.arange(count), sample)
    distances = compute_cross_distances(outlines.select_rows(remaining), outlines.select_rows(exemplars))
    close = distances.min(1) < PARAMETERS.max_outline_distance / 2
    labels[remaining[close]] = labels[exemplars[distances.argmin(1)[close]]]
    return [np.flatnonzero(labels == label) for label in range(len(clusters))]


def partition_rows(distances: Floats) -> list[Ints]:
    """Cut the average-linkage tree of `distances` into the clusters that save most; omit single rows.

    Each member is predicted by the one before it in time, and pays for its label. So types that alternate
    are split, while a shape that changes gradually, or from one period to the next, is not.
    """
    count = len(distances)
    savings = PARAMETERS.outline_degrees_of_freedom * compute_information(distances)
    members = [np.array([row]) for row in range(count)]
    heights, is_mixed = [0.0] * count, [False] * count
    best: list[tuple[float, list[Ints]]] = [(-np.log(count), [])] * count
    for left, right, height, size in linkage(squareform(distances, checks=False), "average").tolist():
        first, second = members[int(left)], members[int(right)]
        order = (rows := np.concatenate([first, second])).argsort(kind="stable")
        members.append(rows := rows[order])
        split_saving = best[int(left)][0] + best[int(right)][0]
        is_regime = min(len(first), len(second)) > 1 and is_regime_change(order < len(first))
        max_height = PARAMETERS.max_regime_distance if is_regime else PARAMETERS.max_outline_distance
        # With few occurrences, one template less would pay for merging clearly different types.
        spread = max(heights[int(left)], heights[int(right)]) + PARAMETERS.distortion_floor
        is_separated = min(len(first), len(second)) > 1 and not is_regime
        is_separated &= height > PARAMETERS.max_separation * spread
        heights.append(height)
        is_mixed.append(is_separated or is_mixed[int(left)] or is_mixed[int(right)])
        merged_saving = -np.inf
        if height < max_height and (is_regime or not is_mixed[-1]):
            merged_saving = savings[rows[:-1], rows[1:]].sum() + size * math.log(size / count)
        if merged_saving >= split_saving:
            best.append((merged_saving, [rows]))
        else:
            best.append((split_saving, best[int(left)][1] + best[int(right)][1]))
    return best[-1][1]


def is_regime_change(is_first: Mask) -> bool:
    """Return whether two clusters follow each other in time, given which of them each occurrence is in."""
    first_count, count = np.count_nonzero(is_first), len(is_first)
    # In a random order, they would alternate three times as often.
    return bool(
        np.count_nonzero(is_first[1:] != is_first[:-1]) < 0.7 * first_count * (1 - first_count / count)
    )
