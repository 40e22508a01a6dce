from dataclasses import replace

import numpy as np
import pytest
from browser import chromium, click_point, open_context, open_page, reload_page  # noqa: F401
from planted_results import LENGTHS, STARTS, build_patterns, build_planted_log, build_planted_patterns

import recurra
from recurra.io.conversion import as_series
from recurra.report.patterns_page import MAX_CARDS, render_matches_page, render_patterns_page

RANGE = "document.getElementById('detail').layout.xaxis.range"
MARKUP = "</script><img src=x onerror=alert(1)><a href='x'>%{y}</a>"


@pytest.fixture
def open_report(open_page, tmp_path):  # noqa: F811
    def open_report(text):
        (tmp_path / "report.html").write_text(text, encoding="utf-8")
        return open_page(tmp_path / "report.html")

    return open_report


@pytest.fixture(scope="module")
def shared_page(chromium, tmp_path_factory):  # noqa: F811
    path = tmp_path_factory.mktemp("page") / "report.html"
    build_planted_patterns().save_report(path)
    with open_context(chromium) as open_shared_page:
        yield open_shared_page(path)


@pytest.fixture
def page(shared_page):
    """The page of the planted patterns. An empty fragment resets its view, which is faster than a reload."""
    shared_page.evaluate("location.hash = ''")
    shared_page.wait_for_function("() => view.parameters.size === 0")
    return shared_page


def get_texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def get_focused_id(page):
    return page.evaluate("document.activeElement.id")


def test_the_first_screen_says_what_each_pattern_is(open_report):
    patterns = build_planted_patterns()
    wave = replace(patterns[1], details={"phases": [[0, 0.25], [0.25, 0.75]]})
    page = open_report(render_patterns_page(replace(patterns, patterns=(patterns[0], wave)), "drive.csv"))
    assert page.inner_text("h1") == "2 recurring patterns in drive.csv"
    assert get_texts(page, "#patterns tbody tr") == [
        "1 speed rises from 50 to 70 km/h, then falls to 50, in 30 s 6 30 s 18.0%",
        "2 speed rises from 50 to 70 km/h, falls to 30, then rises to 50, in 45 s · 2 phases 4 45 s 18.0%",
    ]
    box = page.locator("#patterns .thumbnail").last.bounding_box()
    assert box["y"] + box["height"] < 300
    assert get_texts(page, "#pattern-2 .phases li") == [
        "Phase 1, 11 s: speed rises from 50 to 70 km/h",
        "Phase 2, 22 s: speed falls from 70 to 30 km/h",
    ]
    assert get_texts(page, "#pattern-2 dd")[:4] == [
        "4 in 2 recordings",
        "45 s each",
        "18.0% 3 min",
        f"{np.median(wave.fit):.6f} worst {wave.fit.min():.6f}",
    ]
    page.click("#patterns tbody tr:last-child a")
    assert get_focused_id(page) == "pattern-2"
    page.locator("#pattern-2 .shape-group").last.wait_for()
    assert page.locator("#pattern-2 .shape-label-text").all_text_contents() == ["1", "2"]

    page.click("#patterns th:has-text('Count') button")
    assert get_texts(page, "#patterns .badge") == ["2", "1"]
    page.go_back()
    assert get_texts(page, "#patterns .badge") == ["1", "2"]


def test_a_card_leads_to_its_occurrences_in_the_log(page):
    patterns = build_planted_patterns()
    page.click("#pattern-2 summary")
    page.click("#pattern-2 tbody tr:nth-child(3)")
    assert page.inner_text("#selection h2") == "Pattern 2 3 of 4"
    assert get_texts(page, "#selection dd")[:4] == ["b", "2025-05-02 08:02:05", "250\u2013340", "45.0 s"]
    assert np.mean(page.evaluate(RANGE)) == 1001 + 295
    marked = page.evaluate("document.getElementById('detail').data.find(line => line.x[0] === 1251).y")
    assert np.allclose(marked[:90], patterns.log[1].values[250:340, 0], atol=0.13)
    page.click("#next")
    assert page.inner_text("#position") == "4 of 4"
    assert page.is_disabled("#next")

    page.locator("#detail .annotation-text-g", has_text="1").last.click()
    assert page.inner_text("#selection h2") == "Pattern 1 6 of 6"
    page.click("#pattern-2 .worst")
    assert page.inner_text("#position") == f"{patterns[1].fit.argmin() + 1} of 4"
    plot = page.locator("#pattern-1 .plot")
    plot.scroll_into_view_if_needed()
    plot.locator(".main-svg").first.wait_for()
    values = np.array(plot.evaluate("plot => plot.data.map(trace => trace.y)"))
    click_point(page, plot, int(values[:, 30].argmax()), 30)
    assert page.inner_text("#selection a") == "Pattern 1"

    page.check("#pattern-1 .scale")
    levels = np.mean(plot.evaluate("plot => plot.data.map(trace => trace.y)"), axis=1)
    assert np.ptp(levels) < 0.02 < np.ptp(values.mean(1))


