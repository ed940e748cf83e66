"""Defines the section `features` of a config: templates, and which of their fields go together."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings.checking import Settings, setting

MAX_ORDER = 32
MAX_BAG = 200
MAX_WEIGHTS = 2_000_000_000  # they are numbered in 32 bits
KINDS_BY_FLAG = "pairs", "cache", "function"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Template(Settings):
    """Describes a family of features. `docs/features.md` shows how the fields combine."""

    context: tuple[tuple[str, int], ...] | Sequence[tuple[str, int]] = ()  # (attribute, offset)
    target: str = "word"
    bag: str | None = None
    cache: bool = False
    history: str | None = None
    function: str | None = None
    window: int = setting(20, at_least=1, at_most=100_000)
    across_lines: bool = False
    half_life: float | None = setting(None, at_least=0.1)
    scale: float = setting(0.15, above=0, at_most=1e6)
    rarity: float = setting(1.0, at_least=0, at_most=2)
    with_class: bool = True
    min_count: int = setting(1, at_least=1)
    l1: float = setting(1.0, at_least=0, at_most=1e12)
    l2: float = setting(1.0, at_least=0, at_most=1e12)
    kind: str | None = None  # for a kind that `cache` and `function` cannot ask for

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields, without an unset `kind`: stored runs are identified by these keys."""
        values = super().to_dict()
        if self.kind is None:
            del values["kind"]
        return values

    def table_kind(self) -> str:
        """Returns the name of its kind in `features/templates/kinds.py`."""
        if self.kind:
            return self.kind
        if self.cache:
            return "cache"
        return "function" if self.function else "pairs"

    def attributes(self) -> list[str]:
        return [*(name for name, _ in self.context), self.target, *filter(None, [self.bag])]

    def has_window(self) -> bool:
        return any((self.bag, self.cache, self.history, self.function, self.kind))

    def lookback(self) -> int:
        """Returns how many tokens back it can see."""
        furthest = max((offset for _, offset in self.context), default=0)
        return furthest + self.window if self.has_window() else furthest

    def fits_in(self, order: int) -> bool:
        """Returns whether an n-gram of that order holds all that it looks at."""
        return not self.has_window() and all(offset < order for _, offset in self.context)

    def fault(self) -> str | None:
        """Returns why its fields cannot go together, or None if they can."""
        offsets = [offset for _, offset in self.context]
        if min(offsets, default=1) < 1:
            return f"offset {min(offsets)} would see the predicted word. The word before it is 1."
        if max(offsets, default=1) > MAX_BAG or (self.bag and self.window > MAX_BAG):
            return f"contexts and bags reach at most {MAX_BAG} words back. A cache goes further."
        if self.kind in KINDS_BY_FLAG:
            return f"kind cannot be {self.kind}, which cache and function choose. Leave it out."
        if self.kind:
            return None  # its class checks the other fields before training
        if self.function and self.shape() != Template(function=self.function).shape():
            return "a function of (history, word) takes no context, target, bag, cache or history."
        if self.cache and (self.bag or self.history):
            return "a cache takes a context, but no bag or history. Use two templates."
        needs = {
            "a bag, cache or function": (self.has_window(), ("window", "across_lines")),
            "a bag or cache": (self.bag or self.cache, ("half_life",)),
            "a cache": (self.cache, ("scale", "rarity")),
        }
        for needed, (present, fields) in needs.items():
            for field in fields:
                if not present and getattr(self, field) != getattr(Template, field):
                    return f"{field} does nothing without {needed}. Leave it out."
        return None

    def shape(self) -> tuple[object, ...]:
        """Returns the fields that decide which features it has, the context first."""
        functions = self.history, self.function
        return self.context, self.target, self.bag, self.cache, *functions, self.kind


@dataclasses.dataclass(frozen=True)
class Features(Settings):
    order: int = setting(3, at_least=1, at_most=MAX_ORDER)
    templates: dict[str, Template] = dataclasses.field(default_factory=dict)
    max_weights: int | None = setting(None, at_least=1, at_most=MAX_WEIGHTS)

    def __post_init__(self) -> None:
        """Spells out `ngram1` up to the order, so that equal models have equal configs."""
        super().__post_init__()
        given, resolved, plain = dict(self.templates), {}, Template()
        for n in range(1, MAX_ORDER + 1):
            if (name := f"ngram{n}") not in given and n > self.order:
                continue
            context, template = tuple(("word", k) for k in range(1, n)), given.pop(name, plain)
            if template.shape() not in (plain.shape(), (context, *plain.shape()[1:])):
                raise InputError(f"Template {name}: that name is for the n-grams. Choose another.")
            if n <= self.order:
                resolved[name] = dataclasses.replace(template, context=context)
            elif template != plain and not template.context:  # else the order was lowered
                raise InputError(
                    f"A model of order {self.order} has no template {name}. "
                    f"Raise features.order, or set features.templates.{name} to none."
                )
        for name in given:
            if not re.fullmatch(r"\w+", name):
                raise InputError(f"Template {name}: a name has only letters, digits and _.")
        for name, template in (resolved | given).items():
            if fault := template.fault():
                raise InputError(f"Template {name}: {fault}")
        object.__setattr__(self, "templates", resolved | dict(sorted(given.items())))

    def check_shapes(self) -> None:
        """Refuses a template that has only strengths, as nothing but a table's term may."""
        for name, template in list(self.templates.items())[self.order :]:
            if template.shape() == Template().shape():
                advice = suggest(name, [other for other in self.templates if other != name], 0)
                raise InputError(f"Template {name} has no context, target, bag or cache. {advice}")

    def only_ngrams(self) -> bool:
        return len(self.templates) == self.order
