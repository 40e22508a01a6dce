"""Raw CAN logs, decoded with a DBC."""

import gzip
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recurra
from recurra.cli import main
from recurra.io.formats import dbc as dbc_module

can, cantools = pytest.importorskip("can"), pytest.importorskip("cantools")

START = 1_742_288_400
SPEEDS = np.round(50 + 30 * np.sin(np.arange(200) / 9), 1)
TEMPERATURES = np.round(20 * np.cos(np.arange(20) / 3))
DBC = """VERSION ""
BU_: Pump
BO_ 256 Drive: 8 Pump
 SG_ Speed : 7|16@0+ (0.1,0) [0|0] "km/h" Pump
 SG_ Gear : 16|2@1+ (1,0) [0|3] "" Pump
BO_ 2147484160 Slow: 2 Pump
 SG_ Temperature : 4|9@1- (1,0) [0|0] "°C" Pump
BO_ 768 Cells: 3 Pump
 SG_ Page M : 0|8@1+ (1,0) [0|0] "" Pump
 SG_ First m1 : 8|16@1+ (0.5,0) [0|0] "mV" Pump
 SG_ Second m2 : 8|16@1+ (2,0) [0|0] "mV" Pump
VAL_ 256 Speed 65535 "SNA" 65534 "Init" 0 "Standstill" ;
VAL_ 256 Gear 0 "Park" 1 "Drive" 2 "Fault" 3 "Not available" ;
"""
J1939_DBC = """VERSION ""
BU_: Engine
BO_ 2364540158 EEC1: 8 Engine
 SG_ EngineSpeed : 24|16@1+ (0.125,0) [0|8031.875] "rpm" Engine
BA_DEF_ "ProtocolType" STRING ;
BA_DEF_DEF_ "ProtocolType" "";
BA_ "ProtocolType" "J1939";
"""


def build_frame(seconds, frame_id, data, extended=False, channel=0, **fields):
    return can.Message(
        timestamp=START + seconds,
        arbitration_id=frame_id,
        is_extended_id=extended,
        data=data,
        channel=channel,
        **fields,
    )


def build_speed_frame(seconds, speed, gear=1, **fields):
    return build_frame(seconds, 256, round(speed * 10).to_bytes(2) + bytes([gear] + [0] * 5), **fields)


def build_drive():
    frames = [build_speed_frame(index / 100, speed) for index, speed in enumerate(SPEEDS)]
    for index, value in enumerate(TEMPERATURES):
        frames.append(build_frame(index / 10, 512, (int(value) % 512 << 4).to_bytes(2, "little"), True))
        frames.append(build_frame(index / 10, 512, b"\xff\xff"))  # The 11-bit identifier is another message.
        frames.append(build_frame(index / 10, 256, None, is_remote_frame=True, dlc=8))
    return sorted(frames, key=lambda frame: frame.timestamp)


def write_log(path, frames):
    if path.suffix == ".mf4":
        pytest.importorskip("asammdf")
    with can.Logger(path) as logger:
        for frame in frames:
            logger(frame)
    return path


@pytest.fixture
def dbc(tmp_path):
    (path := tmp_path / "bus.dbc").write_text(DBC, encoding="cp1252")
    return path


@pytest.mark.parametrize("name", ["a.log", "a.asc", "a.blf", "a.mf4", "a.trc", "a.log.gz", "a.asc.gz"])
def test_signals_keep_their_units_and_rates(tmp_path, dbc, name):
    frames = [frame for frame in build_drive() if not (name == "a.trc" and frame.is_remote_frame)]
    path = write_log(tmp_path / name, frames)
    with pytest.raises(recurra.InputError, match=r"raw CAN frames.*dbc="):
        recurra.read(path)
    log = recurra.read(path, dbc=dbc)
    assert log.units == {"Speed": "km/h", "Temperature": "°C"}
    np.testing.assert_allclose(log[0].column("Speed"), SPEEDS)
    assert abs(log[0].times[100] - np.datetime64(START + 1, "s")) < np.timedelta64(1, "ms")
    assert "absent from the DBC: the IDs 0x200." in " ".join(log.notes)
    np.testing.assert_array_equal(recurra.read(path, "temperature", dbc=[dbc])[0].values[:, 0], TEMPERATURES)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.integers(0, 400),
    st.integers(1, 64),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.binary(min_size=64, max_size=64),
)
def test_bit_extraction_agrees_with_cantools(start, length, is_big_endian, is_signed, is_float, payload):
    length = (32, 64)[length % 2] if is_float else length
    conversion = cantools.database.conversion.BaseConversion.factory(is_float=is_float)
    order = "big_endian" if is_big_endian else "little_endian"
    signal = cantools.database.Signal("x", start, length, order, is_signed, conversion=conversion)
    expected = cantools.database.Message(1, "m", 64, [signal]).decode(payload)["x"]
    np.testing.assert_equal(
        dbc_module._extract_raw(signal, np.frombuffer(payload, np.uint8)[None]).item(), expected
    )


