"""Defines what all commands share."""

import csv
import dataclasses
import json
import os
from collections.abc import Callable, Iterable
from typing import Any

from absl import flags

import loglin_jax
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.reading import as_paths
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import refuse_overwriting

Given = flags.FlagValues
# The `--config.KEY=VALUE` arguments.
Changes = dict[str, str]
LAYOUT = "encoding format column group"  # the flags that say how to read --text
INPUTS = "model", "text", "nbest", "references", "dev_nbest", "dev_references", "symbols"
OUTPUTS = "output", "html", "arpa", "weights", "vectors"


@dataclasses.dataclass(frozen=True)
class Command:
    run: Callable[[Given, Changes], int]
    required: tuple[str, ...]
    optional: tuple[str, ...]
    example: str
    takes_changes: bool = False
    several_models: bool = False


COMMANDS: dict[str, Command] = {}


def command(
    name: str,
    required: str,
    optional: str,
    example: str,
    takes_changes: bool = False,
    several_models: bool = False,
) -> Callable[[Callable[[Given, Changes], int]], None]:
    """Lists the function as a command with these flags. Its docstring is the help."""

    def register(run: Callable[[Given, Changes], int]) -> None:
        named = tuple(required.split()), tuple(optional.split())
        COMMANDS[name] = Command(
            run, *named, example, takes_changes or "config" in named[1], several_models
        )

    return register


def show(given: Given, value: Any, text: str) -> None:
    print(as_json(value) if given.json else text)


def as_json(value: Any) -> str:
    """Returns the value as JSON, in which a dataclass is an object and infinity is null."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=vars)
    except ValueError:
        return as_json(json.loads(json.dumps(value, default=vars), parse_constant=lambda _: None))


def layout_options(given: Given) -> dict[str, Any]:
    return {name: given[name].value for name in LAYOUT.split()}


def layout_of(given: Given) -> Layout:
    return Layout(**layout_options(given))


def listed(values: list[str] | None) -> list[str] | None:
    """Returns the values of a flag that may be repeated, and may hold several between commas."""
    return values and [cell.strip() for row in csv.reader(values) for cell in row if cell.strip()]


def model_of(given: Given) -> "loglin_jax.Model":
    """Returns the --model, unless an output would go over one of the files behind it."""
    model = loglin_jax.load(given.model, given.encoding)
    check_outputs(given, model.inputs())
    return model


def check_outputs(given: Given, indirect: Iterable[str] = ()) -> None:
    """Refuses an output that is another output, is named by an input's flag, or is `indirect`."""
    inputs = [*indirect, *_paths(given, INPUTS)]
    outputs = [path for path in _paths(given, OUTPUTS) if path != "-"]
    for output in outputs:
        if list(map(os.path.realpath, outputs)).count(os.path.realpath(output)) > 1:
            raise InputError(f"{output} is given twice, and would be lost. Write to another file.")
        refuse_overwriting(output, inputs)


def _paths(given: Given, names: Iterable[str]) -> list[str]:
    return [path for name in names if name in given for path in as_paths(given[name].value or ())]
