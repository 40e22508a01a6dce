"""The manual lists every public name, command and option, and its links resolve."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import recurra

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = runpy.run_path(str(ROOT / "docs/build_reference.py"))


@pytest.mark.parametrize("page_name", REFERENCE["PAGE_BUILDERS"])
def test_a_generated_page_is_current(page_name):
    committed = (ROOT / "docs" / page_name).read_text(encoding="utf-8")
    assert committed == REFERENCE["PAGE_BUILDERS"][page_name](), "run python docs/build_reference.py"


def test_every_public_name_has_one_topic():
    names = [name for _, names in REFERENCE["TOPICS"].values() for name in names.split()]
    assert sorted(names) == sorted(recurra.__all__)


@pytest.mark.parametrize("name", recurra.__all__)
def test_every_parameter_and_member_is_documented(name):
    value = getattr(recurra, name)
    if inspect.isclass(value):
        assert [member for member, text in REFERENCE["list_members"](value)[1] if not text] == []
    else:
        _, sections = REFERENCE["parse_docstring"](value)
        documented = [word for names, *_ in sections["Parameters"] for word in re.findall(r"\w+", names)]
        assert sorted(documented) == sorted(inspect.signature(value).parameters)
        assert sections["Returns"]


def test_the_first_page_leads_to_every_other():
    linked = re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs/README.md").read_text(encoding="utf-8"))
    assert {*linked, "README.md"} == {page.name for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], name


@pytest.mark.parametrize("name", recurra.__all__)
def test_public_signatures_can_be_inspected(name):
    """Notebooks call `inspect.signature`, which evaluates annotations that name lazily imported types."""
    value = getattr(recurra, name)
    functions = (
        dict(inspect.getmembers(value, inspect.isfunction)) if inspect.isclass(value) else {name: value}
    )
    assert all(isinstance(inspect.signature(function), inspect.Signature) for function in functions.values())
