"""Defines all that scoring, predicting, sampling and rescoring need of a model."""

import abc
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from loglin_jax.features.interface import OutputFeatures
from loglin_jax.formats import looks
from loglin_jax.formats.markers import EOS, UNK
from loglin_jax.formats.reading import as_text
from loglin_jax.settings.config import Config
from loglin_jax.text import mismatches, numbering
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import NgramList, Tokens, Vocabulary
from loglin_jax.text.words import Sources, Words, checked_lines, number_words

# A long text is indexed piece by piece, which bounds the memory that takes.
TOKENS_IN_PIECE = 1 << 17
ALLOW_UNKNOWN = "--allow_unknown"


class Factor(NamedTuple):
    """A factor is one softmax, as each word meets it. A flat model has one, and a factored two."""

    options: OutputFeatures
    output: np.ndarray  # [words] the output that stands for the word: its class, or itself
    scores: np.ndarray  # [words] θ·f of that output, plus any dense term
    log_normalisers: np.ndarray  # [words] ln Z over that output's rivals
    dense_values: np.ndarray | None = None  # [words] g(h)·e of that output
    class_names: Sequence[str] = ()  # if its outputs are classes

    @property
    def log_probs(self) -> np.ndarray:
        return self.scores - self.log_normalisers


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LanguageModel(abc.ABC):
    """A kind of model says how far it looks back, gives probabilities, and stores itself."""

    vocabulary: Vocabulary
    tokenizer: Tokenizer

    knows_tokenizer: ClassVar[bool] = True  # whether `tokenizer` is the one that cut its text

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokenizer", self.tokenizer.knowing(self.vocabulary.irregular))

    @property
    @abc.abstractmethod
    def lookback(self) -> int:
        """Returns how many tokens back a probability can depend on."""

    @property
    def across_lines(self) -> bool:
        """Returns whether a probability can depend on earlier lines."""
        return False

    @abc.abstractmethod
    def log_probs(self, tokens: Tokens, positions: np.ndarray) -> np.ndarray:
        """Returns ln p(w | h) of the tokens at these sorted positions."""

    @abc.abstractmethod
    def next_log_probs(self, tokens: Tokens) -> np.ndarray:
        """Returns ln p(w | h) of every word of the vocabulary, in the place of the last token."""

    @abc.abstractmethod
    def stored(self) -> dict[str, Any]:
        """Returns the model's `kind`, and all that `restore` needs, by name."""

    @classmethod
    @abc.abstractmethod
    def restore(
        cls, config: Config, vocabulary: Vocabulary, tokenizer: Tokenizer, stored: Mapping[str, Any]
    ) -> Self:
        """Returns the model that `stored` described, or raises ValueError if that is damaged."""

    def to_stored(self) -> dict[str, Any]:
        """Returns what `stored` does, with the vocabulary and the tokeniser."""
        stored: dict[str, Any] = {
            "words": self.vocabulary.words,
            "unknown_symbol": self.vocabulary.unknown_symbol,
            "left_out": self.vocabulary.left_out,
            "spellings": self.vocabulary.spellings,
        }
        if self.tokenizer.sentencepiece:
            stored["sentencepiece"] = np.frombuffer(self.tokenizer.sentencepiece, np.uint8)
        return stored | self.stored()

    @classmethod
    def from_stored(cls, config: Config, stored: Mapping[str, Any]) -> Self:
        """Returns the model that `to_stored` described."""
        if stored["words"][:2] != [EOS, UNK]:
            raise ValueError("The vocabulary lacks its markers.")
        vocabulary = Vocabulary(
            tuple(stored["words"]),
            stored.get("unknown_symbol", UNK),
            stored.get("left_out", 0),
            stored.get("spellings", {}),
        )
        tokenizer = Tokenizer.of(config.data, bytes(stored.get("sentencepiece", b"")))
        return cls.restore(config, vocabulary, tokenizer, stored)

    def factors(self, tokens: Tokens) -> dict[str, Factor]:
        """Returns each softmax in the last token's place, or none if it is not log-linear."""
        return {}

    def savings(self, tokens: Tokens) -> dict[str, float]:
        """Returns the nats that each template saves on this text, if it has any templates."""
        return {}

    def check_tokenizer(self, tokenizer: Tokenizer, name: object) -> None:  # noqa: B027
        """Refuses a tokeniser that cannot have cut its text, unless it `knows_tokenizer`."""

    def log_prob_after(self, ids: tuple[int, ...], bos: bool, word: int) -> float:
        """Returns ln p of one word after the tokens of a state, as a decoder asks for it."""
        tokens = Tokens.of_one_file((*ids, word), len(self.vocabulary), bos)
        return self.log_probs(tokens, np.array([len(ids)])).item()

    def distributions(self, tokens: Tokens, groups: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Yields `next_log_probs` for each group, as [positions, words]. float32 will do."""
        for positions in groups:
            texts = (
                tokens.between(max(k - self.lookback - 1, 0), k + 1) for k in positions.tolist()
            )
            yield np.array(list(map(self.next_log_probs, texts)))

    @property
    def flat_ngrams(self) -> Any:
        """Returns the same model as an `NgramModel`, or None if it has no such form."""
        return None

    def for_fragments(self) -> "LanguageModel":
        """Returns the model without whatever a history of only a few words would mislead."""
        return self

    def weighted_ngrams(self) -> list[NgramList]:
        """Returns the n-grams that it has weights for, which an imitation of it should list."""
        return []

    def matched_orders(self, tokens: Tokens, positions: np.ndarray) -> np.ndarray | None:
        """Returns the order of each token's longest listed n-gram, if it has only n-grams."""
        return None

    def normalised(self) -> "LanguageModel":
        """Returns the model with probabilities that add up to 1, as an ARPA file's need not."""
        return self

    def text_log_probs(self, tokens: Tokens, positions: np.ndarray | None = None) -> np.ndarray:
        """Returns `log_probs` for a text of any length; by default, of all its tokens."""
        positions = np.arange(len(tokens)) if positions is None else positions
        cuts = np.searchsorted(positions, range(TOKENS_IN_PIECE, len(tokens), TOKENS_IN_PIECE))
        pieces = [np.zeros(0)]
        for some in filter(len, np.split(positions, cuts)):
            start = max(some[0] - self.lookback - 1, 0)
            pieces.append(self.log_probs(tokens.between(start, some[-1] + 1), some - start))
        return np.concatenate(pieces)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and word in self.vocabulary.ids

    def tokenize(self, text: str) -> list[str]:
        return self.tokenizer(as_text(text))

    def sentences(self, lines: Iterable[str], name: str = "The text") -> Iterator[list[str]]:
        """Yields the words of each line, blank ones too."""
        lines = self.checked(checked_lines(lines), name, ahead=isinstance(lines, Sequence))
        return numbering.sentences(lines, self.tokenizer, name)

    def checked(self, lines: Iterable[str], name: str, ahead: bool = True) -> Iterator[str]:
        """Yields the lines, unless the first ones show that they do not suit its tokeniser."""

        def check(first: list[str]) -> None:
            mismatches.check_tokenizer(first, self.tokenizer, name, self.vocabulary.ids)

        return looks.sampled(lines, name, check, ahead)

    def words_of(self, sources: Sources, allow_unknown: bool) -> Words:
        """Returns a whole text's words, for a figure that sums over them all."""
        checked = [(name, self.checked(lines, name)) for name, lines in sources]
        words = number_words(checked, self.tokenizer)
        if not allow_unknown:
            self.vocabulary.check_known(words, sources[0][0], ALLOW_UNKNOWN)
        return words

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what is cached on a device, where a copy could lose its precision."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
