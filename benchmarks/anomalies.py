"""What `detect_anomalies`, `check_logs` and `recurra watch` find, and what they cost.

    python benchmarks/anomalies.py [PART ...] [--data DIRECTORY] [--trials 100] [--cache DIRECTORY]

`healthy` and `daily` count false alarms on generated machines. `speed` compares the CPU time with discovery's
at 1,000,000 samples. `watch` times the command. `hydraulic`, `door` and `compressor` run machines with known
faults, and need `--data`, with the files that docs/anomalies.md describes.
"""

import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from jobs.inputs import LARGE_SIZE, get_case
from scipy.stats import mannwhitneyu
from timing import measure_cpu_seconds, print_table
from trend import discover_patterns, draw_autoregressive, generate_log, parse_arguments

import recurra

SPLIT_COUNT = 40
LEAK_DAYS = ("2020-04-18", "2020-07-15")
BASELINE_DAY_COUNT, CHECK_COUNT = 30, 60


def compute_auc(faulty_scores, healthy_scores):
    return mannwhitneyu(faulty_scores, healthy_scores).statistic / len(faulty_scores) / len(healthy_scores)


def summarize_cycles(anomalies):
    frame = anomalies.to_frame()
    return frame.groupby((frame.start + frame.stop) // 120)[["score", "anomalous"]].max()


def measure_hydraulic_rig(directory, cache):
    log, truth = (
        pd.read_parquet(directory / "hydraulic.parquet"),
        pd.read_csv(directory / "hydraulic_truth.csv"),
    )
    patterns = discover_patterns(
        recurra.read(directory / "hydraulic.parquet"), ["PS1"], "hydraulic-PS1", cache
    )
    stable = truth[:-1].query("unstable == 0 and cooler > 3")  # The end of the log truncates the last cycle.
    healthy = stable.query("valve == 100 and pump_leak == 0").cycle.to_numpy()
    faults = [
        stable.query(text).cycle
        for text in ("valve < 100 and pump_leak == 0", "valve == 100 and pump_leak > 0")
    ]
    results = []
    for seed in range(SPLIT_COUNT):
        reference, held_out = np.array_split(np.random.default_rng(seed).permutation(healthy), 2)
        anomalies = recurra.detect_anomalies(log, patterns, log[(log.time // 60).isin(reference)])
        cycles, frame = summarize_cycles(anomalies), anomalies.to_frame()
        # An occurrence that extends into a faulty cycle is not healthy, wherever its middle lies.
        is_held_out = ((frame.start + frame.stop) // 120).isin(held_out)
        frame = frame[
            is_held_out & (frame.start // 60).isin(healthy) & ((frame.stop - 1) // 60).isin(healthy)
        ]
        aucs = [compute_auc(cycles.score[each], cycles.score[held_out]) for each in faults]
        flagged = [cycles.anomalous[each].mean() for each in (*faults, held_out)]
        results.append([*aucs, *flagged, frame.anomalous.mean()])
    names = ["valve", "pump", "healthy cycles", "wholly healthy intervals"]
    print_table(
        [f"{SPLIT_COUNT} random halves", "AUC, valve", "AUC, pump", *(f"{name} flagged" for name in names)],
        [
            (function.__name__, *function(results, axis=0).round(4).astype(str))
            for function in (np.mean, np.min, np.max)
        ],
    )
    cycles = summarize_cycles(recurra.detect_anomalies(log, patterns))
    is_collapsed = log.FS1.groupby(log.time // 60).mean() < 5
    flagged = is_collapsed[cycles.index[cycles.anomalous]]
    print(f"Bulk: {flagged.sum()} of {is_collapsed.sum()} collapsed cycles, {(~flagged).sum()} others")


def measure_door(directory, cache):
    log, truth = recurra.read(directory / "door.parquet"), pd.read_csv(directory / "door_truth.csv")
    patterns, rows = discover_patterns(log, ["position"], "door", cache), []
    is_faulty = truth.status.str.startswith("Abnormal").to_numpy()
    strokes = truth.start_row.searchsorted(np.arange(len(log[0])), "right") - 1
    for reference_count in (0, 40):
        reference, held_out = np.split(np.flatnonzero(~is_faulty), [reference_count])
        healthy = log[0].to_frame()[np.isin(strokes, reference)] if reference_count else None
        frame = recurra.detect_anomalies(log, patterns, healthy).to_frame()
        results = frame.groupby(strokes[(frame.start + frame.stop) // 2])[["score", "anomalous"]].max()
        faulty, sound = (
            results.astype(float).reindex(each, fill_value=0.0) for each in (truth.index[is_faulty], held_out)
        )
        counts = (f"{each.anomalous.sum():.0f} of {len(each)}" for each in (faulty, sound))
        rows.append((reference_count, compute_auc(faulty.score, sound.score), *counts))
    print_table(["door: strokes in the reference", "AUC", "faulty flagged", "healthy flagged"], rows)


def measure_compressor(directory, cache):
    log = recurra.read(directory / "compressor.parquet", by="period")
    patterns = discover_patterns(log, ["Motor_current"], "compressor", cache)
    frame = recurra.detect_anomalies(log, patterns).to_frame()
    days = frame.start_time.dt.strftime("%Y-%m-%d")
    groups = frame.anomalous.groupby(days.where(days.isin(LEAK_DAYS), "other days"))
    print_table(["compressor", "flagged", "intervals"], groups.agg(["sum", "size"]).itertuples())


def generate_days(random, offsets):
    """Return a frame of eight cycles for each day, whose airflow has one of `offsets`, in percent."""
    return generate_log(random, np.arange(float(len(offsets))), offsets)


def discover_generated_patterns():
    days = generate_days(np.random.default_rng(0), np.zeros(8))
    return recurra.discover([day[["time", "speed"]] for day in days])


def measure_calibration(trial_count):
    patterns, rows = discover_generated_patterns(), []
    for day_count in (0, 3, 25):
        results = []
        for seed in range(trial_count):
            days = generate_days(np.random.default_rng(seed + 1), np.zeros(12 + day_count))
            results.append(recurra.detect_anomalies(pd.concat(days[:12]), patterns, days[12:] or None))
        p_values = np.concatenate([each.p_values for each in results])
        fractions = (f"{np.mean(p_values <= level):.2%}" for level in (0.05, 0.01, 0.001))
        rows.append((8 * day_count or "none", *fractions, sum(each.anomalous.any() for each in results)))
    print_table(
        ["reference cycles", "p <= 5%", "p <= 1%", "p <= 0.1%", f"logs of {trial_count} with an anomaly"],
        rows,
    )


def find_first_alarm(patterns, days):
    """Return the number of the first daily check that raises an alarm, or None."""
    baseline, history = recurra.detect_anomalies(days[:BASELINE_DAY_COUNT], patterns).baseline, None
    for day in days[BASELINE_DAY_COUNT:]:
        if (check := recurra.check_logs(day, baseline, history, threads=1)).alarm:
            return check.number
        history = check.history
    return None


def measure_daily_checks(trial_count):
    patterns, rows, count = discover_generated_patterns(), [], BASELINE_DAY_COUNT + CHECK_COUNT
    for coefficient, shift in ((0.0, 0), (0.8, 0), (0.0, 4), (0.0, 10)):
        numbers = []
        for seed in range(trial_count):
            random = np.random.default_rng(seed + 1)
            offsets = draw_autoregressive(random, count, coefficient) + shift * (
                np.arange(count) >= BASELINE_DAY_COUNT
            )
            numbers.append(find_first_alarm(patterns, generate_days(random, offsets)))
        numbers = list(filter(None, numbers))
        rows.append((coefficient, f"{shift}%", len(numbers), np.median(numbers) if numbers else "-"))
    header = [
        "autocorrelation of daily offsets of 1%",
        "step",
        f"machines of {trial_count} with an alarm",
        "median day",
    ]
    print_table(header, rows)


def measure_watch_rate(directory):
    """Return the number of patterns, and the rows a CPU second of the whole command, reading from a pipe."""
    values = recurra.generate(
        "buried", length=LARGE_SIZE // 10, patterns=10, occurrences=12, seed=1
    ).values.ravel()
    frame = pd.DataFrame({"time": np.arange(LARGE_SIZE) / 10, "value": np.tile(values, 10).round(4)})
    patterns = recurra.discover(frame[: len(values)])
    recurra.detect_anomalies(frame, patterns).baseline.save(path := directory / "baseline.json")
    command = [sys.executable, "-m", "recurra", "watch", "--baseline", path]
    content = frame.to_csv(index=False).encode()
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, input=content, capture_output=True, check=True)
    return len(patterns), len(frame) / (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


def measure_speed():
    functions = recurra.extract_features, recurra.detect_anomalies, recurra.trend
    small, case = get_case("plain", 20_000), get_case("plain", LARGE_SIZE)
    for function in functions:
        function(small.with_response, small.patterns)  # Loads the kernels.
    discovery, rows = measure_cpu_seconds(lambda: case.patterns, repeats=1), []
    for function in functions:
        seconds = measure_cpu_seconds(partial(function, case.with_response, case.patterns))
        rows.append((function.__name__, seconds, f"{seconds / discovery:.1%}"))
    print_table(["function", "CPU seconds", f"of discovery's {discovery:.3g}"], rows)


def main():
    recorded = {"hydraulic": measure_hydraulic_rig, "door": measure_door, "compressor": measure_compressor}
    options = parse_arguments(__doc__, ["healthy", "daily", "speed", "watch"], list(recorded))
    parts = options.parts
    for name, measure in recorded.items():
        if name in parts:
            measure(options.data, options.cache)
    if "healthy" in parts:
        measure_calibration(options.trials)
    if "daily" in parts:
        measure_daily_checks(options.trials)
    if "speed" in parts:
        measure_speed()
    if "watch" in parts:
        with tempfile.TemporaryDirectory() as directory:
            print(
                "recurra watch, {} patterns: {:,.0f} rows a second".format(
                    *measure_watch_rate(Path(directory))
                )
            )


if __name__ == "__main__":
    main()
