"""Content digests, and recordings that are copies of others."""

import shutil
import struct

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recurra
from recurra.io import partitions
from recurra.io.duplicates import compute_checksum
from recurra.io.opening import open_data

WALKS = np.random.default_rng(0).normal(size=(3, 3000)).cumsum(1)
DATES = pd.date_range("2025-03-01", periods=3000, freq="s")


def mix_bits(bits):
    bits = (bits + 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


@given(st.lists(st.floats(), min_size=1, max_size=20), st.booleans())
def test_the_saved_hash_is_that_of_its_definition(values, has_times):
    expected = sum(
        mix_bits(int.from_bytes(struct.pack(">d", value + 0.0)))
        * (mix_bits(row * 10**6) | 1 if has_times else 0x9E3779B97F4A7C15**row)
        for row, value in enumerate(values)
        if np.isfinite(value)
    )
    times = np.arange(len(values), dtype=float) if has_times else None
    recording = recurra.Recording(np.array(values), ("x",), times=times)
    assert compute_checksum(recording, ["x"]).digest == expected % 2**64


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("is_dated", [False, True])
def test_read_skips_and_names_copies(tmp_path, monkeypatch, lazy, is_dated):
    monkeypatch.setattr(partitions, "PARTITION_VALUES", 1400)
    edited = WALKS[0].copy()
    edited[1234] += 1
    first, second = (
        pd.DataFrame({"speed": each} | ({"time": DATES} if is_dated else {})) for each in (WALKS[0], edited)
    )
    first.to_csv(tmp_path / "a.csv", index=False)
    shutil.copy(tmp_path / "a.csv", tmp_path / "b.csv")
    first.to_parquet(tmp_path / "c.parquet", row_group_size=500)
    second.to_csv(tmp_path / "d.csv", index=False)
    log = recurra.read(tmp_path, lazy=lazy)
    assert [recording.name for recording in log] == ["a", "d"]
    assert np.array_equal(log[1].values[:, 0], edited)
    assert "Skipped 2 duplicate recordings: 'b' (same data as 'a'), 'c' (same data as 'a')." in log.notes


def test_a_copy_in_a_list_counts_once():
    matches = recurra.match([WALKS[0], WALKS[0].copy(), WALKS[1]], WALKS[0, 200:400])
    assert matches.recordings[matches.fit > 0.999].tolist() == [0]
    assert [recording.name for recording in matches.log] == [0, 2]
    assert matches.log.notes == ("Skipped 1 duplicate recording: 1 (same data as 0).",)


def test_recordings_that_may_agree_by_coincidence_stay():
    frame = pd.DataFrame({"speed": WALKS[0]}, DATES)
    assert len(open_data([frame, frame.shift(freq="1D")])) == 2
    assert len(open_data([frame.assign(flow=WALKS[1]), frame.assign(flow=WALKS[2])])) == 2
    assert len(open_data([np.repeat([0.0, 1.0, 0.0], 50)] * 2)) == 2


def test_a_matrix_profile_keeps_the_rows_of_its_caller():
    assert len(recurra.matrix_profile([WALKS[0, :100]] * 2, 20)) == 181
