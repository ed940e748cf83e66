"""Defines frozen dataclasses that check and convert their fields, so that "1", 1 and 1.0 agree."""

import ast
import contextlib
import copy
import dataclasses
import functools
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, Self

from loglin_jax.runtime.errors import InputError, suggest

# Some keys of other settings, as nested dicts. They are checked when they are applied.
Changes = typing.NewType("Changes", dict[str, Any])

_NOTHING = (None, "", "None", "none")
_WANTED = {float: "a finite number", int: "a whole number", bool: "true or false", str: "text"}


class _FieldError(InputError):
    """Reports a bad field. The message starts with its key, so each section can prefix its name."""


def setting(default: Any, **limits: float) -> Any:
    """Returns a numeric field with limits, any of `at_least`, `above` and `at_most`."""
    return dataclasses.field(default=default, metadata=limits)


@dataclasses.dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _convert(getattr(self, field.name), _hints(type(self))[field.name], field.name)
            _check_limits(value, field.name, **field.metadata)
            object.__setattr__(self, field.name, value)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Self:
        """Builds the settings from nested dicts, after applying `changes` by dotted key."""
        values = copy.deepcopy(dict(values))
        for key, value in (changes or {}).items():
            *sections, name = key.split(".")
            section = values
            for section_name in sections:
                section = section.setdefault(section_name, {})
                if not isinstance(section, dict):
                    raise _UnknownKey(key, list(cls().flat()))
            section[name] = value
        try:
            return _build(cls, values, "")
        except _UnknownKey as error:
            key = next((k for k in changes or {} if k.startswith(f"{error.key}.")), error.key)
            raise _UnknownKey(key, [*cls().flat(), *error.valid]) from None

    def to_dict(self) -> dict[str, Any]:
        return _as_dicts(_children(self))

    def flat(self) -> dict[str, Any]:
        """Returns every value under its dotted key."""
        return dict(flatten(self.to_dict()))

    def get(self, key: str) -> Any:
        """Returns the value of a dotted key."""
        value = functools.reduce(lambda x, k: _children(x)[k], key.split("."), self)
        return _as_dicts(value)

    def has(self, key: str) -> bool:
        try:
            return self.get(key) != {}
        except KeyError:
            return False

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """Returns a copy with new values for dotted keys, as in `{"reg.l2": 0.3}`."""
        return self.from_dict(self.to_dict(), changes)


class _UnknownKey(InputError):
    def __init__(self, key: str, valid: list[str]) -> None:
        moved = [name for name in valid if name.split(".")[-1] == key.split(".")[-1]]
        advice = suggest(key, moved or valid, cutoff=0)
        super().__init__(f"{key} is not a setting. {advice}")
        self.key, self.valid = key, valid


_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _children(value: Any) -> Mapping[str, Any]:
    if isinstance(value, Settings):
        return {name: getattr(value, name) for name in _hints(type(value))}
    return value if isinstance(value, dict) else {}


def _as_dicts(value: Any) -> Any:
    """Returns what `dataclasses.asdict` would, but quickly, since it copies no immutable value."""
    if isinstance(value, Settings):
        return value.to_dict()
    if isinstance(value, dict):
        return {name: _as_dicts(child) for name, child in value.items()}
    return value


def flatten(
    values: Mapping[str, Any], prefix: str = "", keep_empty: bool = False
) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping) and (value or not keep_empty):
            yield from flatten(value, f"{prefix}{name}.", keep_empty)
        else:
            yield f"{prefix}{name}", value


def _build(cls: Any, values: Mapping[str, Any], prefix: str) -> Any:
    hints = _hints(cls)
    for name in values:
        if name not in hints:
            raise _UnknownKey(f"{prefix}{name}", [prefix + valid for valid in hints])
    converted = {
        name: _convert(value, hints[name], prefix + name) for name, value in values.items()
    }
    try:
        return cls(**converted)
    except _FieldError as error:
        raise InputError(f"{prefix}{error}") from None


