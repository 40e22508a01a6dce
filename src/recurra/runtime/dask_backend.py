"""Submit tasks to a Dask cluster, which schedules them and retries those of a lost worker."""

import logging
import pickle
import secrets
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from typing import Any

from recurra import __version__
from recurra.errors import InputError, check_int, import_extra

_RELEASE_TIMEOUT_SECONDS = 5.0
_CONNECT_TIMEOUT_SECONDS = 10
_ALLOCATOR_CONFIG = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**27,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}
"""With Dask's defaults, glibc releases freed memory at once, so every new array causes page faults."""


class Cluster:
    """One call's use of the caller's client."""

    def __init__(self, client: Any) -> None:
        self._distributed = import_extra("distributed", "dask", "client=")
        if not isinstance(client, self._distributed.Client):
            raise InputError(f"client has type {type(client).__name__}; give a dask.distributed.Client")
        if client.asynchronous or client.status == "closed":
            raise InputError("client is closed or asynchronous; give an open, ordinary Client")
        self._client, self._call_id, self._task_counter = client, secrets.token_hex(8), count()
        self._shared: dict[int, tuple[Any, Any]] = {}
        self._pending: set[Any] = set()
        self._check_releases()
        self._workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
        if not self._workers:
            logging.getLogger("recurra").warning("The cluster has no workers; waiting for one.")

    def count_slots(self, required_bytes: float = 0.0) -> int:
        """Return how many tasks of `required_bytes` fit the workers' thread counts and memory limits."""
        total = 0
        for worker in self._workers:
            capacity = (
                worker["memory_limit"] // required_bytes
                if required_bytes and worker["memory_limit"]
                else worker["nthreads"]
            )
            total += int(min(worker["nthreads"], max(capacity, 1)))
        return max(total, 1)

    def build_submitter(self, function: Callable[..., Any], shared: Sequence[Any]) -> Callable[[Any], Any]:
        """Return `submit_task(task)`. A shared value is sent once, however many steps in a row use it.

        It is submitted as a task, since scattered data would be lost with its worker.
        """
        self._shared = {
            id(value): self._shared.get(id(value))
            or (value, self._submit_task("shared", _return_unchanged, PickledValue(value)))
            for value in shared
        }
        shared_futures, name = [self._shared[id(value)][1] for value in shared], function.__name__.strip("_")

        def submit_task(task: Any) -> Any:
            self._pending.add(
                future := self._submit_task(
                    name, _run_task, __version__, PickledValue((function, task)), *shared_futures
                )
            )
            return future

        return submit_task

    def get_result(self, future: Any) -> Any:
        """Wait for a task, and release its result on the cluster."""
        try:
            return future.result().content
        except self._distributed.KilledWorker as error:
            raise InputError(
                "one task killed several workers in turn; give the workers more memory, or fewer threads"
            ) from error
        except InputError:
            raise
        except Exception:
            if self._client.status == "running":
                self._check_releases()  # A worker without Recurra may have joined during the call.
            raise
        finally:
            self._pending.discard(future)
            future.release()

    def close(self) -> None:
        """Release all futures of this call. The client stays open."""
        futures = [*self._pending, *(future for _, future in self._shared.values())]
        self._pending, self._shared = set(), {}
        if self._client.status != "running":
            return
        for future in futures:
            future.release()
        deadline = time.monotonic() + _RELEASE_TIMEOUT_SECONDS
        while time.monotonic() < deadline and any(
            self._call_id in str(key) for key in self._client.who_has()
        ):
            time.sleep(0.01)

    def _check_releases(self) -> None:
        """Refuse a cluster whose scheduler or workers do not import this release of Recurra."""

        def get_release():  # type: ignore[no-untyped-def]
            # A nested function is pickled by value, so it also runs where Recurra is not installed.
            try:
                from recurra import __version__ as release
            except ImportError:
                return None
            return release

        _check_release("scheduler", self._client.run_on_scheduler(get_release), __version__)
        for address, release in self._client.run(get_release, on_error="ignore").items():
            _check_release(f"worker {address}", release, __version__)

    def _submit_task(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        key = f"recurra-{name}-{self._call_id}{next(self._task_counter):08x}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, *arguments, key=key)


class PickledValue:
    """A value that is opaque to Dask, which would traverse lists and may make arrays read-only."""

    def __init__(self, content: Any) -> None:
        self._pickled = pickle.dumps(content, protocol=4)

    @cached_property
    def content(self) -> Any:
        return pickle.loads(self._pickled)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_pickled": self._pickled}

    def __sizeof__(self) -> int:
        return len(self._pickled)


def _return_unchanged(value: PickledValue) -> PickledValue:
    return value


def _check_release(process: str, release: str | None, expected: str) -> None:
    if release != expected:
        problem = "cannot import Recurra" if release is None else f"has Recurra {release}"
        raise InputError(
            f"the Dask {process} {problem}, and the client has {expected}; "
            f"install Recurra {expected} on the scheduler and on every worker"
        )


def _run_task(client_release: str, job: PickledValue, *shared: PickledValue) -> PickledValue:
    _check_release("worker", __version__, client_release)  # It may have joined during the call.
    function, task = job.content
    return PickledValue(function(task, *(value.content for value in shared)))


def _ignore_interrupts() -> None:
    """Ctrl-C reaches every process of a command. Only the parent handles it, and stops the workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def connect_client(address: str | None, workers: int | None, threads: int | None) -> Iterator[Any]:
    """Yield a client of the scheduler at `address`, or of `workers` new local processes, or else None.

    Local workers listen on loopback only, and serve no dashboard.
    """
    if address is None and workers is None:
        yield None
        return
    if address is not None and workers is not None:
        raise InputError("--scheduler and --workers both name a cluster; give one of them")
    distributed = import_extra("distributed", "dask", "--workers" if address is None else "--scheduler")
    if address is not None:
        try:
            client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {address}; check the address") from error
        with client:
            yield client
        return
    with (
        import_extra("dask", "dask", "--workers").config.set(_ALLOCATOR_CONFIG),
        distributed.LocalCluster(
            n_workers=check_int(workers, "workers"),
            threads_per_worker=threads or 1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,  # The executor enforces the budget by limiting concurrency.
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False, direct_to_workers=True) as client,
    ):
        client.run(_ignore_interrupts)
        yield client
