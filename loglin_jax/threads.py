"""Host work on several threads. NumPy and the compiled loops let go of the interpreter's lock."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# More would mostly wait for that lock, and each holds its own scratch arrays.
MOST_THREADS = 4


def ahead(
    function: Callable[[Item], Result], items: Iterable[Item], lead: int = 0, spare: int = 0
) -> Iterator[Result]:
    """Like `map`, but works on later items, and `lead` more, while the caller uses earlier ones.

    `spare` cores are left to the caller.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(max((cores or 1) - spare, 1), MOST_THREADS)
    pool, waiting = ThreadPoolExecutor(threads), collections.deque[Future[Result]]()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads + lead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def each(function: Callable[[Item], Result], items: Sequence[Item], tokens: int) -> list[Result]:
    """For work on a text of so many tokens. A short one is not worth the threads."""
    return list(ahead(function, items, len(items)) if tokens > 10_000 else map(function, items))
