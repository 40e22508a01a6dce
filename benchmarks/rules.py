"""Print the tables of docs/rules.md and the study of docs/replication.md.

`generated` needs no data. The other parts read the files that they find in the directories given as --data.
An .npz file holds `values` and `truth`, whose rows are label, start and stop.
"""

import argparse
from pathlib import Path

import numpy as np
from timing import print_table

import recurra

SHAPE_LENGTH = 120
HEADINGS = [
    "precision",
    "recall",
    "lead time",
    "false alarms",
    "chance precision",
    "clock precision",
    "clock recall",
]
SPEED, PEDAL = "Vehicle Speed Sensor", "Accelerator Pedal Position D"
STOP_LEADS = {"max_lag": "10s", "min_lead": "3s"}
EVENT_CASES = [
    ("vehicle.parquet", {"start": "speed < 1", "min_length": "2s"}, STOP_LEADS),
    ("vehicle.parquet", {"start": "speed >= 30", "stop": "speed < 1", "max_length": "20s"}, STOP_LEADS),
    ("trips", {"start": f"{SPEED} < 1", "min_length": "2s"}, STOP_LEADS),
    (
        "trips",
        {"start": f"{SPEED} < 1", "stop": f"{SPEED} >= 20", "max_length": "15s"},
        {"max_lag": "5s", "antecedent_channels": [PEDAL]},
    ),
    ("hydraulic.parquet", {"start": "PS1 > 175"}, {"max_lag": "20s", "min_lead": "5s"}),
]
"""The file, the arguments of `find_events` and those of `discover_rules`."""


def find_files(options, pattern):
    return sorted(path for directory in options.data for path in directory.glob(pattern))


def read_log(path, **options):
    return recurra.read(path, by="trip" if path.stem == "vehicle" else None, **options)


def generate_walk(seed, sample_count=40_000):
    """Return a walk in which one shape follows another nine times in ten, and the second shape's starts."""
    rng = np.random.default_rng(seed)
    shapes, steps = rng.normal(size=(2, SHAPE_LENGTH)).cumsum(1), rng.normal(size=sample_count)

    def insert_shape(index, start):
        grid = np.linspace(0, SHAPE_LENGTH - 1, rng.integers(108, 133))
        shape = np.interp(grid, np.arange(SHAPE_LENGTH), shapes[index]) * rng.uniform(0.8, 1.25)
        steps[start : start + len(grid) - 1] = np.diff(shape)
        return start + len(grid)

    position, starts = 1000, []
    while position < sample_count - 600:
        stop = insert_shape(0, position)
        if rng.random() < 0.9:
            starts.append(stop + rng.integers(0, 91))
            insert_shape(1, starts[-1])
        position += rng.integers(700, 1600)
    return steps.cumsum() + rng.normal(0, 0.4, sample_count), np.array(starts)


def evaluate_held_out(data, max_lag, target=None, **options):
    """Learn on the first half of the rows, and return the results on the second."""
    train, test = recurra.split_in_time(data)
    return recurra.evaluate_rules(
        recurra.discover_rules(train, max_lag, target=target, **options), test, target=target
    )


def describe_first_rule(results):
    if not results:
        return ["no rule"] + [""] * len(HEADINGS)
    return [*map(results[0].described().get, HEADINGS), "yes" * results[0].rule.restates_cycle]


def count_random_target_rules(log, max_lag, event_counts, **options):
    """Return in how many searches a target at uniformly random rows gets a rule."""
    log, found_count = recurra.split_in_time(log)[0], 0
    offsets = np.cumsum([0, *map(len, log)])
    for seed, event_count in enumerate(event_counts):
        rows = np.random.default_rng(seed).integers(0, offsets[-1], event_count)
        indices = offsets.searchsorted(rows, "right") - 1
        target = {
            "recording": [log[index].name for index in indices.tolist()],
            "start": rows - offsets[indices],
        }
        found_count += bool(recurra.discover_rules(log, max_lag, target=target, **options))
    return f"{found_count} of {len(event_counts)}"


def benchmark_generated(_):
    walks = [generate_walk(seed) for seed in range(1000, 1020)]
    results = [evaluate_held_out(values, 100, {"start": starts}) for values, starts in walks]
    scores = np.array([(each[0].precision, each[0].recall) if each else (0, 0) for each in results])
    random_count = count_random_target_rules(walks[0][0], 100, [20, 40, 80, 160] * 15)
    row = [len(walks), *scores.mean(0), *scores.min(0), int((scores.min(1) >= 0.8).sum()), random_count]
    header = [
        "walks",
        "mean precision",
        "mean recall",
        "min precision",
        "min recall",
        "both 0.8",
        "random targets",
    ]
    print_table(header, [row])


