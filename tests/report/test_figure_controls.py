"""The zoom, the legend and the slider of a figure follow the mouse, the keyboard and the URL."""

from browser import chromium, open_page, reload_page  # noqa: F401

from recurra.report.page import _get_environment

TEMPLATE = '{% extends "page.html" %}{% block content %}{{ plot(figure) }}{% endblock %}'
STEPS = [{"label": str(width), "method": "restyle", "args": [{"line.width": width}]} for width in (1, 4, 8)]
FIGURE = {
    "data": [
        {"x": ["2025-01-01", "2025-01-09"], "y": [0, 1], "name": name, "mode": "lines"} for name in "ab"
    ],
    "layout": {"height": 400, "sliders": [{"steps": STEPS}]},
}


def test_the_state_of_a_figure_is_in_the_url(tmp_path, open_page):  # noqa: F811
    text = _get_environment().from_string(TEMPLATE).render(title="figure", figure=FIGURE)
    (tmp_path / "page.html").write_text(text, encoding="utf-8")
    page = open_page(tmp_path / "page.html")

    def wait_for_state(condition):
        plot = page.query_selector(".plot")
        page.wait_for_function(f"({{ data, layout }}) => data && {condition}", arg=plot)

    page.get_by_role("checkbox", name="b").press("Space")
    page.get_by_role("slider").press("ArrowRight")
    box = page.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.55, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.8, box["y"] + 40, steps=3)
    page.mouse.up()
    page.wait_for_url("**zoom1=*")
    reload_page(page)
    wait_for_state("layout.xaxis.range[0].startsWith('2025-01-05')")
    wait_for_state("data[1].visible === 'legendonly' && data[0].line?.width === 4")

    page.locator(".nsewdrag").dblclick()
    page.wait_for_url(lambda url: "zoom1" not in url)
    wait_for_state("layout.xaxis.range[0] === '2025-01-01'")
    page.locator(".legendtoggle").last.click()
    wait_for_state("data[1].visible === true")
    assert page.get_by_role("checkbox", name="b").is_checked()
