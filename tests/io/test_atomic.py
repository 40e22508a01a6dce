"""Atomic writes under concurrent and killed writers."""

import subprocess
import sys

import pytest

from recurra.errors import InputError
from recurra.io.output_directory import OutputDirectory
from recurra.runtime import atomic_write
from recurra.runtime.checkpoint import Checkpoint

BLOCKED_WRITER = """
import os, sys
from pathlib import Path
from recurra.runtime.atomic_write import write_files
os.fsync = lambda _: (print(flush=True), sys.stdin.readline())
write_files({Path(sys.argv[1], "first.txt"): "first"})
"""
INCREMENTER = """
import sys
from pathlib import Path
from recurra.runtime.atomic_write import lock_directory, write_files
path = Path(sys.argv[1])
for _ in range(25):
    with lock_directory(path.parent):
        write_files({path: str(int(path.read_text()) + 1)})
"""


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.fixture
def blocked_writer(tmp_path):
    """A process that has created its temporary file, and waits for a line on standard input."""
    command = [sys.executable, "-c", BLOCKED_WRITER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(list(tmp_path.glob(".*.part"))) == 1
        yield process


@pytest.mark.parametrize("method", ["terminate", "kill"])
def test_the_next_write_deletes_the_files_of_a_killed_writer(tmp_path, blocked_writer, method):
    getattr(blocked_writer, method)()
    blocked_writer.wait()
    (tmp_path / ".download.part").touch()
    atomic_write.write_files({tmp_path / "second.txt": "second"})
    assert list_names(tmp_path) == [".download.part", "second.txt"]


def test_a_live_writer_keeps_its_files(tmp_path, blocked_writer, monkeypatch):
    monkeypatch.setattr(atomic_write, "LOCK_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(InputError, match="another process"):
        atomic_write.write_files({tmp_path / "second.txt": "second"})
    blocked_writer.communicate(b"\n")
    assert list_names(tmp_path) == ["first.txt"]


def test_a_checkpoint_is_removed_with_its_temporary_files(tmp_path):
    (directory := tmp_path / "checkpoint").mkdir()
    (directory / ".0123456789abcdef.part").touch()
    Checkpoint(directory).remove()
    assert not directory.exists()


def test_the_lock_serialises_processes(tmp_path):
    (path := tmp_path / "count.txt").write_text("0")
    processes = [subprocess.Popen([sys.executable, "-c", INCREMENTER, path]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert path.read_text() == "100"


def test_the_second_of_two_concurrent_extensions_fails(tmp_path):
    for name in ("base.json", "monday.csv", "tuesday.csv"):
        (tmp_path / name).write_text(name)
    first, second = (
        OutputDirectory(
            tmp_path / "out", "match", ["patterns.json"], [tmp_path / log], tmp_path / "base.json"
        )
        for log in ("monday.csv", "tuesday.csv")
    )
    first.write_texts({"patterns.json": "monday"})
    with pytest.raises(InputError, match="other inputs"):
        second.write_texts({"patterns.json": "tuesday"})
    assert (tmp_path / "out/patterns.json").read_text() == "monday"


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    path = tmp_path / "patterns.json"
    path.write_text("old")
    path.chmod(mode)
    atomic_write.write_files({path: "new"})
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)
