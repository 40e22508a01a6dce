import csv
import io
import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted_results import build_planted_log, build_planted_patterns

import recurra
from recurra.io.csv_output import format_csv

VERSION_1 = Path(__file__).with_name("version-1") / "patterns.json"


@pytest.mark.parametrize("clock", ["dates", "seconds", "rows"])
@pytest.mark.parametrize("names", [("a", "7"), (0, 1)])
def test_saving_loses_nothing_but_the_data(tmp_path, clock, names):
    patterns = build_planted_patterns(build_planted_log(names, ("speed", "rpm"), clock)).rename(2, "wävé")
    patterns.save(tmp_path / "p.json")
    loaded = recurra.load(str(tmp_path / "p.json"))
    for before, after in [(patterns, loaded), *zip(patterns, loaded, strict=True)]:
        for name in {field.name for field in fields(before)} - {"log", "patterns"}:
            np.testing.assert_array_equal(getattr(after, name), getattr(before, name), name, strict=True)


def test_a_file_of_version_1_opens():
    """The fixture was written by the first release. Never write it again."""
    patterns = recurra.load(VERSION_1)
    bump = patterns["bump"]
    assert (len(patterns), patterns.next_number, patterns.searched) == (1, 3, ("a", "b"))
    assert (bump.number, bump.step, bump.columns, patterns.units) == (1, 0.5, ("speed",), {"speed": "km/h"})
    assert bump.intervals.tolist() == [[100, 160], [400, 460], [700, 760]] * 2
    assert bump.times[3, 0] == np.datetime64("2025-05-02T08:00:50")
    assert bump.maps[0].tolist() == [50, 80]
    assert bump.template.max() == pytest.approx(70, abs=0.5)
    assert [len(pattern.template) for pattern in patterns.dropped] == [90]


def test_saved_keys_keep_the_names_and_order_of_version_1(tmp_path):
    recurra.load(VERSION_1).save(tmp_path / "p.json")
    old, new = (json.loads(path.read_text()) for path in (VERSION_1, tmp_path / "p.json"))
    assert list(new) == [*old, "fingerprints", "inferred_settings"]
    assert json.dumps({key: new[key] for key in old}) == json.dumps(old)


def write_modified_file(path, key_path, value):
    document = container = json.loads(VERSION_1.read_text())
    for key in key_path[:-1]:
        container = container[key]
    container[key_path[-1]] = value
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        (["version"], 2, "format version 2.*upgrade"),
        (["format"], "recurra.future", "cannot open"),
        (["format"], "other", "not a complete file saved by Recurra"),
        (["patterns", 0, "template"], [[1.0, 2.0]] * 60, "template has shape"),
        (["patterns", 0, "template", 3], [float("nan")], "finite"),
        (["patterns", 0, "channels"], ["rpm"], "a subset of them"),
        (["patterns", 0, "step"], 0, "greater than 0"),
        (["patterns", 0, "occurrences", "fit"], [1.0], "fit has shape"),
        (["patterns", 0, "occurrences", "intervals", 0], [9, 3], "must ascend"),
        (["patterns", 0, "occurrences", "intervals", 0], [0, 10**30], "damaged"),
        (["patterns", 0, "occurrences", "times", 0], ["soon", "later"], "damaged"),
        (["dropped", 0, "number"], 1, "same number"),
    ],
)
def test_a_damaged_file_is_refused_in_one_line(tmp_path, key_path, value, message):
    with pytest.raises(recurra.InputError, match=message) as caught:
        recurra.load(write_modified_file(tmp_path / "p.json", key_path, value))
    assert "\n" not in str(caught.value)


def test_the_file_is_ascii_whatever_the_names(tmp_path):
    recurra.load(VERSION_1).rename(1, "Größe 🚗").save(tmp_path / "p.json")
    assert (tmp_path / "p.json").read_bytes().isascii()
    assert recurra.load(tmp_path / "p.json")[0].name == "Größe 🚗"


def test_fields_added_later_are_ignored(tmp_path):
    assert len(recurra.load(write_modified_file(tmp_path / "p.json", ["patterns", 0, "new"], 1))) == 1


@pytest.mark.parametrize("content", [b"", b"[1]", b"\x80\x04K\x01.", VERSION_1.read_bytes()[:500]], ids=len)
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "p.json").write_bytes(content)
    with pytest.raises(recurra.InputError, match="not a complete file saved by Recurra"):
        recurra.load(tmp_path / "p.json")


def test_missing_files_and_unwritable_paths_are_errors(tmp_path):
    with pytest.raises(recurra.InputError, match="cannot read"):
        recurra.load(tmp_path / "absent.json")
    with pytest.raises(recurra.InputError, match="cannot write"):
        recurra.load(VERSION_1).save(tmp_path)


@given(st.text(alphabet='=+-@\t\r\n ",;a1', min_size=1))
def test_text_in_a_csv_is_one_cell_and_no_formula(text):
    header, row = csv.reader(io.StringIO(format_csv({text: [text], "n": [1]}), newline=""))
    assert header[0] == row[0]
    assert row[0].removeprefix("'") == text
    assert row[0].lstrip()[:1] not in tuple("=+-@") or row[0][1:].isdigit()


def test_csv_writes_numbers_times_and_blanks():
    times = np.array(["2025-05-01T08:00:00.5", "NaT"], "M8[ns]")
    table = {"x": np.array([-0.1 - 0.2, np.nan]), "t": times, "s": ["-1", None]}
    expected = "x,t,s\n-0.3,2025-05-01T08:00:00.500,-1\n,,\n"
    assert format_csv(table) == format_csv(pd.DataFrame(table)) == expected
