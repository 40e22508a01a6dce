"""`find_events`, against a naive oracle, and the later steps that take its result."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recurra
from recurra.blockwise import partition
from recurra.cli import main
from recurra.io import lazy_log, opening

LAUNCH = {"start": "speed < 1", "stop": "speed >= 30"}


def find_naive_holds(start, merge_within):
    events = []
    for row in np.flatnonzero(start):
        if events and row - events[-1][1] <= merge_within:
            events[-1][1] = row + 1
        else:
            events.append([row, row + 1])
    return events


def find_naive_transitions(start, stop, start_at):
    events, first_onset, last_onset, last_start = [], None, None, None
    for row in range(len(start)):
        if stop[row]:
            still_holds = row > 0 and start[row] and start[row - 1]
            first_row = first_onset if start_at == "first" else last_onset if still_holds else last_start
            if first_row is not None:
                events.append([first_row, row + 1])
            first_onset = last_onset = last_start = None
        elif start[row]:
            last_start = row
            if row == 0 or not start[row - 1]:
                first_onset, last_onset = row if first_onset is None else first_onset, row
    return events


def list_events(result):
    frame = result.to_frame()
    return sorted(zip(frame["recording"], frame["start"], frame["stop"], strict=True))


def generate_drive(seed, launch_count=12, exponent=1.0):
    """Return speeds of waits, launches and cruises, and the interval of each launch."""
    rng, values, intervals = np.random.default_rng(seed), [], []
    for _ in range(launch_count):
        values += [0.0] * rng.integers(20, 200)
        ramp = 1 + 29 * np.linspace(0, 1, rng.integers(20, 60)) ** exponent
        intervals.append([len(values) - 1, len(values) + len(ramp)])
        values += [*ramp, *rng.normal(30, 2, rng.integers(20, 200)), *np.linspace(28, 2, 30)]
    return np.array(values), intervals


def build_frame(speeds, step="100ms", first_time="2026-01-05"):
    return pd.DataFrame(
        {"speed": speeds}, pd.date_range(first_time, periods=len(speeds), freq=step, name="time")
    )


SEGMENTS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1)), min_size=3, max_size=30)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    segments=st.lists(SEGMENTS, min_size=1, max_size=3),
    gap=st.sampled_from(["recording", "missing", "time"]),
    mode=st.sampled_from(["last", "first", 0, 2]),
    min_length=st.integers(1, 3),
    max_length=st.integers(3, 12),
)
def test_events_equal_the_oracle(segments, gap, mode, min_length, max_length):
    recordings, parts, expected, first_row = [], [], [], 0
    for index, segment in enumerate(segments):
        values = np.array(segment, float)
        a, b = values.T
        start, stop = (a < 1) | ((a > 2) & (b == 1)), (a >= 2) & (b == 1)
        events = (
            find_naive_holds(start, mode) if mode in (0, 2) else find_naive_transitions(start, stop, mode)
        )
        name, offset = (index, 0) if gap == "recording" else (0, first_row)
        expected += [(name, offset + i, offset + j) for i, j in events if min_length <= j - i <= max_length]
        recordings.append(recurra.Recording(values, ("a", "b"), index))
        parts.append(np.r_[values, np.full((100 * (gap == "missing"), 2), np.nan)])
        first_row += len(parts[-1])
    times = np.concatenate([1e3 * index + 0.1 * np.arange(len(part)) for index, part in enumerate(parts)])
    if gap != "recording":
        recordings = [
            recurra.Recording(np.concatenate(parts), ("a", "b"), 0, times if gap == "time" else None)
        ]
    options = (
        {"merge_within": mode or None} if mode in (0, 2) else {"stop": "a >= 2 and b == 1", "start_at": mode}
    )
    log = recurra.Log(tuple(recordings))
    result = recurra.find_events(
        log, "a < 1 or a > 2 and b == 1", min_length=min_length, max_length=max_length, **options
    )
    assert list_events(result) == list_events(recurra.match(log, result)) == expected


def test_launches_have_exact_rows_times_and_a_template():
    speeds, expected = generate_drive(0)
    frame = build_frame(speeds)
    [pattern] = recurra.find_events(frame, **LAUNCH)
    assert pattern.intervals.tolist() == expected
    np.testing.assert_array_equal(pattern.times, frame.index.to_numpy()[pattern.intervals - [0, 1]])
    np.testing.assert_allclose(pattern.durations, np.diff(expected)[:, 0] / 10)
    assert pattern.fit.min() > 0.99
    assert pattern.template[0, 0] < 2 < 28 < pattern.template[-1, 0]
    result = recurra.find_events(frame, **LAUNCH, max_length="4s")
    assert result[0].intervals.tolist() == [[start, stop] for start, stop in expected if stop - start <= 40]
    assert f"Excluded {len(expected) - len(result[0])} events longer than max_length (4 s)." in result.notes


def test_irregular_reversed_and_sparse_rows_move_no_boundary():
    speeds, expected = generate_drive(1)
    times = np.random.default_rng(0).uniform(0.03, 0.2, len(speeds)).cumsum()
    speeds[np.array(expected)[:, 0] + 8] = np.nan
    forward = recurra.find_events(recurra.Recording(speeds, ("speed",), 0, times), **LAUNCH)
    backward = recurra.find_events(recurra.Recording(speeds[::-1], ("speed",), 0, times[::-1]), **LAUNCH)
    assert forward[0].intervals.tolist() == expected
    assert (len(speeds) - backward[0].intervals[:, ::-1]).tolist() == expected


def test_two_thresholds_or_merging_remove_chatter():
    values = np.tile([0, 0, 0, 0, 101, 99, 101, 99, 102, 97, 90], 3)
    assert len(recurra.find_events(values, "0 > 100")[0]) == 9
    assert recurra.find_events(values, "0 > 100", merge_within=1)[0].intervals[0].tolist() == [4, 9]
    assert recurra.find_events(values, "0 > 100", "0 < 95", start_at="first")[0].intervals[0].tolist() == [
        4,
        11,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop": "fast"}, "stop is 'fast'"),
        ({"max_length": "15s"}, "max_length is '15s', but the data has no times"),
        ({"min_length": 9, "max_length": 3}, "above max_length"),
        ({"min_length": 0}, "min_length is 0"),
        ({"start_at": "middle"}, "start_at is 'middle'"),
        ({"stop": "0 > 2", "merge_within": 3}, "merge_within is 3"),
    ],
)
def test_invalid_arguments_are_refused(options, message):
    with pytest.raises(recurra.InputError, match=message):
        recurra.find_events(np.arange(9.0) % 4, "0 < 1", **options)


@pytest.fixture
def saved_launches(tmp_path):
    path = tmp_path / "patterns.json"
    recurra.find_events(build_frame(generate_drive(0)[0]), **LAUNCH, max_length="8s").save(path)
    return path


def test_saved_events_are_matched_by_conditions_at_any_shape_and_rate(saved_launches):
    launches = recurra.load(saved_launches)
    speeds, expected = generate_drive(2, exponent=12)
    for data in (build_frame(speeds), build_frame(speeds, "10ms"), speeds):
        matches = recurra.match(data, launches[0])
        assert sorted(matches.intervals.tolist()) == expected
        assert (np.diff(matches.fit) <= 0).all()
    slow = recurra.match(build_frame(speeds, "200ms"), launches)[0]
    assert sorted(slow.intervals.tolist()) == [
        [start, stop] for start, stop in expected if stop - start <= 40
    ]
    for start, stop in recurra.unmatched(build_frame(speeds), launches).intervals:
        assert all(stop <= first or start >= last for first, last in expected)


def test_events_and_shapes_are_matched_together():
    speeds, expected = generate_drive(3)
    frame = build_frame(speeds)
    [launch] = recurra.find_events(frame, **LAUNCH)
    shape = recurra.Pattern(**vars(launch) | {"number": 2, "details": {}})
    by_shape, by_conditions = recurra.match(frame, [shape, launch])
    assert sorted(by_conditions.intervals.tolist()) == expected
    assert by_shape.intervals.tolist() == recurra.match(frame, shape).intervals.tolist()


def test_extend_adds_each_event_once_and_no_pattern(saved_launches):
    speeds, expected = generate_drive(4, exponent=5)
    frame = build_frame(speeds, first_time="2026-02-01")
    [pattern] = extended = recurra.extend(recurra.load(saved_launches), frame)
    assert pattern.intervals[12:].tolist() == expected
    for searched in (frame, build_frame(generate_drive(0)[0])):
        assert len(recurra.extend(extended, searched)[0]) == 24
    assert (
        len(recurra.extend(extended.drop(1), build_frame(generate_drive(5)[0], first_time="2026-03-01"))) == 0
    )


def test_trend_measures_the_events_of_a_new_log(saved_launches):
    recordings = []
    for day in range(1, 21):
        frame = build_frame(generate_drive(day, 4, exponent=12)[0], first_time=f"2026-03-{day:02}")
        recordings.append(frame.assign(heat=50 + day + np.random.default_rng(day).normal(size=len(frame))))
    trends = recurra.trend(recordings, recurra.load(saved_launches), "heat").to_frame()
    heat = trends[trends["response"] == "heat"]
    assert heat["occurrences"].max() == 80
    np.testing.assert_allclose(heat["slope"], 1, atol=0.05)


def test_an_empty_result_says_why_and_applies_to_new_logs(tmp_path):
    speeds, expected = generate_drive(0)
    empty = recurra.find_events(build_frame(speeds / 2), **LAUNCH)
    assert len(empty) == len(empty.to_frame()) == 0
    assert "No row satisfies speed >= 30." in empty.notes
    empty.plot()
    empty.save_report(tmp_path / "report.html")
    empty.save(tmp_path / "patterns.json")
    loaded, frame = recurra.load(tmp_path / "patterns.json"), build_frame(speeds, first_time="2026-02-01")
    assert sorted(recurra.match(frame, loaded)[0].intervals.tolist()) == expected
    assert recurra.extend(loaded, frame)[0].intervals.tolist() == expected
    assert len(recurra.extend(loaded, frame / 3)) == 0


@pytest.mark.parametrize(
    "change", [{"start": []}, {"start": [[["speed", "~", 1]]]}, {"stop": [[["rpm", "<", 1]]]}, {"step": -1}]
)
def test_corrupt_saved_conditions_are_refused(saved_launches, change):
    document = json.loads(saved_launches.read_text())
    document["patterns"][0]["details"]["conditions"] |= change
    saved_launches.write_text(json.dumps(document))
    with pytest.raises(recurra.InputError, match="condition"):
        recurra.match(generate_drive(0)[0], recurra.load(saved_launches))


@pytest.mark.parametrize(
    ("arguments", "has_times"), [(LAUNCH, False), ({"start": "speed < 1", "merge_within": 90}, True)]
)
def test_blocks_give_the_same_events(arguments, has_times, tmp_path, monkeypatch):
    long_wait, long_launch = np.zeros(4200), np.r_[np.full(4200, 15.0), 31]
    speeds = np.r_[generate_drive(0, 6)[0], long_wait, long_launch, generate_drive(1, 6)[0]]
    speeds[600:900] = np.nan
    build_frame(speeds).reset_index(drop=not has_times).to_parquet(path := tmp_path / "drive.parquet")
    expected = recurra.find_events(path, **arguments)
    assert np.diff(expected[0].intervals).max() >= 4200  # It spans three blocks.
    monkeypatch.setattr(lazy_log, "MAX_SINGLE_BLOCK_ROWS", 6000)
    monkeypatch.setattr(partition, "MAX_BLOCK_ROWS", 2048)
    monkeypatch.setattr(opening, "_MIN_MEASURED_BYTES", 0)
    lazy, loaded = recurra.read(path), recurra.read(path, lazy=False)
    assert isinstance(lazy, recurra.LazyLog)
    assert list_events(recurra.match(loaded, expected)) == list_events(expected)
    for data in (lazy, loaded, loaded):  # The last call resumes from the checkpoint.
        result = recurra.find_events(data, **arguments, checkpoint=tmp_path / "checkpoint")
        assert list_events(result) == list_events(expected)
        np.testing.assert_array_equal(result[0].times, expected[0].times)
        assert result.extent == pytest.approx(expected.extent)


def test_the_command_writes_a_catalogue_that_other_commands_take(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    intervals = {}
    for seed, name in enumerate(["monday", "tuesday"]):
        speeds, intervals[name] = generate_drive(seed, exponent=1 + 9 * seed)
        frame = build_frame(speeds, first_time=f"2026-01-0{5 + seed}").assign(mode=2)
        frame.rename(columns={"speed": "Road speed [km/h]"}).to_csv(f"{name}.csv")
    conditions = ["--start", "road speed < 1 and mode == 2", "--stop", "Road speed >= 30 km/h"]
    assert main(["events", "monday.csv", *conditions, "--max-length", "15s", "--out", "monday"]) == 0
    assert "12 events from Road speed &lt; 1" in (tmp_path / "monday/report.html").read_text()
    assert main(["match", "tuesday.csv", "--patterns", "monday", "--extend", "--out", "tuesday"]) == 0
    for name, expected in intervals.items():
        assert (
            sorted(pd.read_csv(f"{name}/occurrences.csv")[["start", "stop"]].to_numpy().tolist()) == expected
        )
    assert main(["events", "monday.csv", *conditions, "--out", "tuesday"]) == 2
    assert "would overwrite" in capsys.readouterr().err
