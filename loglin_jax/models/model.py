"""Defines a trained model as users meet it, with a method for each thing that can be asked."""

import dataclasses
import itertools
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from loglin_jax.features.spans import Span
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.markers import UNK
from loglin_jax.formats.nbest import NbestList, checked, read_nbest
from loglin_jax.inference import (
    comparison,
    decoding,
    explanation,
    generation,
    inspection,
    prediction,
    scoring,
)
from loglin_jax.inference.evaluation import Evaluation, evaluate
from loglin_jax.inference.inspection import Feature
from loglin_jax.inference.state import State, one_word, state_of
from loglin_jax.models import approximation, arpa, model_file
from loglin_jax.models.cache_model import NOT_LOG_LINEAR, CacheModel
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.mixture import Mixture
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike, refuse_overwriting, text_writer
from loglin_jax.runtime.tabular import Rows
from loglin_jax.settings.config import Config, Paths
from loglin_jax.text import named_corpora
from loglin_jax.text.vocabulary import UNK_ID, Vocabulary
from loglin_jax.text.words import checked_lines, sources_of

if TYPE_CHECKING:  # these import JAX and numba, which n-gram scoring need not wait for
    from loglin_jax.core.params import Params
    from loglin_jax.inference.rescoring import Nbest
    from loglin_jax.models.template_model import TemplateModel

Kind: TypeAlias = "NgramModel | TemplateModel | CacheModel | Mixture"
FEATURES_AT_ONCE = 1 << 17


