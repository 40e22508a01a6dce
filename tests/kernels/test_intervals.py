import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recurra.arrays import compute_union, find_segment_indices, mark_covered
from recurra.kernels.intervals import find_valid_windows, select_disjoint


@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(1, 40)), max_size=40),
    st.integers(0, 50),
    st.sampled_from([0.0, 0.1, 0.3]),
)
def test_disjoint_equals_the_pairwise_check(intervals, limit, overlap_fraction):
    expected = []
    for index, (start, length) in enumerate(intervals):
        trim = int(overlap_fraction * length)
        if all(
            min(start + length - trim, sum(intervals[k])) <= max(start + trim, intervals[k][0])
            for k in expected
        ):
            expected.append(index)
    starts, lengths = np.array(intervals, np.int64).reshape(-1, 2).T.copy()
    assert (
        select_disjoint(starts, starts + lengths, np.arange(len(intervals)), limit, overlap_fraction).tolist()
        == expected[:limit]
    )


@given(st.lists(st.booleans(), max_size=20), st.integers(1, 25))
def test_valid_windows_contain_only_valid_samples(valid, length):
    expected = [all(valid[i : i + length]) for i in range(len(valid) - length + 1)]
    assert find_valid_windows(np.array(valid, bool), length).tolist() == expected


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20)), max_size=12))
def test_union_covers_each_sample_once(pairs):
    intervals = np.array(pairs, np.int64).reshape(-1, 2).cumsum(1)
    expected = sorted({sample for start, stop in intervals for sample in range(start, stop)})
    assert [sample for start, stop in compute_union(intervals) for sample in range(start, stop)] == expected
    assert np.flatnonzero(mark_covered(intervals, 80)).tolist() == expected


@given(st.sets(st.integers(0, 30), min_size=1).map(sorted), st.lists(st.integers(-2, 32)))
def test_segment_index_is_that_of_the_last_start(starts, positions):
    expected = [max(0, sum(start <= position for start in starts) - 1) for position in positions]
    assert find_segment_indices(np.array(starts), np.array(positions)).tolist() == expected
