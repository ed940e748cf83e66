"""Wraps a Dask cluster as an executor that says when it has no workers, and when it is lost."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

from loglin_jax.runtime.errors import InputError, import_extra, warn


class Cluster(futures.Executor):
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address, self._had_workers = client, address, True
        self._executor = client.get_executor(pure=False)

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> futures.Future[Any]:  # type: ignore[override]
        return self._executor.submit(function, *arguments)

    def check(self) -> None:
        """Raises if the scheduler is lost, and warns if it has no workers."""
        try:
            workers = self._client.status == "running" and self._client.nthreads()
        except Exception:  # Dask has many ways to say that it is cut off
            workers = False
        if workers is False:
            raise OSError(
                f"The Dask scheduler at {self._address} no longer answers. Finished runs are kept, "
                "and the same command carries on."
            )
        if self._had_workers and not workers:
            warn(f"No Dask worker is connected to {self._address}. Waiting for one; Ctrl-C stops.")
        self._had_workers = bool(workers)


@contextlib.contextmanager
def connected(address: str) -> Iterator[Cluster]:
    distributed = import_extra("distributed", "A Dask scheduler")
    # It would log, with tracebacks, what `check` says in a line.
    loggers = [logging.getLogger(name) for name in ("distributed", "tornado", "asyncio")]
    levels = [logger.level for logger in loggers]
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}. Check the address.") from error
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL + 1)
        yield Cluster(client, address)
    finally:
        with contextlib.suppress(Exception):
            client.close(timeout=2)
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
