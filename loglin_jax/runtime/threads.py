"""Runs the host's work on one pool of threads, since NumPy, numba and JAX release the GIL."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# More would mostly wait for the GIL, and each holds its own scratch arrays.
MOST_THREADS = 4


def cores() -> int:
    """Returns how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(cores() - 1, 1))  # the caller has the last core


if hasattr(os, "register_at_fork"):  # a forked process has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


class Job(Generic[Result]):
    """Holds work that the pool starts when it has a free thread, unless the caller does it first.

    Nobody ever waits for a job that has not started, so jobs may start jobs without a deadlock.
    """

    def __init__(self, work: Callable[[], Result], in_pool: bool = True) -> None:
        self._work, self.future = work, Future[Result]()
        if in_pool:
            with contextlib.suppress(RuntimeError):  # Python is shutting down
                self.future = _pool().submit(work)

    def take_over(self) -> None:
        """Does the work on this thread, unless it has been started."""
        if self.future.cancel():
            self.future = Future()
            try:
                self.future.set_result(self._work())
            except Exception as error:
                self.future.set_exception(error)

    def result(self) -> Result:
        self.take_over()
        return self.future.result()


def imap(
    function: Callable[[Item], Result], items: Iterable[Item], lead: int = 0
) -> Iterator[Result]:
    """Yields what `map` would, while working on an item for each thread, and on `lead` more."""
    waiting, failure = collections.deque[Job[Result]](), None
    numbered, most = enumerate(items), min(cores(), MOST_THREADS) + lead
    try:
        while True:
            try:
                number, item = next(numbered)
            except StopIteration:
                break
            except Exception as error:  # as with `map`, the earlier items' results come first
                failure = error
                break
            # The first item stays with the caller, so a single one costs no hand-over.
            waiting.append(Job(functools.partial(function, item), in_pool=number > 0))
            if len(waiting) > most:
                yield _first_result(waiting)
        while waiting:
            yield _first_result(waiting)
        if failure:
            raise failure
    finally:
        for job in waiting:
            job.future.cancel()


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Returns the results for all the items, which are worked on side by side."""
    return list(imap(function, items, lead=len(items)))


def _first_result(waiting: collections.deque[Job[Result]]) -> Result:
    """Removes the first job and returns its result, doing later jobs rather than wait for it."""
    for job in waiting:
        if waiting[0].future.done():
            break
        job.take_over()
    return waiting.popleft().result()
