"""Extend a catalogue of patterns with new recordings."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from recurra.arrays import Ints, group_indices
from recurra.blockwise.intervals import build_display_log
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.recording import Log
from recurra.data.series import Series
from recurra.discovery import search_log
from recurra.errors import InputError
from recurra.formatting import format_list
from recurra.io.conversion import as_series
from recurra.io.lazy_log import LazyLog, build_metadata_log
from recurra.io.opening import open_data
from recurra.kernels.intervals import compute_covered_lengths
from recurra.kernels.time_maps import interpolate_maps
from recurra.matching import build_series_for_patterns, match_patterns
from recurra.methods.contract import SearchRequest
from recurra.methods.events.definition import read_definition
from recurra.methods.events.measurement import add_missing_pattern
from recurra.methods.registry import DEFAULT_METHOD, METHODS, complete_options, get_method
from recurra.results.matches import Matches
from recurra.results.occurrences import Occurrences
from recurra.results.overlap import Overlap, OverlapFinder
from recurra.results.patterns import Pattern, Patterns
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import Memory

_MIN_NEW_FRACTION = 0.1
"""An occurrence with a smaller fraction of new rows could have been found by the earlier search."""


def extend(
    patterns: Patterns,
    data: Any,
    *,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    progress: bool | None = None,
) -> Patterns:
    """Extend a catalogue with new recordings. The old recordings are not needed.

    Known patterns keep their numbers, names and templates, and gain the new occurrences. The rest of the
    new data is searched with the catalogue's method and settings, and what recurs there is appended under
    new numbers; dropped patterns do not come back. Rows that the catalogue has searched before, under
    any name, are skipped and named in the notes. The result of `find_events` only gains events.

    Parameters
    ----------
    patterns : Patterns
        What `discover`, `extend` or `load` returned. It is not modified.
    data
        As for `discover`.
    threads, client, memory, progress
        As for `discover`.

    Returns
    -------
    Patterns
        The catalogue of the old and the new recordings.
    """
    if not isinstance(patterns, Patterns):
        raise InputError(
            f"patterns has type {type(patterns).__name__}; give the result of discover, extend or load"
        )
    with ExecutionContext(threads, progress, client, memory) as context:
        log = _renumber_recordings(open_data(data, threads, progress, client, memory), patterns.searched)
        can_split = bool(get_method(_get_method_name(patterns)).block_module)
        executor = BlockExecutor(log, context, can_split=can_split)
        patterns = add_missing_pattern(executor, patterns)
        known = replace(patterns, patterns=patterns.patterns + patterns.dropped)
        series = (
            build_series_for_patterns(executor.sample, list(known))
            if known
            else executor.build_sample_series()
        )
        if known and (known[0].step is None) != (series.step is None):
            raise InputError(
                "only one of the catalogue and the data has times; give data like the catalogue's"
            )
        overlaps = _find_overlaps(executor, series, patterns)
        notes = (*series.log.notes, *_describe_overlaps(overlaps))
        is_new = [not overlap.is_complete for overlap in overlaps.values()]
        if not any(is_new):
            return replace(patterns, log=patterns.log or series.log, notes=notes)
        if not all(is_new):
            overlaps = dict(compress(overlaps.items(), is_new))
            log = _select_recordings(executor.log if executor.is_split else series.log, is_new)
            executor = BlockExecutor(log, context, can_split=can_split)
            series = as_series(executor.sample, channels=series.channels, step=series.step)
        new_names = _list_new_names(patterns, overlaps)
        matches = match_patterns(executor, series, known)
        searched = [overlap.searched for overlap in overlaps.values()]
        extent = (
            _measure_extent(executor.exclude_rows(searched), series)
            if any(map(len, searched))
            else matches.extent
        )
        residual = executor.exclude_rows(_add_matched_rows(executor, searched, matches))
        discovered = _discover_new_patterns(patterns, residual, series)
        display_log = (
            build_display_log(executor, series, [*matches, *discovered]) if discovered else matches.log
        )
    added = [_select_new_occurrences(patterns, replace(each, log=display_log), overlaps) for each in matches]
    appended = (_append_occurrences(*pair, executor) for pair in zip(patterns, added, strict=False))
    new = [replace(pattern, number=number) for number, pattern in enumerate(discovered, patterns.next_number)]
    return replace(
        patterns,
        patterns=(*appended, *new),
        settings=discovered.settings,
        log=display_log,
        searched=(*patterns.searched, *new_names),
        fingerprints=sum((overlap.fingerprints for overlap in overlaps.values()), patterns.fingerprints),
        extent=patterns.extent + extent,
        notes=(*notes, *discovered.notes),
    )


def _get_method_name(patterns: Patterns) -> str:
    """The catalogue that `match` saves for a shape comes from no discovery method."""
    return patterns.method if patterns.method in METHODS else DEFAULT_METHOD


def _find_overlaps(executor: BlockExecutor, series: Series, patterns: Patterns) -> dict[str | int, Overlap]:
    """Compare the blocks one by one, in order, since a recording may also repeat an earlier new one."""
    finder, extent = OverlapFinder(patterns, series), 0.0
    blocks = executor.plan_blocks(series)
    with executor.context.track_progress("Hashing", len(blocks)) as advance:
        for block in blocks:
            block_series = block.load_series(log := block.load_log())
            extent += block.compute_owned_extent(block_series) if block_series else 0.0
            for _, recording in block.slice_owned_rows(block_series.log if block_series else log):
                finder.add_rows(recording if block_series else recording.with_channels(series.channels))
            advance(1)
    return finder.get_overlaps(extent)


def _measure_extent(executor: BlockExecutor, series: Series) -> float:
    blocks = executor.plan_blocks(series)
    return sum(executor.map_blocks(_measure_block_extent, blocks, [None] * len(blocks), label="Measuring"))


def _measure_block_extent(block: Block, _input: None, _context: ExecutionContext) -> float:
    series = block.load_series()
    # A block whose rows are all excluded keeps one sample.
    return block.compute_owned_extent(series) if series and series.valid.sum() > 1 else 0.0


def _add_matched_rows(executor: BlockExecutor, intervals: list[Ints], matches: Matches) -> list[Ints]:
    """Return the row `intervals` of each recording, with those of its `matches` appended."""
    parts = [[each] for each in intervals]
    for occurrences in matches:
        for index, rows in group_indices(executor.find_recording_indices(occurrences.recordings)):
            parts[index].append(occurrences.intervals[rows])
    return [np.concatenate(each) for each in parts]


def _discover_new_patterns(patterns: Patterns, executor: BlockExecutor, series: Series) -> Patterns:
    """Search the executor's log with the catalogue's settings. The result has the updated settings."""
    settings, known = patterns.settings, patterns.patterns + patterns.dropped
    method = _get_method_name(patterns)
    if read_definition(settings) is not None:  # Conditions define one pattern, which was matched already.
        return replace(patterns, patterns=(), notes=())
    max_patterns = settings.get("max_patterns")
    if max_patterns is not None and len(patterns) >= max_patterns:
        note = f"No new pattern was sought: the catalogue has its max_patterns of {max_patterns}."
        return replace(patterns, patterns=(), notes=(note,))
    if settings.get("model") is not None:
        note = "No new pattern was sought: the catalogue comes from a model that was trained already."
        return replace(patterns, patterns=(), notes=(note,))
    # Values that were inferred from data without any pattern say nothing about the new data.
    reset = {
        name
        for name in patterns.inferred_settings
        if not known or name == get_method(method).size_dependent_setting
    }
    kept = {name: value for name, value in settings.items() if name not in reset and name != "device"}
    options = {name: kept.get(name, default) for name, default in complete_options(method, {}).items()}
    if known and "normalize" in options:
        options["normalize"] = known[0].normalize
    if settings.get("device") == "cpu" and "device" not in patterns.inferred_settings:
        options["device"] = "cpu"  # Any other device may be missing on this machine.
    remaining_count = None if max_patterns is None else max_patterns - len(patterns)
    lengths = kept.get("min_length"), kept.get("max_length")
    result = search_log(
        executor, method, SearchRequest(series, *lengths, remaining_count, executor.context), options
    )
    searched_with = {"min_length": lengths[0], "max_length": lengths[1], **options, **result.settings}
    updated: dict[str, Any] = {
        name: searched_with[name] for name in reset if result.patterns and name in searched_with
    }
    if known and "max_length" in updated:
        updated["max_length"] = max(updated["max_length"], settings["max_length"])
    return replace(patterns, patterns=result.patterns, settings={**settings, **updated}, notes=())


def _select_new_occurrences(
    patterns: Patterns, found: Occurrences, overlaps: dict[str | int, Overlap]
) -> Occurrences:
    """Select the occurrences that the catalogue lacks, within the length limits that the user set."""
    min_length, max_length = (
        None if name in patterns.inferred_settings else patterns.settings.get(name)
        for name in ("min_length", "max_length")
    )
    lengths = (found.stretch * len(found.template)).round()
    keep = (lengths >= (min_length or 0)) & (lengths <= (max_length or np.inf))
    names, labels = np.unique(found.recordings, return_inverse=True)
    for label, rows in group_indices(labels):
        overlap, intervals = overlaps[names[label].item()], found.intervals[rows]
        row_counts = np.diff(intervals)[:, 0]
        if len(overlap.searched):
            keep[rows] &= (
                1 - compute_covered_lengths(intervals, overlap.searched) / row_counts >= _MIN_NEW_FRACTION
            )
        if len(overlap.counted):
            keep[rows] &= compute_covered_lengths(intervals, overlap.counted) < 0.5 * row_counts
    return found.select(keep)


def _describe_overlaps(overlaps: dict[str | int, Overlap]) -> list[str]:
    descriptions = [
        ("" if overlap.is_complete else f"{overlap.searched_count:,} rows of ")
        + f"recording {name!r}"
        + (f" (searched as {format_list(overlap.sources, max_count=3)})" if overlap.sources else "")
        for name, overlap in overlaps.items()
        if overlap.searched_count
    ]
    return [f"Skipped data that was searched before: {format_list(descriptions)}."] if descriptions else []


def _renumber_recordings(log: Log | LazyLog, searched: Sequence[str | int]) -> Log | LazyLog:
    """If recordings are named by their position in a list, continue the catalogue's numbering."""
    if isinstance(log, LazyLog) or not all(isinstance(each.name, int) and not each.labels for each in log):
        return log
    first = 1 + max((int(name) for name in searched if str(name).isdecimal()), default=-1)
    return replace(log, recordings=tuple(replace(each, name=name) for name, each in enumerate(log, first)))


