"""What a run keeps of its stages and parts: their files, and one curve through them all."""

import contextlib
import hashlib
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from loglin_jax.optim.records import OnStep, Step


class Folders(NamedTuple):
    """Where finished stages are kept. Without a folder, they are not."""

    own: Path | None = None  # until the run ends
    shared: Path | None = None  # with the other runs of a sweep

    def file(self, kind: str, identity: str, *, shared: bool = False) -> Path | None:
        if not (folder := (shared and self.shared) or self.own):
            return None
        folder.mkdir(exist_ok=True)
        return folder / kind.format(hashlib.sha256(identity.encode()).hexdigest()[:16])

    def clear(self) -> None:
        """Deletes the run's own stages, and nothing else that their folder may hold."""
        if self.own and self.own.is_dir():
            for path in self.own.iterdir():
                if re.fullmatch(
                    r"\.?(dense|scales|strengths|part|fit)-[0-9a-f]{16}\..*", path.name
                ):
                    path.unlink()
            with contextlib.suppress(OSError):
                self.own.rmdir()


class Curve:
    """The steps of several stages, numbered and timed as those of one run."""

    def __init__(self, on_step: OnStep | None, after: Sequence[Step] = ()) -> None:
        self.steps, self._on_step = list[Step](), on_step
        self._iterations, self._seconds = after[-1][:2] if after else (0, 0.0)

    def watch(self, step: Step) -> None:
        if self._on_step:
            self._on_step(self._later(step))

    def add(self, steps: list[Step], kept: bool = True) -> None:
        """A trial that is not `kept` leaves only a gap."""
        later = list(map(self._later, steps))
        self.steps += later * kept
        self._iterations, self._seconds = (
            later[-1][:2] if later else (self._iterations, self._seconds)
        )

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds += time.perf_counter() - began

    def _later(self, step: Step) -> Step:
        return Step(step.iteration + self._iterations, step.seconds + self._seconds, *step[2:])
