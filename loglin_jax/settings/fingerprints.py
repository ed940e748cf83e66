"""Computes a checksum of a user's function, and of the constants and functions that it uses."""

import argparse
import ast
import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib.util
import inspect
import re
import sysconfig
import textwrap
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

_MUTATORS = {"add", "append", "extend", "setdefault", "update"}
_ACCEPTED: set[str] = set()


def checksum(*functions: Callable[..., Any]) -> str:
    """Returns a digest of the first one's source, a hyphen, and a digest of all that they use.

    Format 1 stored the first digest alone, so compare two with `agree`.
    """
    source = _source(getattr(inspect.unwrap(functions[0]), "__code__", None))
    package = str(getattr(functions[0], "__module__", "")).partition(".")[0]
    return f"{_digest(source)}-{_digest(_Describer(package).describe(functions))[:16]}"


def agree(stored: str | None, now: str | None) -> bool:
    """Returns whether two checksums are of the same code, or of an edit that has been accepted."""
    is_same = stored == now or stored == str(now).partition("-")[0]
    return is_same or _edit_code(stored, now) in _ACCEPTED


def accept_edit(code: str) -> None:
    """Declares that an edit to a function changes none of its answers.

    The code is the one that the refusal gave. It stands for that edit alone, and for no later one.
    """
    _ACCEPTED.add(code)


def how_to_accept(stored: str | None, now: str | None) -> str:
    line = f'import loglin_jax; loglin_jax.accept_edit("{_edit_code(stored, now)}")'
    return f"If the edit changes none of its answers, add this line below it: {line}"


def _edit_code(stored: str | None, now: str | None) -> str:
    return _digest(f"{stored} {now}")[:10]


class _Describer:
    """Describes values in words that are the same in any process and any folder.

    It follows the user's own code, and only names that of installed libraries.
    """

    def __init__(self, package: str) -> None:
        self._package, self._open = package, set[int]()
        self._read: set[str] = set()  # names in the code so far
        self._written: set[str] = set()  # those that it fills as it runs, such as a memo

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, str | bytes | int | float | complex | range):
            return repr(value)
        if id(value) in self._open:
            return "itself"
        self._open.add(id(value))
        description = _digest("\0".join(self._components(value)))
        self._open.remove(id(value))
        return description

    def _components(self, value: Any) -> Iterator[str]:
        if isinstance(value, set | frozenset):
            yield from sorted(map(self.describe, value))
        elif isinstance(value, Mapping):
            yield from sorted(self.describe(key) + self.describe(x) for key, x in value.items())
        elif isinstance(value, list | tuple):
            yield from map(self.describe, value)
        elif isinstance(value, Path):
            yield _digest(value.read_bytes()) if value.is_file() else "a path"
        elif isinstance(getattr(value, "pattern", None), str | bytes):  # a regular expression
            yield repr((value.pattern, getattr(value, "flags", None)))
        elif isinstance(value, functools.partial):
            yield self.describe([value.func, value.args, value.keywords])
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            owner = None if inspect.ismodule(value.__self__) else value.__self__
            yield from (value.__name__, self.describe(owner))
        elif isinstance(value, types.FunctionType) and self._is_users(value):
            yield from self._function(value)
        elif isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            yield self.describe([getattr(value, k, None) for k in ("__func__", "fget", "func")])
        elif hasattr(value, "__wrapped__") or isinstance(value, np.vectorize):  # cached, or mapped
            yield self.describe(getattr(value, "pyfunc", None) or value.__wrapped__)
        elif isinstance(value, types.FunctionType) and "<locals>" in value.__qualname__:
            # A library made it to order, as optax does a schedule.
            yield from (value.__qualname__, self.describe(inspect.getclosurevars(value).nonlocals))
        elif inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value):
            yield value.__name__
            if self._is_users(value) and inspect.isclass(value):
                members = {k: x for k, x in vars(value).items() if k[:2] != "__" or callable(x)}
                yield self.describe([value.__bases__, members])
            elif self._is_users(value):
                yield self._named({k: x for k, x in vars(value).items() if k in self._read})
        elif hasattr(value, "__array__"):
            array = np.asarray(value)
            yield (
                self.describe(array.tolist()) if array.dtype == object else _digest(array.tobytes())
            )
        elif hasattr(value, "tocoo"):  # a sparse matrix
            yield self.describe([value.tocoo().coords, value.tocoo().data])
        elif hasattr(value, "to_dict") and not self._is_users(type(value)):  # a config
            yield self.describe(value.to_dict())
        else:
            yield self.describe(type(value))
            holders = types.SimpleNamespace, argparse.Namespace
            if (
                self._is_users(type(value))
                or isinstance(value, holders)
                or dataclasses.is_dataclass(value)
            ):
                slots = {k: getattr(value, k, None) for k in getattr(value, "__slots__", ())}
                yield self._named(getattr(value, "__dict__", slots))

    def _function(self, function: types.FunctionType) -> Iterator[str]:
        code = function.__code__
        names = set(_names(code))
        self._read |= names
        self._written |= _written(code)
        yield _source(code) or _bytecode(code)
        yield from map(_module_file, _imported(code))
        yield self.describe([function.__defaults__, function.__kwdefaults__])
        yield self._named({k: function.__globals__[k] for k in names & function.__globals__.keys()})
        yield self._named(inspect.getclosurevars(function).nonlocals)

    def _named(self, values: Mapping[str, Any]) -> str:
        # Functions go first, since they say which of the other values are filled as they run.
        order = sorted(values, key=lambda name: (not callable(values[name]), name))
        filled = {k for k in self._written if not inspect.ismodule(values.get(k))}
        constants = (k for k in order if k not in filled and not k.startswith("__"))
        return "\0".join(f"{name}={self.describe(values[name])}" for name in constants)

    def _is_users(self, value: Any) -> bool:
        if isinstance(value, types.FunctionType) and hasattr(value, "__wrapped__"):
            # A wrapper borrows its module's name, so only its file tells.
            return not _is_of_library(value.__code__.co_filename)
        module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        package = str(module).partition(".")[0]
        if package in (self._package, "loglin_jax"):
            return package == self._package
        try:
            return not _is_of_library(inspect.getfile(value))
        except (TypeError, OSError):  # built in
            return False


