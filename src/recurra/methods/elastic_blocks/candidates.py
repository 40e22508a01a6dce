"""Candidates: the patterns that single searches propose, and the merging of duplicates among them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

import numpy as np

from recurra.arrays import Floats, Ints, find_segment_indices, mark_covered
from recurra.blockwise.intervals import pad_intervals, select_evenly
from recurra.blockwise.partition import Grid
from recurra.data.recording import Log, Recording
from recurra.data.series import Series
from recurra.io.conversion import as_series
from recurra.methods.contract import SearchRequest, SearchResult
from recurra.methods.elastic import search
from recurra.methods.elastic.matching import match_queries
from recurra.methods.elastic.parameters import PARAMETERS
from recurra.methods.elastic_blocks.matching import build_match_query
from recurra.results.describe import describe_pattern
from recurra.results.patterns import Pattern
from recurra.runtime.executor import ExecutionContext

MAX_CANDIDATES = 2000
SNIPPET_PADDING = 0.75
"""A snippet extends beyond its occurrence by this fraction of the length, at each end."""
_MAX_EXAMPLES, _MAX_STORED_OCCURRENCES = 3, 32


class Candidate(TypedDict):
    """A proposed pattern, as plain data that a checkpoint can store."""

    pattern: dict[str, Any]
    """The fields of a `Pattern`, with a sample of its occurrences."""
    examples: list[Floats]
    """Snippets around a few occurrences."""
    example_intervals: Ints
    """The occurrence within each example."""
    occurrence_count: int
    mean_gain: float
    """Nats saved on one occurrence."""
    search_id: str
    block_indices: list[int]
    """The blocks in which it was found."""


class SearchSettings(NamedTuple):
    """The arguments of `discover`, with lengths in samples of `grid`."""

    grid: Grid
    min_length: int | None
    max_length: int | None
    options: dict[str, Any]

    def search_series(self, series: Series, context: ExecutionContext) -> SearchResult:
        return search(SearchRequest(series, self.min_length, self.max_length, None, context), **self.options)


def compute_score(candidate: Candidate, occurrence_count: int, sample_count: float) -> float:
    """Return the nats saved on all occurrences but one, less the cost of their positions in the log."""
    position_cost = _compute_position_cost(candidate["pattern"], occurrence_count, sample_count)
    return (occurrence_count - 1) * candidate["mean_gain"] - position_cost


def _compute_position_cost(pattern: dict[str, Any], occurrence_count: int, sample_count: float) -> float:
    position_count = sample_count * pattern["details"]["bins"] / len(pattern["template"])
    return occurrence_count * (math.log(position_count / max(occurrence_count, 1)) + PARAMETERS.stretch_cost)


def build_candidates(
    series: Series, result: SearchResult, settings: SearchSettings, search_id: str, block_indices: Ints
) -> list[Candidate]:
    """Convert the patterns of one search. `block_indices` gives the block of each recording of `series`."""
    candidates: list[Candidate] = []
    for raw_pattern in result.patterns:
        pattern = describe_pattern(series, 1, **vars(raw_pattern), normalize=settings.options["normalize"])
        count = len(pattern)
        intervals = np.sort(raw_pattern.maps[:, [0, -1]], axis=0).round().astype(np.int64)
        segment_indices = find_segment_indices(series.valid_segments[:, 0], intervals[:, 0])
        # The examples are spread over the better-fitting half.
        rows = np.argsort(-pattern.fit, kind="stable")[select_evenly((count + 1) // 2 + 1, _MAX_EXAMPLES)]
        segments = series.valid_segments[segment_indices[rows]]
        padded = pad_intervals(intervals[rows], SNIPPET_PADDING).clip(segments[:, :1], segments[:, 1:])
        position_cost = _compute_position_cost(vars(pattern), count, len(series))
        candidates.append(
            Candidate(
                pattern=vars(
                    replace(pattern.select(select_evenly(count, _MAX_STORED_OCCURRENCES)), log=None)
                ),
                examples=[series.values[start:stop].copy() for start, stop in padded],
                example_intervals=intervals[rows] - padded[:, :1],
                occurrence_count=count,
                mean_gain=(pattern.score + position_cost) / (count - 1),
                search_id=search_id,
                block_indices=np.unique(block_indices[series.segment_recordings[segment_indices]]).tolist(),
            )
        )
    return candidates


def restore_pattern(candidate: Candidate) -> Pattern:
    fields = candidate["pattern"]
    tuples: dict[str, Any] = {name: tuple(fields[name]) for name in ("columns", "channels")}
    return Pattern(**fields | tuples)


def build_snippet_log(snippets: Sequence[Floats], channels: tuple[str, ...]) -> Log:
    """Return a log with an untimed recording for each (length, channel_count) snippet."""
    return Log(tuple(Recording(values, channels, index) for index, values in enumerate(snippets)))


def merge_candidates(candidates: Sequence[Candidate], context: ExecutionContext) -> list[Candidate]:
    """Greedily keep the best of candidates from different searches, where one matches the other's examples.

    Both directions are tested: a second template often comes from the occurrences that the first one misses.
    """
    pending, merged = sorted(candidates, key=lambda each: -each["pattern"]["score"]), list[Candidate]()
    while pending and len(merged) < MAX_CANDIDATES:
        best = pending.pop(0)
        pattern = restore_pattern(best)
        comparable = [
            each
            for each in (*merged, *pending)
            if each["search_id"] != best["search_id"]
            and 0.4 < len(each["pattern"]["template"]) / len(pattern.template) < 2.5
            and not set(pattern.channels).isdisjoint(each["pattern"]["channels"])
        ]
        duplicates = _find_duplicates(pattern, comparable, context) if comparable else []
        duplicate_ids = set(map(id, duplicates))
        if kept := next((each for each in merged if id(each) in duplicate_ids), None):
            kept["block_indices"] = sorted({*kept["block_indices"], *best["block_indices"]})
            continue
        block_indices = sorted({index for each in (best, *duplicates) for index in each["block_indices"]})
        merged.append({**best, "block_indices": block_indices})
        pending = [each for each in pending if id(each) not in duplicate_ids]
    return merged


def _find_duplicates(
    pattern: Pattern, candidates: list[Candidate], context: ExecutionContext
) -> list[Candidate]:
    """Return the candidates that `pattern` covers by over half, in at least half of their examples."""
    examples = [example for each in candidates for example in each["examples"]]
    series = as_series(build_snippet_log(examples, pattern.columns), channels=pattern.columns)
    [(maps, _)] = match_queries(series, [build_match_query(pattern)], context)
    covered_counts = np.r_[0, np.cumsum(mark_covered(maps[:, [0, -1]].round().astype(np.int64), len(series)))]
    intervals = (
        np.concatenate([each["example_intervals"] for each in candidates]) + series.valid_segments[:, :1]
    )
    is_covered = np.diff(covered_counts[intervals])[:, 0] > 0.5 * np.diff(intervals)[:, 0]
    parts = np.split(is_covered, np.cumsum([len(each["examples"]) for each in candidates])[:-1])
    return [each for each, part in zip(candidates, parts, strict=True) if part.mean() >= 0.5]
