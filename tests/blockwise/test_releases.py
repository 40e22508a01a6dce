"""Clusters and checkpoints must have the caller's release of Recurra. The processes run on loopback."""

import logging
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from planted_fleets import assert_same

import recurra
from recurra.runtime import checkpoint, dask_backend
from recurra.runtime.executor import ExecutionContext

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with dask_backend.connect_client(None, 1, None) as client:
        yield client


@contextmanager
def replace_release(run, release):
    """Give the processes that `run` reaches another release, or make Recurra unimportable if None."""

    def replace_modules():
        import recurra.runtime.dask_backend

        sys.saved_modules = {
            name: module for name, module in sys.modules.items() if name.startswith("recurra")
        }
        recurra.__version__ = recurra.runtime.dask_backend.__version__ = release
        if release is None:
            sys.modules.update(dict.fromkeys(sys.saved_modules))

    def restore_modules(original):
        sys.modules.update(vars(sys).pop("saved_modules"))
        sys.modules["recurra"].__version__ = sys.modules["recurra.runtime.dask_backend"].__version__ = (
            original
        )

    original = recurra.__version__
    run(replace_modules)
    try:
        yield
    finally:
        run(restore_modules, original)


CASES = [("0.1.0", r"has Recurra 0\.1\.0"), (None, "cannot import Recurra")]


@pytest.mark.parametrize(("release", "message"), CASES)
def test_a_worker_without_this_release_is_refused(client, release, message):
    with (
        replace_release(client.run, release),
        pytest.raises(recurra.InputError, match=f"worker tcp.* {message}"),
    ):
        recurra.discover(np.arange(99.0), client=client)


@pytest.fixture(scope="module")
def scheduler_client(tmp_path_factory):
    """A client of a scheduler in a process of its own."""
    path = str(tmp_path_factory.mktemp("scheduler") / "address.json")
    options = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", *options, "--scheduler-file", path]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            with distributed.Client(scheduler_file=path, timeout=60, set_as_default=False) as client:
                yield client
        finally:
            process.kill()


@pytest.mark.parametrize(("release", "message"), CASES)
def test_a_scheduler_without_this_release_is_refused(scheduler_client, release, message):
    with (
        replace_release(scheduler_client.run_on_scheduler, release),
        pytest.raises(recurra.InputError, match=f"scheduler {message}"),
    ):
        recurra.discover(np.arange(99.0), client=scheduler_client)


def test_a_worker_that_joins_during_a_call_is_checked(client):
    with ExecutionContext(client=client) as context:
        assert list(context.map(abs, [-1])) == [1]
        with replace_release(client.run, "0.1.0"), pytest.raises(recurra.InputError, match=CASES[0][1]):
            list(context.map(abs, [-1]))


def test_a_checkpoint_of_another_release_is_not_resumed(fleet, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "recurra")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "__version__", "0.1.0")
        expected = recurra.match(fleet.directory, fleet.patterns, checkpoint=tmp_path)
    assert_same(recurra.match(fleet.directory, fleet.patterns, checkpoint=tmp_path), expected)
    assert "resuming" not in caplog.text
    assert "done anew" in caplog.text
    assert_same(recurra.match(fleet.directory, fleet.patterns, checkpoint=tmp_path), expected)
    assert "6 of 6 tasks done" in caplog.text