class Part(NamedTuple):
    """Holds one of the models in a mixture."""

    name: str
    weight: float
    model: "Model"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Answers questions about text. Get one from `train`, `load` or `mix`; see `docs/python.md`.

    Text is cut into words as the training text was. A `context` is text that starts a sentence,
    or a state. `bos=False` leaves out the `<s>` before a text, and `eos=False` the `</s>` after it.
    """

    config: Config
    lm: Kind  # what gives the probabilities; not public
    functions: FunctionRecord
    parts: tuple[Part, ...] = ()  # if it is a mixture
    source: str | None = None  # the file that it was loaded from
    made_from: tuple[str, ...] = ()  # the files behind it that its config does not name

    def __repr__(self) -> str:
        size = f"{len(self.parts)} parts" if self.parts else f"{len(self.weights):,} weights"
        return f"<Model of {len(self.vocabulary):,} words and {size}>"

    def __contains__(self, word: object) -> bool:
        return word in self.lm

    def with_lm(self, lm: Any) -> "Model":
        """Returns a copy whose probabilities come from `lm`. Not public."""
        return dataclasses.replace(self, lm=lm)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.lm.vocabulary

    @property
    def weights(self) -> np.ndarray:
        """Returns the weights, read-only. `with_weights` makes a model with others."""
        return np.asarray(np.ascontiguousarray(self.log_linear.weights).data.toreadonly())

    @property
    def spans(self) -> list[Span]:
        """Returns where each template's weights lie. Not public."""
        return self.log_linear.index.spans

    @property
    def params(self) -> "Params":
        """Returns a copy of the weights, as a task takes them."""
        import jax

        dense: Any = self.log_linear.dense
        held = {"sparse": self.weights} | ({"dense": dense.params} if dense else {})
        return jax.tree.map(jax.numpy.array, held)

    @property
    def vectors(self) -> np.ndarray:
        """Returns a copy of the dense term's vector for each of `vocabulary.words`."""
        if not (dense := self.log_linear.dense):
            raise InputError("This model has no word vectors. Train it with a dense.size.")
        return np.array(dense.vectors)

    @property
    def log_linear(self) -> "NgramModel | TemplateModel":
        """Returns the language model that has the weights. Not public."""
        return self.lm.log_linear

    def unmixed(self, prefix: str = "") -> "list[tuple[str, Model]]":
        """Returns itself, or else its parts, each with a prefix such as `2/`. Not public."""
        if not self.parts:
            return [(prefix, self)]
        numbered = enumerate(self.parts, 1)
        return [x for k, part in numbered for x in part.model.unmixed(f"{prefix}{k}/")]

    def inputs(self) -> list[str]:
        """Returns the files that it was made from, over which no output may go. Not public."""
        files = self.config.files()
        files += [*named_corpora.local_files(self.config.data.name), *self.made_from]
        if self.source:
            files.append(self.source)
        return files + [path for part in self.parts for path in part.model.inputs()]

    def with_weights(self, weights: ArrayLike) -> "Model":
        """Returns a model with the same features and these weights, exactly normalised."""
        checked = checked_weights(weights, len(self.weights))
        return self.with_lm(self.lm.with_weights(checked))  # type: ignore[union-attr]

    def tokenize(self, text: str) -> list[str]:
        return self.lm.tokenize(text)

    def evaluate(
        self,
        text: Paths = (),
        *,
        sentences: Iterable[str] | None = None,
        allow_unknown: bool = False,
        **layout: Any,
    ) -> Evaluation:
        """Returns the perplexity of one file or several, or of `sentences` in memory.

        `layout` is the files' `encoding`, `format`, `column` and `group`.
        """
        return evaluate(self.lm, sources_of(text, sentences, Layout(**layout)), allow_unknown)

    def compare(
        self,
        other: "Model",
        text: Paths = (),
        *,
        sentences: Iterable[str] | None = None,
        top: int | None = 10,
        allow_unknown: bool = False,
        **layout: Any,
    ) -> comparison.Comparison:
        """Returns how it differs from another model on a text, and the `top` words that do."""
        _check_counts(top=top)
        both = [self.lm, other.lm]
        sources = [
            (name, list(lines)) for name, lines in sources_of(text, sentences, Layout(**layout))
        ]
        return comparison.compare(both, sources, top, allow_unknown)

    def score(self, sentence: str, bos: bool = True, eos: bool = True) -> float:
        """Returns log₁₀ p of one sentence."""
        return float(self.score_batch([sentence], bos, eos)[0])

    def full_scores(
        self, sentence: str, bos: bool = True, eos: bool = True
    ) -> Rows[scoring.WordScore]:
        """Returns the score of each of the sentence's words, and of `</s>`."""
        return Rows(next(self.score_stream([sentence], bos, eos)))

    def score_batch(
        self, lines: Iterable[str], bos: bool = True, eos: bool = True, *, one_text: bool = False
    ) -> np.ndarray:
        """Returns log₁₀ p of each line. Each starts afresh, unless they are `one_text`."""
        blocks = scoring.score_lines(
            self.lm, checked_lines(lines), bos=bos, eos=eos, one_text=one_text
        )
        return scoring.totals(blocks)

    def score_stream(
        self, lines: Iterable[str], bos: bool = True, eos: bool = True, *, one_text: bool = False
    ) -> Iterator[list[scoring.WordScore]]:
        """Yields `full_scores` of each line, reading only a few blocks of them ahead."""
        sentences = self.lm.sentences(lines)
        blocks = scoring.score_sentences(self.lm, sentences, bos=bos, eos=eos, one_text=one_text)
        return itertools.chain.from_iterable(block.by_word() for block in blocks)

    def begin(self, context: str = "", bos: bool = True) -> State:
        """Returns the state at the start of a sentence, or after these first words of one."""
        return state_of(self.lm, context, bos)

    def advance(self, state: State, word: str) -> tuple[float, State]:
        """Returns log₁₀ p(word | state), and the state after it. `</s>` ends a sentence."""
        return decoding.advance(self.lm, state, word)

    def advance_batch(
        self, states: Iterable[State], words: Iterable[str]
    ) -> tuple[np.ndarray, list[State]]:
        """Advances each state by its word. Returns an array of log₁₀ p, and a list of states."""
        return decoding.advance_batch(self.lm, states, words)

    def distribution(self, context: str | State = "") -> np.ndarray:
        """Returns the probability that each of `vocabulary.words` comes next."""
        return np.exp(self.lm.next_log_probs(state_of(self.lm, context).before_next(self.lm)))

    def predict(
        self,
        context: str | State = "",
        *,
        top: int | None = 10,
        candidates: Sequence[str] | None = None,
        after: str | None = None,
        eos: bool = True,
    ) -> Rows[prediction.Prediction]:
        """Returns the `top` next words, or all the `candidates`, best first.

        With the text `after` the blank, they are ranked by the whole sentence.
        """
        _check_counts(top=top)
        top = top if candidates is None else None
        state = state_of(self.lm, context)
        return Rows(prediction.predict(self.lm, state, candidates, after, eos, top))

    def explain(
        self, context: str | State, word: str, *, instead_of: str | None = None
    ) -> explanation.Explanation:
        """Returns the features that fire for `word`, or those that set it apart from another."""
        state, word = state_of(self.lm, context), one_word(self.lm, word)
        rival = None if instead_of is None else one_word(self.lm, instead_of)
        if found := self._explain(state, word, rival):
            return found
        raise InputError(NOT_LOG_LINEAR)

    def _explain(
        self, state: State, word: str, rival: str | None
    ) -> explanation.Explanation | None:
        """Returns the explanation, or None if the model has neither features nor parts."""
        tokens = state.before_next(self.lm)
        if not self.parts:
            factors = self.lm.factors(tokens)
            return explanation.explain(self.log_linear, factors, word, rival) if factors else None
        words = [word] if rival is None else [word, rival]
        ids = [self.vocabulary.ids.get(each, UNK_ID) for each in words]
        by_part, log_probs = [], []
        members = cast(Mixture, self.lm).members
        for (name, weight, model), member in zip(self.parts, members, strict=True):
            its_word = word if word in model else UNK
            its_rival = rival if rival is None or rival in model else UNK
            by_part.append((name, weight, model._explain(member.state(state), its_word, its_rival)))
            log_probs.append(member.next_log_probs(tokens)[ids])
        unknown = [x for x in words if x not in self]
        return explanation.of_mixture(word, rival, unknown, by_part, np.array(log_probs))

    def generate(
        self,
        prompt: str = "",
        *,
        count: int = 1,
        temperature: float = 1.0,
        top: int | None = None,
        max_words: int = 100,
        seed: int = 0,
    ) -> list[str]:
        """Returns sampled sentences that go on from the prompt."""
        _check_counts(count=count, top=top, max_words=max_words)
        return list(generation.sentences(self.lm, prompt, count, temperature, top, max_words, seed))

    def score_nbest(
        self,
        nbest: PathLike | Iterable[tuple[str, str, Mapping[str, float]]],
        *,
        score_weights: Mapping[str, float] | None = None,
        one_text: bool = False,
        encoding: str = "utf-8-sig",
        format: str | None = None,
        column: str | None = None,
        allow_unknown: bool = False,
        cased: bool = False,
    ) -> "Nbest":
        """Scores a file of hypotheses, or rows of (utterance, text, other scores by name)."""
        from loglin_jax.inference.rescoring import Nbest

        if isinstance(nbest, str | os.PathLike):
            rows = read_nbest(nbest, encoding, format, column)
        else:
            rows = NbestList(checked((f"Row {k}", *row) for k, row in enumerate(nbest, 1)))
        return Nbest(self.lm, rows, score_weights or {}, one_text, allow_unknown, cased)

    def inspect(self, top: int = 5) -> Rows[inspection.TemplateSummary]:
        """Returns each template's size, and its `top` weights in each direction."""
        _check_counts(top=top)
        return Rows(
            summary
            for prefix, model in self.unmixed()
            for summary in inspection.summarise_templates(model.log_linear, top, prefix)
        )

    def inspect_word(self, word: str, top: int | None = None) -> inspection.WordSummary:
        """Returns the word's attributes, and the non-zero features that name it."""
        _check_counts(top=top)
        parts = {prefix: model.log_linear for prefix, model in self.unmixed()}
        return inspection.summarise_word(parts, one_word(self.lm, word), top)

    def features(self, numbers: Iterable[int] | None = None) -> Iterator[Feature]:
        """Yields the weights with these places in `weights`, or else all, named in words."""
        every = range(len(self.weights))
        chosen = iter(every) if numbers is None else map(every.__getitem__, numbers)
        while len(some := np.fromiter(itertools.islice(chosen, FEATURES_AT_ONCE), int)):
            yield from inspection.features(self.log_linear, some)

    def export_arpa(
        self, path: PathLike, *, symbols: PathLike | None = None, unknown: str | None = None
    ) -> None:
        """Writes an n-gram model as a back-off model, for any table of `symbols`.

        `unknown` is how the decoder spells the unknown word, or "none".
        """
        refuse_overwriting(path, [*self.inputs(), symbols])
        names = arpa.spellings(self.vocabulary, symbols, unknown)
        self.check_exportable()
        arpa.write(approximation.as_ngrams(self.lm), names, path)

    def export_vectors(self, path: PathLike) -> None:
        """Writes them in word2vec's text format. A mixture gives its heaviest dense part's."""
        refuse_overwriting(path, self.inputs())
        for part in sorted(self.parts, key=lambda part: -part.weight):
            if any(model.config.has_dense() for _, model in part.model.unmixed()):
                return part.model.export_vectors(path)
        vectors = self.unmixed()[0][1].vectors
        with text_writer(path) as file:
            print(*vectors.shape, file=file)
            for word, vector in zip(self.vocabulary.words, vectors, strict=True):
                print(word, *(f"{x:.7g}" for x in vector.tolist()), file=file)

    def check_exportable(self) -> None:
        """Refuses a model that an ARPA file cannot hold. Not public."""
        for prefix, model in self.unmixed():
            arpa.check_exportable(model.config, prefix)

    def approximate(
        self, order: int | None = None, max_ngrams: int | None = None, *, progress: bool = False
    ) -> "Model":
        """Returns the closest model of n-grams alone, of this order and at most this size."""
        _check_counts(order=order, max_ngrams=max_ngrams)
        lm = approximation.approximate(self.lm, order, max_ngrams, progress)
        config = self.config.outline(lm.lookback + 1)
        record = FunctionRecord.of(config, lm.vocabulary.words)
        return Model(config, lm, record, made_from=tuple(self.inputs()))

    def save(self, path: PathLike) -> None:
        """Writes one self-contained file, atomically."""
        # It may go back into the model file that it came from, but not into an ARPA file.
        is_back = self.source and zipfile.is_zipfile(self.source)
        refuse_overwriting(
            path, dataclasses.replace(self, source=None).inputs() if is_back else self.inputs()
        )
        model_file.write(path, self._stored())

    def _stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"config": self.config.to_dict()}
        stored |= {"functions": self.functions.checksums, "answers": self.functions.answers}
        if self.made_from:
            stored["made_from"] = self.made_from
        for k, part in enumerate(self.parts):
            stored.setdefault("parts", []).append(part.name)
            stored |= {f"part{k}/{name}": x for name, x in part.model._stored().items()}
        return stored | self.lm.to_stored()


def checked_weights(weights: ArrayLike, size: int) -> np.ndarray:
    """Returns a checked copy, so that the caller's array cannot change a model."""
    given = np.asarray(weights)
    if given.shape != (size,) or given.dtype.kind not in "iuf":
        raise InputError(f"Give the weights as one array of {size:,} numbers.")
    if not np.isfinite(given).all():
        raise InputError("Some weights are not finite. If training diverged, lower its rate.")
    return given.astype(np.result_type(given, np.float32))


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"{name} cannot be {count}. Give 1 or more.")
