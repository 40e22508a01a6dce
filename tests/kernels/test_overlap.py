import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recurra.kernels.pattern_overlap import count_shared_samples, select_distinct_patterns

patterns = st.lists(
    st.sets(st.integers(0, 60), min_size=2, max_size=9).map(
        lambda edges: np.array(sorted(edges)[: len(edges) // 2 * 2]).reshape(-1, 2)[::-1]
    ),
    max_size=12,
)


def collect_samples(pattern):
    return {sample for start, stop in pattern for sample in range(start, stop)}


@given(patterns, patterns)
def test_shared_samples_are_the_intersections(first, second):
    expected = [[len(collect_samples(a) & collect_samples(b)) for b in second] for a in first]
    assert count_shared_samples(first, second).tolist() == expected


@given(patterns, st.sampled_from([0.0, 0.25, 0.5, 1.0]), st.sampled_from([None, 1, 3]))
def test_selection_drops_patterns_that_overlap_a_selected_one(candidates, max_overlap, limit):
    sets, expected = [collect_samples(pattern) for pattern in candidates], []
    for i, samples in enumerate(sets):
        if all(len(samples & sets[k]) <= max_overlap * len(samples | sets[k]) for k in expected):
            expected.append(i)
    assert select_distinct_patterns(candidates, max_overlap, limit).tolist() == expected[:limit]
