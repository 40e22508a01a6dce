"""A job for every public function and every method of `discover`."""

import json
from functools import partial

import duckdb
import numpy as np

import recurra
from jobs import peers
from jobs.inputs import LARGE_SIZE, MAX_LAG, build_ten_rules, list_inputs
from jobs.job import Job, Reference
from jobs.peers import LENGTHS, WINDOW, split_halves, split_sequences

ALL_INPUTS = list_inputs(LARGE_SIZE)
PLAIN_INPUTS = list_inputs(LARGE_SIZE, "plain")
MOSTLY_SHORT = [*list_inputs(100_000), ("plain", LARGE_SIZE)]
ONE_CHANNEL = ("plain", "periodic", "idle")
FAST_METHODS = ["enumeration", "sequitur"]


def prepare_call(function, arguments, **options):
    """Prepare `recurra.function(*arguments(case), **options)`."""
    return lambda case: partial(getattr(recurra, function), *arguments(case), **options)


def prepare_method(name, **options):
    return prepare_call("discover", lambda case: (case.data, name), **options)


def prepare_discover(case):
    def run_discover():
        case.patterns = recurra.discover(case.data)  # The jobs that follow need them.

    return run_discover


def build_query(case):
    return case.array[WINDOW : 2 * WINDOW] + np.sin(np.arange(WINDOW)).reshape(
        -1, *[1] * (case.array.ndim - 1)
    )


def prepare_feed(size, measure):
    def prepare_monitor(case):
        monitor = recurra.Monitor(build_ten_rules(measure))
        chunks = [
            case.values[start_index : start_index + size] for start_index in range(0, len(case.values), size)
        ]
        return lambda: [monitor.reset(), *map(monitor.feed, chunks)]

    return prepare_monitor


def _prepare_naive_monitor(case):
    shapes = np.array([rule.antecedent[:, 0] for rule in build_ten_rules("euclidean")])
    shapes = (shapes - shapes.mean(1, keepdims=True)) / shapes.std(1, keepdims=True)
    windows = np.lib.stride_tricks.sliding_window_view(case.array, shapes.shape[1])
    return lambda: [np.linalg.norm((item - item.mean()) / item.std() - shapes, axis=1) for item in windows]


def _prepare_target_rules(case):
    recordings, starts = np.divmod(case.labels[case.labels[:, 0] == case.labels[1, 0], 1], case.rows)
    target = {"recording": recordings, "start": starts}
    return partial(recurra.discover_rules, case.data, MAX_LAG, target=target, min_lead=5)


def _prepare_read_csv(case):
    pattern = str(case.files / "*.csv")
    return lambda: duckdb.read_csv(pattern).fetchnumpy()


def _prepare_read_json(case):
    path = case.save_result(case.patterns)
    return lambda: json.loads(path.read_text())


def _prepare_generator(function, argument):
    """The job for a log of `argument(samples)` trips or rides."""
    return prepare_call(function, lambda case: (argument(len(case.values)),))


def _prepare_result_method(name, *file):
    return lambda case: partial(getattr(case.patterns, name), *(case.directory / item for item in file))


prepare_match = prepare_call("match", lambda case: (case.data, case.patterns))
prepare_profile = partial(prepare_call, "matrix_profile", lambda case: (case.array, WINDOW))
prepare_distance_profile = partial(
    prepare_call, "distance_profile", lambda case: (case.array, build_query(case))
)
prepare_pairwise = partial(prepare_call, "pairwise_distances", lambda case: (split_sequences(case),))
prepare_rules = partial(prepare_call, "discover_rules", lambda case: (case.data, MAX_LAG))

DISCOVER = Reference("`discover`", prepare_discover)
MATCH = Reference("`match`", prepare_match)
SORT = Reference("`argsort` of the values", lambda case: partial(np.argsort, case.values, 0, "stable"))
DRAW = Reference(
    "drawing as many numbers", lambda case: partial(np.random.default_rng(0).normal, size=len(case.values))
)
COPY = Reference("copying the frames", lambda case: lambda: [frame.copy() for frame in case.data])
BY_WINDOW = Reference("NumPy, window by window", _prepare_naive_monitor, 5_000)
RULE_MASS = Reference(
    "`stumpy.mass` of both sides",
    peers.prepare_mass(lambda case: [case.array[start:stop] for _, start, stop in case.labels[:2]]),
    100_000,
)

