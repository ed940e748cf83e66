"""Parses the `loglin` command, prints its help, and turns errors into exit statuses."""

import os
import re
import sys
import textwrap
import warnings
from collections.abc import Sequence

from absl import flags

from loglin_jax.runtime.errors import InputError, suggest

from .cli import COMMANDS, Changes, check_outputs, define_flags
from .config_files import import_functions
from .process import show_warning

HELP_FLAGS = {"--help", "-help", "-h", "--helpshort", "--helpfull"}


def run(arguments: Sequence[str]) -> int:
    """Runs one command. Bad input gives status 2, and any other failure 1."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            status = _dispatch(list(arguments))
        sys.stdout.flush()
        return status
    except (InputError, flags.Error) as error:
        return _fail(str(error), 2)
    except RecursionError:
        return _fail("A config, or another file, is nested too deeply. Flatten it.", 2)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, FloatingPointError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("Interrupted. The same command carries on.", 130)


def _dispatch(arguments: list[str]) -> int:
    if not arguments or arguments[0] in HELP_FLAGS | {"help"}:
        print(_overview(), file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    name, *rest = arguments
    if name not in COMMANDS:
        raise InputError(f"{name} is not a command. {suggest(name, COMMANDS)}")
    command = COMMANDS[name]
    given, every_flag = flags.FlagValues(), define_flags(command.several_models)
    for flag in command.required + command.optional:
        given[flag] = every_flag[flag]
    if HELP_FLAGS & set(rest):
        print(_help(name, given))
        return 0

    flag_files = [x.partition("=")[2] for x in rest if re.match("--?flagfile=", x)]
    rest = _with_flag_files(rest)
    changes = _take_changes(rest) if command.takes_changes else {}
    try:
        rest = [re.sub(r"^--[a-z-]+", _with_underscores, argument) for argument in rest]
        stray = given(["loglin", *rest])[1:]
    except flags.UnrecognizedFlagError as error:
        advice = suggest(f"--{error.flagname}", (f"--{flag}" for flag in given))
        if command.takes_changes and "." in error.flagname:
            advice = f"Did you mean --config.{error.flagname}?"
        raise InputError(f"{name} has no flag --{error.flagname}. {advice}") from None
    example = f"For example: loglin {name} {command.example}"
    if stray and "what" in given and not given.what:
        given["what"].parse(stray.pop(0))
    if stray:
        raise InputError(f"{stray[0]} has no flag before it. {example}")
    for flag in given:
        several = isinstance(given[flag], flags.MultiFlag) and (flag != "config" or name == "sweep")
        if given[flag].present > 1 and not (several or given[flag].boolean):
            raise InputError(f"--{flag} is given twice, and {name} takes one. Drop the other.")
    for flag in command.required:
        if not given[flag].value:
            needed = "a folder or a study's name" if flag == "what" else f"--{flag}"
            raise InputError(f"{name} needs {needed}. {example}")
    check_outputs(given, flag_files)
    if "functions" in given:
        for module in given.functions or ():
            import_functions(module)
    return command.run(given, changes)


def _with_flag_files(arguments: list[str]) -> list[str]:
    try:
        expanded = flags.FlagValues().read_flags_from_files(arguments)
    except flags.CantOpenFlagFileError as error:
        raise InputError(
            f"A --flagfile cannot be opened: {str(error).rpartition('] ')[2]}."
        ) from None
    except UnicodeError:
        raise InputError("A --flagfile is not text. Give one flag on each line.") from None
    return [
        argument.removeprefix("\ufeff")
        for argument in expanded
        if not argument.startswith("\ufeff#")
    ]


def _with_underscores(flag: re.Match[str]) -> str:
    return "--" + flag[0][2:].replace("-", "_")


def _take_changes(arguments: list[str]) -> Changes:
    """Removes the `--config.KEY=VALUE` arguments. The config's own types then convert them."""
    changes = {}
    while flag := next((a for a in arguments if a.startswith("--config.")), None):
        place = arguments.index(flag)
        key, equals, value = arguments.pop(place).removeprefix("--config.").partition("=")
        if not equals:
            if place == len(arguments) or arguments[place].startswith("--"):
                raise InputError(f"{flag} has no value. Write {flag}=VALUE.")
            value = arguments.pop(place)
        if key in changes and key in ("data.train", "data.valid", "data.test"):
            raise InputError(f"""Give several files as one list: --config.{key}='["a", "b"]'""")
        if key in changes:
            raise InputError(f"--config.{key} is given twice, and takes one value. Drop the other.")
        changes[key] = value
    return changes


def _overview() -> str:
    lines = [f"  {name:11}{command.run.__doc__}" for name, command in COMMANDS.items()]
    closing = "loglin COMMAND --help shows a command's flags and an example."
    return "\n".join(["usage: loglin COMMAND [FLAGS]", "", *lines, "", closing])


def _help(name: str, given: flags.FlagValues) -> str:
    command = COMMANDS[name]
    lines = [f"usage: loglin {name} [FLAGS]", "", str(command.run.__doc__), ""]
    width = max(map(len, given)) + 2
    for flag in given:
        default = given[flag].default_unparsed
        note = (
            "Required." if flag in command.required else f"Default: {default}." if default else ""
        )
        purpose = given[flag].help.partition(";\n")[0]  # absl appends to that of repeatable flags
        text = f"  --{flag:{width}}{purpose} {note}"
        lines.append(textwrap.fill(text, 96, subsequent_indent=" " * (width + 4)))
    if command.takes_changes and "config" not in given:
        lines.append("  --config.KEY=VALUE changes a key of the model's config.")
    return "\n".join([*lines, "", "Example:", f"  loglin {name} {command.example}"])


def _fail(message: str, status: int) -> int:
    print(f"loglin: {message}", file=sys.stderr)
    return status