def test_an_occurrence_is_drawn_alone_with_the_template_warped_to_it(open_report):
    """The peak of each triangle has another position, and the last triangle is twice as high."""
    maps = np.array([[100, 120, 200], [300, 350, 400], [500, 580, 600]])
    values = np.interp(np.arange(700), maps.ravel(), [0, 10, 0, 0, 10, 0, 0, 20, 0])
    page = open_report(render_patterns_page(build_patterns(as_series(values), [maps])))
    page.evaluate("location.hash = 'selection&occurrence=1.3'")
    page.wait_for_selector("#occurrence .trace")
    recorded, template = page.evaluate("document.getElementById('occurrence').data")
    assert np.allclose(recorded["y"], values[500:600], atol=0.1)
    assert template["x"][np.argmax(template["y"])] == pytest.approx(80, abs=2)
    assert max(template["y"]) == pytest.approx(10, abs=0.3)
    page.check("#rescale")
    template = page.evaluate("document.getElementById('occurrence').data[1]")
    assert np.allclose(template["y"], np.interp(template["x"], recorded["x"], recorded["y"]), atol=0.8)


def test_a_list_sorts_and_the_focus_follows_a_selection(page):
    patterns = build_planted_patterns()
    page.press("#pattern-1 summary", "Enter")
    page.press("#pattern-1 th:has-text('Fit') button", "Enter")
    fits = get_texts(page, "#pattern-1 td:last-child")
    assert len(set(fits)) == 6 and list(map(float, fits)) == pytest.approx(np.sort(patterns[0].fit), abs=1e-6)
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#position") == f"{patterns[0].fit.argsort()[1] + 1} of 6"
    assert get_focused_id(page) == "selection"
    for _ in range(8):
        page.keyboard.press("Tab")
    assert get_focused_id(page) == "zoom-in"
    page.go_back()
    assert page.is_hidden("#selection")
    assert page.evaluate("document.activeElement.closest('tr').sectionRowIndex") == 1


def test_the_url_alone_restores_the_view_and_back_undoes_each_step(open_report):
    page = open_report(
        render_patterns_page(build_planted_patterns(build_planted_log(("a", "b & c"), "vwxy")))
    )
    initial_range = page.evaluate(RANGE)
    page.select_option("#recording", label="b & c")
    assert page.evaluate(RANGE) == [1001, 2001]
    page.click("#pattern-2 .best")
    page.click("#zoom-in")
    page.get_by_label("y", exact=True).check()

    def get_view(page):
        return page.evaluate(RANGE), page.inner_text("#selection"), page.text_content("#detail")

    expected = get_view(page)
    assert page.evaluate("[history.state, localStorage.length, sessionStorage.length]") == [{}, 0, 0]
    reload_page(page)
    assert get_view(page) == expected
    for _ in range(3):
        page.go_back()
    assert page.evaluate(RANGE) == [1001, 2001]
    assert page.inner_text("#recording :checked") == "b & c"
    page.go_back()
    assert page.evaluate(RANGE) == initial_range

    page.goto(f"{page.url}#absent&occurrence=9.length&range=NaN_x&recording=z&channels=9&sort1=x")
    assert page.evaluate(RANGE) == initial_range and page.is_hidden("#selection")


def test_zooming_out_and_in_returns_to_the_selection_and_panning_ends_it(page):
    page.evaluate("location.hash = 'selection&occurrence=1.1'")
    page.wait_for_selector("#selection")
    assert page.evaluate(RANGE) == [0, 300]
    for button in ("zoom-out", "zoom-all", "zoom-in", "zoom-in"):
        page.click(f"#{button}")
    assert np.mean(page.evaluate(RANGE)) == pytest.approx(130)
    assert page.inner_text("#position") == "1 of 6" and page.inner_text("#recording :checked") == "a"
    page.press("#detail", "ArrowRight")
    assert page.is_hidden("#selection")


def test_a_discovery_lists_what_no_pattern_covers(open_report):
    patterns = build_planted_patterns().drop(2)
    page = open_report(render_patterns_page(patterns))
    page.click("#patterns .remainder a")
    assert get_focused_id(page) == "unmatched"
    page.click("#unmatched summary")
    page.wait_for_selector("#unmatched tbody tr")
    intervals = np.array(
        [text.split("\u2013") for text in get_texts(page, "#unmatched td:nth-child(3)")], int
    )
    for start in STARTS[2]:
        assert ((intervals[:, 0] <= start) & (intervals[:, 1] >= start + LENGTHS[2])).sum() == 2
    assert not any(((intervals[:, 0] <= start) & (start < intervals[:, 1])).any() for start in STARTS[1])


