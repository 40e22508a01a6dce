"""Find the rows of new recordings that a catalogue has already searched."""

from dataclasses import dataclass, replace

import numpy as np

from recurra.arrays import Floats, Ints, Mask, group_indices
from recurra.data.fingerprints import MIN_CHANGE_COUNT, Fingerprint, RowHashes, compute_time_keys
from recurra.data.recording import Log, Recording
from recurra.data.series import Series
from recurra.io.conversion import as_series
from recurra.kernels.intervals import find_true_runs
from recurra.results.describe import describe_occurrences
from recurra.results.patterns import Pattern, Patterns
from recurra.results.timeline import Timeline

_MAX_PROBE_COUNT = 4
"""The number of saved occurrences, per pattern and recording, that are measured again."""


@dataclass(frozen=True)
class Overlap:
    """The part of one new recording that was searched before."""

    searched: Ints
    """(k, 2) the sorted, disjoint intervals of rows that were searched before."""
    counted: Ints
    """(k, 2) those that lie in an occurrence of the catalogue."""
    row_count: int
    sources: tuple[str, ...]
    """The names under which the rows were searched."""
    continues_source: bool
    """Whether the recording has the name and the first row of one of its `sources`."""
    fingerprints: tuple[Fingerprint, ...]
    """Those of the whole recording."""

    @property
    def searched_count(self) -> int:
        return int(np.diff(self.searched).sum())

    @property
    def is_complete(self) -> bool:
        """Whether every row was searched before."""
        return self.searched_count == self.row_count

    def append_part(self, other: Overlap) -> Overlap:
        """Return this overlap, continued by that of the following rows of the same recording."""
        return replace(
            self,
            searched=np.vstack([self.searched, other.searched + self.row_count]),
            counted=np.vstack([self.counted, other.counted + self.row_count]),
            row_count=self.row_count + other.row_count,
            sources=tuple(dict.fromkeys(self.sources + other.sources)),
            fingerprints=self.fingerprints + other.fingerprints,
        )


class _SavedOccurrences:
    """The occurrences of a catalogue, indexed by the name of their recording, as text."""

    def __init__(self, patterns: Patterns) -> None:
        self.groups: dict[str, list[Pattern]] = {}
        for pattern in patterns:
            names, labels = np.unique(pattern.recordings.astype(str), return_inverse=True)
            for label, rows in group_indices(labels):
                self.groups.setdefault(str(names[label]), []).append(pattern.select(rows))
        self.key_ranges = {
            name: np.concatenate([_get_key_ranges(occurrences) for occurrences in group])
            for name, group in self.groups.items()
        }

    def is_reproduced(
        self, name: str, recording: Recording, first_row: int, series: Series, new_fingerprint: Fingerprint
    ) -> bool:
        """Whether `recording`, which has `new_fingerprint`, contains the occurrences saved under `name`."""
        if (
            new_fingerprint.bounds[0] > self.key_ranges[name].max()
            or new_fingerprint.bounds[-1] <= self.key_ranges[name].min()
        ):
            return False
        for occurrences in self.groups[name]:
            ranges = _get_key_ranges(occurrences)
            if (
                inside := (ranges[:, 0] >= new_fingerprint.bounds[0])
                & (ranges[:, 1] < new_fingerprint.bounds[-1])
            ).any():
                return _is_reproduced(occurrences.select(inside), recording, first_row, series)
        return False


