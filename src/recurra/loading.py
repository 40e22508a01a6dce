"""Open any saved result."""

from importlib import import_module
from typing import Any

from recurra.errors import InputError
from recurra.io.serialization import FilePath, SavedFile

_READERS = {
    "patterns": "recurra.results.storage",
    "rules": "recurra.rules.storage",
    "baseline": "recurra.anomalies.baseline",
    "check": "recurra.anomalies.history",
    "autoencoder": "recurra.methods.autoencoder.model",
}
"""For each kind of file, the module whose `deserialize_result(file)` rebuilds it."""


def load(path: FilePath) -> Any:
    """Open a file that `save` wrote, in this release or any earlier one.

    The file is plain JSON and is validated in full; loading it runs no code.

    Parameters
    ----------
    path : str or path-like
        A saved `patterns.json`, `rules.json`, `baseline.json`, `check.json` or `model.json`, under any name.

    Returns
    -------
    Patterns, Rules, Baseline, CheckHistory or a trained autoencoder
        According to the file. The recordings are not saved, so plots show templates only.
    """
    file = SavedFile(path)
    if file.kind not in _READERS:
        raise InputError(f"{file.path} holds {file.kind!r}, which this release cannot open; upgrade Recurra")
    return import_module(_READERS[file.kind]).deserialize_result(file)
