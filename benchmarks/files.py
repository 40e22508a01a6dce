"""Reading each format beside its library alone, and a large long-format file within a memory budget.

Run `python benchmarks/files.py` for the formats, and `python benchmarks/files.py --long GB` for the large
file. The files are written to the temporary directory, and removed.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import python_calamine
from timing import measure_cpu_seconds, print_table, run_in_fresh_process

import recurra

ROW_COUNT, SHEET_ROW_COUNT, SIGNAL_COUNT = 1_000_000, 30_000, 8
LONG_ROW_BYTES = 41
MEMORY = "500MB"


def make_wide_table(start, stop):
    """Return rows of a log at 100 Hz: a timestamp, and noisy sine waves."""
    rows, rng = np.arange(start, stop), np.random.default_rng(start)
    signals = {
        f"sensor_{index}": np.round(100 * np.sin(rows / (50 + 7 * index)) + rng.random(len(rows)), 2)
        for index in range(SIGNAL_COUNT)
    }
    return pa.table({"time": np.datetime64("2024-01-01", "ms") + 10 * rows.astype("m8[ms]")} | signals)


def write_long_csv(path, row_count, is_grouped=False):
    """Write `row_count` readings, either in time order or one signal after another."""
    time_count = row_count // SIGNAL_COUNT
    schema = pa.schema({"time": pa.timestamp("ms"), "signal": pa.string(), "value": pa.float64()})
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    with pyarrow.csv.CSVWriter(path, schema, write_options=options) as writer:
        for indices in [[index] for index in range(SIGNAL_COUNT)] if is_grouped else [range(SIGNAL_COUNT)]:
            for start in range(0, time_count, 100_000):
                wide = make_wide_table(start, min(start + 100_000, time_count))
                names = [f"sensor_{index}" for index in indices]
                values = np.column_stack([wide[name] for name in names]).ravel()
                signals = pa.array(names).take(np.arange(len(values)) % len(names))
                writer.write(
                    pa.table([np.repeat(wide["time"].to_numpy(), len(names)), signals, values], schema=schema)
                )


def write_labview(path):
    header = "LabVIEW Measurement\t\nX0\t0\nDelta_X\t0.01\n***End_of_Header***\t\n"
    frame = make_wide_table(0, ROW_COUNT).to_pandas().assign(time=np.arange(ROW_COUNT) / 100)
    path.write_text(header + frame.rename(columns={"time": "X_Value"}).to_csv(sep="\t", index=False))


def to_arrays(table):
    return [column.to_numpy() for column in table.columns]


def read_csv(path, skip_rows=0, delimiter=","):
    read_options = pyarrow.csv.ReadOptions(skip_rows=skip_rows, use_threads=False)
    return to_arrays(pyarrow.csv.read_csv(path, read_options, pyarrow.csv.ParseOptions(delimiter=delimiter)))


def read_sheet(path):
    book = python_calamine.CalamineWorkbook.from_path(path)
    rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return [np.array(column) for column in zip(*rows[1:], strict=True)]


FORMATS = {
    "log.csv": (lambda path: pyarrow.csv.write_csv(make_wide_table(0, ROW_COUNT), path), read_csv),
    "long.csv": (lambda path: write_long_csv(path, 2 * ROW_COUNT), read_csv),
    "log.lvm": (write_labview, partial(read_csv, skip_rows=4, delimiter="\t")),
    "log.parquet": (
        lambda path: pyarrow.parquet.write_table(make_wide_table(0, ROW_COUNT), path),
        lambda path: to_arrays(pyarrow.parquet.read_table(path, use_threads=False)),
    ),
    "log.xlsx": (
        lambda path: make_wide_table(0, SHEET_ROW_COUNT).to_pandas().to_excel(path, index=False),
        read_sheet,
    ),
    "log.npy": (
        lambda path: np.save(path, np.column_stack(make_wide_table(0, ROW_COUNT).columns[1:])),
        np.load,
    ),
}
"""The writer of each file, and the call that reads it into NumPy arrays with the library alone."""


def measure_format(directory, name):
    write, read_with_library = FORMATS[name]
    write(path := Path(directory, name))
    library_seconds = measure_cpu_seconds(partial(read_with_library, path))
    seconds = measure_cpu_seconds(partial(recurra.read, path, lazy=False, threads=1))
    return name, path.stat().st_size / 1e6, library_seconds, seconds, seconds / library_seconds


def time_lazy_read(path):
    start = time.process_time()
    log = recurra.read(path, memory=MEMORY)
    assert len(log.channels) == SIGNAL_COUNT
    return time.process_time() - start


def measure_long_file(directory, gigabytes, is_grouped):
    write_long_csv(path := Path(directory, "long.csv"), int(gigabytes * 1e9 / LONG_ROW_BYTES), is_grouped)
    seconds, peak_gigabytes = run_in_fresh_process(time_lazy_read, path)
    size = path.stat().st_size / 1e9
    return "by signal" if is_grouped else "by time", size, seconds, seconds / size, peak_gigabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", type=float, metavar="GB")
    parser.add_argument("names", nargs="*", default=FORMATS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.long:
            cases = [(fraction * arguments.long, order) for order in (False, True) for fraction in (0.25, 1)]
            header = (f"row order, memory={MEMORY}", "GB", "CPU s", "CPU s per GB", "peak GB")
            print_table(header, (measure_long_file(directory, *case) for case in cases))
        else:
            header = ("file", "MB", "library, CPU s", "read, CPU s", "ratio")
            print_table(header, (measure_format(directory, name) for name in arguments.names))


if __name__ == "__main__":
    main()
