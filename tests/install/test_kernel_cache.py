"""The kernel cache across upgrades, full disks and time, on a small package of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from recurra.runtime.jit import COMPILING
from recurra.runtime.kernel_cache import MAX_UNUSED_SECONDS

SOURCES = {
    "constants": "FACTOR = 2\n",
    "inner": """
from recurra.runtime.jit import kernel
from sample.constants import FACTOR
@kernel
def scale_value(value):
    return FACTOR * value
""",
    "middle": """
from recurra.runtime.jit import kernel
from sample import inner
@kernel
def shift_value(value):
    return inner.scale_value(value) + 1
""",
    "outer": """
from recurra.runtime.jit import kernel
from sample.middle import shift_value
@kernel
def negate_value(value):
    return -shift_value(value)
""",
}

PROGRAM = """
import logging
logging.basicConfig(level=logging.INFO)
from sample.outer import negate_value
print(negate_value(10))
"""

# Numba's index fits in 2,000 bytes and its machine code does not, as on a disk that fills up between them.
LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "sample").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "sample" / f"{name}.py").write_text(source)
    return tmp_path


def run_program(project, program=PROGRAM):
    """Return the JSON value that `program` prints, and whether it logged the compilation notice."""
    process = subprocess.run(
        [sys.executable, "-B", "-c", program],
        cwd=project,
        env=os.environ | {"NUMBA_CACHE_DIR": str(project / "cache")},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout), COMPILING in process.stderr


def edit_module(project, name, old, new):
    path = project / "sample" / f"{name}.py"
    path.write_text(path.read_text().replace(old, new))


def test_only_an_edit_that_can_reach_a_kernel_recompiles_it(project):
    assert run_program(project) == (-21, True)
    edit_module(project, "constants", "\n", "\nUNUSED = 5\n")
    assert run_program(project) == (-21, False)
    edit_module(project, "constants", "FACTOR = 2", "FACTOR = 3")
    assert run_program(project) == (-31, True)
    edit_module(project, "inner", "FACTOR * value", "FACTOR + value")
    assert run_program(project) == (-14, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")
def test_an_upgrade_on_a_full_disk_never_runs_stale_code(project):
    assert run_program(project) == (-21, True)
    edit_module(project, "outer", "-shift_value", "+shift_value")
    assert run_program(project, LIMIT_FILE_SIZE + PROGRAM) == (21, True)
    assert run_program(project) == (21, True)
    assert run_program(project) == (21, False)


def test_only_expired_directories_are_removed(project):
    root = project / "cache/recurra-kernels"
    run_program(project)
    original_directories = set(root.iterdir())
    recent_directory, foreign_directory = root / "recent", project / "cache/foreign"
    recent_directory.mkdir()
    foreign_directory.mkdir()
    expired_time = time.time() - MAX_UNUSED_SECONDS - 60
    for directory in (*original_directories, foreign_directory):
        os.utime(directory, (expired_time, expired_time))
    edit_module(project, "outer", "-shift_value", "+shift_value")
    run_program(project)
    assert len(original_directories) == 3
    assert len(original_directories & set(root.iterdir())) == 2
    assert recent_directory.exists() and foreign_directory.exists()


def test_user_functions_keep_their_own_cache_and_log_no_notice(project):
    (project / "user.py").write_text("import numba\n@numba.njit(cache=True)\ndef get_one():\n    return 1\n")
    program = """
import json, logging, numba
logging.basicConfig(level=logging.INFO)
import sample.outer
from user import get_one
get_one()
print(json.dumps([numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES, get_one.stats.cache_path]))
"""
    (cache_directory, locator_classes, cache_path), logged_notice = run_program(project, program)
    assert Path(cache_directory) == Path(cache_path).parent == project / "cache"
    assert (locator_classes, logged_notice) == ("", False)
