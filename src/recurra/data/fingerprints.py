"""Content digests of recordings, which identify the same rows under any name and in any container."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from recurra.arrays import Ints, Mask
from recurra.data.recording import Recording

type Hashes = NDArray[np.uint64]

MIN_CHANGE_COUNT = 8
"""Rows with fewer value changes, such as those of two idle machines, can be equal by coincidence."""
MODULUS = 1 << 64
ROW_BASE = 0x9E3779B97F4A7C15
"""Without times, the hash of row i is multiplied by `ROW_BASE ** i`."""

_MISSING_KEY = np.iinfo(np.int64).min
_END_FRACTIONS = 2.0 ** np.arange(-12, -4)
_BOUND_FRACTIONS = np.sort(np.r_[np.linspace(0, 1, 17), _END_FRACTIONS, 1 - _END_FRACTIONS])
"""Segments are shorter near both ends, where consecutive exports of a log overlap."""
_EQUAL_PER_UNEQUAL = 8
"""One unequal segment is tolerated for so many equal ones: a corrected cell, or a truncated last row."""
_ANCHOR_LENGTH = 64
"""The rows in an anchor: a window whose hash locates a segment in data without times."""


@dataclass(frozen=True)
class Fingerprint:
    """The digests of consecutive segments of a recording. Catalogues save it, so the hash must not change."""

    recording: str | int
    bounds: tuple[int, ...]
    """Ascending row keys; segment i has the rows with `bounds[i] <= key < bounds[i + 1]`."""
    digests: tuple[str, ...]
    """For each segment, the sum of its row hashes modulo 2 ** 64, in hexadecimal."""
    anchors: tuple[tuple[int, str], ...] = ()
    """Without times: the first row and the hash, in hexadecimal, of windows that occur only once."""

    def shift_rows(self, offset: int) -> Fingerprint:
        """Return the fingerprint of the same values, without times, `offset` rows later."""
        factor = pow(ROW_BASE, offset, MODULUS)
        return replace(
            self,
            bounds=tuple(bound + offset for bound in self.bounds),
            digests=tuple(f"{int(digest, 16) * factor % MODULUS:x}" for digest in self.digests),
            anchors=tuple((row + offset, digest) for row, digest in self.anchors),
        )


def compute_time_keys(times: NDArray[np.generic]) -> Ints:
    """Convert dates to nanoseconds since 1970, and seconds to microseconds."""
    if times.dtype.kind == "M":
        return times.astype("M8[ns]").view(np.int64)
    microseconds = np.rint(times.astype(float) * 1e6)
    return np.where(np.abs(microseconds) < 2.0**63, microseconds, _MISSING_KEY).astype(np.int64)


class RowHashes:
    """A key and a hash for each row of some channels. The key is the row's time, or else its index.

    Hashes are additive over rows and channels, so a digest does not depend on how a file is partitioned.
    `first_row` is the index of the first row in the whole recording. With `single_precision`, values are
    rounded to float32 first, so that the hashes survive a conversion between formats or parsers that
    changes the last digits. Fingerprints use it.
    """

    def __init__(
        self,
        recording: Recording,
        channels: Sequence[str],
        first_row: int = 0,
        *,
        single_precision: bool = False,
    ) -> None:
        self._name, self._has_times, row_count = recording.name, recording.times is not None, len(recording)
        if recording.times is None:
            self.keys: Ints = np.arange(first_row, first_row + row_count)
            weights = _compute_powers(ROW_BASE, first_row, row_count)
        else:
            self.keys = compute_time_keys(recording.times)
            weights = _mix_bits(self.keys.view(np.uint64)) | np.uint64(1)
        self.hashes = np.zeros(row_count, np.uint64)
        self.change_counts = np.zeros(row_count, np.int64)
        for name in channels:
            column = recording.column(name)
            rows = np.flatnonzero(np.isfinite(column))
            values = column[rows]
            if single_precision:
                with np.errstate(over="ignore"):
                    values = values.astype(np.float32).astype(np.float64)
            values = values + 0.0  # The addition converts -0.0 to 0.0.
            self.hashes[rows] += _mix_bits(values.view(np.uint64))
            self.change_counts[rows[1:]] += values[1:] != values[:-1]
        self.hashes *= weights

    def build_fingerprints(self) -> tuple[Fingerprint, ...]:
        """One fingerprint of these rows, or none if no row has a key."""
        keys = self._cumulative_sums[0]
        if not len(keys):
            return ()
        first, stop = int(keys[0]), int(keys[-1]) + 1
        inner = {first + int((stop - first) * fraction) for fraction in _BOUND_FRACTIONS[:-1]}
        bounds = tuple(sorted({*inner, stop}))
        digests = tuple(f"{digest:x}" for digest in self._sum_segments(np.array(bounds))[0].tolist())
        window_keys, window_hashes = self._windows
        indices = window_keys.searchsorted(bounds[:-1])
        anchors = self.locate_windows(window_hashes[indices[indices < len(window_keys)]])
        saved_anchors = tuple(sorted((row, f"{digest:x}") for digest, row in anchors.items()))
        return (Fingerprint(self._name, bounds, digests, saved_anchors),)

    def locate_windows(self, hashes: Hashes) -> dict[int, int]:
        """Return the first row of each window that has one of `hashes`, unless several windows have it."""
        window_keys, window_hashes = self._windows
        indices = np.flatnonzero(np.isin(window_hashes, hashes))
        found, firsts, counts = np.unique(window_hashes[indices], return_index=True, return_counts=True)
        rows = window_keys[indices[firsts]]
        return dict(zip(found[counts == 1].tolist(), rows[counts == 1].tolist(), strict=True))

    def find_repeated_rows(self, fingerprint: Fingerprint) -> Mask | None:
        """The rows that `fingerprint` covers, or None if it describes other data."""
        keys = self._cumulative_sums[0]
        if not len(keys) or keys[0] >= fingerprint.bounds[-1] or keys[-1] < fingerprint.bounds[0]:
            return None
        bounds = np.array(fingerprint.bounds)
        expected = np.array([int(digest, 16) for digest in fingerprint.digests], np.uint64)
        digests, change_counts = self._sum_segments(bounds)
        equal = digests == expected
        unequal = ~equal & (bounds[:-1] >= keys[0]) & (bounds[1:] <= keys[-1] + 1)
        unequal &= (expected != 0) & (digests != 0)
        if change_counts[equal].sum() < MIN_CHANGE_COUNT:
            return None
        if _EQUAL_PER_UNEQUAL * unequal.sum() > np.count_nonzero(change_counts[equal]):
            return None
        # Rows in a segment that was empty fill a gap, and are new. Rows without a key are never searched.
        covered = np.r_[False, equal | (expected != 0), False]
        return covered[bounds.searchsorted(self.keys, "right")] | (self.keys == _MISSING_KEY)

    @cached_property
    def _cumulative_sums(self) -> tuple[Ints, Hashes, Ints]:
        """The sorted keys, and the prefix sums of the hashes and the change counts in that order."""
        order = np.argsort(self.keys, kind="stable")
        order = order[self.keys[order] != _MISSING_KEY]
        return (
            self.keys[order],
            np.cumulative_sum(self.hashes[order], include_initial=True),
            np.cumulative_sum(self.change_counts[order], include_initial=True),
        )

    @cached_property
    def _windows(self) -> tuple[Ints, Hashes]:
        """Without times, the first row and the rolling hash of each window whose values change."""
        if self._has_times or len(self.keys) < _ANCHOR_LENGTH:
            return self.keys[:0], self.hashes[:0]
        keys, hashes, change_counts = self._cumulative_sums
        sums = hashes[_ANCHOR_LENGTH:] - hashes[:-_ANCHOR_LENGTH]
        sums *= _compute_powers(pow(ROW_BASE, -1, MODULUS), int(keys[0]), len(sums))
        is_varying = change_counts[_ANCHOR_LENGTH:] > change_counts[1 : 1 - _ANCHOR_LENGTH]
        return keys[: len(sums)][is_varying], sums[is_varying]

    def _sum_segments(self, bounds: Ints) -> tuple[Hashes, Ints]:
        keys, hashes, change_counts = self._cumulative_sums
        indices = keys.searchsorted(bounds)
        return np.diff(hashes[indices]), np.diff(change_counts[indices])


def _compute_powers(base: int, first_exponent: int, count: int) -> Hashes:
    """Return `count` consecutive powers of `base`, modulo 2 ** 64."""
    factors = np.full(count, base, np.uint64)
    factors[:1] = pow(base, first_exponent, MODULUS)
    return factors.cumprod(dtype=np.uint64)


def _mix_bits(bits: Hashes) -> Hashes:
    """The SplitMix64 output function."""
    bits = bits + np.uint64(ROW_BASE)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(31))
