"""How often `trend` raises a false alarm, and what it detects.

    python benchmarks/trend.py [PART ...] [--data DIRECTORY] [--trials 100] [--cache DIRECTORY]

`no-wear` runs generated machines that do not change. `vehicle` swaps the dates of 77 trips of one car at
random, which leaves no real trend, and multiplies their airflow by a drift. `faults` runs two rigs with known
faults. These two need `--data`, with the files that docs/trend.md describes.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from timing import print_table

import recurra
from recurra.trends.analysis import analyze_measurements

DRIFTS = (0.0, 0.05)
RECUT_DIVISOR = 5
FILE_ROWS, CYCLE_ROWS = 800, 100
START = np.datetime64("2025-01-01T08:00", "s")


def discover_patterns(log, channels, name, cache):
    """Discover the patterns of `channels`, or load those that an earlier run left in `cache`."""
    path = cache and cache / f"{name}.json"
    if path and path.exists():
        return recurra.load(path)
    patterns = recurra.discover(log.select(channels))
    if path:
        patterns.save(path)
    return patterns


def draw_autoregressive(random, count, coefficient):
    """Return stationary AR(1) noise of variance 1."""
    innovations = random.normal(0, np.sqrt(1 - coefficient**2), count + 200)
    return lfilter([1], [1, -coefficient], innovations)[200:]


def draw_seasons(random, days):
    return 3 * np.sin(2 * np.pi * (days / 365.25 + random.random())) + random.normal(size=len(days))


def list_start_days(day_count, files_per_day, spacing):
    return (np.arange(day_count)[:, None] + np.arange(files_per_day) * spacing).ravel()


def draw_daily_offsets(random, days):
    return 3 * random.normal(size=int(days[-1]) + 1)[days.astype(int)]


def draw_weekly_offsets(random, days):
    return draw_daily_offsets(random, days // 7) + 0.3 * random.normal(size=len(days))


def draw_monthly_offsets(random, days):
    months = (START + days.astype("m8[D]")).astype("M8[M]").astype(int) % 12
    return 3 * random.normal(size=12)[months] + random.normal(size=len(days))


BACK_TO_BACK = FILE_ROWS / 86400
NO_WEAR_CASES = {
    # The start of each file in days, and a function that draws each file's offset in percent.
    "three days with an offset each, four files a day, back to back": (
        list_start_days(3, 4, BACK_TO_BACK),
        draw_daily_offsets,
    ),
    "two days with an offset each, three files a day": (
        list_start_days(2, 3, BACK_TO_BACK),
        draw_daily_offsets,
    ),
    "a year of seasons, 36 days": (10.0 * np.arange(36), draw_seasons),
    "AR(0.8) between 40 days": (3.0 * np.arange(40), lambda r, d: 3 * draw_autoregressive(r, len(d), 0.8)),
    "AR(0.8) between 12 days": (3.0 * np.arange(12), lambda r, d: 3 * draw_autoregressive(r, len(d), 0.8)),
    "four weeks with an offset each, a file a day": (np.arange(28.0), draw_weekly_offsets),
    "three days, with the files two hours apart": (list_start_days(3, 4, 1 / 12), draw_daily_offsets),
    "24 days, independent offsets": (10.0 * np.arange(24), lambda r, d: 3 * r.normal(size=len(d))),
    "AR(0.8) between 40 days, plus white noise of 0.6 times its size": (
        3.0 * np.arange(40),
        lambda r, d: 3 * draw_autoregressive(r, len(d), 0.8) + 1.8 * r.normal(size=len(d)),
    ),
    "a random walk over 40 days": (3.0 * np.arange(40), lambda r, d: r.normal(size=len(d)).cumsum()),
    "eight months with an offset each, 40 days": (6.0 * np.arange(40), draw_monthly_offsets),
    "half a year of seasons, 18 days": (10.0 * np.arange(18), draw_seasons),
}


def generate_speed(random, file_count):
    """Return (file_count, FILE_ROWS) speeds: noise around 50, with a manoeuvre in each cycle."""
    speed = random.normal(50, 0.3, (file_count * FILE_ROWS // CYCLE_ROWS, CYCLE_ROWS))
    for cycle in speed:
        length, start = random.integers(45, 56), random.integers(5, 40)
        shape = np.interp(np.linspace(0, 6, length), np.arange(7), [0, 0.2, 1, 0.9, 0.3, 0.6, 0])
        cycle[start : start + length] += random.uniform(16, 24) * shape
    return speed.reshape(file_count, FILE_ROWS)


def generate_log(random, start_days, offsets):
    speed = generate_speed(random, len(start_days))
    airflow = 0.4 * speed * (1 + offsets[:, None] / 100) + random.normal(0, 0.3, speed.shape)
    times = START + (np.round(start_days * 86400)[:, None] + np.arange(FILE_ROWS)).astype("m8[s]")
    return [
        pd.DataFrame({"time": t, "speed": s, "airflow": a})
        for t, s, a in zip(times, speed, airflow, strict=True)
    ]


def measure_false_alarms(trial_count):
    patterns = recurra.discover(
        [
            frame[["time", "speed"]]
            for frame in generate_log(np.random.default_rng(0), np.arange(8.0), np.zeros(8))
        ]
    )
    recut_count = trial_count // RECUT_DIVISOR

    def run_case(name):
        start_days, draw_offsets = NO_WEAR_CASES[name]
        alarm_count = seasonal_count = difference_count = 0
        for seed in range(trial_count):
            random = np.random.default_rng(seed)
            frames = generate_log(random, start_days, draw_offsets(random, start_days))
            changes = recurra.trend(frames, patterns, "airflow").changes
            alarm_count += (has_alarm := bool(changes))
            seasonal_count += has_alarm and changes[0].may_be_seasonal
            if seed < recut_count:
                difference_count += has_alarm != bool(
                    recurra.trend(pd.concat(frames), patterns, "airflow").changes
                )
        return name, alarm_count, seasonal_count, difference_count

    header = [
        "no wear",
        f"alarms in {trial_count} trials",
        "of which `may_be_seasonal`",
        f"verdicts of {recut_count} that differ as one file",
    ]
    print_table(header, map(run_case, NO_WEAR_CASES))


def shuffle_dates(measurements, drift, seed):
    """Return the measurements of the log with swapped dates and a drift.

    Within an occurrence or a window the drift is a constant factor, so the log need not be measured again.
    """
    windows = measurements.windows
    starts = windows.timestamps[
        np.searchsorted(windows.recording_indices, np.arange(len(measurements.recording_names)))
    ]
    shifts = np.random.default_rng(seed).permutation(starts) - starts

    def move_rows(rows, *scaled_fields):
        timestamps = rows.timestamps + shifts[rows.recording_indices]
        factors = 1 + drift * (timestamps - starts.min())[:, None] / np.ptp(starts)
        return replace(
            rows, timestamps=timestamps, **{name: getattr(rows, name) * factors for name in scaled_fields}
        )

    return replace(
        measurements,
        windows=move_rows(windows, "means"),
        occurrences=move_rows(measurements.occurrences, "means", "swings"),
    )


def measure_power(trial_count, directory, cache):
    log = recurra.read(directory / "vehicle.parquet", by="trip")
    patterns = discover_patterns(log, ["speed"], "vehicle", cache)
    trends = recurra.trend(log, patterns, "airflow")
    print(trends)
    context, rows = trends.context, []
    for drift in DRIFTS:
        runs = []
        for seed in range(trial_count):
            measurements = shuffle_dates(context.measurements, drift, seed)
            trends = analyze_measurements(measurements, patterns, context.options, None, context.units)
            pooled = trends.of("airflow")
            percents = 100 * np.array(pooled.line.change.interval) / pooled.line.baseline
            runs.append(
                (
                    bool(trends.changes),
                    pooled.changed,
                    percents[0] <= 100 * drift <= percents[1],
                    pooled.percent,
                )
            )
        alarm_count, reported_count, covered_count, percent_sum = np.sum(runs, axis=0)
        rows.append(
            (
                f"{drift:.0%}",
                int(alarm_count),
                int(reported_count),
                f"{percent_sum / trial_count:.1f}%",
                int(covered_count),
            )
        )
    print_table(
        [
            "drift",
            "any alarm",
            "pooled airflow reported",
            "mean `percent`",
            "slope's interval holds the truth",
        ],
        rows,
    )


def measure_known_faults(directory, cache):
    log = recurra.read(directory / "hydraulic.parquet")
    for load in ("PS1", "EPS1"):
        trends = recurra.trend(log, discover_patterns(log, [load], f"hydraulic-{load}", cache), ["CE", "TS1"])
        for name in ("CE", "TS1"):
            pooled = trends.of(name)
            levels = [
                np.median(part) for part in np.split(log[0].column(name).reshape(-1, 60).mean(1), [732, 1464])
            ]
            cycles, sizes = np.floor_divide(pooled.change_points, 60), np.round(pooled.step_sizes, 1)
            print(f"{name} under {load}: steps of {sizes} at cycles {cycles}; raw {np.diff(levels).round(1)}")
    log = recurra.read(directory / "battery.parquet", by="file")
    patterns = discover_patterns(log, ["Current", "Voltage"], "battery", cache)
    trends = recurra.trend(log, patterns, ["Internal_Resistance(Ohm)", "negative_integral_Current"])
    print(*(trend for trend in trends if trend.pattern == "all"), sep="\n")
    fraction = compare_capacity(log, patterns, pd.read_csv(directory / "battery_truth.csv"))
    print(f"Cycles with the charge within 5% of the capacity: {fraction:.1%}")


def compare_capacity(log, patterns, truth):
    """Return the fraction of cycles whose discharge lies in an occurrence with the right charge."""
    features = recurra.extract_features(log, patterns, "Current")
    matches = []
    for name, cycles in truth.groupby("file"):
        rows, current = features[features.recording == name], log[name].column("Current")
        for stop, cycle in zip(cycles.row_count.cumsum(), cycles.itertuples(), strict=True):
            discharge = np.flatnonzero(current[stop - cycle.row_count : stop] < -0.5) + stop - cycle.row_count
            middle = np.median(discharge) if len(discharge) else -1
            charges = -rows.negative_integral_Current[(rows.start <= middle) & (middle < rows.stop)] / 3600
            matches.append(
                len(charges) > 0 and abs(charges.iloc[0] - cycle.capacity_ah) <= 0.05 * cycle.capacity_ah
            )
    return np.mean(matches)


def parse_arguments(description, generated_parts, recorded_parts):
    """Return the options of a benchmark. Its `recorded_parts` run only with a directory of data."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=[*generated_parts, *recorded_parts], help="default: all")
    parser.add_argument("--data", type=Path, help="the directory of the public recordings")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--cache", type=Path, help="a directory in which discovered patterns are kept")
    options = parser.parse_args()
    if not options.data and (parts := set(options.parts) & set(recorded_parts)):
        parser.error(f"--data is required for {', '.join(sorted(parts))}")
    options.parts = options.parts or [*generated_parts, *(recorded_parts if options.data else ())]
    return options


def main():
    options = parse_arguments(__doc__, ["no-wear"], ["vehicle", "faults"])
    if "no-wear" in options.parts:
        measure_false_alarms(options.trials)
    if "vehicle" in options.parts:
        measure_power(options.trials, options.data, options.cache)
    if "faults" in options.parts:
        measure_known_faults(options.data, options.cache)


if __name__ == "__main__":
    main()
