"""Which files of a directory are logs, and how the others are reported."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted_results import build_planted_patterns

import recurra
from recurra.cli import main
from recurra.data.names import unescape_formula
from recurra.io.csv_output import format_csv


def write_log(path, seed, encoding="utf-8"):
    values = np.random.default_rng(seed).normal(size=50)
    path.write_text(format_csv({"time": np.arange(50), "speed": values}), encoding=encoding)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_csv_hides_no_text_log_and_skipped_files_are_named(tmp_path, lazy, capsys):
    write_log(tmp_path / "a.csv", 0)
    write_log(tmp_path / "b.dat", 1)
    write_log(tmp_path / "c.txt", 2, "utf-16")
    (tmp_path / "notes.txt").write_text("2024-03-01 changed the oil and the filter\n" * 9)
    (tmp_path / "photo.png").touch()
    log = recurra.read(tmp_path, lazy=lazy)
    assert [recording.name for recording in log] == ["a", "b", "c"]
    expected = (
        "Skipped 1 file without rows of numbers: notes.txt.",
        "Skipped 1 file of unknown type: photo.png.",
    )
    assert log.notes == expected
    assert main(["info", str(tmp_path)]) == 0
    assert "\n".join(expected) in capsys.readouterr().out


@pytest.mark.parametrize("index", [False, True])
def test_frames_saved_from_python_are_skipped_unless_given_alone(tmp_path, index):
    patterns = build_planted_patterns()
    patterns.to_frame().to_csv(tmp_path / "all.csv", index=index)
    patterns[0].to_frame().to_csv(tmp_path / "first.csv", index=index)
    patterns[0].aligned_frame().to_csv(tmp_path / "warped.csv", index=index)
    with pytest.raises(recurra.InputError, match=r"no log.*all\.csv, first\.csv, warped\.csv"):
        recurra.read(tmp_path)
    write_log(tmp_path / "log.csv", 0)
    assert [recording.name for recording in recurra.read(tmp_path)] == ["log"]
    assert "speed" in recurra.read(tmp_path / "warped.csv").channels


@given(st.text(alphabet="'=+-@ a1.", min_size=1))
def test_escaping_is_reversible(text):
    assert unescape_formula(format_csv({text: []}).removesuffix("\n")) == text


def test_an_escaped_recording_name_reads_back(tmp_path):
    (path := tmp_path / "log.csv").write_text(format_csv({"trip": ["=a"] * 20, "x": np.sin(np.arange(20))}))
    assert recurra.read(path, by="trip")[0].name == "=a"
