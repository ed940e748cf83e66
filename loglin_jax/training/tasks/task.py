"""Defines the interface of a task: indexed data, with pure functions of params and a batch."""

import abc
import copy
import dataclasses
import functools
import math
import numbers
import operator
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loglin_jax.core.curvature import DiagonalCurvature
from loglin_jax.core.losses import summed_loss
from loglin_jax.core.params import Params
from loglin_jax.core.penalty import Penalty, Stretches
from loglin_jax.models.model import checked_weights
from loglin_jax.optim.full_batch import Tangent
from loglin_jax.optim.minibatch import StepInput
from loglin_jax.optim.quasi_newton import owlqn
from loglin_jax.optim.records import Descend, Fit, OnStep
from loglin_jax.runtime import devices
from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings.checking import flatten
from loglin_jax.settings.config import Config, DenseOptim, Optim
from loglin_jax.settings.templates import MAX_BAG
from loglin_jax.text.named_corpora import SPLITS
from loglin_jax.training import memory
from loglin_jax.training.dataset import Dataset
from loglin_jax.training.tasks import count_rule, named_functions
from loglin_jax.training.tasks.batch import Batch, Offsets
from loglin_jax.training.tasks.weight_info import WeightInfo

UNCHANGED: Mapping[str, Any] = types.MappingProxyType({})


class TrainingFigures(NamedTuple):
    """Holds what some params give on the training data."""

    nats: float  # −Σ ln p
    loss: float  # the same, unless the config names a loss
    mean_active: float | None = None
    indistinct_share: float | None = None


