"""A trained model."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from loglin_jax import arpa, model_file
from loglin_jax.baselines.cache import CachedScorer
from loglin_jax.config import Config, Paths
from loglin_jax.errors import InputError, warn
from loglin_jax.evaluation import Evaluation
from loglin_jax.features import functions
from loglin_jax.features.ngram_scorer import NgramScorer
from loglin_jax.features.scorer import Scorer
from loglin_jax.files import PathLike
from loglin_jax.inference import explanation, generation, inspection, next_word, prediction, scoring
from loglin_jax.inference.inspection import Feature
from loglin_jax.inference.state import State, one_word, state_of
from loglin_jax.text import words as text_words
from loglin_jax.text.nbest import checked, read_nbest
from loglin_jax.text.reading import as_paths, clean, read_lines
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import Tokens, Vocabulary

if TYPE_CHECKING:
    from loglin_jax.rescoring import Nbest

# A long text is indexed piece by piece, which bounds the memory that takes.
TOKENS_IN_PIECE = 1 << 17


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Get one from `train` or `load`. `docs/python.md` describes its methods.

    Text is cut into words as the training text was. A `context` is text that starts a sentence,
    or a state. `bos=False` leaves out the `<s>` before a text, and `eos=False` the `</s>` after it.
    """

    config: Config
    vocabulary: Vocabulary
    scorer: Scorer
    weights: np.ndarray
    function_checksums: dict[str, str] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Model of {len(self.vocabulary):,} words and {len(self.weights):,} weights>"

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and word in self.vocabulary.ids

    def tokenize(self, text: str) -> list[str]:
        return self._tokenizer(clean(text))

    def evaluate(self, text: Paths, *, encoding: str = "utf-8-sig") -> Evaluation:
        """The perplexity of one file or several."""
        sources = [(path, read_lines(path, encoding, "--encoding")) for path in as_paths(text)]
        if not sources:
            raise InputError("No text to evaluate. Give at least one file.")
        tokens = self.vocabulary.encode(text_words.number_words(sources, self._tokenizer))
        return Evaluation.of(self.token_log_probs(tokens), tokens.unknown)

    def score(self, sentence: str, bos: bool = True, eos: bool = True) -> float:
        """log₁₀ p of one sentence."""
        return float(self.score_batch([sentence], bos, eos)[0])

    def full_scores(
        self, sentence: str, bos: bool = True, eos: bool = True
    ) -> list[scoring.WordScore]:
        """The score of each of its words, and of `</s>`."""
        return next(self.score_stream([sentence], bos, eos))

    def score_batch(
        self, lines: Iterable[str], bos: bool = True, eos: bool = True, *, one_text: bool = False
    ) -> np.ndarray:
        """log₁₀ p of each line. Each starts afresh, unless they are `one_text`."""
        sentences = self.sentences(lines)
        blocks = scoring.score_sentences(
            self, sentences, bos=bos, eos=eos, one_text=one_text, keep_words=False
        )
        return scoring.totals(blocks)

    def score_stream(
        self, lines: Iterable[str], bos: bool = True, eos: bool = True, *, one_text: bool = False
    ) -> Iterator[list[scoring.WordScore]]:
        """`full_scores` of each line, reading only a few blocks of them ahead."""
        sentences = self.sentences(lines)
        blocks = scoring.score_sentences(self, sentences, bos=bos, eos=eos, one_text=one_text)
        return itertools.chain.from_iterable(block.by_word() for block in blocks)

    def begin(self, context: str = "", bos: bool = True) -> State:
        """The state at the start of a sentence, or after these first words of one."""
        return state_of(self, context, bos)

    def advance(self, state: State, word: str) -> tuple[float, State]:
        """log₁₀ p(word | state), and the state after it. `</s>` ends a sentence."""
        ids = self.vocabulary.number([one_word(self, word)])
        (log_prob,) = scoring.log_probs_after(self, state, ids, np.array([1])).tolist()
        return log_prob / scoring.LN_10, state.after(self, ids.tolist())

    def distribution(self, context: str | State = "") -> np.ndarray:
        """The probability that each of `vocabulary.words` comes next."""
        return np.exp(next_word.log_distribution(self, state_of(self, context)))

    def predict(
        self,
        context: str | State = "",
        *,
        top: int | None = 10,
        candidates: Sequence[str] | None = None,
        after: str | None = None,
        eos: bool = True,
    ) -> list[prediction.Prediction]:
        """The `top` next words, or all the `candidates`, best first.

        With the text `after` the blank, they are ranked by the whole sentence.
        """
        _check_counts(top=top)
        top = top if candidates is None else None
        return prediction.predict(self, state_of(self, context), candidates, after, eos, top)

    def explain(
        self, context: str | State, word: str, *, instead_of: str | None = None
    ) -> explanation.Explanation:
        """The features that fire for `word`, or those that set it apart from another."""
        rival = None if instead_of is None else one_word(self, instead_of)
        return explanation.explain(self, state_of(self, context), one_word(self, word), rival)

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
        """Sentences that go on from the prompt, with spaces between their words."""
        _check_counts(count=count, top=top, max_words=max_words)
        state, rng = state_of(self, clean(prompt)), np.random.default_rng(seed)
        (start,) = self.sentences(prompt.split("\n")[-1:], "The prompt")
        return [
            " ".join(
                start + generation.sample_ending(self, state, rng, temperature, top, max_words)
            )
            for _ in range(count)
        ]

    def score_nbest(
        self,
        nbest: PathLike | Iterable[tuple[str, str, Mapping[str, float]]],
        *,
        score_weights: Mapping[str, float] | None = None,
        one_text: bool = False,
        encoding: str = "utf-8-sig",
    ) -> "Nbest":
        """Scores a file of hypotheses, or rows of (utterance, text, other scores by name)."""
        from loglin_jax.rescoring import Nbest

        if isinstance(nbest, str | os.PathLike):
            rows, name = read_nbest(nbest, encoding), os.fspath(nbest)
        else:
            numbered = ((f"Row {number}", *row) for number, row in enumerate(nbest, 1))
            rows, name = checked(numbered), "the list"
        return Nbest.of(self, rows, score_weights or {}, one_text, name)

    def inspect(self, top: int = 5) -> list[inspection.TemplateSummary]:
        """Each template's size, and its `top` weights in each direction."""
        _check_counts(top=top)
        return inspection.summarise_templates(self, top)

    def inspect_word(self, word: str, top: int | None = None) -> inspection.WordSummary:
        """The word's attributes, and the non-zero features that name it."""
        _check_counts(top=top)
        return inspection.summarise_word(self, one_word(self, word), top)

    def features(self, numbers: Iterable[int] | None = None) -> Iterator[Feature]:
        """The weights with these places in `weights`, or else all, named in words."""
        every = range(len(self.weights))
        chosen = iter(every) if numbers is None else map(every.__getitem__, numbers)
        while len(some := np.fromiter(itertools.islice(chosen, TOKENS_IN_PIECE), int)):
            yield from inspection.features(self, some)

    def export_arpa(self, path: PathLike) -> None:
        """Writes a flat n-gram model as an exact back-off model."""
        arpa.write(self, path)

    def save(self, path: PathLike) -> None:
        """Writes one self-contained file, atomically."""
        stored = {"config": self.config.to_dict(), "words": self.vocabulary.words}
        stored["functions"] = self.function_checksums
        model_file.write(path, stored | {"weights": self.weights} | self.scorer.stored())

    # The rest is not public.

    def sentences(self, lines: Iterable[str], name: str = "The text") -> Iterator[list[str]]:
        """The words of each line, blank ones too."""
        if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
            raise InputError("Give a list of lines, each a string. `score` takes one sentence.")
        cut = text_words.sentences(lines, self._tokenizer, name)
        for words in cut:
            text_words.warn_if_unsegmented(words[: text_words.SAMPLE], self._tokenizer, name, self)
            yield words
            if words:
                break
        yield from cut

    def token_log_probs(self, tokens: Tokens, positions: np.ndarray | None = None) -> np.ndarray:
        """ln p(w | h) of each token, or of those at these sorted positions."""
        positions = np.arange(len(tokens)) if positions is None else positions
        cuts = np.searchsorted(positions, range(TOKENS_IN_PIECE, len(tokens), TOKENS_IN_PIECE))
        parts = [np.zeros(0)]
        for some in filter(len, np.split(positions, cuts)):
            start = max(some[0] - self.scorer.lookback - 1, 0)
            piece = tokens.part(start, some[-1] + 1)
            parts.append(self.scorer.log_probs(self.device_weights, piece, some - start))
        return np.concatenate(parts)

    @functools.cached_property
    def device_weights(self) -> jax.Array:
        with jax.enable_x64(True):
            return jax.device_put(self.weights)

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.config.data.tokenizer, self.config.data.lowercase)


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"{name} cannot be {count}. Give 1 or more.")


def load(path: PathLike) -> Model:
    """Reads a model file. No code from the file is run."""
    stored = model_file.read(path)
    config = Config.from_dict(stored["config"])
    trained_with = stored.get("functions", {})
    for template in config.features.templates.values():
        for name in filter(None, (template.history, template.function)):
            functions.labeller(name)
            key = f"function {name}"
            if trained_with.get(key) != functions.checksums(config).get(key):
                warn(f"{name} has been edited since {path} was trained. Its scores may be wrong.")
    scorer: Scorer
    if "log_normalisers" in stored:
        scorer = NgramScorer.restore(config.features.order, stored)
        if "cache" in stored:
            scorer = CachedScorer(scorer.index, scorer.log_normalisers, **stored["cache"])
    else:
        from loglin_jax.features.general import GeneralIndex

        scorer = GeneralIndex.restore(config, stored)
    return Model(
        config, Vocabulary(tuple(stored["words"])), scorer, stored["weights"], trained_with
    )
