"""Registers users' functions, such as features, penalties and encoders, for configs to name."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, overload

from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings import fingerprints
from loglin_jax.settings.config import (
    BUILT_IN_OPTIMIZERS,
    ENCODERS,
    STRUCTURED_PENALTIES,
    TOKENIZERS,
    Config,
)

Function = TypeVar("Function", bound=Callable[..., Any])


class Registered(NamedTuple):
    function: Callable[..., Any]
    prox: Callable[..., Any] | None = None  # a penalty's proximal step
    init: Callable[..., Any] | None = None  # what makes an encoder's parameters

    def checksum(self) -> str:
        return fingerprints.checksum(*filter(None, self))


# By kind and name, as in "penalty huber". A feature function's kind is "function".
REGISTERED: dict[str, Registered] = {}
_BUILT_IN = {
    "penalty": STRUCTURED_PENALTIES,
    "optimizer": BUILT_IN_OPTIMIZERS,
    "tokenizer": TOKENIZERS,
    "encoder": ENCODERS,
}
_INPUTS = {
    "penalty": "weights, features",
    "optimizer": "steps",
    "loss": "log_probs",
    "encoder": "params, history",
}


def feature(function: Function) -> Function:
    """Lets templates use a function by its name. `docs/features.md` says what it may return."""
    return _register("function", function)


@overload
def penalty(function: Function, *, prox: Callable[..., Any] | None = None) -> Function: ...
@overload
def penalty(*, prox: Callable[..., Any] | None = None) -> Callable[[Function], Function]: ...
def penalty(function: Any = None, *, prox: Callable[..., Any] | None = None) -> Any:
    """Lets `reg.name` name a function (weights, features, **args) → a cost, added to L1 and L2.

    If the cost has corners, give `prox`: (weights, features, step, **args) → the point z that
    minimises step · cost(z) + ½ ‖z − weights‖².
    """
    if function is None:
        return functools.partial(penalty, prox=prox)
    return _register("penalty", function, prox=prox)


def optimizer(function: Function) -> Function:
    """Lets `optim.name` name a function (steps, **args) → any optax transformation."""
    return _register("optimizer", function)


def loss(function: Function) -> Function:
    """Lets `loss.name` name a function (log_probs, **args) → each token's loss."""
    return _register("loss", function)


def tokenizer(function: Function) -> Function:
    """Lets `data.tokenizer` name a function from a line of text to a list of its words."""
    return _register("tokenizer", function)


def encoder(function: None = None, *, init: Any = None) -> Callable[[Function], Function]:
    """Lets `dense.encoder` name a function (params, history) → g(h), a row for each place.

    `init` makes its params: (key, size, window, **args) → any pytree of arrays.
    """
    if function is not None or not callable(init):
        raise InputError("An encoder needs its parameters. Write @loglin_jax.encoder(init=f).")
    return functools.partial(_register, "encoder", init=init)


def _register(kind: str, function: Function, **companions: Any) -> Function:
    if not (callable(function) and hasattr(function, "__name__")):
        raise InputError(f"{function!r:.40} is not a function. Put the decorator above a def.")
    if function.__name__ in _BUILT_IN.get(kind, ()):
        raise InputError(f"The {kind} {function.__name__} is built in. Give yours another name.")
    REGISTERED[f"{kind} {function.__name__}"] = Registered(function, **companions)
    return function


def names(kind: str) -> list[str]:
    return [key.partition(" ")[2] for key in REGISTERED if key.startswith(f"{kind} ")]


def how_to_supply(kind: str) -> str:
    decorator = "feature" if kind == "function" else kind
    return f"Mark it with @loglin_jax.{decorator}, and name its module with --functions."


def find(kind: str, name: str, built_in: Iterable[str] = ()) -> Registered:
    if f"{kind} {name}" not in REGISTERED:
        known = [*built_in, *names(kind)]
        advice = [suggest(name, known, cutoff=0.6 if len(known) < 9 else 0)] if known else []
        # A suggested name goes first, since a typo is the likelier cause.
        advice.insert(int("?" in "".join(advice)), f"Is it your own? {how_to_supply(kind)}")
        raise InputError(f"The {kind} {name} is missing. {' '.join(advice)}")
    return REGISTERED[f"{kind} {name}"]


def checksums(config: Config) -> dict[str, str]:
    """Returns the checksum of each registered function that the config uses."""
    if config.mixture:
        return {k: x for part in config.parts.values() for k, x in checksums(part).items()}
    templates = config.features.templates.values()
    named = config.attributes().union(*((t.history, t.function) for t in templates))
    used = {f"function {name}" for name in named}
    used |= {f"penalty {config.reg.name}", f"optimizer {config.optim.name}"}
    used |= {f"loss {config.loss.name}"}
    if config.has_dense():
        used |= {f"encoder {config.dense.encoder}", f"optimizer {config.dense.optim.name}"}
    used = {f"tokenizer {config.data.tokenizer}", *(() if config.baseline.name else used)}
    return {key: REGISTERED[key].checksum() for key in sorted(used & REGISTERED.keys())}


@dataclasses.dataclass(frozen=True)
class Bound:
    """Holds a function with its keyword arguments. Equal ones may share a compilation."""

    label: str  # as in "penalty huber"
    function: Callable[..., Any]
    arguments: tuple[tuple[str, Any], ...]
    checksum: str = ""  # so that a compilation is not reused once a constant has changed

    def __call__(self, *inputs: Any, **changes: Any) -> Any:
        try:
            return self.function(*inputs, **dict(self.arguments) | changes)
        except InputError:
            raise
        except Exception as error:  # the user's own code
            cause = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")
            raise InputError(f"The {self.label} failed ({cause}). Mend it there.") from error


def bind(
    label: str, function: Callable[..., Any], inputs: int, section: str, args: Mapping[str, Any]
) -> Bound:
    """Checks the config's `args` against the parameters that follow the function's `inputs`."""
    parameters = list(inspect.signature(function).parameters.values())
    for parameter in parameters[:inputs] if label in REGISTERED else ():
        if parameter.default not in (parameter.empty, None) and parameter.name != "steps":
            raise InputError(
                f"The {label} would get an input as its {parameter.name}. Let its arguments start "
                f"with {_INPUTS[label.split()[0]]}."
            )
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    keywords = {
        p.name: p for p in parameters[inputs:] if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }
    converted = dict(args)
    for name, value in args.items():
        if name not in keywords and not takes_any:
            advice = suggest(name, keywords) if keywords else f"Drop {section}.args.{name}."
            raise InputError(f"The {label} has no argument {name}. {advice}")
        if name in keywords and isinstance(keywords[name].default, float):
            if not isinstance(value, int | float):
                raise InputError(f"{section}.args.{name} must be a number, not {value!r}.")
            converted[name] = float(value)  # a config keeps 1.0 as 1
    for name, parameter in keywords.items():
        if parameter.default is parameter.empty and name not in args:
            raise InputError(f"The {label} needs {name}. Set {section}.args.{name}.")
    checksum = REGISTERED[label].checksum() if label in REGISTERED else ""
    return Bound(label, function, tuple(converted.items()), checksum)
