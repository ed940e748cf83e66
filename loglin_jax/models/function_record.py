"""Records the user's functions that a model calls, so that a change to one is noticed."""

import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from loglin_jax.features.templates.labelling import Labeller, Labels
from loglin_jax.formats.markers import BOS
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings import fingerprints, registry
from loglin_jax.settings.config import ENCODERS, Config
from loglin_jax.settings.templates import Template
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import UNK_ID

PROBES = 200


class FunctionRecord(NamedTuple):
    checksums: dict[str, str]  # of their code
    answers: dict[str, list[float]]  # by key, on made-up histories: these also cover files

    @classmethod
    def of(cls, config: Config, words: Sequence[str]) -> "FunctionRecord":
        answers = {key: list(_answers(x, words)) for key, x in called_functions(config).items()}
        if _has_user_encoder(config):
            from loglin_jax.models import named_encoders  # it imports JAX

            answers["dense.encoder"] = named_encoders.answers(config.dense)
        return cls(registry.checksums(config), answers)

    def check(self, config: Config, words: Sequence[str], path: object) -> None:
        """Refuses if a function that scoring calls has changed. The others' answers are stored."""
        called = {key: (x.kind, x.name) for key, x in called_functions(config).items()}
        if _has_user_encoder(config):
            called["dense.encoder"] = "encoder", config.dense.encoder
        now = self.of(config, words).answers if called else {}
        for key, (kind, name) in called.items():
            before = self.answers.get(key)
            if before and not np.allclose(before, now[key], 1e-4, 1e-6):
                raise InputError(
                    f"{_edited(name, path)}: it gives other answers. Restore it, or train again."
                )
            self._check_code(kind, name, path)

    def check_features(self, path: object) -> None:
        """Checks every feature function, since adapting asks them all about the new text."""
        for kind, _, name in (key.partition(" ") for key in self.checksums):
            if kind == "function":
                self._check_code(kind, name, path)

    def _check_code(self, kind: str, name: str, path: object) -> None:
        both = self.checksums.get(f"{kind} {name}"), registry.find(kind, name).checksum()
        if not fingerprints.agree(*both):
            raise InputError(
                f"{_edited(name, path)}. Restore it, or train again. "
                + fingerprints.how_to_accept(*both)
            )


def _edited(name: str, path: object) -> str:
    return f"{name} has been edited since {path} was trained, or what it uses has"


def _has_user_encoder(config: Config) -> bool:
    return config.has_dense() and not config.mixture and config.dense.encoder not in ENCODERS


class _Called(NamedTuple):
    kind: str
    name: str
    window: int
    ask: Callable[[tuple[str, ...], str], Labels]  # of a history and a word


def called_functions(config: Config) -> dict[str, _Called]:
    def of_template(template: Template) -> _Called:
        ask = Labeller.named(str(template.history or template.function))
        inputs = 1 if template.history else 2
        return _Called("function", ask.name, template.window, lambda *both: ask(*both[:inputs]))

    def cut(history: tuple[str, ...], word: str) -> Labels:
        return {" ".join(Tokenizer.of(config.data)(f"{' '.join(history)}, {word.title()}.")): 1}

    templates = {} if config.baseline.name or config.mixture else config.features.templates
    called = {name: of_template(t) for name, t in templates.items() if t.history or t.function}
    if config.data.tokenizer in registry.names("tokenizer"):
        called["data.tokenizer"] = _Called("tokenizer", config.data.tokenizer, 5, cut)
    return called


def _answers(called: _Called, words: Sequence[str]) -> Iterator[float]:
    """Yields a number for each probe, which depends on the labels that fire and their values."""
    draw = random.Random(0).random  # Python promises the same numbers in every version
    for _ in range(PROBES):
        # Words are listed commonest first, so these follow Zipf's law. The last is predicted.
        count = 1 + int(draw() * min(2 * called.window, 50))
        *recent, word = (words[UNK_ID + int(len(words) ** draw()) - 1] for _ in range(count))
        history = (BOS, *recent)[-called.window :]
        try:
            labels = called.ask(history, word)
        except InputError:  # no real text need ever ask it this
            labels = {}
        yield sum(x * (1 + zlib.crc32(label.encode()) / 2**32) for label, x in labels.items())
