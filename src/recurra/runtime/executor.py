"""Run independent tasks on threads or on a Dask cluster, and return their results in order."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from recurra.errors import InputError, check_flag, check_int
from recurra.formatting import format_count
from recurra.runtime.checkpoint import Checkpoint, compute_digest
from recurra.runtime.memory import Memory, format_bytes, parse_memory_budget
from recurra.runtime.progress import track_progress

if TYPE_CHECKING:
    from recurra.runtime.dask_backend import Cluster

_QUEUED_TASKS_PER_SLOT = 4
"""Tasks are submitted ahead, so that one slow task does not leave the other workers idle."""


class ExecutionContext:
    """The resources of one call: workers, memory budget, checkpoint and progress. A context manager.

    Results must not depend on the worker count, so callers size tasks by the work alone. A task should
    end within about a second, since a running kernel delays `KeyboardInterrupt`.
    """

    def __init__(
        self,
        threads: int | None = None,
        progress: bool | None = None,
        client: Any = None,
        memory: Memory = None,
        checkpoint: str | PathLike[str] | None = None,
    ) -> None:
        self.threads = (os.process_cpu_count() or 1) if threads is None else check_int(threads, "threads")
        self.progress = None if progress is None else check_flag(progress, "progress")
        self.memory = None if memory is None else parse_memory_budget(memory)
        self.checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        self.client = client
        self.reserved_bytes = 0.0
        """The part of the memory budget that the caller uses for the results that it collects."""
        self._pools: dict[int, ThreadPoolExecutor] = {}
        self._is_first_step = True
        self.cluster: Cluster | None = None
        if client is not None:
            from recurra.runtime import dask_backend

            self.cluster = dask_backend.Cluster(client)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        for pool in self._pools.values():
            pool.shutdown(wait=error is None, cancel_futures=True)
        if self.cluster:
            self.cluster.close()
        # Numba wraps a KeyboardInterrupt in a SystemError if it arrives while a kernel returns.
        while isinstance(error, SystemError):
            if isinstance(error := error.__cause__, KeyboardInterrupt):
                raise KeyboardInterrupt from None

    def track_progress(self, label: str, total: float) -> AbstractContextManager[Callable[..., None]]:
        """Report the progress of a step that is not one `map`; see `progress.track_progress`."""
        return track_progress(label, total, self.progress)

    def count_slots(self, required_bytes: float = 0.0) -> int:
        """Return how many tasks of `required_bytes` may run at once; raise if `memory` allows none."""
        if self.memory is not None and (total_bytes := required_bytes + self.reserved_bytes) > self.memory:
            raise InputError(
                f"memory is {format_bytes(self.memory)}, and this job needs {format_bytes(total_bytes)}; "
                "raise it, or choose fewer channels"
            )
        capacity = self.cluster.count_slots(required_bytes) if self.cluster else self.threads
        if not required_bytes or (self.cluster and self.memory is None):
            return capacity
        budget = self.memory or parse_memory_budget(None)
        return max(1, min(capacity, int((budget - self.reserved_bytes) // required_bytes)))

    def map[Result](
        self,
        function: Callable[..., Result],
        tasks: Sequence[Any],
        *shared: Any,
        label: str | None = None,
        costs: Sequence[float] | None = None,
        required_bytes: float = 0.0,
    ) -> Iterator[Result]:
        """Yield `function(task, *shared)` for each task, in order, buffering few results.

        `function` must be picklable, and must not mutate `shared`. With a `label`, progress is shown;
        `costs` are the tasks' relative sizes. `required_bytes` is the peak memory of one task, and limits
        the concurrency.
        """
        costs = [1.0] * len(tasks) if costs is None else costs
        with track_progress(label or "", sum(costs), self.progress if label else False) as advance:
            results = self._run_tasks(function, tasks, shared, required_bytes)
            for result, cost in zip(results, costs, strict=True):
                advance(cost)
                yield result

    def map_jobs[Task, *Shared, Result](
        self,
        function: Callable[[Task, *Shared, ExecutionContext], Result],
        tasks: Sequence[Task],
        *shared: *Shared,
        label: str,
        required_bytes: float,
        step: str | None,
    ) -> Iterator[Result]:
        """Like `map`, for long tasks: each gets a context with the spare threads as its last argument.

        Unless `step` is None, results are stored in the checkpoint under that name, and stored results are
        not computed again. They must then be plain data, as `Checkpoint` defines it.
        """
        # Every thread within a task may need `required_bytes` again.
        threads = 1 if self.cluster else max(1, self.count_slots(required_bytes) // max(len(tasks), 1))

        def run_jobs(jobs: Sequence[Task]) -> Iterator[Result]:
            arguments = function, threads, *shared
            return self.map(_run_job, jobs, *arguments, label=label, required_bytes=required_bytes)

        if (checkpoint := self.checkpoint) is None or step is None:
            yield from run_jobs(tasks)
            return
        shared_digest = compute_digest(shared)
        paths = [checkpoint.build_path(step, task, shared_digest) for task in tasks]
        completed = [checkpoint.is_intact(path) for path in paths]
        self._log_resumption(label, completed, bool(checkpoint.list_files(step) - set(paths)))
        results = run_jobs([task for task, is_done in zip(tasks, completed, strict=True) if not is_done])
        for path, is_done in zip(paths, completed, strict=True):
            if not is_done:
                checkpoint.save(path, next(results))
            yield checkpoint.load(path)

    def run_in_one_process[*Arguments, Result](
        self,
        function: Callable[[*Arguments, ExecutionContext], Result],
        *arguments: *Arguments,
        required_bytes: float = 0.0,
    ) -> Result:
        """Return `function(*arguments, context)`, for work whose tasks share state.

        On a cluster it runs on one worker. If `memory` is set, each thread counts for `required_bytes`.
        """
        slot_count = self.count_slots(required_bytes)
        if self.cluster:
            task, *shared = list[Any](arguments)
            return next(self.map(_run_job, [task], function, 1, *shared))
        with ExecutionContext(self.threads if self.memory is None else slot_count, self.progress) as context:
            return function(*arguments, context)

    def _run_tasks[Result](
        self,
        function: Callable[..., Result],
        tasks: Sequence[Any],
        shared: tuple[Any, ...],
        required_bytes: float,
    ) -> Iterator[Result]:
        slot_count = self.count_slots(required_bytes)
        queue_size = _QUEUED_TASKS_PER_SLOT * slot_count
        futures: Iterator[Any]
        get_result: Callable[[Any], Result]
        if self.cluster:
            # Dask starts every submitted task, so only the queue size can enforce the memory budget.
            if slot_count != self.cluster.count_slots():
                queue_size = slot_count
            futures = map(self.cluster.build_submitter(function, shared), tasks)
            get_result = self.cluster.get_result
        elif slot_count == 1 or len(tasks) == 1:
            yield from (function(task, *shared) for task in tasks)
            return
        else:
            if slot_count not in self._pools:
                self._pools[slot_count] = ThreadPoolExecutor(slot_count)
            futures = (self._pools[slot_count].submit(function, task, *shared) for task in tasks)
            get_result = Future.result
        pending = deque(islice(futures, queue_size))
        while pending:
            result = get_result(pending.popleft())
            pending.extend(islice(futures, 1))
            yield result

    def _log_resumption(self, label: str, completed: list[bool], has_stale_files: bool) -> None:
        """Log how many tasks are resumed and, at the first step only, whether the checkpoint is stale."""
        logger = logging.getLogger("recurra")
        if any(completed):
            task_count = format_count(len(completed), "task")
            logger.info(f"{label}: resuming, with {sum(completed):,} of {task_count} done.")
        if has_stale_files and not all(completed) and self._is_first_step:
            logger.info(
                "The files, options or release have changed since the checkpoint; that work is done anew."
            )
        self._is_first_step = False


def _run_job[Result](task: Any, function: Callable[..., Result], threads: int, *shared: Any) -> Result:
    with ExecutionContext(threads, False) as context:
        return function(task, *shared, context)
