"""Everything that decides a run. `docs/config.md` describes each key."""

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Literal

from loglin_jax.errors import InputError, suggest
from loglin_jax.settings import Settings, setting

MAX_ORDER = 32

Paths = tuple[str, ...] | Sequence[str | os.PathLike[str]] | str | os.PathLike[str]
TokenizerName = Literal["whitespace", "words", "characters", "chinese"]


@dataclasses.dataclass(frozen=True)
class Data(Settings):
    name: Literal["pydoc", "ptb", "wikitext2", "pd98"] | None = None
    train: Paths = ()
    valid: Paths = ()
    test: Paths = ()
    encoding: str = "utf-8-sig"
    tokenizer: TokenizerName = "whitespace"
    lowercase: bool = False
    min_count: int = setting(1, at_least=1)
    vocabulary: str | None = None

    PATH_KEYS = ("train", "valid", "test", "vocabulary")


@dataclasses.dataclass(frozen=True)
class Template(Settings):
    """A family of features. `l1` and `l2` multiply the penalties in `Reg`."""

    l1: float = setting(1.0, at_least=0)
    l2: float = setting(1.0, at_least=0)


@dataclasses.dataclass(frozen=True)
class Features(Settings):
    order: int = setting(3, at_least=1, at_most=MAX_ORDER)
    templates: dict[str, Template] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, template in self.templates.items():
            # An untouched n-gram template goes when the order is lowered.
            unused = re.fullmatch(r"ngram\d+", name) and template == Template()
            if name not in self.resolved() and not unused:
                advice = suggest(name, self.resolved())
                raise InputError(f"A model of order {self.order} has no template {name}. {advice}")
        # Spelt out, so that equal models have equal configs.
        object.__setattr__(self, "templates", self.resolved())

    def resolved(self) -> dict[str, Template]:
        """Every template by name: `ngram1` up to the order."""
        names = [f"ngram{n}" for n in range(1, self.order + 1)]
        return {name: self.templates.get(name, Template()) for name in names}


@dataclasses.dataclass(frozen=True)
class Reg(Settings):
    l1: float = setting(0.5, at_least=0, at_most=1e12)
    l2: float = setting(1 / 6, at_least=0, at_most=1e12)


@dataclasses.dataclass(frozen=True)
class Optim(Settings):
    name: Literal["owlqn", "lbfgs"] = "owlqn"
    tol: float = setting(1e-3, above=0)
    max_steps: int = setting(1000, at_least=1)


@dataclasses.dataclass(frozen=True)
class Config(Settings):
    data: Data = dataclasses.field(default_factory=Data)
    features: Features = dataclasses.field(default_factory=Features)
    reg: Reg = dataclasses.field(default_factory=Reg)
    optim: Optim = dataclasses.field(default_factory=Optim)
    seed: int = setting(0, at_least=0, at_most=2**32 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optim.name == "lbfgs" and self.reg.l1 > 0:
            raise InputError("lbfgs cannot handle L1. Set reg.l1 to 0, or optim.name to owlqn.")
