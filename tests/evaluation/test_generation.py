import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, signal, stats

from recurra import InputError, generate
from recurra.cli import main
from recurra.datasets.generation import GENERATORS, PATTERN_GENERATORS


def compute_lengths(intervals):
    return intervals[:, 1] - intervals[:, 0]


@pytest.mark.parametrize("kind", GENERATORS)
def test_the_seed_decides_the_series(kind):
    first, repeated, other = (generate(kind, channels=2, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.values, repeated.values)
    assert not np.array_equal(first.values[:1000], other.values[:1000])
    assert np.isfinite(first.values).all()
    assert first.values.shape == (pytest.approx(50_000, abs=3000 * (kind == "packed")), 2)
    assert bool(first.truth) == (kind in PATTERN_GENERATORS)


@pytest.mark.parametrize("kind", ["packed", "buried"])
def test_occurrences_are_disjoint_and_as_asked(kind):
    generated = generate(kind, patterns=5, occurrences=(3, 6), pattern_length=200, stretch=1.5)
    all_intervals = np.concatenate(generated.truth)
    assert len(generated.truth) == 5
    assert all(3 <= len(pattern) <= 6 for pattern in generated.truth)
    assert 133 <= compute_lengths(all_intervals).min() < 200 < compute_lengths(all_intervals).max() <= 300
    assert (np.diff(all_intervals[np.argsort(all_intervals[:, 0])].ravel()) >= 0).all()


def test_packed_noise_has_the_ratio_asked_for():
    generated = generate(patterns=1, occurrences=40, pattern_length=500, stretch=1, snr=10)
    copies = np.array([generated.values[start:stop, 0] for start, stop in generated.truth[0]])
    assert copies.mean(0).var() / copies.var(0, ddof=1).mean() == pytest.approx(10, rel=0.05)


def test_packed_crossings_are_smooth():
    generated = generate(patterns=4, crossing=30, snr=None, step=0.01)
    assert np.abs(np.diff(generated.values[:, 0])).max() < 60 * np.pi / 2 / 30


def test_buried_patterns_recur_in_the_active_channels_only():
    generated = generate("buried", channels=2, active=1, snr=None, stretch=1, warp=1)
    first, second = (np.diff(generated.values[start:stop], axis=0) for start, stop in generated.truth[0][:2])
    assert np.corrcoef(first[:, 0], second[:, 0])[0, 1] == pytest.approx(1)
    assert abs(np.corrcoef(first[:, 1], second[:, 1])[0, 1]) < 0.3


def test_the_background_is_as_rough_as_the_patterns():
    generated = generate("buried", patterns=8, snr=None, amplitude=1)
    inside = np.zeros(len(generated.values), bool)
    for start, stop in np.concatenate(generated.truth):
        inside[start:stop] = True
    steps = np.diff(generated.values[:, 0], prepend=0)
    assert steps[inside].std() == pytest.approx(steps[~inside].std(), rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pink"}, "choose one of packed, buried"),
        ({"kind": "white", "snr": 3}, "no option 'snr'; its options are length"),
        ({"length": 100, "patterns": 2}, "not both"),
        ({"occurrences": (9, 3)}, "minimum, maximum"),
        ({"stretch": 0.5}, "at least 1"),
        ({"kind": "buried", "length": 500}, "do not fit"),
        ({"kind": "events", "length": 900}, "length is 900, too short"),
        ({"kind": "cycles", "patterns": 10**9}, "too short"),
        ({"kind": "events", "holds": 0}, "holds"),
        ({"kind": "cycles", "rest": 5}, "no option 'rest'"),
        ({"kind": "ringing", "period": 1}, "period"),
        ({"kind": "skewed", "sigma": 0}, "sigma"),
        ({"length": 10**12}, "the limit is"),
        ({"patterns": 10**9}, "the limit is"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        generate(**options)


def sort_occurrences(generated):
    intervals = np.concatenate(generated.truth)
    return intervals[np.argsort(intervals[:, 0])]


@given(st.integers(0, 2**16), st.integers(1, 3))
def test_event_labels_cover_exactly_the_samples_off_the_rest_level(seed, channels):
    generated = generate("events", length=8000, channels=channels, seed=seed, snr=None, rest=(20, 90))
    intervals = sort_occurrences(generated)
    is_active = (generated.values != generated.values[0]).all(1)
    assert (
        np.flatnonzero(np.diff(is_active, prepend=False, append=False)).tolist() == intervals.ravel().tolist()
    )
    rest_lengths = intervals[1:, 0] - intervals[:-1, 1]
    assert 20 <= rest_lengths.min() <= rest_lengths.max() <= 90
    assert len(generated.truth) == 3


@given(st.integers(0, 2**16))
def test_cycles_run_back_to_back(seed):
    intervals = sort_occurrences(generate("cycles", length=8000, patterns=2, pattern_length=200, seed=seed))
    assert intervals[:, 0].tolist() == [0, *intervals[:-1, 1]]
    assert 8000 - 1.5 * 200 < intervals[-1, 1] <= 8000


@pytest.mark.parametrize("kind", ["events", "cycles"])
def test_holds_keep_their_set_points_and_vary_independently_in_length(kind):
    generated = generate(kind, patterns=1, holds=3, pattern_length=300, stretch=2, amplitude=1, snr=None)
    set_points, hold_lengths = set(), []
    for start, stop in generated.truth[0]:
        values = generated.values[start:stop, 0]
        edges = np.flatnonzero(np.diff(np.diff(values) == 0, prepend=False, append=False)).reshape(-1, 2)
        set_points.add(tuple(values[edges[:, 0]]))
        hold_lengths.append(compute_lengths(edges))
    hold_lengths = np.array(hold_lengths)
    assert [len(levels) for levels in set_points] == [3]
    assert hold_lengths.max(0) / hold_lengths.min(0) == pytest.approx([4] * 3, rel=0.3)
    assert np.abs(np.corrcoef(hold_lengths.T) - np.eye(3)).max() < 0.4


def test_machine_noise_has_the_requested_snr():
    clean, noisy = (generate("events", channels=2, snr=snr) for snr in (None, 20))
    occurrences = np.concatenate([clean.values[start:stop] for start, stop in sort_occurrences(clean)])
    assert occurrences.var(0) / (noisy.values - clean.values).var(0) == pytest.approx([100, 100], rel=0.05)


def test_skewed_noise_is_log_normal():
    values = generate("skewed", length=200_000, sigma=0.5).values[:, 0]
    assert np.log(values).std() == pytest.approx(0.5, rel=0.05)
    assert stats.skew(values) == pytest.approx(stats.lognorm(0.5).stats("s"), rel=0.2)


@pytest.mark.parametrize(("period", "bandwidth", "order"), [(40, 0.5, 3), (10, 0.1, 1)])
def test_ringing_noise_has_the_requested_band_in_independent_channels(period, bandwidth, order):
    values = generate(
        "ringing", length=200_000, channels=3, period=period, bandwidth=bandwidth, order=order
    ).values
    frequencies, power = signal.periodogram(values, axis=0)
    in_band = np.abs(frequencies * period - 1) < bandwidth / 2
    # The squared Butterworth response is 1 / (1 + x ** (2 * order)), with the pass band at |x| < 1.
    in_band_power, total_power = (
        integrate.quad(lambda x: 1 / (1 + x ** (2 * order)), 0, limit)[0] for limit in (1, np.inf)
    )
    assert power[in_band].sum(0) / power.sum(0) == pytest.approx([in_band_power / total_power] * 3, abs=0.05)
    assert np.cov(values.T) == pytest.approx(np.eye(3), abs=0.1)


@pytest.mark.parametrize("kind", ["events", "cycles", "skewed", "ringing"])
def test_the_command_writes_the_generated_values(kind, tmp_path):
    assert (
        main(["generate", "--kind", kind, "--length", "9000", "--channels", "2", "--out", str(tmp_path)]) == 0
    )
    values = np.loadtxt(tmp_path / "series.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(values, generate(kind, length=9000, channels=2).values, atol=1e-6)


@pytest.mark.parametrize("length", [12_000, 20_000])
def test_buried_patterns_fit_for_every_seed(length):
    for seed in range(100, 120):
        generated = generate("buried", length=length, seed=seed)
        assert len(generated.values) == length and len(generated.truth) == 6
