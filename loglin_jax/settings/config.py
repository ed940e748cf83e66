"""Defines everything that decides a run. `docs/config.md` describes each key."""

import copy
import dataclasses
import functools
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings import rule
from loglin_jax.settings.checking import Changes, Settings, flatten, setting
from loglin_jax.settings.templates import MAX_BAG, MAX_WEIGHTS, Features, Template
from loglin_jax.settings.terms import Table

MAX_CLASSES = 5000
MAX_DENSE_SIZE = 2048
MAX_WORD_LENGTH = 10_000
MAX_VOCABULARY = 5_000_000

FULL_BATCH_OPTIMIZERS = "owlqn", "lbfgs", "steepest"
# These apply L1 and L2 exactly. Any other optimiser is optax's or the user's.
BUILT_IN_OPTIMIZERS = *FULL_BATCH_OPTIMIZERS, "adagrad", "adam", "sgd"
STRUCTURED_PENALTIES = "group_lasso", "tree_l2", "tree_linf"
ENCODERS = "linear", "feed_forward", "recurrent"
# Any other tokeniser is a SentencePiece file or the user's.
TOKENIZERS = "whitespace", "exact", "words", "characters", "characters_and_spaces", "chinese"
SENTENCEPIECE_ENDING = ".model"
LEXICAL_ATTRIBUTES = "tag", "tagset"
# What the runs, sweeps and models of formats 1 and 2 have for the keys that they lack.
FORMAT_2 = {"data.refit": False, "data.rules": 2, "data.allow_unknown": True}

Paths = tuple[str, ...] | Sequence[str | os.PathLike[str]] | str | os.PathLike[str]
TextFormat = Literal[
    "text", "paragraphs", "kaldi", "trn", "jsonl", "conll", "conllu", "chat", "table"
]
Format = Literal[TextFormat, "counts", "cases"]


@dataclasses.dataclass(frozen=True)
class Data(Settings):
    name: Literal["pydoc", "ptb", "wikitext2", "pd98"] | None = None
    train: Paths = ()
    valid: Paths = ()
    test: Paths = ()
    encoding: str = "utf-8-sig"
    tokenizer: str = "whitespace"
    lowercase: bool | Literal["turkish"] = False
    min_count: int = setting(1, at_least=0)  # 0 lets the text decide
    vocabulary: str | None = None
    lexicon: str | None = None
    max_words: int | None = setting(None, at_least=1)
    folds: int | None = setting(None, at_least=2, at_most=1000)
    fold: int = setting(0, at_least=0)
    format: Format | None = None
    column: str | None = None
    group: str | None = None
    lexicon_columns: str | None = None
    weights: tuple[float, ...] | Sequence[float] = ()  # of the training files
    grow_vocabulary: bool = False
    refit: bool = True
    allow_unknown: bool = False
    rules: int = setting(3, at_least=2, at_most=3)  # the format whose way of reading text applies
    valid_format: TextFormat | None = None
    test_format: TextFormat | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fold >= (self.folds or 1):
            raise InputError(
                f"data.fold is {self.fold}, and folds are counted from 0. "
                "Set data.folds to their number, as in --config.data.folds=5 --grid=data.fold=0..4."
            )
        if self.format == "counts" and (
            self.folds or self.max_words or self.tokenizer not in ("whitespace", "exact")
        ):
            raise InputError(
                "Counts cannot be cut into folds, first words or other tokens. Drop data.folds, "
                "data.max_words and data.tokenizer, or train on the text itself."
            )
        weights, files = self.weights, len(list(self.train))  # type: ignore[arg-type]
        if weights and (len(weights) != files or self.format == "counts"):
            raise InputError(
                f"data.weights has {len(weights)}, and needs one for each file of text in "
                f"""data.train, as in data.train='["a.txt", "b.txt"]' data.weights='[1, 0.3]'."""
            )
        if weights and not (min(weights) >= 0 and 1e-6 <= max(weights) <= 1e6):
            raise InputError("data.weights must be from 0 to 1e6, and not all 0. Try 1 and 0.3.")

    def has_lexicon(self) -> bool:
        return bool(self.lexicon) or (self.name == "pd98" and not self.train)

    def has_old_rules(self) -> bool:
        """Returns whether text is read and split as in formats 1 and 2, so old runs reproduce."""
        return self.rules < Data.rules


