"""A model with every kind of template, and each kind's meaning spelt out in plain Python."""

import collections
import functools
import math

import numpy as np
import samples

import loglin_jax as ll
from loglin_jax import core

WORDS = ["the", "Ann", "ate", "4x4", "eggs", "Oslo", "in", "sings"]
LEXICON = {"Ann": ["person"], "Oslo": ["noun", "place"], "eggs": ["noun"], "in": ["other"]}


def lines(seed, count):
    numbered = samples.random_lines(seed, count, len(WORDS))
    return [" ".join(WORDS[int(word[1:])] for word in line.split()) for line in numbered]


@ll.feature
def letters(word):
    return {letter: count / 2 for letter, count in collections.Counter(word[:3]).items()}


@ll.feature
def mood(history):
    return {"long": len(history) / 4, history[0]: 1}


@ll.feature
def echoes(history, word):
    return {"initial": sum(seen[0] == word[0] for seen in history), "short": len(word) < 3}


T = ll.Template
TEMPLATES = {
    "ngram3": T(min_count=2),
    "skip": T(context=[("word", 2)]),
    "spelling": T(context=[("suffix1", 1), ("capitalised", 2)], target="shape"),
    "vowel": T(target="starts_with_vowel"),
    "tags": T(context=[("tag", 1), ("tag", 2)], target="tag"),
    "clusters": T(context=[("cluster3", 1)], with_class=False),
    "bag": T(bag="rare2", window=5, across_lines=True, min_count=2),
    "tag_bag": T(context=[("word", 1)], bag="tag", window=3, half_life=2),
    "valued_bag": T(bag="letters", window=2, target="has_digit"),
    "cache": T(cache=True, target="band", window=7, half_life=3, across_lines=True),
    "line_cache": T(cache=True, window=3),
    "pair_cache": T(cache=True, context=[("word", 1)], rarity=0.5, scale=2, across_lines=True),
    "own_word": T(context=[("letters", 1)], target="letters"),
    "own_history": T(history="mood", window=3, across_lines=True),
    "own_pair": T(function="echoes", window=4),
}
FEW_TEMPLATES = {name: TEMPLATES[name] for name in ("skip", "vowel", "cache")}
TRAIN, VALID = lines(1, 25), lines(2, 10)


def config(folder, classes, templates=TEMPLATES, **changes):
    rows = [f"{word}\t{tag}" for word, tags in LEXICON.items() for tag in tags]
    data = ll.Data(
        train=samples.write(folder / "train", TRAIN),
        valid=samples.write(folder / "valid", VALID),
        lexicon=samples.write(folder / "lexicon", rows),
    )
    features = ll.Features(order=3, templates=templates)
    config = ll.Config(data, features, ll.Softmax(classes))
    return config.replace(({} if config.uses_lexicon() else {"data.lexicon": None}) | changes)


def levels(template, factored):
    """The softmaxes in which docs/features.md says that a template has weights."""
    if template.target == "class":
        return ["class"]
    is_for_words = template.cache or (template.target == "word" and not template.function)
    return ["class", "word"] if factored and template.with_class and is_for_words else ["word"]


