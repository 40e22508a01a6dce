"""The list of intervals on the pages of anomalies and of trends, and the plot of the selected one."""

import numpy as np
import pytest
from anomalous_machines import add_airflow_bump, build_cycle_patterns, simulate_log
from browser import chromium, click_point, open_page, reload_page  # noqa: F401
from worn_machines import make_drift, simulate_machine

import recurra
from recurra.report import inspector

CURVE = "document.getElementById('interval-plot').data[3].y"


def get_facts(page):
    terms, values = (page.locator(f"#interval {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(terms, values, strict=True))


def test_any_interval_is_drawn_over_the_healthy_band(tmp_path, open_page):  # noqa: F811
    days = [simulate_log(40, {10: add_airflow_bump} if day == 1 else None, day=day) for day in range(3)]
    anomalies = recurra.detect_anomalies(days, build_cycle_patterns(), threads=1)
    anomalies.save_report(tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    assert "speed rises from 10 to 30" in page.inner_text("#pattern-1")
    page.press("#groups a", "Enter")
    facts = get_facts(page)
    assert (facts["Recording"], facts["Verdict"]) == ("day 1", "anomalous")
    assert page.evaluate("document.activeElement.id") == "interval"
    assert np.allclose(page.evaluate(CURVE), anomalies.table.curves[anomalies.ranking[0], 1], atol=0.02)

    page.select_option("#recording", "day 2")
    page.click("#intervals th:has-text('Rows') button")
    page.click("#next")
    reload_page(page)
    facts = get_facts(page)
    assert page.locator("#intervals tbody tr").count() == 40
    assert (facts["Recording"], facts["Verdict"]) == ("day 2", "normal")
    assert facts["Rows"] == "{} to {}".format(*anomalies.table.intervals[81])

    click_point(page, page.locator("#scores .plot"), 1, 0)
    assert get_facts(page)["Verdict"] == "anomalous"


def test_a_trend_shows_its_pattern_and_each_unusual_occurrence(tmp_path, open_page, monkeypatch):  # noqa: F811
    """The list is limited to fewer rows than there are occurrences."""
    monkeypatch.setattr(inspector, "MAX_ROWS", 150)
    log, patterns = simulate_machine(airflow=make_drift(0.2))
    start, stop = patterns[0].intervals[21]
    log[5].values[start:stop, 1] += 8
    recurra.trend(log, patterns, "airflow", threads=1).save_report(tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    assert "speed " in page.inner_text("#change-1 .example") and page.is_visible("#change-1 .thumbnail")
    page.click("#all a[href='#pattern-1'] >> nth=0")
    assert "speed rises from 50 to 70 km/h" in page.evaluate("document.activeElement.textContent")

    page.click("#unusual a >> nth=0")
    facts = get_facts(page)
    assert (facts["Recording"], facts["Rows"]) == ("trip 5", f"{start} to {stop}")
    assert facts["Time"] == str(log[5].times[start].astype("M8[s]")).replace("T", " ")
    assert np.mean(page.evaluate(CURVE)) == pytest.approx(log[5].values[start:stop, 1].mean(), abs=0.2)
    assert " of 192" in page.inner_text("#inspector .toolbar >> nth=0")
    page.locator("#intervals").evaluate("box => box.scrollTo(0, box.scrollHeight)")
    page.wait_for_selector("#intervals tbody tr:nth-child(140)")
