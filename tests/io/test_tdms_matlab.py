"""TDMS and MATLAB files, whose signals may have several time axes or none."""

import numpy as np
import pytest
from scipy.io import savemat

import recurra

SECONDS = np.arange(200) / 10
FORCE, TRAVEL = np.round(50 + 30 * np.sin(SECONDS), 1), np.round(np.cos(SECONDS), 2)
START = np.datetime64("2024-03-05T10:00:00", "us")
DATETIMES = START + np.arange(200) * np.timedelta64(100, "ms")


def write_tdms(path, *channels, segment_count=1):
    nptdms = pytest.importorskip("nptdms")
    with nptdms.TdmsWriter(path) as writer:
        for index in range(segment_count):
            writer.write_segment(
                [
                    nptdms.ChannelObject(group, name, np.array_split(data, segment_count)[index], *properties)
                    for group, name, data, *properties in channels
                ]
            )
    return path


def describe_waveform(step, start=START, **properties):
    return {"wf_increment": step, "wf_start_offset": 0.0, "wf_start_time": start, **properties}


def read_variables(tmp_path, variables, **options):
    savemat(tmp_path / "a.mat", variables)
    return recurra.read(tmp_path / "a.mat", **options)


def test_tdms_waveforms_have_their_own_rates_and_starts(tmp_path):
    path = write_tdms(
        tmp_path / "a.tdms",
        ("Fast", "force", FORCE, describe_waveform(0.1, unit_string="N")),
        ("Slow", "force", FORCE[:100:10], describe_waveform(1.0, START + np.timedelta64(5, "s"))),
        ("Spectrum", "power", FORCE[:64], describe_waveform(2.0, wf_xunit_string="Hz")),
        ("Slow", "remark", np.array(["a", "b"])),
    )
    log = recurra.read(path)
    assert (log.channels, log.units) == (("force@Fast", "force@Slow"), {"force@Fast": "N"})
    np.testing.assert_array_equal(log[0].times, DATETIMES)
    np.testing.assert_allclose(log[0].column("force@Slow")[40:150:10], [np.nan, *FORCE[:100:10]])
    assert "power" in log.notes[0] and "remark" in log.notes[1]
    assert len(recurra.read(path, "force@Slow")[0]) == 10
    with pytest.raises(recurra.InputError, match="no common time axis"):
        recurra.read(path, ["power", "force@Fast"])


@pytest.mark.parametrize("channels", [None, "force"])
@pytest.mark.parametrize(
    ("name", "times", "expected"), [("Stamp", DATETIMES, DATETIMES), ("Time [ms]", SECONDS * 1000, SECONDS)]
)
def test_a_tdms_time_channel_overrides_the_default_waveform(tmp_path, channels, name, times, expected):
    default = describe_waveform(1.0, np.datetime64("1904-01-01", "us"))
    log = recurra.read(
        write_tdms(tmp_path / "a.tdms", ("G", name, times), ("G", "force (N)", FORCE, default)), channels
    )
    assert (log.channels, log.units) == (("force",), {"force": "N"})
    np.testing.assert_allclose((log[0].times - expected).astype(float), 0, atol=1e-9)


def test_a_cut_off_tdms_file_keeps_its_complete_samples(tmp_path, capfd):
    path = write_tdms(tmp_path / "a.tdms", ("G", "force", FORCE, describe_waveform(0.1)), segment_count=4)
    path.write_bytes(path.read_bytes()[:-83])
    log = recurra.read(path)
    np.testing.assert_array_equal(log[0].column("force"), FORCE[:189])
    assert "cut off" in log.notes[0] and capfd.readouterr() == ("", "")


SIGNALS = {"force": FORCE, "travel": TRAVEL}
LAYOUTS = {
    "vectors": {"t": SECONDS[:, None], **SIGNALS, "gain": 3, "title": "bench"},
    "struct": {"run": {"time": SECONDS, **SIGNALS}},
    "time beside a struct": {"time": SECONDS, "run": SIGNALS},
    "rate": {"Fs": 10, **SIGNALS},
    "struct for each signal": {name: {"time": SECONDS, name: values} for name, values in SIGNALS.items()},
    "struct array": {"rows": np.rec.fromarrays([SECONDS, FORCE, TRAVEL], names="time,force,travel")},
    "Simulink": {
        "out": {
            "time": SECONDS,
            "signals": [{"values": each, "label": name} for name, each in SIGNALS.items()],
        }
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_matlab_layouts(tmp_path, layout):
    log = read_variables(tmp_path, LAYOUTS[layout])
    assert log.channels == ("force", "travel")
    np.testing.assert_allclose(log[0].values, np.c_[FORCE, TRAVEL])
    np.testing.assert_allclose(log[0].times, SECONDS)
    np.testing.assert_allclose(recurra.read(tmp_path / "a.mat", "travel")[0].times, SECONDS)


def test_matlab_matrices_and_serial_dates(tmp_path):
    days = 739_316 + (36_000 + SECONDS) / 86_400
    log = read_variables(tmp_path, {"time": days, "x": np.array([FORCE, TRAVEL]), "window": FORCE[:8]})
    assert log.channels == ("x 1", "x 2") and "window" in log.notes[0]
    np.testing.assert_array_equal(log[0].times, DATETIMES)


def test_matlab_time_and_by_name_variables(tmp_path):
    variables = {"axis": SECONDS, "run": np.arange(200) // 100, **SIGNALS}
    log = read_variables(tmp_path, variables, channels="force", time="axis", by="run")
    np.testing.assert_array_equal(log[1].times, SECONDS[100:])
    assert read_variables(tmp_path, SIGNALS)[0].times is None


def test_the_runs_of_a_struct_array_are_recordings(tmp_path):
    cycles = [
        {
            "time": [2024, 3, 5, 10, index, 0],
            "data": {"Time": SECONDS[:count], "force": FORCE[:count] + index},
        }
        for index, count in enumerate([200, 150, 180])
    ]
    log = read_variables(tmp_path, {"cell": {"cycle": cycles}}, by="cycle")
    assert (log.channels, [recording.name for recording in log]) == (("force",), [1, 2, 3])
    np.testing.assert_array_equal(log[1].values[:, 0], FORCE[:150] + 1)
    log = recurra.read(tmp_path / "a.mat")
    assert (log.channels, len(log[0])) == (("force",), 530) and 'by="cycle"' in log.notes[0]


def test_unreadable_matlab_files_name_the_cause(tmp_path):
    with pytest.raises(recurra.InputError, match="only cube"):
        read_variables(tmp_path, {"cube": np.ones((3, 3, 3))})
    (tmp_path / "a.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM".ljust(400))
    with pytest.raises(recurra.InputError, match=r"MATLAB 7\.3.*-v7"):
        recurra.read(tmp_path / "a.mat")