WITH_PEERS = [
    Job("discover", prepare_discover, ALL_INPUTS[:1], peers.LOCOMOTIF),
    Job("discover", prepare_discover, ALL_INPUTS[1:], peers.STUMP),
    Job("discover dtw", prepare_method("dtw", **LENGTHS), list_inputs(20_000), peers.LOCOMOTIF),
    Job(
        "discover matrix-profile",
        prepare_method("matrix-profile", normalize=True, **LENGTHS),
        list_inputs(20_000),
        peers.STUMP_LENGTHS,
    ),
    Job("match shape", prepare_call("match", lambda case: (case.data, case.shape)), ALL_INPUTS, peers.MATCH),
    Job("matrix_profile", prepare_profile(), list_inputs(100_000, "plain"), peers.STUMP),
    Job("matrix_profile", prepare_profile(), list_inputs(100_000, *ONE_CHANNEL), peers.SCAMP),
    Job("matrix_profile", prepare_profile(), [("12 channels", 10_000)], peers.MSTUMP),
    Job(
        "matrix_profile normalize=False",
        prepare_profile(normalize=False),
        list_inputs(100_000, *ONE_CHANNEL),
        peers.AAMP,
    ),
    Job(
        "matrix_profile other=",
        lambda case: partial(
            recurra.matrix_profile, split_halves(case)[0], WINDOW, other=split_halves(case)[1]
        ),
        list_inputs(100_000, "plain"),
        peers.SCAMP_BETWEEN,
    ),
    Job(
        "distance_profile",
        prepare_distance_profile(),
        list_inputs(LARGE_SIZE, "12 channels", *ONE_CHANNEL),
        Reference("`stumpy.mass`", peers.prepare_mass(lambda case: [build_query(case)]), 100_000),
    ),
    Job(
        "distance_profile normalize=False",
        prepare_distance_profile(normalize=False),
        list_inputs(LARGE_SIZE, "12 channels", *ONE_CHANNEL),
        Reference("`stumpy.mass`", peers.prepare_mass(lambda case: [build_query(case)], normalize=False)),
    ),
    Job(
        "crossmatch",
        prepare_call("crossmatch", split_halves),
        list_inputs(40_000, "12 channels", *ONE_CHANNEL),
        peers.WHOLE_DTW,
    ),
    Job(
        "distance",
        prepare_call("distance", split_halves),
        list_inputs(40_000, "plain", "12 channels"),
        peers.DTW,
    ),
    Job(
        "distance euclidean",
        prepare_call("distance", split_halves, measure="euclidean"),
        PLAIN_INPUTS,
        peers.EUCLIDEAN,
    ),
    Job(
        "align",
        prepare_call("align", split_halves),
        list_inputs(20_000, "plain", "12 channels"),
        peers.DTW_PATH,
    ),
    Job(
        "pairwise_distances",
        prepare_pairwise(),
        list_inputs(50_000, "plain", "12 channels"),
        peers.DTW_MATRIX,
    ),
    Job(
        "pairwise_distances euclidean",
        prepare_pairwise(measure="euclidean"),
        PLAIN_INPUTS,
        peers.build_pdist_reference("euclidean"),
    ),
    Job(
        "pairwise_distances manhattan",
        prepare_pairwise(measure="manhattan"),
        PLAIN_INPUTS,
        peers.build_pdist_reference("cityblock"),
    ),
    Job(
        "evaluate_rules",
        prepare_call("evaluate_rules", lambda case: (case.build_rule(), case.data)),
        ALL_INPUTS,
        RULE_MASS,
    ),
]

