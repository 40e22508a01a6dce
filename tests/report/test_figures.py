import numpy as np
from planted_results import build_patterns, build_planted_log

import recurra
from recurra.io.conversion import as_series
from recurra.report.pattern_figures import build_log_figure


def test_a_log_is_drawn_channel_by_channel():
    log = build_planted_log(names=("a",), channels=("speed", "rpm"))
    speed, rpm = build_log_figure(log).data
    assert np.array_equal(np.column_stack([speed.y, rpm.y]), log[0].values)
    assert np.array_equal(speed.x, log[0].times)


def test_marks_take_no_more_points_than_the_log():
    series = as_series(recurra.Recording(np.sin(np.arange(400_000.0))[:, None], ("x",)))
    figure = build_patterns(series, [np.arange(0, 400_000, 8)[:, None] + [0, 8]]).plot()
    log, marks = figure.data[:2]
    assert np.array_equal(marks.y, log.y)
    assert len(log.y) <= 40_000
