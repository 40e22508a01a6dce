"""Every kind of page at a width of 400 px: layout, contrast, keyboard, and the view in its URL."""

from pathlib import Path

import pytest
from anomalous_machines import add_airflow_bump, build_cycle_patterns, replace_shape, simulate_log
from browser import chromium, draw_all_plots, open_context  # noqa: F401
from planted_results import build_planted_log, build_planted_patterns
from planted_rules import build_planted_rule, generate_rule_walk
from worn_machines import make_drift, simulate_machine

import recurra
from recurra.report import theme

WIDTH = 400
CHECKS = Path(__file__).with_name("page_checks.js").read_text(encoding="utf-8")


def build_discovery():
    """Patterns in two channels, of which one has a long name."""
    return build_planted_patterns(build_planted_log(channels=("speed", "engine speed at the crankshaft")))


def build_matches():
    patterns = build_planted_patterns()
    return recurra.Matches((patterns[0], patterns[1][:0]), patterns, patterns.log, patterns.extent)


def build_trends():
    log, patterns = simulate_machine(airflow=make_drift(0.2))
    return recurra.trend(log, patterns, "airflow", machine=["car 1", "car 2"] * 12, threads=1)


def build_anomalies():
    log = simulate_log(80, {10: add_airflow_bump, 25: replace_shape})
    return recurra.detect_anomalies(log, build_cycle_patterns(), threads=1)


def build_rule_results():
    values, stops, starts = generate_rule_walk(event_count=6)
    return recurra.evaluate_rules(build_planted_rule(values, stops, starts), values, threads=1)


def build_rule_study():
    walks = {f"walk {seed}": generate_rule_walk(seed, 12)[0] for seed in range(2)}
    return recurra.study_rules(walks, 60, measures=["euclidean", "dtw"], threads=1)


def build_comparison():
    series = [recurra.generate(length=3000, seed=seed) for seed in range(2)]
    return recurra.compare(series, methods={"sequitur": {"bins": [4, 8]}, "enumeration": {}})


RESULT_BUILDERS = {
    "discover": build_discovery,
    "match": build_matches,
    "events": lambda: recurra.find_events(build_planted_log(), "speed > 55", threads=1),
    "trend": build_trends,
    "anomalies": build_anomalies,
    "rules": build_rule_results,
    "study": build_rule_study,
    "comparison": build_comparison,
}


@pytest.fixture(scope="module", params=RESULT_BUILDERS)
def page(request, chromium, tmp_path_factory):  # noqa: F811
    """The page, with an occurrence selected if it shows a log, and with its first list open."""
    path = tmp_path_factory.mktemp("page") / "report.html"
    RESULT_BUILDERS[request.param]().save_report(path)
    with open_context(chromium, WIDTH) as open_page:
        page = open_page(path)
        for control in (page.locator(".pattern .best"), page.locator("summary:visible")):
            if control.count():
                control.first.press("Enter")
        yield page


def run_check(page, name):
    draw_all_plots(page)
    if not page.evaluate("'checks' in window"):
        page.evaluate(CHECKS)
    return page.evaluate(f"checks.{name}()")


def test_plots_stack_and_no_text_is_obscured(page):
    assert run_check(page, "findObscuredTexts") == []
    assert page.evaluate("document.documentElement.scrollWidth") == WIDTH
    widths = page.locator(".nsewdrag").evaluate_all("areas => areas.map(area => area.getBBox().width)")
    assert min(widths) > WIDTH / 2


def test_text_has_a_contrast_of_4_5(page):
    """It adds text in each colour of the palette, and just below and above the limit of the check."""
    page.evaluate(
        """(colors) => colors.forEach((color) => {
            document.querySelector(".card").append(createElement("p", { style: `color: ${color}` }, color));
        })""",
        ["#777777", "#767676", *theme.PALETTE],
    )
    assert run_check(page, "findLowContrastTexts") == ["#777777: 4.48"]


def test_the_tab_key_reaches_every_control(page):
    assert run_check(page, "findUnfocusedControls")
    page.evaluate("Object.assign(document.querySelector('h1'), { tabIndex: -1 }).focus()")
    page.evaluate("document.querySelector('footer').tabIndex = 0")
    for _ in range(300):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('footer')"):
            break
    assert run_check(page, "findUnfocusedControls") == []


def test_back_undoes_a_zoom_by_keyboard(page):
    draw_all_plots(page)
    plot = page.locator(".plot").first
    width_expression = """(() => {
        const axis = document.querySelector(".plot")._fullLayout?.xaxis;
        return axis && axis.r2l(axis.range[1]) - axis.r2l(axis.range[0]);
    })()"""
    width = page.evaluate(width_expression)

    def wait_for_width(expected):
        plot.scroll_into_view_if_needed()
        page.wait_for_function(f"() => Math.abs({width_expression} / {expected} - 1) < 0.02")

    plot.press("+")
    wait_for_width(width / 3)
    assert "zoom1=" in page.url
    page.go_back()
    wait_for_width(width)


def test_tables_sort_by_keyboard(page):
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    heading = page.locator("th.number:has(button):visible").first
    cells = heading.locator("xpath=ancestor::table").locator(
        f"tbody td:nth-child({heading.evaluate('cell => cell.cellIndex') + 1})"
    )
    for order in ("ascending", "descending"):
        heading.locator("button").press("Enter")
        numbers = cells.evaluate_all(
            "cells => cells.map((cell) => parseFloat(cell.textContent.replace(',', '')))"
        )
        assert heading.get_attribute("aria-sort") == order
        assert len(numbers) > 1 and numbers == sorted(numbers, reverse=order == "descending")
