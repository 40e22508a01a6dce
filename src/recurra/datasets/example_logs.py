"""Generated example logs: a car's trips, and the elevator example of the rules paper."""

from collections.abc import Callable

import numpy as np

from recurra.arrays import Floats
from recurra.data.recording import Log, Recording
from recurra.errors import check_int

_STEP_SECONDS = 0.5
_FIRST_DAY = np.datetime64("2025-03-03")
_DAY_COUNT = 240
_UNITS = {"speed": "km/h", "pedal": "%", "airflow": "g/s", "coolant": "°C", "ambient": "°C"}

_AIRFLOW_DRIFT = 0.12
"""How much more air the engine draws for the same load on the last day than on the first."""
_THERMOSTAT_FAULT = (150, 4.0)
"""The day from which the warm engine runs hotter, and by how many degrees."""
_SATURATION_DAYS = (110, 230)
"""The days on which the airflow sensor reads its full scale, for a few seconds around the top speed."""
_SATURATION_SECONDS, _AIRFLOW_FULL_SCALE = 4, 655.3

# What recurs, as (seconds, km/h) corners.
_MANOEUVRES = {
    "red light": [(0, 52), (5, 50), (10, 32), (15, 8), (18, 0), (27, 0), (31, 20), (33, 21), (37, 38),
                  (39, 39), (44, 51), (48, 52)],
    "roundabouts": [(0, 66), (4, 64), (11, 26), (16, 23), (24, 49), (29, 47), (35, 22), (40, 25), (50, 63),
                    (54, 66)],
    "overtake": [(0, 74), (4, 72), (8, 58), (17, 57), (21, 78), (27, 104), (32, 105), (38, 78), (42, 75)],
    "motorway": [(0, 48), (6, 36), (12, 35), (17, 62), (19, 63), (26, 94), (28, 95), (38, 122), (50, 124),
                 (58, 100), (66, 99)],
    "exit": [(0, 108), (6, 106), (14, 72), (21, 69), (28, 38), (35, 36), (40, 12), (43, 11), (51, 46),
             (55, 48)],
    "route": [(0, 0), (3, 0), (10, 27), (24, 30), (30, 12), (34, 13), (43, 48), (62, 51), (70, 24), (76, 25),
              (88, 68), (104, 71), (112, 44), (122, 46), (130, 17), (135, 16), (150, 84), (166, 88),
              (178, 55), (186, 53)],
}  # fmt: skip
_URBAN_MANOEUVRES = ("red light", "roundabouts", "overtake")


def demo_log(trips: int = 24, *, seed: int = 0) -> Log:
    """Generate one car's trips over eight months: a recording a trip, 2 samples a second, with times.

    `speed` is the load. Amid traffic that never repeats it holds a red light, a pair of roundabouts, an
    overtake, and a motorway entry that an exit soon follows; most trips begin with the same three
    minutes of road. Each comes unevenly stretched, scaled and noisy.

    `pedal`, `airflow` and `coolant` respond to the load, and `ambient` follows the season. There are three
    faults: airflow drifts up by 12%; from 31 July the coolant runs 4 °C hotter; and in the trips of
    21 June and 19 October (by default the 12th and the last) the airflow sensor saturates for 4 s.

    Parameters
    ----------
    trips : int
        The number of recordings, each of about 2,600 samples.
    seed : int
        The random seed, 0 or more.

    Returns
    -------
    Log
        Recordings of shape (samples, 5), with timestamps and the channels' units.

    Examples
    --------
    >>> demo_log(3).channels
    ('speed', 'pedal', 'airflow', 'coolant', 'ambient')
    """
    days = np.linspace(0, _DAY_COUNT, check_int(trips, "trips"), endpoint=False)
    seed = check_int(seed, "seed", minimum=0)
    recordings = (
        _generate_trip(index, int(day), np.random.default_rng([seed, index]))
        for index, day in enumerate(days)
    )
    return Log(tuple(recordings), dict(_UNITS))


def _generate_trip(index: int, day: int, rng: np.random.Generator) -> Recording:
    true_speed = _generate_speed(rng)
    row_count = len(true_speed)

    def draw_noise(deviation: float) -> Floats:
        return rng.normal(0, deviation, row_count)

    ambient = 11 - 10 * np.cos(2 * np.pi * (day + 45) / 365) + rng.normal(0, 2.5)
    velocity = true_speed / 3.6
    # Inertia, rolling resistance and drag, in newtons.
    force = 1450 * np.gradient(velocity, _STEP_SECONDS) + 190 + 0.42 * velocity**2
    power = _apply_lag(np.maximum(force * velocity, 0) / 1000, 0.7)
    wear = (1 + _AIRFLOW_DRIFT * day / _DAY_COUNT) * rng.normal(1, 0.002)
    thermostat = 88 + _THERMOSTAT_FAULT[1] * (day >= _THERMOSTAT_FAULT[0]) + rng.normal(0, 0.4)
    warm_up_deficit = (thermostat - ambient) * np.exp(-np.arange(row_count) * _STEP_SECONDS / 45)
    channels = {
        "speed": np.maximum(true_speed + draw_noise(0.6) * (true_speed > 0.5), 0),
        "pedal": np.clip(100 * (power / 130) ** 0.7 + draw_noise(0.8), 0, 100),
        "airflow": (3.2 + 0.95 * power) * wear * (1 + draw_noise(0.02)),
        "coolant": thermostat - warm_up_deficit + 0.12 * _apply_lag(power, 25) + draw_noise(0.15),
        "ambient": ambient + np.cumsum(draw_noise(0.008)),
    }
    if day in _SATURATION_DAYS:
        seconds_from_peak = np.abs(np.arange(row_count) - true_speed.argmax()) * _STEP_SECONDS
        channels["airflow"][seconds_from_peak <= _SATURATION_SECONDS / 2] = _AIRFLOW_FULL_SCALE
    start = _FIRST_DAY + np.timedelta64(day, "D") + np.timedelta64(rng.integers(7 * 3600, 18 * 3600), "s")
    times = start.astype("M8[ns]") + np.arange(row_count) * np.timedelta64(round(1000 * _STEP_SECONDS), "ms")
    values = np.column_stack([channels[name] for name in _UNITS]).round(1)
    return Recording(values, tuple(_UNITS), f"trip-{index + 1:02}", times)


