"""Chooses among a recogniser's hypotheses with a language model.

total = Σ weight × other score
      + lm_weight × (ln p(text) − unknown_penalty × unknown words)
      − word_penalty × words
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from loglin_jax.formats.markers import EOS
from loglin_jax.formats.nbest import NbestList, matched
from loglin_jax.inference import alignment, fewest_errors, scoring, word_errors
from loglin_jax.inference.language_model import ALLOW_UNKNOWN, LanguageModel
from loglin_jax.inference.state import State
from loglin_jax.inference.unknown_words import unknown_cost
from loglin_jax.inference.word_errors import ErrorRates
from loglin_jax.runtime.errors import InputError, warn
from loglin_jax.text import mismatches

ByName = Mapping[str, float] | None
# References of so many words are refused if even the best hypotheses have this error rate.
HOPELESS, FEWEST_WORDS = 0.8, 5


@dataclasses.dataclass(frozen=True)
class Rescored:
    utterance: str
    text: str
    log10_prob: float
    unknown: int  # words
    total: float
    rank: int  # within its utterance; the earlier row wins a tie


class Nbest:
    """Holds a list that a model has scored. Any weights can then be tried at little cost."""

    def __init__(
        self,
        model: LanguageModel,
        nbest: NbestList,
        score_weights: Mapping[str, float],
        one_text: bool,
        allow_unknown: bool,
        cased: bool,
    ) -> None:
        hypotheses, name, self._weight = nbest
        self.model, self.hypotheses, self._name = model, hypotheses, name
        self._given, self._one_text = dict(score_weights), one_text and model.across_lines
        self._names = list(hypotheses[0].scores)
        self._scores = np.array([[h.scores[k] for k in self._names] for h in hypotheses], float)
        self._check_given(self._given)  # so that a wrong name is refused at once
        where = f"{name}, not counting a header or blank lines"
        self._tokens = list(map(tuple, model.sentences((h.text for h in hypotheses), where)))
        self._words_in = functools.partial(
            word_errors.words_in, tokenizer=model.tokenizer, cased=cased
        )
        self._words = [self._words_in(h.text) for h in hypotheses]
        self._lengths = np.array(list(map(len, self._words)), float)
        self._unknown = np.array([sum(x not in model for x in each) for each in self._tokens])
        if not allow_unknown:
            unknown = collections.Counter(
                x for each in self._tokens for x in each if x not in model
            )
            size = sum(map(len, self._tokens))
            mismatches.check_known(unknown, size, model, name, ALLOW_UNKNOWN)
        self._rows_of = collections.defaultdict[str, list[int]](list)
        for row, hypothesis in enumerate(hypotheses):
            self._rows_of[hypothesis.utterance].append(row)
        groups = list(self._rows_of.values())
        self._lists = fewest_errors.Lists(np.concatenate(groups), np.array(list(map(len, groups))))
        ranks = np.array([h.rank for h in hypotheses])
        self._by_rank = None if hypotheses[0].rank is None else -ranks
        self._scored: dict[bytes, np.ndarray] = {}

    @functools.cached_property
    def unknown_penalty(self) -> float:
        """Returns the default cost of an unknown word, in nats."""
        return float(f"{unknown_cost(self.model):.4g}")

    def default_weights(self) -> dict[str, Any]:
        others = {"unknown_penalty": self.unknown_penalty, "score_weights": self._weights(None)}
        return {"lm_weight": 1.0, "word_penalty": 0.0} | others

    def rescore(
        self,
        lm_weight: float = 1.0,
        word_penalty: float = 0.0,
        *,
        unknown_penalty: float | None = None,
        score_weights: ByName = None,
        first_pass_weights: ByName = None,
    ) -> list[Rescored]:
        """Returns a row for each hypothesis, in order. It takes all that `fit_weights` gives."""
        first_pass, totals = self._totals(
            lm_weight, word_penalty, unknown_penalty, score_weights, first_pass_weights
        )
        ranks = np.zeros(len(totals), int)
        for rows in self._rows_of.values():
            ranks[rows] = np.argsort(np.argsort(-totals[rows], kind="stable")) + 1
        columns = self._log_probs(first_pass) / scoring.LN_10, self._unknown, totals, ranks
        each = zip(self.hypotheses, *(column.tolist() for column in columns), strict=True)
        return [Rescored(h.utterance, h.text, *rest) for h, *rest in each]

    def error_rates(
        self,
        references: Mapping[str, str],
        lm_weight: float = 1.0,
        word_penalty: float = 0.0,
        *,
        unknown_penalty: float | None = None,
        score_weights: ByName = None,
        first_pass_weights: ByName = None,
        only_present: bool = False,
    ) -> ErrorRates:
        """Returns the word error rates before and after rescoring.

        The words of a reference with no hypothesis are deletions, unless `only_present`.
        """
        counts, unheard = self._aligned(references)
        both = self._totals(
            lm_weight, word_penalty, unknown_penalty, score_weights, first_pass_weights
        )
        choices = map(self._lists.best, [*both, -counts[:, 1:].sum(axis=1)])
        return ErrorRates.of(
            *(np.vstack([counts[x], *([] if only_present else unheard)]) for x in choices)
        )

    def fit_weights(
        self,
        references: Mapping[str, str],
        *,
        lm_weight: float | None = None,
        word_penalty: float | None = None,
        unknown_penalty: float | None = None,
        score_weights: ByName = None,
    ) -> dict[str, Any]:
        """Returns all weights, as keywords for `rescore` and `error_rates`. Those given stay."""
        errors = self._aligned(references)[0][:, 1:].sum(axis=1)
        held = self._given | dict(score_weights or {})
        self._check_given(held)
        _check_finite([lm_weight, word_penalty, unknown_penalty])
        columns: dict[Any, np.ndarray] = dict(zip(self._names, self._scores.T, strict=True))
        if not any(held.values()) and (free := [name for name in columns if name not in held]):
            # Only the weights' ratios matter, so one of them is ±1.
            scores = np.column_stack([columns[name] for name in free])
            place, sign = fewest_errors.most_telling(self._lists, errors, scores)
            held[free[place]] = self._weight or sign
        first_pass = self._fitted(errors, columns, held)
        others = self._weighted(first_pass)

        # These three have numbers for names, which no score can have.
        language, length, unknown = range(3)
        cost = self.unknown_penalty if unknown_penalty is None else unknown_penalty
        columns[language] = self._log_probs(self._first_pass(first_pass)) - cost * self._unknown
        columns |= {length: -self._lengths, unknown: -self._unknown}
        if lm_weight is None and not self._lists.centred(others[:, None]).any():
            lm_weight = 1.0
        extra = 0.0 if unknown_penalty is not None or lm_weight == 0 else None
        ours = {language: lm_weight, length: word_penalty, unknown: extra}
        found = self._fitted(errors, columns, held | ours, positive=language)
        spreads = self._lists.centred(np.column_stack([columns[language], others])).std(axis=0)
        if lm_weight is None and found[language] * spreads[0] < 1e-3 * spreads[1]:
            warn(f"The model does not help on {self._name}, so its weight is 0.")
            found = self._fitted(errors, columns, held | ours | {language: 0.0, unknown: 0.0})
        elif extra is None:
            cost = _rounded(cost + found[unknown] / found[language])
        return {
            "lm_weight": found[language],
            "word_penalty": found[length],
            "unknown_penalty": cost,
            "score_weights": {name: found[name] for name in self._names},
            "first_pass_weights": first_pass,
        }

    def _fitted(
        self, errors: np.ndarray, columns: dict[Any, np.ndarray], held: Any, positive: Any = None
    ) -> dict[Any, float]:
        weights = {name: held.get(name) for name in columns}
        if free := [name for name in columns if weights[name] is None]:
            fixed = np.sum([(weights[name] or 0) * x for name, x in columns.items()], axis=0)
            scores = np.column_stack([columns[name] for name in free])
            marks = np.array([name == positive for name in free])
            found = fewest_errors.fitted_weights(self._lists, errors, fixed, scores, marks)
            weights |= zip(free, map(_rounded, found), strict=True)
        return weights

    def _totals(
        self,
        lm_weight: float,
        word_penalty: float,
        unknown_penalty: float | None = None,
        score_weights: ByName = None,
        first_pass_weights: ByName = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each hypothesis's total in the first pass, and with the model."""
        _check_finite([lm_weight, word_penalty, unknown_penalty])
        cost = self.unknown_penalty if unknown_penalty is None else unknown_penalty
        with np.errstate(all="ignore"):
            first_pass = self._first_pass(first_pass_weights or score_weights)
            others = self._weighted(score_weights)
            if np.isfinite([first_pass, others]).all():
                language = lm_weight * (self._log_probs(first_pass) - cost * self._unknown)
                others += language - word_penalty * self._lengths
        if not np.isfinite([first_pass, others]).all():
            raise InputError("The totals are too large to compute. Give smaller weights.")
        return first_pass, others

    def _first_pass(self, score_weights: ByName) -> np.ndarray:
        """Returns what the recogniser chose by, which is its ranks if the list has them."""
        return self._weighted(score_weights) if self._by_rank is None else self._by_rank

    def _check_given(self, weights: Mapping[str, float]) -> None:
        for score in weights.keys() - set(self._names):
            present = ", ".join(self._names) or "none"
            raise InputError(f"{self._name} has no score {score}. It has: {present}.")
        _check_finite(weights.values())

    def _weights(self, score_weights: ByName) -> dict[str, float]:
        """Returns each score's weight, which is 1 by default if it is clearly a log probability."""
        given = self._given | dict(score_weights or {})
        self._check_given(given)
        if unclear := [name for name in self._unclear if name not in given]:
            flag = ",".join(f"{name}=WEIGHT" for name in unclear)
            raise InputError(
                f"{self._name} does not show whether a higher {' or '.join(unclear)} is better. "
                f"Give --score_weights={flag}, with 1 for a score, -1 for a cost and 0 for "
                "neither; or fit the weights on a --dev_nbest."
            )
        return dict.fromkeys(self._names, self._weight or 1.0) | given

    @functools.cached_property
    def _unclear(self) -> list[str]:
        """Returns the scores that may be costs or row numbers, unless the layout defines them."""
        if self._weight:
            return []
        firsts, totals = self._lists.rows[self._lists.starts], self._scores.sum(axis=1)
        lowest = self._lists.best(-totals)
        differ = lowest != self._lists.best(totals)
        # Lists are written best first, so these would be costs that happen to be below zero.
        is_upside_down = differ.sum() >= 10 and (lowest == firsts)[differ].mean() > 0.9
        return [
            name
            for name, column in zip(self._names, self._scores.T, strict=True)
            if is_upside_down or column.max() > 0 or "cost" in name.lower()
        ]

    def _weighted(self, score_weights: ByName) -> np.ndarray:
        # Not a matrix product, whose rounding could separate equal rows.
        return (self._scores * list(self._weights(score_weights).values())).sum(axis=1)

    def _log_probs(self, first_pass: np.ndarray) -> np.ndarray:
        """Returns ln p of each hypothesis. In one text, each follows the first pass's choices."""
        chosen = self._lists.best(first_pass)[: None if self._one_text else 0]
        if (key := chosen.tobytes()) not in self._scored:
            self._scored[key] = self._as_one_text(chosen) if self._one_text else self._each_afresh()
        return self._scored[key]

    # In both, equal texts are scored once, so that rounding cannot separate them.

    def _each_afresh(self) -> np.ndarray:
        distinct = dict.fromkeys(self._tokens)
        blocks = scoring.continuations(self.model, State((), True), ([*x, EOS] for x in distinct))
        found = dict(zip(distinct, scoring.totals(blocks) * scoring.LN_10, strict=True))
        return np.array([found[tokens] for tokens in self._tokens])

    def _as_one_text(self, chosen: np.ndarray) -> np.ndarray:
        lines: dict[tuple[str, tuple[str, ...]], bool] = {}
        for (utterance, rows), best in zip(self._rows_of.items(), chosen, strict=True):
            heard = self._tokens[best]
            lines |= {(utterance, x): True for row in rows if (x := self._tokens[row]) != heard}
            lines[utterance, heard] = not heard  # a blank line does not belong to a text
        sentences = (list(tokens) for _, tokens in lines)
        blocks = scoring.score_with_exclusions(
            self.model, sentences, np.fromiter(lines.values(), bool)
        )
        found = dict(zip(lines, scoring.totals(blocks) * scoring.LN_10, strict=True))
        return np.array(
            [found[h.utterance, x] for h, x in zip(self.hypotheses, self._tokens, strict=True)]
        )

    def _aligned(self, references: Mapping[str, str]) -> tuple[np.ndarray, list[np.ndarray]]:
        """Returns the `alignment.counts` of each row, and of each reference that has no row."""
        counts, unheard = np.zeros((len(self.hypotheses), 4), int), []
        for name, text in matched(references, list(self._rows_of)).items():
            truth, rows = " ".join(self._words_in(text)), self._rows_of.get(name, [])
            heard = [self._words[row] for row in rows] or [[]]
            found = alignment.counts(truth, heard, f"The reference of {name}")
            if rows:
                counts[rows] = found
            else:
                unheard.append(found)
        size, *fewest = counts[self._lists.best(-counts[:, 1:].sum(axis=1))].sum(axis=0)
        if not size:
            raise InputError("The references have no words. Give each utterance's true text.")
        if sum(fewest) > HOPELESS * size and size >= FEWEST_WORDS:
            raise InputError(
                f"Even the best hypotheses of {self._name} have {sum(fewest) / size:.0%} word "
                "errors. Check that the references have the same utterances and punctuation."
            )
        return counts, unheard


def _rounded(weight: float) -> float:
    return float(f"{weight:.4g}") + 0.0


def _check_finite(weights: Iterable[float | None]) -> None:
    if not all(weight is None or math.isfinite(weight) for weight in weights):
        raise InputError("A weight or a penalty is not finite. Give a number.")
