"""Logs of a machine that repeats one cycle, with faults in chosen cycles."""

import numpy as np
from planted_results import build_patterns

import recurra
from recurra.io.conversion import as_series

START = np.datetime64("2025-01-01T08:00", "ns")
SLOT, OFFSET = 100, 20
"""Cycle k starts at row `k * SLOT + OFFSET`, and has 57 to 63 rows."""
SHAPE = (0, 0.3, 1, 0.9, 0.3, 0.6, 0.55, 0.1, 0)
CHANNELS = ("speed", "airflow", "vibration")


def simulate_recording(cycle_count, faults=None, *, seed=0, day=0, offset=0.0):
    """Return a recording with a row a second, and the interval of each cycle.

    `faults` maps a cycle's index to a function that alters the (SLOT, 3) values of its slot in place.
    The load varies by a fifth, and airflow follows it, plus `offset`.
    """
    random = np.random.default_rng([seed, day])
    values = random.normal([10, 4 + offset, 1], [0.2, 0.2, 0.1], (cycle_count, SLOT, 3))
    intervals = []
    for index, slot in enumerate(values):
        length = random.integers(57, 64)
        load = np.interp(np.linspace(0, 8, length), np.arange(9), SHAPE) * random.uniform(16, 24)
        slot[OFFSET : OFFSET + length, :2] += load[:, None] * [1, 0.4]
        if index in (faults or {}):
            faults[index](slot)
        intervals.append(index * SLOT + OFFSET + np.array([0, length]))
    times = START + np.timedelta64(day, "D") + np.arange(cycle_count * SLOT) * np.timedelta64(1, "s")
    return recurra.Recording(values.reshape(-1, 3), CHANNELS, f"day {day}", times), np.array(intervals)


def simulate_log(cycle_count, faults=None, **options):
    """Return only the log of `simulate_recording`."""
    return recurra.Log((simulate_recording(cycle_count, faults, **options)[0],), {"airflow": "g/s"})


def build_cycle_patterns():
    """Return the catalogue of the one healthy cycle, in `speed`."""
    recording, intervals = simulate_recording(40, seed=99)
    return build_patterns(as_series(recording, channels=["speed"]), [intervals])


def add_airflow_bump(slot):
    slot[50:58, 1] += 3


def add_vibration(slot):
    slot[:, 2] += 0.5 * (-1) ** np.arange(SLOT)


def scale_airflow(slot):
    """Within the range of the healthy cycles, but not for this load."""
    slot[:, 1] = 4 + (slot[:, 1] - 4) * (1.12 if slot[:, 0].max() < 30 else 0.88)


def replace_shape(slot):
    slot[OFFSET:80, 0] = 20 + 10 * np.sin(np.arange(60) / 2)


def get_anomalous_cycles(anomalies):
    frame = anomalies.to_frame()
    return sorted(set(((frame.start + frame.stop) // (2 * SLOT))[frame.anomalous].tolist()))
