from dataclasses import replace

import numpy as np
import pytest
from planted_results import build_planted_log, build_planted_patterns

import recurra


@pytest.fixture(scope="module")
def patterns():
    return build_planted_patterns()


def test_patterns_print_a_row_each(patterns):
    headline, header, first, second = repr(patterns).splitlines()
    assert headline == "2 patterns with 10 occurrences, covering 36.0% of 17 min"
    assert header.split() == ["pattern", "occurrences", "duration", "share", "fit", "score"]
    assert first.split() == ["1", "6", "30", "s", "18.0%", "1.00", "100"]
    assert second.split()[:2] == ["2", "4"]


def test_overlapping_patterns_cover_their_time_once(patterns):
    twice = replace(patterns, patterns=(patterns[0], replace(patterns[0], number=2)))
    assert "covering 18.0%" in repr(twice)


def test_names_stay_text_in_a_notebook_and_on_a_terminal(patterns):
    named = patterns.rename(1, "<b>\x1b[31mred")
    assert "&lt;b&gt;" in named._repr_html_()
    assert "&lt;b&gt;" in named[0]._repr_html_()
    assert "\x1b" not in repr(named) + repr(named[0])


def test_the_frame_has_a_row_for_each_occurrence(patterns):
    frame = patterns.to_frame()
    assert list(frame) == [
        *("pattern", "recording", "start", "stop", "start_time", "end_time", "duration"),
        *("fit", "stretch", "level_speed", "amplitude_speed"),
    ]
    assert frame.iloc[0, :4].tolist() == [1, "a", 100, 160]
    assert frame.start_time[0] == np.datetime64("2025-05-01T08:00:50")
    assert frame.pattern.tolist() == [1] * 6 + [2] * 4


def test_occurrences_are_a_sequence(patterns):
    pattern = patterns[0]
    assert [(occurrence.recording, occurrence.start) for occurrence in pattern][2:4] == [
        ("a", 700),
        ("b", 100),
    ]
    assert pattern[-1] == list(pattern)[5]
    selected = pattern[pattern.recordings == "b"]
    assert (selected.number, len(selected), selected.level.shape) == (1, 3, (3, 1))
    with pytest.raises(IndexError):
        pattern[6]


def test_a_slice_keeps_the_type_and_the_other_fields(patterns):
    assert (type(patterns[1:]), list(patterns[1:]), patterns[1:].extent) == (
        recurra.Patterns,
        [patterns[1]],
        1000,
    )
    assert [recording.name for recording in patterns.log[::-1]] == ["b", "a"]
    assert patterns.log[:1].units == {"speed": "km/h"}
    with pytest.raises(TypeError, match="index is 'a'; Rules takes an integer or a slice"):
        recurra.Rules(())["a"]


def test_a_long_table_counts_the_rows_that_it_omits(patterns):
    lines = repr(patterns[0][[0] * 13]).splitlines()
    assert (len(lines), lines[-1]) == (2 + 10 + 1, "... and 3 more")


def test_numbers_survive_dropping_and_are_not_reused(patterns, tmp_path):
    patterns.rename(1, "bump").drop(2).save(tmp_path / "p.json")
    loaded = recurra.load(tmp_path / "p.json")
    assert (loaded.next_number, [pattern.number for pattern in loaded.dropped]) == (3, [2])
    assert loaded["bump"] is loaded.numbered(1) is loaded[0]
    assert patterns.drop(1)[0].number == 2
    assert patterns[:1].next_number == 3
    assert patterns[0].name is None


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda p: p.drop(9), "no pattern 9; choose one of 1, 2"),
        (lambda p: p.rename(1, "2"), "not just a number"),
        (lambda p: p.rename(1, " "), "not just a number"),
        (lambda p: p.rename(1, "x").rename(2, "x"), "pattern 1 is already called"),
    ],
)
def test_bad_edits_are_refused(patterns, edit, message):
    with pytest.raises(recurra.InputError, match=message):
        edit(patterns)


