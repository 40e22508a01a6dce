"""Time `recurra.read` on binary and CAN formats against their libraries alone.

python benchmarks/binary_formats.py            # CPU time of each format
python benchmarks/binary_formats.py --large    # 2.5 and 10 million CAN frames: time and peak memory
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import asammdf
import can
import cantools
import nptdms
import numpy as np
import scipy.io
from timing import measure_cpu_seconds, print_table, run_in_fresh_process

import recurra

MESSAGE_COUNT, SIGNAL_COUNT = 10, 4
FRAME_COUNT, ROW_COUNT, CHANNEL_COUNT = 100_000, 2_000_000, 8
START = 1_742_288_400


def write_dbc(path):
    lines = ['VERSION ""', "BU_: Node"]
    for message in range(MESSAGE_COUNT):
        lines.append(f"BO_ {256 + message} Message{message}: 8 Node")
        lines += [
            f' SG_ s{message}_{index} : {16 * index}|16@1+ (0.01,0) [0|0] "V" Node'
            for index in range(SIGNAL_COUNT)
        ]
    path.write_text("\n".join(lines) + "\n")
    return path


def build_frames(frame_count):
    """Return the times, identifiers and payloads of messages that alternate at 2,000 frames a second."""
    payloads = np.random.default_rng(0).integers(0, 256, (frame_count, 8), np.uint8)
    return np.arange(frame_count) / 2000, 256 + np.arange(frame_count) % MESSAGE_COUNT, payloads


def write_can_log(path, frame_count):
    times, frame_ids, payloads = build_frames(frame_count)
    if path.suffix == ".mf4":
        fields = {
            "BusChannel": np.ones(frame_count, "u1"),
            "ID": frame_ids.astype("u4"),
            "IDE": np.zeros(frame_count, "u1"),
        }
        fields |= dict.fromkeys(("DLC", "DataLength"), np.full(frame_count, 8, "u1")) | {
            "DataBytes": payloads
        }
        dtype = [(f"CAN_DataFrame.{name}", each.dtype, each.shape[1:]) for name, each in fields.items()]
        source = asammdf.Source("CAN", "CAN", "", asammdf.Source.SOURCE_BUS, asammdf.Source.BUS_TYPE_CAN)
        with asammdf.MDF(version="4.10") as mdf:
            records = np.rec.fromarrays(list(fields.values()), dtype=dtype)
            mdf.append(asammdf.Signal(records, times, name="CAN_DataFrame", source=source), acq_source=source)
            mdf.groups[0].channel_group.flags |= 6  # A group of plain bus events.
            return mdf.save(path, overwrite=True)
    with can.Logger(path) as logger:
        for seconds, frame_id, payload in zip(times.tolist(), frame_ids.tolist(), payloads, strict=True):
            logger(can.Message(START + seconds, frame_id, False, channel=0, data=payload.tobytes()))
    return path


def decode_with_cantools(path, dbc):
    database, signals = cantools.database.load_file(dbc), {}
    for frame in can.LogReader(path):
        for name, value in database.decode_message(frame.arbitration_id, frame.data).items():
            signals.setdefault(name, []).append(value)
    return signals


def decode_with_asammdf(path, dbc):
    with asammdf.MDF(path) as mdf, mdf.extract_bus_logging({"CAN": [(dbc, 0)]}) as decoded:
        return decoded.to_dataframe(raster="s0_0")


def load_with_asammdf(path):
    with asammdf.MDF(path) as mdf:
        return mdf.to_dataframe()


def list_cases(directory):
    """Yield the name of each format, its library's job, and the job of `recurra.read`."""
    dbc = write_dbc(directory / "bus.dbc")
    for name, suffix in {"candump": "log", "ASC": "asc", "BLF": "blf", "MF4 bus log": "mf4"}.items():
        path = write_can_log(directory / f"bus.{suffix}", FRAME_COUNT * (10 if suffix == "mf4" else 1))
        decode = decode_with_asammdf if suffix == "mf4" else decode_with_cantools
        yield name, partial(decode, path, dbc), partial(recurra.read, path, dbc=dbc)
    times, generator = np.arange(ROW_COUNT) / 1000, np.random.default_rng(0)
    columns = {f"c{index}": generator.normal(size=ROW_COUNT).cumsum() for index in range(CHANNEL_COUNT)}
    with asammdf.MDF(version="4.10") as mdf:
        mdf.append([asammdf.Signal(values, times, name=name) for name, values in columns.items()])
        path = mdf.save(directory / "signals.mf4")
    yield "MF4", partial(load_with_asammdf, path), partial(recurra.read, path, lazy=False)
    with nptdms.TdmsWriter(path := directory / "signals.tdms") as writer:
        waveform = {"wf_increment": 1e-3, "wf_start_offset": 0.0}
        for start in range(0, ROW_COUNT, 10_000):
            rows = slice(start, start + 10_000)
            writer.write_segment(
                [nptdms.ChannelObject("Run", name, each[rows], waveform) for name, each in columns.items()]
            )
    yield (
        "TDMS",
        lambda: nptdms.TdmsFile.read(path)["Run"].as_dataframe(time_index=True),
        partial(recurra.read, path),
    )
    for name, is_compressed in {"MATLAB 7 (the default)": True, "MATLAB 6 (uncompressed)": False}.items():
        scipy.io.savemat(
            path := directory / "signals.mat", {"time": times, **columns}, do_compression=is_compressed
        )
        yield name, partial(scipy.io.loadmat, path), partial(recurra.read, path)


def compare_formats(directory):
    for name, *jobs in list_cases(directory):
        library_seconds, own_seconds = map(measure_cpu_seconds, jobs)
        yield name, library_seconds, own_seconds, own_seconds / library_seconds


def read_large_log(path, dbc):
    start = time.process_time()
    return repr(recurra.read(path, dbc=dbc)).splitlines()[0], time.process_time() - start


def measure_scaling(directory):
    dbc = write_dbc(directory / "bus.dbc")
    for suffix in ("mf4", "log"):
        for frame_count in (2_500_000, 10_000_000):
            path = write_can_log(directory / f"bus.{suffix}", frame_count)
            (summary, seconds), peak = run_in_fresh_process(read_large_log, path, dbc)
            yield suffix, f"{frame_count:,}", seconds, seconds / frame_count * 1e6, peak, summary


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        if "--large" in sys.argv:
            print_table(
                ("format", "frames", "CPU s", "µs a frame", "peak GB", "result"), measure_scaling(Path(name))
            )
        else:
            print_table(("format", "library, CPU s", "read, CPU s", "ratio"), compare_formats(Path(name)))
