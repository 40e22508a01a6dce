"""`discover`: find the recurring patterns of a log."""

from dataclasses import replace
from typing import Any

from recurra.blockwise.map_reduce import BlockExecutor
from recurra.blockwise.partition import Block
from recurra.data.fingerprints import Fingerprint, RowHashes
from recurra.data.series import Series
from recurra.errors import check_int
from recurra.io.paths import PathLike
from recurra.methods.contract import DiscoveryResult, SearchRequest, SearchResult
from recurra.methods.lengths import check_length_limits
from recurra.methods.registry import (
    DEFAULT_METHOD,
    complete_options,
    get_method,
    load_block_search_function,
    load_search_function,
)
from recurra.results.describe import describe_pattern
from recurra.results.patterns import Patterns
from recurra.runtime.executor import ExecutionContext
from recurra.runtime.memory import Memory

MIN_PATTERN_LENGTH = 4
"""In samples, for every method."""


def discover(
    data: Any,
    method: str = DEFAULT_METHOD,
    *,
    min_length: int | str | None = None,
    max_length: int | str | None = None,
    max_patterns: int | None = None,
    threads: int | None = None,
    client: Any = None,
    memory: Memory = None,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Patterns:
    """Find recurring patterns, best first.

    Parameters
    ----------
    data
        An array (n,) or (n, channels), a pandas or polars object, what `read` returns, or a list of these;
        or paths, as for `read`. No occurrence crosses a long gap or the end of a recording.
    method : str
        "elastic", "dtw", "enumeration", "sequitur", "matrix-profile" or "autoencoder".
    min_length, max_length : int or str, optional
        Samples, or durations such as "90s" if the data has times. By default the method infers them.
    max_patterns : int, optional
        The maximum number of patterns. The default method returns all that are significant, perhaps none.
    threads : int, optional
        The number of threads; by default one for each core.
    client : dask.distributed.Client, optional
        A cluster to work on. The default method distributes the blocks of a large log over it.
    memory : int, float or str, optional
        The memory budget in bytes, or a size such as "4GB"; by default half of the machine's memory.
    checkpoint : path, optional
        A directory that stores the finished blocks of a large log, from which a later call resumes.
        Neither this nor `threads`, `client` or `memory` changes the result.
    progress : bool, optional
        Whether to report slow steps on standard error; by default only on a terminal or in a notebook.
    **options
        Those of the method. The default method has `normalize=False`, which keeps level and amplitude.

    Returns
    -------
    Patterns
        Each with its template, and its occurrences as `[start, stop)` in rows of their recordings.
    """
    options = complete_options(method, options)
    max_patterns = None if max_patterns is None else check_int(max_patterns, "max_patterns")
    with ExecutionContext(threads, progress, client, memory, checkpoint) as context:
        executor = BlockExecutor.from_data(data, context, can_split=bool(get_method(method).block_module))
        series = executor.build_sample_series()
        lengths = check_length_limits(series, min_length, max_length, MIN_PATTERN_LENGTH)
        request = SearchRequest(series, *lengths, max_patterns, context)
        result = search_log(executor, method, request, options)
        fingerprints = compute_fingerprints(executor, series.channels)
    requested = {"min_length": lengths[0], "max_length": lengths[1], "max_patterns": max_patterns} | options
    settings = requested | result.settings
    return Patterns(
        patterns=result.patterns,
        method=method,
        settings=settings,
        units=series.log.units,
        unused=series.unused,
        extent=result.extent,
        notes=result.log.notes + result.notes,
        log=result.log,
        model=result.model,
        searched=tuple(recording.name for recording in executor.metadata),
        fingerprints=fingerprints,
        inferred_settings=tuple(
            name for name, value in requested.items() if value is None and settings[name] is not None
        ),
    )


def search_log(
    executor: BlockExecutor, method: str, request: SearchRequest, options: dict[str, Any]
) -> DiscoveryResult:
    """Run a method on the executor's log. `request.series` is its sample on the grid."""
    if executor.is_split:  # Only several blocks have candidates to merge and to match again.
        result: DiscoveryResult = load_block_search_function(method)(executor, request, **options)
        return result
    [block] = executor.plan_blocks(request.series)
    return search_series(method, replace(request, series=block.exclude_rows(request.series)), options)


def search_series(method: str, request: SearchRequest, options: dict[str, Any]) -> DiscoveryResult:
    """Run a method on one series, with validated arguments, and describe the patterns that it finds."""
    series, context, capabilities = request.series, request.context, get_method(method)
    limits = request.min_length, request.max_length, request.max_patterns
    required_bytes = capabilities.memory_cost.estimate_bytes(*series.values.shape)
    if capabilities.distributes_tasks:
        context.count_slots(required_bytes)  # Raises if the memory budget is too small.
        result = _run_method(series, method, options, limits, context)
    else:
        result = context.run_in_one_process(
            _run_method, series, method, options, limits, required_bytes=required_bytes
        )
    notes = result.notes
    if not result.patterns and not notes:
        notes = (_explain_empty_result(series, result.settings.get("min_length", request.min_length)),)
    normalize = bool((options | result.settings).get("normalize", False))
    patterns = tuple(
        describe_pattern(series, number, **vars(raw_pattern), normalize=normalize)
        for number, raw_pattern in enumerate(result.patterns[: request.max_patterns], 1)
    )
    return DiscoveryResult(patterns, result.settings, notes, series.extent, series.log, result.model)


def _run_method(
    series: Series,
    method: str,
    options: dict[str, Any],
    limits: tuple[int | None, int | None, int | None],
    context: ExecutionContext,
) -> SearchResult:
    return load_search_function(method)(SearchRequest(series, *limits, context), **options)


def _explain_empty_result(series: Series, min_length: int | None) -> str:
    length = max(min_length or 0, MIN_PATTERN_LENGTH)
    if ((series.valid_segments[:, 1] - series.valid_segments[:, 0]) // length).sum() < 2:
        return f"The data is too short for two unbroken occurrences of {length} samples."
    return "Nothing recurs."


def compute_fingerprints(executor: BlockExecutor, channels: tuple[str, ...]) -> tuple[Fingerprint, ...]:
    """Hash `channels` in every row of the log, so that `extend` recognises the rows."""
    blocks = executor.plan_blocks(None)
    parts = executor.map_blocks(
        _hash_block, blocks, [channels] * len(blocks), label="Hashing", resumable=False
    )
    return tuple(fingerprint for part in parts for fingerprint in part)


def _hash_block(block: Block, channels: tuple[str, ...], _: ExecutionContext) -> list[Fingerprint]:
    """Return the fingerprints of the rows that a block owns."""
    fingerprints: list[Fingerprint] = []
    for row_range, owned in block.slice_owned_rows(block.load_log()):
        hashes = RowHashes(owned, channels, row_range.owned_start, single_precision=True)
        fingerprints += hashes.build_fingerprints()
    return fingerprints
