"""Seeded texts, and slow, obvious references to test against."""

import numpy as np

from loglin_jax import core
from loglin_jax.runtime.store import Store
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import Vocabulary
from loglin_jax.text.words import number_words
from loglin_jax.training.pipeline import Pipeline
from loglin_jax.training.result import Run
from loglin_jax.training.run_log import RunLog


def random_lines(seed, lines=30, words=8):
    """Sentences from one Markov chain with skewed odds, so that some n-grams repeat."""
    odds = np.random.default_rng(0).dirichlet(np.full(words, 0.3), size=words)
    rng = np.random.default_rng(seed)
    sentences = []
    for _ in range(lines):
        sentence = [rng.integers(words)]
        while rng.random() < 0.8:
            sentence.append(rng.choice(words, p=odds[sentence[-1]]))
        sentences.append(" ".join(f"w{word}" for word in sentence))
    return sentences


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def write_validation(path, lines):
    """A validation text with the same words, for a test that wants no text to be held out."""
    return write(path.with_name(f"{path.name}.valid"), [*lines, lines[0]])


def encode(lines, vocabulary=None):
    text = number_words([("sample", lines)], Tokenizer())
    vocabulary = vocabulary or Vocabulary.of(text, min_count=1)
    return vocabulary, vocabulary.encode(text)


class Runs(Pipeline):
    """Trains as `ll.train` does, but shares the index among runs, and may keep checkpoints."""

    def __call__(self, config, on_step=None, folder=None):
        model, record = self.run(config, RunLog(on_step, Store(folder)))
        return Run(model, record.result, record.curve)

    def task(self, config):
        return self.trainer(config).indexed.with_config(config)


def events(lines):
    """(history, word) for every predicted token."""
    for line in lines:
        words = ("<s>", *line.split(), "</s>")
        for place in range(1, len(words)):
            yield words[:place], words[place]


def ngrams_of(history, word, order):
    return [(*history[len(history) - k :], word) for k in range(min(order, len(history) + 1))]


def ngram_features(lines, vocabulary, order):
    """Each n-gram's number: by order, then by history from its newest word, then by word."""
    seen = {ngram for event in events(lines) for ngram in ngrams_of(*event, order)}
    seen |= {(word,) for word in vocabulary.words}
    ids = vocabulary.ids | {"<s>": len(vocabulary)}
    ranked = sorted(seen, key=lambda g: (len(g), [ids[w] for w in g[-2::-1]], ids[g[-1]]))
    return {ngram: number for number, ngram in enumerate(ranked)}


def ngram_examples(lines, vocabulary, features, order):
    """The text as input to the definition, built one word at a time."""
    pairs = list(events(lines))
    indices = np.full((len(pairs), len(vocabulary), order), -1)
    for example, (history, _) in enumerate(pairs):
        for output, word in enumerate(vocabulary.words):
            for slot, ngram in enumerate(ngrams_of(history, word, order)):
                indices[example, output, slot] = features.get(ngram, -1)
    return core.Examples(indices, np.array([vocabulary.ids[word] for _, word in pairs]))
