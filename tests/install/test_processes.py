"""Recurra in other processes: imports, the kernel cache, threads, forks and Ctrl-C."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import recurra
from recurra.runtime.jit import COMPILING

HEAVY = {"numba", "pandas", "scipy", "plotly", "dask", "torch", "pyarrow", "pint"}

# One small kernel stands for all: they share the decorator, and with it the cache.
SMALL_JOB = """
    import logging, numpy as np
    logging.basicConfig(level=logging.INFO)
    from recurra.kernels.intervals import select_disjoint
    print(select_disjoint(np.array([0, 2, 9]), np.array([5, 7, 12]), np.arange(3), 9, 0.0))
"""

DISCOVERY = """
    import recurra
    def job(seed):
        patterns = recurra.discover(recurra.demo_log(4, seed=seed).select(["speed"]), threads=2)
        return [pattern.intervals.tolist() for pattern in patterns]
"""


def start_process(*arguments, **environment):
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=variables, stdout=pipe, stderr=pipe, text=True
    )


def wait_for_output(process, status=0):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def start_script(*parts, **environment):
    return start_process("-c", "".join(map(textwrap.dedent, parts)), **environment)


@pytest.mark.parametrize("arguments", [["-c", "import recurra"], ["-m", "recurra", "discover", "--help"]])
def test_importing_and_help_load_nothing_heavy(arguments):
    _, imports = wait_for_output(start_process("-X", "importtime", *arguments))
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "recurra" in loaded
    assert not loaded & HEAVY


def test_the_cache_is_shared_reused_and_rebuilt(tmp_path):
    def job():
        return start_script(SMALL_JOB, NUMBA_CACHE_DIR=tmp_path)

    at_once = [wait_for_output(process) for process in [job() for _ in range(8)]]
    assert {out for out, _ in at_once} == {"[0 2]\n"}
    assert any(COMPILING in err for _, err in at_once)
    assert wait_for_output(job()) == ("[0 2]\n", "")
    for ending in ("nbc", "nbi"):
        (damaged,) = tmp_path.rglob(f"*.{ending}")
        damaged.write_bytes(damaged.read_bytes()[:100])
        out, err = wait_for_output(job())
        assert (out, COMPILING in err) == ("[0 2]\n", True)
    assert wait_for_output(job()) == ("[0 2]\n", "")


def test_it_runs_with_nowhere_to_keep_a_cache(tmp_path):
    """A file in the way of each cache directory stops even root, whom permissions would not."""
    copy = tmp_path / "recurra"
    shutil.copytree(Path(recurra.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for directory in [path.parent for path in copy.rglob("__init__.py")]:
        (directory / "__pycache__").touch()
    nowhere = copy / "__pycache__" / "home"
    where = "import recurra; print(recurra.__file__)"
    cache_variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), nowhere)
    out, _ = wait_for_output(start_script(SMALL_JOB, where, PYTHONPATH=tmp_path, **cache_variables))
    assert out.splitlines() == ["[0 2]", str(copy / "__init__.py")]


def test_threads_forks_and_spawned_children_get_the_serial_result(tmp_path):
    main = """
    if __name__ == "__main__":
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(job, [0, 1, 0, 1]))
        serial = [job(0), job(1)]
        assert all(serial) and serial[0] != serial[1]
        assert together == 2 * serial
        for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
            with multiprocessing.get_context(method).Pool(1) as pool:
                assert pool.apply_async(job, [1]).get(300) == serial[1], method
        print("same")
    """
    (tmp_path / "jobs.py").write_text(textwrap.dedent(DISCOVERY) + textwrap.dedent(main))
    assert (
        wait_for_output(start_process(tmp_path / "jobs.py", NUMBA_THREADING_LAYER="workqueue"))[0] == "same\n"
    )


def test_the_core_works_without_the_extras_and_names_them(tmp_path):
    hide = """
    import sys
    sys.modules.update(dict.fromkeys(["torch", "dask", "distributed", "asammdf", "polars", "pyarrow"]))
    """
    use = f"""
    from recurra.cli import main
    import numpy as np, os
    os.chdir({str(tmp_path)!r})
    np.save("log.npy", recurra.demo_log(1)[0].column("speed"))
    open("log.mf4", "wb").write(b"MDF     4.10    ")
    for options in (["log.npy"], ["log.npy", "--method=autoencoder"], ["log.mf4"]):
        print(main(["discover", *options, "--out=out"]), file=sys.stderr)
    """
    _, err = wait_for_output(start_script(hide, "import recurra", use))
    assert [line for line in err.splitlines() if line.isdigit()] == ["0", "2", "2"]
    assert "recurra[torch]" in err
    assert "recurra[mdf]" in err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_a_long_run_and_leaves_no_output(tmp_path):
    np.save(tmp_path / "long.npy", np.random.default_rng(0).normal(size=1_500_000).cumsum())
    command = """
    import signal, sys
    from recurra.cli import main
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
    """
    arguments = ["discover", str(tmp_path / "long.npy"), "--threads=2", f"--out={tmp_path / 'out'}"]
    process = start_script(command, f"sys.argv[1:] = {arguments!r}; sys.exit(main())")
    assert any("%" in line for line in process.stderr), "no progress was shown"
    process.send_signal(signal.SIGINT)
    _, err = wait_for_output(process, status=130)
    assert err.split()[-1] == "Interrupted."
    assert "Traceback" not in err
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_the_process_even_if_it_is_swallowed():
    stubborn = """
    import contextlib, signal, threading
    from recurra.cli.interrupts import handle_interrupts
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with handle_interrupts():
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        threading.Event().wait(60)
        print("still running")
    """
    assert wait_for_output(start_script(stubborn), status=130) == ("", "")
