"""Group the windows of a log by their load, so that a response is compared outside the occurrences too."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from recurra.arrays import Floats, Ints

_MAX_COMPONENT_COUNT = 6
_MAX_CLASS_COUNT = 48
_MIN_MEAN_CLASS_SIZE = 300
_MAX_TRAINING_COUNT = 4000


def classify_load(load: Floats) -> tuple[Ints, Floats]:
    """Cluster windows by their (count, channel_count, part_count) load.

    Returns the class of each window, and the leading principal components of its load.
    """
    deviations = load.std((0, 2), keepdims=True)
    columns = ((load - load.mean((0, 2), keepdims=True)) / np.where(deviations > 0, deviations, 1)).reshape(
        len(load), -1
    )
    variances, vectors = np.linalg.eigh(columns.T @ columns / len(columns))
    kept = np.flatnonzero(variances > 1e-10)[-_MAX_COMPONENT_COUNT:]
    components = columns @ vectors[:, kept]
    # Halfway to whitening: the level has most of the variance, but a response depends on the slope as well.
    points = components / variances[kept] ** 0.25
    training = np.unique(points[:: -(-len(points) // _MAX_TRAINING_COUNT)], axis=0)
    class_count = min(len(points) // _MIN_MEAN_CLASS_SIZE, _MAX_CLASS_COUNT, len(training))
    if class_count < 2:
        return np.zeros(len(load), np.int64), components
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # An empty class does no harm.
        centroids = kmeans2(training, class_count, minit="points", rng=0)[0]
    return vq(points, centroids)[0], components