def test_multiplexed_signals_come_from_their_own_frames(tmp_path, dbc):
    frames = [build_frame(index / 10, 768, bytes([1 + index % 3, index, 0])) for index in range(90)]
    path = write_log(tmp_path / "a.log", frames)
    assert recurra.read(path, dbc=dbc).channels == ("First", "Second")
    np.testing.assert_array_equal(
        recurra.read(path, "First", dbc=dbc)[0].values[:, 0], np.arange(0, 90, 3) / 2
    )
    np.testing.assert_array_equal(
        recurra.read(path, "Second", dbc=dbc)[0].values[:, 0], np.arange(1, 90, 3) * 2
    )


def test_value_tables_give_states_and_missing_values(tmp_path, dbc):
    speeds, gears = [0, 10, 6553.5, 20, 6553.4, 30], [0, 1, 2, 3, 1, 0]
    path = write_log(tmp_path / "a.blf", map(build_speed_frame, range(6), speeds, gears, strict=True))
    recording = recurra.read(path, ["Speed", "Gear"], dbc=dbc)[0]
    np.testing.assert_allclose(recording.values.T, [[0, 10, np.nan, 20, np.nan, 30], [0, 1, 2, np.nan, 1, 0]])
    assert recording.states == {"Gear"}


def test_j1939_matches_by_pgn_and_separates_senders(tmp_path, dbc):
    (engine_dbc := tmp_path / "engine.dbc").write_text(J1939_DBC)
    codes = [8000, 8800, 0xFFFF, 0xFE00, 9600, 0xFAFF]
    frames = [
        build_frame(index, frame_id, bytes(3) + (code // divisor).to_bytes(2, "little") + bytes(3), True)
        for index, code in enumerate(codes)
        for frame_id, divisor in ((0x18F00400 if index % 2 else 0x0CF00400, 1), (0x0CF00401, 2))
    ]
    frames += [build_frame(index, 0x0CF00421, b"\xff" * 8, True) for index in range(6, 9)]
    log = recurra.read(write_log(tmp_path / "a.asc", frames), dbc=[dbc, engine_dbc])
    assert log.channels == ("EngineSpeed@0x00", "EngineSpeed@0x01") and not log.unused
    np.testing.assert_array_equal(log[0].values[:, 0], [1000, 1100, np.nan, np.nan, 1200, 8031.875])


@pytest.mark.parametrize("name", ["a.blf", "a.mf4"])
def test_buses_are_separate_and_short_frames_lack_signals(tmp_path, dbc, name):
    frames = [
        build_speed_frame(index, index * (bus + 1), channel=bus) for index in range(9) for bus in (0, 1)
    ]
    path = write_log(tmp_path / name, [*frames, build_frame(9, 256, b"\x01")])
    np.testing.assert_allclose(recurra.read(path, "Speed@CAN1", dbc=dbc)[0].values[:, 0], np.arange(9))
    np.testing.assert_allclose(recurra.read(path, "Speed@CAN2", dbc=dbc)[0].values[:, 0], np.arange(9) * 2)


def test_a_bus_log_may_store_constant_fields_as_conversions(tmp_path, dbc, monkeypatch):
    asammdf = pytest.importorskip("asammdf")
    monkeypatch.setattr("recurra.io.formats.mdf._CHUNK_FRAMES", 64)
    fields = [("BusChannel", "u1"), ("ID", "u2"), ("IDE", "u1"), ("DataLength", "u1"), ("DataBytes", "u1", 2)]
    records = np.zeros(200, [(f"CAN_DataFrame.{name}", *layout) for name, *layout in fields])
    payloads = np.rint(SPEEDS * 10).astype(">u2").view("u1").reshape(-1, 2)
    for name, values in zip(records.dtype.names, (range(200), 256, range(200), 2, payloads), strict=True):
        records[name] = values
    with asammdf.MDF(version="4.11") as mdf:
        mdf.append(asammdf.Signal(records, np.arange(200) / 100, name="CAN_DataFrame"))
        for channel in mdf.groups[0].channels:
            if channel.name.endswith(("BusChannel", "IDE")):
                constant = {"a": 0.0, "b": float(channel.name.endswith("BusChannel"))}
                channel.conversion = asammdf.blocks.conversion_utils.from_dict(constant)
        path = mdf.save(tmp_path / "a.mf4")
    np.testing.assert_allclose(recurra.read(path, dbc=dbc)[0].values, SPEEDS[:, None])


def test_candump_screen_output_and_a_cut_off_line(tmp_path, dbc):
    lines = [
        f" ({index / 10:010.6f})  can0  100   [8]  00 {index:02X} 01 00 00 00 00 00\n" for index in range(50)
    ]
    (path := tmp_path / "dump.txt").write_text("".join(lines) + "(5.000000) can0 100#003")
    log = recurra.read(path, "Speed", dbc=dbc)
    np.testing.assert_allclose(log[0].values[:, 0], np.arange(50) / 10)
    assert "1 record could not be read" in log.notes[0]
    path.write_text("".join(line[13:] for line in lines))
    with pytest.raises(recurra.InputError, match="candump -l"):
        recurra.read(path, dbc=dbc)


def test_an_asc_date_in_another_language_is_not_needed(tmp_path, dbc):
    lines = [f" {index / 10:.6f} 1  100  Rx   d 8 00 {index:02X} 01 00 00 00 00 00\n" for index in range(50)]
    (path := tmp_path / "a.asc").write_text(
        "date mar. août 5 10:00:00 2025\nbase hex  timestamps absolute\n" + "".join(lines)
    )
    np.testing.assert_allclose(recurra.read(path, dbc=dbc)[0].times, np.arange(50) / 10)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_the_encoding_of_a_dbc(tmp_path, dbc, encoding):
    dbc.write_text(DBC, encoding=encoding, newline="\r\n")
    assert recurra.read(write_log(tmp_path / "a.log", build_drive()), dbc=dbc).units["Temperature"] == "°C"


def test_unusable_dbc_files_are_named(tmp_path, dbc):
    path = write_log(tmp_path / "a.log", build_drive())
    for text, message in ((J1939_DBC, r"bus\.dbc describes no signal.*0x100"), ("a,b\n", "valid DBC")):
        dbc.write_text(text)
        with pytest.raises(recurra.InputError, match=message):
            recurra.read(path, dbc=dbc)
    with pytest.raises(recurra.InputError, match=r"dbc is .*none\.dbc"):
        recurra.read(path, dbc=tmp_path / "none.dbc")


def test_text_with_the_extension_of_a_can_log_is_a_table(tmp_path):
    for name in ("a.log", "a.asc"):
        (tmp_path / name).write_text("".join(f"{index / 10} {speed}\n" for index, speed in enumerate(SPEEDS)))
        np.testing.assert_array_equal(recurra.read(tmp_path / name)[0].values[:, -1], SPEEDS)


def test_a_directory_of_logs_through_the_command(tmp_path, dbc, capsys):
    write_log(tmp_path / "first.log", build_drive())
    content = write_log(tmp_path / "second.asc", build_drive()[40:]).read_bytes()
    (tmp_path / "third.asc.gz").write_bytes(gzip.compress(content[: content.rindex(b"\n", 0, 5000)]))
    assert main(["info", str(tmp_path)]) == 2
    assert "--dbc" in capsys.readouterr().err
    assert main(["info", str(tmp_path), "--dbc", str(dbc)]) == 0
    assert "3 files" in capsys.readouterr().out


def test_a_missing_extra_is_named(tmp_path, dbc, monkeypatch):
    path = write_log(tmp_path / "a.log", build_drive())
    monkeypatch.setitem(sys.modules, "can", None)
    with pytest.raises(recurra.InputError, match=r"recurra\[can\]"):
        recurra.read(path, dbc=dbc)


def test_a_real_drive_agrees_with_asammdf(shared):
    path, dbc = shared / "data/can/gnss-drive.MF4", shared / "data/can/gnss.dbc"
    with (
        pytest.importorskip("asammdf").MDF(path) as mdf,
        mdf.extract_bus_logging({"CAN": [(dbc, 0)]}) as decoded,
    ):
        for name in ("Speed", "Latitude", "AccelerationX"):
            expected, recording = decoded.get(name), recurra.read(path, name, dbc=dbc)[0]
            np.testing.assert_allclose(recording.values[:, 0], expected.samples, atol=1e-9)
            seconds = (recording.times - recording.times[0]) / np.timedelta64(1, "s")
            np.testing.assert_allclose(seconds, expected.timestamps - expected.timestamps[0], atol=1e-6)
