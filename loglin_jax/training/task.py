"""A task: an indexed corpus, with pure functions of params and a batch."""

import dataclasses
import numbers
import operator
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core import dense
from loglin_jax.core.losses import TokenLoss
from loglin_jax.core.params import Params
from loglin_jax.core.penalty import ExtraPenalty, Strengths
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.model import Model, checked_weights
from loglin_jax.models.named_encoders import encoder_of
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Config
from loglin_jax.settings.templates import MAX_BAG
from loglin_jax.text.vocabulary import Vocabulary
from loglin_jax.training import named_functions
from loglin_jax.training.indexed_corpus import Batch, IndexedCorpus, Offsets
from loglin_jax.training.weight_info import WeightInfo

if TYPE_CHECKING:
    from loglin_jax.training.general_corpus import GeneralCorpus

_dense_scores = jax.jit(dense.scores, static_argnums=1)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Task:
    """Get one from `prepare`. `docs/tasks.md` describes it.

        J = (Σ over the training batches of loss(params, batch) + penalty(params)) / num_tokens()

    `loss`, `log_probs` and `penalty` work under `jit`, `grad`, `jvp` of `grad`, and `vmap`.
    """

    config: Config
    # The other fields are not public.
    indexed: IndexedCorpus
    token_loss: TokenLoss
    extra_penalty: ExtraPenalty | None
    functions: FunctionRecord
    encoder: dense.Encoder | None

    @classmethod
    def of(cls, config: Config, indexed: IndexedCorpus) -> "Task":
        """The corpus must have been indexed for a config with the same features."""
        loss = named_functions.token_loss(config.loss)
        penalty = named_functions.extra_penalty(config.reg, indexed.info, indexed.without_gaps)
        functions = FunctionRecord.of(config, indexed.corpus.vocabulary.words)
        encoder = encoder_of(config.dense) if config.has_dense() else None
        return cls(config, indexed, loss, penalty, functions, encoder)

    def __repr__(self) -> str:
        return (
            f"<Task of {self.num_tokens():,.0f} training tokens and {len(self.features):,} weights>"
        )

    @property
    def vocabulary(self) -> Vocabulary:
        return self.indexed.corpus.vocabulary

    @property
    def word_classes(self) -> np.ndarray:
        """Each word's class. In a flat model, all have the class 0."""
        return self.indexed.word_classes

    @property
    def features(self) -> WeightInfo:
        """Each weight's `template`, `context`, `count` and `suffix`."""
        return self.indexed.info

    def num_tokens(self, split: str = "train") -> float:
        """N. A training token counts as much as its file's weight."""
        corpus = self.indexed.corpus
        return corpus.total_weight if split == "train" else len(self.indexed.tokens(split))

    def init(self) -> Params:
        """Where `train` starts: Kneser-Ney, the unigrams, or the model that is adapted."""
        params: Params = {"sparse": self.indexed.start}
        if self.encoder:
            from loglin_jax.models.dense_term import initial_params  # it imports numba

            held, outputs = self.indexed.dense, self.general.index.outputs
            settings, seed = self.config.dense, self.config.seed
            params["dense"] = held.params if held else initial_params(settings, outputs, seed)
        return jax.tree.map(lambda x: jnp.array(x, float), params)

    def batches(
        self,
        split: str = "train",
        seed: int | None = None,
        *,
        size: int | None = None,
        history: int = 0,
    ) -> Iterator[Batch]:
        """Every token of `train`, `valid` or `test` once: in order, or shuffled by the seed.

        A batch has room for `size` tokens, and holds so many words of `history` for each.
        """
        if size is not None and operator.index(size) < 1:
            raise InputError(f"size cannot be {size}. Give 1 or more.")
        if not (seed is None or (isinstance(seed, numbers.Integral) and seed >= 0)):
            raise InputError("Give the seed as a whole number from 0 up. A JAX key will not do.")
        if not 0 <= history <= MAX_BAG:
            raise InputError(f"history cannot be {history}. Give 0 to {MAX_BAG} words.")
        batches = self.indexed.batches(split, seed, size, history)
        if self.encoder:
            return (self.general.for_dense(batch, split, self.config.dense) for batch in batches)
        return batches

    def cells(self, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """Which token of the batch, and which word, each score of the word softmax belongs to."""
        return self.indexed.cells(batch)

    def log_probs(self, params: Params, batch: Batch, offsets: Offsets = None) -> jax.Array:
        """ln p(w | h) of each token of the batch; 0 for padding."""
        return self.indexed.log_probs(*self._inputs(params, batch, offsets))

    def loss(self, params: Params, batch: Batch, offsets: Offsets = None) -> jax.Array:
        """−Σ ln p(w | h) over the batch, in nats; or the sum of the loss that the config names."""
        return self.indexed.loss(*self._inputs(params, batch, offsets), self.token_loss)

    def penalty(self, params: Params, l1: Any = None, l2: Any = None, **args: Any) -> jax.Array:
        """The cost of all the penalties. Arguments replace `reg.l1`, `reg.l2` and `reg.args`."""
        if any(isinstance(x, int | float) and x < 0 for x in (l1, l2)):
            raise InputError("l1 and l2 cannot be negative. Give 0 or more.")
        weights = self.indexed.without_gaps(self._weights(params))
        change = weights - self.indexed.start if self.config.reg.center else weights
        cost = self.strengths(l1, l2).cost(change)
        if self.extra_penalty:
            return cost + self.extra_penalty.cost(change, **args)
        if args:
            raise InputError(f"Without reg.name, the penalty has only l1 and l2: no {min(args)}.")
        return cost

    def model(self, params: Params) -> Model:
        """An ordinary model with these weights, which can be scored, explained and saved."""
        held = {"sparse", "dense"} if self.encoder else {"sparse"}
        if isinstance(params, Mapping) and (others := sorted(params.keys() - held)):
            raise InputError(
                f"A model cannot hold {others[0]}, and would score differently without it. "
                "For the model without it, give only the keys that task.init() has."
            )
        lm = self.indexed.language_model(checked_weights(self._sparse(params), len(self.features)))
        if self.encoder:
            from loglin_jax.models.dense_term import DenseTerm

            term = DenseTerm.of(self.config.dense, self.general.index.outputs, _dense(params))
            lm = dataclasses.replace(lm, dense=term)  # type: ignore[arg-type]
        return Model(self.config, lm, self.functions)

    # The rest is not public.

    @property
    def general(self) -> "GeneralCorpus":
        """The corpus of a task with a dense term, which is never nested."""
        return cast("GeneralCorpus", self.indexed)

    def strengths(self, l1: Any = None, l2: Any = None) -> Strengths:
        """Those of `reg`, times each template's own."""
        reg, spans = self.config.reg, self.indexed.spans
        if np.ndim(l1) or np.ndim(l2):
            raise InputError("Give l1 and l2 as single numbers. For several, use jax.vmap.")
        if l2 is None and reg.l2 is None:
            raise InputError("A task needs a strength, which only train chooses. Set reg.l2.")
        templates = [self.config.features.templates[span.template] for span in spans]
        return Strengths(
            tuple(span.size for span in spans),
            (reg.l1 if l1 is None else l1) * np.array([template.l1 for template in templates]),
            (reg.l2 if l2 is None else l2) * np.array([template.l2 for template in templates]),
        )

    def _sparse(self, params: Params) -> Any:
        size = len(self.features)
        if not (isinstance(params, Mapping) and np.shape(params.get("sparse", ())) == (size,)):
            raise InputError(
                f'Give params as task.init() does: a dict with {size:,} weights under "sparse".'
            )
        return params["sparse"]

    def _weights(self, params: Params) -> jax.Array:
        weights = jnp.asarray(self._sparse(params))
        return weights.astype(jnp.promote_types(weights.dtype, jnp.float32))

    def _inputs(
        self, params: Params, batch: Batch, offsets: Offsets
    ) -> tuple[jax.Array, Batch, Offsets]:
        weights, (batch, offsets) = self._weights(params), _checked(batch, offsets)
        if self.encoder:
            scores = _dense_scores(_dense(params), self.encoder, batch.dense)
            batch = batch._replace(features=batch.features._replace(offsets=scores))
        return weights, batch, offsets


def _dense(params: Params) -> dense.DenseParams:
    if not isinstance(params.get("dense"), Mapping):
        raise InputError('This config has a dense term. Give its params under "dense" too.')
    return params["dense"]


def _checked(batch: Batch, offsets: Offsets) -> tuple[Batch, Offsets]:
    if not isinstance(batch, Batch):
        raise InputError("Give one batch, as in: for batch in task.batches().")
    if not (offsets is None or isinstance(offsets, Mapping)):
        raise InputError('Give the offsets as a dict, with "word", "class" or both.')
    return batch, offsets