class OverlapFinder:
    """Compares consecutive parts of new recordings with a catalogue, and with the parts before them."""

    def __init__(self, patterns: Patterns, series: Series) -> None:
        """`series` gives the channels and the step of the catalogue's grid."""
        self._patterns, self._series = patterns, series
        self._saved = _SavedOccurrences(patterns)
        self._fingerprints: list[Fingerprint] = []
        self._anchors: dict[int, list[tuple[int, int]]] = {}
        """By the hash of an anchor, the index of each fingerprint that has it, and its row there."""
        self._add_fingerprints(patterns.fingerprints)
        self._overlaps: dict[str | int, Overlap] = {}
        self._known_bounds: dict[str, list[tuple[int, int]]] = {}
        for fingerprint in self._fingerprints:
            bounds = fingerprint.bounds[0], fingerprint.bounds[-1] - 1
            self._known_bounds.setdefault(str(fingerprint.recording), []).append(bounds)

    def add_rows(self, recording: Recording) -> None:
        """Compare `recording`, which continues the rows that were added under its name."""
        previous = self._overlaps.get(recording.name)
        overlap = self._compare_rows(recording, previous.row_count if previous else 0)
        self._overlaps[recording.name] = previous.append_part(overlap) if previous else overlap
        self._add_fingerprints(overlap.fingerprints)

    def get_overlaps(self, extent: float) -> dict[str | int, Overlap]:
        """Return the overlap of each recording by name. `extent` is that of all added rows."""
        identified = {name for overlap in self._overlaps.values() for name in overlap.sources}
        is_same_log = self._saved.groups and identified >= self._saved.groups.keys()
        if is_same_log and not self._known_bounds and np.isclose(extent, self._patterns.extent, rtol=1e-9):
            return {
                name: replace(overlap, searched=np.array([[0, overlap.row_count]]))
                for name, overlap in self._overlaps.items()
            }
        return self._overlaps

    def _add_fingerprints(self, fingerprints: tuple[Fingerprint, ...]) -> None:
        for fingerprint in fingerprints:
            for row, digest in fingerprint.anchors:
                self._anchors.setdefault(int(digest, 16), []).append((len(self._fingerprints), row))
            self._fingerprints.append(fingerprint)

    def _list_alignments(self, hashes: RowHashes) -> list[tuple[Fingerprint, int]]:
        """Return each fingerprint with the row offset 0, and with each offset at which an anchor recurs."""
        alignments = {(index, 0) for index in range(len(self._fingerprints))}
        for digest, new_row in hashes.locate_windows(np.fromiter(self._anchors, np.uint64)).items():
            alignments.update((index, new_row - row) for index, row in self._anchors[digest])
        return [(self._fingerprints[index], offset) for index, offset in sorted(alignments)]

    def _compare_rows(self, recording: Recording, first_row: int) -> Overlap:
        series, saved, known_bounds = self._series, self._saved, self._known_bounds
        hashes = RowHashes(recording, series.channels, first_row, single_precision=True)
        new_fingerprints = hashes.build_fingerprints()
        searched = np.zeros(len(recording), bool)
        sources: dict[str, int] = {}  # The row offset of each recording that is repeated.
        for fingerprint, offset in self._list_alignments(hashes):
            aligned = fingerprint.shift_rows(offset) if offset else fingerprint
            if (rows := hashes.find_repeated_rows(aligned)) is not None:
                searched |= rows
                sources.setdefault(str(fingerprint.recording), offset)
        # Saved occurrences identify what fingerprints cannot: a short excerpt of a dated recording, values
        # that vary only beyond float32, and the recordings of a catalogue saved without fingerprints.
        needs_occurrences = _is_dated(recording) or hashes.change_counts.sum() < MIN_CHANGE_COUNT
        for name, ranges in saved.key_ranges.items() if new_fingerprints and not searched.all() else ():
            is_candidate = name not in sources and (needs_occurrences or name not in known_bounds)
            if is_candidate and saved.is_reproduced(name, recording, first_row, series, new_fingerprints[0]):
                sources[name] = 0
                keys = hashes.keys[recording.clock.rows]
                bounds = known_bounds.get(name) or [
                    _estimate_bounds(self._patterns, ranges, recording, keys, series)
                ]
                searched |= _find_keys_within(hashes.keys, np.array(bounds))
        counted = np.zeros(len(recording), bool)
        for name in sources.keys() & saved.key_ranges.keys():
            counted |= _find_keys_within(hashes.keys, saved.key_ranges[name] + sources[name])
        name = str(recording.name)
        continues_source = sources.get(name) == 0 and (
            name not in known_bounds or min(known_bounds[name])[0] == new_fingerprints[0].bounds[0]
        )
        intervals = find_true_runs(searched), find_true_runs(counted)
        return Overlap(*intervals, len(recording), tuple(sources), continues_source, new_fingerprints)


