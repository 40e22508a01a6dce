"""Load and update saved catalogues."""

from collections.abc import Callable
from pathlib import Path

from recurra.errors import InputError
from recurra.io.serialization import SavedFile, save_text
from recurra.results.patterns import Pattern, Patterns
from recurra.results.schema import read_catalogue_attributes, serialize_patterns
from recurra.runtime.atomic_write import lock_directory


def deserialize_result(file: SavedFile) -> Patterns:
    """Validate `file` and rebuild its patterns."""
    return Patterns(**read_catalogue_attributes(file, Pattern))


def update_catalogue(
    path: Path, edit: Callable[[Patterns], Patterns], copy_path: Path | None = None
) -> tuple[Patterns, Patterns]:
    """Load the catalogue at `path`, apply `edit` and save it, under one lock; return it before and after.

    With `copy_path` the result is saved there, unless that would replace a different file's content.
    """
    path = path.expanduser()
    target = path if copy_path is None else copy_path.expanduser()
    if not path.is_file():
        raise InputError(f"cannot read {path}: there is no such file; check the path")
    if target.is_symlink():  # The rename would otherwise replace the link, and leave its target unedited.
        target = target.resolve()
    with lock_directory(target.parent):
        original = deserialize_result(SavedFile(path))
        edited = edit(original)
        text = serialize_patterns(edited)
        if target.is_file() and not target.samefile(path) and not _has_content(target, text.encode()):
            raise InputError(
                f"{target} exists with other content; save the copy under a new name, or delete it"
            )
        save_text(target, text)
    return original, edited


def _has_content(path: Path, content: bytes) -> bool:
    try:
        return path.stat().st_size == len(content) and path.read_bytes() == content
    except OSError:
        return False
