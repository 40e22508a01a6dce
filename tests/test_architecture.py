"""Imports follow the order of the layers in docs/architecture.md, and form no cycle."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import recurra

PACKAGE = Path(recurra.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text(encoding="utf-8")
LAYERS = [name for cell in re.findall(r"(?m)^\| (`.*?) \|", PAGE) for name in re.findall(r"`(\w+)", cell)]
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path.read_text(encoding="utf-8")
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or not path.name.startswith("__")
}
REPORT_METHODS = ("plot", "save_report")
"""The documented methods of results that need `report`, and import it when called."""


def get_layer(name):
    return name.removeprefix("recurra.").split(".")[0]


def iter_imports(node, function_name=None):
    """Yield the names imported from Recurra, also in functions, under TYPE_CHECKING and by a string."""
    names = []
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        names = [f"{node.module}.{alias.name}" for alias in node.names]
    elif isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.Constant) and node.value in SOURCES:
        names = [node.value]
    for name in names:
        if name.split(".")[0] == "recurra" and not (
            function_name in REPORT_METHODS and get_layer(name) == "report"
        ):
            yield name
    for child in ast.iter_child_nodes(node):
        yield from iter_imports(child, node.name if isinstance(node, ast.FunctionDef) else function_name)


def find_upward_imports(layer, source):
    """Return what `source` imports from later layers. Only `cli` may use the package's public names."""
    public_names = ["recurra", *recurra.__all__] if layer == "cli" else []
    allowed = {*LAYERS[: LAYERS.index(layer) + 1], "__version__", *public_names}
    return [name for name in iter_imports(ast.parse(source)) if get_layer(name) not in allowed]


def find_import_cycle(sources):
    """Return the modules of one cycle in `sources`, a mapping from module names to their text, or []."""
    graph = {
        module: {
            name if name in sources else name.rpartition(".")[0] for name in iter_imports(ast.parse(source))
        }
        - {module}
        for module, source in sources.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_the_page_lists_every_layer():
    assert sorted(LAYERS) == sorted(set(map(get_layer, SOURCES)))


def test_no_module_imports_a_later_layer():
    violations = {
        module: find_upward_imports(get_layer(module), source) for module, source in SOURCES.items()
    }
    assert {module: names for module, names in violations.items() if names} == {}


def test_imports_form_no_cycle():
    assert find_import_cycle(SOURCES) == []


@pytest.mark.parametrize(
    ("layer", "source"),
    [
        ("data", "import recurra.io.reading"),
        ("methods", "from recurra import discover"),
        ("results", "from recurra.methods.contract import RawPattern"),
        ("blockwise", "from recurra.methods import elastic"),
        ("results", "from recurra.report import theme"),
        ("results", "def save():\n    from recurra.report import theme"),
        ("results", "def plot():\n    from recurra.cli import main"),
        ("results", "import_module('recurra.rules.storage')"),
    ],
)
def test_an_upward_import_is_detected(layer, source):
    assert find_upward_imports(layer, source)


@pytest.mark.parametrize(
    "source",
    [
        "from recurra.io.first import name",
        "from recurra.io import first",
        "def load():\n    import recurra.io.first",
        "if TYPE_CHECKING:\n    from recurra.io.first import Name",
    ],
)
def test_a_cycle_inside_a_package_is_detected(source):
    assert find_import_cycle({"recurra.io.first": "import recurra.io.second", "recurra.io.second": source})
    assert not find_import_cycle({"recurra.io.first": "", "recurra.io.second": source})
