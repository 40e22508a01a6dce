import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recurra.descriptions import describe_curve, describe_shape


def build_polyline(*levels):
    return np.interp(np.linspace(0, len(levels) - 1, 50 * len(levels) - 49), range(len(levels)), levels)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ((0, 52), "rises from 0 to 52 V"),
        ((40, 120, 60), "rises from 40 to 120 V, then falls to 60"),
        ((52, 0, 0, 50), "falls from 52 to 0 V, holds, then rises to 50"),
        ((0, 0, 3000), "holds at 0 V, then rises to 3,000"),
        ((0, 50, 45, 100), "rises from 0 to 100 V"),
        ((4.2, 3.91, 3.91), "falls from 4.2 to 3.91 V, then holds"),
        ((1e9, 1e9 + 0.5), "rises from 1,000,000,000 to 1,000,000,000.5 V"),
        ((2e-9, -1e-15), "falls from 2e-09 to 0 V"),
        ((0, 9, 1, 8, 2, 7, 0), "varies between 0 and 9 V with 3 peaks"),
        ((7, 7), "stays at 7 V"),
    ],
)
def test_a_curve_is_described_by_its_turning_points(levels, expected):
    assert describe_curve(build_polyline(*levels), "V") == expected


def test_noise_and_rounded_peaks_add_no_clause():
    for seed in range(20):
        values = 50 * np.sin(np.linspace(0, np.pi, 200)) + np.random.default_rng(seed).normal(0, 0.5, 200)
        assert re.fullmatch(r"rises from -?\d to 5\d, then falls to -?\d", describe_curve(values))


def test_a_part_is_constant_if_it_varies_little_beside_the_whole():
    values = np.column_stack([build_polyline(0.551, 0.549), build_polyline(3.9, 4.2)])
    assert describe_shape(values, ["current", "voltage"], ranges=np.array([1.6, 1.1])) == (
        "voltage rises from 3.9 to 4.2; current stays at 0.6"
    )


def test_varying_channels_have_priority_and_the_others_are_counted():
    values = np.column_stack([np.ones(51), build_polyline(0, 52), build_polyline(9, 1)])
    values[10] = np.nan
    assert describe_shape(values, ["mode", "speed", "2"], {"speed": "km/h"}, duration=13) == (
        "speed rises from 0 to 52 km/h; channel 2 falls from 9 to 1, in 13 s (and 1 more channel)"
    )
    assert describe_shape(np.full((5, 1), np.nan), ["speed"]) == "speed has no values"


@given(st.lists(st.integers(0, 99), min_size=2, max_size=60).filter(lambda values: len(set(values)) > 1))
def test_a_description_names_both_extremes(values):
    numbers = set(map(int, re.findall(r"\d+", describe_curve(np.array(values, float)))))
    assert {min(values), max(values)} <= numbers