def _is_dated(recording: Recording) -> bool:
    return recording.times is not None and recording.times.dtype.kind == "M"


def _get_key_ranges(occurrences: Pattern) -> Ints:
    """(k, 2) the keys of the first and the last row of each occurrence."""
    if occurrences.times is None:
        return occurrences.intervals - np.array([0, 1])
    return np.sort(compute_time_keys(occurrences.times), axis=1)


def _find_keys_within(keys: Ints, ranges: Ints) -> Mask:
    starts, ends = np.sort(ranges, axis=0).T
    return starts.searchsorted(keys, "right") > ends.searchsorted(keys)


def _is_reproduced(occurrences: Pattern, recording: Recording, first_row: int, series: Series) -> bool:
    """Whether the recording has the saved level and amplitude at the positions of these occurrences."""
    probes = occurrences.select(np.unique(np.linspace(0, len(occurrences) - 1, _MAX_PROBE_COUNT).astype(int)))
    if (probes.times is None) != (recording.times is None):
        return False
    if recording.times is None:
        intervals, shift = probes.intervals - first_row, -float(first_row)
    else:
        keys = compute_time_keys(recording.times[recording.clock.rows])
        intervals = keys.searchsorted(_get_key_ranges(probes)).clip(max=len(keys) - 1) + np.array([0, 1])
        step = series.step or 1.0
        offsets = recording.clock.positions[intervals[:, 0]] - probes.maps[:, 0]
        # Only a recording that starts at another row has another origin.
        is_aligned = (recording.clock.rows[intervals[:, 0]] + first_row == probes.intervals[:, 0]).any()
        shift = 0.0 if is_aligned else float(np.round(np.median(offsets) / step) * step)
    if not _has_similar_levels(probes, recording, intervals):
        return False
    grid = as_series(Log((recording,)), channels=series.channels, step=series.step)
    moved = replace(probes, recordings=np.full(len(probes), recording.name), maps=probes.maps + shift)
    rows, maps = Timeline(grid).map_to_grid(moved)
    if len(rows) < len(probes):
        return False
    measured = describe_occurrences(grid, maps, probes.template, list(range(len(grid.channels))))
    tolerance: Floats = 1e-6 * probes.amplitude + 1e-14 * np.abs(probes.level)
    errors = np.abs([measured.level - probes.level, measured.amplitude - probes.amplitude])
    return bool((errors <= tolerance).all())


def _has_similar_levels(probes: Pattern, recording: Recording, intervals: Ints) -> bool:
    """A prefilter on the raw rows, which saves resampling a recording with other content."""
    index = probes.columns.index(probes.channels[0])
    column = recording.column(probes.channels[0])
    for (start, stop), level, amplitude in zip(intervals, probes.level, probes.amplitude, strict=True):
        values = column[recording.clock.rows[start:stop]]
        values = values[np.isfinite(values)]
        if not len(values) or abs(values.mean() - level[index]) > amplitude[index] / 2:
            return False
    return True


def _estimate_bounds(
    patterns: Patterns, ranges: Ints, recording: Recording, keys: Ints, series: Series
) -> tuple[int, int]:
    """The first and last searched key of a recording of which only the occurrences, `ranges`, are saved.

    `keys` are those of `recording`, in the order of time. Beyond the first and the last occurrence, an end
    of `recording` counts as searched if it is within twice the longest distance between occurrences. In a
    catalogue of one recording, `extent` gives the end.
    """
    clock, starts = recording.clock, np.sort(ranges[:, 0])
    first, last = int(starts[0]), int(ranges.max())
    margin = 2 * int(np.diff(np.r_[min(keys[0], first), starts, last]).max())
    if not _is_dated(recording) or first - keys[0] <= margin:
        first = min(first, int(keys[0]))
    if len(patterns.searched) == 1 and first == keys[0]:
        row_count = int(clock.positions.searchsorted(patterns.extent - (series.step or 1.0) / 2))
        return first, max(last, int(keys[max(row_count - 1, 0)]))
    return first, max(last, int(keys[-1])) if keys[-1] - last <= margin else last
