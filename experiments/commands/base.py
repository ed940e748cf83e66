"""What all commands share."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable
from typing import Any

from absl import flags

from loglin_jax.errors import InputError

Given = flags.FlagValues
# The `--config.KEY=VALUE` arguments.
Changes = dict[str, str]


@dataclasses.dataclass(frozen=True)
class Command:
    run: Callable[[Given, Changes], int]
    required: tuple[str, ...]
    optional: tuple[str, ...]
    example: str
    takes_changes: bool = False


COMMANDS: dict[str, Command] = {}


def command(
    name: str, required: str, optional: str, example: str, takes_changes: bool = False
) -> Callable[[Callable[[Given, Changes], int]], None]:
    """Lists the function as a command with these flags. Its docstring is the help."""

    def register(run: Callable[[Given, Changes], int]) -> None:
        named = tuple(required.split()), tuple(optional.split())
        COMMANDS[name] = Command(run, *named, example, takes_changes or "config" in named[1])

    return register


def show(given: Given, value: Any, text: str) -> None:
    print(as_json(value) if given.json else text)


def as_json(value: Any) -> str:
    return json.dumps(_plain(value), ensure_ascii=False)


def _plain(value: Any) -> Any:
    """Named tuples become objects."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def refuse_overwriting(output: str | None, inputs: Iterable[str | None]) -> None:
    for path in filter(None, inputs):
        if output and all(map(os.path.exists, (path, output))) and os.path.samefile(path, output):
            raise InputError(f"{output} is an input of this command. Write to another file.")
