"""The clock of a recording, and the selection of channels."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from recurra import Log, Recording
from recurra.data.channel_selection import exclude_channels
from recurra.data.recording import shift_recording

SECONDS = np.arange(100) / 2
WAVE = np.sin(SECONDS)


@pytest.mark.parametrize("times", [None, SECONDS, np.arange(100).astype("M8[s]")])
def test_replace_keeps_the_clock(times):
    shifted = shift_recording(Recording(WAVE, ("a",), times=times), 30.0)
    assert replace(shifted, name="b", values=-WAVE).clock.positions[0] == 30
    assert replace(pickle.loads(pickle.dumps(shifted)), name="b").clock.positions[0] == 30


def test_replace_rebuilds_the_clock_for_other_times_or_rows():
    recording = Recording(WAVE, ("a",), times=SECONDS)
    assert recording.clock.step == 0.5
    assert replace(recording, times=4 * SECONDS).clock.step == 2
    untimed = replace(recording, times=None)
    assert untimed.clock.step == 1
    assert len(replace(untimed, values=WAVE[:10]).clock) == 10


@pytest.mark.parametrize(
    ("name", "unit", "is_counter"),
    [("cell", "V", False), ("oil_temp", "", False), ("distance", "km", True), ("total", "", True)],
)
def test_a_rising_measurement_is_not_a_counter(name, unit, is_counter):
    log = Log((Recording(np.column_stack([WAVE, np.sqrt(SECONDS)]), ("a", name)),), {name: unit})
    assert (name in exclude_channels(log, constant=True).unused) == is_counter
