"""Seeds: pairs of similar windows from which candidates are grown."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from recurra.arrays import Floats, Ints, Mask
from recurra.kernels.intervals import select_disjoint
from recurra.kernels.time_maps import interpolate_maps
from recurra.methods.elastic.fitting import allocate_fits, fit_occurrences
from recurra.methods.elastic.neighbors import find_nearest_pairs
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic.preprocessing import Signal
from recurra.methods.elastic.pyramid import BINS, PER_OCTAVE, ScalePyramid
from recurra.runtime.executor import ExecutionContext

_MIN_TILE_SIZE = 128
_RESOLUTIONS = ((24, 2), (48, 4), (96, 8))
"""Bins and segments. At each, only the pairs that were best at the last are tried."""


@dataclass(frozen=True, eq=False)
class Seeds:
    """Pairs of windows. Every array has a row for each pair."""

    priorities: Floats
    """The gain less the cost of finding such a pair."""
    gains: Floats
    maps: Floats
    """(k, 2, knots)"""
    bins: Ints
    channels: Mask
    """(k, channels) those in which the pair is alike."""

    def __len__(self) -> int:
        return len(self.gains)

    def select_rows(self, rows: Ints) -> Seeds:
        return Seeds(*(getattr(self, field.name)[rows] for field in fields(self)))

    @cached_property
    def spans(self) -> Floats:
        """(2k, 2) the intervals of both windows of each pair."""
        return np.ascontiguousarray(self.maps[..., [0, -1]].reshape(-1, 2))


def find_seeds(
    pyramid: ScalePyramid, min_length: float, max_length: float, context: ExecutionContext
) -> Seeds | None:
    """Return the best pairs of each octave of lengths in each channel, highest priority first."""
    top = pyramid.get_level_index(max_length)
    bottom = min(pyramid.get_level_index(min_length), top)
    octaves = [
        range(a, min(a + PER_OCTAVE, top) + 1) for a in range(bottom, max(top, bottom + 1), PER_OCTAVE)
    ]
    list(context.map(_build_level, range(bottom, top + 1), pyramid))
    tasks = [
        (octave, channel)
        for octave in octaves
        for channel, hold in enumerate(pyramid.signal.hold_lengths)
        if pyramid[octave[-1]].width > 1.2 * hold or octave is octaves[-1]
    ]
    costs = [1 / pyramid[octave[0]].width for octave, _ in tasks]
    parts = list(
        filter(None, context.map(_find_octave_seeds, tasks, pyramid, label="Comparing windows", costs=costs))
    )
    if not parts:
        return None
    order = np.argsort(-np.concatenate([part.priorities for part in parts]), kind="stable")
    return Seeds(
        *(np.concatenate([getattr(part, field.name) for part in parts])[order] for field in fields(Seeds))
    )


def _build_level(number: int, pyramid: ScalePyramid) -> None:
    pyramid[number]


def _find_octave_seeds(task: tuple[range, int], pyramid: ScalePyramid) -> Seeds | None:
    (numbers, channel), signal = task, pyramid.signal
    levels, hold = [pyramid[number] for number in numbers], signal.hold_lengths[channel]
    width, length = levels[0].width, float(np.mean([level.width for level in levels])) * BINS
    # The finest levels hold most of the windows, and the least evidence in each.
    tile = int(_MIN_TILE_SIZE * np.clip(width / hold, 1, 8))
    maps = find_nearest_pairs(levels, channel, tile, max(width, PARAMETERS.min_bins * hold))
    if not len(maps):
        return None
    pairs = _Pairs(signal, np.array([channel]), maps)
    first_bins = int(np.clip(BINS * width / hold, BINS, _RESOLUTIONS[0][0]))
    for stage, (bins, segments) in enumerate(_RESOLUTIONS):
        if stage and length / bins < hold:
            break
        pairs.try_extent(0.0, 1.0, bins if stage else first_bins, segments)
        # One pair per position, or the strongest pattern would fill the list.
        pairs.keep_disjoint(
            PARAMETERS.min_seed_count + int(2 * len(signal) / max(length, 100 * hold)) // (stage + 1)
        )
        if not len(pairs.maps):
            return None
    # A true match continues beyond its window, and a chance match does not.
    for start, stop in ((-0.6, 1.0), (0.0, 1.5)):
        pairs.try_extent(start, stop, int((stop - start) * first_bins), _RESOLUTIONS[1][1])
    maps, gains = _resample_pairs(pairs.maps, _RESOLUTIONS[-1][1]), pairs.gains
    is_similar = np.tile(signal.channels == channel, (len(maps), 1))
    # Only the better pairs are tried in all channels, or the work would grow with the square of their number.
    tried = np.arange(len(maps)) < PARAMETERS.min_seed_count + len(maps) // len(signal.channels)
    for bins in np.unique(pairs.bins[tried]).tolist() if len(signal.channels) > 1 else ():
        rows = np.flatnonzero(tried & (pairs.bins == bins))
        aligned, each, costs = _score_pairs(
            signal, _resample_pairs(maps[rows], max(2, bins // 12)), signal.channels, bins
        )
        new_gains = np.maximum(each - 1, 0).sum(1) - costs
        better = (new_gains > gains[rows]) & (each > 1).any(1)
        rows = rows[better]
        maps[rows] = _resample_pairs(aligned, _RESOLUTIONS[-1][1])[better]
        gains[rows], is_similar[rows] = new_gains[better], each[better] > 1
    priorities = gains - np.log(len(signal) / width) - np.log(len(signal) / length)
    kept = (tried | (priorities > 0)) & (gains > 0)
    return Seeds(priorities, gains, maps, pairs.bins, is_similar).select_rows(np.flatnonzero(kept))


class _Pairs:
    """Pairs of windows in one channel, each with the best of the extents and resolutions tried so far."""

    def __init__(self, signal: Signal, channels: Ints, maps: Floats) -> None:
        self._signal, self._channels, self.maps = signal, channels, maps
        self.gains, self.bins = np.full(len(maps), -np.inf), np.zeros(len(maps), int)

    def try_extent(self, start: float, stop: float, bins: int, segments: int) -> None:
        """Score the fractions `[start, stop]` of each pair in `bins`, and keep them where they gain more."""
        maps = _resample_pairs(self.maps, segments, start, stop)
        maps, gains, costs = _score_pairs(self._signal, maps, self._channels, bins)
        is_better = gains[:, 0] - costs > self.gains
        if self.bins.any():
            segments = max(segments, self.maps.shape[2] - 1)
            maps = np.where(
                is_better[:, None, None],
                _resample_pairs(maps, segments),
                _resample_pairs(self.maps, segments),
            )
        self.maps, self.gains = maps, np.where(is_better, gains[:, 0] - costs, self.gains)
        self.bins[is_better] = bins

    def keep_disjoint(self, max_count: int) -> None:
        """Keep the best pairs whose first windows hardly overlap, best first."""
        order = np.argsort(-self.gains, kind="stable")
        starts, stops = self.maps[:, 0, [0, -1]].T.astype(np.int64, order="C")
        kept = select_disjoint(starts, stops, order[np.isfinite(self.gains[order])], max_count, 0.4)
        self.maps, self.gains, self.bins = self.maps[kept], self.gains[kept], self.bins[kept]


def _resample_pairs(pairs: Floats, segments: int, start: float = 0.0, stop: float = 1.0) -> Floats:
    if (start, stop, segments) == (0, 1, pairs.shape[2] - 1):
        return pairs
    maps = interpolate_maps(pairs.reshape(2 * len(pairs), -1), np.linspace(start, stop, segments + 1))
    return maps.reshape(len(pairs), 2, -1)


def _score_pairs(signal: Signal, pairs: Floats, channels: Ints, bins: int) -> tuple[Floats, Floats, Floats]:
    """Align the second of each pair with the first; return the pairs, their gains by channel, and costs."""
    first, second = pairs[:, 0].copy(), pairs[:, 1].copy()
    lengths = first[:, -1] - first[:, 0]
    view = signal.get_view(channels, lengths.mean() / bins, bins)
    fits, template = allocate_fits(len(pairs), len(channels), bins), np.zeros((len(channels), bins))
    fit_occurrences(
        view, second, first, template, bins, 0, bins, PARAMETERS.min_alignment_correlation, 0, fits
    )
    shared = np.minimum(second[:, -1], first[:, -1]) - np.maximum(second[:, 0], first[:, 0])
    return np.stack([first, second], 1), fits.gains, np.where(shared < 0.2 * lengths, fits.costs, np.inf)
