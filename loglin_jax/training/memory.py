"""Estimating memory before it is allocated, so that a run that cannot fit is refused early.

The figures are bytes, rounded from the measured peaks in `docs/speed.md`.
"""

from loglin_jax.features.ngrams.index import TOKENS_IN_PART
from loglin_jax.runtime import machine, threads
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
IN_STEP = 300e6  # a run's own scratch arrays
# More for each weight: with a named penalty or loss, and with an optimiser that is not ours.
FULL_BATCH_PARTS, MINIBATCH_PENALTY, WHOLE_UPDATE = 200, 40, 20
# A dense term's first stage: for each number of a word's vector, each cell of a batch, and each
# number of a row that the encoder works on.
VECTOR, CELL, ROW = 40, 70, 400
AFTER_DENSE_STAGE = 450e6  # what it leaves in use


def to_index(config: Config, tokens: int, ngrams: int) -> float:
    """With `ngrams` as 0 until they have been counted."""
    counting = tokens * COUNTING + ngrams * SMOOTHING
    if config.baseline.name or config.is_nested():
        return LIBRARIES + counting
    templates = config.features.templates.values()
    clusters = {name for t in templates for name in t.attributes() if name.startswith("cluster")}
    at_once = min(len(clusters) + config.softmax.is_factored(), threads.cores())
    counting += tokens * CLUSTERING * at_once * (not config.reg.center)
    places = [t.window if t.bag else 1 for t in templates]
    return LIBRARIES + max(counting, tokens * (CONTEXT * len(places) + BAG_PLACE * max(places)))


def to_fit(config: Config, tokens: int, weights: int) -> float:
    """Known once the features have been counted."""
    each = _for_each_weight(config)
    if config.is_nested():
        return LIBRARIES + tokens * TEXT + weights * each
    each += FREED * (config.optim.uses_batches() and tokens <= machine.LONG_TEXT)
    dense = (AFTER_DENSE_STAGE + tokens * config.dense.size * 4) * config.has_dense()
    contexts = tokens * len(config.features.templates) * CONTEXT
    return LIBRARIES + CHUNKS + contexts + weights * each + dense


def for_another_run(config: Config, weights: int) -> float:
    """That goes in step with one on the same index, in minibatches."""
    return IN_STEP + weights * (_for_each_weight(config) - INDEX)


def _for_each_weight(config: Config) -> float:
    parts = FULL_BATCH_PARTS * bool(config.reg.name or config.loss.name)
    if config.is_nested():
        return NESTED + parts
    if not config.optim.uses_batches():
        return GENERAL_FULL_BATCH + parts
    whole = WHOLE_UPDATE * (config.optim.name not in BUILT_IN_OPTIMIZERS)
    return MINIBATCH + MINIBATCH_PENALTY * bool(config.reg.name) + whole


def check_index(config: Config, tokens: int, ngrams: int = 0) -> None:
    templates = config.features.templates
    bags = [] if config.baseline.name else [name for name in templates if templates[name].bag]
    widest = max(bags, key=lambda name: templates[name].window, default=None)
    key = f"features.templates.{widest}.window" if widest else "features.order"
    machine.check_memory(
        to_index(config, tokens, ngrams),
        f"Indexing {tokens:,} tokens",
        f"Lower {key}, or use less text",
    )


def check_parts(config: Config, tokens: int) -> None:
    """Of a text that is counted a part at a time."""
    part = TOKENS_IN_PART * (COUNTING + SMOOTHING * (config.features.order - 1))
    machine.check_memory(
        LIBRARIES + tokens * READING + part, f"Counting {tokens:,} tokens", "Use less text"
    )


def check_fit(config: Config, tokens: int, weights: int) -> None:
    fixed = to_fit(config, tokens, 0)
    most_weights = (machine.installed_memory() - fixed) / (to_fit(config, tokens, 1) - fixed)
    cap = max(int(0.8 * most_weights), 1)
    remedy = f"Set features.max_weights to {cap} or less, or lower features.order"
    machine.check_memory(to_fit(config, tokens, weights), f"Fitting {weights:,} weights", remedy)


def check_dense(size: int, words: int, rows: int, cells: float) -> None:
    """Of the first stage. The rows and the cells are those of one batch."""
    machine.check_memory(
        LIBRARIES + size * (words * VECTOR + rows * ROW) + cells * CELL,
        "Training the dense term",
        "Lower dense.size or dense.optim.batch_size, or set softmax.classes to 0",
    )
