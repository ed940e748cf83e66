"""Host work on several threads. NumPy and the compiled loops let go of the interpreter's lock."""

import collections
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# More would mostly wait for that lock, and each holds its own scratch arrays.
MOST_THREADS = 4


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def at_once(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For a few short jobs. The caller does the first itself, while the others' threads start."""
    if len(items) < 2 or not threading.main_thread().is_alive():
        return list(map(function, items))
    with ThreadPoolExecutor(len(items) - 1) as pool:
        others = pool.map(function, items[1:])
        return [function(items[0]), *others]


def ahead(
    function: Callable[[Item], Result], items: Iterable[Item], lead: int = 0, spare: int = 0
) -> Iterator[Result]:
    """Like `map`, but works on later items, and `lead` more, while the caller uses earlier ones.

    `spare` cores are left to the caller.
    """
    threads = min(max(cores() - spare, 1), MOST_THREADS)
    if not threading.main_thread().is_alive():  # Python then starts no more pools
        yield from map(function, items)
        return
    pool, waiting = ThreadPoolExecutor(threads), collections.deque[Future[Result]]()
    held: list[Item] = []  # an item that turns out to be the only one needs no thread
    failures: list[Exception] = []

    def until_failure() -> Iterator[Item]:
        try:
            yield from items
        except Exception as error:  # as with `map`, the earlier items' results come first
            failures.append(error)

    try:
        for number, item in enumerate(until_failure()):
            held.append(item)
            while number and held:
                waiting.append(pool.submit(function, held.pop(0)))
            while len(waiting) > threads + lead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
        yield from map(function, held)
        for failure in failures:
            raise failure
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