@dataclasses.dataclass(frozen=True)
class Softmax(Settings):
    classes: int = setting(1, at_least=0, at_most=MAX_CLASSES)  # 0 lets the vocabulary decide

    def is_factored(self) -> bool:
        return self.classes != 1

    def classes_for(self, words: int) -> int:
        """Returns the number of classes. The default is near √words, where a token costs least."""
        return self.classes or round(1.5 * math.sqrt(words))


@dataclasses.dataclass(frozen=True)
class Reg(Settings):
    l1: float = setting(0.5, at_least=0, at_most=1e12)
    l2: float | None = setting(1 / 6, at_least=0, at_most=1e12)  # None lets validation text choose
    center: str | None = None
    max_nonzero: int | None = setting(None, at_least=1, at_most=MAX_WEIGHTS)
    name: str | None = None  # of a penalty that is added to L1 and L2
    args: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    sign: Literal["positive", "negative"] | None = None
    # By strength, level and statistic, as in rule.l2.highest.once. Any that is left out is zero.
    rule: dict[str, dict[str, dict[str, float]]] = dataclasses.field(
        default_factory=dict, hash=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in sorted(dict(flatten(self.rule, "reg.rule.")).keys() - rule.KEYS):
            raise InputError(f"{key} is not a setting. {suggest(key, rule.KEYS, cutoff=0)}")


@dataclasses.dataclass(frozen=True)
class Loss(Settings):
    """Names the loss of a token, which is −ln p by default."""

    name: str | None = None
    args: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)


@dataclasses.dataclass(frozen=True)
class Optim(Settings):
    section = "optim"

    name: str = "owlqn"
    tol: float = setting(1e-3, above=0)
    max_steps: int = setting(1000, at_least=1)
    epochs: int = setting(4, at_least=1, at_most=100_000)
    batch_size: int | None = setting(None, at_least=1)
    rate: float | None = setting(None, above=0)
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    patience: int | None = setting(2, at_least=1)
    args: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def uses_batches(self) -> bool:
        return self.name not in FULL_BATCH_OPTIMIZERS


