"""On a real cluster of processes, on loopback."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from planted_fleets import assert_same

import recurra
from recurra.cli import main
from recurra.runtime import dask_backend

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with dask_backend.connect_client(None, 2, None) as client:
        yield client


def is_idle(client):
    return client.status == "running" and not client.who_has()


def test_a_killed_worker_changes_nothing(fleet, client, monkeypatch):
    pids, collect, killed = client.run(os.getpid), dask_backend.Cluster.get_result, []

    def get_result(self, future):
        if "run_job" in future.key and not killed:  # Blocks are being searched, and some are done.
            future.result()
            killed.append(pids[client.who_has([future])[future.key][0]])
            os.kill(killed[0], signal.SIGKILL)
        return collect(self, future)

    monkeypatch.setattr(dask_backend.Cluster, "get_result", get_result)
    assert_same(recurra.discover(fleet.directory, client=client), fleet.patterns)
    client.wait_for_workers(2)
    assert killed[0] not in client.run(os.getpid).values()
    assert is_idle(client)


def test_workers_read_their_own_files(fleet, client, monkeypatch):
    expected = recurra.match(fleet.directory, fleet.patterns)
    monkeypatch.setattr("recurra.io.reading.read_tables", None)
    assert_same(recurra.match(fleet.directory, fleet.patterns, client=client, memory="5MB"), expected)


def test_twenty_calls_in_a_row_leave_nothing_behind(fleet, client):
    expected = recurra.matrix_profile(fleet.values[0], 50)
    for _ in range(20):
        assert_same(recurra.matrix_profile(fleet.values[0], 50, client=client), expected)
        assert is_idle(client)


def test_concurrent_calls_do_not_mix(fleet, client):
    shape, halves = fleet.patterns[0].template, [list(fleet.values[:6]), list(fleet.values[6:])]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda data: recurra.match(data, shape, client=client), halves))
    for result, data in zip(results, halves, strict=True):
        assert_same(result, recurra.match(data, shape))


@pytest.mark.parametrize("method", ["elastic", "dtw", "sequitur"])
def test_one_block_is_the_same_on_a_cluster(client, method):
    values = recurra.generate(patterns=2, occurrences=4, pattern_length=100).values
    assert_same(recurra.discover(values, method, client=client), recurra.discover(values, method))


def test_crossmatch_and_compare_are_the_same_on_a_cluster(client):
    generated = recurra.generate(patterns=2, occurrences=12, pattern_length=150)
    assert_same(recurra.crossmatch(generated.values, client=client), recurra.crossmatch(generated.values))
    remote, local = (
        recurra.compare([generated] * 2, methods="sequitur", client=each) for each in (client, None)
    )
    assert [trial.score for trial in remote.trials] == [trial.score for trial in local.trials]


def test_an_error_in_a_worker_reaches_the_caller(fleet, client):
    with pytest.raises(recurra.InputError, match="normalize is 'no'"):
        recurra.discover(fleet.directory, client=client, normalize="no")
    assert is_idle(client)


@pytest.mark.parametrize("threads", [1, 3])
def test_one_worker_with_any_threads_finishes(fleet, threads):
    options = {
        "n_workers": 1,
        "threads_per_worker": threads,
        "protocol": "tcp",
        "processes": False,
        "host": "127.0.0.1",
    }
    with distributed.Client(**options, dashboard_address=None, set_as_default=False) as client:
        assert_same(recurra.discover(fleet.directory, client=client), fleet.patterns)


def test_the_command_takes_a_scheduler(fleet, client, tmp_path):
    assert client.scheduler.address.startswith("tcp://127.0.0.1:")
    assert (
        main(
            [
                "discover",
                str(fleet.directory),
                "--scheduler",
                client.scheduler.address,
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    assert_same(recurra.load(tmp_path / "patterns.json"), fleet.patterns)


def test_bad_clients_are_refused(monkeypatch):
    with pytest.raises(recurra.InputError, match=r"give a dask\.distributed\.Client"):
        recurra.discover(np.arange(99.0), client="cluster")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(recurra.InputError, match=r"recurra\[dask\]"):
        recurra.discover(np.arange(99.0), client="cluster")
