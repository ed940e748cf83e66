"""Records a run as it goes: one curve through all its stages, and its unfinished work."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence

from loglin_jax.optim.records import OnStep, Step
from loglin_jax.runtime.store import Store


@dataclasses.dataclass
class RunLog:
    """Numbers and times the steps of several fits as those of one run."""

    on_step: OnStep | None = None
    store: Store = dataclasses.field(default_factory=Store)
    shared: Store | None = None  # for stages that the other runs of a sweep can use too

    def __post_init__(self) -> None:
        self.curve, self._iterations, self._seconds = list[Step](), 0, 0.0

    def watch(self, step: Step) -> None:
        """Reports a step of the fit that is under way."""
        if self.on_step:
            self.on_step(self._later(step))

    def add(self, steps: Sequence[Step], on_curve: bool = True) -> None:
        """Records a finished fit. A trial is not `on_curve`, and leaves only a gap."""
        later = list(map(self._later, steps))
        if on_curve:
            self.curve += later
        if later:
            self._iterations, self._seconds = later[-1][:2]

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts the time of work that takes no steps."""
        began = time.perf_counter()
        yield
        self._seconds += time.perf_counter() - began

    def _later(self, step: Step) -> Step:
        """Returns the step, counted from the start of the whole run."""
        return step.after(self._iterations, self._seconds)
