"""Lists the numbers of a config's penalty, and says which of them tuning moves."""

import re
from collections.abc import Mapping, Sequence

from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings import rule
from loglin_jax.settings.checking import flatten
from loglin_jax.settings.config import Config
from loglin_jax.training.tasks import named_functions

TEMPLATES, ARGUMENTS, RULE = "features.templates.", "reg.args.", "reg.rule."


def of_templates(config: Config) -> dict[str, float]:
    """Returns each template's l1 and then each one's l2, under the keys of their multipliers."""
    return {
        f"{TEMPLATES}{name}.{kind}": pair[k]
        for k, kind in enumerate(("l1", "l2"))
        for name, pair in config.strengths().items()
    }


def of_config(config: Config) -> dict[str, float]:
    """Returns the templates' strengths, the penalty's numeric arguments and the rule's numbers."""
    arguments = named_functions.penalty_arguments(config.reg).items()
    numbers = of_templates(config) | {
        ARGUMENTS + k: x for k, x in arguments if type(x) in (int, float)
    }
    if config.kind == "table":
        return numbers
    stated = dict(flatten(config.reg.rule, RULE))
    has_others = not config.features.only_ngrams()
    return numbers | {k: stated.get(k, 0.0) for k in rule.KEYS if has_others or ".other." not in k}


def with_numbers(config: Config, numbers: Mapping[str, float]) -> Config:
    """Returns the config with these of its numbers. Templates then bear their whole strengths."""
    if any(key.startswith(TEMPLATES) for key in numbers):
        numbers = of_templates(config) | dict(numbers)
        has_l1 = any(x for k, x in numbers.items() if k.startswith(TEMPLATES) and k.endswith(".l1"))
        numbers |= {"reg.l1": float(has_l1), "reg.l2": 1}
    return config.replace(numbers)


def movable(config: Config, names: Sequence[str]) -> list[list[str]]:
    """Returns the keys that each name stands for. A strength that is zero is left out.

    A name is a key or its start, or `l1` or `l2` for every template's. By default, the names are
    those two and each of the penalty's arguments that is a float.
    """
    numbers = of_config(config)
    free = {key for key, x in numbers.items() if x or key.startswith(RULE)}
    if not names:
        arguments = [k for k, x in numbers.items() if k.startswith(ARGUMENTS) and type(x) is float]
        usual = ["l1", "l2", *(() if config.data.has_old_rules() else arguments)]
        groups = [
            [key for key in numbers if key in free and _short(name) in _names(key)]
            for name in usual
        ]
        if not any(groups):
            raise InputError("Tuning leaves a zero at zero. Set reg.l2 above 0.")
        return list(filter(None, groups))
    groups = []
    for name in map(_short, names):
        if not (named := [key for key in numbers if name in _names(key)]):
            advice = suggest(name, sorted(set().union(*map(_names, numbers))), cutoff=0)
            raise InputError(f"{name} is not a number of this config's penalty. {advice}")
        if free.isdisjoint(named):
            raise InputError(f"{name} is 0, and tuning leaves a zero at zero. Start it above 0.")
        groups.append([key for key in named if key in free])
    return groups


def _short(name: str) -> str:
    return re.sub(r"^(config\.)?(reg\.|features\.templates\.)", "", name)


def _names(key: str) -> set[str]:
    """Returns the short names that take in a key, such as `ngram3.l2`, `ngram3` and `l2`."""
    steps = _short(key).split(".")
    starts = {".".join(steps[:stop]) for stop in range(1, len(steps) + 1)}
    return starts | {steps[-1]} if key.startswith(TEMPLATES) else starts