def test_tables_of_the_template_and_the_aligned_occurrences(patterns):
    pattern = patterns[0]
    template, aligned = pattern.template_frame(), pattern.aligned_frame()
    assert template.time.tolist() == list(np.arange(60) / 2)
    assert np.array_equal(template.speed, pattern.template[:, 0])
    fourth = aligned[aligned.occurrence == 4]
    assert set(fourth.recording) == {"b"}
    assert np.allclose(fourth.speed, patterns.log[1].values[100:160, 0])


def test_alignment_leaves_out_recordings_that_are_not_given(patterns):
    pattern = replace(patterns[0], log=None)
    assert set(pattern.aligned_frame(patterns.log[1:]).occurrence) == {4, 5, 6}
    with pytest.raises(recurra.InputError, match="pass them as data="):
        pattern.aligned_frame()
    with pytest.raises(recurra.InputError, match=r"holds none of the occurrences.*such as 'a'"):
        pattern.aligned_frame(build_planted_log(names=["other"]))


def test_matches_hold_a_result_for_each_pattern(patterns):
    found = (patterns[0][:2], patterns[1][:0])
    matches = recurra.Matches(found, patterns.rename(2, "wave"), patterns.log, patterns.extent)
    assert [len(occurrences) for occurrences in matches] == [2, 0]
    assert matches["wave"] is matches.numbered(2) is matches[1:][0]
    assert repr(matches).startswith("1 of 2 patterns found, with 2 occurrences, covering 6.0%")
    assert matches.to_frame().start.tolist() == [100, 400]
    assert len([trace for trace in matches.plot().data if trace.name == "template"]) == 2


def test_stretches_print_convert_and_plot(patterns):
    pattern = patterns[1]
    stretches = recurra.Stretches(
        pattern.intervals, pattern.recordings, pattern.times, pattern.maps, log=patterns.log
    )
    assert repr(stretches).startswith("4 stretches, 3 min in all")
    assert list(stretches.to_frame()) == ["recording", "start", "stop", "start_time", "end_time", "duration"]
    assert np.isfinite(stretches.plot().data[1].y).sum() == 4 * 90
    assert repr(stretches[:0]) == "0 stretches"


@pytest.mark.parametrize("clock", ["dates", "seconds", "rows"])
def test_a_plot_shows_occurrences_where_they_are(clock):
    log = build_planted_log(names=["only"], clock=clock)
    patterns = build_planted_patterns(log)
    marked = next(trace for trace in patterns.plot().data if trace.name == "pattern 1")
    assert marked.x[0] == (100 if clock == "rows" else log[0].times[100])
    assert np.allclose(marked.y[:60], log[0].values[100:160, 0])
    curves = [trace for trace in patterns[0].plot().data if trace.meta]
    assert sorted(curve.meta[0] for curve in curves) == [0, 1, 2]


def test_loaded_patterns_plot_their_templates_or_the_data_given(patterns, tmp_path):
    patterns.save(tmp_path / "p.json")
    loaded = recurra.load(tmp_path / "p.json")
    template = next(trace for trace in loaded.plot().data if trace.name == "template")
    assert np.allclose(template.y, patterns[0].template[:, 0], atol=0.05)
    assert not any(trace.meta for trace in loaded[0].plot().data)
    assert sum(bool(trace.meta) for trace in loaded.plot(patterns.log).data) == 10


def test_an_empty_result_does_all_that_a_full_one_does(patterns, tmp_path):
    empty = replace(patterns, patterns=(), notes=("Nothing recurs.",))
    empty.save(tmp_path / "p.json")
    for result in (empty, recurra.load(tmp_path / "p.json")):
        assert repr(result) == "0 patterns\nNothing recurs."
        assert "Nothing recurs." in result._repr_html_()
        assert list(result.to_frame()) == ["pattern", "recording", "start", "stop"]
        assert "Nothing recurs." in result.plot().layout.annotations[0].text
