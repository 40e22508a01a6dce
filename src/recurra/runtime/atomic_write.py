"""Write files atomically, under a lock on their directory."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from recurra.errors import InputError

LOCK_TIMEOUT_SECONDS = 60

_LOCK_NAME = ".recurra.lock"
_TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{16}\.part")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its reentrant write lock, which excludes other threads and processes.

    Temporary files exist only under this lock, so those found on acquiring it are from a killed process,
    and are deleted.
    """
    from filelock import FileLock, Timeout

    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock_path = directory.resolve() / _LOCK_NAME
        lock = FileLock(lock_path, is_singleton=True)
        lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
    except Timeout as error:
        raise InputError(
            f"another process has been writing into {directory} for {LOCK_TIMEOUT_SECONDS} s; "
            "try again when it has finished"
        ) from error
    except OSError as error:
        raise InputError(f"cannot write into {directory}: {error.strerror}; choose another path") from error
    is_outermost = lock.lock_counter == 1
    try:
        if is_outermost:
            _delete_temporary_files(directory)
        yield
    finally:
        if is_outermost:
            # Unlink before releasing: a waiter that then locks the unlinked inode retries with a new file.
            with suppress(OSError):
                lock_path.unlink()
        lock.release()


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write every file beside its target, then rename them all, in the order of `contents`.

    A failure while writing, such as a full disk, leaves every earlier file as it was. Text is UTF-8.
    A replaced file keeps its permissions.
    """
    temporary_paths: dict[Path, Path] = {}
    with ExitStack() as stack:
        for directory in sorted({path.parent for path in contents}):
            stack.enter_context(lock_directory(directory))
        try:
            for path, content in contents.items():
                if path.is_dir():
                    raise IsADirectoryError(0, "it is a directory")
                temporary_paths[path] = path.with_name(f".{secrets.token_hex(8)}.part")
                with temporary_paths[path].open("wb") as file:
                    with suppress(OSError):  # `path` is new, or its file system has no permissions.
                        shutil.copymode(path, temporary_paths[path])
                    file.write(content.encode() if isinstance(content, str) else content)
                    file.flush()
                    os.fsync(file.fileno())
            for path, temporary_path in temporary_paths.items():
                temporary_path.replace(path)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}; choose another path") from error
        finally:
            for temporary_path in temporary_paths.values():
                temporary_path.unlink(missing_ok=True)


def _delete_temporary_files(directory: Path) -> None:
    for path in directory.glob(".*.part"):
        if _TEMPORARY_NAME.fullmatch(path.name):
            with suppress(OSError):
                path.unlink()
