"""MDF files: missing values, damaged and unfinalized files, and start times."""

import struct
import time
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

import recurra

asammdf = pytest.importorskip("asammdf")

SECONDS = np.arange(100) / 10
SPEEDS = np.round(50 + 30 * np.sin(SECONDS), 1)
START = datetime(2024, 3, 5, 10, 0, 0, 250_000, timezone(timedelta(hours=2)))


def build_signal(name="speed", samples=SPEEDS, **fields):
    return asammdf.Signal(samples, SECONDS, name=name, **fields)


def write_mdf(path, *groups, version="4.10", edit=None):
    with asammdf.MDF(version=version) as mdf:
        mdf.header.start_time = START
        for signals in groups:
            mdf.append(signals)
        if edit:
            edit(mdf)
        return mdf.save(path, overwrite=True).rename(path)


def patch_block(path, block_id, offset, value):
    content = bytearray(path.read_bytes())
    struct.pack_into("<Q", content, content.index(block_id) + offset, value)
    path.write_bytes(content)


@pytest.mark.parametrize("version", ["3.30", "4.10"])
def test_a_code_for_not_available_is_missing(tmp_path, version):
    raw = np.where(np.arange(100) % 9 == 4, 65535, np.rint(SPEEDS * 10)).astype(np.uint16)
    conversion = {"val_0": 65535, "text_0": b"SNA", "default_addr": {"a": 0.1, "b": 0.0}}
    if version < "4":
        ranges = {"lower_0": 65535, "upper_0": 65535, "text_0": b"SNA", "default_addr": b'"0.1*{X}+0"'}
        conversion = asammdf.blocks.v2_v3_blocks.ChannelConversion(
            conversion_type=12, ref_param_nr=2, **ranges
        )
    path = write_mdf(tmp_path / "a.mdf", [build_signal(samples=raw, conversion=conversion)], version=version)
    recording = recurra.read(path)[0]
    np.testing.assert_allclose(recording.column("speed"), np.where(raw == 65535, np.nan, SPEEDS))
    assert not recording.states


def test_omitted_channels_and_groups_are_named(tmp_path):
    def edit(mdf):
        mdf.groups[0].channels[2].flags |= 1
        mdf.groups[1].channels[0].sync_type = 2

    groups = [build_signal(), build_signal("unplugged", -SPEEDS)], [build_signal("pressure")]
    log = recurra.read(write_mdf(tmp_path / "a.mf4", *groups, edit=edit))
    assert log.channels == ("speed",)
    assert "not sampled over time: pressure" in log.notes[0]
    assert "invalid throughout: unplugged" in log.notes[1]


def test_only_stored_records_are_read(tmp_path):
    patch_block(path := write_mdf(tmp_path / "a.mf4", [build_signal()]), b"##CG", 80, 5000)
    log = recurra.read(path)
    np.testing.assert_array_equal(log[0].column("speed"), SPEEDS)
    assert "100 of 5,000 records" in log.notes[0]


def test_an_unfinalized_file_is_read_and_not_changed(tmp_path):
    patch_block(path := write_mdf(tmp_path / "a.mf4", [build_signal()]), b"##CG", 80, 0)
    patch_block(path, b"##DT", 8, 24)
    content = b"UnFinMF " + path.read_bytes()[8:60] + b"\x05\0\0\0" + path.read_bytes()[64:]
    path.write_bytes(content)
    path.chmod(0o444)
    np.testing.assert_array_equal(recurra.read(path)[0].column("speed"), SPEEDS)
    assert path.read_bytes() == content


@pytest.mark.parametrize("version", ["2.14", "3.00", "3.30", "4.10"])
def test_the_start_time_does_not_depend_on_the_zone_of_the_reader(tmp_path, monkeypatch, version):
    path = write_mdf(tmp_path / "a.dat", [build_signal()], version=version)
    for zone in ("EST5", "JST-9"):
        with monkeypatch.context() as context:
            context.setenv("TZ", zone)
            time.tzset()
            start = recurra.read(path)[0].times[0]
        time.tzset()
        assert start == np.datetime64("2024-03-05T10:00:00" + ".25" * (version >= "3.20"))


def test_only_arithmetic_formulas_are_evaluated(tmp_path):
    path = write_mdf(tmp_path / "a.mf4", [build_signal(conversion={"formula": "sqrt(X) * 1.5e1 + 2"})])
    np.testing.assert_allclose(recurra.read(path)[0].column("speed"), np.sqrt(SPEEDS) * 15 + 2)
    write_mdf(path, [build_signal(conversion={"formula": "print(X)"})])
    with pytest.raises(recurra.InputError, match=r"print\(X\).*not arithmetic"):
        recurra.read(path)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("size", [20, 70, 300, 2000])
def test_a_cut_off_file_gives_one_error(tmp_path, capfd, size):
    path = write_mdf(tmp_path / "a.mf4", [build_signal()])
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(recurra.InputError, match=r"a\.mf4"):
        recurra.read(path)
    assert capfd.readouterr() == ("", "")
