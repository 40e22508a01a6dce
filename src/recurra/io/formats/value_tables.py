"""Interpret the value tables of MDF and DBC signals, which name either states or codes for "no value"."""

import re
from collections.abc import Sequence

import numpy as np

from recurra.arrays import Floats

_UNAVAILABLE = r"sna|n/?a|n\.a\.?|not ?(available|avail|valid)|unavailable|invalid|ungültig|nicht verfügbar"
_FAULT = r"error|err|fault|fail\w*|init\w*|unknown|undefined|reserved|no (data|signal|value)|fehler"
_UNAVAILABLE_LABEL = re.compile(rf"(?i)\b({_UNAVAILABLE})\b")
_FAULT_LABEL = re.compile(rf"(?i)\b({_UNAVAILABLE}|{_FAULT})\b")
_MAX_STATE_LEVELS = 32


def apply_labels(values: Floats, labels: Sequence[str]) -> tuple[Floats, bool]:
    """Return the distinct `values` with NaN for each code that means "no value", and whether they are states.

    `labels` has the text of each value, or "". They are states if at least half have an ordinary label.
    A state is missing if its label says "not available", except 0 and 1, which may be a validity flag.
    A labelled measurement is missing if its label names a fault, or if it lies far from the unlabelled ones.

    >>> apply_labels(np.array([0, 3.5, 80, 255]), ["standstill", "", "", "SNA"])
    (array([ 0. ,  3.5, 80. ,  nan]), False)
    >>> apply_labels(np.array([0.0, 1, 2, 3]), ["invalid", "valid", "error", "not available"])
    (array([ 0.,  1.,  2., nan]), True)
    """
    words = [label.replace("_", " ") for label in labels]
    is_labelled = np.array(list(map(bool, words)), bool)
    is_fault = np.array([bool(word and _FAULT_LABEL.search(word)) for word in words], bool)
    unlabelled = values[~is_labelled]
    is_flag = is_labelled.all() and bool(np.isin(values, (0, 1)).all())
    if is_flag or np.count_nonzero(is_labelled & ~is_fault) >= max(1, len(unlabelled)):
        is_unavailable = np.array([bool(_UNAVAILABLE_LABEL.search(word)) for word in words], bool)
        return np.where(is_unavailable & (values > 1), np.nan, values), True
    if len(unlabelled):
        is_far = np.abs(values - np.clip(values, unlabelled.min(), unlabelled.max())) > np.ptp(unlabelled)
        is_fault |= is_labelled & is_far & (values != 0)
    return np.where(is_fault, np.nan, values), False


def has_few_levels(codes: np.ndarray) -> bool:
    """Return whether integer `codes` have few enough distinct values to be states."""
    return all(
        len(np.unique(part)) <= _MAX_STATE_LEVELS for part in (codes[:: len(codes) // 1000 + 1], codes)
    )
