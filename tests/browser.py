"""Fixtures that open a report in headless Chromium. A test module imports both by name."""

import shutil
from contextlib import contextmanager

import pytest

TIMEOUT_MILLISECONDS = 120_000
"""Long enough for a machine whose cores other tests occupy."""
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=[*OFFLINE_FLAGS, "--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture
def open_page(chromium):
    with open_context(chromium) as open_page:
        yield open_page


@contextmanager
def open_context(browser, width=1360):
    """Yield `open_page(path)`, which loads a page. A script error, a dialog or a request fails."""
    context = browser.new_context(viewport={"width": width, "height": 900}, offline=True)
    context.set_default_timeout(TIMEOUT_MILLISECONDS)
    errors = []

    def open_page(path):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(f"script error: {error}"))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("dialog", lambda dialog: (errors.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:", "blob:")) or errors.append(request.url),
        )
        page.goto(path.as_uri())
        wait_until_ready(page)
        return page

    yield open_page
    context.close()
    assert not errors


def wait_until_ready(page):
    page.wait_for_selector("body[data-ready]")


def reload_page(page):
    page.reload()
    wait_until_ready(page)


def draw_all_plots(page):
    """Draw the figures that have not scrolled into view."""
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.wait_for_function("() => !document.querySelector('.plot:not(:has(.main-svg))')")


def click_point(page, plot, trace_index, point_index):
    """Click where a figure drew one of its points."""
    plot.scroll_into_view_if_needed()
    plot.locator(".main-svg").first.wait_for()
    x, y = plot.evaluate(
        """(plot, [traceIndex, pointIndex]) => {
            const [{ xaxis, yaxis }, point] = [plot._fullLayout, plot.calcdata[traceIndex][pointIndex]];
            const box = plot.querySelector(".nsewdrag").getBoundingClientRect();
            return [box.x + xaxis.c2p(point.x), box.y + yaxis.c2p(point.y)];
        }""",
        [trace_index, point_index],
    )
    page.mouse.move(x, y)
    plot.locator(".hovertext").wait_for()
    page.mouse.click(x, y)