class Reference:
    """Says by name which features could fire, one pair at a time.

    Of the model it takes only each word's attributes, and the names of the weights that exist.
    """

    def __init__(self, model):
        self.model, self.words = model, model.vocabulary.words
        self.attributes = model.lm.index.contexts.attributes
        self.class_of = {word: next(iter(self.labels("class", word))) for word in self.words}
        self.counts = collections.Counter(word for _, word in samples.events(TRAIN))
        self.numbers = {
            (feature.template, feature.name): k for k, feature in enumerate(model.features())
        }
        assert len(self.numbers) == len(model.weights)

    @functools.cache  # noqa: B019
    def labels(self, name, word):
        attribute, row = self.attributes[name], (*self.words, "<s>").index(word)
        ids, values = attribute.of.ids[row], attribute.of.full_values()[row]
        return dict(zip(attribute.describe(name, ids[ids >= 0]), values[ids >= 0], strict=True))

    def events(self, text):
        """(every earlier token, the line so far, the word) for each token."""
        pairs = list(samples.events(text))
        return [(pairs[:place], *pair) for place, pair in enumerate(pairs)]

    def places(self, template, line):
        found = {"": 1.0}
        asked = {offset: name for name, offset in template.context}
        for offset in range(max(asked, default=0), 0, -1):
            here = {"_": 1} if offset not in asked else {}
            if offset in asked and offset <= len(line):
                here = self.labels(asked[offset], line[-offset])
            found = {f"{a}{b} ": x * y for a, x in found.items() for b, y in here.items()}
        return found

    def candidates(self, template, level, earlier, line, word):
        visible = earlier if template.across_lines else earlier[len(earlier) - len(line) + 1 :]
        recent = visible[::-1][: template.window]
        fade = [0.5 ** (k / (template.half_life or math.inf)) for k in range(len(recent))]
        history = ("<s>",) * (len(recent) < template.window) + tuple(w for _, w in recent[::-1])
        targets = self.labels("class" if level == "class" else template.target, word)
        contexts = self.places(template, line)
        if template.function:
            return {f"[echoes {label}]": x for label, x in echoes(history, word).items() if x}
        if template.cache:
            alike = {word}
            if level == "class":
                alike = {w for w in self.words if self.class_of[w] == self.class_of[word]}
            amount = sum(
                worth
                for worth, (its_line, seen) in zip(fade, recent, strict=True)
                if seen in alike and contexts and self.places(template, its_line) == contexts
            )
            mass = sum(
                0.5 ** (k / (template.half_life or math.inf)) for k in range(template.window)
            )
            expected = mass * max(sum(self.counts[w] for w in alike), 1) / self.counts.total()
            value = math.log1p(template.scale * amount / expected**template.rarity)
            after = " after the same word 1 back" * bool(template.context)
            return {f"{target} seen{after} within {template.window}": value for target in targets}
        remarks = {"": 1.0}
        if template.history:
            remarks = {f"(mood {label}) ": x for label, x in mood(history).items()}
        if template.bag:
            remarks = {
                f"({label} within {template.window}) ": x * worth
                for worth, (_, seen) in reversed(list(zip(fade, recent, strict=True)))
                for label, x in self.labels(template.bag, seen).items()
            }
        return {
            remark + context + target: x * y * z
            for remark, x in remarks.items()
            for context, y in contexts.items()
            for target, z in targets.items()
        }

    def named(self, level, *event):
        factored = self.model.config.softmax.classes > 1
        return {
            (name, feature): value
            for name, template in self.model.config.features.templates.items()
            if level in levels(template, factored)
            for feature, value in self.candidates(template, level, *event).items()
        }

    def examples(self, text):
        """The two softmaxes of each token, as input to the definition."""
        stand_ins = list({own: word for word, own in self.class_of.items()}.values())
        events, both = self.events(text), []
        for level, outputs in ("class", stand_ins), ("word", self.words):
            shape = len(events), len(outputs), 100
            indices, values, offsets = np.full(shape, -1), np.zeros(shape), np.zeros(shape[:2])
            observed = np.zeros(len(events), int)
            for i, (earlier, line, word) in enumerate(events):
                for y, output in enumerate(outputs):
                    same_class = self.class_of[output] == self.class_of[word]
                    if output == word or (level == "class" and same_class):
                        observed[i] = y
                    if level == "word" and not same_class:
                        offsets[i, y] = -np.inf
                        continue
                    for slot, (key, x) in enumerate(
                        self.named(level, earlier, line, output).items()
                    ):
                        indices[i, y, slot], values[i, y, slot] = self.numbers.get(key, -1), x
            both.append(core.Examples(indices, observed, values, offsets))
        return both
