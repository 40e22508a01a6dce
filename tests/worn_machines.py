"""Logs of machines with known faults, and the patterns planted in them."""

import numpy as np
from planted_results import build_patterns

import recurra
from recurra.io.conversion import as_series

START = np.datetime64("2025-01-01T08:00", "ns")
SLOT = 100
SHAPES = ([0, 0.2, 1, 0.9, 0.3, 0.6, 0], [0, -1, -0.3, 0.7, 1, -0.4, 0])
CHANNELS = ("speed", "airflow", "ambient", "odometer")


def simulate_machine(
    trips=24,
    slots=8,
    *,
    airflow=None,
    size=None,
    length=None,
    probability=None,
    ambient=None,
    trip_noise=0.01,
    start_days=None,
    seed=2,
):
    """A trip every ten days, with a row a second; each slot of it may hold one of two shapes.

    Airflow is 0.4 times the speed. The options are functions of the age, which runs from 0 to 1 over all
    slots: `airflow(values, age, trip)` alters it, `size` and `length` scale the shapes, `probability` is the
    probability that a slot holds one, and `ambient` gives that channel. `start_days` gives each trip's
    start in days after `START`. Returns the log and the patterns.
    """
    random, recordings, spans = np.random.default_rng(seed), [], ([], [])
    for trip in range(trips):
        rows = np.arange(slots * SLOT)
        ages = rows / len(rows) if trips == 1 else np.full(len(rows), trip / (trips - 1))
        speed = random.normal(50, 0.3, len(rows))
        for slot in range(slots):
            start, age = slot * SLOT + 10, ages[slot * SLOT]
            if probability is None or random.random() < probability(age):
                count = round(random.uniform(45, 55) * (length(age) if length else 1))
                shape = np.interp(np.linspace(0, 6, count), np.arange(7), SHAPES[slot % 2])
                speed[start : start + count] += shape * random.uniform(16, 24) * (size(age) if size else 1)
                spans[slot % 2].append(trip * (len(rows) + 1) + start + np.array([0, count]))
        flow = 0.4 * speed * random.normal(1, trip_noise) + random.normal(0, 0.3, len(rows))
        flow = airflow(flow, ages, trip) if airflow else flow
        outside = ambient(ages, trip) if ambient else random.normal(15, 5) + 0 * ages
        values = np.column_stack([speed, flow, outside, 1000 + 5000 * ages])
        times = START + (
            round(86400 * (10 * trip if start_days is None else start_days[trip])) + rows
        ) * np.timedelta64(1, "s")
        recordings.append(recurra.Recording(values, CHANNELS, f"trip {trip}", times))
    log = recurra.Log(
        tuple(recordings), {"speed": "km/h", "airflow": "g/s", "ambient": "°C", "odometer": "km"}
    )
    return log, build_patterns(as_series(log, channels=["speed"]), spans)


def make_drift(size):
    """For `airflow`: a drift that multiplies it."""
    return lambda values, ages, trip: values * (1 + size * ages)


def make_step(size, age):
    """For `airflow`: a step at this age."""
    return lambda values, ages, trip: values + size * (ages >= age)


def make_offsets(offsets):
    """For `airflow`: an offset for each trip."""
    return lambda values, ages, trip: values + offsets[trip]
