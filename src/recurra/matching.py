"""Find known patterns, or a shape of the user's own, in other data."""

from dataclasses import replace
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from recurra.blockwise.intervals import build_display_log
from recurra.blockwise.map_reduce import BlockExecutor
from recurra.data.recording import Log, is_unnamed
from recurra.data.series import Series
from recurra.errors import InputError, check_flag
from recurra.io.conversion import as_log, as_series
from recurra.io.paths import PathLike
from recurra.methods.elastic.matching import MatchQuery
from recurra.methods.elastic_blocks.matching import BlockMatches, build_match_query, match_blocks
from recurra.methods.events.measurement import add_missing_pattern
from recurra.results.matches import Matches
from recurra.results.occurrences import Occurrences
from recurra.results.patterns import Pattern, Patterns, as_patterns
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import Memory

_MIN_SHAPE_LENGTH = 3


class _MatchOptions(TypedDict, total=False):
    normalize: bool | None
    threads: int | None
    client: Any
    memory: Memory
    checkpoint: PathLike | None
    progress: bool | None


@overload
def match(data: Any, target: Patterns, **options: Unpack[_MatchOptions]) -> Matches: ...
@overload
def match(data: Any, target: Any, **options: Unpack[_MatchOptions]) -> Occurrences: ...
def match(
    data: Any,
    target: Any,
    *,
    normalize: bool | None = None,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
) -> Occurrences | Matches:
    """Find the disjoint occurrences of a pattern or a shape, best first. It needs no threshold.

    Parameters
    ----------
    data
        As for `discover`.
    target
        One pattern; `Patterns`, or a list of patterns; or a shape, in any container that `data` may have.
        An interval that fits two patterns goes to the better. Occurrences may be warped as in `discover`.
        The result of `find_events` is matched by its conditions, and ranked by fit.
    normalize : bool, optional
        Whether level and amplitude are free. By default they are, unless the pattern was found with
        `normalize=False`.
    threads, client, memory, checkpoint, progress
        As for `discover`.

    Returns
    -------
    Occurrences or Matches
        Intervals `[start, stop)` in rows of their recordings, by descending gain in code length. For
        `Patterns` or a list, `Matches` holds one `Occurrences` for each pattern, in order.

    Examples
    --------
    >>> walk = np.random.default_rng(0).normal(size=2000).cumsum()
    >>> walk[1500:1600] = 3 * walk[200:300] + 50
    >>> sorted(match(walk, walk[200:300]).intervals.tolist())
    [[200, 300], [1500, 1600]]
    """
    normalize = None if normalize is None else check_flag(normalize, "normalize")
    if isinstance(target, list | tuple) and target and (catalogue := as_patterns(target)):
        target = catalogue
    with ExecutionContext(threads, progress, client, memory, checkpoint) as context:
        executor = BlockExecutor.from_data(data, context)
        if not isinstance(target, Patterns | Pattern):
            series, query = _build_shape_query(executor.sample, target, normalize is not False)
            return _run_queries(executor, series, [query])[0][0]
        if isinstance(target, Patterns):
            target = add_missing_pattern(executor, target)
        patterns = list(target) if isinstance(target, Patterns) else [target]
        series = build_series_for_patterns(executor.sample, patterns)
        if isinstance(target, Pattern):
            occurrences = _run_queries(executor, series, [build_match_query(target, normalize)])[0][0]
            return _attach_query(occurrences, target)
        matches = match_patterns(executor, series, target, normalize)
        return replace(matches, occurrences=tuple(map(_attach_query, matches, target, strict=True)))


def _attach_query(occurrences: Occurrences, pattern: Pattern) -> Occurrences:
    return replace(occurrences, query=replace(pattern, log=None))


def match_patterns(
    executor: BlockExecutor, series: Series, patterns: Patterns, normalize: bool | None = None
) -> Matches:
    """Match a catalogue. `series` is the executor's sample on the grid of the patterns."""
    occurrences, log, matches = _run_queries(
        executor, series, [build_match_query(each, normalize) for each in patterns]
    )
    return Matches(occurrences, patterns, log, matches.extent, (*log.notes, *matches.notes))


def _run_queries(
    executor: BlockExecutor, series: Series, queries: list[MatchQuery]
) -> tuple[tuple[Occurrences, ...], Log, BlockMatches]:
    """Return the occurrences of each query with their log for plots, that log, and the plain matches."""
    matches = match_blocks(executor, series, queries)
    log = build_display_log(executor, series, matches.occurrences)
    return tuple(replace(each, log=log) for each in matches.occurrences), log, matches


def build_series_for_patterns(data: Any, patterns: list[Pattern]) -> Series:
    """Resample `data` to the grid of `patterns`. If either has no times, their rates are assumed equal."""
    if len({(pattern.columns, pattern.step) for pattern in patterns}) > 1:
        raise InputError("the patterns differ in channels or rate; match those of each catalogue apart")
    return (
        as_series(data, channels=patterns[0].columns, step=patterns[0].step) if patterns else as_series(data)
    )


def _build_shape_query(data: Any, shape: Any, normalize: bool) -> tuple[Series, MatchQuery]:
    """Return `data` in the channels of `shape`, and `shape` as a query on that grid."""
    try:
        shape_log = as_log(shape)
    except InputError as error:
        raise InputError(f"the shape cannot be used: {error}") from error
    if len(shape_log) > 1:
        raise InputError(f"the shape is {len(shape_log)} recordings; match one shape at a time")
    log = as_log(data)
    has_no_names = is_unnamed(shape_log[0])
    if has_no_names and len(shape_log.channels) != len(log.channels):
        raise InputError(
            f"the shape has {len(shape_log.channels)} channels and the data {len(log.channels)}; "
            "give both the same"
        )
    names = log.channels if has_no_names else shape_log.channels
    varying = [
        name
        for name, column in zip(names, shape_log[0].values.T, strict=True)
        if len(np.unique(column[np.isfinite(column)])) > 1
    ]
    if len(shape_log[0]) < _MIN_SHAPE_LENGTH or not varying:
        raise InputError(
            f"the shape is flat or too short; give {_MIN_SHAPE_LENGTH} samples or more that vary"
        )
    if has_no_names:
        shape_log = as_log(replace(shape_log[0], channels=names))
    series = as_series(
        log, channels=varying if len(varying) < len(names) and log.channels != ("0",) else names
    )
    shape_series = as_series(shape_log, channels=series.channels, step=series.step)
    if len(shape_series.valid_segments) > 1 or len(shape_series) < _MIN_SHAPE_LENGTH:
        raise InputError(
            f"the shape has a gap, or under {_MIN_SHAPE_LENGTH} samples at the data's rate; "
            "choose another interval"
        )
    template = shape_series.values
    levels, amplitudes = template.mean(0, keepdims=True), template.std(0, keepdims=True)
    channels = np.arange(len(series.channels))
    return series, MatchQuery(
        template, channels, normalize, np.array([float(len(template))]), levels, amplitudes
    )
