"""Time every public function and every command, beside a peer or a baseline.

Prints the tables of docs/benchmarks.md, which explains them. The jobs are listed in `jobs/`.
"""

import argparse
import re
import resource
import signal
import sys
import time
import warnings
from functools import cache

from jobs import TABLES
from jobs.inputs import SMALL_SIZE, get_case
from numba.core.event import install_recorder
from timing import print_table


def has_enough_runs(times, sample_count):
    """Whether a call has run often enough. In a short one, the first run's imports would show."""
    min_runs = 2 if sample_count <= SMALL_SIZE or sum(times) < 1 else 1
    return len(times) >= min_runs and sum(times) >= 0.2


def read_clocks():
    """Wall seconds, and the CPU seconds of this process and its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def raise_timeout(*_):
    raise TimeoutError("timed out")


@cache
def measure_job(prepare, kind, sample_count, timeout):
    """The minimum wall and CPU time of a call. A run that compiles does not count."""
    signal.alarm(timeout)
    try:
        call, runs = prepare(get_case(kind, sample_count)), []
        while not has_enough_runs([wall for wall, _ in runs], sample_count):
            signal.alarm(timeout)
            with install_recorder("numba:compile") as compile_events:
                start_time = read_clocks()
                call()
                end_time = read_clocks()
            if not compile_events.buffer:
                runs.append((end_time[0] - start_time[0], end_time[1] - start_time[1]))
        return tuple(map(min, zip(*runs, strict=True)))
    finally:
        signal.alarm(0)


def format_number(number):
    return f"{float(f'{number:.3g}'):,g}"


def format_seconds(seconds):
    return f"{format_number(seconds)} s" if seconds >= 0.9995 else f"{format_number(1000 * seconds)} ms"


def iter_cells(job, kind, sample_count, options):
    """Yield a row's measurements, Recurra's first, so that they are kept if the reference fails."""
    own_times = measure_job(job.prepare, kind, sample_count, options.timeout)
    yield from map(format_seconds, own_times)
    if not options.alone:
        reference = job.reference
        reference_samples = min(sample_count, reference.max_samples or sample_count)
        times = measure_job(reference.prepare, kind, reference_samples, options.timeout)
        reference_times = [
            seconds * (sample_count / reference_samples) ** reference.growth for seconds in times
        ]
        yield reference.name + (f", from {reference_samples:,}" if reference_samples < sample_count else "")
        yield format_seconds(reference_times[0])
        yield from (
            format_number(peer_seconds / own_seconds)
            for peer_seconds, own_seconds in zip(reference_times, own_times, strict=True)
        )


def iter_rows(selected_rows, options, failures):
    for job, kind, sample_count in selected_rows:
        row = [f"`{job.name}`", kind, f"{sample_count:,}"]
        try:
            row += iter_cells(job, kind, sample_count, options)
        except Exception as error:
            failures.append(job.name)
            row.append(f"**{type(error).__name__}: {' '.join(str(error).split())[-120:]}**")
        yield row + [""] * (9 - len(row))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regex, sought in 'JOB INPUT SAMPLES'")
    parser.add_argument("--alone", action="store_true", help="leave out peers and baselines")
    parser.add_argument("--timeout", type=int, default=90, help="seconds for each call; default: 90")
    options, failures = parser.parse_args(), []
    warnings.filterwarnings("ignore", module="stumpy")  # It doubts the zeros of periodic and idle inputs.
    signal.signal(signal.SIGALRM, raise_timeout)
    for title, (reference, jobs) in TABLES.items():
        all_rows = [(job, kind, sample_count) for job in jobs for kind, sample_count in job.inputs]
        if selected_rows := [
            row for row in all_rows if re.search(options.filter, f"{row[0].name} {row[1]} {row[2]}")
        ]:
            print(f"\n### {title}")
            header = ["job", "input", "samples", "wall", "CPU", reference, "its wall", "ratio", "CPU ratio"]
            print_table(header, iter_rows(selected_rows, options, failures))
    if failures:
        sys.exit(f"\nFailed: {', '.join(dict.fromkeys(failures))}")


if __name__ == "__main__":
    main()
