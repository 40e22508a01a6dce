"""Exclude the recordings of a log that are exact copies of an earlier one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from recurra.data.fingerprints import MIN_CHANGE_COUNT, MODULUS, ROW_BASE, RowHashes
from recurra.data.recording import Log, Recording
from recurra.formatting import format_count, format_list


class Checksum(NamedTuple):
    """The sum of the row hashes of some rows and channels, and the number of value changes in them."""

    digest: int
    change_count: int

    def shift_rows(self, row_count: int) -> Checksum:
        """The checksum of the same rows without times, `row_count` rows later in their recording."""
        return self._replace(digest=self.digest * pow(ROW_BASE, row_count, MODULUS) % MODULUS)


def compute_checksum(recording: Recording, channels: Sequence[str]) -> Checksum:
    """The checksum of these channels."""
    rows = RowHashes(recording, channels)
    return Checksum(int(rows.hashes.sum()), int(rows.change_counts.sum()))


def add_checksums(checksums: Iterable[Checksum]) -> Checksum:
    """The checksum of the union of disjoint rows or channels."""
    digests, change_counts = zip(Checksum(0, 0), *checksums, strict=True)
    return Checksum(sum(digests) % MODULUS, sum(change_counts))


def drop_duplicates(log: Log) -> Log:
    """The log without its duplicate recordings, which a note names."""
    if len(log) < 2:
        return log
    # Only recordings that agree in length and in a few values are hashed in full.
    samples = [(len(each), (each.values[:: len(each) // 8 + 1] + 0.0).tobytes()) for each in log]
    counts = Counter(samples)
    checksums = [
        compute_checksum(recording, log.channels) if counts[sample] > 1 else Checksum(0, 0)
        for recording, sample in zip(log, samples, strict=True)
    ]
    return select_distinct(log, [len(recording) for recording in log], checksums)[0]


def select_distinct(
    log: Log, row_counts: Sequence[int], checksums: Sequence[Checksum]
) -> tuple[Log, list[int]]:
    """Keep the first recording of each row count and checksum. Returns the log and the kept indices."""
    originals: dict[tuple[int, int], int] = {}
    kept, descriptions = [], []
    for index, (row_count, checksum) in enumerate(zip(row_counts, checksums, strict=True)):
        is_distinctive = checksum.change_count >= MIN_CHANGE_COUNT
        original = originals.setdefault((row_count, checksum.digest), index) if is_distinctive else index
        if original == index:
            kept.append(index)
        else:
            descriptions.append(f"{log[index].name!r} (same data as {log[original].name!r})")
    if not descriptions:
        return log, kept
    note = f"Skipped {format_count(len(descriptions), 'duplicate recording')}: {format_list(descriptions)}."
    return replace(log, recordings=tuple(log[index] for index in kept), notes=(*log.notes, note)), kept