def _select_recordings(log: Log | LazyLog, is_selected: Sequence[bool]) -> Log | LazyLog:
    metadata = build_metadata_log(log)
    metadata = replace(metadata, recordings=tuple(compress(metadata, is_selected)))
    if isinstance(log, LazyLog):
        return replace(log, outline=metadata, segments=tuple(compress(log.segments, is_selected)))
    return metadata


def _list_new_names(patterns: Patterns, overlaps: dict[str | int, Overlap]) -> list[str | int]:
    """The names to add to `searched`. A name that is in use is refused, unless that recording has grown."""
    existing_names = set(map(str, patterns.searched))
    for name, overlap in overlaps.items():
        if str(name) in existing_names and not overlap.continues_source:
            raise InputError(
                f"the catalogue already holds a recording {name!r} with other rows; rename it, or omit it"
            )
    return [name for name in overlaps if str(name) not in existing_names]


def _append_occurrences(pattern: Pattern, found: Occurrences, executor: BlockExecutor) -> Pattern:
    """Return `pattern` with the occurrences `found` appended, in the order of the executor's log."""
    found = found.select(
        np.lexsort((found.intervals[:, 0], executor.find_recording_indices(found.recordings)))
    )
    if pattern.times is not None and found.times is not None and pattern.times.dtype != found.times.dtype:
        raise InputError("only one of the catalogue and the data has dates; give data like the catalogue's")
    knots = np.linspace(0, 1, max(pattern.maps.shape[1], found.maps.shape[1]))
    parts = [replace(part, maps=interpolate_maps(part.maps, knots)) for part in (pattern, found)]
    rows: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in pattern.ROW_FIELDS
        if getattr(pattern, name) is not None
    }
    return replace(pattern, log=found.log, **rows)
