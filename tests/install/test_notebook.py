"""Recurra in a real Jupyter kernel, where libraries behave otherwise than in a script."""

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

CELLS = [
    "import sys; sys.modules['ipywidgets'] = None  # Many notebooks lack it.",
    """
import recurra, pandas
pandas.DataFrame({"speed": recurra.demo_log(1)[0].column("speed")}).to_csv("log.csv", index=False)
recurra.read("log.csv")""",
    "patterns = recurra.discover(recurra.demo_log(6).select('speed'), progress=True); patterns",
    "patterns.plot()",
]


def test_files_are_read_and_results_show_themselves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    nbclient.execute(notebook)
    _, log, table, figure = ([output.get("data", {}) for output in cell.outputs] for cell in notebook.cells)
    assert "speed" in log[-1]["text/plain"]
    assert "<table>" in table[-1]["text/html"]
    assert figure[-1]["application/vnd.plotly.v1+json"]["data"]