@dataclasses.dataclass(frozen=True)
class DenseOptim(Settings):
    """Sets the first stage's optimiser. Its keys are `Optim`'s, with defaults for a network."""

    section = "dense.optim"

    name: str = "muon"
    epochs: int = setting(5, at_least=1, at_most=100_000)
    batch_size: int | None = setting(None, at_least=1, at_most=1 << 14)
    rate: float | None = setting(None, above=0)
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    patience: int | None = setting(3, at_least=1)
    args: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def uses_batches(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class Dense(Settings):
    """Sets the dense term, which adds scale × g(h)·e to every score. See `docs/dense.md`."""

    size: int = setting(0, at_least=0, at_most=MAX_DENSE_SIZE)
    encoder: str = "recurrent"
    args: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    window: int = setting(49, at_least=1, at_most=MAX_BAG)
    across_lines: bool = False
    dropout: float = setting(0.08, at_least=0, at_most=0.9)
    scale: float | None = setting(None, at_least=0, at_most=10)
    optim: DenseOptim = dataclasses.field(default_factory=DenseOptim)
    word_dropout: float | None = setting(None, at_least=0, at_most=0.9)
    flat_softmax: bool = False
    attributes: tuple[str, ...] | Sequence[str] | str = ()


@dataclasses.dataclass(frozen=True)
class Baseline(Settings):
    """Names a smoother, of `features.order`, to train in place of a log-linear model."""

    name: (
        Literal["additive", "interpolation", "absolute", "katz", "kneser_ney", "kneser_ney_cache"]
        | None
    ) = None
    delta: float = setting(0.01, at_least=1e-12)
    discount: float | None = setting(None, at_least=1e-6, at_most=1)


@dataclasses.dataclass(frozen=True)
class Config(Settings):
    data: Data = dataclasses.field(default_factory=Data)
    features: Features = dataclasses.field(default_factory=Features)
    softmax: Softmax = dataclasses.field(default_factory=Softmax)
    reg: Reg = dataclasses.field(default_factory=Reg)
    optim: Optim = dataclasses.field(default_factory=Optim)
    seed: int = setting(0, at_least=0, at_most=2**32 - 1)
    baseline: Baseline = dataclasses.field(default_factory=Baseline)
    loss: Loss = dataclasses.field(default_factory=Loss)
    dense: Dense = dataclasses.field(default_factory=Dense)
    # Each part of a mixture by name, as the keys in which it differs from the rest of this config.
    mixture: dict[str, Changes] = dataclasses.field(default_factory=dict, hash=False)
    table: Table = dataclasses.field(default_factory=Table)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind == "table":
            self._refuse_keys_of_text()
        else:
            self.features.check_shapes()
        if self.reg.sign and (self.reg.center or self.optim.name == "steepest"):
            raise InputError("reg.sign cannot go with steepest, or with adapting. Drop it.")
        is_smooth_only = self.optim.name in ("lbfgs", "steepest")
        if is_smooth_only and self.reg.l1 > 0:
            raise InputError(
                f"{self.optim.name} cannot handle L1. Set reg.l1 to 0, or optim.name to owlqn."
            )
        exact_l1 = self.optim.name in BUILT_IN_OPTIMIZERS and not is_smooth_only
        if self.reg.max_nonzero and not exact_l1:
            raise InputError(
                "reg.max_nonzero needs L1's exact zeros. Set optim.name to owlqn or adagrad."
            )
        if self.reg.max_nonzero and self.reg.center:
            raise InputError(
                "With reg.center, L1 pulls weights to the old model and not to zero. "
                "Drop reg.max_nonzero, and shrink the old model first."
            )
        if self.reg.l2 is None and not self.reg.center:
            raise InputError("reg.l2 can be none only when adapting. Give a number, or use tune.")
        from_counts = not self.across_lines() and self.kind in ("baseline", "ngrams")
        if self.data.format == "counts" and (self.loss.name or not from_counts):
            raise InputError(
                "Counts train only flat n-grams, by owlqn or as a baseline, with no cache, mixture "
                "or loss.name. Use --config=ngram, or train on the text itself."
            )
        if self.mixture and (len(self.parts) < 2 or self.reg.center):
            raise InputError(
                "A mixture needs two parts or more, as in mixture.a.softmax.classes=90 "
                "mixture.b.softmax.classes=300, and no reg.center. To adapt, use adapt and mix."
            )

    def _refuse_keys_of_text(self) -> None:
        defaults, plain = Config().flat(), Template().flat()
        for key, value in self.flat().items():
            of_template = plain.get(key.rpartition(".")[2]) if "templates" in key else None
            if not _TABLE_KEYS.fullmatch(key) and value != defaults.get(key, of_template):
                raise InputError(f"{key} is for models of text, and this is of a table. Drop it.")
        if self.data.format not in (None, "table", "cases"):
            raise InputError(
                "The cases of a table come as CSV, TSV or a spreadsheet. Drop data.format."
            )

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Self:
        return super().from_dict(values, changes).mark_explicit(changes or ())

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> Self:
        """Returns the config that a model, run or sweep of any format has stored."""
        return cls.from_dict(values, None if "rules" in values["data"] else FORMAT_2)

    def replace(self, changes: Mapping[str, Any]) -> Self:
        # A key that these changes switch off, as a baseline does the penalties, is no mistake.
        return (
            super()
            .replace(changes)
            .mark_explicit([*self.unused_keys(self.explicit_keys), *changes])
        )

    @functools.cached_property
    def explicit_keys(self) -> frozenset[str]:
        """Returns the keys that the user set, as opposed to those that came with a config file."""
        return frozenset(key for key in self.flat() if not key.startswith("features.templates"))

    def mark_explicit(self, keys: Iterable[str]) -> Self:
        vars(self)["explicit_keys"] = frozenset(keys)
        return self

    def continuing(self, stored: "Config") -> Self:
        """Returns this config as the release that stored the other one would have resolved it."""
        if not stored.data.has_old_rules():
            return self
        chosen = {"reg.l2": stored.reg.l2} if self.reg.l2 is None else {}
        return self.replace(FORMAT_2 | chosen).mark_explicit(())

    @functools.cached_property
    def parts(self) -> dict[str, "Config"]:
        """Returns the whole config of each part of a mixture."""
        parts, shared = {}, self.to_dict()
        del shared["mixture"]
        for name in self.mixture:
            try:
                if not (isinstance(name, str) and re.fullmatch(r"\w+", name)):
                    raise InputError("A name is text, of letters, digits and _.")
                parts[name] = part = self.from_dict(shared, copy.deepcopy(self._changes_of(name)))
                if part.data != self.data or part.mixture or part.reg.center:
                    raise InputError(
                        "It cannot set any data key, a mixture or reg.center for itself. "
                        "Train it apart, and use mix."
                    )
            except InputError as error:
                raise InputError(f"Part {name} of the mixture: {error}") from None
        return parts

    def _changes_of(self, part: str) -> dict[str, Any]:
        return dict(flatten(self.mixture[part], keep_empty=True))

    def flat(self) -> dict[str, Any]:
        """Returns every value under its dotted key, with a key for a part that changes nothing."""
        return super().flat() | dict(flatten(self.mixture, "mixture.", keep_empty=True))

    def has_dense(self) -> bool:
        return self.dense.size > 0 and not self.baseline.name

    def paths(self) -> dict[str, tuple[str, ...]]:
        """Returns the files that it reads, by key."""
        data, names = self.data, ["train", "valid", "test", "vocabulary", "lexicon"]
        # An adapted model has its tokeniser from the old one.
        if data.tokenizer.endswith(SENTENCEPIECE_ENDING) and not self.reg.center:
            names.append("tokenizer")
        given = {f"data.{k}": getattr(data, k) for k in names} | {"reg.center": self.reg.center}
        return {key: (x,) if isinstance(x, str) else x for key, x in given.items() if x}

    def files(self) -> list[str]:
        """Returns all the files of `paths` in one list."""
        return [path for paths in self.paths().values() for path in paths]

    def with_paths(self, change: Callable[[str], str]) -> "Config":
        """Returns a copy with `change` applied to each file's path, but not to standard input."""
        changed = {k: [x if x == "-" else change(x) for x in xs] for k, xs in self.paths().items()}
        paths = {key: xs if len(xs) > 1 else xs[0] for key, xs in changed.items()}
        return self.replace(paths).mark_explicit(self.explicit_keys)

    def outline(self, order: int) -> "Config":
        """Returns the config of a model derived from this one's, with only its tokeniser."""
        data = Data(tokenizer=self.data.tokenizer, lowercase=self.data.lowercase)
        return Config(data, Features(order))

    @functools.cached_property
    def templates(self) -> dict[str, Template]:
        """The templates whose weights the model has. Those of a table are its terms."""
        given = self.features.templates
        if self.kind == "table":
            return {name: given.get(name, Template()) for name in self.table.terms}
        return given

    def strengths(self) -> dict[str, tuple[float, float]]:
        """Returns each template's l1 and l2. An l2 that is still to be chosen counts as 1."""
        templates, l2 = self.templates.items(), 1 if self.reg.l2 is None else self.reg.l2
        return {name: (self.reg.l1 * t.l1, l2 * t.l2) for name, t in templates}

    @functools.cached_property
    def kind(self) -> str:
        """Returns the kind of model that it trains, by its name in the table of `kinds.py`."""
        if self.table.output or self.data.format == "cases":
            return "table"
        if self.mixture or self.baseline.name:
            return "mixture" if self.mixture else "baseline"
        is_flat = self.softmax.classes == 1 and self.features.only_ngrams()
        is_nested = is_flat and not (self.optim.uses_batches() or self.has_dense())
        return "ngrams" if is_nested else "templates"

    def uses_key(self, key: str) -> bool:
        """Returns whether the key can change the run."""
        if self.mixture:
            return key.startswith("mixture") or any(
                part.uses_key(key)
                and not any(
                    f"{key}.".startswith(f"{changed}.") for changed in self._changes_of(name)
                )
                for name, part in self.parts.items()
            )
        return not self.missing_for(key)

    def missing_for(self, key: str) -> str | None:
        """Returns what a key needs in order to have an effect, unless this config has that."""
        if self.baseline.name and not re.match(r"data\.(?!weights)|baseline|features.order", key):
            return "a log-linear model, and not a baseline"
        is_of_template = key.startswith("features.templates.") and self.kind == "table"
        if is_of_template and key.split(".")[2] not in self.templates:
            return f"a term of that name, and there are only {', '.join(self.templates)}"
        unmet = (need for keys, has, need in _NEEDS if keys.match(key) and not has(self))
        return next(unmet, None)

    def attributes(self) -> set[str]:
        """Returns the names of the attributes that the templates and any dense term use."""
        used = {name for t in self.features.templates.values() for name in t.attributes()}
        return used.union(self.dense.attributes if self.has_dense() else ())

    def uses_lexicon(self) -> bool:
        return bool(self.baseline.name or self.attributes().intersection(LEXICAL_ATTRIBUTES))

    def arguments(self) -> list[str]:
        """Returns the keys under `reg.args`, `optim.args` and `loss.args`."""
        sections = {"reg": self.reg.args, "optim": self.optim.args, "loss": self.loss.args}
        return [f"{section}.args.{name}" for section, args in sections.items() for name in args]

    def unused_keys(self, keys: Iterable[str]) -> list[str]:
        """Returns those of the config keys that have no effect on this kind of run."""
        return [key for key in keys if not self.uses_key(key)]

    def across_lines(self) -> bool:
        if self.mixture:
            return any(part.across_lines() for part in self.parts.values())
        if self.has_dense() and self.dense.across_lines:
            return True
        if self.baseline.name:
            return self.baseline.name == "kneser_ney_cache"
        return any(template.across_lines for template in self.features.templates.values())

    def feature_identity(self) -> str:
        """Returns text that is equal for runs that can share one index."""
        shape = {k: x for k, x in self.features.flat().items() if not k.endswith((".l1", ".l2"))}
        kind = self.kind, self.across_lines(), sorted(self.attributes())
        if self.kind == "table":  # whose seed draws the cases that are held out
            return repr((self.data, self.table, self.seed))
        return repr((self.data, self.reg.center, self.softmax, shape, kind))


_TABLE_KEYS = re.compile(
    r"(table|optim|loss)\..*|reg\.(?!center|rule).*|seed|features\.templates\..*\.l[12]|data\.(train|"
    r"valid|test|encoding|format|tokenizer|lowercase|min_count|folds?|refit|rules)"
)
# The keys that only some runs use, whether a config is of such a run, and what makes it one.
_NEEDS: list[tuple[re.Pattern[str], Callable[[Config], object], str]] = [
    (re.compile(keys), has, need)
    for keys, has, need in [
        ("data.valid", lambda c: not c.data.folds, "a run without data.folds"),
        ("data.valid_format", lambda c: c.data.valid, "a data.valid"),
        ("data.test_format", lambda c: c.data.test, "a data.test"),
        ("data.grow_vocabulary", lambda c: c.reg.center, "a model to adapt"),
        ("data.lexicon_columns", lambda c: c.data.has_lexicon(), "a data.lexicon"),
        ("data.lexicon", Config.uses_lexicon, "a template with the attribute tag or tagset"),
        ("table", lambda c: c.kind == "table", "a table.output"),
        ("reg.l1", lambda c: not c.reg.max_nonzero, "a run without reg.max_nonzero"),
        ("reg.args", lambda c: c.reg.name, "a reg.name"),
        ("loss.args", lambda c: c.loss.name, "a loss.name"),
        (
            "optim.args",
            lambda c: c.optim.name not in BUILT_IN_OPTIMIZERS,
            "one of optax's optimisers, such as optax.sgd or adamw",
        ),
        ("optim.max_steps", lambda c: not c.optim.uses_batches(), "optim.name=owlqn"),
        (
            "optim.(epochs|batch_size|rate|schedule|patience)",
            lambda c: c.optim.uses_batches(),
            "minibatches, as with optim.name=adagrad",
        ),
        (r"dense\.(?!size)", Config.has_dense, "a dense.size above 0"),
        ("baseline.delta", lambda c: c.baseline.name == "additive", "baseline.name=additive"),
        ("baseline.discount", lambda c: c.baseline.name == "absolute", "baseline.name=absolute"),
    ]
]


def how_to_use(config: Config, key: str) -> str:
    """Says what to change so that a key which has no effect would have one."""
    if need := next(iter(config.parts.values()), config).missing_for(key):
        return f"It needs {need}. Change that"
    return f"Every part sets its own, so set mixture.NAME.{key}"


def refuse_unused_keys(config: Config, others: Sequence[Config] = ()) -> None:
    """Refuses a setting that can have no effect, on this run or on the others of its sweep."""
    defaults = Config().flat()
    keys = config.explicit_keys.union(() if config.baseline.name else config.arguments())
    for key in sorted(config.unused_keys(keys)):
        is_set = config.has(key) and config.get(key) != defaults.get(key)
        if is_set and not any(other.uses_key(key) for other in others):
            remedy = how_to_use(config, key)
            raise InputError(f"{key} would do nothing here. {remedy}, or drop the key.")
    for part in config.parts.values():
        refuse_unused_keys(part, others)
