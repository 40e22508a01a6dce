"""The default method: several sources propose patterns, and one objective selects a set of them.

| stage | modules |
|---|---|
| preprocess | `preprocessing`, `pyramid`, `activity` |
| propose shapes | `seeds`, `expansion`, `refinement`, `shape_search`, on `candidates` and its kernels |
| propose events and cycles | `segmentation`, `events`, `cycles`, `clustering`, on `outlines` |
| propose weak and loose patterns | `weak_shapes`, `loose` |
| test | `null_model`, `surrogates` |
| select | `objective`, `hierarchy`, `selection`, `merging`, `splitting` |
| finish | `finishing`, `clock`, `phases` |
| find again | `details`, `matching`, `shape_matching`, `outline_search` |

Tuned values are in `parameters`. The search amplifies a difference in the last bit, and reordered sums differ
between a kernel just compiled and the same one from the cache, so all kernels here are exact.
"""

import math

from recurra.errors import check_flag
from recurra.methods.contract import RawPattern, SearchRequest, SearchResult
from recurra.methods.elastic.pipeline import find_patterns
from recurra.methods.elastic.preprocessing import prepare_signal
from recurra.methods.elastic.pyramid import BINS
from recurra.runtime.executor import ExecutionContext


def search(request: SearchRequest, *, normalize: bool = True) -> SearchResult:
    """Find all significant patterns. Without `normalize`, occurrences must agree in level and amplitude."""
    return _search_series(request, check_flag(normalize, "normalize"), with_fragments=False)


def search_with_fragments(request: SearchRequest) -> SearchResult:
    """Find all significant patterns, followed by the detailed shapes, from which rules are built too."""
    return _search_series(request, True, with_fragments=True)


def _search_series(request: SearchRequest, normalize: bool, *, with_fragments: bool) -> SearchResult:
    signal = prepare_signal(request.series)
    run_lengths = sorted([0, *(signal.runs[:, 1] - signal.runs[:, 0]).tolist()])
    capacity = max(run_lengths[-1] // 2, run_lengths[-2])
    min_length = request.min_length or min(
        round(BINS * signal.get_min_bin_width()), request.max_length or math.inf
    )
    max_length = min(request.max_length or capacity, capacity)
    settings = {"min_length": int(min_length), "max_length": int(max(max_length, min_length))}
    if max_length < min_length:
        return SearchResult([], settings)
    # In a short series, threads only wait for each other.
    context = request.context if signal.sums.size > 10_000 else ExecutionContext(1, False)
    limits = request.min_length or 1, request.max_length or math.inf
    patterns = find_patterns(signal, normalize, (min_length, max_length), limits, context, with_fragments)
    return SearchResult([RawPattern(*pattern) for pattern in patterns], settings)
