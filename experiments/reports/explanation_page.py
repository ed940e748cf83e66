"""Writes a page that colours a text by surprisal, and shows each word's features."""

import collections
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from loglin_jax.formats.markers import EOS, UNK
from loglin_jax.inference.unknown_words import IMPOSSIBLE
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import text_writer
from loglin_jax.text import mismatches
from loglin_jax.text.words import refuse_empty

from .pages import render

if TYPE_CHECKING:
    from loglin_jax.inference.explanation import Explanation
    from loglin_jax.models.model import Model

MAX_WORDS = 5000


def write_page(
    path: str,
    model: "Model",
    texts: Mapping[str, Iterable[str]],
    marked: bool,
    one_text: bool,
    allow_unknown: bool,
) -> None:
    """Writes the page. `marked` says that the lines are sentences, with `<s>` and `</s>`."""
    from loglin_jax.inference.scoring import check_one_text

    check_one_text(one_text, marked)
    lines: list[list[dict[str, Any]]] = []
    for sentences in _read(model, texts):
        state = start = model.begin(bos=marked)
        for words in sentences:
            lines.append([])
            state = state if one_text else start
            for word in [*words, EOS] if marked else words:
                found = model.explain(state, word if word in model else UNK)
                lines[-1].append(_shown(found) | {"word": word, "unknown": word not in model})
                state = state.after(model.lm, model.vocabulary.number([word]).tolist())
    scored = [token for line in lines for token in line]
    if not allow_unknown:
        unknown = collections.Counter(token["word"] for token in scored if token["unknown"])
        size = sum(token["word"] != EOS for token in scored)
        mismatches.check_known(unknown, size, model, next(iter(texts)), "--allow_unknown")
    # As in `eval`, a model with no <unk> has the perplexity of the words that it knows.
    log_probs = [token["ln_prob"] for token in scored if token["ln_prob"] > IMPOSSIBLE]
    perplexity = math.exp(-sum(log_probs) / len(log_probs)) if log_probs else math.inf
    page = render("explanation.html", name=", ".join(texts), lines=lines, perplexity=perplexity)
    with text_writer(path) as file:
        file.write(page)


def _shown(found: "Explanation") -> dict[str, Any]:
    parts = [
        vars(part) | {"explanation": part.explanation and _shown(part.explanation)}
        for part in found.parts
    ]
    rows = [list(vars(feature).values()) for feature in found.features]
    return vars(found) | {"features": rows, "parts": parts}


def _read(model: "Model", texts: Mapping[str, Iterable[str]]) -> list[list[list[str]]]:
    files: list[list[list[str]]] = []
    size = 0
    for name, lines in texts.items():
        files.append([])
        for words in filter(None, model.lm.sentences(lines, name)):
            files[-1].append(words)
            if (size := size + len(words)) > MAX_WORDS:
                raise InputError(
                    f"{name} is too long: a page explains up to {MAX_WORDS:,} words. "
                    "Give a part of it, or use `loglin score --words`."
                )
        if not files[-1]:
            refuse_empty(name, is_all=len(files) == len(texts) and not size)
    return list(filter(None, files))
