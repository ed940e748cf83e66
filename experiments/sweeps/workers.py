"""Doing a sweep's runs: in this process, in local processes, or on a Dask cluster."""

import collections
import contextlib
import functools
import itertools
import math
import multiprocessing
import os
import signal
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any, NamedTuple

from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.lockstep import Lockstep
from loglin_jax.settings import registry
from loglin_jax.settings.config import Config

from ..config_files import import_functions
from ..process import prepare_process
from ..runs import run_files
from ..runs.runner import Runner
from . import clusters

_worker = threading.local()


class Job(NamedTuple):
    config: Config
    folder: Path
    label: str


# Each job as its turn comes or as it ends, with a call that finishes it, and raises if it failed.
Outcomes = Generator[tuple[Job, Callable[[], object]], None, None]


def in_this_process(jobs: Sequence[Job], runner: Runner) -> Outcomes:
    """Jobs that share an index must come together."""
    for _, group in itertools.groupby(jobs, lambda job: job.config.feature_identity()):
        by_pace = collections.defaultdict[object, list[Job]](list)
        for job in group:
            by_pace[_pace(job)].append(job)
        for alike in by_pace.values():
            yield from _together(alike, runner)


def _pace(job: Job) -> object:
    """Runs for which this is equal may go together. In minibatches they ask for the same chunks."""
    config, optim = job.config, job.config.optim
    # A user's function could not be interrupted on a thread.
    if config.baseline.name or config.mixture or registry.checksums(config):
        return job.folder
    if config.is_nested() and not config.reg.center:
        return config.reg.name, config.loss.name
    if (
        config.has_dense()
        or config.reg.max_nonzero
        or config.reg.center
        or not optim.uses_batches()
    ):
        return job.folder
    return config.seed, optim.batch_size, optim.epochs, optim.name, config.reg.name


def _together(jobs: list[Job], runner: Runner) -> Outcomes:
    in_step, at_once = jobs[0].config.optim.uses_batches(), 1
    if not in_step:  # the first compiles for the others
        yield jobs[0], functools.partial(runner.run, *jobs.pop(0), in_sweep=True)
    with contextlib.suppress(Exception):  # each run then fails with the same cause
        at_once = runner.most_at_once(jobs[0].config) if len(jobs) > 1 else 1
    if at_once == 1:
        yield from ((job, functools.partial(runner.run, *job, in_sweep=True)) for job in jobs)
    elif not in_step:
        yield from _on_threads(jobs, runner, at_once, None)
    else:
        size = math.ceil(len(jobs) / math.ceil(len(jobs) / at_once))
        for party in (jobs[start : start + size] for start in range(0, len(jobs), size)):
            runner.say(f"Training {len(party)} runs together. The progress is the first one's.")
            yield from _on_threads(party, runner, len(party), Lockstep(len(party)))


def _on_threads(
    jobs: Sequence[Job], runner: Runner, at_once: int, lockstep: Lockstep | None
) -> Outcomes:
    abandoned, pool = threading.Event(), futures.ThreadPoolExecutor(at_once)

    def stop_if_abandoned(step: object) -> None:
        if abandoned.is_set():  # Ctrl-C reaches only the main thread
            raise futures.CancelledError

    def start(member: int, job: Job) -> futures.Future[Any]:
        stream = functools.partial(lockstep.stream, member) if lockstep else None
        own = runner.companion(
            stop_if_abandoned, stream, bool(stream and runner.progress and not member)
        )
        future = pool.submit(own.run, *job, in_sweep=True)
        if lockstep:
            future.add_done_callback(lambda _: lockstep.leave(member))
        return future

    try:
        yield from _as_they_end({start(k, job): job for k, job in enumerate(jobs)}, runner)
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def on_workers(
    jobs: Sequence[Job], runner: Runner, pool: futures.Executor, functions: Sequence[str]
) -> Outcomes:
    token = uuid.uuid4().hex
    shared = functions, token, runner.tensorboard
    submitted = {
        pool.submit(do_run, job.config.to_dict(), str(job.folder), *shared): job for job in jobs
    }
    return _as_they_end(submitted, runner, getattr(pool, "check", None))


def _as_they_end(
    waiting: dict[futures.Future[Any], Job], runner: Runner, check: Callable[[], None] | None = None
) -> Outcomes:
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
    """One run, on a worker, which keeps its index for the next run of the same `sweep`."""
    if not Path(folder).with_name(run_files.SWEEP).exists():
        raise InputError(f"The worker cannot see {Path(folder).parent}. Use a shared folder.")
    if getattr(_worker, "sweep", None) != sweep:
        prepare_process()
        for module in functions:
            import_functions(module)
        _worker.sweep, _worker.runner = sweep, Runner(progress=False, tensorboard=tensorboard)
    _worker.runner.run(Config.from_dict(config), Path(folder), in_sweep=True)


class LocalWorkers(futures.ThreadPoolExecutor):
    """Each thread drives a process of its own, so one that dies takes only its run with it."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._pools: dict[int, futures.ProcessPoolExecutor] = {}

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> futures.Future[Any]:  # type: ignore[override]
        return super().submit(self._in_process, function, *arguments)

    def _in_process(self, function: Callable[..., Any], *arguments: Any) -> Any:
        thread = threading.get_ident()
        if thread not in self._pools:
            # A process that is forked after JAX has computed hangs.
            spawn = multiprocessing.get_context("spawn")
            self._pools[thread] = futures.ProcessPoolExecutor(1, spawn, _start_worker)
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


def _start_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the command says that it was interrupted
    _hold_interrupts(False)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _hold_interrupts(held: bool) -> None:
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if held else signal.SIG_UNBLOCK, [signal.SIGINT])


@contextlib.contextmanager
def executor(workers: int, scheduler: str | None) -> Iterator[futures.Executor | None]:
    """None means this process."""
    if scheduler is None:
        with LocalWorkers(workers) if workers > 1 else contextlib.nullcontext() as local:
            yield local
        return
    with clusters.connected(scheduler) as cluster:
        yield cluster
