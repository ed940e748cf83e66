"""Scores another text with every run of a sweep, and with Kneser-Ney beside each."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import loglin_jax
from loglin_jax.formats.layouts import Layout
from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.runtime.errors import InputError, warn
from loglin_jax.runtime.files import PathLike
from loglin_jax.settings.config import Baseline, Paths
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.words import Words, number_words

from ..reports.reporting import write_report
from ..runs import locating, ownership, run_files, run_store
from ..runs.runner import Runner
from ..runs.sweep_folder import Entry, SweepFolder


def evaluate(
    workdir: PathLike,
    text: Paths,
    name: str | None = None,
    *,
    data: Sequence[PathLike] = (),
    allow_unknown: bool = False,
    progress: bool = False,
    **layout: Any,
) -> list[dict[str, Any]]:
    """Adds the column `NAME_perplexity` to the report, and returns the rows of `results.csv`."""
    from loglin_jax.models.function_record import called_functions

    folder, runner = SweepFolder.open(Path(workdir)), Runner(progress)
    ownership.refuse_foreign_report(folder.path)
    sources = [(path, list(lines)) for path, lines in Layout(**layout).sources(text)]
    name = name or Path(sources[0][0]).name.partition(".")[0]
    if not re.fullmatch(r"\w+", name) or re.fullmatch(r"train|valid|test|kneser_ney\w*", name):
        raise InputError(f"The column cannot be named {name}. Give --name a word of your own.")
    # Whatever the tokenisers, this says whether it is the same text.
    checksum = number_words(sources, Tokenizer()).checksum()
    folder.locate(data)
    with ownership.locked(folder.path):
        todo = []
        for entry in filter(lambda entry: entry.result, folder.entries):
            stored = run_store.read_evaluations(folder.path / entry.folder).get(name)
            if stored and stored["checksum"] != checksum:
                raise InputError(f"{name} is already another text's name. Give another --name.")
            called_functions(entry.config)  # a missing one is refused before any work
            if not (stored and stored["kneser_ney"]):
                todo.append(entry)
        baselines: dict[object, dict[str, Any] | None] = {}
        for number, entry in enumerate(sorted(todo, key=lambda e: repr(e.config.data)), 1):
            runner.say(f"[{number}/{len(todo)}] {folder.label(entry)}")
            path = folder.path / entry.folder
            lm = loglin_jax.load(path / run_files.MODEL).lm
            words = lm.words_of(sources, allow_unknown)
            key = entry.config.data, entry.config.reg.center, entry.config.features.order
            if key not in baselines:
                baselines[key] = _kneser_ney(entry, path, runner, words)
            found = _figures(lm, words)
            found |= {"kneser_ney": baselines[key], "checksum": checksum}
            others = run_store.read_evaluations(path)
            run_store.write_evaluations(path, others | {name: found})
        return write_report(folder)


def _kneser_ney(entry: Entry, path: Path, runner: Runner, words: Words) -> dict[str, Any] | None:
    """Returns Kneser-Ney's figures, or None if the training text, which that needs, is gone."""
    from loglin_jax.models.baselines import Counts
    from loglin_jax.training.trainers.text import count_needed_ngrams

    assert entry.result
    try:
        config = locating.refuse_missing(entry.config, path.parent)
        now = runner.corpus(config).checksums
        if run_files.changed({name: entry.result.checksums[name] for name in now}, now):
            raise InputError("The sweep's texts have changed. Say where the old are with --data.")
    except InputError as error:
        warn(f"Kneser-Ney is left out. {error}")
        return None
    corpus = runner.seen_by_model(config)
    tokens = corpus.vocabulary.encode(words)
    counts = count_needed_ngrams(
        entry.config, dataclasses.replace(corpus, validation=tokens, test=None)
    )
    if not isinstance(counts, Counts):
        return dataclasses.asdict(
            Evaluation.of(counts.held_out_log_probs[0], tokens, corpus.tokenizer)
        )
    return _figures(counts.model(Baseline("kneser_ney"))[0], words)


def _figures(model: LanguageModel, words: Words) -> dict[str, Any]:
    tokens = model.vocabulary.encode(words)
    return dataclasses.asdict(Evaluation.of(model.text_log_probs(tokens), tokens, model.tokenizer))