def _generate_speed(rng: np.random.Generator) -> Floats:
    """The speed of one trip, from rest to rest."""
    plan = [str(name) for name in rng.choice(_URBAN_MANOEUVRES, rng.integers(4, 8))]
    for _ in range(rng.integers(1, 3)):
        plan.insert(rng.integers(len(plan) + 1), "motorway")
    parts = [_warp_manoeuvre("route", rng) if rng.random() < 0.7 else np.zeros(6)]

    def append_segment(shape: Floats, seconds: float, deviation: float) -> None:
        parts.extend([_generate_traffic(parts[-1][-1], shape[0], seconds, deviation, rng), shape])

    for name in plan:
        append_segment(_warp_manoeuvre(name, rng), rng.uniform(35, 130), 13)
        if name == "motorway":
            append_segment(_warp_manoeuvre("exit", rng), rng.uniform(15, 50), 5)
    append_segment(np.zeros(8), rng.uniform(40, 90), 8)
    return _smooth_gaussian(np.concatenate(parts), 0.8)


def _warp_manoeuvre(name: str, rng: np.random.Generator) -> Floats:
    seconds, speeds = np.array(_MANOEUVRES[name], float).T
    steps = np.diff(seconds) * rng.lognormal(0, 0.1) * rng.lognormal(0, 0.12, len(seconds) - 1)
    knots = np.r_[0, np.cumsum(steps)]
    speeds = speeds * rng.normal(1, 0.05) * rng.normal(1, 0.015, len(speeds))
    return np.interp(np.arange(0, knots[-1], _STEP_SECONDS), knots, speeds)


def _generate_traffic(
    start_speed: float, end_speed: float, seconds: float, deviation: float, rng: np.random.Generator
) -> Floats:
    """Return a speed that does not recur: a smoothed Brownian bridge from `start_speed` to `end_speed`."""
    row_count = round(seconds / _STEP_SECONDS)
    walk = _smooth_gaussian(np.cumsum(rng.normal(0, 2 * deviation / np.sqrt(row_count), row_count)), 1.0)
    speed = walk + np.linspace(start_speed - walk[0], end_speed - walk[-1], row_count)
    return np.abs(speed)


def _apply_filter(values: Floats, seconds: float, weight: Callable[[Floats], Floats]) -> Floats:
    radius = round(4 * seconds / _STEP_SECONDS)
    weights = weight(np.arange(-radius, radius + 1) * _STEP_SECONDS / seconds)
    return np.convolve(np.pad(values, radius, "edge"), weights / weights.sum(), "valid")


def _smooth_gaussian(values: Floats, seconds: float) -> Floats:
    return _apply_filter(values, seconds, lambda lag: np.exp(-(lag**2) / 2))


def _apply_lag(values: Floats, seconds: float) -> Floats:
    return _apply_filter(values, seconds, lambda lag: np.exp(-lag) * (lag >= 0))


_ELEVATOR_RATE_HZ = 20
_GRAVITY = 9.81
_ACCELEROMETER_NOISE = 0.05


def elevator_log(rides: int = 40, *, seed: int = 0) -> Log:
    """Generate the vertical acceleration, at 20 Hz, of someone who walks, waits, and rides up in elevators.

    A ride starts with a bump of about 2 s, and stops with the opposite bump 1 to 4 s later. The extra column
    `phase` is 1 during a start, 2 during a stop, and otherwise 0.

    Parameters
    ----------
    rides : int
        The number of rides, each of about 780 samples.
    seed : int
        The random seed, 0 or more.

    Returns
    -------
    Log
        One recording with the channel `acceleration`, in m/s², and times in seconds.
    """
    rng = np.random.default_rng(check_int(seed, "seed", minimum=0))

    def draw_ramp(low: float, high: float) -> Floats:
        return np.linspace(0, 1, round(rng.uniform(low, high) * _ELEVATOR_RATE_HZ))

    def draw_pulse() -> Floats:
        return rng.uniform(0.8, 1.2) * np.sqrt(1 - (2 * draw_ramp(1.8, 2.2) - 1) ** 2)

    def draw_walking() -> Floats:
        step_frequency = rng.uniform(1.5, 2.1) * (1 + 0.25 * rng.normal(size=len(draw_ramp(5, 30))))
        return rng.uniform(1, 2) * np.sin(2 * np.pi * np.cumsum(step_frequency) / _ELEVATOR_RATE_HZ)

    parts = []
    for _ in range(check_int(rides, "rides")):
        parts += [
            (draw_walking(), 0),
            (0 * draw_ramp(3, 15), 0),
            (draw_pulse(), 1),
            (0 * draw_ramp(1, 4), 0),
            (-draw_pulse(), 2),
        ]
        parts += [(0 * draw_ramp(3, 12), 0)]
    values = np.concatenate([part for part, _ in parts])
    values += _GRAVITY + rng.normal(0, _ACCELEROMETER_NOISE, len(values))
    phase = np.concatenate([np.full(len(part), float(code)) for part, code in parts])
    times = np.arange(len(values)) / _ELEVATOR_RATE_HZ
    recording = Recording(values, ("acceleration",), "elevator", times, extras={"phase": phase})
    return Log((recording,), {"acceleration": "m/s²"})