class Task(abc.ABC):
    """Holds indexed data and its objective. Get one from `prepare`; see `docs/tasks.md`.

        J = (Σ over the training batches of loss(params, batch) + penalty(params)) / num_tokens()

    `loss`, `log_probs` and `penalty` work under `jit`, `grad`, `jvp` of `grad`, and `vmap`.
    """

    def __init__(
        self, config: Config, corpus: Dataset, features: WeightInfo, start: np.ndarray
    ) -> None:
        self.corpus, self.features = corpus, features
        self.start: Params = {"sparse": start}  # the params that fitting moves
        self.fixed: Params = {}  # and those that it does not
        # The copies of this task, for other configs, share the factors of the latest rule.
        self._factors = functools.lru_cache(1)(lambda x: count_rule.factors(features, dict(x)))
        self._configure(config)

    def _configure(self, config: Config) -> None:
        self.config, self.token_loss = config, named_functions.token_loss(config.loss)
        self._term = named_functions.penalty_term(config.reg, self.features)

    def __repr__(self) -> str:
        return (
            f"<Task of {self.num_tokens():,.0f} training tokens and {len(self.features):,} weights>"
        )

    # What users call.

    @property
    def vocabulary(self) -> Any:
        return self.corpus.vocabulary

    def num_tokens(self, split: str = "train") -> float:
        """Returns N. A training token counts as much as its file's weight."""
        if split == "train":
            return self.corpus.total_weight
        examples = self.examples(split)
        return len(examples) if examples.weights is None else float(examples.weights.sum())

    def init(self) -> Params:
        """Returns where `train` starts: Kneser-Ney, the unigrams, or the model that is adapted."""
        return jax.tree.map(lambda x: jnp.array(x, float), self.fixed | self.start)

    def batches(
        self,
        split: str = "train",
        seed: int | None = None,
        *,
        size: int | None = None,
        history: int = 0,
    ) -> Iterator[Batch]:
        """Yields every token of `train`, `valid` or `test` once: in order, or shuffled by the seed.

        A batch has room for `size` tokens, and holds so many words of `history` for each.
        """
        if size is not None and operator.index(size) < 1:
            raise InputError(f"size cannot be {size}. Give 1 or more.")
        if not (seed is None or (isinstance(seed, numbers.Integral) and seed >= 0)):
            raise InputError("Give the seed as a whole number from 0 up. A JAX key will not do.")
        if not 0 <= history <= MAX_BAG:
            raise InputError(f"history cannot be {history}. Give 0 to {MAX_BAG} words.")
        return self._batches(split, seed, size, history)

    def log_probs(self, params: Params, batch: Batch, offsets: Offsets = None) -> jax.Array:
        """Returns ln p(w | h) of each token of the batch, and 0 for padding."""
        if not isinstance(batch, Batch):
            raise InputError("Give one batch, as in: for batch in task.batches().")
        if not (offsets is None or isinstance(offsets, Mapping)):
            raise InputError('Give the offsets as a dict, with "word", "class" or both.')
        weights = self._weights(params)
        return self._log_probs({**params, "sparse": weights}, batch, offsets)

    def loss(self, params: Params, batch: Batch, offsets: Offsets = None) -> jax.Array:
        """Returns −Σ ln p over the batch, in nats, or the sum of the loss that the config names."""
        return summed_loss(self.log_probs(params, batch, offsets), batch.counts, self.token_loss)

    def penalty(self, params: Params, l1: Any = None, l2: Any = None, **args: Any) -> jax.Array:
        """Returns the cost of the penalty. Arguments replace `reg.l1`, `reg.l2` and `reg.args`."""
        if any(isinstance(x, int | float) and x < 0 for x in (l1, l2)):
            raise InputError("l1 and l2 cannot be negative. Give 0 or more.")
        if np.ndim(l1) or np.ndim(l2):
            raise InputError("Give l1 and l2 as single numbers. For several, use jax.vmap.")
        if args and not self._term:
            raise InputError(f"Without reg.name, the penalty has only l1 and l2: no {min(args)}.")
        weights = self._weights(params)
        change = weights if self.center is None else weights - self.center
        given = {"reg.l1": l1, "reg.l2": l2} | {f"reg.args.{k}": x for k, x in args.items()}
        return self.regulariser({k: x for k, x in given.items() if x is not None}).cost(change)

    def model(self, params: Params) -> Any:
        """Returns an ordinary model with these weights, which can be scored and saved."""
        held = {"sparse", "dense"} if self.config.has_dense() else {"sparse"}
        if isinstance(params, Mapping) and (others := sorted(params.keys() - held)):
            raise InputError(
                f"A model cannot hold {others[0]}, and would score differently without it. "
                "For the model without it, give only the keys that task.init() has."
            )
        weights = checked_weights(self._sparse(params), len(self.features))
        return self._model({**params, "sparse": weights})

    # What each kind of task must supply.

    @abc.abstractmethod
    def _batches(
        self, split: str, seed: int | None, size: int | None, history: int
    ) -> Iterator[Batch]:
        """Yields what `batches` does, whose arguments have been checked."""

    @abc.abstractmethod
    def _log_probs(self, params: Params, batch: Batch, offsets: Offsets) -> jax.Array:
        """Returns what `log_probs` does, whose arguments have been checked."""

    @abc.abstractmethod
    def _model(self, params: Params) -> Any:
        """Returns what `model` does. The sparse weights are a NumPy array that it may keep."""

    @abc.abstractmethod
    def feature_squares(self, split: str) -> np.ndarray:
        """Returns, for each weight, about how sharply the split's loss curves along it."""

    @abc.abstractmethod
    def memory(self) -> memory.Estimate:
        """Returns what a fit under this config will need."""

    # What fitting, tuning and shrinking call. A kind may replace a method by a quicker one, and
    # tests hold that equal to the one here.

    def with_config(self, config: Config) -> Self:
        """Returns the task of another config with the same features. The two share their index."""
        other = copy.copy(self)
        other._configure(config)
        return other

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        return self.with_config(self.config.replace(changes))

    def with_plain_loss(self) -> Self:
        """Returns the task whose loss is −ln p, by which held-out data judges any fit."""
        return self.with_changes({"loss.name": None}) if self.token_loss else self

    @property
    def optim(self) -> Optim | DenseOptim:
        return self.config.optim

    @property
    def center(self) -> np.ndarray | None:
        """Returns the weights that the penalty pulls towards, unless they are zero."""
        return self.start["sparse"] if self.config.reg.center else None

    def solver(self, convex: bool) -> optax.GradientTransformationExtraArgs:
        """Returns the full-batch solver that suits the preconditioner of `tangent`."""
        return owlqn()

    def minimise(self, descend: Descend, penalty: Penalty, on_step: OnStep | None) -> Fit:
        """Returns a full-batch fit, around a solver that can `descend` under that penalty."""
        return descend(None, self.config.optim.max_steps, on_step)

    def regulariser(self, changes: Mapping[str, Any] = UNCHANGED) -> Penalty:
        """Returns the penalty on the change from the centre.

        `changes` replace the config's numbers, by their keys, and JAX can differentiate by those.
        """
        reg, term, xp = self.config.reg, self._term, jnp if changes else np
        if changes.get("reg.l2", reg.l2) is None:
            raise InputError("A task needs a strength, which only train chooses. Set reg.l2.")

        def of_spans(kind: str) -> Any:
            multipliers = {
                name: changes.get(f"features.templates.{name}.{kind}", getattr(template, kind))
                for name, template in self.config.templates.items()
            }
            each = xp.asarray([multipliers[span.template] for span in self.features.spans])
            return changes.get(f"reg.{kind}", getattr(reg, kind)) * each

        args = {k.removeprefix("reg.args."): x for k, x in changes.items() if "reg.args." in k}
        penalty = Penalty(
            of_spans("l1"),
            of_spans("l2"),
            term and dataclasses.replace(term, cost=functools.partial(term.cost, **args)),
            Stretches(span.size for span in self.features.spans),
            {"positive": 1.0, "negative": -1.0, None: None}[reg.sign],
        )
        stated = dict(flatten(reg.rule, "reg.rule."))
        if any(key.startswith("reg.rule.") for key in changes):
            return penalty.times(*count_rule.factors(self.features, stated | dict(changes), jnp))
        return penalty.times(*self._factors(tuple(stated.items()))) if stated else penalty

    def examples(self, split: str) -> Any:
        """Returns the tokens or cases of a split."""
        if split not in SPLITS:
            raise InputError(f"There is no split {split!r}. {suggest(str(split), SPLITS)}")
        if split != "train" and split not in self.corpus.held_out:
            raise InputError("There is no test text. Set data.test.")
        return self.corpus.train if split == "train" else self.corpus.held_out[split]

    def steps_in_epoch(self) -> int:
        """Returns about a hundred by default, since every step touches every weight."""
        return max(round(len(self.examples("train")) / self._batch_size()), 1)

    def _batch_size(self) -> int:
        return self.optim.batch_size or int(np.clip(len(self.examples("train")) // 100, 32, 65536))

    def epoch(self, number: int, skipped: int) -> Iterator[StepInput]:
        """Yields the input of each step of an epoch, but for the first few."""
        steps = self.steps_in_epoch()
        size = math.ceil(len(self.examples("train")) / steps)
        seed = np.random.SeedSequence([self.config.seed, number]).generate_state(1)[0]
        for step, batch in enumerate(self.batches("train", seed, size=size)):
            if step >= skipped:
                yield StepInput(self.num_tokens() / steps, [batch])

    def empty_totals(self, params: Params) -> Params:
        """Returns the totals from which `add_gradient` starts: one for each device."""
        return {"sparse": devices.zeros_per_device(params["sparse"])}

    def add_gradient(
        self, totals: Params, params: Params, pieces: Iterable[Any]
    ) -> tuple[Params, float]:
        """Returns the totals plus the gradient of one step's pieces, and their summed loss."""
        summed = 0.0
        for batch in pieces:
            loss, gradient = jax.value_and_grad(self._loss_of_moving)(params, batch)
            totals = jax.tree.map(lambda total, x: total.at[: len(x)].add(x), totals, gradient)
            summed += float(loss)
        return totals, summed

    def tangent(self, params: Params, split: str) -> Tangent:
        """Returns the split's summed loss, its slope along the weights, and a preconditioner."""
        zeros = jax.tree.map(jnp.zeros_like, params)
        gradient, loss = Task.add_gradient(self, zeros, params, self.batches(split))
        curvature = DiagonalCurvature(jnp.asarray(self.feature_squares(split)) + 1)
        return Tangent(jnp.asarray(loss), gradient["sparse"], curvature)

    def perplexity(self, params: Params, split: str) -> float:
        nats = self.with_plain_loss()._summed_loss(params, split)
        return float(np.exp(nats / self.num_tokens(split)))

    def measure(self, fits: Sequence[Params]) -> list[TrainingFigures]:
        """Returns the figures of each of the params, which may share a pass over the data."""
        both = self.with_plain_loss(), self
        return [TrainingFigures(*(task._summed_loss(x, "train") for task in both)) for x in fits]

    def _summed_loss(self, params: Params, split: str) -> float:
        return sum(float(self._loss_of_moving(params, batch)) for batch in self.batches(split))

    def _loss_of_moving(self, params: Params, batch: Batch) -> jax.Array:
        return self.loss(self.fixed | params, batch)

    def _sparse(self, params: Params) -> Any:
        size = len(self.features)
        if not (isinstance(params, Mapping) and np.shape(params.get("sparse", ())) == (size,)):
            raise InputError(
                f'Give params as task.init() does: a dict with {size:,} weights under "sparse".'
            )
        return params["sparse"]

    def _weights(self, params: Params) -> jax.Array:
        weights = jnp.asarray(self._sparse(params))
        weights = weights.astype(jnp.promote_types(weights.dtype, jnp.float32))
        return self.features.without_gaps(weights)
