"""Estimates memory before it is allocated, so that a run that cannot fit is refused early.

The figures are bytes, rounded from the measured peaks in `docs/speed.md`.
"""

from typing import NamedTuple

from loglin_jax.features.ngrams.index import TOKENS_IN_SHARD
from loglin_jax.runtime import devices, machine, threads
from loglin_jax.settings.config import BUILT_IN_OPTIMIZERS, Config

LIBRARIES = 400e6
# For each token of the training text.
TEXT, READING, COUNTING, CONTEXT, BAG_PLACE = 14, 36, 60, 5, 16
CLUSTERING = 65  # for each set of classes; they are found while Kneser-Ney is estimated
SMOOTHING = 75  # for each n-gram, while Kneser-Ney is estimated
# For each weight: its key and count, its gradient, and what the optimiser keeps for it.
NESTED, GENERAL_FULL_BATCH, MINIBATCH = 250, 230, 37
FREED = 24  # more in minibatches, which the command keeps for reuse unless the text is long
INDEX = 12  # how much of that is the index's, which runs can share
CHUNKS = 450e6  # that wait to be added up, on the general path
SCRATCH = 300e6  # of each further run that is fitted together with others
# More for each weight: with a named penalty or loss, and with an optimiser that is not ours.
FULL_BATCH_TERM, MINIBATCH_TERM, OPTAX_UPDATE = 200, 40, 20
# A dense term's first stage: for each number of a word's vector, each cell of a batch, and each
# number of a row that the encoder works on.
VECTOR, CELL, ROW = 40, 70, 400
AFTER_DENSE_STAGE = 450e6  # what it leaves in use
TABLE_CELL, TABLE_ENTRY = 50, 50  # for each output of a case, and each feature that is listed
# Runs that are fitted together leave some memory to others. More of them would save little time.
USED_SHARE, MOST_TOGETHER = 0.7, 16


class Estimate(NamedTuple):
    """Holds the bytes that a fit needs."""

    fixed: float
    per_weight: float

    def check(self, weights: int) -> None:
        room = min(machine.installed_memory() - self.fixed, devices.memory())
        cap = max(int(0.8 * room / self.per_weight), 1)
        remedy = f"Set features.max_weights to {cap} or less, or lower features.order"
        task, needed = f"Fitting {weights:,} weights", weights * self.per_weight
        machine.check_memory(self.fixed + needed, task, remedy)
        machine.check_memory(
            needed - weights * INDEX, f"{task} on a device", remedy, devices.memory()
        )

    def most_together(self, weights: int) -> int:
        """Returns how many such fits, on one index, the host and its accelerator have room for."""
        room = min(
            USED_SHARE * machine.installed_memory() - self.fixed, USED_SHARE * devices.memory()
        )
        further = (room - weights * self.per_weight) // (
            SCRATCH + weights * (self.per_weight - INDEX)
        )
        return int(min(max(1 + further, 1), MOST_TOGETHER))


def nested_fit(config: Config, tokens: int) -> Estimate:
    return Estimate(LIBRARIES + tokens * TEXT, NESTED + _for_named_functions(config))


def general_fit(config: Config, tokens: int, classes: int) -> Estimate:
    fixed = LIBRARIES + CHUNKS + tokens * len(config.features.templates) * CONTEXT
    if config.has_dense():
        kept = config.dense.size + (classes if config.dense.flat_softmax else 0)  # for each token
        fixed += AFTER_DENSE_STAGE + tokens * kept * 4
    per_weight = GENERAL_FULL_BATCH
    if config.optim.uses_batches():
        per_weight = MINIBATCH + (FREED if tokens <= machine.LONG_TEXT else 0)
    return Estimate(fixed, per_weight + _for_named_functions(config))


def table_fit(cells: int, entries: int) -> Estimate:
    """Returns the estimate for a table with so many outputs of cases, and features listed."""
    return Estimate(LIBRARIES + cells * TABLE_CELL + entries * TABLE_ENTRY, GENERAL_FULL_BATCH)


def _for_named_functions(config: Config) -> float:
    """Returns the further bytes for each weight that a named penalty, loss or optimiser needs."""
    if not config.optim.uses_batches():
        return FULL_BATCH_TERM if config.reg.name or config.loss.name else 0
    update = 0 if config.optim.name in BUILT_IN_OPTIMIZERS else OPTAX_UPDATE
    return update + (MINIBATCH_TERM if config.reg.name else 0)


def check_counting(tokens: int, ngrams: int = 0) -> None:
    """Checks that the n-grams can be counted and smoothed. Their number is 0 until it is known."""
    _check_index(tokens * COUNTING + ngrams * SMOOTHING, tokens, "features.order")


def check_templates(config: Config, tokens: int) -> None:
    """Checks that the templates' contexts can be numbered, and their words clustered."""
    templates = config.features.templates
    used = config.attributes()
    clusterings = sum(name.startswith("cluster") for name in used) + config.softmax.is_factored()
    at_once = 0 if config.reg.center else min(clusterings, threads.cores())
    places = {name: each.window if each.bag else 1 for name, each in templates.items()}
    widest = max(places, key=places.__getitem__)
    for_contexts = CONTEXT * len(places) + BAG_PLACE * places[widest]
    key = f"features.templates.{widest}.window" if templates[widest].bag else "features.order"
    _check_index(tokens * max(COUNTING + CLUSTERING * at_once, for_contexts), tokens, key)


def _check_index(needed: float, tokens: int, key: str) -> None:
    remedy = f"Lower {key}, or use less text"
    machine.check_memory(LIBRARIES + needed, f"Indexing {tokens:,} tokens", remedy)


def check_shards(config: Config, tokens: int) -> None:
    """Checks that a long text can be counted a shard at a time."""
    shard = TOKENS_IN_SHARD * (COUNTING + SMOOTHING * (config.features.order - 1))
    machine.check_memory(
        LIBRARIES + tokens * READING + shard, f"Counting {tokens:,} tokens", "Use less text"
    )


def check_dense(size: int, words: int, rows: int, cells: float) -> None:
    """Checks that a dense term can be trained. The rows and the cells are those of one batch."""
    machine.check_memory(
        LIBRARIES + size * (words * VECTOR + rows * ROW) + cells * CELL,
        "Training the dense term",
        "Lower dense.size or dense.optim.batch_size, or train it under a factored softmax",
    )