def _convert(value: Any, hint: Any, key: str) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        # The first type of a union is the stored one; the others are ways of writing it.
        if type(None) in arguments and value in _NOTHING:
            return None
        words = [x for x in arguments[1:] if typing.get_origin(x) is Literal]
        if any(value in typing.get_args(x) for x in words):
            return value
        return _convert(value, arguments[0], key)
    if origin is Literal:
        if value not in arguments:
            raise _FieldError(f"{key} cannot be {value!r}. {suggest(str(value), arguments)}")
        return value
    if origin is tuple and ... not in arguments:
        if not isinstance(value, list | tuple) or len(value) != len(arguments):
            raise _FieldError(f"{key} must be a list of pairs, as in [('word', 2)], not {value!r}.")
        return tuple(_convert(*pair, key) for pair in zip(value, arguments, strict=True))
    if origin is tuple:
        if arguments[0] is float and isinstance(value, str) and value not in _NOTHING:
            value = value.strip("[]").split(",") if value.strip("[] ") else []
        return tuple(_convert(item, arguments[0], key) for item in _items(value, key))
    if origin is dict:
        entries = [pair for pair in _mapping(value, key).items() if pair[1] not in _NOTHING]
        if arguments[1] is Any:  # the order of arguments must not make another run
            entries.sort(key=operator.itemgetter(0))
        return {name: _convert(item, arguments[1], f"{key}.{name}") for name, item in entries}
    if hint is Changes:
        return _changes(_mapping(value, key), key)
    if hint is Any:
        return _untyped(value, key)
    if issubclass(hint, Settings):
        return value if isinstance(value, hint) else _build(hint, _mapping(value, key), f"{key}.")
    try:
        return _scalar(value, hint)
    except (ValueError, KeyError, ArithmeticError):
        raise _FieldError(f"{key} must be {_WANTED[hint]}, not {value!r}.") from None


def _changes(values: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Returns the changes as sorted nested dicts, so that equal changes compare equal."""
    nested: dict[str, Any] = {}
    for name, value in sorted(flatten(values, keep_empty=True), key=operator.itemgetter(0)):
        *sections, last = name.split(".")
        section = nested
        for section_name in sections:
            if not isinstance(section := section.setdefault(section_name, {}), dict):
                raise _FieldError(f"{key} sets both {name} and its whole section. Drop one.")
        if isinstance(value, Mapping):  # an empty one, which clears that section
            section[last] = {}
        else:
            section[last] = None if value in _NOTHING else _untyped(value, f"{key}.{name}")
    return nested


def _untyped(value: Any, key: str) -> Any:
    """Returns the value as a number, a truth value, text or a tuple, whichever it reads as."""
    if isinstance(value, list | tuple) or (isinstance(value, str) and value.startswith("[")):
        return tuple(_untyped(item, key) for item in _items(value, key))
    if str(value).lower() in ("true", "false"):
        return _scalar(value, bool)
    for kind in int, float, str:
        with contextlib.suppress(ValueError, ArithmeticError):
            return _scalar(value, kind)
    raise _FieldError(f"{key} must be a finite number, true, false, text or a list, not {value!r}.")


def _scalar(value: Any, kind: type) -> Any:
    if kind is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if kind is str and type(value) is int:  # a column's number
        return str(value)
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
    if kind is not str and isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        above, slash, below = str(value).partition("/")
        number = float(above) / (float(below) if slash else 1) + 0.0  # the sum turns −0 into 0
        if math.isfinite(number) and kind(number) == number:
            return kind(number)
    raise ValueError


def _literal(text: str, key: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise _FieldError(f"{key} is not a Python literal: {text}. Put text in quotes.") from None


def _items(value: Any, key: str) -> list[Any]:
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = _literal(value, key)
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value in _NOTHING else [value]


def _mapping(value: Any, key: str) -> Mapping[str, Any]:
    if isinstance(value, str) and value.startswith("{"):
        value = _literal(value, key)
    if not isinstance(value, Mapping):
        raise _FieldError(f"{key} is a group of settings. Name one of them, as in {key}.NAME.")
    return value


def _check_limits(
    value: Any,
    key: str,
    at_least: float = -math.inf,
    above: float = -math.inf,
    at_most: float = math.inf,
) -> None:
    if not isinstance(value, int | float):
        return
    if value < at_least:
        raise _FieldError(f"{key} must be at least {at_least}, not {value}.")
    if value <= above:
        raise _FieldError(f"{key} must be above {above}, not {value}.")
    if value > at_most:
        raise _FieldError(f"{key} must be at most {at_most}, not {value}.")
