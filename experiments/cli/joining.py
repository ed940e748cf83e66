"""Joins the processes that share one run."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from loglin_jax.runtime.errors import InputError

from .base import Given

FLAGS = "distributed coordinator_address num_processes process_id"


@contextlib.contextmanager
def joined(given: Given) -> Iterator[int | None]:
    """Yields this process's number, or None if it is alone. SLURM or MPI may replace the flags."""
    values: list[Any] = [given[name].value if name in given else None for name in FLAGS.split()]
    if not values[0] and values[1:] == [None] * 3:
        yield None
        return
    import jax

    # That service would take SIGTERM over, and a job would then not end when it is cancelled.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(*values[1:], local_device_ids=own_devices(os.environ))  # type: ignore[misc]
    except (ValueError, IndexError):
        raise InputError(
            "It is not clear which processes to join. Start them with srun or mpirun, or give each "
            "--coordinator_address=HOST:PORT, --num_processes and its own --process_id, from 0 up."
        ) from None
    output = os.dup(1)
    os.dup2(2, 1)  # the library that connects them reports there, and would spoil --json
    try:
        yield jax.process_index()
    except (InputError, OSError, FloatingPointError, KeyboardInterrupt) as error:
        # On its way out, JAX would wait minutes for the others, which may be waiting for this one.
        print(f"loglin: {str(error) or 'Interrupted.'}", file=sys.stderr, flush=True)
        os._exit(2 if isinstance(error, InputError) else 1 if str(error) else 130)
    finally:
        os.dup2(output, 1)
        os.close(output)


def own_devices(environment: Mapping[str, str]) -> list[int] | None:
    """Returns all of a node's GPUs if it has one task, where JAX would take only the first."""
    by_slurm = re.fullmatch(r"1(\(x\d+\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    is_alone = by_slurm or environment.get("OMPI_COMM_WORLD_LOCAL_SIZE") == "1"
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    if is_alone and visible and "JAX_LOCAL_DEVICE_IDS" not in environment:
        return list(range(len(visible.split(","))))
    return None