def _is_of_library(file: str) -> bool:
    """Returns whether a file is Python's or an installed package's, in any environment."""
    is_installed = {"site-packages", "dist-packages"}.intersection(Path(file).parts)
    return bool(is_installed) or file.startswith((sysconfig.get_path("stdlib"), "<frozen"))


def _digest(content: str | bytes) -> str:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()


def _source(code: types.CodeType | None) -> str:
    # Two functions that differ only in a default have equal code objects, but other sources.
    return _source_of_object(id(code), code)


@functools.cache  # so that it stays the source of the code that runs, if the file is edited
def _source_of_object(identity: int, code: types.CodeType | None) -> str:
    try:
        return inspect.getsource(code) if code else ""
    except OSError:  # typed at a prompt
        return ""


def _bytecode(code: types.CodeType) -> str:
    constants = [
        _bytecode(x) if inspect.iscode(x) else sorted(map(repr, x)) if type(x) is frozenset else x
        for x in code.co_consts
    ]
    return re.sub(r"0x\w+", "", repr((code.co_code.hex(), code.co_names, constants)))


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)


def _imported(code: types.CodeType) -> list[str]:
    """Returns the modules that the code imports as it runs."""
    return [x.argval for x in dis.get_instructions(code) if x.opname == "IMPORT_NAME"]


def _module_file(name: str) -> str:
    """Returns a digest of a user's module, or just the name of an installed one."""
    with contextlib.suppress(ImportError, ValueError, OSError, AttributeError, TypeError):
        origin = importlib.util.find_spec(name).origin  # type: ignore[union-attr]
        if origin and not (_is_of_library(origin) or name.startswith("loglin_jax")):
            return _digest(Path(origin).read_text("utf-8"))
    return name


def _written(code: types.CodeType) -> set[str]:
    """Returns the globals, attributes and containers that code other than a constructor changes."""
    if code.co_name in ("__init__", "__post_init__", "<lambda>"):
        return set()
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(_source(code)))))
    except SyntaxError:
        return set()
    targets = [n for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)]
    holders = [
        n.value for n in nodes if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store)
    ]
    holders += [n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in _MUTATORS]
    names = {getattr(n, "attr", None) or getattr(n, "id", "") for n in [*targets, *holders]}
    declared = {k for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for k in n.names}
    return (names - set(code.co_varnames)) | declared
