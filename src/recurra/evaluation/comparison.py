"""Run methods and grids of their options on labelled series (section 5 of the patterns paper)."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from recurra.data.recording import Log, Recording
from recurra.datasets.generation import Generated, generate
from recurra.discovery import MIN_PATTERN_LENGTH, discover
from recurra.errors import InputError, check_flag
from recurra.evaluation.comparison_result import Comparison, Trial
from recurra.evaluation.labels import Labels, as_labels, find_recording_indices
from recurra.evaluation.scoring import score
from recurra.io.conversion import as_log
from recurra.io.opening import open_data
from recurra.methods.registry import METHODS, complete_options
from recurra.runtime.executor import ExecutionContext

Grid = dict[str, list[Any]]

DEFAULT_SERIES_COUNT = 10
MAX_RUNS = 100_000
_SYMBOLIC_GRID: Grid = {"reduction": [True, False], "bins": [4, 6, 8, 12, 16, 24]}
SWEEPS: dict[str, Grid] = {
    "dtw": {"warp_cost": [0.2, 0.5], "min_similarity": [0.5, 0.7], "merge_similarity": [0.3, 0.5, 0.7]},
    "matrix-profile": {"normalize": [True, False], "max_distance": [0.1, 0.2, 0.4, 0.6]},
    "enumeration": _SYMBOLIC_GRID,
    "sequitur": _SYMBOLIC_GRID,
}
"""The options that the paper varies in its Figures 15 to 17."""

_LIMIT_NAMES = ("min_length", "max_length", "max_patterns")
_HINT_MARGIN = 1.25  # The hinted length range extends this factor beyond the labelled lengths.
_WARM_UP_ROWS = 4000


@dataclass(frozen=True, eq=False)
class _LabeledLog:
    log: Log
    truth: Labels


@dataclass(frozen=True, eq=False)
class _TrialTask:
    case: _LabeledLog
    series_number: int
    method: str
    options: dict[str, Any]
    common_options: dict[str, Any]
    warm_up: bool


def compare(
    data: Any = None,
    truth: Any = None,
    methods: str | Iterable[str] | Mapping[str, Mapping[str, Any]] | None = None,
    *,
    sweep: bool | None = None,
    hints: bool = True,
    min_length: int | str | None = None,
    max_length: int | str | None = None,
    max_patterns: int | None = None,
    threads: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> Comparison:
    """Run each method with each setting on each series, one run at a time, and score and time it.

    Parameters
    ----------
    data : list of Generated, or any input of `discover`, optional
        By default ten `packed` series; with every method and sweep, that takes 10 to 20 minutes.
    truth : any labels that `score` accepts, optional
        Required unless `data` comes from `generate`.
    methods : str, list of str or mapping, optional
        Method names, by default all, or a grid for each: `{"sequitur": {"bins": [8, 12]}}`. Every
        combination is run.
    sweep : bool, optional
        Give a method without a grid the one that the paper varies. On by default if neither `methods`
        nor `truth` is given.
    hints : bool
        Unless a length limit is given, search from 0.8 times the shortest labelled occurrence to 1.25
        times the longest.
    min_length, max_length : int or str, optional
        Limits in samples, or durations such as "5s", for every run.
    max_patterns : int, optional
        The maximum number of patterns for every run.
    threads : int, optional
        Threads per run. By default all cores, or one with a `client`.
    client : dask.distributed.Client, optional
        Its workers each take one run at a time.
    progress : bool, optional
        Whether to show a progress bar.

    Returns
    -------
    Comparison
        The score and the wall time in seconds of every run.
    """
    sweep = methods is None and truth is None if sweep is None else check_flag(sweep, "sweep")
    grids, notes = _build_grids(methods, sweep)
    hints = check_flag(hints, "hints") and min_length is None and max_length is None
    cases = _load_cases(data, truth)
    run_count = len(cases) * sum(
        np.prod([float(len(values)) for values in grid.values()]) for grid in grids.values()
    )
    if run_count > MAX_RUNS:
        raise InputError(
            f"the grids make {run_count:,.0f} runs, and the limit is {MAX_RUNS:,}; try fewer values"
        )
    settings = [
        (method, dict(zip(grid, values, strict=True)))
        for method, grid in grids.items()
        for values in product(*grid.values())
    ]
    limits = dict(zip(_LIMIT_NAMES, (min_length, max_length, max_patterns), strict=True))
    common_options: dict[str, Any] = {name: value for name, value in limits.items() if value is not None}
    common_options |= {"threads": 1 if threads is None and client is not None else threads, "progress": False}
    tasks = []
    for number, case in enumerate(cases, 1):
        common = (_infer_length_hints(case.truth) if hints else {}) | common_options
        warm_up = number == 1 or client is not None  # Any worker may get any run, so each must be warm.
        tasks += [_TrialTask(case, number, method, options, common, warm_up) for method, options in settings]
    with ExecutionContext(1, progress, client) as context:
        trials = list(context.map(_run_trial, tasks, label="Comparing"))
    if hints:
        notes.append("The methods were told the range of lengths, from the labels.")
    return Comparison(tuple(trials), grids, tuple(sum(map(len, case.log)) for case in cases), tuple(notes))


def _run_trial(task: _TrialTask) -> Trial:
    arguments = task.common_options | task.options
    if task.warm_up:
        _run_warm_up(task.case.log[0], task.method, arguments)
    start_time = time.perf_counter()
    patterns = discover(task.case.log, task.method, **arguments)
    seconds = time.perf_counter() - start_time
    return Trial(task.method, task.options, task.series_number, seconds, score(patterns, task.case.truth))


def _build_grids(methods: Any, sweep: bool) -> tuple[dict[str, Grid], list[str]]:
    notes = []
    if methods is None:
        methods = [name for name, method in METHODS.items() if method.is_available]
        if len(methods) < len(METHODS):
            notes.append("The autoencoder was left out: it needs the extra recurra[torch].")
    if not isinstance(methods, Iterable):
        raise InputError(f"methods is {methods!r}; give names from {', '.join(METHODS)}")
    if not isinstance(methods, Mapping):
        methods = {method: {} for method in ([methods] if isinstance(methods, str) else methods)}
    if not methods:
        raise InputError(f"methods is empty; choose from {', '.join(METHODS)}")
    grids = {}
    for method, options in methods.items():
        if not isinstance(options, Mapping):
            raise InputError(f"the grid of {method} is {options!r}; map each option to a list of its values")
        complete_options(method, {name: None for name in options if name not in _LIMIT_NAMES})
        grid = {name: _list_grid_values(values, name) for name, values in options.items()}
        grids[method] = grid or (SWEEPS.get(method, {}) if sweep else {})
    return grids, notes


def _list_grid_values(values: Any, name: str) -> list[Any]:
    """The distinct values of one option."""
    candidates = values.tolist() if isinstance(values, np.ndarray | np.generic) else values
    candidates = list(candidates) if isinstance(candidates, list | tuple | range) else [candidates]
    if not candidates:
        raise InputError(f"the grid has no values for {name}; give at least one")
    return [value for index, value in enumerate(candidates) if value not in candidates[:index]]


def _load_cases(data: Any, truth: Any) -> list[_LabeledLog]:
    if truth is not None:
        if data is None:
            raise InputError("truth was given without data; give both, or neither for generated series")
        return [_check_labels(_LabeledLog(as_log(open_data(data)), as_labels(truth, "truth")))]
    if data is None:
        data = [generate(seed=seed) for seed in range(DEFAULT_SERIES_COUNT)]
    series = data if isinstance(data, list | tuple) else [data]
    if not series or not all(isinstance(item, Generated) for item in series):
        raise InputError("the data has no labels; give them as truth, or leave out data for generated series")
    return [_check_labels(_LabeledLog(as_log(item.values), as_labels(item, "truth"))) for item in series]


def _check_labels(case: _LabeledLog) -> _LabeledLog:
    """Return `case`, or raise `InputError` if its labels do not fit its data."""
    truth, names = case.truth, [str(recording.name) for recording in case.log]
    if not truth.names:
        raise InputError("the labels hold no pattern, so there is nothing to find; give at least one")
    indices = find_recording_indices(truth, names, "truth")
    if (indices < 0).any():
        unknown = str(np.asarray(truth.recordings)[indices.argmin()])
        raise InputError(
            f"the labels name the recording {unknown!r}, which the data lacks; it has {names[0]!r}"
        )
    rows = np.array([len(recording) for recording in case.log])[indices]
    if (out_of_bounds := truth.intervals[:, 1] > rows).any():
        raise InputError(
            f"a label stops at row {truth.intervals[out_of_bounds][0, 1]}, "
            f"in a recording of {rows[out_of_bounds][0]} rows; "
            "count each recording's rows from 0"
        )
    return case


def _infer_length_hints(truth: Labels) -> dict[str, int]:
    """Return `min_length` and `max_length` that enclose the labelled lengths, with a margin."""
    lengths = np.diff(truth.intervals)
    return {
        "min_length": max(MIN_PATTERN_LENGTH, int(lengths.min() / _HINT_MARGIN)),
        "max_length": max(MIN_PATTERN_LENGTH, int(lengths.max() * _HINT_MARGIN)),
    }


def _run_warm_up(recording: Recording, method: str, options: dict[str, Any]) -> None:
    """Run on the first rows, so that no timed run imports or compiles."""
    rows = slice(_WARM_UP_ROWS)
    times = None if recording.times is None else recording.times[rows]
    with suppress(InputError):  # Those rows may be empty; a bad option is refused by the run that follows.
        discover(Recording(recording.values[rows], recording.channels, times=times), method, **options)