WITH_BASELINES = [
    Job(
        "read",
        prepare_call("read", lambda case: (case.files,), lazy=False),
        ALL_INPUTS[:4],
        Reference("DuckDB `read_csv`", _prepare_read_csv),
    ),
    Job("discover enumeration", prepare_method("enumeration"), ALL_INPUTS, SORT),
    Job("discover sequitur", prepare_method("sequitur"), ALL_INPUTS, SORT),
    Job(
        "discover autoencoder",
        prepare_method("autoencoder"),
        [*list_inputs(30_000), ("plain", LARGE_SIZE)],
        DISCOVER,
    ),
    Job(
        "find_events",
        prepare_call("find_events", lambda case: (case.data, f"{case.names[0]} > 1"), min_length=10),
        ALL_INPUTS,
        SORT,
    ),
    Job("match", prepare_match, ALL_INPUTS, DISCOVER),
    Job("unmatched", prepare_call("unmatched", lambda case: (case.data, case.patterns)), ALL_INPUTS, MATCH),
    Job("extend", lambda case: partial(recurra.extend, case.patterns, case.later), MOSTLY_SHORT, DISCOVER),
    *(
        Job(name, prepare_call(name, lambda case: (case.with_response, case.patterns)), ALL_INPUTS, DISCOVER)
        for name in ("extract_features", "detect_anomalies", "trend")
    ),
    Job(
        "check_logs",
        prepare_call("check_logs", lambda case: (case.with_response, case.baseline)),
        ALL_INPUTS[1:],
        DISCOVER,
    ),
    Job(
        "Patterns.save",
        _prepare_result_method("save", "saved.json"),
        list_inputs(LARGE_SIZE, "plain", "periodic"),
        DISCOVER,
    ),
    Job("Patterns.save_report", _prepare_result_method("save_report", "report.html"), ALL_INPUTS, DISCOVER),
    Job(
        "Patterns.plot",
        _prepare_result_method("plot"),
        list_inputs(LARGE_SIZE, "plain", "recordings", "periodic"),
        DISCOVER,
    ),
    Job(
        "Patterns.to_frame",
        _prepare_result_method("to_frame"),
        list_inputs(LARGE_SIZE, "recordings", "periodic"),
        DISCOVER,
    ),
    Job(
        "load",
        prepare_call("load", lambda case: (case.save_result(case.patterns),)),
        list_inputs(LARGE_SIZE, "plain", "periodic"),
        Reference("`json.loads`", _prepare_read_json),
    ),
    Job("discover_rules", prepare_rules(), MOSTLY_SHORT, DISCOVER),
    Job("discover_rules sidtw", prepare_rules(measure="sidtw"), list_inputs(100_000, "plain"), DISCOVER),
    Job("discover_rules target", _prepare_target_rules, MOSTLY_SHORT, DISCOVER),
    Job("rule_from_intervals", lambda case: case.build_rule, ALL_INPUTS, RULE_MASS),
    Job(
        "split_in_time",
        prepare_call("split_in_time", lambda case: (case.data,)),
        list_inputs(LARGE_SIZE, "plain", "recordings"),
        COPY,
    ),
    Job(
        "study_rules",
        prepare_call("study_rules", lambda case: ({"log": case.data}, MAX_LAG)),
        list_inputs(100_000, "plain"),
        DISCOVER,
    ),
    *(
        Job(
            f"Monitor.feed by {size}, {measure}",
            prepare_feed(size, measure),
            [("plain", sample_count)],
            BY_WINDOW,
        )
        for size, sample_count in ((1, 10_000), (100, 100_000))
        for measure in ("euclidean", "dtw", "sidtw")
    ),
    Job("generate", lambda case: partial(recurra.generate, length=len(case.values)), PLAIN_INPUTS, DRAW),
    Job(
        "demo_log",
        _prepare_generator("demo_log", lambda sample_count: sample_count // 2_600),
        [("plain", 2_600), ("plain", LARGE_SIZE)],
        DRAW,
    ),
    Job(
        "elevator_log",
        _prepare_generator("elevator_log", lambda sample_count: sample_count // 780),
        PLAIN_INPUTS,
        DRAW,
    ),
    Job(
        "score",
        prepare_call("score", lambda case: (case.patterns, case.truth)),
        list_inputs(LARGE_SIZE, "plain", "recordings", "periodic"),
        SORT,
    ),
    Job(
        "compare",
        prepare_call("compare", lambda case: (case.data, case.truth, FAST_METHODS)),
        PLAIN_INPUTS,
        Reference(
            "its two methods",
            lambda case: lambda: [recurra.discover(case.data, name) for name in FAST_METHODS],
        ),
    ),
]
