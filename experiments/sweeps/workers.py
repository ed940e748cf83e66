"""Does a sweep's runs: in this process, in local processes, or on a Dask cluster."""

import collections
import contextlib
import functools
import itertools
import math
import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Config

from ..config_files import import_functions
from ..process import prepare_process
from ..runs import run_files
from ..runs.runner import Job, Runner
from . import clusters

_worker = threading.local()


# Each job as its turn comes or as it ends, with a call that finishes it, and raises if it failed.
Outcomes = Generator[tuple[Job, Callable[[], object]], None, None]


def do_jobs(
    jobs: Sequence[Job], runner: Runner, pool: futures.Executor | None, functions: Sequence[str]
) -> Outcomes:
    """Does the jobs on the pool, or else here. Jobs that share an index must be adjacent."""
    if pool:
        yield from _on_workers(jobs, runner, pool, functions)
        return
    for _, sharing in itertools.groupby(jobs, lambda job: job.config.feature_identity()):
        for group in _training_groups(list(sharing), runner):
            if len(group) > 1:
                # If one fails, each carries on alone, and the failure is then put down to its run.
                with contextlib.suppress(Exception):
                    runner.train_together(group)
            yield from ((job, functools.partial(runner.run, job)) for job in group)


def _training_groups(jobs: list[Job], runner: Runner) -> Iterator[list[Job]]:
    """Yields jobs with one index, in groups that are trained together."""
    try:
        trainer = runner.pipeline.trainer(jobs[0].config) if len(jobs) > 1 else None
    except Exception:  # each run then fails with the same cause
        trainer = None
    by_key = collections.defaultdict[object, list[Job]](list)
    for job in jobs:
        by_key[(trainer and trainer.grouping_key(job.config)) or job.folder].append(job)
    for alike in by_key.values():
        most = trainer.most_together(alike[0].config) if trainer and len(alike) > 1 else 1
        size = math.ceil(len(alike) / math.ceil(len(alike) / most))
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _on_workers(
    jobs: Sequence[Job], runner: Runner, pool: futures.Executor, functions: Sequence[str]
) -> Outcomes:
    shared = functions, uuid.uuid4().hex, runner.tensorboard
    waiting = {
        pool.submit(do_run, job.config.to_dict(), str(job.folder), *shared): job for job in jobs
    }
    check = getattr(pool, "check", None)
    while waiting:
        ended, _ = futures.wait(waiting, 1 if check else None, futures.FIRST_COMPLETED)
        failed = {future for future in ended if future.cancelled() or future.exception()}
        if check and (failed or not ended):  # it is no run's fault if the cluster is lost
            check()
        for future in ended:
            if future not in failed:
                runner.say(f"{waiting[future].label} is done")
            yield waiting.pop(future), future.result


def do_run(
    config: dict[str, Any], folder: str, functions: Sequence[str], sweep: str, tensorboard: bool
) -> None:
    """Does one run on a worker, which keeps its index for the next run of the same `sweep`."""
    if not Path(folder).with_name(run_files.SWEEP).exists():
        raise InputError(f"The worker cannot see {Path(folder).parent}. Use a shared folder.")
    if getattr(_worker, "sweep", None) != sweep:
        prepare_process()
        for module in functions:
            import_functions(module)
        _worker.sweep, _worker.runner = sweep, Runner(tensorboard=tensorboard)
    _worker.runner.run(Job(Config.from_dict(config), Path(folder), in_sweep=True))


class LocalWorkers(futures.ThreadPoolExecutor):
    """Drives one process from each thread, so a process that dies takes only its run with it."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._pools: dict[int, futures.ProcessPoolExecutor] = {}
        # The workers end when this pipe closes, as it also does if this process is killed.
        self._lifeline, self._held_end = multiprocessing.Pipe(duplex=False)

    def __exit__(self, error: Any, *details: Any) -> None:
        if error:  # nobody would record the runs that are under way
            super().shutdown(wait=False, cancel_futures=True)
            self._held_end.close()
        self.shutdown()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> futures.Future[Any]:  # type: ignore[override]
        return super().submit(self._in_process, function, *arguments)

    def _in_process(self, function: Callable[..., Any], *arguments: Any) -> Any:
        thread = threading.get_ident()
        if thread not in self._pools:
            # A process that is forked after JAX has computed hangs.
            spawn = multiprocessing.get_context("spawn")
            self._pools[thread] = futures.ProcessPoolExecutor(
                1, spawn, _start_worker, (self._lifeline,)
            )
            _hold_interrupts(True)  # which the process inherits, until it has done its imports
        try:
            return self._pools[thread].submit(function, *arguments).result()
        except futures.BrokenExecutor:
            del self._pools[thread]
            raise RuntimeError("Its worker died. If memory ran out, use fewer workers.") from None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=True)
        for pool in list(self._pools.values()):
            pool.shutdown(wait)


def _start_worker(lifeline: Any) -> None:
    def end_with_parent() -> None:
        multiprocessing.connection.wait([lifeline])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the command says that it was interrupted
    _hold_interrupts(False)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _hold_interrupts(held: bool) -> None:
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if held else signal.SIG_UNBLOCK, [signal.SIGINT])


@contextlib.contextmanager
def executor(workers: int, scheduler: str | None) -> Iterator[futures.Executor | None]:
    """Yields the workers that runs are sent to, or None for this process."""
    if scheduler is None:
        with LocalWorkers(workers) if workers > 1 else contextlib.nullcontext() as local:
            yield local
        return
    with clusters.connected(scheduler) as cluster:
        yield cluster