def iter_target_rows(options):
    for path in find_files(options, "foretold-*.npz"):
        values, truth = (np.load(path)[key] for key in ("values", "truth"))
        _, start, stop = truth[truth[:, 0] == 1][0]
        yield (
            path.stem,
            "shape 1",
            *describe_first_rule(evaluate_held_out(values, 100, recurra.match(values, values[start:stop]))),
        )
    for name, conditions, arguments in EVENT_CASES:
        for path in find_files(options, name):
            events = recurra.find_events(log := read_log(path), **conditions)
            results = evaluate_held_out(log, target=events, **arguments)
            print(*(result.rule for result in results[:1]))
            yield path.stem, events[0].name, *describe_first_rule(results)


def benchmark_targets(options):
    print_table(["data", "target", *HEADINGS, "cycle"], iter_target_rows(options))


def benchmark_random(options):
    cases = [
        *((path, np.load(path)["values"], 100, [35] * 10) for path in find_files(options, "foretold-*.npz")),
        *(
            (path, read_log(path, channels=[SPEED, PEDAL]), "10s", [30, 100] * 5)
            for path in find_files(options, "trips")
        ),
        *(
            (path, read_log(path, channels=["PS1", "TS1"]), "20s", [60, 400] * 5)
            for path in find_files(options, "hydraulic.parquet")
        ),
    ]
    rows = ((path.stem, count_random_target_rules(*arguments)) for path, *arguments in cases)
    print_table(["data", "random targets with a rule"], rows)


def iter_shape_rows(options):
    yield "elevator", *describe_first_rule(evaluate_held_out(recurra.elevator_log(), "4s"))
    for path in find_files(options, "foretold-*.npz"):
        yield path.stem, *describe_first_rule(evaluate_held_out(np.load(path)["values"], 100))
    for path in find_files(options, "trips"):
        channels = {"antecedent_channels": [PEDAL], "consequent_channels": [SPEED]}
        yield (
            "trips, pedal to speed",
            *describe_first_rule(evaluate_held_out(read_log(path), "5s", **channels)),
        )


def benchmark_shapes(options):
    print_table(["data", *HEADINGS, "cycle"], iter_shape_rows(options))
    counts = (
        [path.stem, *(len(evaluate_held_out(np.load(path)["values"], lag)) for lag in (0, 20, 100))]
        for path in find_files(options, "nothing-*.npz")
    )
    print_table(["noise", "rules at max_lag 0", "20", "100"], counts)


def run_study(options):
    data, lags = {"elevator": recurra.elevator_log()}, {"elevator": "4s"}
    for pattern, lag in (("foretold-*", 100), ("birdsong", 20), ("ecg-*", 20), ("power-dishwasher", 100)):
        for path in find_files(options, f"{pattern}.npz"):
            data[path.stem], lags[path.stem] = np.load(path)["values"], lag
    for path in find_files(options, "vehicle.parquet"):
        data["vehicle"], lags["vehicle"] = read_log(path, channels=["speed", "pedal"]), "10s"
    study = recurra.study_rules(data, lags, max_rows=options.max_rows)
    rows = (
        (
            first.data,
            f"{first.samples:,}",
            *(f"{value:.2f}".replace("nan", "-") for value in (first.entropy, *qs)),
        )
        for (first, *_), qs in zip(study.by_data, study.q, strict=True)
    )
    print_table(["data", "samples", "entropy", *study.measures], rows)
    print("", *study.verdicts(), sep="\n")
    if options.out:
        study.save_report(options.out / "report.html")


if __name__ == "__main__":
    parts = {
        "generated": benchmark_generated,
        "targets": benchmark_targets,
        "random": benchmark_random,
        "shapes": benchmark_shapes,
        "study": run_study,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="default: all")
    parser.add_argument("--data", type=Path, action="append", default=[], help="a directory; may be repeated")
    parser.add_argument("--max-rows", type=int, default=1_400_000, help="of each data set in the study")
    parser.add_argument("--out", type=Path, help="a directory for the study's report")
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        parts[part](arguments)
