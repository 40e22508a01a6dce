"""The parser of conditions."""

import numpy as np
import pandas as pd
import pytest

import recurra
from recurra.conditions import Condition, Expression, list_channel_names

COLUMNS = ("speed", "oil temp", "R&D load", "in or out", "+5V", "Torque [Nm]")
LOG = recurra.Log((recurra.Recording(np.eye(6), COLUMNS),), units={"speed": "km/h", "oil temp": "°C"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("speed<1", "speed < 1"),
        ("  SPEED >= +3e1 km/h ", "speed >= 30"),
        ("Speed [km/h] != -.5", "speed != -0.5"),
        ("speed > 1234567.25", "speed > 1234567.25"),
        ("oil temp>80°C AND speed = 0", "oil temp > 80 and speed = 0"),
        ("R&D load > 1 && in or out == 1 || +5V < 4.5", "R&D load > 1 and in or out == 1 or +5V < 4.5"),
        ("-5 <= torque < 5 Nm or speed > 1", "Torque [Nm] >= -5 and Torque [Nm] < 5 or speed > 1"),
    ],
)
def test_conditions_are_parsed_as_typed(text, expected):
    expression = Expression.parse(text, "start", LOG)
    assert str(expression) == expected
    assert {*map(LOG.find, list_channel_names(text, "start"))} == set(expression.channels)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "start is .*a comparison and a number") for text in ("", "speed", "speed > rpm", None, 3)),
        ("speed > 1,5", "a comparison and a number"),
        ("(speed > 1) and (speed < 3)", "a comparison and a number"),
        ("speed > 1 speed < 3", "a comparison and a number"),
        ("speed > 1e999", "finite"),
        ("speed > 20 mph", "speed is in 'km/h'"),
        ("speed [mph] > 20", "speed is in 'km/h'"),
        ("+5V > 20 mV", "no stated unit"),
        ("sped > 1", "did you mean 'speed'"),
        ("abs(speed) * 2 > 1", "no channel"),
    ],
)
def test_an_invalid_condition_is_refused(text, message):
    with pytest.raises(recurra.InputError, match=message):
        Expression.parse(text, "start", LOG)


def test_a_unit_is_refused_where_it_cannot_be_checked():
    with pytest.raises(recurra.InputError, match="where is"):
        Condition.parse("speed > 20 mph")


def test_and_takes_precedence_and_missing_values_never_hold():
    frame = pd.DataFrame(np.indices((2, 2, 2)).reshape(3, -1).T, columns=[*"abc"])
    holds = Expression.parse("a > 0 or b > 0 and c > 0", "start").evaluate_rows(frame)
    assert holds.tolist() == [bool(a or (b and c)) for a, b, c in frame.to_numpy()]
    assert Condition.parse("a != 1").evaluate_rows(np.array([np.nan, np.inf, 2.0])).tolist() == [
        False,
        False,
        True,
    ]