def test_the_log_zooms_by_dragging_and_by_buttons(open_report):
    page = open_report(
        render_patterns_page(build_planted_patterns(build_planted_log(channels=list("abcde"), clock="rows")))
    )
    for target, expected_width in (("#overview canvas", 500), ("#detail .nsewdrag", 125)):
        box = page.locator(target).first.bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 40)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + 40, steps=3)
        page.mouse.up()
        page.wait_for_function(f"() => Math.abs({RANGE}[1] - {RANGE}[0] - {expected_width}) < 5")
    page.mouse.move(box["x"] + 50, box["y"] + 40, steps=3)
    page.locator("#readout", has_text="b · row 25").wait_for()
    page.click("#zoom-all")
    assert page.evaluate(RANGE) == [0, 2001]
    page.get_by_label("e", exact=True).check()
    page.locator("#detail").get_by_text("e", exact=True).wait_for()


def test_markup_in_names_stays_text(open_report):
    log = build_planted_log(names=(MARKUP, "b"), channels=(MARKUP, "x"), clock="seconds", units={"x": MARKUP})
    page = open_report(
        render_patterns_page(replace(build_planted_patterns(log).rename(1, MARKUP), notes=(MARKUP,)), MARKUP)
    )
    page.click("#pattern-1 summary")
    page.click("#pattern-1 tbody tr")
    page.locator("#pattern-1 .plot").scroll_into_view_if_needed()
    page.locator("#pattern-1 .annotation").first.wait_for()
    for selector in (
        "h1",
        "#patterns",
        "#pattern-1 h3",
        "#selection h2",
        "#occurrence",
        "#detail",
        "#recording",
    ):
        assert MARKUP in page.text_content(selector)
    assert MARKUP in page.text_content("#pattern-1 .plot") and MARKUP in page.text_content(".notes")
    assert page.locator("img, svg a").count() == 0


def test_a_page_without_patterns_says_why_and_shows_the_log(open_report):
    page = open_report(render_patterns_page(build_patterns(as_series(build_planted_log()), [])))
    assert page.inner_text("h1") == "No recurring pattern"
    assert "Nothing recurs." in page.inner_text("main")
    assert page.evaluate(RANGE) == [0, 2001]


def test_a_page_without_the_data_shows_templates(open_report):
    page = open_report(render_patterns_page(replace(build_planted_patterns(), log=None)))
    assert page.locator("#log").count() == 0
    page.wait_for_selector("#pattern-1 .main-svg")
    assert page.locator("#pattern-1 .scatterlayer .trace").count() == 3


def test_matches_show_absent_patterns_and_unmatched_stretches(open_report):
    patterns = build_planted_patterns()
    matches = recurra.Matches((patterns[0], patterns[1][:0]), patterns, patterns.log, patterns.extent)
    wave = patterns[1]
    page = open_report(
        render_matches_page(
            matches, recurra.Stretches(wave.intervals, wave.recordings, wave.times, wave.maps)
        )
    )
    assert page.inner_text("h1") == "1 of 2 known patterns found"
    assert "not found in this data" in page.inner_text("#pattern-2")
    page.click("#unmatched .best")
    assert page.inner_text("#selection a") == "No pattern"
    fills = page.evaluate("document.getElementById('detail').layout.shapes.map(shape => shape.fillcolor)")
    assert "rgba(27,36,48,0.16)" in fills


def test_a_huge_result_makes_a_page_of_bounded_size(open_report):
    """White noise is the worst case, since it does not compress."""
    rng, names = np.random.default_rng(0), tuple("abcdefghijklmn")
    log = recurra.Log(tuple(recurra.Recording(rng.normal(size=(400, 14)), names, i) for i in range(1000)))
    series = as_series(log)
    starts = np.add.outer(series.valid_segments[:, 0], np.arange(0, 400, 6)[:-1]).ravel()
    text = render_patterns_page(build_patterns(series, [starts[i::80, None] + [0, 6] for i in range(80)]))
    assert len(text.encode()) < 15e6
    page = open_report(text)
    assert page.locator(".pattern").count() == MAX_CARDS
    assert "holds 12 of the 14 channels" in page.inner_text(".notes")
    page.click("#pattern-80 .best")
    assert page.inner_text("#selection a") == "Pattern 80"
